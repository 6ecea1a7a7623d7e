"""Least squares on a stack of series, for a model that is linear in all its parameters."""

from dataclasses import dataclass

import numpy as np

from lsqstudio.solver.batch.series_stack import SeriesStack
from lsqstudio.solver.batch.stacked_minima import ROUNDOFF_MARGIN, invert_hessians
from lsqstudio.solver.model_function import ModelFunction, Predictors
from lsqstudio.solver.models.linear import Basis
from lsqstudio.typing import Floats, Mask


@dataclass(frozen=True, eq=False)
class BasisFunction(ModelFunction):
    """A linear model as a function of theta. Only a single predictor may differ between series."""

    basis: Basis

    @classmethod
    def from_basis(cls, basis: Basis) -> "BasisFunction":
        unbounded = np.full(basis.size, np.inf)
        return cls(basis.names, -unbounded, unbounded, None, basis)

    def evaluate(self, values: Floats, x: Predictors) -> Floats:
        return (self.compute_jacobian(values, x) @ values[..., None])[..., 0]

    def compute_jacobian(self, values: Floats, x: Predictors) -> Floats:
        first, *others = x.values()
        points = np.column_stack([first, *others]) if others else first.ravel()
        columns = self.basis.evaluate_columns(points).T.reshape(*first.shape, self.basis.size)
        return np.broadcast_to(columns, (*values.shape[:-1], *columns.shape[-2:]))


def solve_linear_stack(function: ModelFunction, stack: SeriesStack) -> tuple[Floats, Mask]:
    """Return each series' parameters, and whether they are interior and well determined.

    A common design is factorized once. An exact fit is left out, as a single fit rounds it.
    """
    values = np.zeros((len(stack.y), len(function.names)))
    design_count = 1 if stack.has_common_design else len(values)
    columns, offset = stack.compute_jacobian_and_fitted(function, values[:design_count])
    inverse_gram, is_identifiable = invert_hessians(columns @ columns.mT)
    # With one design, the series are the rows of one matrix product.
    residuals = stack.apply_weights(stack.y - offset).reshape(design_count, -1, len(stack))
    for _ in range(2):  # Iterative refinement restores the digits that the Gram matrix loses.
        correction = residuals @ columns.mT @ inverse_gram
        residuals -= correction @ columns
        values += correction.reshape(values.shape)
    is_inexact = np.vecdot(residuals, residuals).ravel() > ROUNDOFF_MARGIN * stack.roundoff_costs
    is_interior = ((values > function.lower) & (values < function.upper)).all(axis=1)
    return values, is_identifiable & is_inexact & is_interior
