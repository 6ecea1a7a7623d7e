"""The computations behind the teaching aids. One that does not apply raises `FitError`."""

from lsqstudio.analysis.teaching.optimizers import (
    DESCENT_METHODS,
    DescentMethod,
    SliceObjective,
    get_descent_method,
)
from lsqstudio.analysis.teaching.trajectory import DescentStatus, Trajectory, compute_trajectories

__all__ = [
    "DESCENT_METHODS",
    "DescentMethod",
    "DescentStatus",
    "SliceObjective",
    "Trajectory",
    "compute_trajectories",
    "get_descent_method",
]
