"""The goodness-of-fit statistics, painted so that a drag updates them with no relayout."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QFont, QFontMetrics, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from lsqstudio.api import Fit
from lsqstudio.formatting import format_count, format_display_number, format_r2, use_unicode_minus
from lsqstudio.gui import theme
from lsqstudio.gui.panels.coefficient_layout import SMALL_FONT_SCALE
from lsqstudio.gui.session import Session

INDENT = 3
STATISTIC_SPACING, MIN_STATISTIC_SPACING = 14, 8
MAX_DRAG_RESIDUALS = 5000


class FitQualityView(QWidget):
    """A row of statistics. It takes a smaller font if that avoids wrapping between them."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setObjectName("summary")
        self._session = session
        self.statistics: list[str] = []
        self._layout_key: object = None
        self._layout: tuple[QFont, list[tuple[int, int]]] = self.font(), []
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        session.fitChanged.connect(self._show_fit)
        session.draggingChanged.connect(self._show_fit)

    def heightForWidth(self, width: int) -> int:
        _, positions = self._compute_layout(width)
        return self.fontMetrics().height() + (positions[-1][1] if positions else 0)

    def paintEvent(self, event: QPaintEvent) -> None:
        ascent, (font, positions) = self.fontMetrics().ascent(), self._compute_layout(self.width())
        with QPainter(self) as painter:
            painter.fillRect(event.rect(), self.palette().window())
            painter.setFont(font)
            for text, (left, top) in zip(self.statistics, positions, strict=True):
                painter.drawText(left, top + ascent, text)

    def _compute_layout(self, width: int) -> tuple[QFont, list[tuple[int, int]]]:
        """Return the font, and the top left corner of each statistic."""
        font, is_dragging = self.font(), self._session.is_dragging
        key = width, font, [len(text) for text in self.statistics]
        if is_dragging and key == self._layout_key:
            return self._layout  # Digits have equal widths.
        font, small_font = theme.make_number_font(font), theme.make_number_font(font)
        small_font.setPointSizeF(SMALL_FONT_SCALE * font.pointSizeF())
        fonts = [self._layout[0]] if is_dragging else [font, small_font]
        layouts = [(each, self._compute_positions(each, width)) for each in fonts]
        self._layout_key = key
        self._layout = min(layouts, key=lambda layout: len({top for _, top in layout[1]}))
        return self._layout

    def _compute_positions(self, font: QFont, width: int) -> list[tuple[int, int]]:
        text_widths = list(map(QFontMetrics(font).horizontalAdvance, self.statistics))
        spacing = (width - INDENT - sum(text_widths)) // max(len(text_widths) - 1, 1)
        if not MIN_STATISTIC_SPACING <= spacing <= STATISTIC_SPACING:
            spacing = STATISTIC_SPACING
        positions, left, top = [], INDENT, 0
        for text_width in text_widths:
            if left > INDENT and left + text_width > width:
                left, top = INDENT, top + self.fontMetrics().height()
            positions.append((left, top))
            left += text_width + spacing
        return positions

    def _show_fit(self) -> None:
        if not (fit := self._session.fit):
            return
        statistics = format_statistics(
            fit, len(self._session.snapshot.series.excluded), self._session.is_dragging
        )
        if self._session.is_dragging and statistics == self.statistics:
            return
        has_new_widths = [*map(len, statistics)] != [*map(len, self.statistics)]
        self.statistics = statistics
        if not self._session.is_dragging:
            self.setAccessibleName(", ".join(statistics))
            self.updateGeometry()
        elif has_new_widths and self.heightForWidth(self.width()) > self.height():
            self.updateGeometry()
        self.update()


def _format_max_error(fit: Fit, is_dragging: bool) -> str:
    """While a point is dragged among many, a pass over the residuals would not fit in a frame."""
    is_deferred = fit.data.unmoved_rows and len(fit.data) > MAX_DRAG_RESIDUALS and is_dragging
    return "…" if is_deferred else format_display_number(fit.max_error, 3)


def format_statistics(fit: Fit, excluded_count: int, is_dragging: bool = False) -> list[str]:
    excluded_text = f" ({excluded_count:,} excluded)" if excluded_count else ""
    statistics = [
        format_count(len(fit.data), "point") + excluded_text,
        f"RMSE {format_display_number(fit.rmse, 3)}"
        if fit.deviance is None
        else f"Deviance {format_display_number(fit.deviance, 4)}",
        f"Max error {_format_max_error(fit, is_dragging)}",
        "R² undefined" if fit.r2 is None else f"R² {use_unicode_minus(format_r2(fit.r2))}",
    ]
    if fit.reduced_chi2 is not None:
        statistics.append(f"Reduced χ² {format_display_number(fit.reduced_chi2, 3)}")
    return statistics
