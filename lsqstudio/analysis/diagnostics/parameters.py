"""Checks of the solution: convergence, identifiability, active bounds and uniqueness."""

from collections.abc import Iterator

import numpy as np

from lsqstudio.analysis.covariance import EXACT_FIT_REASON, MIN_RESIDUAL_DOF, get_loss_quantile
from lsqstudio.analysis.diagnostics.counts import report_separation
from lsqstudio.analysis.diagnostics.finding import SUGGEST_MODEL_REMEDY, Finding, Remedy
from lsqstudio.analysis.identifiability import Identifiability
from lsqstudio.analysis.uncertainty import Uncertainty
from lsqstudio.formatting import format_count, format_list, round_significant
from lsqstudio.solver import Solution
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Mask

_BOOTSTRAP_REMEDY = Remedy("Run a bootstrap", analysis="bootstrap")
_MAX_CONSTANT_FIT_ROWS = 5000
"""Enough rows to compare the fit with the best constant."""
_MIN_CANCELLATION_RATIO, _MAX_TERM_ROWS = 30, 5000
_MAX_DISTINCT_X_ROWS = 10_000
"""Counting distinct x needs a sort, so it is skipped for larger data."""


def check_parameters(uncertainty: Uncertainty, r2: float | None) -> Iterator[Finding]:
    solution = uncertainty.solution
    identifiability = uncertainty.identifiability
    if identifiability and identifiability.separated_mask.any():
        yield report_separation(solution, _select_names(solution, identifiability.separated_mask))
        return
    if not solution.is_converged:
        yield _report_not_converged(solution)
    if r2 is not None and r2 < -1e-9 and _is_worse_than_constant(solution):
        yield _report_worse_than_constant(solution)
    if identifiability:  # A linear model reports rank deficiency in its own notes.
        yield from _check_identifiability(identifiability)
    if solution.names_at_bound:
        yield _report_active_bounds(solution)
    if solution.alternatives:
        yield _report_alternative_minima(solution)
    elif not solution.is_unique:
        yield _report_flat_minimum(solution)
    yield from _check_standard_errors(uncertainty)


def _find_canceling_amplitudes(solution: Solution) -> list[str]:
    """Return the linear parameters whose terms are far larger than their sum."""
    if (function := solution.curve.function) is None:
        return []
    x = solution.problem.data.x[sample_row_indices(len(solution.problem.data), _MAX_TERM_ROWS)]
    with np.errstate(all="ignore"):
        terms = solution.curve.compute_jacobian(x) * solution.curve.theta
    is_large = np.abs(terms).max(axis=0) > _MIN_CANCELLATION_RATIO * np.abs(solution.fitted).max()
    names = _select_names(solution, is_large & np.isin(function.names, function.structure.linear))
    return names if len(names) > 1 else []


def _report_not_converged(solution: Solution) -> Finding:
    if names := _find_canceling_amplitudes(solution):
        detail = (
            f"{format_list(names)} keep growing while their terms cancel, to imitate a shape that "
            "the model lacks. Add that shape, such as a baseline, or bound them."
        )
        return Finding("not_converged", "The fit has not converged.", detail)
    detail = "The search stopped while it was still improving, so these values are not the best."
    restart = Remedy("Carry on from here", {"start": solution.curve.params})
    remedies = () if solution.curve.is_linear else (restart,)
    return Finding("not_converged", "The fit has not converged.", detail, remedies)


def _is_worse_than_constant(solution: Solution) -> bool:
    """Confirm a negative R², which measures squared error, under the fit's own loss."""
    problem = solution.problem
    if problem.loss.has_likelihood:
        return True
    rows = sample_row_indices(len(problem.data), _MAX_CONSTANT_FIT_ROWS)
    subproblem = problem.replace_fields(data=problem.data.take_rows(rows))
    constants = np.quantile(subproblem.data.y, np.linspace(0, 1, 41))[:, None]
    constant_loss = subproblem.compute_loss(subproblem.data.y - constants).min()
    return bool(constant_loss < 0.99 * subproblem.compute_loss(solution.residuals[rows]))


def _report_worse_than_constant(solution: Solution) -> Finding:
    problem, model = solution.problem, solution.problem.model
    detail = "The model can't follow these data, and R² is negative."
    remedies = [SUGGEST_MODEL_REMEDY]
    if problem.is_constrained:
        detail = "The constraints hold the curve away from the data, and R² is negative."
        settings: dict[str, object] = {"fix": {}, "bounds": {}, "equalities": (), "through": ()}
        remedies = [Remedy("Remove the constraints", settings)]
    elif model.is_through_origin:
        detail = "The data don't head for the origin, and R² is negative."
        remedies = [Remedy("Add a constant", {"model": str(model.replace_fields(intercept=True))})]
    elif model.is_editable_sum and "offset" not in solution.curve.names:
        remedies.insert(0, Remedy("Add a constant", {"model": f"{model} + offset"}))
    return Finding("worse_than_flat", "The fit is worse than a flat line.", detail, (*remedies,))


def _check_identifiability(identifiability: Identifiability) -> Iterator[Finding]:
    solution = identifiability.solution
    if insensitive := _select_names(solution, identifiability.insensitive_mask):
        pronoun = "it" if len(insensitive) == 1 else "them"
        headline = f"The data can't determine {format_list(insensitive)}."
        detail = f"A small change in {pronoun} leaves the curve the same at every point."
        yield Finding("undetermined", headline, detail)
    if redundant := _select_names(solution, identifiability.redundant_mask):
        yield _report_redundant_parameters(solution, redundant, identifiability.jacobian_svd.rank)
    if weak := _select_names(solution, identifiability.weak_mask):
        headline = f"The data can't pin down {format_list(weak)}."
        detail = "Very different values fit almost as well. Fix one, or use a simpler model."
        if side := identifiability.unobserved_plateau:
            detail = f"They show no plateau at {side} x. Measure further, or fix a known value."
        yield Finding("undetermined", headline, detail, (SUGGEST_MODEL_REMEDY,))


def _report_redundant_parameters(solution: Solution, names: list[str], rank: int) -> Finding:
    data, headline = solution.problem.data, f"The data can't separate {format_list(names)}."
    if len(data) <= _MAX_DISTINCT_X_ROWS:
        distinct_count = len(np.unique(data.x, axis=0))
        if distinct_count <= rank:
            detail = f"They have only {format_count(distinct_count, 'distinct x value')}."
            return Finding("undetermined", headline, detail, (SUGGEST_MODEL_REMEDY,))
    name = names[-1]
    value = round_significant(solution.curve.params[name], 3)
    remedy = Remedy(f"Fix {name}", {"fix": {**solution.problem.options.fix, name: value}})
    detail = "A change in one is undone by another, so only their combination has a meaning."
    return Finding("undetermined", headline, detail, (remedy,))


def _report_active_bounds(solution: Solution) -> Finding:
    names = solution.names_at_bound
    is_single = len(names) == 1
    bounds = solution.problem.options.bounds | dict.fromkeys(names, (None, None))
    headline = f"{format_list(names)} {'is on its bound' if is_single else 'are on their bounds'}."
    detail = (
        "The data would go further. The intervals stop at the bound, and do not take it as exact."
    )
    remedy = Remedy(f"Remove the bound{'' if is_single else 's'}", {"bounds": bounds})
    return Finding("on_bound", headline, detail, (remedy,))


def _report_flat_minimum(solution: Solution) -> Finding:
    """As for the median of an even count, this is common in small data and mostly harmless."""
    detail = "This loss is flat around the answer, so the answer is not unique."
    is_median = get_loss_quantile(solution.problem) == 0.5
    remedies = (Remedy("Use the Huber loss", {"loss": "huber"}),) if is_median else ()
    return Finding("not_unique", "Other curves fit equally well.", detail, remedies, serious=False)


def _report_alternative_minima(solution: Solution) -> Finding:
    count = len(solution.alternatives)
    headline = f"{format_count(count, 'other answer')} fit{'s' * (count == 1)} about equally well."
    remedies = tuple(
        Remedy(f"Show answer {number}", {"start": curve.params, "refine": True})
        for number, curve in enumerate(solution.alternatives[:3], start=2)
    )
    return Finding("not_unique", headline, "The errors describe this one only.", remedies)


def _check_standard_errors(uncertainty: Uncertainty) -> Iterator[Finding]:
    svd, reason = uncertainty.jacobian_svd, uncertainty.reason
    if reason is None:
        factor = uncertainty.covariance_factor
        if uncertainty.is_biased:
            detail = "They leave out the penalty's bias, so what it shrinks has no interval."
            yield Finding("errors", "The errors show scatter only.", detail, serious=False)
        elif factor and factor.interval_reason:
            yield Finding(
                "errors", "There are no intervals.", factor.interval_reason, serious=False
            )
    elif svd is not None and svd.residual_dof < MIN_RESIDUAL_DOF:
        yield Finding("errors", "The curve can pass through any points.", reason)
    elif uncertainty.curve.names:
        can_bootstrap = svd is not None and reason != EXACT_FIT_REASON
        remedies = (_BOOTSTRAP_REMEDY,) if can_bootstrap else ()
        yield Finding("errors", "The errors are undefined.", reason, remedies, serious=False)


def _select_names(solution: Solution, mask: Mask) -> list[str]:
    return [solution.curve.names[index] for index in np.flatnonzero(mask)]
