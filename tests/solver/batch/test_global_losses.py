"""Global fits under every loss, noise model and constraint, against one stacked problem."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.linalg import block_diag, toeplitz
from scipy.optimize import least_squares
from scipy.signal import lfilter

import lsqstudio
from lsqstudio import fit_many
from lsqstudio.api import build_document
from lsqstudio.batch import Batch
from lsqstudio.document import edits
from lsqstudio.solver import LOSSES

X = np.linspace(0.5, 8, 16)
INDICATORS = np.repeat(np.eye(3), len(X), axis=0)
DESIGN = np.column_stack([np.tile(X, 3), INDICATORS])
DECAY = "a*exp(-x/tau) + c"


def simulate_lines(seed=0):
    return np.c_[[10, 12, 15]] + 2 * X + np.random.default_rng(seed).standard_t(4, (3, len(X)))


def simulate_decays(seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.05, (3, len(X)))
    return np.c_[[2, 3, 5]] * (np.exp(-X / 2) + 0.25) + noise


def minimize_with_scipy(compute_curves, y, start, **options):
    def compute_residuals(values):
        return (compute_curves(values) - y).ravel()

    return least_squares(compute_residuals, start, xtol=1e-14, ftol=1e-14, gtol=1e-14, **options)


@pytest.mark.parametrize("loss", [*sorted(set(LOSSES) - {"poisson", "binomial"}), "max(3*r, -r)"])
def test_shared_slope_reaches_the_minimum_of_the_stacked_regression(loss):
    y = simulate_lines()
    batch = fit_many(X, y, "line", loss, share="slope")
    stacked = lsqstudio.fit(DESIGN, y.ravel(), "linear(intercept=false)", batch[0].loss)
    residuals = np.concatenate([fit.residuals for fit in batch])
    assert batch[0].solution.is_converged
    assert stacked.solution.problem.compute_loss(residuals) == pytest.approx(
        stacked.objective, rel=1e-6
    )


def test_automatic_threshold_and_errors_match_the_stacked_huber_fit():
    y = simulate_lines(1)
    fit = fit_many(X, y, "line", "huber", share="slope")[0]
    stacked = lsqstudio.fit(DESIGN, y.ravel(), "linear(intercept=false)", "huber")
    name = next(iter(stacked.params))
    assert fit.params["slope"] == pytest.approx(stacked.params[name], rel=1e-6)
    assert fit.stderr["slope"] == pytest.approx(stacked.stderr[name], rel=5e-3)


def test_nonlinear_huber_fit_matches_scipy():
    y = simulate_decays()
    y[[0, 2], [3, 9]] += 2
    batch = fit_many(X, y, DECAY, "huber(delta=0.08)", share="tau")
    expected = minimize_with_scipy(
        lambda v: np.c_[v[1:4]] * np.exp(-X / v[0]) + np.c_[v[4:]],
        y,
        [2.0, 2, 3, 5, 1, 1, 1],
        loss="huber",
        f_scale=0.08,
    )
    assert [batch[0].params["tau"], *batch.params["a"]] == pytest.approx(expected.x[:4], rel=1e-6)


@pytest.mark.parametrize(
    ("equality", "compute_offset"),
    [("c = a/4", lambda tau, a: a / 4), ("a = 2*c*tau", lambda tau, a: a / (2 * tau))],
)
def test_equalities_hold_in_every_series(equality, compute_offset):
    y = simulate_decays()
    batch = fit_many(X, y, DECAY, share="tau", equalities=equality)
    expected = minimize_with_scipy(
        lambda v: np.c_[v[1:]] * np.exp(-X / v[0]) + compute_offset(v[0], np.c_[v[1:]]),
        y,
        [2.0, 2, 3, 5],
        jac="3-point",
    )
    variances = np.linalg.inv(expected.jac.T @ expected.jac).diagonal() * 2 * expected.cost / 44
    assert [batch[0].params["tau"], *batch.params["a"]] == pytest.approx(expected.x, rel=1e-6)
    assert [batch[0].stderr["tau"], *batch.stderr["a"]] == pytest.approx(variances**0.5, rel=1e-4)
    low, high = batch[1].intervals["c"]
    assert low < batch[1].params["c"] < high


def test_every_curve_passes_through_a_given_point():
    batch = fit_many(X, simulate_lines(), "poly(2)", share="c2", through=[(1, 13)])
    assert [fit.predict(1) for fit in batch] == pytest.approx([13] * 3)


def test_given_correlation_is_generalized_least_squares():
    y, sigma = simulate_lines(), block_diag(*[toeplitz(0.6 ** np.arange(len(X)))] * 3)
    fit, expected = (
        fit_many(X, y, "line", share="slope", correlation="ar1(0.6)")[0],
        sm.GLS(y.ravel(), DESIGN, sigma).fit(),
    )
    assert fit.intervals["slope"] == pytest.approx(expected.conf_int()[0])


def test_estimated_correlation_is_not_biased_by_short_series():
    noise = np.random.default_rng(0).normal(size=(40, 100 + len(X)))
    y = 2 * X + lfilter([1], [1, -0.6], noise)[:, 100:]
    fit = fit_many(X, y, "line", share="slope", correlation="ar1")[0]
    assert fit.solution.problem.correlation.rho == pytest.approx(0.6, abs=0.08)


def test_series_constant_matches_the_fit_with_a_second_predictor():
    levels, rng = np.array([0, 5, 20, 80]), np.random.default_rng(2)
    x = np.geomspace(1, 200, 8)
    y = 20 * x / (x + 25 * (1 + levels[:, None] / 15)) + rng.normal(0, 0.2, (4, 8))
    batch = fit_many(
        x,
        dict(zip(levels, y, strict=True)),
        "v*x/(x + km*(1 + I/ki))",
        constant="I",
        share=["v", "km", "ki"],
    )
    predictors = np.column_stack([np.tile(x, 4), np.repeat(levels, 8)])
    stacked = lsqstudio.fit(predictors, y.ravel(), "v*x1/(x1 + km*(1 + x2/ki))")
    assert batch.params["I"].tolist() == levels.tolist()
    for name in stacked.params:
        assert batch[2].params[name] == pytest.approx(stacked.params[name], rel=1e-6)
        assert batch[2].intervals[name] == pytest.approx(stacked.intervals[name], rel=1e-4)
    namespace = {"print": str}
    exec(batch[2].export("script"), namespace)
    assert namespace["fit"].params == pytest.approx(batch[2].params)


def test_series_without_a_value_is_named_and_spares_the_rest():
    y = dict(zip(["1 uM", "2 uM", "buffer"], simulate_decays(), strict=True))
    batch = fit_many(X, y, "a*I*exp(-x/tau) + c", constant="I", share="tau")
    assert "buffer has no value for I" in batch.errors["buffer"]
    assert batch.params["I"][:2].tolist() == [1, 2]


def test_warm_start_after_an_exclusion_gives_the_cold_answer():
    documents = [build_document(X, y, model=DECAY) for y in simulate_decays()]
    document = replace(documents[0], series=tuple(d.current for d in documents), shared=("tau",))
    previous = Batch.from_document(document)
    previous.solve()
    edited = document.with_current(edits.set_excluded(document.current, np.array([0]), True))
    warm, cold = Batch.from_document(edited, previous), Batch.from_document(edited)
    warm.solve()
    cold.solve()
    assert warm[0].points == len(X) - 1
    assert warm[1].params == pytest.approx(cold[1].params, rel=1e-7)
    assert warm.sharing.test.statistic == pytest.approx(cold.sharing.test.statistic, rel=1e-6)
