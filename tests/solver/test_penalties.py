"""Penalties, regularization paths and cross-validation, against scikit-learn and NumPy."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, LinearRegression, lars_path
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lsqstudio import FitError, fit
from lsqstudio.solver import Data, FitOptions, solve
from lsqstudio.solver.cross_validation import assign_folds
from lsqstudio.solver.design import Design
from lsqstudio.solver.penalties import parse_penalty
from lsqstudio.solver.regularization_path import (
    compute_penalty_validation_curve,
    compute_regularization_path,
)


@pytest.fixture
def regression_data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 7)) @ (np.eye(7) + 0.4 * rng.normal(size=(7, 7))) * np.arange(1, 8)
    return x, 3 + x @ [2, 0, -0.5, 0, 0.1, 0, 0] + rng.normal(size=80)


@pytest.mark.parametrize("count", range(1, 7))
def test_pcr_pls_and_lar_agree_with_scikit_learn(regression_data, count):
    x, y = regression_data
    z = StandardScaler().fit_transform(x)
    references = {
        "pcr": make_pipeline(PCA(count), LinearRegression()).fit(z, y).predict(z),
        "pls": PLSRegression(count).fit(z, y).predict(z).ravel(),
        "lar": y.mean() + z @ lars_path(z, y - y.mean())[2][:, count],
    }
    for name, expected in references.items():
        assert fit(x, y, "linear", penalty=f"{name}({count})").fitted == pytest.approx(expected)


@pytest.mark.parametrize("count", range(1, 7))
def test_best_subset_agrees_with_exhaustive_search(regression_data, count):
    x, y = regression_data
    y = y + np.random.default_rng(count).normal(size=len(y)) * 30
    min_rss = min(
        fit(x[:, list(subset)], y, "linear").rss for subset in combinations(range(7), count)
    )
    result = fit(x, y, "linear", penalty=f"subset({count})")
    assert result.rss == pytest.approx(min_rss)
    assert np.count_nonzero(list(result.params.values())) == count + 1


def test_best_subset_finds_jointly_predictive_pair():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(100, 20))
    x[:, 17] = x[:, 4] + 0.01 * rng.normal(size=100)
    result = fit(x, x[:, 17] - x[:, 4], "linear", penalty="subset(2)")
    assert [name for name, value in result.params.items() if abs(value) > 1e-9] == ["c5", "c18"]
    with pytest.raises(FitError, match="up to 20 terms"):
        fit(rng.normal(size=(30, 21)), x[:30, 0], "linear", penalty="subset(2)")


def test_cross_validation_standardizes_within_each_fold(regression_data):
    x, y = regression_data
    solution = fit(x, y, "linear", penalty="lasso").solution
    tuning = solution.penalty_tuning
    reference = make_pipeline(StandardScaler(), Lasso(tuning.selected, tol=1e-12, max_iter=100_000))
    test_residuals = [
        y[test_rows]
        - reference.fit(np.delete(x, test_rows, 0), np.delete(y, test_rows)).predict(x[test_rows])
        for test_rows in assign_folds(len(y), 10, 0)
    ]
    assert tuning.scores.min() == pytest.approx(np.mean(np.square(test_residuals)) / 2)
    assert solution.problem.penalty.strength == tuning.candidates[tuning.scores.argmin()]


@pytest.mark.parametrize(
    "penalty", ["ridge", "lasso", "elastic_net", "subset", "pcr", "pls", "lar"]
)
def test_tuning_is_deterministic_and_1se_rule_selects_simpler_fit(regression_data, penalty):
    best, repeated = (fit(*regression_data, "linear", penalty=penalty) for _ in range(2))
    one_se = fit(*regression_data, "linear", penalty=penalty, rule="1se")
    assert best.params == repeated.params
    assert one_se.rss >= best.rss
    assert fit(*regression_data, "linear", penalty=best.penalty).params == pytest.approx(
        best.params
    )


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
def test_automatic_degree_recovers_cubic(loss):
    rng = np.random.default_rng(2)
    x = rng.uniform(-2, 2, 150)
    y = x**3 - 2 * x + 0.2 * rng.normal(size=150)
    assert fit(x, y, "poly(auto)", loss, rule="1se").model == "poly(3)"


def test_automatic_degree_is_minimal_for_exact_data():
    x = np.arange(30.0)
    assert fit(x, 1 + x * x, "poly(auto)").model == "poly(2)"


@pytest.mark.parametrize(("loss", "penalty"), [("squared", "lasso"), ("absolute", "elastic_net")])
def test_regularization_path_matches_direct_fits(regression_data, loss, penalty):
    x, y = regression_data
    solution = fit(x, y, "linear", loss, f"{penalty}(0.1)").solution
    path, index = compute_regularization_path(solution), 8
    direct_fit = fit(x, y, "linear", loss, f"{penalty}({path.candidates[index]})")
    assert not path.coefficients[0].any()
    assert path.coefficients[index] == pytest.approx(
        direct_fit.solution.curve.values[1:] * x.std(0), abs=1e-6
    )
    assert compute_penalty_validation_curve(solution).candidates == pytest.approx(path.candidates)


def test_changing_strength_reuses_cached_factorization(regression_data, monkeypatch):
    data = Data.from_arrays(*regression_data)
    solve(data, FitOptions("linear", penalty="lasso(0.1)"))
    for name in ("_read_weighted_block", "compute_residuals"):
        monkeypatch.delattr(Design, name)
    assert solve(data, FitOptions("linear", penalty="lasso(0.2)")).objective > 0


def test_warm_start_reuses_strength_and_is_provisional(regression_data):
    x, y = regression_data
    options = FitOptions("linear", penalty="ridge")
    previous = solve(Data.from_arrays(x, y), options)
    warm_started = solve(Data.from_arrays(x, y + (x[:, 1] > 0)), options, previous)
    assert warm_started.is_provisional
    assert warm_started.problem.penalty == previous.problem.penalty


def test_incompatible_loss_and_penalty_are_rejected(regression_data):
    with pytest.raises(FitError, match="needs the squared loss"):
        fit(*regression_data, "linear", "huber", "pcr(2)")


def test_degree_scores_match_numpy_leave_one_out():
    rng = np.random.default_rng(3)
    x, sigma = rng.uniform(0, 10, 14), rng.uniform(0.5, 2, 14)
    y = np.sin(x) + rng.normal(0, 0.2 * sigma)
    tuning = fit(x, y, "poly(auto)", sigma=sigma, folds=14).solution.model_tuning

    def compute_deleted_loss(row, degree):
        training_mask = np.arange(14) != row
        curve = np.polynomial.Polynomial.fit(
            x[training_mask], y[training_mask], degree, w=1 / sigma[training_mask]
        )
        return ((y[row] - curve(x[row])) / sigma[row]) ** 2 / 2

    scores = [
        np.mean([compute_deleted_loss(row, int(degree)) for row in range(14)])
        for degree in tuning.candidates
    ]
    assert tuning.scores == pytest.approx(scores, 1e-7)


@pytest.mark.parametrize("row_count", [7, 20_000, 20_001, 59_994, 163_456])
@pytest.mark.parametrize("fold_count", [3, 10])
def test_folds_partition_the_rows_evenly(row_count, fold_count):
    folds = assign_folds(row_count, fold_count, seed=0)
    assert np.array_equal(np.sort(np.concatenate(folds)), np.arange(row_count))
    assert np.ptp([len(fold) for fold in folds]) <= 1


@pytest.mark.parametrize("shape", [(12, 8), (6, 15)])
def test_stacked_lasso_paths_match_scikit_learn(shape):
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(6, *shape)) + 2 * rng.normal(size=(6, shape[0], 1))
    targets = rng.normal(size=(6, shape[0])) * np.array([1, 1, 1, 10, 0.01, 0])[:, None]
    terms[0, :, 1] = 0
    strengths = np.geomspace(10, 1e-3, 12)
    paths = parse_penalty("lasso").solve_paths(terms, targets, strengths)
    assert not paths[-1].any()
    for matrix, target, path in zip(terms[:-1], targets, paths, strict=False):
        alphas, _, knots = lars_path(matrix, target, method="lasso")
        expected = [np.interp(-strengths, -alphas * len(matrix), row) for row in knots]
        assert np.allclose(path, np.transpose(expected), atol=1e-8)
