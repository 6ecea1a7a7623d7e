"""Profiles by cluster, against profiles that refit every term, on simulated spectra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lsqstudio.analysis.covariance import JacobianSVD
from lsqstudio.analysis.profile import SolutionProfiler, clusters
from lsqstudio.analysis.uncertainty import Uncertainty
from lsqstudio.api import fit

X = np.linspace(0, 60, 300)
CENTERS = (8, 12, 30, 50)


def fit_spectrum(**options):
    y = sum(3 * np.exp(-0.5 * (X - center) ** 2) for center in CENTERS) + 1 + 0.01 * X
    y += np.random.default_rng(0).normal(0, 0.25, len(X))
    start = {f"center_{number}": center for number, center in enumerate(CENTERS, 1)}
    start |= {f"sigma_{number}": 1 for number in range(1, 5)}
    return fit(X, y, "gaussian + " * 4 + "line", start=start, refine=True, **options)


def compute_estimates(solution):
    profiler = SolutionProfiler(
        Uncertainty.from_solution(solution, JacobianSVD.from_solution(solution))
    )
    return profiler.parameters | profiler.derived


@pytest.fixture
def cluster_sizes(monkeypatch):
    sizes, find_intervals = set(), clusters.find_profile_intervals

    def record_size(problem, quantities):
        sizes.add(len(problem.optimum))
        return find_intervals(problem, quantities)

    monkeypatch.setattr(clusters, "find_profile_intervals", record_size)
    return sizes


def assert_intervals_match(actual, expected, tolerance):
    for name, estimate in expected.items():
        if estimate.error:
            half_width = np.ptp(estimate.interval) / 2
            assert_allclose(
                actual[name].interval, estimate.interval, 0, tolerance * half_width, err_msg=name
            )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "huber"},
        {"sigma": 0.2 + X / 300, "fix": {"center_3": 30}},
        {"bounds": {"center_4": (None, 50.02), "height_1": (0, None)}},
        {"derived": {"gap": "center_4 - center_3"}},
    ],
)
def test_clusters_match_refits_of_all_terms(options, cluster_sizes, monkeypatch):
    solution = fit_spectrum(**options).solution
    actual = compute_estimates(solution)
    assert 3 in cluster_sizes  # An isolated peak.
    monkeypatch.setattr(clusters, "_MIN_NONLINEAR_TERMS", 99)
    assert_intervals_match(actual, compute_estimates(solution), 1e-3)


def test_unconverged_fit_is_profiled_one_term_at_a_time(cluster_sizes):
    solution = fit_spectrum().solution
    actual = compute_estimates(solution.replace_fields(is_converged=False))
    assert max(cluster_sizes) == 3
    assert_intervals_match(actual, compute_estimates(solution), 0.05)
