"""Inverse prediction, derivatives, integrals and extrema of a fitted curve."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from lsqstudio.api import fit
from lsqstudio.errors import FitError

X = np.linspace(0, 10, 50)
NOISE = np.random.default_rng(0).normal(0, 0.3, 50)
Y = 1 + 3 * X - 0.3 * X**2 + NOISE
PARABOLA, REFERENCE = fit(X, Y, "poly(2)"), sm.OLS(Y, np.vander(X, 3, increasing=True)).fit()


def test_slope_and_area_agree_with_statsmodels():
    estimates = PARABOLA.slope(2), PARABOLA.area(3, 0)
    for estimate, contrast in zip(estimates, ([0, 1, 4], [-3, -4.5, -9]), strict=True):
        expected = REFERENCE.t_test(contrast)
        assert_allclose(
            [estimate.value, *estimate.interval], [*expected.effect, *expected.conf_int()[0]]
        )
        assert not estimate.extrapolated
    assert PARABOLA.area(0, 11).extrapolated


@pytest.mark.parametrize("measured", [True, False])
def test_inverse_finds_every_root_with_limits_on_the_band(measured):
    roots = PARABOLA.inverse(5, measured)
    assert_allclose([x.value for x in roots], sorted(np.roots(REFERENCE.params[::-1] - [0, 0, 5])))
    design = np.vander(roots[0].interval, 3, increasing=True)
    limits = REFERENCE.get_prediction(design).conf_int(obs=measured)
    assert_allclose([limits[0, 1], limits[1, 0]], 5)


def test_inverse_flags_extrapolation_and_is_empty_for_an_unreachable_y():
    (root,) = fit(X, X + NOISE).inverse(30)
    assert root.extrapolated
    assert root.value == pytest.approx(30, rel=0.05)
    assert PARABOLA.inverse(100) == []


def test_flat_calibration_has_an_unbounded_interval():
    flat = fit(X, NOISE * np.resize([1, -1], 50))
    assert flat.inverse(flat.predict(5))[0].interval == (None, None)


def test_vertex_has_the_delta_method_error():
    _, b, c = REFERENCE.params
    gradient = np.array([0, -1 / (2 * c), b / (2 * c * c)])
    (vertex,) = PARABOLA.extrema()
    assert vertex.kind == "maximum"
    assert_allclose(
        vertex.x[:2], [-b / (2 * c), np.sqrt(gradient @ REFERENCE.cov_params() @ gradient)]
    )


def test_curve_queries_are_accurate_with_timestamps_and_tiny_values():
    rescaled = fit(1.7e9 + 60 * X, 1e-12 * Y, "poly(2)")
    assert rescaled.slope(1.7e9 + 120).value == pytest.approx(
        PARABOLA.slope(2).value / 60e12, 1e-6, 0
    )
    assert rescaled.extrema()[0].x.value - 1.7e9 == pytest.approx(
        60 * PARABOLA.extrema()[0].x.value
    )
    assert len(rescaled.inverse(5e-12)) == 2


def test_pole_is_not_a_root_or_extremum_and_has_no_integral():
    x = np.r_[-5:-1:20j, 1.1:5:20j]
    result = fit(x, 10 / x + NOISE[:40] / 10, "a/x")
    assert result.inverse(0) == result.extrema() == []
    assert "infinite" in result.area(-1, 2).reason


def test_flat_topped_peak_has_one_maximum():
    result = fit(X, np.minimum(Y, 7), "min(a + b*x + c*x^2, 7)")
    (peak,) = result.extrema()
    assert (peak.kind, peak.y.value) == ("maximum", pytest.approx(7))


def test_non_finite_argument_is_named():
    with pytest.raises(FitError, match="end must be a finite number, not nan"):
        PARABOLA.area(0, np.nan)


def test_several_predictors_are_rejected():
    with pytest.raises(FitError, match="single predictor"):
        fit(np.c_[X, X**2], Y).slope(1)
