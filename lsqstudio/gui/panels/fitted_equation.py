"""The fitted equation, with its coefficients rounded for display."""

from typing import NamedTuple

from PySide6.QtCore import Qt

from lsqstudio.api import Fit
from lsqstudio.export.summary import compute_rounding_precisions
from lsqstudio.formatting import round_to_error, split_exponent
from lsqstudio.formula import Name, Node, Number, get_name_set, split_terms, substitute, sum_terms
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.equation import EquationView
from lsqstudio.gui.widgets.priority_stack import HeightStep, Priority

MAX_LINEAR_PARAMETERS, MAX_NONLINEAR_PARAMETERS = 16, 7
"""With more parameters the equation is omitted, since the table is easier to read."""
MAX_ROUNDING_ERROR = 0.01
"""The rounded equation may deviate from the fitted curve by this fraction of the range of y."""


class EquationTemplate(NamedTuple):
    """A formula and the precision of each coefficient, which a drag of a point reuses."""

    key: object
    tree: Node | None
    """None if there is no formula, or it is too long."""
    precisions: dict[str, float | None]


class FittedEquationView(EquationView):
    """A short column omits it."""

    def __init__(self, session: Session) -> None:
        super().__init__("equation", "y")
        self._session = session
        self._template = EquationTemplate(None, None, {})
        self._shown_values: dict[str, float] | None = None
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setToolTip("Rounded for reading. Export gives every digit.")
        session.fitChanged.connect(self._show_fit)
        session.draggingChanged.connect(self._show_fit)
        self._show_fit()

    def list_height_steps(self, width: int) -> list[HeightStep]:
        height = self.heightForWidth(width)
        return [HeightStep(Priority.REQUIRED, 0), HeightStep(Priority.EQUATION, height)]

    def _show_fit(self) -> None:
        session, parent = self._session, self.parentWidget()
        self.is_animating = session.is_dragging
        is_concealed = self.is_animating and parent is not None and not parent.isVisible()
        if is_concealed or not (fit := session.fit):
            return
        errors = fit.fast_uncertainty.stderr
        magnitudes = {
            name: split_exponent(f"{error or 0:.1e}")[1] for name, error in errors.items()
        }
        key = session.snapshot.document.options, magnitudes, fit.center
        if not (self.is_animating and key == self._template.key):
            self._template, self._shown_values = _build_template(fit, key), None
        _, tree, precisions = self._template
        values = {name: round_to_error(fit.params[name], precisions[name]) for name in precisions}
        if values == (previous := self._shown_values):
            return
        self._shown_values = values
        rounded_tree = None if tree is None else _substitute_values(fit, tree, values)
        if previous and rounded_tree is not None:
            pairs = zip(previous.values(), values.values(), strict=True)
            if self.show_changed_numbers(rounded_tree, [(a, b) for a, b in pairs if a != b]):
                return
        self.show_tree(rounded_tree, _choose_font_scale(fit))


def _build_template(fit: Fit, key: object) -> EquationTemplate:
    curve = fit.solution.curve
    max_count = MAX_LINEAR_PARAMETERS if curve.is_linear else MAX_NONLINEAR_PARAMETERS
    # A formula has a code for each level of a category, where the table has its name.
    tree = None if fit.data.response_names or fit.data.categories else curve.build_tree()
    if len(fit.params) > max_count or tree is None:
        return EquationTemplate(key, None, {})
    precisions = compute_rounding_precisions(fit, fit.fast_uncertainty.stderr, MAX_ROUNDING_ERROR)
    return EquationTemplate(key, tree, precisions)


def _substitute_values(fit: Fit, tree: Node, values: dict[str, float]) -> Node:
    """Also drop a constant that is exactly 0, and in a linear model any such term."""
    zero_names = {name for name, value in fit.params.items() if value == 0}
    if zero_names:
        is_linear = fit.solution.curve.is_linear
        terms = [
            (sign, term)
            for sign, term in split_terms(tree)
            if not ((is_linear or isinstance(term, Name)) and get_name_set(term) & zero_names)
        ]
        tree = sum_terms(terms) if terms else Number(0.0)
    return substitute(tree, values)


def _choose_font_scale(fit: Fit) -> float:
    """Return a font scale that enlarges short equations."""
    if len(fit.params) <= 3 and fit.solution.curve.is_linear:
        return 1.4
    return 1.15 if len(fit.params) <= 7 else 1
