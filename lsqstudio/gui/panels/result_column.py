"""The right column: the result comes first, and the loss surface takes the remaining height."""

from PySide6.QtCore import QEvent, QRect, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QWidget

from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.widgets.controls import make_link_button
from lsqstudio.gui.widgets.priority_stack import HeightStep, Priority, PriorityStack
from lsqstudio.gui.widgets.side_column import COLUMN_MARGIN

PANEL_SPACING = 10
VERTICAL_MARGIN = 8
MIN_SURFACE_LINES, PREFERRED_SURFACE_LINES = 12, 17
"""The height of the surface's panel, in lines of text. Further findings yield to both."""
MAX_SURFACE_ASPECT_RATIO = 1.3
"""The height of the surface's panel over its width."""
MIN_GROWTH_LINES = 7
"""The surface grows when the result frees this many lines of text, or the window is resized."""


class SurfaceSlot(QWidget):
    """Holds the surface's panel, or a link to it while it is collapsed or does not fit."""

    enlargeRequested = Signal()
    controlsChanged = Signal()

    def __init__(self, panel: SurfacePanel) -> None:
        super().__init__()
        self.panel = panel
        self.is_collapsed = False
        self._link = make_link_button(
            "show_surface", "Show the loss surface", "", self.toggle_panel
        )
        self._link.setParent(self)
        self.has_controls = self._is_enlargement_pending = False
        panel.setParent(self)
        panel.player.changed.connect(self._on_mode_changed)

    def toggle_panel(self) -> None:
        """Collapse or expand the panel. If it does not fit, ask to show it in the middle."""
        if self.panel.isHidden() and not self.is_collapsed:
            self.enlargeRequested.emit()
        else:
            self.is_collapsed = not self.is_collapsed
            self.updateGeometry()

    def list_height_steps(self, width: int) -> list[HeightStep]:
        steps = [HeightStep(Priority.REQUIRED, self._link.sizeHint().height())]
        if not self.is_collapsed:
            min_height = self._measure_min_height(width)
            preferred_height = max(
                PREFERRED_SURFACE_LINES * self.fontMetrics().height(), min_height
            )
            steps += [HeightStep(Priority.SURFACE, each) for each in (min_height, preferred_height)]
        return steps

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:
            self.updateGeometry()
        return super().event(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.arrange_widgets()

    def arrange_widgets(self) -> None:
        if self.panel.parent() is self:
            has_space = self.height() > self._link.sizeHint().height()
            if has_space:
                self.panel.setGeometry(self.rect())
            self.panel.setVisible(has_space)
            self._link.resize(self._link.sizeHint())
            self._link.setVisible(not has_space)
            if self._is_enlargement_pending and not (has_space or self.is_collapsed):
                self._is_enlargement_pending = False
                self.enlargeRequested.emit()

    def _on_mode_changed(self) -> None:
        """If the controls of a descent or the penalty view do not fit, go to the middle once."""
        has_controls = bool(self.panel.player.methods) or self.panel.scene.is_penalty_view
        if has_controls != self.has_controls:
            self.has_controls = self._is_enlargement_pending = has_controls
            self.controlsChanged.emit()

    def _measure_min_height(self, width: int) -> int:
        layout = self.panel.layout()
        assert layout
        return max(
            MIN_SURFACE_LINES * self.fontMetrics().height(),
            layout.minimumSize().height(),
            layout.minimumHeightForWidth(width),
        )


class ResultColumn(PriorityStack):
    """The surface is aligned to the bottom, so that it stays still while findings come and go."""

    def __init__(
        self, digit_count: int, result_panel: QWidget, surface_panel: SurfacePanel
    ) -> None:
        slot = SurfaceSlot(surface_panel)
        super().__init__(result_panel, slot, spacing=PANEL_SPACING)
        self.result_panel, self.surface_slot = result_panel, slot
        self.setMinimumWidth(self.fontMetrics().horizontalAdvance("0" * digit_count))
        self.setContentsMargins(*(COLUMN_MARGIN, VERTICAL_MARGIN) * 2)
        self._session, self._arranged_rect = surface_panel.scene.session, QRect()
        self._session.draggingChanged.connect(self.update_arrangement)

    def arrange_widgets(self) -> None:
        rect, slot = self.contentsRect(), self.surface_slot
        heights = self.allocate_heights(rect.width(), rect.height())
        result_height = heights.get(self.result_panel, 0)
        self.result_panel.setGeometry(rect.left(), rect.top(), rect.width(), result_height)
        if (height := heights.get(slot)) is None:
            return
        if height > slot.list_height_steps(rect.width())[0].height:
            remaining_height = rect.height() - result_height - self.spacing
            max_height = min(remaining_height, round(MAX_SURFACE_ASPECT_RATIO * rect.width()))
            # Resizing the surface takes most of a frame, and moves it under the user's eyes.
            is_near = max_height - slot.height() < MIN_GROWTH_LINES * self.fontMetrics().height()
            if self._session.is_dragging or (is_near and rect == self._arranged_rect):
                max_height = min(max_height, slot.height())
            height = max(height, max_height)
        self._arranged_rect = rect
        slot.setGeometry(rect.left(), rect.bottom() + 1 - height, rect.width(), height)
