"""The loss surface panel, which holds the views, their buttons and the axes menu."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QObject, QRect, QSize, Qt
from PySide6.QtGui import QAction, QHideEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QMenu, QPushButton, QSizePolicy, QStackedWidget, QWidget

from lsqstudio.analysis.surface import LossSurface
from lsqstudio.analysis.surface.extent import SurfaceSettings, SurfaceViewName
from lsqstudio.analysis.surface.quadratic_model import (
    HEIGHT_KEY,
    SLOPE_KEY,
    can_vary_independently,
    is_straight_line,
)
from lsqstudio.analysis.teaching import DESCENT_METHODS, get_descent_method
from lsqstudio.caching import cached_property
from lsqstudio.gui.session import Session
from lsqstudio.gui.surface.descent import DescentPlayer
from lsqstudio.gui.surface.map_view import SurfacePlot
from lsqstudio.gui.surface.scene import SurfaceScene
from lsqstudio.gui.widgets.controls import (
    PanelSection,
    escape_mnemonics,
    make_label,
    make_link_button,
    make_push_button,
    pack_layout,
)
from lsqstudio.typing import Floats

if TYPE_CHECKING:
    from lsqstudio.gui.surface.descent_controls import DescentControls
    from lsqstudio.gui.surface.mesh_view import MeshView
    from lsqstudio.gui.surface.penalty_ball import LpBallControls

VIEW_TITLES: dict[SurfaceViewName, str] = {"map": "Map", "3d": "3D", "penalty": "Penalty"}
VIEW_TOOLTIPS: dict[SurfaceViewName, str] = {
    "map": "The surface from above. Drag on it to try other curves.",
    "3d": "The surface as a landscape. Drag to turn it.",
    "penalty": "Why the lasso gives zeros, and ridge does not.",
}
DESCEND_TOOLTIP = "Watch gradient descent and other methods walk down."
NO_MESH_MESSAGE = "One parameter gives a loss curve, so there is no surface to turn. Choose Map."
CENTER_TOOLTIP = (
    "Centering x turns the tilted valley into a round bowl: the height and slope amid the data "
    "are uncorrelated, whereas the intercept and slope trade off."
)
PROFILE_OPTIONS = (
    ("Profile: refit the other parameters", True),
    ("Slice: hold the other parameters", False),
)
CENTERED_AXES = HEIGHT_KEY, SLOPE_KEY
MAX_CAPTION_LINES = 2
INLINE_BUTTONS_MIN_DIGITS = 62
"""The width, in digits, above which the buttons move beside the heading to enlarge the view."""


class SurfacePanel(PanelSection):
    """Only the map is built at startup. The other views and their controls load on first use."""

    def __init__(self, session: Session) -> None:
        super().__init__("Loss surface")
        self.view_name: SurfaceViewName = "map"
        self.scene = SurfaceScene(session, self)
        self.player = DescentPlayer(self.scene)
        self.plot = SurfacePlot(self.player)
        self.reason_label = make_label("", "muted", wrap=True)
        self.reason_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._view_stack = SurfaceViewStack()
        self._view_stack.addWidget(self.reason_label)
        self._view_stack.addWidget(self.plot)
        self.axes_menu = AxesMenu(self.scene, self)
        self.caption = make_label("", "muted", wrap=True)
        self.caption.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._button_bar = self._create_button_bar()
        self.center_button = make_link_button(
            "center_axes", "", CENTER_TOOLTIP, self._toggle_centering
        )
        self._heading_row = pack_layout(QHBoxLayout(), self.heading, self.center_button)
        self._heading_row.insertStretch(2)
        self._refresh_key: object = None
        self.body.addLayout(self._heading_row)
        self.body.addWidget(self._view_stack, 1)
        self.body.addWidget(self._button_bar)
        self.body.addWidget(self.caption)
        self.plot.picked.connect(self._on_picked)
        self.plot.view_box.sigResized.connect(self._update_view_size)
        self.scene.changed.connect(self._on_scene_changed)
        self._refresh()

    @cached_property
    def mesh_view(self) -> MeshView:
        from lsqstudio.gui.surface.mesh_view import MeshView

        self._view_stack.addWidget(view := MeshView(self.player))
        return view

    @cached_property
    def descent_controls(self) -> DescentControls:
        from lsqstudio.gui.surface.descent_controls import DescentControls

        self._insert_above_caption(controls := DescentControls(self.player))
        return controls

    @cached_property
    def lp_ball_controls(self) -> LpBallControls:
        from lsqstudio.gui.surface.penalty_ball import LpBallControls, PenaltyBallLayer

        self._insert_above_caption(controls := LpBallControls())
        PenaltyBallLayer(self.plot, self.scene, controls)
        return controls

    @property
    def settings(self) -> SurfaceSettings:
        """The argument with which `apply_settings` restores the current state."""
        framing, player = self.scene.framing, self.player
        return SurfaceSettings(
            view=self.view_name,
            axes=framing.axes,
            follow=framing.follow,
            zoom=framing.zoom,
            methods=tuple(method.name for method in player.methods),
            start=player.start_fractions,
            rate=player.learning_rate,
            standardise=player.is_standardized,
            play=player.is_playing,
            power=self.lp_ball_controls.power if self.scene.is_penalty_view else None,
        )

    def apply_settings(self, settings: SurfaceSettings) -> None:
        """Set the view and every control. The image follows once the latest edit has its fit."""
        methods = tuple(map(get_descent_method, settings.methods))
        self.view_name = settings.view
        self.scene.is_penalty_view = is_penalty_view = settings.view == "penalty"
        self.player.reset(() if is_penalty_view else methods, settings)
        if is_penalty_view:
            self.lp_ball_controls.set_power(settings.power)
        self.scene.update_framing(
            axes=settings.axes,
            follow=settings.follow,
            zoom=settings.zoom,
            standardise=settings.standardise if self.player.methods else None,
        )
        self._refresh()

    def add_to_heading(self, widget: QWidget) -> None:
        self._heading_row.addWidget(widget)

    def showEvent(self, event: QShowEvent) -> None:
        self.window().installEventFilter(self)
        self.scene.set_active(True)

    def hideEvent(self, event: QHideEvent) -> None:
        self.scene.set_active(False)

    def resizeEvent(self, event: QResizeEvent) -> None:
        digit_width = self.fontMetrics().horizontalAdvance("0")
        self._refresh()
        is_wide = self.width() > INLINE_BUTTONS_MIN_DIGITS * digit_width
        if is_wide == (self._heading_row.indexOf(self._button_bar) >= 0):
            return
        if is_wide:
            self.body.removeWidget(self._button_bar)
            self._heading_row.insertWidget(3, self._button_bar)
        else:
            self._heading_row.removeWidget(self._button_bar)
            self.body.insertWidget(2, self._button_bar)
        self._heading_row.setSpacing(16)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Follow the window's height and font, which determine the size of the view."""
        if event.type() in (QEvent.Type.Resize, QEvent.Type.StyleChange):
            self._view_stack.updateGeometry()
            self._refresh()
        return False

    def _create_button_bar(self) -> QWidget:
        self._axes_button = QPushButton("Axes…")
        self._axes_button.clicked.connect(self._open_axes_menu)
        self.descend_button = make_push_button("Descend", DESCEND_TOOLTIP, is_checkable=True)
        self.descend_button.clicked.connect(self._on_descend_clicked)
        self.view_buttons = {
            name: make_push_button(title, VIEW_TOOLTIPS[name], is_checkable=True)
            for name, title in VIEW_TITLES.items()
        }
        for button in self.view_buttons.values():
            button.clicked.connect(self._on_view_clicked)
        bar = QWidget()
        buttons = self._axes_button, *self.view_buttons.values(), self.descend_button
        pack_layout(QHBoxLayout(bar), *buttons, spacing=4).insertStretch(1)
        return bar

    def _insert_above_caption(self, widget: QWidget) -> None:
        self.body.insertWidget(self.body.count() - 1, widget)

    def _open_axes_menu(self) -> None:
        self.axes_menu.popup(self._axes_button.mapToGlobal(self._axes_button.rect().bottomLeft()))

    def _on_view_clicked(self) -> None:
        name = next(name for name, button in self.view_buttons.items() if button is self.sender())
        if (name == "penalty") != self.scene.is_penalty_view:
            self.apply_settings(SurfaceSettings(name, follow=self.scene.framing.follow))
        self.view_name = name
        self._refresh()

    def _on_descend_clicked(self, is_checked: bool) -> None:
        """Start or end a descent. The penalty view has none, so it gives way to the map."""
        framing, is_penalty_view = self.scene.framing, self.scene.is_penalty_view
        settings = SurfaceSettings(
            view="map" if is_penalty_view else self.view_name,
            axes=() if is_penalty_view else framing.axes,
            follow=framing.follow,
            zoom=framing.zoom,
            methods=tuple(DESCENT_METHODS)[:1] if is_checked else (),
        )
        self.apply_settings(settings)

    def _on_picked(self, coordinates: Floats, is_released: bool) -> None:
        if self.player.methods:
            self.player.set_start(coordinates, animate=is_released)
        else:
            self.scene.select_trial(coordinates, is_released)

    def _toggle_centering(self) -> None:
        if image := self.scene.image:
            is_centered = image.surface.framing.shown_axes == CENTERED_AXES
            names = image.surface.parameter_slice.solution.curve.names
            self.scene.update_framing(axes=names[:2] if is_centered else CENTERED_AXES)

    def _update_view_size(self) -> None:
        viewport = self.plot.get_viewport()
        self.scene.set_view_size(viewport.x.length, viewport.y.length)

    def _on_scene_changed(self) -> None:
        """Within a drag the widgets stay as they are, unless the view or its axes change."""
        image = self.scene.image
        key = image and (image.surface.framing.shown_axes, image.description, bool(image.ball))
        if key != self._refresh_key or not self.scene.session.is_dragging:
            self._refresh_key = key
            self._refresh()

    def _refresh(self) -> None:
        image, is_mesh_view = self.scene.image, self.view_name == "3d"
        is_curve = bool(image and image.surface.is_curve)
        reason = NO_MESH_MESSAGE if is_curve and is_mesh_view else self.scene.unavailable_reason
        self.reason_label.setText(reason)
        view = self.mesh_view if is_mesh_view else self.plot
        self._view_stack.setCurrentWidget(self.reason_label if reason else view)
        self._show_caption(image.format_caption(is_map_view=not is_mesh_view) if image else "")
        self._refresh_controls()
        self._refresh_buttons(is_curve)
        self._refresh_center_button()

    def _show_caption(self, text: str) -> None:
        """Show `text` under the view or, in the compact layout, as its tooltip."""
        is_compact = bool(self.player.methods) and self.descent_controls.is_compact
        self.caption.setText(self._shorten_caption(text))
        self.caption.setToolTip(text)
        self._view_stack.set_compact(is_compact)
        self._view_stack.setToolTip(text if is_compact else "")
        self.caption.setVisible(bool(text) and not is_compact)

    def _shorten_caption(self, text: str) -> str:
        """Keep the leading sentences that fit. A penalty view's caption is its subject."""
        metrics, sentences = self.caption.fontMetrics(), re.split(r"(?<=\.) ", text)
        max_height = MAX_CAPTION_LINES * metrics.lineSpacing()
        bounds = QRect(0, 0, self.contentsRect().width(), 0)
        while len(sentences) > 1 and not self.scene.is_penalty_view:
            if metrics.boundingRect(bounds, Qt.TextFlag.TextWordWrap, text).height() <= max_height:
                break
            sentences.pop()
            text = " ".join([*sentences, "…"])
        return text

    def _refresh_center_button(self) -> None:
        """Offer centering for a line, and for any polynomial that it has left uncentered."""
        surface = self.scene.image.surface if self.scene.image else None
        is_offered = False
        if surface and not (surface.is_curve or self.player.methods or self.scene.is_penalty_view):
            is_centered = surface.framing.shown_axes == CENTERED_AXES
            can_center = tuple(axis.key for axis in surface.available_axes[:2]) == CENTERED_AXES
            is_line = is_straight_line(surface.parameter_slice.solution)
            is_offered = can_center and (is_line or not is_centered)
            self.center_button.setText("Intercept and slope" if is_centered else "Center x")
        self.center_button.setVisible(is_offered)

    def _refresh_controls(self) -> None:
        image = self.scene.image
        has_descent, has_ball = bool(image and self.player.methods), bool(image and image.ball)
        # Testing `vars(self)` avoids building a cached property only to hide it.
        if has_descent or "descent_controls" in vars(self):
            self.descent_controls.setVisible(has_descent)
        if has_ball or "lp_ball_controls" in vars(self):
            self.lp_ball_controls.setVisible(has_ball)
        if has_descent:
            self.descent_controls.refresh()

    def _refresh_buttons(self, is_curve: bool) -> None:
        fit, has_image = self.scene.session.fit, self.scene.image is not None
        is_penalty_view = self.view_name == "penalty"
        for name, button in self.view_buttons.items():
            button.setChecked(name == self.view_name)
        has_shrinkage = bool(fit and fit.solution.problem.penalty.is_shrinkage)
        self.view_buttons["penalty"].setVisible(has_shrinkage or is_penalty_view)
        self.descend_button.setChecked(bool(self.player.methods))
        self._axes_button.setEnabled(has_image)
        reason = "" if has_image or is_penalty_view else self.scene.unavailable_reason
        mesh_reason = NO_MESH_MESSAGE if is_curve else reason
        _set_availability(self.view_buttons["3d"], VIEW_TOOLTIPS["3d"], mesh_reason)
        _set_availability(self.descend_button, DESCEND_TOOLTIP, reason)


class SurfaceViewStack(QStackedWidget):
    """Has the same size hint for every view, so that the widgets below it do not move."""

    def __init__(self) -> None:
        super().__init__()
        self._is_compact = False
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Expanding)

    def set_compact(self, is_compact: bool) -> None:
        """Request only the minimum height while `is_compact`."""
        if is_compact != self._is_compact:
            self._is_compact = is_compact
            self.updateGeometry()

    def sizeHint(self) -> QSize:
        preferred_height = min(max(self.window().height() // 2 - 125, 220), 330)
        return QSize(300, self.minimumSizeHint().height() if self._is_compact else preferred_height)

    def hasHeightForWidth(self) -> bool:
        return False

    def minimumSizeHint(self) -> QSize:
        return QSize(160, 150)


class AxesMenu(QMenu):
    """Selects the two axes, the zoom, and whether the other parameters are profiled or fixed."""

    def __init__(self, scene: SurfaceScene, parent: QWidget) -> None:
        super().__init__(parent)
        self._scene = scene
        self._axis_menus = [QMenu(title, self) for title in ("x axis", "y axis")]
        # Connected directly as slots, these callbacks would keep a closed window alive.
        self._callbacks: dict[QObject, Callable[[], None]] = {}
        self.aboutToShow.connect(self.populate)

    def populate(self) -> None:
        scene = self._scene
        self.clear()
        self._callbacks.clear()
        if not scene.image:
            return
        surface = scene.image.surface
        for axis_index in range(len(surface.parameter_slice.axes)):
            self.addMenu(self._populate_axis_menu(surface, axis_index))
        self.addSeparator()
        has_nuisance = surface.parameter_slice.nuisance_count > 0
        for text, follow in PROFILE_OPTIONS:
            select = partial(scene.update_framing, axes=scene.framing.shown_axes, follow=follow)
            self._add_option(self, text, select, scene.framing.follow == follow, has_nuisance)
        self.addSeparator()
        reset = partial(scene.update_framing, axes=(), zoom=1.0, follow=True)
        self._add_action(self, "Zoom in\t+", partial(scene.zoom, 2.0))
        self._add_action(self, "Zoom out\t−", partial(scene.zoom, 0.5))
        self._add_action(self, "Reset the axes", reset)

    def _populate_axis_menu(self, surface: LossSurface, axis_index: int) -> QMenu:
        menu, axes = self._axis_menus[axis_index], surface.parameter_slice.axes
        quadratic_model, current = surface.parameter_slice.quadratic_model, axes[axis_index]
        menu.clear()
        for candidate in surface.available_axes:
            # Selecting the quantity of the other axis swaps the two.
            new_axes = [current if axis is candidate else axis for axis in axes]
            new_axes[axis_index] = candidate
            is_enabled = len(axes) == 1 or can_vary_independently(quadratic_model, *new_axes)
            select = partial(self._scene.update_framing, axes=tuple(axis.key for axis in new_axes))
            self._add_option(menu, candidate.title, select, candidate is current, is_enabled)
        return menu

    def _add_action(self, menu: QMenu, text: str, callback: Callable[[], None]) -> QAction:
        action = menu.addAction(escape_mnemonics(text))
        action.triggered.connect(self._on_triggered)
        self._callbacks[action] = callback
        return action

    def _add_option(
        self,
        menu: QMenu,
        text: str,
        callback: Callable[[], None],
        is_checked: bool,
        is_enabled: bool,
    ) -> None:
        action = self._add_action(menu, text, callback)
        action.setCheckable(True)
        action.setChecked(is_checked)
        action.setEnabled(is_enabled)

    def _on_triggered(self) -> None:
        self._callbacks[self.sender()]()


def _set_availability(button: QPushButton, tooltip: str, unavailable_reason: str) -> None:
    """Disable `button` for a non-empty reason, unless the user needs it to leave that mode."""
    button.setEnabled(button.isChecked() or not unavailable_reason)
    button.setToolTip(unavailable_reason or tooltip)
