"""Rounded tables of statistics, comparisons and curve queries.

The first row of each is its header. The last column holds a remark, such as the reason why a value
is undefined.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from lsqstudio.analysis.comparison import RANKING_CRITERIA, Comparison
from lsqstudio.analysis.goodness_of_fit import HypothesisTest
from lsqstudio.analysis.model_selection import ModelSuggestion
from lsqstudio.analysis.points import decode_points
from lsqstudio.analysis.prediction import CurveEstimate
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.analysis.validation import HoldOutResult
from lsqstudio.export.text_table import (
    TextTable,
)
from lsqstudio.formatting import (
    MISSING_VALUE,
    format_error,
    format_exact,
    format_interval,
    format_percent,
    format_r2,
    format_value,
    round_significant,
)
from lsqstudio.typing import Floats

NumberFormatter = Callable[[float], str]
UNDEFINED_CELL = "undefined"
BEST_MARKER = "★ "
MAX_CORRELATION_PARAMETERS = 40
"""The correlation matrix is truncated to this size, beyond which it is unreadable."""
_SIGNIFICANCE_LEVEL = 0.05


def build_diagnostic_tables(result: FitResult) -> list[TextTable]:
    return [
        build_goodness_table(result),
        build_anova_table(result),
        build_significance_table(result),
        build_correlation_table(result),
    ]


def build_goodness_table(result: FitResult) -> TextTable:
    statistics = result.statistics
    entries: list[tuple[str, Estimate, NumberFormatter]] = [
        ("R²", Estimate(result.r2, reason="Every y is the same."), format_r2),
        ("Adjusted R²", statistics.adjusted_r2, format_r2),
        ("Reduced χ²", statistics.reduced_chi2, _format_statistic),
        ("AICc", statistics.aicc, _format_criterion),
        ("BIC", statistics.bic, _format_criterion),
    ]
    rows = [
        [name, _format_estimate(estimate, formatter), _get_undefined_reason(estimate)]
        for name, estimate, formatter in entries
    ]
    return [["Statistic", "Value", ""], *rows]


def build_anova_table(result: FitResult) -> TextTable:
    header = ["Source", "df", "Sum of squares", "Mean square", "F", "p", ""]
    tests = {"Model": result.statistics.regression, "Lack of fit": result.statistics.lack_of_fit}
    test_cells = {
        name: [_format_statistic(test.statistic), _format_p(test.p)] for name, test in tests.items()
    }
    rows = [
        [
            source.name,
            _format_dof(source.dof),
            _format_statistic(source.sum_of_squares),
            _format_statistic(source.mean_square),
            *test_cells.get(source.name, ["", ""]),
            "",
        ]
        for source in result.statistics.anova
    ]
    placeholder = [UNDEFINED_CELL, *[""] * 5, result.statistics.regression.reason or ""]
    if result.deviance is not None:
        placeholder[-1] = "Counts have a deviance in place of sums of squares."
    return [header, *(rows or [placeholder])]


def build_significance_table(result: FitResult) -> TextTable:
    """The tests that are undefined come last."""
    statistics, terms = result.statistics, result.terms
    problem = result.solution.problem
    is_count = problem.loss.is_count
    symbol = "Likelihood ratio χ²" if is_count and problem.noise.has_known_scale else "F"
    tests = {
        f"{symbol}, against a flat line": statistics.regression,
        "F, lack of fit": statistics.lack_of_fit,
        f"{symbol}, constraints": statistics.constraints,
        "χ², dispersion" if is_count else "χ², error bars": statistics.goodness,
        **{f"t, {terms.get(name, name)} = 0": test for name, test in statistics.t_tests.items()},
    }
    rows = [
        [name, UNDEFINED_CELL, "", "", test.reason or ""]
        if test.p is None
        else [name, _format_statistic(test.statistic), _format_dofs(test), _format_p(test.p), ""]
        for name, test in sorted(tests.items(), key=lambda entry: entry[1].p is None)
    ]
    return [["Test", "Value", "df", "p", ""], *rows]


def build_correlation_table(result: FitResult) -> TextTable:
    names, uncertainty = list(result.params)[:MAX_CORRELATION_PARAMETERS], result.uncertainty
    if uncertainty.reason:
        return [["Correlation", ""], [UNDEFINED_CELL, uncertainty.reason]]
    rows = [
        [
            name,
            *(MISSING_VALUE if np.isnan(r) else f"{r:.3f}" for r in correlations[: len(names)]),
            uncertainty.reasons.get(name, ""),
        ]
        for name, correlations in zip(names, uncertainty.correlations, strict=False)
    ]
    return [["Correlation", *names, ""], *rows]


def build_comparison_table(
    comparison: Comparison, hold_outs: Mapping[str, HoldOutResult | str]
) -> TextTable:
    """Tabulate each fit's criteria, marking the best in each column.

    `hold_outs` maps each fit's name to its hold-out result, or to the reason why it has none. If
    it is empty, the table shows the RMSE of the full fit.
    """
    header = ["Fit", "Params", "AICc", "BIC", f"CV {comparison.measure}"]
    rows = [[*header, *(["Train RMSE", "Test RMSE"] if hold_outs else ["RMSE"]), "Max error", ""]]
    best_hold_out = None if comparison.reason else _find_best_hold_out(hold_outs)
    formatters = _format_criterion, _format_criterion, _format_statistic
    for entry in comparison.entries:
        cells, reasons = [], []
        for criterion, formatter in zip(RANKING_CRITERIA, formatters, strict=True):
            estimate, is_best = getattr(entry, criterion), comparison.best(criterion) == entry.name
            cells.append(BEST_MARKER * is_best + _format_estimate(estimate, formatter))
            reasons.append(_get_undefined_reason(estimate))
        if isinstance(hold_out := hold_outs.get(entry.name), HoldOutResult):
            marker = BEST_MARKER * (entry.name == best_hold_out)
            cells.append(_format_statistic(hold_out.training_rmse))
            cells.append(marker + _format_statistic(hold_out.test_rmse))
        elif hold_out:
            cells += [UNDEFINED_CELL, UNDEFINED_CELL]
            reasons.append(hold_out)
        else:
            cells.append(_format_statistic(entry.rmse))
        cells.append(_format_statistic(entry.max_error))
        remark = " ".join(dict.fromkeys(filter(None, reasons)))
        rows.append([entry.name, _format_dof(entry.parameters), *cells, remark])
    return rows


def _find_best_hold_out(hold_outs: Mapping[str, HoldOutResult | str]) -> str | None:
    """Return the name with the lowest test RMSE, if there are several and all have one."""
    test_errors = {
        name: hold_out.test_rmse
        for name, hold_out in hold_outs.items()
        if isinstance(hold_out, HoldOutResult)
    }
    is_ranked = len(test_errors) == len(hold_outs) > 1
    return min(test_errors, key=test_errors.__getitem__) if is_ranked else None


def describe_nested_tests(comparison: Comparison) -> list[str]:
    """Report the test of each pair of nested models in a sentence."""
    sentences = []
    for reduced, full, test in sorted(comparison.nested, key=lambda pair: pair.test.dof):
        outcome = "better" if (test.p or 0) < _SIGNIFICANCE_LEVEL else "no better"
        symbol = "F" if len(test.dof) == 2 else "likelihood ratio χ²"
        statistic = f"{symbol}({_format_dofs(test)}) = {_format_statistic(test.statistic)}"
        p_value = f"p {_format_p(test.p, '= ')}"
        sentences.append(f"{full} fits {outcome} than {reduced}: {statistic}, {p_value}.")
    return sentences


def build_suggestion_table(suggestions: Sequence[ModelSuggestion]) -> TextTable:
    """Tabulate `suggestions`, which are sorted from best to worst."""
    rows = [
        [
            suggestion.model,
            str(len(suggestion.solution.curve.names)),
            _format_criterion(suggestion.score - suggestions[0].score),
            suggestion.title,
        ]
        for suggestion in suggestions
    ]
    return [["Model", "Params", "Behind by", ""], *rows]


def build_estimate_table(result: FitResult) -> TextTable:
    """Tabulate the parameters and the derived quantities."""
    estimates = (
        (name, CurveEstimate(*estimate, extrapolated=False))
        for name, estimate in (*result.estimates.items(), *result.derived.items())
    )
    return _build_query_table(result, "Quantity", "Value", estimates)


def build_prediction_table(
    result: FitResult, x: Floats, format_x: NumberFormatter = format_exact
) -> TextTable:
    band, level, data = result.band(x), format_percent(result.level), result.data
    rows = [[*data.x_names, data.y_name, f"{level} {band.name}", f"{level} prediction", ""]]
    for index, point in enumerate(decode_points(data, x)):
        y, error = band.y[index], float(band.error[index])
        value = format_value(y, error) if np.isfinite(y) else UNDEFINED_CELL
        intervals = [
            format_interval((lower, upper)) if np.isfinite([lower, upper]).all() else UNDEFINED_CELL
            for lower, upper in (band.confidence[:, index], band.prediction[:, index])
        ]
        reason = band.reason if UNDEFINED_CELL in intervals else None
        remark = _format_remark(reason, band.extrapolated[index])
        cells = [each if isinstance(each, str) else format_x(each) for each in point]
        rows.append([*cells, value, *intervals, remark])
    return rows


def build_inverse_table(
    result: FitResult, y_values: Iterable[float], measured: bool = True
) -> TextTable:
    """Tabulate every x at which the curve equals each of `y_values`, as in `Fit.inverse`."""
    no_solution = CurveEstimate(None, None, None, "The curve never reaches this y.", False)
    estimates = (
        (format_exact(y), estimate)
        for y in y_values
        for estimate in result.inverse(y, measured) or [no_solution]
    )
    return _build_query_table(result, result.data.y_name, result.data.x_names[0], estimates)


def build_slope_table(
    result: FitResult, x_values: Iterable[float], format_x: NumberFormatter = format_exact
) -> TextTable:
    estimates = ((format_x(x), result.slope(x)) for x in x_values)
    return _build_query_table(result, result.data.x_names[0], "Slope", estimates)


def build_area_table(
    result: FitResult, x_ranges: Iterable[Sequence[float]], format_x: NumberFormatter = format_exact
) -> TextTable:
    estimates = (
        (f"{format_x(start)} to {format_x(end)}", result.area(start, end))
        for start, end in x_ranges
    )
    return _build_query_table(result, result.data.x_names[0], "Area", estimates)


def build_extrema_table(result: FitResult) -> TextTable:
    interval_header, data = f"{format_percent(result.level)} interval", result.data
    header = ["Extremum", data.x_names[0], interval_header, data.y_name, interval_header, ""]
    rows = [
        [
            kind.capitalize(),
            *_format_value_and_interval(x),
            *_format_value_and_interval(y),
            x.reason or y.reason or "",
        ]
        for kind, x, y in result.extrema()
    ]
    remark = "The curve does not turn between the least x and the greatest."
    return [header, *(rows or [["None", "", "", "", "", remark]])]


def _build_query_table(
    result: FitResult,
    input_header: str,
    output_header: str,
    estimates: Iterable[tuple[str, CurveEstimate]],
) -> TextTable:
    interval_header = f"{format_percent(result.level)} interval"
    rows = [[input_header, output_header, "Std. error", interval_header, ""]]
    for label, estimate in estimates:
        value, interval = _format_value_and_interval(estimate)
        error = UNDEFINED_CELL if estimate.error is None else format_error(estimate.error)
        remark = _format_remark(estimate.reason, estimate.extrapolated)
        rows.append([label, value, error, interval, remark])
    return rows


def _format_value_and_interval(estimate: Estimate | CurveEstimate) -> tuple[str, str]:
    value, error, interval = estimate.value, estimate.error, estimate.interval
    return (
        UNDEFINED_CELL if value is None else format_value(value, error),
        format_interval(interval, error) if interval else UNDEFINED_CELL,
    )


def _format_remark(reason: str | None, is_extrapolated: bool) -> str:
    return " ".join(filter(None, ["Extrapolated." if is_extrapolated else None, reason]))


def _format_estimate(estimate: Estimate, formatter: NumberFormatter) -> str:
    return UNDEFINED_CELL if estimate.value is None else formatter(estimate.value)


def _get_undefined_reason(estimate: Estimate) -> str:
    return (estimate.reason or "") if estimate.value is None else ""


def _format_statistic(value: float | None) -> str:
    return UNDEFINED_CELL if value is None else format_value(round_significant(value, 4))


def _format_criterion(value: float) -> str:
    """Format an information criterion, for which only absolute differences matter."""
    return f"{value:.1f}"


def _format_dof(dof: float | None) -> str:
    """Format degrees of freedom, which may be fractional or infinite."""
    if dof is None:
        return UNDEFINED_CELL
    return "∞" if np.isinf(dof) else format_exact(round(dof, 1))


def _format_dofs(test: HypothesisTest) -> str:
    return ", ".join(map(_format_dof, test.dof))


def _format_p(p: float | None, prefix: str = "") -> str:
    """Format a p-value. `prefix` is omitted when only an upper bound is shown."""
    return "< 0.0001" if (p or 0) < 1e-4 else f"{prefix}{p:.2g}"
