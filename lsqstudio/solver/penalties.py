"""Shrinkage and selection penalties. Each acts on b, the coefficients of the standardized terms."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.solver import selection
from lsqstudio.solver.options import (
    ComponentSpec,
    Hyperparameter,
    make_registry_decorator,
    parse_component,
)
from lsqstudio.typing import Floats

PENALTIES: dict[str, type["Penalty"]] = {}
register = make_registry_decorator(PENALTIES)

_STRENGTH = Hyperparameter(
    "strength", "Strength λ", "log", lambda value: value >= 0, "0 or more", supports_auto=True
)
_MIX = Hyperparameter("mix", "Mix", "linear", lambda value: 0 <= value <= 1, "from 0 to 1", (0, 1))
_MIN_RELATIVE_STRENGTH = 1e-7
"""A strength below this, relative to the data's scale, has no visible effect."""
_MAX_RELATIVE_RIDGE = 100
"""Ridge never zeroes a coefficient, but at this relative strength the curve looks constant."""


class Penalty(ComponentSpec):
    max_terms: ClassVar[float] = np.inf
    is_shrinkage: ClassVar[bool] = False
    """Whether the primary hyperparameter is the strength of an L1 or L2 term."""
    is_count_limited: ClassVar[bool] = False
    """Whether the primary hyperparameter is the number of terms or components to use."""

    @property
    def l1_ratio(self) -> float:
        """The fraction of a shrinkage penalty's strength that applies to the L1 term."""
        return 0.0

    @property
    def l1(self) -> float:
        """The coefficient of sum(|b|)."""
        return 0.0

    @property
    def l2(self) -> float:
        """The coefficient of sum(b^2) / 2."""
        return 0.0

    @property
    def is_selecting(self) -> bool:
        """Whether the data determine which terms or components are used, as in the lasso."""
        return self.is_count_limited or self.l1 > 0

    def evaluate(self, b: Floats) -> Any:
        """Return the penalty term of the objective, for b along the last axis."""
        return self.l1 * np.abs(b).sum(axis=-1) + (self.l2 / 2 * b * b).sum(axis=-1)

    def solve_paths(self, terms: Floats, targets: Floats, candidates: Floats) -> Floats | None:
        """For a stack of losses |target - terms @ b|^2 / 2, return b by problem and candidate.

        Return None if this penalty has no path algorithm.
        """
        return None


@register
class NoPenalty(Penalty):
    name, title = "none", "None"
    description = "The data alone decide the curve."


@dataclass(frozen=True)
class ShrinkagePenalty(Penalty):
    """strength * (l1_ratio * sum(|b|) + (1 - l1_ratio) * sum(b^2) / 2)."""

    group = "Shrink"
    hyperparameters: ClassVar[tuple[Hyperparameter, ...]] = (_STRENGTH,)
    is_shrinkage = True
    strength: float | None = None

    @property
    def l1(self) -> float:
        return self.primary_hyperparameter * self.l1_ratio

    @property
    def l2(self) -> float:
        return self.primary_hyperparameter * (1 - self.l1_ratio)

    def compute_strength_range(self, gradient: float, b_scale: float) -> tuple[float, float]:
        """Return strengths from no visible effect to a constant curve.

        `gradient` is the typical gradient of the loss at b = 0, and `b_scale` the typical b.
        """
        l1_part, l2_scale = self.l1_ratio / gradient, (1 - self.l1_ratio) * b_scale
        low = _MIN_RELATIVE_STRENGTH / (l1_part + l2_scale / gradient)
        return low, 1 / (l1_part + l2_scale / (_MAX_RELATIVE_RIDGE * gradient))


@register
class Ridge(ShrinkagePenalty):
    name, title = "ridge", "Ridge"
    description = "Shrinks all terms, to calm a wild curve."
    l1_ratio = 0.0

    def solve_paths(self, terms: Floats, targets: Floats, candidates: Floats) -> Floats:
        u, singular_values, vt = np.linalg.svd(terms, full_matrices=False)
        values = singular_values[:, None]
        return (values * (targets[:, None] @ u) / (values**2 + candidates[:, None])) @ vt


@register
class Lasso(ShrinkagePenalty):
    name, title = "lasso", "Lasso"
    description = "Shrinks terms, and drops the weakest."
    l1_ratio = 1.0

    def solve_paths(self, terms: Floats, targets: Floats, candidates: Floats) -> Floats:
        strengths, knots = selection.compute_lars_paths(terms, targets, True, candidates.min())
        paths = np.zeros((len(knots), len(candidates), knots.shape[2]))
        for problem, index in np.argwhere(knots.any(axis=1)).tolist():
            values = knots[problem, :, index]
            paths[problem, :, index] = np.interp(-candidates, -strengths[problem], values)
        return paths


@register
@dataclass(frozen=True)
class ElasticNet(ShrinkagePenalty):
    name, title = "elastic_net", "Elastic net"
    description = "Drops terms like lasso, and shares among alike ones like ridge."
    hyperparameters = (_STRENGTH, _MIX)
    mix: float = 0.5

    @property
    def l1_ratio(self) -> float:
        return self.mix


def _make_count_hyperparameters(label: str) -> tuple[Hyperparameter]:
    count = Hyperparameter(
        "count", label, "count", lambda value: value >= 0, "a whole number", supports_auto=True
    )
    return (count,)


@dataclass(frozen=True)
class SelectionPenalty(Penalty, ABC):
    """Least squares on `count` terms or components. It adds no term to the objective."""

    group = "Select"
    hyperparameters = _make_count_hyperparameters("Terms")
    is_count_limited = True
    count: int | None = None

    @abstractmethod
    def compute_steps(self, terms: Floats, target: Floats) -> Floats:
        """Return a row of b for each count from 0, ending where more would not improve the fit."""

    def solve_paths(self, terms: Floats, targets: Floats, candidates: Floats) -> Floats:
        paths = map(self.compute_steps, terms, targets)
        return np.array([path.take(candidates.astype(int), axis=0, mode="clip") for path in paths])


@register
class BestSubset(SelectionPenalty):
    name, title = "subset", "Best subset"
    description = "Keeps the few terms that fit best together."
    max_terms = 20

    def compute_steps(self, terms: Floats, target: Floats) -> Floats:
        return selection.find_best_subsets(terms, target)


@register
class LeastAngle(SelectionPenalty):
    name, title = "lar", "Least angle (LAR)"
    description = "Brings terms in one at a time, each only as far as it earns."

    def compute_steps(self, terms: Floats, target: Floats) -> Floats:
        return selection.compute_lars_paths(terms[None], target[None], is_lasso=False)[1][0]


@register
class PrincipalComponents(SelectionPenalty):
    name, title = "pcr", "Principal components (PCR)"
    description = "Fits along the directions in which the terms vary most."
    hyperparameters = _make_count_hyperparameters("Components")

    def compute_steps(self, terms: Floats, target: Floats) -> Floats:
        return selection.compute_pcr_path(terms, target)


@register
class PartialLeastSquares(SelectionPenalty):
    name, title = "pls", "Partial least squares (PLS)"
    description = "Fits along the directions in which the terms vary most with y."
    hyperparameters = _make_count_hyperparameters("Components")

    def compute_steps(self, terms: Floats, target: Floats) -> Floats:
        return selection.compute_pls_path(terms, target)


@lru_cache(256)
def parse_penalty(text: str) -> Penalty:
    if penalty := parse_component(text, PENALTIES):
        return penalty
    names = format_list(list(PENALTIES), max_items=None)
    raise FitError(f"{text!r} is not a penalty. The penalties are {names}.")
