"""The registry of the window's panels, commands and extensions."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from lsqstudio.gui.actions import (
    batch,
    diagnostics,
    edit,
    file,
    help,
    histogram,
    peaks,
    recording,
    teaching,
    view,
)
from lsqstudio.gui.actions.command import SEPARATOR, STRETCH, IconButton, MenuButton, ToolbarEntry
from lsqstudio.gui.actions.field_shortcuts import FieldShortcutFilter
from lsqstudio.gui.batch.panel import SeriesPanel
from lsqstudio.gui.digitizer.section import PictureSection, install_digitizer
from lsqstudio.gui.drawers import DRAWERS
from lsqstudio.gui.enlarge_button import install_enlarge_buttons
from lsqstudio.gui.panels.components import LossPanel, PenaltyPanel
from lsqstudio.gui.panels.data import DataPanel
from lsqstudio.gui.panels.derived import DerivedQuantityEditor
from lsqstudio.gui.panels.formula_notice import FormulaNotice
from lsqstudio.gui.panels.model import ModelPanel
from lsqstudio.gui.peaks.table import PeakTable
from lsqstudio.gui.plots.responses import install_response_layer
from lsqstudio.gui.predictors.mesh import install_predictor_views
from lsqstudio.gui.preloading import ParserPreloader
from lsqstudio.gui.session import Session

# Panels and result views are constructed with the `Session`.
LEFT_PANELS = (PictureSection, SeriesPanel, DataPanel, ModelPanel, LossPanel, PenaltyPanel)
RESULT_EXTRAS: tuple[Callable[[Session], QWidget], ...] = (DerivedQuantityEditor, PeakTable)
"""The views directly under the coefficients. A table among them is a `WholeRowTableView`."""
RESULT_COMMAND = "copy_coefficients"

# The one table behind the menus, the toolbars and the shortcuts. Its order is the menu order.
COMMANDS = (
    *file.FILE_COMMANDS,
    *recording.RECORD_COMMANDS,
    file.CLOSE_COMMAND,
    *edit.EDIT_COMMANDS,
    *view.VIEW_COMMANDS,
    *recording.COPY_COMMANDS,
    *view.make_drawer_commands(DRAWERS),
    *batch.COMMANDS,
    *diagnostics.COMMANDS,
    *peaks.COMMANDS,
    *histogram.COMMANDS,
    *teaching.COMMANDS,
    recording.HANDOUT_COMMAND,
    *help.HELP_COMMANDS,
)
TOOLBAR: tuple[ToolbarEntry, ...] = (
    *("open", "save", "paste"),
    MenuButton(
        "File/Examples", "Examples", "examples", "Open simulated data, with settings to suit"
    ),
    *(SEPARATOR, IconButton("undo"), IconButton("redo"), SEPARATOR),
    *("points_tool", "exclude_tool", "pan_tool", SEPARATOR),
    *("fit_to_view", "pin", STRETCH, "present", "export"),
)

# Called with the `WindowContext` of the finished window, to add layers, handlers or menu entries.
EXTENSIONS = (
    view.extend_plot_menus,
    diagnostics.install_layers,
    diagnostics.install_derive_link,
    peaks.install_layers,
    batch.install_series_overlay,
    install_response_layer,
    install_predictor_views,
    teaching.extend_window,
    install_digitizer,
    recording.RecordingMenus,
    FieldShortcutFilter,
    FormulaNotice,
    install_enlarge_buttons,
    ParserPreloader,
)
