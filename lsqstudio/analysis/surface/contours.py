"""Contour lines of a regular grid, traced by contourpy's marching squares."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.surface.extent import BoundingBox
from lsqstudio.typing import Floats

_SEPARATOR = np.full((1, 2), np.nan)
_MAX_ELLIPSE_EXTENT = 2
"""In sides of the box. A larger ellipse has too few vertices in view to look smooth."""


def trace_contours(values: Floats, box: BoundingBox, levels: Sequence[float]) -> list[Floats]:
    """Return the (x, y) of the lines at each level, separated by rows of NaN.

    `values` is a square grid that spans `box`, with a row for each y.
    """
    # `contour_generator` would convert to a masked array, which costs more than the tracing.
    from contourpy import FillType, LineType, SerialContourGenerator, ZInterp

    is_undefined = ~np.isfinite(values)
    x, y = _build_node_coordinates(box, len(values))
    generator = SerialContourGenerator(
        x,
        y,
        values,
        is_undefined if is_undefined.any() else np.zeros((), bool),
        corner_mask=True,
        line_type=LineType.ChunkCombinedNan,
        fill_type=FillType.OuterOffset,
        quad_as_tri=False,
        z_interp=ZInterp.Linear,
    )
    lines = (generator.lines(level)[0][0] for level in levels)
    return [np.empty((0, 2)) if line is None else line for line in lines]


class EllipticContours(NamedTuple):
    """The contours of a convex quadratic, which need no grid."""

    center: Floats
    minimum: float
    transform: Floats
    """Maps row vectors on the unit circle to the contour at `minimum` + 1, less `center`."""
    vertex_count: int

    @classmethod
    def from_terms(
        cls, terms: list[float], box: BoundingBox, max_level: float, vertex_count: int
    ) -> "EllipticContours | None":
        """Return None unless the contour at `max_level` is an ellipse of about the size of `box`.

        `terms` are the factors of 1, u, v, uu, uv and vv, where u and v are fractions of `box`.
        """
        scale = max(map(abs, terms[1:])) or 1.0
        slope_u, slope_v, uu, uv, vv = (term / scale for term in terms[1:])
        determinant = uu * vv - uv * uv / 4
        if not (uu > 0 and determinant > 0):
            return None
        u = (uv * slope_v / 2 - vv * slope_u) / (2 * determinant)
        v = (uv * slope_u / 2 - uu * slope_v) / (2 * determinant)
        minimum = terms[0] + scale * (slope_u * u + slope_v * v) / 2
        max_squared_extent = (max_level - minimum) / scale * max(uu, vv) / determinant
        if not 0 < max_squared_extent < _MAX_ELLIPSE_EXTENT**2:
            return None
        # The inverse Cholesky factor of the quadratic form maps the unit circle to the ellipse.
        height = math.sqrt(uu / determinant)
        transform = np.array([[1 / math.sqrt(uu), 0], [-height * uv / (2 * uu), height]])
        transform *= box.size / math.sqrt(scale)
        return cls(box.low + box.size * (u, v), minimum, transform, vertex_count)

    def evaluate(self, coordinates: Floats) -> Floats:
        """Return the quadratic at `coordinates`, of shape (..., 2)."""
        whitened = (coordinates - self.center) @ np.linalg.inv(self.transform)
        return self.minimum + np.square(whitened).sum(axis=-1)

    def trace(self, levels: Sequence[float]) -> list[Floats]:
        """Return a closed polyline for each of `levels`, or an empty one below the minimum."""
        unit_offsets = _build_unit_circle(self.vertex_count) @ self.transform
        return [
            self.center + math.sqrt(level - self.minimum) * unit_offsets
            if level > self.minimum
            else np.empty((0, 2))
            for level in levels
        ]


def evaluate_quadratic_grid(terms: list[float], node_count: int) -> Floats:
    """Evaluate `terms`, as in `EllipticContours.from_terms`, with a row for each v."""
    return np.dot(terms, _build_monomials(node_count)).reshape(node_count, node_count)


@lru_cache(maxsize=2)
def _build_monomials(node_count: int) -> Floats:
    u, v = (each.ravel() for each in np.meshgrid(*[np.linspace(0, 1, node_count)] * 2))
    return np.array([u**0, u, v, u * u, u * v, v * v])


@lru_cache(maxsize=4)
def _build_unit_circle(vertex_count: int) -> Floats:
    angles = np.linspace(0, 2 * np.pi, vertex_count)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def join_polylines(polylines: Sequence[Floats]) -> Floats:
    """Concatenate arrays of shape (vertices, 2), with a row of NaN after each."""
    return np.concatenate([part for polyline in polylines for part in (polyline, _SEPARATOR)])


@lru_cache(maxsize=4)
def _build_node_coordinates(box: BoundingBox, node_count: int) -> Sequence[Floats]:
    return np.meshgrid(*np.linspace(box.low, box.high, node_count).T)
