"""The import dialog: raw text beside the parsed table, with a control for each read option."""

from functools import partial
from typing import Any

from PySide6.QtCore import QRegularExpression, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QFontDatabase, QRegularExpressionValidator
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QGridLayout,
    QHBoxLayout,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QSplitter,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.document import Series
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count
from lsqstudio.gui.data_editor.model import SeriesTableModel
from lsqstudio.gui.data_editor.view import SeriesTableView
from lsqstudio.gui.files.import_source import ImportSource
from lsqstudio.gui.widgets.controls import ComboBox, PanelSection, make_label, pack_layout
from lsqstudio.gui.worker import Worker
from lsqstudio.tables import ReadOptions

IMPORT_PREVIEW_JOB = "import options"
MAX_RAW_LINE_LENGTH = 2000
MAX_NOTES = 5
CONTROLS_PER_ROW = 6
GUESS = "guess"
"""The value of a read option that is detected automatically."""
AUTOMATIC = "Automatic"

# For each field of ReadOptions: its label, and the display text of each value.
CHOICE_OPTIONS = {
    "separator": (
        "Separator",
        {"comma": "Comma", "semicolon": "Semicolon", "tab": "Tab", "space": "Spaces"}
        | {"pipe": "Bar |", "comma_space": "Comma and space", "none": "None"},
    ),
    "decimal": ("Decimal mark", {"point": "Point: 1.5", "comma": "Comma: 1,5"}),
    "date_order": ("Dates", {"dmy": "Day first", "mdy": "Month first", "ymd": "Year first"}),
    "clock": ("12:30 is", {"h:m": "Hours, minutes", "m:s": "Minutes, seconds"}),
    "series": (
        "Each series is",
        {"columns": "A column", "rows": "A row", "wrapped": "Wrapped lines"},
    ),
}
# For each field of ReadOptions: its label, and the pattern of valid input.
TEXT_OPTIONS = {
    "header_line": ("Line of names (0: none)", "[0-9]{1,9}"),
    "first_line": ("First line of data", "[1-9][0-9]{0,8}"),
    "last_line": ("Last line of data", "[1-9][0-9]{0,8}"),
    "encoding": ("Encoding", r"[\w-]{1,40}"),
    "missing": ("Missing values (or none)", ".{1,200}"),
    "block": ("Block (title, number or all)", ".{1,200}"),
}


class ImportDialog(QDialog):
    seriesAccepted = Signal(object)

    def __init__(
        self, parent: QWidget, worker: Worker, source: ImportSource, options: ReadOptions
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Import options – {source.name}")
        self._worker, self._source, self._options = worker, source, options
        self._series: Series | None = None
        self._combo_boxes = {
            name: self._make_combo_box(name, texts) for name, (_, texts) in CHOICE_OPTIONS.items()
        }
        self._text_fields = {
            name: self._make_text_field(name, pattern)
            for name, (_, pattern) in TEXT_OPTIONS.items()
        }
        self._sheet_box = self._make_combo_box("sheet", {})
        self._sheet_label = make_label("Sheet", "muted")
        self.raw_view = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.raw_view.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.raw_view.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.model = SeriesTableModel()
        self.notes_label = make_label("", "muted", wrap=True)
        self.error_label = make_label("", "problem", wrap=True)
        self.accept_button = QPushButton("Use this table", default=True)
        self.accept_button.setProperty("role", "primary")
        self.accept_button.clicked.connect(self._accept_series)
        self.finished.connect(self._cancel_preview)
        self._build_layout()
        self._show_sheets(())
        self.resize(min(1100, parent.width() - 80), min(660, parent.height() - 60))
        self._request_preview()

    def _make_combo_box(self, name: str, texts: dict[str, str]) -> QComboBox:
        combo_box = ComboBox(name)
        for value, text in {GUESS: AUTOMATIC, **texts}.items():
            combo_box.addItem(text, value)
        combo_box.setCurrentIndex(max(combo_box.findData(getattr(self._options, name)), 0))
        combo_box.currentIndexChanged.connect(self._on_choice_changed)
        return combo_box

    def _make_text_field(self, name: str, pattern: str) -> QLineEdit:
        value = getattr(self._options, name)
        field = QLineEdit(
            "" if value == GUESS else _format_option(value), placeholderText=AUTOMATIC
        )
        field.setObjectName(name)
        field.setValidator(QRegularExpressionValidator(QRegularExpression(pattern), field))
        field.textChanged.connect(self._on_text_changed)
        return field

    def _build_layout(self) -> None:
        splitter = QSplitter(Qt.Orientation.Horizontal, childrenCollapsible=False, handleWidth=12)
        splitter.addWidget(PanelSection("As it stands", self.raw_view))
        splitter.addWidget(PanelSection("As it is read", SeriesTableView(self.model)))
        splitter.setSizes([1000, 1000])
        cancel_button = QPushButton("Cancel", autoDefault=False)
        cancel_button.clicked.connect(self.reject)
        button_row = pack_layout(QHBoxLayout(), cancel_button, self.accept_button)
        button_row.insertStretch(0)
        layout = QVBoxLayout(self)
        layout.setSpacing(10)
        layout.addLayout(self._build_option_grid())
        layout.addWidget(splitter, 1)
        layout.addWidget(self.notes_label)
        layout.addWidget(self.error_label)
        layout.addLayout(button_row)

    def _build_option_grid(self) -> QGridLayout:
        specs = CHOICE_OPTIONS | TEXT_OPTIONS
        controls = self._combo_boxes | self._text_fields
        pairs = [(make_label(specs[name][0], "muted"), controls[name]) for name in controls]
        grid = QGridLayout()
        for index, pair in enumerate([*pairs, (self._sheet_label, self._sheet_box)]):
            row, column = divmod(index, CONTROLS_PER_ROW)
            grid.addLayout(pack_layout(QVBoxLayout(), *pair, spacing=2), row, column)
            grid.setColumnStretch(column, 1)
        return grid

    def _on_choice_changed(self) -> None:
        combo_box = self.sender()
        assert isinstance(combo_box, QComboBox)
        self._set_option(combo_box.objectName(), combo_box.currentData())

    def _on_text_changed(self, text: str) -> None:
        name = self.sender().objectName()
        parse = int if name.endswith("_line") else str.split if name == "missing" else str
        self._set_option(name, parse(text) if text.strip() else GUESS)

    def _set_option(self, name: str, value: Any) -> None:
        self._options = self._options.replace_fields(**{name: value})
        self._request_preview()

    def _request_preview(self) -> None:
        self._show_messages(notes="Reading…")
        self.accept_button.setEnabled(False)
        task = partial(_read_raw_and_parsed, self._source, self._options)
        self._worker.submit(IMPORT_PREVIEW_JOB, task, self._show_preview, on_error=self._show_error)

    def _cancel_preview(self) -> None:
        self._worker.cancel(IMPORT_PREVIEW_JOB)

    def _show_preview(self, preview: tuple[str, Series | FitError]) -> None:
        raw_text, result = preview
        if raw_text != self.raw_view.toPlainText():
            self.raw_view.setPlainText(raw_text)
        self._series = result if isinstance(result, Series) else None
        self.model.set_series(self._series)
        self.accept_button.setEnabled(self._series is not None)
        if isinstance(result, FitError):
            self._show_error(str(result))
            return
        table = result.table
        shape = f"{format_count(len(table), 'row')}, {format_count(len(table.columns), 'column')}."
        self._show_messages(notes=" ".join([shape, *table.notes[:MAX_NOTES]]))
        self._show_detected_options(table.options)
        self._show_sheets(table.sheets, table.options.sheet)

    def _show_error(self, message: str) -> None:
        self._show_messages(error=message)

    def _show_messages(self, notes: str = "", error: str = "") -> None:
        for label, text in ((self.notes_label, notes), (self.error_label, error)):
            label.setText(text)
            label.setVisible(bool(text))

    def _show_detected_options(self, detected: ReadOptions) -> None:
        for name, combo_box in self._combo_boxes.items():
            texts, is_automatic = CHOICE_OPTIONS[name][1], combo_box.currentIndex() == 0
            text = texts.get(getattr(detected, name), GUESS) if is_automatic else GUESS
            combo_box.setItemText(0, _format_automatic(text.partition(":")[0].lower()))
        for name, field in self._text_fields.items():
            field.setPlaceholderText(_format_automatic(getattr(detected, name)))

    def _show_sheets(self, sheets: tuple[str, ...], current_sheet: str = "") -> None:
        with QSignalBlocker(self._sheet_box):
            self._sheet_box.clear()
            for sheet in sheets:
                self._sheet_box.addItem(sheet, sheet)
            self._sheet_box.setCurrentIndex(self._sheet_box.findData(current_sheet))
        for widget in (self._sheet_box, self._sheet_label):
            widget.setVisible(bool(sheets))

    def _accept_series(self) -> None:
        self.accept()
        self.seriesAccepted.emit(self._series)


def _format_automatic(detected_value: object) -> str:
    return (
        AUTOMATIC if detected_value == GUESS else f"{AUTOMATIC} ({_format_option(detected_value)})"
    )


def _format_option(value: object) -> str:
    return " ".join(value) or "none" if isinstance(value, tuple) else str(value)


def _read_raw_and_parsed(
    source: ImportSource, options: ReadOptions
) -> tuple[str, Series | FitError]:
    """Return the numbered raw lines, and the series or the error that `options` give."""
    result = source.try_read(options)
    used_options = result.table.options if isinstance(result, Series) else options
    lines = source.read_raw_text(used_options).replace("\t", " → ").split("\n")
    numbered = (f"{n:>3} │ {line[:MAX_RAW_LINE_LENGTH]}" for n, line in enumerate(lines, 1))
    return "\n".join(numbered), result
