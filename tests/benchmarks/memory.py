"""The window's memory as the points grow, and over many edits. It reads /proc, so needs Linux."""

import gc
import math
import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from lsqstudio.document import edits
from lsqstudio.gui import application
from tests.benchmarks.frames import (
    LOSSES,
    change_degree,
    process_events_until,
    simulate_document,
    wait_until_idle,
)


def move_point(session, step):
    session.edit_series("move point", edits.move_point(session.series, 0, 5, math.sin(step + 1)))


def read_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measure_peak_memory(point_count, loss):
    """Return the seconds until a fit of degree 9 is shown and until idle, and the peak MB."""
    window = application.show_window(simulate_document(100, loss), block=False)
    wait_until_idle(window)
    session, document = (
        window.session,
        simulate_document(point_count, loss).with_options(model="poly(9)"),
    )
    start = time.perf_counter()
    session.edit("open", document)
    process_events_until(lambda: session.is_current and not session.snapshot.is_preview)
    fit_seconds = time.perf_counter() - start
    wait_until_idle(window)
    return fit_seconds, time.perf_counter() - start, read_megabytes("VmHWM")


def measure_memory_growth(point_count, edit, edit_count):
    """Return the resident MB after each quarter of the edits, each of which is an undo step."""
    window, sizes = (
        application.show_window(simulate_document(point_count, "squared"), block=False),
        [],
    )
    for step in range(edit_count):
        edit(window.session, step)
        if step % 20 == 0:
            process_events_until(lambda: window.session.is_current)
        if (step + 1) % (edit_count // 4) == 0:
            wait_until_idle(window)
            gc.collect()
            sizes.append(read_megabytes("VmRSS"))
    return sizes


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    print(f"{'points':>10}  {'loss':10}{'fit, s':>8}{'all, s':>8}{'peak MB':>9}")
    for loss in LOSSES[:3]:
        for point_count in (100_000, 1_000_000, 10_000_000):
            fit_seconds, total_seconds, peak = run_in_subprocess(
                measure_peak_memory, point_count, loss
            )
            print(
                f"{point_count:10,}  {loss:10}{fit_seconds:8.2f}{total_seconds:8.2f}{peak:9.0f}",
                flush=True,
            )
    for point_count, edit_count in ((1_000, 10_000), (1_000_000, 400)):
        for edit in (change_degree, move_point):
            sizes = [
                round(size)
                for size in run_in_subprocess(measure_memory_growth, point_count, edit, edit_count)
            ]
            print(f"{point_count:,} points, {edit_count:,} of {edit.__name__}: {sizes} MB")


if __name__ == "__main__":
    main()
