"""Typing differential equations, and working with several responses."""

from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import Qt

from lsqstudio.document import Document, Series
from lsqstudio.document.edits import remove_columns
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.tables import Column, Table

LINES = "A' = -k1*A", "B' = k1*A - k2*B", "A(0) = a0"
T = np.linspace(0, 10, 21)


@pytest.fixture
def chain_series():
    noise = np.random.default_rng(0).normal(0, 0.03, (2, len(T)))
    a, b = noise + np.array([5 * np.exp(-0.8 * T), 8 * (np.exp(-0.3 * T) - np.exp(-0.8 * T))])
    columns = Column("note", T), Column("t (s)", T), Column("A (mM)", a), Column("B (mM)", b)
    return Series(Table(columns, np.arange(len(T)) + 2), (1,), 2)


def test_typed_system_follows_ticked_columns_and_a_drag(qtbot, open_window, chain_series):
    user = open_window()
    user.session.edit("open", Document((chain_series,)).with_options(model="a*x"))
    user.wait_until_idle()
    field = user.find_widget("model_formula")
    field.selectAll()
    for line in LINES:
        qtbot.keyClicks(field, line)
        qtbot.keyClick(field, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: "needs an initial value" in user.session.snapshot.error_message)
    qtbot.mouseClick(user.find_widget("model_formula_fix"), Qt.MouseButton.LeftButton)
    assert user.session.document.options.model == "\n".join([*LINES, "B(0) = B0"])
    assert user.find_widget("model_statements").get_text().splitlines()[:3] == list(LINES)

    user.find_widget("y_column").itemToggled.emit(3)
    fit = user.wait_until_idle()
    assert fit.points == 2 * len(T)
    assert fit.params["k2"] == pytest.approx(0.3, rel=0.03)

    user.run_command("points_tool")
    user.press(T[8], chain_series.table.columns[3].values[8])
    user.move(T[8], 3.5)
    moved = user.release(T[8], 3.5)
    assert moved.responses["B (mM)"].data.y[8] == pytest.approx(3.5, abs=0.05)
    assert moved.responses["A (mM)"].data.y[8] == chain_series.y_values[8]
    assert user.session.snapshot.residuals[8] > 0.5

    user.session.edit_options("change model", model="poly(2)")
    assert user.wait_until_idle().points == len(T)


def test_responses_survive_a_removed_column_and_saving(chain_series, tmp_path):
    series = remove_columns(replace(chain_series, responses=(2, 3)), [0])
    save_document(Document((series,)), tmp_path / "chain.lsq")
    loaded = load_document(tmp_path / "chain.lsq").current
    assert loaded.data.response_names == ("A (mM)", "B (mM)")


def test_library_system_takes_every_column_named_after_a_state(open_window, chain_series):
    user = open_window(document=Document((chain_series,)))
    user.choose_item("model", "Consecutive reactions")
    assert list(user.wait_until_idle().responses) == ["A (mM)", "B (mM)"]
    user.run_command("undo")
    assert user.wait_until_idle().points == len(T) and user.session.fit.model == "poly(1)"
