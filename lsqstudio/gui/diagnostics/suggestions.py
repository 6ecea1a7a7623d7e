"""Automatic model selection: the Suggest button, and cards that update as the search runs."""

from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QHBoxLayout, QPushButton, QSizePolicy, QWidget

from lsqstudio.analysis.model_selection import ModelSuggestion, iter_model_rankings
from lsqstudio.document import ViewSettings
from lsqstudio.export.plot_spec import compute_extent, pad_range
from lsqstudio.formatting import format_count
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import AxisScale, Viewport
from lsqstudio.gui.plots.curves import draw_function
from lsqstudio.gui.plots.painting import MarkerStyle, draw_markers
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import pack_layout, set_disabled_reason, trigger_command
from lsqstudio.solver import Data, FitOptions
from lsqstudio.solver.sampling import sample_row_indices

SUGGEST_JOB = "suggest"
SUGGEST_TOOLTIP = "Try polynomials and the named models, and show the best few"
MAX_THUMBNAIL_POINTS = 400
CARD_COUNT = 5
CARD_MARGIN = 8
THUMBNAIL_MARKER = MarkerStyle("faint", None)


def can_suggest(session: Session) -> bool:
    return len(session.series) > 0 and not session.series.is_multivariate


class SuggestButton(QPushButton):
    """Runs the "suggest" command from the model panel."""

    def __init__(self, session: Session) -> None:
        super().__init__("Suggest")
        self._session = session
        self.setObjectName("suggest_button")
        self.clicked.connect(self._on_clicked)
        session.editEnded.connect(self._update_enabled)
        self._update_enabled()

    def _update_enabled(self) -> None:
        reason = (
            None if can_suggest(self._session) else "Suggest needs points, and a single predictor"
        )
        set_disabled_reason(self, reason, SUGGEST_TOOLTIP)

    def _on_clicked(self) -> None:
        trigger_command(self, "suggest")


class SuggestionQuery(NamedTuple):
    """The inputs on which a ranking depends."""

    data: Data
    loss: str


class SuggestionsPage(QWidget):
    """A row of cards for the best models so far."""

    progressChanged = Signal(int)
    """The percentage of the search that is complete."""
    failed = Signal(str)
    _rankingChanged = Signal(object, object)
    """Carries the query and its latest ranking from the worker thread to the GUI thread."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._query: SuggestionQuery | None = None
        self._cards = [SuggestionCard(session) for _ in range(CARD_COUNT)]
        pack_layout(QHBoxLayout(self), *self._cards).setContentsMargins(0, 0, 0, 4)
        self._rankingChanged.connect(self._show_ranking, Qt.ConnectionType.QueuedConnection)

    def start_search(self) -> None:
        """Rank the models, unless the last search had the same data and loss."""
        options = self._session.document.options
        query = SuggestionQuery(
            self._session.series.data.restrict_x_range(options.x_range), options.loss
        )
        if query == self._query:
            return
        self._query = query
        self._show_ranking(query, [])
        self.progressChanged.emit(0)
        self._session.worker.submit(
            SUGGEST_JOB,
            partial(self._run_search, query, options),
            self._on_finished,
            on_error=self._on_failed,
            on_progress=self._on_progress,
            defer_during_drag=True,
        )

    def cancel_search(self) -> None:
        if self._session.worker.is_busy(SUGGEST_JOB):
            self._session.worker.cancel(SUGGEST_JOB)
            self._query = None
            self.progressChanged.emit(100)

    def _run_search(self, query: SuggestionQuery, options: FitOptions) -> None:
        for ranking in iter_model_rankings(query.data, options, CARD_COUNT):
            self._rankingChanged.emit(query, ranking)

    def _show_ranking(self, query: SuggestionQuery, ranking: list[ModelSuggestion]) -> None:
        if query is self._query:
            best_score = ranking[0].score if ranking else 0.0
            for card, suggestion in zip_longest(self._cards, ranking):
                card.set_suggestion(suggestion, best_score)

    def _on_progress(self, fraction: float) -> None:
        self.progressChanged.emit(int(100 * fraction))

    def _on_finished(self, _: None) -> None:
        self.progressChanged.emit(100)

    def _on_failed(self, message: str) -> None:
        self._query = None
        self.progressChanged.emit(100)
        self.failed.emit(message)


class SuggestionCard(QPushButton):
    """Shows one suggested model with a thumbnail of its fit. A click selects that model."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._suggestion: ModelSuggestion | None = None
        self._score_difference = 0.0
        self.setCheckable(True)
        policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Expanding)
        policy.setRetainSizeWhenHidden(True)
        self.setSizePolicy(policy)
        self.setMinimumHeight(110)
        self.clicked.connect(self._select_model)
        session.documentChanged.connect(self._update_checked)
        self.hide()

    def set_suggestion(self, suggestion: ModelSuggestion | None, best_score: float) -> None:
        self._suggestion = suggestion
        self.setVisible(suggestion is not None)
        if suggestion:
            self._score_difference = suggestion.score - best_score
            self.setAccessibleName(suggestion.title)
            self.setToolTip(f"Use {suggestion.model}. A gap in score under 2 means little.")
            self._update_checked()
            self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not (suggestion := self._suggestion):
            return
        line_height, palette = self.fontMetrics().height(), theme.get_colors()
        rect = QRectF(self.rect()).adjusted(CARD_MARGIN, CARD_MARGIN, -CARD_MARGIN, 2 - CARD_MARGIN)
        parameter_count = format_count(len(suggestion.solution.curve.names), "parameter")
        footer = f"{parameter_count}\n{_format_score_difference(self._score_difference)}"
        with QPainter(self) as painter:
            painter.setPen(palette.text)
            painter.drawText(rect, Qt.TextFlag.TextWordWrap, suggestion.title)
            painter.setPen(palette.muted)
            painter.drawText(rect, Qt.AlignmentFlag.AlignBottom, footer)
            thumbnail_rect = rect.adjusted(0, 2 * line_height, 0, -2 * line_height - 2)
            _draw_thumbnail(painter, thumbnail_rect, suggestion, self._session.document.view)

    def _update_checked(self) -> None:
        model = self._session.document.options.model
        self.setChecked(self._suggestion is not None and self._suggestion.model == model)

    def _select_model(self) -> None:
        if self._suggestion:
            self._session.edit_options("use suggested model", model=self._suggestion.model)
        self._update_checked()


def _format_score_difference(difference: float) -> str:
    decimals = 0 if difference >= 10 else 1
    return f"Score +{difference:,.{decimals}f}" if difference else "Best"


def _draw_thumbnail(
    painter: QPainter, rect: QRectF, suggestion: ModelSuggestion, view: ViewSettings
) -> None:
    data = suggestion.solution.problem.data
    left, right = pad_range(*(compute_extent(data.x, view.log_x) or (0.0, 1.0)), fraction=0.03)
    bottom, top = pad_range(*(compute_extent(data.y, view.log_y) or (0.0, 1.0)), fraction=0.08)
    viewport = Viewport(
        AxisScale(left, right, rect.width(), view.log_x),
        AxisScale(top, bottom, max(rect.height(), 1), view.log_y),
    )
    rows = np.union1d(
        sample_row_indices(len(data), MAX_THUMBNAIL_POINTS), [data.y.argmin(), data.y.argmax()]
    )
    x, y = viewport.to_pixels(data.x[rows], data.y[rows])
    is_defined = ~np.isnan(x + y)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setClipRect(rect)
    painter.translate(rect.topLeft())
    draw_markers(painter, x[is_defined], y[is_defined], THUMBNAIL_MARKER, 1.4)
    pen = theme.make_pen(theme.get_colors().accent, 1.7)
    draw_function(painter, viewport, pen, suggestion.solution.curve.predict)
