"""The Python interface for a single fit: `fit` and its result, `Fit`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Never, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from lsqstudio.analysis.peak_finding import find_peaks
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.standard_curve import SampleReadings, StandardCurve, read_standard_curve
from lsqstudio.arguments import (
    convert_function_arguments,
    convert_predictors,
    copy_numeric_argument,
)
from lsqstudio.document import Document, Series
from lsqstudio.document.unknowns import list_sample_readings
from lsqstudio.errors import FitError
from lsqstudio.export import ExportContext, ExportOptions
from lsqstudio.export.figures import create_figure
from lsqstudio.export.prediction_table import read_prediction_points
from lsqstudio.solver import Data, FitOptions, solve
from lsqstudio.solver.data import (
    WEIGHTING_FIELDS,
    WeightingSpec,
    as_float_array,
    get_predictor_names,
    resolve_row_values,
    validate_xy,
)
from lsqstudio.solver.models.python_model import FunctionReference
from lsqstudio.solver.responses import build_data
from lsqstudio.tables import Column, Labels, Table
from lsqstudio.typing import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit(FitResult):
    """The result of `fit`: parameters, uncertainties, diagnostics, predictions and exports.

    Each quantity is computed on first access. One that is undefined is None.

    Attributes
    ----------
    params : dict of str to float
        The fitted parameters, by name.
    stderr : dict of str to float or None
        Their standard errors.
    intervals : dict of str to tuple or None
        Their confidence intervals, at `level`.
    covariance : ndarray of shape (p, p)
        Their covariance matrix, in the order of `params`.
    model, loss, penalty : str
        The settings, with every automatic value filled in.
    equation : str or None
        The curve as a formula that is also valid Python.
    center : float
        What the curve subtracts from x before applying the coefficients.
    points : int
        The number of rows that were fitted, n.
    fitted, residuals : ndarray of shape (n,)
        The curve at those rows, and y minus the curve.
    rss, rmse, r2, objective : float
        The residual sum of squares, the root mean squared residual, R² (None if y is constant)
        and the minimized value of the loss plus the penalty.
    max_error : float
        The largest absolute residual.
    notes : list of str
        Sentences on whatever was skipped, assumed or looks wrong.

    Examples
    --------
    >>> import lsqstudio
    >>> result = lsqstudio.fit([0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9])
    >>> result
    <Fit poly(1), squared, 4 points: c0=1.06, c1=1.96>
    >>> round(result.stderr["c1"], 4)
    0.0566
    >>> result.predict([4, 5]).round(2).tolist()
    [8.9, 10.86]
    """

    @classmethod
    def from_data(cls, data: Data, options: FitOptions, previous: "Fit | None" = None) -> Self:
        """Fit data and options that are already validated. Scripts should call `fit`.

        Parameters
        ----------
        data : Data
            The points and their weighting.
        options : FitOptions
            The model, loss, penalty and constraints.
        previous : Fit, optional
            A warm start, for the small changes of a drag. It allows a provisional result.

        Returns
        -------
        Fit
        """
        return cls(solve(data, options, previous.solution if previous else None))

    def find_peaks(self) -> "Fit":
        """Choose the number of peaks by the Bayesian information criterion, and fit them.

        The peaks have the shape of this model's last peak, and its other terms are the baseline.
        If it has no peak, they are Gaussian, Lorentzian or pseudo-Voigt, whichever fits best.
        Constraints and derived quantities that name a peak are dropped, since the peaks are
        numbered again from left to right.

        Returns
        -------
        Fit
            A new fit. Its `peaks` are the table of positions, widths and areas.

        Raises
        ------
        FitError
            With several predictors or under 12 distinct x values, or if there is no peak.

        Examples
        --------
        >>> import numpy as np
        >>> import lsqstudio
        >>> x = np.linspace(0, 10, 200)
        >>> y = np.exp(-((x - 3) ** 2) * 4) + 2 * np.exp(-((x - 7) ** 2) * 4)
        >>> y += np.random.default_rng(0).normal(0, 0.01, 200)
        >>> result = lsqstudio.fit(x, y, "gaussian + line").find_peaks()
        >>> [round(peak.position.value, 1) for peak in result.peaks]
        [3.0, 7.0]
        """
        return Fit.from_data(self.data, find_peaks(self.solution, self.solution.problem.options))

    def read_unknowns(
        self, samples: Mapping[str, ArrayLike] | None = None, dilution: ArrayLike = 1.0
    ) -> StandardCurve:
        """Read the concentrations of samples from this fit as a standard curve.

        Parameters
        ----------
        samples : mapping of str to array_like, optional
            The measured y of each sample's replicates. By default, the rows whose x is NaN.
        dilution : float or array_like of shape (n_samples,), default 1
            The factor by which each concentration is multiplied.

        Returns
        -------
        StandardCurve
            The samples, the standards' recovery, and the LOD and LOQ.

        Examples
        --------
        >>> import lsqstudio
        >>> fit = lsqstudio.fit([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.0])
        >>> (sample,) = fit.read_unknowns({"serum": [4.9, 5.1]}, dilution=10).samples
        >>> round(sample.concentration.value, 1)
        20.0
        """
        if samples is None:
            readings = list_sample_readings(self.data)
        elif isinstance(samples, Mapping):
            readings = [
                SampleReadings(str(name), as_float_array(y, "y").ravel())
                for name, y in samples.items()
            ]
        else:
            raise FitError("samples must map the name of each sample to its measured y.")
        factors = as_float_array(dilution, "dilution")
        if factors.shape not in ((), (len(readings),)):
            raise FitError(f"dilution needs one number, or one for each of the {len(readings)}.")
        pairs = zip(readings, np.broadcast_to(factors, len(readings)).tolist(), strict=True)
        return read_standard_curve(self, [each._replace(dilution=factor) for each, factor in pairs])

    def export(self, format: str = "text", **options: Any) -> str | bytes:
        """Render the fit in one of the formats of ``lsqstudio fit --format``.

        Parameters
        ----------
        format : str, default "text"
            A summary: "text", "quote", "json" or "html". A figure: "png", "svg" or "pdf". A table:
            "csv",
            "tsv", "covariance", "peaks", "data", "curve" or "xlsx". Code: "python", "c", "matlab",
            "r", "julia", "javascript", "spreadsheet", "latex" or "script".
        **options
            The keywords below, and those of `plot`. A format ignores any that do not apply to it.

        Returns
        -------
        str or bytes
            Bytes for "png", "pdf" and "xlsx", else text.

        Other Parameters
        ----------------
        at : array_like of shape (m,) or (m, k), optional
            Points at which to predict. They replace the grid.
        grid_from, grid_to : float, optional
            The ends of the grid of "curve" and "xlsx". By default, the fitted range of x.
        grid_points : int, default 201
            The number of grid points.
        grid_log : bool, default False
            Whether the grid is spaced logarithmically.
        decimal : {".", ","}, default "."
            The decimal mark. With ",", semicolons delimit cells and arguments.
        single : bool, default False
            Whether C code uses float rather than double.
        function_name : str, default "model"
            The name of the function in code.
        inverse : bool, default False
            Whether code also defines x as a function of y. The curve must be monotonic.
        lookup_error : float, optional
            If given, code interpolates in the shortest table that is within this error.
        dpi : int, default 300
            The resolution of a figure.

        Raises
        ------
        FitError
            If the format or an option is invalid, or the format does not apply to this fit.

        Examples
        --------
        >>> import lsqstudio
        >>> result = lsqstudio.fit([0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9])
        >>> result.export("csv").splitlines()[0]
        'name,value,stderr,95% low,95% high'
        >>> "float model(float x)" in result.export("c", single=True)
        True
        """
        from lsqstudio.export.formats import render_export

        return render_export(ExportContext(self), format, ExportOptions.from_keywords(**options))

    def save(self, path: str | os.PathLike[str], format: str | None = None, **options: Any) -> None:
        """Write an export to a file, replacing any existing file atomically.

        Parameters
        ----------
        path : str or path-like
            The file to write. Its directory must exist.
        format : str, optional
            As for `export`. By default it is inferred from the extension of `path`.
        **options
            As for `export`.

        Raises
        ------
        FitError
            If `export` would, or if the file cannot be written.

        Examples
        --------
        >>> import lsqstudio
        >>> result = lsqstudio.fit([0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9])
        >>> result.save("curve.csv", "curve", grid_points=50)
        >>> len(lsqstudio.read_table("curve.csv"))
        50
        """
        from lsqstudio.export.formats import write_export

        write_export(ExportContext(self), path, format, ExportOptions.from_keywords(**options))

    def plot(self, **options: Any) -> "Figure":
        """Draw the fit as a matplotlib figure. This needs no display and does not use pyplot.

        Parameters
        ----------
        **options
            The keywords below.

        Returns
        -------
        matplotlib.figure.Figure

        Other Parameters
        ----------------
        preset : {"none", "one_column", "two_columns", "slide"}, default "none"
            Sets the default size and font: 8.5 cm at 8 pt, 17.5 cm at 9 pt, or 25.4 cm at 18 pt.
        black_white : bool, default False
            Whether series differ in marker, fill and dashes, with no color.
        plot : {"fit_residuals", "fit", "surface"}, default "fit_residuals"
            The data and the curve, with or without residuals, or the loss surface.
        band : {"shown", "confidence", "prediction", "both", "none"}, default "shown"
            The bands around the curve. Outside the window, "shown" is the confidence band.
        replicate_style : {"shown", "points", "sd", "sem"}, default "shown"
            Whether points with the same x are drawn singly, or as their mean with that error bar.
        hide_excluded, clip_curve : bool, default False
            Whether to omit the points that were not fitted, and the curve beyond the fitted ones.
        fill_peaks, label_peaks : bool, default False
            Whether to fill each peak down to the baseline, and to write its position above it.
        legend : bool, default True
            Whether to draw a legend.
        legend_position : str, default "above"
            Or "right", "best", "upper_left", "upper_right", "lower_left" or "lower_right".
        box_equation, box_r2 : bool, default False
            Whether a box in a free corner gives the fitted equation, and R².
        box_parameters : str or list of str, optional
            The parameters and derived quantities to give in that box, or "all" parameters.
        column_names : bool, default False
            Whether that equation has the names of the axes in place of x and y.
        x_min, x_max, y_min, y_max : float, optional
            The limits of the axes. A descending pair reverses its axis.
        font : str, optional
            The name of an installed TrueType font.
        font_size : float, optional
            In points.
        title, x_label, y_label : str, optional
            Plain text, with no math mode. The labels default to the names of the columns.
        width, height : float, optional
            The size in `unit`, by default 14 cm wide. If only one is given, the other is scaled.
        unit : {"cm", "in"}, default "cm"
            The unit of `width` and `height`.

        Examples
        --------
        >>> import lsqstudio
        >>> figure = lsqstudio.fit([0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9]).plot(y_label="Height (m)")
        >>> [axes.get_ylabel() for axes in figure.axes]
        ['Height (m)', 'Residual (m)']
        """
        return create_figure(ExportContext(self), ExportOptions.from_keywords(**options))

    def _flatten_points(self, x: Any) -> tuple[Floats, tuple[int, ...]]:
        is_table = isinstance(x, Table)
        points = read_prediction_points(ExportContext(self), x) if is_table else x
        return super()._flatten_points(points)

    def _repr_html_(self) -> str:
        from lsqstudio.export.report import render_notebook_html

        return render_notebook_html(ExportContext(self))

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value:.6g}" for name, value in self.params.items())
        return f"<Fit {self.model}, {self.loss}, {self.points} points: {values}>"


def fit(
    x: ArrayLike | Mapping[str, ArrayLike],
    y: ArrayLike | Mapping[str, ArrayLike],
    model: str | Callable[..., ArrayLike] = "poly(1)",
    loss: str = "squared",
    penalty: str = "none",
    sigma: WeightingSpec = None,
    *,
    sigma_x: WeightingSpec = None,
    weight: WeightingSpec = None,
    trials: WeightingSpec = None,
    covariance: ArrayLike | None = None,
    penalised: str | Sequence[str] = (),
    start: Mapping[str, float] | None = None,
    refine: bool = False,
    fix: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    equalities: str | Sequence[str] = (),
    through: ArrayLike = (),
    derived: Mapping[str, str] | None = None,
    x_range: tuple[float | None, float | None] | None = None,
    reference_levels: Mapping[str, str] | None = None,
    correlation: str = "none",
    relative_sigma: bool = False,
    variance_weights: bool = False,
    level: float = 0.95,
    folds: int = 10,
    rule: Literal["min", "1se"] = "min",
    seed: int = 0,
    **unknown_options: Never,
) -> Fit:
    """Fit a model to data by minimizing a loss plus a penalty. No start values are needed.

    Parameters
    ----------
    x : array_like of shape (n,) or (n, k), or mapping of str to array_like
        The predictors. A formula calls them ``x``, or ``x1`` to ``xk``, or by a mapping's keys.
        A column of text in a mapping or a data frame is a categorical predictor.
    y : array_like of shape (n,), or mapping of str to array_like
        The response, or several by their names in the model. Rows with a NaN are skipped, and
        reported in `Fit.notes`. With several, `sigma` and `weight` may be such mappings too.
    model : str or callable, default "poly(1)"
        A built-in model such as ``"poly(3)"``, ``"linear"`` or ``"spline"``, a sum of named models
        such as ``"gaussian + line"``, or a formula such as ``"a*exp(-x/tau) + c"``. Text may
        have several statements, with differential equations: ``"y' = -k*y; y(0) = a"``. A function
        ``f(x, a, b, ...)`` is called as by ``curve_fit``, and its defaults are start values. With
        a function, `start` may be a sequence and `bounds` a pair (lower, upper).
    loss : str, default "squared"
        A loss such as ``"absolute"`` or ``"huber(0.5)"``, or a formula in the residual ``r``, the
        response ``y`` and the fitted value ``f``. ``"poisson"`` and ``"binomial"`` are for counts.
    penalty : str, default "none"
        A penalty such as ``"ridge"`` or ``"lasso(0.1)"``. A strength that is not given is chosen
        by cross-validation.
    sigma : array_like of shape (n,), float or str, optional
        The standard deviation of y: per row, a constant, or a formula in ``x``, ``y`` and the
        fitted value ``f``, such as ``"0.05*f"``. A formula in ``y`` biases the fit.
    sigma_x : array_like of shape (n,), float or str, optional
        The standard deviation of x, in the same forms but without ``f``.
    weight : array_like of shape (n,), float or str, optional
        The weight of each row in the loss, in the same forms.
    trials : array_like of shape (n,), float or str, optional
        Under ``"binomial"``, the number of trials in which `y` counts the successes. Under
        ``"poisson"``, the exposure. The model, `Fit.fitted` and the residuals are per trial.
    covariance : array_like of shape (n, n), optional
        The covariance matrix of the errors in y.
    penalised : str or sequence of str, default ()
        The parameters of a formula to which `penalty` applies.
    start : mapping of str to float, optional
        Initial values, which the global search tries first.
    refine : bool, default False
        Whether to minimize locally from `start`, with no global search.
    fix : mapping of str to float, optional
        Parameters to hold at these values.
    bounds : mapping of str to (float or None, float or None), optional
        The lower and upper bounds of parameters. None is unbounded.
    equalities : str or sequence of str, default ()
        Equalities between parameters and derived quantities, such as ``"c1 + c2 = 1"``,
        ``"a = b = c"`` or ``"area_2 = 0.5*area_1"``. They may be nonlinear.
    through : array_like of shape (m, k + 1), default ()
        Points that the curve must pass through, each as its predictors followed by y.
    derived : mapping of str to str, optional
        Quantities to report with an error and an interval, such as ``{"g": "4*pi^2/slope"}``.
        Each is an expression in the parameters and in other derived quantities.
    x_range : tuple of (float or None, float or None), optional
        Only the rows with x in this range are fitted, ends included. None leaves an end open.
    reference_levels : mapping of str to str, optional
        By categorical predictor, the level that the others are compared with. The default is the
        first in the data.
    correlation : str, default "none"
        The autocorrelation of the errors between consecutive rows: ``"ar1"`` estimates the
        coefficient, and ``"ar1(0.6)"`` gives it.
    relative_sigma : bool, default False
        Whether `sigma` is known only up to a factor, which is estimated from the residuals.
        For counts, whether to scale the errors by Pearson's dispersion.
    variance_weights : bool, default False
        Whether to weight each series of a global fit, or each of several responses, by the inverse
        of its estimated variance.
    level : float, default 0.95
        The confidence level of intervals and bands.
    folds : int, default 10
        The number of cross-validation folds.
    rule : {"min", "1se"}, default "min"
        Whether cross-validation selects the lowest error, or the simplest fit within one standard
        error of it.
    seed : int, default 0
        The seed of the folds and of the global search.
    **unknown_options
        None are accepted. A misspelled keyword raises `FitError`, like any other invalid option.

    Returns
    -------
    Fit
        The parameters, with their uncertainties and diagnostics.

    Raises
    ------
    FitError
        If the data or the value of an option cannot be used.

    See Also
    --------
    fit_many : Fit the same model to many series.
    show : Open the same fit in the window.

    Examples
    --------
    >>> import numpy as np
    >>> import lsqstudio
    >>> x = np.linspace(0, 5, 40)
    >>> y = 3 * np.exp(-x / 1.5) + 0.5 + 0.01 * np.cos(40 * x)
    >>> result = lsqstudio.fit(x, y, model="a*exp(-x/tau) + c")
    >>> {name: round(value, 1) for name, value in result.params.items()}
    {'a': 3.0, 'tau': 1.5, 'c': 0.5}

    A robust loss resists an outlier, here for a line through the origin:

    >>> result = lsqstudio.fit([1, 2, 3, 4, 5], [2, 4, 30, 8, 10], loss="absolute", fix={"c0": 0})
    >>> round(result.params["c1"], 6)
    2.0
    """
    xs, x_names, categories = convert_predictors(x)
    ys = copy_numeric_argument(y, "y")
    if callable(model):
        model, start, bounds = convert_function_arguments(model, start, bounds)
        if np.ndim(xs) == 2 and len(xs) != np.size(ys) == xs.shape[1]:
            xs = xs.T  # curve_fit has one predictor in each row.
    options = build_fit_options(
        model=model,
        loss=loss,
        penalty=penalty,
        penalised=penalised,
        start=start,
        refine=refine,
        fix=fix,
        bounds=bounds,
        equalities=equalities,
        through=through,
        derived=derived,
        x_range=x_range,
        reference_levels=reference_levels,
        correlation=correlation,
        relative_sigma=relative_sigma,
        variance_weights=variance_weights,
        level=level,
        folds=folds,
        rule=rule,
        seed=seed,
        **unknown_options,
    )
    data = build_data(
        xs,
        ys,
        x_names=x_names,
        categories=categories,
        sigma=copy_numeric_argument(sigma, "sigma"),
        sigma_x=copy_numeric_argument(sigma_x, "sigma_x"),
        weight=copy_numeric_argument(weight, "weight"),
        trials=copy_numeric_argument(trials, "trials"),
        covariance=copy_numeric_argument(covariance, "covariance"),
    )
    return Fit.from_data(data, options)


def build_document(x: Any, y: Any, **keywords: Any) -> Document:
    """Build the document that `show` opens. `keywords` are those of `fit`, except `covariance`."""
    weighting = {name: keywords.pop(name, None) for name in WEIGHTING_FIELDS}
    if keywords.pop("covariance", None) is not None:
        raise FitError("The window takes no covariance matrix. Use correlation='ar1', or fit().")
    options = build_fit_options(**keywords)
    if x is None and y is None:
        return Document(options=options)
    xs, x_names, categories = convert_predictors(x)
    responses = copy_numeric_argument(y if isinstance(y, Mapping) and y else {"y": y}, "y")
    y_columns = [Column(name, validate_xy(xs, values)[1]) for name, values in responses.items()]
    xs, ys = validate_xy(xs, y_columns[0].values)
    columns = [*map(Column, x_names or get_predictor_names(xs), np.atleast_2d(xs.T)), *y_columns]
    for index, category in categories.items():
        name, values = columns[index].name, columns[index].values
        codes = np.nan_to_num(values, nan=len(category.labels)).astype(np.int32)
        labels = Labels(codes, np.array([*category.labels, ""]))
        columns[index] = Column(name, np.full(len(codes), np.nan), labels)
    y_index = len(columns) - len(y_columns)
    sources: dict[str, Any] = {}
    if len(y_columns) > 1:
        sources["responses"] = tuple(range(y_index, len(columns)))
    for name, spec in weighting.items():
        if spec is None or np.ndim(spec) == 0:
            sources[name] = None if spec is None else str(spec)
        else:
            sources[name] = len(columns)
            values = resolve_row_values(copy_numeric_argument(spec, name), name, xs, ys)
            columns.append(Column(name, values))
    table = Table(tuple(columns), np.arange(1, len(ys) + 1))
    return Document((Series(table, tuple(range(y_index)), y_index, **sources),), options=options)


def build_fit_options(**keywords: Any) -> FitOptions:
    """Validate keyword arguments as `FitOptions`. A value of None selects the default."""
    values = {name: _to_builtins(value) for name, value in keywords.items() if value is not None}
    for name in ("equalities", "penalised"):
        if isinstance(values.get(name), str):
            values[name] = [values[name]]
    if callable(model := values.get("model")):
        raise FitError("Only lsqstudio.fit takes a function as the model. Here, write it as text.")
    try:
        if isinstance(model, FunctionReference):
            return msgspec.convert(values | {"model": ""}, FitOptions).replace_fields(model=model)
        return msgspec.convert(values, FitOptions)
    except msgspec.ValidationError as error:
        raise FitError(f"Invalid fit option: {error}.") from None


def _to_builtins(value: Any) -> Any:
    """Recursively convert NumPy values and containers to the built-in types that msgspec takes."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _to_builtins(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_to_builtins(item) for item in value]
    return value
