"""The Series panel: the list of series, the shared parameters, and the progress of the batch."""

from dataclasses import replace
from typing import Any

from PySide6.QtCore import (
    QAbstractListModel,
    QItemSelectionModel,
    QModelIndex,
    QPoint,
    QSize,
    Qt,
    QTimer,
)
from PySide6.QtGui import QAction, QFontMetrics, QGuiApplication
from PySide6.QtWidgets import QCheckBox, QGridLayout, QHBoxLayout, QListView, QProgressBar, QWidget

from lsqstudio.document import Document
from lsqstudio.document.normalization import rename_series
from lsqstudio.document.series_list import update_series
from lsqstudio.errors import FitError
from lsqstudio.gui.batch.design_controls import DesignControls
from lsqstudio.gui.batch.series import (
    BatchFitter,
    create_swatch_icon,
    get_series_color,
    has_multiple_series,
    select_series,
)
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import (
    PanelSection,
    make_label,
    make_link_button,
    make_popup_menu,
    make_row_label,
    pack_layout,
    set_checked_silently,
    set_disabled_reason,
)
from lsqstudio.gui.widgets.status_bar import PROGRESS_DELAY_MS
from lsqstudio.gui.widgets.table_view import ROOT_INDEX, ModelIndex, Role
from lsqstudio.solver import Data, build_problem, parse_model
from lsqstudio.solver.batch.global_solution import resolve_shared_names

MAX_VISIBLE_ROWS = 5
ROW_WIDTH_CHARACTERS, CHECK_BOX_WIDTH_CHARACTERS = 22, 4
"""The width available for a row of check boxes, and that of one box without its text."""
LABEL_WIDTH_CHARACTERS = 10
MAX_BOXES_BESIDE_LABEL = 4
CONTEXT_MENU_COMMANDS = (
    "show_all_series",
    "hide_other_series",
    "same_columns",
    "add_series",
    "remove_series",
)


class SeriesPanel(PanelSection):
    """Visible only while the document has several series."""

    def __init__(self, session: Session) -> None:
        self._session, self._fitter = session, BatchFitter.get_for_session(session)
        self._sharing_warning = make_label(role="note", wrap=True)
        self._sharing_warning.setObjectName("sharing_doubt")
        widgets = (
            SeriesListView(session),
            SharedParameterBoxes(session),
            self._sharing_warning,
            DesignControls(session),
        )
        super().__init__("Series", *widgets)
        self._progress_bar = QProgressBar(textVisible=False, maximum=100)
        self._stop_button = make_link_button(
            "stop_batch", "", "The fits that have finished are kept", self._stop_or_resume
        )
        self.body.removeWidget(self.heading)
        header = pack_layout(QHBoxLayout(), self.heading, self._progress_bar, self._stop_button)
        self.body.insertLayout(0, header)
        self._stop_button.setFixedHeight(self.heading.sizeHint().height())
        self._progress_delay = QTimer(self, singleShot=True, interval=2 * PROGRESS_DELAY_MS)
        self._progress_delay.timeout.connect(self._update_progress_controls)
        session.editEnded.connect(self._show_document)
        self._fitter.changed.connect(self._on_batch_changed)
        self._fitter.progressChanged.connect(self._set_progress)
        self._on_batch_changed()
        self._show_document()

    def _show_document(self) -> None:
        is_visible = has_multiple_series(self._session)
        if self.parent() or not is_visible:  # Without a parent, it would open as a window.
            self.setVisible(is_visible)
        self.heading.setText(f"{len(self._session.document.series):,} series")

    def _on_batch_changed(self) -> None:
        batch = self._fitter.batch
        sharing = batch.sharing if batch else None
        self._sharing_warning.setText(sharing.conclusion.partition(":")[0] + "." if sharing else "")
        self._sharing_warning.setToolTip(sharing.conclusion if sharing else "")
        self._sharing_warning.setVisible(sharing is not None and sharing.supported is False)
        self._progress_bar.setValue(0)
        self._progress_delay.start()
        self._update_progress_controls()

    def _update_progress_controls(self) -> None:
        is_slow = self._fitter.is_busy and not self._progress_delay.isActive()
        is_stopped = self._fitter.is_stopped and not self._fitter.is_busy
        self._progress_bar.setVisible(is_slow)
        self._stop_button.setVisible(is_slow or is_stopped)
        self._stop_button.setText("Fit the rest" if is_stopped else "Cancel")

    def _set_progress(self, fraction: float) -> None:
        self._progress_bar.setValue(round(100 * fraction))

    def _stop_or_resume(self) -> None:
        if self._fitter.is_busy:
            self._fitter.stop()
        else:
            self._fitter.resume()


class SeriesListModel(QAbstractListModel):
    """One row for each series, with an editable title and a check box for its visibility."""

    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self._session, self._document = session, session.document

    def set_document(self, document: Document) -> None:
        if len(document.series) == len(self._document.series):
            previous, self._document = self._document, document
            if (document.series, document.index) != (previous.series, previous.index):
                self.dataChanged.emit(self.index(0), self.index(self.rowCount() - 1))
        else:
            self.beginResetModel()
            self._document = document
            self.endResetModel()

    def rowCount(self, parent: ModelIndex = ROOT_INDEX) -> int:
        return len(self._document.series)

    def flags(self, index: ModelIndex) -> Qt.ItemFlag:
        return super().flags(index) | Qt.ItemFlag.ItemIsUserCheckable | Qt.ItemFlag.ItemIsEditable

    def data(self, index: ModelIndex, role: int = Role.DisplayRole) -> Any:
        series = self._document.series[index.row()]
        match role:
            case Role.DisplayRole | Role.EditRole:
                return series.title
            case Role.CheckStateRole:
                return Qt.CheckState.Checked if series.visible else Qt.CheckState.Unchecked
            case Role.DecorationRole:
                return create_swatch_icon(get_series_color(self._document, index.row()))
            case Role.SizeHintRole:
                return QSize(1, QFontMetrics(QGuiApplication.font()).height() + 5)
            case Role.ToolTipRole:
                return "Untick to hide it. It is still fitted. Double-click to rename it."
        return None

    def setData(self, index: ModelIndex, value: Any, role: int = Role.EditRole) -> bool:
        session, row = self._session, index.row()
        if role == Role.CheckStateRole:
            is_visible = Qt.CheckState(value) == Qt.CheckState.Checked
            document = update_series(session.document, row, visible=is_visible)
            session.edit("show series" if is_visible else "hide series", document)
        elif (name := value.strip()) != session.document.series[row].title:
            session.edit("rename series", rename_series(session.document, row, name))
        return True


class SeriesListView(QListView):
    """The list of series, whose current row is the document's current series."""

    def __init__(self, session: Session) -> None:
        super().__init__(uniformItemSizes=True)
        self._session, self._model = session, SeriesListModel(session, self)
        self.setObjectName("series_list")
        self.setAccessibleName("series")
        self.setModel(self._model)
        self.setIconSize(QSize(1, 1) * self.fontMetrics().height())
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.customContextMenuRequested.connect(self._open_context_menu)
        self._show_document()
        self.selectionModel().currentChanged.connect(self._on_current_changed)
        session.editEnded.connect(self._show_document)

    def _show_document(self) -> None:
        document = self._session.document
        self._model.set_document(document)
        flag = QItemSelectionModel.SelectionFlag.ClearAndSelect
        self.selectionModel().setCurrentIndex(self._model.index(document.index), flag)
        visible_row_count = min(len(document.series), MAX_VISIBLE_ROWS)
        self.setFixedHeight(visible_row_count * self.sizeHintForRow(0) + 8)

    def _on_current_changed(self, index: QModelIndex) -> None:
        select_series(self._session, index.row())

    def _open_context_menu(self, position: QPoint) -> None:
        menu = make_popup_menu(self)
        menu.setToolTipsVisible(True)
        for name in CONTEXT_MENU_COMMANDS:
            menu.addActions(list(self.window().findChildren(QAction, name)))
        menu.popup(self.viewport().mapToGlobal(position))


class SharedParameterBoxes(QWidget):
    """A check box for each parameter, which shares it among the series in a global fit."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._check_boxes: dict[str, QCheckBox] = {}
        container = QWidget()
        self._grid = QGridLayout(container)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setVerticalSpacing(3)
        label = make_row_label("Share", container)
        row = pack_layout(QHBoxLayout(self), label, container)
        row.setAlignment(label, Qt.AlignmentFlag.AlignTop)
        self._row = row
        session.editEnded.connect(self._show_document)
        self._show_document()

    def _show_document(self) -> None:
        document = self._session.document
        if not has_multiple_series(self._session) or self._session.is_dragging:
            return
        predictor_count = len(document.current.x_names)
        try:
            model = parse_model(document.options.model, predictor_count)
            names = model.get_parameter_names(predictor_count)
        except FitError:
            return  # Keep the check boxes while a formula is incomplete.
        if names != tuple(self._check_boxes):
            self._rebuild_check_boxes(names)
        conflict = _find_global_fit_conflict(document)
        for name, check_box in self._check_boxes.items():
            set_checked_silently(check_box, name in document.shared)
            reason = f"{name} is fixed." if name in document.options.fix else conflict
            reason = f"{name} is the series constant." if name == document.constant else reason
            tooltip = f"Fit one value of {name} to all the series together"
            set_disabled_reason(check_box, None if check_box.isChecked() else reason, tooltip)
        self.setVisible(bool(names))

    def _rebuild_check_boxes(self, names: tuple[str, ...]) -> None:
        """Keep the boxes of the names that remain, as a new widget is slow to style."""
        unused = self._check_boxes
        self._check_boxes = {
            name: unused.pop(name) if name in unused else self._create_check_box(name)
            for name in names
        }
        for check_box in unused.values():
            check_box.setParent(None)
            check_box.deleteLater()
        # A long list goes under its label, where two columns fit.
        is_long = len(names) > MAX_BOXES_BESIDE_LABEL
        directions = QHBoxLayout.Direction
        self._row.setDirection(directions.TopToBottom if is_long else directions.LeftToRight)
        column_count = _choose_column_count(
            names, ROW_WIDTH_CHARACTERS + is_long * LABEL_WIDTH_CHARACTERS
        )
        for index, check_box in enumerate(self._check_boxes.values()):
            self._grid.removeWidget(check_box)
            self._grid.addWidget(check_box, *divmod(index, column_count))

    def _create_check_box(self, name: str) -> QCheckBox:
        check_box = QCheckBox(name)
        check_box.setObjectName(f"share_{name}")
        check_box.setMinimumWidth(1)
        check_box.toggled.connect(self._apply_sharing)
        return check_box

    def _apply_sharing(self) -> None:
        shared = tuple(name for name, box in self._check_boxes.items() if box.isChecked())
        self._session.edit("change sharing", replace(self._session.document, shared=shared))


def _choose_column_count(names: tuple[str, ...], max_width: int) -> int:
    """Return the most columns, up to three, in which check boxes with these labels fit."""
    for column_count in (3, 2):
        columns = filter(None, (names[first::column_count] for first in range(column_count)))
        width = sum(max(map(len, column)) + CHECK_BOX_WIDTH_CHARACTERS for column in columns)
        if width <= max_width:
            return column_count
    return 1


def _find_global_fit_conflict(document: Document) -> str | None:
    """Return why the options rule out a global fit, whatever the data, or None if they do not."""
    placeholder_x = [[1.0] * len(document.current.x_names)]
    try:
        problem = build_problem(Data.from_arrays(placeholder_x, [1.0]), document.options)
        resolve_shared_names(problem, ())
    except FitError as error:
        return str(error)
    return None
