"""Comparison, cross-validation, hold-out and model selection."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from lsqstudio.analysis.comparison import RANKING_CRITERIA, compare
from lsqstudio.analysis.model_selection import iter_model_rankings
from lsqstudio.api import fit
from lsqstudio.errors import FitError
from lsqstudio.solver import Data, FitOptions

X = np.linspace(1, 10, 40)
NOISE = np.random.default_rng(0).normal(0, 0.1, 40)
Y = 5 * np.exp(-X / 3) + 1 + NOISE


def fit_reference_polynomial(degree, rows=slice(None)):
    return sm.OLS(Y[rows], np.vander(X[rows], degree + 1)).fit()


def test_nested_polynomials_get_the_f_test():
    comparison = compare({"cubic": fit(X, Y, "poly(3)"), "line": fit(X, Y)})
    ((simpler, fuller, test),) = comparison.nested
    assert (simpler, fuller) == ("line", "cubic")
    assert_allclose(
        [test.statistic, test.p],
        fit_reference_polynomial(3).compare_f_test(fit_reference_polynomial(1))[:2],
    )
    assert {comparison.best(criterion) for criterion in RANKING_CRITERIA} == {"cubic"}


def test_nesting_is_detected_among_formulas():
    comparison = compare(
        {model: fit(X, Y, model) for model in ("a*exp(-x/t)", "a*exp(b*x) + c", "poly(4)")}
    )
    assert [pair[:2] for pair in comparison.nested] == [("a*exp(-x/t)", "a*exp(b*x) + c")]


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (fit(X[1:], Y[1:], "poly(2)"), "different rows"),
        (fit(X, Y, "poly(2)", sigma=0.1), "weight"),
        (fit(X, Y, "poly(2)", "absolute"), "different losses"),
    ],
)
def test_incomparable_fits_are_not_ranked(other, reason):
    comparison = compare({"one": fit(X, Y), "other": other})
    assert reason in comparison.conclusion
    assert not (
        comparison.nested or comparison.weights or any(map(comparison.best, RANKING_CRITERIA))
    )


def test_robust_fits_are_ranked_by_out_of_fold_loss():
    comparison = compare({model: fit(X, Y, model, "huber") for model in ("line", "poly(3)")})
    assert (comparison.measure, comparison.best(), comparison.best("cross_validated")) == (
        "loss",
        None,
        "poly(3)",
    )


def test_leave_one_out_gives_the_press_residuals():
    residuals = fit(X, Y, "poly(2)", folds=40).out_of_fold.residuals
    assert_allclose(residuals, fit_reference_polynomial(2).get_influence().resid_press)


def test_held_out_rows_do_not_affect_the_refit():
    test_mask = np.arange(40) % 4 == 0
    split, expected = (
        fit(X, Y, "poly(2)").hold_out(test_mask),
        fit_reference_polynomial(2, ~test_mask),
    )
    test_residuals = Y[test_mask] - expected.predict(np.vander(X[test_mask], 3))
    assert_allclose(split[1:3], np.sqrt([np.mean(expected.resid**2), np.mean(test_residuals**2)]))
    assert len(fit(X, Y).hold_out(0.25).rows) == 10


@pytest.mark.parametrize("rows", [1.5, np.zeros(40), np.ones(40), [True, False]])
def test_invalid_hold_out_is_rejected(rows):
    with pytest.raises(FitError):
        fit(X, Y).hold_out(rows)


def test_suggest_ranks_the_simplest_true_model_first():
    assert fit(X, 4 * np.exp(-((X - 4) ** 2)) + NOISE).suggest()[0].model == "gaussian"


def test_suggest_finds_an_asymmetric_peak_that_no_simple_peak_fits_best():
    x = np.linspace(0, 10, 120)
    y = 3 / (1 + ((x - 3) / np.where(x < 3, 0.5, 1.8)) ** 2)
    y += np.random.default_rng(2).normal(0, 0.03, 120)
    assert fit(x, y).suggest(3)[0].model == "split_lorentzian"


def test_suggest_finds_a_peak_far_from_the_origin():
    suggestions = fit(X + 5000, 4 * np.exp(-((X - 4) ** 2)) + NOISE).suggest(2)
    # So far from zero, the two have the same shape.
    assert {each.model for each in suggestions} == {"gaussian", "lognormal"}


def test_suggest_omits_a_curve_that_oscillates_between_the_points(monkeypatch):
    monkeypatch.setattr("lsqstudio.analysis.model_selection.LIBRARY", {})
    dose = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000], 3)
    y = 5 + 92 * dose / (dose + 12) + np.random.default_rng(1).normal(0, 3, 30)
    models = [suggestion.model for suggestion in fit(dose, y).suggest(7)]
    assert "poly(1)" in models
    assert "poly(6)" not in models


def test_suggest_names_a_negative_count():
    data = Data(np.arange(5.0), np.array([3.0, -2, 4, 6, 9]))
    with pytest.raises(FitError, match="needs counts of 0 or more"):
        next(iter_model_rankings(data, FitOptions(loss="poisson"), 3))
