"""The coverage of 95% intervals, and the verdict's false alarm rate on correct models.

All data are simulated. Run as `python -m tests.benchmarks.coverage [REPEATS]`.
"""

import sys
import time
from collections import Counter
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from lsqstudio.api import fit


class Case(NamedTuple):
    name: str
    model: str
    truth: dict[str, float]
    loss: str = "squared"
    noise: str = "normal"
    quantile_offset: float = 0.0
    """The quantile of the noise that the loss estimates, in standard deviations."""


SIGMA = 0.2
PARABOLA = {"c0": 1.0, "c1": 2.0, "c2": -0.15}
DECAY = {"amplitude": 5.0, "tau": 2.0, "offset": 1.0}
CASES = [
    Case("squared", "poly(2)", PARABOLA),
    Case("Huber", "poly(2)", PARABOLA, "huber"),
    Case("Huber, heavy tails", "poly(2)", PARABOLA, "huber", "heavy"),
    Case("median", "poly(2)", PARABOLA, "quantile(0.5)"),
    Case(
        "quantile 0.75",
        "poly(2)",
        PARABOLA,
        "quantile(0.75)",
        quantile_offset=NormalDist().inv_cdf(0.75),
    ),
    Case("weighted", "poly(2)", PARABOLA, noise="weights"),
    Case("given sigma", "poly(2)", PARABOLA, noise="sigma"),
    Case("nonlinear", "exponential_decay", DECAY),
]


def evaluate_truth(case, x):
    if case.truth is DECAY:
        return DECAY["amplitude"] * np.exp(-x / DECAY["tau"]) + DECAY["offset"]
    return np.polynomial.polynomial.polyval(x, list(case.truth.values()))


def compute_sigma(case, x):
    return SIGMA * (0.5 + x / 4 if case.noise in ("weights", "sigma") else np.ones(len(x)))


def simulate_y(case, x, rng):
    noise = rng.standard_t(3, len(x)) if case.noise == "heavy" else rng.normal(size=len(x))
    return evaluate_truth(case, x) + compute_sigma(case, x) * (noise - case.quantile_offset)


def simulate_fit(case, point_count, rng):
    x = np.linspace(0, 10, point_count)
    options = {
        "weights": {"weight": compute_sigma(case, x) ** -2},
        "sigma": {"sigma": compute_sigma(case, x)},
    }
    if case.truth is DECAY:
        options[case.noise] = {"start": DECAY, "refine": True}  # The search is not under test.
    return fit(x, simulate_y(case, x, rng), case.model, case.loss, **options.get(case.noise, {}))


def contains(interval, value):
    low, high = interval
    return (low <= value) & (value <= high)


def measure_coverage(case, trial_count, point_count=200):
    """Return the coverage of the intervals, the confidence band and the prediction band."""
    rng, hits = np.random.default_rng(1), []
    for _ in range(trial_count):
        result, x_new = simulate_fit(case, point_count, rng), rng.uniform(0, 10, 20)
        band = result.band(x_new)
        parameters = [contains(result.intervals[name], value) for name, value in case.truth.items()]
        bands = (
            contains(band.confidence, evaluate_truth(case, x_new)),
            contains(band.prediction, simulate_y(case, x_new, rng)),
        )
        hits.append([np.mean(covered) for covered in (parameters, *bands)])
    return np.mean(hits, axis=0)


def measure_false_alarms(case, trial_count, point_count):
    """Return the fraction of correct fits with a serious finding, and the count of each kind."""
    rng, kinds, alarm_count = np.random.default_rng(2), Counter(), 0
    for _ in range(trial_count):
        serious = [
            finding.kind
            for finding in simulate_fit(case, point_count, rng).verdict
            if finding.serious
        ]
        kinds.update(serious)
        alarm_count += bool(serious)
    return alarm_count / trial_count, kinds


def main():
    trial_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(f"Coverage at 95%, 200 points, {trial_count} fits: parameters, curve, new points")
    for case in CASES:
        print(
            f"  {case.name:20}",
            *(f"{fraction:7.1%}" for fraction in measure_coverage(case, trial_count)),
        )
    print(f"False alarms, all checks together, {trial_count} fits")
    for case in CASES:
        for point_count in (10, 30, 200):
            fraction, kinds = measure_false_alarms(case, trial_count, point_count)
            print(f"  {case.name:20}{point_count:4} points {fraction:6.1%}  {dict(kinds)}")
    for case in (CASES[0], CASES[-1]):
        result, start = simulate_fit(case, 1_000_000, np.random.default_rng(3)), time.process_time()
        notes, middle = result.notes, time.process_time()
        intervals, end = result.intervals, time.process_time()
        print(
            f"A million points, {case.name}: {len(notes)} notes in {middle - start:.2f} s, "
            f"{len(intervals)} intervals in {end - middle:.2f} s"
        )


if __name__ == "__main__":
    main()
