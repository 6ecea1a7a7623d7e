"""The inputs of the export dialog: the format list, the options form and their saved values."""

from collections.abc import Collection
from contextlib import suppress
from itertools import groupby
from typing import Any, Self

import msgspec
from PySide6.QtCore import QLocale, QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QFormLayout,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QWidget,
)

from lsqstudio.document.figure_style import FigureStyle
from lsqstudio.errors import FitError
from lsqstudio.export import ExportOptions
from lsqstudio.export.formats import FORMATS, ExportFormat
from lsqstudio.gui.settings import open_settings
from lsqstudio.gui.widgets.controls import SPACING, ComboBox, make_label, parse_number_input

SETTINGS_KEY = "export/choice"
TRANSIENT_FIELDS = {"title", "x_label", "y_label", "at", "grid_from", "grid_to", "grid_log"}
TRANSIENT_FIELDS |= {"function_name", "inverse", "lookup_error"}
TRANSIENT_FIELDS |= {"x_min", "x_max", "y_min", "y_max", "box_parameters"}
"""These options are specific to one dataset, so they are not saved."""
FORMAT_NAME_ROLE = Qt.ItemDataRole.UserRole
CENTIMETERS_PER_UNIT = {"cm": 1.0, "in": 2.54}

FieldChoices = dict[str, str]
# For each field of ExportOptions: its label, and its value type or the text of each choice.
FIELDS: dict[str, tuple[str, FieldChoices | type]] = {
    "preset": (
        "Preset",
        {
            "none": "None",
            "one_column": "One column",
            "two_columns": "Two columns",
            "slide": "Slide",
        },
    ),
    "black_white": ("Black and white", bool),
    "plot": (
        "Show",
        {"fit_residuals": "Fit and residuals", "fit": "Fit", "surface": "Loss surface"},
    ),
    "band": (
        "Band",
        {
            "shown": "As in the window",
            "confidence": "Confidence",
            "prediction": "Prediction",
            "both": "Both",
            "none": "None",
        },
    ),
    "replicate_style": (
        "Replicates",
        {"shown": "As in the window", "points": "Points", "sd": "Mean ± SD", "sem": "Mean ± SEM"},
    ),
    "hide_excluded": ("Hide excluded points", bool),
    "clip_curve": ("Curve over the fitted range only", bool),
    "fill_peaks": ("Fill peaks", bool),
    "label_peaks": ("Label peaks", bool),
    "legend": ("Legend", bool),
    "legend_position": (
        "Position",
        {"above": "Above", "right": "At the right", "best": "Inside, clear of data"}
        | {
            f"{vertical}_{horizontal}": f"{vertical.capitalize()} {horizontal}"
            for vertical in ("upper", "lower")
            for horizontal in ("left", "right")
        },
    ),
    "box_equation": ("Equation in a box", bool),
    "box_r2": ("R² in the box", bool),
    "box_parameters": ("Parameters", str),
    "column_names": ("Column names for x and y", bool),
    "title": ("Title", str),
    "x_label": ("x label", str),
    "y_label": ("y label", str),
    "x_min": ("x from", float),
    "x_max": ("x to", float),
    "y_min": ("y from", float),
    "y_max": ("y to", float),
    "font": ("Font", str),
    "font_size": ("Font size", float),
    "width": ("Width", float),
    "height": ("Height", float),
    "unit": ("Unit", {"cm": "Centimeters", "in": "Inches"}),
    "dpi": ("Dots per inch", int),
    "grid_from": ("First x", float),
    "grid_to": ("Last x", float),
    "grid_points": ("Points", int),
    "grid_log": ("Logarithmic", bool),
    "decimal": ("Decimal mark", {".": "Point (1.5)", ",": "Comma (1,5)"}),
    "single": ("Use float", bool),
    "function_name": ("Function name", str),
    "inverse": ("Inverse function", bool),
    "lookup_error": ("Lookup table within ±", float),
}


class ExportPreferences(msgspec.Struct):
    """The last format, options and directory, which persist between runs."""

    format: str
    options: ExportOptions
    directory: str = msgspec.field(default="", name="folder")

    @classmethod
    def load(cls) -> Self:
        """Return the saved preferences, or the defaults if they are missing or invalid."""
        with suppress(msgspec.DecodeError):
            preferences = msgspec.json.decode(str(open_settings().value(SETTINGS_KEY)), type=cls)
            if preferences.format in FORMATS:
                return preferences
        # The user's spreadsheet expects the decimal mark of the system locale.
        return cls("png", ExportOptions(decimal="," if QLocale().decimalPoint() == "," else "."))

    def save(self, format_name: str, options: ExportOptions) -> None:
        """Store `format_name` and those `options` that it uses. The others keep their values."""
        fields = set(FORMATS[format_name].option_names) - TRANSIENT_FIELDS
        changes = {field: getattr(options, field) for field in fields}
        self.format, self.options = format_name, self.options.replace_fields(**changes)
        open_settings().setValue(SETTINGS_KEY, msgspec.json.encode(self).decode())


class ExportFormatList(QListWidget):
    """The export formats, under a heading for each group."""

    def __init__(self, initial_format_name: str) -> None:
        super().__init__()
        self.setObjectName("export_format")
        self.setAccessibleName("Format")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        for group, formats in groupby(FORMATS.values(), lambda export_format: export_format.group):
            self._add_heading(group)
            for export_format in formats:
                item = QListWidgetItem(export_format.title, self)
                item.setData(FORMAT_NAME_ROLE, export_format.name)
                if export_format.name == initial_format_name:
                    self.setCurrentItem(item)
        self.setFixedWidth(self.sizeHintForColumn(0) + 44)

    @property
    def current_format(self) -> ExportFormat:
        return FORMATS[self.currentItem().data(FORMAT_NAME_ROLE)]

    def _add_heading(self, group: str) -> None:
        heading, font = QListWidgetItem(group, self), self.font()
        font.setBold(True)
        heading.setFont(font)
        heading.setFlags(Qt.ItemFlag.NoItemFlags)


class ExportOptionsForm(QWidget):
    """One control for each of `FIELDS`."""

    changed = Signal()

    def __init__(self, options: ExportOptions) -> None:
        super().__init__()
        self._layout = QFormLayout(self, verticalSpacing=SPACING)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._unit: str = options.unit
        self.controls = {field: self._add_row(field, getattr(options, field)) for field in FIELDS}

    def show_fields(self, fields: Collection[str], placeholders: dict[str, str]) -> None:
        """Show only `fields`. `placeholders` has the default that an empty field stands for."""
        for field, control in self.controls.items():
            self._layout.setRowVisible(control, field in fields)
            if isinstance(control, QLineEdit):
                control.setPlaceholderText(placeholders.get(field, ""))

    def show_style(self, style: FigureStyle) -> None:
        """Set the controls of a figure, without emitting `changed`."""
        self._unit = style.unit
        for field in FigureStyle.__struct_fields__:
            with QSignalBlocker(self.controls[field]):
                _show_value(self.controls[field], getattr(style, field))

    def get_value(self, field: str) -> Any:
        """Return the value of `field`, or None if it is empty. Raises `FitError` if invalid."""
        control, (label, value_type) = self.controls[field], FIELDS[field]
        if isinstance(control, ComboBox):
            return control.currentData()
        if isinstance(control, QCheckBox):
            return control.isChecked()
        assert isinstance(control, QLineEdit) and isinstance(value_type, type)
        if value_type is str or not control.text().strip():
            return control.text().strip() or None
        with suppress(FitError):
            if (number := parse_number_input(control.text())) == value_type(number):
                return value_type(number)
        expected = "a whole number" if value_type is int else "a number"
        raise FitError(f"{label} must be {expected}, not {control.text()!r}.")

    def get_options(self, fields: Collection[str]) -> ExportOptions:
        """Build options from the values of `fields`. Raises `FitError` if one is invalid."""
        values = {field: self.get_value(field) for field in FIELDS if field in fields}
        return ExportOptions.from_keywords(**values)

    def _add_row(self, field: str, value: Any) -> QWidget:
        text, value_type = FIELDS[field]
        control = self._make_control(field, value)
        control.setObjectName(f"export_{field}")
        control.setAccessibleName(text)
        if value_type is bool:
            self._layout.addRow(control)
        else:
            label = make_label(text, "muted")
            label.setMinimumHeight(label.fontMetrics().height() + 12)
            self._layout.addRow(label, control)
        return control

    def _make_control(self, field: str, value: Any) -> QWidget:
        label, value_type = FIELDS[field]
        if isinstance(value_type, dict):
            combo_box = ComboBox(field)
            for choice, text in value_type.items():
                combo_box.addItem(text, choice)
            _show_value(combo_box, value)
            on_change = self._convert_lengths if field == "unit" else self.changed
            combo_box.currentIndexChanged.connect(on_change)
            return combo_box
        if value_type is bool:
            check_box = QCheckBox(label)
            _show_value(check_box, value)
            check_box.toggled.connect(self.changed)
            return check_box
        line_edit = QLineEdit()
        _show_value(line_edit, value)
        line_edit.textChanged.connect(self.changed)
        return line_edit

    def _convert_lengths(self) -> None:
        """Convert width and height to the new unit, so that the figure keeps its size."""
        previous_unit, self._unit = self._unit, self.get_value("unit")
        factor = CENTIMETERS_PER_UNIT[previous_unit] / CENTIMETERS_PER_UNIT[self._unit]
        for field in ("width", "height"):
            control = self.controls[field]
            with suppress(FitError):
                if isinstance(control, QLineEdit) and (length := self.get_value(field)):
                    control.setText(f"{length * factor:.4g}")
        self.changed.emit()


def _show_value(control: QWidget, value: Any) -> None:
    if isinstance(control, ComboBox):
        control.setCurrentIndex(control.findData(value))
    elif isinstance(control, QCheckBox):
        control.setChecked(value)
    elif isinstance(control, QLineEdit):
        is_number = isinstance(value, int | float)
        control.setText(str(value).removesuffix(".0") if is_number else value or "")
