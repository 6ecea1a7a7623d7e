"""Validation of the scalar arguments of a result's methods."""

import math
from numbers import Real

import numpy as np

from lsqstudio.errors import FitError


def as_finite_float(value: object, name: str) -> float:
    """Return `value` as a float, or raise a `FitError` that names the parameter `name`."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, np.ndarray | list | tuple):
        raise FitError(f"{name} must be one number, not a sequence. Call this once for each value.")
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise FitError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def as_limit(value: object, name: str) -> float:
    """Like `as_finite_float`, but accept either infinity."""
    if isinstance(value, Real) and math.isinf(value):
        return float(value)
    return as_finite_float(value, name)


def as_integer(value: object, name: str, minimum: int | None = None) -> int:
    """Return `value` as an int. A float such as 1e3 is accepted if it is a whole number."""
    if not (isinstance(value, int | np.integer) or as_finite_float(value, name).is_integer()):
        raise FitError(f"{name} must be a whole number, not {value!r}.")
    integer = int(value)  # type: ignore[call-overload]
    if minimum is not None and integer < minimum:
        raise FitError(f"{name} must be {minimum} or more, not {integer}.")
    return integer
