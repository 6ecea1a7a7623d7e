"""CPU time and size of each export of a million points. The workbook gets a tenth of them."""

import time

import numpy as np

import lsqstudio
from lsqstudio.export.formats import FORMATS


def main():
    x = np.linspace(0, 10, 1_000_000)
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.2, len(x))
    for name in (name for name in FORMATS if name not in ("peaks", "unknowns")):
        step = 10 if name == "xlsx" else 1
        lsqstudio.fit(x[:50], y[:50]).export(name)  # Imports are not timed.
        fit = lsqstudio.fit(x[::step], y[::step], "poly(7)")
        start = time.process_time()
        size = len(fit.export(name))
        seconds = time.process_time() - start
        print(f"{name:12}{fit.points:>10,} points{seconds:8.2f} s{size / 1000:>10,.0f} kB")


if __name__ == "__main__":
    main()
