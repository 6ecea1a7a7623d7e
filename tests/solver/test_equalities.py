"""Nonlinear equalities, derived quantities and the fit range, on simulated data."""

import numpy as np
import pytest
from scipy import optimize, stats

from lsqstudio import FitError, fit, fit_many

X = np.linspace(0, 10, 80)
NOISE = np.random.default_rng(0).normal(0, 0.05, len(X))
LINE = 1.2 + 0.8 * X + NOISE
DECAY = 3 * np.exp(-X / 2) + 1 + NOISE


def evaluate_gaussian(height, center, sigma):
    return height * np.exp(-((X - center) ** 2) / (2 * sigma**2))


DOUBLET = evaluate_gaussian(4, 4, 0.6) + evaluate_gaussian(1.5, 5.5, 0.8) + NOISE


def test_derived_quantity_of_a_line_has_the_transformed_interval():
    result = fit(X, LINE, "line", derived={"twice": "2*g", "g": "4*pi^2/slope"})
    reference = stats.linregress(X, LINE)
    half_width = stats.t.ppf(0.975, len(X) - 2) * reference.stderr
    value, error, interval, _ = result.derived["g"]
    assert value == pytest.approx(4 * np.pi**2 / reference.slope)
    assert error == pytest.approx(value * reference.stderr / reference.slope)
    assert interval == pytest.approx(
        4 * np.pi**2 / (reference.slope + [half_width, -half_width] * np.ones(2))
    )
    assert result.derived["twice"].value == pytest.approx(2 * value)


def test_derived_quantity_refers_to_unshifted_x():
    result = fit(X + 1.7e9, LINE, "line", derived={"root": "-intercept/slope"})
    assert result.derived["root"].value - 1.7e9 == pytest.approx(-1.5, abs=0.05)


@pytest.mark.parametrize(
    ("derived", "message"),
    [
        ({"g": "1/slop"}, "g = 1/slop: the model has no parameter 'slop'"),
        ({"a": "2*b", "b": "a + 1"}, "circular"),
        ({"slope": "2*intercept"}, "is a parameter"),
        ({"2 g": "slope"}, "can't name"),
        ({"g": "slope*("}, "In the derived quantity g"),
        ({"g": "h = slope"}, "only one ="),
    ],
)
def test_invalid_derived_quantity_is_refused(derived, message):
    with pytest.raises(FitError, match=message):
        fit(X, LINE, "line", derived=derived)


@pytest.mark.parametrize("loss", ["squared", "huber(0.03)", "absolute"])
@pytest.mark.parametrize("model", ["line", "intercept + slope*x"])
def test_equality_on_a_circle_matches_its_parameterization(model, loss):
    result = fit(X, LINE, model, loss, equalities="intercept^2 + slope^2 = 2")
    reference = fit(X, LINE, "sqrt(2)*(cos(angle) + sin(angle)*x)", loss)
    assert result.objective == pytest.approx(reference.objective, rel=1e-7)
    if loss == "squared":
        angles = np.array(reference.intervals["angle"])
        assert result.intervals["slope"] == pytest.approx(np.sqrt(2) * np.sin(angles), rel=1e-5)


def test_area_ratio_matches_scipy_with_the_height_eliminated():
    def evaluate_doublet(_, height, center_1, sigma_1, center_2, sigma_2):
        second = evaluate_gaussian(0.5 * height * sigma_1 / sigma_2, center_2, sigma_2)
        return evaluate_gaussian(height, center_1, sigma_1) + second

    expected, covariance = optimize.curve_fit(evaluate_doublet, X, DOUBLET, [4, 4, 0.6, 5.5, 0.8])
    result = fit(X, DOUBLET, "gaussian + gaussian", equalities="area_2 = 0.5*area_1")
    names = ["height_1", "center_1", "sigma_1", "center_2", "sigma_2"]
    assert [result.params[name] for name in names] == pytest.approx(expected, rel=1e-5)
    errors = np.sqrt(covariance.diagonal())
    assert [result.stderr[name] for name in names] == pytest.approx(errors, rel=1e-3)
    first, second = (np.array(result.derived[name].interval) for name in ("area_1", "area_2"))
    assert second == pytest.approx(first / 2, rel=1e-4)


def test_quantity_that_an_equality_sets_has_no_error():
    area = fit(X, DOUBLET, "gaussian + gaussian", equalities="area_1 = 6").derived["area_1"]
    assert area == (pytest.approx(6), None, None, "The constraints set it.")


@pytest.mark.parametrize("row_count", [80, 30_000])
def test_best_branch_of_an_equality_is_found(row_count):
    x = np.linspace(-1, 1, row_count)
    params = fit(x, -1 + 1.2 * x, "line", equalities="intercept*slope = 1").params
    assert params["intercept"] < 0  # The intercept costs three times as much to change.


def test_chained_equality_applies_to_the_users_quantities():
    derived = {"double": "2*c1"}
    params = fit(X, DECAY, "poly(3)", derived=derived, equalities="double = c2 = c3").params
    assert [2 * params["c1"], params["c2"]] == pytest.approx([params["c3"]] * 2)


def test_equality_keeps_the_bound_of_an_eliminated_parameter():
    options = {"equalities": "amplitude*tau = 6", "bounds": {"amplitude": (0, 2.5), "tau": (0, 9)}}
    params = fit(X, DECAY, "exponential_decay", **options).params
    assert [params["amplitude"], params["tau"]] == pytest.approx([2.5, 2.4])


@pytest.mark.parametrize(
    ("model", "point", "reduced_model"),
    [
        ("exponential_decay", (0, 4.2), "a*exp(-x/tau) + 4.2 - a"),
        ("a*(x - root)", (12, 0), "a*(x - 12)"),
        ("saturation", (0, 0), "saturation"),
    ],
)
def test_formula_passes_through_a_point(model, point, reduced_model):
    y = 4 - DECAY if model == "saturation" else DECAY
    result = fit(X, y, model, through=[point])
    assert result.predict(point[0]) == pytest.approx(point[1], abs=1e-10)
    assert result.rss == pytest.approx(fit(X, y, reduced_model).rss, rel=1e-8)


def test_unreachable_point_is_refused():
    with pytest.raises(FitError, match=r"the point \(0, 1\)"):
        fit(X, 4 - DECAY, "saturation", through=[(0, 1)])


def test_fit_range_includes_its_ends_in_single_fits_and_batches():
    x, expected = np.arange(80.0), fit(np.arange(10.0, 41), DECAY[10:41], "exponential_decay")
    result = fit(x, DECAY, "exponential_decay", x_range=(10, 40))
    assert result.params == pytest.approx(expected.params)
    assert result.data.row_indices.tolist() == list(range(10, 41))
    batch = fit_many([x] * 5 + [x + 100], [DECAY] * 6, "exponential_decay", x_range=(10, 40))
    assert batch.params["tau"][:5] == pytest.approx([expected.params["tau"]] * 5, rel=1e-5)
    assert "contains no points" in batch.errors["6"]
    assert fit(x, DECAY, x_range=(None, 9)).points == 10


@pytest.mark.parametrize("x_range", [(5, 2), (np.nan, 2)])
def test_invalid_fit_range_is_refused(x_range):
    with pytest.raises(FitError, match="lower one first"):
        fit(X, LINE, x_range=x_range)


def test_derived_quantity_of_a_linear_batch_has_the_interval_of_a_single_fit():
    columns = {f"s{k}": k * LINE + np.cos(k * X) for k in range(1, 41)}
    derived = {"g (m/s^2)": "2/slope"}
    actual = fit_many(X, columns, derived=derived)["s4"].derived["g"]
    expected = fit(X, columns["s4"], derived=derived).derived["g"]
    assert actual.interval == pytest.approx(expected.interval, rel=1e-4)
