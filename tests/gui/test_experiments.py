"""Whole experiments in the window: replicates, controls, tests, unknowns and templates."""

import numpy as np
import pytest
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QAbstractButton, QDialog, QFileDialog

from lsqstudio.document import Document, Series
from lsqstudio.document.series_list import split_by_group
from lsqstudio.gui.batch.sharing_menu import SharingTestMenu
from lsqstudio.gui.context import get_feature
from lsqstudio.gui.files.controller import FileController
from lsqstudio.tables import Column, Table
from tests.plates import write_plate, write_standard_curve


def open_file(user, path):
    get_feature(user.window, FileController).open_paths(path)
    user.wait_until_idle()


def click_banner(user, text):
    buttons = user.window.banner.findChildren(QAbstractButton)
    next(button for button in buttons if button.text() == text).click()
    user.wait_until_idle()


def choose_in_menu(user, menu, text):
    user.window.findChild(SharingTestMenu).populate()
    next(action for action in menu.actions() if action.text() == text).trigger()
    user.wait_until_idle()


def test_a_plate_is_analyzed_and_repeated_on_another(open_window, tmp_path, monkeypatch):
    user = open_window(model="dose_response")
    open_file(user, write_plate(tmp_path / "first.csv", {"A": 10, "B": 40}))
    user.run_command("normalize")
    user.find_widget("zero_control").setCurrentText("Blank")
    user.find_widget("full_control").setCurrentText("DMSO")
    user.window.findChild(QDialog).accept()
    user.find_widget("share_plateau").click()
    user.run_command("replicates_sd")
    user.run_command("batch_drawer")
    menu = user.window.findChild(SharingTestMenu)
    choose_in_menu(user, menu, "Does ec50 differ?")
    choose_in_menu(user, menu.actions()[-1].menu(), "A")
    assert user.window.fit.params["baseline"] == pytest.approx(100, abs=3)
    assert "ec50 differs" in user.find_widget("batch_tests").text()
    assert "ec50 ratio" in user.find_widget("batch_table").table_model.headers

    second = write_plate(tmp_path / "second.csv", {"A": 10, "C": 90}, seed=1, x_name="nM")
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(second)], ""))
    user.find_widget("apply_template_link").click()
    user.wait_until_idle()
    next(each for each in user.window.findChildren(QDialog) if each.isVisible()).accept()
    user.wait_until_idle()
    click_banner(user, "Save report")
    report = (tmp_path / "second report.html").read_text(encoding="utf-8")
    assert "ec50 / A" in report and "<td>C</td>" in report and "the mean of DMSO" in report


def test_unknowns_are_listed_and_copied_at_full_precision(open_window, tmp_path):
    user = open_window(model="line")
    open_file(user, write_standard_curve(tmp_path / "elisa.csv"))
    user.window.session.edit_series("choose y", replace_axes(user.window.session.series))
    user.run_command("unknowns_drawer")
    assert [row[0] for row in user.find_widget("samples").rows] == ["Sample", "P1", "P2", "P3"]
    user.find_widget("copy_unknowns").click()
    concentration = QGuiApplication.clipboard().text().splitlines()[1].split("\t")[5]
    assert float(concentration) == pytest.approx(10 * user.window.fit.inverse(0.65)[0].value)


def replace_axes(series):
    return Series(series.table, (1,), 3)


def test_one_click_compares_models_of_inhibition(open_window):
    x, level = np.tile([1, 2, 5, 10, 20, 50.0], 3), np.repeat([0, 5, 20.0], 6)
    y = 10 * x / (4 * (1 + level / 6) + x) + np.random.default_rng(0).normal(0, 0.05, 18)
    table = Table(tuple(map(Column, "SvI", (x, y, level))), np.arange(18) + 2)
    user = open_window(document=Document(tuple(split_by_group(Series(table, (0,), 1), 2))))
    session = user.window.session
    session.edit("model", session.document.with_options(model="uncompetitive_inhibition"))
    user.wait_until_idle()
    user.find_widget("competitive_inhibition").click()
    user.run_command("compare_drawer")
    assert user.window.fit.params["ki"] == pytest.approx(6, rel=0.1)
    (pinned,) = session.snapshot.pinned_fits.values()
    assert len(pinned.global_solution.solutions) == 3


def test_y_list_leads_to_numbered_replicates(open_window):
    x = np.arange(6.0)
    names = [f"{compound} {number} (AU)" for compound in ("Drug", "Vehicle") for number in (1, 2)]
    columns = (Column("Dose", x), *(Column(name, x * (i + 1)) for i, name in enumerate(names)))
    user = open_window(document=Document((Series(Table(columns, np.arange(6)), (0,), 1),)))
    box = user.find_widget("y_column")
    box.setCurrentIndex(box.findText("Several columns…"))
    assert box.currentText() == names[0]
    user.window.findChild(QDialog).accept()
    series = user.session.document.series
    assert [(each.y_name, len(each)) for each in series] == [
        ("Drug (AU)", 12),
        ("Vehicle (AU)", 12),
    ]
