"""The command that finds peaks, and the plot's layers for peaks and the fit range."""

from lsqstudio.gui.actions.command import Command
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.peaks.editing import FIND_PEAKS_TOOLTIP, start_finding_peaks
from lsqstudio.gui.peaks.handles import PeakHandleLayer
from lsqstudio.gui.plots.fit_range import FitRangeLayer
from lsqstudio.gui.session import Session


def install_layers(context: WindowContext) -> None:
    fit_plot = context.canvas.fit_plot
    FitRangeLayer(fit_plot)
    find_action = context.commands["find_peaks"]
    fit_plot.menu_builders.append(lambda menu, _: menu.addAction(find_action))
    PeakHandleLayer(fit_plot)


def _can_find_peaks(session: Session) -> bool:
    return session.fit is not None and session.fit.data.predictor_count == 1


COMMANDS = (
    Command(
        "find_peaks",
        "Fit",
        "Find peaks",
        FIND_PEAKS_TOOLTIP,
        lambda context: start_finding_peaks(context.session),
        is_enabled=_can_find_peaks,
    ),
)
