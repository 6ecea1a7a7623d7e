"""Polynomial surfaces, categorical predictors, tolerances and wide designs, on simulated data."""

import itertools
import pickle

import numpy as np
import pytest

import lsqstudio
from lsqstudio import FitError
from lsqstudio.solver.models.terms import TermSet


def simulate_sensor(row_count=200):
    rng = np.random.default_rng(0)
    pressure, temperature = rng.uniform(9e4, 1.1e5, row_count), rng.uniform(280, 340, row_count)
    y = np.exp((pressure - 1e5) / 2e4) * np.sin(temperature / 40) + rng.normal(0, 0.01, row_count)
    return {"P": pressure, "T": temperature}, y


def simulate_sites(row_count=90):
    rng = np.random.default_rng(1)
    area, codes = rng.uniform(50, 150, row_count), np.arange(row_count) % 3
    y = (2 + 0.3 * codes) * area + 20 * codes + rng.normal(0, 3, row_count)
    return {"area": area, "site": np.array(["north", "east", "south"])[codes].tolist()}, y


def evaluate_equation(result, x):
    variables = {f"x{index}": column for index, column in enumerate(x.T, 1)}
    return eval(result.equation, {"where": np.where}, variables)


@pytest.mark.parametrize("degree", [0, 2, 3, 6, 10])
def test_surface_in_raw_units_matches_least_squares_on_scaled_predictors(degree):
    x, y = simulate_sensor()
    u, v = (x["P"] - 1e5) / 1e4, (x["T"] - 310) / 30
    design = np.transpose([u**i * v**j for i in range(degree + 1) for j in range(degree + 1 - i)])
    expected = design @ np.linalg.lstsq(design, y)[0]
    result = lsqstudio.fit(x, y, f"poly({degree})")
    assert len(result.params) == design.shape[1]
    np.testing.assert_allclose(result.fitted, expected, atol=1e-9)
    np.testing.assert_allclose(evaluate_equation(result, result.data.x), expected, atol=1e-8)


def test_surface_terms_are_labelled_by_their_columns():
    x, y = simulate_sensor()
    assert [*lsqstudio.fit(x, y, "poly(2)").terms.values()] == ["P", "T", "P²", "P × T", "T²"]
    additive = lsqstudio.fit(x, y, "poly(2, interactions=false)")
    assert [*additive.terms.values()] == ["P", "T", "P²", "T²"]
    assert pickle.loads(pickle.dumps(additive)).terms == additive.terms


def test_surface_through_the_origin_has_every_other_term():
    rng = np.random.default_rng(2)
    x, y = rng.uniform(1, 5, (40, 2)), rng.normal(size=40)
    a, b = x.T
    expected = np.linalg.lstsq(np.transpose([a, b, a * a, a * b, b * b]), y)[0]
    for penalty in ("none", "ridge(1e-14)"):
        result = lsqstudio.fit(x, y, "poly(2, intercept=false)", penalty=penalty)
        np.testing.assert_allclose([*result.params.values()], expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        *((loss, "none") for loss in ("huber", "absolute", "minimax")),
        *(("squared", penalty) for penalty in ("ridge", "lasso(0.003)", "subset(4)", "pls(5)")),
    ],
)
def test_surface_takes_losses_and_penalties_in_any_unit(loss, penalty):
    x, y = simulate_sensor(60)
    result = lsqstudio.fit(x, y, "poly(3)", loss, penalty)
    rescaled = lsqstudio.fit({"P": x["P"] / 1e3, "T": x["T"] - 273}, y, "poly(3)", loss, penalty)
    np.testing.assert_allclose(result.fitted, rescaled.fitted, atol=1e-6)
    np.testing.assert_allclose(evaluate_equation(result, result.data.x), result.fitted, atol=1e-8)


def test_term_count_matches_the_list():
    for degree, *switches in itertools.product(range(4), *[(False, True)] * 3):
        term_set = TermSet(4, {1: [1, 2]}, degree, *switches)
        assert term_set.count_terms() == len(set(term_set.list_terms()))


@pytest.mark.parametrize("has_slopes", [False, True])
def test_categories_match_statsmodels(has_slopes):
    import statsmodels.api as sm

    x, y = simulate_sites()
    north, south = (np.equal(x["site"], level) * 1.0 for level in ("north", "south"))
    columns = [x["area"], north, south] + [north * x["area"], south * x["area"]] * has_slopes
    expected = sm.OLS(y, sm.add_constant(np.transpose(columns))).fit()
    result = lsqstudio.fit(x, y, f"linear(slopes={has_slopes})", reference_levels={"site": "east"})
    assert result.terms["c2"] == "site[north]"
    np.testing.assert_allclose([*result.params.values()], expected.params, rtol=1e-9)
    np.testing.assert_allclose([*result.stderr.values()], expected.bse, rtol=1e-9)
    np.testing.assert_allclose(result.predict(x), expected.fittedvalues)
    np.testing.assert_allclose(evaluate_equation(result, result.data.x), expected.fittedvalues)


def test_single_category_gives_the_level_means():
    result = lsqstudio.fit({"site": ["b", "a", "b", "a", None]}, [1, 5, 3, 7, 100])
    assert result.params == pytest.approx({"c0": 2, "c1": 4})
    assert result.predict(["a", "b"]) == pytest.approx([6, 2])


def test_level_without_fitted_rows_is_unseen():
    x, y = simulate_sites()
    y[::3] = np.nan
    result = lsqstudio.fit(x, y)
    assert [*result.terms.values()] == ["area", "site[south]"]
    with pytest.raises(FitError, match=r"site is 'north'\. Its levels are 'east' and 'south'"):
        result.predict([100, "north"])


def test_tolerance_selects_the_lowest_degree():
    x = np.linspace(0, 1, 51)
    y = np.log1p(x)
    for loss in ("squared", "minimax"):
        errors = [lsqstudio.fit(x, y, f"poly({degree})", loss).max_error for degree in range(8)]
        result = lsqstudio.fit(x, y, "poly(tolerance=7e-5)", loss)
        assert result.model == f"poly({np.argmax(np.array(errors) <= 7e-5)})"
        assert result.max_error == np.abs(result.residuals).max()
    assert lsqstudio.fit(*simulate_sensor(), "poly(tolerance=0.05)").max_error <= 0.05


@pytest.mark.parametrize(
    ("x", "model", "message"),
    [
        (np.arange(20.0) % 4, "poly(tolerance=1e-3)", r"The best is degree \d, whose largest"),
        (np.arange(40.0).reshape(20, 2) ** 2, "poly(6)", "28 terms for 20 rows, so it needs a pen"),
        (np.ones((20, 50)), "poly(30)", "the limit is 2,000"),
        (np.ones((20, 2000)), "linear", "2,001 terms"),
        ({"site": ["a", "b"] * 10}, "a*exp(x)", "site holds text"),
        (np.arange(20.0), "poly(3, tolerance=1)", "only one of them"),
    ],
)
def test_bad_input_names_its_cause(x, model, message):
    with pytest.raises(FitError, match=message):
        lsqstudio.fit(x, np.sin(np.arange(20.0)), model)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_wide_design_matches_scikit_learn(penalty):
    from sklearn.linear_model import Lasso, Ridge

    rng = np.random.default_rng(3)
    x = rng.normal(5, 2, (30, 150))
    y = x[:, :3].sum(axis=1) + rng.normal(size=30)
    peer = Ridge(30 * 0.1) if penalty == "ridge" else Lasso(0.1, tol=1e-13, max_iter=100_000)
    expected = peer.fit((x - x.mean(axis=0)) / x.std(axis=0), y).coef_ / x.std(axis=0)
    result = lsqstudio.fit(x, y, "linear", penalty=f"{penalty}(0.1)")
    slopes = np.array([*result.params.values()])[1:]
    np.testing.assert_allclose(slopes, expected, atol=1e-8)
    assert np.count_nonzero(slopes) == np.count_nonzero(expected)
