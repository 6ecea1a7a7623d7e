"""The coefficients and the cross-validated loss of a fit, for every value of its penalty."""

from typing import NamedTuple

import numpy as np

from lsqstudio.solver.cross_validation import PathSolver, select_candidate
from lsqstudio.solver.models.linear import LinearProblem
from lsqstudio.solver.nonlinear import build_linearized_path_solver
from lsqstudio.solver.problem import Solution, ValidationCurve
from lsqstudio.typing import Floats

_ZERO_TOLERANCE = 1e-11
"""A coefficient below this fraction of the largest is the rounding error of a dropped term."""


class RegularizationPath(NamedTuple):
    names: tuple[str, ...]
    candidates: Floats
    """The strengths or counts."""
    coefficients: Floats
    """The penalty's b, with shape (candidates, names)."""


def compute_regularization_path(solution: Solution) -> RegularizationPath:
    """Return the path of a penalized solution. For a formula, it is that of the linearization."""
    problem = solution.problem
    solver, candidates = _build_path_solver(solution)
    penalized_indices = solver.build_full_data_terms().penalized_indices
    thetas = solver.solve_path(problem.loss, problem.penalty, candidates)
    b = thetas @ solution.theta_to_penalized.T
    b[np.abs(b) < _ZERO_TOLERANCE * np.abs(b).max(initial=0)] = 0.0
    names = tuple(solution.curve.names[index] for index in penalized_indices)
    return RegularizationPath(names, candidates, b)


def compute_penalty_validation_curve(solution: Solution) -> ValidationCurve:
    """Return the penalty's validation curve, whether or not it selected the solution's value."""
    if solution.penalty_tuning is not None:
        return solution.penalty_tuning
    problem = solution.problem
    solver, candidates = _build_path_solver(solution)
    scores = solver.score_folds(problem.loss, problem.penalty, candidates, problem.options)
    return select_candidate(candidates, scores, problem.options.rule)


def _build_path_solver(solution: Solution) -> tuple[PathSolver, Floats]:
    problem = solution.problem
    if not problem.model.is_linear:
        return build_linearized_path_solver(solution)
    linear = LinearProblem(problem)
    return linear.build_path_solver(problem.loss), linear.list_penalty_candidates(problem.loss)
