"""The covariance of a global fit under any loss, with a pooled variance or one for each series.

Every loss is treated as weighted least squares on Huber's pseudo-residuals, psi / mean(psi'). The
weights are the loss's curvature at the fitted curve, which for a likelihood is its information.
"""

from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import (
    EXACT_FIT_REASON,
    MIN_RESIDUAL_DOF,
    UndefinedStatisticError,
    get_loss_quantile,
    is_exact_fit,
)
from lsqstudio.analysis.group_variances import (
    BARTLETT_SIGNIFICANCE_LEVEL,
    GroupVariances,
    compute_satterthwaite_dof,
    estimate_group_variances,
    run_bartlett_test,
)
from lsqstudio.caching import cached_property
from lsqstudio.solver.batch.block_factorization import BlockFactorization
from lsqstudio.solver.batch.global_noise import uses_variance_weights
from lsqstudio.solver.batch.global_solution import GlobalSolution
from lsqstudio.solver.linalg import compute_r_factor
from lsqstudio.solver.sampling import compute_median_absolute
from lsqstudio.typing import Floats, Indices, Mask

_WINSORIZING_FACTOR = 4.0
"""In median residuals of a series. Outliers must not decide Bartlett's test under a robust loss."""
_MIN_TAIL_POINTS_PER_PARAMETER = 2
"""A quantile with fewer points beyond it has intervals that do not reach their level."""


class _PseudoResiduals(NamedTuple):
    """Sums over the rows of each series, with each row divided by its scale."""

    squared_psi: Floats
    curvature: Floats
    squared_residuals: Floats
    """Winsorized under a loss without a likelihood."""
    products: Floats
    """Of those residuals with psi."""


class GlobalCovariance:
    """The first-order errors of a `GlobalSolution`."""

    def __init__(self, solution: GlobalSolution) -> None:
        self.solution, self._problem = solution, solution.problem
        self._first = self._problem.blocks[0].problem.replace_fields(loss=self._problem.loss)
        self.has_known_scale = self._first.loss.has_likelihood and self._first.noise.has_known_scale

    @cached_property
    def factorization(self) -> BlockFactorization:
        """Of the Jacobian under the expected weights."""
        problem, values = self._problem, self.solution.iterate.values
        if problem.loss.is_quadratic:
            return self.solution.factorization
        rows = problem.stack.linearize(values) * self.row_scales * np.sqrt(problem.stack.weight)
        return problem.factorize(np.nan_to_num(problem.factorize_rows(rows, values)[..., :-1]))

    @property
    def residual_dof(self) -> int:
        return self.solution.point_count - self.factorization.rank

    @cached_property
    def series_dofs(self) -> Floats:
        return (self._problem.stack.row_counts - self.factorization.leverages).clip(0)

    @cached_property
    def row_scales(self) -> Floats:
        """The square root of each row's expected weight. It varies under a relative loss."""
        loss, observations = self._problem.loss, self._problem.stack.observations
        r = self._residuals
        if loss.is_count:
            return np.sqrt(loss.compute_information(r, observations))
        exact = observations._replace(y=observations.compute_fitted(r))
        probe = np.full(len(r), 1e-5 * np.abs(r).mean())
        with np.errstate(all="ignore"):
            # Near 0 the loss is |scale * r|^power / power.
            near, far = ((loss.psi(v, exact) - loss.psi(-v, exact)) / 2 for v in (probe, 2 * probe))
            power = round(1 + float(np.median(np.nan_to_num(np.log2(far / near)))), 3)
            scales = (near / probe ** (power - 1)) ** (1 / max(power, 1))
        is_valid = np.isfinite(scales) & (scales > 0)
        return np.where(is_valid, scales, np.median(scales[is_valid]) if is_valid.any() else 1.0)

    @cached_property
    def group_variances(self) -> GroupVariances:
        """Raises `UndefinedStatisticError` if the residuals give no variance."""
        dofs, series_count = self.series_dofs, len(self.series_dofs)
        if self.has_known_scale:
            return GroupVariances(np.ones(series_count), np.full(series_count, np.inf), True)
        self.require_residual_variance()
        sums = self._pseudo_residuals
        p_value = run_bartlett_test(sums.squared_residuals, dofs)
        is_pooled = p_value >= BARTLETT_SIGNIFICANCE_LEVEL and not self.has_variance_weights
        estimate = estimate_group_variances(sums.squared_psi, dofs, is_pooled)
        if self._first.loss.has_likelihood:
            return estimate._replace(dofs=estimate.dofs * self._correlation_dof_factor)
        curvatures = np.full(series_count, self._mean_curvature)
        if not is_pooled:
            curvatures = self._estimate_series_curvatures()
        variances = estimate.variances * self._inflation / curvatures**2
        tail_fraction = (
            min(quantile, 1 - quantile) if (quantile := get_loss_quantile(self._first)) else 1
        )
        return GroupVariances(variances, np.maximum(tail_fraction * estimate.dofs, 1), is_pooled)

    @property
    def has_variance_weights(self) -> bool:
        return uses_variance_weights(self._first)

    @property
    def pooled_dispersion(self) -> float:
        """The mean increase of the cost for each restriction that is true."""
        self.require_residual_variance()
        variance = float(self._pseudo_residuals.squared_psi.sum()) / self.residual_dof
        return variance if self._first.loss.has_likelihood else variance / self._mean_curvature

    @property
    def interval_reason(self) -> str | None:
        """Why intervals are withheld, although there are standard errors."""
        if (quantile := get_loss_quantile(self._first)) is None or quantile == 0.5:
            return None
        tail_count = min(quantile, 1 - quantile) * self.solution.point_count
        if tail_count < _MIN_TAIL_POINTS_PER_PARAMETER * self.factorization.rank:
            return "Too few points lie beyond this quantile for a confidence interval."
        return None

    def require_residual_variance(self) -> None:
        if self._problem.loss.is_minimax:
            raise UndefinedStatisticError(
                f"{self._problem.loss.title} depends on a few extreme points, so it has no "
                "standard errors."
            )
        if self.residual_dof < MIN_RESIDUAL_DOF:
            raise UndefinedStatisticError(
                "The series have no points left over to estimate the scatter from."
            )
        if all(map(is_exact_fit, self.solution.solutions)):
            raise UndefinedStatisticError(EXACT_FIT_REASON)

    def compute_root(self, indices: Indices) -> Floats:
        """Return a root of the joint covariance of these series' parameters, as (series, p, m)."""
        factorization, values = self.factorization, self.solution.iterate.values[indices]
        local = factorization.local_directions[indices]
        local = local * np.sqrt(self.group_variances.variances[indices])[:, None, None]
        own_columns = np.einsum("spl,st->sptl", local, np.eye(len(indices)))
        shared_columns = factorization.shared_directions[indices] @ self._shared_root
        root = np.concatenate([shared_columns, own_columns.reshape(*values.shape, -1)], axis=2)
        return self._problem.parameter_map.compute_jacobian(values) @ root

    def compute_dof(self, indices: Indices, gradients: Floats) -> Floats:
        """Return Satterthwaite's degrees of freedom, for `gradients` of shape (m, series, p)."""
        variances, dofs, is_pooled = self.group_variances
        if is_pooled:
            return np.full(len(gradients), dofs[0])
        factorization, values = self.factorization, self.solution.iterate.values[indices]
        jacobians = self._problem.parameter_map.compute_jacobian(values)
        gradients = np.einsum("msp,spq->msq", np.nan_to_num(gradients), jacobians)
        shared = np.einsum("msp,spk->mk", gradients, factorization.shared_directions[indices])
        local = np.einsum("msp,spl->msl", gradients, factorization.local_directions[indices])
        fractions = factorization.information_fractions[indices]
        own = np.einsum("mk,skj,mj->ms", shared, fractions, shared) + np.square(local).sum(axis=2)
        own *= variances[indices]
        total = np.square(shared @ self._shared_root).sum(axis=1)
        total += np.square(local).sum(axis=2) @ variances[indices]
        # The other series count as one group, so that the time does not grow with their number.
        others = (total - own.sum(axis=1)).clip(0)
        other_dof = self._compute_dof_without(indices)
        return compute_satterthwaite_dof(
            np.column_stack([own, others]), np.append(dofs[indices], other_dof)
        )

    def _compute_dof_without(self, indices: Indices) -> float:
        contributions, squares = self._shared_contributions
        remainder = contributions.sum() - contributions[indices].sum()
        denominator = squares.sum() - squares[indices].sum()
        min_dof = float(self.group_variances.dofs.min())
        return max(float(remainder**2 / denominator), min_dof) if denominator > 0 else min_dof

    @cached_property
    def _shared_contributions(self) -> tuple[Floats, Floats]:
        """Each series' part of the shared variance, and the square of that over its dof."""
        variances, dofs, _ = self.group_variances
        contributions = variances / variances.max() * self.factorization.shared_leverages
        return contributions, contributions**2 / dofs

    @cached_property
    def _shared_root(self) -> Floats:
        """A root of the covariance of the shared coordinates."""
        variances, dofs, _ = self.group_variances
        basis = self.factorization.shared_basis * np.sqrt(variances)[:, None, None]
        if not basis.shape[2]:
            return np.zeros((0, 0))
        root = compute_r_factor(basis.reshape(-1, basis.shape[2])).T
        if not self.has_variance_weights:
            return root
        # Meier's (1953) correction for weights that are estimated, doubled since they are
        # iterated: the single correction covered 91% with 8 points in each series.
        leverages = self.factorization.shared_leverages
        fractions = leverages / leverages.sum()
        return root * np.sqrt(1 + 8 * (fractions * (1 - fractions) / dofs).sum())

    @cached_property
    def _residuals(self) -> Floats:
        return self._problem.compute_residuals(self.solution.iterate.values)

    @cached_property
    def _is_informative(self) -> Mask:
        """False for the rows that a loss with a kink interpolates: they are the parameters."""
        stack = self._problem.stack
        r, kinks = self._residuals, self._problem.loss.get_kinks(stack.observations)
        is_on_kink = [np.abs(r - kink.location) < 1e-5 * np.abs(r).mean() for kink in kinks]
        return ~np.any([np.zeros(len(r), bool), *is_on_kink], axis=0)

    @cached_property
    def _curvatures(self) -> Floats:
        """The loss's curvature in scaled units. A secant of psi averages over any kinks."""
        loss, observations = self._problem.loss, self._problem.stack.observations
        r, scales, is_informative = self._residuals, self.row_scales, self._is_informative
        with np.errstate(all="ignore"):
            if loss.has_threshold:
                return loss.compute_curvature(r, observations) / scales**2
            scaled = (r * scales)[is_informative] if is_informative.any() else r
            spread = compute_median_absolute(scaled - np.median(scaled))
            window = 3 * spread * len(scaled) ** -0.25 / scales
            change = loss.psi(r + window, observations) - loss.psi(r - window, observations)
            secants = change / (2 * window * scales**2) * is_informative / is_informative.mean()
        return np.nan_to_num(secants, posinf=0, neginf=0)

    @cached_property
    def _pseudo_residuals(self) -> _PseudoResiduals:
        stack, loss = self._problem.stack, self._problem.loss
        if loss.is_quadratic:
            costs = self.solution.iterate.costs
            return _PseudoResiduals(costs, 1.0 * stack.row_counts, costs, costs)
        psi = loss.psi(self._residuals, stack.observations) / self.row_scales * self._is_informative
        r = np.abs(self._residuals * self.row_scales)
        medians = [compute_median_absolute(each) for each in np.split(r, stack.starts[1:])]
        if not self._first.loss.has_likelihood:
            r = np.minimum(r, _WINSORIZING_FACTOR * np.array(medians)[stack.series_indices])
        terms = (
            stack.weight * psi**2,
            self._curvatures,
            stack.weight * r**2,
            stack.weight * r * np.abs(psi),
        )
        return _PseudoResiduals(*map(stack.reduce_by_series, terms))

    def _estimate_series_curvatures(self) -> Floats:
        """Use Stein's identity, E psi' = E r psi / E r^2, for a series far beyond the threshold.

        Few of its rows lie where the loss is curved, and the fit itself puts one there.
        """
        sums = self._pseudo_residuals
        curvatures = sums.curvature / self._problem.stack.row_counts
        is_sparse = (curvatures < curvatures.max() / 2) & (sums.products > 0)
        if get_loss_quantile(self._first) in (None, 0.5):
            curvatures[is_sparse] = sums.products[is_sparse] / sums.squared_residuals[is_sparse]
        return np.where(curvatures > 0, curvatures, self._mean_curvature)

    @property
    def _mean_curvature(self) -> float:
        if not (mean := float(self._curvatures.mean())) > 0:
            raise UndefinedStatisticError("Too few points lie near the curves to estimate errors.")
        return mean

    @property
    def _inflation(self) -> float:
        """The square of Huber's small-sample correction."""
        if not self._problem.loss.has_threshold:
            return 1.0
        parameter_fraction = self.factorization.rank / self.solution.point_count
        return float(1 + parameter_fraction * self._curvatures.var() / self._mean_curvature**2) ** 2

    @property
    def _correlation_dof_factor(self) -> float:
        """An estimated rho adds to the variance of a variance, as fewer residuals would."""
        correlation = self._first.correlation
        if correlation is None or not self._first.noise.has_estimated_correlation:
            return 1.0
        rho = max(correlation.rho or 0.0, 0.0)
        return 1 / (1 + 2 * (1 + rho) / (1 - rho))
