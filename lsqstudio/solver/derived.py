"""The user's derived quantities and equalities, expanded to expressions in the parameters."""

import re
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from lsqstudio import formula
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.formula import FormulaError, Name, Node

MAX_DERIVED_QUANTITIES = 100
_MAX_LISTED_NAMES = 12
_EQUALS_PATTERN = re.compile(r"(?<![<>!=])==?")
_NAME_WITH_UNIT = re.compile(r"(\w+) *(?:\((?!\d+\))(.+)\)|\[(?!\d+\])(.+)\])")
"""A number in brackets is a subscript, as in b(1), and no unit."""


def split_definition(text: str) -> tuple[str, str]:
    """Split `g = 4*pi^2/slope` into the name and the expression."""
    name, *expressions = (part.strip() for part in _EQUALS_PATTERN.split(text, maxsplit=1))
    if not (name and expressions):
        raise FitError(f"{text!r} must have the form name = expression, as in g = 4*pi^2/slope.")
    return name, expressions[0]


def split_derived_label(label: str) -> tuple[str, str]:
    """Split a key of `FitOptions.derived`, such as "g (m/s^2)", into its name and any unit."""
    match = _NAME_WITH_UNIT.fullmatch(label)
    return (match[1], (match[2] or match[3]).strip()) if match else (label, "")


def strip_derived_units(definitions: Mapping[str, str]) -> dict[str, str]:
    """Return the expression of each derived quantity by its name alone."""
    return {split_derived_label(label)[0]: text for label, text in definitions.items()}


def split_equality(text: str) -> list[str]:
    return [side.strip() for side in _EQUALS_PATTERN.split(text)]


def parse_equality_sides(text: str) -> list[Node]:
    """Parse the two or more sides of `a = b = c`."""
    sides = split_equality(text)
    if len(sides) < 2:
        raise FitError(f"The equality {text!r} needs an = sign, as in c1 + c2 = 1.")
    return [_parse_expression(side, f"In the equality {text!r}") for side in sides]


def expand_derived(
    definitions: Mapping[str, str], parameters: Sequence[str], built_in: Mapping[str, Node]
) -> dict[str, Node]:
    """Return `built_in` and then `definitions`, each as an expression in `parameters` alone.

    A definition may use the other quantities in any order, and replaces a built-in one of its name.
    """
    if len(definitions) > MAX_DERIVED_QUANTITIES:
        raise FitError(
            f"A fit can have at most {MAX_DERIVED_QUANTITIES} derived quantities, "
            f"not {len(definitions):,}."
        )
    definitions = strip_derived_units(definitions)
    known_names, trees = list(dict.fromkeys([*parameters, *built_in, *definitions])), {}
    for name, text in definitions.items():
        _validate_derived_name(name, parameters)
        location = f"In the derived quantity {name} = {text}"
        trees[name] = _parse_expression(text, location)
        usable_names = [other for other in known_names if other != name]
        _require_known_names(trees[name], known_names, usable_names, location)
    graph = {name: formula.get_name_set(tree) & trees.keys() for name, tree in trees.items()}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        raise FitError(
            f"The definition of {error.args[1][0]} is circular: "
            f"{' uses '.join(reversed(error.args[1]))}. Write one of them in the parameters."
        ) from None
    expanded = {**built_in, **trees}
    for name in order:
        expanded[name] = _substitute_quantities(trees[name], expanded)
    return expanded


def expand_equality(
    text: str, parameters: Sequence[str], derived: Mapping[str, Node]
) -> list[tuple[Node, Node]]:
    """Return (left, right) in `parameters` alone, for each = sign in `text`."""
    sides, known_names = parse_equality_sides(text), [*parameters, *derived]
    for side in sides:
        _require_known_names(side, known_names, known_names, f"In the equality {text!r}")
    sides = [_substitute_quantities(side, derived) for side in sides]
    if not any(map(formula.get_name_set, sides)):
        raise FitError(f"The equality {text!r} has no parameter. Write it as in c1 + c2 = 1.")
    return list(pairwise(sides))


def _substitute_quantities(tree: Node, quantities: Mapping[str, Node]) -> Node:
    used_names = formula.get_name_set(tree) & quantities.keys()
    return formula.substitute(tree, {name: quantities[name] for name in used_names})


def _parse_expression(text: str, location: str) -> Node:
    if _EQUALS_PATTERN.search(text):
        raise FitError(f"{location}: only one = sign is allowed.")
    try:
        return formula.parse(text)
    except FormulaError as error:
        raise FitError(f"{location}: {error}") from None


def _validate_derived_name(name: str, parameters: Sequence[str]) -> None:
    if name in parameters:
        raise FitError(
            f"{name} is a parameter, so a derived quantity needs another name. "
            f"To tie {name} to other parameters, add an equality."
        )
    try:
        is_valid = formula.parse(name) == Name(name)
    except FormulaError:
        is_valid = False
    if not is_valid:
        raise FitError(
            f"{name!r} can't name a derived quantity. Use letters, digits and _, starting with a "
            "letter, and not the name of a function or constant."
        )


def _require_known_names(
    tree: Node, known_names: Sequence[str], suggested_names: Sequence[str], location: str
) -> None:
    for name in formula.list_names(tree):
        if name not in known_names:
            available = format_list(suggested_names, _MAX_LISTED_NAMES) or "none"
            raise FitError(f"{location}: the model has no parameter {name!r}. It has {available}.")
