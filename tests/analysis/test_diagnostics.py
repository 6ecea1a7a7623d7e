"""Each diagnostic detects its fault, its remedy removes it, and correct fits have no findings."""

import numpy as np
import pytest

from lsqstudio.api import fit
from tests.benchmarks.coverage import CASES, measure_false_alarms

X = np.linspace(1, 10, 80)
NOISE = np.random.default_rng(3).normal(size=80)
LINE = 2 + 3 * X + 0.3 * NOISE


def get_finding(result, kind):
    (match,) = (finding for finding in result.verdict if finding.kind == kind)
    assert str(match) in result.notes
    return match


def list_serious_kinds(result):
    return [finding.kind for finding in result.verdict if finding.serious]


@pytest.mark.parametrize(
    ("kind", "y", "options"),
    [
        ("pattern", LINE + 0.1 * X**2, {}),
        ("scatter", 10 * X * (1 + 0.03 * NOISE), {}),
        ("outliers", LINE + 9 * np.isin(np.arange(80), [20, 21, 50]), {}),
        ("error_bars", LINE, {"sigma": 0.1}),
        ("error_bars", LINE, {"sigma": 3.0}),
        ("worse_than_flat", 100 - LINE, {"model": "poly(1, intercept=false)"}),
        ("worse_than_flat", 100 - LINE, {"model": "a*x", "loss": "absolute"}),
        ("on_bound", LINE, {"bounds": {"c1": (None, 2.9)}}),
        ("undetermined", np.exp(0.2 * X) + 0.1 * NOISE, {"model": "a*exp(b*x + c)"}),
    ],
)
def test_first_remedy_removes_the_finding(kind, y, options):
    remedy = get_finding(fit(X, y, **options), kind).remedies[0]
    sigma = {"sigma": remedy.sigma} if remedy.sigma else {}
    assert list_serious_kinds(fit(X, y, **options | remedy.settings | sigma)) == []


def test_outliers_are_reported_by_input_row():
    y = LINE + 9 * np.isin(np.arange(80), [20, 50])
    y[3] = np.nan
    finding = get_finding(fit(X, y), "outliers")
    assert finding.rows.tolist() == [20, 50]
    assert "Rows 21 and 51" in finding.detail
    assert not get_finding(fit(X, y, loss="bisquare"), "outliers").serious


def test_weighting_remedy_uses_the_curve_when_y_is_noisy():
    y = 10 * X * (1 + 0.2 * NOISE)
    sigma = get_finding(fit(X, y), "scatter").remedies[0].sigma
    assert "y" not in sigma
    assert fit(X, y, sigma=sigma).reduced_chi2 == pytest.approx(1, rel=0.15)


def test_single_outlier_triggers_no_other_finding():
    assert list_serious_kinds(fit(X, LINE + 30 * (np.arange(80) == 70))) == ["outliers"]


def test_high_degree_is_reported_only_when_it_overfits():
    x, noise = X[::6], NOISE[::6]
    overfitted = fit(x, np.sin(x) + 0.2 * noise, "poly(11)")
    assert list_serious_kinds(overfitted) == ["overfit"]
    for remedy in get_finding(overfitted, "overfit").remedies:
        settings = {"model": "poly(11)"} | remedy.settings
        assert "overfit" not in list_serious_kinds(fit(x, np.sin(x) + 0.2 * noise, **settings))
    assert "overfit" not in list_serious_kinds(fit(x, np.sin(x) + 1e-4 * noise, "poly(11)"))


def test_high_leverage_point_is_reported():
    result = fit(np.r_[X[:12], 60], np.r_[LINE[:12], 150])
    assert get_finding(result, "influence").rows.tolist() == [12]


def test_redundant_parameters_are_named_and_the_others_keep_their_errors():
    result = fit(X, np.exp(0.2 * X) + 0.1 * NOISE, "a*exp(b*x + c)")
    assert "a and c" in get_finding(result, "undetermined").headline
    assert [name for name, error in result.stderr.items() if error] == ["b"]


@pytest.mark.parametrize("model", ["michaelis_menten", "saturation"])
def test_missing_plateau_is_reported(model):
    assert "no plateau" in get_finding(fit(X, X + 0.3 * NOISE, model), "undetermined").detail


def test_autocorrelation_is_distinguished_from_misspecification():
    correlated_noise = np.convolve(
        np.random.default_rng(1).normal(size=420), 0.7 ** np.arange(21), "valid"
    )
    x = np.arange(400.0)
    remedy = get_finding(fit(x, x + correlated_noise), "pattern").remedies[-1]
    assert list_serious_kinds(fit(x, x + correlated_noise, **remedy.settings)) == []


def test_sorted_replicates_are_not_a_pattern():
    x = np.repeat(np.arange(4.0), 20)
    assert list_serious_kinds(fit(x, x + np.sort(NOISE.reshape(4, 20)).ravel())) == []


def test_non_unique_solution_is_reported():
    assert get_finding(fit([0, 0, 1, 1], [0, 1, 0, 1], loss="absolute"), "not_unique")


def test_non_convergence_is_reported():
    result = fit(X, LINE)
    assert list_serious_kinds(type(result)(result.solution.replace_fields(is_converged=False))) == [
        "not_converged"
    ]


@pytest.mark.parametrize("case", [CASES[0], CASES[1], CASES[6]], ids=lambda case: case.name)
def test_false_positive_rate_is_low(case):
    assert measure_false_alarms(case, trial_count=100, point_count=30)[0] < 0.1


def test_high_leverage_outliers_rank_above_a_weak_pattern():
    x = np.linspace(4, 6, 2000)
    y = x + 0.05 * (x - 5) ** 2 + np.random.default_rng(0).normal(0, 0.01, 2000)
    x[::200] = 0
    first, second, *_ = fit(x, y).verdict
    assert (first.kind, second.kind) == ("outliers", "pattern")
    assert first.remedies[0].settings == {"loss": "bisquare"}


@pytest.mark.parametrize("is_category", [False, True])
def test_missing_interaction_is_a_pattern(is_category):
    levels = np.resize([-1, 1], len(X))
    second = np.where(levels > 0, "a", "b") if is_category else levels * np.resize([1, 1, 2, 2], 80)
    factor = levels if is_category else second
    x, y = {"p": X, "q": second}, 30 * X + 0.2 * (X - 5.5) * factor + 0.3 * NOISE
    finding = get_finding(fit(x, y, "linear"), "pattern")
    assert list_serious_kinds(fit(x, y, **finding.remedies[0].settings)) == []


@pytest.mark.parametrize(
    "model, options, zero_names",
    [
        ("line + sine", {}, ["offset"]),
        ("sine + c + b*x", {}, ["offset"]),
        ("sine + exponential_decay", {}, ["offset_2"]),
        ("sine + line", {"fix": {"intercept": 0}}, ["intercept"]),
    ],
)
def test_sum_keeps_one_free_constant(model, options, zero_names):
    trend = 20 * np.exp(-X / 3) if "decay" in model else 3 * X
    result = fit(X, 50 + trend + 4 * np.sin(3 * X) + 0.3 * NOISE, model, **options)
    assert [name for name, value in result.params.items() if value == 0] == zero_names
    assert list_serious_kinds(result) == []


def test_trend_with_seasons_is_suggested():
    assert fit(X, LINE + 4 * np.sin(3 * X)).suggest()[0].model == "sine + line"


def test_correct_logistic_regression_with_tied_x_has_no_pattern():
    rng = np.random.default_rng(1)
    x = rng.integers(0, 60, 500)
    y = rng.random(500) < 1 / (1 + np.exp(0.05 * x - 1))
    assert list_serious_kinds(fit(x, y, "expit(a + b*x)", loss="binomial")) == []


def test_binary_response_is_referred_to_logistic_regression():
    from statsmodels.api import Logit, add_constant

    rng = np.random.default_rng(2)
    x = rng.uniform([1, 15], [60, 90], (400, 2))
    y = rng.random(400) < 1 / (1 + np.exp(0.5 + x @ [0.05, -0.03]))
    (remedy,) = get_finding(fit(x, y, "linear"), "loss").remedies
    result, expected = fit(x, y, **remedy.settings), Logit(y, add_constant(x)).fit(disp=False)
    assert list(result.params.values()) == pytest.approx(expected.params, rel=1e-5)
    assert list_serious_kinds(result) == []
