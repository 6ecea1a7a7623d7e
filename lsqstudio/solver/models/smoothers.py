"""Smoothers: Gaussian process regression, LOESS and the P-spline.

LOESS (Cleveland and Devlin, 1988) and the Gaussian process have no parameters, and work on binned
data. The P-spline (Eilers and Marx, 1996) is a linear model, so every loss applies to it.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_shortest
from lsqstudio.progress import checkpoint
from lsqstudio.solver.cross_validation import select_candidate
from lsqstudio.solver.data import Data
from lsqstudio.solver.design import Design
from lsqstudio.solver.linalg import solve_least_squares
from lsqstudio.solver.losses import Loss
from lsqstudio.solver.minimize import estimate_loss_curvature
from lsqstudio.solver.models.linear import Basis, LinearModel, make_coefficient_names
from lsqstudio.solver.options import Hyperparameter
from lsqstudio.solver.problem import (
    Curve,
    Model,
    Problem,
    Solution,
    ValidationCurve,
    register_model,
)
from lsqstudio.solver.row_blocks import iter_row_blocks
from lsqstudio.typing import Floats

SMOOTHER_GROUP = "Without a formula"
_SMOOTHNESS = Hyperparameter(
    "smoothness",
    "Smoothness",
    "linear",
    lambda value: 0 <= value <= 1,
    "from 0 to 1",
    (0, 1),
    supports_auto=True,
)
_LOCAL_DEGREE = Hyperparameter("degree", "Degree", "count", (1, 2).__contains__, "1 or 2", (1, 2))
_SEGMENTS = Hyperparameter(
    "segments", "Segments", "typed", range(1, 201).__contains__, "from 1 to 200"
)

_MAX_BINS = 2048
_MIN_DISTINCT_X = 4
_MARGIN_FEATURES = 7
"""Radial features beyond each end of the data, so that the prior is stationary within it."""
_MIN_ANCHORS, _MAX_ANCHORS = 40, 150
_ANCHORS_PER_WINDOW = 12
_CUBIC_B_SPLINES = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
"""The four B-splines that overlap a segment, in powers of the position within it."""


def _list_smoothness_candidates(count: int) -> Floats:
    """Return the values for an automatic smoothness, from the smoothest."""
    return np.linspace(1, 0, count).round(4)


class BinnedData(NamedTuple):
    """The points sorted by x. Many are averaged in narrow bins, which bounds the cost of a fit."""

    x: Floats
    y: Floats
    weight: Floats
    counts: Floats
    within_bin_rss: float

    @classmethod
    def from_data(cls, data: Data) -> "BinnedData":
        weight = data.effective_weight
        if len(data) <= _MAX_BINS:
            order = np.argsort(data.x, kind="stable")
            return cls(data.x[order], data.y[order], weight[order], np.ones(len(data)), 0.0)
        low, high = data.x_range
        # With edges both evenly spaced and at quantiles, no bin is wide or has many points.
        levels = np.linspace(0, 1, _MAX_BINS // 2)
        quantiles = np.quantile(data.x[:: len(data) // 20_000 + 1], levels)
        edges = np.union1d(np.linspace(low, high, _MAX_BINS // 2), quantiles)
        bins = np.searchsorted(edges, data.x)
        counts = np.bincount(bins).astype(float)
        bin_weight = np.bincount(bins, weight).astype(float)
        x, y = (
            np.bincount(bins, weight * values) / np.where(counts, bin_weight, 1)
            for values in (data.x - low, data.y)
        )
        rss, occupied = float(weight @ (data.y - y[bins]) ** 2), counts > 0
        return cls(x[occupied] + low, y[occupied], bin_weight[occupied], counts[occupied], rss)


@dataclass(frozen=True, eq=False, kw_only=True)
class SmootherCurve(Curve):
    """A curve with no parameters, which therefore provides its own standard errors."""

    names: tuple[str, ...] = ()
    values: Floats = field(default_factory=lambda: np.zeros(0))
    theta: Floats = field(default_factory=lambda: np.zeros(0))
    noise_std: float = field()
    effective_dof: float = field()

    @abstractmethod
    def compute_standard_error(self, x: Floats) -> Floats: ...

    def compute_jacobian(self, x: Floats, theta: Floats | None = None) -> Floats:
        return np.zeros((len(x), 0))


@dataclass(frozen=True)
class Smoother(Model):
    """A nonparametric model under the squared loss."""

    group = SMOOTHER_GROUP
    is_nonparametric = True
    smoothness: float | None = None

    @abstractmethod
    def fit_curve(self, binned: BinnedData, problem: Problem) -> SmootherCurve:
        """Fit at this model's smoothness."""

    @abstractmethod
    def select_smoothness(self, binned: BinnedData, problem: Problem) -> ValidationCurve: ...

    def find_incompatibility(self, problem: Problem) -> str | None:
        is_penalized = bool(problem.penalty.hyperparameters)
        conditions = {
            "takes one predictor": problem.data.predictor_count > 1,
            "needs the squared loss. A spline takes any loss": not problem.loss.is_quadratic,
            "has no coefficients to penalize. Use its smoothness": is_penalized,
            "has no coefficients to constrain": problem.is_constrained,
            "does not support errors in x": problem.data.sigma_x is not None,
            "does not support correlated errors": problem.is_correlated,
        }
        reasons = (f"{self.title} {reason}." for reason, applies in conditions.items() if applies)
        return next(reasons, None)

    def solve(self, problem: Problem, previous: Solution | None) -> Solution:
        data = problem.data
        binned = data.get_or_compute("binned", lambda: BinnedData.from_data(data))
        if len(np.unique(binned.x)) < _MIN_DISTINCT_X:
            raise FitError(f"{self.title} needs at least {_MIN_DISTINCT_X} distinct x values.")
        model, tuning, reused_tuning = self, None, None
        if self.smoothness is None:
            if previous is not None and previous.problem.options.model == problem.options.model:
                reused_tuning = previous.model_tuning
            tuning = reused_tuning or self.select_smoothness(binned, problem)
            model = self.with_primary_hyperparameter(tuning.selected)
        return Solution(
            problem=problem.replace_fields(model=model),
            curve=model.fit_curve(binned, problem),
            free_directions=np.zeros((0, 0)),
            theta_to_penalized=np.zeros((0, 0)),
            is_provisional=reused_tuning is not None,
            model_tuning=tuning,
        )


@dataclass(frozen=True)
class _RadialFeatures:
    """Gaussian basis functions half a length scale apart.

    The squared-exponential kernel is the convolution of two Gaussians. These features with
    independent normal coefficients therefore give the same process to 8 digits, in linear time.
    """

    x_min: float
    length_scale: float
    count: int

    def evaluate(self, x: Floats) -> Floats:
        centers = (np.arange(self.count) - _MARGIN_FEATURES) / 2
        distances = np.abs(((x - self.x_min) / self.length_scale)[:, None] - centers)
        return np.exp(-(np.minimum(distances, 15) ** 2)) / (2 * np.pi) ** 0.25


@dataclass(frozen=True, eq=False, kw_only=True)
class _PosteriorCurve(SmootherCurve):
    features: _RadialFeatures
    mean: float
    coefficients: Floats
    amplitude: float
    covariance_root: Floats
    """A square root of the coefficients' posterior covariance, relative to the prior's."""
    negative_log_evidence: float
    """Per point, and up to a constant."""

    def predict(self, x: Floats, theta: Floats | None = None) -> Floats:
        fitted = np.empty(len(x))
        for block in iter_row_blocks(len(x)):
            fitted[block] = self.mean + self.features.evaluate(x[block]) @ self.coefficients
        return fitted

    def compute_standard_error(self, x: Floats) -> Floats:
        features = self.features.evaluate(x)
        # Far from the data, add the prior variance that the features do not represent.
        missing = 1 - np.square(features).sum(axis=1)
        posterior = np.square(features @ self.covariance_root).sum(axis=1)
        return self.amplitude * np.sqrt(posterior + np.where(missing > 1e-7, missing, 0))


@register_model
class GaussianProcess(Smoother):
    """The squared-exponential kernel, fitted as ridge regression on `_RadialFeatures`."""

    name, title = "gp", "Gaussian process"
    description = "A smooth curve whose band widens where data are missing."
    hyperparameters = (_SMOOTHNESS,)

    def select_smoothness(self, binned: BinnedData, problem: Problem) -> ValidationCurve:
        """Maximize the marginal likelihood."""
        candidates = _list_smoothness_candidates(31)
        curves = (
            self.with_primary_hyperparameter(s).fit_curve(binned, problem) for s in candidates
        )
        scores = np.array([curve.negative_log_evidence for curve in curves])
        selected = float(candidates[scores.argmin()])
        return ValidationCurve(candidates, scores, np.zeros(len(scores)), selected)

    def fit_curve(self, binned: BinnedData, problem: Problem) -> _PosteriorCurve:
        """Fit the amplitude and the noise, for a length scale of 1% to 100% of the range of x."""
        checkpoint()
        fraction, row_count = 0.01 ** (1 - self.primary_hyperparameter), binned.counts.sum()
        feature_count = int(2 / fraction) + 2 * _MARGIN_FEATURES + 2
        length_scale = fraction * (binned.x[-1] - binned.x[0])
        features = _RadialFeatures(binned.x[0], length_scale, feature_count)
        sqrt_weight, mean = np.sqrt(binned.weight), np.average(binned.y, weights=binned.weight)
        columns = features.evaluate(binned.x) * sqrt_weight[:, None]
        target = (binned.y - mean) * sqrt_weight
        eigenvalues, eigenvectors = np.linalg.eigh(columns.T @ columns)
        eigenvalues, projections = eigenvalues.clip(0), target @ columns @ eigenvectors
        total_squares = target @ target + binned.within_bin_rss

        def score_ratios(ratios: Floats) -> tuple[Floats, Floats]:
            """Return the negative log evidence and noise variance, by signal-to-noise ratio."""
            gains = ratios[:, None] * eigenvalues
            rss = total_squares - ratios * (projections**2 / (1 + gains)).sum(axis=1)
            rss = np.maximum(rss, 1e-14 * total_squares + 1e-300)
            variances = np.ones(len(ratios)) if problem.has_absolute_sigma else rss / row_count
            log_determinant = np.log1p(gains).sum(axis=1) + row_count * np.log(variances)
            return (rss / variances + log_determinant) / (2 * row_count), variances

        coarse = np.geomspace(1e-3, 1e12, 76) / eigenvalues.max()
        fine = coarse[score_ratios(coarse)[0].argmin()] * np.geomspace(0.6, 1 / 0.6, 41)
        scores, noise_variances = score_ratios(fine)
        best = scores.argmin()
        posterior_variances = 1 / (1 + fine[best] * eigenvalues)
        return _PosteriorCurve(
            features=features,
            mean=float(mean),
            coefficients=eigenvectors @ (fine[best] * posterior_variances * projections),
            amplitude=float(np.sqrt(fine[best] * noise_variances[best])),
            covariance_root=eigenvectors * np.sqrt(posterior_variances),
            negative_log_evidence=float(scores[best]),
            noise_std=float(np.sqrt(noise_variances[best])),
            effective_dof=float(1 + (1 - posterior_variances).sum()),
        )


class _AnchorFits(NamedTuple):
    """Local fits at a few values of x, between which a cubic spline interpolates."""

    x: Floats
    y: Floats
    variance: Floats
    """Of y, for unit noise variance."""
    unit_leverage: Floats
    """The leverage that a point of unit weight would have at the anchor."""

    def interpolate(self, x: Floats) -> Floats:
        """Evaluate the spline, with linear extrapolation."""
        from scipy.interpolate import CubicSpline

        clipped, spline = x.clip(self.x[0], self.x[-1]), CubicSpline(self.x, self.y)
        left_slope, right_slope = spline(self.x[[0, -1]], 1)
        return spline(clipped) + (x - clipped) * np.where(x < clipped, left_slope, right_slope)

    def compute_leverage(self, binned: BinnedData) -> Floats:
        return binned.weight * np.interp(binned.x, self.x, self.unit_leverage)


@dataclass(frozen=True, eq=False, kw_only=True)
class _LoessCurve(SmootherCurve):
    anchors: _AnchorFits

    def predict(self, x: Floats, theta: Floats | None = None) -> Floats:
        return self.anchors.interpolate(x)

    def compute_standard_error(self, x: Floats) -> Floats:
        variance = np.interp(x, self.anchors.x, self.anchors.variance, np.nan, np.nan)
        return self.noise_std * np.sqrt(variance)


@register_model
@dataclass(frozen=True)
class LocalRegression(Smoother):
    """Local polynomial regression with tricube weights."""

    name, title = "loess", "Local regression"
    description = "At each x, a small polynomial through the nearest points."
    hyperparameters = (_SMOOTHNESS, _LOCAL_DEGREE)
    degree: int = 2

    def fit_curve(self, binned: BinnedData, problem: Problem) -> SmootherCurve:
        anchors = self._fit_anchors(binned)
        # For the smoother matrix S, the residual degrees of freedom are n - 2 tr(S) + tr(S S').
        trace = float(anchors.compute_leverage(binned).sum())
        squared_trace = binned.weight @ np.interp(binned.x, anchors.x, anchors.variance)
        residual_dof = binned.counts.sum() - 2 * trace + squared_trace
        residuals = binned.y - anchors.interpolate(binned.x)
        rss = binned.weight @ residuals**2 + binned.within_bin_rss
        estimated_std = np.sqrt(rss / residual_dof) if residual_dof > 0.5 else np.nan
        noise_std = 1.0 if problem.has_absolute_sigma else estimated_std
        return _LoessCurve(anchors=anchors, effective_dof=trace, noise_std=noise_std)

    def select_smoothness(self, binned: BinnedData, problem: Problem) -> ValidationCurve:
        """Use leave-one-out cross-validation, which for a linear smoother needs no refits."""
        candidates, losses = _list_smoothness_candidates(21), []
        for smoothness in candidates:
            checkpoint()
            anchors = self.with_primary_hyperparameter(smoothness)._fit_anchors(binned)
            residuals = binned.y - anchors.interpolate(binned.x)
            deleted_residuals = residuals / np.maximum(1 - anchors.compute_leverage(binned), 1e-6)
            losses.append(binned.weight / binned.weight.mean() * deleted_residuals**2 / 2)
        return select_candidate(candidates, np.transpose(losses), problem.options.rule)

    def _fit_anchors(self, binned: BinnedData) -> _AnchorFits:
        span = 0.02 ** (1 - self.primary_hyperparameter)
        x = distinct_x = np.unique(binned.x)
        anchor_count = int(np.clip(_ANCHORS_PER_WINDOW / span, _MIN_ANCHORS, _MAX_ANCHORS))
        if len(distinct_x) > anchor_count:
            x = distinct_x[np.linspace(0, len(distinct_x) - 1, anchor_count).round().astype(int)]
        bandwidths = _compute_bandwidths(binned, distinct_x, x, span, self.degree + 2)
        t = ((binned.x - x[:, None]) / bandwidths[:, None]).clip(-1, 1)
        cube = 1 - np.abs(t * t * t)
        weight = cube * cube * cube * binned.weight
        powers = np.stack([np.ones_like(t), t, t * t][: self.degree + 1], axis=1)
        weighted = powers * weight[:, None]
        intercept_rows = np.linalg.pinv(weighted @ powers.mT, hermitian=True)[:, :1]
        smoother_matrix, mean = (intercept_rows @ weighted)[:, 0], binned.y.mean()
        y = mean + smoother_matrix @ (binned.y - mean)
        return _AnchorFits(x, y, smoother_matrix**2 @ (1 / binned.weight), intercept_rows[:, 0, 0])


def _compute_bandwidths(
    binned: BinnedData, distinct_x: Floats, x: Floats, span: float, min_distinct: int
) -> Floats:
    """Return the radius at each x that covers `span` of the points and `min_distinct` x values."""
    row_count = binned.counts.sum()
    ranks = np.linspace(0, row_count - 1, min(int(row_count), 2000))
    sample = binned.x[np.searchsorted(binned.counts.cumsum(), ranks, side="right")]
    bandwidths = _compute_neighbor_distances(sample, x, int(span * len(sample)))
    # The tricube weight is 0 at the radius itself, so the farthest neighbor needs a margin.
    return np.maximum(bandwidths, 1.2 * _compute_neighbor_distances(distinct_x, x, min_distinct))


def _compute_neighbor_distances(sorted_values: Floats, x: Floats, k: int) -> Floats:
    """Return the distance from each x to its kth nearest neighbor in `sorted_values`."""
    k = min(max(k, 1), len(sorted_values))
    lefts, rights = sorted_values[: len(sorted_values) - k + 1], sorted_values[k - 1 :]
    return np.maximum(x[:, None] - lefts, rights - x[:, None]).min(axis=1)


@register_model
@dataclass(frozen=True)
class Spline(LinearModel):
    """Cubic B-splines with a penalty on the second differences of their coefficients."""

    name, title, group = "spline", "Smoothing spline", SMOOTHER_GROUP
    description = "A smooth curve of any shape, under any loss."
    hyperparameters = (_SMOOTHNESS, _SEGMENTS)
    has_local_coefficients = True
    smoothness: float | None = None
    segments: float = 30

    def get_parameter_names(self, predictor_count: int = 1) -> tuple[str, ...]:
        return make_coefficient_names(int(self.segments) + 2)

    def find_incompatibility(self, problem: Problem) -> str | None:
        if problem.data.predictor_count > 1:
            return "A spline takes one predictor."
        if problem.penalty.hyperparameters:
            return "A spline has its own penalty. Use its smoothness."
        return super().find_incompatibility(problem)

    def list_candidates(self, data: Data) -> Floats:
        return _list_smoothness_candidates(21)

    def build_basis(self, problem: Problem) -> Basis:
        low, high = map(float, problem.data.x_range)
        return _BSplineBasis(int(self.segments), low, high, self.smoothness or 0)


class _BSplineBasis(Basis):
    """Cubic B-splines on equal segments, extrapolated linearly."""

    has_constant = False

    def __init__(self, segment_count: int, low: float, high: float, smoothness: float) -> None:
        self.names = make_coefficient_names(segment_count + 2)
        self.cache_key = ("spline", segment_count)
        self._segment_count, self._smoothness = segment_count, smoothness
        self._low, self._high = low, high

    def evaluate_columns(self, x: Floats) -> Floats:
        position = (x - self._low) * (self._segment_count / (self._high - self._low or 1.0))
        clipped = np.nan_to_num(position).clip(0, self._segment_count)
        segment = np.minimum(clipped.astype(np.intp), self._segment_count - 1)
        t, excess = clipped - segment, position - clipped
        powers = [np.ones(len(x)), t + excess, t * (t + 2 * excess), t * t * (t + 3 * excess)]
        columns = np.zeros((self.size, len(x)))
        columns[segment + np.arange(4)[:, None], np.arange(len(x))] = _CUBIC_B_SPLINES @ powers
        return columns

    def compute_roughness_matrix(self, design: Design, loss: Loss) -> Floats:
        """Scale second differences for a bandwidth from a tenth of a segment to the whole range."""
        qr, differences = design.qr, np.diff(np.eye(self.size), 2, axis=0)
        scale = np.linalg.norm(qr.r.sum(axis=1)) / np.sqrt(self._segment_count)
        bandwidth = 0.1 * (10 * self._segment_count) ** self._smoothness
        matrix = scale * bandwidth**2 * differences
        if loss.is_quadratic or loss.has_threshold:
            return matrix
        # For smoothness to mean the same under another loss, match its curvature at the noise.
        target = np.concatenate([qr.qt_target, np.zeros(len(differences))])
        pilot = solve_least_squares(np.vstack([qr.r, scale * differences]), target)
        return np.sqrt(estimate_loss_curvature(loss, design, pilot)) * matrix

    def collect_notes(self, curve: Curve, design: Design, is_penalized: bool) -> list[str]:
        if self._low == self._high:
            return ["Every point has the same x, so the data can't determine the curve's shape."]
        return [
            f"The coefficients are of cubic B-splines on {self._segment_count} equal segments from "
            f"x = {format_shortest(self._low)} to {format_shortest(self._high)}."
        ]
