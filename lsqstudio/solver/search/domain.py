"""Diagnosis of domain errors: on which rows a model is undefined, and which call is the cause."""

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.formula import Call, Node, to_display_text
from lsqstudio.solver.model_function import ModelFunction, Predictors
from lsqstudio.solver.search.local_refinement import compute_descent_step
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats, Mask

_PROBE_STEP_FRACTION = 1e-3
"""The domain's edge is adjacent if this fraction of a Gauss-Newton step crosses it."""


class ModelDomainError(FitError):
    """No values were found for which the model is finite on every row."""

    def __init__(self, reason: str, rows: Mask, parameters: list[str]) -> None:
        super().__init__(f"{reason}.")
        self.reason, self.rows, self.parameters = reason, rows, parameters


def diagnose_undefined_model(
    function: ModelFunction, candidates: Floats, small_sample: SearchSample, sample: SearchSample
) -> ModelDomainError:
    """Diagnose the candidate that is undefined on the fewest rows of `small_sample`."""
    undefined_counts = (~np.isfinite(function.evaluate(candidates, small_sample.x))).sum(axis=1)
    return _diagnose(function, sample, candidates[undefined_counts.argmin()])


def find_domain_boundary(
    function: ModelFunction, sample: SearchSample, values: Floats
) -> ModelDomainError | None:
    """Return the error that further descent from `values` would cause, if any."""
    step = _PROBE_STEP_FRACTION * compute_descent_step(function, sample, values)
    probe = function.clip_to_bounds(values + step)
    if not np.isfinite(probe).all() or np.isfinite(function.evaluate(probe, sample.x)).all():
        return None
    return _diagnose(function, sample, probe)


def _diagnose(function: ModelFunction, sample: SearchSample, values: Floats) -> ModelDomainError:
    is_undefined = ~np.isfinite(function.evaluate(values, sample.x))
    if not is_undefined.any():
        reason = "The formula's values are too large to compute with"
        return ModelDomainError(reason, ~is_undefined, list(function.names))
    nonlinear_names = list(function.structure.nonlinear)
    if function.tree is None:
        reason = function.describe_failure(values, sample.x)
        return ModelDomainError(reason, is_undefined, nonlinear_names)
    row = sample.select_rows(np.flatnonzero(is_undefined)[:1]).x
    node = _find_undefined_call(function, function.tree, values, row)
    arguments = [float(function.evaluate_node(argument, values, row)[0]) for argument in node.args]
    reason = f"{to_display_text(node, 12)} {_describe_violation(node.function, arguments)}"
    return ModelDomainError(reason, is_undefined, [n for n in nonlinear_names if n in node.names])


def _find_undefined_call(
    function: ModelFunction, node: Node, values: Floats, row: Predictors
) -> Call:
    """Return the first call below `node` that is not finite on `row` although its arguments are."""
    while True:
        assert isinstance(node, Call)
        for argument in node.args:
            if not np.isfinite(function.evaluate_node(argument, values, row)[0]):
                node = argument
                break
        else:
            return node


def _describe_violation(function_name: str, arguments: list[float]) -> str:
    match function_name, *arguments:
        case "/", _, 0:
            return "divides by zero"
        case "^", 0, _:
            return "raises zero to a negative power"
        case "^", float(base), float(exponent) if base < 0 and exponent % 1:
            return "takes a fractional power of a negative number"
        case "sqrt", _:
            return "takes the root of a negative number"
        case "log" | "log10" | "log2" | "log1p", _:
            return "takes the logarithm of zero or a negative number"
        case "asin" | "acos" | "acosh" | "atanh", _:
            return "is outside its domain"
    return "overflows"
