"""The position, height and width of a library peak, and the parameters that give them."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lsqstudio import formula
from lsqstudio.solver.models.library import NamedModel
from lsqstudio.typing import Floats

_SEARCH_WIDTHS = np.sinh(np.linspace(-5, 5, 201))
"""The offsets from the center, in widths, between which the apex and half maxima are bracketed."""
_SECTION_FRACTIONS = np.linspace(0, 1, 129)
_SECTION_ROUNDS = 2


class PeakGeometry(NamedTuple):
    position: float
    """The x of the apex."""
    height: float
    left: float
    right: float
    """The x at half the height on each side, or NaN where the peak does not fall that far."""

    @classmethod
    def from_width(cls, position: float, height: float, fwhm: float) -> "PeakGeometry":
        return cls(position, height, position - fwhm / 2, position + fwhm / 2)

    @property
    def fwhm(self) -> float:
        return self.right - self.left


def measure_peak(model: NamedModel, values: Mapping[str, float]) -> PeakGeometry:
    """Locate the apex and half maxima numerically. `values` are by the model's own names."""
    assert model.position_parameter
    center = values[model.position_parameter]
    width = sum(abs(values[name]) for name in model.width_parameters) or abs(center) / 4
    evaluator = formula.get_evaluator(model.tree)

    def evaluate(x: Floats | float) -> Floats:
        return evaluator({**values, "x": x})[0]

    grid = center + width * _SEARCH_WIDTHS
    magnitudes = np.nan_to_num(np.abs(evaluate(grid)))
    apex = int(magnitudes[1:-1].argmax()) + 1
    sign = np.sign(evaluate(grid[apex]))
    slope = formula.get_evaluator(formula.differentiate(model.tree, "x"))
    position = _find_sign_change(
        lambda x: sign * slope({**values, "x": x})[0], grid[apex - 1], grid[apex + 1]
    )
    height = float(evaluate(position))
    is_low = magnitudes < abs(height) / 2
    left, right = (
        _find_sign_change(lambda x: sign * (evaluate(x) - height / 2), position, outside[0])
        if len(outside)
        else np.nan
        for outside in (grid[is_low & (grid < position)][::-1], grid[is_low & (grid > position)])
    )
    return PeakGeometry(position, height, left, right)


def estimate_peak_parameters(model: NamedModel, geometry: PeakGeometry) -> dict[str, float]:
    """Return start values with this geometry, by scaling the model's example.

    A shape that is not scaled by width parameters gets only its position and height.
    """
    assert model.position_parameter
    amplitude = next(iter(model.example_values))
    if not (model.width_parameters and geometry.fwhm > 0):
        return {model.position_parameter: geometry.position}
    example, values = _measure_example(model), dict(model.example_values)
    scale = geometry.fwhm / example.fwhm
    apex_offset = scale * (example.position - values[model.position_parameter])
    values |= {name: scale * values[name] for name in model.width_parameters}
    values |= {model.position_parameter: geometry.position - apex_offset, amplitude: 1.0}
    unit_height = formula.evaluate(model.tree, {**values, "x": geometry.position})
    values[amplitude] = float(geometry.height / unit_height)
    return {name: float(value) for name, value in values.items()}


@lru_cache(maxsize=32)
def _measure_example(model: NamedModel) -> PeakGeometry:
    return measure_peak(model, model.example_values)


def _find_sign_change(function: Callable[[Floats], Floats], start: float, end: float) -> float:
    """Return where `function` stops being positive, by multisection and then a secant step."""
    for _ in range(_SECTION_ROUNDS):
        x = start + (end - start) * _SECTION_FRACTIONS
        values = function(x)
        index = int(np.argmin(values[1:] > 0))
        start, end = x[index], x[index + 1]
    before, after = values[index : index + 2].tolist()
    fraction = before / (before - after) if np.inf > before > 0 >= after else 0.5
    return float(start + fraction * (end - start))
