"""The findings and notes of a fit. The checks are slow, so they run after the fit is shown."""

from dataclasses import replace
from html import escape
from typing import Any

from PySide6.QtCore import QEvent, QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QLabel, QWidget

from lsqstudio.analysis.diagnostics import Finding, Remedy
from lsqstudio.api import Fit
from lsqstudio.formatting import format_count
from lsqstudio.gui import theme
from lsqstudio.gui.row_edits import toggle_excluded
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import make_label, make_link_button, trigger_command
from lsqstudio.gui.widgets.priority_stack import HeightStep, Priority
from lsqstudio.solver.data import WEIGHTING_FIELDS

SELECT_LINK = "select"
NO_FINDINGS_MESSAGE = "No fault found in the fit or its residuals."
MIN_RESIDUAL_DOF = 5
"""With fewer residual degrees of freedom, the checks have too little power to declare no fault."""
CARD_RADIUS = 6


class FindingsList(QWidget):
    """The findings, most severe first, and then the notes from the file reader and the solver.

    It shows as many whole entries as fit, above a link to the rest. An edit disables it until the
    next verdict arrives.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setObjectName("findings_list")
        self._session = session
        self._verdict_label = _FindingLabel("verdict", session, self)
        self._other_labels: list[_FindingLabel] = []
        self._notes_label = make_label(role="muted", wrap=True)
        self._notes_label.setObjectName("notes")
        self._notes_label.setContentsMargins(3, 3, 0, 3)
        self._notes_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self._link = make_link_button("more_findings", "Show less", "", self._show_more_or_less)
        for widget in (self._notes_label, self._link):
            widget.setParent(self)
        self._entries: list[QLabel] = []
        self._is_expanded = False
        self._first_index = 0
        """Positive only if even the expanded list does not fit, and the user has paged on."""
        self._shown_count = 0
        self.hide()
        session.documentChanged.connect(self._mark_stale)
        session.dataReplaced.connect(self._reset)
        session.fitFailed.connect(self._reset)
        session.fitSettled.connect(self._request_verdict)

    def list_height_steps(self, width: int) -> list[HeightStep]:
        link_height = self._link.sizeHint().height()
        entries, height = self._entries[self._first_index :], 0
        steps = [HeightStep(Priority.REQUIRED, link_height)]
        for entry in entries:
            height += entry.heightForWidth(width)
            has_link = self._is_expanded or entry is not entries[-1]
            if entry is entries[0]:
                priority = Priority.ESSENTIAL
            else:
                priority = Priority.EXPANDED if self._is_expanded else Priority.OPTIONAL
            steps.append(
                HeightStep(priority, max(height + has_link * link_height, steps[-1].height))
            )
        return steps

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange_entries()

    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw one card behind the visible findings, with a rule between each two."""
        labels = [each for each in self._entries if each is not self._notes_label]
        if not (rects := [QRectF(label.geometry()) for label in labels if label.isVisible()]):
            return
        colors = theme.get_colors()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(theme.with_opacity(colors.note, 1))
            painter.drawRoundedRect(rects[0].united(rects[-1]), CARD_RADIUS, CARD_RADIUS)
            for rect in rects[1:]:
                painter.fillRect(QRectF(0, rect.top(), rect.width(), 1), colors.panel)

    def _mark_stale(self) -> None:
        self.setEnabled(False)

    def _reset(self) -> None:
        self._is_expanded = False
        self.hide()

    def _request_verdict(self) -> None:
        if fit := self._session.fit:
            self._session.run_follow_up(id(self), lambda: (fit, fit.verdict), self._on_verdict)

    def _on_verdict(self, result: tuple[Fit, list[Finding]]) -> None:
        fit, findings = result
        while len(self._other_labels) < len(findings):
            self._other_labels.append(_FindingLabel("findings", self._session, self))
        labels = self._other_labels
        if findings and findings[0].serious:
            labels = [self._verdict_label, *labels]
        for label, finding in zip(labels, findings, strict=False):
            label.show_finding(finding)
        notes = _list_notes(fit, bool(findings))
        self._notes_label.setText("\n".join(notes))
        self._entries = [*labels[: len(findings)], *([self._notes_label] if notes else [])]
        self._first_index = 0
        self.setEnabled(True)
        self.setVisible(bool(self._entries))
        self._update_layout()

    def _show_more_or_less(self) -> None:
        next_index = self._first_index + self._shown_count
        has_more = next_index < len(self._entries)
        self._first_index = next_index if has_more and self._is_expanded else 0
        self._is_expanded = has_more
        self._update_layout()

    def _update_layout(self) -> None:
        self.updateGeometry()
        self._arrange_entries()

    def _arrange_entries(self) -> None:
        width, top = self.width(), 0
        steps = self.list_height_steps(width)[1:]
        self._shown_count = sum(step.height <= self.height() for step in steps)
        next_index = self._first_index + self._shown_count
        shown, remaining = self._entries[self._first_index : next_index], self._entries[next_index:]
        for label in (self._verdict_label, *self._other_labels, self._notes_label):
            label.setVisible(label in shown)
        for entry in shown:
            entry.setGeometry(0, top, width, entry.heightForWidth(width))
            top += entry.height()
        self._link.setText(self._describe_entries(remaining) if remaining else "Show less")
        self._link.setGeometry(0, top, *self._link.sizeHint().toTuple())
        self._link.setVisible(bool(remaining) or self._is_expanded)
        self.update()

    def _describe_entries(self, entries: list[QLabel]) -> str:
        has_notes = self._notes_label in entries
        noun = "more finding" if self._shown_count else "finding"
        parts = [format_count(count, noun)] if (count := len(entries) - has_notes) else []
        return "Show " + " and ".join([*parts, *(["the notes"] if has_notes else [])])


def _list_notes(fit: Fit, has_findings: bool) -> list[str]:
    notes = [*fit.data.notes, *fit.solution.notes]
    has_warnings = has_findings or fit.solution.notes
    if not has_warnings and fit.influence.residual_dof >= MIN_RESIDUAL_DOF:
        notes.insert(0, NO_FINDINGS_MESSAGE)
    return notes


class _FindingLabel(QLabel):
    """A finding as rich text, with a link to apply each remedy and one to select the rows."""

    def __init__(self, name: str, session: Session, parent: QWidget) -> None:
        super().__init__(parent, textFormat=Qt.TextFormat.RichText, wordWrap=True, indent=0)
        self._session = session
        self._finding: Finding | None = None
        self.setObjectName(name)
        self.setContentsMargins(10, 6, 10, 6)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextBrowserInteraction)
        self.linkActivated.connect(self._on_link_activated)

    def show_finding(self, finding: Finding) -> None:
        self._finding = finding
        self.setText(_format_finding(finding))

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and (finding := vars(self).get("_finding")):
            self.show_finding(finding)  # The text holds the color of the links.

    def _on_link_activated(self, action: str) -> None:
        finding = self._finding
        assert finding
        if action == SELECT_LINK:
            self._session.select_rows(finding.rows)
        else:
            self._apply_remedy(finding, finding.remedies[int(action)])

    def _apply_remedy(self, finding: Finding, remedy: Remedy) -> None:
        session = self._session
        if remedy.excludes_rows:
            toggle_excluded(session, finding.rows)
        elif remedy.analysis:
            trigger_command(self, remedy.analysis)
        else:
            settings = remedy.settings | ({"sigma": remedy.sigma} if remedy.sigma else {})
            sources: dict[str, Any] = {
                name: settings.pop(name) for name in WEIGHTING_FIELDS if name in settings
            }
            document = session.document.with_options(**settings)
            if sources:
                document = document.with_current(replace(session.series, **sources))
            session.edit(remedy.label[0].lower() + remedy.label[1:], document)


def _format_finding(finding: Finding) -> str:
    """Return HTML, in which the target of each link is a remedy index or `SELECT_LINK`."""
    labels = {str(index): remedy.label for index, remedy in enumerate(finding.remedies)}
    if len(finding.rows):
        labels[SELECT_LINK] = "Select it" if len(finding.rows) == 1 else "Select them"
    color = theme.get_colors().accent
    links = " &nbsp; ".join(
        f'<a href="{action}" style="color: {color}">{escape(label).replace(" ", "&nbsp;")}</a>'
        for action, label in labels.items()
    )
    return f"<b>{escape(finding.headline)}</b> {escape(finding.detail)} {links}"
