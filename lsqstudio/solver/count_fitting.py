"""The targets of the search for a Poisson or binomial fit, and checks of its result."""

from collections.abc import Iterator

import numpy as np

from lsqstudio.solver.data import Data
from lsqstudio.solver.losses.counts import CountLoss
from lsqstudio.solver.problem import Problem, Solution
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats, Mask

_MAX_PLAUSIBLE_MEAN_DEVIANCE = 1.5
"""A fit with more deviance for each row may be in the wrong basin."""
_MIN_RELIABLE_COUNT = 10
"""Smaller counts give the first search noisy weights, and any basin a low deviance."""
_MIN_POOLED_ROWS = 20_000
_BIN_COUNT = 2000
_MAX_BIN_FRACTION = 0.01


def build_search_targets(problem: Problem, pilot: Solution | None = None) -> tuple[Floats, Floats]:
    """Return y and square-root weights whose least-squares fit is near the likelihood's maximum.

    Targets are moved inside the valid range, or least squares could choose a step function. With
    `pilot`, a poor first fit, they are moved further and weighted more evenly.
    """
    data, trials = problem.data, problem.observations.trials
    weight = trials if data.weight is None else trials * data.weight
    if problem.loss.is_proportion:
        pseudocount = 0.5 if pilot is None else 0.05
        y = (data.y * trials + pseudocount) / (trials + 2 * pseudocount)
        return y, np.sqrt(weight / (y * (1 - y)) if pilot is None else weight + 0 * y)
    unit = float(data.y.min(where=data.y > 0, initial=data.y.max())) or 1.0
    if pilot is None:
        return data.y, np.sqrt(weight / (data.y + unit))
    mean = float(data.y.mean()) or unit
    return data.y + min(unit, mean) / 2, np.sqrt(weight / (pilot.fitted.clip(0) + mean))


def pool_counts(data: Data) -> Data | None:
    """Sum the counts and trials of many rows in narrow bins of x, which keeps the likelihood.

    Return None for few rows, several predictors, weights, or x too uneven for equal bins.
    """
    if len(data) < _MIN_POOLED_ROWS or data.predictor_count > 1 or data.weight is not None:
        return None
    low, high = data.x_range
    if not low < high:
        return None
    bins, trials = ((data.x - low) * (_BIN_COUNT / (high - low))).astype(np.intp), data.trials
    totals = np.bincount(bins, trials).astype(float)
    if totals.max() > _MAX_BIN_FRACTION * totals.sum():
        occupied_x = np.unique(subsample(data.x))  # Replicates of a few x pool exactly.
        if len(occupied_x) > np.count_nonzero(totals):
            return None
    x, y = (
        np.bincount(bins, values if trials is None else values * trials)[totals > 0]
        / totals[totals > 0]
        for values in (data.x, data.y)
    )
    return Data(x, y, trials=totals[totals > 0], x_names=data.x_names, y_name=data.y_name)


def is_plausible_fit(solution: Solution) -> bool:
    """Return whether a second search is unlikely to find a better maximum."""
    if np.median(subsample(solution.problem.data.counts)) < _MIN_RELIABLE_COUNT:
        return False
    max_deviance = _MAX_PLAUSIBLE_MEAN_DEVIANCE * solution.problem.data.total_weight
    is_close = solution.is_converged and solution.deviance < max_deviance
    return is_close and not _find_rows_out_of_range(solution).any()


def finish_count_fit(solution: Solution) -> Solution:
    """Raise `FitError` if the curve leaves the valid range. Note counts that are not whole."""
    require_valid_range(solution)
    notes = _iter_fraction_notes(solution.problem)
    return solution.replace_fields(notes=(*solution.notes, *notes))


def require_valid_range(solution: Solution) -> None:
    problem = solution.problem
    reason = "The model can't keep the expected count above 0"
    remedy = "Add a constant background, choose a positive model such as exp(a + b*x)"
    if problem.loss.is_proportion:
        reason = "The model can't keep the probability between 0 and 1"
        remedy = "Choose a model such as quantal_logit, allow for a background response"
    remedy += ", or relax the constraints." if problem.is_constrained else ", or exclude them."
    problem.data.reject_rows(_find_rows_out_of_range(solution), reason, remedy)


def find_fractional_counts(data: Data) -> Mask:
    counts = data.counts
    return counts != np.rint(counts)


def _find_rows_out_of_range(solution: Solution) -> Mask:
    problem = solution.problem
    assert isinstance(problem.loss, CountLoss)
    return problem.loss.find_rows_out_of_range(solution.residuals, problem.observations)


def _iter_fraction_notes(problem: Problem) -> Iterator[str]:
    data = problem.data
    if problem.options.relative_sigma or not (is_fractional := find_fractional_counts(data)).any():
        return
    remedy = "fit the raw counts"
    if problem.loss.is_proportion:
        remedy = "give the numbers of successes and trials"
    yield (
        f"The count is not a whole number on {data.format_rows(is_fractional)}. It is fitted as "
        f"it is, but the errors assume unscaled counts: {remedy}, or scale the errors."
    )


def compute_boundary_distances(solution: Solution) -> Floats:
    """Return each expected count's distance from its limit, which is negative where it is held."""
    problem = solution.problem
    assert isinstance(problem.loss, CountLoss)
    return problem.loss.compute_boundary_distances(solution.residuals, problem.observations)
