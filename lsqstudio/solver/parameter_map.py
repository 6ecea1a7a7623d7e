"""Maps from the free parameters of a fit to all its parameters and derived quantities.

Fixed values and linear equalities are removed by Gaussian elimination, which gives an affine map.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lsqstudio import formula
from lsqstudio.errors import FitError
from lsqstudio.formula import Name, Node, Number
from lsqstudio.solver.linalg import multiply_with_exact_zeros
from lsqstudio.typing import Floats, Indices

INFEASIBLE_MESSAGE = "The constraints contradict each other: no curve meets them all."
FEASIBILITY_TOLERANCE = 1e-9
"""The relative violation of a constraint that is attributed to rounding error."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ParameterMap(ABC):
    """Free parameters -> all parameters -> derived quantities, with the Jacobian of each step."""

    names: tuple[str, ...] = ()
    """The names of all parameters. Empty for a map between internal coordinates."""
    derived: Mapping[str, Node] = field(default_factory=dict)
    """The derived quantities, as expressions in `names`."""
    free_indices: Indices
    """Which of the initial free parameters remain after the elimination of equalities."""

    @property
    def free_names(self) -> tuple[str, ...]:
        """For a map that was the identity before the elimination of equalities."""
        return tuple(self.names[index] for index in self.free_indices)

    @abstractmethod
    def compute_values(self, free: Floats) -> Floats:
        """Return all parameters, for free parameters along the last axis."""

    @abstractmethod
    def compute_jacobian(self, free: Floats) -> Floats:
        """Return the Jacobian of `compute_values`, with shape (parameters, free parameters)."""

    def compute_derived(self, values: Floats) -> dict[str, Any]:
        """Evaluate the derived quantities, for all parameters along the first axis."""
        variables = dict(zip(self.names, values, strict=True))
        results = formula.get_evaluator(*self.derived.values())(variables)
        return {
            name: np.full(values.shape[1:], result)
            for name, result in zip(self.derived, results, strict=True)
        }

    def compute_derived_jacobian(self, values: Floats) -> Floats:
        """Return the Jacobian of `compute_derived`, with shape (derived, parameters, ...)."""
        variables = dict(zip(self.names, values, strict=True))
        jacobian = np.zeros((len(self.derived), *values.shape))
        for row, tree in zip(jacobian, self.derived.values(), strict=True):
            names = formula.list_names(tree)
            evaluator = formula.get_evaluator(
                *(formula.differentiate(tree, name) for name in names)
            )
            for name, derivative in zip(names, evaluator(variables), strict=True):
                row[self.names.index(name)] = derivative
        return jacobian


@dataclass(frozen=True, eq=False, kw_only=True)
class AffineParameterMap(ParameterMap):
    """values = origin + basis @ free."""

    origin: Floats
    basis: Floats

    @classmethod
    def from_basis(cls, basis: Floats, **fields: Any) -> "AffineParameterMap":
        value_count, free_count = basis.shape
        return cls(
            origin=np.zeros(value_count), basis=basis, free_indices=np.arange(free_count), **fields
        )

    def compute_values(self, free: Floats) -> Floats:
        return self.origin + free @ self.basis.T

    def compute_jacobian(self, free: Floats) -> Floats:
        return self.basis

    def solve_equality(self, row: Floats, value: float) -> "AffineParameterMap | None":
        """Parameterize the free parameters that satisfy row @ values = value by one fewer.

        Return None if the equality is redundant, and raise `FitError` if it is infeasible.
        """
        coefficients, rhs = multiply_with_exact_zeros(row, self.basis), value - row @ self.origin
        if not coefficients.any():
            if abs(rhs) > FEASIBILITY_TOLERANCE * (abs(value) + np.abs(row) @ np.abs(self.origin)):
                raise FitError(INFEASIBLE_MESSAGE)
            return None
        free_count, pivot = len(coefficients), int(np.abs(coefficients).argmax())
        origin, basis = np.zeros(free_count), np.eye(free_count)
        origin[pivot], basis[pivot] = rhs / coefficients[pivot], -coefficients / coefficients[pivot]
        remaining = np.delete(np.arange(free_count), pivot)
        return AffineParameterMap(
            origin=origin, basis=np.delete(basis, pivot, axis=1), free_indices=remaining
        )

    def compose(self, inner: "AffineParameterMap") -> "AffineParameterMap":
        """Return the map that applies `inner` and then this one."""
        return replace(
            self,
            origin=self.compute_values(inner.origin),
            basis=self.basis @ inner.basis,
            free_indices=self.free_indices[inner.free_indices],
        )

    def eliminate_equality(self, row: Floats, value: float) -> "AffineParameterMap":
        """Return the map whose values always satisfy row @ values = value."""
        inner = self.solve_equality(row, value)
        return self if inner is None else self.compose(inner)

    def build_substitutions(self) -> dict[str, Node]:
        """Express each fixed or dependent parameter as a formula in `free_names`."""
        free_names, substitutions = self.free_names, {}
        for name, constant, row in zip(self.names, self.origin, self.basis, strict=True):
            if name not in free_names:
                pairs = zip(free_names, row.tolist(), strict=True)
                terms = (Name(free_name) * factor for free_name, factor in pairs if factor)
                substitutions[name] = formula.simplify(sum(terms, Number(float(constant))))
        return substitutions
