"""CPU time to trace a simulated 2,000 x 1,500 scan, and of a drag with and without it behind."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from lsqstudio.document import Document
from lsqstudio.gui import application
from lsqstudio.pictures import build_calibration, trace_series
from tests.benchmarks._timing import measure_milliseconds
from tests.benchmarks.frames import measure_frame_times, move_point, wait_until_idle
from tests.digitizing.rendered_plots import make_crossing_curves, render_plot


def draw_curves(plot):
    (rising, falling), u = make_crossing_curves(0), np.linspace(0.03, 0.97, 400)
    plot(u, rising(u), color="black")
    plot(u[::20], falling(u[::20]), "o", color="red")


def main():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "scan.jpg"
        rendered = render_plot(path, draw_curves, grid="0.7", jpeg_quality=80, rotation=1, dpi=300)
        calibration = build_calibration(*rendered.get_marks(), False, False)
        for name, color, markers in (("markers", "red", True), ("line", "black", False)):
            trace = partial(trace_series, path, calibration, color, None, markers, 200, 0.15, ())
            first, _ = measure_milliseconds(trace)
            later, series = measure_milliseconds(trace, 3)
            print(f"{name}: {first:.0f} ms at first, then {later:.0f} ms, with decoding")
    for name, shown in (("without", replace(series, digitization=None)), ("with", series)) * 2:
        window = application.show_window(Document((shown,)), block=False)
        wait_until_idle(window)
        _, cpu_times = measure_frame_times(window, move_point, 60)
        print(f"drag {name} the picture: {np.median(cpu_times):.1f} ms a frame")
        window.close()


if __name__ == "__main__":
    main()
