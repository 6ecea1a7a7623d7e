"""Times whole processes: the window beside a bare pyqtgraph script, and the command line."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.benchmarks.wide import simulate_data

# Each script exits as soon as its event loop has painted the plot.
EXIT_AFTER_PAINT = """
import os
from PySide6.QtCore import QTimer
paint = Plot.paintEvent
def paint_and_exit(*arguments):
    paint(*arguments)
    QTimer.singleShot(0, lambda: os._exit(0))
Plot.paintEvent = paint_and_exit
"""
BASELINE_SCRIPT = f"""
import PySide6, pyqtgraph as pg
from pyqtgraph import GraphicsView as Plot
{EXIT_AFTER_PAINT}
plot = pg.plot([1, 2, 3], [1, 4, 9])
pg.exec()
"""
# The imports are those of the `lsqstudio` command, in its order and with its settings.
WINDOW_SCRIPT = f"""
from lsqstudio.cli import main
from lsqstudio.cli.window import prepare_fast_imports
prepare_fast_imports()
import lsqstudio.gui.application
from lsqstudio.gui.plots.plot import LayeredPlot as Plot
{EXIT_AFTER_PAINT}
main([])
"""
FIT_FLAGS = (
    [],
    ["--model", "poly(5)", "--loss", "huber"],
    ["--model", "poly(9)", "--penalty", "lasso"],
    ["--model", "a*sin(w*x + p) + c"],
)


def measure_process(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, timeout=120)
    return time.perf_counter() - start


def main():
    baseline, window = np.median(
        [[measure_process("-c", s) for s in (BASELINE_SCRIPT, WINDOW_SCRIPT)] for _ in range(9)],
        axis=0,
    )
    print(f"first paint: {window:.2f} s, pyqtgraph {baseline:.2f} s, {window / baseline:.2f}x")
    counts = (100, 10_000, 1_000_000)
    print(f"\n{'lsqstudio fit FILE, in s':36}" + "".join(f"{count:11,}" for count in counts))
    with tempfile.TemporaryDirectory() as directory:
        files = [str(Path(directory, f"{count}.csv")) for count in counts]
        for count, file in zip(counts, files, strict=True):
            np.savetxt(file, np.transpose(simulate_data("plain", count)), "%.6f", ",")
        for flags in FIT_FLAGS:
            times = [measure_process("-m", "lsqstudio", "fit", file, *flags) for file in files]
            print(f"{' '.join(flags) or 'a line':36}" + "".join(f"{t:11.2f}" for t in times))


if __name__ == "__main__":
    main()
