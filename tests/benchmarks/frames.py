"""Times the window from an edit until every view shows it, beside a minimal pyqtgraph program.

Set QT_SCALE_FACTOR=2 to time a display at 200%.
"""

import time

import numpy as np
import pyqtgraph as pg
from numpy.polynomial import Polynomial
from PySide6.QtCore import QEventLoop
from PySide6.QtWidgets import QApplication

from lsqstudio.document import Document, Series
from lsqstudio.gui import application
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.solver import FitOptions
from lsqstudio.tables import Column, Table

LOSSES = ("squared", "absolute", "huber", "quantile(0.9)")
MILLION = 1_000_000


def simulate_document(point_count, loss, series_count=1):
    rng, series = np.random.default_rng(0), []
    for index in range(series_count):
        x = rng.uniform(0, 10, point_count)
        y = np.sin(x / 2) + 0.1 * index + rng.normal(0, 0.2, point_count)
        table = Table((Column("x", x), Column("y", y)), np.arange(point_count) + 2)
        series.append(Series(table, (0,), 1, name=f"Series {index + 1}"))
    return Document(tuple(series), options=FitOptions(model="poly(3)", loss=loss))


def move_point(session, step):
    session.move_dragged_point(5 + np.cos(step / 10), np.sin(step / 10))


def change_degree(session, step):
    session.edit_options("change degree", model=f"poly({4 + step % 3})")


def change_strength(session, step):
    session.edit_options("change strength", penalty=f"ridge({1e-4 * 1.1**step:.3g})")


def start_drag(session, edit):
    if edit is move_point:
        session.start_point_drag(0)
    else:
        session.start_drag()


def process_events_until(condition):
    while not condition():
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    process_paint_events()


def process_paint_events():
    """A result may request its repaint in one event loop iteration and paint in the next."""
    QApplication.processEvents()
    QApplication.processEvents()


def wait_until_idle(window):
    process_events_until(lambda: window.session.worker.is_idle)


def paint_frame(scene):
    """Return once the latest edit is painted, without starting the jobs that follow a frame."""
    QApplication.sendPostedEvents()
    while not scene.is_current:
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    for _ in range(2):
        QApplication.sendPostedEvents()


def measure_frame_times(window, edit, frame_count, is_drag=True):
    """Return the wall time and the CPU time, in ms, until every view has painted each edit."""
    session, scene, times = window.session, window.findChild(SurfacePanel).scene, []
    if is_drag:
        start_drag(session, edit)
    for step in range(frame_count):
        start = np.array([time.perf_counter(), time.process_time()])
        edit(session, step)
        paint_frame(scene)
        times.append([time.perf_counter(), time.process_time()] - start)
        QApplication.processEvents()
        if not is_drag:
            wait_until_idle(window)
    if is_drag:
        session.end_drag()
    wait_until_idle(window)
    return 1000 * np.transpose(times)


def measure_baseline_frame_time(series, frame_count):
    """Return the median ms for numpy's least squares, two `ScatterPlotItem`s and a curve."""
    x, y, grid = series.x_values, series.y_values.copy(), np.linspace(0, 10, 400)
    view = pg.GraphicsLayoutWidget(size=(790, 760), show=True)
    points, residuals = (pg.ScatterPlotItem(size=5, pen=None, brush="w") for _ in range(2))
    fit_plot, residual_plot = view.addPlot(row=0, col=0), view.addPlot(row=1, col=0)
    fit_plot.addItem(points)
    residual_plot.addItem(residuals)
    curve, times = fit_plot.plot(), []
    for step in range(frame_count + 1):
        start = time.perf_counter()
        y[0] = np.sin(step)
        fitted = Polynomial.fit(x, y, 3)
        points.setData(x, y)
        residuals.setData(x, y - fitted(x))
        curve.setData(grid, fitted(grid))
        process_paint_events()
        times.append(time.perf_counter() - start)
        view.ci.getItem(0, 0).disableAutoRange()
        view.ci.getItem(1, 0).disableAutoRange()
    view.close()
    return 1000 * np.median(times[1:])


def measure_preview_times(window, frame_count, start_idle):
    """Return the ms from an edit to the painted provisional curve, and to the exact one.

    Without `start_idle`, each edit interrupts the computation of the previous fit's statistics.
    """
    session, times = window.session, []
    for step in range(frame_count):
        if start_idle:
            wait_until_idle(window)
        start = time.perf_counter()
        change_degree(session, step)
        process_events_until(lambda: session.snapshot.document is session.document)
        preview_time = time.perf_counter()
        process_events_until(lambda: session.is_current and not session.snapshot.is_preview)
        times.append([preview_time - start, time.perf_counter() - start])
    return 1000 * np.median(times, axis=0)


def open_window(point_count, loss, series_count=1):
    document = simulate_document(point_count, loss, series_count)
    window = application.show_window(document, block=False)
    window.resize(application.DEFAULT_WINDOW_SIZE)  # A smaller one may leave out the surface.
    process_paint_events()
    wait_until_idle(window)
    return window


def report_frames(point_count, losses, series_count=1):
    baseline, frame_count = None, 40 if point_count < MILLION else 15
    for loss in losses:
        window = open_window(point_count, loss, series_count)
        times = {
            "drag a point": measure_frame_times(window, move_point, frame_count),
            "drag the degree": measure_frame_times(window, change_degree, frame_count),
            "set the degree": measure_frame_times(window, change_degree, 6, is_drag=False),
            "drag the strength": measure_frame_times(window, change_strength, frame_count),
        }
        window.close()
        baseline = baseline or measure_baseline_frame_time(
            window.session.series, 30 if point_count < MILLION else 2
        )
        size = f"{series_count} x {point_count:,}" if series_count > 1 else f"{point_count:,}"
        for name, (wall_times, cpu_times) in times.items():
            median, p95 = np.quantile(wall_times, [0.5, 0.95])
            print(
                f"{size:>9}  {loss:15}{name:18}{median:7.1f}{p95:7.1f}{np.median(cpu_times):7.1f}"
                f"{baseline:9.1f}{baseline / median:7.1f}x"
            )


def main():
    print(
        f"{'points':>9}  {'loss':15}{'edit':18}{'median':>7}{'95%':>7}{'CPU':>7}{'baseline':>9}"
        "   ratio (ms)"
    )
    for point_count in (100, 1_000, 10_000):
        report_frames(point_count, LOSSES)
    report_frames(100, LOSSES[:1], series_count=8)
    report_frames(MILLION, LOSSES[:1])
    print(f"\n{'points':>9}  {'loss':15}{'provisional':>12}{'exact':>8}{'if busy':>12}  (ms)")
    for loss in (*LOSSES[1:], "bisquare", "minimax"):
        window = open_window(MILLION, loss)
        (preview_time, exact), (busy, _) = (
            measure_preview_times(window, 5, start_idle) for start_idle in (True, False)
        )
        print(f"{MILLION:9,}  {loss:15}{preview_time:12.0f}{exact:8.0f}{busy:12.0f}")
        window.close()


if __name__ == "__main__":
    main()
