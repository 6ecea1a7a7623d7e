"""Each Gaussian noise model against the multivariate normal with the same covariance."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from lsqstudio import fit

ROW_COUNT = 20
X = np.linspace(0, 5, ROW_COUNT)
Y = 1 + 2 * X + np.random.default_rng(0).normal(0, 0.3, ROW_COUNT)
SIGMA = np.linspace(0.2, 0.5, ROW_COUNT)
AR1_MATRIX = 0.6 ** np.abs(np.subtract.outer(range(ROW_COUNT), range(ROW_COUNT)))
COVARIANCE = AR1_MATRIX * np.outer(SIGMA, SIGMA)

for_each_noise_model = pytest.mark.parametrize(
    ("options", "covariance"),
    [
        ({}, np.eye(ROW_COUNT)),
        ({"sigma": SIGMA}, np.diag(SIGMA**2)),
        ({"sigma": SIGMA, "relative_sigma": True}, np.diag(SIGMA**2)),
        ({"correlation": "ar1(0.6)"}, AR1_MATRIX),
        ({"correlation": "ar1(0.6)", "sigma": SIGMA}, COVARIANCE),
        ({"covariance": COVARIANCE}, COVARIANCE),
    ],
)


@for_each_noise_model
def test_log_likelihood_matches_multivariate_normal(options, covariance):
    solution = fit(X, Y, **options).solution
    noise = solution.problem.noise
    dispersion = noise.estimate_dispersion(solution, ROW_COUNT)
    expected = multivariate_normal(solution.fitted, dispersion * covariance).logpdf(Y)
    assert noise.compute_log_likelihood(solution) == pytest.approx(expected)


@for_each_noise_model
def test_whitening_gives_identity_covariance_and_is_invertible(options, covariance):
    noise = fit(X, Y, **options).solution.problem.noise
    assert noise.whiten(noise.whiten(covariance).T) == pytest.approx(np.eye(ROW_COUNT), abs=1e-12)
    assert noise.unwhiten(noise.whiten(Y)) == pytest.approx(Y)


@for_each_noise_model
def test_prediction_quantiles_combine_curve_error_and_noise(options, covariance):
    noise = fit(X, Y, **options).solution.problem.noise
    half_width = 2 * np.sqrt(0.1**2 + 3 * covariance.diagonal())
    quantiles = noise.compute_prediction_quantiles(X, Y, np.full(ROW_COUNT, 0.1), 2.0, 3.0)
    assert quantiles == pytest.approx(np.array([Y - half_width, Y + half_width]))


def test_samples_draw_whitened_residuals_from_the_pool():
    noise = fit(X, Y, covariance=COVARIANCE).solution.problem.noise
    sample = noise.sample(Y, np.random.default_rng(1), np.array([-1.0, 1.0]))
    assert np.abs(noise.whiten(sample - Y)) == pytest.approx(1)


@pytest.mark.parametrize(("correlation", "expected"), [("ar1", True), ("ar1(0.6)", False)])
def test_estimated_correlation_is_reported(correlation, expected):
    noise = fit(X, Y, correlation=correlation).solution.problem.noise
    assert noise.has_estimated_correlation is expected
