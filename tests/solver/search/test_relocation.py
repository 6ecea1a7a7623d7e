"""Sums of many peaks, for which the population search runs out of evaluations."""

import numpy as np
import pytest

import lsqstudio
from lsqstudio.solver.search import global_search
from lsqstudio.solver.search.relocation import relocate_peaks
from lsqstudio.solver.search.subsampling import SearchSample

X = np.linspace(0, 10, 400)
CENTERS = np.array([1, 2.2, 3.1, 5, 6.5, 6.9, 9])
HEIGHTS = np.array([3, 1, 2, 0.5, 2, 1, 4])
MODEL = "+".join(f"a{k}/(1 + ((x - m{k})/w{k})^2)" for k in range(len(CENTERS)))
Y = (HEIGHTS / (1 + ((X[:, None] - CENTERS) / 0.12) ** 2)).sum(axis=1)
Y += np.random.default_rng(0).normal(0, 0.02, len(X))


def test_redundant_peaks_move_to_those_that_are_missed():
    function = lsqstudio.fit(X, Y, MODEL, start={"m0": 1}, refine=True).solution.curve.function
    centers = [1, 2.2, 3.05, 3.15, 6.6, 9, 40]
    start = np.column_stack([np.ones(7), centers, np.full(7, 0.15)]).ravel()
    with np.errstate(all="ignore"):
        values = relocate_peaks(function, SearchSample({"x": X}, Y), start)
    assert np.sort(values[1::3]) == pytest.approx(CENTERS, abs=0.02)


def test_a_search_without_evaluations_left_still_finds_every_peak(monkeypatch):
    monkeypatch.setattr(global_search, "_MAX_EVALUATIONS", 0)
    fit = lsqstudio.fit(X, Y, MODEL)
    assert [fit.params[f"m{k}"] for k in range(7)] == pytest.approx(CENTERS, abs=0.02)
    assert not fit.solution.notes


def test_amplitudes_that_cancel_are_named_as_the_cause_of_divergence():
    y = (X - 5) / (1 + (X - 5) ** 2) ** 2  # The derivative of a Lorentzian.
    start = {"a": 1e4, "m": 5.0001, "b": -1e4, "n": 5}
    model = "a/(1 + (x - m)^2) + b/(1 + (x - n)^2)"
    solution = lsqstudio.fit(X, y, model, start=start, refine=True).solution
    verdict = lsqstudio.Fit(solution.replace_fields(is_converged=False)).verdict
    finding = next(each for each in verdict if each.kind == "not_converged")
    assert finding.detail.startswith("a and b keep growing")
    assert not finding.remedies
