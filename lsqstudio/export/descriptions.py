"""Sentences that describe a fit, for code comments, tables and reports."""

from collections.abc import Iterable
from dataclasses import fields

import numpy as np

from lsqstudio.analysis.global_fit import GlobalFitResult
from lsqstudio.analysis.result import FitResult
from lsqstudio.export.context import ExportContext
from lsqstudio.export.fit_range import format_fit_range
from lsqstudio.export.warnings import list_labeled_warnings
from lsqstudio.formatting import (
    format_count,
    format_exact,
    format_list,
    format_percent,
    format_with_error,
    sanitize_line,
)
from lsqstudio.formula import to_source
from lsqstudio.solver import ComponentSpec, FitOptions, Problem
from lsqstudio.solver.derived import split_derived_label
from lsqstudio.solver.problem import build_centered_x
from lsqstudio.typing import Indices

_PROPER_NOUNS = ("Huber", "Cauchy", "Gauss", "Nadaraya", "Poisson")
"""A title that starts with one of these keeps its capital inside a sentence."""


def describe_fit(context: ExportContext) -> list[str]:
    """Describe the columns, the fitted range, the model, loss and penalty, and any warnings."""
    result, data = context.result, context.result.data
    source = f' of "{context.source}"' if context.source else ""
    points = format_count(len(data), "point")
    minima, maxima = map(np.atleast_1d, data.x_range)
    predictors = [
        f"{_format_variable_label(name, column)} from {format_exact(low)} to {format_exact(high)}."
        for name, column, low, high in zip(
            context.predictor_names, data.x_names, minima, maxima, strict=True
        )
    ]
    return [
        f"{_format_variable_label('y', data.y_name)} fitted by lsqstudio to {points}{source}.",
        *(text for index, text in enumerate(predictors) if index not in data.categories),
        *describe_levels(context),
        *context.time_notes,
        f"Model {result.model}; loss {result.loss}; penalty {result.penalty}.",
        *(f"{edit}." for edit in describe_edits(context)),
        *describe_derived_quantities(result),
        *list_labeled_warnings(result),
    ]


def describe_levels(context: ExportContext) -> list[str]:
    """Give the number that stands for each level in the equation and in code."""
    data, sentences = context.result.data, []
    for index, category in data.categories.items():
        label = _format_variable_label(context.predictor_names[index], data.x_names[index])
        codes = [f'{code} for "{category.labels[code]}"' for code in category.codes]
        sentences.append(f"{label} is {format_list(codes, max_items=None, conjunction='or')}.")
    return sentences


def describe_method(context: ExportContext) -> str:
    """Describe the fit in the style of a paper's methods section."""
    from importlib.metadata import version

    result, data = context.result, context.result.data
    solution, problem = result.solution, result.solution.problem
    x_range = format_fit_range(problem.options.x_range)
    count = format_count(len(data), "point") + (f" with {x_range}" if x_range else "")
    points = "; ".join([count, *describe_edits(context)])
    tuning = f"chosen by {min(problem.options.folds, len(data))}-fold cross-validation"
    model = _describe_component(problem.model, "model", tuning if solution.model_tuning else "")
    loss = f"minimizing the {_describe_component(problem.loss, 'loss')}"
    if problem.loss.is_count:
        loss = f"maximizing the {_describe_component(problem.loss, 'likelihood')}"
    penalty_tuning = tuning if solution.penalty_tuning else ""
    penalty = _describe_component(problem.penalty, "penalty", penalty_tuning)
    clauses = [
        f"{data.y_name} was fitted against {format_list(data.column_names.x)} "
        f"({points}) with the {model} "
        f"by {'least squares' if problem.loss.is_quadratic else loss}",
        f"with the {penalty}" if problem.penalty.hyperparameters else "",
        "in a global fit with other series" if isinstance(result, GlobalFitResult) else "",
        *_describe_weighting(problem),
        describe_constraints(problem.options),
        f"using lsqstudio {version('lsqstudio')}.",
    ]
    sentence = " ".join([", ".join(filter(None, clauses)), *describe_reference_levels(result)])
    if not (result.method and result.params):
        return sentence
    level = format_percent(result.level)
    return f"{sentence} Method for standard errors and {level} intervals: {result.method}."


def describe_x_shift(context: ExportContext) -> list[str]:
    """Return a sentence that gives the center subtracted from x, or none if it is 0."""
    center = context.result.center
    return [f"The coefficients apply to ({to_source(build_centered_x(center))})."] if center else []


def format_comment(prefix: str, sentences: Iterable[str]) -> str:
    """Write one comment line per sentence.

    Each must end in a period, or a trailing backslash in a column name would continue the line.
    """
    return "\n".join(f"{prefix} {sanitize_line(sentence)}" for sentence in sentences)


def find_consecutive_runs(numbers: Indices) -> list[tuple[int, int]]:
    """Return the first and last number of each run of consecutive integers."""
    ordered = np.unique(numbers)
    gaps = np.flatnonzero(np.diff(ordered) > 1)
    starts, ends = ordered[np.r_[0, gaps + 1]], ordered[np.r_[gaps, -1]]
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _describe_component(component: ComponentSpec, noun: str, tuning: str = "") -> str:
    """Return a phrase such as "Huber loss (threshold 0.64)". A user's formula is quoted as is."""
    if not str(component).startswith(component.name):
        return f"{noun} {component}"
    defaults = {field.name: field.default for field in fields(component)}
    settings = [
        f"{_to_lowercase_title(hyperparameter.label)} {_format_setting(value)}"
        for hyperparameter in component.hyperparameters
        if (value := getattr(component, hyperparameter.name)) is not None
        and (value != defaults[hyperparameter.name] or not hyperparameter.is_keyword_only)
    ]
    details = ", ".join(filter(None, [*settings, tuning]))
    return f"{_to_lowercase_title(component.title)} {noun}" + (f" ({details})" if details else "")


def _format_setting(value: float) -> str:
    return ("off", "on")[value] if isinstance(value, bool) else f"{value:.6g}"


def _to_lowercase_title(title: str) -> str:
    is_name = title.split()[0].isupper() or title.startswith(_PROPER_NOUNS)
    return title if is_name else title[0].lower() + title[1:]


def _describe_weighting(problem: Problem) -> list[str]:
    data, relative = problem.data, "relative " if problem.options.relative_sigma else ""
    arrays_by_clause = {
        f"with each residual divided by its {relative}standard deviation": data.sigma,
        "allowing for errors in x": data.sigma_x,
        "with a weight for each point": data.weight,
        "with a given covariance matrix of the errors": data.covariance,
    }
    clauses = [clause for clause, array in arrays_by_clause.items() if array is not None]
    clauses += [
        f"with {name} = {text} iterated at the fitted values f"
        for name, text in data.fitted_weighting
    ]
    if problem.loss.is_count and problem.options.relative_sigma:
        clauses.append("with errors scaled by Pearson's dispersion")
    if problem.correlation:
        clauses.append(f"with {_describe_component(problem.correlation, 'errors')}")
    return clauses


def describe_constraints(options: FitOptions) -> str:
    constraints = [
        *(f"{name} = {format_exact(value)}" for name, value in options.fix.items()),
        *(
            f"{name} {operator} {format_exact(bound)}"
            for name, bounds in options.bounds.items()
            for operator, bound in zip("≥≤", bounds, strict=True)
            if bound is not None and np.isfinite(bound)
        ),
        *options.equalities,
        *(f"passing through ({', '.join(map(format_exact, point))})" for point in options.through),
    ]
    return f"subject to {format_list(constraints, max_items=None)}" if constraints else ""


def describe_derived_quantities(result: FitResult) -> list[str]:
    """Give the value and standard error of each quantity that the user defined."""
    sentences = []
    for label, text in result.solution.problem.options.derived.items():
        value, error = result.uncertainty.derived[split_derived_label(label)[0]][:2]
        sentences.append(f"{label} = {text} = {format_with_error(value, error)}.")
    return [sentence.replace("±", "+/-") for sentence in sentences]


def describe_reference_levels(result: FitResult) -> list[str]:
    """Name the level of each category that has no coefficient."""
    data, requested = result.data, result.solution.problem.options.reference_levels
    return [
        f"The reference level of {data.x_names[index]} is "
        f'"{requested.get(data.x_names[index]) or category.levels[0]}".'
        for index, category in data.categories.items()
    ]


def _format_variable_label(variable: str, column_name: str) -> str:
    return f"{variable}:" if column_name == variable else f'{variable}: "{column_name}",'


def describe_edits(context: ExportContext) -> list[str]:
    """Return phrases such as "2 points excluded"."""
    series = context.series
    edits = {"excluded": series.excluded, "edited by hand": series.edited_rows} if series else {}
    return [
        f"{format_count(len(rows), 'point')} {edit}" for edit, rows in edits.items() if len(rows)
    ]
