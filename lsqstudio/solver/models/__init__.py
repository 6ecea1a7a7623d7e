"""The models. Importing a module registers those that it defines."""

from functools import lru_cache

from lsqstudio.formula.program import ColumnNames
from lsqstudio.solver.models.formula import FormulaModel
from lsqstudio.solver.models.library import LIBRARY, NamedModel
from lsqstudio.solver.models.multivariate import MultipleLinear, PolynomialSurface
from lsqstudio.solver.models.polynomial import Polynomial, StraightLine
from lsqstudio.solver.models.python_model import FunctionReference, PythonModel
from lsqstudio.solver.models.smoothers import GaussianProcess, LocalRegression, Spline
from lsqstudio.solver.models.systems import parse_text_model
from lsqstudio.solver.options import FitOptions, parse_component
from lsqstudio.solver.problem import MODELS, Model

__all__ = [
    "LIBRARY",
    "MODELS",
    "FormulaModel",
    "GaussianProcess",
    "LocalRegression",
    "Model",
    "MultipleLinear",
    "NamedModel",
    "Polynomial",
    "Spline",
    "StraightLine",
    "find_error_tolerance",
    "parse_model",
]


def parse_model(text: str, columns: ColumnNames | int = 1) -> Model:
    """Parse the name of a registered model, and anything else as statements.

    Given only the number of predictors, a formula may have any name for x. That is enough to
    describe a model, but not to list its parameters.
    """
    if isinstance(columns, int):
        columns = ColumnNames(
            tuple(f"x{index + 1}" * (columns > 1) for index in range(columns)), ()
        )
    if isinstance(text, FunctionReference):
        return PythonModel(text, columns)
    return _parse_text(text, columns)


@lru_cache(256)
def _parse_text(text: str, columns: ColumnNames) -> Model:
    registered = parse_component(text, MODELS) if len(columns.y) < 2 else None
    model = registered or parse_text_model(text, columns)
    if isinstance(model, MultipleLinear):
        return model.replace_fields(columns=columns)
    if type(model) is Polynomial and (len(columns.x) > 1 or columns.level_counts):
        return PolynomialSurface.from_polynomial(model, columns)
    return model


def find_error_tolerance(options: FitOptions) -> float | None:
    """Return the tolerance that chooses the degree, for options that have been fitted."""
    model = parse_component(options.model, MODELS) if "tolerance" in options.model else None
    return model.error_tolerance if model else None
