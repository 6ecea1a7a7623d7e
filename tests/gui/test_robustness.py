"""Inputs and failures that must not end the process or raise in the window."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QColor

from lsqstudio import FitError
from lsqstudio.api import build_document
from lsqstudio.document.data_files import replace_data
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.formula import parse
from lsqstudio.gui import theme
from lsqstudio.gui.actions.batch import SplitColumnsDialog
from lsqstudio.gui.teaching.worked_example import render_sums_of_squares_page
from lsqstudio.gui.widgets.controls import parse_number_input
from lsqstudio.gui.widgets.equation import layout_equation

FAILING_OVERRIDES_SCRIPT = """
import sys
import lsqstudio
from lsqstudio.gui.plots.axes import PlotAxis
from PySide6.QtGui import QPainter
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QWidget

errors = []
sys.excepthook = lambda error_type, error, trace: errors.append(error)
window = lsqstudio.show([1, 2, 3], [2, 4, 7], block=False)

class FailingWidget(QWidget):
    __module__ = "lsqstudio.gui.example"

    def paintEvent(self, event):
        painter = QPainter(self)
        raise KeyError("paintEvent")

    def sizeHint(self):
        raise KeyError("sizeHint")

def fail(*args):
    raise KeyError("tickStrings")

PlotAxis.tickStrings = fail
widget = FailingWidget()
widget.show()
for width in (1300, 1400):
    window.resize(width, 800)
    window.grab(), widget.grab()
    QTest.qWait(20)
window.close()
print(*sorted({error.args[0] for error in errors}))
"""

HOST_SCRIPT = """
import gc, signal, sys
import lsqstudio
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

host = QApplication(["host"])
host.setStyle("Windows")
host.setStyleSheet("QLabel { margin: 1px }")
gc.disable()

def get_appearance():
    return host.styleSheet(), host.palette().window().color().name(), host.font().toString()

before, interval = get_appearance(), sys.getswitchinterval()
window = lsqstudio.show([1, 2, 3], [2, 4, 7], block=False)
window.commands["dark"].trigger()
assert get_appearance() == before
assert window.left_column.palette().window().color().lightness() < 100
window.close()
QTimer.singleShot(0, lambda: signal.raise_signal(signal.SIGINT))
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    lsqstudio.show([1, 2, 3], [2, 4, 7])
except KeyboardInterrupt:
    assert get_appearance() == before and abs(sys.getswitchinterval() - interval) < 2e-6
    host.setStyleSheet("")
    print(host.style().name(), gc.isenabled())
"""


def run_script(script, **environment):
    command = [sys.executable, "-c", script]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.fixture
def two_series():
    document = build_document([1, 2, 3, 4], [1, 2, 3, 4.5])
    other = build_document([1, 2, 3, 4], [11, 12, 13, 14.5]).current
    return replace(document, series=(document.current, other))


def test_exceptions_in_overrides_are_reported_and_the_process_continues():
    assert run_script(FAILING_OVERRIDES_SCRIPT) == "paintEvent sizeHint tickStrings"


def test_pyqtgraph_uses_pyside_where_pyqt_is_installed(tmp_path):
    (tmp_path / "PyQt6").mkdir()
    for name in ("__init__", "QtCore"):
        (tmp_path / "PyQt6" / f"{name}.py").touch()
    script = "import PyQt6.QtCore, lsqstudio.gui, pyqtgraph; print(pyqtgraph.Qt.QT_LIB)"
    search_path = os.pathsep.join([str(tmp_path), *sys.path])
    assert run_script(script, PYTHONPATH=search_path) == "PySide6"


def test_document_with_zero_on_a_zoomed_log_axis_opens(open_window, tmp_path):
    document = build_document([0, 1, 10, 100], [1, 2, 3, 5])
    save_document(document.with_view(log_x=True, zoom=(0.01, 50, 0, 6)), tmp_path / "work.lsq")
    user = open_window(document=load_document(tmp_path / "work.lsq"))
    user.window.grab()
    assert {"0", "1", "10"} <= set(user.plot.x_axis.get_tick_labels())


def test_zooming_past_another_series_raises_nothing(open_window, two_series):
    user = open_window(document=two_series)
    user.plot.view_box.setRange(xRange=(1, 2), yRange=(0, 3))
    assert np.isfinite(user.wait_until_idle().rmse)
    assert not user.window.banner.isVisible()


def test_radius_for_picking_another_series_follows_the_scale(open_window, two_series, monkeypatch):
    user = open_window(document=two_series)
    position = user.plot.map_to_widget(2, 12) + QPoint(0, 12)
    for scale, expected_index in ((theme.NORMAL_SCALE, 0), (theme.LARGE_SCALE, 1)):
        monkeypatch.setattr(theme, "get_scale", lambda scale=scale: scale)
        user.qtbot.mouseClick(user.plot.viewport(), Qt.MouseButton.LeftButton, pos=position)
        assert user.session.document.index == expected_index


def test_show_leaves_a_host_program_unchanged_and_raises_on_ctrl_c():
    assert run_script(HOST_SCRIPT) == "windows False"


def test_count_beyond_32_bits_raises_nothing(open_window, parabola):
    user = open_window(*parabola, model="poly(3)", penalty="lar(2)")
    user.type_into(user.find_widget("count").parent().field, "3000000000")
    assert user.session.document.options.penalty == "lar(3000000000)"


def test_splitting_by_a_predictor_keeps_the_formula(open_window):
    x = np.c_[np.tile(np.arange(1.0, 7), 2), np.repeat([1.0, 2.0], 6)]
    user = open_window(document=build_document(x, 3 * x[:, 0] / x[:, 1], model="a*x1/x2"))
    user.run_command("split_groups")
    user.window.findChild(SplitColumnsDialog).columnsChosen.emit([1])
    assert user.wait_until_idle().params == pytest.approx({"a": 3})
    assert len(user.session.document.series) == 2


def test_power_of_a_subscripted_name_is_a_superscript(qapp):
    def get_baselines(text):
        (line,) = layout_equation(parse(text), "y", 16, 500)
        return {run.text: run.y for run in line.glyph_runs}

    baselines = get_baselines("x1^2")
    assert baselines["2"] == get_baselines("x^2")["2"] < 0 < baselines["1"]


def test_bars_of_the_sums_of_squares_are_proportional(open_window):
    user = open_window([0, 1, 2, 3, 4], [0, 3, 1, 5, 4])
    drawer = user.window.drawer_bar.open_drawer("Steps")
    drawer.text_label.setText(render_sums_of_squares_page(user.window.fit.solution))
    user.wait_until_idle()
    image, colors = drawer.text_label.grab().toImage(), theme.get_colors()

    def measure_bar(color):
        rgb, columns = QColor(color).rgb(), range(image.width())
        rows = range(0, image.height(), 4)
        return max(sum(image.pixel(x, y) == rgb for x in columns) for y in rows)

    total, explained, residual = map(measure_bar, (colors.faint, colors.accent, colors.warm))
    r2 = user.window.fit.r2
    assert (explained / total, residual / total) == pytest.approx((r2, 1 - r2), abs=0.02)


@pytest.mark.parametrize("predictor_counts", [(1, 3, 1), (3, 1, 2)])
def test_own_line_survives_another_number_of_predictors(open_window, predictor_counts, monkeypatch):
    monkeypatch.setattr("lsqstudio.gui.worker.FRAME_WAIT_SECONDS", 0)  # The surface lags behind.
    rng = np.random.default_rng(0)
    first, *others = (
        build_document(rng.normal(size=(20, count)), rng.normal(size=20))
        for count in predictor_counts
    )
    user = open_window(document=first)
    user.run_command("own_line")
    for document in others:
        user.session.edit("open", replace_data(user.session.document, document.current))
        fit = user.wait_until_idle()
        user.window.grab()
        assert (user.session.trial is None) == (fit.data.predictor_count > 1)


def test_typed_comma_that_could_mark_thousands_is_refused():
    assert [parse_number_input(text) for text in ("0,250", "1,25", "1234,567")] == [
        0.25,
        1.25,
        1234.567,
    ]
    with pytest.raises(FitError, match="could mark thousands"):
        parse_number_input("1,250")


def test_error_bars_return_when_zoomed_in_on_many_rows(open_window):
    x = np.arange(3000.0)
    user = open_window(x, x, sigma=np.full(3000, 2.0))
    user.plot.view_box.setRange(xRange=(97.3, 103.3), yRange=(95, 105))
    user.wait_until_idle()
    assert theme.get_colors().muted in user.get_colors_near(100, 101.5)
