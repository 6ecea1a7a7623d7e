"""Training and cross-validation error against the complexity of a fit."""

from dataclasses import dataclass

import numpy as np

from lsqstudio.analysis.teaching.simulation import ComplexityParameter
from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Data, FitOptions, solve
from lsqstudio.typing import Floats


@dataclass(frozen=True)
class ErrorCurves:
    """The mean loss of a point at each of `values`, and NaN where a fit failed.

    Under the squared loss it is doubled, to give the mean squared error.
    """

    parameter: ComplexityParameter
    values: Floats
    training: Floats
    validation: Floats
    selected: float
    """The value that Auto selects."""
    is_squared: bool


def compute_error_curves(data: Data, options: FitOptions) -> ErrorCurves:
    """Return the validation curve from which Auto selects, with the matching training error."""
    parameter = ComplexityParameter.from_options(options)
    automatic = solve(data, parameter.apply(options, None))
    curve = automatic.penalty_tuning if parameter.field == "penalty" else automatic.model_tuning
    if curve is None or len(curve.candidates) < 2 or not curve.standard_errors.any():
        raise FitError("This needs a degree or a penalty that is chosen by cross-validation.")
    options = options.replace_fields(loss=str(automatic.problem.loss))
    order = np.argsort(curve.candidates)
    values, training = curve.candidates[order], np.full(len(order), np.nan)
    for index, value in enumerate(values):
        checkpoint(index / len(values))
        try:
            solution = solve(data, parameter.apply(options, float(value)))
        except FitError:
            continue
        training[index] = solution.problem.compute_loss(solution.residuals)
    is_squared = automatic.problem.loss.is_quadratic
    scale = 2 if is_squared else 1
    validation = curve.scores[order]
    return ErrorCurves(
        parameter, values, scale * training, scale * validation, curve.selected, is_squared
    )
