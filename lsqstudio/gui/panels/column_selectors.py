"""The combo boxes that choose the x and y columns of a series."""

from dataclasses import replace
from typing import Any

from PySide6.QtCore import QEvent, QObject, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QVBoxLayout, QWidget

from lsqstudio.document import Series
from lsqstudio.document.document import ROW_NUMBER_NAME
from lsqstudio.document.predictors import find_other_columns, get_surface_view, list_surface_views
from lsqstudio.document.propagation import (
    carry_errors,
    select_error,
)
from lsqstudio.document.series_list import list_y_columns
from lsqstudio.errors import FitError
from lsqstudio.formula.statements import split_statements
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import (
    ComboBox,
    make_labeled_row,
    pack_layout,
    trigger_command,
)
from lsqstudio.solver.models.library_systems import find_named_system

ColumnChoices = dict[Any, str]
"""The label of each value that a selector offers, in display order."""

SURFACE_VIEW_TITLES = {
    "contour": "Contour map",
    "3d": "3D surface",
    "levels": "A curve for each level",
}
SPLIT_CHOICE = "split_columns"
"""The choice of y that runs the command of this name."""
CHECK_STATE_ROLE = Qt.ItemDataRole.CheckStateRole
CHECK_BOX_WIDTH = 30
"""A click within this many pixels of an item's left edge toggles its check box."""


class ColumnSelector(QWidget):
    """A labeled combo box that sets the field `field_name` of the current series."""

    def __init__(
        self, session: Session, field_name: str, title: str, combo_box: ComboBox | None = None
    ) -> None:
        super().__init__()
        self.session, self.field_name, self._title = session, field_name, title
        self.combo_box = combo_box or ComboBox(f"{field_name}_column")
        self.choices: ColumnChoices = {}
        row = make_labeled_row(title, self.combo_box)
        self.body = pack_layout(QVBoxLayout(self), row, spacing=4)
        self.combo_box.currentIndexChanged.connect(self._on_index_changed)
        session.editEnded.connect(self.show_document)
        self.show_document()

    def build_choices(self, series: Series) -> ColumnChoices:
        """Offer the index of each numeric column, and of any text column that is x or y."""
        return {
            index: column.name
            for index, column in enumerate(series.table.columns)
            if column.labels is None or index in (*series.x, series.y)
        }

    def get_value(self) -> Any:
        return getattr(self.session.series, self.field_name)

    def set_value(self, value: Any) -> None:
        series = _replace_series_field(self.session.series, self.field_name, value)
        self.session.edit_series(f"choose {self._title.lower()}", series)

    def show_document(self) -> None:
        value, choices = self.get_value(), self.build_choices(self.session.series)
        with QSignalBlocker(self.combo_box):
            if list(choices.items()) != list(self.choices.items()):
                self.choices = choices
                self.combo_box.clear()
                self.combo_box.addItems(list(choices.values()))
            self.combo_box.setCurrentIndex(list(choices).index(value) if value in choices else -1)

    def _on_index_changed(self, index: int) -> None:
        if index >= 0:
            self.set_value(list(self.choices)[index])


class PredictorSelector(ColumnSelector):
    """Selects one or several x columns. Each choice is a tuple of column indices."""

    def __init__(self, session: Session) -> None:
        self._checkable_box = CheckableComboBox("x_column")
        super().__init__(session, "x", "x", self._checkable_box)
        self._checkable_box.itemToggled.connect(self._toggle_predictor)

    def build_choices(self, series: Series) -> ColumnChoices:
        choices: ColumnChoices = {(index,): name for index, name in enumerate(series.table.names)}
        if len(other_columns := find_other_columns(series).predictors) > 2:
            choices[other_columns] = "All other columns"
        return choices | {(): ROW_NUMBER_NAME}

    def show_document(self) -> None:
        super().show_document()
        series = self.session.series
        # Multiple regression needs more than the minimum of x, y and the row number.
        is_checkable = len(self.choices) > 3
        for row, columns in enumerate(self.choices):
            state = _get_check_state(series, columns) if is_checkable else None
            if state != self.combo_box.itemData(row, CHECK_STATE_ROLE):
                self.combo_box.setItemData(row, state, CHECK_STATE_ROLE)
        if len(series.x) > 1:
            tooltip = ",  ".join(f"x{k}: {name}" for k, name in enumerate(series.x_names, 1))
        else:
            tooltip = "Tick several columns to fit them together" if is_checkable else ""
        self.combo_box.setToolTip(tooltip)
        self._checkable_box.set_display_text(", ".join(series.x_names))

    def _toggle_predictor(self, row: int) -> None:
        (column,), x = list(self.choices)[row], self.session.series.x
        new_x = tuple(other for other in x if other != column) if column in x else (*x, column)
        if new_x:
            self.set_value(new_x)


class ResponseSelector(ColumnSelector):
    """Selects y. For a model of several statements, several columns can be ticked."""

    def __init__(self, session: Session) -> None:
        self._checkable_box = CheckableComboBox("y_column")
        super().__init__(session, "y", "y", self._checkable_box)
        self._checkable_box.itemToggled.connect(self._toggle_response)

    def build_choices(self, series: Series) -> ColumnChoices:
        can_split = len(list_y_columns(series)) > 1 and len(self.session.document.series) == 1
        return super().build_choices(series) | (
            {SPLIT_CHOICE: "Several columns…"} if can_split else {}
        )

    def set_value(self, value: Any) -> None:
        if value != SPLIT_CHOICE:
            return super().set_value(value)
        self.show_document()
        return trigger_command(self, SPLIT_CHOICE)

    def show_document(self) -> None:
        super().show_document()
        series = self.session.series
        columns = series.response_columns
        is_checkable = len(columns) > 1 or _has_several_statements(
            self.session.document.options.model
        )
        for row, column in enumerate(self.choices):
            state = Qt.CheckState.Checked if column in columns else Qt.CheckState.Unchecked
            is_shown = is_checkable and column not in (*series.x, SPLIT_CHOICE)
            self.combo_box.setItemData(row, state if is_shown else None, CHECK_STATE_ROLE)
        self.combo_box.setToolTip("Tick each column that the model describes" * is_checkable)
        self._checkable_box.set_display_text(", ".join(series.table.names[i] for i in columns))

    def _toggle_response(self, row: int) -> None:
        series = self.session.series
        if columns := tuple(sorted({*series.response_columns} ^ {list(self.choices)[row]})):
            y = series.y if series.y in columns else columns[0]
            responses = columns if len(columns) > 1 else ()
            self.session.edit_series(
                "choose y", carry_errors(series, replace(series, y=y, responses=responses))
            )


def _has_several_statements(text: str) -> bool:
    try:
        return bool(find_named_system(text)) or len(split_statements(text)) > 1
    except FitError:
        return False


class PlotAxisSelector(ColumnSelector):
    """Selects the x axis of the plots. It is visible only with several predictors."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "against", "Plot")
        self.combo_box.setToolTip("Against one predictor, the others are held at their means")

    def build_choices(self, series: Series) -> ColumnChoices:
        columns = series.table.columns
        numeric = {
            index: columns[index].name for index in series.x if columns[index].labels is None
        }
        views = {view: SURFACE_VIEW_TITLES[view] for view in list_surface_views(series)}
        return {None: "Fitted value", **numeric, **views}

    def get_value(self) -> Any:
        view = self.session.document.view
        if (surface := get_surface_view(self.session.series, view)) != "none":
            return surface
        column = view.against
        return column if column in self.session.series.x else None

    def set_value(self, value: Any) -> None:
        changes = (
            {"surface": value} if isinstance(value, str) else {"surface": "none", "against": value}
        )
        self.session.edit("change the plot", self.session.document.with_view(**changes))

    def show_document(self) -> None:
        super().show_document()
        if self.parent():  # Otherwise it would open as a window.
            self.setVisible(len(self.session.series.x) > 1)


class CheckableComboBox(ComboBox):
    """A combo box that shows `display_text`, and whose items may have check boxes.

    A click on an item's text selects it. A click on its check box, a click with a modifier key, or
    Space emits `itemToggled` and keeps the popup open.
    """

    itemToggled = Signal(int)
    display_text = ""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.view().installEventFilter(self)
        self.view().viewport().installEventFilter(self)

    def get_display_text(self) -> str:
        return self.display_text

    def set_display_text(self, text: str) -> None:
        if text != self.display_text:
            self.display_text = text
            self.update()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        row = -1
        if isinstance(event, QMouseEvent) and event.type() == QEvent.Type.MouseButtonRelease:
            if event.position().x() < CHECK_BOX_WIDTH or event.modifiers():
                row = self.view().indexAt(event.position().toPoint()).row()
        elif isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Space:
            if event.type() != QEvent.Type.KeyPress:
                return True
            row = self.view().currentIndex().row()
        if self.itemData(row, CHECK_STATE_ROLE) is None:
            return False
        self.itemToggled.emit(row)
        self.view().setCurrentIndex(self.model().index(row, 0))
        return True


def _get_check_state(series: Series, columns: tuple[int, ...]) -> int | None:
    """Return the check state of a predictor choice, or None if it has no check box."""
    if len(columns) != 1:
        return None
    if columns[0] in series.x:
        return Qt.CheckState.Checked.value
    return None if columns[0] == series.y else Qt.CheckState.Unchecked.value


def _replace_series_field(series: Series, field_name: str, value: Any) -> Series:
    """Set a field, so that errors stay with their columns."""
    if field_name not in ("x", "y"):
        return select_error(series, field_name, value)
    return carry_errors(series, _replace_axis(series, field_name, value))


def _replace_axis(series: Series, field_name: str, value: Any) -> Series:
    """If y would be its own predictor, drop it from x, or swap a single x with y."""
    new_series = replace(series, **{field_name: value})
    if new_series.y not in new_series.x:
        return new_series
    if len(new_series.x) > 1:
        other_columns = tuple(column for column in new_series.x if column != new_series.y)
        return replace(new_series, x=other_columns)
    return replace(series, x=(series.y,), y=series.x[0]) if series.x else new_series
