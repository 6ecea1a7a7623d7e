"""How often and how fast the search finds the best fit: `python -m tests.benchmarks.search [N]`."""

import sys

import numpy as np
from scipy.optimize import curve_fit

from lsqstudio.solver import Data, FitOptions, solve
from lsqstudio.solver.models import LIBRARY
from tests.benchmarks._timing import measure_milliseconds
from tests.solver.search.simulated_problems import simulate_named_model, simulate_peak_sum


def report_success_rate(problem_count):
    """Of every five problems, four are named models and one is a sum of two to five peaks."""
    names, success_count, times = list(LIBRARY), 0, []
    for seed in range(problem_count):
        rng = np.random.default_rng(seed)
        if seed % 5 == 4:
            problem = simulate_peak_sum(2 + seed // 5 % 4, rng)
        else:
            problem = simulate_named_model(names[seed % len(names)], rng)
        data, options = (
            Data.from_arrays(problem.x, problem.y),
            FitOptions(model=problem.anonymous_formula),
        )
        duration, solution = measure_milliseconds(
            lambda data=data, options=options: solve(data, options)
        )
        times.append(duration)
        excess = solution.rss / problem.rss_from_truth - 1
        if excess <= 1e-6:
            success_count += 1
        else:
            print(f"  missed seed {seed}, {problem.model}: loss {excess:.1e} too high")
    print(f"no start: {success_count} of {problem_count} as good as SciPy from the true values")
    print(f"  median {np.median(times):.0f} ms, slowest {max(times):.0f} ms")


def evaluate_peak(x, height, center, sigma, intercept, slope):
    return height * np.exp(-((x - center) ** 2) / (2 * sigma**2)) + intercept + slope * x


def simulate_peak(row_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, row_count)
    return x, evaluate_peak(x, 5, 42, 3, 1, 0.02) + rng.normal(0, 0.3, row_count)


def report_million_points():
    x, y = simulate_peak(1_000_000)
    peer_ms, _ = measure_milliseconds(
        lambda: curve_fit(evaluate_peak, x, y, [4.5, 41, 3.5, 1.1, 0.018]), 3
    )
    print(f"a million points: curve_fit from a good start {peer_ms:.0f} ms")
    for model in ("gaussian + line", "h*exp(-(x - m)^2/(2*s^2)) + a + b*x"):
        our_ms, _ = measure_milliseconds(
            lambda model=model: solve(Data.from_arrays(x, y), FitOptions(model=model)), 3
        )
        print(f"  {model} with no start {our_ms:.0f} ms")


def report_drag(loss):
    (x, y), options = simulate_peak(1000), FitOptions(model="gaussian + line", loss=loss)
    solution, times = solve(Data.from_arrays(x, y), options), []
    for height in np.linspace(0, 8, 60):
        moved = np.concatenate([[height], y[1:]])
        duration, solution = measure_milliseconds(
            lambda y=moved, previous=solution: solve(Data.from_arrays(x, y), options, previous)
        )
        times.append(duration)
    print(
        f"drag, 1,000 points, {loss}: median {np.median(times):.1f} ms, slowest {max(times):.1f} ms"
    )


def main():
    report_million_points()
    for loss in ("squared", "huber", "absolute"):
        report_drag(loss)
    report_success_rate(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)


if __name__ == "__main__":
    main()
