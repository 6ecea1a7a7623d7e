"""Builds the formula parser in the background, so that the first formula causes no stall."""

from functools import partial

from PySide6.QtCore import QObject, Qt

from lsqstudio import formula
from lsqstudio.gui.context import WindowContext


class ParserPreloader(QObject):
    """Waits for the first fit to be shown, so as not to delay it."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._worker = context.session.worker
        context.session.fitShown.connect(self._submit, Qt.ConnectionType.SingleShotConnection)

    def _submit(self) -> None:
        task = partial(formula.parse, "a*x")
        self._worker.submit(ParserPreloader, task, lambda _: None, defer_during_drag=True)
