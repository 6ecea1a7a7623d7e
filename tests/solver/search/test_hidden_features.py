"""Features that the search's subsample hides are found, on simulated data."""

import numpy as np
import pytest

from lsqstudio import fit
from lsqstudio.solver.search import hidden_features

ROW_COUNT = 60_000
FAST_FREQUENCY = 9000.0
"""Beyond the subsample's Nyquist limit, for x from 0 to 10."""


def simulate_rows():
    rng = np.random.default_rng(0)
    return rng.uniform(0, 10, ROW_COUNT), 0.05 * rng.normal(size=ROW_COUNT)


def test_fast_sinusoid_replaces_a_weaker_slow_one():
    x, noise = simulate_rows()
    y = np.sin(2 * x) + 1.2 * np.sin(FAST_FREQUENCY * x) + noise
    assert fit(x, y, "a*sin(w*x + p)").params["w"] == pytest.approx(FAST_FREQUENCY, abs=0.01)


def test_weak_fast_modulation_of_a_strong_term():
    x, noise = simulate_rows()
    y = 10 * np.exp(-x / 20 + 0.01 * np.sin(FAST_FREQUENCY * x)) + noise
    result = fit(x, y, "a*exp(-k*x + m*sin(w*x))")
    assert abs(result.params["w"]) == pytest.approx(FAST_FREQUENCY, abs=0.01)


def test_clear_sinusoid_needs_no_periodogram_of_all_rows(monkeypatch):
    x, noise = simulate_rows()
    monkeypatch.delattr(hidden_features, "estimate_rows_to_detect_sinusoid")
    assert fit(x, np.sin(2 * x) + noise, "a*sin(w*x + p)").params["w"] == pytest.approx(2, 1e-3)
