"""Tracks which quantities the axes of the fit and residual plots show."""

import numpy as np
from PySide6.QtCore import QObject, Signal

from lsqstudio.document import Series
from lsqstudio.document.predictors import get_surface_view
from lsqstudio.export.plot_spec import (
    CurveFunction,
    PlotProjection,
    project_on_fitted,
    project_on_predictor,
    project_series,
    project_surface,
)
from lsqstudio.gui.session import Session
from lsqstudio.gui.snapshot import FitSnapshot, select_plotted_fit


class SeriesProjector(QObject):
    """Keeps `projection`, the plot coordinates of the rows of `series`, up to date.

    With one predictor they follow each edit immediately. With several they depend on the fit, so
    `series` lags behind the session's until the refit.
    """

    changed = Signal()
    """The document or the fit has changed, and possibly `projection`."""
    axesChanged = Signal()
    """The axes show other quantities than before, so their ranges no longer apply."""

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self.last_valid_snapshot = session.snapshot
        """The latest snapshot or, if its fit has failed, the last fit of the same series."""
        self.series = session.series
        self.projection = project_series(self.series)
        self._cache_key: object = None
        session.documentChanged.connect(self._update_projection)
        session.pointMoved.connect(self._on_point_moved)
        session.fitChanged.connect(self._on_fit_changed)

    @property
    def has_fit(self) -> bool:
        """Whether `last_valid_snapshot` has a fit of the session's current columns."""
        snapshot = self.last_valid_snapshot
        return bool(snapshot.fit) and snapshot.series.has_same_axes(self._session.series)

    def get_fitted_curve(self) -> CurveFunction | None:
        """Return the fit as a function of the x axis: the identity if that is the fitted value."""
        fit = self.last_valid_snapshot.fit
        if not (fit and self.has_fit and self.projection.has_curve):
            return None
        return (
            self.projection.restrict(select_plotted_fit(fit, self._session.series).predict)
            or np.asarray
        )

    def _on_point_moved(self) -> None:
        if self.series is not self._session.series:  # Otherwise its fit has arrived first.
            self._update_projection()

    def _on_fit_changed(self) -> None:
        snapshot = self._session.snapshot
        if snapshot.fit or snapshot.series is not self.last_valid_snapshot.series:
            self.last_valid_snapshot = snapshot
        self._update_projection()

    def _update_projection(self) -> None:
        series, snapshot = self._session.series, self.last_valid_snapshot
        x_column = self._session.document.view.against
        uses_fit = len(series.x) > 1 and self.has_fit
        view = get_surface_view(series, self._session.document.view) if uses_fit else "none"
        cache_key = (snapshot.fit, x_column, view) if uses_fit else series
        if cache_key != self._cache_key:
            self._cache_key = cache_key
            if view in ("contour", "levels"):
                self._set_projection(snapshot.series, project_surface(snapshot.series, view))
            elif uses_fit:
                self._set_projection(snapshot.series, _project_snapshot(snapshot, x_column))
            else:
                self._set_projection(series, project_series(series))
        self.changed.emit()

    def _set_projection(self, series: Series, projection: PlotProjection) -> None:
        keeps_axes = self._has_same_axes(series, projection)
        self.series, self.projection = series, projection
        if not keeps_axes:
            self.axesChanged.emit()

    def _has_same_axes(self, new_series: Series, new: PlotProjection) -> bool:
        """Series that are overlaid share their axes, so selecting another one keeps the view."""
        old = self.projection
        if max(len(self.series.x), len(new_series.x)) > 1:
            has_same_labels = (new.x_label, new.y_label) == (old.x_label, old.y_label)
            return new_series.has_same_axes(self.series) and has_same_labels
        return any(map(self.series.has_same_axes, self._session.document.series))


def _project_snapshot(snapshot: FitSnapshot, x_column: int | None) -> PlotProjection:
    """Project a multiple regression on table column `x_column`, or else on the fitted value."""
    fit, series = snapshot.plotted_fit, snapshot.series
    assert fit
    if x_column is None or x_column not in series.x or series.table.columns[x_column].labels:
        return project_on_fitted(fit, series.y_values, snapshot.residuals)
    column, predictor_index = series.table.columns[x_column], series.x.index(x_column)
    return project_on_predictor(
        fit, predictor_index, column.values, snapshot.residuals, column.time
    )
