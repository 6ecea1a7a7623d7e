"""Checks of a Poisson or binomial fit: dispersion, separation and the edge of the valid range."""

from collections.abc import Iterator

import numpy as np

from lsqstudio.analysis.covariance import compute_normal_quantiles
from lsqstudio.analysis.diagnostics.finding import Finding, Remedy
from lsqstudio.analysis.goodness_of_fit import InfluenceMeasures, run_dispersion_test, try_test
from lsqstudio.caching import cached_property
from lsqstudio.formatting import format_list
from lsqstudio.solver import Solution
from lsqstudio.solver.count_fitting import compute_boundary_distances, find_fractional_counts
from lsqstudio.solver.count_noise import CountNoise
from lsqstudio.typing import Floats

_MAX_DISCRETE_COUNT = 20.0
"""With a larger expected count, a deviance residual is nearly normal."""
_MAX_SMOOTHED_RESIDUAL = 5.0
"""The distribution function has no precision left this far into its tails."""
_SMOOTHING_SEED = 271_828
"""It differs from the seed that shuffles tied x, or the shuffle would sort the residuals."""
_MAX_EDGE_COUNT = 1e-2


class SmoothedInfluence(InfluenceMeasures):
    """Deviance residuals, in which those of small counts are randomized quantile residuals.

    A run of zeros has deviance residuals that follow the curve exactly, which tests would take for
    a pattern. Dunn and Smyth's (1996) residuals are normal whatever the counts.
    """

    @cached_property
    def residuals(self) -> Floats:
        solution, problem = self.solution, self.solution.problem
        r, distances = solution.deviance_residuals, compute_boundary_distances(solution)
        is_small = (distances < _MAX_DISCRETE_COUNT) & (np.abs(r) < _MAX_SMOOTHED_RESIDUAL)
        if not is_small.any() or find_fractional_counts(problem.data).any():
            return r
        data = problem.data.drop_rows(~is_small)
        noise, fitted = problem.replace_fields(data=data).noise, solution.fitted[is_small]
        assert isinstance(noise, CountNoise)
        below, above = (noise.compute_cdf(data.counts - shift, fitted) for shift in (1, 0))
        uniforms = np.random.default_rng(_SMOOTHING_SEED).random(len(data))
        probabilities = below + (above - below) * uniforms
        smoothed = r.copy()
        smoothed[is_small] = compute_normal_quantiles(probabilities.clip(1e-12, 1 - 1e-12))
        return smoothed

    @property
    def adjusted_residuals(self) -> Floats:
        """The random part of a residual does not shrink with its leverage."""
        is_smoothed = self.residuals != self.solution.deviance_residuals
        return np.where(is_smoothed, self.residuals, super().adjusted_residuals)

    @property
    def leverage(self) -> Floats:
        """A row that holds the curve at the edge of its range is no influential measurement."""
        return np.where(
            compute_boundary_distances(self.solution) < _MAX_EDGE_COUNT, 0.0, super().leverage
        )


def check_dispersion(
    influence: InfluenceMeasures, alpha: float, accepted_range: tuple[float, float]
) -> Finding | None:
    """Run a two-sided test at level `alpha`, and ignore a dispersion in `accepted_range`."""
    solution = influence.solution
    chi2, dofs, p_value, _ = try_test(lambda: run_dispersion_test(solution, influence.leverage))
    if chi2 is None or p_value is None or min(p_value, 1 - p_value) > alpha / 2:
        return None
    dispersion, title = chi2 / dofs[0], solution.problem.loss.title
    if accepted_range[0] < dispersion < accepted_range[1]:
        return None
    prefix, size = ("over", "small") if dispersion > 1 else ("under", "large")
    detail = (
        f"Their variance is {dispersion:.3g} times what the {title} loss assumes, so the errors "
        f"are too {size}."
    )
    remedy = Remedy("Scale the errors", {"relative_sigma": True})
    return Finding("dispersion", f"The counts are {prefix}dispersed.", detail, (remedy,))


def report_separation(solution: Solution, names: list[str]) -> Finding:
    headline, extremes = "The data are completely separated.", "only successes or only failures"
    if not solution.problem.loss.is_proportion:
        headline, extremes = "The zero counts are completely separated.", "no counts"
    detail = (
        f"The fit improves without limit at the points with {extremes}, so there is no best "
        f"{format_list(names, conjunction='or')}. Use the intervals, which may be open, or measure "
        "where the response changes."
    )
    return Finding("separation", headline, detail)


def check_valid_range(solution: Solution) -> Iterator[Finding]:
    """Report a curve that would be negative, or above 1, if the likelihood allowed it."""
    problem = solution.problem
    if problem.loss.is_count and (is_at_edge := compute_boundary_distances(solution) < 0).any():
        limits = "0 or 1" if problem.loss.is_proportion else "0"
        detail = (
            f"It is held at {limits} on {problem.data.format_rows(is_at_edge)}, and may leave the "
            "valid range beyond the data. The parameters have intervals, but no standard errors."
        )
        rows = problem.data.row_indices[is_at_edge]
        yield Finding("on_bound", "The curve is at the edge of its range.", detail, rows=rows)
