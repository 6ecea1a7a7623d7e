"""Seeded random use of every visible control, with zooming, log axes, saving and reopening.

Controls are found by their type, so a new one is covered without a change here.
"""

import os

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QApplication,
    QComboBox,
    QFileDialog,
    QLineEdit,
    QSlider,
)

from lsqstudio import FitError
from lsqstudio.batch import fit_selected_series
from lsqstudio.document import edits
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.gui.session import FIT_JOB

LEFT_BUTTON = Qt.MouseButton.LeftButton
STEP_COUNT = int(os.environ.get("LSQSTUDIO_STRESS_STEPS", 90))
FIRST_SEED = int(os.environ.get("LSQSTUDIO_STRESS_SEED", 0))
SEED_COUNT = int(os.environ.get("LSQSTUDIO_STRESS_SEEDS", 2))
STEPS_PER_CHECK = 30
MODELS = ["line", "poly(3)", "exponential_decay", "gaussian + line", "u = x/t; a*exp(-u)", "a*(x"]
FIELD_TEXTS = ["", "0", "2", "-1", "0.5", "1e9", "sqrt(f)", "0.1*y", "g = 2*c1", "c0 = c1", "?("]
CONTROL_TYPES = [QAbstractButton] * 3 + [QComboBox] * 2 + [QLineEdit, QSlider, QAbstractItemView]
SKIPPED_COMMANDS = ("new", "close", "dark", "manual", "record", "lesson_", "export_handout")
"""Prefixes of the commands that leave the window, or change the whole application."""
FILE_DIALOG_RESULTS = {
    "getOpenFileName": ("", ""),
    "getOpenFileNames": ([], ""),
    "getSaveFileName": ("", ""),
    "getExistingDirectory": "",
}


class ControlFuzzer:
    def __init__(self, user, seed):
        self.user, self.window, self.rng = user, user.window, np.random.default_rng(seed)

    def step(self):
        actions = [self.use_control] * 5 + [self.run_command] * 3 + [self.set_model, self.edit_row]
        self.choose_from([*actions, self.drag_in_plot])()
        QApplication.processEvents()
        while widget := QApplication.activePopupWidget() or QApplication.activeModalWidget():
            widget.close()

    def choose_from(self, items):
        return items[self.rng.integers(len(items))]

    def use_control(self):
        control_type = self.choose_from(CONTROL_TYPES)
        controls = self.window.findChildren(control_type)
        if not (controls := [each for each in controls if each.isVisible() and each.isEnabled()]):
            return
        control = self.choose_from(controls)
        if control_type is QAbstractButton:
            if not getattr(control, "menu", lambda: None)():  # A menu would block until closed.
                control.click()
        elif control_type is QAbstractItemView:
            viewport = control.viewport()
            self.user.qtbot.mouseClick(viewport, LEFT_BUTTON, pos=self.choose_position(viewport))
        elif control_type is QComboBox and control.count():
            control.setCurrentIndex(index := int(self.rng.integers(control.count())))
            control.activated.emit(index)
        elif control_type is QSlider:
            control.setValue(self.rng.integers(control.minimum(), control.maximum() + 1))
        elif control_type is QLineEdit:
            control.setText(self.choose_from(FIELD_TEXTS))
            self.user.qtbot.keyClick(control, Qt.Key.Key_Return)

    def run_command(self):
        names = [name for name in self.window.commands if not name.startswith(SKIPPED_COMMANDS)]
        if self.rng.random() < 0.9:  # An example replaces the state that the other steps built.
            names = [name for name in names if not name.startswith("example_")]
        self.window.commands[self.choose_from(names)].trigger()

    def choose_position(self, widget):
        return QPoint(*(int(self.rng.random() * size) for size in widget.size().toTuple()))

    def drag_in_plot(self):
        qtbot, viewport = self.user.qtbot, self.user.plot.viewport()
        qtbot.mousePress(viewport, LEFT_BUTTON, pos=self.choose_position(viewport))
        qtbot.mouseMove(viewport, end := self.choose_position(viewport))
        qtbot.mouseRelease(viewport, LEFT_BUTTON, pos=end)

    def set_model(self):
        self.user.session.edit_options("model", model=self.choose_from(MODELS))

    def edit_row(self):
        series = self.user.session.series
        rows = self.rng.permutation(len(series))[:1]
        self.user.session.edit_series("exclude", edits.set_excluded(series, rows, True))


def wait_for_fit(user):
    """Do not wait for the intervals, which can take a minute for a model that misses the data."""
    user.qtbot.waitUntil(lambda: not user.session.worker.is_busy(FIT_JOB), timeout=120_000)
    return user.window.fit


def assert_saved_document_gives_the_displayed_fit(user, path):
    displayed = wait_for_fit(user)
    save_document(user.session.document, path)
    try:
        expected = fit_selected_series(load_document(path))
    except FitError:
        assert displayed is None
    else:
        assert displayed.params == pytest.approx(expected.params, rel=1e-9, nan_ok=True)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEED_COUNT))
def test_random_controls_raise_nothing_and_survive_saving(open_window, tmp_path, monkeypatch, seed):
    for name, result in FILE_DIALOG_RESULTS.items():
        monkeypatch.setattr(QFileDialog, name, lambda *_, result=result, **__: result)
    rng, x = np.random.default_rng(seed), np.arange(24) / 2
    counts = rng.poisson(40 * np.exp(-x / np.array([[3], [5]])) + 2)
    rows = [f"{x[i]},{counts[0, i]},{counts[1, i]},{'ab'[i % 2]}" for i in range(len(x))]
    (data_path := tmp_path / "counts.csv").write_text("\n".join(["t,A,B,lot", *rows]))
    user, saved_path = open_window(), tmp_path / "work.lsq"
    user.window.files.open_paths(data_path)
    user.wait_until_idle()
    if seed % 2:
        user.run_command("split_groups")
    fuzzer = ControlFuzzer(user, seed)
    for step in range(1, STEP_COUNT + 1):
        fuzzer.step()
        if step % STEPS_PER_CHECK == 0:
            assert_saved_document_gives_the_displayed_fit(user, saved_path)
            user.window.close()
            user = open_window()
            with user.qtbot.waitSignal(user.session.documentChanged, timeout=30_000):
                user.window.files.open_paths(saved_path)
            fuzzer.user, fuzzer.window = user, user.window
