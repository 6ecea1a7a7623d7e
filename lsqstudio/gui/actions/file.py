"""The File menu: opening, reloading, saving, exporting and closing."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QGuiApplication, QKeySequence

from lsqstudio.document import Document
from lsqstudio.document.examples import EXAMPLES, Example
from lsqstudio.document.figure_style import FigureStyle
from lsqstudio.errors import FitError
from lsqstudio.export import ExportContext
from lsqstudio.gui.actions.command import Command
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.files.controller import FileController
from lsqstudio.gui.files.export_source import prepare_export_context
from lsqstudio.gui.files.file_watcher import can_reload, is_following
from lsqstudio.gui.session import Session

COPY_JOB = "copying"


def _get_files(context: WindowContext) -> FileController:
    return get_feature(context, FileController)


def _make_example_command(example: Example) -> Command:
    def open_example(context: WindowContext) -> None:
        _get_files(context).replace_document(f"open {example.title}", example.build_document())

    name = f"example_{example.name}"
    return Command(name, "File/Examples", example.title, example.description, open_example)


def _prompt_recovery(context: WindowContext) -> None:
    if not _get_files(context).autosaver.prompt_recovery():
        context.session.statusMessage.emit("There is no unsaved work to recover.")


def _has_result(session: Session) -> bool:
    return session.fit is not None and not session.is_stale


def _open_export_dialog(context: WindowContext) -> None:
    # The export modules are imported on first use, to keep them out of start-up.
    from lsqstudio.gui.files.export_dialog import open_export_dialog

    open_export_dialog(context)


def _copy_text(
    render_text: Callable[[ExportContext], str], success_message: str, context: WindowContext
) -> None:
    """Run `render_text` on the worker, and put its result on the clipboard."""
    session, build_export_context = (
        context.session,
        prepare_export_context(context, selected_only=True),
    )

    def on_result(text: str) -> None:
        QGuiApplication.clipboard().setText(text)
        session.statusMessage.emit(success_message)

    session.run_task(COPY_JOB, "Copying", lambda: render_text(build_export_context()), on_result)


def _render_coefficients(export_context: ExportContext) -> str:
    from lsqstudio.export.formats import render_export
    from lsqstudio.gui.files.export_options import ExportPreferences

    return str(render_export(export_context, "tsv", ExportPreferences.load().options))


def _render_equation(export_context: ExportContext) -> str:
    if export_context.result.equation is None:
        raise FitError("This curve has no equation to copy.")
    return export_context.result.equation


def _render_quote(export_context: ExportContext) -> str:
    from lsqstudio.export.quoting import render_quote

    return render_quote(export_context, FigureStyle()).rstrip()


def _render_named_equation(export_context: ExportContext) -> str:
    from lsqstudio.export.quoting import format_equation

    _render_equation(export_context)  # This raises an error if there is none.
    return format_equation(export_context.result, FigureStyle(column_names=True))


FILE_COMMANDS = (
    Command(
        "new",
        "File",
        "New",
        "Start again with an empty canvas",
        lambda context: _get_files(context).replace_document("new canvas", Document()),
        shortcuts=QKeySequence.StandardKey.New,
    ),
    Command(
        "open",
        "File",
        "Open…",
        "Open a data file or a saved document",
        lambda context: _get_files(context).show_open_dialog(),
        "open",
        QKeySequence.StandardKey.Open,
    ),
    Command(
        "paste",
        "File",
        "Paste",
        "Fit the cells on the clipboard, or digitize its picture",
        lambda context: _get_files(context).open_mime_data(QGuiApplication.clipboard().mimeData()),
        "paste",
        QKeySequence.StandardKey.Paste,
    ),
    Command(
        "digitize",
        "File",
        "Digitize an image…",
        "Read points off a picture of a plot",
        lambda context: _get_files(context).show_picture_dialog(),
    ),
    *map(_make_example_command, EXAMPLES),
    Command(
        "import_options",
        "File",
        "Import options…",
        "See the raw text beside the table, and change how it is read",
        lambda context: _get_files(context).show_import_options(),
        shortcuts="Ctrl+I",
        starts_group=True,
        is_enabled=lambda session: session.series.is_measured and not session.is_temporary,
    ),
    Command(
        "reload",
        "File",
        "Reload",
        "Read the data file again. Settings, exclusions and edits stay",
        lambda context: _get_files(context).watcher.reload(),
        shortcuts="Ctrl+R",
        is_enabled=can_reload,
    ),
    Command(
        "follow",
        "File",
        "Follow file",
        "Reload whenever the data file changes",
        lambda context: _get_files(context).watcher.set_following(
            not is_following(context.session)
        ),
        is_enabled=can_reload,
        is_checked=is_following,
    ),
    Command(
        "save",
        "File",
        "Save",
        "Save the data, the settings and the view as a document",
        lambda context: _get_files(context).saver.save(),
        "save",
        QKeySequence.StandardKey.Save,
        starts_group=True,
    ),
    Command(
        "save_as",
        "File",
        "Save as…",
        "Save the document under another name",
        lambda context: _get_files(context).saver.save_as(),
        shortcuts="Ctrl+Shift+S",
    ),
    Command(
        "recover",
        "File",
        "Recover unsaved work",
        "Bring back what a window held when it crashed",
        _prompt_recovery,
    ),
    Command(
        "export",
        "File",
        "Export…",
        "Copy or save code, tables, figures or a report",
        _open_export_dialog,
        "export",
        "Ctrl+E",
        starts_group=True,
        is_enabled=_has_result,
    ),
    Command(
        "copy_coefficients",
        "File",
        "Copy coefficients",
        "Copy them with every digit, as cells for a spreadsheet",
        partial(
            _copy_text,
            _render_coefficients,
            "Copied the coefficients. Paste them into a spreadsheet.",
        ),
        shortcuts=QKeySequence.StandardKey.Copy,
        is_enabled=_has_result,
    ),
    Command(
        "copy_equation",
        "File",
        "Copy equation",
        "Copy it with every digit",
        partial(_copy_text, _render_equation, "Copied the equation."),
        shortcuts="Ctrl+Shift+C",
        is_enabled=_has_result,
    ),
    Command(
        "copy_named_equation",
        "File",
        "Copy equation with column names",
        "Copy it rounded for reading, with the columns' names in place of x and y",
        partial(_copy_text, _render_named_equation, "Copied the equation."),
        is_enabled=_has_result,
    ),
    Command(
        "copy_quote",
        "File",
        "Copy results to quote",
        "Copy each value with its standard error and unit, such as slope = 4.008 ± 0.024 s²/m",
        partial(_copy_text, _render_quote, "Copied each value ± its standard error."),
        is_enabled=_has_result,
    ),
)
CLOSE_COMMAND = Command(
    "close",
    "File",
    "Close window",
    "Close this window",
    lambda context: _get_files(context).confirm_and_close(),
    shortcuts="Ctrl+W Ctrl+Q",
    starts_group=True,
)
