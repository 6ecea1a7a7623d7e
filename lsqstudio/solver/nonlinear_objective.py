"""Levenberg-Marquardt for any curve, loss and regularizer, by successive linearization.

Each damped subproblem is a `LinearObjective`, so nonsmooth losses, the lasso, bounds and errors in
x need no code of their own.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.solver.design import Design
from lsqstudio.solver.equalities import NonlinearEqualities
from lsqstudio.solver.linalg import compute_column_norms, solve_least_squares
from lsqstudio.solver.losses import CountLoss, Loss
from lsqstudio.solver.losses.standard import SquaredLoss
from lsqstudio.solver.minimize import (
    SUBSAMPLING_RATIO,
    SUBSAMPLING_THRESHOLD,
    LinearObjective,
    Objective,
    estimate_loss_curvature,
)
from lsqstudio.solver.optimize.active_set import minimize_quadratic
from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    StepStrategy,
    minimize_levenberg_marquardt,
)
from lsqstudio.solver.problem import Curve, Problem, linearize_curve
from lsqstudio.solver.regularizer import Iterate, Regularizer
from lsqstudio.typing import Floats, Indices, Mask

_DAMPING = DampingSchedule(
    1e-9, decrease=0.1, increase=20, poor_step_increase=4, minimum=1e-20, maximum=1e14
)
"""Starts are close to a minimum and each subproblem is costly, so the damping moves quickly."""
_MAX_ITERATIONS = 300
_MAX_DIRECT_SCORING_ITERATIONS = 30
"""A fit to counts that takes more is at the edge of the valid range, and needs continuation."""
_STAGE_FTOL = 1e-7
_SCORING_ATOL = 1e-13
"""A negligible change of the log-likelihood of all rows: a step of 4e-7 standard errors."""
_LARGE_SCORING_ATOL = 1e-4
"""With many rows every pass is costly, and the last step is taken without another check."""
_SEPARATED_COST = 1e-5
_FTOL = 1e-14
_RELATIVE_COST_NOISE = 1e-13
_EXACT_FIT_RESIDUAL = 1e-18
"""Residuals below this fraction of y leave nothing to minimize."""
_MAX_DAMPING_ENTRY = 1e300
"""Larger entries overflow in the subproblem."""
_MIN_SUBSAMPLE_ROWS = 4000


@dataclass(frozen=True, eq=False)
class NonlinearObjective(Objective):
    problem: Problem
    curve: Curve
    start: Floats
    """In the regularizer's coordinates. The curve must be finite there."""
    equalities: NonlinearEqualities | None = None
    """With these, `start` must satisfy them: see `list_feasible_objectives`."""
    exact_design: Design | None = None
    """The design, if the residuals are linear in theta and only `equalities` are not."""
    _last_design: dict[bytes, Design] = field(default_factory=dict, init=False)

    @property
    def relative_error(self) -> float:
        return self.curve.function.relative_error if self.curve.function else 0.0

    def get_design(self, iterate: Iterate | None) -> Design:
        if self.exact_design is not None:
            return self.exact_design
        theta = self.regularizer.compute_theta(self.start if iterate is None else iterate.u)
        if (key := theta.tobytes()) not in self._last_design:
            self._last_design.clear()
            self._last_design[key] = linearize_curve(self.problem, self.curve, theta)
        return self._last_design[key]

    def evaluate(self, loss: Loss, iterate: Iterate) -> float:
        """Infinite where the curve is, although a bounded loss would treat that as an outlier."""
        is_finite = np.isfinite(self.get_design(iterate).target).all()
        return super().evaluate(loss, iterate) if is_finite else np.inf

    def list_feasible_objectives(self, use_reflections: bool) -> list[Self]:
        """Return copies whose starts satisfy `equalities`: the projection of `start` first."""
        if self.equalities is None:
            return [self]
        regularizer, starts = self.regularizer, [self.start]
        theta = regularizer.compute_theta(self.start)
        for other in self.equalities.list_reflections(theta) if use_reflections else ():
            starts.append(self.start + solve_least_squares(regularizer.basis, other - theta))
        projections = (self.project(Iterate(start), self.get_design(None)) for start in starts)
        return [replace(self, start=iterate.u) for iterate in projections if iterate]

    def project(self, iterate: Iterate, design: Design) -> Iterate | None:
        """Move `iterate` onto `equalities`, with the least change of the fitted values."""
        if self.equalities is None:
            return iterate
        return self.equalities.project(self.regularizer, iterate, design.qr.r)

    def find_initial_iterate(self, loss: Loss | None = None) -> Iterate:
        """Project `start` onto the bounds. A fit under `loss` could leave its basin."""
        bounds, iterate = self.regularizer.drop_penalty(), Iterate(self.start)
        if self.equalities or not (bounds.compute_kink_offsets(iterate) > 0).any():
            return iterate
        metric = np.diag(compute_column_norms(self.get_design(None).qr.r @ bounds.basis))
        return Iterate(minimize_quadratic(metric, 0 * self.start, bounds, iterate).u)

    def subsample(self) -> Self | None:
        data = self.problem.data
        if len(data) <= SUBSAMPLING_THRESHOLD or self.problem.is_correlated:
            return None
        if self.problem.loss.is_count:
            return None  # Its start is already better than a subsample's minimum.
        sample = data.subsample(max(len(data) // SUBSAMPLING_RATIO, _MIN_SUBSAMPLE_ROWS))
        return replace(self, problem=self.problem.replace_fields(data=sample), exact_design=None)

    def minimize_locally(self, loss: Loss, start: Iterate | None = None) -> Iterate:
        if start and self.equalities:
            start = self.project(start, self.get_design(start))
        start = start or self.find_initial_iterate()
        if isinstance(loss, CountLoss):
            return self._maximize_likelihood(loss, start)
        return self._run_iterations(_ConstrainedStrategy(self, loss, start))

    def _maximize_likelihood(self, loss: CountLoss, start: Iterate) -> Iterate:
        """Run Fisher scoring, with continuation if the valid range obstructs it."""
        design, row_count = self.get_design(start), len(self.problem.data)
        atol = _SCORING_ATOL if row_count <= SUBSAMPLING_THRESHOLD else _LARGE_SCORING_ATOL
        run = partial(self._run_iterations, atol=atol / self.problem.data.total_weight)
        r = design.compute_residuals(self.regularizer.compute_theta(start.u))
        if not loss.find_rows_out_of_range(r, design.observations).any():
            start = run(_ScoringStrategy(self, loss, start), _MAX_DIRECT_SCORING_ITERATIONS)
            if start.is_converged:
                return start
        for stage in loss.list_softened_losses():
            start = run(
                _ScoringStrategy(self, stage, start),
                2 * _MAX_DIRECT_SCORING_ITERATIONS,
                _STAGE_FTOL,
            )
        return run(_ScoringStrategy(self, loss, start))

    def _run_iterations(
        self,
        strategy: "_ConstrainedStrategy",
        max_iterations: int = _MAX_ITERATIONS,
        ftol: float = _FTOL,
        atol: float = 0.0,
    ) -> Iterate:
        result = minimize_levenberg_marquardt(
            strategy,
            _DAMPING,
            max_iterations,
            ftol=max(ftol, 1e-4 * self.relative_error),
            atol=atol,
            take_final_step=True,
        )
        if result.is_converged[0] and not strategy.has_overflowed:
            return strategy.iterate._replace(is_converged=True, is_unique=True)
        return strategy.iterate._replace(is_converged=strategy.is_exact_fit)


class _Trial(NamedTuple):
    iterate: Iterate
    design: Design
    costs: Floats


class _ConstrainedStrategy(StepStrategy[Iterate, _Trial]):
    """One problem, whose step minimizes the linearized objective with the damping as a ridge."""

    def __init__(self, objective: NonlinearObjective, loss: Loss, start: Iterate) -> None:
        self._objective, self._loss = objective, loss
        self._accept(self._evaluate(start))
        self._exact_fit_cost = self._compute_exact_fit_cost()
        self.is_exact_fit = self.has_overflowed = False

    @property
    def _step_loss(self) -> Loss:
        """The loss of the subproblem on `_design`."""
        return self._loss

    def _compute_exact_fit_cost(self) -> float:
        problem = self._objective.problem.replace_fields(loss=self._loss)
        return problem.compute_loss(_EXACT_FIT_RESIDUAL * problem.data.y)

    def _accept(self, trial: _Trial) -> None:
        self.iterate, design, self.costs = trial
        # Any other loss makes several passes over the Jacobian for each step.
        self._design = design if self._step_loss.is_quadratic else design.stored_copy

    def _predict_reduction(self, step: Iterate) -> Floats:
        regularizer = self._objective.regularizer
        predicted_loss = self._design.compute_loss(self._loss, regularizer.compute_theta(step.u))
        return self.costs - predicted_loss - regularizer.compute_penalty(step)

    def select_unfinished(self, active: Indices) -> Indices:
        is_finite = np.isfinite(self.costs[0]) and np.isfinite(self._design.r_factor).all()
        self.is_exact_fit = bool(is_finite and 0 <= self.costs[0] <= self._exact_fit_cost)
        return active if is_finite and not self.is_exact_fit else active[:0]

    def get_column_norms(self) -> Floats:
        r_factor = self._design.qr.r @ self._objective.regularizer.basis
        return compute_column_norms(r_factor, zero_value=0.0)[None]

    def get_cost_noise(self) -> float:
        return max(_RELATIVE_COST_NOISE, 10 * self._objective.relative_error) * abs(self.costs[0])

    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[Iterate, Floats]:
        regularizer, design, loss = self._objective.regularizer, self._design, self._step_loss
        theta = regularizer.compute_theta(self.iterate.u)
        curvature = 1.0 if loss.is_quadratic else estimate_loss_curvature(loss, design, theta)
        damping_matrix = np.diag(np.sqrt(damping[0] * curvature) * column_scales[0])
        if not np.abs(damping_matrix).max(initial=0) < _MAX_DAMPING_ENTRY:
            self.has_overflowed = True
            return self.iterate, np.zeros(1)
        damped = regularizer.with_ridge(damping_matrix, damping_matrix @ self.iterate.u)
        step = self._solve_subproblem(damped)
        return step, self._predict_reduction(step)

    def evaluate_step(self, active: Indices, step: Iterate) -> tuple[_Trial, Floats]:
        if feasible_step := self._objective.project(step, self._design):
            trial = self._evaluate(feasible_step)
        else:
            trial = _Trial(step, self._design, np.array([np.inf]))
        return trial, trial.costs

    def accept_trial(self, active: Indices, trial: _Trial, is_accepted: Mask) -> None:
        self._accept(trial)

    def _solve_subproblem(self, damped: Regularizer) -> Iterate:
        """Minimize the linearized objective, in the tangent space of any nonlinear equalities."""
        objective, start = self._objective, self.iterate
        if objective.equalities is None:
            subproblem = LinearObjective(damped, objective.seed, self._design)
            return subproblem.minimize_locally(self._step_loss, start)
        tangent, to_u = objective.equalities.build_tangent_space(damped, start.u)
        subproblem = LinearObjective(tangent, objective.seed, self._design)
        step = subproblem.minimize_locally(
            self._step_loss, start._replace(u=start.u[to_u.free_indices])
        )
        return step._replace(u=to_u.compute_values(step.u))

    def _evaluate(self, iterate: Iterate) -> _Trial:
        costs = np.array([self._objective.evaluate(self._loss, iterate)])
        return _Trial(iterate, self._objective.get_design(iterate), costs)


class _ScoringStrategy(_ConstrainedStrategy):
    """Fisher scoring: each step is least squares, weighted by the expected information."""

    _step_loss = SquaredLoss()

    def _compute_exact_fit_cost(self) -> float:
        """With only zeros and ones, a cost this low shows separation, and steps would diverge."""
        design = self._unweighted_design
        y = design.observations.y
        is_binary = not (y[0] * (1 - y[0]) or (y * (1 - y)).any())
        return (_SEPARATED_COST if is_binary else _SCORING_ATOL) / design.total_weight

    def _accept(self, trial: _Trial) -> None:
        self.iterate, self._unweighted_design, self.costs = trial
        vars(self).pop("_design", None)

    @cached_property
    def _design(self) -> Design:
        theta = self._objective.regularizer.compute_theta(self.iterate.u)
        return self._unweighted_design.weight_by_information(self._loss, theta)

    def _predict_reduction(self, step: Iterate) -> Floats:
        regularizer, qr = self._objective.regularizer, self._design.qr
        change = qr.r @ regularizer.basis @ (step.u - self.iterate.u)
        penalties = regularizer.compute_penalty(self.iterate), regularizer.compute_penalty(step)
        return np.array([change @ (qr.qt_target - change / 2) + penalties[0] - penalties[1]])
