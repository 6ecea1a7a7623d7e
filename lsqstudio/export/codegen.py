"""Code generation: a fitted curve as a function in any `Language`.

A curve whose formula the language can express becomes a `CurveRoutine`, with its polynomials in
Horner form. Any other becomes a `LookupTable` for linear interpolation, on a grid refined by
adaptive bisection.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from string import Template
from typing import Any, NamedTuple

import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.equation import build_evaluable_tree
from lsqstudio.analysis.result import FitResult
from lsqstudio.export.context import ExportContext
from lsqstudio.export.descriptions import describe_fit, format_comment
from lsqstudio.export.languages import (
    Language,
    make_identifiers,
)
from lsqstudio.export.options import ExportOptions
from lsqstudio.formatting import format_count, format_list, round_significant
from lsqstudio.formula import FUNCTIONS, Call, Name, Node, Number
from lsqstudio.progress import checkpoint
from lsqstudio.solver.problem import build_centered_x
from lsqstudio.tables.writer import deduplicate_names
from lsqstudio.typing import Floats

_LINE_WIDTH = 92
_EXPRESSION_WIDTH = _LINE_WIDTH - 12
"""Leaves space for the indentation and the return keyword."""

_INITIAL_TABLE_POINTS, _MAX_TABLE_POINTS = 129, 2000
_MAX_BISECTIONS = 12
_TABLE_TOLERANCE = 1e-4
"""The target interpolation error, as a fraction of the range of the curve."""
_MAX_TEST_POINTS = 20_000
"""Limits the data points at which an approximation is compared with the curve."""

_SignedTerms = list[tuple[int, Node]]


@dataclass(frozen=True)
class CurveRoutine:
    """A curve's formula as the body of a function: local assignments and a return value."""

    variables: tuple[str, ...]
    locals: dict[str, Node]
    """The parameters' values, and the centered x if the curve has a center."""
    value: Node

    @classmethod
    def from_context(
        cls, context: ExportContext, is_normalized: bool = False
    ) -> "CurveRoutine | None":
        """Return None for a curve that has no formula. See `Curve.build_nested_tree`."""
        curve, variables = context.result.solution.curve, context.predictor_names
        nested_tree = curve.build_nested_tree(is_normalized)
        if (tree := nested_tree or build_evaluable_tree(context.result.solution)) is None:
            return None
        used_names = formula.get_name_set(tree)
        if used_names.isdisjoint(variables):
            tree += 0 * Name(variables[0])  # Broadcasts a constant to the shape of x.
        assignments: dict[str, Node] = {
            name: Number(value) for name, value in curve.params.items() if name in used_names
        }
        if nested_tree:
            shifted = _find_shifted_variables(tree)
            tree = formula.replace_subtrees(
                tree, {node: Name(name) for name, node in shifted.items()}
            )
            return cls(variables, assignments | shifted, tree)
        centered_x = build_centered_x(curve.center)
        centered_name = deduplicate_names([*assignments, "t"])[-1]
        if curve.center and centered_x in formula.walk(tree):
            assignments[centered_name] = centered_x
            tree = formula.replace_subtrees(tree, {centered_x: Name(centered_name)})
        return cls(variables, assignments, _to_horner_form(tree, (*variables, centered_name)))

    @property
    def expression(self) -> Node:
        """`value` with every local inlined."""
        return formula.substitute(self.value, self.locals)

    def evaluate(self, x: Floats, dtype: type) -> Floats:
        """Emulate the generated code, in the arithmetic of `dtype`."""
        return self.evaluate_with_rounding(x, dtype)

    def evaluate_with_rounding(self, x: Floats, round_value: Callable[[Any], Any]) -> Floats:
        """Emulate another arithmetic by passing every intermediate value through `round_value`."""
        columns = dict(zip(self.variables, np.atleast_2d(x.T), strict=True))

        def evaluate_node(node: Node, args: list[Any]) -> Any:
            if isinstance(node, Call):
                return round_value(FUNCTIONS[node.function].compute(*args))
            if isinstance(node, Name):
                return round_value(columns[node.name])
            assert isinstance(node, Number)
            return round_value(node.value)

        with np.errstate(all="ignore"):
            return np.asarray(formula.reduce_tree(self.expression, evaluate_node), float)


def _find_shifted_variables(tree: Node) -> dict[str, Node]:
    """Name t1, t2, ... each predictor of a surface that is centered or scaled."""
    shifted: dict[str, Node] = {}
    for node in formula.walk(tree):
        match node:
            case Call(
                "+" | "-" | "/", (Name(name) | Call("+" | "-", (Name(name), Number())), Number())
            ):
                shifted[name.replace("x", "t")] = node  # The outermost comes last.
    # The difference inside the indicator of a level is not a shift.
    compared = {
        node.args[0]
        for node in formula.walk(tree)
        if isinstance(node, Call) and node.function == "=="
    }
    return {
        name: node for name, node in shifted.items() if Name(name.replace("t", "x")) not in compared
    }


class _Monomial(NamedTuple):
    term_index: int
    coefficient: Node
    power: float


def _to_horner_form(root: Node, variables: Collection[str]) -> Node:
    """Rewrite each a*u + b*u^2 + ... within a sum as u*(a + u*(b + ...))."""
    rewritten: dict[Node, Node] = {}
    for node in formula.walk(root):
        if not isinstance(node, Call):
            rewritten[node] = node
        elif len(terms := formula.split_terms(node)) > 1:
            terms = [(sign, rewritten[term]) for sign, term in terms]
            rewritten[node] = formula.sum_terms(_combine_monomials(terms, variables))
        else:
            rewritten[node] = Call(node.function, tuple(rewritten[arg] for arg in node.args))
    return rewritten[root]


def _combine_monomials(terms: _SignedTerms, variables: Collection[str]) -> _SignedTerms:
    """Replace each complete sequence of powers 1, 2, ..., n of one base with one nested term."""
    terms_by_index = dict(enumerate(terms))
    for base, monomials in _group_monomials(terms, variables).items():
        monomials.sort(key=lambda monomial: monomial.power)
        powers = [monomial.power for monomial in monomials]
        if len(powers) > 1 and powers == [*range(1, len(powers) + 1)]:
            indices = [monomial.term_index for monomial in monomials]
            for index in indices:
                del terms_by_index[index]
            terms_by_index[min(indices)] = 1, _build_horner_product(base, monomials)
    return [terms_by_index[index] for index in sorted(terms_by_index)]


def _group_monomials(
    terms: _SignedTerms, variables: Collection[str]
) -> dict[Node, list[_Monomial]]:
    """Group by base the added terms that are a constant times a power."""
    groups: dict[Node, list[_Monomial]] = {}
    for index, (sign, term) in enumerate(terms):
        match term:
            case Call("*", (coefficient, Call("^", (base, Number(power))))):
                pass
            case Call("*", (coefficient, base)):
                power = 1
            case _:
                continue
        if sign > 0 and formula.get_name_set(coefficient).isdisjoint(variables):
            groups.setdefault(base, []).append(_Monomial(index, coefficient, power))
    return groups


def _build_horner_product(base: Node, monomials: list[_Monomial]) -> Node:
    inner = monomials[-1].coefficient
    for monomial in reversed(monomials[:-1]):
        inner = monomial.coefficient + base * inner
    return base * inner


class LookupTable(NamedTuple):
    """Samples of a curve, with sentences that give the reason for them and their accuracy."""

    x: Floats
    y: Floats
    remarks: list[str]

    def evaluate(self, x: Floats, dtype: type) -> Floats:
        """Emulate the generated code in `dtype`. With several predictors, `x` must be `self.x`."""
        x = x.astype(dtype)
        xs: Floats = self.x.astype(dtype)
        ys: Floats = self.y.astype(dtype)
        if x.ndim > 1:
            return ys.astype(float)
        low = (np.searchsorted(xs, x, "right") - 1).clip(0, len(xs) - 2)
        with np.errstate(all="ignore"):
            change = (ys[low + 1] - ys[low]) * (x - xs[low]) / (xs[low + 1] - xs[low])
        return (ys[low] + change).astype(float)


def build_lookup_table(
    context: ExportContext, language_title: str, unsupported: list[str]
) -> LookupTable:
    """Sample a curve that has no formula, or one that needs the `unsupported` functions."""
    result = context.result
    reason = "This curve has no formula"
    if unsupported:
        reason = f"{language_title} has no {format_list(unsupported)}"
    if result.data.predictor_count > 1:
        x = subsample_rows(result.data.x, _MAX_TABLE_POINTS)
        content = f"its values at {format_count(len(x), 'row')} of the data"
        return LookupTable(x, result.predict(x), [f"{reason}, so this is a table of {content}."])
    x = _build_adaptive_grid(result)
    y = result.predict(x)
    test_x = (x[:-1, None] + np.outer(np.diff(x), [0.2, 0.5, 0.8])).ravel()
    error = _describe_max_error(np.interp(test_x, x, y), result.predict(test_x))
    remarks = [
        f"{reason}, so this is a table of {format_count(len(x), 'point')} over the range fitted.",
        f"Straight lines between them miss the curve by up to {error}.",
    ]
    return LookupTable(x, y, remarks)


def _build_adaptive_grid(result: FitResult) -> Floats:
    """Bisect the intervals of a uniform grid in which the interpolation error is too large."""
    low, high = result.data.x_range
    x = np.linspace(low, high if high > low else low + (abs(low) or 1), _INITIAL_TABLE_POINTS)
    x = np.unique(x[np.isfinite(result.predict(x))])
    # Test at the data too, since a narrow peak could fall between the midpoints.
    data_x = subsample_rows(result.data.x, _MAX_TEST_POINTS)
    data_y = result.predict(data_x)
    tolerance = _TABLE_TOLERANCE * np.ptp(data_y) + 1e-14 * abs(data_y).max()
    for _ in range(_MAX_BISECTIONS):
        checkpoint()
        midpoints = (x[:-1] + x[1:]) / 2
        test_x, test_y = np.r_[midpoints, data_x], np.r_[result.predict(midpoints), data_y]
        inaccurate_x = test_x[abs(np.interp(test_x, x, result.predict(x)) - test_y) > tolerance]
        intervals = np.unique(np.searchsorted(x, inaccurate_x).clip(1, len(midpoints)) - 1)
        if not 0 < len(intervals) <= _MAX_TABLE_POINTS - len(x):
            break
        x = np.union1d(x, midpoints[intervals])
    return x


def subsample_rows(x: Floats, max_count: int) -> Floats:
    """Return every k-th row of `x`, for the smallest k that gives at most `max_count`."""
    return x[:: math.ceil(len(x) / max_count)]


def _describe_max_error(approximate: Floats, exact: Floats) -> str:
    """Format the largest absolute difference, such as "0.0031 (0.012% of its range)"."""
    is_defined = np.isfinite(exact)
    differences = abs(approximate[is_defined] - exact[is_defined])
    error = np.nan_to_num(differences, nan=np.inf, posinf=np.inf).max()
    if not (y_range := np.ptp(exact[is_defined])):
        return f"{error:.2g}"
    return f"{error:.2g} ({round_significant(100 * error / y_range, 2):g}% of its range)"


def assemble_program(
    language: Language,
    context: ExportContext,
    code: str,
    functions: Sequence[str],
    remarks: Sequence[str] = (),
) -> str:
    """Surround `code` with a comment on the fit, and with what its `functions` depend on."""
    dependencies = [language.dependencies.get(name, "") for name in functions]
    declarations = [language.preamble]
    if language.has_trailing_dependencies:
        code = "\n\n".join([code, *dict.fromkeys(filter(None, dependencies))])
    else:
        declarations += dependencies
    # User text must follow the preamble: Python reads an encoding from the first two lines.
    preamble = "\n".join(dict.fromkeys(filter(None, declarations)))
    comment = format_comment(language.comment_prefix, [*describe_fit(context), *remarks])
    return "\n\n".join(filter(None, [preamble, f"{comment}\n{code}"])) + "\n"


def format_function(language: Language, routine: CurveRoutine, function_name: str) -> str:
    identifiers = _assign_identifiers(language, routine, function_name)
    dialect = replace(language.dialect, format_name=identifiers.__getitem__)
    arguments = [fill_template(language.argument, name=name) for name in routine.variables]
    statements = [fill_template(language.conversion, name=name) for name in routine.variables]
    statements += [
        fill_template(language.assignment, name=identifiers[name], value=dialect.write(value))
        for name, value in routine.locals.items()
    ]
    lines = _wrap_fragments(_split_expression(dialect.write(routine.value)), _EXPRESSION_WIDTH)
    return fill_template(
        language.function,
        function=function_name,
        arguments=", ".join(arguments),
        locals="\n".join(language.indent + statement for statement in statements if statement),
        value=f"{language.continuation}\n{language.indent * 2}".join(lines),
    )


def _assign_identifiers(
    language: Language, routine: CurveRoutine, function_name: str
) -> dict[str, str]:
    """Name the locals so that none shadows a keyword, or a function that the expression calls."""
    code_without_names = replace(language.dialect, format_name=lambda _: "0").write(routine.value)
    called_names = re.findall(r"(?<![\w.])[A-Za-z]\w*", code_without_names)
    reserved = {function_name, *routine.variables, *called_names}
    identifiers = make_identifiers(
        routine.locals, lambda name: name in reserved or re.fullmatch(language.keywords, name)
    )
    return identifiers | {name: name for name in routine.variables}


def format_lookup_function(
    language: Language, context: ExportContext, table: LookupTable, function_name: str
) -> str:
    """Write the table's arrays and, for a single predictor, a function that interpolates them."""
    # The arrays are global, so those of differently named functions must not collide.
    prefix = "" if function_name == ExportOptions().function_name else f"{function_name}_"
    names = [f"{prefix}{name}s" for name in (*context.predictor_names, "y")]
    columns = [*np.atleast_2d(table.x.T), table.y]
    arrays = "\n".join(
        fill_template(language.array, name=name, values=_format_array_values(language, values))
        for name, values in zip(names, columns, strict=True)
    )
    if len(names) > 2:
        return arrays
    xs, ys = names
    return fill_template(language.lookup, arrays=arrays, function=function_name, xs=xs, ys=ys)


def _format_array_values(language: Language, values: Floats) -> str:
    literals = ", ".join(language.dialect.write(Number(value)) for value in values.tolist())
    lines = _wrap_fragments(literals.split(), _LINE_WIDTH)
    return "\n".join(language.indent + line + language.array_continuation for line in lines)


def _split_expression(expression: str) -> list[str]:
    """Split at allowed line breaks: after each top-level term, and inside overlong terms."""
    fragments: list[str] = []
    term_parts: list[str] = []
    for part in re.split(r"(?<= [-+]) ", expression):
        term_parts.append(part)
        term = " ".join(term_parts)
        if term.count("(") == term.count(")"):
            fragments += [term] if len(term) < _EXPRESSION_WIDTH else term_parts
            term_parts = []
    return fragments


def _wrap_fragments(fragments: Iterable[str], width: int) -> list[str]:
    """Join `fragments` with spaces into lines of at most `width`, never breaking inside one."""
    lines: list[str] = []
    for fragment in fragments:
        if lines and len(lines[-1]) + len(fragment) < width:
            lines[-1] += f" {fragment}"
        else:
            lines.append(fragment)
    return lines


def fill_template(template: str, **fields: str) -> str:
    return Template(template).substitute(fields)
