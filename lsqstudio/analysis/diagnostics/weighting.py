"""Checks of how the rows are weighted, and the noise models to suggest for unequal scatter."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lsqstudio.analysis.diagnostics.finding import Finding, Remedy
from lsqstudio.analysis.uncertainty import Uncertainty
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_shortest, round_significant
from lsqstudio.solver import Data, Problem, Solution, solve_problem
from lsqstudio.solver.count_fitting import find_fractional_counts
from lsqstudio.solver.data import replace_y_by_f, uses_variable
from lsqstudio.solver.losses.counts import BinomialLoss, PoissonLoss
from lsqstudio.solver.models.formula import build_logistic_settings
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats, Mask

_MAX_BIAS = 0.5
"""In standard errors."""
_POISSON_DISPERSIONS = (0.6, 1.6)
"""Counts with a variance of this multiple of their mean are taken to be Poisson."""
_POWERS_OF_Y = {
    "sigma": {"sqrt(y)": 0.5, "y": 1.0},
    "weight": {"1/y": -1.0, "1/y^2": -2.0},
}
"""The formulas that a column of errors is often calculated from, with their exponents."""
_MIN_DISTINCT_Y = 4
_COLUMN_TOLERANCE = 0.01


def check_weighting(uncertainty: Uncertainty) -> Iterator[Finding]:
    problem = uncertainty.solution.problem
    if problem.data.trials is not None and not problem.loss.is_count:
        detail = "The proportions are fitted as plain numbers, whatever their number of trials."
        remedies = _suggest_count_loss(problem, BinomialLoss(), {})
        yield Finding("loss", "This loss ignores the trials.", detail, remedies)
    elif finding := _check_bias(uncertainty):
        yield finding


def check_binary_response(solution: Solution) -> Finding | None:
    """Explain a pattern or unequal scatter by a y of only 0 and 1, under least squares."""
    problem, data = solution.problem, solution.problem.data
    if not (problem.is_plain_least_squares and np.isin(data.y, (0, 1)).all()):
        return None
    remedies = _suggest_count_loss(problem, BinomialLoss(), {})
    if solution.curve.is_linear:  # It has no link function, which keeps it between 0 and 1.
        settings = build_logistic_settings(data.predictor_count)
        is_valid = remedies and not (data.categories or problem.has_parameter_constraints)
        remedies = (Remedy("Use logistic regression", settings),) if is_valid else ()
    detail = "Least squares assumes even scatter, so its errors and intervals are unreliable."
    return Finding("loss", "Every y is 0 or 1.", detail, remedies)


def suggest_weighting(solution: Solution, is_proportional: bool) -> tuple[Remedy, ...]:
    """Suggest a sigma proportional to f if `is_proportional`, and otherwise to sqrt(f)."""
    problem, data, fitted = solution.problem, solution.problem.data, solution.fitted
    if data.sqrt_weight is not None or data.covariance is not None:
        return ()
    if _has_counts(data):
        is_poisson = _has_poisson_dispersion(solution)
        if is_poisson or not is_proportional or fitted.min() <= 0:
            settings = {"relative_sigma": not is_poisson}
            if remedies := _suggest_count_loss(problem, PoissonLoss(), settings):
                return remedies
    if fitted.min() <= 0:
        return ()
    label, shape = ("Weight by 1/f²", "f") if is_proportional else ("Weight by 1/f", "sqrt(f)")
    scale = float(np.std(solution.residuals / (fitted if is_proportional else np.sqrt(fitted))))
    sigma = f"{format_shortest(round_significant(scale, 2))}*{shape}"
    return (Remedy(label, {"relative_sigma": True}, sigma),)


def _has_counts(data: Data) -> bool:
    return bool(data.y.min() >= 0 and not find_fractional_counts(data).any())


def _has_poisson_dispersion(solution: Solution) -> bool:
    r, total = solution.residuals, float(solution.problem.data.y.sum())
    return _POISSON_DISPERSIONS[0] * total < float(r @ r) < _POISSON_DISPERSIONS[1] * total


def _suggest_count_loss(
    problem: Problem, loss: PoissonLoss | BinomialLoss, settings: dict[str, bool]
) -> tuple[Remedy, ...]:
    """Return no remedy if `loss` does not apply, once any sigma and weight are removed."""
    data = replace(problem.data, sigma=None, weight=None, weighting_formulas=())
    if problem.replace_fields(data=data, loss=loss).find_incompatibility():
        return ()
    removed = {
        name: None for name in ("sigma", "weight") if getattr(problem.data, name) is not None
    }
    name = loss.name if loss.is_proportion else loss.title
    return (Remedy(f"Use the {name} loss", {"loss": loss.name, **removed, **settings}),)


def is_power_of_y(values: Floats, y: Floats, power: float) -> Mask:
    """Return whether `values` are proportional to y^power where y > 0, along the last axis."""
    is_positive = y > 0
    factors = values / np.where(is_positive, y, np.nan) ** power
    spread = np.fmax.reduce(factors, axis=-1) - np.fmin.reduce(factors, axis=-1)
    total = np.nansum(factors, axis=-1)
    return np.asarray(spread * is_positive.sum(axis=-1) <= _COLUMN_TOLERANCE * total)


def _find_formulas_in_y(data: Data) -> dict[str, str]:
    """Return the sigma and weight that were typed in y, or are a column that is a power of y."""
    typed = dict(data.weighting_formulas)
    formulas = {name: text for name, text in typed.items() if uses_variable(text, "y")}
    for name, powers in _POWERS_OF_Y.items():
        if name in typed or getattr(data, name) is None or data.is_summarized:
            continue
        y, values = subsample(data.y), subsample(getattr(data, name))
        y, values = y[y > 0], values[y > 0]
        if len(np.unique(y)) < _MIN_DISTINCT_Y or y.max() < 2 * y.min():
            continue
        for text, power in powers.items():
            if is_power_of_y(values, y, power):
                factor = round_significant(float(np.median(values / y**power)), 3)
                formulas[name] = text if factor == 1 else f"{format_shortest(factor)}*{text}"
    return formulas


def _check_bias(uncertainty: Uncertainty) -> Finding | None:
    """Refit with f in place of y, and report a parameter that moves by over half its error."""
    solution, problem = uncertainty.solution, uncertainty.solution.problem
    if not (formulas := _find_formulas_in_y(problem.data)) or not solution.curve.names:
        return None
    replacements = {name: replace_y_by_f(text) for name, text in formulas.items()}
    counts = _has_counts(problem.data) and formulas in ({"sigma": "sqrt(y)"}, {"weight": "1/y"})
    settings = {"relative_sigma": not problem.noise.has_known_scale}
    remedies = _suggest_count_loss(problem, PoissonLoss(), settings) if counts else ()
    weighting_formulas = tuple((dict(problem.data.weighting_formulas) | replacements).items())
    data = replace(problem.data, weighting_formulas=weighting_formulas)
    shared = {name: solution.curve.params[name] for name in solution.shared}
    options = problem.options.replace_fields(fix=problem.options.fix | shared)
    try:
        refit = solve_problem(problem.replace_fields(data=data, options=options), solution)
    except FitError:
        return None
    shifts = {
        name: (value - refit.curve.params[name]) / error
        for name, value in solution.curve.params.items()
        if (error := uncertainty.stderr[name])
    }
    name = max(shifts, key=lambda each: abs(shifts[each]), default="")
    if not name or abs(shifts[name]) <= _MAX_BIAS:
        return None
    detail = (
        f"Points that happen to be low count for more, which makes {name} "
        f"{abs(shifts[name]):.1f} standard errors too {'low' if shifts[name] < 0 else 'high'}."
    )
    label = f"Use {' and '.join(replacements.values())}"
    sigma = replacements.pop("sigma", None)
    remedies += (Remedy(label, dict(replacements), sigma),)
    return Finding("bias", "Errors taken from y bias the fit.", detail, remedies)
