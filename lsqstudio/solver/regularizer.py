"""Penalties, bounds and equalities in the one form that every optimizer takes.

That form is a ridge term plus a sum of kinks (convex functions with two linear pieces), in
coordinates u from which the equalities have been eliminated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.solver.linalg import (
    QRFactorization,
    compute_column_norms,
    compute_r_factor,
    multiply_with_exact_zeros,
    solve_least_squares,
)
from lsqstudio.solver.parameter_map import AffineParameterMap
from lsqstudio.solver.penalties import Penalty
from lsqstudio.typing import Floats, Indices, Mask


class Iterate(NamedTuple):
    """A point in a `Regularizer`'s coordinates."""

    u: Floats
    active_set: tuple[int, ...] = ()
    """The kinks that u lies exactly on."""
    is_converged: bool = True
    is_unique: bool = True


@dataclass(frozen=True, eq=False)
class Regularizer:
    """|ridge_matrix @ u - ridge_target|^2 / 2 + sum(max(left_slopes * v, right_slopes * v)).

    Here v = kink_matrix @ u - kink_locations. A lasso term is a kink with slopes -λ and λ, and a
    bound is one with slopes 0 and infinity.
    """

    parameter_map: AffineParameterMap
    """Maps u to a theta that satisfies the equalities."""
    ridge_matrix: Floats
    ridge_target: Floats
    kink_matrix: Floats
    kink_locations: Floats
    left_slopes: Floats
    right_slopes: Floats

    @classmethod
    def from_basis(cls, basis: Floats) -> "Regularizer":
        """Return the zero regularizer, with theta = basis @ u."""
        no_rows, empty = np.zeros((0, basis.shape[1])), np.zeros(0)
        parameter_map = AffineParameterMap.from_basis(basis)
        return cls(parameter_map, no_rows, empty, no_rows, empty, empty, empty)

    @property
    def basis(self) -> Floats:
        """The Jacobian of theta with respect to u."""
        return self.parameter_map.basis

    @property
    def is_bound(self) -> Mask:
        """For each kink, whether it is a bound and not a penalty term."""
        return np.isinf(self.right_slopes)

    def compute_theta(self, u: Floats) -> Floats:
        return self.parameter_map.compute_values(u)

    def with_ridge(self, rows: Floats, target: Floats | float = 0.0) -> "Regularizer":
        return replace(
            self,
            ridge_matrix=np.vstack([self.ridge_matrix, rows]),
            ridge_target=np.concatenate([self.ridge_target, np.full(len(rows), target)]),
        )

    def with_kinks(
        self, rows: Floats, locations: Floats | float, left_slope: float, right_slope: float
    ) -> "Regularizer":
        return replace(
            self,
            kink_matrix=np.vstack([self.kink_matrix, rows]),
            kink_locations=np.concatenate([self.kink_locations, np.full(len(rows), locations)]),
            left_slopes=np.concatenate([self.left_slopes, np.full(len(rows), left_slope)]),
            right_slopes=np.concatenate([self.right_slopes, np.full(len(rows), right_slope)]),
        )

    def drop_penalty(self) -> "Regularizer":
        """Keep only the bounds and equalities."""
        is_bound = self.is_bound
        return replace(
            self,
            ridge_matrix=self.ridge_matrix[:0],
            ridge_target=self.ridge_target[:0],
            kink_matrix=self.kink_matrix[is_bound],
            kink_locations=self.kink_locations[is_bound],
            left_slopes=self.left_slopes[is_bound],
            right_slopes=self.right_slopes[is_bound],
        )

    def eliminate_equality(self, row: Floats, value: float) -> "Regularizer":
        """Impose row @ theta = value, by expressing one coordinate of u in terms of the others."""
        inner = self.parameter_map.solve_equality(row, value)
        if inner is None:
            return self
        return replace(
            self,
            parameter_map=self.parameter_map.compose(inner),
            ridge_matrix=self.ridge_matrix @ inner.basis,
            ridge_target=self.ridge_target - self.ridge_matrix @ inner.origin,
            kink_matrix=multiply_with_exact_zeros(self.kink_matrix, inner.basis),
            kink_locations=self.kink_locations - self.kink_matrix @ inner.origin,
        )

    def compute_ridge_residuals(self, u: Floats) -> Floats:
        return self.ridge_target - self.ridge_matrix @ u

    def compute_kink_offsets(self, iterate: Iterate) -> Floats:
        """Return v, with exact zeros for the active set."""
        offsets = self.kink_matrix @ iterate.u - self.kink_locations
        offsets[list(iterate.active_set)] = 0.0
        return offsets

    def compute_kink_cost(self, iterate: Iterate) -> float:
        """Return the sum of the kinks, without the bounds."""
        offsets = self.compute_kink_offsets(iterate)
        right_slopes = np.where(self.is_bound, 0.0, self.right_slopes)
        return float(np.maximum(self.left_slopes * offsets, right_slopes * offsets).sum())

    def compute_penalty(self, iterate: Iterate) -> float:
        """Return the regularizer's value at a feasible iterate."""
        residuals = self.compute_ridge_residuals(iterate.u)
        return float(residuals @ residuals) / 2 + self.compute_kink_cost(iterate)


@dataclass(frozen=True, eq=False)
class PenaltyTerms:
    """The coordinates that a penalty acts on: theta = basis @ u, and b = u[penalized_indices]."""

    transform: Floats
    """`basis`, or only its diagonal if it has no other entries."""
    penalized_indices: Indices

    @cached_property
    def basis(self) -> Floats:
        return np.diag(self.transform) if self.transform.ndim == 1 else self.transform

    def compute_theta(self, u: Floats) -> Floats:
        """Map u, along the last axis, to theta."""
        return multiply_by_transform(u, self.transform.T)

    @property
    def selection_matrix(self) -> Floats:
        """The matrix that maps u to b."""
        return np.eye(self.basis.shape[1])[self.penalized_indices]

    def build_regularizer(self, penalty: Penalty) -> Regularizer:
        """Convert `penalty`. Under an L1 penalty, kink i belongs to penalized term i."""
        regularizer = Regularizer.from_basis(self.basis)
        if penalty.l2:
            regularizer = regularizer.with_ridge(np.sqrt(penalty.l2) * self.selection_matrix)
        if penalty.l1:
            regularizer = regularizer.with_kinks(
                self.selection_matrix, 0.0, -penalty.l1, penalty.l1
            )
        return regularizer

    def find_dropped_terms(self, regularizer: Regularizer, iterate: Iterate) -> list[int]:
        """Return the indices of the terms that the penalty has set to 0."""
        is_bound = regularizer.is_bound
        return [int(self.penalized_indices[i]) for i in iterate.active_set if not is_bound[i]]

    def solve_path(
        self, qr: QRFactorization, penalty: Penalty, candidates: Floats
    ) -> Floats | None:
        """Return a row of u for each candidate, under unconstrained least squares.

        Return None if `penalty` has no path algorithm.
        """
        paths = solve_penalty_paths([(self, qr)], penalty, candidates)
        return None if paths is None else paths[0]


class _ProjectedProblem:
    """Least squares in the penalized terms, with the unpenalized terms projected out."""

    def __init__(self, terms: PenaltyTerms, qr: QRFactorization) -> None:
        columns = multiply_by_transform(qr.r, terms.transform)
        self._penalized, self._size = terms.penalized_indices, columns.shape[1]
        self._unpenalized = np.delete(np.arange(self._size), self._penalized)
        target = qr.compute_reduced_residuals(np.zeros(len(qr.origin)))
        augmented = np.column_stack([columns[:, self._penalized], target])
        self._regressions = solve_least_squares(columns[:, self._unpenalized], augmented)
        self.matrix = augmented - columns[:, self._unpenalized] @ self._regressions
        """[terms, target]."""
        is_rounding = compute_column_norms(self.matrix) < 1e-14 * compute_column_norms(augmented)
        self.matrix[:, is_rounding] = 0.0

    def compute_u(self, b: Floats) -> Floats:
        u, regressions = np.empty((len(b), self._size)), self._regressions
        u[:, self._penalized] = b
        u[:, self._unpenalized] = regressions[:, -1] - b @ regressions[:, :-1].T
        return u


def solve_penalty_paths(
    problems: Sequence[tuple[PenaltyTerms, QRFactorization]], penalty: Penalty, candidates: Floats
) -> list[Floats] | None:
    """Return `PenaltyTerms.solve_path` for each problem, solving those of one shape together."""
    if not all(len(terms.penalized_indices) and len(qr.qt_target) for terms, qr in problems):
        return None
    projections, paths = [_ProjectedProblem(*problem) for problem in problems], list[Floats]()
    for _, members in groupby(projections, lambda each: each.matrix.shape):
        group = list(members)
        stack = np.array([each.matrix for each in group])
        if (b := penalty.solve_paths(stack[..., :-1], stack[..., -1], candidates)) is None:
            return None
        paths += map(_ProjectedProblem.compute_u, group, b)
    return paths


def multiply_by_transform(rows: Floats, transform: Floats) -> Floats:
    """Return rows @ transform, where a diagonal matrix may be given as its diagonal."""
    return rows * transform if transform.ndim == 1 else rows @ transform


def compute_term_std(unweighted_r_factor: Floats, terms_to_theta: Floats) -> Floats:
    """Return each term's standard deviation, with divisor n. It is 0 for a constant term."""
    r_factor = compute_r_factor(unweighted_r_factor)
    terms = multiply_by_transform(r_factor[:, 1:], terms_to_theta) / abs(r_factor[0, 0])
    std = compute_column_norms(terms[1:], zero_value=0.0)
    return np.where(std > 1e-13 * compute_column_norms(terms), std, 0.0)
