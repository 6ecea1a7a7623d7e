"""The verdicts of a stack of fits, from the statistics of the diagnostic checks as arrays.

A series with at most one finding, and that about its residuals, is judged here. Each screen returns
a mask of the series that may have another, for `collect_findings`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.diagnostics import residual_statistics as tests
from lsqstudio.analysis.diagnostics import residuals as reports
from lsqstudio.analysis.diagnostics.finding import Finding
from lsqstudio.analysis.diagnostics.poles import GRID_SIZE, find_dips, iter_denominators
from lsqstudio.analysis.diagnostics.rounding import is_rounding_error
from lsqstudio.analysis.diagnostics.weighting import is_power_of_y
from lsqstudio.analysis.diagnostics.x_scale import check_x_scale
from lsqstudio.analysis.goodness_of_fit import MIN_LEVERAGE_COMPLEMENT
from lsqstudio.analysis.identifiability import MIN_VARIANCE_INFLATION
from lsqstudio.analysis.stacked_statistics import StackedStatistics
from lsqstudio.solver import Solution
from lsqstudio.solver.data import uses_variable
from lsqstudio.typing import Floats, Indices, Mask

_MARGIN = 0.8
"""Tightens a tolerance that a single fit applies to a subsample of the rows."""


class StackedVerdicts:
    """The findings of each series of a stack."""

    def __init__(self, statistics: StackedStatistics) -> None:
        self._statistics, problem, row_count = statistics, statistics.problem, len(statistics.stack)
        self._is_judged = statistics.is_regular & ~(statistics.r2 < 0)
        self._reports: dict[int, Callable[[Solution], Finding]] = {}
        may_overfit = (
            problem.model.has_adjustable_degree and statistics.residual_dof < row_count / 2
        )
        is_screenable = problem.data.predictor_count == 1 and problem.data.trials is None
        self._is_judged &= is_screenable and row_count <= tests.MAX_TESTED_ROWS and not may_overfit
        # These come from the form of the model and the kind of x, so one series stands for all.
        template = statistics.solutions.template
        self._is_judged &= not (template.equivalent_curves or any(check_x_scale(template)))
        if not self._is_judged.any():
            return
        with np.errstate(all="ignore"):
            jacobians, fitted, r = statistics.linearize()
            if not statistics.curve.is_linear:
                self._is_judged &= ~_screen_poles(statistics)
                self._is_judged &= ~_screen_identifiability(statistics, jacobians)
            self._is_judged &= ~_screen_weighting(statistics)
            self._test_residuals(jacobians, fitted, r)

    def list_findings(self, row: int, get_solution: Callable[[], Solution]) -> list[Finding] | None:
        """Return the verdict of the series in `row`, or None if it needs `collect_findings`."""
        if not self._is_judged[row]:
            return None
        if (report := self._reports.get(row)) is None:
            return []
        return None if is_rounding_error(solution := get_solution()) else [report(solution)]

    def _add_report(self, row: int, report: Callable[[Solution], Finding]) -> None:
        """Two findings change each other's thresholds and order."""
        self._is_judged[row] &= row not in self._reports
        self._reports[row] = report

    def _test_residuals(self, jacobians: Floats, fitted: Floats, r: Floats) -> None:
        statistics = self._statistics
        problem, stack, dof = statistics.problem, statistics.stack, statistics.residual_dof
        is_quadratic, has_known_scale = problem.loss.is_quadratic, problem.noise.has_known_scale
        # Ties in x are shuffled by the rows' positions in the data, so the tests need that order.
        order = np.atleast_2d(np.argsort(stack.row_order))
        x, root_weight, fitted, r = (
            _take_rows(np.atleast_2d(array), order)
            for array in (stack.abscissa, stack.root_weight_or_ones, fitted, r)
        )
        basis = _orthonormalize_columns(_take_rows(jacobians, order[:, None]))
        leverage = np.broadcast_to(np.vecdot(basis, basis), r.shape)
        complement = np.maximum(1 - leverage, MIN_LEVERAGE_COMPLEMENT)
        magnitudes = np.abs(r) / np.sqrt(complement) if is_quadratic else np.abs(r)
        is_outlier = tests.run_rosner_test(
            magnitudes, r * r, dof, has_likelihood=is_quadratic, has_known_scale=has_known_scale
        )
        outlier_counts = is_outlier.sum(axis=1)
        self._is_judged &= ~tests.has_dominant_leverage(leverage)
        if is_quadratic:
            variances = statistics.rss[:, None] / dof
            cooks_distances = magnitudes**2 / variances * leverage / complement / basis.shape[-1]
            # A studentized residual that is significant at 1% has a square above 2.5 at any dof.
            is_influential = (cooks_distances > 1) & (magnitudes**2 > 2.5 * variances)
            self._is_judged &= ~is_influential.any(axis=1) | (outlier_counts > 0)
        for row in np.flatnonzero(outlier_counts).tolist():
            arguments = {"outliers": np.flatnonzero(is_outlier[row]), "leverage": leverage[row]}
            self._add_report(row, partial(reports.report_outliers, **arguments))
        for count in np.unique(outlier_counts[self._is_judged]).tolist():
            series = np.flatnonzero((outlier_counts == count) & self._is_judged)
            arrays = [
                a if len(a) == 1 else a[series] for a in (x, root_weight, fitted, r, basis.mT)
            ]
            if count:
                rows = np.nonzero(~is_outlier[series])[1].reshape(len(series), -1)
                columns = _take_rows(arrays.pop(), rows[:, None])
                arrays = [_take_rows(array, rows) for array in arrays]
                arrays.append(_orthonormalize_columns(columns).mT)
            self._test_misfit(series, *arrays)
        if is_quadratic and has_known_scale:
            for row in np.flatnonzero(tests.has_wrong_error_bars(statistics.rss, dof)).tolist():
                finding = reports.report_error_bars(statistics.rss[row] / dof)
                self._reports.setdefault(row, lambda _, finding=finding: finding)  # type: ignore[misc]

    def _test_misfit(
        self,
        series: Indices,
        x: Floats,
        root_weight: Floats,
        fitted: Floats,
        r: Floats,
        basis_rows: Floats,
    ) -> None:
        """Test for a pattern and for heteroscedasticity. All series may share an array's row."""
        problem, basis = self._statistics.problem, basis_rows.mT
        weighted_ones = (root_weight / root_weight.mean(axis=1, keepdims=True))[..., None]
        if problem.loss.is_quadratic:
            rank, projected = basis.shape[-1], tests.remove_projection(r, basis)
            magnitudes = tests.compute_adjusted_magnitudes(projected, basis)
        else:
            ones = np.broadcast_to(weighted_ones, (len(r), r.shape[1], 1))
            basis = np.broadcast_to(basis, (*r.shape, basis.shape[-1])) * r.shape[1] ** 0.5
            basis, ranks = tests.compute_orthonormal_basis(np.concatenate([basis, ones], axis=-1))
            rank, magnitudes = int(ranks.max()), np.abs(r)
            projected = tests.remove_projection(tests.winsorize_residuals(r), basis)
            self._is_judged[series[ranks < rank]] = False
        trend = tests.run_trend_test(projected, basis, rank, x, weighted_ones)
        has_pattern, is_smooth = tests.classify_pattern(
            projected, x, *trend, tests.SIGNIFICANCE_LEVEL
        )
        has_pattern &= r.shape[1] >= tests.MIN_PATTERN_ROWS
        is_found, spreads, sizes = tests.run_spread_test(fitted, magnitudes, r.shape[1] - rank)
        self._is_judged[series[has_pattern & is_found]] = False  # Either can cause the other.
        for index in np.flatnonzero(has_pattern | is_found).tolist():
            if has_pattern[index]:
                report = partial(_report_pattern, is_smooth=bool(is_smooth[index]))
            else:
                ratios = {"spread_ratio": spreads[index], "fitted_ratio": sizes[index]}
                report = partial(reports.report_scatter, **ratios)
            self._add_report(int(series[index]), report)


def _report_pattern(solution: Solution, is_smooth: bool) -> Finding:
    pattern = reports.ResidualPattern(solution.problem.data.x_names[0], is_smooth)
    return reports.report_pattern(solution, pattern)


def _take_rows(array: Floats, rows: Indices) -> Floats:
    """Index the last axis. Either array may have one entry for all series on its first."""
    if len(rows) == 1:
        return array.take(rows.ravel(), axis=-1)
    return np.take_along_axis(array, rows, axis=-1)


def _orthonormalize_columns(transposed: Floats) -> Floats:
    """Return bases of shape (series, rows, q), by Gram-Schmidt, for columns of full rank."""
    vectors = transposed.swapaxes(0, 1).copy()
    for index, vector in enumerate(vectors):
        for previous in [*vectors[:index]] * 2:
            vector -= np.vecdot(vector, previous)[:, None] * previous
        vector /= np.sqrt(np.vecdot(vector, vector))[:, None]
    return np.moveaxis(np.nan_to_num(vectors), 0, -1)


def _screen_weighting(statistics: StackedStatistics) -> Mask:
    data, stack = statistics.problem.data, statistics.stack
    is_typed = any(uses_variable(text, "y") for _, text in data.weighting_formulas)
    is_suspect = np.full(len(stack.y), is_typed or not (data.sigma is None or data.weight is None))
    if stack.root_weight is not None:
        for power in (0.5, 1.0):
            is_suspect |= is_power_of_y(1 / stack.root_weight, stack.y, power)
    return is_suspect


def _screen_poles(statistics: StackedStatistics) -> Mask:
    x, tree = statistics.stack.abscissa, statistics.curve.build_tree()
    assert tree is not None
    fractions = np.arange(-1, GRID_SIZE + 1) / (GRID_SIZE - 1)
    params = dict(zip(statistics.curve.names, statistics.values.T[..., None], strict=True))
    grid = x[..., :1] + (x[..., -1:] - x[..., :1]) * fractions
    is_suspect = np.zeros(len(statistics.values), dtype=bool)
    for node in dict.fromkeys(iter_denominators(tree, params)):
        values = formula.evaluate(node, {**params, "x": grid})
        changes_sign = (values[:, 1:-1] > 0).any(axis=1) & (values[:, 1:-1] < 0).any(axis=1)
        is_suspect |= changes_sign | find_dips(values).any(axis=1)
    return is_suspect


def _screen_identifiability(statistics: StackedStatistics, jacobians: Floats) -> Mask:
    """Probe, as `Identifiability` does, each parameter whose error is large for its value."""
    solutions = statistics.solutions
    values, errors = solutions.free_values, statistics.free_errors
    series, indices = np.nonzero(4 * errors > np.abs(values))
    is_suspect = np.zeros(len(values), dtype=bool)
    if not len(series):
        return is_suspect
    columns = jacobians[series, indices]
    inflation = errors[series, indices] ** 2 * np.vecdot(columns, columns)
    is_correlated = (
        inflation > _MARGIN * MIN_VARIANCE_INFLATION * statistics.variance_scales[series]
    )
    if solutions.thresholds is not None:  # The dispersion of a robust loss is smaller.
        is_correlated[:] = True
    is_nonlinear = partial(statistics.find_nonlinear, series, indices)
    is_weak = (2 * errors > np.abs(values))[series, indices] & is_nonlinear(1, _MARGIN * 0.5)
    is_weak |= is_correlated & is_nonlinear(2, _MARGIN * 0.25)
    is_suspect[series[is_weak]] = True
    return is_suspect
