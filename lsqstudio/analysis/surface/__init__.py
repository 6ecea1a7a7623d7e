"""The loss surface: the objective over two linear functions of the parameters, or along one."""

from lsqstudio.analysis.surface.extent import BoundingBox, Framing
from lsqstudio.analysis.surface.grid import LossSurface, loss_surface
from lsqstudio.analysis.surface.quadratic_model import AxisQuantity
from lsqstudio.analysis.surface.slice import ParameterSlice

__all__ = [
    "AxisQuantity",
    "BoundingBox",
    "Framing",
    "LossSurface",
    "ParameterSlice",
    "loss_surface",
]
