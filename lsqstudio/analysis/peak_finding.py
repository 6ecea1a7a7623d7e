"""Selects the number of peaks by stepwise regression on the Bayesian information criterion.

Forward steps add a peak where a matched filter finds one in the residuals, or split an existing
peak. Backward steps then remove those that the others have made unnecessary.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.solver import FitOptions, Solution, solve
from lsqstudio.solver.models.peak_edits import PEAK_PROPERTIES, PeakSum
from lsqstudio.solver.models.peak_geometry import PeakGeometry
from lsqstudio.typing import Floats

MAX_PEAKS = 40
_MAX_ROWS = 4000
"""Larger data are subsampled for the selection."""
_MIN_ROWS = 12
_BIC_PER_PEAK = 6.0
"""Beyond BIC's own penalty, each peak needs strong evidence on the scale of Kass and Raftery."""
_MAX_STALLED_STEPS = 2
_MAX_REMOVAL_TRIALS = 2
_MIN_SKEWNESS = 0.8
"""Residuals from the baseline with a skewness beyond this show whether the peaks are dips."""
_FWHM_PER_SIGMA = 2.355
_MIXED_SHAPE, _PURE_SHAPES = "pseudo_voigt", ("gaussian", "lorentzian")
_MAX_RECOUNT_DEFICIT = 50.0
"""A pure shape whose BIC is this far above the mixed one's is not tried with other counts."""
_UNPLACED = PeakGeometry(0.0, 0.0, 0.0, 0.0)


class _Candidate(NamedTuple):
    peaks: PeakSum
    """With the fitted values as its start."""
    solution: Solution
    geometries: list[PeakGeometry]
    score: float
    is_plausible: bool


def find_peaks(solution: Solution, options: FitOptions) -> FitOptions:
    """Return `options` with the best number of peaks, and start values, numbered left to right.

    `solution` is the fit of `options`. Its last peak gives the shape, and its other terms the
    baseline. Without a peak, BIC selects the shape too. Options that name the old peaks are
    dropped, except a common width or shape.
    """
    data = solution.problem.data
    if data.predictor_count > 1:
        raise FitError(f"Finding peaks needs one predictor, not {data.predictor_count}.")
    if len(np.unique(data.x)) < _MIN_ROWS:
        raise FitError(f"Finding peaks needs at least {_MIN_ROWS} distinct x values.")
    original = PeakSum.from_solution(solution, options)
    # Add a new peak of the same shape, and remove the old ones with the options that name them.
    single = _remove_peaks(original.add_peak(_UNPLACED), range(len(original)))
    with np.errstate(all="ignore"):
        if len(original):
            best = _StepwiseSelection(solution, single.options).run()
        else:
            best = _StepwiseSelection(
                solution, single.with_shape(_MIXED_SHAPE).options
            ).run_with_shapes()
    if best is None:
        noun = f"{single.shapes[0].name} peak" if len(original) else "peak"
        raise FitError(
            f"No {noun} stands out from the noise. "
            "Try another baseline or fit range, or add a peak yourself."
        )
    result = single.with_shape(best.peaks.shapes[0].name)
    for _ in range(len(best.peaks) - 1):
        result = result.add_peak(_UNPLACED)
    order = np.argsort([geometry.position for geometry in best.geometries]).tolist()
    result = PeakSum(result.options.replace_fields(start=best.peaks.reorder_start(order)))
    for peak_property in filter(original.is_tied, PEAK_PROPERTIES):
        result = result.with_tie(peak_property, True)
    return result.options


class _StepwiseSelection:
    """`options` have the baseline, and one peak that gives the shape."""

    def __init__(self, solution: Solution, options: FitOptions) -> None:
        data = replace(solution.problem.data.subsample(_MAX_ROWS), sigma_x=None)
        self._data = data = data.take_rows(np.argsort(data.x, kind="stable"))
        self._single = PeakSum(
            FitOptions(options.model, fix=options.fix, bounds=options.bounds, refine=True)
        )
        baseline_text = self._single.remove_peak(0).options.model
        baseline = solve(data, FitOptions(baseline_text))
        self._baseline_residuals, self._baseline_score = (
            baseline.residuals,
            self._score(baseline, 0),
        )
        self._sign = 1.0

    def run(self) -> _Candidate | None:
        # Imported lazily: it loads the search package, which a polynomial does not need.
        from lsqstudio.solver.search.population import is_white_noise

        residuals = self._baseline_residuals - self._baseline_residuals.mean()
        skewness = np.mean(residuals**3) / residuals.std() ** 3
        signs = [float(np.sign(skewness))] if abs(skewness) > _MIN_SKEWNESS else [1.0, -1.0]
        starts = [(first, sign) for sign in signs if (first := self._fit_first_peak(sign))]
        candidates, max_count = [], MAX_PEAKS
        for first, sign in sorted(starts, key=lambda start: _rank(start[0])):
            self._sign = sign
            if candidate := self._adjust_count(first, max_count):
                candidates.append(candidate)
                # Against a fit that leaves only noise, the other sign needs fewer peaks to win.
                if is_white_noise(candidate.solution.residuals):
                    max_count = len(candidate.peaks) - 1
        return min(candidates, key=_rank, default=None)

    def run_with_shapes(self) -> _Candidate | None:
        """Count peaks of a mixed shape, as a wrong pure one needs several for each, then purify."""
        if (mixed := self.run()) is None:
            return None
        self._sign = float(np.sign(mixed.geometries[0].height))
        refits = (self._fit(mixed.peaks.with_shape(shape)) for shape in _PURE_SHAPES)
        pure = min(filter(None, refits), key=_rank, default=None)
        if pure is None or pure.score > mixed.score + _MAX_RECOUNT_DEFICIT:
            return mixed
        if _rank(pure) < _rank(mixed):
            return pure
        return min(filter(None, (self._adjust_count(pure), mixed)), key=_rank)

    def _fit_first_peak(self, sign: float) -> _Candidate | None:
        self._sign = sign
        geometry = next(self._iter_residual_peaks(self._baseline_residuals), None)
        return self._fit(self._single.set_peak_start(0, geometry)) if geometry else None

    def _adjust_count(
        self, current: _Candidate | None, max_count: int = MAX_PEAKS
    ) -> _Candidate | None:
        """Return the best sum of peaks of the current sign, if it beats the baseline."""
        best, stalled_steps = current, 0
        while current and best and len(current.peaks) < max_count:
            checkpoint(len(current.peaks) / (len(current.peaks) + 3))
            if (current := self._add_peak(current)) is None:
                break
            current = self._remove_implausible_peaks(current)
            if _rank(current) < _rank(best):
                best, stalled_steps = current, 0
            elif (stalled_steps := stalled_steps + 1) >= _MAX_STALLED_STEPS:
                break
        if best is None:
            return None
        best = self._remove_redundant_peaks(best)
        return best if best.is_plausible and best.score < self._baseline_score else None

    def _add_peak(self, current: _Candidate) -> _Candidate | None:
        """Return the first extension that improves the score, or else the best one."""
        candidates = []
        for peaks in self._iter_extensions(current):
            if candidate := self._fit(peaks):
                if candidate.is_plausible and candidate.score < current.score:
                    return candidate
                candidates.append(candidate)
        return min(candidates, key=_rank, default=None)

    def _iter_extensions(self, current: _Candidate) -> Iterator[PeakSum]:
        features = self._iter_residual_peaks(current.solution.residuals)
        if (strongest := next(features, None)) is None:
            return
        yield current.peaks.add_peak(strongest)
        distances = [abs(g.position - strongest.position) / g.fwhm for g in current.geometries]
        index = int(np.nan_to_num(distances, nan=np.inf).argmin())
        parent = current.geometries[index]
        left, right = (
            PeakGeometry.from_width(
                parent.position + side * parent.fwhm / 4, 0.7 * parent.height, 0.7 * parent.fwhm
            )
            for side in (-1, 1)
        )
        yield current.peaks.set_peak_start(index, left).add_peak(right)
        if second := next(features, None):
            yield current.peaks.add_peak(second)

    def _remove_implausible_peaks(self, current: _Candidate) -> _Candidate:
        """A peak that had imitated several can turn negative or vanish once they are all fitted."""
        indices = [i for i, each in enumerate(current.geometries) if not self._is_plausible(each)]
        if not indices or len(indices) == len(current.peaks):
            return current
        return self._fit(_remove_peaks(current.peaks, indices)) or current

    def _remove_redundant_peaks(self, current: _Candidate) -> _Candidate:
        while len(current.peaks) > 1:
            strengths = [each.height**2 * each.fwhm for each in current.geometries]
            weakest = np.argsort(np.nan_to_num(strengths))[:_MAX_REMOVAL_TRIALS].tolist()
            fits = (self._fit(current.peaks.remove_peak(index)) for index in weakest)
            best = min(filter(None, fits), key=_rank, default=current)
            if _rank(best) >= _rank(current):
                break
            current = best
        return current

    def _iter_residual_peaks(self, residuals: Floats) -> Iterator[PeakGeometry]:
        """Yield separate peaks by decreasing gain, from Gaussian filters over the sorted rows."""
        x, weight, row_count = self._data.x, self._data.effective_weight, len(self._data)
        # A running median keeps a single wild row from passing as a peak.
        padded = np.pad(self._sign * residuals, 1, mode="edge")
        signal = np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0)
        sigmas = np.geomspace(1, row_count / 8, int(2 * np.log2(row_count)))
        sums, norms = np.zeros((2, len(sigmas), row_count))
        for index, sigma in enumerate(sigmas):
            kernel = np.exp(-0.5 * (np.arange(-int(3 * sigma), int(3 * sigma) + 1) / sigma) ** 2)
            sums[index] = np.convolve(weight * signal, kernel, "same")
            norms[index] = np.convolve(weight, kernel**2, "same")
        gains, rows = sums / np.sqrt(norms), np.arange(row_count)
        while gains.max() > 0:
            index, row = divmod(int(gains.argmax()), row_count)
            half_width = _FWHM_PER_SIGMA * sigmas[index] / 2
            left, right = np.interp([row - half_width, row + half_width], rows, x)
            height = self._sign * sums[index, row] / norms[index, row]
            yield PeakGeometry.from_width(float(x[row]), float(height), float(right - left))
            gains[:, np.abs(rows - row) <= 2 * half_width] = 0.0

    def _fit(self, peaks: PeakSum) -> _Candidate | None:
        checkpoint()
        try:
            solution = solve(self._data, peaks.options)
        except FitError:
            return None
        if 2 * len(solution.curve.names) > len(self._data):
            return None
        peaks = PeakSum.from_solution(solution, peaks.options)
        geometries = [peaks.measure_peak(index) for index in range(len(peaks))]
        is_plausible = all(map(self._is_plausible, geometries))
        return _Candidate(
            peaks, solution, geometries, self._score(solution, len(peaks)), is_plausible
        )

    def _is_plausible(self, geometry: PeakGeometry) -> bool:
        """Whether a peak has the common sign, lies in the data, and covers more than one row."""
        x = self._data.x
        if not (self._sign * geometry.height > 0 and x[0] <= geometry.position <= x[-1]):
            return False
        row_count = np.count_nonzero(np.abs(x - geometry.position) <= geometry.fwhm)
        return bool(np.isnan(geometry.fwhm) or (row_count > 2 and geometry.fwhm < np.ptp(x)))

    def _score(self, solution: Solution, peak_count: int) -> float:
        """Return BIC with a free noise scale. The floor on the residuals makes exact fits tie."""
        data, parameter_count = self._data, len(solution.curve.names)
        floor = data.effective_weight.sum() * (1e-6 * np.ptp(data.y)) ** 2 + 1e-300
        deviance = len(data) * np.log(max(solution.rss, floor))
        return float(deviance + parameter_count * np.log(len(data)) + _BIC_PER_PEAK * peak_count)


def _rank(candidate: _Candidate) -> tuple[bool, float]:
    return not candidate.is_plausible, candidate.score


def _remove_peaks(peaks: PeakSum, indices: Sequence[int]) -> PeakSum:
    for index in sorted(indices, reverse=True):
        peaks = peaks.remove_peak(index)
    return peaks
