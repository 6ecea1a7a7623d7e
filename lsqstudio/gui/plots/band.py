"""The confidence and prediction bands of the fit plot."""

from functools import partial
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QPainter

from lsqstudio.analysis.prediction import Band, BandCalculator
from lsqstudio.analysis.result import FitResult, ResponseResult
from lsqstudio.export.plot_spec import BandSpec, build_band_specs, select_band_kinds
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import AxisScale, Viewport
from lsqstudio.gui.plots.curves import choose_pixel_step
from lsqstudio.gui.plots.legend import AreaLegendEntry
from lsqstudio.gui.plots.painting import MAX_PIXEL_COORDINATE, create_polygon
from lsqstudio.gui.plots.plot import LayeredPlot, LegendEntry, PlotLayer, ZOrder
from lsqstudio.gui.session import Session
from lsqstudio.typing import Floats, Indices

BANDS_JOB = "bands"


class SampledBand(NamedTuple):
    """The bands of `fit`, evaluated at `x` across the visible range."""

    fit: FitResult
    x: Floats
    band: Band


class BandLayer(PlotLayer):
    """Draws the bands on the fit plot.

    A band from the fast covariance estimate is computed for every frame. A band that needs refits
    is computed on the worker, and replaces it once the drag has ended.
    """

    shows_fit = True

    def __init__(self, plot: LayeredPlot, session: Session) -> None:
        super().__init__(plot, ZOrder.BAND)
        self._session = session
        self._cache_key: object = None
        self._visible_bands: list[tuple[Floats, BandSpec]] = []
        self._final_band: SampledBand | None = None
        session.staleChanged.connect(self.refresh)
        session.fitSettled.connect(self._request_final_band)
        plot.view_box.sigXRangeChanged.connect(self._request_final_band)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        painter.setPen(Qt.PenStyle.NoPen)
        # The edge is too pale for aliasing to show while it moves.
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, not self._session.is_dragging)
        for x, spec in self._get_visible_bands(viewport.x):
            opacity = spec.opacity / 2 if self._session.is_stale else spec.opacity
            painter.setBrush(theme.with_opacity(theme.get_colors().accent, opacity))
            _fill_between(painter, viewport, x, spec.limits)

    def get_legend_entries(self) -> list[LegendEntry]:
        return [
            AreaLegendEntry(
                spec.label, theme.get_colors().accent, opacity=1.5 * spec.opacity, is_optional=True
            )
            for _, spec in self._get_visible_bands(self.plot.get_viewport().x)
        ]

    def _get_enabled_kinds(self) -> list[str]:
        session, fit = self._session, self._session.snapshot.plotted_fit
        is_drawable = (
            fit
            and fit.data.predictor_count == 1
            and not fit.data.categories
            and session.snapshot.series.has_same_axes(session.series)
        )
        return select_band_kinds(session.document.view) if is_drawable else []

    def _get_visible_bands(self, scale: AxisScale) -> list[tuple[Floats, BandSpec]]:
        """Return the x values and the description of each band to draw."""
        key = self._session.snapshot, self._session.series, self._session.document.view, scale
        if key != self._cache_key:
            self._cache_key, self._visible_bands = key, []
            if (kinds := self._get_enabled_kinds()) and (sampled := self._sample(scale, kinds)):
                specs = build_band_specs(sampled.band, kinds, sampled.fit.level)
                self._visible_bands = [(sampled.x, spec) for spec in specs]
        return self._visible_bands

    def _sample(self, scale: AxisScale, kinds: list[str]) -> SampledBand | None:
        fit = self._session.snapshot.plotted_fit
        if self._final_band and self._final_band.fit is fit:
            return self._final_band
        if not (fit and _has_fast_band(fit)):
            return None
        x = scale.sample_values(choose_pixel_step(self._session))
        calculator = (
            None if isinstance(fit, ResponseResult) else BandCalculator(fit.fast_uncertainty)
        )
        return _sample_band(fit, x, calculator, "prediction" in kinds)

    def _request_final_band(self) -> None:
        fit = self._session.snapshot.plotted_fit
        if not (fit and self._get_enabled_kinds()):
            return
        if not _has_fast_band(fit) or fit.needs_refit_for_errors:
            task = partial(_sample_band, fit, self.plot.get_viewport().x.sample_values())
            self._session.run_follow_up(BANDS_JOB, task, self._accept_final_band)

    def _accept_final_band(self, band: SampledBand) -> None:
        self._final_band, self._cache_key = band, None
        self.update()


def draw_bands(
    painter: QPainter, viewport: Viewport, session: Session, fit: FitResult, color: str
) -> None:
    """Draw the enabled bands of a further curve."""
    if kinds := select_band_kinds(session.document.view):
        x = viewport.x.sample_values(choose_pixel_step(session))
        band = _sample_band(fit, x, None, "prediction" in kinds).band
        painter.setPen(Qt.PenStyle.NoPen)
        for spec in build_band_specs(band, kinds, fit.level):
            painter.setBrush(theme.with_opacity(color, spec.opacity))
            _fill_between(painter, viewport, x, spec.limits)


def _has_fast_band(fit: FitResult) -> bool:
    """The band of a smoother or a bootstrap is too slow for the GUI thread."""
    return bool(fit.solution.curve.names) and fit.bootstrap_uncertainty is None


def _sample_band(
    fit: FitResult,
    x: Floats,
    calculator: BandCalculator | None = None,
    include_prediction: bool = True,
) -> SampledBand:
    with np.errstate(all="ignore"):
        band = (calculator or fit.band_calculator).compute_band(x, include_prediction)
    return SampledBand(fit, x, band)


def _fill_between(painter: QPainter, viewport: Viewport, x: Floats, limits: Floats) -> None:
    """Fill between the two rows of `limits`, with a polygon for each run of defined values."""
    x_pixels, y_pixels = viewport.to_pixels(x, limits)
    bottom = viewport.y.length + 1
    runs: list[slice | Indices] = [slice(None)]
    if np.isnan(y_pixels).any() or not np.isfinite(x_pixels).all():
        # On a logarithmic axis, a nonpositive lower limit lies below the plot.
        y_pixels[0, np.isnan(y_pixels[0]) & np.isfinite(limits[0])] = bottom
        defined = np.flatnonzero(np.isfinite(x_pixels) & ~np.isnan(y_pixels).any(axis=0))
        runs = [*np.split(defined, np.flatnonzero(np.diff(defined) > 1) + 1)]
    edges = np.empty((2, len(x), 2))
    edges[..., 0] = x_pixels.clip(-MAX_PIXEL_COORDINATE, MAX_PIXEL_COORDINATE)
    edges[..., 1] = y_pixels.clip(-bottom, 2 * bottom)
    for run in runs:
        painter.drawPolygon(create_polygon(np.concatenate([edges[0, run], edges[1, run][::-1]])))
