"""The content of a contour map, a 3D surface and curves by level, for every renderer."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.surface import BoundingBox
from lsqstudio.export.plot_spec import pad_range
from lsqstudio.formatting import format_exact, round_significant
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats, Indices

LEVEL_COLORS = (
    "#3b7ddd",
    "#d98e04",
    "#1a9e77",
    "#c2679b",
    "#56a8d8",
    "#d95f0e",
    "#8e7cc3",
    "#8c6d31",
)
_MAX_NUMERIC_LEVELS, _BIN_COUNT = 8, 5
"""A numeric predictor with more distinct values is shown at the middles of equal bins."""
_GOLDEN_ANGLE_TURNS = 0.381966


class Level(NamedTuple):
    label: str
    color: str
    value: float


class Levels(NamedTuple):
    """The values of one predictor by which points are colored, and at which curves are drawn."""

    predictor: int
    items: list[Level]

    @classmethod
    def from_result(cls, result: FitResult) -> "Levels":
        """Use the first categorical predictor, or else the second predictor."""
        data = result.data
        if data.categories:
            index = min(data.categories)
            category = data.categories[index]
            pairs = zip(category.levels, category.codes, strict=True)
            return cls(index, [Level(label, get_level_color(code), code) for label, code in pairs])
        values = np.unique(subsample(data.x[:, 1], 20_000))
        if len(values) > _MAX_NUMERIC_LEVELS:
            low, width = values[0], np.ptp(values) / _BIN_COUNT
            step = 10 ** np.floor(np.log10(width / 2))
            values = np.round((low + width * (np.arange(_BIN_COUNT) + 0.5)) / step) * step
        return cls(
            1,
            [
                Level(
                    f"{data.x_names[1]} = {format_exact(round_significant(value, 10))}",
                    get_level_color(index),
                    value,
                )
                for index, value in enumerate(values.tolist())
            ],
        )

    def assign_rows(self, values: Floats) -> Indices:
        """Return the index in `items` of the level nearest to each value of the predictor."""
        centers = np.array([level.value for level in self.items])
        return np.searchsorted((centers[:-1] + centers[1:]) / 2, values)

    def get_curve(self, result: FitResult, level: Level) -> Callable[[Floats], Floats]:
        """Return the fit at `level`, as a function of the other one of two predictors."""
        return partial(_predict_at_level, result, self.predictor, level.value)


def _predict_at_level(result: FitResult, predictor: int, value: float, x: Floats) -> Floats:
    return result.solution.curve.predict(np.insert(x[:, None], predictor, value, axis=1))


def get_level_color(index: int) -> str:
    """Beyond the palette, hues follow the golden angle, so that no color repeats."""
    if index < len(LEVEL_COLORS):
        return LEVEL_COLORS[index]
    phases = 2 * np.pi * (index * _GOLDEN_ANGLE_TURNS + np.arange(3) / 3)
    return "#" + (130 + 85 * np.cos(phases)).astype(np.uint8).tobytes().hex()


def _widen_if_empty(low: float, high: float) -> tuple[float, float]:
    return (low, high) if high > low else pad_range(low, high, 0)


class SurfaceGrid(NamedTuple):
    """A fit to two numeric predictors over the range of the data."""

    box: BoundingBox
    nodes: Floats
    """Shape (n, n, 2), with a row for each value of the second predictor."""
    values: Floats
    limits: tuple[float, float]
    """The ends of the color scale and the vertical axis."""

    @classmethod
    def from_result(cls, result: FitResult, node_count: int) -> "SurfaceGrid":
        ranges = [
            _widen_if_empty(low, high) for low, high in zip(*result.data.x_range, strict=True)
        ]
        box = BoundingBox(*np.array(ranges).T)
        nodes = np.stack(np.meshgrid(*np.linspace(box.low, box.high, node_count).T), axis=-1)
        with np.errstate(all="ignore"):
            values = result.solution.curve.predict(nodes.reshape(-1, 2)).reshape(nodes.shape[:2])
        # A wild corner without data must not flatten the rest of the surface.
        y = subsample(result.data.y, 20_000)
        shown = np.r_[y, values[np.isfinite(values)].clip(*pad_range(y.min(), y.max(), 0.25))]
        return cls(box, nodes, values, _widen_if_empty(float(shown.min()), float(shown.max())))

    def to_fractions(self, values: Floats) -> Floats:
        """Map values of y to [0, 1] between `limits`. NaN stays."""
        low, high = self.limits
        return ((values - low) / (high - low)).clip(0, 1)
