import numpy as np
import pytest
from scipy.optimize import curve_fit

from lsqstudio import formula
from lsqstudio.errors import FitError
from lsqstudio.progress import Cancelled, watch_progress
from lsqstudio.solver import Data, FitOptions, solve

X = np.linspace(0, 10, 101)
NOISE = np.random.default_rng(0).normal(0, 0.05, len(X))
UNIX_TIME = 1_767_225_600.0


def evaluate_gaussian(center, sigma=0.5, x=X):
    return np.exp(-((x - center) ** 2) / (2 * sigma**2))


def fit_formula(y, model, x=X, sigma=None, previous=None, **options):
    return solve(Data.from_arrays(x, y, sigma=sigma), FitOptions(model=model, **options), previous)


def test_weighted_fit_agrees_with_scipy():
    y, sigma = 3 * np.exp(-X / 2) + 1 + NOISE, 0.02 + 0.01 * X
    tolerances = {"xtol": 1e-14, "ftol": 1e-14}
    expected, _ = curve_fit(
        lambda x, a, t, c: a * np.exp(-x / t) + c, X, y, [3, 2, 1], sigma, **tolerances
    )
    assert fit_formula(y, "a*exp(-x/t) + c", sigma=sigma).curve.values == pytest.approx(expected)


def test_the_same_input_gives_the_same_parameters():
    y = evaluate_gaussian(3) + evaluate_gaussian(6) + NOISE
    first, second = (fit_formula(y, "gaussian + gaussian").curve.params for _ in range(2))
    assert first == second


def test_fixed_and_bounded_parameters_are_not_free():
    y = 3 * evaluate_gaussian(4) + 1 + NOISE
    solution = fit_formula(y, "gaussian + c", fix={"c": 1.0}, bounds={"height": (None, 2.5)})
    assert (solution.curve.params["c"], solution.curve.params["height"]) == (1, 2.5)
    assert solution.names_at_bound == ("height",)
    assert solution.free_directions.shape == (4, 2)


def test_an_equality_ties_two_widths():
    y = 3 * evaluate_gaussian(3, 0.4) + 2 * evaluate_gaussian(7, 0.6) + NOISE
    actual = fit_formula(y, "gaussian + gaussian", equalities=("sigma_1 = sigma_2",)).curve.params
    assert actual["sigma_1"] == pytest.approx(actual["sigma_2"])
    assert [actual["center_1"], actual["center_2"]] == pytest.approx([3, 7], abs=0.05)


def test_a_lower_minimum_replaces_the_start_unless_refine_is_set():
    y, start = (
        evaluate_gaussian(2) + 3 * evaluate_gaussian(7) + NOISE,
        {"center": 2.2, "sigma": 0.4},
    )
    centers = [
        fit_formula(y, "gaussian", start=start, refine=refine).curve.params["center"]
        for refine in (False, True)
    ]
    assert centers == pytest.approx([7, 2], abs=0.05)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_equally_good_minima_are_listed(noise):
    solution = fit_formula(
        evaluate_gaussian(3) + evaluate_gaussian(7) + noise * NOISE,
        "gaussian",
        bounds={"sigma": (0, 1)},
    )
    centers = [curve.params["center"] for curve in (solution.curve, *solution.alternatives)]
    assert sorted(centers) == pytest.approx([3, 7], abs=0.05)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ({}, [2, 3, -2]),
        ({"a": -1, "w": -1}, [-2, -3, -2]),
        ({"a": 1, "w": 3 + 20 * np.pi, "p": 4}, [2, 3 + 20 * np.pi, 2 * np.pi - 2]),
    ],
)
def test_a_sinusoid_is_reported_in_canonical_form_or_nearest_to_the_start(start, expected):
    actual = fit_formula(2 * np.sin(3 * X - 2), "a*sin(w*x + p)", start=start).curve.values
    assert actual[:2] == pytest.approx(expected[:2])
    assert actual[0] * np.sin(actual[2]) == pytest.approx(2 * np.sin(-2))
    assert abs(actual[2] - start.get("p", 0)) <= np.pi


def test_unix_time_is_shifted_only_where_the_parameters_would_overflow():
    x, y = UNIX_TIME + 100 * X, 3 * np.exp(-X / 2) + NOISE
    decay = fit_formula(y, "a*exp(-k*x)", x, bounds={"a": (0, None)})
    assert decay.curve.center == UNIX_TIME and "shift" in decay.notes[0]
    assert decay.curve.values == pytest.approx([3, 0.005], rel=0.02)
    from_equation = formula.evaluate(decay.curve.build_tree(), {"x": x, **decay.curve.params})
    assert from_equation == pytest.approx(decay.fitted)
    refined = fit_formula(y, "a*exp(-k*x)", x, start=decay.curve.params, refine=True)
    assert refined.curve.values == pytest.approx(decay.curve.values)
    robust = fit_formula(y, "a*exp(-k*x)", x, start=decay.curve.params, refine=True, loss="huber")
    assert robust.curve.values == pytest.approx(decay.curve.values, rel=0.02)

    peak = fit_formula(3 * evaluate_gaussian(4) + X + NOISE, "gaussian + line", x)
    assert peak.curve.center == 0
    assert peak.curve.params["center"] - UNIX_TIME == pytest.approx(400, abs=2)


def test_a_fixed_location_far_from_zero_is_not_translated():
    solution = fit_formula(
        3 * evaluate_gaussian(4) + 1, "gaussian + c", X + 500, fix={"center": 504}
    )
    assert solution.curve.center == 0
    assert solution.curve.values == pytest.approx([3, 504, 0.5, 1])


def test_a_formula_that_depends_on_the_origin_is_not_shifted():
    solution = fit_formula(np.exp(-X) + NOISE, "a*x^b", UNIX_TIME + X)
    assert solution.curve.center == 0
    assert "best b" in solution.notes[0]


def test_an_overflowing_power_is_unconverged_and_rescaling_fixes_it():
    x, y = 2000 + 2 * X, np.exp(X / 2)
    overflowing = fit_formula(y, "a*x^b", x)
    assert not overflowing.is_converged and "(x/2020)" in overflowing.notes[0]
    with pytest.raises(FitError, match="best b"):
        fit_formula(y, "a*x^b", x, loss="huber")
    rescaled = fit_formula(y, "a*(x/2020)^b", x)
    assert rescaled.fitted == pytest.approx(y, rel=0.02) and not rescaled.notes


def test_a_fit_at_the_domain_boundary_names_the_row():
    assert "negative power on row 1." in fit_formula(2 * (X + 0.1) ** -1.5, "a*x^b").notes[0]


def test_an_exhausted_evaluation_budget_adds_a_note(monkeypatch):
    monkeypatch.setattr("lsqstudio.solver.search.global_search._MAX_EVALUATIONS", 1000)
    assert "better fit may exist" in fit_formula(evaluate_gaussian(4) + NOISE, "gaussian").notes[0]


@pytest.mark.parametrize("phase", np.linspace(-3, 3, 7))
def test_an_amplitude_is_positive_whatever_the_phase(phase):
    actual = fit_formula(2 * np.sin(2.1 * X + phase), "a*sin(w*x + p)").curve.values
    assert actual == pytest.approx([2, 2.1, phase], abs=1e-9)


@pytest.mark.parametrize("side", [-1, 1])
def test_a_robust_fit_keeps_its_phase_within_half_a_period(side):
    y = np.sin(2 * X + np.pi + 0.002 * side) + NOISE / 100
    y[0] += side
    assert abs(fit_formula(y, "a*sin(w*x + p)", loss="absolute").curve.params["p"]) <= np.pi


def test_a_phase_with_a_period_of_pi_is_reported_nearest_to_zero():
    actual = fit_formula(2 * np.sin(3 * X + 1) ** 2, "a*sin(w*x + p)^2").curve.values
    assert actual == pytest.approx([2, 3, 1])


def test_a_peak_a_few_rows_wide_is_found_among_many_rows():
    x = np.arange(200_000.0)
    y = evaluate_gaussian(146_247.3, 1.5, x) + np.random.default_rng(0).normal(0, 0.03, len(x))
    assert fit_formula(y, "gaussian", x).curve.values == pytest.approx([1, 146_247.3, 1.5], abs=0.1)


def test_a_plane_wave_in_two_predictors_is_found():
    x = np.random.default_rng(0).uniform(0, 5, (600, 2))
    actual = fit_formula(np.sin(x @ [7, -4] + 1), "a*sin(k*x1 + l*x2 + p)", x).curve.values
    assert np.abs(actual[:3]) == pytest.approx([1, 7, 4])


def test_a_step_is_located_in_the_middle_of_its_gap_among_many_rows():
    rng = np.random.default_rng(0)
    x = rng.permutation(60_000).astype(float)
    actual = fit_formula(2.0 * (x > 41_234) + rng.normal(0, 0.1, len(x)), "step", x).curve.params
    assert actual["position"] == pytest.approx(41_234.5, abs=1e-6)


def test_a_narrow_peak_is_found_among_many_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 100_000)
    actual = fit_formula(
        evaluate_gaussian(6.3, 0.004, x) + x + rng.normal(0, 0.1, len(x)), "gaussian + line", x
    )
    assert actual.curve.values == pytest.approx([1, 6.3, 0.004, 0, 1], rel=0.05, abs=0.002)


def test_many_rows_are_fitted_as_precisely_as_few():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 100_000)
    y = 3 * evaluate_gaussian(4, 0.5, x) + rng.normal(0, 0.2, len(x))
    tolerances = {"xtol": 1e-14, "ftol": 1e-14}
    expected, _ = curve_fit(
        lambda x, a, m, s: a * evaluate_gaussian(m, s, x), x, y, [3, 4, 0.5], **tolerances
    )
    assert fit_formula(y, "gaussian", x).curve.values == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(("amplitude", "frequency", "rows"), [(0.2, 0.01, 5000), (5, 0.37, 40_000)])
def test_a_weak_or_high_frequency_sinusoid_is_found_among_many_rows(amplitude, frequency, rows):
    x = np.arange(float(rows))
    y = amplitude * np.sin(2 * np.pi * frequency * x) + np.random.default_rng(0).normal(size=rows)
    assert fit_formula(y, "sine", x).curve.params["frequency"] == pytest.approx(frequency, rel=0.01)


@pytest.mark.parametrize("loss", ["huber", "absolute", "cauchy", "bisquare"])
def test_a_robust_fit_ignores_outliers(loss):
    y = 3 * evaluate_gaussian(4) + 1 + NOISE
    y[[20, 80, 81, 82]] += [-300, 50, 60, 55]
    actual = fit_formula(y, "gaussian + c", loss=loss).curve.values
    assert actual == pytest.approx([3, 4, 0.5, 1], rel=0.04)


def test_a_warm_start_reaches_the_same_minimum_as_the_search():
    y = 3 * evaluate_gaussian(4) + 1 + NOISE
    before = fit_formula(y, "gaussian + line")
    y[40] += 0.5
    warm_started, searched = (fit_formula(y, "gaussian + line", previous=p) for p in (before, None))
    assert warm_started.is_provisional and not searched.is_provisional
    assert warm_started.rss == pytest.approx(searched.rss, rel=1e-9)
    assert not fit_formula(y, "lorentzian", previous=before).is_provisional


def test_several_predictors():
    x = np.random.default_rng(0).uniform(1, 9, (50, 2))
    actual = fit_formula(2 * x[:, 0] ** 1.5 / (3 + x[:, 1]), "a*x1^b/(k + x2)", x)
    assert actual.curve.values == pytest.approx([2, 1.5, 3])
    with pytest.raises(FitError, match="x1 and x2"):
        fit_formula(x[:, 0], "gaussian", x)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("a*log(x)", {}, r"log\(x\) takes the logarithm .* on row 1\."),
        ("a/(x - 5)", {}, "divides by zero on row 51"),
        ("a*(x - 0.25)^b", {}, "rows 1, 2 and 3, for every b"),
        ("a*sqrt(x - c)", {"bounds": {"c": (0.01, 0.05)}}, "row 1, for every c.*bounds"),
        ("a*exp(71*x)", {}, "overflows on row 101"),
        ("a*x", {"start": {"b": 1}}, "no parameter 'b'"),
    ],
)
def test_a_domain_error_names_the_rows(model, options, message):
    with pytest.raises(FitError, match=message):
        fit_formula(X, model, **options)


def test_a_name_that_looks_like_a_product_gets_a_note():
    assert "b*x" in fit_formula(X, "a*x^2 + bx + c").notes[0]


@pytest.mark.parametrize("model", ["gaussian", "sine", "step", "segmented", "exponential_decay"])
@pytest.mark.parametrize(("x", "y"), [([1], [2]), ([1, 1, 1], [1, 2, 3]), (X, 0 * X)])
def test_degenerate_data_are_fitted_by_their_mean(model, x, y):
    assert fit_formula(y, model, x).fitted == pytest.approx(np.full(len(y), np.mean(y)))


def test_a_search_can_be_cancelled():
    def cancel(_done):
        raise Cancelled

    with watch_progress(cancel), pytest.raises(Cancelled):
        fit_formula(evaluate_gaussian(4), "gaussian")
