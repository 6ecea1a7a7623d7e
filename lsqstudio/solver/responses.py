"""Several responses as one problem: their rows are stacked, and a last predictor tells them apart.

That predictor holds the index of each row's response, so that every loss, constraint and statistic
treats the stack as a fit with one more predictor.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.solver.data import WEIGHTING_FIELDS, Data
from lsqstudio.solver.problem import Curve, Problem, Solution
from lsqstudio.typing import Floats, Indices

_MAX_WEIGHT_ITERATIONS = 100
_WEIGHT_TOLERANCE = 1e-5
_MIN_VARIANCE_RATIO = 1e-24
"""Keeps the weight of a response that is fitted exactly finite."""


def build_data(x: ArrayLike, y: ArrayLike | Mapping[str, ArrayLike], **keywords: Any) -> Data:
    """Extend `Data.from_arrays` to `y` and weighting that are mappings by response name."""
    if not isinstance(y, Mapping):
        return Data.from_arrays(x, y, **keywords)
    if not y or not all(isinstance(name, str) for name in y):
        raise FitError("A mapping for y needs at least one column, with its name as text.")
    if len(y) > 1 and keywords.get("covariance") is not None:
        raise FitError("Several responses take no covariance matrix. Give sigma instead.")
    notes, parts = tuple(keywords.pop("notes", ())), []
    for name, values in y.items():
        own = {key: _select_for_response(value, key, name) for key, value in keywords.items()}
        own["y_name"] = name
        try:
            parts.append(Data.from_arrays(x, values, **own))
        except FitError as error:
            raise FitError(f"In {name}: {error}" if len(y) > 1 else str(error)) from None
    data = stack_responses(parts) if len(parts) > 1 else parts[0]
    return replace(data, notes=(*notes, *data.notes))


def _select_for_response(value: Any, keyword: str, name: str) -> Any:
    if keyword not in WEIGHTING_FIELDS or not isinstance(value, Mapping):
        return value
    if name not in value:
        raise FitError(f"{keyword} has {format_list(list(value))}, but nothing for {name}.")
    return value[name]


def stack_responses(parts: Sequence[Data]) -> Data:
    """Stack data that have the same predictors and the same kinds of weighting."""
    first, names = parts[0], tuple(part.y_name for part in parts)
    legend = ", ".join(f"{index} = {name}" for index, name in enumerate(names))
    weighting: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in WEIGHTING_FIELDS
        if getattr(first, name) is not None
    }
    return replace(
        first,
        x=np.concatenate(
            [append_response_index(part.x, index) for index, part in enumerate(parts)]
        ),
        y=np.concatenate([part.y for part in parts]),
        x_names=(*first.x_names, f"Response ({legend})"),
        y_name=", ".join(names),
        notes=tuple(f"{part.y_name}: {note}" for part in parts for note in part.notes),
        source_indices=np.concatenate([part.row_indices for part in parts]),
        response_names=names,
        unknowns=None,
        **weighting,
    )


def append_response_index(x: Floats, index: int) -> Floats:
    return np.column_stack([x, np.full(len(x), float(index))])


def repeat_for_responses(x: Floats, data: Data) -> Floats:
    """Return the points `x` once for each response of `data`, or as they are if it has one."""
    count = len(data.response_names)
    return (
        np.concatenate([append_response_index(x, index) for index in range(count)]) if count else x
    )


def get_response_indices(data: Data) -> Indices:
    """Return the index of each stacked row's response."""
    return data.x[:, -1].astype(np.intp)


def select_response(data: Data, index: int) -> tuple[Data, Indices]:
    """Return one response's data without the last predictor, and its rows in the stack."""
    rows = np.flatnonzero(get_response_indices(data) == index)
    part = data.take_rows(rows)
    x = part.x[:, 0] if data.predictor_count == 2 else part.x[:, :-1]
    names = {"x_names": data.x_names[:-1], "y_name": data.response_names[index]}
    return replace(part, x=np.ascontiguousarray(x), response_names=(), **names), rows  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False, kw_only=True)
class ResponseCurve(Curve):
    """One response of a curve over stacked rows, as a function of the other predictors."""

    stacked_curve: Curve
    index: int

    @classmethod
    def from_stacked(cls, curve: Curve, index: int) -> "ResponseCurve":
        return cls(
            names=curve.names,
            values=curve.values,
            theta=curve.theta,
            stacked_curve=curve,
            index=index,
        )

    def predict(self, x: Floats, theta: Floats | None = None) -> Floats:
        return self.stacked_curve.predict(append_response_index(x, self.index), theta)

    def compute_jacobian(self, x: Floats, theta: Floats | None = None) -> Floats:
        return self.stacked_curve.compute_jacobian(append_response_index(x, self.index), theta)


def solve_with_variance_weights(problem: Problem, previous: Solution | None) -> Solution:
    """Weight each response by the inverse of its mean squared residual, at the fixed point."""
    data, groups = problem.data, get_response_indices(problem.data)
    base_weight = np.ones(len(data)) if data.weight is None else data.weight
    weights = np.ones(len(data.response_names))
    solution = problem.model.solve(problem, previous)
    is_provisional = solution.is_provisional
    for _ in range(_MAX_WEIGHT_ITERATIONS):
        sums = np.bincount(groups, base_weight * solution.scaled_residuals**2, len(weights))
        variances = sums / np.bincount(groups, minlength=len(weights)).clip(1)
        if not (pooled := sums.sum() / len(data)):
            break
        previous_weights, weights = weights, pooled / variances.clip(_MIN_VARIANCE_RATIO * pooled)
        if np.allclose(weights, previous_weights, rtol=_WEIGHT_TOLERANCE, atol=0):
            break
        weighted = solution.problem.replace_fields(
            data=replace(data, weight=base_weight * weights[groups]), loss=problem.loss
        )
        solution = weighted.model.solve(weighted, solution)
    return solution.replace_fields(is_provisional=is_provisional)
