"""The fast paths for many rows give the same solution as the direct methods."""

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebvander

from lsqstudio import fit
from lsqstudio.progress import Cancelled, watch_progress
from lsqstudio.solver import design, linalg, minimize
from lsqstudio.solver.optimize import piecewise_linear

ROW_COUNT = 24_000


def simulate_data(kind, row_count=ROW_COUNT):
    rng = np.random.default_rng(1)
    x, noise = rng.uniform(0, 10, row_count), 0.2 * rng.normal(size=row_count)
    if kind == "sorted":
        x = np.sort(x)
    elif kind == "clustered":
        x = np.where(np.arange(row_count) < 20, x, x / 20)
    elif kind == "ties":
        return x.round(), (np.sin(x.round()) + noise).round(1) + 0.05
    elif kind == "heavy tails":
        noise = 0.2 * rng.standard_cauchy(row_count)
    elif kind == "outliers":
        noise[::3] += 20
    return x, np.sin(x) + noise


@pytest.mark.parametrize("kind", ["sorted", "clustered", "ties", "heavy tails", "outliers"])
@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        ("squared", "none"),
        ("huber", "none"),
        ("quantile(0.9)", "lasso(0.001)"),
        ("absolute", "none"),
        ("mape", "none"),
    ],
)
def test_fast_paths_match_direct_methods(kind, loss, penalty, monkeypatch):
    x, y = simulate_data(kind)
    fast_path = fit(x, y, "poly(4)", loss, penalty)
    monkeypatch.setattr(linalg, "_MAX_GRAM_CONDITION", 0)
    monkeypatch.setattr(minimize, "SUBSAMPLING_THRESHOLD", ROW_COUNT)
    monkeypatch.setattr(piecewise_linear, "_MAX_DIRECT_HINGES", ROW_COUNT)
    monkeypatch.setattr(design, "_MIN_SKETCHED_ROWS", np.inf)
    monkeypatch.setattr(design, "_MIN_MERGED_ROWS", np.inf)
    direct = fit(x, y, "poly(4)", loss, penalty)
    assert fast_path.solution.is_converged
    assert fast_path.objective == pytest.approx(
        direct.objective, 1e-6 if loss == "huber" else 1e-10
    )


@pytest.mark.parametrize("loss", ["absolute", "epsilon(0.1)", "minimax"])
def test_streamed_q_matches_stored_q(loss, monkeypatch):
    x, y = np.hstack([simulate_data("sorted"), simulate_data("heavy tails")])
    streamed = fit(x, y, "poly(4)", loss, sigma=1 + x)
    monkeypatch.setattr(design.Design, "streamed_q", property(lambda self: self.stored_q))
    stored = fit(x, y, "poly(4)", loss, sigma=1 + x)
    assert streamed.objective == pytest.approx(stored.objective, 1e-10)


@pytest.mark.parametrize("kind", ["sorted", "clustered", "ties", "heavy tails", "outliers"])
@pytest.mark.parametrize("loss", ["huber(delta=0.3)", "huber(delta=0.02)", "expectile(0.9)"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_piecewise_quadratic_loss_has_zero_gradient(kind, loss, is_weighted):
    x, y = simulate_data(kind, 60_000)
    sigma, weight = (0.1 + x / 20, 1 + np.arange(len(x)) % 3) if is_weighted else (None, None)
    solution = fit(x, y, "poly(3)", loss, sigma=sigma, weight=weight).solution
    psi = solution.problem.loss.psi(solution.scaled_residuals, solution.problem.observations)
    terms = chebvander(x / 5 - 1, 3).T * (psi * weight / sigma if is_weighted else psi)
    assert solution.is_converged
    assert (np.abs(terms.sum(axis=1)) < 1e-10 * np.abs(terms).sum(axis=1)).all()


@pytest.mark.parametrize("kind", ["sorted", "clustered", "heavy tails", "outliers"])
@pytest.mark.parametrize("level", [0.5, 0.97])
def test_nested_aggregation_has_feasible_multipliers(kind, level, monkeypatch):
    monkeypatch.setattr(piecewise_linear, "_MAX_DIRECT_HINGES", 300)
    x, y = simulate_data(kind, 60_000)
    r, columns = fit(x, y, "poly(2)", f"quantile({level})").residuals, chebvander(x / 5 - 1, 2)
    basis, others = np.split(np.argsort(np.abs(r)), [3])
    multipliers = np.linalg.solve(columns[basis].T, -(level - (r[others] < 0)) @ columns[others])
    assert np.abs(r[basis]).max() < 1e-11
    assert ((level - 1 - 1e-6 < multipliers) & (multipliers < level + 1e-6)).all()


@pytest.mark.parametrize("loss", ["mlae", "lp(1.2)", "epsilon(0.1)", "minimax", "cauchy"])
def test_merging_equal_rows_keeps_the_minimum(loss, monkeypatch):
    x, y = simulate_data("ties", 7000)
    weight = None if loss == "minimax" else np.linspace(1, 2, len(x))
    arguments = x, y + 3, "poly(3)", loss, "none", 1 + np.arange(len(x)) % 2
    merged = fit(*arguments, weight=weight)
    assert merged.solution.is_converged and len(merged.solution.design.merged_copy) < 400
    monkeypatch.setattr(design, "_MIN_MERGED_ROWS", np.inf)
    assert merged.objective == pytest.approx(fit(*arguments, weight=weight).objective, 1e-9)


def test_one_precise_row_keeps_the_standard_errors_exact():
    x, y = simulate_data("sorted")
    sigma = np.ones(ROW_COUNT)
    x[[0, 1, -1]], sigma[1] = (0, 5, 10), 1e-9
    slope_stderr = fit(x, y, "line", sigma=sigma).stderr["slope"]
    assert slope_stderr == pytest.approx(np.sum((x - 5) ** 2) ** -0.5, 1e-9)


def test_minimax_attains_chebyshev_bound():
    x = np.linspace(-1, 1, ROW_COUNT)
    result = fit(x, x**5, "poly(4)", "minimax")
    assert result.objective == pytest.approx(2.0**-4, 1e-6)


def test_large_y_offset_does_not_reduce_accuracy():
    x, y = simulate_data("sorted")
    assert fit(x, y + 1e9, "poly(3)").rss == pytest.approx(fit(x, y, "poly(3)").rss, 1e-6)


def test_fit_can_be_canceled():
    def cancel(_):
        raise Cancelled

    with watch_progress(cancel), pytest.raises(Cancelled):
        fit(*simulate_data("sorted"), "poly(4)", "absolute")
