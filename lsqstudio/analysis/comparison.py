"""Comparison of fits by information criteria, cross-validation and nested F tests."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import MIN_RESIDUAL_DOF
from lsqstudio.analysis.global_comparison import (
    compute_joint_statistics,
    list_series_problems,
    run_joint_nested_test,
)
from lsqstudio.analysis.global_fit import GlobalFitResult
from lsqstudio.analysis.goodness_of_fit import (
    HypothesisTest,
    get_residual_deviance,
    require_f_test_applicable,
    run_nested_test,
    try_statistic,
)
from lsqstudio.analysis.representative_rows import sample_representative_rows
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Loss, Problem, Solution, parse_loss, solve_problem
from lsqstudio.solver.data import WEIGHTING_FIELDS

RANKING_CRITERIA = ("aicc", "bic", "cross_validated")
_DECISIVE_WEIGHT = 0.7
"""The Akaike weight above which the conclusion calls a fit the best."""
_MAX_NESTING_ROWS = 300
"""Enough rows to tell whether one model can reproduce another's curve."""


class ComparisonEntry(NamedTuple):
    """The statistics of one fit in a comparison.

    Attributes
    ----------
    name : str
        The fit's key in the argument of `compare`.
    parameters : float or None
        The effective number of parameters.
    rmse : float
        The unweighted root mean squared residual.
    aicc, bic : Estimate
        The information criteria.
    cross_validated : Estimate
        The out-of-fold error, in the comparison's `measure`.
    max_error : float
        The largest absolute residual.
    """

    name: str
    parameters: float | None
    rmse: float
    aicc: Estimate
    bic: Estimate
    cross_validated: Estimate
    max_error: float


class NestedModelTest(NamedTuple):
    """The F test (for counts, the likelihood-ratio test) between two nested fits.

    Attributes
    ----------
    simpler, fuller : str
        The names of the fits with fewer and with more parameters.
    test : HypothesisTest
        A small p-value favors `fuller`.
    """

    simpler: str
    fuller: str
    test: HypothesisTest


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes
    ----------
    entries : list of ComparisonEntry
        One for each fit, in the order given.
    measure : {"RMSE", "loss"}
        The cross-validation metric: "loss" if the fits share a loss other than the squared.
    reason : str or None
        Why the fits cannot be ranked.
    nested : list of NestedModelTest
        One for each pair of nested fits by least squares or to counts.
    """

    entries: list[ComparisonEntry]
    measure: str
    reason: str | None
    nested: list[NestedModelTest]

    def best(self, by: str = "aicc") -> str | None:
        """Find the fit with the lowest value of a criterion.

        Parameters
        ----------
        by : {"aicc", "bic", "cross_validated"}, default "aicc"
            The criterion.

        Returns
        -------
        str or None
            The fit's name. None unless there are two or more comparable fits, and the criterion
            is defined for all of them.
        """
        values = {entry.name: getattr(entry, by).value for entry in self.entries}
        if self.reason or len(values) < 2 or None in values.values():
            return None
        return min(values, key=values.__getitem__)

    @property
    def weights(self) -> dict[str, float]:
        """dict of str to float: The Akaike weights, which sum to 1. Empty if `best()` is None."""
        if self.best() is None:
            return {}
        scores = np.array([entry.aicc.value for entry in self.entries], dtype=float)
        likelihoods = np.exp((scores.min() - scores) / 2)
        weights = (likelihoods / likelihoods.sum()).tolist()
        return {entry.name: weight for entry, weight in zip(self.entries, weights, strict=True)}

    @property
    def conclusion(self) -> str:
        """str: A sentence that names the best fit, or says why there is no ranking."""
        if self.reason:
            return f"Not ranked: {self.reason}"
        if best_name := self.best():
            weight = self.weights[best_name]
            claim = "is best" if weight > _DECISIVE_WEIGHT else "leads, but not clearly,"
            percentage = "over 99%" if weight >= 0.99 else f"{weight:.0%}"
            return f"{best_name} {claim} by AICc, with {percentage} of the evidence."
        if best_name := self.best("cross_validated"):
            return f"{best_name} predicts unseen points best."
        return "Not ranked: no figure is defined for two fits or more."


def compare(fits: Mapping[str, FitResult] | Sequence[FitResult]) -> Comparison:
    """Compare fits by AICc, BIC, cross-validation and, where models are nested, F tests.

    Parameters
    ----------
    fits : mapping of str to Fit, or sequence of Fit
        The fits, by name. Those of a sequence are named after their models.
        Fits with different y, weights or losses are listed but not ranked.
        A series of a global fit stands for that whole fit.

    Returns
    -------
    Comparison
        The statistics of each fit, and their ranking.

    Raises
    ------
    FitError
        If `fits` is empty, or holds anything but fits.

    Examples
    --------
    >>> import lsqstudio
    >>> x = [0, 1, 2, 3, 4, 5, 6, 7]
    >>> y = [0.1, 0.9, 4.2, 8.8, 16.1, 25.2, 35.8, 49.1]
    >>> fits = {"line": lsqstudio.fit(x, y), "parabola": lsqstudio.fit(x, y, "poly(2)")}
    >>> comparison = lsqstudio.compare(fits)
    >>> comparison.best("bic")
    'parabola'
    >>> comparison.nested[0].test.p < 0.001
    True
    """
    fits = _name_fits(fits)
    if not fits:
        raise FitError("There are no fits to compare.")
    first_fit, *others = fits.values()
    first = first_fit.solution.problem
    reason = next(filter(None, (_find_fit_mismatch(first_fit, other) for other in others)), None)
    # Automatic thresholds differ between fits, so the first fit's loss scores them all.
    scoring_loss = first.loss if reason is None and not first.loss.is_quadratic else None
    entries = [_build_entry(name, fit, scoring_loss) for name, fit in fits.items()]
    by_size = sorted(entries, key=lambda entry: entry.parameters or 0)
    tests = (_try_nested_test(fits, *pair) for pair in combinations(by_size, 2))
    measure = "RMSE" if scoring_loss is None else "loss"
    return Comparison(entries, measure, reason, [test for test in tests if test])


def _name_fits(fits: Mapping[str, FitResult] | Sequence[FitResult]) -> Mapping[str, FitResult]:
    values = list(fits.values()) if isinstance(fits, Mapping) else fits
    if not (isinstance(values, Sequence) and all(isinstance(fit, FitResult) for fit in values)):
        raise FitError("fits must be a list of fits, or a dict of fits by name.")
    if isinstance(fits, Mapping):
        return fits
    counts, named = Counter[str](), {}
    for fit in values:
        counts[fit.model] += 1
        named[fit.model if counts[fit.model] == 1 else f"{fit.model} {counts[fit.model]}"] = fit
    return named


def _build_entry(name: str, fit: FitResult, scoring_loss: Loss | None) -> ComparisonEntry:
    def score_out_of_fold() -> float:
        if scoring_loss is None:
            return fit.out_of_fold.compute_rmse()
        return fit.out_of_fold.compute_loss(scoring_loss)

    checkpoint()
    if isinstance(fit, GlobalFitResult):
        return ComparisonEntry(
            name,
            *compute_joint_statistics(fit),
            max(each.max_error for each in fit.global_solution.solutions),
        )
    score = try_statistic(score_out_of_fold)
    parameter_count, statistics = fit.fast_uncertainty.effective_parameter_count, fit.statistics
    return ComparisonEntry(
        name, parameter_count, fit.rmse, statistics.aicc, statistics.bic, score, fit.max_error
    )


def _find_fit_mismatch(first: FitResult, second: FitResult) -> str | None:
    """Apply `_find_mismatch` to every series that the fits cover."""
    problems = [
        list_series_problems(fit) if isinstance(fit, GlobalFitResult) else [fit.solution.problem]
        for fit in (first, second)
    ]
    if len(problems[0]) != len(problems[1]):
        return "the fits are to different numbers of series."
    return next(filter(None, map(_find_mismatch, *problems)), None)


def _find_mismatch(first: Problem, second: Problem) -> str | None:
    """Return why the statistics of two problems are not comparable, or None if they are."""

    def has_equal_fields(*names: str) -> bool:
        pairs = ((getattr(first.data, name), getattr(second.data, name)) for name in names)
        return all(a is b or np.array_equal(a, b) for a, b in pairs)

    if not has_equal_fields("y"):
        return "the fits are to different rows."
    has_equal_scaling = first.options.relative_sigma == second.options.relative_sigma
    formulas = dict(first.data.fitted_weighting)
    has_equal_scaling &= formulas == dict(second.data.fitted_weighting)
    names = (name for name in (*WEIGHTING_FIELDS, "covariance") if name not in formulas)
    if not (has_equal_fields(*names) and has_equal_scaling):
        return "the fits weight the rows differently."
    if parse_loss(first.options.loss) != parse_loss(second.options.loss):
        return "the fits use different losses."
    return None


def _try_nested_test(
    fits: Mapping[str, FitResult], simpler: ComparisonEntry, fuller: ComparisonEntry
) -> NestedModelTest | None:
    """Return None unless the models are nested and an F test applies."""
    reduced, full = fits[simpler.name], fits[fuller.name]
    problems = reduced.solution.problem, full.solution.problem
    extra_dof = (fuller.parameters or 0) - (simpler.parameters or 0)
    if extra_dof < MIN_RESIDUAL_DOF or _find_fit_mismatch(reduced, full):
        return None
    if isinstance(reduced, GlobalFitResult) and isinstance(full, GlobalFitResult):
        joint_test = run_joint_nested_test(reduced, full)
        return joint_test and NestedModelTest(simpler.name, fuller.name, joint_test)
    if problems[0].correlation != problems[1].correlation:
        return None
    try:
        require_f_test_applicable(reduced.fast_uncertainty)
        residual_dof = require_f_test_applicable(full.fast_uncertainty).residual_dof
    except FitError:
        return None
    if not _can_reproduce(full.solution, reduced.solution):
        return None
    solution = reduced.solution
    if full.data.fitted_weighting:  # Sums of squares are comparable only under the same weights.
        solution = solve_problem(
            problems[0].replace_fields(data=full.data.freeze_weighting()), solution
        )
    test = run_nested_test(get_residual_deviance(solution), extra_dof, full.solution, residual_dof)
    return NestedModelTest(simpler.name, fuller.name, test)


def _can_reproduce(full: Solution, reduced: Solution) -> bool:
    """Test nesting numerically, by fitting the full model to the reduced model's curve."""
    sample = sample_representative_rows(reduced, _MAX_NESTING_ROWS)
    target = reduced.curve.predict(sample.x)
    problem = full.problem.replace_fields(
        data=replace(sample.freeze_weighting(), y=target, sigma_x=None), loss=parse_loss("squared")
    )
    try:
        residuals = solve_problem(problem).residuals
    except FitError:
        return False
    relative_tolerance = 1e-11 if full.curve.is_linear else 1e-7
    tolerance = relative_tolerance * np.ptp(target) + 1e-13 * np.abs(target).max()
    return bool(np.abs(residuals).max() <= tolerance)
