"""The other parameter values that give a fitted formula its curve, within its constraints."""

from collections.abc import Iterator

import numpy as np

from lsqstudio.solver.data import get_predictor_columns
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.models.formula_curve import ModelTerm
from lsqstudio.solver.models.formula_fitter import FormulaFitter
from lsqstudio.solver.problem import Curve, Solution
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.solver.search.equivalent_values import (
    can_have_equivalent_values,
    find_equivalent_values,
)
from lsqstudio.typing import Floats

_EQUIVALENCE_ROWS = 60
"""The rows on which two curves are compared."""


def find_equivalent_curves(fitter: FormulaFitter, solution: Solution) -> tuple[Curve, ...]:
    """Return the curve of `solution` with any other values that the constraints allow."""
    problem, curve, function = solution.problem, solution.curve, fitter.function
    values, system = curve.values[fitter.parameter_map.free_indices], problem.model.ode_system
    if problem.options.penalised:
        return ()
    x = problem.data.x[sample_row_indices(len(problem.data), _EQUIVALENCE_ROWS)]
    if any(term.model for term in fitter.terms):
        others = list(_iter_library_exchanges(fitter.terms, function, values))
    elif can_have_equivalent_values(function, system):
        with np.errstate(all="ignore"):
            columns = get_predictor_columns(x, curve.center)
            others = find_equivalent_values(function, system, values, columns)
    else:
        return ()
    curves = (fitter.expand_to_curve(other, curve.center) for other in others)
    equalities, fitted = fitter.nonlinear_equalities, curve.predict(x)
    return tuple(
        other
        for other in curves
        if np.allclose(other.predict(x), fitted, rtol=0, atol=1e-5 * np.abs(fitted).max())
        and (equalities is None or equalities.linearize(other.theta).is_within(1e-6))
    )


def _iter_library_exchanges(
    terms: tuple[ModelTerm, ...], function: ModelFunction, values: Floats
) -> Iterator[Floats]:
    """Exchange each ambiguous pair that is free, if the bounds allow it."""
    for term in terms:
        names = [*map(term.get_parameter_name, term.model.ambiguous_pair)] if term.model else []
        if names and set(names) <= set(function.names):
            indices, other = function.get_indices(names), values.copy()
            other[indices] = values[indices[::-1]]
            if (function.clip_to_bounds(other) == other).all():
                yield other
