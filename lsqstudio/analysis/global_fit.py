"""The results of a global fit: the errors and verdict of each series, and tests between them."""

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio.analysis.covariance import (
    CovarianceFactor,
    JacobianSVD,
    UndefinedStatisticError,
    compute_t_critical_value,
    describe_count_likelihood,
    has_y_dependent_loss,
    is_exact_fit,
    require_jacobian_svd,
)
from lsqstudio.analysis.diagnostics import Finding, collect_findings
from lsqstudio.analysis.global_covariance import GlobalCovariance
from lsqstudio.analysis.global_profile import GlobalProfiler
from lsqstudio.analysis.goodness_of_fit import run_f_test
from lsqstudio.analysis.group_variances import (
    BARTLETT_SIGNIFICANCE_LEVEL,
    report_unequal_variances,
    run_bartlett_test,
)
from lsqstudio.analysis.prediction import BandCalculator
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.sharing import SharingTest, estimate_ratio
from lsqstudio.analysis.uncertainty import Estimate, Uncertainty
from lsqstudio.analysis.validation import HoldOutResult, OutOfFoldResiduals
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.progress import checkpoint
from lsqstudio.solver import FitOptions, Solution, solve
from lsqstudio.solver.batch.global_solution import GlobalSolution
from lsqstudio.typing import Floats

if TYPE_CHECKING:
    from lsqstudio.solver.batch.global_fit import GlobalFitter

_MIN_GROSS_LOSS_RATIO = 4.0
"""A series is missed grossly if the global fit's loss on it is this many times its own fit's."""
_MISS_SIGNIFICANCE_LEVEL = 0.01
"""The false-positive rate over all the series."""


class GlobalAnalysis:
    """The statistics that the series of one global fit have in common, computed on first use."""

    def __init__(self, fitter: "GlobalFitter", shared: tuple[str, ...]) -> None:
        self.fitter, self.shared = fitter, shared
        self.solution: GlobalSolution = fitter.solve(shared)
        self.covariance = GlobalCovariance(self.solution)

    @cached_property
    def sharing(self) -> SharingTest:
        """The test of all the shared parameters together."""
        return self.test_sharing(self.shared)

    def test_sharing(self, names: Collection[str]) -> SharingTest:
        """Test whether `names` differ between the series, with all other sharing kept."""
        all_names = self.solution.problem.parameter_map.names
        tested = tuple(name for name in all_names if name in names)
        try:
            reduced = self.fitter.solve(tuple(n for n in all_names if n in (*self.shared, *names)))
            return SharingTest.from_fits(tested, reduced, self._release(names).covariance)
        except FitError as error:
            return SharingTest.from_reason(tested, str(error), self.fitter.options[0].level)

    def estimate_ratios(self, name: str, reference: int) -> dict[int, Estimate]:
        """Return each other series' `name` over that of `reference`. Both are fitter indices."""
        full = self._release([name])
        indices = list(full.solution.series_indices)
        if reference not in indices:
            return dict.fromkeys(indices, Estimate(None, reason="The reference series has no fit."))
        reference_position, ratios = indices.index(reference), {}
        reference_reason = GlobalFitResult(full, reference_position).uncertainty.reasons.get(name)
        for position, index in enumerate(indices):
            checkpoint(position / len(indices))
            if index != reference:
                reason = GlobalFitResult(full, position).uncertainty.reasons.get(name)
                ratios[index] = estimate_ratio(
                    full.covariance, name, position, reference_position, reason or reference_reason
                )
        return ratios

    def get_separate_fit(self, position: int) -> Solution | None:
        outcome = self.fitter.separate[self.solution.series_indices[position]]
        return outcome if isinstance(outcome, Solution) else None

    @cached_property
    def unequal_variances(self) -> Finding | None:
        """The finding that offers weights. It needs the separate fits to agree, since a series
        that the global fit misses has large residuals too."""
        covariance, problem = self.covariance, self.solution.problem
        if not problem.loss.is_quadratic or covariance.has_variance_weights:
            return None
        with suppress(UndefinedStatisticError):
            variances, _, is_pooled = covariance.group_variances
            if not is_pooled:
                fits = [fit for i in range(len(variances)) if (fit := self.get_separate_fit(i))]
                sums = np.array([fit.rss for fit in fits])
                dofs = np.array([len(fit.residuals) - fit.free_directions.shape[1] for fit in fits])
                if run_bartlett_test(sums, dofs) < BARTLETT_SIGNIFICANCE_LEVEL:
                    return report_unequal_variances((sums / dofs.clip(1))[dofs > 0], "series")
        return None

    def _release(self, names: Collection[str]) -> "GlobalAnalysis":
        """Return the analysis in which `names` are separate."""
        shared = tuple(name for name in self.shared if name not in names)
        return self if shared == self.shared else GlobalAnalysis(self.fitter, shared)


class GlobalFitResult(FitResult):
    """One series of a global fit.

    Its errors, intervals and bands come from the global fit. Its residuals, R² and verdict are
    those of the series.

    Parameters
    ----------
    analysis : GlobalAnalysis
        The global fit.
    position : int
        The index of this series among those that were fitted.

    Attributes
    ----------
    global_solution : GlobalSolution
        The solutions of all the series.
    """

    is_standalone = False

    def __init__(self, analysis: GlobalAnalysis, position: int) -> None:
        super().__init__(analysis.solution.solutions[position])
        self.analysis, self.global_solution, self.position = analysis, analysis.solution, position

    @property
    def sharing(self) -> SharingTest:
        """SharingTest: The comparison with separate fits."""
        return self.analysis.sharing

    @property
    def fixed_shared_options(self) -> FitOptions:
        """FitOptions: Those that fit this series alone, with the shared values fixed."""
        return self.global_solution.solutions[self.position].fixed_options

    @cached_property
    def fast_uncertainty(self) -> Uncertainty:
        """Uncertainty: First-order errors, from the residuals of all the series."""
        try:
            svd = require_jacobian_svd(self.solution, self.jacobian_svd)
            return _GlobalUncertainty(svd, self.analysis.covariance, self.position)
        except UndefinedStatisticError as error:
            return Uncertainty(self.solution, self.jacobian_svd, reason=str(error))

    @property
    def needs_refit_for_errors(self) -> bool:
        """bool: False, since `fast_uncertainty` is final."""
        return False

    @cached_property
    def _profiler(self) -> GlobalProfiler | None:
        factor = self.uncertainty.covariance_factor
        if factor is None or factor.interval_reason:
            return None
        return GlobalProfiler(self.uncertainty, self.analysis.covariance, self.position)

    @cached_property
    def band_calculator(self) -> BandCalculator:
        """BandCalculator: The source of `band`, which uses the global fit's variances."""
        return _GlobalBandCalculator(self.fast_uncertainty, self.analysis.covariance, self.position)

    @cached_property
    def verdict(self) -> list[Finding]:
        """list of Finding: As for a single fit, and on how the series compares with the others."""
        missed, unequal = self._check_missed_series(), self.analysis.unequal_variances
        findings = collect_findings(self.fast_uncertainty, self.r2, self.global_solution.solutions)
        if missed:  # A miss also causes these findings, whose remedies would not help.
            symptoms = ("pattern", "worse_than_flat", "scatter")
            findings = [missed, *(each for each in findings if each.kind not in symptoms)]
        return [*findings, unequal] if unequal else findings

    @cached_property
    def notes(self) -> list[str]:
        """list of str: As for a single fit, with a warning if the test rejects sharing."""
        warnings = [self.sharing.conclusion] if self.sharing.supported is False else []
        return [*self.data.notes, *self.solution.notes, *warnings, *map(str, self.verdict)]

    @cached_property
    def out_of_fold(self) -> OutOfFoldResiduals:
        """OutOfFoldResiduals: Cross-validation of this series, with the shared values fixed."""
        return self._conditional_fit.out_of_fold

    def hold_out(self, rows: float | ArrayLike = 0.2) -> HoldOutResult:
        """Refit this series without a test set, with the shared values fixed.

        Parameters
        ----------
        rows : float or array_like of bool, default 0.2
            The fraction of rows to select at random, or a mask over the input rows.

        Returns
        -------
        HoldOutResult
        """
        return self._conditional_fit.hold_out(rows)

    def bootstrap(self, *_: Any, **__: Any) -> NoReturn:
        """Raise `FitError`: a global fit has no bootstrap."""
        raise FitError("A bootstrap refits one series, so it can't give a global fit's errors.")

    @cached_property
    def _conditional_fit(self) -> FitResult:
        """This series as a single fit, in whose refits the shared parameters stay fixed."""
        if all(name in self.fixed_shared_options.fix for name in self.params):
            raise UndefinedStatisticError(
                "With every parameter shared, one series has nothing to refit."
            )
        return FitResult(solve(self.data, self.fixed_shared_options))

    def _check_missed_series(self) -> Finding | None:
        """Run an F test of this series' loss in the global fit against that of its own fit."""
        solution, separate = self.solution, self.analysis.get_separate_fit(self.position)
        if separate is None or not solution.shared or is_exact_fit(solution):
            return None
        residual_dof = self.points - separate.free_directions.shape[1]
        loss, own_loss = (solution.problem.compute_loss(s.residuals) for s in (solution, separate))
        if residual_dof < 1 or not loss > _MIN_GROSS_LOSS_RATIO * own_loss > 0:
            return None
        test = run_f_test(loss - own_loss, len(solution.shared), own_loss, residual_dof)
        if (test.p or 0) * len(self.global_solution.solutions) > _MISS_SIGNIFICANCE_LEVEL:
            return None
        ratio = self.rmse / np.sqrt(np.mean(separate.residuals**2))
        factor = f"{ratio:.2g} times" if ratio < 99 else "over 100 times"
        detail = (
            f"Its residuals are {factor} those of its own fit. Stop sharing "
            f"{format_list(solution.shared, conjunction='or')}, or remove the series that differs."
        )
        unequal = self.analysis.unequal_variances
        remedies = unequal.remedies if unequal else ()
        return Finding("missed_series", "The global fit misses this series.", detail, remedies)


class _GlobalUncertainty(Uncertainty):
    """With a variance for each series, each quantity has its own degrees of freedom."""

    def __init__(self, svd: JacobianSVD, covariance: GlobalCovariance, position: int) -> None:
        self._covariance, self._indices = covariance, np.array([position])
        problem, (variances, dofs, is_pooled) = (
            covariance.solution.problem,
            covariance.group_variances,
        )
        root = problem.blocks[position].values_to_theta @ covariance.compute_root(self._indices)[0]
        dispersion = variances[position] / svd.design.total_weight
        estimator = "Least squares" if problem.loss.is_quadratic else "M-estimate"
        if problem.loss.is_count:
            estimator = describe_count_likelihood(svd.solution.problem)
        method = f"{estimator}, jointly over {len(variances)} series"
        method += "" if is_pooled else " with a variance for each"
        if not svd.solution.problem.loss.has_likelihood:
            dispersion *= covariance.pooled_dispersion / variances.mean()
        dof = float(dofs[position])
        factor = CovarianceFactor(root, dof, dispersion, method, covariance.interval_reason)
        super().__init__(svd.solution, svd, factor)

    @property
    def has_common_critical_value(self) -> bool:
        return self._covariance.group_variances.is_pooled

    def compute_errors_and_half_widths(self, gradients: Floats) -> Floats:
        if self.has_common_critical_value:
            return super().compute_errors_and_half_widths(gradients)
        errors = self.propagate_errors(gradients)
        block = self._covariance.solution.problem.blocks[self._indices[0]]
        with np.errstate(all="ignore"):
            value_gradients = (gradients @ block.values_to_theta)[:, None]
            dofs = self._covariance.compute_dof(self._indices, value_gradients)
        critical_values = [compute_t_critical_value(self.level, dof) for dof in dofs.tolist()]
        return np.array([errors, errors * critical_values])


class _GlobalBandCalculator(BandCalculator):
    def __init__(
        self, uncertainty: Uncertainty, covariance: GlobalCovariance, position: int
    ) -> None:
        super().__init__(uncertainty)
        self._covariance, self._position = covariance, position

    @cached_property
    def _residual_distribution(self) -> tuple[float, float]:
        solution = self.solution
        if self.uncertainty.covariance_factor is None:
            return 0.0, np.nan
        if solution.problem.loss.has_likelihood:
            return 0.0, float(self._covariance.group_variances.variances[self._position])
        dof = float(self._covariance.series_dofs[self._position])
        if dof < 1 or has_y_dependent_loss(solution):
            return 0.0, np.nan
        return self._match_residual_quantiles(dof)
