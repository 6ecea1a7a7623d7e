"""Fits a nonlinear curve from given starts, under any loss, penalty, constraints and errors."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_exact, format_list
from lsqstudio.solver.constraints import Constraints, require_parameters
from lsqstudio.solver.cross_validation import PathSolver, list_penalty_candidates, select_candidate
from lsqstudio.solver.data import MAX_MAGNITUDE
from lsqstudio.solver.losses import Loss
from lsqstudio.solver.losses.standard import SquaredLoss
from lsqstudio.solver.minimize import MinimizeResult, build_solution, minimize_objective
from lsqstudio.solver.nonlinear_objective import NonlinearObjective
from lsqstudio.solver.penalties import NoPenalty
from lsqstudio.solver.problem import Curve, Problem, Solution
from lsqstudio.solver.regularizer import Iterate, PenaltyTerms
from lsqstudio.typing import Floats

_MIN_RELATIVE_IMPROVEMENT = 1e-7
"""A smaller improvement from another start is the same minimum, found again."""
_SAME_MINIMUM_RTOL = 1e-11
_MAX_RIVAL_MARGIN, _RIVAL_MARGIN_FACTOR = 0.05, 50
"""A subsample's minimum exceeds the loss of all rows by about parameters / subsample rows. One that
is worse than the best by this many times that, or by the maximum, cannot become the best."""


def fit_nonlinear_curve(
    problem: Problem,
    build_curve: Callable[[Floats], Curve],
    starts: Sequence[Floats],
    use_multistart: bool = True,
) -> Solution:
    """Return the best minimum reached from `starts`, which are values of theta, the best first.

    The curve's theta must equal its values, and the curve must be finite at the first start.
    Without `use_multistart`, only the basin of that start is explored.
    """
    curve = build_curve(starts[0])
    constraints = Constraints.from_problem(problem, curve)
    terms = _build_penalty_terms(problem, curve)
    if problem.penalty.primary_hyperparameter is None:
        return _fit_with_cross_validation(problem, build_curve, starts, use_multistart)
    regularizer = constraints.apply_to(terms.build_regularizer(problem.penalty))
    seed, free_indices = problem.options.seed, regularizer.parameter_map.free_indices
    # A degenerate least-squares start can have an infinite penalty, from which no step descends.
    limits = np.full(len(curve.theta), np.inf)
    limits[terms.penalized_indices] = MAX_MAGNITUDE if problem.penalty.is_shrinkage else np.inf
    starts = [start.clip(-limits, limits) for start in starts]
    objectives = [
        NonlinearObjective(
            regularizer, seed, problem, curve, start[free_indices], constraints.nonlinear
        )
        for start in starts
    ]
    best = minimize_from_starts(objectives, use_multistart)
    theta = regularizer.compute_theta(best.iterate.u)
    theta[terms.find_dropped_terms(regularizer, best.iterate)] = 0.0
    solution = build_solution(problem, build_curve(theta), constraints, regularizer, best)
    return solution.replace_fields(
        curve=build_curve(solution.curve.values), theta_to_penalized=terms.selection_matrix
    )


def minimize_from_starts(
    objectives: Sequence[NonlinearObjective], use_multistart: bool = True
) -> MinimizeResult:
    """Return the best minimum of `objectives`, which differ only in their starts."""
    problem = objectives[0].problem
    feasible = [
        feasible_objective
        for objective in objectives
        for feasible_objective in objective.list_feasible_objectives(
            use_reflections=use_multistart and objective is objectives[0]
        )
    ]
    if not feasible:
        options = problem.options
        points = (f"the point ({', '.join(map(format_exact, p))})" for p in options.through)
        conditions = format_list([*options.equalities, *points])
        raise FitError(
            f"No parameter values were found that meet {conditions}. "
            "Check for a contradiction with the model, its bounds or its fixed values."
        )
    if feasible[0].equalities and use_multistart:
        feasible = _screen_starts(feasible)
    first, *others = feasible
    best = minimize_objective(first, problem.loss, use_multistart)
    if not (others and use_multistart):
        return best
    best_value = first.evaluate(best.loss, best.iterate)
    coarse_values = []
    if coarse := first.subsample():
        minimum = coarse.minimize_locally(best.loss, best.iterate)
        coarse_values.append(coarse.evaluate(best.loss, minimum))
    for objective in others:
        start = None
        if coarse := objective.subsample():
            start = _find_rival_start(objective, coarse, best.loss, best_value, coarse_values)
            if start is None:
                continue
        minimum = objective.minimize_locally(best.loss, start)
        value = objective.evaluate(best.loss, minimum)
        if value < best_value - _MIN_RELATIVE_IMPROVEMENT * abs(best_value):
            best = minimize_objective(replace(objective, start=minimum.u), problem.loss)
            best_value = objective.evaluate(best.loss, best.iterate)
    return best


def _find_rival_start(
    objective: NonlinearObjective,
    coarse: NonlinearObjective,
    loss: Loss,
    best_value: float,
    coarse_values: list[float],
) -> Iterate | None:
    """Return a start on all rows, or None if the subsample's minimum is known or clearly worse.

    `coarse_values` are the subsample's known minima. This one is appended.
    """
    minimum = coarse.minimize_locally(loss)
    start = objective.confirm_start(loss, minimum)
    coarse_values.append(value := coarse.evaluate(loss, minimum))
    if start is minimum and np.isclose(value, coarse_values[:-1], _SAME_MINIMUM_RTOL, 0).any():
        return None
    margin = min(_MAX_RIVAL_MARGIN, _RIVAL_MARGIN_FACTOR * len(start.u) / len(coarse.problem.data))
    return (
        None if objective.evaluate(loss, start) > best_value + margin * abs(best_value) else start
    )


def _screen_starts(objectives: list[NonlinearObjective]) -> list[NonlinearObjective]:
    """With many rows, keep the first start and the one that is best on a subsample."""
    coarse = [objective.subsample() for objective in objectives]
    if len(objectives) == 1 or coarse[0] is None:
        return objectives
    loss = SquaredLoss()
    minima = [(each, each.minimize_locally(loss)) for each in coarse if each]
    values = np.array([each.evaluate(loss, minimum) for each, minimum in minima])
    best = int(np.argmax(values <= np.nanmin(values) * (1 + _MIN_RELATIVE_IMPROVEMENT)))
    return [objectives[0], *([replace(objectives[best], start=minima[best][1].u)] if best else [])]


def build_linearized_path_solver(solution: Solution) -> tuple[PathSolver, Floats]:
    """Return a path solver for the linearization at `solution`, and the strengths to try."""
    problem, curve = solution.problem, solution.curve
    terms = _build_penalty_terms(problem, curve)
    constraints = Constraints.from_problem(problem, curve)
    solver = PathSolver(solution.design, lambda _: terms, constraints.apply_to)
    b_scale = float(np.abs(curve.values[terms.penalized_indices]).max(initial=0))
    return solver, list_penalty_candidates(problem, len(terms.penalized_indices), b_scale)


def _build_penalty_terms(problem: Problem, curve: Curve) -> PenaltyTerms:
    penalized_names, penalty = problem.options.penalised, problem.penalty
    require_parameters(list(penalized_names), curve.names)
    if penalty.is_count_limited:
        raise FitError(f"{penalty.title} needs a polynomial or linear model.")
    if penalty.hyperparameters and not penalized_names:
        raise FitError(f"Choose the parameters of the formula that {penalty.name} applies to.")
    indices = [index for index, name in enumerate(curve.names) if name in penalized_names]
    return PenaltyTerms(np.eye(len(curve.names)), np.array(indices, dtype=np.intp))


def _fit_with_cross_validation(
    problem: Problem,
    build_curve: Callable[[Floats], Curve],
    starts: Sequence[Floats],
    use_multistart: bool,
) -> Solution:
    """Select the strength on the linearization at the unpenalized fit, and refit from there."""
    unpenalized = problem.replace_fields(penalty=NoPenalty())
    pilot = fit_nonlinear_curve(unpenalized, build_curve, starts, use_multistart)
    loss, penalty, options = pilot.problem.loss, problem.penalty, problem.options
    pilot = pilot.replace_fields(problem=problem.replace_fields(loss=loss))
    solver, candidates = build_linearized_path_solver(pilot)
    scores = solver.score_folds(loss, penalty, candidates, options)
    tuning = select_candidate(candidates, scores, options.rule)
    tuned = problem.replace_fields(penalty=penalty.with_primary_hyperparameter(tuning.selected))
    solution = fit_nonlinear_curve(tuned, build_curve, [pilot.curve.theta], use_multistart=False)
    return solution.replace_fields(penalty_tuning=tuning)
