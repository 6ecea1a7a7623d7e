"""The first screen loads no module that it does not show."""

import os
import subprocess
import sys

from lsqstudio.gui.drawers import DRAWERS

SCRIPT = """
import os, sys
from lsqstudio.cli import main
from lsqstudio.gui.plots.plot import LayeredPlot

def print_modules_and_exit(*_):
    print(*sys.modules, flush=True)
    os._exit(0)

LayeredPlot.paintEvent = print_modules_and_exit
main([])
"""
UNLOADED_LIBRARIES = (
    *("h5py", "joblib", "lark", "matplotlib", "pandas", "PIL", "polars", "python_calamine"),
    *("numpy.ma", "numpy.random", "scipy", "xlsxwriter", "ziamath"),
)
UNLOADED_MODULES = (
    *("cli.batch", "cli.fit", "digitizing.tracing", "document.pasting", "pictures"),
    *("export.batch", "export.codegen", "export.formats", "export.report", "export.workbook"),
    *("gui.data_editor", "gui.files.export_dialog", "gui.files.import_dialog", "gui.manual"),
    *("gui.teaching.generator", "gui.teaching.lesson", "gui.teaching.overlays"),
    *("solver.batch.global_fit", "solver.batch.independent", "solver.functions", "solver.search"),
    *("tables.delimited", "tables.formats"),
)


def test_first_screen_leaves_modules_unloaded(tmp_path):
    environment = os.environ | {"LSQSTUDIO_HOME": str(tmp_path), "QT_QPA_PLATFORM": "offscreen"}
    command = [sys.executable, "-c", SCRIPT]
    loaded = set(subprocess.check_output(command, env=environment, text=True, timeout=120).split())
    assert "lsqstudio.gui.window" in loaded
    expected_unloaded = {
        *UNLOADED_LIBRARIES,
        *(f"lsqstudio.{name}" for name in UNLOADED_MODULES),
        *(tab.class_path.partition(":")[0] for tab in DRAWERS),
    }
    assert not expected_unloaded & loaded


def test_program_exits_without_error_while_its_window_is_open(tmp_path):
    environment = os.environ | {"LSQSTUDIO_HOME": str(tmp_path), "QT_QPA_PLATFORM": "offscreen"}
    command = [sys.executable, "-c", "import lsqstudio; window = lsqstudio.show(block=False)"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0
    assert "Traceback" not in process.stderr
