"""Textbook derivations of a fit: regression sums, normal equations, QR and orthogonal projection.

The coefficients are computed from the data, independently of the solver's answer.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.teaching.interactive_fit import is_ridge_or_none, require_independent_fit
from lsqstudio.errors import FitError
from lsqstudio.solver import Solution
from lsqstudio.solver.data import get_predictor_columns
from lsqstudio.solver.linalg import (
    compute_augmented_r_factor,
    compute_column_norms,
    merge_r_factors,
)
from lsqstudio.typing import Floats

MAX_TERMS = 8
DISPLAYED_ROW_COUNT = 12
_MAX_CONDITION_NUMBER = 1e9
"""Of the equilibrated design matrix. Above it, the normal equations are numerically singular."""


@dataclass(frozen=True)
class RegressionSums:
    """The table of sums for a straight line, whose totals are `n`, `x`, `y`, `xy` and `xx`.

    With weights, the first column is w, the others are multiplied by w, and `n` is the sum of w.
    """

    headings: tuple[str, ...]
    first_rows: Floats
    totals: Floats
    point_count: int
    center: float
    """The value subtracted from x."""
    n: float
    x: float
    y: float
    xy: float
    xx: float

    @classmethod
    def from_solution(cls, solution: Solution) -> Self:
        _require_closed_form(solution)
        data, center = solution.problem.data, solution.curve.center
        if solution.problem.penalty.primary_hyperparameter:
            raise FitError("These sums include no penalty. For ridge, see Normal equations.")
        if data.predictor_count > 1 or not _is_straight_line(solution):
            raise FitError("These sums give a straight line. For this model, see the Design page.")
        if data.x_range[0] == data.x_range[1]:
            raise FitError("Every point has the same x, so the slope would be 0 divided by 0.")
        x, y, weight = data.x - center, data.y, data.effective_weight
        columns = {"x": x, "y": y, "xy": x * y, "x²": x * x}
        if is_weighted(solution):
            weighted = {f"w{name}": weight * values for name, values in columns.items()}
            columns = {"w": weight} | weighted
        totals = np.array([values.sum() for values in columns.values()])
        rows = np.column_stack([values[:DISPLAYED_ROW_COUNT] for values in columns.values()])
        return cls(tuple(columns), rows, totals, len(data), center, weight.sum(), *totals[-4:])

    @property
    def slope(self) -> float:
        return (self.n * self.xy - self.x * self.y) / (self.n * self.xx - self.x**2)

    @property
    def intercept(self) -> float:
        return (self.y - self.slope * self.x) / self.n


@dataclass(frozen=True)
class NormalEquations:
    """XᵀXβ = Xᵀy and Rβ = Qᵀy. With weights, the rows of X and y are multiplied by √w."""

    names: tuple[str, ...]
    point_count: int
    first_rows: Floats
    """The first rows of the augmented matrix [X, y]."""
    gram: Floats
    """XᵀX."""
    moments: Floats
    """Xᵀy."""
    ridge: Floats | None
    """The matrix that ridge adds to XᵀX. For QR, its square root is stacked under X."""
    r: Floats
    qty: Floats
    condition_number: float

    @classmethod
    def from_solution(cls, solution: Solution) -> Self:
        _require_closed_form(solution)
        names, point_count = solution.curve.names, len(solution.problem.data)
        if len(names) > MAX_TERMS:
            raise FitError(f"The matrices are shown for up to {MAX_TERMS} coefficients.")

        def read_block(rows: slice) -> tuple[Floats, Floats]:
            columns = _build_augmented_matrix(solution, rows).T
            return columns[:-1], columns[-1]

        data_factor = compute_augmented_r_factor(read_block, point_count)
        ridge_root = _compute_ridge_root(solution)
        r, qty = _factorize_with_ridge(data_factor, ridge_root)
        products = data_factor.T @ data_factor
        gram, moments = products[:-1, :-1], products[:-1, -1]
        ridge_root[np.abs(ridge_root) < 1e-13 * np.sqrt(gram.diagonal())] = 0.0  # Roundoff.
        ridge = ridge_root.T @ ridge_root if len(ridge_root) else None
        rows = _build_augmented_matrix(solution, slice(DISPLAYED_ROW_COUNT))
        return cls(names, point_count, rows, gram, moments, ridge, r, qty, float(np.linalg.cond(r)))

    @property
    def first_rows_of_q(self) -> Floats:
        return np.linalg.solve(self.r.T, self.first_rows[:, :-1].T).T.astype(float)

    @property
    def coefficients(self) -> Floats:
        return np.linalg.solve(self.r, self.qty).astype(float)


@dataclass(frozen=True)
class SumsOfSquares:
    """total = explained + residual + cross_term, weighted and about the mean of y."""

    mean: float
    total: float
    explained: float
    residual: float

    @classmethod
    def from_solution(cls, solution: Solution) -> Self:
        _require_independent_y_errors(solution)
        y, weight = solution.problem.data.y, solution.problem.data.effective_weight
        if y.min() == y.max():
            raise FitError("Every point has the same y, so there is no variation to split.")
        mean = float(weight @ y / weight.sum())
        deviations = y - mean, solution.fitted - mean, solution.residuals
        return cls(mean, *(float(weight @ deviation**2) for deviation in deviations))

    @property
    def cross_term(self) -> float:
        """Twice the sum of (f - mean)(y - f), which is 0 for least squares with an intercept."""
        cross_term = self.total - self.explained - self.residual
        return cross_term if abs(cross_term) > 1e-7 * self.total else 0.0


@dataclass(frozen=True)
class ColumnSpaceProjection:
    """A fit to three points, as vectors in 3D. With weights, they are multiplied by √w."""

    names: tuple[str, ...]
    columns: Floats
    """The transposed design matrix: one row per coefficient."""
    y: Floats
    fitted: Floats

    @classmethod
    def from_solution(cls, solution: Solution) -> Self:
        _require_independent_y_errors(solution)
        _require_linear_model(solution)
        point_count, names = len(solution.problem.data), solution.curve.names
        if point_count != 3:
            raise FitError(
                "Each point is one dimension, so this picture needs exactly 3 points, "
                f"not {point_count:,}."
            )
        if len(names) > 2:
            raise FitError("Three coefficients span the whole space. Choose a straight line.")
        columns = _build_augmented_matrix(solution, slice(None)).T
        fitted = solution.fitted * np.sqrt(solution.problem.data.effective_weight)
        return cls(names, columns[:-1], columns[-1], fitted)

    @property
    def is_orthogonal(self) -> bool:
        """Whether the residual vector is orthogonal to every column."""
        norms = compute_column_norms(self.columns, axis=1)
        components = np.abs(self.columns @ (self.y - self.fitted)) / norms
        return bool((components <= 1e-9 * np.linalg.norm(self.y)).all())


def is_weighted(solution: Solution) -> bool:
    return solution.problem.data.sqrt_weight is not None


def _build_augmented_matrix(solution: Solution, rows: slice) -> Floats:
    """Return these rows of [X, y]. Column j of X is the curve with only coefficient j set to 1."""
    data, names, tree = solution.problem.data, solution.curve.names, solution.curve.build_tree()
    assert tree is not None
    predictors = get_predictor_columns(data.x[rows])

    def evaluate_curve(values: Floats) -> Floats:
        return formula.evaluate(tree, predictors | dict(zip(names, values, strict=True)))

    offset = evaluate_curve(np.zeros(len(names)))
    columns = [evaluate_curve(unit_vector) - offset for unit_vector in np.eye(len(names))]
    matrix = np.column_stack([*columns, data.y[rows] - offset])
    return matrix if data.sqrt_weight is None else matrix * data.sqrt_weight[rows, None]


def _compute_ridge_root(solution: Solution) -> Floats:
    """Return the rows that ridge stacks under X, in terms of the reported coefficients."""
    theta_root = np.sqrt(solution.design.total_weight) * solution.quadratic_penalty_matrix
    return np.linalg.solve(solution.curve.theta_to_values.T, theta_root.T).T


def _factorize_with_ridge(data_factor: Floats, ridge_root: Floats) -> tuple[Floats, Floats]:
    """Return R, with a positive diagonal, and Qᵀy. `data_factor` is the R factor of [X, y]."""
    term_count = ridge_root.shape[1]
    factor = merge_r_factors([data_factor, np.pad(ridge_root, ((0, 1), (0, 1)))])[:term_count]
    factor = factor * np.where(factor.diagonal() < 0, -1, 1)[:, None] + 0.0  # Avoids -0.0.
    r, qty = factor[:, :-1], factor[:, -1]
    equilibrated = r / compute_column_norms(r)
    if len(r) < term_count or not np.linalg.cond(equilibrated) < _MAX_CONDITION_NUMBER:
        raise FitError(
            "The columns of X are too nearly dependent for these equations to have one "
            "answer. Add points at other x, or use fewer terms."
        )
    return r, qty


def _is_straight_line(solution: Solution) -> bool:
    """Return whether the columns of X are 1 and x, in either order."""
    curve, data, rows = solution.curve, solution.problem.data, slice(DISPLAYED_ROW_COUNT)
    if len(curve.names) != 2:
        return False
    design = _build_augmented_matrix(solution, rows)[:, :2]
    sqrt_weight = np.sqrt(data.effective_weight[rows])
    line = np.column_stack([sqrt_weight, sqrt_weight * (data.x[rows] - curve.center)])
    return any(np.allclose(design, columns, rtol=1e-9, atol=0) for columns in (line, line[:, ::-1]))


def _require_independent_y_errors(solution: Solution) -> None:
    if solution.problem.is_correlated or solution.problem.data.sigma_x is not None:
        raise FitError("These steps are for independent errors in y alone.")


def _require_linear_model(solution: Solution) -> None:
    curve = solution.curve
    if curve.build_tree() is None or not curve.names:
        raise FitError("These steps need a model with an equation, such as a polynomial.")
    if not curve.is_linear_in(curve.names):
        raise FitError(
            "This model is not linear in its parameters, so it is fitted by repeated steps "
            "and not by one set of equations. Descend, under the loss surface, shows them."
        )


def _require_closed_form(solution: Solution) -> None:
    problem = solution.problem
    require_independent_fit(solution, "These steps")
    _require_independent_y_errors(solution)
    _require_linear_model(solution)
    if not problem.loss.is_quadratic:
        raise FitError(f"Only the squared loss has a closed form, not {problem.loss.title}.")
    if not is_ridge_or_none(problem.penalty):
        raise FitError(f"{problem.penalty.title} has no closed form. Choose ridge or no penalty.")
    if problem.is_constrained:
        raise FitError("These steps are for a fit without constraints.")
