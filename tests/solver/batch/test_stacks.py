"""Series that are solved and diagnosed as arrays get the results of their single fits."""

import pickle

import numpy as np
import pytest

import lsqstudio
from lsqstudio import Fit, fit_many
from lsqstudio.batch.stacked_fit import StackedFit

DECAY = "a*exp(-x/tau) + c"
SERIES_COUNT = 20
X = np.linspace(0, 10, 40)
DOSES = np.repeat(np.geomspace(0.1, 1e4, 10), 3)


def simulate_decays(rng, x=X, count=SERIES_COUNT):
    a, tau, c = rng.uniform((1, 0.7, -0.2), (5, 5, 0.2), (count, 3)).T[..., None]
    return a * np.exp(-x / tau) + c + rng.normal(0, 0.05, (count, x.shape[-1]))


def simulate_parabolas(rng, x=X):
    t = (x - x.min()) / np.ptp(x)
    a, b, c = rng.normal(size=(3, SERIES_COUNT, 1))
    return a + b * t + c * t * t + rng.normal(0, 0.05, (SERIES_COUNT, x.shape[-1]))


def add_faults(y):
    """Give some series an outlier, a pattern, unequal scatter, a missing row or no noise."""
    y[1, 7] += 1
    y[2] += 0.2 * np.sin(np.arange(y.shape[1]) / 2)
    y[3] *= 1 + 0.2 * (-1) ** np.arange(y.shape[1])
    y[4, 5] = np.nan
    y[5] = 2.0
    return y


def assert_matches_single_fits(x, y, model, min_stacked_count=SERIES_COUNT // 2, **options):
    batch = fit_many(x, y, model, jobs=1, **options)
    assert sum(isinstance(fit, StackedFit) for fit in batch) >= min_stacked_count
    params, stderr = batch.params, batch.stderr
    for index, fit in enumerate(batch):
        own = {
            k: v[index] if np.shape(v) == y.shape else v for k, v in (options | {"x": x}).items()
        }
        expected = lsqstudio.fit(y=y[index], model=model, **own)
        assert (fit.points, fit.center) == (expected.points, expected.center)
        assert fit.rss == pytest.approx(expected.rss, rel=1e-5)
        assert fit.r2 == (expected.r2 and pytest.approx(expected.r2, rel=1e-5))
        assert fit.notes == expected.notes
        assert [(f.serious, [r.label for r in f.remedies]) for f in fit.verdict] == [
            (f.serious, [r.label for r in f.remedies]) for f in expected.verdict
        ]
        assert fit.method == expected.method
        assert fit.reduced_chi2 == (
            expected.reduced_chi2 and pytest.approx(expected.reduced_chi2, rel=1e-5)
        )
        assert fit.covariance == pytest.approx(expected.covariance, rel=1e-2, nan_ok=True)
        for name, (_, error, interval, reason) in (expected.estimates | expected.derived).items():
            actual = (fit.estimates | fit.derived)[name]
            assert actual.reason == reason
            assert actual.interval == pytest.approx(interval, abs=2e-3 * (error or 1))
        estimates, expected_estimates = fit.tabulate_estimates(), expected.tabulate_estimates()
        assert list(estimates) == list(expected_estimates)
        for name, (value, error) in expected_estimates.items():
            assert estimates[name][0] == pytest.approx(value, abs=1e-3 * (error or 1e-9))
            assert estimates[name][1] == (error and pytest.approx(error, rel=1e-3))
        for name, value in fit.params.items():
            assert params[name][index] == value == pytest.approx(fit.solution.curve.params[name])
            assert np.nan_to_num(stderr[name][index]) == (fit.stderr[name] or 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sigma": 0.05, "derived": {"rate": "1/tau", "undefined": "sqrt(-tau)"}},
        {"fix": {"c": 0.0}, "x_range": (1, 9)},
        {"loss": "huber"},
        {"loss": "huber(delta=1.3)", "sigma": "0.04 + 0.002*x"},
    ],
)
def test_decays_match_their_single_fits(options):
    y = add_faults(simulate_decays(np.random.default_rng(0)))
    assert_matches_single_fits(X, y, DECAY, **options)


def test_mirror_images_are_reported_in_canonical_form():
    rng = np.random.default_rng(1)
    low, high, ec50, hill = rng.uniform((-5, 90, 5, 0.8), (5, 110, 200, 1.6), (SERIES_COUNT, 4)).T
    y = low[:, None] + (high - low)[:, None] / (1 + (DOSES / ec50[:, None]) ** hill[:, None])
    assert_matches_single_fits(DOSES, y + rng.normal(0, 3, y.shape), "dose_response")


@pytest.mark.parametrize("options", [{}, {"relative_sigma": True}, {"trials": 1 + X / 5}])
@pytest.mark.parametrize("model", [DECAY, "exp(a + b*x)"])
def test_poisson_counts_match_their_single_fits(model, options):
    rng = np.random.default_rng(17)
    rates = rng.uniform(20, 200, (8, 1)) * np.exp(-X / rng.uniform(2, 4, (8, 1))) + 2
    y = rng.poisson(rates * options.get("trials", 1)).astype(float)
    y[1, 3] += 0.5
    assert_matches_single_fits(X, y, model, min_stacked_count=6, loss="poisson", **options)


def test_binomial_counts_match_their_single_fits_even_if_separated():
    rng = np.random.default_rng(18)
    y = rng.binomial(20, 1 / (1 + np.exp(rng.uniform(4, 6, (8, 1)) - X))).astype(float)
    y[0] = 20 * (X > 5)
    options = {"loss": "binomial", "trials": 20}
    assert_matches_single_fits(X, y, "1/(1 + exp(-a - b*x))", min_stacked_count=6, **options)


def test_a_negative_count_is_the_error_of_its_series():
    y = np.random.default_rng(19).poisson(50 * np.exp(-X / 3) + 5, (6, len(X))).astype(float)
    y[2, 4] = -1
    assert list(fit_many(X, y, DECAY, "poisson").errors) == ["3"]


TWO_PEAKS = "a*exp(-((x - m)/w)^2) + b*exp(-((x - n)/v)^2)"


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (TWO_PEAKS, {"m": 7, "n": 3}),
        (TWO_PEAKS, {"w": 1, "v": 0.5}),
        ("a*sin(w*x + p)", {"w": -2, "a": 1}),
        ("a*sin(w*x + p)", {"a": -1, "p": 0}),
        ("a*sin(w*x + p)", {"p": 5}),
    ],
)
def test_each_series_takes_the_form_nearest_to_the_start(model, start):
    rng = np.random.default_rng(20)
    u = rng.random((4, 8, 1))
    y = (1 + u[0]) * np.sin((2 + u[1]) * X + 6 * u[2])
    if model == TWO_PEAKS:
        y = (1 + u[0]) * np.exp(-(((X - 3) / (0.4 + u[1])) ** 2))
        y += (1 + u[2]) * np.exp(-(((X - 7) / (0.4 + u[3])) ** 2))
    y += rng.normal(0, 0.05, y.shape)
    assert_matches_single_fits(X, y, model, min_stacked_count=6, start=start)


def test_each_series_gets_the_lower_of_two_twin_minima():
    """An asymmetric sigmoid and its mirror image fit almost equally well."""
    rng = np.random.default_rng(14)
    ec50, hill, asymmetry = rng.uniform((5, 0.8, 0.7), (200, 1.6, 1.4), (12, 3)).T[..., None]
    y = 100 / (1 + (DOSES / ec50) ** hill) ** asymmetry + rng.normal(0, 1, (12, len(DOSES)))
    assert_matches_single_fits(DOSES, y, "d + (a - d)/(1 + (x/c)^b)^g", min_stacked_count=9)


def evaluate_two_peaks(u):
    gaussian = (1 + 2 * u[0]) * np.exp(-(((X - 2 - 2 * u[1]) / (0.4 + u[2])) ** 2))
    return gaussian + (1 + 2 * u[3]) / (1 + ((X - 5 - 2 * u[4]) / (0.4 + u[5])) ** 2)


@pytest.mark.parametrize(
    ("model", "evaluate", "noise"),
    [
        ("a*exp(-((x - m)/w)^2) + b/(1 + ((x - n)/v)^2)", evaluate_two_peaks, 0.15),
        (
            "a*(exp(-k*x) - exp(-j*x))",
            lambda u: np.exp(-u[0] * X) - np.exp(-(6 + 4 * u[1]) * X),
            0.05,
        ),
        (
            "a*sin(w*x + p) + b*sin(v*x + q)",
            lambda u: 2 * np.sin((1 + u[0]) * X + 6 * u[1]) + np.sin((4 + u[2]) * X + 6 * u[3]),
            0.1,
        ),
    ],
)
def test_sums_with_rival_minima_match_their_single_fits(model, evaluate, noise):
    rng = np.random.default_rng(21)
    y = evaluate(rng.random((6, 10, 1))) + rng.normal(0, noise, (10, len(X)))
    assert_matches_single_fits(X, y, model, min_stacked_count=3)


@pytest.mark.parametrize("model", ["gaussian + lorentzian", "gaussian - gaussian + offset"])
def test_percentages_of_area_match_their_single_fits(model):
    rng = np.random.default_rng(22)
    u = rng.random((6, 6, 1)) * [[[1]], [[0.1]], [[0.5]], [[1]], [[0.1]], [[0.5]]]
    y = evaluate_two_peaks(u) + rng.normal(0, 0.01, (6, len(X)))
    if "-" in model:
        y = (
            np.exp(-((X - 3) ** 2)) * (2 + u[0])
            - np.exp(-((X - 7) ** 2))
            + rng.normal(0, 0.01, y.shape)
        )
    assert_matches_single_fits(X, y, model, min_stacked_count=4)
    fit = fit_many(X, y, model)[0]
    assert "percent_2" in fit.tabulate_estimates() and "solution" not in vars(fit)


def test_a_series_unlike_the_pilots_gets_its_own_minimum():
    rng = np.random.default_rng(15)
    centers = np.append(9.0, rng.uniform(2, 3, 39))[:, None]
    y = np.exp(-((X - centers) ** 2)) + 0.5 * np.exp(-((X - 2.5) ** 2))
    batch = fit_many(X, y + rng.normal(0, 0.02, y.shape), "a*exp(-(x - m)^2/w^2) + c")
    assert batch.params["m"] == pytest.approx(centers[:, 0], abs=0.3)


@pytest.mark.parametrize("model", ["a*sin(w*x + p)", "a*sin(w*x + p)^2"])
def test_frequencies_up_to_the_nyquist_limit_are_the_lowest_aliases(model):
    rng, power = np.random.default_rng(16), 1 + model.endswith("^2")
    frequencies = np.linspace(0.1, 0.95, 14) * np.pi / (X[1] * power)
    y = np.sin(frequencies[:, None] * X + rng.uniform(0, 6, (14, 1))) ** power
    batch = fit_many(X, y + rng.normal(0, 0.03, y.shape), model)
    assert batch.params["w"] == pytest.approx(frequencies, abs=0.02)
    assert sum(isinstance(fit, StackedFit) for fit in batch) >= 7


@pytest.mark.parametrize("model", ["poly(2)", "a + b*x + c*x^2"])
@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"loss": "logcosh"}, {"sigma": 0.02}])
def test_linear_models_match_their_single_fits(model, options):
    y = add_faults(simulate_parabolas(np.random.default_rng(2)))
    assert_matches_single_fits(X, y, model, **options)


@pytest.mark.parametrize("origin", [0, 2000, 1e9])
def test_polynomials_keep_their_center(origin):
    x = origin + np.random.default_rng(3).permutation(X)
    assert_matches_single_fits(x, simulate_parabolas(np.random.default_rng(3), x), "poly(3)")


@pytest.mark.parametrize("name", ["sigma", "weight"])
def test_each_series_has_its_own_x_and_errors(name):
    rng = np.random.default_rng(4)
    x, errors = rng.uniform(0, 10, (SERIES_COUNT, 80)), rng.uniform(0.04, 0.06, (SERIES_COUNT, 80))
    assert_matches_single_fits(x, simulate_parabolas(rng, x), "poly(2)", **{name: errors})


def test_several_predictors_match_their_single_fits():
    rng = np.random.default_rng(5)
    x = rng.normal(size=(30, 3))
    y = rng.normal(size=(SERIES_COUNT, 3)) @ x.T + rng.normal(size=(SERIES_COUNT, 30))
    assert_matches_single_fits(x, y, "linear")


def test_a_pole_and_errors_taken_from_y_are_reported():
    rng = np.random.default_rng(6)
    y = 1 / (X - rng.uniform(3.1, 3.3, (SERIES_COUNT, 1))) + rng.normal(0, 0.01, (SERIES_COUNT, 40))
    assert_matches_single_fits(X, y, "a/(x - b)")
    counts = rng.poisson(30 + 8 * X, (SERIES_COUNT, 40)).astype(float)
    assert_matches_single_fits(X, counts, "line", sigma=np.sqrt(counts))


def test_a_table_builds_few_solutions():
    batch = fit_many(X, simulate_decays(np.random.default_rng(7), count=200), DECAY)
    assert not any("solution" in vars(fit) for fit in batch if batch.stderr and fit.params)
    batch.export("csv")
    assert sum("solution" in vars(fit) for fit in batch) < 30


def test_a_stacked_fit_behaves_as_any_other():
    y = simulate_decays(np.random.default_rng(8))
    fit, expected = fit_many(X, y, DECAY)[3], lsqstudio.fit(X, y[3], DECAY)
    y[:] = 0
    assert fit.intervals["tau"] == pytest.approx(expected.intervals["tau"])
    assert fit.bootstrap(20).stderr == pytest.approx(expected.bootstrap(20).stderr, rel=1e-3)
    assert type(copy := pickle.loads(pickle.dumps(fit))) is Fit
    assert copy.params == fit.params


def test_masked_and_invalid_values_are_handled_for_each_series():
    y = np.ma.masked_array(simulate_parabolas(np.random.default_rng(9)))
    sigma = np.ones(y.shape)
    y[0, 3], y[1, 4], sigma[2, 5] = np.ma.masked, np.inf, 0
    batch = fit_many(X, y, "poly(2)", sigma=sigma)
    assert batch[0].points == len(X) - 1
    assert list(batch.errors) == ["2", "3"]
    assert "row 5" in batch.errors["2"] and "row 6" in batch.errors["3"]


def test_phases_and_amplitudes_are_reported_in_canonical_form():
    rng = np.random.default_rng(10)
    a, w, p = rng.uniform((-3, 2, -3), (-1, 2.2, 3), (12, 3)).T[..., None]
    y = a * np.sin(w * X + p) + rng.normal(0, 0.1, (12, len(X)))
    assert_matches_single_fits(X, y, "a*sin(w*x + p)", min_stacked_count=8)


@pytest.mark.parametrize("model", [DECAY, "poly(2)"])
def test_predictions_match_the_solution(model):
    fit = fit_many(X, simulate_decays(np.random.default_rng(11)), model)[7]
    assert isinstance(fit, StackedFit)
    for x in (2.5, [], [[1.0, 20.0], [3.0, 4.0]]):
        assert fit.predict(x) == pytest.approx(Fit(fit.solution).predict(x))


@pytest.mark.parametrize("model", [DECAY, "line"])
def test_an_invalid_derived_quantity_is_the_error_of_each_series(model):
    batch = fit_many(
        X, simulate_decays(np.random.default_rng(12))[:16], model, derived={"g": "2*q"}
    )
    assert len(batch.errors) == 16


def test_a_robust_peak_does_not_collapse_onto_an_adjacent_outlier():
    rng, x = np.random.default_rng(13), np.linspace(0.1, 10, 60)
    y = 2.2 * np.exp(-(((x - 7.68) / 0.26) ** 2) / 2) + 0.9 + rng.normal(0, 0.1, (4, 60))
    y[np.arange(4), [46, 46, 45, 10]] += [8, 8, 8, 1]
    model = "a*exp(-(x - m)^2/(2*w^2)) + c"
    assert_matches_single_fits(x, y, model, min_stacked_count=1, loss="huber")
