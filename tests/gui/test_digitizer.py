"""Digitizing a picture in the window."""

import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt
from PySide6.QtGui import QImage

import lsqstudio.cli
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.export import ExportContext
from lsqstudio.export.formats import render_export
from lsqstudio.gui.digitizer.layers import PictureLayer
from tests.digitizing.rendered_plots import render_plot
from tests.gui.clipping import find_clipped_widgets

U = np.linspace(0.1, 0.9, 9)


class PictureUser:
    """Coordinates are fractions of the picture's axes."""

    def __init__(self, user, rendered):
        self.user, self.rendered, self.session = user, rendered, user.session
        user.window.files.open_paths(rendered.path)
        user.wait_until_idle()
        self.layer = user.plot.findChild(PictureLayer)

    def to_data(self, u, v):
        pixel = self.layer.get_transform().map(QPointF(*self.rendered.to_pixel(u, v)))
        viewport = self.user.plot.get_viewport()
        return float(viewport.x.to_data(pixel.x())), float(viewport.y.to_data(pixel.y()))

    def click(self, u, v):
        return self.user.click(*self.to_data(u, v))

    def press_button(self, name):
        self.user.qtbot.mouseClick(self.user.find_widget(name), Qt.MouseButton.LeftButton)
        self.user.wait_until_idle()

    def type_value(self, name, text):
        return self.user.type_into(self.user.find_widget(f"mark_{name}"), text)

    def calibrate(self):
        marks = {"x1": (0, 0, -2), "x2": (1, 0, 8), "y1": (0, 0, 100), "y2": (0, 1, 600)}
        for name, (u, v, value) in marks.items():
            self.click(u, v)
            self.type_value(name, str(value))

    def trace_markers(self):
        self.press_button("picture_trace")
        self.user.choose_item("trace_kind", "Markers")
        return self.click(0.5, 0.45)


@pytest.fixture
def rendered(tmp_path):
    def draw(plot):
        plot(U, 0.2 + U / 2, "ro", label="Sample")

    return render_plot(tmp_path / "plot.png", draw, rotation=1)


@pytest.fixture
def picture(open_window, rendered):
    picture = PictureUser(open_window(), rendered)
    picture.calibrate()
    return picture


def test_clicked_points_are_fitted_and_follow_the_calibration(picture):
    for u in U[::2]:
        fit = picture.click(u, 0.2 + u / 2)
    assert list(fit.params.values()) == pytest.approx([250, 25], rel=0.015)
    assert not find_clipped_widgets(picture.user.window)
    corner = picture.layer.get_transform().map(QPointF(200, 200))
    picture.press_button("picture_axes")
    corrected = picture.type_value("y2", "1100")
    assert corrected.params["c1"] == pytest.approx(2 * fit.params["c1"], rel=1e-9)
    assert (picture.layer.get_transform().map(QPointF(200, 200)) - corner).manhattanLength() < 8
    picture.user.drag(picture.to_data(0, 1), picture.to_data(0, 0.5))
    assert picture.user.window.fit.params["c1"] == pytest.approx(100, rel=0.02)
    picture.user.run_command("undo")
    assert picture.user.window.fit.params == corrected.params


def test_brush_removes_the_legend_from_a_trace_in_one_undo_step(picture):
    assert picture.trace_markers().points == len(U) + 1
    picture.press_button("picture_brush")
    picture.user.drag(picture.to_data(0.02, 0.95), picture.to_data(0.2, 0.95))
    np.testing.assert_allclose(picture.session.series.x_values, 10 * U - 2, atol=0.05)
    np.testing.assert_allclose(picture.session.series.y_values, 200 + 250 * U, atol=2.5)
    assert picture.user.run_command("undo").points == len(U) + 1
    assert not picture.session.series.digitization.masks


def test_bad_marks_and_colors_are_explained_in_place_and_keep_the_points(picture):
    values = picture.trace_markers().data.y
    problem = picture.user.find_widget("picture_problem")
    picture.click(0.8, 0.1)
    assert problem.isVisible() and "background" in problem.text()
    picture.press_button("picture_axes")
    picture.user.find_widget("picture_log_x").click()
    assert "logarithmic x axis has no -2" in problem.text()
    picture.type_value("x1", "8")
    assert "Both x marks" in problem.text()
    assert (picture.session.series.y_values == values).all()
    picture.type_value("x1", "0.08")
    assert not problem.isVisible() and picture.layer.isVisible()
    assert picture.session.series.x_values[-1] == pytest.approx(0.08 * 100**0.9, rel=0.02)


def test_document_keeps_one_picture_for_its_curves_and_reports_name_it(
    picture, open_window, tmp_path
):
    fit = picture.trace_markers()
    for format in ("text", "json"):
        report = render_export(ExportContext(fit, picture.session.series), format)
        assert "digitized from plot.png" in report
    picture.press_button("add_curve")
    save_document(picture.session.document, tmp_path / "work.lsq")
    picture.rendered.path.unlink()
    document = load_document(tmp_path / "work.lsq")
    first, second = (series.digitization for series in document.series)
    original = picture.session.document.series[0].digitization
    assert first.picture is second.picture and first.picture.content == original.picture.content
    assert (first.calibration, first.trace) == (original.calibration, original.trace)
    user = open_window(document=document)
    assert user.plot.findChild(PictureLayer).isVisible()
    user.find_widget("remove_picture").click()
    assert not any(series.digitization for series in user.session.document.series)
    assert "digitized" in user.session.document.series[0].table.notes[0]


def test_point_drag_does_not_draw_the_picture_again(picture, monkeypatch):
    picture.trace_markers()
    picture.press_button("picture_click")
    draw_calls, user = [], picture.user
    monkeypatch.setattr(picture.layer, "draw", lambda *arguments: draw_calls.append(arguments))
    user.press(3, 325)
    user.move(3, 400)
    user.plot.repaint()
    draw_calls.clear()
    for y in (420, 440):
        user.move(3, y)
        user.plot.repaint()
    assert user.session.point_drag and not draw_calls
    user.release(3, 440)


@pytest.mark.parametrize("text, is_picture", [("", True), ("1\t2\n3\t4\n5\t7\n", False)])
def test_pasted_picture_opens_unless_it_shows_copied_cells(open_window, rendered, text, is_picture):
    user, mime_data = open_window(), QMimeData()
    mime_data.setImageData(QImage(str(rendered.path)))
    mime_data.setText(text)
    user.window.files.open_mime_data(mime_data)
    user.wait_until_idle()
    assert (user.session.series.digitization is not None) == is_picture


def test_command_prints_the_points_and_saves_a_document(rendered, tmp_path, capsys):
    flags = [
        f"--{axis}-mark={left},{top}={value}"
        for axis, marks in zip("xy", rendered.get_marks(), strict=True)
        for left, top, value in marks
    ]
    flags += ["--color=red", "--markers", "--mask=0,0,400,200", f"--save={tmp_path / 'a.lsq'}"]
    assert lsqstudio.cli.main(["digitize", str(rendered.path), *flags]) == 0
    rows = np.loadtxt(capsys.readouterr().out.splitlines(), delimiter=",", skiprows=1)
    np.testing.assert_allclose(rows[:, 0], 10 * U - 2, atol=0.05)
    assert (load_document(tmp_path / "a.lsq").current.y_values == rows[:, 1]).all()
