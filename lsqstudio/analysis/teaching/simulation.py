"""Simulated data, and the bias-variance decomposition of a fit by Monte Carlo simulation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.result import FitResult
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list, round_significant
from lsqstudio.progress import checkpoint
from lsqstudio.solver import (
    ComponentSpec,
    Data,
    FitOptions,
    Hyperparameter,
    build_problem,
    compute_slider_range,
    parse_model,
    parse_penalty,
    solve,
)
from lsqstudio.typing import Floats

MAX_SIMULATED_POINTS = 100_000
BIAS_VARIANCE_SAMPLE_COUNT = 40
_OUTLIER_MAGNITUDE_RANGE = (6.0, 12.0)
"""In standard deviations of the noise."""
_Y_RANGE_MARGIN = 2.5
"""The standard deviations of noise that cover nearly all points other than outliers."""
_CONTINUOUS_GRID_SIZE = 19
"""The number of values to try for a continuous hyperparameter."""
_MAX_INTEGER_SPAN = 12
"""The widest range to try for an integer hyperparameter."""
_EVALUATION_POINT_COUNT = 101

NOISE_SAMPLERS: dict[str, Callable[["np.random.Generator", int], Floats]] = {
    "normal": lambda rng, count: rng.standard_normal(count),
    "uniform": lambda rng, count: rng.uniform(-1, 1, count) * math.sqrt(3),
    "heavy-tailed": lambda rng, count: rng.standard_t(3, count) / math.sqrt(3),
    "skewed": lambda rng, count: rng.standard_exponential(count) - 1,
    "growing": lambda rng, count: rng.standard_normal(count) * _build_unit_ramp(count),
}
"""Each has mean 0 and, over the whole range of x, standard deviation 1."""


class Simulation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A true curve with noise, at evenly spaced x. The field names are keys of lesson files."""

    curve: str = "5 + 3*sin(x/1.6)"
    start: float = 0.0
    end: float = 10.0
    points: int = 20
    noise: float = 0.7
    """The standard deviation."""
    kind: str = "normal"
    outliers: float = 0.0
    """A percentage of the points."""
    seed: int = 0

    def __post_init__(self) -> None:
        requirements = {
            f"The points must number from 1 to {MAX_SIMULATED_POINTS:,}.": (
                1 <= self.points <= MAX_SIMULATED_POINTS
            ),
            "The noise must be 0 or more.": 0 <= self.noise < math.inf,
            f"The kinds of noise are {format_list(list(NOISE_SAMPLERS))}.": (
                self.kind in NOISE_SAMPLERS
            ),
            "The outliers must be from 0 to 100 percent.": 0 <= self.outliers <= 100,
            "The start of x must lie below its end.": 0 < self.end - self.start < math.inf,
            "The seed must be 0 or more.": self.seed >= 0,
        }
        for message, is_satisfied in requirements.items():
            if not is_satisfied:
                raise FitError(message)
        formula.require_known_names(self.curve, formula.parse(self.curve), ["x"])
        if len(undefined_x := self.x[~np.isfinite(self.evaluate_true_curve(self.x))]):
            raise FitError(f"The true curve has no value at x = {undefined_x[0]:.6g}.")

    @classmethod
    def from_fit(cls, fit: FitResult | None) -> Self:
        """Copy the curve, range and noise level of `fit`. Use the defaults if it is unsuitable."""
        if fit is None or fit.equation is None or fit.data.predictor_count > 1:
            return cls()
        if not fit.r2 or fit.r2 > 1 - 1e-12:  # There is no noise to copy.
            return cls()
        try:
            start, end = map(float, fit.data.x_range)
            noise = round_significant(fit.rmse, 2)
            return cls(_format_rounded_equation(fit), start, end, min(fit.points, 200), noise)
        except FitError:
            return cls()

    def replace_fields(self, **changes: Any) -> Self:
        """Return a validated copy with these fields changed."""
        return type(self)(**(msgspec.structs.asdict(self) | changes))

    @property
    def x(self) -> Floats:
        return np.linspace(self.start, self.end, self.points)

    @property
    def y_range(self) -> tuple[float, float]:
        """Limits that contain nearly every simulated y."""
        y = self.evaluate_true_curve(self.x)
        upper_margin = _OUTLIER_MAGNITUDE_RANGE[1] if self.outliers else _Y_RANGE_MARGIN
        return y.min() - _Y_RANGE_MARGIN * self.noise, y.max() + upper_margin * self.noise

    def evaluate_true_curve(self, x: Floats) -> Floats:
        return formula.evaluate(formula.parse(self.curve), {"x": x})

    def sample(self) -> tuple[Floats, Floats]:
        """Return (x, y). Separate random streams keep y stable as `noise` or `outliers` changes."""
        noise_rng, position_rng, magnitude_rng = np.random.default_rng(self.seed).spawn(3)
        errors = NOISE_SAMPLERS[self.kind](noise_rng, self.points)
        outlier_count = round(self.points * self.outliers / 100)
        outlier_rows = position_rng.permutation(self.points)[:outlier_count]
        errors[outlier_rows] = magnitude_rng.uniform(*_OUTLIER_MAGNITUDE_RANGE, outlier_count)
        return self.x, self.evaluate_true_curve(self.x) + self.noise * errors


def _format_rounded_equation(fit: FitResult) -> str:
    """Use the fewest digits that keep the curve within 5% of the RMSE."""
    tree, x = fit.solution.curve.build_tree(), np.linspace(*fit.data.x_range, 50)
    assert tree is not None
    for digits in range(3, 18):
        values = {name: round_significant(value, digits) for name, value in fit.params.items()}
        rounded = formula.substitute(tree, values)
        if np.abs(formula.evaluate(rounded, {"x": x}) - fit.predict(x)).max() < fit.rmse / 20:
            break
    return formula.to_source(rounded)


def _build_unit_ramp(count: int) -> Floats:
    """Return a linear ramp whose root mean square is 1."""
    ramp = np.linspace(0.1, 1, count)
    return ramp / np.sqrt(np.mean(ramp**2))


@dataclass(frozen=True)
class ComplexityParameter:
    """The hyperparameter that controls a fit's complexity: the penalty's, or else the model's."""

    field: str
    """The field of `FitOptions`: "penalty" or "model"."""
    component: ComponentSpec

    @classmethod
    def from_options(cls, options: FitOptions) -> "ComplexityParameter":
        if (penalty := parse_penalty(options.penalty)).hyperparameters:
            return cls("penalty", penalty)
        model = parse_model(options.model)
        if any(spec.supports_auto and spec.kind != "typed" for spec in model.hyperparameters[:1]):
            return cls("model", model)
        raise FitError("This needs something to vary: choose a polynomial, a spline or a penalty.")

    @property
    def label(self) -> str:
        return self._hyperparameter.label

    @property
    def is_log(self) -> bool:
        return self._hyperparameter.kind == "log"

    @property
    def is_count(self) -> bool:
        return self._hyperparameter.kind == "count"

    def apply(self, options: FitOptions, value: float | None) -> FitOptions:
        """Return `options` with the hyperparameter set to `value`. None means automatic."""
        component = self.component.replace_fields(**{self._hyperparameter.name: value})
        return options.replace_fields(**{self.field: str(component)})

    def build_grid(self, data: Data, options: FitOptions) -> Floats:
        problem = build_problem(data, options)
        lower, upper = compute_slider_range(problem, self.component, self._hyperparameter)
        if self.is_count:
            upper = min(upper, lower + _MAX_INTEGER_SPAN, len(data) - 1)
            return np.arange(lower, max(lower, upper) + 1.0)
        return (np.geomspace if self.is_log else np.linspace)(lower, upper, _CONTINUOUS_GRID_SIZE)

    @property
    def _hyperparameter(self) -> Hyperparameter:
        return self.component.hyperparameters[0]


@dataclass(frozen=True)
class BiasVarianceCurve:
    """Means over the range of x, one for each of `values`, and NaN where a fit failed."""

    parameter: ComplexityParameter
    values: Floats
    bias_squared: Floats
    variance: Floats

    @property
    def error(self) -> Floats:
        """The mean squared error against the true curve."""
        return self.bias_squared + self.variance


def clear_complexity_parameter(options: FitOptions) -> FitOptions:
    """Return a cache key: options that differ only in complexity have one bias-variance curve."""
    try:
        return ComplexityParameter.from_options(options).apply(options, None)
    except FitError:
        return options


def compute_bias_variance(
    simulation: Simulation, options: FitOptions, sample_count: int = BIAS_VARIANCE_SAMPLE_COUNT
) -> BiasVarianceCurve:
    samples = (simulation.replace_fields(seed=seed).sample() for seed in range(sample_count))
    datasets = [Data.from_arrays(x, y) for x, y in samples]
    parameter = ComplexityParameter.from_options(options)
    values = parameter.build_grid(datasets[0], options)
    x = np.linspace(simulation.start, simulation.end, _EVALUATION_POINT_COUNT)
    true_y, terms = simulation.evaluate_true_curve(x), []
    for index, value in enumerate(values):
        checkpoint(index / len(values))
        terms.append(_decompose_error(datasets, parameter.apply(options, value), x, true_y))
    if len(values) < 2 or np.isnan(terms).all():
        raise FitError("These points are too few to compare a stiff fit with a flexible one.")
    return BiasVarianceCurve(parameter, values, *np.array(terms).T)


def _decompose_error(
    datasets: list[Data], options: FitOptions, x: Floats, true_y: Floats
) -> tuple[float, float]:
    """Return the squared bias and the variance, or NaN if any fit fails."""
    predictions = []
    for data in datasets:
        checkpoint()
        try:
            predictions.append(solve(data, options).curve.predict(x))
        except FitError:
            return np.nan, np.nan
    bias = np.mean(predictions, axis=0) - true_y
    return np.mean(bias**2), np.var(predictions, axis=0).mean()
