"""The model, loss and penalty in one row, which leaves the window's width to the plots."""

from collections.abc import Callable, Iterable

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QHBoxLayout, QLabel, QWidget

from lsqstudio.gui.panels.components import ComponentEntry, ComponentPanel, build_entries
from lsqstudio.gui.panels.model import LIBRARY_ENTRIES
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import ComboBox, LabeledSlider, pack_layout
from lsqstudio.solver import (
    LOSSES,
    MODELS,
    PENALTIES,
    ComponentSpec,
    parse_loss,
    parse_model,
    parse_penalty,
)

MIN_LABELED_WIDTH_IN_DIGITS = 30
CONTROL_WIDTH_IN_DIGITS = 48
"""The maximum, which keeps a single control from spanning the window."""


class StripControl(ComponentPanel):
    """A title beside a combo box, above the slider of the primary hyperparameter."""

    def __init__(
        self,
        session: Session,
        title: str,
        option_name: str,
        parser: Callable[[str], ComponentSpec],
        entries: Iterable[ComponentEntry],
    ) -> None:
        super().__init__(session, title, ComboBox(option_name), is_compact=True)
        self._parser = parser
        self.combo_box.setObjectName(f"strip_{option_name}")
        self.body.removeWidget(self.heading)
        self.combo_row.insertWidget(0, self.heading)
        self.body.addStretch(1)
        self.description_label.hide()
        self.set_entries(entries)
        session.fitSettled.connect(self.disable_conflicting_entries)
        session.fitFailed.connect(self.disable_conflicting_entries)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._update_label_visibility()

    def show_component(self) -> None:
        super().show_component()
        self._update_label_visibility()

    def _update_label_visibility(self) -> None:
        """In a narrow window the slider takes the space of its label."""
        min_width = self.fontMetrics().horizontalAdvance("0" * MIN_LABELED_WIDTH_IN_DIGITS)
        for slider in self.findChildren(LabeledSlider):
            for label in slider.findChildren(QLabel):
                label.setVisible(self.width() >= min_width)

    def parse(self, text: str) -> ComponentSpec:
        return self._parser(text)

    def get_current_key(self) -> str:
        keys = (entry.key for entry in self.entries.values() if entry.text == self.option_text)
        return next(keys, super().get_current_key())


class ControlStrip(QWidget):
    """`controls` holds a `StripControl` for each window part that it can replace."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setObjectName("control_strip")
        self.setProperty("role", "panel")
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.setMinimumWidth(1)
        model_entries = [*build_entries(MODELS), *LIBRARY_ENTRIES]
        self.controls = {
            option_name: StripControl(session, title, option_name, parser, entries)
            for option_name, title, parser, entries in (
                ("model", "Model", parse_model, model_entries),
                ("loss", "Loss", parse_loss, build_entries(LOSSES)),
                ("penalty", "Regularization", parse_penalty, build_entries(PENALTIES)),
            )
        }
        layout = pack_layout(QHBoxLayout(self), spacing=20)
        layout.setContentsMargins(14, 8, 14, 8)
        for control in self.controls.values():
            layout.addWidget(control, 1)

    def show_parts(self, parts: frozenset[str]) -> None:
        """Show the controls named in `parts`, and hide the strip if there are none."""
        max_width = self.fontMetrics().horizontalAdvance("0" * CONTROL_WIDTH_IN_DIGITS)
        for name, control in self.controls.items():
            control.setVisible(name in parts)
            control.setMaximumWidth(max_width)
        self.setVisible(not parts.isdisjoint(self.controls))
