"""A loss entered as a formula in r, y and f. Its convexity and kinks are found by probing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from lsqstudio import formula
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.formula import Call, Name, Node, call
from lsqstudio.solver.data import Data
from lsqstudio.solver.losses.base import LOSSES, Kink, Loss, Observations
from lsqstudio.typing import Floats

_VARIABLES = ("r", "y", "f")
_PROBE_MAGNITUDES = np.geomspace(1e-6, 1e6, 97)
_PROBES = np.concatenate([-_PROBE_MAGNITUDES[::-1], [0.0], _PROBE_MAGNITUDES])[:, None]
"""Residuals at which to probe the loss, in units of the standard deviation of y."""
_PROBED_ROW_COUNT = 9
_CONTINUATION_STAGE_COUNT = 10
"""Each stage divides the smoothing radii by 10."""


@dataclass(frozen=True)
class FormulaLoss(Loss):
    name, title, group = "typed", "Typed formula", "Your own"
    description = "Any cost in r (residual), y and f (fitted value)."
    text: str
    tree: Node = field(repr=False)
    """In r, y and sigma."""
    is_convex_on_data: bool = False
    kink_probe_distance: float | None = None
    """A typical residual if the loss is a single kink at r = 0, and otherwise None."""
    smoothing_radii: tuple[float, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        tree = formula.parse(text) if text.strip() else formula.Number(0.0)
        names = formula.list_names(tree)
        if not {"r", "f"} & set(names):
            raise FitError(
                f"{text!r} is not a loss. Type a formula in the residual r, such as "
                f"max(3*r, -r), or choose {format_list(list(LOSSES), None, 'or')}."
            )
        if unknown := [name for name in names if name not in _VARIABLES]:
            raise FitError(f"A typed loss can use r, y and f, but not {unknown[0]!r}.")
        fitted = Name("y") - Name("r") * Name("sigma")
        return cls(text.strip(), formula.substitute(tree, {"f": fitted}))

    def __str__(self) -> str:
        return self.text

    @property
    def is_convex(self) -> bool:
        return self.is_convex_on_data

    def rho(self, r: Floats, observations: Observations) -> Floats:
        return self._evaluate_tree(self.tree, r, observations)

    def psi(self, r: Floats, observations: Observations) -> Floats:
        return self._evaluate_derivative(1, r, observations)

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        return np.nan_to_num(self._evaluate_derivative(2, r, observations), posinf=0, neginf=0)

    def get_kinks(self, observations: Observations) -> tuple[Kink, ...]:
        if (step := self.kink_probe_distance) is None:
            return ()
        left, middle, right = (self.rho(np.array(r), observations) for r in (-step, 0.0, step))
        return (Kink(0.0, (middle - left) / step, (right - middle) / step),)

    def iter_continuation_stages(self, r: Floats, observations: Observations) -> Iterator[Loss]:
        smoothed, kink_arguments = _smooth_kinks(self.tree)
        if not kink_arguments:
            yield self
            return
        values = (self._evaluate_tree(argument, r, observations) for argument in kink_arguments)
        scales = np.nan_to_num([np.nanmean(np.abs(each)) for each in values], posinf=0)
        for digits in range(1, _CONTINUATION_STAGE_COUNT + 1):
            radii = scales * 10.0**-digits + 1e-150
            yield self.replace_fields(tree=smoothed, smoothing_radii=tuple(radii))

    def prepare_for_data(self, data: Data) -> Self:
        observations = Observations.from_data(data)
        scale = float(np.std(data.y) or abs(data.y[0]) or 1.0) / float(np.mean(observations.sigma))
        near_zero = np.array([[-1e-3], [0.0], [1e-3]]) * scale
        is_undefined = np.asarray(~np.isfinite(self.rho(near_zero, observations)).any(axis=0))
        data.reject_rows(
            is_undefined, "The typed loss is undefined", "Exclude them, or change the loss."
        )
        rows = np.argsort(data.y)[np.linspace(0, len(data) - 1, _PROBED_ROW_COUNT).astype(int)]
        r = _PROBES * scale
        losses = self.rho(r, observations.take_rows(rows))
        self._require_minimum(losses)
        is_convex, is_single_kink = _classify_shape(r, losses)
        return self.replace_fields(
            is_convex_on_data=is_convex, kink_probe_distance=scale if is_single_kink else None
        )

    def _require_minimum(self, losses: Floats) -> None:
        minimum = np.where(np.isnan(losses), np.inf, losses).min(axis=0)
        if np.isneginf(losses[len(_PROBE_MAGNITUDES)]).any():
            raise FitError(f"The loss {self} has no minimum: it is unbounded below near r = 0.")
        for extreme, side in ((losses[0], "above"), (losses[-1], "below")):
            if (extreme <= minimum).all():
                raise FitError(
                    f"The loss {self} has no minimum: it does not increase as the curve moves far "
                    f"{side} the points. It must increase on both sides, as abs(r) does."
                )

    @cached_property
    def _derivatives(self) -> tuple[Node, Node]:
        first = formula.differentiate(self.tree, "r")
        return first, formula.differentiate(first, "r")

    def _evaluate_derivative(self, order: int, r: Floats, observations: Observations) -> Floats:
        # At r = 0, a derivative with a finite limit can evaluate to 0/0.
        values = self._evaluate_tree(self._derivatives[order - 1], r, observations)
        return np.where(np.isnan(values) & (r == 0), 0.0, values)

    def _evaluate_tree(self, tree: Node, r: Floats, observations: Observations) -> Floats:
        radii = {f"_{index}": radius for index, radius in enumerate(self.smoothing_radii)}
        return formula.evaluate(tree, {"r": r, **observations._asdict(), **radii})


def _classify_shape(r: Floats, losses: Floats) -> tuple[bool, bool]:
    """Return whether the probed loss is convex, and whether it is a single kink at r = 0."""
    with np.errstate(all="ignore"):
        slopes = np.diff(losses, axis=0) / np.diff(r, axis=0)
        tolerance = 1e-9 * np.abs(slopes) + 1e-14 * np.abs(losses[1:] / np.diff(r, axis=0))
        is_concave = np.diff(slopes, axis=0) < -(tolerance[1:] + tolerance[:-1])
        end_slopes = np.repeat(slopes[[0, -1]], len(_PROBE_MAGNITUDES), axis=0)
        has_linear_sides = (np.abs(slopes - end_slopes) <= tolerance).all()
        is_single_kink = bool(has_linear_sides and (slopes[0] < slopes[-1]).all())
    return not (is_concave.any() or np.isnan(losses).any()), is_single_kink


def _smooth_kinks(tree: Node) -> tuple[Node, list[Node]]:
    """Replace each |v| in abs, sign, min and max by sqrt(v^2 + radius^2).

    Return the new tree, whose radii are variables named _0, _1, ..., and the original v of each.
    """
    kink_arguments: list[Node] = []

    def build_smooth_abs(smoothed: Node, original: Node) -> Node:
        kink_arguments.append(original)
        return call("sqrt", smoothed**2 + Name(f"_{len(kink_arguments) - 1}") ** 2)

    def visit(node: Node, args: list[Node]) -> Node:
        if not isinstance(node, Call) or "r" not in node.names:
            return node
        match node.function, args:
            case "abs", [inner]:
                return build_smooth_abs(inner, node.args[0])
            case "sign", [inner]:
                return inner / build_smooth_abs(inner, node.args[0])
            case "max" | "min", [first, second]:
                gap = build_smooth_abs(first - second, node.args[0] - node.args[1])
                return (first + second + (gap if node.function == "max" else -gap)) / 2
        return Call(node.function, tuple(args))

    return formula.reduce_tree(tree, visit), kink_arguments
