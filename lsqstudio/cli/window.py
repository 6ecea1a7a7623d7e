"""The default command, which opens the window, and the commands for its lessons."""

import builtins
import gc
import os
import sys
from importlib import import_module

import click

from lsqstudio.errors import FitError

_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


@click.command()
@click.argument("file", required=False)
@click.option("--lesson", "lesson_name", metavar="NAME", help="Open a lesson, by name or path.")
def window(file: str | None, lesson_name: str | None) -> None:
    """Open the window on FILE: a table, a picture or a .lsq document. This is the default."""
    if file is not None and lesson_name is not None:
        raise FitError("A lesson has its own data, so give either FILE or --lesson.")
    lesson = None
    if lesson_name is not None:
        from lsqstudio.document.lessons import read_lesson

        lesson = read_lesson(lesson_name)
    if sys.platform == "linux" and not any(map(os.environ.get, _DISPLAY_VARIABLES)):
        # Qt would abort with a misleading message about plugins.
        raise FitError("There is no display to open the window on. `lsqstudio fit` needs none.")
    prepare_fast_imports()
    from lsqstudio.gui.application import run_application

    run_application(file, lesson)


def prepare_fast_imports() -> None:
    """Switch off two costs of importing, in a process that only runs the window.

    Importing creates no garbage, and the window collects from a timer. PySide6 reads the source of
    every later import to look for `from __feature__ import`, which no module here uses.
    """
    gc.disable()
    import_module("PySide6.QtCore")
    vars(builtins)["__import__"] = getattr(builtins, "__orig_import__", builtins.__import__)


@click.command()
def lessons() -> None:
    """List the lessons, one per line. `lsqstudio --lesson NAME` opens one."""
    from lsqstudio.document.lessons import list_lessons

    available = list_lessons()
    name_width = max(len(lesson.name) for lesson in available)
    for lesson in available:
        click.echo(f"{lesson.name:{name_width}}  {lesson.title}: {lesson.description}")


@click.command()
@click.argument("lesson_name", metavar="LESSON")
@click.argument("output", metavar="FILE.pdf")
def handout(lesson_name: str, output: str) -> None:
    """Write LESSON, a name or a path, as a PDF with a picture of each step."""
    from lsqstudio.document.lessons import read_lesson

    if not output.lower().endswith(".pdf"):
        raise FitError(f"A handout is a PDF, so its name must end in .pdf, unlike {output}.")
    lesson = read_lesson(lesson_name)
    if (
        sys.platform == "linux"
    ):  # Elsewhere the native platform needs no display, and has the fonts.
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        os.environ.setdefault("QT_LOGGING_RULES", "default.warning=false")
    os.environ.setdefault("QT_SCALE_FACTOR", "2")
    from lsqstudio.gui.application import write_handout

    write_handout(lesson, output)
