"""Infers the unit of each parameter from the units of x and y, by dimensional analysis.

The dimension of an expression is a vector of exponents, linear in those of the parameters. Sums,
comparisons and the arguments of functions give linear equations, and a parameter has a unit only if
they determine it. An exponent that is itself a parameter takes two arbitrary values in turn, and a
unit that differs between them is not reported.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, reduce
from operator import add

import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.unit_text import format_unit_product, split_unit
from lsqstudio.formatting import typeset_powers
from lsqstudio.formula import Call, Name, Node, Number, call
from lsqstudio.formula.systems import OdeSystem
from lsqstudio.solver import Solution
from lsqstudio.solver.data import get_predictor_names
from lsqstudio.solver.derived import split_derived_label
from lsqstudio.typing import Floats

MAX_PARAMETERS = 200
_MAX_PURE_NUMBER = 10
"""Other literals than small multiples of 1/4, such as 8.314 or 60, may have a hidden unit."""
_MAX_DENOMINATOR = 6
_TOLERANCE = 1e-7
_SAME_DIMENSION = {"+", "-", "neg", "abs", "min", "max", "mod"}
_RATIO_OF_LIKE = {"<", "<=", ">", ">=", "==", "!=", "atan2"}
_ROOTS = {"sqrt": 1 / 2, "cbrt": 1 / 3}

Exponents = tuple[Fraction, ...]
"""The power of each predictor's unit, and then of the response's."""


def infer_units(
    solution: Solution, x_names: Sequence[str] = (), y_name: str = ""
) -> dict[str, str]:
    """Return the unit of each parameter and derived quantity that has a known one.

    The names, such as "Time (s)", default to those of the data's columns. A unit that the user
    gave a derived quantity takes precedence.
    """
    labels = map(split_derived_label, solution.problem.options.derived)
    given_units = {name: typeset_powers(unit) for name, unit in labels if unit}
    return _infer_from_columns(solution, x_names, y_name) | given_units


def _infer_from_columns(solution: Solution, x_names: Sequence[str], y_name: str) -> dict[str, str]:
    curve, data = solution.curve, solution.problem.data
    y_units = [split_unit(name)[1] for name in data.response_names or [y_name or data.y_name]]
    x_names = (x_names or data.x_names)[: len(data.column_names.x)]  # Without a response index.
    units = [*(split_unit(name)[1] for name in x_names), y_units[0]]
    if not any(units) or len(curve.names) > MAX_PARAMETERS:
        return {}
    derived = tuple(solution.parameter_map.derived.items())
    system = solution.problem.model.ode_system
    if system and len(system.outputs) == len(y_units):  # Not the view of one response of several.
        outputs = [
            tree for tree, unit in zip(system.outputs, y_units, strict=True) if unit == y_units[0]
        ]
        trees = reduce(add, outputs), *_list_state_conditions(system)
        dimensions = _infer_dimensions(
            trees, (*curve.names, *system.states), (system.variable,), derived
        )
        dimensions = {name: each for name, each in dimensions.items() if name not in system.states}
    elif (tree := curve.build_tree()) is None or data.response_names:
        return {}
    else:
        dimensions = _infer_dimensions(
            (tree,), tuple(curve.names), get_predictor_names(data.x), derived
        )
    texts = {
        name: format_unit_product(reversed(list(zip(units, exponents, strict=True))))
        for name, exponents in dimensions.items()
        if all(unit or not exponent for unit, exponent in zip(units, exponents, strict=True))
    }
    return {name: text for name, text in texts.items() if text}


def _list_state_conditions(system: OdeSystem) -> list[Node]:
    """Return sums whose terms have one dimension. A number as an initial value may have any."""
    states, variable = list(map(Name, system.states)), Name(system.variable)
    rates = (call("*", tree, variable) for tree in system.derivatives)
    pairs = [*zip(states, rates, strict=True), *zip(states, system.initial_values, strict=True)]
    return [
        call("+", state, tree)
        for state, tree in pairs
        if formula.get_name_set(tree) - {system.variable}
    ]


@lru_cache(maxsize=16)
def _infer_dimensions(
    trees: tuple[Node, ...],
    parameters: tuple[str, ...],
    predictors: tuple[str, ...],
    derived: tuple[tuple[str, Node], ...],
) -> dict[str, Exponents]:
    targets = {name: Name(name) for name in parameters} | dict(derived)
    first, second = (
        _DimensionSystem(parameters, predictors, seed).solve(trees, targets) for seed in (0, 1)
    )
    dimensions = {}
    for name in filter(second.__contains__, first):
        exponents = [Fraction(value).limit_denominator(_MAX_DENOMINATOR) for value in first[name]]
        if np.allclose([first[name], second[name]], np.array(exponents, float), atol=_TOLERANCE):
            dimensions[name] = tuple(exponents)
    return dimensions


class _DimensionSystem:
    """A dimension is a sparse linear form. Its keys are the base units, and then the unknowns."""

    def __init__(self, parameters: Sequence[str], predictors: Sequence[str], seed: int) -> None:
        self._predictors, self._base_count = predictors, len(predictors) + 1
        self._indices = {name: index for index, name in enumerate([*predictors, "", *parameters])}
        self._size = len(self._indices)
        self._equations: list[dict[int, float]] = []
        generic_values = np.random.default_rng(seed).uniform(1.1, 1.9, len(parameters))
        self._generic_values = dict(zip(parameters, generic_values, strict=True))

    def solve(self, trees: Sequence[Node], targets: Mapping[str, Node]) -> dict[str, Floats]:
        """Return the exponents of the `targets` that `trees` determine. The first is y."""
        response, *_ = (formula.reduce_tree(tree, self._compute_dimension) for tree in trees)
        self._add_equation(response, {self._indices[""]: 1.0})
        model_equations, forms = self._equations, {}
        conditions: dict[str, list[dict[int, float]]] = {}
        for name, target in targets.items():
            self._equations = conditions[name] = []
            forms[name] = formula.reduce_tree(target, self._compute_dimension)
        base, matrix = np.hsplit(self._to_matrix(model_equations), [self._base_count])
        inverse = np.linalg.pinv(matrix, rcond=1e-10)
        solution, projection = -inverse @ base, inverse @ matrix
        if np.abs(matrix @ solution + base).max() > _TOLERANCE:
            return {}
        exponents = {}
        for name, form in forms.items():
            known, unknown = np.hsplit(self._to_matrix([form, *conditions[name]]), [base.shape[1]])
            values = known + unknown @ solution
            is_determined = np.allclose(unknown[0] @ projection, unknown[0], atol=_TOLERANCE)
            if is_determined and np.allclose(values[1:], 0, atol=_TOLERANCE):
                exponents[name] = values[0]
        return exponents

    def _to_matrix(self, forms: Sequence[dict[int, float]]) -> Floats:
        matrix = np.zeros((len(forms), self._size))
        for row, form in zip(matrix, forms, strict=True):
            row[list(form)] = list(form.values())
        return matrix

    def _compute_dimension(self, node: Node, forms: list[dict[int, float]]) -> dict[int, float]:
        if isinstance(node, Name):
            return (
                {self._indices[node.name]: 1.0}
                if node.name in self._indices
                else self._create_unknown()
            )
        if not isinstance(node, Call):
            return {} if _is_pure_number(node) else self._create_unknown()
        function = node.function
        if function in ("*", "/"):
            return _add_forms(forms[0], forms[1], 1 if function == "*" else -1)
        if function in _ROOTS:
            return _add_forms({}, forms[0], _ROOTS[function])
        if function == "^" and formula.get_name_set(node.args[1]).isdisjoint(self._predictors):
            self._require_dimensionless(forms[1])
            power = float(formula.evaluate(node.args[1], self._generic_values))
            return _add_forms({}, forms[0], power) if np.isfinite(power) else self._create_unknown()
        if function == "where":
            return self._unify_operands(node.args[1:], forms[1:])
        if function in _SAME_DIMENSION | _RATIO_OF_LIKE:
            form = self._unify_operands(node.args, forms)
            return form if function in _SAME_DIMENSION else {}
        if function == "voigt_profile":  # A density in its first argument.
            return _add_forms({}, self._unify_operands(node.args, forms), -1)
        for form in [] if function == "sign" else forms:
            self._require_dimensionless(form)
        return {}

    def _unify_operands(
        self, args: Sequence[Node], forms: list[dict[int, float]]
    ) -> dict[int, float]:
        """Zero has any unit, and so has a literal beside a predictor, as in x - 2."""
        has_predictor = any(isinstance(arg, Name) and arg.name in self._predictors for arg in args)
        forms = [
            form
            for arg, form in zip(args, forms, strict=True)
            if not (isinstance(arg, Number) and (has_predictor or arg.value == 0))
        ] or [self._create_unknown()]
        for form in forms[1:]:
            self._add_equation(forms[0], form)
        return forms[0]

    def _require_dimensionless(self, form: dict[int, float]) -> None:
        """A bare log(x) is understood to be of x divided by its unit."""
        if any(index >= self._base_count for index in form):
            self._add_equation(form, {})

    def _add_equation(self, first: dict[int, float], second: dict[int, float]) -> None:
        self._equations.append(_add_forms(first, second, -1))

    def _create_unknown(self) -> dict[int, float]:
        self._size += 1
        return {self._size - 1: 1.0}


def _is_pure_number(node: Node) -> bool:
    return (
        isinstance(node, Number) and abs(node.value) <= _MAX_PURE_NUMBER and not node.value % 0.25
    )


def _add_forms(
    first: dict[int, float], second: dict[int, float], factor: float
) -> dict[int, float]:
    return first | {index: first.get(index, 0) + factor * value for index, value in second.items()}
