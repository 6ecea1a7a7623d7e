"""Differential equations with no start values: success rate, search time and drag time.

Run as `python -m tests.benchmarks.ode [--count 216] [--only NAME]`. Every problem is simulated
from its seed, with time and size each scaled by 1e-6 to 1e6. A fit succeeds if its sum of squares
is no worse than that of `least_squares` over `solve_ivp` from the true values. Times are CPU time.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import lsqstudio
from lsqstudio.solver.responses import build_data

RSS_TOLERANCE = 1e-4
MIN_SUCCESS_RATE = 0.95
MAX_SCIPY_CALLS = 20_000


class Family(NamedTuple):
    text: str
    """Each of `parameters` is fitted. {s} is the size scale."""
    parameters: dict[str, tuple[float, float, float, float]]
    """The range of each at unit scales, and its powers of time and of size."""
    compute_slopes: Callable
    get_initial_values: Callable
    observed: dict[str, Callable]
    """Maps a column's name to its function of the states and the parameters."""
    times: np.ndarray


def select_state(index):
    return lambda states, _: states[index]


def make_rate(low, high, size_power=0):
    return low, high, -1, size_power


def make_amount(low, high):
    return low, high, 0, 1


def compute_lotka_volterra(_, y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]


def compute_sir(_, y, p):
    return [-p[0] * y[0] * y[1], p[0] * y[0] * y[1] - p[1] * y[1], p[1] * y[1]]


def compute_robertson(_, y, p):
    slow, fast = p[0] * y[0] - p[1] * y[1] * y[2], p[2] * y[1] ** 2
    return [-slow, slow - fast, fast]


FIRST, SECOND, THIRD = map(select_state, range(3))
UNIFORM, SPARSE = np.linspace(0, 10, 30), np.geomspace(0.1, 24, 16)
DENSE = np.linspace(0, 30, 90)
# fmt: off
FAMILIES = {
    "consecutive": Family(
        "A' = -k1*A; B' = k1*A - k2*B; A(0) = a0; B(0) = 0",
        {"k1": make_rate(0.3, 3), "k2": make_rate(0.05, 1), "a0": make_amount(1, 10)},
        lambda _, y, p: [-p[0] * y[0], p[0] * y[0] - p[1] * y[1]],
        lambda p, s: [p[2], 0], {"A": FIRST, "B": SECOND}, UNIFORM),
    "reversible": Family(
        "A' = -k1*A + k2*B; B' = k1*A - (k2 + k3)*B; C' = k3*B; A(0) = {s}; B(0) = 0; C(0) = 0",
        {"k1": make_rate(0.5, 3), "k2": make_rate(0.2, 2), "k3": make_rate(0.1, 1)},
        lambda _, y, p: [p[1] * y[1] - p[0] * y[0], p[0] * y[0] - (p[1] + p[2]) * y[1],
                         p[2] * y[1]],
        lambda p, s: [s, 0, 0], {"A": FIRST, "C": THIRD}, UNIFORM),
    "nth_order": Family(
        "A' = -k*(A/{s})^n; A(0) = a0; y = A",
        {"k": (0.2, 1, -1, 1), "n": (1.2, 2.8, 0, 0), "a0": make_amount(1, 3), "s": (1, 1, 0, 1)},
        lambda _, y, p: [-p[0] * abs(y[0] / p[3]) ** p[1]],
        lambda p, s: [p[2]], {"y": FIRST}, UNIFORM),
    "enzyme": Family(
        "dS/dt = -vmax*S/(km + S); S(0) = s0; y = S",
        {"vmax": make_rate(1.2, 3, 1), "km": make_amount(1, 6), "s0": make_amount(6, 12)},
        lambda _, y, p: [-p[0] * y[0] / (p[1] + y[0])],
        lambda p, s: [p[2]], {"y": FIRST}, UNIFORM),
    "autocatalysis": Family(
        "A' = -k1*A*B; B' = k1*A*B - k2*B^2; A(0) = a0; B(0) = b0",
        {"k1": make_rate(0.7, 2, -1), "k2": make_rate(0.1, 0.6, -1), "a0": make_amount(1, 2),
         "b0": make_amount(0.01, 0.1)},
        lambda _, y, p: [-p[0] * y[0] * y[1], p[0] * y[0] * y[1] - p[1] * y[1] ** 2],
        lambda p, s: [p[2], p[3]], {"A": FIRST, "B": SECOND}, UNIFORM),
    "robertson": Family(
        "A' = -k1*A + k3*B*C; B' = k1*A - k3*B*C - k2*B^2; C' = k2*B^2; "
        "A(0) = {s}; B(0) = 0; C(0) = 0",
        {"k1": make_rate(0.02, 0.08), "k3": make_rate(5e3, 2e4, -1), "k2": make_rate(2e7, 4e7, -1)},
        compute_robertson, lambda p, s: [s, 0, 0], {"A": FIRST, "C": THIRD},
        np.geomspace(0.1, 1e4, 25)),
    "oral_dose": Family(
        "G' = -ka*G; A' = ka*G - ke*A; G(0) = 100; A(0) = 0; y = A/V",
        {"ka": make_rate(0.6, 4), "ke": make_rate(0.05, 0.4), "V": (5, 50, 0, -1)},
        lambda _, y, p: [-p[0] * y[0], p[0] * y[0] - p[1] * y[1]],
        lambda p, s: [100, 0], {"y": lambda y, p: y[1] / p[2]}, SPARSE),
    "two_compartments": Family(
        "C' = -(k10 + k12)*C + k21*P; P' = k12*C - k21*P; C(0) = c0; P(0) = 0; y = C",
        {"k10": make_rate(0.1, 0.5), "k12": make_rate(0.5, 2), "k21": make_rate(0.2, 1),
         "c0": make_amount(1, 10)},
        lambda _, y, p: [p[2] * y[1] - (p[0] + p[1]) * y[0], p[1] * y[0] - p[2] * y[1]],
        lambda p, s: [p[3], 0], {"y": FIRST}, SPARSE),
    "saturable_elimination": Family(
        "G' = -ka*G; C' = ka*G - vmax*C/(km + C); G(0) = g0; C(0) = 0; y = C",
        {"ka": make_rate(0.8, 3), "vmax": make_rate(0.7, 1.5, 1), "km": make_amount(1, 4),
         "g0": make_amount(8, 12)},
        lambda _, y, p: [-p[0] * y[0], p[0] * y[0] - p[1] * y[1] / (p[2] + y[1])],
        lambda p, s: [p[3], 0], {"y": SECOND}, np.geomspace(0.1, 24, 24)),
    "indirect_response": Family(
        "C' = -ke*C; E' = kin*(1 - C/(ic50 + C)) - kout*E; C(0) = {s}; E(0) = kin/kout",
        {"ke": make_rate(0.2, 0.5), "kin": make_rate(0.3, 1, 1), "ic50": make_amount(0.05, 0.4),
         "kout": make_rate(0.3, 1)},
        lambda _, y, p: [-p[0] * y[0], p[1] * p[2] / (p[2] + y[0]) - p[3] * y[1]],
        lambda p, s: [s, p[1] / p[3]], {"C": FIRST, "E": SECOND}, SPARSE),
    "sir_infected": Family(
        "S' = -b*S*I; I' = b*S*I - g*I; R' = g*I; S(0) = s0; I(0) = i0; R(0) = 0; y = I",
        {"b": make_rate(1.8, 3.5, -1), "g": make_rate(0.3, 0.8), "s0": make_amount(0.9, 1.1),
         "i0": make_amount(1e-3, 2e-2)},
        compute_sir, lambda p, s: [p[2], p[3], 0], {"y": SECOND}, UNIFORM),
    "sir_two_columns": Family(
        "S' = -b*S*I; I' = b*S*I - g*I; R' = g*I; S(0) = {s}; I(0) = i0; R(0) = 0",
        {"b": make_rate(1.8, 4, -1), "g": make_rate(0.3, 0.9), "i0": make_amount(1e-4, 1e-2)},
        compute_sir, lambda p, s: [s, p[2], 0], {"I": SECOND, "R": THIRD}, UNIFORM),
    "seir": Family(
        "S' = -b*S*I; E' = b*S*I - a*E; I' = a*E - g*I; S(0) = {s}; E(0) = 0; I(0) = i0; y = I",
        {"b": make_rate(1.5, 3, -1), "a": make_rate(0.4, 1.5), "g": make_rate(0.2, 0.5),
         "i0": make_amount(1e-3, 1e-2)},
        lambda _, y, p: [-p[0] * y[0] * y[2], p[0] * y[0] * y[2] - p[1] * y[1],
                         p[1] * y[1] - p[2] * y[2]],
        lambda p, s: [s, 0, p[3]], {"y": THIRD}, np.linspace(0, 30, 45)),
    "lotka_volterra": Family(
        "H' = a*H - b*H*L; L' = d*H*L - c*L; H(0) = h0; L(0) = l0",
        {"a": make_rate(0.4, 1.2), "b": make_rate(0.3, 1, -1), "d": make_rate(0.3, 1, -1),
         "c": make_rate(0.5, 1.2), "h0": make_amount(2.5, 4), "l0": make_amount(0.3, 0.8)},
        compute_lotka_volterra, lambda p, s: p[4:], {"H": FIRST, "L": SECOND}, DENSE),
    "lotka_volterra_prey": Family(
        "H' = a*H - b*H*L; L' = d*H*L - c*L; H(0) = h0; L(0) = {s}; y = H",
        {"a": make_rate(0.4, 1.2), "b": make_rate(0.15, 0.4, -1), "d": make_rate(0.3, 1, -1),
         "c": make_rate(0.5, 1.2), "h0": make_amount(2.5, 4)},
        compute_lotka_volterra, lambda p, s: [p[4], s], {"y": FIRST}, DENSE),
    "damped_oscillator": Family(
        "x'' = -w^2*x - g*x'; x(0) = x0; x'(0) = v0",
        {"w": make_rate(0.7, 3), "g": make_rate(0.03, 0.3), "x0": make_amount(0.5, 2),
         "v0": make_rate(0.2, 2, 1)},
        lambda _, y, p: [y[1], -p[0] ** 2 * y[0] - p[1] * y[1]],
        lambda p, s: p[2:], {"y": FIRST}, DENSE),
    "van_der_pol": Family(
        "u' = v; v' = mu*(1 - (u/r)^2)*v - k*u; u(0) = u0; v(0) = 0; y = u",
        {"mu": make_rate(0.3, 2.5), "r": make_amount(0.7, 1.5), "k": (0.5, 2, -2, 0),
         "u0": make_amount(0.3, 2.5)},
        lambda _, y, p: [y[1], p[0] * (1 - (y[0] / p[1]) ** 2) * y[1] - p[2] * y[0]],
        lambda p, s: [p[3], 0], {"y": FIRST}, DENSE),
    "brusselator": Family(
        "X' = a - (b + d)*X + c*X^2*Y; Y' = b*X - c*X^2*Y; X(0) = x0; Y(0) = y0",
        {"a": make_rate(0.8, 1.2, 1), "b": make_rate(2.4, 3.4), "d": make_rate(0.9, 1.1),
         "c": make_rate(0.8, 1.2, -2), "x0": make_amount(0.5, 2), "y0": make_amount(0.8, 2)},
        lambda _, y, p: [p[0] - (p[1] + p[2]) * y[0] + p[3] * y[0] ** 2 * y[1],
                         p[1] * y[0] - p[3] * y[0] ** 2 * y[1]],
        lambda p, s: p[4:], {"X": FIRST, "Y": SECOND}, DENSE),
}
# fmt: on


class SimulatedProblem:
    """SciPy works at unit scales, which gives it the same minimum with no scaling trouble."""

    def __init__(self, name, seed):
        self.family = family = FAMILIES[name]
        rng = np.random.default_rng(seed)
        self.time_scale, self.size_scale = (10 ** rng.uniform(-6, 6, 2)).tolist()
        low, high, time_powers, size_powers = np.transpose([*family.parameters.values()])
        self.truth = np.exp(rng.uniform(np.log(low), np.log(high)))
        self.is_fitted = low < high
        self.units = self.time_scale**time_powers * self.size_scale**size_powers
        exact = self.simulate(self.truth, 1e-9)
        noise = rng.uniform(0.01, 0.06) * np.ptp(exact, axis=1, keepdims=True)
        self.y = exact + noise * rng.normal(size=exact.shape)
        self.y[rng.random(exact.shape) < 0.1 * (len(exact) > 1)] = np.nan
        self.text = family.text.format(s=repr(self.size_scale))

    def simulate(self, values, rtol):
        family, times = self.family, self.family.times
        initial = np.array(family.get_initial_values(values, 1.0), dtype=float)
        states, calls = np.full((len(initial), len(times)), 1e6), iter(range(MAX_SCIPY_CALLS))

        def compute_slopes(t, y):
            next(calls)  # A trial step can make the system unstable, and solve_ivp endless.
            return family.compute_slopes(t, y, values)

        with suppress(StopIteration), np.errstate(all="ignore"):
            span, tolerances = (0, times[-1]), {"rtol": rtol, "atol": 1e-4 * rtol}
            result = solve_ivp(compute_slopes, span, initial, "LSODA", times, **tolerances)
            states = result.y if result.success and np.isfinite(result.y).all() else states
        return np.array([observe(states, values) for observe in family.observed.values()])

    def fit_with_scipy(self, start, y):
        """Return the sum of squares in the scaled units, and the values at unit scales."""
        values = start.copy()

        def compute_residuals(free):
            values[self.is_fitted] = free
            return (self.simulate(values, 1e-8) - y)[np.isfinite(y)]

        free = start[self.is_fitted]
        result = least_squares(
            compute_residuals, free, x_scale=np.abs(free), max_nfev=40, diff_step=1e-5
        )
        values[self.is_fitted] = result.x
        return 2 * result.cost * self.size_scale**2, values

    def get_columns(self, y):
        columns = dict(zip(self.family.observed, y * self.size_scale, strict=True))
        return self.family.times * self.time_scale, columns


def measure_cpu_time(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def measure_drag_speedup(problem, fit, scipy_values):
    """Move one point, and refit from the previous minimum with both."""
    y = problem.y.copy()
    y[0, len(y[0]) // 2] = np.nanmean(y[0]) + 0.3 * np.nanstd(y[0])
    data = build_data(*problem.get_columns(y))
    _, own_time = measure_cpu_time(lsqstudio.Fit.from_data, data, fit.solution.problem.options, fit)
    return measure_cpu_time(problem.fit_with_scipy, scipy_values, y)[1] / own_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=12 * len(FAMILIES))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=list(FAMILIES))
    options = parser.parse_args()
    lsqstudio.fit([0, 1, 2], [3, 2, 1.4], "y' = -k*y; y(0) = a")  # Imports are not timed.
    times, speedups, failure_count = {name: [] for name in options.only}, [], 0
    for seed in range(options.first_seed, options.first_seed + options.count):
        name = options.only[seed % len(options.only)]
        problem = SimulatedProblem(name, seed)
        expected, scipy_values = problem.fit_with_scipy(problem.truth, problem.y)
        fit, seconds = measure_cpu_time(
            lsqstudio.fit, *problem.get_columns(problem.y), problem.text
        )
        times[name].append(seconds)
        if not fit.rss <= expected * (1 + RSS_TOLERANCE):
            failure_count += 1
            print(f"{name}, seed {seed}: {fit.rss / expected:.4g} times SciPy's sum of squares")
        elif len(times[name]) == 1:
            speedups.append(
                np.median([measure_drag_speedup(problem, fit, scipy_values) for _ in range(3)])
            )
    for name, each in times.items():
        print(f"{name:24} median {np.median(each):5.2f} s, slowest {max(each):5.2f} s")
    all_times, success_rate = np.concatenate([*times.values()]), 1 - failure_count / options.count
    print(f"{success_rate:.1%} of {options.count} reach SciPy's loss; {failure_count} do not")
    print(f"No start: median {np.median(all_times):.2f} s, slowest {all_times.max():.2f} s")
    print(f"Drag refit: median {np.median(speedups):.1f}, least {min(speedups):.1f} times as fast")
    return int(success_rate < MIN_SUCCESS_RATE)


if __name__ == "__main__":
    raise SystemExit(main())
