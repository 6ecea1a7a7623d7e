"""Fits a formula, and writes the notes on that fit.

The global search solves plain least squares. For any other objective it supplies the starts for
`fit_nonlinear_curve`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from lsqstudio import formula
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list, format_shortest
from lsqstudio.formula import Name, Node
from lsqstudio.solver.constraints import Constraints
from lsqstudio.solver.count_fitting import build_search_targets, is_plausible_fit, pool_counts
from lsqstudio.solver.data import Data, get_predictor_columns
from lsqstudio.solver.elimination import SubstitutionParameterMap, eliminate_equalities
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.models.formula_curve import (
    FormulaCurve,
    ModelTerm,
    suggest_correction,
)
from lsqstudio.solver.nonlinear import fit_nonlinear_curve
from lsqstudio.solver.parameter_map import AffineParameterMap
from lsqstudio.solver.problem import Problem, Solution
from lsqstudio.solver.search.canonical_form import wrap_phases
from lsqstudio.solver.search.domain import ModelDomainError, find_domain_boundary
from lsqstudio.solver.search.global_search import (
    SearchResult,
    find_approximate_minima,
    find_global_minimum,
    find_local_minimum,
    find_rough_minimum,
    track_minimum,
)
from lsqstudio.solver.search.local_refinement import LocalMinimum
from lsqstudio.solver.search.robust_starts import find_robust_starts
from lsqstudio.solver.search.structure import as_formula
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.search.translation import count_overflowing_exponentials, is_far_from_origin
from lsqstudio.typing import Floats

_CRITICAL_DECADES = (260, 324)
"""The range of |log10(x^b)| in which floating point barely represents the power."""
_MAX_POOLING_SHIFT = 3.0
"""In standard errors. If all the rows move the fit further, the bins have hidden a feature."""
_MAX_UNTIED_PEAKS = 6
"""With more peaks, a second search without their equalities takes too long."""


class FormulaFitter:
    def __init__(
        self,
        problem: Problem,
        terms: tuple[ModelTerm, ...],
        function: ModelFunction,
        defined_quantities: Mapping[str, Node],
    ) -> None:
        self._default_constants = _find_default_constants(problem, terms)
        self._redundant_offsets = _find_redundant_offsets(problem, terms)
        constants = self._default_constants | dict.fromkeys(self._redundant_offsets, 0.0)
        self._problem = problem = _add_library_defaults(problem, terms, constants)
        self.terms = terms
        self._full_function, self._defined_quantities = function, defined_quantities
        self._is_plain = problem.is_plain_least_squares and not problem.has_equalities
        constraints = Constraints.from_problem(
            problem, self._build_curve(np.zeros(len(function.names)), 0.0)
        )
        self.nonlinear_equalities = constraints.nonlinear
        self.parameter_map = self._build_parameter_map(constraints)
        """From the parameters that fixed values and equalities leave free, to all of them."""
        free_names = self.parameter_map.free_names
        bounds = problem.options.get_bounds(free_names)
        self.function = function.substitute(
            self.parameter_map.build_substitutions(), free_names, bounds
        )
        """The formula in the free parameters."""

    def solve(self, previous: Solution | None) -> Solution:
        try:
            solution = previous and self._solve_from_previous(previous)
            if solution is None:
                return self._add_notes(self._solve_by_search())
        except ModelDomainError as error:
            raise _build_domain_fit_error(error, self._problem) from None
        return self._add_notes(solution.replace_fields(is_provisional=True))

    def solve_roughly(self) -> Solution | None:
        """Return an unconverged least-squares fit from one round of the search, if it finds one."""
        result = find_rough_minimum(
            self.function, self._build_sample(0.0), self._problem.options.seed
        )
        return self._build_solution(result) if result.minima else None

    def build_solution_at(self, values: Floats) -> Solution:
        """Return the solution for free parameters that are known to be the only best minimum."""
        minimum = LocalMinimum(values, cost=np.nan, converged=True)
        return self._add_notes(self._build_solution(SearchResult([minimum])))

    def _build_parameter_map(
        self, constraints: Constraints
    ) -> AffineParameterMap | SubstitutionParameterMap:
        """An equality that can't be eliminated is imposed only after the search."""
        linear_map = constraints.build_parameter_map()
        if constraints.nonlinear is None:
            return linear_map
        return eliminate_equalities(
            linear_map,
            constraints.nonlinear.list_differences(),
            self._full_function.structure.linear,
            self._problem.options.bounds,
        )

    def _solve_from_previous(self, previous: Solution) -> Solution | None:
        """Warm-start from `previous`. Return None if it has another model, or is undefined here."""
        curve = previous.curve
        if curve.function is None or curve.names != self._full_function.names:
            return None
        if curve.function.tree is None and previous.problem.model != self._problem.model:
            return None
        if curve.build_tree() != self._build_curve(curve.theta, curve.center).build_tree():
            return None
        values = self.function.clip_to_bounds(curve.theta[self.parameter_map.free_indices])
        if self._is_plain:
            minimum = track_minimum(self.function, self._build_sample(curve.center), values)
            if not np.isfinite(minimum.cost):
                return None
            return self._build_solution(SearchResult([minimum], curve.center))
        if not self._is_finite(values, curve.center):
            return None
        return self._minimize_objective([values], curve.center, use_multistart=False)

    def _solve_by_search(self) -> Solution:
        options = self._problem.options
        if not np.isfinite(list(options.start.values())).all():
            raise FitError("A start value is not a finite number.")
        start = np.array([options.start.get(name, np.nan) for name in self.function.names])
        is_local = options.refine and not np.isnan(start).all()
        if options.equalities and np.isnan(start).all():
            start = self._fit_untied_peaks(start)
        if self._is_plain:
            return self._build_solution(self._search(self._build_sample(0.0), start, is_local))
        return self._solve_general_objective(start, is_local)

    def _fit_untied_peaks(self, default: Floats) -> Floats:
        """Return a start whose peaks run from left to right, as the equalities probably assume.

        Tied peaks are not exchangeable, so the search can end with the wrong ones tied.
        """
        problem = self._problem
        if 2 < len(problem.model.peak_shapes) <= _MAX_UNTIED_PEAKS:
            untied = problem.replace_fields(options=problem.options.replace_fields(equalities=()))
            with suppress(FitError):
                params = problem.model.solve(untied, None).curve.params
                return np.array([params[name] for name in self.function.names])
        return default

    def _search(self, sample: SearchSample, start: Floats, is_local: bool) -> SearchResult:
        find_minimum = find_local_minimum if is_local else find_global_minimum
        return find_minimum(self.function, sample, start, self._problem.options.seed)

    def _solve_general_objective(self, start: Floats, is_local: bool) -> Solution:
        """Minimize the problem's objective from the user's start and from least-squares fits."""
        problem, function = self._problem, self.function
        user_values = function.clip_to_bounds(start)
        user_starts = [user_values] if self._is_valid_uncentered(user_values) else []
        if is_local and user_starts:
            return self._minimize_objective(user_starts, 0.0, use_multistart=False)
        solve = partial(self._solve_from_surrogate, start, user_starts, is_local)
        if not problem.loss.is_count:
            return solve(problem.data.y, _compute_surrogate_root_weight(problem))
        if not is_local and (solution := self._solve_from_pooled_counts()):
            return solution
        solution = solve(*build_search_targets(problem))
        if is_plausible_fit(solution) or not np.isfinite(solution.fitted).all():
            return solution
        second = solve(*build_search_targets(problem, solution))
        return second if second.objective < (1 - 1e-9) * solution.objective else solution

    def _solve_from_pooled_counts(self) -> Solution | None:
        """Search on binned counts. Return None unless all the rows confirm that minimum."""
        problem = self._problem
        if problem.penalty.hyperparameters or self.function.structure.periodic_arguments:
            return None
        if (pooled_data := pool_counts(problem.data)) is None:
            return None
        try:
            pooled = problem.model.solve(problem.replace_fields(data=pooled_data), None)
        except FitError:
            return None
        theta, center = pooled.curve.theta, pooled.curve.center
        if pooled.alternatives or pooled.notes or not pooled.is_converged:
            return None
        solution = self._minimize_objective([theta[self.parameter_map.free_indices]], center, False)
        shift = pooled.design.r_factor[:, :-1] @ (solution.curve.theta - theta)
        return solution if solution.is_converged and shift @ shift < _MAX_POOLING_SHIFT**2 else None

    def _solve_from_surrogate(
        self,
        start: Floats,
        user_starts: list[Floats],
        is_local: bool,
        y: Floats,
        root_weight: Floats | None,
    ) -> Solution:
        """Search by weighted least squares on `y`, and minimize the objective from its minima."""
        problem, function = self._problem, self.function
        sample, seed = self._build_sample(0.0, root_weight, y), problem.options.seed
        needs_robust_starts = not (is_local or problem.loss.has_likelihood)
        if needs_robust_starts:
            result = find_approximate_minima(function, sample, start, seed)
        else:
            result = self._search(sample, start, is_local)
        starts = [minimum.values for minimum in result.minima]
        if reason := _describe_power_overflow(function, starts[0], problem.data):
            raise FitError(reason)
        sample = self._build_sample(result.center, root_weight, y)
        if needs_robust_starts:
            starts = find_robust_starts(function, sample, starts, seed, _has_robust_loss(problem))
        starts = starts if result.center else user_starts + starts
        solution = self._minimize_objective(starts, result.center, use_multistart=not is_local)
        solution = self._wrap_phases(solution, sample, start)
        boundary = self._find_domain_boundary(solution, sample)
        notes = _iter_search_notes(result._replace(domain_boundary=boundary), problem.data)
        return solution.replace_fields(
            notes=(*notes, *solution.notes), is_converged=solution.is_converged and not boundary
        )

    def _find_domain_boundary(
        self, solution: Solution, sample: SearchSample
    ) -> ModelDomainError | None:
        """Probe along the reweighted least-squares step, which a robust loss descends too."""
        weights = solution.problem.loss.compute_robust_weights(solution.scaled_residuals)
        if weights is None or solution.problem.options.penalised:
            return None
        weighted = SearchSample(sample.x, sample.y, sample.root_weight_or_ones * np.sqrt(weights))
        values = solution.curve.theta[self.parameter_map.free_indices]
        with np.errstate(all="ignore"):
            return find_domain_boundary(self.function, weighted, values)

    def _minimize_objective(
        self, starts: list[Floats], center: float, use_multistart: bool
    ) -> Solution:
        thetas = [self.parameter_map.compute_values(start) for start in starts]
        build_curve = partial(self._build_curve, center=center)
        with np.errstate(all="ignore"):
            return fit_nonlinear_curve(self._problem, build_curve, thetas, use_multistart)

    def _wrap_phases(self, solution: Solution, sample: SearchSample, start: Floats) -> Solution:
        """Another loss can move a phase just out of the period that least squares chose."""
        values = solution.curve.theta[self.parameter_map.free_indices]
        with np.errstate(all="ignore"):
            wrapped = wrap_phases(self.function, sample, values, start)
        if (wrapped == values).all() or self._problem.options.penalised:
            return solution
        return solution.replace_fields(curve=self.expand_to_curve(wrapped, solution.curve.center))

    def _build_solution(self, result: SearchResult) -> Solution:
        function, best = self.function, result.minima[0]
        curves = [self.expand_to_curve(minimum.values, result.center) for minimum in result.minima]
        at_bound = (best.values <= function.lower) | (best.values >= function.upper)
        return Solution(
            problem=self._problem,
            curve=curves[0],
            free_directions=self.parameter_map.compute_jacobian(best.values)[:, ~at_bound],
            theta_to_penalized=np.zeros((0, len(curves[0].names))),
            names_at_bound=tuple(function.names[index] for index in np.flatnonzero(at_bound)),
            is_converged=best.converged,
            alternatives=tuple(curves[1:]),
            notes=tuple(_iter_search_notes(result, self._problem.data)),
        )

    def _build_sample(
        self, center: float, root_weight: Floats | None = None, y: Floats | None = None
    ) -> SearchSample:
        data = self._problem.data
        root_weight = data.sqrt_weight if root_weight is None else root_weight
        return SearchSample(
            get_predictor_columns(data.x, center), data.y if y is None else y, root_weight
        )

    def _build_curve(self, theta: Floats, center: float) -> FormulaCurve:
        return FormulaCurve(
            names=self._full_function.names,
            values=theta,
            theta=theta,
            center=center,
            terms=self.terms,
            function=self._full_function,
            defined_quantities=self._defined_quantities,
        )

    def expand_to_curve(self, free_values: Floats, center: float) -> FormulaCurve:
        return self._build_curve(self.parameter_map.compute_values(free_values), center)

    def _is_valid_uncentered(self, values: Floats) -> bool:
        """Return False for incomplete values, and for those of a fit that had a center."""
        data = self._problem.data
        x_range = np.array(data.x_range) if data.predictor_count == 1 else None
        if x_range is not None and count_overflowing_exponentials(self.function, values, x_range):
            return False
        return self._is_finite(values, 0.0)

    def _is_finite(self, values: Floats, center: float) -> bool:
        if not np.isfinite(values).all():
            return False
        fitted = self.expand_to_curve(values, center).predict(self._problem.data.x)
        return bool(np.isfinite(fitted).all())

    def _add_notes(self, solution: Solution) -> Solution:
        """Add notes on the origin of x and on probable typos."""
        function, curve, data = self.function, solution.curve, self._problem.data
        notes, is_converged = (
            list(_iter_typo_notes(self.terms)),
            solution.is_converged,
        )
        notes += [
            f"{name} is taken to be {self._default_constants[name]:g}. {term.model.constant_advice}"
            for term in self.terms
            if term.model
            for name in map(term.get_parameter_name, term.model.constants)
            if name in self._default_constants
        ]
        if offsets := format_list(self._redundant_offsets):
            notes.append(f"The sum needs only one constant, so it has 0 for {offsets}.")
        values = curve.values[self.parameter_map.free_indices]
        if curve.center:
            notes.append(
                f"x is measured from {format_shortest(curve.center)}, since this far from zero the "
                "parameters would overflow or lose their digits. The equation includes the shift."
            )
        elif note := _describe_power_overflow(function, values, data):
            notes, is_converged = [note, *notes], False
        elif data.predictor_count == 1 and is_far_from_origin(function, *data.x_range):
            notes.append(
                f"x is so far from zero that the best {format_list(function.structure.nonlinear)} "
                "may be out of reach, and shifting x would change this model. "
                + _suggest_origin(data)
            )
        return solution.replace_fields(notes=(*notes, *solution.notes), is_converged=is_converged)


def _find_default_constants(problem: Problem, terms: tuple[ModelTerm, ...]) -> dict[str, float]:
    """Return the constants of library models, such as a dose, that the user has not fixed."""
    return {
        term.get_parameter_name(name): float(value)
        for term in terms
        for name, value in (term.model.constants.items() if term.model else ())
        if term.get_parameter_name(name) not in problem.options.fix
    }


def _find_redundant_offsets(problem: Problem, terms: tuple[ModelTerm, ...]) -> list[str]:
    """Return the offsets of library models that repeat another constant of the sum.

    There are none if the user has constrained or penalized any of the constants.
    """
    if len(terms) < 2:
        return []
    summands = [(term, node) for term in terms for _, node in formula.split_terms(term.tree)]
    use_counts = Counter(name for _, node in summands for name in formula.get_name_set(node))
    constants = {
        node.name: bool(term.model) and node.name == term.get_parameter_name("offset")
        for term, node in summands
        if isinstance(node, Name) and node.name != "x" and use_counts[node.name] == 1
    }
    options = problem.options
    constrained = {*options.fix, *options.bounds, *options.penalised}
    if len(constants) < 2 or options.equalities or constrained & constants.keys():
        return []
    offsets = [name for name, is_offset in constants.items() if is_offset]
    return offsets[len(offsets) == len(constants) :]


def _add_library_defaults(
    problem: Problem, terms: tuple[ModelTerm, ...], constants: dict[str, float]
) -> Problem:
    """Fix `constants`, and add the library's bounds where the user fixed or bounded nothing."""
    options = problem.options
    defaults = {
        term.get_parameter_name(name): tuple(end if np.isfinite(end) else None for end in interval)
        for term in terms
        for name, interval in (term.model.bounds.items() if term.model else ())
        if term.get_parameter_name(name) not in options.fix
    }
    if not (defaults or constants):
        return problem
    options = options.replace_fields(bounds=defaults | options.bounds, fix=constants | options.fix)
    return problem.replace_fields(options=options)


def _has_robust_loss(problem: Problem) -> bool:
    """Return whether the loss grows at most linearly in each residual."""
    loss = problem.loss
    return (problem.has_piecewise_linear_loss and not loss.is_minimax) or loss.has_threshold


def _compute_surrogate_root_weight(problem: Problem) -> Floats | None:
    """Return weights with which least squares imitates a relative loss. None for other losses."""
    if problem.loss.has_threshold:
        return None
    data, observations = problem.data, problem.observations
    small_residual = 1e-3 * (np.abs(data.y) / observations.sigma).min()
    with np.errstate(all="ignore"):
        costs = problem.loss.rho(np.full(len(data), -small_residual), observations)
    if not (np.isfinite(costs).all() and costs.max() > 2 * costs.min() > 0):
        return None
    root_weight = np.sqrt(costs / costs.max())
    return root_weight if data.sqrt_weight is None else root_weight * data.sqrt_weight


def _build_domain_fit_error(error: ModelDomainError, problem: Problem) -> FitError:
    message = f"{error.reason} on {problem.data.format_rows(error.rows)}"
    if error.parameters:
        message += f", for every {format_list(error.parameters)} that was tried"
    remedy = "Exclude those rows or change the model"
    if problem.has_parameter_constraints:
        remedy += ", its bounds or its fixed values"
    return FitError(f"{message}. {remedy}.")


def _iter_search_notes(result: SearchResult, data: Data) -> Iterator[str]:
    if result.is_budget_exhausted:
        yield (
            "The search reached its evaluation limit, so a better fit may exist. Give start "
            "values, or use fewer parameters."
        )
    if boundary := result.domain_boundary:
        yield (
            f"The fit can't go further, as then {boundary.reason} on "
            f"{data.format_rows(boundary.rows)}. Exclude those rows or change the model."
        )


def _describe_power_overflow(model: ModelFunction, values: Floats, data: Data) -> str | None:
    """Return a note if a power of x is so near overflow or underflow that its exponent is stuck."""
    if (function := as_formula(model)) is None:
        return None
    extreme_x = max(data.x_range, key=abs) if data.predictor_count == 1 else 0
    for power in function.structure.find_calls("^") if extreme_x else ():
        base, exponent = power.args
        names = formula.list_names(exponent)
        if base != Name("x") or function.structure.has_predictor(exponent) or not names:
            continue
        exponent_value = float(formula.evaluate(exponent, function.bind_parameters(values)))
        decades = abs(exponent_value * math.log10(abs(extreme_x)))
        if _CRITICAL_DECADES[0] < decades < _CRITICAL_DECADES[1]:
            return (
                f"{formula.to_display_text(power)} is at the limit of floating point, so "
                f"the best {format_list(names)} may be out of reach. Write "
                f"(x/{extreme_x:.6g}) for x, which gives the same curves. {_suggest_origin(data)}"
            )
    return None


def _suggest_origin(data: Data) -> str:
    shifted_x = formula.to_source(Name("x") - data.x_range[0])
    return f"If the origin of x is arbitrary, write ({shifted_x}) for x."


def _iter_typo_notes(terms: tuple[ModelTerm, ...]) -> Iterator[str]:
    for term in terms:
        for name in () if term.model else formula.list_names(term.original_tree):
            correction = suggest_correction(name)
            if correction and (correction.endswith("*x") or term.original_tree == Name(name)):
                yield f"{name} is fitted as one parameter. Did you mean {correction}?"
