"""The `Fit` of a series that was solved in a stack, and the columns of many fits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio.analysis.bootstrap import DEFAULT_SAMPLE_COUNT
from lsqstudio.analysis.diagnostics import Finding
from lsqstudio.analysis.diagnostics.screening import StackedVerdicts
from lsqstudio.analysis.peak_table import (
    compute_percentages,
    list_area_names,
    list_unreported_quantities,
)
from lsqstudio.analysis.profile.stacked import find_stacked_intervals
from lsqstudio.analysis.stacked_statistics import StackedStatistics
from lsqstudio.analysis.uncertainty import FIXED_REASON, Estimate, ValueWithError
from lsqstudio.api import Fit
from lsqstudio.caching import cached_property
from lsqstudio.solver import Data, Solution
from lsqstudio.solver.batch.series_stack import SolutionStack
from lsqstudio.solver.data import get_predictor_columns
from lsqstudio.typing import Floats


class StackedResults(StackedStatistics):
    """The statistics of a stack, with what a table needs of them."""

    method: str | None = None
    """`Fit.method`, once a regular series has given it. It is the same for all of those."""

    @cached_property
    def verdicts(self) -> StackedVerdicts:
        return StackedVerdicts(self)

    @cached_property
    def estimate_rows(self) -> list[dict[str, ValueWithError]] | None:
        """Each series' `tabulate_estimates`, or None if those need roots or extrema of a curve."""
        names, values, errors = self.quantity_names, self.quantity_values, self.quantity_errors
        if self.problem.loss.is_proportion:
            return None
        if unreported := list_unreported_quantities(self.curve):
            if {quantity for _, quantity in unreported.values()} != {"percent"}:
                return None
            if (percentages := self._compute_percentages()) is None or set(unreported) & set(names):
                return None
            names, values = (*names, *unreported), np.hstack([values, percentages[..., 0]])
            errors = np.hstack([errors, self.propagate_errors(percentages[..., 1:])])
        rows = zip(_replace_nan(values), _replace_nan(errors), strict=True)
        return [dict(zip(names, zip(*row, strict=True), strict=True)) for row in rows]

    def _compute_percentages(self) -> Floats | None:
        """Return those of each series and peak, or None unless all have a finite closed form."""
        names, signs = zip(*list_area_names(self.curve), strict=True)
        if not set(names) <= set(self.quantity_names):
            return None
        values, gradients = self.evaluate_quantities(self.solutions.free_values)
        table = np.concatenate([values[..., None], gradients], axis=2)
        areas = table[:, list(map(self.quantity_names.index, names))] * np.array(signs)[:, None]
        with np.errstate(all="ignore"):
            percentages = compute_percentages(areas)
        return percentages if np.isfinite(percentages).all() else None

    @cached_property
    def intervals(self) -> Floats:
        return find_stacked_intervals(self)

    def build_estimates(self, row: int, columns: slice) -> dict[str, Estimate] | None:
        """Return the estimates of some of `quantity_names`, or None if one needs a single fit."""
        if not self.is_regular[row] or self.problem.loss.is_count:
            return None
        tables = self.quantity_values, self.quantity_errors, self.intervals
        cells = (table[row, columns].tolist() for table in tables)
        estimates = {}
        for name, value, error, limits in zip(self.quantity_names[columns], *cells, strict=True):
            if name in self.problem.options.fix:
                estimates[name] = Estimate(value, reason=FIXED_REASON)
            elif math.isnan(sum(limits)):
                return None
            else:
                estimates[name] = Estimate(value, error, tuple(limits))
        return estimates


class StackedFit(Fit):
    """A `Fit` that reads its table row from arrays, and builds its solution only for the rest."""

    bootstrap_uncertainty, is_standalone = None, False

    def __init__(self, results: StackedResults, row: int, data: Data) -> None:
        self._results, self._row, self._all_rows = results, row, data

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self.solution,)

    @cached_property
    def solution(self) -> Solution:
        return self._results.solutions.build_solution(self._row, self.data)

    @cached_property
    def data(self) -> Data:
        data = self._all_rows.restrict_x_range(self._results.problem.options.x_range)
        data.make_read_only()
        return data

    @property
    def center(self) -> float:
        return self._results.curve.center

    @property
    def points(self) -> int:
        return len(self._results.stack)

    @property
    def params(self) -> dict[str, float]:
        values = self._results.values[self._row].tolist()
        return dict(zip(self._results.curve.names, values, strict=True))

    @property
    def stderr(self) -> dict[str, float | None]:
        if not self._is_regular:
            return super().stderr
        errors = _replace_nan(self._results.errors[self._row])
        return dict(zip(self._results.curve.names, errors, strict=True))

    @property
    def rss(self) -> float:
        return float(self._results.rss[self._row])

    @property
    def r2(self) -> float | None:
        if self._results.problem.loss.is_count:
            return super().r2
        return None if np.isnan(r2 := float(self._results.r2[self._row])) else r2

    @property
    def covariance(self) -> Floats:
        if not self._is_regular:
            return super().covariance
        gradients, errors = self._results.parameter_gradients, self._results.errors[self._row]
        covariance = gradients @ self._results.covariances[self._row] @ gradients.T
        return np.where(np.isnan(errors + errors[:, None]), np.nan, covariance)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        estimates = self._results.build_estimates(self._row, slice(len(self._results.curve.names)))
        return super().estimates if estimates is None else estimates

    @cached_property
    def derived(self) -> dict[str, Estimate]:
        columns = slice(len(self._results.curve.names), None)
        estimates = self._results.build_estimates(self._row, columns)
        return super().derived if estimates is None else estimates

    @property
    def method(self) -> str | None:
        if not self._is_regular:
            return super().method
        self._results.method = self._results.method or super().method
        return self._results.method

    @property
    def reduced_chi2(self) -> float | None:
        results = self._results
        if not (self._is_regular and results.problem.loss.is_quadratic):
            return super().reduced_chi2
        return None if self.data.sigma is None else self.rss / results.residual_dof

    @cached_property
    def verdict(self) -> list[Finding]:
        if self._results.problem.loss.is_count:
            return super().verdict
        findings = self._results.verdicts.list_findings(self._row, lambda: self.solution)
        return super().verdict if findings is None else findings

    def tabulate_estimates(self) -> dict[str, ValueWithError]:
        if self._is_regular and (rows := self._results.estimate_rows):
            return rows[self._row].copy()
        return super().tabulate_estimates()

    def predict(self, x: ArrayLike) -> Any:
        (points, shape), solutions = self._flatten_points(x), self._results.solutions
        values, predictors = solutions.free_values[self._row], get_predictor_columns(points)
        return np.array(solutions.function.evaluate(values, predictors)).reshape(shape)[()]

    def bootstrap(self, samples: int = DEFAULT_SAMPLE_COUNT, seed: int | None = None) -> Any:
        return Fit(self.solution).bootstrap(samples, seed)

    @property
    def _is_regular(self) -> bool:
        return bool(self._results.is_regular[self._row])


def create_fits(solutions: SolutionStack | Solution, series: Sequence[Data]) -> list[Fit]:
    """Return a fit for each of `series`, which are the rows of a stack or a single series."""
    if isinstance(solutions, Solution):
        return [Fit(solutions)]
    results = StackedResults(solutions)
    return [StackedFit(results, row, data) for row, data in enumerate(series)]


def collect_columns(
    fits: Sequence[Fit | None], attribute: Literal["params", "stderr"]
) -> dict[str, Floats]:
    """Return that attribute of all `fits` as an array for each parameter, with NaN if undefined."""
    columns = defaultdict[str, Floats](lambda: np.full(len(fits), np.nan))
    members = defaultdict[StackedResults, list[int]](list)
    others, rows = [], np.zeros(len(fits), np.intp)
    for index, fit in enumerate(fits):
        if isinstance(fit, StackedFit):
            members[fit._results].append(index)
            rows[index] = fit._row
        elif fit is not None:
            others.append(index)
    for results, indices in members.items():
        table = results.values if attribute == "params" else results.errors
        for name, values in zip(results.curve.names, table[rows[indices]].T, strict=True):
            columns[name][indices] = values
        if attribute == "stderr":
            others += np.compress(~results.is_regular[rows[indices]], indices).tolist()
    for index in others:
        for name, value in getattr(fits[index], attribute).items():
            columns[name][index] = np.nan if value is None else value
    return dict(columns)


def _replace_nan(values: Floats) -> list[Any]:
    return np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]
