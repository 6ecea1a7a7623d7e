"""Seeded random interaction with the window, much of it while fits are running."""

import gc
import os
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication, QComboBox, QSlider

from lsqstudio import Fit, FitError
from lsqstudio.document import Document, edits
from lsqstudio.gui import application, session

STEP_COUNT = int(os.environ.get("LSQSTUDIO_STRESS_STEPS", 700))
MODELS = ["poly(2)", "poly(12)", "line", "a*exp(-x/tau) + c", "gaussian + line", "gp(0.5)", "a*(x"]
COMMANDS = ["undo", "undo", "redo", "pin", "log_x", "log_y", "fit_to_view", "select_all"]


class RandomActor:
    """Performs one random user action per `step`."""

    def __init__(self, user, seed, data_path):
        self.user, self.session, self.data_path = user, user.session, data_path
        self.rng = np.random.default_rng(seed)

    def step(self):
        actions = [self.add_point, self.add_point, self.drag_point, self.remove_row]
        actions += [self.exclude_rows, self.set_model, self.select_component, self.select_component]
        actions += [self.move_slider, self.run_command, self.run_command, self.toggle_drawer]
        self.choose_from([self.open_file] if self.rng.random() < 0.01 else actions)()
        if self.rng.random() < 0.3:
            QApplication.processEvents()

    def choose_from(self, items):
        return items[self.rng.integers(len(items))]

    def sample_rows(self):
        row_count = len(self.session.series)
        return np.unique(self.rng.integers(row_count, size=2)) if row_count else np.zeros(0, int)

    def apply_edit(self, edit, *arguments):
        self.session.edit_series("edit", edit(self.session.series, *arguments))

    def add_point(self):
        self.apply_edit(edits.add_point, *self.rng.normal(5, 3, 2))

    def remove_row(self):
        self.apply_edit(edits.remove_rows, self.sample_rows()[:1])

    def exclude_rows(self):
        self.apply_edit(edits.set_excluded, self.sample_rows(), self.rng.random() < 0.4)

    def drag_point(self):
        for row in self.sample_rows()[:1]:
            self.session.start_drag()
            for x, y in self.rng.normal(5, 3, (3, 2)):
                self.apply_edit(edits.move_point, row, x, y)
                QApplication.processEvents()
            self.session.end_drag()

    def set_model(self):
        self.session.edit_options("model", model=self.choose_from(MODELS))

    def select_component(self):
        combo_box = self.user.find_widget(self.choose_from(["loss", "penalty"]), QComboBox)
        combo_box.setCurrentIndex(self.rng.integers(combo_box.count()))

    def move_slider(self):
        sliders = self.user.window.left_column.findChildren(QSlider)
        if visible_sliders := [slider for slider in sliders if slider.isVisible()]:
            slider = self.choose_from(visible_sliders)
            slider.setValue(self.rng.integers(slider.minimum(), slider.maximum() + 1))

    def run_command(self):
        self.user.window.commands[self.choose_from(COMMANDS)].trigger()

    def toggle_drawer(self):
        names = [name for name in self.user.window.commands if name.endswith("_drawer")]
        self.user.window.commands[self.choose_from(names)].trigger()

    def open_file(self):
        self.user.window.files.open_paths(self.data_path)


def assert_fit_matches_cold_start(user):
    displayed, document = user.wait_until_idle(), user.session.document
    try:
        expected = Fit.from_data(replace(document.current).data, document.options)
    except FitError:
        assert displayed is None
    else:
        assert displayed.params == expected.params
        assert np.array_equal(displayed.residuals, expected.residuals)


@pytest.mark.parametrize("seed", range(3))
def test_random_actions_keep_fit_and_history_consistent(open_window, parabola, tmp_path, seed):
    np.savetxt(tmp_path / "other.csv", np.transpose(parabola)[::2], delimiter=",")
    user = open_window(*parabola)
    initial_document, actor = user.session.document, RandomActor(user, seed, tmp_path / "other.csv")
    for step in range(STEP_COUNT):
        actor.step()
        if step % 100 == 99:
            assert_fit_matches_cold_start(user)
    user.wait_until_idle()
    while user.session.history.undo_label:
        user.session.history.undo()
    assert user.session.document == initial_document


def collect_garbage():
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    gc.collect()


def test_closing_during_fit_leaks_no_sessions_threads_or_widgets(open_window, parabola):
    series = open_window(*parabola).session.series
    collect_garbage()
    thread_count, widget_count = threading.active_count(), len(QApplication.allWidgets())
    session_references = []
    for model in MODELS[:5]:
        window = application.show_window(
            Document((series,)).with_options(model=model, loss="bisquare"), False
        )
        QApplication.processEvents()
        session_references.append(weakref.ref(window.session))
        window.close()
        window.deleteLater()
    del window
    collect_garbage()
    assert [reference() for reference in session_references] == [None] * 5
    assert (threading.active_count(), len(QApplication.allWidgets())) == (
        thread_count,
        widget_count,
    )


def test_garbage_collection_is_disabled_on_worker(open_window, parabola, monkeypatch):
    """Destroying a Qt object there deadlocks with the GUI thread, even in a window's first fit."""
    gc_states, compute_snapshot = [], session.compute_snapshot

    def record_gc_state(*arguments):
        gc_states.append(gc.isenabled())
        return compute_snapshot(*arguments)

    monkeypatch.setattr(session, "compute_snapshot", record_gc_state)
    open_window(*parabola)
    assert gc_states == [False]
