"""Counts under least squares, whose growing scatter must not pass for a pattern."""

import numpy as np

import lsqstudio

T = np.linspace(0, 100, 400)


def list_first_kinds(mean, count=12):
    counts = np.random.default_rng(0).poisson(mean, (count, len(T))).astype(float)
    batch = lsqstudio.fit_many(T, list(counts), "exponential_decay")
    return [fit.serious_findings[0].kind for fit in batch]


def test_right_model_gets_the_finding_on_scatter():
    assert set(list_first_kinds(600 * np.exp(-T / 8) + 2)) == {"scatter"}


def test_wrong_model_still_gets_the_finding_on_a_pattern():
    mean = 500 * np.exp(-T / 4) + 100 * np.exp(-T / 15) + 2
    assert set(list_first_kinds(mean, count=4)) == {"pattern"}
