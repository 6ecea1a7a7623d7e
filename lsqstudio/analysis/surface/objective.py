"""The loss of a solution, vectorized over parameter vectors and optionally subsampled."""

from dataclasses import dataclass

import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.representative_rows import sample_representative_rows
from lsqstudio.caching import cached_property
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Curve, Data, Loss, Solution
from lsqstudio.solver.data import get_predictor_columns
from lsqstudio.solver.design import Design
from lsqstudio.solver.linalg import compute_column_norms
from lsqstudio.solver.losses import CountLoss
from lsqstudio.solver.problem import linearize_curve
from lsqstudio.solver.row_blocks import iter_row_blocks
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats

MAX_BLOCK_RESIDUALS = 40_000
"""Residuals are computed in blocks that fit in the CPU cache."""


class BatchedLoss:
    """The objective without the penalty, for each row of `thetas`, on at most `max_rows` rows.

    A subsample's loss gets a linear correction that gives it the value and gradient of the full
    loss at the solution, so that the minimum does not move.
    """

    def __init__(self, solution: Solution, max_rows: int) -> None:
        problem, curve = solution.problem, solution.curve
        self.solution, self.curve, self.problem = solution, curve, problem
        self._has_x_errors = problem.data.sigma_x is not None
        self.needs_rows = self._has_x_errors or not (curve.is_linear and problem.loss.is_quadratic)
        """False for linear least squares, whose loss follows from the QR factorization."""
        self._is_subsampled = len(problem.data) > max_rows and not problem.is_correlated
        if self._is_subsampled:
            self.problem = problem.replace_fields(data=self._sample_rows(max_rows))

    @property
    def row_count(self) -> int:
        return len(self.problem.data)

    @property
    def is_sampled(self) -> bool:
        return self._is_subsampled and self.needs_rows

    def __call__(self, thetas: Floats) -> Floats:
        if not self.needs_rows:
            return self.solution.design.qr.compute_mean_square(thetas) / 2
        blocks = self.split_into_blocks(thetas)
        return np.concatenate([self.compute_total(self.compute_residuals(b)) for b in blocks])

    def split_into_blocks(self, thetas: Floats) -> list[Floats]:
        block_size = max(MAX_BLOCK_RESIDUALS // self.row_count, 1)
        return [thetas[start : start + block_size] for start in range(0, len(thetas), block_size)]

    def compute_residuals(self, thetas: Floats) -> Floats:
        """Return the scaled residuals that the loss takes, of shape (len(thetas), row_count)."""
        checkpoint()
        problem, data = self.problem, self.problem.data
        if self._has_x_errors:
            return self._compute_orthogonal_residuals(thetas)
        with np.errstate(all="ignore"):
            if self.curve.is_linear:
                r = self._solution_residuals - (thetas - self.curve.theta) @ self._design_columns
            else:
                r = data.y - _predict_batch(self.curve, get_predictor_columns(data.x), thetas)
            if not problem.is_correlated:
                return r if data.sigma is None else r / data.sigma
            whitened = problem.noise.whiten(r.T).T
            return whitened / np.sqrt(self.normalized_weights * data.total_weight)

    def compute_total(self, r: Floats) -> Floats:
        """Return the corrected loss of each row of `r`, or infinity where it is undefined."""
        total = self.problem.loss.evaluate(r, self.problem.observations, self.problem.data.weight)
        if isinstance(loss := self.problem.loss, CountLoss):
            is_impossible = loss.find_impossible_rows(r, self.problem.observations).any(axis=-1)
            total = np.where(is_impossible, np.inf, total)
        return np.where(np.isfinite(total), total + self.compute_correction(r), np.inf)

    def compute_correction(self, r: Floats) -> Floats | float:
        """Return the subsampling correction, which is an affine function of `r`."""
        if not self._is_subsampled:
            return 0.0
        coefficients, offset = self._correction
        with np.errstate(all="ignore"):
            return r @ coefficients + offset

    @cached_property
    def normalized_weights(self) -> Floats:
        """The weight of each row in the mean. They sum to 1."""
        weight, row_count = self.problem.data.weight, self.row_count
        return np.full(row_count, 1 / row_count) if weight is None else weight / weight.sum()

    @cached_property
    def design(self) -> Design:
        return linearize_curve(self.problem, self.curve, self.curve.theta)

    @cached_property
    def jacobian(self) -> Floats:
        """-dr/dtheta at the solution, of shape (parameters, row_count)."""
        design = self.design
        columns = design.evaluate_columns(design.x) / design.observations.sigma
        return np.nan_to_num(columns, posinf=0, neginf=0)

    @cached_property
    def _design_columns(self) -> Floats:
        return self.curve.compute_jacobian(self.problem.data.x).T

    @cached_property
    def _solution_residuals(self) -> Floats:
        return self.problem.data.y - self.curve.theta @ self._design_columns

    @cached_property
    def _correction(self) -> tuple[Floats, float]:
        """The coefficients of r, and the constant term."""
        solution, theta, problem = self.solution, self.curve.theta, self.problem
        if problem.loss.is_minimax:
            return np.zeros(self.row_count), 0.0
        gradient_error = _compute_gradient(self.design, problem.loss, theta)
        if problem.penalty.primary_hyperparameter or problem.is_constrained:
            # Only here can the full loss have a nonzero gradient at the solution.
            gradient_error -= _compute_gradient(solution.design, problem.loss, theta)
        # A row of small weight must get a small coefficient, or it would distort the curvature.
        root_weight = np.sqrt(self.normalized_weights)
        scale = compute_column_norms(jacobian := self.jacobian * root_weight, axis=1)
        solved = np.linalg.lstsq(jacobian / scale[:, None], gradient_error / scale, rcond=1e-10)[0]
        coefficients = root_weight * solved
        full_loss = solution.objective - solution.compute_penalty(theta)
        sample_loss = self.design.compute_loss(problem.loss, theta)
        offset = full_loss - sample_loss - self.design.scaled_target @ coefficients
        return np.asarray(coefficients, dtype=float), float(offset)

    def _sample_rows(self, count: int) -> Data:
        """For minimax, half of the rows are those with the largest residuals."""
        solution, data, half = self.solution, self.problem.data, count // 2
        if not self.needs_rows:
            return data.subsample(count)
        if not self.problem.loss.is_minimax:
            return sample_representative_rows(solution, count)
        largest = np.argpartition(-np.abs(solution.scaled_residuals), half)[:half]
        return data.take_rows(np.union1d(largest, sample_row_indices(len(data), half)))

    def _compute_orthogonal_residuals(self, thetas: Floats) -> Floats:
        """Solve for every theta at once, on one copy of the data for each."""
        tiled_data = self.problem.data.take_rows(np.tile(np.arange(self.row_count), len(thetas)))
        curve = _StackedCurve(names=(), values=thetas, theta=thetas, curve=self.curve)
        design = linearize_curve(self.problem.replace_fields(data=tiled_data), curve, thetas)
        return design.scaled_target.reshape(len(thetas), self.row_count)


@dataclass(frozen=True, eq=False, kw_only=True)
class _StackedCurve(Curve):
    """Evaluates `curve` with each row of `theta` on the corresponding equal block of x."""

    curve: Curve

    def predict(self, x: Floats, theta: Floats | None = None) -> Floats:
        blocks = x.reshape(len(self.theta), -1)
        if not self.curve.is_linear:
            return _predict_batch(self.curve, {"x": blocks}, self.theta).ravel()
        columns = self.compute_jacobian(x).reshape(*blocks.shape, -1)
        return np.einsum("mnp,mp->mn", columns, self.theta).ravel()

    def compute_jacobian(self, x: Floats, theta: Floats | None = None) -> Floats:
        return self.curve.compute_jacobian(x)


def _predict_batch(curve: Curve, predictors: dict[str, Floats], thetas: Floats) -> Floats:
    tree = curve.build_tree()
    if tree is None and curve.function:
        return curve.function.evaluate(thetas, predictors)
    assert tree is not None
    values = (thetas @ curve.theta_to_values.T).T[:, :, None]
    tree = formula.stabilize(tree, frozenset(predictors))
    return formula.evaluate(tree, predictors | dict(zip(curve.names, values, strict=True)))


def _compute_gradient(design: Design, loss: Loss, theta: Floats) -> Floats:
    if loss.is_quadratic:
        return -design.qr.compute_reduced_residuals(theta) @ design.qr.r
    psi = loss.psi(design.compute_residuals(theta), design.observations) / design.observations.sigma
    psi = psi if design.weight is None else psi * design.weight
    partial_sums = [
        design.evaluate_columns(design.x[rows]) @ psi[rows] for rows in iter_row_blocks(len(design))
    ]
    return np.nan_to_num(-np.sum(partial_sums, axis=0) / design.total_weight)
