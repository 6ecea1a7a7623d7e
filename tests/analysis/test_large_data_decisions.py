"""Decisions on many simulated rows, each of which a small sample would get wrong."""

import numpy as np
import pytest

import lsqstudio
from lsqstudio.analysis import model_selection
from lsqstudio.analysis.surface import loss_surface
from lsqstudio.analysis.surface.grid import COARSE_BUDGET
from lsqstudio.analysis.surface.objective import BatchedLoss
from lsqstudio.analysis.validation import compute_out_of_fold_residuals
from lsqstudio.solver import cross_validation


def simulate_narrow_peak(row_count):
    x = np.linspace(0, 100, row_count)
    peak = 50 * np.exp(-(((x - 37.3) / (2 * x[1])) ** 2) / 2)
    return x, peak + np.random.default_rng(0).normal(size=row_count)


@pytest.mark.parametrize("loss", ["huber", "absolute", "bisquare"])
def test_the_automatic_degree_detects_a_weak_cubic(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200_000)
    fit = lsqstudio.fit(x, x + 0.1 * x**3 + rng.normal(size=len(x)), "poly(auto)", loss=loss)
    assert len(fit.params) >= 4


@pytest.mark.parametrize("loss", ["huber", "quantile(0.7)"])
def test_one_newton_step_scores_like_a_refit_of_each_fold(loss, monkeypatch):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(3000, 4)), rng.uniform(0.5, 2, 3000)
    y = x @ [1, 0.05, 0, 0] + rng.standard_t(3, 3000)

    def compute_scores():
        fit = lsqstudio.fit(x, y, "linear", loss=loss, penalty="lasso", weight=weight, folds=3)
        return fit.solution.penalty_tuning.scores[10:]

    expected = compute_scores()
    monkeypatch.setattr(cross_validation, "_MAX_REFITTED_ROWS", 100)
    assert compute_scores() == pytest.approx(expected, rel=2e-3)


def test_the_cross_validated_error_covers_every_row():
    fit = lsqstudio.fit(*simulate_narrow_peak(30_000), "line")
    actual = compute_out_of_fold_residuals(fit.solution).compute_rmse()
    assert actual == pytest.approx(np.sqrt(fit.rss / fit.points), rel=1e-3)


def test_suggest_finds_a_narrow_peak(monkeypatch):
    models = ["poly(0)", "poly(2)", "exponential", "sine", "gaussian", "lorentzian"]
    monkeypatch.setattr(model_selection, "_iter_candidates", lambda: [(m, m) for m in models])
    best, *_ = lsqstudio.fit(*simulate_narrow_peak(20_000), "line").suggest()
    assert best.solution.curve.params["center"] == pytest.approx(37.3, abs=0.002)
    assert len(best.solution.residuals) == 20_000


def test_a_robust_fit_keeps_a_peak_that_its_subsample_lacks():
    fit = lsqstudio.fit(*simulate_narrow_peak(30_000), "gaussian", loss="huber")
    assert fit.params["height"] == pytest.approx(50, rel=0.05)


def test_the_sampled_loss_of_a_narrow_peak_matches_that_of_all_rows():
    solution = lsqstudio.fit(*simulate_narrow_peak(20_000), "gaussian + line").solution
    surface = loss_surface(solution, effort=COARSE_BUDGET)
    thetas = solution.curve.theta * (1 + np.diag([0.02, 1e-5, 0.02, 0, 0])[:3])
    expected = BatchedLoss(solution, 20_000)(thetas) - solution.objective
    assert surface.loss.is_sampled and surface.lower_minimum is None
    assert surface.loss(thetas) - solution.objective == pytest.approx(expected, rel=0.05)
