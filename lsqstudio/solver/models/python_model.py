"""The model that is given as a Python function, as for `scipy.optimize.curve_fit`."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formula import Name, Node, get_name_set
from lsqstudio.solver.data import Data, get_predictor_columns
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.models.formula import FormulaModel
from lsqstudio.solver.models.formula_curve import PREDICTOR_PATTERN, ModelTerm
from lsqstudio.solver.problem import Problem, Solution

_TRACE_TOLERANCE = 1e-9
"""The largest difference between a function and its trace, relative to the curve's magnitude."""


class FunctionReference(str):
    """The value of `FitOptions.model` for a function: its signature as text, and the function."""

    function: Callable[..., Any]
    parameter_names: tuple[str, ...]
    defaults: dict[str, float]

    def __new__(cls, function: Callable[..., Any], start_names: Sequence[str] = ()) -> Self:
        """`start_names` name the parameters of a function that takes `*parameters`."""
        try:
            predictor, *arguments = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            raise FitError("A model function must have a signature like f(x, a, b).") from None
        positional = [each for each in arguments if each.kind <= each.POSITIONAL_OR_KEYWORD]
        # An argument whose default is not a number, such as a flag, ends the parameters.
        count = next((i for i, each in enumerate(positional) if not _is_parameter(each)), None)
        names = [each.name for each in positional[:count]]
        if count is None and any(each.kind == each.VAR_POSITIONAL for each in arguments):
            names += [name for name in start_names if name not in names]
        if not names:
            raise FitError(
                "A model function needs parameters after x, as in f(x, a, b). For f(x, *p), "
                "give start, which sets their number."
            )
        title = getattr(function, "__name__", type(function).__name__).strip("<>")
        self = super().__new__(cls, f"{title}({', '.join([predictor.name, *names])})")
        self.function, self.parameter_names = function, tuple(names)
        self.defaults = {
            each.name: float(each.default)
            for each in positional[:count]
            if each.default is not each.empty
        }
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionReference, (self.function, self.parameter_names)


def _is_parameter(argument: inspect.Parameter) -> bool:
    default = argument.default
    return default is argument.empty or (
        isinstance(default, Real) and not isinstance(default, bool)
    )


@dataclass(frozen=True)
class PythonModel(FormulaModel):
    """It is fitted as the formula that tracing finds, and otherwise as a black box."""

    text: FunctionReference
    is_black_box: bool = False

    def validate(self) -> None:
        if len(self.columns.y) > 1:
            raise FitError("A Python function fits one y. For several, write the model as text.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PythonModel) and self.text.function is other.text.function

    def __hash__(self) -> int:
        return hash(self.text)

    @cached_property
    def terms(self) -> tuple[ModelTerm, ...]:
        return () if self.tree is None else (ModelTerm(1, self.tree),)

    @cached_property
    def tree(self) -> Node | None:
        from lsqstudio.solver.functions.tracing import trace_function

        names, count = self.text.parameter_names, len(self.columns.x)
        if self.is_black_box or any(map(PREDICTOR_PATTERN.fullmatch, names)):
            return None
        predictors = ["x"] if count == 1 else [f"x{index + 1}" for index in range(count)]
        tree = trace_function(self.text.function, predictors, names)
        return tree if tree and not get_name_set(tree).isdisjoint(predictors) else None

    @property
    def is_editable_sum(self) -> bool:
        return False

    def get_parameter_names(self, predictor_count: int = 1) -> tuple[str, ...]:
        return self.text.parameter_names

    def find_predictor_mismatch(self, data: Data) -> str | None:
        return None

    def list_defined_quantities(self) -> dict[str, Node]:
        return {}

    def list_display_equations(self) -> list[tuple[str, Node]]:
        return []

    def build_function(self, data: Data) -> ModelFunction:
        return self._build_black_box(data) if self.tree is None else super().build_function(data)

    def solve(self, problem: Problem, previous: Solution | None) -> Solution:
        if self.tree is None:
            return self._solve_black_box(problem, previous)
        with suppress(FitError):
            solution = super().solve(problem, previous)
            if self._matches_function(solution):
                return solution
        model = self.replace_fields(is_black_box=True)
        return model.solve(problem.replace_fields(model=model), previous)

    def _solve_black_box(self, problem: Problem, previous: Solution | None) -> Solution:
        try:
            return super().solve(problem, previous)
        except FitError as error:
            # The search takes an exception for a domain error. If there was nothing else, show it.
            x = problem.data.x.T.copy()
            values = [problem.options.start.get(name, 1.0) for name in self.text.parameter_names]
            try:
                with np.errstate(all="ignore"):
                    self.text.function(x, *values)
            except (ArithmeticError, ValueError) as cause:
                raise FitError(f"{self.text} raised {type(cause).__name__}: {cause}") from cause
            raise error from None

    def _matches_function(self, solution: Solution) -> bool:
        """A centered curve is not the function either: its parameters refer to another x."""
        data, curve = solution.problem.data, solution.curve
        expected = self._build_black_box(data).evaluate(curve.values, get_predictor_columns(data.x))
        is_close = np.abs(expected - solution.fitted) <= _TRACE_TOLERANCE * np.abs(data.y).max()
        # The tree also has a value where the function computes 0/0.
        return bool((is_close | (np.isnan(expected) & (not curve.center))).all())

    def _build_black_box(self, data: Data) -> ModelFunction:
        from lsqstudio.solver.functions.python_function import PythonFunction
        from lsqstudio.solver.search.subsampling import SearchSample

        names = self.text.parameter_names
        unbounded, arguments = np.full(len(names), np.inf), tuple(map(Name, names))
        reference = SearchSample(get_predictor_columns(data.x), data.y)
        return PythonFunction(
            names, -unbounded, unbounded, None, self.text.function, arguments, reference
        )
