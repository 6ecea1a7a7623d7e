"""Models whose text is not one explicit expression: several responses, implicit equations, ODEs."""

from dataclasses import dataclass

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.formula import FormulaError, Name, Node, call, list_names, substitute
from lsqstudio.formula.functions import build_comparison
from lsqstudio.formula.parser import MAX_PARAMETERS
from lsqstudio.formula.program import ColumnNames, get_program
from lsqstudio.formula.systems import ImplicitEquation, OdeSystem
from lsqstudio.formula.tree import Number
from lsqstudio.solver.data import Data
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.models.formula import FormulaModel
from lsqstudio.solver.models.formula_curve import ModelTerm, build_missing_predictor_error
from lsqstudio.solver.models.library_systems import find_named_system
from lsqstudio.solver.problem import Problem, Solution


def parse_text_model(text: str, columns: ColumnNames) -> FormulaModel:
    """Return the model of the kind that `text` describes, or raise `FormulaError`."""
    if find_named_system(text):
        return NamedSystemModel(text, columns)
    program = get_program(text, columns)
    if program.states:
        return OdeModel(text, columns)
    if len(program.responses) > 1:
        return MultipleResponseModel(text, columns)
    return ImplicitModel(text, columns) if program.is_implicit else FormulaModel(text, columns)


@dataclass(frozen=True)
class _SystemModel(FormulaModel):
    """A model without terms. Its parameters are in their order of appearance in the text."""

    def validate(self) -> None:
        super().validate()
        if len(self.get_parameter_names()) > MAX_PARAMETERS:
            message = f"A model can have at most {MAX_PARAMETERS} parameters."
            raise FormulaError(message, (0, len(self.text)))

    @cached_property
    def terms(self) -> tuple[ModelTerm, ...]:
        return ()

    @cached_property
    def tree(self) -> Node | None:
        return None

    def get_parameter_names(self, predictor_count: int = 1) -> tuple[str, ...]:
        return self._parameter_names

    def find_predictor_mismatch(self, data: Data) -> str | None:
        return None

    def list_trees(self) -> list[Node]:
        """Return every expression, with intermediate variables inlined."""
        raise NotImplementedError

    @cached_property
    def _parameter_names(self) -> tuple[str, ...]:
        program = self.program
        reserved = {*program.states, *program.variables.values()}
        reserved |= {"y"} if program.is_implicit else set()
        names = (name for tree in self.list_trees() for name in list_names(tree))
        return tuple(name for name in dict.fromkeys(names) if name not in reserved)


@dataclass(frozen=True)
class MultipleResponseModel(_SystemModel):
    """One expression for each response, selected by the last predictor of the stacked rows."""

    def validate(self) -> None:
        super().validate()
        count = len(self.columns.x)
        for name in {f"x{index + 1}" for index in range(count + 1)}.intersection(
            self._parameter_names
        ):
            message = f"With several responses, {name} can't name a parameter. Rename it."
            raise FormulaError(message, (0, len(self.text)))
        names = tuple(name for tree in self.list_trees() for name in list_names(tree))
        if set(names) == set(self._parameter_names):
            raise build_missing_predictor_error(self.text, names)

    def list_trees(self) -> list[Node]:
        return list(self.program.parse_responses())

    @cached_property
    def tree(self) -> Node:
        *trees, selected = (substitute(tree, {"x": Name("x1")}) for tree in self.list_trees())
        selector = Name(f"x{len(self.columns.x) + 1}")
        for index, tree in reversed(list(enumerate(trees))):
            selected = call(
                "where", build_comparison("==", selector, Number(index)), tree, selected
            )
        return selected


@dataclass(frozen=True)
class ImplicitModel(_SystemModel):
    def validate(self) -> None:
        super().validate()
        names = tuple(name for tree in self.list_trees() for name in list_names(tree))
        if self.columns.y and set(names) <= {"y", *self._parameter_names}:
            raise build_missing_predictor_error(self.text, names)

    @cached_property
    def equation(self) -> ImplicitEquation:
        return self.program.build_implicit_equation()

    def list_trees(self) -> list[Node]:
        return [self.equation.left, self.equation.right]

    def build_function(self, data: Data) -> ModelFunction:
        from lsqstudio.solver.functions.implicit import ImplicitFunction

        return ImplicitFunction.from_data(self.equation, self._parameter_names, data)


@dataclass(frozen=True)
class OdeModel(_SystemModel):
    @cached_property
    def ode_system(self) -> OdeSystem:
        return self.program.build_ode_system(self.columns.first_x)

    def list_trees(self) -> list[Node]:
        system = self.ode_system
        return [*system.derivatives, *system.initial_values, *system.outputs]

    def build_function(self, data: Data) -> ModelFunction:
        from lsqstudio.solver.functions.ode import OdeFunction

        unbounded = np.full(len(self._parameter_names), np.inf)
        return OdeFunction(self._parameter_names, -unbounded, unbounded, None, self.ode_system)


@dataclass(frozen=True)
class NamedSystemModel(OdeModel):
    """A library system. A fit writes it out, so that refits keep the x of the initial values."""

    def get_source(self, first_x: float = 0.0) -> str:
        system = find_named_system(self.text)
        assert system
        return system.write_text(ColumnNames(self.columns.x, self.columns.y, first_x))

    def solve(self, problem: Problem, previous: Solution | None) -> Solution:
        text = self.get_source(float(np.ravel(problem.data.x_range[0])[0]))
        model, options = OdeModel(text, self.columns), problem.options.replace_fields(model=text)
        return model.solve(problem.replace_fields(model=model, options=options), previous)
