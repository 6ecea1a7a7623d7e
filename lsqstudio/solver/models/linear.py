"""Models that are linear in their parameters: their bases, and how they are tuned and solved."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count
from lsqstudio.formula import Node
from lsqstudio.progress import checkpoint
from lsqstudio.solver.constraints import Constraints, require_parameters
from lsqstudio.solver.cross_validation import (
    PathSolver,
    RFactorSource,
    list_penalty_candidates,
    select_candidate,
)
from lsqstudio.solver.data import Data
from lsqstudio.solver.design import Design
from lsqstudio.solver.losses import CountLoss, Loss
from lsqstudio.solver.minimize import (
    MIN_PILOT_ROWS_PER_PARAMETER,
    LinearObjective,
    MinimizeResult,
    build_solution,
    minimize_objective,
)
from lsqstudio.solver.nonlinear import minimize_from_starts
from lsqstudio.solver.nonlinear_objective import NonlinearObjective
from lsqstudio.solver.penalties import NoPenalty
from lsqstudio.solver.problem import Curve, Model, Problem, Solution, ValidationCurve, whiten_design
from lsqstudio.solver.regularizer import Iterate, PenaltyTerms, Regularizer, compute_term_std
from lsqstudio.solver.row_blocks import iter_row_blocks
from lsqstudio.solver.warm_start import can_resume, resume_minimization
from lsqstudio.typing import Floats, Indices

_MIN_PATH_TERMS = 100
"""From this size, a penalty's path algorithm is much faster than the general optimizer."""


def make_coefficient_names(last_index: int, has_constant: bool = True) -> tuple[str, ...]:
    return tuple(f"c{index}" for index in range(not has_constant, last_index + 1))


class Basis(ABC):
    """Well-conditioned columns to compute with, and their relation to the model's own terms.

    theta holds the coefficients of the columns. Penalties act on the coefficients of the terms.
    """

    cache_key: Hashable
    """Equal for bases that give equal columns on the same data."""
    names: tuple[str, ...]
    has_constant: bool
    """Whether the first column, and the first term, is 1."""
    is_set_by_x_range = False
    """Whether its columns depend on the data only through the range of x."""
    is_chebyshev = False
    """See `Design.is_chebyshev`."""
    has_diagonal_terms = False
    """Whether each term is a multiple of its own column, plus a constant."""

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def penalized_indices(self) -> Indices:
        return np.arange(int(self.has_constant), self.size)

    @property
    def terms_to_theta(self) -> Floats:
        return np.eye(self.size)

    @property
    def theta_to_terms(self) -> Floats:
        return np.eye(self.size)

    @abstractmethod
    def evaluate_columns(self, x: Floats) -> Floats:
        """Return the columns at x, with shape (size, rows)."""

    def build_curve(self, theta: Floats, dropped_terms: Sequence[int] = ()) -> "LinearCurve":
        """Return the curve for theta, in which a penalty has set `dropped_terms` to 0."""
        return self.build_reported_curve(theta, self.theta_to_terms, dropped_terms)

    def build_reported_curve(
        self,
        theta: Floats,
        theta_to_values: Floats,
        zero_indices: Sequence[int],
        center: float = 0.0,
    ) -> "LinearCurve":
        """Return a curve whose values are exactly 0 where they cancel, and at `zero_indices`."""
        values = theta_to_values @ theta
        if theta.any():
            values[np.abs(values) < 1e-15 * (np.abs(theta_to_values) @ np.abs(theta))] = 0.0
        values[list(zero_indices)] = 0.0
        return LinearCurve(
            names=self.names,
            values=values,
            theta=theta,
            center=center,
            basis=self,
            conversion_matrix=theta_to_values,
        )

    def build_tree(self, center: float) -> Node | None:
        return None

    def compute_max_rank(self, data: Data) -> int | None:
        """Return an exact upper bound on the rank of the design, if one is known."""
        return None

    def compute_roughness_matrix(self, design: Design, loss: Loss) -> Floats | None:
        """Return L for a penalty |L theta|^2 / 2 that is part of the model."""
        return None

    def collect_notes(self, curve: Curve, design: Design, is_penalized: bool) -> list[str]:
        """Return notes for the user, such as on rank deficiency or centering."""
        return []


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearCurve(Curve):
    basis: Basis
    conversion_matrix: Floats

    @property
    def theta_to_values(self) -> Floats:
        return self.conversion_matrix

    @property
    def is_linear(self) -> bool:
        return True

    def predict(self, x: Floats, theta: Floats | None = None) -> Floats:
        theta = self.theta if theta is None else theta
        fitted = np.empty(len(x))
        with np.errstate(all="ignore"):
            for block in iter_row_blocks(len(x), len(theta)):
                fitted[block] = theta @ self.basis.evaluate_columns(x[block])
        return fitted

    def compute_jacobian(self, x: Floats, theta: Floats | None = None) -> Floats:
        with np.errstate(all="ignore"):
            return self.basis.evaluate_columns(x).T

    def build_tree(self) -> Node | None:
        return self.basis.build_tree(self.center)


class LinearModel(Model):
    is_linear = True

    @abstractmethod
    def build_basis(self, problem: Problem) -> Basis:
        """Return the model's basis functions, scaled to the problem's data."""

    def list_candidates(self, data: Data) -> Floats:
        """Return the values of an automatic primary hyperparameter, from the simplest.

        The columns of each must be the leading columns of the last.
        """
        return np.zeros(0)

    def find_incompatibility(self, problem: Problem) -> str | None:
        penalty = problem.penalty
        if problem.options.penalised:
            return (
                f"A penalty applies to every term of {self.name}. Use `penalised` with a formula."
            )
        if self.primary_hyperparameter is None or np.isinf(penalty.max_terms):
            return None
        term_count = len(self.build_basis(problem).penalized_indices)
        if term_count > penalty.max_terms:
            return f"{penalty.title} is exact up to {penalty.max_terms} terms, not {term_count}."
        return None

    def solve(self, problem: Problem, previous: Solution | None) -> Solution:
        if None not in (self.primary_hyperparameter, problem.penalty.primary_hyperparameter):
            return LinearProblem(problem).solve(previous)
        if previous is None or not _can_reuse_tuning(problem, previous.problem):
            if self.error_tolerance is not None:
                return self._solve_within_tolerance(problem, self.error_tolerance)
            return self._solve_with_cross_validation(problem)
        model, penalty = previous.problem.model, previous.problem.penalty
        solution = LinearProblem(problem.replace_fields(model=model, penalty=penalty)).solve(
            previous
        )
        return solution.replace_fields(
            is_provisional=True,
            model_tuning=previous.model_tuning,
            penalty_tuning=previous.penalty_tuning,
        )

    def _solve_within_tolerance(self, problem: Problem, tolerance: float) -> Solution:
        """Return the simplest candidate whose largest absolute residual is within `tolerance`."""
        errors: dict[int, float] = {}
        for degree in self.list_candidates(problem.data).astype(int).tolist():
            checkpoint()
            model = self.with_primary_hyperparameter(degree)
            candidate = problem.replace_fields(model=model)
            try:
                if reason := model.find_incompatibility(candidate):
                    raise FitError(reason)
                solution = model.solve(candidate, None)
            except FitError as error:
                # A low degree may be unable to meet the constraints, and a high one may overflow.
                last_error = error
                continue
            if solution.max_error <= tolerance:
                return solution
            errors[degree] = solution.max_error
        if not errors:
            raise last_error
        best = min(errors, key=lambda degree: float(f"{errors[degree]:.3g}"))
        alternative = "" if problem.loss.is_minimax else ", or use the minimax loss"
        raise FitError(
            f"No degree up to {max(errors)} is within ±{tolerance:g}. The best is degree {best}, "
            f"whose largest error is {errors[best]:.3g}. Raise the tolerance{alternative}."
        )

    def _solve_with_cross_validation(self, problem: Problem) -> Solution:
        """Tune the penalty for each candidate model, then select among the models."""
        is_automatic = self.primary_hyperparameter is None
        candidates = self.list_candidates(problem.data) if is_automatic else np.zeros(0)
        models = [self.with_primary_hyperparameter(value) for value in candidates] or [self]
        problems = [LinearProblem(problem.replace_fields(model=model)) for model in models]
        loss = _fix_common_threshold(problems)
        parent = problems[-1].build_path_solver(loss)
        results = [each.cross_validate(loss, parent) for each in problems]
        model_tuning, index = None, 0
        if len(candidates):
            scores = np.transpose([fold_scores for fold_scores, _ in results])
            model_tuning = select_candidate(candidates, scores, problem.options.rule)
            index = candidates.tolist().index(model_tuning.selected)
        penalty_tuning, problem = results[index][1], problems[index].problem
        if penalty_tuning is not None:
            penalty = problem.penalty.with_primary_hyperparameter(penalty_tuning.selected)
            problem = problem.replace_fields(penalty=penalty)
        solution = LinearProblem(problem).solve()
        return solution.replace_fields(model_tuning=model_tuning, penalty_tuning=penalty_tuning)


def _can_reuse_tuning(problem: Problem, previous: Problem) -> bool:
    old, new = previous.options, problem.options
    has_same_predictors = previous.data.predictor_count == problem.data.predictor_count
    return has_same_predictors and (old.model, old.penalty) == (new.model, new.penalty)


def _fix_common_threshold(problems: list["LinearProblem"]) -> Loss:
    """Return the loss with one threshold for all candidates, so that their scores are comparable.

    The threshold comes from the most flexible pilot fit that does not interpolate the data.
    """
    pilot = problems[0].problem
    if isinstance(pilot.loss, CountLoss):
        return pilot.loss.soften_for_validation()
    if pilot.loss.primary_hyperparameter is not None:
        return pilot.loss
    max_size = len(pilot.data) / MIN_PILOT_ROWS_PER_PARAMETER
    if overdetermined := [each for each in problems if each.basis.size <= max_size]:
        pilot = overdetermined[-1].problem.replace_fields(penalty=NoPenalty())
    elif pilot.penalty.hyperparameters:
        strengths = list_penalty_candidates(pilot, 0)
        strong_penalty = pilot.penalty.with_primary_hyperparameter(strengths[len(strengths) // 7])
        pilot = pilot.replace_fields(penalty=strong_penalty)
    return LinearProblem(pilot).solve().problem.loss


class LinearProblem:
    """A problem whose linear model has a definite size, with its basis and design."""

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.model, LinearModel)
        basis = problem.model.build_basis(problem)
        self.problem, self.basis = problem, basis
        self.unwhitened_design = problem.data.get_or_compute(basis.cache_key, self._build_design)
        self.design = whiten_design(problem, self.unwhitened_design)
        self.is_penalized = bool(problem.penalty.hyperparameters)

    @cached_property
    def zero_curve(self) -> LinearCurve:
        return self.basis.build_curve(np.zeros(self.basis.size))

    @cached_property
    def constraints(self) -> Constraints:
        return Constraints.from_problem(self.problem, self.zero_curve)

    def build_path_solver(self, loss: Loss) -> PathSolver:
        roughness = self.basis.compute_roughness_matrix(self.design, loss)

        def add_constraints(regularizer: Regularizer) -> Regularizer:
            if roughness is not None:
                regularizer = regularizer.with_ridge(roughness @ regularizer.basis)
            return self.constraints.apply_to(regularizer)

        is_plain = roughness is None and not self.problem.is_constrained
        return PathSolver(self.design, self._build_terms, None if is_plain else add_constraints)

    def list_penalty_candidates(self, loss: Loss) -> Floats:
        term_count = len(self.basis.penalized_indices)
        return list_penalty_candidates(self.problem.replace_fields(loss=loss), term_count)

    def cross_validate(
        self, loss: Loss, parent: PathSolver
    ) -> tuple[Floats, ValidationCurve | None]:
        """Return each fold's score under the best penalty, and its curve if that is automatic."""
        penalty, options = self.problem.penalty, self.problem.options
        solver = replace(self.build_path_solver(loss), parent=parent)
        if (value := penalty.primary_hyperparameter) is not None:
            return solver.score_folds(loss, penalty, np.array([value]), options)[:, 0], None
        candidates = self.list_penalty_candidates(loss)
        scores = solver.score_folds(loss, penalty, candidates, options)
        tuning = select_candidate(candidates, scores, options.rule)
        return scores[:, candidates.tolist().index(tuning.selected)], tuning

    def solve(self, previous: Solution | None = None) -> Solution:
        """Minimize the objective, starting from `previous` if that helps."""
        problem, basis, resumed = self.problem, self.basis, None
        solver = self.build_path_solver(problem.loss)
        is_plain = solver.add_constraints is None and not self.is_penalized
        if is_plain and (solution := self._solve_by_back_substitution()):
            return solution
        terms = solver.build_full_data_terms()
        if solver.add_constraints is None and (solution := self._solve_along_path(terms)):
            return solution
        if is_plain:
            # For a rank-deficient design, this gives the solution with the fewest terms.
            qr = self.design.qr if problem.loss.is_quadratic else self.design.working_qr
            terms = replace(terms, transform=terms.basis[:, qr.independent_columns])
        if problem.penalty.is_count_limited:
            regularizer, result = self._select_terms(terms)
        else:
            regularizer = solver.build_regularizer(terms, problem.penalty)
            if previous and can_resume(problem, previous):
                objective = LinearObjective(regularizer, problem.options.seed, self.design)
                resumed = resume_minimization(objective, problem.loss, self.zero_curve, previous)
            result = resumed or self._minimize(regularizer)
        theta = regularizer.compute_theta(result.iterate.u)
        curve = basis.build_curve(theta, terms.find_dropped_terms(regularizer, result.iterate))
        solution = build_solution(problem, curve, self.constraints, regularizer, result)
        notes = basis.collect_notes(solution.curve, self.unwhitened_design, self.is_penalized)
        return solution.replace_fields(
            theta_to_penalized=self._build_theta_to_penalized(terms),
            free_directions=np.eye(basis.size) if is_plain else solution.free_directions,
            roughness_matrix=basis.compute_roughness_matrix(self.design, problem.loss),
            notes=(*notes, *solution.notes),
            is_provisional=resumed is not None and not problem.loss.is_convex,
            exact_design=self.design if problem.data.sigma_x is None else None,
        )

    def _solve_by_back_substitution(self) -> Solution | None:
        """Solve least squares of full rank, for a problem with no penalty and no constraints."""
        problem, basis = self.problem, self.basis
        if not problem.loss.is_quadratic or problem.data.sigma_x is not None:
            return None
        if len((qr := self.design.qr).r) < basis.size:
            return None
        require_parameters(list(problem.options.start), basis.names)
        curve = basis.build_curve(np.asarray(np.linalg.solve(qr.r, qr.qt_target), float))
        return Solution(
            problem=problem,
            curve=curve,
            free_directions=np.eye(basis.size),
            theta_to_penalized=np.zeros((0, basis.size)),
            notes=tuple(basis.collect_notes(curve, self.unwhitened_design, is_penalized=False)),
            exact_design=self.design,
        )

    def _solve_along_path(self, terms: PenaltyTerms) -> Solution | None:
        """Solve penalized least squares with many terms, in time proportional to their number."""
        problem, basis, penalty = self.problem, self.basis, self.problem.penalty
        is_least_squares = problem.loss.is_quadratic and problem.data.sigma_x is None
        if not (is_least_squares and (penalty.l1 or penalty.l2) and basis.size >= _MIN_PATH_TERMS):
            return None
        path = terms.solve_path(self.design.qr, penalty, np.array([penalty.primary_hyperparameter]))
        if path is None:
            return None
        penalized = terms.penalized_indices
        dropped = penalized[path[0, penalized] == 0].tolist() if penalty.l1 else []
        curve = basis.build_curve(terms.compute_theta(path[0]), dropped)
        return Solution(
            problem=problem,
            curve=curve,
            free_directions=np.delete(terms.basis, dropped, axis=1) if dropped else terms.basis,
            theta_to_penalized=self._build_theta_to_penalized(terms),
            notes=tuple(basis.collect_notes(curve, self.unwhitened_design, is_penalized=True)),
            exact_design=self.design,
        )

    def _build_design(self) -> Design:
        data, basis = self.problem.data, self.basis
        design = Design(
            basis.evaluate_columns,
            data.x,
            data.y,
            np.zeros(basis.size),
            self.problem.observations,
            data.weight,
            basis.has_constant,
            basis.compute_max_rank(data),
            basis.is_chebyshev,
        )
        if data.unmoved_rows and basis.is_set_by_x_range:
            design.factorize_incrementally(data.unmoved_rows, (basis.cache_key, data.x_range))
        return design

    def _minimize(self, regularizer: Regularizer) -> MinimizeResult:
        problem, seed = self.problem, self.problem.options.seed
        result = minimize_objective(LinearObjective(regularizer, seed, self.design), problem.loss)
        has_x_errors, equalities = problem.data.sigma_x is not None, self.constraints.nonlinear
        if not (has_x_errors or equalities):
            return result
        # Orthogonal distances and these equalities are nonlinear in theta. The fit that ignores
        # them is the start.
        start, design = result.iterate, None if has_x_errors else self.design
        objective = NonlinearObjective(
            regularizer, seed, problem, self.zero_curve, start.u, equalities, design
        )
        if equalities:
            return minimize_from_starts([objective])
        return MinimizeResult(problem.loss, objective.minimize_locally(problem.loss, start))

    def _select_terms(self, terms: PenaltyTerms) -> tuple[Regularizer, MinimizeResult]:
        """Solve under a count-limited penalty. Kinks of slope 0 record the dropped terms."""
        penalty, term_count = self.problem.penalty, len(terms.penalized_indices)
        if penalty.primary_hyperparameter > term_count:
            available = format_count(term_count, "term")
            raise FitError(f"{penalty} asks for more than the model's {available}.")
        regularizer = Regularizer.from_basis(terms.basis)
        regularizer = regularizer.with_kinks(terms.selection_matrix, 0.0, 0.0, 0.0)
        path = terms.solve_path(self.design.qr, penalty, np.array([penalty.primary_hyperparameter]))
        if path is None:
            return regularizer, self._minimize(regularizer)
        dropped = tuple(np.flatnonzero(path[0, terms.penalized_indices] == 0).tolist())
        return regularizer, MinimizeResult(self.problem.loss, Iterate(path[0], dropped))

    def _build_theta_to_penalized(self, terms: PenaltyTerms) -> Floats:
        if not self.is_penalized:
            return np.zeros((0, self.basis.size))
        std = compute_term_std(self.unwhitened_design.unweighted_r_factor, self._centered_terms)
        penalized = terms.penalized_indices
        return self.basis.theta_to_terms[penalized] * std[penalized, None]

    @cached_property
    def _centered_terms(self) -> Floats:
        """`terms_to_theta` without the constant parts, which the free constant absorbs.

        It is only the diagonal if there are no other entries.
        """
        if self.basis.has_diagonal_terms:
            return self.basis.terms_to_theta.diagonal().copy()
        terms_to_theta = self.basis.terms_to_theta.copy()
        if self.basis.has_constant:
            terms_to_theta[0, 1:] = 0.0
        return terms_to_theta

    def _build_terms(self, get_r_factor: RFactorSource) -> PenaltyTerms:
        """Return coordinates in which the penalized terms have unit standard deviation."""
        basis, unwhitened = self.basis, self.unwhitened_design
        if not self.is_penalized:
            return PenaltyTerms(np.eye(basis.size), np.zeros(0, dtype=np.intp))
        # Whitening mixes the rows, after which a term's standard deviation has no meaning.
        r_factor = get_r_factor() if self.design is unwhitened else unwhitened.unweighted_r_factor
        u_to_theta, penalized = self._centered_terms.copy(), basis.penalized_indices
        std = compute_term_std(r_factor, u_to_theta)
        varying = penalized[std[penalized] > 0]
        u_to_theta[..., varying] /= std[varying]
        if not basis.has_constant or self.problem.has_parameter_constraints:
            return PenaltyTerms(u_to_theta, varying)
        # A constant term has no penalty, and would absorb an arbitrary part of the intercept.
        u_to_theta[..., np.setdiff1d(penalized, varying)] = 0.0
        return PenaltyTerms(u_to_theta, penalized)
