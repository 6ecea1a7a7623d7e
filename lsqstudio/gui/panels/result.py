"""The Result panel: the fitted equation, its parameters, alternative minima and fit statistics."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtWidgets import (
    QButtonGroup,
    QHBoxLayout,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.api import Fit
from lsqstudio.document.option_reconciliation import NO_START
from lsqstudio.formatting import use_unicode_minus
from lsqstudio.gui.diagnostics.uncertainty import ErrorMethodBar
from lsqstudio.gui.panels.coefficients import CoefficientTable
from lsqstudio.gui.panels.constraints import format_centered_model
from lsqstudio.gui.panels.findings import FindingsList
from lsqstudio.gui.panels.fit_quality import FitQualityView
from lsqstudio.gui.panels.fitted_equation import FittedEquationView
from lsqstudio.gui.session import Session
from lsqstudio.gui.snapshot import FitSnapshot
from lsqstudio.gui.widgets.controls import make_label, make_link_button, pack_layout
from lsqstudio.gui.widgets.priority_stack import PriorityStack
from lsqstudio.solver import Curve
from lsqstudio.solver.models.smoothers import SMOOTHER_GROUP

MAX_LISTED_MINIMA = 6
RESULT_SPACING = 4


class ResultPanel(PriorityStack):
    """Shows the result widgets, disabled while they are stale, or the error that prevents a fit.

    `button` goes beside the heading, and `extras` go under the coefficients.
    """

    def __init__(self, session: Session, button: QPushButton, extras: Sequence[QWidget]) -> None:
        empty_text = "The fit appears here as soon as there are points."
        self._empty_label = make_label(empty_text, "muted", wrap=True)
        self._error_label = make_label(role="problem", wrap=True)
        self._error_label.setObjectName("problem")
        self.heading, heading_row = make_label("Result", "heading"), QWidget()
        button.setObjectName("result_button")
        pack_layout(QHBoxLayout(heading_row), self.heading, button).insertStretch(1)
        table = CoefficientTable(session)
        self._content = PriorityStack(
            FittedEquationView(session),
            SmootherSummary(session, table),
            table,
            table.editor,
            *extras,
            FitQualityView(session),
            ErrorMethodBar(session),
            AlternativeMinimaList(session),
            FindingsList(session),
            spacing=RESULT_SPACING,
        )
        widgets = heading_row, self._empty_label, self._error_label, self._content
        super().__init__(*widgets, spacing=RESULT_SPACING)
        self._session = session
        self._shown_status: object = None
        session.fitReplaced.connect(self._show_status)
        session.staleChanged.connect(self._show_status)
        self._show_status()

    def _show_status(self) -> None:
        snapshot, is_stale = self._session.snapshot, self._session.is_stale
        is_empty, has_fit = not len(self._session.series), snapshot.fit is not None
        status = is_stale, is_empty, has_fit, snapshot.is_preview, snapshot.error_message
        if status == self._shown_status:
            return
        self._shown_status = status
        progress_text = "provisional" if snapshot.is_preview else "fitting…"
        self.heading.setText(f"Result  ·  {progress_text}" if is_stale else "Result")
        self._empty_label.setVisible(is_empty)
        self._error_label.setText(snapshot.error_message)
        self._error_label.setVisible(bool(snapshot.error_message) and not is_stale)
        self._content.setVisible(has_fit)
        self._content.setEnabled(not is_stale)


class SmootherSummary(QWidget):
    """Describes a curve that has no formula, and collapses its coefficient `table`."""

    def __init__(self, session: Session, table: CoefficientTable) -> None:
        super().__init__()
        self._session, self._table = session, table
        self._label = make_label(wrap=True)
        self._label.setObjectName("about_smoother")
        self._expand_button = make_link_button(
            "show_coefficients", "", "The weights of its B-splines", self._show_fit
        )
        self._expand_button.setCheckable(True)
        pack_layout(QVBoxLayout(self), self._label, self._expand_button)
        self.hide()
        session.fitChanged.connect(self._show_fit)

    def _show_fit(self) -> None:
        if not (fit := self._session.fit) or (self._session.point_drag and self.isHidden()):
            return
        is_smoother = fit.solution.problem.model.group == SMOOTHER_GROUP
        is_expanded, count = self._expand_button.isChecked(), len(fit.params)
        self.setVisible(is_smoother)
        self._table.setVisible(count > 0 and (is_expanded or not is_smoother))
        if is_smoother:
            verb = "Hide" if is_expanded else "Show"
            self._label.setText(_describe_smoother(fit))
            self._expand_button.setText(f"{verb} its {count} coefficients")
            self._expand_button.setVisible(count > 0)


class AlternativeMinimaList(QWidget):
    """A button for each local minimum that fits about as well as the best one.

    Selecting one refines from it, with no global search and so no alternatives. The list therefore
    keeps the snapshot of the last search.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setObjectName("minima")
        self._session = session
        self._search_snapshot = FitSnapshot(session.document)
        self._minima: list[Curve] = []
        self._button_group = QButtonGroup(self)
        self.buttons = [self._create_button(index) for index in range(MAX_LISTED_MINIMA)]
        title = make_label("These fit about equally well:", "muted")
        pack_layout(QVBoxLayout(self), title, *self.buttons, spacing=3)
        self.hide()
        self._button_group.idClicked.connect(self._select_minimum)
        session.fitReplaced.connect(self._on_fit_replaced)

    def _create_button(self, index: int) -> QPushButton:
        button = QPushButton(self)
        button.setCheckable(True)
        button.setProperty("role", "small")
        button.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._button_group.addButton(button, index)
        return button

    def _on_fit_replaced(self) -> None:
        snapshot, fit = self._session.snapshot, self._session.fit
        options = snapshot.document.options
        if fit and fit.solution.alternatives and not options.refine:
            self._search_snapshot = snapshot
            self._minima = [fit.solution.curve, *fit.solution.alternatives][:MAX_LISTED_MINIMA]
            self._update_button_labels()
        elif not (fit and self._is_from_listed_minimum(snapshot)):
            self.hide()
            return
        self.buttons[self._find_minimum(options.start) or 0].setChecked(True)
        self.show()

    def _find_minimum(self, params: dict[str, float]) -> int | None:
        """Return the index of the listed minimum with exactly these parameter values."""
        matches = (index for index, curve in enumerate(self._minima) if curve.params == params)
        return next(matches, None)

    def _is_from_listed_minimum(self, snapshot: FitSnapshot) -> bool:
        """Test whether `snapshot` differs from the search only by starting at one of its minima."""
        search, options = self._search_snapshot, snapshot.document.options
        if not search.fit or snapshot.series is not search.series:
            return False
        model_text = format_centered_model(search.fit, search.document.options.model)
        search_options = search.document.options.replace_fields(model=model_text, **NO_START)
        has_same_options = options.replace_fields(**NO_START) == search_options
        return has_same_options and self._find_minimum(options.start) is not None

    def _update_button_labels(self) -> None:
        """Label each minimum with the two parameters that differ most among the minima."""
        values = np.array([curve.values for curve in self._minima])
        relative_ranges = np.ptp(values, axis=0) / np.maximum(np.abs(values).max(axis=0), 1e-300)
        label_indices = sorted(np.argsort(-relative_ranges)[:2])
        for index, button in enumerate(self.buttons):
            button.setVisible(index < len(self._minima))
        for curve, button in zip(self._minima, self.buttons, strict=False):
            texts = [f"{name} = {value:.4g}" for name, value in curve.params.items()]
            button.setText(use_unicode_minus(",   ".join(texts[index] for index in label_indices)))
            button.setToolTip("\n".join(texts))

    def _select_minimum(self, index: int) -> None:
        if fit := self._search_snapshot.fit:
            self._session.edit_options(
                "choose a minimum",
                model=format_centered_model(fit, self._search_snapshot.document.options.model),
                start=self._minima[index].params,
                refine=True,
            )


def _describe_smoother(fit: Fit) -> str:
    text = f"{fit.solution.problem.model.title}: a curve with no formula"
    if (effective_dof := fit.solution.curve.effective_dof) is not None:
        text += f", as flexible as {effective_dof:.1f} parameters"
    return f"{text}. Read values from it in Predict, or export them."
