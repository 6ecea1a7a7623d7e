"""Opens real windows, and drives them as a user would."""

import gc
import logging

import numpy as np
import pytest
from PySide6.QtCore import QEvent, QPointF, Qt
from PySide6.QtGui import QColor, QMouseEvent
from PySide6.QtWidgets import QApplication, QComboBox, QWidget

from lsqstudio.document import Document, Series
from lsqstudio.gui import application
from lsqstudio.solver import FitOptions
from lsqstudio.tables import Column, Table

LEFT_BUTTON = Qt.MouseButton.LeftButton
NO_MODIFIER = Qt.KeyboardModifier.NoModifier


class WindowDriver:
    """Simulates a user. Coordinates are in data units, on the fit plot unless `plot` is given."""

    def __init__(self, qtbot, window):
        self.qtbot, self.window, self.session = qtbot, window, window.session
        self.plot, self.residual_plot = window.canvas.plots

    def wait_until_idle(self):
        """Wait for the fit and all follow-up jobs, and return the fit."""
        self.qtbot.waitUntil(lambda: self.session.worker.is_idle, timeout=30_000)
        QApplication.processEvents()
        return self.window.fit

    def find_widget(self, name, widget_type=QWidget):
        matches = self.window.findChildren(widget_type, name)
        return next((child for child in matches if child.isVisible()), matches[0])

    def run_command(self, command):
        self.window.commands[command].trigger()
        return self.wait_until_idle()

    def choose_item(self, name, text):
        """Select the first item that contains `text` in the combo box called `name`."""
        box = self.find_widget(name, QComboBox)
        index = box.findText(text, Qt.MatchFlag.MatchContains)
        assert index >= 0
        box.setCurrentIndex(index)
        return self.wait_until_idle()

    def type_into(self, field, text):
        field.selectAll()
        self.qtbot.keyClicks(field, text)
        self.qtbot.keyClick(field, Qt.Key.Key_Return)
        return self.wait_until_idle()

    def click(self, x, y, button=LEFT_BUTTON, modifiers=NO_MODIFIER, plot=None):
        plot = plot or self.plot
        self.qtbot.mouseClick(plot.viewport(), button, modifiers, plot.map_to_widget(x, y))
        return self.wait_until_idle()

    def press(self, x, y, modifiers=NO_MODIFIER):
        self.qtbot.mousePress(
            self.plot.viewport(), LEFT_BUTTON, modifiers, self.plot.map_to_widget(x, y)
        )

    def move(self, x, y, buttons=LEFT_BUTTON, modifiers=NO_MODIFIER):
        position, no_button = QPointF(self.plot.map_to_widget(x, y)), Qt.MouseButton.NoButton
        event = QMouseEvent(
            QEvent.Type.MouseMove, position, position, no_button, buttons, modifiers
        )
        QApplication.sendEvent(self.plot.viewport(), event)

    def release(self, x, y, modifiers=NO_MODIFIER):
        self.qtbot.mouseRelease(
            self.plot.viewport(), LEFT_BUTTON, modifiers, self.plot.map_to_widget(x, y)
        )
        return self.wait_until_idle()

    def drag(self, start, end, modifiers=NO_MODIFIER):
        self.press(*start, modifiers)
        self.move(*end, modifiers=modifiers)
        return self.release(*end, modifiers)

    def get_colors_near(self, x, y, radius=1, plot=None):
        """Return the names of the colors within `radius` pixels of the point (x, y)."""
        plot = plot or self.plot
        image, position = plot.grab().toImage(), plot.map_to_widget(x, y)
        offsets = range(-radius, radius + 1)
        return {
            QColor(image.pixel(position.x() + i, position.y() + j)).name()
            for i in offsets
            for j in offsets
        }


@pytest.fixture
def open_window(qtbot, caplog):
    """`open_window(x, y, model=...)` returns a `WindowDriver`. A logged error fails the test."""
    windows = []

    def open_window(x=None, y=None, sigma=None, document=None, **options):
        if x is not None:
            arrays = {"x": x, "y": y} | ({} if sigma is None else {"sigma": sigma})
            columns = tuple(
                Column(name, np.array(values, float)) for name, values in arrays.items()
            )
            table = Table(columns, np.arange(len(x)) + 2, source="data.csv")
            series = Series(table, (0,), 1, None if sigma is None else 2)
            document = Document((series,), options=FitOptions(**options))
        windows.append(
            application.show_window(
                document or Document(options=FitOptions(**options)), block=False
            )
        )
        user = WindowDriver(qtbot, windows[-1])
        user.wait_until_idle()
        return user

    yield open_window
    for window in windows:
        window.close()
        window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert gc.isenabled()
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


@pytest.fixture
def parabola():
    """The x and y of 30 noisy points on a parabola."""
    x = np.linspace(1, 10, 30)
    return x, 2 + 3 * x - 0.25 * x**2 + np.random.default_rng(0).normal(0, 0.3, 30)
