"""Intervals, tests, ratios and findings of global fits, against SciPy and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.optimize import least_squares

import lsqstudio
from lsqstudio import fit_many
from lsqstudio.analysis.group_variances import run_bartlett_test

DOSES = np.repeat(np.r_[0, np.geomspace(1, 1000, 7)], 2)
LEVELS = ["plateau", "baseline"]
X = np.linspace(0, 10, 30)


def compute_responses(plateau, baseline, ec50, hill):
    return plateau + (baseline - plateau) / (1 + (DOSES / np.c_[ec50]) ** np.c_[hill])


def simulate_plate(ec50s=(10, 30, 90), hills=None, seed=0):
    curves = compute_responses(5, 100, np.array(ec50s), np.array(hills or [1.2] * len(ec50s)))
    return curves + np.random.default_rng(seed).normal(0, 4, curves.shape)


def minimize_rss(y, unpack, start):
    def compute_residuals(values):
        return (compute_responses(*unpack(values)) - y).ravel()

    return 2 * least_squares(compute_residuals, start, xtol=1e-13, ftol=1e-13).cost


def minimize_full_rss(y):
    start = [5, 100, 10, 30, 90, 1, 1, 1]
    return minimize_rss(y, lambda v: (v[0], v[1], v[2:5], v[5:]), start)


def compute_threshold(y):
    """Return the sum of squares at the limits of a 95% profile interval."""
    dof = y.size - 8
    return minimize_full_rss(y) * (1 + stats.f.ppf(0.95, 1, dof) / dof)


def simulate_unequal_lines(seed=0):
    return 1 + 2 * X + np.random.default_rng(seed).normal(size=(4, 30)) * np.c_[[0.05] * 3 + [0.3]]


def test_bartlett_test_matches_scipy():
    samples = [np.random.default_rng(n).normal(0, s, n) for n, s in ((8, 1), (12, 2), (20, 1.5))]
    sums, dofs = np.array([(each.var() * len(each), len(each) - 1) for each in samples]).T
    assert run_bartlett_test(sums, dofs) == pytest.approx(stats.bartlett(*samples).pvalue)


def test_parameters_and_derived_quantities_have_profile_intervals():
    y = simulate_plate()
    fit, threshold = fit_many(DOSES, y, "dose_response", share=LEVELS)[0], compute_threshold(y)
    start = [5, 100, 30, 90, 1, 1, 1]
    for limit in fit.intervals["ec50"]:
        rss = minimize_rss(y, lambda v, e=limit: (v[0], v[1], np.r_[e, v[2:4]], v[4:]), start)
        assert rss == pytest.approx(threshold, rel=1e-5)
    for limit in fit.derived["ec90"].interval:
        rss = minimize_rss(
            y, lambda v, e=limit: (v[0], v[1], np.r_[e / 9 ** (1 / v[4]), v[2:4]], v[4:]), start
        )
        assert rss == pytest.approx(threshold, rel=1e-5)


def test_weak_series_has_no_negative_ec50_limit():
    batch = fit_many(DOSES, simulate_plate((10, 30, 5000)), "dose_response", share=LEVELS)
    assert batch[2].intervals["ec50"][0] > 0


def test_parameter_test_and_ratio_keep_the_other_sharing():
    y = simulate_plate()
    batch = fit_many(DOSES, y, "dose_response", share=LEVELS, test="ec50", reference="1")
    full = minimize_full_rss(y)
    reduced = minimize_rss(y, lambda v: (v[0], v[1], v[[2, 2, 2]], v[3:]), [5, 100, 30, 1, 1, 1])
    test = batch.tests["ec50"].test
    assert (test.statistic, *test.dof) == pytest.approx(((reduced - full) / 2 / (full / 40), 2, 40))
    ratio = batch.ratios["ec50"]["3"]
    assert ratio.value == pytest.approx(batch.params["ec50"][2] / batch.params["ec50"][0])
    for limit in ratio.interval:
        rss = minimize_rss(
            y,
            lambda v, r=limit: (v[0], v[1], np.r_[v[2:4], r * v[2]], v[4:]),
            [5, 100, 10, 30, 1, 1, 1],
        )
        assert rss == pytest.approx(compute_threshold(y), rel=1e-5)


@pytest.mark.parametrize(("hills", "is_parallel"), [([1.2] * 3, True), ([0.6, 1.2, 3], False)])
def test_parallelism_shares_everything_but_the_potency(hills, is_parallel):
    y = simulate_plate(hills=hills)
    batch = fit_many(DOSES, y, "lo + (hi - lo)/(1 + (x/c)^b)", test="parallelism")
    test = batch.tests["parallelism"]
    assert (test.names, test.test.dof, test.supported) == (("lo", "hi", "b"), (6, 36), is_parallel)


def test_noisy_series_gets_the_sandwich_errors_and_a_remedy():
    y = simulate_unequal_lines()
    batch = fit_many(X, y, "line", share="slope")
    design = np.column_stack([np.tile(X, 4), np.repeat(np.eye(4), 30, axis=0)])
    ordinary = sm.OLS(y.ravel(), design).fit()
    dofs = (1 - ordinary.get_influence().hat_matrix_diag).reshape(4, 30).sum(axis=1)
    variances = np.repeat(np.square(ordinary.resid).reshape(4, 30).sum(axis=1) / dofs, 30)
    errors = np.sqrt(np.square(np.linalg.pinv(design)) @ variances)
    assert [batch[0].stderr["slope"], *batch.stderr["intercept"]] == pytest.approx(errors)
    (finding,) = [each for each in batch[3].verdict if each.kind == "unequal_variances"]
    weighted = fit_many(X, y, "line", share="slope", **finding.remedies[0].settings)
    weights = np.concatenate([fit.data.weight for fit in weighted])
    assert weighted[0].params["slope"] == pytest.approx(
        sm.WLS(y.ravel(), design, weights).fit().params[0]
    )
    assert weighted[0].stderr["slope"] < batch[0].stderr["slope"] / 2
    assert not any(each.kind == "unequal_variances" for each in weighted[3].verdict)


def test_intervals_cover_with_one_noisy_series():
    fits = [
        fit_many(X, simulate_unequal_lines(seed), "line", share="slope")[3] for seed in range(150)
    ]
    lows, highs = np.array([fit.intervals["intercept"] for fit in fits]).T
    assert np.mean((lows < 1) & (highs > 1)) > 0.9


def test_only_the_series_that_is_missed_gets_the_finding():
    slopes = np.c_[[2.0] * 19 + [2.2]]
    y = 1 + slopes * X + np.random.default_rng(1).normal(0, 0.1, (20, 30))
    kinds = [[each.kind for each in fit.verdict] for fit in fit_many(X, y, "line", share="slope")]
    assert [index for index, each in enumerate(kinds) if "missed_series" in each] == [19]
    assert "unequal_variances" not in kinds[19]


def test_compare_ranks_global_fits_by_all_their_series():
    y = simulate_plate(hills=[1.2, 1.2, 3])
    choices = {"free": LEVELS, "common": [*LEVELS, "hill"]}
    batches = {name: fit_many(DOSES, y, "dose_response", share=s) for name, s in choices.items()}
    first, last = (
        lsqstudio.compare({name: batch[index] for name, batch in batches.items()})
        for index in (0, 2)
    )
    assert first.entries == last.entries and first.best() == "free"
    log_likelihood = -y.size / 2 * (np.log(2 * np.pi * minimize_full_rss(y) / y.size) + 1)
    expected = sm.tools.eval_measures.aicc(log_likelihood, y.size, 9)
    assert first.entries[0].aicc.value == pytest.approx(expected)
    assert first.nested[0].test.dof == (2, 40)
    single = lsqstudio.fit(DOSES, y[0], "dose_response")
    assert "numbers of series" in lsqstudio.compare({"a": batches["free"][0], "b": single}).reason


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_noisy_series_keeps_its_own_error_under_a_robust_loss(loss):
    x, sigma = np.linspace(0, 10, 12), np.c_[[0.02, 0.02, 0.02, 0.3]]
    y = 1 + 2 * x + sigma * np.random.default_rng(1).normal(size=(4, 12))
    errors = fit_many(x, y, "line", loss, share="slope").stderr["intercept"]
    assert errors[-1] > np.std(y[-1] - 2 * x) / np.sqrt(12)
