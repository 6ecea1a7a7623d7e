"""Times every loss, penalty and kind of model from Python, on several kinds of difficult data.

Each cell is the fit with its standard errors and notes, in ms, as the command line needs them.
"""

import sys
import time

import numpy as np

import lsqstudio
from lsqstudio.solver import LOSSES, PENALTIES

KINDS = ("plain", "sorted", "clustered", "ties", "heavy tails", "outliers", "50 predictors")
JOBS = [
    *(("poly(5)", loss, "none") for loss in (*LOSSES, "max(3*r, -r)", "abs(r)^1.5")),
    *(("poly(9)", "squared", penalty) for penalty in list(PENALTIES)[1:]),
    *(("poly(9)", loss, "lasso(0.001)") for loss in ("huber", "absolute")),
    *((model, "squared", "none") for model in ("poly(auto)", "spline", "loess", "gp")),
    *(("a*sin(w*x + p) + c", loss, "none") for loss in ("squared", "huber", "absolute")),
]


def simulate_data(kind, point_count, seed=0):
    rng = np.random.default_rng(seed)
    x, noise = rng.uniform(0, 10, point_count), 0.2 * rng.normal(size=point_count)
    if kind == "50 predictors":
        x = rng.normal(size=(point_count, 50))
        return x, np.abs(20 + x[:, :10].sum(axis=1) + noise)
    if kind == "sorted":
        x = np.sort(x)
    elif kind == "clustered":
        x = np.where(np.arange(point_count) % 10, 2 + x / 30, x)
    elif kind == "ties":
        return x.round(), (5 + np.sin(x.round()) + noise).round(1)
    elif kind == "heavy tails":
        noise = 0.2 * rng.standard_cauchy(point_count)
    elif kind == "outliers":
        noise[::3] += rng.uniform(5, 20, len(noise[::3]))
    return x, np.abs(5 + np.sin(x) + noise)


def measure_fit(x, y, model, loss, penalty):
    if x.ndim > 1 and not model.endswith(("(5)", "(9)")):
        return "-"
    start = time.perf_counter()
    try:
        fit = lsqstudio.fit(x, y, "linear" if x.ndim > 1 else model, loss, penalty)
        solved_time = time.perf_counter()
        _ = fit.stderr, fit.notes
    except lsqstudio.FitError:
        return "refused"
    cells = f"{(solved_time - start) * 1e3:.0f}+{(time.perf_counter() - solved_time) * 1e3:.0f}"
    return cells if fit.solution.is_converged else f"!{cells}"


def main(counts=(100, 10_000, 1_000_000)):
    print("ms to fit + ms for errors and notes; ! marks a fit that did not converge")
    for job in JOBS:  # Imports on first use are not timed.
        measure_fit(*simulate_data("plain", 30), *job)
    for point_count in counts:
        print(f"\n{point_count:<40,}" + "".join(f"{kind:>14}" for kind in KINDS))
        tables = [simulate_data(kind, point_count) for kind in KINDS]
        for job in JOBS:
            cells = "".join(f"{measure_fit(*table, *job):>14}" for table in tables)
            print(f"{' '.join(job).removesuffix(' none'):40}{cells}", flush=True)


if __name__ == "__main__":
    main(*filter(None, [[int(word) for word in sys.argv[1:]]]))
