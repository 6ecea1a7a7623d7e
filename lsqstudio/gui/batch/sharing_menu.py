"""The menu of the Batch drawer that chooses what to test, and the reference for ratios."""

from dataclasses import replace

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QWidget

from lsqstudio.analysis.sharing import PARALLELISM
from lsqstudio.document.batch_design import list_parameter_names
from lsqstudio.gui.batch.series import BatchFitter
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import escape_mnemonics

MAX_LISTED_REFERENCES = 40


class SharingTestMenu(QMenu):
    """The data of each action is a parameter's name, or in the submenu a series' title."""

    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self._session, self._reference_menu = session, QMenu("Ratios to", self)
        self.aboutToShow.connect(self.populate)
        self.triggered.connect(self._apply_choice)

    def populate(self) -> None:
        document, batch = self._session.document, BatchFitter.get_for_session(self._session).batch
        self.clear()
        fixed = (*document.options.fix, document.constant)
        for name in (name for name in list_parameter_names(document) if name not in fixed):
            _add_choice(self, f"Does {name} differ?", name, name in document.tests)
        if PARALLELISM in document.tests or (batch and batch.potency_parameter):
            _add_choice(
                self, "Are the curves parallel?", PARALLELISM, PARALLELISM in document.tests
            )
        self.addSeparator()
        self.addMenu(self._reference_menu)
        self._reference_menu.clear()
        self._reference_menu.setEnabled(bool(set(document.tests) - {PARALLELISM}))
        _add_choice(self._reference_menu, "None", "", not document.reference)
        listed = (*document.series[:MAX_LISTED_REFERENCES], document.current)
        for title in dict.fromkeys(series.title for series in listed if not series.is_control):
            _add_choice(self._reference_menu, title, title, title == document.reference)

    def _apply_choice(self, action: QAction) -> None:
        document, name = self._session.document, action.data()
        if action.parent() is self._reference_menu:
            self._session.edit("choose the reference", replace(document, reference=name))
            return
        tests = tuple(each for each in document.tests if each != name)
        tests += (name,) * action.isChecked()
        self._session.edit("change the tests", replace(document, tests=tests))


def _add_choice(menu: QMenu, text: str, key: str, is_checked: bool) -> None:
    action = menu.addAction(escape_mnemonics(text))
    action.setData(key)
    action.setCheckable(True)
    action.setChecked(is_checked)
