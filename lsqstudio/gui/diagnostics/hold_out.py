"""The rows that the Compare drawer holds out, and their markers on the plots."""

from PySide6.QtCore import QObject, Signal

from lsqstudio.gui.plots.legend import RingLegendEntry
from lsqstudio.gui.plots.painting import MarkerStyle
from lsqstudio.gui.plots.plot import DataPlot, LegendEntry
from lsqstudio.gui.plots.points import ScatterLayer
from lsqstudio.gui.session import NO_ROWS, Session
from lsqstudio.typing import Indices

HOLD_OUT_MARKER = MarkerStyle(None, "truth", 1.6, extra_radius=2.0)


class HoldOutRows(QObject):
    """The session's held-out table rows. Every edit clears them, since it may renumber rows."""

    changed = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.rows = NO_ROWS
        session.documentChanged.connect(self.clear)

    @classmethod
    def from_session(cls, session: Session) -> "HoldOutRows":
        """Return the session's instance, which is created on first use."""
        return session.findChild(cls) or cls(session)

    def set_rows(self, rows: Indices) -> None:
        if len(rows) or len(self.rows):
            self.rows = rows
            self.changed.emit()

    def clear(self) -> None:
        self.set_rows(NO_ROWS)


class HoldOutMarkers(ScatterLayer):
    """Draws a ring around each held-out point of `plot`."""

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, plot.session, HOLD_OUT_MARKER, z=23)
        self._plot, self._hold_out_rows = plot, HoldOutRows.from_session(plot.session)
        self._hold_out_rows.changed.connect(self._update_points)
        self._update_points()

    def get_legend_entries(self) -> list[LegendEntry]:
        return [RingLegendEntry("Held out in Compare", HOLD_OUT_MARKER.density_color)]

    def _update_points(self) -> None:
        (x, y), rows = self._plot.get_points(), self._hold_out_rows.rows
        rows = rows[rows < len(y)]
        self.set_points(lambda: (x[rows], y[rows]), len(rows))
