"""A reference solver: the objective as the manual defines it, minimized by CVXPY."""

import cvxpy as cp
import numpy as np


def _build_logcosh(r, s):
    signed = cp.vstack([r / s, -r / s])
    return s**2 * (cp.log_sum_exp(signed, axis=0) - np.log(2))


RHO = {
    "squared": lambda r, y, _: cp.square(r) / 2,
    "absolute": lambda r, y, _: cp.abs(r),
    "huber": lambda r, y, delta: cp.huber(r, delta) / 2,
    "quantile": lambda r, y, t: cp.maximum(t * r, (t - 1) * r),
    "expectile": lambda r, y, t: t * cp.square(cp.pos(r)) + (1 - t) * cp.square(cp.neg(r)),
    "logcosh": lambda r, y, s: _build_logcosh(r, s),
    "lp": lambda r, y, p: cp.power(cp.abs(r), p) / p,
    "minimax": lambda r, y, _: cp.abs(r),
    "epsilon": lambda r, y, e: cp.pos(cp.abs(r) - e),
    "mape": lambda r, y, _: cp.multiply(cp.abs(r), 1 / np.abs(y)),
}


def compute_reference_minimum(
    terms, y, loss, penalty, sigma=1.0, weight=None, build_constraints=lambda c: []
):
    """Minimize over a constant plus `terms`. `build_constraints` takes the coefficient vector."""
    c = cp.Variable(terms.shape[1] + 1)
    rho = RHO[loss.name](
        cp.multiply(y - c[0] - terms @ c[1:], 1 / sigma), y, loss.primary_hyperparameter
    )
    weight = np.ones(len(y)) if weight is None else weight
    total = cp.max(rho) if loss.name == "minimax" else weight @ rho / weight.sum()
    b = cp.multiply(terms.std(axis=0), c[1:])
    mix = {"none": 0, "ridge": 0, "lasso": 1}.get(penalty.name, getattr(penalty, "mix", None))
    total += penalty.primary_hyperparameter * (
        mix * cp.norm1(b) + (1 - mix) / 2 * cp.sum_squares(b)
    )
    return cp.Problem(cp.Minimize(total), build_constraints(c)).solve(solver="CLARABEL")


def build_centered_powers(x, degree):
    return np.vander(x - (x.min() + x.max()) / 2, degree + 1, increasing=True)[:, 1:]
