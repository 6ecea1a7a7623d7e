"""Differential equations whose solution ends before the last x."""

import numpy as np
import pytest

import lsqstudio

X = np.arange(10.0)


def test_only_the_rows_past_a_singularity_are_listed():
    with pytest.raises(lsqstudio.FitError, match=r"diverges at x = 6.5, .* on rows 8, 9 and 10\."):
        lsqstudio.fit(X, X + 1, "A' = A^2/k; A(0) = 1", fix={"k": 6.5})


def test_abandoned_solve_names_the_evaluation_limit():
    with pytest.raises(lsqstudio.FitError, match="too fast to be integrated in 200,000"):
        lsqstudio.fit(X, X, "A'' = -k*A; A(0) = 1; A'(0) = 0", fix={"k": 1e9})


def test_prediction_before_a_singularity_does_not_depend_on_points_after_it():
    fit = lsqstudio.fit(X, 1 / (1 - X / 12), "A' = A^2/k; A(0) = 1")
    assert fit.predict([6, 11, 20]) == pytest.approx([2, 12, np.nan], rel=1e-5, nan_ok=True)


def test_error_in_a_later_statement_gives_its_line():
    with pytest.raises(lsqstudio.FitError, match=r"\(line 3, character 1\)"):
        lsqstudio.fit(X, X, "A' = -k*A\nA(0) = 1\nA = 2")
