"""Simulated problems on which descent or floating point alone gives a wrong answer."""

import numpy as np
import pytest
from numpy import arange, linspace
from scipy.optimize import least_squares
from scipy.stats import exponnorm

import lsqstudio
from lsqstudio import formula
from lsqstudio.solver.data import get_predictor_columns


def build_grid(*axes):
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))


def simulate(text, truth, x, seed):
    """Return y with 2% noise, and SciPy's RSS from the true values."""
    tree, start = formula.parse(text), np.array(list(truth.values()), dtype=float)

    def evaluate(values):
        parameters = dict(zip(truth, values, strict=True))
        return formula.evaluate(tree, get_predictor_columns(x) | parameters)

    y = np.random.default_rng(seed).normal(evaluate(start), 0.02 * evaluate(start).std())
    return y, 2 * least_squares(lambda values: evaluate(values) - y, start, x_scale="jac").cost


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("text", "truth", "x"),
    [
        ("a*cos(w*x + p)^2 + c", {"a": 3, "w": 0.03, "p": 1, "c": 1}, arange(5, 190, 10.0)),
        ("a*tan(w*x)", {"a": 2, "w": 0.015}, arange(10, 80, 5.0)),
        ("a*abs(sin(2*pi*x/w))", {"a": 3, "w": 17}, np.delete(arange(30.0), [3, 4, 5, 17, 21])),
        ("a*sin(w*x + p)^2", {"a": 3, "w": 1.1, "p": 1}, (arange(20) / 3).round(3)),
        ("a*(sin(w*x)^4 + cos(w*x)^4)", {"a": 3, "w": 0.4}, arange(1, 21) / 2),
        ("a*cos(w*x1 + v*x2)^2", {"a": 3, "w": 0.4, "v": 0.7}, build_grid(*[arange(8.0)] * 2)),
    ],
)
def test_the_lowest_alias_is_reported(text, truth, x, seed):
    y, _ = simulate(text, truth, x, seed)
    assert lsqstudio.fit(x, y, text, seed=seed).params["w"] == pytest.approx(truth["w"], rel=0.03)


def test_a_start_selects_a_higher_alias():
    x, frequency = arange(20.0), 0.4 + np.pi
    y, _ = simulate("a*cos(w*x)^2", {"a": 3, "w": 0.4}, x, seed=0)
    fit = lsqstudio.fit(x, y, "a*cos(w*x)^2", start={"w": frequency})
    assert fit.params["w"] == pytest.approx(frequency, rel=0.01)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("text", "truth", "x"),
    [
        ("atan2(sin(a*x + b), cos(a*x + b))", {"a": 5.3, "b": -1}, linspace(0, 8, 100)),
        ("k*atan(tan(a*x + b))", {"k": 57, "a": 2.2, "b": 1}, linspace(0, 8, 90)),
        ("mod(a*x + b, 360)", {"a": 250, "b": 100}, linspace(0, 8, 110)),
        (
            "exp(a - b*x2)*x1*exp(c - d*x2)/(exp(a - b*x2)*x1 + exp(c - d*x2))",
            {"a": 12, "b": 9e3, "c": 7, "d": 2e4},
            build_grid([0.002, 0.005, 0.01, 0.03], [-7e-5, 0, 7e-5]),
        ),
    ],
)
def test_wrapped_phases_and_rates_in_series_reach_the_minimum(text, truth, x, seed):
    y, expected_rss = simulate(text, truth, x, seed)
    assert lsqstudio.fit(x, y, text, seed=seed).rss <= expected_rss * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_minimum_where_a_derivative_vanishes_is_converged(seed):
    text, x = "a*exp(-(s*x)^2)*cos(w*x) + c", linspace(0, 10, 60)
    y, expected_rss = simulate(text, {"a": 2, "s": 0, "w": 3, "c": 1}, x, seed)
    fit = lsqstudio.fit(x, y, text)
    assert fit.solution.is_converged and fit.rss <= expected_rss * (1 + 1e-6)


@pytest.mark.parametrize("loss", ["squared", "bisquare", "cauchy", "huber"])
def test_a_power_law_stays_finite_at_zero_and_names_that_row(loss):
    x = linspace(0, 10, 20)
    y = 3 / np.sqrt(np.maximum(x, 0.5)) + np.random.default_rng(0).normal(0, 0.1, 20)
    fit = lsqstudio.fit(x, y, "power", loss=loss)
    assert np.isfinite(fit.rmse)
    assert any("zero to a negative power on row 1" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("text", "point", "expected"),
    [
        ("(sin(a*x)/(a*x))^2", 0, 1),
        ("(1 - cos(a*x))/x^2", 0, 2),
        ("(1 - cos(a*x))/x^2", 0.1 + 0.2 - 0.3, 2),
        ("1 + coth(a*x) - 1/(a*x)", 0, 1),
        ("(x + 40)/(1 - exp(-(x + 40)/a))", -40, 2),
        ("(1 - x^a)/(1 - x)", 1, 2),
        ("sin(5*a*x)/sin(a*x)", 0, 5),
        ("sin(a*x)/(a*x)*sin(3*x)/x", 0, 3),
        ("2*j1(a*x)/(a*x)", 0, 1),
        ("1 + x*log(a*x)", 0, 1),
        ("1 + 1/x^5/(exp(a/x) - 1)", 0, 1),
        ("abs(x)/x", 0, np.nan),
        ("sin(a*x)/x^2", 0, np.nan),
        ("exp(a*x)/(1 + exp(a*x))", 900, 1),
        ("log(1 + exp(a*x))", 900, 1800),
        ("sinh(a*x)/cosh(a*x + 1)", 900, np.exp(-1)),
        ("x*exp(x^2)*(1 - erf(x))", 1e4, 1 / np.sqrt(np.pi)),
    ],
)
def test_a_stabilized_formula_has_its_limit_and_is_otherwise_unchanged(text, point, expected):
    tree = formula.parse(text)
    stable, nearby = formula.stabilize(tree, frozenset("x")), {"a": 2, "x": linspace(0.1, 2, 7)}
    actual = formula.evaluate(stable, {"a": 2, "x": point})
    assert actual == pytest.approx(expected, nan_ok=True)
    assert formula.evaluate(stable, nearby) == pytest.approx(formula.evaluate(tree, nearby))


@pytest.mark.parametrize(
    ("text", "x", "evaluate_truth"),
    [
        ("h*sin(a*x)/(a*x)", linspace(-5, 5, 41), lambda x: 3 * np.sinc(x)),
        (
            "h/(2*t)*exp(s^2/(2*t^2) - (x - m)/t)*erfc((s/t - (x - m)/s)/sqrt(2))",
            linspace(0, 600, 1201),
            lambda x: 9 * exponnorm.pdf(x, 0.6, 500, 1),
        ),
    ],
)
def test_the_fit_and_its_exports_agree_where_the_typed_formula_is_undefined(
    text, x, evaluate_truth
):
    fit, namespace = lsqstudio.fit(x, evaluate_truth(x), text), {}
    exec(fit.export("python"), namespace)
    with np.errstate(all="ignore"):
        exported = namespace["model"](x)
    equation = formula.evaluate(formula.parse(fit.equation), {"x": x})
    for actual in (fit.predict(x), exported, equation):
        assert actual == pytest.approx(evaluate_truth(x), abs=1e-7)
    assert np.isfinite(fit.solution.curve.compute_slope(x, 1e-6)).all()
    assert "table" not in fit.export("c")
