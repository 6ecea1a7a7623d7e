"""Reads unknown samples from a standard curve, with the standards' recovery, LOD and LOQ."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.prediction import CurveEstimate, CurveQueries
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats

LOD_FACTOR, LOQ_FACTOR = 3.3, 10.0
LIMITS_DEFINITION = (
    "LOD and LOQ are the x at which the curve differs from its value at x = 0 by 3.3 and by 10 "
    "standard deviations of one measurement at the lowest standard, as estimated by the fit."
)
MAX_STANDARDS = 100
"""With more distinct values of x, the rows are no dilution series, and no recovery is given."""


class Sample(NamedTuple):
    """An unknown sample, read from a standard curve.

    Attributes
    ----------
    name : str
        The name of the sample.
    dilution : float
        The factor by which the x on the curve is multiplied.
    replicate_count : int
        The number of measurements.
    mean : float
        Their mean.
    cv : float or None
        Their standard deviation over their mean. None for a single measurement.
    concentration : Estimate
        The x for `mean`, times `dilution`. Its interval allows for the error of the curve and of
        the mean.
    flag : str
        Why the concentration is doubtful or missing, such as "above the range". Otherwise empty.
    """

    name: str
    dilution: float
    replicate_count: int
    mean: float
    cv: float | None
    concentration: Estimate
    flag: str


class Standard(NamedTuple):
    """The measurements at one known x.

    Attributes
    ----------
    x : float
        The known value.
    replicate_count, mean, cv
        As in `Sample`.
    calculated : float or None
        The x for `mean`. None if the curve does not reach it.
    recovery : float or None
        `calculated` over `x`. None at x = 0.
    """

    x: float
    replicate_count: int
    mean: float
    cv: float | None
    calculated: float | None
    recovery: float | None


class StandardCurve(NamedTuple):
    """The result of `Fit.read_unknowns`.

    Attributes
    ----------
    samples : list of Sample
        The unknowns, in order.
    standards : list of Standard
        The fitted rows by increasing x. Empty with more than 100 distinct values.
    lod, loq : Estimate
        The limits of detection and of quantification, by `definition`.
    definition : str
        How `lod` and `loq` are defined.
    """

    samples: list[Sample]
    standards: list[Standard]
    lod: Estimate
    loq: Estimate
    definition: str = LIMITS_DEFINITION


class SampleReadings(NamedTuple):
    name: str
    y: Floats
    dilution: float = 1.0


def read_standard_curve(result: FitResult, readings: Iterable[SampleReadings]) -> StandardCurve:
    queries, readings = CurveQueries(result.band_calculator), list(readings)
    lod, loq = (_find_limit(queries, factor) for factor in (LOD_FACTOR, LOQ_FACTOR))
    samples = []
    for index, each in enumerate(readings):
        checkpoint(index / len(readings))
        samples.append(_read_sample(queries, each, lod.value, loq.value))
    return StandardCurve(samples, _list_standards(queries), lod, loq)


def _read_sample(
    queries: CurveQueries, readings: SampleReadings, lod: float | None, loq: float | None
) -> Sample:
    name, y, dilution = readings
    if not len(y := y[np.isfinite(y)]):
        raise FitError(f"The sample {name!r} has no measurement.")
    mean = float(y.mean())
    roots = queries.invert(mean, replicate_count=len(y))
    if not 0 < dilution < np.inf:
        concentration, flag = Estimate(None), "the dilution is not a positive number"
    elif len(roots) > 1:
        concentration, flag = Estimate(None), f"the curve has this y at {len(roots)} values of x"
    elif not roots:
        ends = queries.curve.predict(np.array([queries.x_min, queries.x_max]))
        side = "above" if abs(mean - ends[1]) < abs(mean - ends[0]) else "below"
        concentration, flag = Estimate(None), f"{side} the range; the curve never reaches it"
    else:
        concentration = _scale_estimate(roots[0], dilution)
        flag = _flag_concentration(queries, roots[0].value or 0.0, lod, loq)
    return Sample(name, dilution, len(y), mean, _compute_cv(y), concentration, flag)


def _flag_concentration(
    queries: CurveQueries, x: float, lod: float | None, loq: float | None
) -> str:
    """A blank is no standard, so the range starts at the lowest x above 0."""
    standards = queries.data.x
    lowest = standards[standards > 0].min(initial=np.inf) if queries.x_min == 0 else queries.x_min
    flags = ["above the range"] * (x > queries.x_max) + ["below the range"] * bool(x < lowest)
    limits = (name for name, limit in (("LOD", lod), ("LOQ", loq)) if limit and x < limit)
    return "; ".join([*flags, *[f"below the {name}" for name in limits][:1]])


def _scale_estimate(estimate: CurveEstimate, factor: float) -> Estimate:
    value, error, lower, upper = (
        number and number * factor
        for number in (estimate.value, estimate.error, *(estimate.interval or (None, None)))
    )
    return Estimate(value, error, estimate.interval and (lower, upper), estimate.reason)


def _compute_cv(y: Floats) -> float | None:
    return float(y.std(ddof=1) / abs(y.mean())) if len(y) > 1 and y.mean() else None


def _list_standards(queries: CurveQueries) -> list[Standard]:
    data, standards = queries.data, []
    levels = np.unique(data.x).tolist()
    for x in levels if len(levels) <= MAX_STANDARDS else ():
        y = data.y[data.x == x]
        roots = queries.find_roots(float(y.mean()))
        calculated = float(roots[np.argmin(abs(roots - x))]) if len(roots) else None
        recovery = calculated / x if x and calculated is not None else None
        standards.append(Standard(x, len(y), float(y.mean()), _compute_cv(y), calculated, recovery))
    return standards


def _find_limit(queries: CurveQueries, factor: float) -> Estimate:
    """Return the least x > 0 at which the curve has moved by `factor` standard deviations."""
    if queries.x_min < 0:
        return Estimate(None, reason="x takes negative values, so it is no concentration.")
    band = queries.band_calculator.compute_band(np.array([0.0, queries.x_min, queries.x_max]))
    prediction, confidence = (np.ptp(each[:, 1]) / 2 for each in (band.prediction, band.confidence))
    if not (np.isfinite(band.y[0]) and prediction > confidence):
        return Estimate(None, reason="The curve or its scatter is undefined at x = 0.")
    sd = np.sqrt(prediction**2 - confidence**2) / queries.band_calculator.critical_value
    roots = queries.find_roots(float(band.y[0] + np.sign(band.y[2] - band.y[0]) * factor * sd))
    if not (roots > 0).any():
        return Estimate(None, reason="The curve does not rise that far above the noise.")
    return Estimate(float(roots[roots > 0][0]))
