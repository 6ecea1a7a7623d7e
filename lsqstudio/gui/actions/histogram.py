"""The command that turns a column of raw values into a histogram."""

from lsqstudio.gui.actions.command import Command
from lsqstudio.gui.panels.histogram import MAKE_HISTOGRAM_TOOLTIP, make_histogram

COMMANDS = (
    Command(
        "make_histogram",
        "Fit",
        "Histogram of y",
        MAKE_HISTOGRAM_TOOLTIP,
        lambda context: make_histogram(context.session, context.session.series.y),
        is_enabled=lambda session: len(session.series) > 1 and not session.series.histogram,
    ),
)
