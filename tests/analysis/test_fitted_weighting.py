"""Errors that follow the fitted value, and the findings that lead to them."""

import numpy as np
import pytest
import statsmodels.api as sm

import lsqstudio

X = np.linspace(0, 10, 150)
MEAN = np.exp(4 - 0.3 * X)
MODEL = "exp(a + b*x)"


def simulate_constant_cv():
    return MEAN * np.random.default_rng(1).gamma(25, 1 / 25, len(X))


def find_finding(fit, kind):
    return next((finding for finding in fit.verdict if finding.kind == kind), None)


def apply_remedy(y, remedy, **keywords):
    sigma = {"sigma": remedy.sigma} if remedy.sigma else {}
    return lsqstudio.fit(X, y, MODEL, **keywords | remedy.settings | sigma)


@pytest.mark.parametrize(
    ("keywords", "scale"), [({"weight": "1/f^2"}, "X2"), ({"sigma": "0.2*f"}, 0.04)]
)
def test_constant_cv_matches_a_gamma_glm(keywords, scale):
    y = simulate_constant_cv()
    fit, family = lsqstudio.fit(X, y, MODEL, **keywords), sm.families.Gamma(sm.families.links.Log())
    expected = sm.GLM(y, sm.add_constant(X), family).fit(tol=1e-13, scale=scale)
    assert list(fit.params.values()) == pytest.approx(expected.params, rel=1e-6)
    assert list(fit.stderr.values()) == pytest.approx(expected.bse, rel=1e-5)
    assert not fit.solution.is_provisional


def test_prediction_band_follows_the_curve_beyond_the_data():
    band = lsqstudio.fit(X, simulate_constant_cv(), MODEL, sigma="0.2*f").band([15.0])
    expected = 1.959964 * np.hypot(0.2 * band.y, band.error)
    assert band.prediction[1] - band.y == pytest.approx(expected)


@pytest.mark.parametrize("form", ["sigma", "weight", "column"])
def test_errors_from_y_are_reported_as_biased_with_a_remedy(form):
    y = simulate_constant_cv()
    keywords = {
        "sigma": {"sigma": "0.2*y"},
        "weight": {"weight": "1/y^2"},
        "column": {"sigma": 0.2 * y},
    }[form]
    finding = find_finding(lsqstudio.fit(X, y, MODEL, **keywords), "bias")
    assert "makes a" in finding.detail and "too low" in finding.detail
    corrected = apply_remedy(y, finding.remedies[0], **keywords)
    assert corrected.params == pytest.approx(lsqstudio.fit(X, y, MODEL, weight="1/f^2").params)


def test_errors_from_precise_y_get_no_finding():
    y = MEAN * np.random.default_rng(0).normal(1, 0.002, len(X))
    assert not find_finding(lsqstudio.fit(X, y, MODEL, sigma="0.002*y"), "bias")


def test_unequal_scatter_suggests_f_or_poisson():
    y = simulate_constant_cv()
    remedy = find_finding(lsqstudio.fit(X, y, MODEL), "scatter").remedies[0]
    assert remedy.sigma.endswith("*f")
    counts = np.random.default_rng(0).poisson(MEAN)
    remedy = find_finding(lsqstudio.fit(X, counts, MODEL), "scatter").remedies[0]
    refit = apply_remedy(counts, remedy)
    assert refit.loss == "poisson" and not refit.verdict


@pytest.mark.parametrize("keywords", [{"weight": "1/f"}, {"loss": "binomial", "trials": 200}])
def test_exported_script_reproduces_the_fit(keywords, capsys):
    fit = lsqstudio.fit(X, np.random.default_rng(0).poisson(MEAN), MODEL, **keywords)
    namespace = {}
    exec(fit.export("script"), namespace)
    assert namespace["fit"].params == pytest.approx(fit.params)
    assert namespace["fit"].data.weighting_formulas == fit.data.weighting_formulas
