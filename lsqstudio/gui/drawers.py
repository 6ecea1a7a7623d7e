"""The drawers' tabs, in order. The module of a drawer is imported when it is first opened."""

import numpy as np

from lsqstudio.gui.batch.series import has_multiple_series
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.drawer import DrawerTab

MAX_INSPECTED_ROWS = 100_000
"""A longer table is no standard curve, and is not searched for unknowns after each edit."""


def _has_unknowns(session: Session) -> bool:
    series = session.series
    if len(series.x) != 1 or series.x_time or len(series) > MAX_INSPECTED_ROWS:
        return False
    is_unknown = np.isnan(series.x_values) & np.isfinite(series.y_values)
    control_rows = series.normalization.rows_without_x if series.normalization else ()
    return bool(is_unknown.sum() > len(control_rows))


DRAWERS = (
    DrawerTab(
        "Table", "See, type and paste the numbers", "lsqstudio.gui.data_editor.drawer:TableDrawer"
    ),
    DrawerTab(
        "Diagnostics",
        "Plots of the residuals, statistics and tests",
        "lsqstudio.gui.diagnostics.residuals:DiagnosticsDrawer",
    ),
    DrawerTab(
        "Compare",
        "Pinned fits side by side, errors on held-out rows, and suggested models",
        "lsqstudio.gui.diagnostics.compare:CompareDrawer",
    ),
    DrawerTab(
        "Path",
        "How the penalty shrinks each coefficient",
        "lsqstudio.gui.diagnostics.regularization_path:RegularizationPathDrawer",
        long_title="Regularization path",
    ),
    DrawerTab(
        "Predict",
        "y from x, x from y, slopes, areas and extrema, each with its interval",
        "lsqstudio.gui.diagnostics.predict:PredictDrawer",
    ),
    DrawerTab(
        "Steps",
        "This fit worked out by hand, with your numbers",
        "lsqstudio.gui.teaching.steps:StepsDrawer",
    ),
    DrawerTab(
        "Batch",
        "Every series' parameters, errors and verdict",
        "lsqstudio.gui.batch.drawer:BatchDrawer",
        is_applicable=has_multiple_series,
    ),
    DrawerTab(
        "Unknowns",
        "The x of each row that has only a y, read from the curve",
        "lsqstudio.gui.diagnostics.unknowns:UnknownsDrawer",
        is_applicable=_has_unknowns,
    ),
)
