"""The Predict drawer: predictions, inverse predictions, derivatives, integrals and extrema."""

import re
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QLineEdit

from lsqstudio.analysis.points import encode_columns
from lsqstudio.analysis.result import FitResult
from lsqstudio.errors import FitError
from lsqstudio.export import analysis_tables
from lsqstudio.export.text_table import TextTable
from lsqstudio.formatting import format_exact, format_list, use_ascii_minus
from lsqstudio.gui.diagnostics.widgets import PagedDrawer, StatisticsTable
from lsqstudio.gui.predictors import prediction
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import check_comma_is_unambiguous, make_tool_button, pack_layout
from lsqstudio.tables import TimeAxis
from lsqstudio.typing import Floats

PREDICTION_PAGE, INVERSE_PAGE = "y from x", "x from y"
SLOPE_PAGE, AREA_PAGE, EXTREMA_PAGE = "Slope", "Area", "Extrema"
TABLE_PAGE = "From a table"
PAGE_PROMPTS = {
    PREDICTION_PAGE: "Type or paste x values",
    INVERSE_PAGE: "Type or paste y values",
    SLOPE_PAGE: "Type or paste x values",
    AREA_PAGE: "Two x values, such as 0 inf, or none for all the data",
    EXTREMA_PAGE: "",
    TABLE_PAGE: "",
}
ENTRY_FIELDS = {
    PREDICTION_PAGE: "y_from_x",
    INVERSE_PAGE: "x_from_y",
    SLOPE_PAGE: "slope",
    AREA_PAGE: "area",
}
"""The field of `PredictEntries` that holds the text of each page."""
UNDO_LABEL = "edit Predict"
MAX_VALUE_COUNT = 2000
MAX_UNIX_SECONDS = 1e11
"""About 3,000 years. An x further from 1970 is shown as a number."""

_INFINITY_PATTERN = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_DECIMAL_COMMA_PATTERN = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")


class PredictDrawer(PagedDrawer):
    def __init__(self, session: Session) -> None:
        table = StatisticsTable("readings")
        super().__init__(session, dict.fromkeys(PAGE_PROMPTS, table))
        self._table = table
        self._field = QLineEdit(maxLength=1_000_000)
        self._field.setObjectName("predict_values")
        self._field.setAccessibleName("Values")
        self._field.textChanged.connect(self._on_text_changed)
        self._exact_checkbox = QCheckBox("y is exact")
        self._exact_checkbox.setToolTip(
            "Leave out the scatter of a measurement, as for a target or a limit"
        )
        self._exact_checkbox.toggled.connect(self._on_exact_toggled)
        copy_button = make_tool_button(
            "Copy", "Copy the table, to paste into a spreadsheet", table.copy_rows, "copy_readings"
        )
        self._table_buttons = prediction.PredictionTableButtons(session)
        self._table_buttons.tableLoaded.connect(self._on_table_loaded)
        self._table_buttons.failed.connect(self.show_message)
        input_row = pack_layout(
            QHBoxLayout(), self._table_buttons, self._field, self._exact_checkbox
        )
        self.body_layout.insertLayout(1, input_row)
        self.header_layout.addStretch(1)
        self.header_layout.addWidget(copy_button)

    def refresh(self) -> None:
        page, fit = self.current_page, self.session.snapshot.plotted_fit
        text = self._get_saved_text()
        self._exact_checkbox.setChecked(self.session.document.predict.is_y_exact)
        self._field.setVisible(page in ENTRY_FIELDS)
        self._table_buttons.setVisible(page == TABLE_PAGE)
        self._exact_checkbox.setVisible(page == INVERSE_PAGE)
        self._field.setPlaceholderText(PAGE_PROMPTS[page])
        if self._field.text() != text:
            self._field.setText(text)
        if not fit:
            self.show_no_fit_message()
            return
        if page == TABLE_PAGE:
            self._load_table_page(fit)
            return
        if fit.data.predictor_count > 1:
            self._field.setPlaceholderText(f"Values of {format_list(fit.data.x_names)}, in turn")
        time_axis = self.session.snapshot.series.x_time
        is_y_measured = not self._exact_checkbox.isChecked()
        task = partial(_build_table, fit, time_axis, page, text, is_y_measured)
        self.load_page(task, self._table.set_rows)

    def show_message(self, message: str) -> None:
        self._table.set_rows([])  # Otherwise Copy would take the rows of another page.
        super().show_message(message)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._field.setFocus()

    def on_page_selected(self) -> None:
        super().on_page_selected()
        self._field.setFocus()

    def _load_table_page(self, fit: FitResult) -> None:
        if not (text := self.session.document.predict.table):
            names = format_list(fit.data.x_names)
            self.show_message(f"Open or paste rows with a header that names {names}.")
        elif context := prediction.get_context(self.session):
            task = partial(prediction.build_table_predictions, context, text)
            self.load_page(task, self._table.set_rows)

    def _on_table_loaded(self, text: str) -> None:
        self._edit_entries(table=text)

    def _get_saved_text(self) -> str:
        field = ENTRY_FIELDS.get(self.current_page)
        return getattr(self.session.document.predict, field) if field else ""

    def _on_text_changed(self, text: str) -> None:
        if text != self._get_saved_text():
            self._edit_entries(**{ENTRY_FIELDS[self.current_page]: text})

    def _on_exact_toggled(self, is_checked: bool) -> None:
        if is_checked != self.session.document.predict.is_y_exact:
            self._edit_entries(is_y_exact=is_checked)

    def _edit_entries(self, **changes: Any) -> None:
        """Consecutive keystrokes make one undo step."""
        session = self.session
        document = replace(session.document, predict=replace(session.document.predict, **changes))
        is_continued = session.history.undo_label == UNDO_LABEL
        (session.replace_last_edit if is_continued else session.edit)(UNDO_LABEL, document)
        self.refresh()


def parse_values(
    text: str, time_axis: TimeAxis | None = None, allow_infinity: bool = False
) -> Floats:
    """Parse a typed or pasted list of numbers, with either decimal mark.

    Whitespace, semicolons and commas delimit the values. With `time_axis`, dates are accepted too.
    """
    # These modules compile the table reader's patterns, which would delay startup.
    from lsqstudio.tables.datetimes import parse_datetime
    from lsqstudio.tables.numbers import parse_number

    # Join a date to its time of day, so that the space does not split them.
    text = re.sub(r"(\d{4}-\d\d-\d\d) (?=\d\d?:)", r"\1T", use_ascii_minus(text))
    words = [word.strip(",") for word in re.split(r"[\s;]+", text)]
    tokens = [token for word in words for token in _split_on_commas(word) if token]
    if len(tokens) > MAX_VALUE_COUNT:
        raise FitError(
            f"This takes up to {MAX_VALUE_COUNT:,} values at a time, not {len(tokens):,}."
        )

    def parse_token(token: str) -> float:
        if allow_infinity and _INFINITY_PATTERN.fullmatch(token):
            return -np.inf if token.startswith("-") else np.inf
        return (
            parse_datetime(token, time_axis, allow_number=True)
            if time_axis
            else parse_number(token)
        )

    return np.array(list(map(parse_token, tokens)))


def _split_on_commas(word: str) -> list[str]:
    """Treat a single comma between digits as a decimal mark, and other commas as delimiters."""
    check_comma_is_unambiguous(word)
    return [word] if _DECIMAL_COMMA_PATTERN.fullmatch(word) else word.split(",")


def _build_table(
    fit: FitResult, time_axis: TimeAxis | None, page: str, text: str, is_y_measured: bool
) -> TextTable:
    """Evaluate the query of `page` at the values in `text`."""
    predictor_count = fit.data.predictor_count
    if fit.data.categories and page == PREDICTION_PAGE:
        return analysis_tables.build_prediction_table(fit, _parse_points_with_levels(fit, text))
    if predictor_count > 1 or (time_axis and time_axis.kind == "duration"):
        time_axis = None
    values = parse_values(text, None if page == INVERSE_PAGE else time_axis, page == AREA_PAGE)
    format_x = partial(_format_date, time_axis) if time_axis else format_exact
    if page == PREDICTION_PAGE:
        if len(values) % predictor_count:
            names = format_list(fit.data.x_names)
            raise FitError(f"Each point needs {predictor_count} values: {names}.")
        return analysis_tables.build_prediction_table(
            fit, values.reshape(-1, predictor_count), format_x
        )
    if predictor_count > 1:
        raise FitError("This needs a single predictor.")
    if page == INVERSE_PAGE:
        return _append_dates(
            analysis_tables.build_inverse_table(fit, values, is_y_measured), time_axis
        )
    if page == SLOPE_PAGE:
        return analysis_tables.build_slope_table(fit, values, format_x)
    if page == AREA_PAGE:
        if len(values) == 1:
            raise FitError("An area needs two x values: where it starts and where it ends.")
        intervals = pairwise(values if text.strip() else fit.data.x_range)
        return analysis_tables.build_area_table(fit, intervals, format_x)
    return _append_dates(analysis_tables.build_extrema_table(fit), time_axis)


def _parse_points_with_levels(fit: FitResult, text: str) -> Floats:
    """Spaces delimit the values only if nothing else does, since a label may contain them."""
    data, count = fit.data, fit.data.predictor_count
    delimiter = next((pattern for pattern in (r"[\t\n;]", ",") if re.search(pattern, text)), r"\s")
    cells = [cell.strip() for cell in re.split(delimiter, text) if cell.strip()]
    if len(cells) % count:
        raise FitError(f"Each point needs {count} values: {format_list(data.x_names)}.")
    columns = [
        cells[index::count]
        if index in data.categories
        else parse_values(" ".join(cells[index::count]))
        for index in range(count)
    ]
    return encode_columns(data, columns)


def _append_dates(table: TextTable, time_axis: TimeAxis | None) -> TextTable:
    """Prefix the remark of each row with the date of the x in its second column."""
    if time_axis:
        for row in table[1:]:
            if row[1][-1:].isdigit():
                row[-1] = f"{_format_date(time_axis, float(row[1]))}. {row[-1]}".strip()
    return table


def _format_date(time_axis: TimeAxis, x: float) -> str:
    seconds = float(time_axis.to_unix(np.array(x)))
    if not abs(seconds) < MAX_UNIX_SECONDS:
        return format_exact(x)
    return str(np.datetime64(round(seconds), "s")).replace("T", " ").removesuffix(" 00:00:00")
