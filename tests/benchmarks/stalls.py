"""Uses every control of the window, and times the work and the event loop's longest stall."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtCore import Qt, QTimer

from lsqstudio.analysis.surface.extent import SurfaceSettings
from lsqstudio.gui import features
from lsqstudio.gui.files.export_dialog import ExportDialog, open_export_dialog
from lsqstudio.gui.session import FIT_JOB
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.solver import LOSSES, PENALTIES
from tests.benchmarks.frames import MILLION, open_window, process_events_until, wait_until_idle
from tests.benchmarks.wide import simulate_data

DEFAULT_OPTIONS = {"model": "poly(5)", "loss": "squared", "penalty": "none"}
MODELS = ("poly(15)", "poly(auto)", "spline", "loess", "gp", "sine", "gaussian + gaussian + line")
SLOW_OPTIONS = ({"loss": "absolute"}, {"loss": "bisquare"}, {"model": "sine"}, {"penalty": "lasso"})


def set_options(window, **changes):
    window.session.edit_options("choose", **DEFAULT_OPTIONS | changes)


def iter_actions(window, file):
    """Yield each title, with the action and the function that reverts it."""
    surface, reset = window.findChild(SurfacePanel), partial(set_options, window)
    yield "open a file", partial(window.files.open_paths, file), reset
    for kind, names in (("loss", LOSSES), ("penalty", PENALTIES), ("model", MODELS)):
        for name in list(names)[kind != "model" :]:
            yield f"{kind} {name}", partial(set_options, window, **{kind: name}), reset
    for drawer in features.DRAWERS:
        if drawer.is_applicable(window.session):
            toggle = partial(window.drawer_bar.toggle_drawer, drawer.title)
            yield f"{drawer.title} drawer", toggle, toggle
    yield (
        "3D surface",
        *(partial(surface.apply_settings, SurfaceSettings(view)) for view in ("3d", "map")),
    )
    yield "zoom", *(partial(window.canvas.fit_plot.zoom, factor) for factor in (2, 0.5))
    yield "pin", window.commands["pin"].trigger, window.session.undo
    yield (
        "Export dialog",
        partial(open_export_dialog, window),
        lambda: window.findChild(ExportDialog).close(),
    )


def measure_stalls(window, action):
    """Return the ms until the window is idle, and the longest event loop iteration.

    The last value is the most CPU time that the GUI thread spent in one iteration.
    """
    tick_times, cpu_times = [time.perf_counter()], [time.thread_time()]
    timer = QTimer(interval=1, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: tick_times.append(time.perf_counter()))
    timer.timeout.connect(lambda: cpu_times.append(time.thread_time()))
    timer.start()
    action()
    last_busy_time = tick_times[0]
    # Some work begins only after a pause.
    while len(tick_times) < 3 or time.perf_counter() < last_busy_time + 0.3:
        count = len(tick_times)
        process_events_until(lambda count=count: len(tick_times) > count)
        last_busy_time = (
            last_busy_time if window.session.worker.is_idle and count > 1 else tick_times[-1]
        )
    timer.stop()
    durations = last_busy_time - tick_times[0], np.diff(tick_times).max(), np.diff(cpu_times).max()
    return 1000 * np.array(durations)


def measure_cancellation_time(window, changes):
    """Return the longest time that a running fit takes to cancel, over several delays."""
    worker, times = window.session.worker, []
    for delay in (0.02, 0.06, 0.12, 0.25):
        start = time.perf_counter()
        set_options(window, **changes)
        while time.perf_counter() < start + delay:
            process_events_until(lambda: True)
        start = time.perf_counter()
        worker.submit(
            FIT_JOB, time.perf_counter, lambda started, start=start: times.append(started - start)
        )
        result_count = len(times)
        process_events_until(lambda result_count=result_count: len(times) > result_count)
        set_options(window)
        wait_until_idle(window)
    return 1000 * max(times)


def main(counts=(100, 10_000, MILLION)):
    rows = {}
    for count in counts:
        window = open_window(100, "squared")
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory, "table.csv")
            np.savetxt(file, np.transpose(simulate_data("plain", count)), "%.6f", ",")
            for title, action, revert in iter_actions(window, file):
                rows.setdefault(title, []).extend(measure_stalls(window, action))
                revert()
                wait_until_idle(window)
        slowest = max(measure_cancellation_time(window, changes) for changes in SLOW_OPTIONS)
        print(f"{count:,} points: a stale fit is cancelled within {slowest:.0f} ms")
        window.close()
    print(
        f"\n{'ms of work, longest stall, its CPU':36}" + "".join(f"{count:21,}" for count in counts)
    )
    for title, durations in rows.items():
        print(f"{title:36}" + "".join(f"{duration:7.0f}" for duration in durations))


if __name__ == "__main__":
    main(*filter(None, [[int(word) for word in sys.argv[1:]]]))
