"""Global fits, against one stacked problem solved by SciPy or statsmodels."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.optimize import curve_fit

import lsqstudio
from lsqstudio import FitError, fit_many
from lsqstudio.solver import Data, FitOptions
from lsqstudio.solver.batch.global_fit import GlobalFitter

DECAY = "a*exp(-x/tau) + c"


def simulate_decays(taus, seed=0):
    rng = np.random.default_rng(seed)
    xs = [np.sort(rng.uniform(0, 10, rng.integers(15, 50))) for _ in taus]
    curves = (rng.uniform(2, 6) * np.exp(-x / tau) + 1 for x, tau in zip(xs, taus, strict=True))
    return xs, [y + rng.normal(0, 0.1, len(y)) for y in curves]


def fit_globally_with_scipy(xs, ys, **options):
    """Return the values and covariance of tau, every a, and every c."""
    count, series_index = len(xs), np.repeat(range(len(xs)), list(map(len, xs)))

    def evaluate_model(x, tau, *local_values):
        a, c = np.reshape(local_values, (2, count))
        return a[series_index] * np.exp(-x / tau) + c[series_index]

    start, tolerances = [1.5] + [4.0] * count + [1.0] * count, {"xtol": 1e-14, "ftol": 1e-14}
    return curve_fit(
        evaluate_model, np.concatenate(xs), np.concatenate(ys), start, **tolerances, **options
    )


def flatten_parameters(columns):
    return np.concatenate([columns["tau"][:1], columns["a"], columns["c"]])


@pytest.mark.parametrize("weighted", [False, True])
def test_a_global_fit_has_scipys_joint_optimum_and_errors(weighted):
    xs, ys = simulate_decays([2.0] * 6)
    sigmas = [0.05 + 0.02 * x for x in xs] if weighted else None
    batch = fit_many(xs, ys, DECAY, sigma=sigmas, share="tau")
    options = {"sigma": np.concatenate(sigmas), "absolute_sigma": True} if weighted else {}
    values, covariance = fit_globally_with_scipy(xs, ys, **options)
    assert len(set(batch.params["tau"])) == 1
    assert flatten_parameters(batch.params) == pytest.approx(values, rel=1e-6)
    assert flatten_parameters(batch.stderr) == pytest.approx(
        np.sqrt(covariance.diagonal()), rel=1e-5
    )
    assert batch[0].covariance == pytest.approx(covariance[np.ix_([1, 0, 7], [1, 0, 7])], rel=1e-4)


def test_bounds_and_fixed_values_hold():
    xs, ys = simulate_decays([2.0] * 4)
    batch = fit_many(xs, ys, DECAY, share="tau", bounds={"c": (1.0, None), "tau": (None, 1.9)})
    bounds = [0] + [-np.inf] * 4 + [1] * 4, [1.9] + [np.inf] * 8
    assert flatten_parameters(batch.params) == pytest.approx(
        fit_globally_with_scipy(xs, ys, bounds=bounds)[0], rel=1e-5
    )
    assert batch[0].stderr["tau"] is None
    fixed = fit_many(xs, ys, DECAY, share="tau", fix={"c": 1.25})
    assert set(fixed.params["c"]) == {1.25}


@pytest.mark.parametrize("origin", [0.0, 1.7e9])
def test_a_shared_slope_is_the_analysis_of_covariance(origin):
    rng, series_index = np.random.default_rng(2), np.repeat(range(4), 12)
    x = rng.integers(0, 100, len(series_index)).astype(float)
    y = series_index + (0.05 + 0.004 * series_index) * x + rng.normal(0, 0.5, len(x))
    batch = fit_many(x + origin, y, "line", group=series_index, share="slope")
    levels = np.eye(4)[series_index]
    common = sm.OLS(y, np.column_stack([x, levels])).fit()
    separate = sm.OLS(y, np.column_stack([levels * x[:, None], levels])).fit()
    fit, sharing = batch[1], batch.sharing
    assert (fit.params["slope"], fit.stderr["slope"]) == pytest.approx(
        (common.params[0], common.bse[0]), rel=1e-6
    )
    assert fit.intervals["slope"] == pytest.approx(common.conf_int()[0], rel=1e-6)
    f, p, extra_dof = separate.compare_f_test(common)
    assert (sharing.test.statistic, sharing.test.p) == pytest.approx((f, p), rel=1e-5)
    assert sharing.test.dof == (extra_dof, separate.df_resid)
    aiccs = [sm.tools.eval_measures.aicc(m.llf, 48, len(m.params) + 1) for m in (separate, common)]
    assert sharing.aicc_gain == pytest.approx(aiccs[0] - aiccs[1], abs=1e-5)
    expected, band = common.get_prediction([[50, 0, 1, 0, 0]]), fit.band([50 + origin])
    assert band.confidence.ravel() == pytest.approx(expected.conf_int()[0], rel=1e-6)
    assert band.prediction.ravel() == pytest.approx(expected.conf_int(obs=True)[0], rel=1e-6)


def test_sharing_everything_is_one_fit_of_all_the_points():
    xs, _ = simulate_decays([2.0] * 3)
    ys = [np.sin(x / 4) + np.random.default_rng(len(x)).normal(0, 0.1, len(x)) for x in xs]
    pooled = lsqstudio.fit(np.concatenate(xs), np.concatenate(ys), "poly(3)")
    fit = fit_many(xs, ys, "poly(3)", share=pooled.params)[2]
    assert fit.params == pytest.approx(pooled.params)
    assert fit.stderr == pytest.approx(pooled.stderr)


def test_sharing_test_distinguishes_equal_from_different_values():
    same, different = (
        fit_many(*simulate_decays(taus), DECAY, share="tau")
        for taus in ([2.0] * 5, [1, 2, 2, 3, 4])
    )
    assert same.sharing.supported and same.sharing.aicc_gain > 0
    assert not different.sharing.supported and different.sharing.aicc_gain < 0
    f, dof, p, _ = same.sharing.test
    assert p == pytest.approx(stats.f.sf(f, *dof))
    assert any("speak against sharing tau" in note for note in different[0].notes)


def test_shared_parameters_determine_an_underdetermined_series():
    xs, ys = simulate_decays([2.0] * 4)
    xs += [np.array([0.0, 3.0]), np.linspace(0, 10, 30)]
    ys += [3 * np.exp(-xs[4] / 2) + 1, np.random.default_rng(5).normal(1, 0.1, 30)]
    batch, (values, covariance) = (
        fit_many(xs, ys, DECAY, share="tau"),
        fit_globally_with_scipy(xs, ys),
    )
    assert flatten_parameters(batch.params) == pytest.approx(values, abs=1e-6)
    assert flatten_parameters(batch.stderr) == pytest.approx(
        np.sqrt(covariance.diagonal()), rel=1e-4
    )


def test_a_shared_width_finds_a_faint_peak_that_a_spike_hides():
    rng, x, centers = np.random.default_rng(3), np.linspace(0, 20, 120), [5, 9, 12, 15]
    ys = np.exp(-((x - np.c_[centers]) ** 2) / 2) * np.c_[[5, 5, 5, 0.4]] + rng.normal(0, 0.05, 120)
    ys[3, 20] += 2
    model = "a*exp(-(x - m)^2/(2*w^2))"
    assert fit_many(x, ys, model).params["m"][3] < 5
    assert fit_many(x, ys, model, share="w").params["m"] == pytest.approx(centers, abs=0.2)


def test_timestamps_allow_a_shared_time_constant_but_not_a_shared_amplitude():
    xs, ys = simulate_decays([2.0] * 3)
    timestamps = [x + 1.7e9 + 1000 * day for day, x in enumerate(xs)]
    near, far = (fit_many(x, ys, DECAY, share="tau")[2] for x in (xs, timestamps))
    assert far.params["tau"] == pytest.approx(near.params["tau"], rel=1e-5)
    assert far.stderr["tau"] == pytest.approx(near.stderr["tau"], rel=1e-4)
    with pytest.raises(FitError, match="a can't be shared as written"):
        fit_many(timestamps, ys, DECAY, share="a")


def test_solution_minimizes_the_objective_of_each_series():
    solution = fit_many(*simulate_decays([1.5, 2, 3]), DECAY, share="tau")[0].solution
    steps = 1e-3 * np.vstack([np.eye(3), -np.eye(3)])
    assert min(map(solution.compute_objective, solution.curve.theta + steps)) > solution.objective


def test_exports_carry_the_joint_errors():
    fit = fit_many(*simulate_decays([2.0] * 3), DECAY, share="tau")[1]
    assert json.loads(fit.export("json"))["stderr"] == fit.stderr
    assert "tau is shared by 3 series" in fit.export("text")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "ridge(0.1)"}, "takes no penalty"),
        ({"model": "spline"}, "no parameters that mean the same"),
        ({"constant": "c1", "values": [1, 2, 3]}, "c1 is a series constant"),
        ({"constant": "c0"}, "needs `values`"),
        ({"test": "c1", "reference": "Z"}, "no series 'Z'"),
        ({"share": "k"}, "no parameter 'k'"),
    ],
)
def test_global_fit_rejects_unsupported_options(options, message):
    with pytest.raises(FitError, match=message):
        fit_many(*simulate_decays([2.0] * 3), **{"model": "poly(2)", "share": "c1"} | options)


@pytest.mark.parametrize(("model", "share", "x0"), [(DECAY, "tau", 0), ("poly(2)", "c2", 1.7e9)])
def test_a_refit_without_some_rows_keeps_what_is_shared(model, share, x0):
    xs, ys = simulate_decays([2, 2, 3])
    fit = fit_many([x + x0 for x in xs], ys, model, share=share)[0]
    assert fit.hold_out(0.3).solution.curve.params[share] == pytest.approx(fit.params[share])
    assert lsqstudio.Fit.from_data(fit.data, fit.fixed_shared_options).fitted == pytest.approx(
        fit.fitted
    )


@pytest.mark.parametrize("seed", [2, 10, 14])
def test_an_inactive_compound_does_not_stall_the_shared_parameters(seed):
    doses = np.repeat(np.geomspace(1, 1000, 8), 3)
    true_y = 10 + 90 / (1 + doses / np.array([1e12, 10, 30, 100])[:, None])
    noise = np.random.default_rng(seed).normal(0, 1, true_y.shape)
    batch = fit_many(doses, true_y + noise, "dose_response", share=("plateau", "baseline"))
    assert sum(fit.rss for fit in batch) < np.square(noise).sum()


def test_an_edit_of_a_flat_series_needs_no_full_search(monkeypatch):
    doses, shared = np.repeat(np.geomspace(1, 1000, 8), 3), ("plateau", "baseline")
    ec50 = np.array([1e12, 10, 30, 100])[:, None]
    y = 10 + 90 / (1 + doses / ec50) + np.random.default_rng(1).normal(0, 1, (4, len(doses)))
    series, options = [Data.from_arrays(doses, row) for row in y], [FitOptions("dose_response")] * 4
    previous = GlobalFitter(series, options)
    previous.solve(shared)
    series = [Data.from_arrays(doses[1:], y[0, 1:]), *series[1:]]
    expected = GlobalFitter(series, options).solve(shared).iterate
    monkeypatch.setattr("lsqstudio.solver.batch.independent.try_solve", None)
    actual = GlobalFitter(series, options, previous=previous).solve(shared).iterate
    assert actual.values[1:] == pytest.approx(expected.values[1:], rel=1e-3)
