"""Bootstrap errors, against the analytic ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lsqstudio.api import fit
from lsqstudio.errors import FitError
from lsqstudio.progress import Cancelled, watch_progress

X = np.linspace(1, 10, 120)
NOISE = np.random.default_rng(0).normal(0, 0.2, 120)
Y = 5 * np.exp(-X / 3) + 1 + NOISE


@pytest.mark.parametrize(
    ("stride", "options"),
    [
        (1, {"model": "poly(3)"}),
        (8, {"model": "poly(3)"}),
        (1, {"model": "poly(3)", "loss": "huber"}),
        (1, {"model": "poly(3)", "correlation": "ar1(0.5)"}),
        (1, {"model": "exponential_decay"}),
    ],
)
def test_bootstrap_errors_match_analytic_errors(stride, options):
    analytic = fit(X[::stride], Y[::stride], **options)
    bootstrapped = analytic.bootstrap(200)
    assert_allclose(list(bootstrapped.stderr.values()), list(analytic.stderr.values()), rtol=0.3)
    assert_allclose(bootstrapped.band(X).error, analytic.band(X).error, rtol=0.35)
    assert bootstrapped.params == analytic.params
    assert bootstrapped.method.startswith("Bootstrap of 200")


def test_bootstrap_is_deterministic_for_a_seed():
    result = fit(X, Y)
    assert result.bootstrap(20).intervals == result.bootstrap(20).intervals
    assert result.bootstrap(20).intervals != result.bootstrap(20, seed=1).intervals


def test_bootstrap_reports_selection_frequencies():
    irrelevant_predictor = np.random.default_rng(1).normal(size=120)
    result = fit(np.c_[X, irrelevant_predictor], X + NOISE, penalty="lasso(0.05)").bootstrap(100)
    assert result.kept["c1"] == 1
    assert result.kept["c2"] < 0.3
    assert result.stderr["c1"] > 0


def test_bootstrap_reports_progress_and_can_be_canceled():
    def cancel_early(fraction_done):
        if fraction_done and fraction_done > 0.1:
            raise Cancelled

    with watch_progress(cancel_early), pytest.raises(Cancelled):
        fit(X, Y).bootstrap(100)


def test_bootstrap_rejects_an_exact_fit():
    with pytest.raises(FitError, match="no scatter"):
        fit(X, 2 * X).bootstrap()


@pytest.mark.parametrize("row_count", [12, 80])
def test_refits_in_a_stack_match_single_refits(row_count, monkeypatch):
    x = np.linspace(0, 10, row_count)
    y = 3 * np.exp(-x / 2) + 0.1 + np.random.default_rng(0).normal(0, 0.1, row_count)
    result = fit(x, y, "a*exp(-x/tau) + c", bounds={"c": (0.08, None)})
    stacked = result.bootstrap(40)
    monkeypatch.setattr("lsqstudio.solver.batch.vectorized.MAX_STACKED_ROWS", 0)
    assert stacked.covariance == pytest.approx(
        result.bootstrap(40).covariance, rel=1e-3, nan_ok=True
    )
