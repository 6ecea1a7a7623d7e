"""The model that is given as text: an expression, a library model, or a sum of them."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lsqstudio.caching import cached_property
from lsqstudio.formatting import format_count, format_list
from lsqstudio.formula import Node, compile_name_pattern, list_names, make_formula_error
from lsqstudio.formula.program import ColumnNames, Program, get_program, to_variable_name
from lsqstudio.solver.data import Data, get_predictor_names
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.models.formula_curve import (
    PREDICTOR_PATTERN,
    ModelTerm,
    parse_terms,
    sum_terms,
)
from lsqstudio.solver.problem import Curve, Model, Problem, Solution

if TYPE_CHECKING:
    from lsqstudio.solver.models.formula_fitter import FormulaFitter


@dataclass(frozen=True)
class FormulaModel(Model):
    name, title = "formula", "Formula"
    description = "Any formula in x. It needs no start values."
    text: str
    columns: ColumnNames = field(default_factory=ColumnNames)
    knot_range: tuple[float, float] | None = None
    """The range of x of a spline term. A fit fills it in, so that refits keep the same knots."""

    def __post_init__(self) -> None:
        self.validate()

    def validate(self) -> None:
        """Raise `FormulaError` if the text is invalid."""
        names = self.get_parameter_names(len(self.columns.x))
        for name, tree in self.list_defined_quantities().items():
            if unused := [each for each in list_names(tree) if each not in names]:
                message = f"{name} needs {unused[0]}, which has no effect on the curve"
                raise make_formula_error(self.program.text, *self.program.locate(name), message)

    def get_source(self) -> str:
        """Return the statements that `text` stands for."""
        return self.text

    @cached_property
    def program(self) -> Program:
        return get_program(self.get_source(), self.columns)

    @property
    def is_formula(self) -> bool:
        return True

    @property
    def is_editable_sum(self) -> bool:
        return bool(self.terms) and not self.text[self.program.response_statement.span[1] :].strip()

    @property
    def uses_column_names(self) -> bool:
        """Whether the text may mean something else for columns of other names."""
        names = {to_variable_name(name) for name in (*self.columns.x, *self.columns.y)} - {"x", "y"}
        return any(name and compile_name_pattern(name).search(self.text) for name in names)

    def list_defined_quantities(self) -> dict[str, Node]:
        """Return the intermediate variables that are reported as derived quantities."""
        return self.program.list_constant_definitions()

    def list_display_equations(self) -> list[tuple[str, Node]]:
        is_plain = self.terms and len(self.program.statements) == 1
        is_named = any(term.model for term in self.terms)
        return [] if is_plain or is_named else self.program.list_display_equations()

    def build_function(self, data: Data) -> ModelFunction:
        """Return the model as a function of all its parameters."""
        # Imported lazily: it loads the search package, which no other model needs.
        from lsqstudio.solver.search.structure import ParametricFormula

        assert self.tree is not None
        return ParametricFormula.from_tree(
            self.tree, self.get_parameter_names(data.predictor_count)
        )

    def __str__(self) -> str:
        """Return the text on one line, so that it keeps its meaning in a table or a comment."""
        if "\n" not in self.text.strip():
            return self.text.strip()
        statements = (self.text[slice(*each.span)] for each in self.program.statements)
        return "; ".join(" ".join(re.sub(r"#.*", "", text).split()) for text in statements)

    @cached_property
    def terms(self) -> tuple[ModelTerm, ...]:
        terms, knot_range = parse_terms(self.text, self.columns), self.knot_range
        return tuple(term.scale_to_range(*knot_range) for term in terms) if knot_range else terms

    @cached_property
    def tree(self) -> Node | None:
        return sum_terms(self.terms)

    def get_parameter_names(self, predictor_count: int = 1) -> tuple[str, ...]:
        """Return them in order of appearance. With a single predictor, `x1` is a parameter."""
        numbered = {f"x{index + 1}" for index in range(predictor_count)}
        predictors = {"x"} if predictor_count == 1 else numbered
        return tuple(name for name in self._names if name not in predictors)

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return list_names(sum_terms(self.terms))

    def find_incompatibility(self, problem: Problem) -> str | None:
        if problem.penalty.is_count_limited:
            return f"{problem.penalty.title} needs a polynomial or linear model."
        return self.find_predictor_mismatch(problem.data)

    def find_predictor_mismatch(self, data: Data) -> str | None:
        available = get_predictor_names(data.x)
        used = [name for name in self._names if PREDICTOR_PATTERN.fullmatch(name)]
        missing = [name for name in used if name not in available]
        if ("x" in used) if len(available) == 1 else not missing:
            return None
        return (
            f"The model uses {format_list(missing)}, but the data have "
            f"{format_count(len(available), 'predictor')}, called {format_list(available)}."
        )

    def solve(self, problem: Problem, previous: Solution | None) -> Solution:
        return self.create_fitter(problem).solve(previous)

    def find_equivalent_curves(self, solution: Solution) -> tuple[Curve, ...]:
        models = [term.model for term in self.terms if term.model]
        if models and not any(model.ambiguous_pair for model in models):
            return ()
        from lsqstudio.solver.models.equivalent_curves import find_equivalent_curves

        return find_equivalent_curves(self.create_fitter(solution.problem), solution)

    def create_fitter(self, problem: Problem) -> "FormulaFitter":
        from lsqstudio.solver.models.formula_fitter import FormulaFitter

        model = self
        if self.has_spline_term and self.knot_range is None:
            low, high = map(float, problem.data.x_range)
            model = self.replace_fields(knot_range=(low, high))
            problem = problem.replace_fields(model=model)
        function = model.build_function(problem.data)
        return FormulaFitter(problem, model.terms, function, model.list_defined_quantities())


def write_linear_formula(predictor_count: int) -> str:
    """Return "b0 + b1*x", or "b0 + b1*x1 + b2*x2" and so on."""
    names = ["x"] if predictor_count == 1 else [f"x{k + 1}" for k in range(predictor_count)]
    return " + ".join(["b0", *(f"b{k}*{name}" for k, name in enumerate(names, 1))])


def build_logistic_settings(predictor_count: int) -> dict[str, str]:
    """Return the fit options of a logistic regression on numeric predictors."""
    return {"model": f"expit({write_linear_formula(predictor_count)})", "loss": "binomial"}
