"""The Compare drawer: the current fit against pinned fits, hold-out validation and suggestions."""

from collections.abc import Sequence
from functools import partial
from html import escape
from typing import NamedTuple

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QProgressBar, QSizePolicy, QVBoxLayout, QWidget

from lsqstudio.analysis.comparison import compare
from lsqstudio.analysis.validation import HoldOutResult
from lsqstudio.api import Fit
from lsqstudio.document import Series
from lsqstudio.errors import FitError
from lsqstudio.export import analysis_tables
from lsqstudio.export.text_table import TextTable
from lsqstudio.gui.diagnostics.hold_out import HoldOutRows
from lsqstudio.gui.diagnostics.suggestions import SuggestionsPage
from lsqstudio.gui.diagnostics.widgets import PagedDrawer, StatisticsTable
from lsqstudio.gui.pins import is_pin_of
from lsqstudio.gui.session import NO_ROWS, Session
from lsqstudio.gui.snapshot import FitSnapshot, describe_snapshot
from lsqstudio.gui.widgets.controls import ComboBox, make_label, pack_layout
from lsqstudio.tables.table import list_distinct_values, match_rows
from lsqstudio.tables.writer import deduplicate_names
from lsqstudio.typing import Indices

FITS_PAGE, SUGGEST_PAGE = "Pinned fits", "Suggest"
NO_PINS_HINT = "To compare fits, pin one and then change a setting."
MAX_VISIBLE_CONCLUSIONS = 3
"""Further conclusions appear only in the tooltip."""
HOLD_OUT_FRACTIONS = (0.1, 0.2, 0.33, 0.5)
MAX_SPLIT_COLUMNS, MAX_SPLIT_VALUES = 30, 5
"""Of the first columns, those with at most this many distinct values are offered as splits."""

HoldOutSplit = float | tuple[str, str]
"""A random fraction of the rows, or the (column name, value) that identifies the test rows."""


class ComparisonReport(NamedTuple):
    table: TextTable
    conclusions: list[str]
    hold_out_rows: Indices
    available_splits: dict[str, HoldOutSplit | None]
    """By menu text."""


class CompareDrawer(PagedDrawer):
    def __init__(self, session: Session) -> None:
        fits_page, suggestions_page = QWidget(), SuggestionsPage(session)
        super().__init__(session, {FITS_PAGE: fits_page, SUGGEST_PAGE: suggestions_page})
        self._suggestions_page = suggestions_page
        self._available_splits: dict[str, HoldOutSplit | None] = {}
        self._hold_out_rows = HoldOutRows.from_session(session)
        self._table = StatisticsTable("comparison")
        self._conclusion_label = make_label(wrap=True)
        self._conclusion_label.setObjectName("conclusion")
        self._conclusion_label.setIndent(3)
        layout = pack_layout(QVBoxLayout(fits_page), self._table, self._conclusion_label, spacing=2)
        layout.setStretch(0, 1)
        self._split_box = self._create_split_box()
        self._progress_bar = QProgressBar(textVisible=False)
        self._progress_bar.hide()
        self.header_layout.addWidget(self._progress_bar, 1, Qt.AlignmentFlag.AlignVCenter)
        self.header_layout.addStretch(0)
        self.header_layout.addWidget(self._split_box)
        suggestions_page.progressChanged.connect(self._show_progress)
        suggestions_page.failed.connect(self.show_message)

    def refresh(self) -> None:
        snapshot = self.session.snapshot
        self._split_box.setVisible(self.current_page == FITS_PAGE and snapshot.fit is not None)
        self._hold_out_rows.clear()
        if self.current_page == SUGGEST_PAGE:
            self._show_suggestions()
            return
        self._suggestions_page.cancel_search()
        if snapshot.fit:
            split = self._available_splits.get(self._split_box.currentText())
            self.load_page(partial(_build_report, snapshot, split), self._show_report)
        else:
            self.show_no_fit_message()

    def hideEvent(self, event: QHideEvent) -> None:
        super().hideEvent(event)
        self._hold_out_rows.clear()
        self._suggestions_page.cancel_search()

    def _create_split_box(self) -> ComboBox:
        box = ComboBox("hold_out")
        box.setToolTip("Fit again without some rows, and see how well they are predicted")
        box.setFixedWidth(self.fontMetrics().horizontalAdvance("0" * 27))
        box.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        box.currentIndexChanged.connect(self.refresh)
        return box

    def _show_suggestions(self) -> None:
        self.session.worker.cancel(self.job_key)
        try:
            self._suggestions_page.start_search()
        except FitError as error:
            self.show_message(str(error))
        else:
            self.show_current_page()

    def _show_progress(self, percent: int) -> None:
        self._progress_bar.setValue(percent)
        self._progress_bar.setVisible(percent < 100)

    def _show_report(self, report: ComparisonReport) -> None:
        self._table.set_rows(report.table)
        self._conclusion_label.setText("\n".join(report.conclusions[:MAX_VISIBLE_CONCLUSIONS]))
        # The empty span makes Qt treat even a single line as rich text.
        tooltip = "<br>".join(map(escape, report.conclusions)) + "<span></span>"
        self._conclusion_label.setToolTip(tooltip)
        self._hold_out_rows.set_rows(report.hold_out_rows if self.session.is_current else NO_ROWS)
        if report.available_splits != self._available_splits:
            self._set_available_splits(report.available_splits)

    def _set_available_splits(self, splits: dict[str, HoldOutSplit | None]) -> None:
        selected, self._available_splits = self._split_box.currentText(), splits
        with QSignalBlocker(self._split_box):
            self._split_box.clear()
            self._split_box.addItems(list(splits))
            self._split_box.setCurrentText(selected)
        if selected and selected not in splits:
            self.refresh()


def _build_report(snapshot: FitSnapshot, split: HoldOutSplit | None) -> ComparisonReport:
    fits = _collect_fits(snapshot)
    comparison = compare({name: fit for name, (fit, _) in fits.items()})
    hold_outs = {
        name: _run_hold_out(fit, series, split)
        for name, (fit, series) in fits.items()
        if split is not None
    }
    current_hold_out = next(iter(hold_outs.values()), None)
    sharing_test = getattr(snapshot.fit, "sharing", None)
    conclusions = [sharing_test.conclusion] if sharing_test else []
    conclusions.append(comparison.conclusion if len(fits) > 1 else NO_PINS_HINT)
    if len(fits) < 2 and len(snapshot.document.series) > 1:
        conclusions[-1] += " To compare series, open Batch."
    return ComparisonReport(
        analysis_tables.build_comparison_table(comparison, hold_outs),
        conclusions + analysis_tables.describe_nested_tests(comparison),
        current_hold_out.rows if isinstance(current_hold_out, HoldOutResult) else NO_ROWS,
        _list_splits(snapshot.series),
    )


def _collect_fits(snapshot: FitSnapshot) -> dict[str, tuple[Fit, Series]]:
    """Return the current fit, then each pinned fit that differs from it, by unique name."""
    assert snapshot.fit is not None
    names, fits = [describe_snapshot(snapshot)], [(snapshot.fit, snapshot.series)]
    for pin, fit in snapshot.pinned_fits.items():
        if not is_pin_of(pin, snapshot):
            names.append(pin.name)
            fits.append((fit, pin.series))
    return dict(zip(deduplicate_names(_remove_common_settings(names)), fits, strict=True))


def _remove_common_settings(names: Sequence[str]) -> list[str]:
    """Drop the comma-delimited settings that all `names` share, unless a name would be empty."""
    settings_by_name = [name.split(", ") for name in names]
    common = set.intersection(*map(set, settings_by_name)) if len(names) > 1 else set()
    short_names = (
        ", ".join([setting for setting in settings if setting not in common] or settings)
        for settings in settings_by_name
    )
    return [name[0].upper() + name[1:] for name in short_names]


def _run_hold_out(fit: Fit, series: Series, split: HoldOutSplit) -> HoldOutResult | str:
    """Return the result of refitting without the test rows, or the error message."""
    try:
        if isinstance(split, tuple):
            column_name, value = split
            column = series.table.columns[series.table.get_column_index(column_name)]
            return fit.hold_out(match_rows(column, value))
        return fit.hold_out(split)
    except FitError as error:
        return str(error)


def _list_splits(series: Series) -> dict[str, HoldOutSplit | None]:
    splits: dict[str, HoldOutSplit | None] = {"No rows held out": None}
    for fraction in HOLD_OUT_FRACTIONS:
        splits[f"Hold out {fraction:.0%} at random"] = fraction
    for index, column in enumerate(series.table.columns[:MAX_SPLIT_COLUMNS]):
        if index not in (*series.x, series.y):
            for value in list_distinct_values(column, MAX_SPLIT_VALUES):
                splits[f"Hold out {column.name} = {value}"] = column.name, value
    return splits
