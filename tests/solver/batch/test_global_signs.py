"""A global fit that the data reject keeps its sign conventions and degrees of freedom."""

import numpy as np

import lsqstudio


def test_hill_slope_stays_positive_under_a_shared_potency():
    dose = np.repeat(np.r_[0, 1e4 / 3.0 ** np.arange(9)[::-1]], 3)
    noise = np.random.default_rng(1).normal(0, 2, (3, len(dose)))
    y = [100 / (1 + (dose / k) ** h) for k, h in ((35, 1.1), (240, 0.95), (900, 1.3))] + noise
    for fit in lsqstudio.fit_many(dose, list(y), "dose_response", share="ec50"):
        assert fit.params["hill"] > 0 and fit.params["baseline"] > fit.params["plateau"]


def test_degenerate_shared_fit_adds_no_degree_of_freedom():
    x = np.linspace(-10, -4, 25)
    noise = np.random.default_rng(0).normal(0, 3, (4, len(x)))
    y = [100 / (1 + 10 ** (center - x)) for center in (-8.3, -8.2, -8.1, -6.4)] + noise
    batch = lsqstudio.fit_many(10**x, list(y), "dose_response", share="ec50")
    assert batch.sharing.test.dof == (3, 84)
