"""Fitting: from `Data` and `FitOptions` to a `Solution`."""

from lsqstudio.solver.data import Data
from lsqstudio.solver.losses import LOSSES, Loss, Observations, parse_loss
from lsqstudio.solver.models import MODELS, Model, parse_model
from lsqstudio.solver.options import ComponentSpec, FitOptions, Hyperparameter
from lsqstudio.solver.penalties import PENALTIES, Penalty, parse_penalty
from lsqstudio.solver.problem import Curve, Problem, Solution, ValidationCurve
from lsqstudio.solver.solve import build_problem, compute_slider_range, solve, solve_problem

__all__ = [
    "LOSSES",
    "MODELS",
    "PENALTIES",
    "ComponentSpec",
    "Curve",
    "Data",
    "FitOptions",
    "Hyperparameter",
    "Loss",
    "Model",
    "Observations",
    "Penalty",
    "Problem",
    "Solution",
    "ValidationCurve",
    "build_problem",
    "compute_slider_range",
    "parse_loss",
    "parse_model",
    "parse_penalty",
    "solve",
    "solve_problem",
]
