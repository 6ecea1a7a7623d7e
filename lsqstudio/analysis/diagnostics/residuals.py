"""Checks of the residuals: overfitting, patterns, heteroscedasticity, outliers and influence.

Patterns are detected by an F test on Legendre polynomials and by the lag-1 rank autocorrelation,
heteroscedasticity by Spearman's correlation, and outliers by Rosner's generalized ESD test.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import (
    compute_t_p_value,
    has_y_dependent_loss,
    is_exact_fit,
)
from lsqstudio.analysis.diagnostics.counts import SmoothedInfluence, check_dispersion
from lsqstudio.analysis.diagnostics.finding import SUGGEST_MODEL_REMEDY, Finding, Remedy
from lsqstudio.analysis.diagnostics.residual_statistics import (
    ACCEPTED_REDUCED_CHI2,
    MAX_TESTED_ROWS,
    MIN_PATTERN_ROWS,
    SIGNIFICANCE_LEVEL,
    classify_pattern,
    compute_adjusted_magnitudes,
    compute_orthonormal_basis,
    has_dominant_leverage,
    has_wrong_error_bars,
    remove_projection,
    run_rosner_test,
    run_spread_test,
    run_trend_test,
    winsorize_residuals,
)
from lsqstudio.analysis.diagnostics.rounding import is_rounding_error
from lsqstudio.analysis.diagnostics.weighting import check_binary_response, suggest_weighting
from lsqstudio.analysis.goodness_of_fit import (
    InfluenceMeasures,
    compute_total_sum_of_squares,
)
from lsqstudio.analysis.uncertainty import Uncertainty
from lsqstudio.formatting import format_count
from lsqstudio.solver import Problem, Solution
from lsqstudio.solver.losses.standard import HuberLoss
from lsqstudio.solver.models import find_error_tolerance
from lsqstudio.solver.models.formula_curve import insert_peak_term
from lsqstudio.solver.models.peak_edits import extend_model
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats, Indices

_MAX_PREDICTORS = 20
"""The number of predictors that are tested for a pattern."""
_MAX_INTERACTING_PREDICTORS = 6
"""With more predictors, their pairs are not tested."""
_MISSPECIFIED_OUTLIER_FACTOR = 2.5
"""Raises the outlier threshold after another finding, as a wrong model makes false outliers."""
_RESCALED_OUTLIER_LIMIT = 8.0
"""In median absolute residuals, relative to the local spread: about 5 standard deviations."""


def check_residuals(uncertainty: Uncertainty) -> Iterator[Finding]:
    solution, is_count = uncertainty.solution, uncertainty.solution.problem.loss.is_count
    influence = (SmoothedInfluence if is_count else InfluenceMeasures)(uncertainty)
    if influence.residual_dof < 1 or is_exact_fit(solution):
        return
    if overfit := _check_overfitting(influence):
        yield overfit
        return
    if not is_count and is_rounding_error(solution):
        yield from filter(None, [_check_influential_point(influence, use_residuals=False)])
        return
    outliers = _find_outliers(influence)
    rows = sample_row_indices(influence.point_count, MAX_TESTED_ROWS)
    rows = np.setdiff1d(rows, outliers, assume_unique=True)
    projected = ProjectedResiduals(influence, rows, has_removed_outliers=len(outliers) > 0)
    pattern = projected.find_pattern(SIGNIFICANCE_LEVEL)
    misfit, spreads = _check_heteroscedasticity(projected) or (None, None)
    if pattern and spreads is not None:  # The tests of a pattern assume a constant spread.
        rescaled = ProjectedResiduals(influence, rows, len(outliers) > 0, spreads[rows])
        pattern = rescaled.find_pattern(SIGNIFICANCE_LEVEL) and pattern
    if misfit := report_pattern(solution, pattern) if pattern else misfit:
        outliers = _find_outliers(influence, _MISSPECIFIED_OUTLIER_FACTOR)
    if len(outliers) and spreads is not None and not pattern:
        magnitudes = np.abs(influence.residuals) / spreads
        outliers = outliers[magnitudes[outliers] > _RESCALED_OUTLIER_LIMIT * np.median(magnitudes)]
    findings = [misfit] if misfit else []
    if len(outliers):
        position = 0 if _has_dominant_isolated_outliers(influence, outliers) else 1
        findings.insert(position, report_outliers(solution, outliers, influence.leverage))
    elif influential := _check_influential_point(influence, use_residuals=misfit is None):
        findings.append(influential)
    yield from findings
    if is_count and solution.problem.noise.has_known_scale:
        # Overdispersed counts have a long tail, so outliers do not replace this finding.
        if not misfit and (
            dispersion := check_dispersion(influence, SIGNIFICANCE_LEVEL, ACCEPTED_REDUCED_CHI2)
        ):
            yield dispersion
    elif not (misfit or len(outliers)) and (error_bars := _check_error_bars(influence)):
        yield error_bars


class ResidualPattern(NamedTuple):
    variable_name: str
    is_smooth: bool
    """True for a smooth trend, false for autocorrelation."""


class ProjectedResiduals:
    """The residuals of some rows, as a linearized refit to only those rows would leave them.

    Outliers bias the curve, so the other residuals would otherwise show a spurious pattern. With
    `spreads`, the refit divides each row by its own.
    """

    def __init__(
        self,
        influence: InfluenceMeasures,
        rows: Indices,
        has_removed_outliers: bool,
        spreads: Floats | None = None,
    ) -> None:
        self.influence, self.solution, self.rows = influence, influence.solution, rows
        problem, r = self.solution.problem, influence.residuals[rows]
        self._weighted_ones = np.ones((len(rows), 1))
        if (sqrt_weight := problem.data.sqrt_weight) is not None:
            self._weighted_ones = sqrt_weight[rows, None] / sqrt_weight.mean()
        columns = self._build_model_columns()
        if spreads is not None:
            r, columns = r / spreads, columns / spreads[:, None]
        self._model_basis, rank = compute_orthonormal_basis(columns)
        self._rank, self.residual_dof = int(rank), len(rows) - int(rank)
        r = r if problem.loss.has_likelihood else winsorize_residuals(r)
        self._projected = remove_projection(r, self._model_basis)
        self._is_roundoff = not self._projected @ self._projected > 1e-12 * (r @ r)
        is_penalized = (
            problem.penalty.primary_hyperparameter or self.solution.roughness_matrix is not None
        )
        # The bias from a penalty counts as a pattern, although the projection would remove it.
        self._serial_residuals = r if is_penalized and not has_removed_outliers else self._projected

    @property
    def magnitudes(self) -> Floats:
        """The absolute residuals, corrected for leverage under the squared loss."""
        if not self.solution.problem.loss.is_quadratic:
            return np.abs(self.influence.residuals[self.rows])
        magnitudes = compute_adjusted_magnitudes(self._projected, self._model_basis)
        return magnitudes * (not self._is_roundoff)

    @property
    def x(self) -> Floats:
        """With errors in x, the nearest x on the curve, whose error is independent of r."""
        data = self.solution.problem.data
        return (data.x if data.sigma_x is None else self.solution.design.x)[self.rows]

    @property
    def fitted(self) -> Floats:
        """The curve at `x`."""
        solution = self.solution
        if solution.problem.data.sigma_x is None:
            return solution.fitted[self.rows]
        return solution.curve.predict(self.x)

    def find_pattern(self, alpha: float) -> ResidualPattern | None:
        """Test along each variable, at significance level `alpha` with Bonferroni's correction."""
        if len(self.rows) < MIN_PATTERN_ROWS or self._is_roundoff:
            return None
        variables = [*self._iter_variables(), *self._iter_interactions()]
        for name, values in variables:
            trend = run_trend_test(
                self._projected, self._model_basis, self._rank, values, self._weighted_ones
            )
            has_pattern, is_smooth = classify_pattern(
                self._serial_residuals, values, *trend, alpha, len(variables)
            )
            if has_pattern:
                return ResidualPattern(name, bool(is_smooth))
        return None

    def _iter_variables(self) -> Iterator[tuple[str, Floats]]:
        data = self.solution.problem.data
        if data.predictor_count == 1:
            yield data.x_names[0], self.x
            return
        yield "the fitted value", self.fitted
        yield from zip(data.x_names[:_MAX_PREDICTORS], self.x.T, strict=False)

    def _iter_interactions(self) -> Iterator[tuple[str, Floats]]:
        """Yield the product of each pair of centered predictors, which no single one reveals."""
        data, x = self.solution.problem.data, self.x
        if 1 < data.predictor_count <= _MAX_INTERACTING_PREDICTORS:
            for (first, u), (second, v) in combinations(
                zip(data.x_names, (x - x.mean(axis=0)).T, strict=True), 2
            ):
                yield f"{first} × {second}", u * v

    def _build_model_columns(self) -> Floats:
        """Return the columns that span what a refit could remove from the residuals."""
        if (svd := self.influence.jacobian_svd) is None:
            return self._weighted_ones
        design = svd.design.take_rows(self.rows)
        columns = svd.directions.T @ design.evaluate_columns(design.x) / design.observations.sigma
        columns = columns if design.weight is None else columns * np.sqrt(design.weight)
        if self.solution.problem.loss.has_likelihood:
            return columns.T
        return np.hstack([columns.T, self._weighted_ones])


def _check_overfitting(influence: InfluenceMeasures) -> Finding | None:
    """Flag a polynomial with under two points per coefficient, if PRESS exceeds the total SS."""
    problem, model = influence.solution.problem, influence.solution.problem.model
    is_least_squares = problem.loss.is_quadratic and not problem.penalty.primary_hyperparameter
    if not (model.has_adjustable_degree and is_least_squares):
        return None
    if model.primary_hyperparameter < 4 or influence.residual_dof >= influence.point_count / 2:
        return None
    leave_one_out = influence.residuals / influence.leverage_complement
    if leave_one_out @ leave_one_out < compute_total_sum_of_squares(problem):
        return None
    detail = "It predicts a point that is left out worse than a flat line does."
    remedies = (
        Remedy("Choose the degree for me", {"model": str(model.replace_fields(degree=None))}),
        Remedy("Use ridge", {"penalty": "ridge"}),
    )
    return Finding("overfit", "The curve follows the noise.", detail, remedies)


def report_pattern(solution: Solution, pattern: ResidualPattern) -> Finding:
    problem, model, remedies = solution.problem, solution.problem.model, []
    if tolerance := find_error_tolerance(problem.options):
        # An approximation is meant to omit whatever detail is within its tolerance.
        detail = "The residuals follow a pattern, so the errors and intervals are not reliable."
        return Finding("pattern", f"Every point is within ±{tolerance:g}.", detail, serious=False)
    if finding := check_binary_response(solution):
        return finding
    if problem.penalty.hyperparameters and problem.penalty.primary_hyperparameter:
        remedies.append(Remedy("Remove the penalty", {"penalty": "none"}))
    elif model.has_adjustable_degree and model.primary_hyperparameter < 6:
        higher = model.with_primary_hyperparameter(model.primary_hyperparameter + 1)
        remedies.append(Remedy(f"Try degree {higher.polynomial_degree}", {"model": str(higher)}))
    elif model.has_coefficient_per_predictor and problem.data.predictor_count > 1:
        remedies += _suggest_surface_remedies(problem)
    elif model.is_editable_sum:
        remedies += _suggest_peak_remedies(solution)
    has_single_predictor = problem.data.predictor_count == 1
    if has_single_predictor:
        remedies.append(SUGGEST_MODEL_REMEDY)
    variable = pattern.variable_name
    detail = f"They rise and fall with {variable}, so the model misses part of the shape."
    if not pattern.is_smooth:
        detail = "Neighbors are alike: the model misses detail, or the errors are autocorrelated."
        supports_ar1 = problem.loss.is_quadratic and problem.data.sigma_x is None
        if supports_ar1 and not problem.is_correlated and has_single_predictor:
            remedies.append(Remedy("Allow for correlation", {"correlation": "ar1"}))
    return Finding("pattern", "The residuals follow a pattern.", detail, (*remedies,))


def _suggest_surface_remedies(problem: Problem) -> list[Remedy]:
    """Suggest the next models after `linear`, unless constraints refer to its coefficients."""
    data, remedies = problem.data, []
    if problem.has_parameter_constraints or problem.model.is_through_origin:
        return []
    numeric_count = data.predictor_count - len(data.categories)
    if data.categories and numeric_count and str(problem.model) == "linear":
        remedies.append(Remedy("A slope for each level", {"model": "linear(slopes=true)"}))
    if 0 < numeric_count <= _MAX_INTERACTING_PREDICTORS:
        remedies.append(Remedy("Try degree 2", {"model": "poly(2)"}))
    return remedies


def _suggest_peak_remedies(solution: Solution) -> list[Remedy]:
    model = solution.problem.model
    peaks = [term.model.name for term in model.terms if term.model and term.model.is_peak]
    if len(peaks) == len(model.terms):
        return [Remedy("Add a baseline", {"model": f"{model} + line"})]
    if peaks:
        return [
            Remedy("Add a peak", extend_model(solution, insert_peak_term(str(model), peaks[-1])))
        ]
    return []


def _check_heteroscedasticity(projected: ProjectedResiduals) -> tuple[Finding, Floats] | None:
    """Also return the relative spread of every row, as a power of its fitted value."""
    solution, dof = projected.solution, projected.residual_dof
    loss = solution.problem.loss
    if not (loss.is_quadratic or loss.has_threshold) or dof < 3:
        return None
    is_found, spread_ratio, fitted_ratio = run_spread_test(
        projected.fitted, projected.magnitudes, dof
    )
    if not is_found:
        return None
    power = min(np.log(spread_ratio) / np.log(fitted_ratio), 1.0)
    sizes = np.abs(solution.fitted) / np.abs(solution.fitted).max()
    spreads = np.maximum(sizes, np.quantile(sizes[projected.rows], 0.15) + 1e-6) ** power
    return report_scatter(solution, spread_ratio, fitted_ratio), spreads


def report_scatter(solution: Solution, spread_ratio: Floats, fitted_ratio: Floats) -> Finding:
    if finding := check_binary_response(solution):
        return finding
    detail = f"It is {spread_ratio:.2g} times as wide at the top, so the errors are unreliable."
    remedies = suggest_weighting(solution, is_proportional=bool(spread_ratio > fitted_ratio**0.7))
    return Finding("scatter", "The scatter grows with y.", detail, remedies)


def _find_outliers(influence: InfluenceMeasures, threshold_factor: float = 1.0) -> Indices:
    solution, residual_dof = influence.solution, influence.residual_dof
    problem, loss = solution.problem, solution.problem.loss
    is_robust = loss.compute_robust_weights(np.ones(1)) is not None
    is_symmetric = loss.is_quadratic or loss.is_minimax or is_robust
    if residual_dof < 3 or not (
        loss.is_count or (is_symmetric and not has_y_dependent_loss(solution))
    ):
        return np.zeros(0, dtype=np.intp)
    is_outlier = run_rosner_test(
        np.abs(influence.adjusted_residuals)[None],
        np.square(influence.residuals)[None],
        residual_dof,
        has_likelihood=loss.has_likelihood,
        has_known_scale=problem.noise.has_known_scale,
        threshold_factor=threshold_factor,
    )
    return np.flatnonzero(is_outlier)


def _has_dominant_isolated_outliers(influence: InfluenceMeasures, outliers: Indices) -> bool:
    """Return whether they make up most of the RSS and, unlike a missed peak, are not adjacent."""
    squares = np.square(influence.residuals)
    is_dominant = squares[outliers].sum() > squares.sum() / 2
    return bool(is_dominant and (np.diff(outliers) == 1).sum() < len(outliers) / 3)


def report_outliers(solution: Solution, outliers: Indices, leverage: Floats) -> Finding:
    problem, is_single = solution.problem, len(outliers) == 1
    pronoun = "it" if is_single else "them"
    predicate = "is an outlier" if is_single else "are outliers"
    headline = f"{format_count(len(outliers), 'point')} {predicate}."
    rows, row_text = problem.data.row_indices[outliers], problem.data.format_rows(outliers)
    if not (problem.loss.has_likelihood or problem.loss.is_minimax):
        detail = f"{row_text.capitalize()}: this loss down-weights {pronoun}."
        return Finding("outliers", headline, detail, rows=rows, serious=False)
    suffix = "s" if is_single else ""
    detail = (
        f"{row_text.capitalize()} lie{suffix} far from the rest, and influence{suffix} the curve."
    )
    remedies = [Remedy(f"Exclude {pronoun}", excludes_rows=True)]
    is_huber_valid = problem.replace_fields(loss=HuberLoss()).find_incompatibility() is None
    if is_huber_valid and not problem.loss.is_count:
        # The Huber loss is not robust to outliers with high leverage.
        has_high_leverage = leverage[outliers].mean() > 2 * leverage.mean()
        name = "bisquare" if has_high_leverage else "Huber"
        remedies.insert(0, Remedy(f"Use the {name} loss", {"loss": name.lower()}))
    return Finding("outliers", headline, detail, (*remedies,), rows)


def _check_influential_point(influence: InfluenceMeasures, use_residuals: bool) -> Finding | None:
    """Flag a leverage near 1 or, if `use_residuals`, a significant Cook's distance above 1."""
    problem, leverage = influence.solution.problem, influence.leverage
    data, headline = problem.data, "One point decides the fit."
    if influence.jacobian_svd is None or influence.residual_dof < 3:
        return None
    row = np.argmax(leverage, keepdims=True)
    if has_dominant_leverage(leverage):
        row_text = data.format_rows(row)
        detail = f"No other point checks {row_text}: the curve follows it wherever it lies."
        return Finding("influence", headline, detail, rows=data.row_indices[row])
    if not (use_residuals and problem.loss.is_quadratic):
        return None
    row = np.argmax(np.nan_to_num(influence.cooks_distance), keepdims=True)
    t = influence.compute_studentized_residual(int(row[0]))
    is_significant = compute_t_p_value(t, influence.residual_dof - 1) < SIGNIFICANCE_LEVEL
    if not (influence.cooks_distance[row] > 1 and is_significant):
        return None
    detail = f"Without {data.format_rows(row)}, the parameters move by more than their errors."
    remedy = Remedy("Exclude it", excludes_rows=True)
    return Finding("influence", headline, detail, (remedy,), data.row_indices[row])


def _check_error_bars(influence: InfluenceMeasures) -> Finding | None:
    solution, dof = influence.solution, influence.residual_dof
    if not (solution.problem.noise.has_known_scale and solution.problem.loss.is_quadratic):
        return None
    return (
        report_error_bars(solution.rss / dof) if has_wrong_error_bars(solution.rss, dof) else None
    )


def report_error_bars(reduced_chi2: float) -> Finding:
    size = "small" if reduced_chi2 > 1 else "large"
    headline = f"The error bars are too {size} for the scatter."
    cause = "the model is wrong, or the errors are too small"
    if reduced_chi2 < 1:
        cause = "the errors are too large too"
    detail = f"Reduced χ² is {reduced_chi2:.3g} and should be near 1, so {cause}."
    remedy = Remedy("Scale them to the scatter", {"relative_sigma": True})
    return Finding("error_bars", headline, detail, (remedy,))
