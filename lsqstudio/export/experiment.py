"""The input of the exports of many series: their results, and the comparisons between them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.global_fit import GlobalFitResult
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.sharing import PARALLELISM, SharingTest
from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.analysis.unit_text import split_unit
from lsqstudio.analysis.units import infer_units
from lsqstudio.document import Document, Series
from lsqstudio.document.batch_design import BatchDesign
from lsqstudio.export.context import ExportContext, OverlaySeries
from lsqstudio.formatting import format_count, format_exact, format_list, round_significant
from lsqstudio.tables import Column, Table

MAX_DRAWN_SERIES = 100


class BatchEntry(NamedTuple):
    """One series of a batch, with its result or an error message."""

    name: str
    result: FitResult | None = None
    error: str | None = None
    value: float | None = None
    """The number associated with the series, such as its temperature."""
    series: Series | None = None
    ratios: Mapping[str, Estimate] = {}
    """For each tested parameter, its ratio to that of the reference series."""


@dataclass(frozen=True, eq=False)
class Experiment:
    """Series that were analyzed together. Controls are not among `entries`."""

    entries: Sequence[BatchEntry]
    design: BatchDesign = field(default_factory=BatchDesign)
    tests: Mapping[str, SharingTest] = field(default_factory=dict)
    document: Document = field(default_factory=Document)
    """The source of the settings for figures and unknowns."""
    name: str = ""
    """What distinguishes this experiment from others in the same export."""

    @property
    def results(self) -> list[FitResult]:
        return [entry.result for entry in self.entries if entry.result]

    @property
    def shared(self) -> tuple[str, ...]:
        """The parameters that were fitted in common."""
        first = next(iter(self.results), None)
        return first.analysis.shared if isinstance(first, GlobalFitResult) else ()

    def get_context(self, entry: BatchEntry) -> ExportContext:
        assert entry.result
        return ExportContext.from_document(entry.result, self.document, entry.series)

    def build_figure_context(self) -> ExportContext | None:
        """Draw the visible series over the first fitted one. None if no series has a fit."""
        entries = [
            entry if entry.series or not entry.result else _add_series(entry, entry.result)
            for entry in self.entries
            if entry.series is None or entry.series.visible
        ][:MAX_DRAWN_SERIES]
        if (first := next((entry for entry in entries if entry.result), None)) is None:
            return None
        assert first.result
        overlays = [
            OverlaySeries(entry.series, position, entry.result)
            for position, entry in enumerate(entries)
            if entry is not first and entry.series and len(entry.series.x) < 2
        ]
        return ExportContext.from_document(
            first.result, self.document, first.series, get_overlays=lambda: overlays
        )

    def describe_tests(self) -> list[str]:
        """Return a sentence for the sharing of a global fit, and one for each requested test."""
        first = next(iter(self.results), None)
        lines = [first.sharing.conclusion] if isinstance(first, GlobalFitResult) else []
        return [*lines, *(describe_test(name, test) for name, test in self.tests.items())]

    def describe_weighting(self) -> str:
        if not (results := self.results):
            return ""
        data, options = [each.data for each in results], results[0].solution.problem.options
        relative = "relative " if options.relative_sigma else ""
        uses = {
            f"by its {relative}standard deviation": sum(each.sigma is not None for each in data),
            "by its given weight": sum(each.weight is not None for each in data),
            "by the inverse of its series' estimated variance": len(data)
            * bool(options.variance_weights and self.shared),
        }
        clauses = [
            clause + ("" if count == len(data) else f" in {count} of the series")
            for clause, count in uses.items()
            if count
        ]
        if clauses:
            return f"Each point is weighted {' and '.join(clauses)}."
        return "No weights were used: every point counts equally, and replicates count singly."

    def describe_preparation(self) -> list[str]:
        """Describe the normalization, the series constant, and the excluded or edited points."""
        series = [entry.series for entry in self.entries if entry.series]
        names_by_controls: dict[str, list[str]] = {}
        for each in series:
            if (normalization := each.normalization) and normalization.limits:
                zero, full = map(
                    _describe_control,
                    (normalization.zero, normalization.full),
                    normalization.limits,
                )
                names_by_controls.setdefault(f"0% at {zero} and 100% at {full}", []).append(
                    each.title
                )
        lines = [
            f"{'All series' if len(names) == len(series) else format_list(names)}: "
            f"normalized to {text}."
            for text, names in names_by_controls.items()
        ]
        if self.design.constant:
            lines.append(f"{self.design.constant} is each series' value, and was not fitted.")
        for verb, field_name in (("excluded", "excluded"), ("edited by hand", "edited_rows")):
            counts = {
                each.title: len(rows) for each in series if len(rows := getattr(each, field_name))
            }
            if counts:
                parts = format_list([f"{count} in {name}" for name, count in counts.items()])
                lines.append(f"{format_count(sum(counts.values()), 'point')} {verb}: {parts}.")
        return lines


@dataclass(frozen=True, eq=False, kw_only=True)
class ExperimentContext(ExportContext):
    """One series of an experiment. `ALL_SERIES_FORMATS` cover all the series."""

    get_experiment: Callable[[], Experiment]


def infer_common_units(entries: Iterable[BatchEntry]) -> dict[str, str]:
    """Return the units of the estimates, where all the series agree on them."""
    results = {
        (entry.series.x_names, split_unit(entry.series.y_label)[1]): entry.result
        for entry in entries
        if entry.result and entry.series
    }
    first, *others = [infer_units(result.solution) for result in results.values()] or [{}]
    return {
        name: unit for name, unit in first.items() if all(each.get(name) == unit for each in others)
    }


def label_with_units(names: Iterable[str], entries: Iterable[BatchEntry]) -> list[str]:
    """Return headers such as "ec50 (nM)"."""
    units = infer_common_units(entries)
    return [f"{name} ({units[name]})" if name in units else name for name in names]


def describe_test(name: str, test: SharingTest) -> str:
    """Lead with the answer to the question that the test `name` asks."""
    if test.supported is None:
        return (
            f"Parallelism can't be tested. {test.test.reason}"
            if name == PARALLELISM
            else test.conclusion
        )
    if name == PARALLELISM:
        answer = "The curves may be parallel" if test.supported else "The curves are not parallel"
    else:
        answer = f"No difference in {name} was detected" if test.supported else f"{name} differs"
    return f"{answer}. {test.conclusion}"


def _describe_control(text: str, value: float) -> str:
    number = format_exact(round_significant(value, 4))
    return number if text in (number, format_exact(value)) else f"the mean of {text} ({number})"


def _add_series(entry: BatchEntry, result: FitResult) -> BatchEntry:
    """Give a fit of plain arrays a series, with its rows at their source indices."""
    data = result.data
    cells = np.full((data.row_indices.max() + 1, data.predictor_count + 1), np.nan)
    cells[data.row_indices] = np.column_stack([data.x, data.y])
    columns = tuple(map(Column, (*data.x_names, data.y_name), cells.T))
    table, count = Table(columns, np.arange(len(cells)) + 1), data.predictor_count
    return entry._replace(series=Series(table, tuple(range(count)), count, name=entry.name))
