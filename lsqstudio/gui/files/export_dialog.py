"""The export dialog. It is modeless, and its preview follows the edits in the window."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QSize, Qt, QTimer, Signal
from PySide6.QtGui import QGuiApplication, QHideEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import (
    QDialog,
    QGridLayout,
    QHBoxLayout,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.document.storage import check_export_target
from lsqstudio.errors import FitError
from lsqstudio.export import ExportOptions
from lsqstudio.export.formats import ALL_SERIES_FORMATS, CODE, TABLES, ExportFormat, write_export
from lsqstudio.export.plot_spec import choose_y_title
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.files.export_options import (
    ExportFormatList,
    ExportOptionsForm,
    ExportPreferences,
)
from lsqstudio.gui.files.export_preview import (
    ClipboardContent,
    ExportPreview,
    PreviewContent,
    can_copy,
    render_clipboard_content,
    render_preview,
    to_mime_data,
)
from lsqstudio.gui.files.export_source import prepare_export_context
from lsqstudio.gui.files.figure_style_link import FigureStyleLink, list_inapplicable_fields
from lsqstudio.gui.files.window_state import get_last_directory, make_save_dialog
from lsqstudio.gui.files.write_jobs import EXPORT_JOB
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.widgets.controls import make_label, pack_layout
from lsqstudio.gui.widgets.status_bar import DelayedProgressBar
from lsqstudio.gui.worker import Task

PREVIEW_JOB = "export preview"
PREVIEW_DEBOUNCE_MS = 120
DIALOG_SIZE = QSize(1160, 660)
OPTIONS_COLUMN_DIGITS = 37
SINGLE_PREDICTOR_FIELDS = {"band", "grid_from", "grid_to", "grid_points", "grid_log"}

ExportRequest = tuple[ExportFormat, ExportOptions]


def open_export_dialog(context: WindowContext) -> None:
    dialog = context.main_window.findChild(ExportDialog) or ExportDialog(context)
    dialog.show()
    dialog.raise_()
    dialog.activateWindow()


class ExportDialog(QDialog):
    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._context, self._session = context, context.session
        self._preferences = ExportPreferences.load()
        self.format_list = ExportFormatList(self._preferences.format)
        self.preview = ExportPreview()
        self.form = ExportOptionsForm(self._preferences.options)
        FigureStyleLink(self._session, self.form, self._preferences)
        self.button_bar = ExportButtonBar(context, self._preferences)
        self._title_label = make_label("", "heading")
        self._description_label = make_label("", "muted", wrap=True)
        self._caption_label = make_label("", "muted")
        self._debounce_timer = QTimer(self, singleShot=True, interval=PREVIEW_DEBOUNCE_MS)
        self._previewed_inputs: object = None
        self.setWindowTitle("Export")
        self.setObjectName("export_dialog")
        self._build_layout()
        self._connect_signals()
        self.resize(DIALOG_SIZE.boundedTo(context.main_window.screen().availableSize() * 0.94))

    @property
    def is_preview_current(self) -> bool:
        """Whether the preview shows the latest options and the latest edit."""
        return not (self._debounce_timer.isActive() or self._session.worker.is_busy(PREVIEW_JOB))

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self.format_list.setFocus()
        self._invalidate_preview()

    def hideEvent(self, event: QHideEvent) -> None:
        super().hideEvent(event)
        self._debounce_timer.stop()
        self._session.worker.cancel(PREVIEW_JOB)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if self.preview.currentWidget() is self.preview.image_view:
            self._invalidate_preview()

    def _build_layout(self) -> None:
        """Parents come before their children, as each reparenting restyles all descendants."""
        options_column = QWidget(self)
        width = self.fontMetrics().horizontalAdvance("0" * OPTIONS_COLUMN_DIGITS)
        options_column.setFixedWidth(width)
        labels = self._title_label, self._description_label
        options_layout = pack_layout(QVBoxLayout(options_column), *labels)
        options_layout.addSpacing(6)
        scroll_area = QScrollArea(widgetResizable=True)
        scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroll_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        options_layout.addWidget(scroll_area, 1)
        scroll_area.setWidget(self.form)
        grid = QGridLayout(self)
        grid.setContentsMargins(12, 14, 16, 12)
        grid.setHorizontalSpacing(16)
        grid.addWidget(self.format_list, 0, 0, 3, 1)
        grid.addWidget(self.preview, 0, 1)
        grid.addWidget(self._caption_label, 1, 1)
        grid.addWidget(options_column, 0, 2, 2, 1)
        grid.addWidget(self.button_bar, 2, 1, 1, 2)
        grid.setRowStretch(0, 1)

    def _connect_signals(self) -> None:
        self._debounce_timer.timeout.connect(self._request_preview)
        self.button_bar.closeRequested.connect(self.close)
        self._session.closed.connect(self.close)
        get_feature(self._context, SurfacePanel).scene.changed.connect(self._on_surface_changed)
        for signal in (
            self.format_list.currentRowChanged,
            self.form.changed,
            self._session.documentChanged,
            self._session.fitChanged,
            self._context.canvas.fit_plot.view_box.sigRangeChanged,
        ):
            signal.connect(self._invalidate_preview)

    def _on_surface_changed(self) -> None:
        if self._is_surface_selected():
            self._invalidate_preview()

    def _is_surface_selected(self) -> bool:
        has_plot_option = "plot" in self.format_list.current_format.option_names
        return has_plot_option and self.form.get_value("plot") == "surface"

    def _get_applicable_fields(self) -> set[str]:
        """Return the names of the options that affect the selected format for this fit."""
        fields = set(self.format_list.current_format.option_names)
        if len(self._session.series.x) > 1:
            fields -= SINGLE_PREDICTOR_FIELDS
        if "legend" in fields:
            fields -= list_inapplicable_fields(
                self._session, self.form, self._is_surface_selected()
            )
        return fields

    def _get_placeholders(self, options: ExportOptions) -> dict[str, str]:
        series, fit = self._session.series, self._session.fit
        width, height = options.size
        texts = {"width": f"{width:.3g}", "height": f"{height:.3g}"}
        texts |= {"dpi": str(options.dpi), "grid_points": str(options.grid_points)}
        texts |= {"font_size": f"{options.font_points:.3g} pt", "font": "Such as Arial"}
        texts["box_parameters"] = "Names for the box, or all"
        texts |= dict.fromkeys(("x_min", "x_max", "y_min", "y_max"), "As in the window")
        if not self._is_surface_selected():
            texts["y_label"] = choose_y_title(self._session.document)
            texts["x_label"] = series.x_names[0] if len(series.x) < 2 else ""
        if fit and fit.data.predictor_count == 1:
            texts["grid_from"], texts["grid_to"] = (f"{limit:.12g}" for limit in fit.data.x_range)
        return texts

    def _invalidate_preview(self) -> None:
        """Validate the form now, and request a preview once the input has paused."""
        if not self.isVisible():
            return
        export_format, fields = self.format_list.current_format, self._get_applicable_fields()
        self._session.worker.cancel(PREVIEW_JOB)
        self._title_label.setText(export_format.title)
        description = export_format.description
        if len(self._session.document.series) > 1 and export_format.name not in ALL_SERIES_FORMATS:
            description += f" For the selected series, {self._session.series.title}."
        self._description_label.setText(description)
        try:
            options = self.form.get_options(fields)
        except FitError as error:
            self.form.show_fields(fields, self._get_placeholders(ExportOptions()))
            self._debounce_timer.stop()
            self._show_error(str(error))
            return
        self.form.show_fields(fields, self._get_placeholders(options))
        # Copy and Save fit the latest edit themselves, so they need not wait for the preview.
        self.button_bar.set_request((export_format, options) if self._session.fit else None)
        # A preview of other options stays, dimmed. One of another fit or format would mislead.
        if self._get_preview_inputs() != self._previewed_inputs:
            self.preview.show_message("Updating the preview…")
            self._caption_label.clear()
        self.preview.setEnabled(False)
        self._debounce_timer.start()

    def _get_preview_inputs(self) -> object:
        document = self._session.document
        fit_inputs = document.series, document.index, document.options, document.shared
        return self.format_list.current_format.name, fit_inputs

    def _request_preview(self) -> None:
        if not self._session.is_current:
            return  # `fitChanged` will invalidate the preview again.
        export_format = self.format_list.current_format
        options = self.form.get_options(self._get_applicable_fields())
        build_export_context = prepare_export_context(self._context)
        pixel_size = self.preview.size() * self.devicePixelRatioF()
        self._preferences.save(export_format.name, options)
        self._session.worker.submit(
            PREVIEW_JOB,
            lambda: render_preview(build_export_context(), export_format, options, pixel_size),
            self._show_preview,
            on_error=self._show_error,
            defer_during_drag=True,
        )

    def _show_preview(self, content: PreviewContent) -> None:
        self._previewed_inputs = self._get_preview_inputs()
        self.preview.show_content(content)
        self.preview.setEnabled(True)
        self._caption_label.setText(content.caption)

    def _show_error(self, message: str) -> None:
        self.preview.show_message(message)
        self.preview.setEnabled(True)
        self._caption_label.clear()
        self.button_bar.set_request(None)


class ExportButtonBar(QWidget):
    """The bottom row of the dialog, which copies or saves on the worker and shows the progress."""

    closeRequested = Signal()

    def __init__(self, context: WindowContext, preferences: ExportPreferences) -> None:
        super().__init__()
        self._context, self._session, self._preferences = context, context.session, preferences
        self._request: ExportRequest | None = None
        self.message_label = make_label("", "muted", wrap=True)
        self._progress_bar = DelayedProgressBar(width=140)
        self._progress_bar.delayElapsed.connect(self._update_controls)
        self.cancel_button = _make_button("Stop", self._cancel_export)
        self.copy_button = _make_button("&Copy", self._copy_to_clipboard)
        self.save_button = _make_button("&Save…", self._prompt_for_path)
        self.save_button.setProperty("role", "primary")
        close_button = _make_button("Close", self.closeRequested.emit)
        buttons = self.cancel_button, close_button, self.copy_button, self.save_button
        widgets = self.message_label, self._progress_bar, *buttons
        pack_layout(QHBoxLayout(self), *widgets, spacing=8).setStretch(0, 1)
        self._update_controls()

    def set_request(self, request: ExportRequest | None) -> None:
        """Set what Copy and Save export. None disables them."""
        self._request = request
        self._update_controls()

    def save_to(self, path: str) -> None:
        if not self._request:
            return
        export_format, options = self._request
        build_export_context = prepare_export_context(self._context)
        source_series = self._session.user_document.series
        self._preferences.directory = str(Path(path).parent)
        self._preferences.save(export_format.name, options)

        def write_file() -> None:
            check_export_target(path, source_series)
            write_export(build_export_context(), path, export_format.name, options)

        self._start_export("Saving", write_file, f"Saved {Path(path).name}.")

    def _prompt_for_path(self) -> None:
        assert self._request
        export_format, _ = self._request
        directory = Path(self._preferences.directory or get_last_directory())
        path = directory / suggest_file_name(export_format, self._session.series.table.source)
        patterns = " ".join(f"*{suffix}" for suffix in export_format.suffixes)
        name_filter = f"{export_format.title} ({patterns})"
        dialog = make_save_dialog(self, "Export", path, name_filter, export_format.suffixes[0])
        dialog.fileSelected.connect(self.save_to)
        dialog.open()

    def _copy_to_clipboard(self) -> None:
        assert self._request
        export_format, options = self._request
        build_export_context = prepare_export_context(self._context)
        self._start_export(
            "Copying",
            lambda: render_clipboard_content(build_export_context(), export_format, options),
            "Copied as cells for a spreadsheet." if export_format.build_sheets else "Copied.",
        )

    def _start_export(self, title: str, task: Task, success_message: str) -> None:
        self._progress_bar.restart()
        self._session.worker.submit(
            EXPORT_JOB,
            task,
            partial(self._on_export_finished, success_message),
            on_error=self._on_export_failed,
            on_progress=self._progress_bar.set_fraction,
        )
        self._show_message(f"{title}…")

    def _on_export_finished(self, message: str, content: ClipboardContent | None) -> None:
        if content:
            QGuiApplication.clipboard().setMimeData(to_mime_data(content))
        self._session.statusMessage.emit(message)
        self._show_message(message)

    def _on_export_failed(self, message: str) -> None:
        if not self.isVisible():
            self._session.errorMessage.emit(message)
        self._show_message(message, is_error=True)

    def _cancel_export(self) -> None:
        self._session.worker.cancel(EXPORT_JOB)
        self._show_message("Stopped.")

    def _show_message(self, text: str, is_error: bool = False) -> None:
        self.message_label.setText(text)
        self.message_label.setProperty("role", "problem" if is_error else "muted")
        self.message_label.setStyleSheet("padding: 0 8px" if is_error else "padding: 0")
        self._update_controls()

    def _update_controls(self) -> None:
        is_busy = self._session.worker.is_busy(EXPORT_JOB)
        for widget in (self._progress_bar, self.cancel_button):
            widget.setVisible(is_busy and self._progress_bar.is_delay_elapsed)
        is_copyable = self._request is None or can_copy(self._request[0])
        self.save_button.setEnabled(bool(self._request) and not is_busy)
        self.copy_button.setEnabled(self.save_button.isEnabled() and is_copyable)
        tooltip = "" if is_copyable else "Save the workbook, or copy one of its tables."
        self.copy_button.setToolTip(tooltip)


def _make_button(text: str, on_click: Callable[[], object]) -> QPushButton:
    button = QPushButton(text, autoDefault=False)
    button.setMinimumWidth(button.fontMetrics().horizontalAdvance("0" * 11))
    button.clicked.connect(on_click)
    return button


def suggest_file_name(export_format: ExportFormat, source_name: str) -> str:
    """Derive a default file name, which never equals the data file's `source_name`."""
    suffix = export_format.suffixes[0]
    if export_format.group == CODE and export_format.name not in ("latex", "script", "spreadsheet"):
        return f"model{suffix}"
    stem = re.sub(r"\W+", "-", Path(source_name).stem).strip("-")
    is_single_table = export_format.group == TABLES and not export_format.is_binary
    content_name = export_format.title.split()[0].lower() if is_single_table else "fit"
    return "-".join(filter(None, [stem, content_name])) + suffix
