"""Name resolution for a model's statements: which are variables, states and responses.

The result depends on the names of the chosen columns. Intermediate variables are inlined.
"""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from lsqstudio.formatting import format_list, format_shortest, truncate_text
from lsqstudio.formula.errors import FormulaError, make_formula_error
from lsqstudio.formula.evaluation import differentiate, evaluate
from lsqstudio.formula.parser import parse_span
from lsqstudio.formula.statements import Statement, StatementKind, split_statements
from lsqstudio.formula.systems import ImplicitEquation, OdeSystem
from lsqstudio.formula.tokenizer import Scope, normalize_name, scan_names
from lsqstudio.formula.tree import Name, Node, get_name_set, reduce_tree, substitute

MAX_STATES = 50
MAX_EXPANDED_NODES = 100_000
"""Each definition can double the size of the inlined expression."""
_MAX_QUOTED_LENGTH = 50
_UNIT_SYMBOL = r"(?:[pnµμumckMG]?(?:m|s|g|l|L|A|V|W|N|J|K|F|H|C|T|Hz|Pa|mol|Ω|Ohm)|min|h|°C?|%)"
UNIT_AFTER_IN = re.compile(
    rf" in ({_UNIT_SYMBOL}(?:\^?[23²³])?(?:/{_UNIT_SYMBOL}(?:\^?[23²³])?)?)$"
)
"""Matches the end of "t in s". The unit must be a known one, unlike in "Change in mass"."""
_UNIT = re.compile(r"(?<=\S)\s*(\(.*\)|\[.*\]|[/,].*)\s*$")


@dataclass(frozen=True)
class ColumnNames:
    """The headers of the chosen columns, which a model's text may refer to."""

    x: tuple[str, ...] = ("x",)
    y: tuple[str, ...] = ("y",)
    """Empty if the columns are unknown, as when a model is only described."""
    first_x: float = field(default=0.0, compare=False)
    """Where a missing initial value is suggested."""
    level_counts: tuple[tuple[int, int], ...] = ()
    """The index of each categorical predictor, with its number of levels."""


UNKNOWN_COLUMNS = ColumnNames(y=())


def to_variable_name(header: str) -> str:
    """Return a column's name in a formula: `Flow rate (L/min)` becomes `Flow_rate`."""
    return re.sub(r"\W+", "_", normalize_name(_UNIT.sub("", UNIT_AFTER_IN.sub("", header)))).strip(
        "_"
    )


@lru_cache(maxsize=64)
def get_program(text: str, columns: ColumnNames) -> "Program":
    return Program(text, columns)


class Program:
    """The statements of `text`. Any method raises `FormulaError` for an invalid model."""

    def __init__(self, text: str, columns: ColumnNames) -> None:
        self.text, self.columns = text, columns
        self.statements = split_statements(text)
        self._y_names = tuple(map(to_variable_name, columns.y))
        self._derivatives = self._index_statements(StatementKind.DERIVATIVE)
        self.states = tuple(
            name + "'" * order
            for name, statement in self._derivatives.items()
            for order in range(statement.order)
        )
        self._equation = self._find_equation()
        self._definitions = self._index_statements(StatementKind.DEFINITION)
        self._names_by_statement = {
            each: {token.text for token in scan_names(text, *each.right)}
            for each in self.statements
        }
        self.variables = self._find_variables()
        """Maps each name that stands for a predictor to the name that trees use for it."""
        # A lone statement's name is only a label, so `a = a*x` has the parameter a.
        defined = self._definitions if len(self.statements) > 1 else {}
        self.scope = Scope(frozenset({*defined, *self.states}), frozenset({"x", *self.variables}))
        self.responses = self._select_responses()
        """The name of each response's state or definition. It is empty for a bare expression."""
        self.substitutions = self._inline_definitions()
        """The tree of each predictor and intermediate variable."""

    @property
    def is_implicit(self) -> bool:
        return self._find_unknown_names() != set()

    @property
    def response_statement(self) -> Statement:
        """The statement of the first response, in a model without differential equations."""
        return self._equation or self._definitions[self.responses[0]]

    def locate(self, name: str) -> tuple[int, int]:
        """Return the span of an intermediate variable's statement."""
        return self._definitions[name].span

    def parse_responses(self) -> tuple[Node, ...]:
        return tuple(
            Name(name) if name in self.states else self._parse(self._definitions[name].right)
            for name in self.responses
        )

    def list_constant_definitions(self) -> dict[str, Node]:
        """Return the intermediate variables that depend on parameters and on nothing else."""
        varying = {"x", *self.variables.values(), *self.states, *self._find_unknown_names()}
        trees = {name: self.substitutions.get(name) for name in self._definitions}
        return {
            name: tree
            for name, tree in trees.items()
            if tree and get_name_set(tree) and get_name_set(tree).isdisjoint(varying)
        }

    def list_display_equations(self) -> list[tuple[str, Node]]:
        """Return the left side and the unexpanded right side of each statement."""
        equations = []
        for statement in self.statements:
            left = statement.target or self.text[slice(*statement.left)] or "y"
            if statement.argument:
                left += f"({self.text[slice(*statement.argument)].strip()})"
            equations.append((left, parse_span(self.text, *statement.right, self.scope)))
        return equations

    def build_implicit_equation(self) -> ImplicitEquation:
        statement, unknown = self.response_statement, Name("y")
        left = self._parse(statement.left) if self._equation else unknown
        renames = dict.fromkeys(self._find_unknown_names(), unknown)
        left, right = (substitute(side, renames) for side in (left, self._parse(statement.right)))
        # In log(y) = ..., the residuals could be meant in y or in log(y).
        use_count: int = reduce_tree(left, lambda node, counts: (node == unknown) + sum(counts))
        if get_name_set(left) == {"y"} and use_count == 1 and "y" not in get_name_set(right):
            message = "Only y can stand to the left of =, so solve for y"
            raise make_formula_error(self.text, *statement.left, message)
        return ImplicitEquation(left, right, self._quote(statement))

    def build_ode_system(self, first_x: float) -> OdeSystem:
        """A missing initial value is suggested at `first_x`."""
        if len(self.states) > MAX_STATES or len(self.columns.x) > 1:
            message = f"Differential equations take one predictor and at most {MAX_STATES} states"
            raise make_formula_error(self.text, *self.statements[0].left, message)
        variable = next(iter(self.variables.values()))
        start, initial_values = self._parse_initial_values(variable, first_x)
        sources = [self._derivatives[state.rstrip("'")] for state in self.states]
        derivatives = tuple(
            Name(f"{state}'") if f"{state}'" in self.states else self._parse(source.right)
            for state, source in zip(self.states, sources, strict=True)
        )
        quotes, outputs = tuple(map(self._quote, sources)), self.parse_responses()
        return OdeSystem(variable, self.states, derivatives, start, initial_values, outputs, quotes)

    def _parse(self, span: tuple[int, int]) -> Node:
        return substitute(parse_span(self.text, *span, self.scope), self.substitutions)

    def _quote(self, statement: Statement) -> str:
        return truncate_text(
            " ".join(self.text[slice(*statement.span)].split()), _MAX_QUOTED_LENGTH
        )

    def _index_statements(self, kind: StatementKind) -> dict[str, Statement]:
        indexed: dict[str, Statement] = {}
        for statement in self.statements:
            if statement.kind != kind or (
                kind == StatementKind.DEFINITION and statement is self._equation
            ):
                continue
            is_state = kind == StatementKind.DEFINITION and statement.name in self.states
            names = {statement.name, *indexed}
            if statement.name in indexed or is_state or {"", "y"} <= names:
                message = f"{statement.name or 'The response'} is defined twice. Remove one of them"
                if is_state:
                    message = (
                        f"{statement.name} has a differential equation, so it can't be defined "
                        f"too. For its initial value, write {statement.name}(0) on the left"
                    )
                raise make_formula_error(self.text, *statement.span, message)
            indexed[statement.name] = statement
        return indexed

    def _find_equation(self) -> Statement | None:
        """Return the statement whose left side is an expression, or is x in terms of y."""
        equations = [
            each
            for each in self.statements
            if each.kind == StatementKind.EQUATION
            or (each.name == "x" and not self.states and self._mentions_y(each.right))
        ]
        for statement in equations:
            is_solvable = len(equations) == 1 >= len(self._y_names) and not self.states
            if not (is_solvable and (self._mentions_y(statement.span) or not self._y_names)):
                message = "To the left of =, write a name such as y, a derivative A', or A(0)"
                raise make_formula_error(self.text, *statement.left, message)
        return equations[0] if equations else None

    def _mentions_y(self, span: tuple[int, int]) -> bool:
        return any(token.text in ("y", *self._y_names) for token in scan_names(self.text, *span))

    def _find_variables(self) -> dict[str, str]:
        used = set().union(*self._names_by_statement.values())
        if self._equation:
            used |= {token.text for token in scan_names(self.text, *self._equation.left)}
        defined = {*self.states, *(self._definitions if len(self.statements) > 1 else ())}
        used -= defined
        headers = [to_variable_name(header) for header in self.columns.x]
        if len(headers) > 1:
            numbered = [f"x{index + 1}" for index in range(len(headers))]
            names = headers if used.isdisjoint(numbered) else numbered
            return {**dict(zip(names, numbered, strict=True)), **{name: name for name in numbered}}
        declared = [each.variable for each in self.statements if each.variable]
        if not self.states:
            names = [name for name in ("x", *declared, *headers) if name in used]
            return dict.fromkeys(names[:1] or ["x"], "x")
        # In a system, x may be a state, and t is the variable unless the text names another.
        fallbacks = [name for name in ("x", *headers, "t") if name in used]
        names = [name for name in (*declared, *fallbacks[:1], *used & {"x"}) if name not in defined]
        default = next(name for name in ("t", "x", "time", "t_") if name not in defined | used)
        return dict.fromkeys(names or [default], (names or [default])[0])

    def _select_responses(self) -> tuple[str, ...]:
        if self._equation:
            return ()
        available = [*self._definitions, *self.states]
        if len(self._y_names) > 1:
            if len(set(self._y_names)) < len(self._y_names):
                message = f"Two of {format_list(self.columns.y)} have one name. Rename a column."
                raise FormulaError(message, (0, len(self.text)))
            for header, name in zip(self.columns.y, self._y_names, strict=True):
                if not name or name not in available:
                    raise self._make_unmatched_column_error(header, name)
            return self._y_names
        candidates = self._list_unused_definitions() or [*self._derivatives]
        for name in ("", *({"y"} & set(self._definitions)), *self._y_names, "y"):
            if name in available:
                return (name,)
        if len(candidates) == 1 or len(self.statements) == 1 or not self._y_names:
            return ((candidates or available or [""])[0],)
        raise self._make_unmatched_column_error(self.columns.y[0], "y")

    def _list_unused_definitions(self) -> list[str]:
        """Return the definitions that vary with x and that no other statement uses."""
        varying = {"x", *self.variables, *self.states}
        for _ in self._definitions:
            varying |= {
                name
                for name, statement in self._definitions.items()
                if not varying.isdisjoint(self._names_by_statement[statement])
            }
        used = {
            name
            for statement, names in self._names_by_statement.items()
            for name in names - {statement.name}
        }
        return [name for name in self._definitions if name in varying and name not in used]

    def _make_unmatched_column_error(self, header: str, name: str) -> FormulaError:
        if len(self.statements) == 1 and not self.states:
            example = "; ".join(f"{each or 'y'} = ..." for each in self._y_names[:3])
            message = (
                f"Several y columns need a line of the model for each, as in {example} To fit "
                "them separately, make each a series, as `lsqstudio batch` does."
            )
            return FormulaError(message, (0, len(self.text)))
        unmatched = [
            each for each in (*self._list_unused_definitions(), *self._derivatives)
            if each and each not in self._y_names
        ]  # fmt: skip
        message = f"No line of the model gives the column {header!r}."
        if not (name.isidentifier() and unmatched):
            advice = f"Add a line {name} = ..." if name.isidentifier() else "Rename the column."
            return FormulaError(f"{message} {advice}", (0, len(self.text)))
        target = max(unmatched, key=lambda each: _compute_similarity(each, header))
        line = f"{name} = {target}"
        message += f" The model has {format_list(unmatched)}. Add a line such as {line}."
        return FormulaError(message, self.statements[-1].span, self._append_statements([line]))

    def _append_statements(self, lines: Sequence[str]) -> str:
        text = self.text.rstrip().removesuffix(";")
        return ("\n" if "\n" in text or "#" in text else "; ").join([text, *lines])

    def _find_unknown_names(self) -> set[str]:
        """Return the names of the response that the expressions use, making the model implicit."""
        if self.states or len(self._y_names) > 1:
            return set()
        used = set().union(*self._names_by_statement.values())
        if self._equation:
            used |= {token.text for token in scan_names(self.text, *self._equation.left)}
            return {"y"} if "y" in used else {*self._y_names} or {"y"}
        label = self.responses[0]
        if len(self.statements) == 1 and label in used - {"y"} and self._is_label_a_factor(label):
            label = "y"
        return used & {label, *({"y"} - set(self._definitions))} - {"x"}

    def _is_label_a_factor(self, label: str) -> bool:
        """In `A = A*exp(-x) + c`, the second A is an amplitude and not the response."""
        tree = parse_span(self.text, *self.statements[0].right)
        return label not in get_name_set(differentiate(tree, label))

    def _inline_definitions(self) -> dict[str, Node]:
        # The only response may hold library models, and is parsed by the caller.
        is_single = not self.states and len(self.responses) == 1
        definitions = {
            name: statement
            for name, statement in self._definitions.items()
            if not (is_single and name == self.responses[0])
        }
        graph = {
            name: sorted(self._names_by_statement[statement] & definitions.keys())
            for name, statement in definitions.items()
        }
        try:
            order = list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            message = (
                f"{self._quote(definitions[cycle[0]])} is circular: {' needs '.join(cycle)}. "
                "Define one of them without the others, or remove its line to fit it"
            )
            raise make_formula_error(self.text, *definitions[cycle[0]].span, message) from None
        trees: dict[str, Node] = {name: Name(target) for name, target in self.variables.items()}
        for name in order:
            span = definitions[name].right
            trees[name] = substitute(parse_span(self.text, *span, self.scope), trees)
            if reduce_tree(trees[name], lambda _, sizes: 1 + sum(sizes)) > MAX_EXPANDED_NODES:
                message = f"Written out, {name} has more than {MAX_EXPANDED_NODES:,} operations"
                raise make_formula_error(self.text, *span, message)
        return trees

    def _parse_initial_values(
        self, variable: str, first_x: float
    ) -> tuple[float, tuple[Node, ...]]:
        statements = dict(self._iter_initial_statements())
        starts = {name: self._parse_start(statement) for name, statement in statements.items()}
        start = next(iter(starts.values()), first_x)
        position = format_shortest(start)
        for name, statement in statements.items():
            if starts[name] != start:
                message = f"All initial values must be at one x, and the first is at {position}"
                raise make_formula_error(self.text, *(statement.argument or (0, 0)), message)
        if missing := [state for state in self.states if state not in statements]:
            lines = [
                f"{state}({position}) = {self._name_initial_value(state)}" for state in missing
            ]
            source = self._derivatives[missing[0].rstrip("'")]
            message = (
                f"{self._quote(source)} needs an initial value. Add {'; '.join(lines)} to fit it, "
                "or give a number."
            )
            raise FormulaError(message, source.left, self._append_statements(lines))
        trees = {name: self._parse(statement.right) for name, statement in statements.items()}
        for name, tree in trees.items():
            if used := get_name_set(tree).intersection(self.states):
                message = f"An initial value can use parameters, but not the state {min(used)}"
                raise make_formula_error(self.text, *statements[name].right, message)
        return start, tuple(substitute(trees[state], {variable: start}) for state in self.states)

    def _iter_initial_statements(self) -> Iterator[tuple[str, Statement]]:
        remaining = set(self.states)
        for statement in self.statements:
            if statement.kind != StatementKind.INITIAL_VALUE:
                continue
            if (name := statement.target) not in remaining:
                reason = "two initial values" if name in self.states else f"no equation for {name}'"
                message = f"{name} has {reason}"
                raise make_formula_error(self.text, *statement.span, message)
            remaining.remove(name)
            yield name, statement

    def _parse_start(self, statement: Statement) -> float:
        assert statement.argument
        if get_name_set(tree := self._parse(statement.argument)):
            message = "The x of an initial value must be a number"
            raise make_formula_error(self.text, *statement.argument, message)
        return float(evaluate(tree, {}))

    def _name_initial_value(self, state: str) -> str:
        name = state.replace("'", "_rate")
        name += "_0" if name[-1].isdigit() or "'" in state else "0"
        return f"{name}_" if name in self.scope.defined_names else name


def _compute_similarity(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first.lower(), second.lower()).ratio()
