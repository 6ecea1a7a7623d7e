"""Loss functions of the residuals. Importing a module registers the named ones."""

from functools import lru_cache

from lsqstudio.solver.losses import standard

from lsqstudio.solver.losses.counts import CountLoss  # isort: skip
from lsqstudio.solver.losses.base import LOSSES, Kink, Loss, Observations, ThresholdedLoss
from lsqstudio.solver.losses.formula import FormulaLoss
from lsqstudio.solver.options import parse_component

__all__ = [
    "LOSSES",
    "CountLoss",
    "FormulaLoss",
    "Kink",
    "Loss",
    "Observations",
    "ThresholdedLoss",
    "parse_loss",
    "standard",
]


@lru_cache(256)
def parse_loss(text: str) -> Loss:
    """Parse the name of a registered loss, and anything else as a formula."""
    return parse_component(text, LOSSES) or FormulaLoss.parse(text)
