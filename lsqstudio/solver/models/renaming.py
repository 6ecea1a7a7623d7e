"""Carries fit options over to an edited model, in which parameters have other names or are gone."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lsqstudio import formula
from lsqstudio.solver.derived import (
    parse_equality_sides,
    split_derived_label,
    split_equality,
    strip_derived_units,
)
from lsqstudio.solver.models.formula_curve import ModelTerm, name_term_quantities
from lsqstudio.solver.options import FitOptions
from lsqstudio.solver.problem import Model

Renames = dict[str, str]
"""The new name of each parameter and derived quantity that still exists, by its old name."""


def map_term_names(
    old_terms: Sequence[ModelTerm],
    new_terms: Sequence[ModelTerm],
    index_pairs: Iterable[tuple[int, int]],
) -> Renames:
    """Return the renames for pairs of an old term's index and its successor's."""
    old_names, new_names = name_term_quantities(old_terms), name_term_quantities(new_terms)
    return {
        name_in_sum: new_names[new][name]
        for old, new in index_pairs
        for name, name_in_sum in old_names[old].items()
        if name in new_names[new]
    }


def rename_options(
    options: FitOptions, renames: Renames, parameters: Sequence[str]
) -> dict[str, Any]:
    """Return the options that contain names, without whatever refers to a name that is gone.

    `parameters` are those of the new model.
    """
    definitions = strip_derived_units(options.derived)
    derived = {name: text for name, text in definitions.items() if name not in parameters}
    while invalid := [
        name
        for name, text in derived.items()
        if not formula.get_name_set(formula.parse(text)) <= {*renames, *derived}
    ]:
        del derived[invalid[0]]
    all_renames = renames | {name: name for name in derived}
    parameter_renames = {old: new for old, new in renames.items() if new in parameters}
    equalities = (_rename_in_equality(text, all_renames) for text in options.equalities)
    return {
        "fix": _rename_keys(options.fix, parameter_renames),
        "bounds": _rename_keys(options.bounds, parameter_renames),
        "start": _rename_keys(options.start, parameter_renames),
        "penalised": tuple(_rename_keys(dict.fromkeys(options.penalised), parameter_renames)),
        "equalities": tuple(filter(None, equalities)),
        "derived": {
            label: rename_in_text(text, all_renames)
            for label, text in options.derived.items()
            if split_derived_label(label)[0] in derived
        },
    }


def resolve_line_names(definitions: Mapping[str, str], model: Model) -> dict[str, str]:
    """In the derived quantities of a first-degree polynomial, write c0 and c1 for their roles."""
    is_line = model.is_polynomial and model.polynomial_degree == 1
    parameters = model.get_parameter_names() if is_line else ()
    roles = {"slope": "c1"} if model.explicit_center else {"slope": "c1", "intercept": "c0"}
    taken = strip_derived_units(definitions)
    renames = {
        role: name for role, name in roles.items() if name in parameters and role not in taken
    }
    return {label: rename_in_text(text, renames) for label, text in definitions.items()}


def rename_in_text(text: str, renames: Mapping[str, str]) -> str:
    """Replace all names simultaneously, and keep the rest of `text` as it was typed."""
    changed = [name for name, new_name in renames.items() if name != new_name]
    pattern = "|".join(formula.compile_name_pattern(name).pattern for name in changed)
    return re.sub(pattern, lambda match: renames[match[0]], text) if changed else text


def _rename_keys(values: Mapping[str, Any], renames: Renames) -> dict[str, Any]:
    return {renames[name]: value for name, value in values.items() if name in renames}


def _rename_in_equality(text: str, renames: Renames) -> str:
    """Drop the sides that use a name that is gone. Return "" if fewer than two remain."""
    sides = split_equality(text)
    kept = [
        side
        for side, tree in zip(sides, parse_equality_sides(text), strict=True)
        if formula.get_name_set(tree) <= renames.keys()
    ]
    if len(kept) < 2:
        return ""
    return rename_in_text(text if kept == sides else " = ".join(kept), renames)
