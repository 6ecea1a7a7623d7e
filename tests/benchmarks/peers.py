"""Times `lsqstudio.fit` beside the fastest peer for each job, and compares the losses reached."""

import time
import warnings

import numpy as np
import statsmodels.api as sm
from numpy.polynomial import Polynomial, chebyshev
from scipy.optimize import curve_fit, least_squares
from sklearn.linear_model import LassoLarsCV
from sklearn.preprocessing import StandardScaler

import lsqstudio


def measure_best_time(function, budget_seconds=1.5):
    """Return the minimum duration of the calls that `budget_seconds` allows, and the result."""
    times = []
    while sum(times) < budget_seconds and len(times) < 200:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def build_design(x):
    """Return a well-conditioned Chebyshev design matrix for the peers."""
    return chebyshev.chebvander((2 * x - x.min() - x.max()) / np.ptp(x), 5)


def fit_with_numpy(x, y):
    curve = Polynomial.fit(x, y, 5)
    return lambda: curve(x)


def fit_with_least_squares(x, y):
    design = build_design(x)
    start = np.linalg.solve(design.T @ design, design.T @ y)
    result = least_squares(
        lambda c: design @ c - y, start, lambda _: design, loss="huber", f_scale=0.3
    )
    return lambda: design @ result.x


def fit_with_rlm(x, y):
    return sm.RLM(y, build_design(x)).fit().predict


def make_quantreg_peer(level):
    return lambda x, y: sm.QuantReg(y, build_design(x)).fit(level).predict


def fit_with_lars(x, y):
    powers = np.vander(x - (x.min() + x.max()) / 2, 10, increasing=True)[:, 1:]
    terms = StandardScaler().fit_transform(powers)
    result = LassoLarsCV(cv=10).fit(terms, y)
    return lambda: result.predict(terms)


def evaluate_peak(x, height, center, width, intercept, slope):
    return height * np.exp(-0.5 * ((x - center) / width) ** 2) + intercept + slope * x


def fit_with_curve_fit(x, y):
    values = curve_fit(evaluate_peak, x, y, p0=[2.7, 4.1, 0.55, 0.9, 0.22])[0]
    return lambda: evaluate_peak(x, *values)


# The job, our options, the peer, and the target ratio at a million points.
JOBS = [
    ("squared", ("poly(5)",), "Polynomial.fit", fit_with_numpy, 8),
    ("Huber, set", ("poly(5)", "huber(delta=0.3)"), "least_squares", fit_with_least_squares, 20),
    ("Huber, automatic", ("poly(5)", "huber"), "RLM", fit_with_rlm, 30),
    ("absolute", ("poly(5)", "absolute"), "QuantReg", make_quantreg_peer(0.5), 20),
    ("quantile 0.9", ("poly(5)", "quantile(0.9)"), "QuantReg", make_quantreg_peer(0.9), 10),
    ("lasso, 10-fold", ("poly(9)", "squared", "lasso"), "LassoLarsCV", fit_with_lars, 80),
    ("Gaussian on a line", ("gaussian + line",), "curve_fit", fit_with_curve_fit, 5),
]


def compare_with_peer(point_count, name, options, peer_name, peer, target_ratio):
    rng = np.random.default_rng(point_count)
    x = rng.uniform(0, 10, point_count)
    truth = (
        evaluate_peak(x, 3, 4, 0.5, 1, 0.2)
        if peer is fit_with_curve_fit
        else np.sin(x / 2) + 0.1 * x
    )
    y = truth + 0.2 * rng.standard_t(4, point_count)
    our_time, fit = measure_best_time(lambda: lsqstudio.fit(x, y, *options))
    peer_time, predict = measure_best_time(lambda: peer(x, y))
    compute_loss = fit.solution.problem.compute_loss
    excess = compute_loss(fit.residuals) / compute_loss(y - predict()) - 1
    target = f"{target_ratio}x" if point_count == 1_000_000 else ""
    print(
        f"{point_count:9,}  {name:19}{our_time * 1e3:8.2f}  {peer_name:15}{peer_time * 1e3:9.2f}"
        f"{peer_time / our_time:7.1f}x{target:>6}{excess:+11.0e}"
    )


def main():
    warnings.simplefilter("ignore")
    print(f"{'points':>9}  {'job':19}{'ms':>8}  {'peer':15}{'ms':>9}   ratio  goal  loss/peer-1")
    for point_count in (1_000_000, 10_000, 100):
        for job in JOBS:
            compare_with_peer(point_count, *job)


if __name__ == "__main__":
    main()
