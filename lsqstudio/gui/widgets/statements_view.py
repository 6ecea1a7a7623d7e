"""The typeset statements of a model, one equation below another."""

from collections.abc import Sequence

from PySide6.QtWidgets import QVBoxLayout, QWidget

from lsqstudio.formula import Node
from lsqstudio.gui.widgets.controls import pack_layout
from lsqstudio.gui.widgets.equation import EquationView

MAX_EQUATIONS = 8
"""More would push the other settings out of view."""


class StatementsView(QWidget):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setObjectName(name)
        self._layout = pack_layout(QVBoxLayout(self), spacing=0)
        self._equations: list[tuple[str, Node]] = []
        self._views: list[EquationView] = []

    def get_text(self) -> str:
        return "\n".join(view.get_text() for view in self._views)

    def show_equations(self, equations: Sequence[tuple[str, Node]]) -> None:
        """Display each left side and tree. With none, the widget is hidden."""
        equations = list(equations[:MAX_EQUATIONS])
        self.setVisible(bool(equations))
        if equations == self._equations:
            return
        for view in self._views:
            view.hide()
            view.deleteLater()
        self._equations, self._views = equations, []
        for left_side, tree in equations:
            self._views.append(view := EquationView("statement", left_side))
            self._layout.addWidget(view)
            view.show_tree(tree, font_scale=1.0)
