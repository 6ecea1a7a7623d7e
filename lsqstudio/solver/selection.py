"""Coefficient paths for term selection: LARS, best subset, PCR and PLS.

Least angle regression follows Efron, Hastie, Johnstone and Tibshirani (2004). Best subset is
branch and bound on stacks of R factors. Each function takes a problem |target - terms @ b|^2 that
has already been reduced to a few rows. LARS takes a stack of them, such as the training folds.
"""

import numpy as np

from lsqstudio.progress import checkpoint
from lsqstudio.solver.linalg import (
    RANK_TOLERANCE,
    compute_column_norms,
    compute_r_factor,
    solve_least_squares,
)
from lsqstudio.typing import Floats, Indices, Mask

_SIGNS = np.array([[1.0], [-1.0]])
_SIGN_AFTER_EVENT = np.array([0.0, 1.0, -1.0])
"""A term exits, or enters with one of `_SIGNS`."""
_PATH_END_TOLERANCE = 1e-12
"""Once the fit is exact, every other term would enter at a strength of 0, up to rounding."""
_MAX_KNOTS_PER_TERM = 30
"""Stops a lasso path that cycles on degenerate data."""


def compute_lars_paths(
    terms: Floats, targets: Floats, is_lasso: bool, min_strength: float = 0.0
) -> tuple[Floats, Floats]:
    """Return the strength and the coefficients at each knot of each path, down to `min_strength`.

    The first axis of every array runs over the problems. A path that has ended repeats its last
    knot. With `is_lasso`, a term leaves the active set when its coefficient reaches 0.
    """
    problem_count, row_count, term_count = terms.shape
    problems, columns = np.arange(problem_count), np.ascontiguousarray(terms.mT)
    norms = compute_column_norms(columns, axis=2)
    b, correlations = np.zeros((problem_count, term_count)), np.matvec(columns, targets)
    strength, first = np.abs(correlations).max(axis=1), np.abs(correlations).argmax(axis=1)
    signs = np.zeros_like(b)  # Nonzero for the active terms.
    signs[problems, first] = np.sign(correlations[problems, first])
    dropped_signs, strengths, knots = np.zeros_like(b), [strength], [b]
    for _ in range(_MAX_KNOTS_PER_TERM * term_count):
        active_counts = np.count_nonzero(signs, axis=1)
        is_running = (strength > min_strength) & (active_counts > 0)
        if not is_running.any():
            break
        q, direction, equiangular = _compute_equiangular_directions(columns, signs, active_counts)
        correlations = np.matvec(columns, targets - np.vecmat(b, columns))[:, None]
        closing_rates = 1 - _SIGNS * np.matvec(columns, equiangular)[:, None]
        is_candidate = (signs == 0) & (is_running & (active_counts < row_count))[:, None]
        can_enter = is_candidate[:, None] & (closing_rates > 0) & (dropped_signs[:, None] != _SIGNS)
        gaps = np.maximum(strength[:, None, None] - _SIGNS * correlations, 0)
        entry_steps = _divide_or_infinity(gaps, closing_rates, can_enter)
        entry_steps[entry_steps > strength[:, None, None] * (1 - _PATH_END_TOLERANCE)] = np.inf
        _exclude_dependent_terms(entry_steps, columns, norms, q)
        exit_steps = _divide_or_infinity(-b, direction, is_lasso & (b * direction < 0))
        # An exit comes first, so that it wins a tie.
        steps = np.concatenate([exit_steps, entry_steps.reshape(problem_count, -1)], axis=1)
        events, event_steps = steps.argmin(axis=1), steps.min(axis=1)
        step = np.minimum(event_steps, strength) * is_running
        changed = np.flatnonzero(is_running & (event_steps <= strength))
        kinds, indices = np.divmod(events[changed], term_count)
        b, strength = b + step[:, None] * direction, strength - step
        dropped_signs[:] = 0.0
        dropped_signs[changed, indices] = signs[changed, indices]
        signs[changed, indices] = _SIGN_AFTER_EVENT[kinds]
        b[changed, indices] = 0.0
        strengths.append(strength)
        knots.append(b)
    return np.stack(strengths, axis=1), np.stack(knots, axis=1)


def _compute_equiangular_directions(
    columns: Floats, signs: Floats, active_counts: Indices
) -> tuple[Floats, Floats, Floats]:
    """Return an orthonormal basis for the active terms, and the rates of b and of the fit.

    A problem with fewer active terms than another is padded with zeros.
    """
    problems, size = np.arange(len(signs))[:, None], active_counts.max()
    indices = np.argsort(signs == 0, axis=1, kind="stable")[:, :size]
    active_signs = signs[problems, indices]
    is_active = (active_signs != 0)[:, None]
    q, r = np.linalg.qr(columns[problems, indices].mT)
    q, r = q * is_active, np.where(is_active, r, np.eye(size))
    coordinates, direction = np.linalg.solve(r.mT, active_signs[..., None]), np.zeros_like(signs)
    direction[problems, indices] = np.linalg.solve(r, coordinates)[..., 0]
    return q, direction, (q @ coordinates)[..., 0]


def _exclude_dependent_terms(
    entry_steps: Floats, columns: Floats, norms: Floats, q: Floats
) -> None:
    """Ensure that the first term to enter is outside the span of `q`, by excluding any that is not.

    Testing that term alone usually spares a projection of all the others.
    """

    def find_dependent(selected: Floats, selected_norms: Floats) -> Mask:
        remainders = (selected - selected @ q @ q.mT) / selected_norms[..., None]
        return np.vecdot(remainders, remainders) <= RANK_TOLERANCE**2

    steps = entry_steps.min(axis=1)
    first = np.arange(len(steps))[:, None], steps.argmin(axis=1)[:, None]
    if (find_dependent(columns[first], norms[first]) & (steps[first] < np.inf)).any():
        entry_steps.mT[find_dependent(columns, norms)] = np.inf


def _divide_or_infinity(numerator: Floats, denominator: Floats, where: Mask) -> Floats:
    return np.divide(numerator, denominator, out=np.full(numerator.shape, np.inf), where=where)


def find_best_subsets(terms: Floats, target: Floats) -> Floats:
    """Return the coefficients of the best subset of each size from 0, one row per size."""
    term_count = terms.shape[1]
    order = _order_by_forward_selection(terms, target)  # Strong terms first prune more branches.
    augmented = np.column_stack([(terms / compute_column_norms(terms))[:, order], target])
    r_factor = compute_r_factor(np.vstack([augmented, np.zeros((term_count + 1,) * 2)]))
    path = np.zeros((term_count + 1, term_count))
    for size, bit_mask in enumerate(_run_branch_and_bound(r_factor)):
        subset = order[np.flatnonzero(bit_mask >> np.arange(term_count) & 1)]
        path[size, subset] = solve_least_squares(terms[:, subset], target)
    return path


def _order_by_forward_selection(terms: Floats, target: Floats) -> Indices:
    remainders = terms / compute_column_norms(terms)
    order: list[int] = []
    for _ in range(terms.shape[1]):
        unit_columns = remainders / compute_column_norms(remainders)
        is_independent = compute_column_norms(remainders, zero_value=0.0) > RANK_TOLERANCE
        gains = np.abs(target @ unit_columns) * is_independent
        gains[order] = -1.0
        order.append(int(gains.argmax()))
        selected = unit_columns[:, order[-1]]
        remainders = remainders - np.outer(selected, selected @ remainders)
    return np.array(order)


def _run_branch_and_bound(r_factor: Floats) -> list[int]:
    """Return the best subset of each size as a bit mask, branching breadth first on each term."""
    term_count = len(r_factor) - 1
    best_rss = np.full(term_count + 2, r_factor[:, -1] @ r_factor[:, -1])
    best_masks = [0] * (term_count + 1)
    rounding_error = 1e-28 * best_rss[0]

    def record_subset(rss: float, bit_mask: int) -> None:
        for size in range(bit_mask.bit_count(), term_count + 1):
            if rss < best_rss[size] * (1 - 1e-12) - rounding_error:
                best_rss[size], best_masks[size] = rss, bit_mask

    for size in range(1, term_count + 1):
        if abs(r_factor[size - 1, size - 1]) <= RANK_TOLERANCE:
            break
        record_subset(float(r_factor[size:, -1] @ r_factor[size:, -1]), 2**size - 1)
    stack, masks = r_factor[:, :, None], np.zeros(1, dtype=np.int64)
    for term in range(term_count):
        checkpoint()
        is_independent = np.abs(stack[0, 0]) > RANK_TOLERANCE
        included, included_masks = stack[1:, 1:, is_independent], masks[is_independent] | 1 << term
        rss, sizes = np.square(included[:, -1]).sum(axis=0), np.bitwise_count(included_masks)
        for size in np.unique(sizes):
            best = np.where(sizes == size, rss, np.inf).argmin()
            record_subset(rss[best], int(included_masks[best]))
        stack = np.concatenate([included, _delete_first_column(stack)], axis=2)
        masks = np.concatenate([included_masks, masks])
        # A branch's lower bound is its RSS with every remaining term included.
        can_improve = stack[-1, -1] ** 2 < best_rss[np.bitwise_count(masks) + 1]
        stack, masks = stack[:, :, can_improve], masks[can_improve]
    return best_masks


def _delete_first_column(stack: Floats) -> Floats:
    """Downdate R factors, stacked along the last axis, by Givens rotations."""
    hessenberg = stack[:, 1:].copy()
    for row in range(len(hessenberg) - 1):
        upper, lower = hessenberg[row, row:].copy(), hessenberg[row + 1, row:]
        radius = np.hypot(upper[0], lower[0])
        cosine = np.divide(upper[0], radius, out=np.ones_like(radius), where=radius > 0)
        sine = np.divide(lower[0], radius, out=np.zeros_like(radius), where=radius > 0)
        hessenberg[row, row:] = cosine * upper + sine * lower
        hessenberg[row + 1, row:] = cosine * lower - sine * upper
    return hessenberg[:-1]


def compute_pcr_path(terms: Floats, target: Floats) -> Floats:
    """Return the coefficients for each number of principal components from 0."""
    u, singular_values, vt = np.linalg.svd(terms, full_matrices=False)
    is_nonzero = singular_values > RANK_TOLERANCE * singular_values[0]
    steps = (target @ u[:, is_nonzero] / singular_values[is_nonzero])[:, None] * vt[is_nonzero]
    return np.vstack([np.zeros(terms.shape[1]), steps.cumsum(axis=0)])


def compute_pls_path(terms: Floats, target: Floats) -> Floats:
    """Return the coefficients for each number of partial least squares components from 0.

    Each new direction is the current gradient, orthogonalized twice against the earlier ones.
    """
    path, directions = [np.zeros(terms.shape[1])], np.zeros((0, terms.shape[1]))
    initial_norm = np.linalg.norm(target @ terms)
    for _ in range(min(terms.shape)):
        gradient = (target - terms @ path[-1]) @ terms
        for _ in range(2):
            gradient = gradient - (directions @ gradient) @ directions
        if np.linalg.norm(gradient) <= 1e-14 * initial_norm:
            break
        directions = np.vstack([directions, gradient / np.linalg.norm(gradient)])
        path.append(solve_least_squares(terms @ directions.T, target) @ directions)
    return np.array(path)
