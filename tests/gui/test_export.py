"""The Export dialog."""

import json
from dataclasses import replace
from threading import Event

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFileDialog

import lsqstudio
from lsqstudio.document.document import Document, FileOrigin, generate_id
from lsqstudio.document.lessons import build_xy_series
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.export import ExportOptions, formats
from lsqstudio.export.figures import create_figure
from lsqstudio.export.formats import FORMATS
from lsqstudio.gui.files.export_dialog import ExportDialog
from lsqstudio.gui.files.export_source import prepare_export_context
from lsqstudio.progress import checkpoint
from lsqstudio.tables import ReadOptions


class ExportDriver:
    def __init__(self, user):
        self.user, self.qtbot = user, user.qtbot
        user.run_command("export")
        self.dialog = user.window.findChild(ExportDialog)
        self.preview, self.controls = self.dialog.preview, self.dialog.form.controls
        self.button_bar = self.dialog.button_bar

    def wait_until_idle(self):
        self.qtbot.waitUntil(
            lambda: self.dialog.is_preview_current and self.user.session.worker.is_idle,
            timeout=30_000,
        )

    def select_format(self, name):
        format_list = self.dialog.format_list
        (item,) = format_list.findItems(FORMATS[name].title, Qt.MatchFlag.MatchExactly)
        format_list.scrollToItem(item)
        position = format_list.visualItemRect(item).center()
        self.qtbot.mouseClick(format_list.viewport(), Qt.MouseButton.LeftButton, pos=position)
        self.wait_until_idle()

    def type_into(self, field, text):
        self.controls[field].clear()
        self.qtbot.keyClicks(self.controls[field], text)
        self.wait_until_idle()

    def click_button(self, button):
        self.qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

    def copy_to_clipboard(self):
        self.click_button(self.button_bar.copy_button)
        self.wait_until_idle()
        return QGuiApplication.clipboard()


@pytest.fixture
def exporter(open_window, parabola):
    yield ExportDriver(open_window(*parabola, model="poly(2)"))
    QGuiApplication.clipboard().clear()


def test_each_format_type_has_its_preview_and_options(exporter):
    preview, controls = exporter.preview, exporter.controls
    inapplicable = {"at", "replicate_style", "hide_excluded", "fill_peaks", "label_peaks"}
    inapplicable.add("column_names")
    for name, page in [
        ("svg", "image_view"),
        ("html", "html_view"),
        ("xlsx", "sheet_tabs"),
        ("c", "text_view"),
    ]:
        exporter.select_format(name)
        assert preview.currentWidget() is getattr(preview, page)
        visible_fields = {field for field, control in controls.items() if control.isVisible()}
        assert visible_fields == set(FORMATS[name].option_names) - inapplicable
        assert exporter.button_bar.copy_button.isEnabled() == (name != "xlsx")
    controls["single"].click()
    exporter.wait_until_idle()
    assert "float model(float x)" in preview.text_view.toPlainText()


def test_table_is_copied_as_cells_and_figure_as_image(exporter):
    exporter.select_format("curve")
    exporter.type_into("grid_points", "4")
    rows = [line.split("\t") for line in exporter.copy_to_clipboard().text().splitlines()]
    assert [float(row[1]) for row in rows[1:]] == list(
        exporter.user.window.fit.predict([1, 4, 7, 10])
    )
    exporter.select_format("png")
    exporter.type_into("width", "10,16")
    exporter.type_into("dpi", "50")
    assert exporter.copy_to_clipboard().image().width() == 200
    exporter.controls["unit"].setCurrentText("Inches")
    assert exporter.controls["width"].text() == "4"


def test_export_uses_latest_edit_before_its_fit_is_displayed(exporter):
    exporter.select_format("json")
    exporter.user.session.edit_options("degree", model="poly(4)")
    assert json.loads(exporter.copy_to_clipboard().text())["model"] == "poly(4)"
    assert '"poly(4)"' in exporter.preview.text_view.toPlainText()
    exporter.user.session.edit_options("model", model="a*x +")
    exporter.wait_until_idle()
    assert "no fit to export" in exporter.preview.message_label.text()
    assert not (
        exporter.button_bar.copy_button.isEnabled() or exporter.button_bar.save_button.isEnabled()
    )


def test_invalid_option_shows_error_in_preview(exporter):
    exporter.select_format("curve")
    exporter.type_into("grid_points", "many")
    assert exporter.preview.message_label.text() == "Points must be a whole number, not 'many'."
    assert not exporter.button_bar.save_button.isEnabled()
    exporter.select_format("python")
    assert exporter.button_bar.save_button.isEnabled()


def test_save_prompts_for_path_and_reports_failure(exporter, tmp_path):
    exporter.select_format("csv")
    exporter.click_button(exporter.button_bar.save_button)
    file_dialog = exporter.dialog.findChild(QFileDialog)
    assert file_dialog.selectedFiles()[0].endswith("data-coefficients.csv")
    assert not file_dialog.testOption(QFileDialog.Option.DontConfirmOverwrite)
    file_dialog.setDirectory(str(tmp_path))
    file_dialog.accept()
    exporter.wait_until_idle()
    assert (tmp_path / "data-coefficients.csv").read_text() == exporter.user.window.fit.export(
        "csv"
    )
    exporter.button_bar.save_to(str(tmp_path / "missing" / "a.csv"))
    exporter.wait_until_idle()
    assert "there is no directory" in exporter.button_bar.message_label.text()


def test_source_file_is_never_overwritten(exporter, tmp_path):
    (path := tmp_path / "run.csv").write_text("x,y\n1,2\n2,3\n3,5\n4,6\n")
    session = exporter.user.session
    origin = FileOrigin(path, ReadOptions(), session.series.table, {})
    session.edit_series("link", replace(session.series, origin=origin))
    exporter.select_format("csv")
    exporter.button_bar.save_to(str(path))
    exporter.wait_until_idle()
    assert "is the file that was read" in exporter.button_bar.message_label.text()
    assert path.read_text().startswith("x,y")


def test_cancelled_save_leaves_no_file(exporter, tmp_path, monkeypatch):
    def render_until_cancelled(*arguments):
        while not Event().wait(0.01):
            checkpoint()

    exporter.select_format("text")
    monkeypatch.setattr(formats, "render_export", render_until_cancelled)
    exporter.button_bar.save_to(str(tmp_path / "slow.txt"))
    exporter.qtbot.waitUntil(exporter.button_bar.cancel_button.isVisible)
    exporter.click_button(exporter.button_bar.cancel_button)
    exporter.wait_until_idle()
    assert exporter.button_bar.save_button.isEnabled() and not (tmp_path / "slow.txt").exists()


def test_preferences_persist_except_transient_fields(exporter, open_window, parabola):
    exporter.select_format("pdf")
    exporter.type_into("width", "8.6")
    exporter.type_into("title", "Run 1")
    exporter.user.window.close()
    assert not exporter.dialog.isVisible()
    reopened = ExportDriver(open_window(*parabola))
    assert reopened.dialog.format_list.current_format.name == "pdf"
    assert (reopened.controls["width"].text(), reopened.controls["title"].text()) == ("8.6", "")


def test_figure_includes_overlaid_series_with_latest_fits(open_window, parabola):
    user = open_window(*parabola)
    first = user.session.series
    swapped = replace(first, x=(1,), y=0, name="Swapped", id=generate_id())
    document = replace(user.session.document, series=(first, swapped))
    user.session.edit("add", document.with_options(model="poly(2)"))
    (axes,) = create_figure(prepare_export_context(user.window)(), ExportOptions(plot="fit")).axes
    points, curve = axes.lines[-2:]
    assert axes.get_legend().get_texts()[1].get_text() == "Swapped"
    assert points.get_xdata().tolist() == parabola[1].tolist()
    expected = lsqstudio.fit(*parabola[::-1], "poly(2)").predict(curve.get_xdata())
    assert curve.get_ydata() == pytest.approx(expected)


def test_figure_does_not_depend_on_the_selected_series(open_window, parabola):
    user, (x, y) = open_window(*parabola), parabola
    series = [build_xy_series(x, y + offset, ("x", "y"), "") for offset in (0, 1, 2)]
    series = tuple(replace(each, name=name) for each, name in zip(series, "ABC", strict=True))
    images = []
    for index in range(3):
        user.session.edit("select", replace(user.session.document, series=series, index=index))
        context = replace(prepare_export_context(user.window)(), x_limits=None, y_limits=None)
        images.append(formats.render_export(context, "svg", ExportOptions(plot="fit")))
    assert images[0] == images[1] == images[2]


def test_figure_style_is_saved_in_the_document_as_one_undo_step(exporter, open_window, tmp_path):
    session = exporter.user.session
    exporter.select_format("svg")
    assert not exporter.controls["fill_peaks"].isVisible()
    exporter.controls["black_white"].click()
    exporter.type_into("y_max", "25")
    save_document(session.document, tmp_path / "work.lsq")
    exporter.user.run_command("undo")
    assert session.history.undo_label is None and exporter.controls["y_max"].text() == ""
    reopened = ExportDriver(open_window(document=load_document(tmp_path / "work.lsq")))
    assert reopened.controls["y_max"].text() == "25"
    assert reopened.controls["black_white"].isChecked()


def test_results_are_shown_and_copied_with_units(open_window):
    x, y = np.array([1.0, 2, 3, 4]), np.array([4.0, 8.1, 11.9, 16.1])
    series = build_xy_series(x, y, ("Length (m)", "Period² (s²)"), "")
    user = open_window(document=Document((series,)).with_options(model="line"))
    assert user.find_widget("coefficients").get_cell_text(1, 0) == "slope (s²/m)"
    user.run_command("copy_quote")
    assert "slope = 4.010 ± 0.052 s²/m" in QGuiApplication.clipboard().text()
    user.run_command("copy_named_equation")
    assert QGuiApplication.clipboard().text().endswith("4.01·Length")
