"""`FitSnapshot`: everything that the views need about a document, computed on the worker."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import attrgetter

import numpy as np

from lsqstudio.analysis.result import FitResult
from lsqstudio.api import Fit
from lsqstudio.batch import GlobalSeriesFit, fit_selected_series
from lsqstudio.caching import cached_property
from lsqstudio.document import Document, Pin, Series
from lsqstudio.document.document import make_empty_indices
from lsqstudio.errors import FitError
from lsqstudio.export.plot_spec import (
    compute_residual_extent,
    convert_residuals,
    find_downweighted_points,
)
from lsqstudio.formatting import format_list, truncate_text
from lsqstudio.solver import (
    Data,
    FitOptions,
    Hyperparameter,
    Problem,
    build_problem,
    compute_slider_range,
    parse_loss,
    parse_model,
    parse_penalty,
)
from lsqstudio.solver.options import ComponentSpec
from lsqstudio.solver.problem import Model
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats, Indices

PREVIEW_MIN_ROWS = 150_000
"""From this size, an iterative fit is slow enough to be preceded by a fit of a sample."""
PREVIEW_SAMPLE_ROWS = 5000
MAX_NAME_LENGTH = 40
POLYNOMIAL_NAMES = {
    None: "Polynomial",
    0: "Constant",
    1: "Straight line",
    2: "Parabola",
    3: "Cubic",
}

SliderRanges = Mapping[Hyperparameter, tuple[float, float]]

# A Fit computes its attributes lazily. These are evaluated on the worker, not by the views.
_evaluate_lazy_attributes = attrgetter("fast_uncertainty.parameters", "rmse", "r2", "objective")
_evaluate_residual_attributes = attrgetter("residuals", "residual_extent")


@dataclass(frozen=True, eq=False)
class FitSnapshot:
    """A document with its `fit` or an `error_message`, or with neither if it has no points."""

    document: Document
    fit: Fit | None = None
    downweighted_rows: Indices = field(default_factory=make_empty_indices)
    """The table rows to which a robust loss gives little weight."""
    error_message: str = ""
    slider_ranges: SliderRanges = field(default_factory=dict)
    """The range of each hyperparameter's slider, scaled to the data."""
    pinned_fits: Mapping[Pin, Fit] = field(default_factory=dict)
    is_warm_start: bool = False
    is_preview: bool = False
    """Whether `fit` is of a sample of the rows, while the full fit is pending."""

    @property
    def series(self) -> Series:
        return self.document.current

    @property
    def plotted_fit(self) -> FitResult | None:
        """`fit`, or with several responses its view of the one that the series has selected."""
        return self.fit and select_plotted_fit(self.fit, self.series)

    @cached_property
    def residuals(self) -> Floats:
        """One per table row, including excluded rows. NaN where a row has none."""
        fit = self.plotted_fit
        return _compute_row_residuals(self.series, fit) if fit else np.empty(0)

    @cached_property
    def plotted_residuals(self) -> Floats:
        """`residuals`, as the residual plot shows them."""
        return self.convert_row_residuals(self.residuals, slice(None))

    @cached_property
    def residual_extent(self) -> tuple[float, float]:
        """The range that the residual axis must contain. It requires a `fit`."""
        assert self.plotted_fit
        return compute_residual_extent(
            self.plotted_fit, self.residuals, self.downweighted_rows, self.series.excluded
        )

    def convert_row_residuals(self, residuals: Floats, rows: Indices | slice) -> Floats:
        fit, series = self.plotted_fit, self.series
        if not (fit and fit.solution.problem.loss.is_count):
            return residuals
        return convert_residuals(fit, residuals, series.y_values[rows], series.trial_counts[rows])

    def get_row_residuals(self, rows: Indices) -> Floats:
        """Return `residuals[rows]`, without computing the other rows."""
        if "residuals" in vars(self) or not (fit := self.plotted_fit):
            return self.residuals[rows]
        return _evaluate_residuals(self.series, fit, rows)

    def is_exact_fit_for(self, series: Series, options: FitOptions) -> bool:
        """Return whether `fit` equals a cold-started, independent fit of these arguments."""
        has_same_inputs = series is self.series and options == self.document.options
        has_same_inputs = has_same_inputs and not self.document.constant
        is_independent = self.fit is not None and not isinstance(self.fit, GlobalSeriesFit)
        return has_same_inputs and is_independent and not (self.is_warm_start or self.is_preview)


def select_plotted_fit(fit: Fit, series: Series) -> FitResult:
    return fit.responses.get(series.y_name, fit) if fit.data.response_names else fit


def compute_snapshot(document: Document, previous: FitSnapshot, warm_start: bool) -> FitSnapshot:
    """Fit `document`, reusing the fits in `previous` where they still apply.

    With `warm_start` the solver starts from the previous solution, which suits a drag.
    """
    pinned_fits = {pin: fit for pin in document.pins if (fit := _fit_pin(pin, previous))}
    if not document.has_points:
        return FitSnapshot(document, pinned_fits=pinned_fits)
    try:
        fit = _fit_current_series(document, previous, warm_start)
        _evaluate_lazy_attributes(fit)
    except FitError as error:
        return FitSnapshot(document, error_message=str(error), pinned_fits=pinned_fits)
    x_range = document.options.x_range
    if fit is previous.fit:
        return replace(previous, document=document, pinned_fits=pinned_fits)
    if warm_start and previous.fit:
        slider_ranges = previous.slider_ranges
    else:
        slider_ranges = _compute_slider_ranges(fit.solution.problem)
    plotted_fit = select_plotted_fit(fit, document.current)
    snapshot = FitSnapshot(
        document,
        fit,
        downweighted_rows=plotted_fit.data.row_indices[find_downweighted_points(plotted_fit)],
        slider_ranges=slider_ranges,
        pinned_fits=pinned_fits,
        is_warm_start=warm_start,
        is_preview=len(fit.data) < len(document.current.data.restrict_x_range(x_range)),
    )
    if not (warm_start and previous.series is not snapshot.series):
        # While a point is dragged among many, the views need only a few of the residuals.
        _evaluate_residual_attributes(snapshot)
    return snapshot


def _fit_current_series(document: Document, previous: FitSnapshot, warm_start: bool) -> Fit:
    start_fit = previous.fit if warm_start else None
    has_preview = previous.is_preview and previous.document is document

    def fit_independently(data: Data, options: FitOptions) -> Fit:
        if previous.fit and previous.is_exact_fit_for(document.current, options):
            return previous.fit
        data = data.restrict_x_range(options.x_range)
        preview = None if has_preview else _fit_preview(data, options, start_fit)
        return preview or Fit.from_data(data, options, start_fit)

    return fit_selected_series(document, previous.fit, fit_independently)


def _fit_preview(data: Data, options: FitOptions, start_fit: Fit | None) -> Fit | None:
    """Return a provisional fit of a sample, or None if the exact fit is fast enough."""
    if len(data) < PREVIEW_MIN_ROWS or _has_direct_solution(build_problem(data, options)):
        return None
    try:
        sample = data.take_rows(sample_row_indices(len(data), PREVIEW_SAMPLE_ROWS))
        sample_fit = Fit.from_data(sample, options, start_fit)
    except FitError:
        return None  # The exact fit's error will list every offending row.
    return Fit(sample_fit.solution.replace_fields(is_provisional=True))


def _has_direct_solution(problem: Problem) -> bool:
    """Return whether one linear least-squares solve suffices, with no iteration or tuning."""
    model, penalty = problem.model, problem.penalty
    needs_tuning = None in (model.primary_hyperparameter, penalty.primary_hyperparameter)
    has_simple_noise = not problem.noise.is_correlated and problem.data.sigma_x is None
    return model.is_linear and problem.loss.is_quadratic and has_simple_noise and not needs_tuning


def _compute_slider_ranges(problem: Problem) -> SliderRanges:
    return {
        hyperparameter: compute_slider_range(problem, component, hyperparameter)
        for component in (problem.model, problem.loss, problem.penalty)
        for hyperparameter in component.hyperparameters
        if hyperparameter.kind in ("linear", "log", "count")
    }


def _compute_row_residuals(series: Series, fit: FitResult) -> Floats:
    if fit.data.is_summarized:
        return _evaluate_residuals(series, fit, slice(None))
    if len(fit.solution.residuals) == len(series):
        return fit.solution.residuals
    if fit.solution.is_provisional and len(series) >= PREVIEW_MIN_ROWS:
        return _evaluate_residuals(series, fit, slice(None))
    residuals = np.full(len(series), np.nan)
    residuals[fit.data.row_indices] = fit.solution.residuals
    if len(rows := series.excluded):
        residuals[rows] = _evaluate_residuals(series, fit, rows)
    return residuals


def _evaluate_residuals(series: Series, fit: FitResult, rows: Indices | slice) -> Floats:
    with np.errstate(all="ignore"):
        return series.y_values[rows] - fit.predict(series.get_predictors(rows))


def _fit_pin(pin: Pin, previous: FitSnapshot) -> Fit | None:
    if pin in previous.pinned_fits:
        return previous.pinned_fits[pin]
    if not pin.all_series and previous.is_exact_fit_for(pin.series, pin.options):
        return previous.fit
    try:
        if pin.all_series:
            index, shared, constant = pin.all_series.index(pin.series), pin.shared, pin.constant
            pinned = Document(pin.all_series, index, pin.options, shared=shared, constant=constant)
            return fit_selected_series(pinned, previous.fit)
        return Fit.from_data(pin.series.data, pin.options)
    except FitError:
        return None


def describe_snapshot(snapshot: FitSnapshot) -> str:
    """Return a legend label for the snapshot's fit, such as "Parabola, Huber loss, Ridge 0.01"."""
    options = snapshot.document.options
    label = _describe_components(
        options.model, options.loss, options.penalty, len(snapshot.series.x) or 1
    )
    if len(snapshot.series.response_columns) > 1:
        return f"{snapshot.series.y_name}: {label}"
    if isinstance(snapshot.fit, GlobalSeriesFit):
        return f"{label}, {format_list(snapshot.fit.solution.shared, 2)} shared"
    return label


@lru_cache(maxsize=32)
def _describe_components(
    model_text: str, loss_text: str, penalty_text: str, predictor_count: int
) -> str:
    loss, penalty = parse_loss(loss_text), parse_penalty(penalty_text)
    labels = [
        _describe_model(parse_model(model_text, predictor_count)),
        "least squares" if loss.name == "squared" else _describe_component(loss, "loss"),
    ]
    if penalty.hyperparameters:
        labels.append(_describe_component(penalty))
    return ", ".join(labels)


def _describe_model(model: Model) -> str:
    if model.is_formula:
        return _describe_formula(model)
    if model.is_polynomial:
        return POLYNOMIAL_NAMES.get(model.polynomial_degree, f"Degree {model.polynomial_degree}")
    return _describe_component(model)


def _describe_component(component: ComponentSpec, noun: str = "") -> str:
    """Join the title, `noun` and the value of the first hyperparameter, if that is a number."""
    hyperparameters = component.hyperparameters
    value = getattr(component, hyperparameters[0].name) if hyperparameters else None
    value_text = f"{value:.3g}" if type(value) in (int, float) else ""
    return " ".join(filter(None, [component.title, noun, value_text]))


def _describe_formula(model: Model) -> str:
    """Return "3 × Gaussian + Line" for a sum of library models, or else the formula text."""
    counts = Counter(term.model.title for term in model.terms if term.model and term.sign > 0)
    if model.ode_system:
        return "Differential equations"
    if not counts or counts.total() != len(model.terms):
        return truncate_text(str(model), MAX_NAME_LENGTH)
    terms = (f"{count} × {title}" if count > 1 else title for title, count in counts.items())
    return truncate_text(" + ".join(terms), MAX_NAME_LENGTH)
