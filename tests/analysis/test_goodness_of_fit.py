"""Statistics, tests and influence, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.tools.eval_measures import aicc, bic

from lsqstudio.api import fit

X = np.repeat(np.arange(1.0, 11), 3)
Y = 2 + 3 * X - 0.05 * X**2 + np.random.default_rng(0).normal(0, 0.5, 30)
DESIGN = np.vander(X, 3, increasing=True)


@pytest.mark.parametrize("weight", [None, 1 / X])
def test_statistics_agree_with_statsmodels(weight):
    statistics = fit(X, Y, "poly(2)", weight=weight).statistics
    expected = sm.WLS(Y, DESIGN, 1.0 if weight is None else weight).fit()
    assert statistics.adjusted_r2.value == pytest.approx(expected.rsquared_adj)
    assert statistics.aicc.value == pytest.approx(aicc(expected.llf, 30, 4))
    assert statistics.bic.value == pytest.approx(bic(expected.llf, 30, 4))
    assert_allclose([test.p for test in statistics.t_tests.values()], expected.pvalues)
    assert_allclose(
        [statistics.regression.statistic, statistics.regression.p],
        [expected.fvalue, expected.f_pvalue],
    )
    sums_of_squares = {row.name: row.sum_of_squares for row in statistics.anova}
    assert_allclose(
        [sums_of_squares["Model"], sums_of_squares["Residual"]], [expected.ess, expected.ssr]
    )


def test_lack_of_fit_is_the_f_test_against_replicate_means():
    means = sm.OLS(Y, (X[:, None] == np.unique(X)).astype(float)).fit()
    f, p, _ = means.compare_f_test(sm.OLS(Y, DESIGN[:, :2]).fit())
    f_test = fit(X, Y).statistics.lack_of_fit
    assert_allclose([f_test.statistic, f_test.p, *f_test.dof], [f, p, 8, 20])


def test_constraints_are_tested_against_the_free_fit():
    f_test = fit(X, Y, "poly(2)", fix={"c0": 2}, equalities="c1 + c2 = 3").statistics.constraints
    expected = sm.OLS(Y, DESIGN).fit().f_test(([[1, 0, 0], [0, 1, 1]], [2, 3]))
    assert_allclose([f_test.statistic, f_test.p], [expected.fvalue, expected.pvalue])


def test_influence_agrees_with_statsmodels():
    influence, expected = fit(X, Y, "poly(2)").influence, sm.OLS(Y, DESIGN).fit().get_influence()
    assert_allclose(influence.leverage, expected.hat_matrix_diag)
    assert_allclose(influence.standardised, expected.resid_studentized_internal)
    assert_allclose(influence.cooks_distance, expected.cooks_distance[0])
    assert influence.compute_studentized_residual(4) == pytest.approx(
        expected.resid_studentized_external[4]
    )


def test_undefined_statistics_have_a_reason():
    assert "squared loss" in fit(X, Y, loss="huber").statistics.regression.reason
    assert "likelihood" in fit(X, Y, loss="huber").statistics.aicc.reason
    assert "repeated" in fit(X[::3], Y[::3]).statistics.lack_of_fit.reason
    assert "at least 5 points" in fit(X[::9], Y[::9]).statistics.aicc.reason
    assert "same" in fit(X, np.ones(30)).statistics.adjusted_r2.reason
    assert "no scatter" in fit(X, 2 * X).statistics.bic.reason
