"""The View menu: zoom, axis scales, pinned fits, the theme and the drawers."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lsqstudio.formatting import format_count
from lsqstudio.gui import theme
from lsqstudio.gui.actions.command import Command
from lsqstudio.gui.arrangement import FIT_PLOT, RESIDUAL_PLOT, SURFACE_PLOT
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.pins import create_pin, is_pin_of
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.drawer import DrawerTab

ZOOM_STEP = 1.4
PLOT_MENU_COMMANDS = ("fit_to_view", "log_x", "log_y", "unpin")


def extend_plot_menus(context: WindowContext) -> None:
    """Add `PLOT_MENU_COMMANDS` to the context menu of each plot."""
    actions = [context.commands[name] for name in PLOT_MENU_COMMANDS]
    for plot in context.canvas.plots:
        plot.menu_builders.append(lambda menu, _: menu.addActions(actions))


def make_drawer_commands(tabs: Iterable[DrawerTab]) -> Iterator[Command]:
    for number, tab in enumerate(tabs, 1):
        yield Command(
            f"{tab.title.lower()}_drawer",
            "View/Drawers",
            tab.long_title or tab.title,
            tab.tooltip,
            partial(_toggle_drawer, tab.title),
            shortcuts=f"Ctrl+{number}",
            is_enabled=tab.is_applicable,
        )


def _toggle_drawer(title: str, context: WindowContext) -> None:
    context.drawer_bar.toggle_drawer(title)


def _make_enlarge_command(plot_name: str, title: str, shortcut: str) -> Command:
    return Command(
        f"enlarge_{plot_name}",
        "View",
        f"Enlarge or restore {title}",
        "Give this plot the middle of the window, or restore the layout",
        lambda context: context.arrangement.toggle_enlarged(plot_name),
        shortcuts=shortcut,
    )


def _make_log_axis_command(axis: str) -> Command:
    return Command(
        f"log_{axis}",
        "View",
        f"Log {axis} axis",
        f"Draw {axis} on a logarithmic axis. The fit does not change",
        partial(_toggle_log_axis, axis),
        shortcuts=axis.upper(),
        is_checked=partial(_is_log_axis, axis),
    )


def _is_log_axis(axis: str, session: Session) -> bool:
    return getattr(session.document.view, f"log_{axis}")


def _toggle_log_axis(axis: str, context: WindowContext) -> None:
    session = context.session
    view_changes = {f"log_{axis}": not _is_log_axis(axis, session)}
    session.edit(f"log {axis} axis", session.document.with_view(**view_changes))
    values = getattr(session.series, f"{axis}_values")
    coordinates = getattr(context.canvas.fit_plot.get_viewport(), axis).to_view(values)
    if hidden_count := int((np.isnan(coordinates) & np.isfinite(values)).sum()):
        points = format_count(hidden_count, "point")
        session.statusMessage.emit(f"Still fitted, but with no place on a log axis: {points}.")


def _can_pin(session: Session) -> bool:
    snapshot = session.snapshot
    if snapshot.fit is None or session.is_stale:
        return False
    return not any(is_pin_of(pin, snapshot) for pin in session.document.pins)


def _pin_fit(context: WindowContext) -> None:
    session = context.session
    pins = (*session.document.pins, create_pin(session.snapshot))
    session.edit("pin fit", replace(session.document, pins=pins))
    session.statusMessage.emit(
        "Pinned. Change a setting or the points, and this curve stays to compare."
    )


def _remove_pins(context: WindowContext) -> None:
    document = context.session.document
    context.session.edit("remove pinned fits", document.remove_pins(*document.pins))


def _toggle_dark_theme(context: WindowContext) -> None:
    theme.apply_theme(theme.LIGHT if theme.get_colors() is theme.DARK else theme.DARK)


VIEW_COMMANDS = (
    Command(
        "fit_to_view",
        "View",
        "Show all",
        "Fit the view to the points. A second click leaves out the excluded ones",
        lambda context: context.canvas.fit_plot.show_all(),
        "show-all",
        "Ctrl+0 0",
    ),
    Command(
        "zoom_in",
        "View",
        "Zoom in",
        "Zoom in on the middle of the plot",
        lambda context: context.canvas.fit_plot.zoom(ZOOM_STEP),
        shortcuts="Ctrl++ Ctrl+=",
    ),
    Command(
        "zoom_out",
        "View",
        "Zoom out",
        "Show more around the plot",
        lambda context: context.canvas.fit_plot.zoom(1 / ZOOM_STEP),
        shortcuts="Ctrl+-",
    ),
    _make_log_axis_command("x"),
    _make_log_axis_command("y"),
    Command(
        "pin",
        "View",
        "Pin fit",
        "Keep this curve for comparison",
        _pin_fit,
        "pin",
        "P",
        starts_group=True,
        is_enabled=_can_pin,
    ),
    Command(
        "unpin",
        "View",
        "Remove pinned fits",
        "Take away every pinned curve",
        _remove_pins,
        shortcuts="Shift+P",
        is_enabled=lambda session: session.document.pins,
    ),
    Command(
        "expand_result",
        "View",
        "Hide or show the loss surface",
        "Collapse the loss surface to a link, or expand it",
        lambda context: context.arrangement.toggle_surface(),
        shortcuts="Ctrl+L",
        starts_group=True,
    ),
    _make_enlarge_command(FIT_PLOT, "the fit", "Ctrl+Shift+F"),
    _make_enlarge_command(RESIDUAL_PLOT, "the residuals", "Ctrl+Shift+R"),
    _make_enlarge_command(SURFACE_PLOT, "the loss surface", "Ctrl+Shift+L"),
    Command(
        "dark",
        "View",
        "Dark theme",
        "Switch between the light and dark themes",
        _toggle_dark_theme,
        is_checked=lambda _: theme.get_colors() is theme.DARK,
    ),
)
