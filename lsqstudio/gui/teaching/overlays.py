"""Teaching layers on the fit plot.

They show the cost and the influence of each residual, the leave-one-out fit, the true curve of a
simulation, the fits to earlier samples, and draws from the posterior.
"""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import ClassVar, NamedTuple

import numpy as np
from PySide6.QtCore import QMarginsF, QPointF, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QPixmap

from lsqstudio.analysis.teaching.interactive_fit import (
    compute_relative_influence,
    compute_relative_weights,
    compute_square_sides,
    require_independent_fit,
    sample_posterior,
)
from lsqstudio.analysis.teaching.simulation import Simulation
from lsqstudio.api import Fit
from lsqstudio.document import Document, edits
from lsqstudio.errors import FitError
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.curves import draw_function
from lsqstudio.gui.plots.legend import AreaLegendEntry
from lsqstudio.gui.plots.painting import (
    MAX_PIXEL_COORDINATE,
    draw_curve,
    draw_rects,
    draw_segments,
    draw_sprites,
    is_inside_rect,
)
from lsqstudio.gui.plots.plot import DataPlot, LegendEntry, PlotLayer, PointerEvent, PointerHandler
from lsqstudio.gui.session import TrialFit
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Data, FitOptions, solve
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats, Indices

CurveFunction = Callable[[Floats], Floats]
FitCache = dict[tuple[Simulation, str], CurveFunction]
"""Fitted curves by simulation and `repr` of the fit options."""

MAX_MARKED_POINTS = 300
ENSEMBLE_SPACING_PIXELS = 5
POSTERIOR_DRAW_COUNT = 25
SQUARE_OPACITY = 0.2
SPARSE_SQUARE_COUNT = 30
"""More squares than this overlap, so they are drawn fainter."""
SPARSE_MARKER_COUNT = 80
"""More influence markers than this are drawn smaller."""
INFLUENCE_LEVEL_COUNT = 24
"""Influence is quantized to this many levels, so that the marker pixmaps can be cached."""
# From no influence to the largest. The contrast with the background increases monotonically,
# so that the order does not depend on color vision.
LIGHT_INFLUENCE_COLORS = np.array([(255, 247, 214), (253, 190, 90), (236, 104, 36), (165, 15, 21)])
DARK_INFLUENCE_COLORS = np.array([(44, 48, 60), (112, 56, 58), (196, 68, 54), (255, 106, 84)])


class TeachingLayer(PlotLayer):
    """A layer that is visible while its aid is enabled and applicable. Hidden, it does no work."""

    aid: ClassVar[str]
    """Its name in `TeachingState.aids`, and the key of its notice and its worker job."""
    title: ClassVar[str]

    def __init__(self, plot: DataPlot, z: float) -> None:
        super().__init__(plot, z)
        self.session, self.state = plot.session, TeachingState.from_session(plot.session)
        self.legend_entries: list[LegendEntry] = []
        self._last_trial = self.session.trial
        self.hide()
        self.state.changed.connect(self.recompute)
        self.session.fitChanged.connect(self.recompute)

    def prepare(self, fit: Fit) -> str:
        """Compute what `draw` needs, and return a notice or "".

        Raise `FitError` to hide the layer, with the message as its notice.
        """
        raise NotImplementedError

    def is_requested(self) -> bool:
        return self.aid in self.state.aids

    def recompute(self) -> None:
        fit, is_visible, notice = self.session.fit, False, ""
        self._last_trial = self.session.trial
        if fit and self.is_requested():
            try:
                if fit.data.predictor_count > 1:
                    raise FitError(f"{self.title} can be drawn against a single x only.")
                is_visible, notice = True, self.prepare(fit)
            except FitError as error:
                notice = str(error)
        if is_visible or self.isVisible():
            self.setVisible(is_visible)
            if not self.is_cached:
                self.update()
        self.state.set_notice(self.aid, notice)

    def on_trial_changed(self) -> None:
        """Recompute, unless an edit cleared the manual fit's trial and it was restored at once."""
        if self.session.trial is not self._last_trial:
            self.recompute()

    def get_legend_entries(self) -> list[LegendEntry]:
        return self.legend_entries if self.isVisible() else []


class ResidualSample(NamedTuple):
    """The points that an overlay marks, with their residuals from `predict`."""

    rows: Indices
    x: Floats
    y: Floats
    residuals: Floats
    predict: CurveFunction
    notice: str
    """Not empty if the points are a subsample."""


def sample_residuals(fit: Fit, trial: TrialFit | None) -> ResidualSample:
    """Take up to `MAX_MARKED_POINTS` residuals of `trial` or, without one, of `fit`."""
    rows, notice = np.arange(fit.points), ""
    if fit.points > MAX_MARKED_POINTS:
        rows = sample_row_indices(fit.points, MAX_MARKED_POINTS)
        notice = f"Marking {MAX_MARKED_POINTS} of the {fit.points:,} points. All are fitted."
    predict = trial.predict if trial else fit.predict
    x, y = fit.data.x[rows], fit.data.y[rows]
    with np.errstate(all="ignore"):
        return ResidualSample(rows, x, y, y - predict(x), predict, notice)


class NoticeLayer(PlotLayer):
    """Draws the aids' notices over the bottom of the plot, so that the layout does not change."""

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, z=53)
        self._state = TeachingState.from_session(plot.session)
        self._state.noticesChanged.connect(self.refresh)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        text = "\n".join(dict.fromkeys(filter(None, self._state.notices.values())))
        if not text:
            return
        palette, padding = theme.get_colors(), QMarginsF(10, 6, 10, 6)
        alignment = Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignHCenter
        flags = int(alignment) | Qt.TextFlag.TextWordWrap
        text_rect = painter.boundingRect(viewport.rect - padding * 2.5, flags, text)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(theme.with_opacity(palette.note, 0.94))
        painter.drawRoundedRect(text_rect + padding, 6, 6)
        painter.setPen(palette.text)
        painter.drawText(text_rect, flags, text)


class ResidualSquaresLayer(TeachingLayer):
    """Draws each residual as a square whose area is its loss or, for other losses, as a stem."""

    aid, title = "squares", "Squares"

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, z=6)
        self.session.trialChanged.connect(self.on_trial_changed)

    def is_requested(self) -> bool:
        has_visible_curve = self.session.trial is not None or not self.state.is_fit_hidden
        return super().is_requested() and has_visible_curve

    def prepare(self, fit: Fit) -> str:
        if self.session.document.view.log_y:
            raise FitError("On a logarithmic y axis, lengths and areas would not show the loss.")
        self._sample = sample = sample_residuals(fit, self.session.trial)
        self._sides = compute_square_sides(fit.solution.problem, sample.rows, sample.residuals)
        self._weights = compute_relative_weights(fit.solution.problem, sample.rows)
        if self._sides is None:
            text = "Length: the size of each residual"
        elif (self._weights < 1).any():
            text = "Area times shade: what each point costs"
        else:
            text = "Area: what each point costs"
        entry = AreaLegendEntry(text, self._get_color(), opacity=1.5 * SQUARE_OPACITY)
        self.legend_entries = [entry]
        return sample.notice

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if self._sides is None:
            self._draw_stems(painter, viewport)
            return
        color = self._get_color()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.setPen(theme.make_pen(theme.with_opacity(color, 0.55)))
        opacity = SQUARE_OPACITY * min(1, (SPARSE_SQUARE_COUNT / len(self._sides)) ** 0.5)
        squares, weights = self.compute_squares(viewport)
        alphas = np.rint(weights * (opacity * 255))
        for alpha in set(alphas.tolist()):
            painter.setBrush(theme.with_opacity(color, alpha / 255))
            draw_rects(painter, squares[alphas == alpha])

    def compute_squares(self, viewport: Viewport) -> tuple[Floats, Floats]:
        """Return the left, top, width and height of each square in pixels, and their weights.

        A square extends to the side away from the curve, unless only the other side is in view.
        """
        assert self._sides is not None
        sample = self._sample
        fitted, is_above = sample.y - sample.residuals, sample.residuals > 0
        x, curve_y = viewport.to_pixels(sample.x, fitted)
        sides = self._sides * abs(viewport.y.length / (viewport.y.end - viewport.y.start))
        with np.errstate(all="ignore"):
            is_increasing = sample.predict(viewport.x.to_data(x + 1)) > fitted
        fits_left, fits_right = x - sides >= 0, x + sides <= viewport.x.length
        extends_left = np.where(fits_left == fits_right, is_increasing == is_above, fits_left)
        left, top = x - sides * extends_left, curve_y - sides * is_above
        edges = np.column_stack([left, top, left + sides, top + sides])
        edges = edges.clip(-MAX_PIXEL_COORDINATE, MAX_PIXEL_COORDINATE)
        edges[:, 2:] -= edges[:, :2]
        is_drawn = edges[:, 2] > 0
        return edges[is_drawn], self._weights[is_drawn]

    def _draw_stems(self, painter: QPainter, viewport: Viewport) -> None:
        sample = self._sample
        x, y = viewport.to_pixels(sample.x, sample.y)
        curve_y = viewport.y.to_pixels(sample.y - sample.residuals)
        width = 3.5 if len(x) <= 2 * SPARSE_SQUARE_COUNT else 1.5
        pen = theme.make_pen(theme.with_opacity(self._get_color(), 0.5), width)
        draw_segments(painter, pen, x, y, x, curve_y)

    def _get_color(self) -> str:
        return theme.get_colors().trial if self.session.trial else theme.get_colors().accent


class InfluenceLayer(TeachingLayer):
    """Colors each point by the derivative of its loss, relative to the largest."""

    aid, title = "pull", "The influence of the points"

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, z=23)
        self.session.trialChanged.connect(self.on_trial_changed)

    def prepare(self, fit: Fit) -> str:
        self._sample = sample = sample_residuals(fit, self.session.trial)
        influence = compute_relative_influence(fit.solution.problem, sample.rows, sample.residuals)
        self._levels = np.round(influence * INFLUENCE_LEVEL_COUNT)
        return sample.notice

    def get_legend_entries(self) -> list[LegendEntry]:
        if not self.isVisible():
            return []
        return [AreaLegendEntry("Redder points have more influence", get_influence_color(1).name())]

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        x, y = viewport.to_pixels(self._sample.x, self._sample.y)
        radius = (5.6 if len(x) <= SPARSE_MARKER_COUNT else 4.2) * theme.get_scale().line
        atlas = _render_influence_atlas(radius, viewport.pixel_ratio, theme.get_colors())
        is_visible = is_inside_rect(viewport.rect, x, y)
        draw_sprites(painter, x[is_visible], y[is_visible], atlas, self._levels[is_visible])


def get_influence_color(influence: float) -> QColor:
    """Map a relative `influence` in [0, 1] to the current theme's color scale."""
    colors = DARK_INFLUENCE_COLORS if theme.get_colors() is theme.DARK else LIGHT_INFLUENCE_COLORS
    stops = np.linspace(0, 1, len(colors))
    red, green, blue = (round(np.interp(influence, stops, channel)) for channel in colors.T)
    return QColor(red, green, blue)


@lru_cache(maxsize=8)
def _render_influence_atlas(
    radius: float, pixel_ratio: float, colors: theme.ThemeColors
) -> QPixmap:
    """Render a row of markers in device pixels, one for each level of influence."""
    size, device_radius = 2 * math.ceil((radius + 1) * pixel_ratio), radius * pixel_ratio
    atlas = QPixmap(size * (INFLUENCE_LEVEL_COUNT + 1), size)
    atlas.fill(Qt.GlobalColor.transparent)
    with QPainter(atlas) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(QColor(colors.muted), pixel_ratio))
        for level in range(INFLUENCE_LEVEL_COUNT + 1):
            painter.setBrush(get_influence_color(level / INFLUENCE_LEVEL_COUNT))
            center = QPointF((level + 0.5) * size, size / 2)
            painter.drawEllipse(center, device_radius, device_radius)
    return atlas


class LeaveOneOutLayer(TeachingLayer, PointerHandler):
    """Draws the fit without the hovered point or, for touch and keyboard, the one selected."""

    aid, title = "without", "The fit without a point"

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, z=19)
        self._plot = plot
        self._hovered_row: int | None = None
        self._request: tuple[Document, int | None] | None = None
        self.fit: Fit | None = None
        self.session.selectionChanged.connect(self.recompute)

    def on_hover(self, pointer: PointerEvent | None) -> None:
        row = self._plot.find_row_at(pointer.pixel) if pointer and self._is_enabled() else None
        if row != self._hovered_row:
            self._hovered_row = row
            self.recompute()

    def is_requested(self) -> bool:
        row, series = self._get_omitted_row(), self.session.snapshot.series
        is_fitted = row is not None and row < len(series) and row not in series.excluded
        return self._is_enabled() and is_fitted

    def prepare(self, fit: Fit) -> str:
        require_independent_fit(fit.solution, "Fits without a point")
        if fit.points == 1:
            raise FitError("Without this point there would be nothing to fit.")
        request = document, row = self.session.snapshot.document, self._get_omitted_row()
        if request != self._request:
            # During a drag the previous curve remains until its successor arrives.
            if not (self._request and self._request[1] == row and self.session.is_dragging):
                self.fit, self.legend_entries = None, []
            self._request = request
            task = partial(_fit_without_row, document, row)
            self.session.worker.submit(self.aid, task, self._accept_fit, on_error=self._on_failed)
        return ""

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if not (self.fit and self._request):
            return
        color, (document, row) = theme.get_colors().warm, self._request
        draw_function(painter, viewport, theme.make_pen(color, 2, dashed=True), self.fit.predict)
        rows = np.array([row])
        x, y = document.current.get_predictors(rows), document.current.y_values[rows]
        with np.errstate(all="ignore"):
            predicted_y = viewport.y.to_pixels(self.fit.predict(x))
            point_x, point_y = viewport.to_pixels(x, y)
        pen = theme.make_pen(theme.with_opacity(color, 0.55), 3)
        draw_segments(painter, pen, point_x, point_y, point_x, predicted_y)

    def _is_enabled(self) -> bool:
        has_aid = bool(self.state.aids & {"pull", "squares", "leave out"})
        return has_aid and not self.state.is_fit_hidden

    def _get_omitted_row(self) -> int | None:
        if self._hovered_row is not None:
            return self._hovered_row
        selection = self.session.selection
        return int(selection[0]) if len(selection) == 1 else None

    def _accept_fit(self, fit: Fit) -> None:
        self.fit = fit
        color = theme.get_colors().warm
        self.legend_entries = [LegendEntry("Without this point", color, is_dashed=True)]
        self.update()

    def _on_failed(self, message: str) -> None:
        self.fit, self.legend_entries, self._request = None, [], None
        if self.isVisible():
            self.state.set_notice(self.aid, f"There is no fit without this point. {message}")


def _fit_without_row(document: Document, row: int | None) -> Fit:
    series = edits.set_excluded(document.current, np.array([row]), True)
    return Fit.from_data(series.data, document.options)


class TrueCurveLayer(TeachingLayer):
    """Draws the curve from which the simulated data are generated."""

    aid, title = "truth", "The true curve"

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, z=16)

    def is_requested(self) -> bool:
        return super().is_requested() and self.state.simulation is not None

    def prepare(self, fit: Fit) -> str:
        self.legend_entries = [LegendEntry("True curve", theme.get_colors().truth, is_dashed=True)]
        return ""

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if simulation := self.state.simulation:
            pen = theme.make_pen(theme.get_colors().truth, 2, dashed=True)
            draw_function(painter, viewport, pen, simulation.evaluate_true_curve)


class EarlierFitsLayer(TeachingLayer):
    """Refits earlier samples with the current options, so that their spread shows the variance."""

    aid, title = "earlier fits", "Earlier fits"
    is_cached = True

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, z=8)
        self.fits: FitCache = {}
        self._request: tuple[Simulation, tuple[int, ...], FitOptions] | None = None

    def is_requested(self) -> bool:
        state = self.state
        return bool(state.simulation and state.earlier_seeds and not state.is_fit_hidden)

    def recompute(self) -> None:
        super().recompute()
        if not self.isVisible() and self._request:
            self.session.worker.cancel(self.aid)
            self._request = None
            self._accept_fits({})

    def prepare(self, fit: Fit) -> str:
        simulation = self.state.simulation
        assert simulation
        request = simulation, tuple(self.state.earlier_seeds), self.session.document.options
        if request != self._request:
            self._request = request
            task = partial(_fit_samples, *request, self.fits)
            self.session.worker.submit(self.aid, task, self._accept_fits)
        color = _get_ensemble_color(theme.get_colors().accent).name(QColor.NameFormat.HexArgb)
        self.legend_entries = [LegendEntry("Fits to other samples", color)]
        return ""

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        _draw_ensemble(painter, viewport, theme.get_colors().accent, self.fits.values())

    def _accept_fits(self, fits: FitCache) -> None:
        self.fits = fits
        self.update()


def _fit_samples(
    simulation: Simulation, seeds: tuple[int, ...], options: FitOptions, cache: FitCache
) -> FitCache:
    """Fit a sample of `simulation` for each of `seeds`, reusing the curves in `cache`."""
    fits = {}
    for seed in seeds:
        checkpoint()
        reseeded = simulation.replace_fields(seed=seed)
        key = reseeded, repr(options)
        try:
            fits[key] = (
                cache.get(key) or solve(Data.from_arrays(*reseeded.sample()), options).curve.predict
            )
        except FitError:
            continue  # This sample may lie outside the domain of the loss.
    return fits


class PosteriorDrawsLayer(TeachingLayer):
    """Draws curves sampled from the Gaussian posterior of a linear model."""

    aid, title = "posterior", "Posterior draws"

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, z=9)
        self.curves: list[CurveFunction] = []

    def is_requested(self) -> bool:
        return super().is_requested() and not self.state.is_fit_hidden

    def prepare(self, fit: Fit) -> str:
        posterior, curve = sample_posterior(fit, POSTERIOR_DRAW_COUNT), fit.solution.curve
        self.curves = [partial(curve.predict, theta=theta) for theta in posterior.thetas]
        text = "Posterior draws"
        if posterior.prior_std is not None:
            text += f", prior 0 ± {posterior.prior_std:.2g} for each term"
        self.legend_entries = [LegendEntry(text, theme.get_colors().warm)]
        return ""

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        _draw_ensemble(painter, viewport, theme.get_colors().warm, self.curves)


def _draw_ensemble(
    painter: QPainter, viewport: Viewport, color: str, curves: Iterable[CurveFunction]
) -> None:
    """Draw many translucent curves as hairlines, since wider lines would be too slow."""
    x = viewport.x.sample_values(ENSEMBLE_SPACING_PIXELS)
    pen = theme.make_pen(_get_ensemble_color(color))
    with np.errstate(all="ignore"):
        for predict in curves:
            draw_curve(painter, pen, *viewport.to_pixels(x, predict(x)))


def _get_ensemble_color(color: str) -> QColor:
    return theme.with_opacity(color, 0.36 * theme.get_scale().line)
