"""The Steps drawer: the current fit as a worked example, and as a projection in 3D."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QLabel, QScrollArea

from lsqstudio.analysis.teaching.worked_example import ColumnSpaceProjection
from lsqstudio.errors import FitError
from lsqstudio.gui import theme
from lsqstudio.gui.diagnostics.widgets import PagedDrawer
from lsqstudio.gui.plots.painting import create_polygon, draw_polyline
from lsqstudio.gui.session import Session
from lsqstudio.gui.surface import painting
from lsqstudio.gui.surface.camera import Camera, OrbitWidget
from lsqstudio.gui.teaching import worked_example
from lsqstudio.solver import Solution
from lsqstudio.typing import Floats

TEXT_PAGES = {
    "Sums": worked_example.render_sums_page,
    "Design": worked_example.render_design_page,
    "Normal equations": worked_example.render_normal_equations_page,
    "QR": worked_example.render_qr_page,
    "Split": worked_example.render_sums_of_squares_page,
}
PROJECTION_PAGE = "Projection"
MAX_SYNCHRONOUS_POINTS = 2_000
"""Up to this size a page is rendered on the GUI thread, so that its numbers follow a drag."""

# In units of the length of y.
GRID_HALF_WIDTH = 0.55
COLUMN_LENGTH = 0.75
RIGHT_ANGLE_SIZE = 0.05

GRID_LINE_COUNT = 9
CAPTION_WIDTH_FRACTION = 0.36
ORTHOGONAL_CAPTION = (
    "y holds the three measured values. Mixing the gray columns of X reaches any place on the "
    "{space} and no other. The nearest place to y is the fit ŷ, where the residual meets the "
    "{space} at a right angle.\n\nDrag to turn the picture."
)
OBLIQUE_CAPTION = (
    "y holds the three measured values, and the {space} is all that the model can reach. This "
    "fit is not plain least squares, so its residual meets the {space} at a slant.\n\n"
    "Drag to turn the picture."
)


class StepsDrawer(PagedDrawer):
    long_page_names: ClassVar = {"Split": "Sums of squares"}

    def __init__(self, session: Session) -> None:
        label = QLabel(textFormat=Qt.TextFormat.RichText, wordWrap=True)
        label.setObjectName("worked_steps")
        label.setAlignment(Qt.AlignmentFlag.AlignTop)
        label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        scroll_area, view = QScrollArea(widgetResizable=True), ColumnSpaceView()
        scroll_area.setObjectName("worked_sheet")
        scroll_area.setWidget(label)
        super().__init__(session, {**dict.fromkeys(TEXT_PAGES, scroll_area), PROJECTION_PAGE: view})
        self.text_label, self.projection_view = label, view
        self.header_layout.addStretch(1)
        self.refresh_on(session.fitChanged)

    def refresh(self) -> None:
        if not (fit := self.session.fit):
            self.show_no_fit_message()
            return
        task = partial(_build_content, self.current_page, fit.solution)
        if fit.points > MAX_SYNCHRONOUS_POINTS:
            self.load_page(task, self._show_content)
            return
        try:
            self._show_content(task())
            self.show_current_page()
        except FitError as error:
            self.show_message(str(error))

    def _show_content(self, content: str | ColumnSpaceProjection) -> None:
        if isinstance(content, ColumnSpaceProjection):
            self.projection_view.set_projection(content)
        else:
            self.text_label.setText(content)


def _build_content(page: str, solution: Solution) -> str | ColumnSpaceProjection:
    if page == PROJECTION_PAGE:
        return ColumnSpaceProjection.from_solution(solution)
    return TEXT_PAGES[page](solution)


class ColumnSpaceView(OrbitWidget):
    """Shows three observations as a vector y, and its projection onto the column space of X.

    The column space is horizontal. The change of basis preserves lengths and angles.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("projection")
        self.camera = Camera(azimuth=-0.25, elevation=0.45)
        self._projection: ColumnSpaceProjection | None = None

    def set_projection(self, projection: ColumnSpaceProjection) -> None:
        self._projection = projection
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (projection := self._projection):
            return
        rect = QRectF(self.rect())
        diagram_rect = rect.adjusted(0, 0, -CAPTION_WIDTH_FRACTION * rect.width(), 0)
        template = ORTHOGONAL_CAPTION if projection.is_orthogonal else OBLIQUE_CAPTION
        caption = template.format(space="plane" if len(projection.names) == 2 else "line")
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(theme.get_colors().muted)
            flags = int(Qt.AlignmentFlag.AlignVCenter) | Qt.TextFlag.TextWordWrap
            painter.drawText(rect.adjusted(diagram_rect.width(), 0, 0, 0), flags, caption)
            self._draw_diagram(painter, diagram_rect, projection)

    def _fit_camera(self, rect: QRectF, vertical_extent: float) -> Camera:
        elevation = self.camera.elevation
        projected_height = 1.45 * np.sin(elevation) + vertical_extent * np.cos(elevation)
        scale = min(rect.width() / 1.7, rect.height() / projected_height)
        return replace(self.camera, scale=scale, origin=(rect.center().x(), rect.center().y()))

    def _draw_diagram(
        self, painter: QPainter, rect: QRectF, projection: ColumnSpaceProjection
    ) -> None:
        y, fitted, *columns = _rotate_to_column_basis(projection)
        palette, camera = theme.get_colors(), self._fit_camera(rect, y[2])
        origin, center = np.zeros(3), np.array([*fitted[:2] / 2, 0.3 * y[2]])

        def to_pixels(*points: Floats) -> Floats:
            return camera.to_pixels(np.array(points) - center)

        grid = _build_grid_lines(len(columns)) + center * (1, 1, 0)
        grid_pen = theme.make_pen(theme.with_opacity(palette.accent, 0.3))
        painting.draw_polyline_segments(painter, grid_pen, to_pixels(*grid))
        for name, column in zip(projection.names, columns, strict=True):
            _draw_arrow(painter, to_pixels(origin, column), palette.muted, 1.3, name)
        if projection.is_orthogonal and y[2] > 1e-9:
            corner = to_pixels(*_build_right_angle_marker(fitted, y[2]))
            painting.draw_polyline_segments(painter, theme.make_pen(palette.warm, 1.2), corner)
        _draw_arrow(painter, to_pixels(origin, fitted), palette.accent, 2.3, "ŷ")
        draw_polyline(painter, theme.make_pen(palette.warm, 2.3), to_pixels(fitted, y))
        if y[2] * camera.scale > 3 * painter.fontMetrics().height():
            painter.drawText(QPointF(*to_pixels((fitted + y) / 2)[0] + (8, 4)), "residual")
        _draw_arrow(painter, to_pixels(origin, y), palette.text, 2.3, "y")


def _rotate_to_column_basis(projection: ColumnSpaceProjection) -> Floats:
    """Return y, the fit and the column directions as rows, with the columns in the plane z = 0.

    The basis is Q from the QR factorization of [X, y], and y is scaled to unit length.
    """
    norms = np.linalg.norm(projection.columns, axis=1, keepdims=True)
    columns = projection.columns / norms.clip(1e-300)
    basis, r_factor = np.linalg.qr(np.vstack([columns, projection.y]).T, mode="complete")
    basis[:, : r_factor.shape[1]] *= np.where(r_factor.diagonal() < 0, -1, 1)
    if len(columns) == 1:
        basis = basis[:, [0, 2, 1]]  # Makes the residual's direction vertical.
    vectors = np.array([projection.y, projection.fitted]) / (np.linalg.norm(projection.y) or 1)
    return np.vstack([vectors, COLUMN_LENGTH * columns]) @ basis


def _build_grid_lines(dimension: int) -> Floats:
    """Return the points of lines that depict the column space, separated by NaN rows."""
    if dimension == 1:
        return np.array([[-1.0, 0, 0], [1, 0, 0]])
    separator = np.full(3, np.nan)
    lines = [
        [(offset, -1, 0), (offset, 1, 0), separator, (-1, offset, 0), (1, offset, 0), separator]
        for offset in np.linspace(-1, 1, GRID_LINE_COUNT)
    ]
    return GRID_HALF_WIDTH * np.reshape(np.array(lines), (-1, 3))


def _build_right_angle_marker(fitted: Floats, residual_length: float) -> list[Floats]:
    size = min(RIGHT_ANGLE_SIZE, residual_length / 2)
    inward, up = -size * fitted / (np.linalg.norm(fitted) or 1), np.array([0, 0, size])
    return [fitted + inward, fitted + inward + up, fitted + up]


def _draw_arrow(painter: QPainter, ends: Floats, color: str, width: float, label: str) -> None:
    start, tip = ends
    direction = (tip - start) / (np.hypot(*(tip - start)) or 1)
    head = 5 * width * theme.get_scale().font * direction
    half_base = head[::-1] * (0.35, -0.35)
    draw_polyline(painter, theme.make_pen(color, width), np.array([start, tip - head / 2]))
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(color))
    corners = np.array([tip, tip - head - half_base, tip - head + half_base])
    painter.drawPolygon(create_polygon(corners))
    painter.setPen(color)
    painter.drawText(QPointF(*tip + 8 * direction + (2, 4)), label)
