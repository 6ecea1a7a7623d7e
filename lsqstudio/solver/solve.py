"""The solver's entry points: from `Data` and `FitOptions` to a `Solution`."""

from lsqstudio.errors import FitError
from lsqstudio.solver.count_fitting import finish_count_fit
from lsqstudio.solver.cross_validation import compute_strength_range, compute_threshold_range
from lsqstudio.solver.data import Data
from lsqstudio.solver.derived import expand_derived
from lsqstudio.solver.losses import Loss, parse_loss
from lsqstudio.solver.models import parse_model
from lsqstudio.solver.models.linear import LinearModel
from lsqstudio.solver.models.renaming import resolve_line_names
from lsqstudio.solver.noise import AR1Correlation, parse_correlation
from lsqstudio.solver.options import ComponentSpec, FitOptions, Hyperparameter
from lsqstudio.solver.penalties import ShrinkagePenalty, parse_penalty
from lsqstudio.solver.problem import Problem, Solution
from lsqstudio.solver.responses import solve_with_variance_weights
from lsqstudio.solver.reweighting import solve_with_reweighting

_MAX_CORRELATION_ITERATIONS = 100
_CORRELATION_TOLERANCE = 1e-7


def build_problem(data: Data, options: FitOptions) -> Problem:
    """Parse and validate `options`. This makes no pass over the data, so a panel may call it."""
    if not 0 < options.level < 1:
        raise FitError(f"The confidence level must be between 0 and 1, not {options.level:g}.")
    if options.folds < 2 or options.seed < 0:
        raise FitError(
            "Cross-validation needs at least 2 folds and a seed of 0 or more, "
            f"not folds={options.folds} and seed={options.seed}."
        )
    model = parse_model(options.model, data.column_names)
    if options.derived:
        options = options.replace_fields(derived=resolve_line_names(options.derived, model))
    loss, penalty = parse_loss(options.loss), parse_penalty(options.penalty)
    return Problem(data, options, model, loss, penalty, parse_correlation(options.correlation))


def solve(data: Data, options: FitOptions, previous: Solution | None = None) -> Solution:
    """Fit `data`. Passing `previous` allows a provisional solution that is warm-started from it."""
    return solve_problem(build_problem(data, options), previous)


def solve_problem(problem: Problem, previous: Solution | None = None) -> Solution:
    if reason := problem.find_incompatibility():
        raise FitError(reason)
    data = problem.data.restrict_x_range(problem.options.x_range)
    problem = problem.replace_fields(data=data, loss=problem.loss.prepare_for_data(data))
    if data.fitted_weighting:
        solution = solve_with_reweighting(_solve_with_fixed_weights, problem, previous)
    else:
        solution = _solve_with_fixed_weights(problem, previous)
    if problem.loss.is_count:
        solution = finish_count_fit(solution)
    curve = solution.curve
    if problem.options.derived:  # Raises for an invalid definition, which is otherwise read lazily.
        expand_derived(problem.options.derived, curve.names, curve.get_derived_quantities())
    if problem.data.sigma is None or problem.loss.uses_sigma:
        return solution
    note = f"{problem.loss.title} compares logarithms, so the fit ignores sigma."
    return solution.replace_fields(notes=(*solution.notes, note))


def _solve_with_fixed_weights(problem: Problem, previous: Solution | None) -> Solution:
    has_variance_weights = problem.options.variance_weights and not problem.noise.has_known_scale
    if problem.data.response_names and has_variance_weights:
        return solve_with_variance_weights(problem, previous)
    if problem.correlation is None or problem.correlation.rho is not None:
        return problem.model.solve(problem, previous)
    return _solve_with_estimated_correlation(problem, previous)


def _solve_with_estimated_correlation(problem: Problem, previous: Solution | None) -> Solution:
    """Iterated Prais-Winsten: alternate between the fit and its residuals' autocorrelation."""
    correlation, solution, is_converged = AR1Correlation(0.0), previous, False
    independent_noise = problem.replace_fields(correlation=None).noise
    for _ in range(_MAX_CORRELATION_ITERATIONS):
        solution = problem.model.solve(problem.replace_fields(correlation=correlation), solution)
        last_rho, r = (
            correlation.primary_hyperparameter,
            independent_noise.whiten(solution.residuals),
        )
        correlation = AR1Correlation.estimate_from_residuals(r)
        is_converged = abs(correlation.primary_hyperparameter - last_rho) < _CORRELATION_TOLERANCE
        if is_converged:
            break
    solution = problem.model.solve(problem.replace_fields(correlation=correlation), previous)
    return solution.replace_fields(is_converged=solution.is_converged and is_converged)


def compute_slider_range(
    problem: Problem, component: ComponentSpec, hyperparameter: Hyperparameter
) -> tuple[float, float]:
    """Return the useful range of a hyperparameter of `component`. This is fast at any size."""
    if hyperparameter.slider_range is not None:
        return hyperparameter.slider_range
    if isinstance(component, Loss):
        return compute_threshold_range(problem)
    if isinstance(component, ShrinkagePenalty):
        return compute_strength_range(problem.replace_fields(penalty=component))
    model = problem.model
    if not isinstance(model, LinearModel):
        return 0, 0
    if model.primary_hyperparameter is None:
        model = model.with_primary_hyperparameter(model.list_candidates(problem.data)[-1])
    return 0, len(model.build_basis(problem).penalized_indices)
