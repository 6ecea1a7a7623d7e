"""The solver's central types: a `Model` solves a `Problem`, giving a `Solution` with a `Curve`.

Any curve can be linearized to a `Design`, for orthogonal distance regression if there are errors
in x, and for generalized least squares if the errors are correlated.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.formula import Name, Node, differentiate, get_name_set
from lsqstudio.formula.systems import OdeSystem
from lsqstudio.solver.count_noise import CountNoise
from lsqstudio.solver.data import Data
from lsqstudio.solver.derived import expand_derived
from lsqstudio.solver.design import Design
from lsqstudio.solver.losses import CountLoss, Loss, Observations
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.noise import (
    AR1Correlation,
    AR1Noise,
    FullCovarianceNoise,
    GaussianNoise,
    NoiseModel,
    parse_correlation,
)
from lsqstudio.solver.options import ComponentSpec, FitOptions, make_registry_decorator
from lsqstudio.solver.parameter_map import AffineParameterMap, ParameterMap
from lsqstudio.solver.penalties import Penalty
from lsqstudio.typing import Floats

_MAX_PROJECTION_ITERATIONS = 40
_PROJECTION_TOLERANCE = 1e-8
"""Projection stops when no step exceeds this fraction of the largest orthogonal distance."""

MODELS: dict[str, type["Model"]] = {}
register_model = make_registry_decorator(MODELS)


class LibraryEntry(Protocol):
    """A named model from the library, such as `gaussian`."""

    @property
    def name(self) -> str: ...

    @property
    def title(self) -> str: ...

    @property
    def is_peak(self) -> bool: ...

    @property
    def is_scaled_to_data(self) -> bool: ...

    @property
    def position_parameter(self) -> str | None: ...

    @property
    def optional_offset(self) -> str | None: ...


class FormulaTerm(Protocol):
    """One term of a formula's outermost sum."""

    @property
    def label(self) -> str: ...

    @property
    def sign(self) -> int: ...

    @property
    def model(self) -> LibraryEntry | None: ...

    @property
    def original_tree(self) -> Node:
        """The term before its parameters are renamed to be unique in the sum."""

    def get_parameter_name(self, original_name: str, /) -> str: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Curve(ABC):
    """A model bound to parameter values.

    `values` are the parameters as reported. `theta` is the same point in well-conditioned
    coordinates, such as Chebyshev coefficients: values = theta_to_values @ theta.
    """

    names: tuple[str, ...]
    values: Floats
    theta: Floats
    center: float = 0.0
    """`values` apply to x - center. `predict` and `build_tree` take the uncentered x."""
    terms: tuple[FormulaTerm, ...] = ()
    """Empty unless the model is a formula."""
    function: ModelFunction | None = None
    """The curve as a function of all its parameters, for a model that the global search fits."""
    effective_dof: float | None = None
    """A nonparametric curve's effective number of parameters."""
    noise_std: float | None = None
    """A nonparametric curve's standard deviation for a point of unit weight."""

    @property
    def params(self) -> dict[str, float]:
        return dict(zip(self.names, self.values.tolist(), strict=True))

    @property
    def theta_to_values(self) -> Floats:
        return np.eye(len(self.theta))

    @property
    def parameter_map(self) -> ParameterMap:
        """The map from theta to `values` and the derived quantities."""
        return AffineParameterMap.from_basis(
            self.theta_to_values, names=self.names, derived=self.get_derived_quantities()
        )

    @property
    def is_linear(self) -> bool:
        """Whether the curve is `compute_jacobian(x) @ theta`, with a constant Jacobian."""
        return False

    @property
    def peak_labels(self) -> list[str]:
        """The keys of `evaluate_components` that are peaks."""
        return [term.label for term in self.terms if term.model and term.model.is_peak]

    @abstractmethod
    def predict(self, x: Floats, theta: Floats | None = None) -> Floats:
        """Evaluate the curve at x, of shape (n,) or (n, k). `theta` defaults to its own."""

    @abstractmethod
    def compute_jacobian(self, x: Floats, theta: Floats | None = None) -> Floats:
        """Return the Jacobian of `predict` with respect to theta, with shape (n, p)."""

    def compute_slope(self, x: Floats, step: float | Floats, theta: Floats | None = None) -> Floats:
        """Differentiate with respect to the only predictor, by default by central differences."""
        left, right = x - step, x + step
        return (self.predict(right, theta) - self.predict(left, theta)) / (right - left)

    def compute_standard_error(self, x: Floats) -> Floats | None:
        """Return a nonparametric curve's standard error at x, or None for a parametric curve."""
        return None

    def build_tree(self) -> Node | None:
        """Return the formula in x (or x1, x2, ...) and `names`, or None for a smoother."""
        return None

    def build_nested_tree(self, is_normalized: bool = False) -> Node | None:
        """Return a polynomial in several predictors in Horner form, or None for any other curve.

        With `is_normalized`, the predictors may be scaled, and the coefficients then be numbers.
        """
        return None

    @property
    def term_labels(self) -> dict[str, str]:
        """By parameter name, the product of columns that it multiplies, if there are several."""
        return {}

    def is_linear_in(self, names: Collection[str]) -> bool:
        """Whether the formula is jointly linear in `names`."""
        tree = self.build_tree()
        return tree is not None and not any(
            get_name_set(differentiate(tree, name)).intersection(names) for name in names
        )

    def get_derived_quantities(self) -> dict[str, Node]:
        """Return quantities such as a half-life, as formulas in `names`."""
        return {}

    def evaluate_components(self, x: Floats) -> dict[str, Floats]:
        """Evaluate each term of a sum of named models, by label."""
        return {}


def build_centered_x(center: float, variable: str = "x") -> Node:
    """Return the expression x - center, with no double negative."""
    x = Name(variable)
    return x - center if center > 0 else x + -center if center < 0 else x


class Model(ComponentSpec, ABC):
    """A family of curves. Callers read its capabilities and do not test its class."""

    is_linear: ClassVar[bool] = False
    """Whether it is a linear combination of fixed basis functions."""
    is_polynomial: ClassVar[bool] = False
    has_adjustable_degree: ClassVar[bool] = False
    has_coefficient_per_predictor: ClassVar[bool] = False
    supports_categories: ClassVar[bool] = False
    has_local_coefficients: ClassVar[bool] = False
    """Whether the meaning of its coefficients depends on knots placed on the data."""
    is_nonparametric: ClassVar[bool] = False
    """Whether it has no parameters, and selects its smoothness without k-fold splits."""

    @property
    def terms(self) -> tuple[FormulaTerm, ...]:
        """Empty unless the model is a formula."""
        return ()

    @property
    def tree(self) -> Node | None:
        """None unless the model is a formula that is explicit in x."""
        return None

    @property
    def ode_system(self) -> OdeSystem | None:
        """None unless the model has differential equations."""
        return None

    def list_display_equations(self) -> list[tuple[str, Node]]:
        """Return each side of the statements of a model that is more than one expression."""
        return []

    @property
    def is_formula(self) -> bool:
        """Whether the global search fits it: any text but a built-in model, or a function."""
        return False

    @property
    def is_editable_sum(self) -> bool:
        """Whether appending `+ term` to its text adds that term to the curve."""
        return False

    @property
    def peak_shapes(self) -> list[str]:
        """The library name of each term that is a peak."""
        return [term.model.name for term in self.terms if term.model and term.model.is_peak]

    @property
    def has_spline_term(self) -> bool:
        """Whether a term of its sum has knots that are placed on the data."""
        return any(term.model and term.model.is_scaled_to_data for term in self.terms)

    @property
    def supports_sharing(self) -> bool:
        """Whether its parameters mean the same in every series of a global fit."""
        return not (self.is_nonparametric or self.has_local_coefficients)

    @property
    def polynomial_degree(self) -> int | None:
        """None for an automatic degree, and for other models."""
        return None

    @property
    def error_tolerance(self) -> float | None:
        """The largest absolute residual to accept, if that chooses the degree."""
        return None

    @property
    def explicit_center(self) -> float | None:
        """The value of the `center` hyperparameter, if there is one."""
        return None

    @property
    def is_through_origin(self) -> bool:
        """Whether it has an `intercept` hyperparameter that is false."""
        return False

    def with_center(self, center: float | None) -> Self:
        """Set the `center` hyperparameter, if there is one."""
        return self

    def get_parameter_names(self, predictor_count: int = 1) -> tuple[str, ...]:
        """Return the names that a constraint can use."""
        return ()

    def find_incompatibility(self, problem: "Problem") -> str | None:
        """Return why this model cannot solve `problem`, if so. This must be fast at any size."""
        return None

    def find_equivalent_curves(self, solution: "Solution") -> tuple[Curve, ...]:
        """Return the fitted curve with any other values that are more than a relabeling."""
        return ()

    @abstractmethod
    def solve(self, problem: "Problem", previous: "Solution | None") -> "Solution":
        """Minimize the problem's objective.

        `previous` is the solution for nearly the same data, as during a drag. A model may use it
        as a warm start and skip its search, and then marks the solution provisional.
        """


@dataclass(frozen=True, eq=False)
class Problem:
    """Data and options, with the model, loss, penalty and correlation parsed."""

    data: Data
    options: FitOptions
    model: Model
    loss: Loss
    penalty: Penalty
    correlation: AR1Correlation | None = None

    def replace_fields(self, **changes: Any) -> "Problem":
        return replace(self, **changes)

    @cached_property
    def noise(self) -> NoiseModel:
        data, has_known_scale = self.data, self.has_absolute_sigma
        if isinstance(self.loss, CountLoss):
            return CountNoise(data, not self.options.relative_sigma, self.loss)
        if data.covariance is not None:
            return FullCovarianceNoise(data, has_known_scale, data.covariance)
        if self.correlation is None:
            return GaussianNoise(data, has_known_scale)
        # `self.correlation` holds the current estimate. The options say whether it is one.
        requested = parse_correlation(self.options.correlation)
        is_estimated = requested is not None and requested.rho is None
        return AR1Noise(data, has_known_scale, self.correlation.rho or 0.0, is_estimated)

    @property
    def observations(self) -> Observations:
        return Observations.from_data(self.data)

    @property
    def is_correlated(self) -> bool:
        return self.correlation is not None or self.data.covariance is not None

    @property
    def has_absolute_sigma(self) -> bool:
        has_sigma = self.data.sigma is not None or self.data.covariance is not None
        return has_sigma and not self.options.relative_sigma

    @property
    def has_piecewise_linear_loss(self) -> bool:
        return bool(self.loss.get_kinks(self.observations.take_rows(slice(1))))

    @property
    def has_parameter_constraints(self) -> bool:
        return bool(self.options.fix or self.options.bounds or self.options.equalities)

    @property
    def has_equalities(self) -> bool:
        """Whether an equality or a point to pass through ties parameters together."""
        return bool(self.options.equalities or self.options.through)

    @property
    def is_constrained(self) -> bool:
        return self.has_parameter_constraints or bool(self.options.through)

    @property
    def is_plain_least_squares(self) -> bool:
        """Whether the objective is only a weighted sum of squares of y - f."""
        has_plain_errors = not self.is_correlated and self.data.sigma_x is None
        is_unpenalized = self.penalty.primary_hyperparameter == 0
        return self.loss.is_quadratic and has_plain_errors and is_unpenalized

    def compute_loss(self, residuals: Floats) -> Any:
        """Return the objective's loss term, for y - f along the last axis, ignoring sigma_x."""
        if not self.is_correlated:
            observations = self.observations
            r = residuals / observations.sigma
            return self.loss.evaluate(r, observations, self.data.weight)
        whitened = self.noise.whiten(residuals.reshape(-1, len(self.data)).T)
        losses = np.square(whitened).sum(axis=0) / (2 * self.data.total_weight)
        return losses.reshape(residuals.shape[:-1])[()]

    def find_incompatibility(self) -> str | None:
        """Return why the data, model, loss, penalty and constraints cannot be combined, if so."""
        data, loss, title = self.data, self.loss, self.penalty.title
        is_selection, has_x_errors = self.penalty.is_count_limited, data.sigma_x is not None
        is_correlated, is_nonquadratic = self.is_correlated, not loss.is_quadratic
        if data.categories and (has_x_errors or not self.model.supports_categories):
            name = data.x_names[min(data.categories)]
            remedy = "Remove the errors in x" if has_x_errors else "Use the model linear or poly"
            return f"{name} holds text, so it is a categorical predictor. {remedy}."
        conditions = {
            f"{title} needs the squared loss.": is_selection and is_nonquadratic,
            f"{title} does not support constraints.": is_selection and self.is_constrained,
            f"{title} does not support errors in x.": is_selection and has_x_errors,
            "Several responses can't have correlated errors or errors in x.": (
                bool(data.response_names) and (is_correlated or has_x_errors)
            ),
            f"The {loss.title} loss sets the errors itself. Remove the error in y (sigma).": (
                loss.is_count and data.sigma is not None
            ),
            f"The {loss.title} loss sets the errors itself. Remove the weight in f.": (
                loss.is_count and bool(data.fitted_weighting)
            ),
            "Errors in x need the squared loss.": has_x_errors and is_nonquadratic,
            "Errors in x need errors in y as well.": has_x_errors and data.sigma is None,
            "Errors in x need a single predictor.": has_x_errors and data.predictor_count > 1,
            "Errors in x can't be combined with correlated errors.": has_x_errors and is_correlated,
            "Correlated errors need the squared loss.": is_correlated and is_nonquadratic,
            "Means with SD and n need the squared loss and independent errors in y only.": (
                data.is_summarized and (is_nonquadratic or is_correlated or has_x_errors)
            ),
            "Give a covariance matrix or a correlation, not both.": (
                self.correlation is not None and data.covariance is not None
            ),
            f"{loss.title} does not support weights. Give sigma instead.": (
                loss.is_minimax and data.weight is not None
            ),
        }
        reasons = (reason for reason, applies in conditions.items() if applies)
        return next(reasons, None) or self.model.find_incompatibility(self)


class ValidationCurve(NamedTuple):
    """The score of each candidate hyperparameter, from the simplest fit to the most flexible."""

    candidates: Floats
    scores: Floats
    standard_errors: Floats
    selected: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    problem: Problem
    """With every automatic degree, threshold and strength filled in."""
    curve: Curve
    free_directions: Floats
    """A basis for the directions in theta that keep the active constraints and dropped terms."""
    theta_to_penalized: Floats
    """Maps theta to the penalty's b. It may have no rows."""
    roughness_matrix: Floats | None = None
    """L in a penalty |L theta|^2 / 2 that is part of the model, as in a spline."""
    names_at_bound: tuple[str, ...] = ()
    is_converged: bool = True
    is_unique: bool = True
    """False if the objective is flat at the minimum, as it can be under the absolute loss."""
    is_provisional: bool = False
    """True if a warm start replaced the global search or cross-validation."""
    alternatives: tuple[Curve, ...] = ()
    """Distinct local minima that fit about equally well."""
    notes: tuple[str, ...] = ()
    model_tuning: ValidationCurve | None = None
    penalty_tuning: ValidationCurve | None = None
    exact_design: Design | None = None
    """The design of a problem that is linear in theta."""
    shared: tuple[str, ...] = ()
    """The parameters that a global fit shares with other series."""

    def replace_fields(self, **changes: Any) -> "Solution":
        return replace(self, **changes)

    @cached_property
    def parameter_map(self) -> ParameterMap:
        """The curve's map, with the derived quantities of the options after its own."""
        parameter_map, definitions = self.curve.parameter_map, self.problem.options.derived
        if not definitions:
            return parameter_map
        derived = expand_derived(definitions, parameter_map.names, parameter_map.derived)
        return replace(parameter_map, derived=derived)

    @cached_property
    def equivalent_curves(self) -> tuple[Curve, ...]:
        """The same curve with other parameter values, which no data could tell from these."""
        return self.problem.model.find_equivalent_curves(self)

    @cached_property
    def design(self) -> Design:
        """The exact design, or else the linearization at the solution."""
        return self.linearize_at(self.curve.theta)

    def linearize_at(self, theta: Floats) -> Design:
        """Return the design at theta. For counts it is weighted by the expected information."""
        loss, design = self.problem.loss, self.exact_design
        if design is None:
            design = linearize_curve(self.problem, self.curve, theta)
        return design.weight_by_information(loss, theta) if loss.is_count else design

    @cached_property
    def fitted(self) -> Floats:
        return self.curve.predict(self.problem.data.x)

    @cached_property
    def residuals(self) -> Floats:
        return self.problem.data.y - self.fitted

    @cached_property
    def max_error(self) -> float:
        return float(max(self.residuals.max(), -self.residuals.min()))

    @cached_property
    def scaled_residuals(self) -> Floats:
        """The loss's argument r: divided by sigma, orthogonal with errors in x, and whitened."""
        problem = self.problem
        if problem.is_correlated or problem.data.sigma_x is not None:
            return self.design.compute_residuals(self.curve.theta)
        return self.residuals if problem.data.sigma is None else self.residuals / problem.data.sigma

    @cached_property
    def rss(self) -> float:
        """The residual sum of squares, which is chi-square with weights, sigma or counts."""
        if self.problem.loss.is_count:
            r, weight = self.design.scaled_target, self.problem.data.weight
            return float(r @ (r if weight is None else weight * r))
        if self.exact_design is not None:
            mean_square = self.design.qr.compute_mean_square(self.curve.theta)
            return self.design.total_weight * float(mean_square)
        r, weight = self.scaled_residuals, self.problem.data.weight
        return float(r @ (r if weight is None else weight * r))

    @cached_property
    def deviance(self) -> float:
        """Twice the sum of the loss, without the penalty."""
        mean_loss = self.objective - self.compute_penalty(self.curve.theta)
        return max(2 * self.problem.data.total_weight * float(mean_loss), 0.0)

    @cached_property
    def deviance_residuals(self) -> Floats:
        """The signed square root of each row's part of `deviance`."""
        problem, r = self.problem, self.scaled_residuals
        weight = 1.0 if problem.data.weight is None else problem.data.weight
        return np.sign(r) * np.sqrt(2 * weight * problem.loss.rho(r, problem.observations).clip(0))

    @cached_property
    def objective(self) -> float:
        problem = self.problem
        if problem.loss.is_quadratic:
            loss = self.rss / (2 * problem.data.total_weight)
        else:
            loss = problem.compute_loss(self.residuals)
        return float(loss + self.compute_penalty(self.curve.theta))

    @property
    def quadratic_penalty_matrix(self) -> Floats:
        """L such that the smooth part of the penalty is |L theta|^2 / 2."""
        l2 = self.problem.penalty.l2
        ridge = np.sqrt(l2) * self.theta_to_penalized if l2 else self.theta_to_penalized[:0]
        return ridge if self.roughness_matrix is None else np.vstack([ridge, self.roughness_matrix])

    def compute_penalty(self, theta: Floats) -> Any:
        """Return the penalty term of the objective, for theta along the last axis."""
        penalty = self.problem.penalty.evaluate(theta @ self.theta_to_penalized.T)
        if self.roughness_matrix is None:
            return penalty
        return penalty + np.square(theta @ self.roughness_matrix.T).sum(axis=-1) / 2

    def compute_objective(self, theta: Floats) -> float:
        """Return the objective at theta, whether or not that is feasible."""
        problem, data = self.problem, self.problem.data
        if data.sigma_x is None:
            loss = problem.compute_loss(data.y - self.curve.predict(data.x, theta))
        else:
            loss = linearize_curve(problem, self.curve, theta).compute_loss(problem.loss, theta)
        return float(loss + self.compute_penalty(theta))


def linearize_curve(problem: Problem, curve: Curve, theta: Floats) -> Design:
    """Return the design of the Gauss-Newton step from theta."""
    data = problem.data
    x, observations = data.x, problem.observations
    if data.sigma_x is None:
        residuals = data.y - curve.predict(x, theta)
    else:
        x, residuals, sigma = _project_onto_curve(data, curve, theta)
        observations = Observations(data.y, sigma)

    evaluate_columns = partial(_compute_jacobian_columns, curve, theta)
    design = Design(evaluate_columns, x, residuals, theta, observations, data.weight)
    return whiten_design(problem, design)


def _compute_jacobian_columns(curve: Curve, theta: Floats, x: Floats) -> Floats:
    """A function of the module, unlike a closure, lets a `Design` be pickled."""
    return curve.compute_jacobian(x, theta).T


def whiten_design(problem: Problem, design: Design) -> Design:
    """Return the design whose ordinary least squares is the problem's generalized least squares."""
    if not problem.is_correlated:
        return design
    columns = problem.noise.whiten(design.evaluate_columns(design.x).T)
    target, weight = problem.noise.whiten(design.target), design.weight
    # Whitening has applied the weights. Dividing by this sigma lets the rows keep them too.
    observations = Observations() if weight is None else Observations(sigma=np.sqrt(weight))
    return Design(
        np.transpose, columns, target, design.origin, observations, weight, max_rank=design.max_rank
    )


def _project_onto_curve(data: Data, curve: Curve, theta: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the nearest x on the curve, the residual from the tangent there, and its sigma.

    Residual / sigma is the orthogonal distance, so Gauss-Newton on it is orthogonal distance
    regression. Each point is projected by its own Gauss-Newton iteration with backtracking.
    """
    assert data.sigma is not None and data.sigma_x is not None
    sigma_x, sigma_y = data.sigma_x, data.sigma
    low, high = data.x_range
    difference_step = np.maximum(1e-6 * (high - low + sigma_x), 1e-13 * np.abs(data.x)) + 1e-300
    x_shift = np.zeros(len(data))  # In units of sigma_x.
    y_residuals = data.y - curve.predict(data.x, theta)
    step_length = np.ones(len(data))
    with np.errstate(all="ignore"):
        for _ in range(_MAX_PROJECTION_ITERATIONS):
            nearest_x = data.x + x_shift * sigma_x
            slope = np.nan_to_num(curve.compute_slope(nearest_x, difference_step, theta)) * sigma_x
            residuals, sigma = y_residuals + slope * x_shift, np.hypot(sigma_y, slope)
            step = step_length * (slope * residuals / sigma**2 - x_shift)
            if not np.abs(step).max() > _PROJECTION_TOLERANCE * np.abs(residuals / sigma).max():
                break
            trial_residuals = data.y - curve.predict(nearest_x + step * sigma_x, theta)
            distance = np.hypot(y_residuals / sigma_y, x_shift)
            is_nearer = np.hypot(trial_residuals / sigma_y, x_shift + step) <= distance
            x_shift = np.where(is_nearer, x_shift + step, x_shift)
            y_residuals = np.where(is_nearer, trial_residuals, y_residuals)
            step_length = np.where(is_nearer, step_length, step_length / 4)
    return nearest_x, residuals, sigma
