"""Mehrotra's predictor-corrector interior-point method, for a sum of hinges plus a quadratic.

The result is then projected onto its active hinges, which makes it exact.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lsqstudio.progress import checkpoint
from lsqstudio.solver.linalg import RANK_TOLERANCE, compute_column_norms, compute_gram
from lsqstudio.solver.sampling import compute_median_absolute
from lsqstudio.typing import Floats, Indices, Mask

_ATTEMPTS = ((1, 50), (1e3, 100), (1e7, 300))
"""Pairs of (relative initial barrier parameter, maximum iterations).

A path that starts too near the boundary stalls, as it can with hinges of very different slopes.
"""
_UNDECIDED_DUAL, _UNDECIDED_PER_UNKNOWN = 0.02, 5
"""An inexact solve stops when this few hinges have both dual variables above that value."""
_FRACTION_TO_BOUNDARY = 0.999
_DUAL_SIGNS = np.array([[1.0], [-1.0]])
"""The two dual variables of a hinge sum to 1, so their steps are opposite."""


class HingeSet(NamedTuple):
    """sum(max(left_slopes * v, right_slopes * v)), where v = locations - x @ matrix."""

    matrix: Floats
    locations: Floats
    left_slopes: Floats
    right_slopes: Floats

    def select(self, indices: Indices) -> "HingeSet":
        return HingeSet(*(values.take(indices, axis=-1) for values in self))

    def compute_offsets(self, x: Floats) -> Floats:
        return self.locations - x @ self.matrix


def concatenate_hinges(*hinge_sets: HingeSet) -> HingeSet:
    return HingeSet(*(np.concatenate(arrays, axis=-1) for arrays in zip(*hinge_sets, strict=True)))


@dataclass(frozen=True, eq=False)
class QuadraticTerm:
    """|matrix @ x - target|^2 / 2 + linear @ x."""

    matrix: Floats
    target: Floats
    linear: Floats


class HingeSolution(NamedTuple):
    x: Floats
    active_mask: Mask
    """The hinges that x lies exactly on."""
    is_converged: bool
    is_unique: bool


class _StandardForm(NamedTuple):
    """sum(max(0, offsets - x @ matrix)) + x @ hessian @ x / 2 + linear @ x."""

    matrix: Floats
    offsets: Floats
    hessian: Floats
    linear: Floats

    def evaluate_terms(self, x: Floats) -> Floats:
        hinges = np.maximum(self.offsets - x @ self.matrix, 0)
        return np.append(hinges, (self.linear + self.hessian @ x / 2) @ x)

    def estimate_quadratic_shift(self) -> float:
        """Return the mean change of the offsets at the minimum of the quadratic part alone."""
        minimum = np.linalg.lstsq(self.hessian, self.linear)[0]
        return float(np.abs(minimum @ self.matrix).mean()) or 1e-100


def minimize_hinges(
    hinges: HingeSet, quadratic: QuadraticTerm, start: Floats, is_exact: bool = True
) -> HingeSolution:
    """Without `is_exact`, stop once the error is far below that of subsampling the hinges."""
    # Each hinge becomes left_slope * v + max(0, slope_jump * v), whose dual lies in [0, 1].
    slope_jumps = hinges.right_slopes - hinges.left_slopes
    gradient = quadratic.linear + (quadratic.matrix @ start - quadratic.target) @ quadratic.matrix
    problem = _StandardForm(
        hinges.matrix * slope_jumps,
        hinges.compute_offsets(start) * slope_jumps,
        quadratic.matrix.T @ quadratic.matrix,
        gradient - hinges.matrix @ hinges.left_slopes,
    )
    # Hinges that are active at the start, of which there can be many, do not indicate the scale.
    magnitudes = np.abs(problem.offsets)
    inactive = magnitudes[magnitudes > 1e-9 * np.abs(hinges.locations * slope_jumps)]
    scale = (
        compute_median_absolute(inactive) if len(inactive) else problem.estimate_quadratic_shift()
    )
    for relative_barrier, max_iterations in _ATTEMPTS:
        barrier = relative_barrier * max(float(np.minimum(magnitudes, 1e4 * scale).mean()), scale)
        with np.errstate(all="ignore"):
            x, active_mask, gap = _trace_central_path(
                problem, barrier, scale, max_iterations, is_exact
            )
        if np.isfinite(gap):
            break
    if not is_exact:
        return HingeSolution(start + x, active_mask, bool(np.isfinite(gap)), is_unique=True)
    solution = _project_onto_active_set(problem, quadratic, x, active_mask, gap)
    return solution._replace(x=start + solution.x)


def _project_onto_active_set(
    problem: _StandardForm, quadratic: QuadraticTerm, x: Floats, active_mask: Mask, gap: float
) -> HingeSolution:
    """Move x exactly onto its active hinges, unless that raises the objective beyond `gap`."""
    norms = compute_column_norms(problem.matrix[:, active_mask])
    normals = (problem.matrix[:, active_mask] / norms).T
    distances = problem.offsets[active_mask] / norms - normals @ x
    projected = x + np.linalg.lstsq(normals, distances, rcond=RANK_TOLERANCE)[0]
    terms, is_converged = problem.evaluate_terms(x), bool(np.isfinite(gap))
    if (problem.evaluate_terms(projected) - terms).sum() > 100 * gap + 1e-14 * np.abs(terms).sum():
        return HingeSolution(x, np.zeros_like(active_mask), is_converged, is_unique=True)
    curved = quadratic.matrix / compute_column_norms(quadratic.matrix, axis=1)[:, None]
    binding = np.vstack([normals, curved])
    is_unique = bool(binding.size and np.linalg.matrix_rank(binding, RANK_TOLERANCE) == len(x))
    return HingeSolution(projected, active_mask, is_converged, is_unique)


def _trace_central_path(
    problem: _StandardForm, barrier: float, scale: float, max_iterations: int, is_exact: bool
) -> tuple[Floats, Mask, float]:
    """Return the minimum, its active hinges, and the duality gap, which is infinite on failure."""
    # `slack` holds the negative and positive parts of each offset. The start is exactly central.
    larger = (np.hypot(problem.offsets, 2 * barrier) + np.abs(problem.offsets)) / 2
    smaller = barrier * barrier / larger
    slack = barrier + np.where(problem.offsets > 0, [smaller, larger], [larger, smaller])
    dual = barrier / slack
    x, infeasibility = np.zeros(len(problem.linear)), 1.0
    history = [(slack, dual)] * 2
    for _ in range(max_iterations):
        checkpoint()
        mu = _compute_mean_product(slack, dual)
        if mu <= 1e-11 * scale and infeasibility < 1e-8:
            break
        if not is_exact and infeasibility < 1e-6:
            is_undecided = dual.min(axis=0) > _UNDECIDED_DUAL
            if np.count_nonzero(is_undecided) <= _UNDECIDED_PER_UNKNOWN * len(x):
                return x, is_undecided, mu * slack.size
        try:
            d_x, d_slack, d_dual = _compute_mehrotra_step(problem, x, slack, dual, mu)
        except np.linalg.LinAlgError:
            break
        if not np.isfinite(d_x).all():
            break
        length = _FRACTION_TO_BOUNDARY * _compute_max_step(slack, d_slack, dual, d_dual)
        history = [history[1], (slack, dual)]
        x, slack, dual = x + length * d_x, slack + length * d_slack, dual + length * d_dual
        infeasibility *= 1 - length
    # Tapia indicators: an active hinge's slack tends to 0, and an inactive one's dual does.
    old_slack, old_dual = history[0]
    active_mask = slack.max(0) / old_slack.max(0) < dual.min(0) / old_dual.min(0)
    is_converged = mu <= 1e-8 * scale and infeasibility < 1e-6
    return x, active_mask, float(mu * slack.size) if is_converged else np.inf


def _compute_mehrotra_step(
    problem: _StandardForm, x: Floats, slack: Floats, dual: Floats, mu: float
) -> tuple[Floats, Floats, Floats]:
    """Return the steps in x, slack and dual: an affine predictor, then a centering corrector."""
    matrix, ratios = problem.matrix, slack / dual
    weights = 1 / (ratios[0] + ratios[1])
    normal_matrix = problem.hessian + compute_gram(matrix, weights)
    # Regularize the diagonal at the level of rounding error, since the system may be singular.
    normal_matrix.flat[:: len(x) + 1] *= 1 + 1e-15
    normal_matrix.flat[:: len(x) + 1] += 1e-30 * normal_matrix.trace() + 1e-300
    gradient = problem.linear + problem.hessian @ x - matrix @ dual[0]

    def solve_newton_system(rhs: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the step for which d_slack + ratios * d_dual = rhs."""
        difference = rhs[0] - rhs[1]
        d_x = np.linalg.solve(normal_matrix, matrix @ (weights * difference) - gradient)
        d_dual = weights * (difference - d_x @ matrix) * _DUAL_SIGNS
        return d_x, rhs - ratios * d_dual, d_dual

    _, d_slack, d_dual = solve_newton_system(-slack)
    length = _compute_max_step(slack, d_slack, dual, d_dual)
    affine_mu = _compute_mean_product(slack + length * d_slack, dual + length * d_dual)
    target_products = mu * (affine_mu / mu) ** 3 - length * d_slack * d_dual
    return solve_newton_system(target_products / dual - slack)


def _compute_mean_product(slack: Floats, dual: Floats) -> float:
    return float((slack * dual).sum()) / slack.size


def _compute_max_step(slack: Floats, d_slack: Floats, dual: Floats, d_dual: Floats) -> float:
    """Return the longest step length, up to 1, that keeps slack and dual nonnegative."""
    return -1 / min((d_slack / slack).min(), (d_dual / dual).min(), -1.0)
