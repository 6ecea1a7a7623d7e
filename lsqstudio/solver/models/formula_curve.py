"""A model's text parsed into the terms of a sum, and the curve that binds them to values."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import numpy as np

from lsqstudio import formula
from lsqstudio.caching import cached_property
from lsqstudio.formula import FormulaError, Name, Node, make_formula_error
from lsqstudio.formula.parser import MAX_PARAMETERS, parse_span
from lsqstudio.formula.program import UNKNOWN_COLUMNS, ColumnNames, Program, get_program
from lsqstudio.solver.data import get_predictor_columns
from lsqstudio.solver.model_function import ModelFunction, Predictors
from lsqstudio.solver.models.library import BASELINE_MODELS, LIBRARY, NamedModel
from lsqstudio.solver.problem import Curve, build_centered_x
from lsqstudio.solver.row_blocks import map_row_blocks
from lsqstudio.typing import Floats

MAX_MODEL_ORDER = 30
PREDICTOR_PATTERN = re.compile(r"x([1-9][0-9]*)?")

_NAMED_MODELS = LIBRARY | BASELINE_MODELS
_MODEL_NAME_PATTERN = "|".join(
    name.replace("_", "[-_ ]") for name in sorted(_NAMED_MODELS, key=len, reverse=True)
)
_NAMED_TERM_PATTERN = re.compile(
    rf"(?<![\w.])(?P<name>{_MODEL_NAME_PATTERN})"
    r"(?:\s*\(\s*(?:segments\s*=\s*)?(?P<orders>\d*\.?\d+(?:\s*,\s*\d+)*)\s*\))?"
    r"(?=\s*(?:[-+−–#]|$))",
    re.IGNORECASE,
)
_TERM_PREFIX_PATTERN = re.compile(r"(^|[^-+−–*/^×·÷\s]\s*[-+−–])\s*$")
"""Matches text after which a new term of the sum begins."""
_COMMON_PREDICTOR_NAMES = ("X", "t", "T", "z", "r", "q", "V", "v", "S", "time", "xdata")


@dataclass(frozen=True)
class ModelTerm:
    """One term of a model's outermost sum."""

    sign: int
    original_tree: Node
    """The term before its parameters are renamed."""
    model: NamedModel | None = None
    suffix: str = ""
    conflicting_names: frozenset[str] = frozenset()
    """The names that also occur in another term, and therefore take `suffix`."""

    @cached_property
    def tree(self) -> Node:
        return self.rename_parameters(self.original_tree)

    @property
    def label(self) -> str:
        if self.model is None:
            return formula.to_display_text(self.original_tree)
        return self.model.name + self.suffix

    @property
    def is_peak(self) -> bool:
        return self.model is not None and self.model.is_peak

    def get_parameter_name(self, name: str) -> str:
        """Return the name in the sum of a parameter of `original_tree`."""
        return name + self.suffix if name in self.conflicting_names else name

    def scale_to_range(self, low: float, high: float) -> "ModelTerm":
        """Place a spline's knots between these values of x. Other terms are unchanged."""
        if not (self.model and self.model.is_scaled_to_data):
            return self
        scaled_x = build_centered_x((low + high) / 2) / ((high - low) / 2 or 1.0)
        return replace(self, original_tree=formula.substitute(self.original_tree, {"x": scaled_x}))

    def rename_parameters(self, node: Node) -> Node:
        renamed = {name: Name(name + self.suffix) for name in self.conflicting_names}
        return formula.substitute(node, renamed)


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaCurve(Curve):
    terms: tuple[ModelTerm, ...]
    function: ModelFunction
    """The model, with every parameter free."""
    defined_quantities: Mapping[str, Node] = field(default_factory=dict)
    """The intermediate variables that depend only on parameters."""

    def predict(self, x: Floats, theta: Floats | None = None) -> Floats:
        return self._evaluate_in_blocks(self.function.evaluate, x, theta)

    def compute_jacobian(self, x: Floats, theta: Floats | None = None) -> Floats:
        theta = self.theta if theta is None else theta
        out = np.empty((len(self.names) + 1, len(x)))

        def fill_block(rows: slice) -> None:
            predictors = get_predictor_columns(x[rows], self.center)
            self.function.fill_jacobian(out[:, rows], theta, predictors)

        map_row_blocks(fill_block, len(x), len(out), self.function.is_thread_safe)
        return out[:-1].T

    def compute_slope(self, x: Floats, step: float | Floats, theta: Floats | None = None) -> Floats:
        if self.function.tree is None:
            return super().compute_slope(x, step, theta)
        tree = formula.stabilize(self.function.tree, frozenset("x"))
        return self._evaluate_tree(formula.differentiate(tree, "x"), x, theta)

    def build_tree(self) -> Node | None:
        if self.function.tree is None or not self.center:
            return self.function.tree
        return formula.substitute(self.function.tree, {"x": build_centered_x(self.center)})

    def get_derived_quantities(self) -> dict[str, Node]:
        return {**_build_derived_quantities(self.terms), **self.defined_quantities}

    def evaluate_components(self, x: Floats) -> dict[str, Floats]:
        if len(self.terms) == 1 or not any(term.model for term in self.terms):
            return {}
        predictors = frozenset(get_predictor_columns(x))
        return {
            term.label: term.sign * self._evaluate_tree(formula.stabilize(term.tree, predictors), x)
            for term in self.terms
        }

    def _evaluate_tree(self, tree: Node, x: Floats, theta: Floats | None = None) -> Floats:
        return self._evaluate_in_blocks(partial(self.function.evaluate_node, tree), x, theta)

    def _evaluate_in_blocks(
        self, evaluate: Callable[[Floats, Predictors], Floats], x: Floats, theta: Floats | None
    ) -> Floats:
        theta = self.theta if theta is None else theta
        y = np.empty(len(x))

        def fill_block(rows: slice) -> None:
            y[rows] = evaluate(theta, get_predictor_columns(x[rows], self.center))

        map_row_blocks(fill_block, len(x), 1, self.function.is_thread_safe)
        return y


def name_term_quantities(terms: Sequence[ModelTerm]) -> list[dict[str, str]]:
    """For each term, map its parameters and derived quantities to their names in the sum.

    A derived quantity whose name is not unique takes its term's label as a prefix.
    """
    names = [
        {
            name: term.get_parameter_name(name)
            for name in formula.list_names(term.original_tree)
            if name != "x"
        }
        for term in terms
    ]
    derived = [term.model.derived if term.model else {} for term in terms]
    counts = Counter({name for mapping in names for name in mapping.values()})
    counts.update(name + t.suffix for t, each in zip(terms, derived, strict=True) for name in each)
    for term, mapping, quantities in zip(terms, names, derived, strict=True):
        for name in quantities:
            numbered = name + term.suffix
            mapping[name] = numbered if counts[numbered] == 1 else f"{term.label}_{numbered}"
    return names


@lru_cache(maxsize=64)
def _build_derived_quantities(terms: tuple[ModelTerm, ...]) -> dict[str, Node]:
    return {
        names[name]: term.rename_parameters(formula.parse(text))
        for term, names in zip(terms, name_term_quantities(terms), strict=True)
        for name, text in (term.model.derived.items() if term.model else ())
    }


def sum_terms(terms: tuple[ModelTerm, ...]) -> Node:
    """Return one flat sum, which prints without parentheses around `intercept + slope*x`."""
    summands = [
        (sign * term.sign, node) for term in terms for sign, node in formula.split_terms(term.tree)
    ]
    return formula.sum_terms(summands)


@lru_cache(maxsize=64)
def parse_terms(text: str, columns: ColumnNames = UNKNOWN_COLUMNS) -> tuple[ModelTerm, ...]:
    """Parse the response as a sum of expressions and library models, or raise `FormulaError`."""
    program = get_program(text, columns)
    matches = _iter_named_terms(program)
    # Each library model is masked by a name of equal length, which preserves the spans of errors.
    placeholders = {
        f"ǂ{index}".ljust(len(match[0]), "_"): match for index, match in enumerate(matches)
    }
    masked_text = text
    for name, match in placeholders.items():
        masked_text = masked_text[: match.start()] + name + masked_text[match.end() :]
    try:
        tree = parse_span(masked_text, *program.response_statement.right, program.scope)
    except FormulaError as error:
        raise _restore_error_text(error, placeholders) from None
    models: dict[Node, NamedModel] = {
        Name(name): _resolve_model(text, match) for name, match in placeholders.items()
    }
    terms = _assign_suffixes(
        [
            ModelTerm(sign, models[node].tree if node in models else node, models.get(node))
            for sign, node in formula.split_terms(formula.substitute(tree, program.substitutions))
        ]
    )
    _validate_names(text, formula.list_names(sum_terms(terms)), needs_predictor=bool(columns.y))
    return terms


def locate_peak_terms(text: str) -> list[tuple[int, int]]:
    """Return the span of each peak's name in `text`."""
    matches = _iter_named_terms(get_program(text, UNKNOWN_COLUMNS))
    return [match.span() for match in matches if _resolve_model(text, match).is_peak]


def insert_peak_term(text: str, peak: str) -> str:
    """Insert `peak` after the last peak in `text`, so that no baseline comes between them."""
    end = max((end for _, end in locate_peak_terms(text)), default=len(text))
    return f"{text[:end]} + {peak}{text[end:]}"


def suggest_correction(name: str) -> str | None:
    """Return what a parameter's name may be a typo for: `b*x` for `bx`, or a library model."""
    if product := re.fullmatch(r"([^\W\d_][0-9]*|pi)x", name):
        return f"{product[1]}*x"
    matches = difflib.get_close_matches(name.lower(), LIBRARY, 1, 0.8) if len(name) > 4 else []
    return matches[0] if matches and matches[0] != name else None


def _iter_named_terms(program: Program) -> Iterator[re.Match[str]]:
    """Yield the library models that are whole terms of the response's outermost sum."""
    start, end = program.response_statement.right
    for match in _NAMED_TERM_PATTERN.finditer(program.text, start, end):
        if match["name"] in program.scope.defined_names:
            continue
        prefix = re.sub(r"#.*", "", program.text[start : match.start()])
        depth = sum(map(prefix.count, "([{")) - sum(map(prefix.count, ")]}"))
        is_function_call = match["orders"] and match["name"] in formula.PUBLIC_FUNCTION_NAMES
        is_outermost = depth == 0 and prefix.count("|") % 2 == 0
        if is_outermost and not is_function_call and _TERM_PREFIX_PATTERN.search(prefix):
            yield match


def _restore_error_text(
    error: FormulaError, placeholders: dict[str, re.Match[str]]
) -> FormulaError:
    originals = {name: match[0] for name, match in placeholders.items()}

    def restore_text(text: str) -> str:
        return re.sub(r"ǂ\d+_*", lambda match: originals.get(match[0], match[0]), text)

    suggestion = error.suggestion and restore_text(error.suggestion)
    return FormulaError(restore_text(str(error)), error.span, suggestion)


def _resolve_model(text: str, match: re.Match[str]) -> NamedModel:
    model = _NAMED_MODELS[re.sub("[- ]", "_", match["name"].lower())]
    if not match["orders"]:
        return model
    orders = [float(order) for order in match["orders"].split(",")]
    if model.factory is None or len(orders) > len(model.orders):
        message = f"{model.name} does not take these numbers"
        raise make_formula_error(text, *match.span(), message, str(model))
    min_order = int(model.name != "poly" and len(model.orders) == 1)
    if not all(order in range(min_order, MAX_MODEL_ORDER + 1) for order in orders):
        message = f"{model.name} takes a whole number from {min_order} to {MAX_MODEL_ORDER}"
        raise make_formula_error(text, *match.span("orders"), message)
    return model.factory(*map(int, orders))


def _assign_suffixes(terms: list[ModelTerm]) -> tuple[ModelTerm, ...]:
    """Number the library models that are linked by common names. Expressions keep their names."""
    name_sets = [formula.get_name_set(term.original_tree) - {"x"} for term in terms]
    use_counts = Counter(name for names in name_sets for name in names)
    groups: list[frozenset[str]] = []
    for names in name_sets:
        linked = [group for group in groups if group & names]
        groups = [*(group for group in groups if not group & names), names.union(*linked)]
    last_numbers: Counter[frozenset[str]] = Counter()
    numbered = []
    for term, names in zip(terms, name_sets, strict=True):
        conflicting = frozenset(name for name in names if use_counts[name] > 1)
        if term.model and conflicting:
            group = next(group for group in groups if group & names)
            last_numbers[group] += 1
            while any(f"{name}_{last_numbers[group]}" in use_counts for name in conflicting):
                last_numbers[group] += 1
            term = replace(term, suffix=f"_{last_numbers[group]}", conflicting_names=conflicting)
        numbered.append(term)
    return tuple(numbered)


def _validate_names(text: str, names: tuple[str, ...], needs_predictor: bool) -> None:
    parameters = [name for name in names if not PREDICTOR_PATTERN.fullmatch(name)]
    if len(parameters) > MAX_PARAMETERS:
        raise FormulaError(f"A model can have at most {MAX_PARAMETERS} parameters.", (0, len(text)))
    if needs_predictor and len(parameters) == len(names):
        raise build_missing_predictor_error(text, names)


def build_missing_predictor_error(text: str, names: tuple[str, ...]) -> FormulaError:
    corrections = (
        {name: correction for name in names if (correction := suggest_correction(name))}
        or dict.fromkeys([name for name in _COMMON_PREDICTOR_NAMES if name in names][:1], "x")
        or {name: f"{name[0]}*x" for name in names if len(name) == 2 and name[1] in "tX"}
    )
    suggestion, spans = text, []
    for name, correction in corrections.items():
        pattern = formula.compile_name_pattern(name)
        spans += [match.span() for match in pattern.finditer(text)]
        suggestion = pattern.sub(correction, suggestion)
    if not spans:
        return FormulaError("The formula has no x, so it can't follow the data.", (0, len(text)))
    message = f"The formula has no x. Did you mean {suggestion.strip()}?"
    return FormulaError(message, min(spans), suggestion)
