"""`FitResult`: a solution with its statistics, each computed on first use."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio import formula
from lsqstudio.analysis.arguments import as_finite_float, as_integer, as_limit
from lsqstudio.analysis.bootstrap import DEFAULT_SAMPLE_COUNT, BootstrapUncertainty, run_bootstrap
from lsqstudio.analysis.copying import CopyingProperties
from lsqstudio.analysis.covariance import JacobianSVD, get_loss_quantile
from lsqstudio.analysis.diagnostics import Finding, collect_findings
from lsqstudio.analysis.equation import build_evaluable_tree
from lsqstudio.analysis.goodness_of_fit import (
    FitStatistics,
    InfluenceMeasures,
    compute_total_sum_of_squares,
    get_residual_deviance,
)
from lsqstudio.analysis.model_selection import ModelSuggestion, iter_model_rankings
from lsqstudio.analysis.peak_table import Peak, estimate_peaks, list_unreported_quantities
from lsqstudio.analysis.points import convert_points
from lsqstudio.analysis.prediction import (
    Band,
    BandCalculator,
    CurveEstimate,
    CurveQueries,
    Extremum,
)
from lsqstudio.analysis.profile import SolutionProfiler
from lsqstudio.analysis.responses import (
    ResponseBandCalculator,
    StackedBandCalculator,
    report_response_variances,
    select_response_solution,
    separate_response_variances,
)
from lsqstudio.analysis.uncertainty import Estimate, Interval, Uncertainty, ValueWithError
from lsqstudio.analysis.validation import (
    HoldOutResult,
    OutOfFoldResiduals,
    compute_out_of_fold_residuals,
    evaluate_hold_out,
    sample_test_mask,
)
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.solver import Solution
from lsqstudio.solver.data import as_float_array
from lsqstudio.typing import Floats


class FitResult(CopyingProperties):
    """A fitted model with its uncertainty, diagnostics and predictions. The base class of `Fit`.

    Each statistic is computed on first use, and is None where it is undefined. In shapes, n is the
    number of rows that were fitted, k the number of predictors and p the number of parameters.
    Arrays, dicts and lists are returned as copies, and the arrays of `data` are read-only.

    Parameters
    ----------
    solution : Solution
        The solver's output.
    bootstrap_uncertainty : BootstrapUncertainty, optional
        Bootstrap errors, to report in place of the analytic ones.

    Attributes
    ----------
    solution : Solution
        The solver's output, which `loss_surface` takes.
    data : Data
        The rows that were fitted. `data.row_indices` are their indices in the input arrays.

    Examples
    --------
    >>> import lsqstudio
    >>> fit = lsqstudio.fit([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.0], "line")
    >>> print(f"{fit.params['slope']:.3f} +/- {fit.stderr['slope']:.3f}")
    1.970 +/- 0.055
    >>> [round(limit, 2) for limit in fit.intervals["slope"]]
    [1.79, 2.15]
    """

    is_standalone = True
    """False if the statistics are computed together with those of other series."""

    def __init__(
        self, solution: Solution, bootstrap_uncertainty: BootstrapUncertainty | None = None
    ) -> None:
        self.solution, self.bootstrap_uncertainty = solution, bootstrap_uncertainty
        self.data = solution.problem.data
        self.data.make_read_only()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the cached statistics, some of which hold closures."""
        return {name: value for name, value in vars(self).items() if not hasattr(type(self), name)}

    @property
    def model(self) -> str:
        """str: The model, as `fit` takes it, with any automatic value filled in."""
        return str(self.solution.problem.model)

    @property
    def loss(self) -> str:
        """str: The loss, as `fit` takes it, with any automatic threshold filled in."""
        return str(self.solution.problem.loss)

    @property
    def penalty(self) -> str:
        """str: The penalty, as `fit` takes it, with any automatic strength filled in."""
        return str(self.solution.problem.penalty)

    @property
    def center(self) -> float:
        """float: The value subtracted from x before `params` apply. Usually 0."""
        return self.solution.curve.center

    @property
    def params(self) -> dict[str, float]:
        """dict of str to float: The fitted parameters. Empty for a nonparametric smoother."""
        return self.solution.curve.params

    @property
    def points(self) -> int:
        """int: The number of rows that were fitted, n."""
        return len(self.data)

    @cached_property
    def x_means(self) -> Floats:
        """float or ndarray of shape (k,): The mean of each predictor, or its first level's code."""
        means = np.atleast_1d(self.data.x.mean(axis=0))
        for index, category in self.data.categories.items():
            means[index] = category.codes[0]
        return means if self.data.x.ndim > 1 else means[0]

    @property
    def terms(self) -> dict[str, str]:
        """dict of str to str: What each coefficient multiplies, such as "P × T" or "site[south]".

        Empty unless the model is `linear`, or `poly` with several predictors.
        """
        return self.solution.curve.term_labels

    @property
    def fitted(self) -> Floats:
        """ndarray of shape (n,): The value of the curve at each fitted row."""
        return self.solution.fitted

    @property
    def residuals(self) -> Floats:
        """ndarray of shape (n,): y - `fitted`, unweighted."""
        return self.solution.residuals

    @property
    def objective(self) -> float:
        """float: The minimized objective: the mean loss (the largest, for minimax) plus penalty."""
        return self.solution.objective

    @property
    def rss(self) -> float:
        """float: The weighted residual sum of squares, which is chi-square with sigma or counts."""
        return self.solution.rss

    @property
    def deviance(self) -> float | None:
        """float or None: The deviance under the Poisson or binomial loss, and otherwise None."""
        return self.solution.deviance if self.solution.problem.loss.is_count else None

    @cached_property
    def rmse(self) -> float:
        """float: The root mean squared residual, unweighted, in the units of y."""
        data, problem = self.data, self.solution.problem
        is_plain = data.sqrt_weight is None and not (problem.is_correlated or problem.loss.is_count)
        if data.unmoved_rows and is_plain:
            return float(np.sqrt(self.rss / self.points))  # This needs no pass over the rows.
        residuals = self.solution.residuals
        return float(np.sqrt(residuals @ residuals / self.points))

    @property
    def max_error(self) -> float:
        """float: The largest absolute residual, unweighted, in the units of y."""
        return self.solution.max_error

    @cached_property
    def r2(self) -> float | None:
        """float or None: R², weighted and about the mean of y. None if y is constant.

        For counts it is the fraction of the deviance that the model explains.
        """
        if (y := self.data.y)[0] == y[-1] and y.min() == y.max():
            return None
        total = compute_total_sum_of_squares(self.solution.problem)
        return 1 - get_residual_deviance(self.solution) / total

    @cached_property
    def equation(self) -> str | None:
        """str or None: The curve at full precision, as a formula that is also valid Python.

        None for a smoother. Where the typed formula would be 0/0 or overflow, this is rearranged.
        """
        tree = build_evaluable_tree(self.solution)
        return None if tree is None else formula.to_source(formula.substitute(tree, self.params))

    @property
    def level(self) -> float:
        """float: The confidence level of every interval and band, 0.95 by default."""
        return self.solution.problem.options.level

    @cached_property
    def jacobian_svd(self) -> JacobianSVD | None:
        """JacobianSVD or None: The decomposition behind the errors. None without a Jacobian."""
        return JacobianSVD.from_solution(self.solution)

    @cached_property
    def fast_uncertainty(self) -> Uncertainty:
        """Uncertainty: Errors and intervals that need no further refit, for use during a drag."""
        if self.bootstrap_uncertainty:
            return self.bootstrap_uncertainty
        pooled = Uncertainty.from_solution(self.solution, self.jacobian_svd)
        return separate_response_variances(pooled)

    @property
    def needs_refit_for_errors(self) -> bool:
        """bool: Whether `uncertainty` needs further fits, as it does under a quantile loss."""
        if self.bootstrap_uncertainty:
            return False
        return get_loss_quantile(self.solution.problem) is not None

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """Uncertainty: The reported errors, with their `correlations` and any `reason`."""
        if not self.needs_refit_for_errors:
            return self.fast_uncertainty
        return Uncertainty.from_solution(self.solution, self.jacobian_svd, allow_refit=True)

    @property
    def stderr(self) -> dict[str, float | None]:
        """dict of str to float or None: The standard error of each parameter.

        Where it is None, `estimates` gives the reason.
        """
        return self.uncertainty.stderr

    @property
    def covariance(self) -> Floats:
        """ndarray of shape (p, p): The covariance matrix, in the order of `params`.

        The row and column of a parameter without a standard error are NaN.
        """
        return self.uncertainty.covariance

    @cached_property
    def _profiler(self) -> SolutionProfiler | None:
        if self.bootstrap_uncertainty:
            return None
        return SolutionProfiler.from_uncertainty(self.uncertainty)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """dict of str to Estimate: Each parameter's (value, error, interval, reason)."""
        return (self._profiler or self.uncertainty).parameters

    @property
    def intervals(self) -> dict[str, Interval | None]:
        """dict of str to tuple or None: The (lower, upper) confidence limits of each parameter.

        A nonlinear or bounded fit has profile-likelihood intervals, in which a limit is None if the
        data do not bound that side. Where an interval is None, `estimates` gives the reason.
        """
        return {name: estimate.interval for name, estimate in self.estimates.items()}

    @cached_property
    def derived(self) -> dict[str, Estimate]:
        """dict of str to Estimate: The model's derived quantities, such as a half-life."""
        return (self._profiler or self.uncertainty).derived

    @cached_property
    def peaks(self) -> list[Peak]:
        """list of Peak: Each named peak's position, height, FWHM, area and percentage of area."""
        return estimate_peaks(self.uncertainty) if self.solution.curve.peak_labels else []

    def tabulate_estimates(self) -> dict[str, ValueWithError]:
        """List what a row of a batch's table shows. This computes no intervals.

        Returns
        -------
        dict of str to tuple
            The (value, standard error) of each parameter, each derived quantity, and each
            measurement of a peak that those omit. Either is None where it is undefined.
        """
        estimates = self.uncertainty.parameters | self.uncertainty.derived
        for name, (index, quantity) in list_unreported_quantities(self.solution.curve).items():
            estimates.setdefault(name, self.peaks[index].estimates[quantity])
        return {name: (estimate.value, estimate.error) for name, estimate in estimates.items()}

    @property
    def method(self) -> str | None:
        """str or None: How `stderr` and `intervals` are computed.

        If it is None, `uncertainty.reason` says why there are none.
        """
        method = self.uncertainty.method
        is_profiled = self._profiler is not None and self._profiler.covers_parameters
        return f"{method}; profile intervals" if is_profiled else method

    @property
    def reduced_chi2(self) -> float | None:
        """float or None: Chi-square per residual degree of freedom. Needs sigma or counts."""
        return FitStatistics(self.fast_uncertainty).reduced_chi2.value

    def compute_region_objective(self, parameter_count: int = 2) -> float | None:
        """Compute the objective on the boundary of a joint confidence region at `level`.

        Parameters
        ----------
        parameter_count : int, default 2
            The dimension of the region.

        Returns
        -------
        float or None
            The contour level to draw on the loss surface. None without standard errors.
        """
        return self.fast_uncertainty.compute_region_objective(
            as_integer(parameter_count, "parameter_count")
        )

    @cached_property
    def band_calculator(self) -> BandCalculator:
        """BandCalculator: The source of `band`."""
        calculator = StackedBandCalculator if self.data.response_names else BandCalculator
        return calculator(self.uncertainty)

    @cached_property
    def responses(self) -> "dict[str, ResponseResult]":
        """dict of str to FitResult: With several responses, the view of each. Otherwise empty."""
        names = self.data.response_names
        return {name: ResponseResult(self, index) for index, name in enumerate(names)}

    def band(self, x: ArrayLike) -> Band:
        """Evaluate the curve with its pointwise confidence and prediction intervals.

        Parameters
        ----------
        x : array_like of shape (m,), or (m, k) with several predictors
            The points, in any form that `predict` takes. They are flattened to m points.

        Returns
        -------
        Band
            `y` and `error` have shape (m,); `confidence` and `prediction` have shape (2, m).

        Examples
        --------
        >>> import lsqstudio
        >>> band = lsqstudio.fit([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.0]).band([2, 10])
        >>> band.confidence.round(1).tolist()
        [[4.8, 19.3], [5.2, 22.2]]
        >>> band.extrapolated.tolist()
        [False, True]
        """
        return self.band_calculator.compute_band(self._flatten_points(x)[0])

    def bootstrap(self, samples: int = DEFAULT_SAMPLE_COUNT, seed: int | None = None) -> Self:
        """Estimate the errors, intervals and bands by refitting resampled data.

        Parameters
        ----------
        samples : int, default 1000
            The number of refits, from 20 to 100,000.
        seed : int, optional
            The random seed, 0 or more. The default is the fit's `seed`.

        Returns
        -------
        Fit
            A new fit with the same parameters, and percentile intervals.

        Raises
        ------
        FitError
            If the model has no parameters, the fit is exact, or under half the refits converge.

        Examples
        --------
        >>> import lsqstudio
        >>> fit = lsqstudio.fit([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.0])
        >>> fit.bootstrap(100, seed=1).method
        'Bootstrap of 100, resampled residuals'
        """
        seed = self.solution.problem.options.seed if seed is None else as_integer(seed, "seed")
        samples = as_integer(samples, "samples")
        previous = self.bootstrap_uncertainty
        first_order = previous.first_order if previous else self.fast_uncertainty
        return type(self)(self.solution, run_bootstrap(first_order, samples, seed))

    @property
    def kept(self) -> dict[str, float]:
        """dict of str to float: The fraction of bootstrap refits that selected each term.

        Empty except after `bootstrap` with a penalty that selects terms.
        """
        uncertainty = self.bootstrap_uncertainty
        return uncertainty.selection_frequencies if uncertainty else {}

    @cached_property
    def verdict(self) -> list[Finding]:
        """list of Finding: The diagnostic findings, most severe first."""
        findings = collect_findings(self.fast_uncertainty, self.r2)
        return report_response_variances(self.fast_uncertainty, findings)

    @property
    def serious_findings(self) -> list[Finding]:
        """list of Finding: Those of `verdict` that indicate a fault."""
        return [finding for finding in self.verdict if finding.serious]

    @cached_property
    def notes(self) -> list[str]:
        """list of str: Messages on skipped rows, on the solver's assumptions, and `verdict`."""
        return [*self.data.notes, *self.solution.notes, *map(str, self.verdict)]

    @cached_property
    def statistics(self) -> FitStatistics:
        """FitStatistics: Adjusted R², AICc, BIC, the analysis of variance and hypothesis tests."""
        return FitStatistics(self.uncertainty)

    @cached_property
    def influence(self) -> InfluenceMeasures:
        """InfluenceMeasures: Each row's leverage, standardized residual and Cook's distance."""
        return InfluenceMeasures(self.fast_uncertainty)

    @cached_property
    def out_of_fold(self) -> OutOfFoldResiduals:
        """OutOfFoldResiduals: Cross-validation residuals, from the fit's `folds` and `seed`.

        Raises `FitError` with correlated errors, or with fewer than 3 points.
        """
        return compute_out_of_fold_residuals(self.solution)

    def hold_out(self, rows: float | ArrayLike = 0.2) -> HoldOutResult:
        """Refit without a test set, and measure the error on it.

        Parameters
        ----------
        rows : float or array_like of bool, default 0.2
            The fraction of rows to select at random with the fit's `seed`, or a mask with one
            entry for each input row, true for a test row.

        Returns
        -------
        HoldOutResult
            The test rows, the training and test RMSE, and the refit.

        Raises
        ------
        FitError
            If `rows` is invalid, or leaves either set empty.

        Examples
        --------
        >>> import lsqstudio
        >>> fit = lsqstudio.fit([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.0])
        >>> split = fit.hold_out([False, False, True, False, False])
        >>> split.rows.tolist(), round(split.test_rmse, 2)
        ([2], 0.25)
        """
        selection, row_indices = as_float_array(rows, "The rows to hold out"), self.data.row_indices
        if selection.ndim == 0:
            seed = self.solution.problem.options.seed
            test_mask = sample_test_mask(self.data, float(selection), seed)
        elif selection.ndim == 1 and len(selection) > row_indices.max():
            test_mask = np.nan_to_num(selection[row_indices]) != 0
        else:
            raise FitError(
                "rows must be a fraction, or a boolean for every input row, "
                f"not an array of shape {selection.shape}."
            )
        return evaluate_hold_out(self.solution, test_mask)

    def suggest(self, count: int = 5) -> list[ModelSuggestion]:
        """Rank polynomials and the library models on these data, under the same loss and weights.

        Parameters
        ----------
        count : int, default 5
            The maximum number of models to return.

        Returns
        -------
        list of ModelSuggestion
            The best first. Models that the data do not determine are omitted.

        Raises
        ------
        FitError
            With several predictors, or fewer than 4 points.
        """
        count = as_integer(count, "count", minimum=0)
        rankings = list(iter_model_rankings(self.data, self.solution.problem.options, count))
        return rankings[-1] if rankings else []

    @cached_property
    def _curve_queries(self) -> CurveQueries:
        if self.responses:
            raise FitError("Slopes, areas, extrema and x from y are those of one of fit.responses.")
        return CurveQueries(self.band_calculator)

    def inverse(self, y: float, measured: bool = True) -> list[CurveEstimate]:
        """Solve f(x) = y, as for a calibration curve.

        Parameters
        ----------
        y : float
            The response.
        measured : bool, default True
            If true, `y` is a noisy observation, and each interval is the range of x over which the
            prediction band contains it. If false, `y` is exact, and the confidence band is used.

        Returns
        -------
        list of CurveEstimate
            Every root in the range of the data, in increasing order. If there is none, the nearest
            root outside it. Empty if the curve does not reach `y`.

        Raises
        ------
        FitError
            With several predictors, or if `y` is not finite.

        Examples
        --------
        >>> import lsqstudio
        >>> (root,) = lsqstudio.fit([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.0]).inverse(5.0)
        >>> round(root.value, 2), [round(limit, 2) for limit in root.interval]
        (2.0, [1.69, 2.31])
        """
        return self._curve_queries.invert(as_finite_float(y, "y"), measured)

    def slope(self, x: float) -> CurveEstimate:
        """Compute the derivative of the curve.

        Parameters
        ----------
        x : float
            The point.

        Returns
        -------
        CurveEstimate
            dy/dx, with a delta-method error and interval.

        Raises
        ------
        FitError
            With several predictors, or if `x` is not finite.
        """
        return self._curve_queries.differentiate(as_finite_float(x, "x"))

    def area(self, start: float, end: float) -> CurveEstimate:
        """Integrate the curve.

        Parameters
        ----------
        start, end : float
            The limits of integration. Either may be infinite. Exchanging them changes the sign.

        Returns
        -------
        CurveEstimate
            The integral, with a delta-method error and interval. Its `value` is None if the curve
            is infinite or undefined between the limits, or the integral diverges.

        Raises
        ------
        FitError
            With several predictors, or if a limit is NaN.

        Examples
        --------
        >>> import lsqstudio
        >>> fit = lsqstudio.fit([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.0])
        >>> round(fit.area(0, 4).value, 6)
        20.0
        """
        return self._curve_queries.integrate(as_limit(start, "start"), as_limit(end, "end"))

    def extrema(self) -> list[Extremum]:
        """Find the local maxima and minima of the curve within the range of the data.

        Returns
        -------
        list of Extremum
            In increasing order of x. The ends of the range do not count.

        Raises
        ------
        FitError
            With several predictors.

        Examples
        --------
        >>> import lsqstudio
        >>> (peak,) = lsqstudio.fit([0, 1, 2, 3, 4], [0.1, 2.9, 4.1, 3.0, 0.0], "poly(2)").extrema()
        >>> peak.kind, round(peak.x.value, 1)
        ('maximum', 2.0)
        """
        return self._curve_queries.find_extrema()

    def predict(self, x: ArrayLike) -> Any:
        """Evaluate the fitted curve.

        Parameters
        ----------
        x : float, array_like, mapping or Table
            The points, in any shape. With several predictors, the last axis has length k. A
            mapping or a table is matched by column name. A level is given as its text.

        Returns
        -------
        float or ndarray
            A number for one point. Otherwise an array with the shape of `x`, without the
            predictor axis.

        Raises
        ------
        FitError
            If `x` is not numeric, lacks a predictor, or has a level that was not fitted.

        Examples
        --------
        >>> import lsqstudio
        >>> lsqstudio.fit([0, 1, 2], [1, 3, 5]).predict([3, 4]).round(6).tolist()
        [7.0, 9.0]
        """
        if self.responses and np.ndim(x) < min(2, self.data.predictor_count):
            return {name: response.predict(x) for name, response in self.responses.items()}
        points, shape = self._flatten_points(x)
        return self.solution.curve.predict(points).reshape(shape)[()]

    def _flatten_points(self, x: ArrayLike) -> tuple[Floats, tuple[int, ...]]:
        """Return `x` with one point per row, and the shape that predictions should have."""
        points, count = convert_points(self.data, x), self.data.predictor_count
        if count == 1:
            is_column = points.ndim == 2 and points.shape[1] == 1
            return points.ravel(), points.shape[:1] if is_column else points.shape
        if self.responses and (points.ndim < 2 or points.shape[-1] != count):
            raise FitError(
                f"Choose a response first, as in fit.responses[{min(self.responses)!r}]."
            )
        if points.shape[-1:] != (count,):
            raise FitError(f"This fit has {count} predictors, so each point needs {count} values.")
        return points.reshape(-1, count), points.shape[:-1]


class ResponseResult(FitResult):
    """One response of a fit: its rows, curve and bands, with the errors of the whole fit."""

    def __init__(self, joint: FitResult, index: int) -> None:
        super().__init__(select_response_solution(joint.solution, index))
        self.joint, self._index = joint, index

    @cached_property
    def band_calculator(self) -> BandCalculator:
        return ResponseBandCalculator(self.joint.fast_uncertainty, self.solution, self._index)

    @cached_property
    def fast_uncertainty(self) -> Uncertainty:
        return self.joint.fast_uncertainty

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return self.joint.uncertainty

    @cached_property
    def _profiler(self) -> SolutionProfiler | None:
        return self.joint._profiler

    @cached_property
    def verdict(self) -> list[Finding]:
        return self.joint.verdict
