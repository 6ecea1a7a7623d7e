"""Saving, opening, reloading and the Table drawer, at a million rows."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from lsqstudio.document import Document, Pin, edits
from lsqstudio.document.data_files import read_series, reload_series
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.solver import FitOptions
from tests.benchmarks._timing import measure_milliseconds

ROW_COUNT = 1_000_000


def report(title, function, repeat_count=1):
    """Print this thread's mean CPU time, which is how long the window would block."""
    duration, result = measure_milliseconds(
        function, repeat_count, clock=time.thread_time, reduce=np.mean
    )
    print(f"{title:<46}{duration:8.1f} ms")
    return result


def report_file_operations(directory):
    rng = np.random.default_rng(0)
    x = np.arange(ROW_COUNT + 100) / 1000
    frame = pl.DataFrame({"t": x, "v": (3 * x + rng.normal(0, 90, len(x))).round(3)})
    frame.head(ROW_COUNT).write_csv(directory / "log.csv")
    series = read_series(directory / "log.csv")
    edited = edits.set_excluded(
        edits.move_point(series, 5, 1, 1), np.arange(0, ROW_COUNT, 50), True
    )
    document = Document((edited,), pins=(Pin("Before", series, FitOptions()),))
    report("save, with edits and a pin", lambda: save_document(document, directory / "log.lsq"))
    report("open", lambda: load_document(directory / "log.lsq"))
    print(f"{'size':<46}{(directory / 'log.lsq').stat().st_size / 1e6:8.1f} MB")
    report("add a column from a formula", lambda: edits.add_column(series, "", "log(v)/t"))
    for title, rows in (("appended", frame), ("reversed", frame.reverse())):
        rows.write_csv(directory / "log.csv")
        reloaded = read_series(directory / "log.csv")
        report(
            f"carry edits over, rows {title}",
            lambda reloaded=reloaded: reload_series(edited, reloaded),
        )
    return document


def report_table_drawer(document):
    from lsqstudio.gui import application

    window = application.show_window(document, block=False)
    drawer = window.drawer_bar.open_drawer("Table")
    sheet, model, session = drawer.sheet, drawer.model, window.session
    while not session.fit:
        application.QApplication.processEvents()
    row_indices = iter(np.random.default_rng(1).integers(ROW_COUNT, size=40).tolist())

    def with_paint(function):
        return lambda: (function(), sheet.grab())

    scroll = with_paint(lambda: sheet.verticalScrollBar().setValue(next(row_indices)))
    report("jump to a row and paint", scroll, 20)
    report("move the cursor", with_paint(lambda: sheet.move_to_cell(next(row_indices), 0)), 10)
    report(
        "type in a cell",
        with_paint(lambda: model.setData(model.index(next(row_indices), 1), "7")),
        5,
    )
    report(
        "select every other row",
        with_paint(lambda: session.select_rows(np.arange(0, ROW_COUNT, 2))),
    )
    report("select all cells", with_paint(sheet.selectAll))
    report("sort", with_paint(lambda: model.sort_by(("v", False))))
    window.close()


def main():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["LSQSTUDIO_HOME"] = directory
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
        report_table_drawer(report_file_operations(Path(directory)))


if __name__ == "__main__":
    main()
