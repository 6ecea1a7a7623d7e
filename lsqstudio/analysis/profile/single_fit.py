"""Profile intervals for the parameters and derived quantities of one `Solution`.

A loss with no likelihood is replaced by the squared distance from the fitted curve, with thresholds
calibrated to the fit's standard errors. Its intervals thus follow the curvature of the model.
"""

from dataclasses import replace

import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.effective_doses import EffectiveDose
from lsqstudio.analysis.free_parameters import build_free_parameter_map
from lsqstudio.analysis.profile.clusters import find_intervals_by_cluster
from lsqstudio.analysis.profile.problem import (
    Linearization,
    ProfileProblem,
    Quantity,
    build_bound_constraints,
)
from lsqstudio.analysis.uncertainty import (
    EDGE_REASON,
    UNDETERMINED_REASON,
    Estimate,
    Interval,
    Uncertainty,
)
from lsqstudio.caching import cached_property
from lsqstudio.solver import Curve, Solution
from lsqstudio.solver.constraints import Constraints
from lsqstudio.solver.data import get_predictor_columns
from lsqstudio.solver.losses.standard import SquaredLoss
from lsqstudio.solver.nonlinear import fit_nonlinear_curve
from lsqstudio.solver.row_blocks import BLOCK_ROWS
from lsqstudio.typing import Floats

_MAX_TRACKING_ROUNDS = 2
_MONOTONICITY_GRID_SIZE = 65


def _is_estimable(estimate: Estimate) -> bool:
    return bool(estimate.error) or estimate.reason == EDGE_REASON


class SolutionProfiler:
    """Replaces the symmetric intervals of `uncertainty` by profile intervals."""

    def __init__(self, uncertainty: Uncertainty) -> None:
        self.uncertainty, self.solution = uncertainty, uncertainty.solution
        self._curve = self.solution.curve

    @classmethod
    def from_uncertainty(cls, uncertainty: Uncertainty) -> "SolutionProfiler | None":
        """Return None for a fit that is penalized, or has no intervals."""
        solution, factor = uncertainty.solution, uncertainty.covariance_factor
        is_penalized = solution.problem.penalty.primary_hyperparameter != 0
        if is_penalized or solution.roughness_matrix is not None:
            return None
        return None if factor is None or factor.interval_reason else cls(uncertainty)

    @property
    def covers_parameters(self) -> bool:
        """Whether the parameters are profiled. In an unbounded linear model that has no effect."""
        problem, curve = self.solution.problem, self._curve
        if (
            not curve.is_linear
            or problem.loss.is_count
            or (problem.options.bounds and self.solution.problem.loss.has_likelihood)
        ):
            return True
        return problem.has_equalities and bool(Constraints.from_problem(problem, curve).nonlinear)

    @cached_property
    def parameters(self) -> dict[str, Estimate]:
        estimates, solution = self.uncertainty.parameters, self.solution
        if not self.covers_parameters:
            return estimates
        # A fit that was still diverging has no minimum to measure the profile from.
        is_divergent = self.uncertainty.divergent_mask & solution.is_converged
        if identifiability := self.uncertainty.identifiability:
            is_divergent |= identifiability.separated_mask  # Its likelihood has converged.
        quantities = {
            name: self._build_parameter_quantity(index)
            for index, (name, estimate) in enumerate(estimates.items())
            if _is_estimable(estimate) or is_divergent[index] or self._is_on_one_bound(name)
        }
        return self._replace_intervals(estimates, quantities)

    @cached_property
    def derived(self) -> dict[str, Estimate]:
        estimates, quantities = dict(self.uncertainty.derived), {}
        trees = self.solution.parameter_map.derived if estimates else {}
        for name, tree in trees.items():
            estimate = estimates[name]
            if not _is_estimable(estimate) and estimate.reason != UNDETERMINED_REASON:
                continue
            if interval := self._transform_parameter_interval(tree):
                estimates[name] = estimate._replace(interval=interval)
            elif _is_estimable(estimate):
                quantities[name] = self._build_derived_quantity(tree)
        for name, dose in self.uncertainty.effective_doses.items():
            if _is_estimable(estimates[name]):
                quantities[name] = self._build_dose_quantity(dose)
        return self._replace_intervals(estimates, quantities)

    @cached_property
    def _problem(self) -> "SolutionProfileProblem":
        solution = self.solution
        if not solution.problem.loss.has_likelihood:
            data = replace(solution.problem.data, y=solution.fitted)
            problem = solution.problem.replace_fields(data=data, loss=SquaredLoss())
            solution = solution.replace_fields(problem=problem, exact_design=None)
        return SolutionProfileProblem(solution)

    @cached_property
    def _common_threshold(self) -> float:
        """The threshold of a likelihood, and otherwise its mean over all directions."""
        factor, svd = self.uncertainty.covariance_factor, self.uncertainty.jacobian_svd
        assert factor is not None and svd is not None
        dispersion = factor.dispersion
        if not self.solution.problem.loss.has_likelihood:
            dispersion = float(np.square(svd.design.qr.r @ factor.root).sum()) / max(svd.rank, 1)
        return dispersion * self.uncertainty.critical_value**2 / 2

    def _is_on_one_bound(self, name: str) -> bool:
        lower, upper = self.solution.problem.options.bounds.get(name, (None, None))
        return name in self.solution.names_at_bound and lower != upper

    def _replace_intervals(
        self, estimates: dict[str, Estimate], quantities: dict[str, Quantity]
    ) -> dict[str, Estimate]:
        if not quantities:
            return estimates
        intervals = self._find_intervals(list(quantities.values()))
        return estimates | {
            name: estimates[name]._replace(interval=interval)
            for name, interval in zip(quantities, intervals, strict=True)
        }

    def _find_intervals(self, quantities: list[Quantity]) -> list[Interval]:
        problem = self._problem
        free_indices = problem.parameter_map.free_indices
        return find_intervals_by_cluster(problem.solution, problem, free_indices, quantities)

    def _choose_scale(self, theta_gradient: Floats) -> tuple[float | None, float | None]:
        """Return the `half_width` and `threshold` of a quantity."""
        half_width = float(
            self.uncertainty.compute_errors_and_half_widths(theta_gradient[None])[1, 0]
        )
        if not half_width > 0:
            return None, self._common_threshold
        uncertainty = self.uncertainty
        is_uniform = uncertainty.has_common_critical_value and uncertainty.has_common_variance
        is_exact = self.solution.problem.loss.has_likelihood and is_uniform
        return half_width, self._common_threshold if is_exact else None

    def _build_parameter_quantity(self, index: int) -> Quantity:
        problem, curve, uncertainty = self._problem, self._curve, self.uncertainty
        bounds = self.solution.problem.options.bounds.get(curve.names[index], (None, None))
        half_width, threshold = self._choose_scale(curve.theta_to_values[index])
        if uncertainty.divergent_mask[index]:
            half_width, threshold = None, self._common_threshold
        free_indices = problem.parameter_map.free_indices.tolist()
        if uncertainty.identifiability is None or index not in free_indices:

            def evaluate(points: Floats) -> tuple[Floats, Floats]:
                values, jacobians = problem.compute_parameters(points)
                return values[:, index], jacobians[:, index]

            return Quantity(evaluate, half_width, threshold, bounds)
        quantity = Quantity.from_coordinate(
            free_indices.index(index), half_width, threshold, bounds
        )
        if half_width is not None:
            return quantity
        direction = uncertainty.identifiability.compute_profile_direction(index)
        return quantity._replace(direction=direction[free_indices])

    def _build_derived_quantity(self, tree: formula.Node) -> Quantity:
        names, inputs = self._curve.names, formula.list_names(tree)
        indices = [names.index(name) for name in inputs]
        evaluator = formula.get_evaluator(tree, *(formula.differentiate(tree, n) for n in inputs))

        def evaluate_tree(values: Floats) -> Floats:
            """Return the value and then the partial derivatives, along the first axis."""
            with np.errstate(all="ignore"):
                results = evaluator(dict(zip(inputs, values.T[indices], strict=True)))
            return np.array(np.broadcast_arrays(*results), dtype=float)

        def evaluate(points: Floats) -> tuple[Floats, Floats]:
            values, jacobians = self._problem.compute_parameters(points)
            results = evaluate_tree(values)
            return results[0], np.einsum("ib,biq->bq", results[1:], jacobians[:, indices])

        gradient = evaluate_tree(self._curve.values)[1:] @ self._curve.theta_to_values[indices]
        return Quantity(evaluate, *self._choose_scale(gradient))

    def _build_dose_quantity(self, dose: EffectiveDose) -> Quantity:
        values_to_theta = np.linalg.inv(self._curve.theta_to_values)

        def evaluate(points: Floats) -> tuple[Floats, Floats]:
            values, jacobians = self._problem.compute_parameters(points)
            doses, gradients = zip(*map(dose.evaluate, values @ values_to_theta.T), strict=True)
            return np.array(doses), np.einsum("bp,bpq->bq", gradients @ values_to_theta, jacobians)

        return Quantity(evaluate, *self._choose_scale(dose.evaluate(self._curve.theta)[1]))

    def _transform_parameter_interval(self, tree: formula.Node) -> Interval | None:
        """Return the interval of a monotonic function of one parameter, which needs no refit."""
        fixed = self.solution.problem.options.fix
        varying = [name for name in formula.list_names(tree) if name not in fixed]
        if len(varying) != 1:
            return None
        lower, upper = self.parameters[varying[0]].interval or (None, None)
        if lower is None or upper is None:
            return None
        grid = np.linspace(lower, upper, _MONOTONICITY_GRID_SIZE)
        values = formula.evaluate(tree, {**self._curve.params, varying[0]: grid})
        if not np.isfinite(values).all() or len(set(np.sign(np.diff(values)))) > 1:
            return None
        return float(values.min()), float(values.max())


class SolutionProfileProblem(ProfileProblem):
    """The objective of a solution, in the coordinates that its equalities leave free."""

    def __init__(self, solution: Solution) -> None:
        self.solution, problem, curve = solution, solution.problem, solution.curve
        self.parameter_map = build_free_parameter_map(solution)
        self._value_bounds = problem.options.get_bounds(curve.names)
        free_indices, function = self.parameter_map.free_indices, curve.function
        has_kinks = function is not None and bool(function.structure.nonsmooth_parameters)
        # The coordinates of a linear curve are not its parameters, so they have no simple bounds.
        lower, upper = (
            None if curve.is_linear else end[free_indices] for end in self._value_bounds
        )
        is_smooth = solution.is_converged and not has_kinks
        super().__init__(curve.theta[free_indices], len(problem.data), lower, upper, is_smooth)
        self._is_count = problem.loss.is_count
        self._has_constant_design = (
            curve.is_linear and problem.data.sigma_x is None and not self._is_count
        )
        self._function = function if problem.is_plain_least_squares else None
        """Set if the residuals are simply y - f, with weights."""

    def compute_parameters(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the reported parameters at each point, and their Jacobians."""
        theta_to_values = self.solution.curve.theta_to_values
        thetas = self.parameter_map.compute_values(points)
        return thetas @ theta_to_values.T, theta_to_values @ self._compute_map_jacobians(points)

    def linearize(self, points: Floats) -> Linearization:
        thetas = self.parameter_map.compute_values(points)
        increases = None
        if self._is_count:
            increases, matrices, targets = self._linearize_counts(thetas)
        elif self._function is not None and self.row_count <= BLOCK_ROWS:
            matrices, targets = self._linearize_batch(thetas)
        else:
            matrices, targets = map(np.array, zip(*map(self._linearize_point, thetas), strict=True))
        if increases is None:
            increases = np.square(targets).sum(axis=1) / 2 - self.solution.objective
        if len(self.optimum) < thetas.shape[1]:
            matrices = matrices @ self._compute_map_jacobians(points)
        return Linearization(increases, matrices, targets)

    def compute_increase(self, point: Floats) -> float:
        if self._has_constant_design:
            return super().compute_increase(point)
        theta = self.parameter_map.compute_values(point)
        return self.solution.compute_objective(theta) - self.solution.objective

    def linearize_bounds(self, point: Floats) -> tuple[Floats, Floats]:
        if not self.solution.problem.options.bounds:
            return np.zeros((0, len(point))), np.zeros(0)
        values, jacobians = self.compute_parameters(point[None])
        rows, slacks = build_bound_constraints(values[0], jacobians[0], *self._value_bounds)
        is_variable = rows.any(axis=1)
        return rows[is_variable], slacks[is_variable]

    def refit(
        self, quantity: Quantity, value: float, start: Floats, is_thorough: bool = False
    ) -> Floats:
        """Fix a parameter of a formula with the fit's own optimizers, which also handle kinks."""
        problem, free_indices = self.solution.problem, self.parameter_map.free_indices
        if quantity.coordinate is None or problem.has_equalities:
            return super().refit(quantity, value, start)
        name = self.solution.curve.names[free_indices[quantity.coordinate]]
        fixed_values = {**problem.options.fix, name: value}
        theta = self.parameter_map.compute_values(start)
        function = self._function
        if is_thorough or function is None or function.structure.nonsmooth_parameters:
            options = problem.options.replace_fields(fix=fixed_values)
            problem = problem.replace_fields(options=options)
            theta = fit_nonlinear_curve(problem, self._build_curve, [theta], False).curve.theta
        else:
            theta = self._track_minimum(fixed_values, theta)
        return theta[free_indices]

    def _track_minimum(self, fixed_values: dict[str, float], theta: Floats) -> Floats:
        """Refit with the formula search's local optimizer, which is the fastest."""
        from lsqstudio.solver.search.global_search import track_minimum
        from lsqstudio.solver.search.subsampling import SearchSample

        assert self._function is not None
        curve, problem = self.solution.curve, self.solution.problem
        options, data = problem.options, problem.data
        bounds = options.bounds | {name: (fixed, fixed) for name, fixed in fixed_values.items()}
        lower, upper = options.replace_fields(bounds=bounds).get_bounds(curve.names)
        function = replace(self._function, lower=lower, upper=upper)
        sample = SearchSample(get_predictor_columns(data.x, curve.center), data.y, data.sqrt_weight)
        for _ in range(_MAX_TRACKING_ROUNDS):
            theta, _, is_converged = track_minimum(function, sample, theta)
            if is_converged:
                break
        return theta

    def _build_curve(self, theta: Floats) -> Curve:
        return replace(self.solution.curve, theta=theta, values=theta)

    def _compute_map_jacobians(self, points: Floats) -> Floats:
        return np.array([self.parameter_map.compute_jacobian(point) for point in points])

    def _evaluate_batch(self, thetas: Floats) -> Floats:
        """Return the Jacobian's columns and then y - f, with shape (p + 1, b, n)."""
        data, curve = self.solution.problem.data, self.solution.curve
        columns = np.empty((thetas.shape[1] + 1, len(thetas), len(data)))
        if curve.function is None:
            jacobian = curve.compute_jacobian(data.x).T
            columns[:-1], columns[-1] = jacobian[:, None], thetas @ jacobian
        else:
            predictors = get_predictor_columns(data.x, curve.center)
            curve.function.fill_jacobian(columns, thetas, predictors)
        np.subtract(data.y, columns[-1], out=columns[-1])
        return columns

    def _linearize_counts(self, thetas: Floats) -> Linearization:
        """Return the model of Fisher scoring, with the increases of the likelihood itself."""
        solution, problem = self.solution, self.solution.problem
        if self.row_count > BLOCK_ROWS:
            matrices, targets = map(np.array, zip(*map(self._linearize_point, thetas), strict=True))
            objectives = np.array([solution.compute_objective(theta) for theta in thetas])
            return Linearization(objectives - solution.objective, matrices, targets)
        columns, loss, data = self._evaluate_batch(thetas), problem.loss, problem.data
        r, observations = columns[-1], problem.observations
        increases = problem.compute_loss(r) - solution.objective
        information = loss.compute_information(r, observations)
        if solution.curve.is_linear:  # The observed curvature is then the exact Hessian.
            information = loss.compute_curvature(r, observations) + 1e-6 * information
        columns[-1] = loss.psi(r, observations) / information
        columns *= np.sqrt(information * data.effective_weight / data.total_weight)
        return Linearization(increases, np.moveaxis(columns[:-1], 0, -1), columns[-1])

    def _linearize_batch(self, thetas: Floats) -> tuple[Floats, Floats]:
        data, columns = self.solution.problem.data, self._evaluate_batch(thetas)
        columns *= (1 if data.sqrt_weight is None else data.sqrt_weight) / data.total_weight**0.5
        return np.moveaxis(columns[:-1], 0, -1), columns[-1]

    def _linearize_point(self, theta: Floats) -> tuple[Floats, Floats]:
        solution = self.solution
        if self._has_constant_design or (theta == solution.curve.theta).all():
            design = solution.design
        else:
            design = solution.linearize_at(theta)
        factor = design.r_factor / np.sqrt(design.total_weight)
        return factor[:, :-1], factor[:, -1] - factor[:, :-1] @ (theta - design.origin)
