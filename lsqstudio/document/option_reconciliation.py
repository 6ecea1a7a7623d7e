"""Keeps fit options consistent with the model and data, so that no stale option blocks a fit."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lsqstudio import formula
from lsqstudio.document.batch_design import apply_default_design
from lsqstudio.document.document import Document, Series
from lsqstudio.document.normalization import update_normalizations
from lsqstudio.errors import FitError
from lsqstudio.formula.program import ColumnNames
from lsqstudio.solver import FitOptions, Model, parse_loss, parse_model, parse_penalty
from lsqstudio.solver.models import LIBRARY, FormulaModel
from lsqstudio.solver.models.formula_curve import ModelTerm, name_term_quantities
from lsqstudio.solver.models.renaming import Renames, map_term_names, rename_options

NO_CONSTRAINTS: dict[str, Any] = {"fix": {}, "bounds": {}, "equalities": (), "derived": {}}
NO_START: dict[str, Any] = {"start": {}, "refine": False}
_MIN_DILUTION_RATIO = 4.0
"""The highest dose over the median one. It is 2 for evenly spaced doses."""


def reconcile_options(before: Document, after: Document) -> Document:
    """Return `after` without the options that it inherits from `before` and no longer apply."""
    old, new = before.options, after.options
    if after.series is not before.series:
        after = update_normalizations(after)
    is_split = after.id == before.id and len(before.series) == 1 < len(after.series)
    if is_split or (old.model != new.model and after.id == before.id):
        after = apply_default_design(after)
    if old.model != new.model and after.id == before.id:
        after = _apply_conventional_axis(old.model, after)
    try:
        if not any(after.current.has_same_axes(series) for series in before.series):
            if new is not old:
                return after
            after = _reconcile_with_data(before.current, after)
            if _has_added_series(before, after) and after.options.model == old.model:
                # The start numbers the peaks, which equalities and derived quantities refer to.
                return after.with_options(start=old.start, refine=old.refine)
            return after
        if (old.model, old.penalty) == (new.model, new.penalty):
            return after
        after = _drop_unused_responses(after)
        return replace(after, options=reconcile_with_model(old, new, after.current.column_names))
    except FitError:
        return after  # An incomplete formula keeps its options until it parses.


def _apply_conventional_axis(old_model: str, document: Document) -> Document:
    """Give a dilution series a log x axis when a dose-response model is first chosen."""
    old, new = (LIBRARY.get(text) for text in (old_model, document.options.model))
    if not (new and new.has_log_axis) or (old and old.has_log_axis):
        return document
    x = document.current.x_values
    doses = x[x > 0]
    is_geometric = len(doses) and doses.max() > _MIN_DILUTION_RATIO * np.median(doses)
    return document.with_view(log_x=True) if is_geometric and not (x < 0).any() else document


def _has_added_series(before: Document, after: Document) -> bool:
    """Whether files were added or a table was split, so that the fitted columns remain."""
    axes = before.current.x_names, before.current.y_label
    is_larger = after.id == before.id and len(after.series) > len(before.series)
    return is_larger and any((each.x_names, each.y_label) == axes for each in after.series)


def _drop_unused_responses(document: Document) -> Document:
    """Keep only the selected y column for a model that is one expression, such as a line."""
    series, model = document.current, parse_model(document.options.model)
    if len(series.response_columns) == 1 or model.ode_system or model.list_display_equations():
        return document
    return document.with_current(replace(series, responses=()))


def reconcile_with_model(old: FitOptions, new: FitOptions, columns: ColumnNames) -> FitOptions:
    """Rename or drop the inherited options. Those that `new` changed already suit its model."""
    model, predictor_count = parse_model(new.model, columns), len(columns.x)
    names = model.get_parameter_names(predictor_count)
    renames = _map_parameter_names(old.model, model, predictor_count)
    inherited = rename_options(old, renames, names)
    has_start = bool(inherited["start"])
    inherited |= {
        "through": () if model.is_nonparametric else old.through,
        "refine": old.refine and has_start and (old.model == new.model or old.start != new.start),
        "penalised": _select_penalized_parameters(
            new.penalty, model, names, inherited["penalised"]
        ),
    }
    unchanged = (field for field in inherited if getattr(old, field) == getattr(new, field))
    return new.replace_fields(**{field: inherited[field] for field in unchanged})


def reset_data_dependent_options(options: FitOptions) -> FitOptions:
    """Reset the start values, constraints, correlation and loss threshold."""
    loss = _reset_loss_threshold(options.loss)
    return options.replace_fields(
        loss=loss,
        through=(),
        reference_levels={},
        x_range=(None, None),
        correlation=FitOptions().correlation,
        **NO_START,
        **NO_CONSTRAINTS,
    )


def supports_predictor_count(model: Model, predictor_count: int) -> bool:
    if model.is_formula and model.tree is None:
        return predictor_count == 1
    if model.has_adjustable_degree and model.polynomial_degree != 1:
        return True
    if model.tree is None:
        return model.has_coefficient_per_predictor == (predictor_count > 1)
    names = formula.get_name_set(model.tree)
    if predictor_count == 1:
        return "x" in names
    return "x" not in names and f"x{predictor_count + 1}" not in names


def _reconcile_with_data(old_series: Series, document: Document) -> Document:
    series, options = document.current, document.options.replace_fields(through=(), **NO_START)
    model = parse_model(options.model)
    old_count, count = len(old_series.x_names), len(series.x_names)
    if series.x_names != old_series.x_names:
        options = options.replace_fields(x_range=(None, None))
    names = {series.x_names[index] for index in series.categories}
    references = {name: level for name, level in options.reference_levels.items() if name in names}
    options = options.replace_fields(reference_levels=references)
    is_numeric_only = not (model.has_adjustable_degree or model.supports_categories)
    # A degree that suited one predictor could give far too many terms with several.
    is_too_large = model.is_polynomial and old_count == 1 < count
    is_unsupported = count != old_count and not supports_predictor_count(model, count)
    if is_unsupported or is_too_large or (names and is_numeric_only):
        default_model = "linear" if series.is_multivariate else "poly(1)"
        options = options.replace_fields(model=default_model, penalised=(), **NO_CONSTRAINTS)
    elif model.explicit_center and (old_series.id, old_series.x) != (series.id, series.x):
        options = options.replace_fields(model=str(model.with_center(None)), **NO_CONSTRAINTS)
    elif max(count, old_count) > 1 and series.x_names[: len(old_series.x)] != old_series.x_names:
        options = options.replace_fields(**NO_CONSTRAINTS)  # c2 now belongs to another column.
    if series.is_multivariate and series.sigma_x is not None:
        document = document.with_current(replace(series, sigma_x=None))
    return replace(document, options=options)


def _reset_loss_threshold(text: str) -> str:
    """Return the loss with its threshold, which is in the units of y, set to automatic."""
    with suppress(FitError):
        loss = parse_loss(text)
        names = [
            hyperparameter.name
            for hyperparameter in loss.hyperparameters
            if hyperparameter.supports_auto and hyperparameter.slider_range is None
        ]
        if any(getattr(loss, name) is not None for name in names):
            return str(loss.replace_fields(**dict.fromkeys(names)))
    return text


def _map_parameter_names(old_text: str, model: Model, predictor_count: int) -> Renames:
    """Map old names to new ones: a second peak turns `center` into `center_1`."""
    terms = _get_terms(model)
    quantities = [name for names in name_term_quantities(terms) for name in names.values()]
    if isinstance(model, FormulaModel):
        quantities += model.list_defined_quantities()
    renames = {name: name for name in (*model.get_parameter_names(predictor_count), *quantities)}
    try:
        old_model = parse_model(old_text, predictor_count)
    except FitError:
        return renames
    if old_model.has_local_coefficients != model.has_local_coefficients:
        return {}
    old_terms = _get_terms(old_model)
    pairs = [
        (index, index)
        for index, (old_term, term) in enumerate(zip(old_terms, terms, strict=False))
        if old_term.original_tree == term.original_tree
    ]
    return renames | map_term_names(old_terms, terms, pairs)


def _get_terms(model: Model) -> list[ModelTerm]:
    return [term for term in model.terms if isinstance(term, ModelTerm)]


def _select_penalized_parameters(
    penalty: str, model: Model, names: tuple[str, ...], selected: tuple[str, ...]
) -> tuple[str, ...]:
    """Default to a formula's amplitudes, since shrinking one to 0 removes its term."""
    if not (model.is_formula and parse_penalty(penalty).is_shrinkage):
        return ()
    if (tree := model.tree) is None:
        return selected or names
    dependencies = {name: formula.get_name_set(formula.differentiate(tree, name)) for name in names}
    amplitudes = tuple(name for name, used in dependencies.items() if used and name not in used)
    return selected or amplitudes or names
