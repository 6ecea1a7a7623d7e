"""Penalties and their strengths at the extreme coefficients of a degenerate fit."""

import numpy as np
import pytest

import lsqstudio
from lsqstudio.solver import Data, FitOptions
from lsqstudio.solver.cross_validation import list_penalty_candidates
from lsqstudio.solver.penalties import parse_penalty
from lsqstudio.solver.solve import build_problem


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("b_scale", [1e-250, 1.0, 1e250])
def test_strengths_are_positive_and_finite_for_any_coefficient(penalty, b_scale):
    x = np.arange(10.0)
    problem = build_problem(Data(x, np.sin(x)), FitOptions(penalty=penalty))
    strengths = list_penalty_candidates(problem, 1, b_scale)
    assert np.isfinite(strengths).all()
    assert (np.diff(strengths) < 0).all()
    assert strengths[-1] > 0


@pytest.mark.parametrize(("penalty", "expected"), [("lasso(2)", 2e200), ("ridge(2e-200)", 1e200)])
def test_penalty_does_not_overflow_in_the_square(penalty, expected):
    assert parse_penalty(penalty).evaluate(np.array([1e200])) == pytest.approx(expected)


def test_penalized_fit_descends_from_a_start_whose_penalty_overflows():
    x = np.arange(20.0)
    start = {"height": 1e166, "center": -850.0, "sigma": 31.0, "intercept": 16.0, "slope": -1.0}
    fit = lsqstudio.fit(
        x,
        16 - x + np.sin(x),
        "gaussian + line",
        penalty="ridge(0.1)",
        penalised=["height"],
        start=start,
        refine=True,
    )
    assert fit.objective <= lsqstudio.fit(x, 16 - x + np.sin(x), "line").objective * (1 + 1e-6)
