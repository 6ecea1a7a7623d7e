"""Checks that x is on the scale that a library model assumes."""

import re
from collections.abc import Iterator

from lsqstudio.analysis.diagnostics.finding import Finding, Remedy
from lsqstudio.analysis.unit_text import is_logarithm_name, split_unit
from lsqstudio.formula import Name, substitute, to_source
from lsqstudio.solver import Solution
from lsqstudio.solver.models import LIBRARY

_MAX_CELSIUS = 150.0
"""Without a unit, temperatures that are all below this are unlikely to be in kelvin."""
_ZERO_CELSIUS = 273.15
_CELSIUS_UNIT = re.compile(r"(°|º|deg\w* ?)?C(elsius)?|℃", re.IGNORECASE)


def check_x_scale(solution: Solution) -> Iterator[Finding]:
    model, data = LIBRARY.get(solution.problem.options.model), solution.problem.data
    if model is None or data.predictor_count > 1:
        return
    (name,), (low, high) = data.x_names, data.x_range
    if model.has_log_axis and (low < 0 or is_logarithm_name(name)):
        detail = "This model takes the dose itself, so its half-maximal dose is wrong."
        remedy = Remedy("Use the model for log doses", {"model": "log_dose_response"})
        remedies = (remedy,) if model.name == "dose_response" else ()
        yield Finding("x_scale", "x looks like the logarithm of a dose.", detail, remedies)
    unit = split_unit(name)[1]
    if model.name == "arrhenius" and (
        _CELSIUS_UNIT.fullmatch(unit) or (not unit and high < _MAX_CELSIUS)
    ):
        text = to_source(substitute(model.tree, {"x": Name("x") + _ZERO_CELSIUS}))
        detail = "This model takes kelvin, so its energy is wrong."
        remedy = Remedy("Convert to kelvin", {"model": text})
        yield Finding("x_scale", "x looks like degrees Celsius.", detail, (remedy,))
