"""The commands for the bands, the bootstrap, derived quantities and model suggestions."""

from lsqstudio.gui.actions.command import Command
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.diagnostics.hold_out import HoldOutMarkers
from lsqstudio.gui.diagnostics.suggestions import SUGGEST_TOOLTIP, can_suggest
from lsqstudio.gui.diagnostics.uncertainty import ErrorMethodBar, can_bootstrap
from lsqstudio.gui.panels.derived import (
    DERIVE_TEXT,
    DERIVE_TOOLTIP,
    DerivedQuantityEditor,
    can_derive,
)
from lsqstudio.gui.plots.band import BandLayer
from lsqstudio.gui.session import Session


def install_layers(context: WindowContext) -> None:
    """Add the hold-out markers to both plots, and the bands and their menu to the fit plot."""
    for plot in context.canvas.plots:
        HoldOutMarkers(plot)
    fit_plot = context.canvas.fit_plot
    BandLayer(fit_plot, context.session)
    actions = [context.commands[name] for name in ("confidence_band", "prediction_band")]
    fit_plot.menu_builders.append(lambda menu, _: menu.addActions(actions))


def install_derive_link(context: WindowContext) -> None:
    get_feature(context, DerivedQuantityEditor).reveal_link_in(context.right_column)


def _make_band_command(kind: str, tooltip: str, starts_group: bool = False) -> Command:
    name = f"{kind}_band"  # Also the name of its field in `ViewSettings`.

    def is_shown(session: Session) -> bool:
        return getattr(session.document.view, name)

    def toggle_band(context: WindowContext) -> None:
        session = context.session
        session.edit(f"{kind} band", session.document.with_view(**{name: not is_shown(session)}))

    text = f"{kind.capitalize()} band"
    return Command(
        name, "View", text, tooltip, toggle_band, starts_group=starts_group, is_checked=is_shown
    )


def _open_suggestions(context: WindowContext) -> None:
    from lsqstudio.gui.diagnostics.compare import SUGGEST_PAGE, CompareDrawer

    drawer = context.drawer_bar.open_drawer("Compare")
    assert isinstance(drawer, CompareDrawer)
    drawer.select_page(SUGGEST_PAGE)


def _start_bootstrap(context: WindowContext) -> None:
    get_feature(context, ErrorMethodBar).start_bootstrap()


COMMANDS = (
    _make_band_command(
        "confidence", "Shade where the true curve is likely to lie", starts_group=True
    ),
    _make_band_command("prediction", "Shade where a new point is likely to lie"),
    Command(
        "suggest",
        "Fit",
        "Suggest a model",
        SUGGEST_TOOLTIP,
        _open_suggestions,
        is_enabled=can_suggest,
    ),
    Command(
        "bootstrap",
        "Fit",
        "Bootstrap the errors",
        "Take the errors, intervals and bands from 1,000 refits",
        _start_bootstrap,
        is_enabled=can_bootstrap,
    ),
    Command(
        "derive",
        "Fit",
        DERIVE_TEXT,
        DERIVE_TOOLTIP,
        lambda context: get_feature(context, DerivedQuantityEditor).open_field(),
        is_enabled=can_derive,
    ),
)
