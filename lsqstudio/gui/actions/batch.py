"""The Series menu: add, split, select, hide and remove series."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import (
    QDialog,
    QFileDialog,
    QHBoxLayout,
    QListWidget,
    QListWidgetItem,
    QPushButton,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.document import Document, Series, series_list
from lsqstudio.document.replicates import guess_replicate_count, has_replicates
from lsqstudio.errors import FitError
from lsqstudio.gui.actions.command import Command
from lsqstudio.gui.batch.design_controls import REPLICATE_DISPLAYS
from lsqstudio.gui.batch.dialogs import NormalizeDialog
from lsqstudio.gui.batch.overlay import SeriesOverlayLayer
from lsqstudio.gui.batch.replicate_layer import ReplicateMeanLayer
from lsqstudio.gui.batch.series import has_multiple_series, select_series
from lsqstudio.gui.batch.template_controller import TemplateController
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.files.controller import FileController
from lsqstudio.gui.files.window_state import get_last_directory
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import (
    make_label,
    make_link_button,
    pack_layout,
    set_widget_name,
)
from lsqstudio.tables.table import list_distinct_values

DocumentTransform = Callable[[Document], Document]
SeriesSplitter = Callable[[list[int]], list[Series]]
"""Splits a series, given the indices of the chosen columns."""

MENU = "Series"
MAX_LIKELY_GROUPS = 1000
CHECKED, UNCHECKED = Qt.CheckState.Checked, Qt.CheckState.Unchecked


class SplitColumnsDialog(QDialog):
    """Asks for one of `candidate_columns` or, given `checked_columns`, for any number of them."""

    columnsChosen = Signal(list)

    def __init__(
        self,
        parent: QWidget,
        title: str,
        prompt: str,
        series: Series,
        candidate_columns: Sequence[int],
        checked_columns: Collection[int] | None = None,
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._candidate_columns, self._is_checkable = candidate_columns, checked_columns is not None
        self.column_list = QListWidget()
        self.column_list.setSpacing(2)
        self.column_list.setObjectName("series_columns")
        self.column_list.setAccessibleName("columns")
        for column in candidate_columns:
            item = QListWidgetItem(series.table.columns[column].name, self.column_list)
            if checked_columns is not None:
                item.setCheckState(CHECKED if column in checked_columns else UNCHECKED)
        self.column_list.setCurrentRow(0)
        self.column_list.itemChanged.connect(self._update_split_button)
        prompt_label = make_label(prompt, wrap=True)
        layout = pack_layout(QVBoxLayout(self), prompt_label, self.column_list, spacing=10)
        layout.setContentsMargins(16, 14, 16, 14)
        self.replicate_box = QSpinBox(self, minimum=1, maximum=len(candidate_columns))
        self.replicate_box.setPrefix("Replicate columns in each series: ")
        self.replicate_box.setVisible(self._is_checkable)
        set_widget_name(self.replicate_box, "replicate_count")
        layout.addWidget(self.replicate_box)
        layout.addLayout(self._create_buttons())
        metrics = self.fontMetrics()
        self.resize(metrics.horizontalAdvance("0" * 56), 22 * metrics.height())

    def accept(self) -> None:
        super().accept()
        self.columnsChosen.emit(self._get_chosen_columns())

    def _create_buttons(self) -> QHBoxLayout:
        self._split_button = QPushButton("Split")
        self._split_button.setProperty("role", "primary")
        self._split_button.setDefault(True)
        self._split_button.clicked.connect(self.accept)
        cancel_button = QPushButton("Cancel", autoDefault=False)
        cancel_button.clicked.connect(self.reject)
        row = pack_layout(QHBoxLayout(), cancel_button, self._split_button)
        row.insertStretch(0)
        if self._is_checkable:
            row.insertWidget(0, make_link_button("tick_all", "All or none", "", self._toggle_all))
        return row

    def _get_chosen_columns(self) -> list[int]:
        if not self._is_checkable:
            return [self._candidate_columns[self.column_list.currentRow()]]
        return [
            column
            for row, column in enumerate(self._candidate_columns)
            if self.column_list.item(row).checkState() == CHECKED
        ]

    def _update_split_button(self) -> None:
        self._split_button.setEnabled(bool(self._get_chosen_columns()))

    def _toggle_all(self) -> None:
        row_count = self.column_list.count()
        state = UNCHECKED if len(self._get_chosen_columns()) == row_count else CHECKED
        with QSignalBlocker(self.column_list):
            for row in range(row_count):
                self.column_list.item(row).setCheckState(state)
        self._update_split_button()


def install_series_overlay(context: WindowContext) -> None:
    """Draw the unselected series on the fit plot, and include them in its initial range."""
    session, plot = context.session, context.canvas.fit_plot
    SeriesOverlayLayer(plot)
    ReplicateMeanLayer(plot)
    TemplateController(context)
    if has_multiple_series(session) and session.document.view.zoom is None:
        plot.fit_to_view()


def _open_directory(context: WindowContext) -> None:
    parent, start_directory = context.main_window, str(get_last_directory())
    if directory := QFileDialog.getExistingDirectory(parent, "Open a folder", start_directory):
        get_feature(context, FileController).open_paths(Path(directory))


def _add_files(context: WindowContext) -> None:
    start_directory = str(get_last_directory())
    paths, _ = QFileDialog.getOpenFileNames(context.main_window, "Add series", start_directory)
    if paths:
        get_feature(context, FileController).add_series_from_files(*map(Path, paths))


def _open_y_columns_dialog(context: WindowContext) -> None:
    series = context.session.series
    candidates = series_list.list_y_columns(series)
    error_columns = series.sigma, series.sigma_x, series.weight
    dialog = SplitColumnsDialog(
        context.main_window,
        "Split by y columns",
        "The checked columns become series against the same x, or replicates of one.",
        series,
        candidates,
        checked_columns=[column for column in candidates if column not in error_columns],
    )
    dialog.replicate_box.setValue(
        guess_replicate_count([series.table.names[i] for i in candidates])
    )
    splitter = partial(_split_by_replicate_count, series, dialog.replicate_box)
    dialog.columnsChosen.connect(partial(_split_current_series, context, splitter))
    dialog.open()


def _split_by_replicate_count(series: Series, box: QSpinBox, columns: list[int]) -> list[Series]:
    return series_list.split_by_count(series, columns, box.value())


def _open_group_column_dialog(context: WindowContext) -> None:
    series = context.session.series
    columns, axis_columns = series.table.columns, (*series.x, series.y)

    def rank_column(index: int) -> tuple[bool, ...]:
        """List the likely choices first: with repeated entries, text, and neither x nor y."""
        has_groups = (
            len(list_distinct_values(columns[index], min(len(series) // 2, MAX_LIKELY_GROUPS))) > 1
        )
        return not has_groups, columns[index].labels is None, index in axis_columns

    candidates = sorted(range(len(columns)), key=rank_column)
    title = "Split by a grouping column"
    prompt = "The rows with the same entry in this column become a series."
    dialog = SplitColumnsDialog(context.main_window, title, prompt, series, candidates)
    splitter = partial(_split_by_group_column, series, context.session.document.options.model)
    dialog.columnsChosen.connect(partial(_split_current_series, context, splitter))
    dialog.open()


def _split_by_group_column(series: Series, model: str, columns: list[int]) -> list[Series]:
    (column,) = columns
    return series_list.split_by_group(series_list.reassign_axes(series, column, model), column)


def _split_current_series(
    context: WindowContext, splitter: SeriesSplitter, columns: list[int]
) -> None:
    def split(document: Document) -> Document:
        return series_list.replace_current_series(document, splitter(columns))

    _apply_transform("split into series", split, context)


def _apply_transform(undo_label: str, transform: DocumentTransform, context: WindowContext) -> None:
    session = context.session
    try:
        session.edit(undo_label, transform(session.document))
    except FitError as error:
        session.errorMessage.emit(str(error))


def _select_adjacent_series(offset: int, context: WindowContext) -> None:
    document = context.session.document
    select_series(context.session, (document.index + offset) % len(document.series))


def _can_split_by_columns(session: Session) -> bool:
    return len(series_list.list_y_columns(session.series)) > 1


def _can_split_by_group(session: Session) -> bool:
    return len(session.series.table.columns) > 2 and len(session.series) > 1


def _make_selection_command(direction: str, offset: int, shortcut: str) -> Command:
    return Command(
        f"{direction}_series",
        MENU,
        f"{direction.capitalize()} series",
        f"Select the {direction} series",
        partial(_select_adjacent_series, offset),
        shortcuts=shortcut,
        starts_group=offset > 0,
        is_enabled=has_multiple_series,
    )


def _make_transform_command(
    name: str, text: str, tooltip: str, transform: DocumentTransform, starts_group: bool = False
) -> Command:
    """Create a command that edits a document with several series."""
    run = partial(_apply_transform, text.lower(), transform)
    return Command(
        name, MENU, text, tooltip, run, starts_group=starts_group, is_enabled=has_multiple_series
    )


def _make_replicates_command(key: str, text: str) -> Command:
    return Command(
        f"replicates_{key}",
        f"{MENU}/Show replicates as",
        text,
        "Only the picture changes. The fit uses every replicate.",
        partial(_apply_transform, "show replicates", lambda each: each.with_view(replicates=key)),
        is_enabled=lambda session: has_replicates(session.series),
        is_checked=lambda session: session.document.view.replicates == key,
    )


COMMANDS = (
    Command("open_folder", MENU, "Open a folder…", "Make a series of each file", _open_directory),
    Command("add_series", MENU, "Add files…", "Add a series for each file", _add_files),
    Command(
        "split_columns",
        MENU,
        "Split by y columns…",
        "Make a series of each column",
        _open_y_columns_dialog,
        is_enabled=_can_split_by_columns,
    ),
    Command(
        "split_groups",
        MENU,
        "Split by a grouping column…",
        "Make a series of each label in a column",
        _open_group_column_dialog,
        is_enabled=_can_split_by_group,
    ),
    Command(
        "normalize",
        MENU,
        "Normalize…",
        "Show y in percent, between two controls",
        lambda context: NormalizeDialog(context.main_window, context.session).open(),
        starts_group=True,
        is_enabled=lambda session: session.document.has_points,
    ),
    *(_make_replicates_command(key, text) for key, text in REPLICATE_DISPLAYS.items()),
    Command(
        "apply_template",
        MENU,
        "Apply to another file…",
        "Repeat this whole analysis on new data",
        lambda context: get_feature(context, TemplateController).show_file_dialog(),
        is_enabled=lambda session: session.document.has_points and not session.is_temporary,
    ),
    _make_selection_command("next", 1, "Ctrl+Down"),
    _make_selection_command("previous", -1, "Ctrl+Up"),
    _make_transform_command(
        "show_all_series",
        "Show all series",
        "Draw every series",
        partial(series_list.set_all_visible, visible=True),
    ),
    _make_transform_command(
        "hide_other_series",
        "Show only the selected",
        "Draw a series only while it is selected",
        partial(series_list.set_all_visible, visible=False),
    ),
    _make_transform_command(
        "same_columns",
        "Use these columns for all",
        "Give every series the x, y and errors of the selected one",
        series_list.apply_current_columns,
        starts_group=True,
    ),
    _make_transform_command(
        "remove_series",
        "Remove this series",
        "Take the selected series out of the document",
        partial(series_list.replace_current_series, parts=()),
    ),
)
