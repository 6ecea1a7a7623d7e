"""Findings that must be raised, and false alarms that must not. All data are simulated."""

import numpy as np
import pytest

from lsqstudio.api import fit

X = np.linspace(0, 10, 40)
NOISE = np.random.default_rng(0).normal(size=len(X))


def list_serious_kinds(result):
    return [finding.kind for finding in result.verdict if finding.serious]


def test_errors_in_x_make_no_false_pattern():
    rng, alarm_count = np.random.default_rng(0), 0
    for _ in range(20):
        x_noise, y_noise = rng.normal(0, 0.5, (2, len(X)))
        result = fit(X + x_noise, 1 + 2 * X + y_noise, "line", sigma=0.5, sigma_x=0.5)
        alarm_count += bool(list_serious_kinds(result))
    assert alarm_count <= 3


def test_errors_in_x_do_not_hide_a_real_pattern():
    result = fit(X + 0.1 * NOISE, 0.2 * X**2 + 0.1 * NOISE[::-1], "line", sigma=0.1, sigma_x=0.1)
    assert "pattern" in list_serious_kinds(result)


@pytest.mark.parametrize(
    "quantize",
    [
        lambda y: np.round(y, 2),
        lambda y: np.round(y),
        lambda y: np.floor(y * 51.2) / 51.2 + 0.123,
        lambda y: np.array([float(f"{value:.3g}") for value in y]),
    ],
    ids=["decimals", "integers", "converter", "significant digits"],
)
def test_rounding_error_is_no_fault(quantize):
    for slope in np.random.default_rng(0).uniform(1, 3, 25):
        assert not list_serious_kinds(fit(X, quantize(1 + slope * X), "line"))


@pytest.mark.parametrize("y", [np.round(X + 0.003 * X**2, 2), np.round(X**2), 1.0 + (X > 5)])
def test_rounding_does_not_hide_a_real_pattern(y):
    assert "pattern" in list_serious_kinds(fit(X, y, "line"))


@pytest.mark.parametrize(
    "term", ["1e-6/(x - 4.05)", "1e-6*(x - 4.05)^-2", "1e-6/((x - 4.05)*(x - 4.06))"]
)
def test_narrow_pole_between_points_is_reported(term):
    finding = fit(X, X + 0.1 * NOISE, f"a*x + {term}").verdict[0]
    assert (finding.kind, finding.serious) == ("pole", True)
    assert "x = 4.0" in finding.headline


@pytest.mark.parametrize(
    "term", ["sin(x - 4.05)/(x - 4.05)", "1e-6/((x - 4.05)^2 + 1e-6)", "1/(x + 0.01)"]
)
def test_finite_curve_has_no_pole(term):
    result = fit(X, X + 0.1 * NOISE, f"a*x + {term}")
    assert "pole" not in [finding.kind for finding in result.verdict]


def test_pole_that_the_data_show_is_only_a_remark():
    result = fit(X, 2 / (X - 4.2) + 0.02 * NOISE, "a/(x - b)")
    assert [
        (finding.kind, finding.serious) for finding in result.verdict if finding.kind == "pole"
    ] == [("pole", False)]


@pytest.mark.parametrize("loss", ["msle", "mlae"])
def test_logarithmic_loss_on_small_y_has_a_remedy_that_is_relative(loss):
    x, y = X + 1, 1e-5 * (X + 1) ** 2 * np.exp(0.1 * NOISE)
    finding = fit(x, y, "power", loss).verdict[0]
    assert (finding.kind, finding.serious) == ("loss", True)
    in_large_units = fit(x, 1e12 * y, "power", loss)
    assert "loss" not in list_serious_kinds(in_large_units)
    remedied = fit(x, y, "power", **finding.remedies[0].settings)
    assert 1e12 * remedied.predict(x) == pytest.approx(in_large_units.predict(x), rel=1e-4)
