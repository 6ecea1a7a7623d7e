"""Batches and global fits of simulated series, beside loops of SciPy and NumPy, in CPU time.

The nonlinear peers start from the true values, and lsqstudio gets no start.
"""

import time
from functools import partial

import numpy as np
from scipy.optimize import curve_fit, least_squares

from lsqstudio import fit_many
from tests.benchmarks._timing import measure_milliseconds

DECAY = "a*exp(-x/tau) + c"
DECAY_RANGES = (1, 0.7, -1), (5, 5, 1)
X = np.linspace(0, 10, 100)
DOSES = np.repeat(np.geomspace(0.1, 1e4, 10), 3)
HUBER_DELTA = 0.07
measure_best = partial(measure_milliseconds, repeat_count=3)


def evaluate_decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def evaluate_dose_response(x, plateau, baseline, ec50, hill):
    return plateau + (baseline - plateau) / (1 + (x / ec50) ** hill)


def evaluate_peak(x, a, m, w, c):
    return a * np.exp(-((x - m) ** 2) / (2 * w**2)) + c


def evaluate_two_decays(x, a, s, b, t):
    return a * np.exp(-x / s) + b * np.exp(-x / t)


def evaluate_sine(x, a, w, p, c):
    return a * np.sin(w * x + p) + c


def simulate_series(function, x, ranges, noise, count):
    rng = np.random.default_rng(0)
    truth = rng.uniform(*ranges, (count, len(ranges[0])))
    y = function(x, *truth.T[..., None])
    return y + rng.normal(0, noise, y.shape), truth


def report_ratio(title, run_ours, run_peer):
    (our_ms, actual), (peer_ms, expected) = measure_best(run_ours), measure_best(run_peer)
    mismatch_count = (~np.isclose(actual, expected, rtol=5e-3, atol=0)).sum()
    print(
        f"  {title:36}{our_ms:6.0f} ms, peer {peer_ms:4.0f} ms: {peer_ms / our_ms:4.1f}x; "
        f"{mismatch_count} differ"
    )


def report_formula(title, model, function, x, ranges, noise):
    """Compare the standard errors of the second parameter."""
    y, truth = simulate_series(function, x, ranges, noise, 1000)
    series = list(zip(np.broadcast_to(x, y.shape), y, truth, strict=True))
    report_ratio(
        title,
        lambda: list(fit_many(x, y, model, jobs=1).stderr.values())[1],
        lambda: np.sqrt([curve_fit(function, *each, maxfev=9999)[1][1, 1] for each in series]),
    )


def report_parabolas():
    y = np.random.default_rng(0).normal(size=(1000, len(X)))
    report_ratio(
        "parabolas (polyfit)",
        lambda: fit_many(X, y, "poly(2)", jobs=1).stderr["c2"],
        lambda: np.sqrt([np.polyfit(X, row, 2, cov=True)[1][0, 0] for row in y]),
    )


def report_huber_decays():
    y, truth = simulate_series(evaluate_decay, X, DECAY_RANGES, 0.05, 200)
    y[:, 11::23] += 1

    def fit_tau(row, start):
        return least_squares(
            lambda values: evaluate_decay(X, *values) - row,
            start,
            loss="huber",
            f_scale=HUBER_DELTA,
        ).x[1]

    report_ratio(
        "200 Huber decays (least_squares)",
        lambda: fit_many(X, y, DECAY, f"huber(delta={HUBER_DELTA})", jobs=1).params["tau"],
        lambda: list(map(fit_tau, y, truth)),
    )


def report_batches():
    print("1,000 series with standard errors, beside curve_fit")
    own_x = np.sort(np.random.default_rng(1).uniform(0, 10, (1000, len(X))))
    dose_ranges, peak_ranges = (
        ((0, 90, 5, 0.8), (10, 110, 200, 1.6)),
        ((1, 2, 0.3, 0), (5, 8, 1, 1)),
    )
    report_formula("decays", DECAY, evaluate_decay, X, DECAY_RANGES, 0.05)
    report_formula("decays, 6 times the noise", DECAY, evaluate_decay, X, DECAY_RANGES, 0.3)
    report_formula("decays, each at its own x", DECAY, evaluate_decay, own_x, DECAY_RANGES, 0.05)
    report_formula("dose-response", "dose_response", evaluate_dose_response, DOSES, dose_ranges, 3)
    report_formula("peaks", "a*exp(-(x - m)^2/(2*w^2)) + c", evaluate_peak, X, peak_ranges, 0.1)
    report_formula("decays, 20 times the noise", DECAY, evaluate_decay, X, DECAY_RANGES, 1.0)
    two_decays, two_ranges = "a*exp(-x/s) + b*exp(-x/t)", ((2, 0.3, 1, 3), (5, 0.8, 3, 8))
    report_formula("two exponentials", two_decays, evaluate_two_decays, X, two_ranges, 0.03)
    sine_ranges = (1, 1, -3, -1), (3, 6, 3, 1)
    report_formula("sines", "a*sin(w*x + p) + c", evaluate_sine, X, sine_ranges, 0.2)
    report_parabolas()
    report_huber_decays()


def report_growth():
    print("Decays of 100 points, in microseconds for each series")
    for count in (1000, 10_000, 100_000):
        y, _ = simulate_series(evaluate_decay, X, DECAY_RANGES, 0.05, count)
        fit_ms, batch = measure_milliseconds(partial(fit_many, X, y, DECAY, jobs=1))
        stderr_ms, _ = measure_milliseconds(lambda batch=batch: batch.stderr)
        csv_ms, _ = measure_milliseconds(partial(batch.export, "csv"))
        interval_ms, _ = measure_milliseconds(lambda batch=batch: [fit.intervals for fit in batch])
        durations = 1000 * np.array([fit_ms, stderr_ms, csv_ms, interval_ms]) / count
        template = "fit {:.0f}, errors {:.0f}, verdicts and CSV {:.0f}, intervals {:.0f}"
        print(f"  {count:7,}:", template.format(*durations))


def report_processes():
    print("100 decays under the bisquare loss, which are fitted one at a time, in elapsed time")
    y, _ = simulate_series(evaluate_decay, X, DECAY_RANGES, 0.05, 100)
    for jobs in (1, 2):
        run_batch = partial(fit_many, X, y, DECAY, "bisquare", jobs=jobs)
        print(f"  jobs={jobs}: {measure_milliseconds(run_batch, clock=time.monotonic)[0]:.0f} ms")


def report_global_fits():
    for count in (100, 400, 1600):
        y, _ = simulate_series(evaluate_decay, X, ((1, 2, -1), (10, 2, 1)), 0.05, count)
        duration_ms, _ = measure_best(lambda y=y: fit_many(X, y, DECAY, share="tau", jobs=1).stderr)
        print(f"Global fit of {count:,} series, with errors and the F test: {duration_ms:.0f} ms")


def main():
    report_batches()
    report_growth()
    report_processes()
    report_global_fits()


if __name__ == "__main__":
    main()
