"""A plate following an edit, and Split and Reload: `python -m tests.benchmarks.experiments`."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from lsqstudio.document import Document, edits
from lsqstudio.document.data_files import read_series
from lsqstudio.document.reloading import Reloader
from lsqstudio.document.series_list import split_by_group, split_by_layout
from lsqstudio.gui.snapshot import FitSnapshot, compute_snapshot
from lsqstudio.solver import FitOptions
from tests.benchmarks._timing import measure_milliseconds
from tests.plates import write_plate


def report_plate(directory, title, first_ec50):
    """The edits are in the first compound."""
    ec50_by_name = {f"C{index}": value for index, value in enumerate(np.geomspace(3, 200, 16))}
    ec50_by_name["C0"] = first_ec50
    path = write_plate(directory / "plate.csv", ec50_by_name, controls=False)
    series, options = tuple(split_by_layout(read_series(path))), FitOptions("dose_response")
    document = Document(series, options=options, shared=("plateau", "baseline"))
    snapshot, durations = compute_snapshot(document, FitSnapshot(document), False), []
    for row in range(20):
        excluded = edits.set_excluded(document.current, np.array([row]), True)
        task = partial(compute_snapshot, document.with_current(excluded), snapshot, False)
        duration, snapshot = measure_milliseconds(task)
        durations.append(duration)
    median, worst = np.median(durations), max(durations)
    print(f"384 wells, one of {title} excluded: {median:.0f} ms, at worst {worst:.0f} ms")


def report_split_and_reload(directory, count):
    path = directory / "long.csv"
    rows = (f"well {i},{x},{x * i}\n" for i in range(count) for x in range(10))
    path.write_text("well,x,y\n" + "".join(rows))
    split_time, groups = measure_milliseconds(partial(split_by_group, read_series(path), 0))
    with path.open("a") as file:
        file.write("well 1,10,10\n")
    reloader = Reloader(lambda origin: read_series(origin.path, origin.options))
    reload_time, _ = measure_milliseconds(partial(reloader.reload_all, groups))
    print(f"{count:,} series: Split {split_time:.0f} ms, Reload {reload_time:.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        report_plate(Path(name), "an active compound", 3)
        report_plate(Path(name), "an inactive compound", 1e9)
        for series_count in (1_000, 10_000):
            report_split_and_reload(Path(name), series_count)
