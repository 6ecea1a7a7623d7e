"""Random frequencies for the periodic terms of a formula, from the peaks of periodograms."""

from collections.abc import Sequence

import numpy as np

from lsqstudio.formula import Node
from lsqstudio.solver.linalg import solve_batched_gram
from lsqstudio.solver.search.candidate_builder import CandidateBuilder
from lsqstudio.solver.search.periodogram import (
    SpectralPeaks,
    find_spectral_peaks,
    find_wave_vectors,
)
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats

_CHIRP_WINDOW_COUNT = 12
_MAX_WAVE_VECTOR_DIMENSIONS = 4
_HARMONIC_NUMBERS = np.array([1, 1, 1, 1, 1, 2, 2, 3, 4])
"""The strongest peak may be a harmonic, as in sin(x)^2 or a Fourier series."""


class FrequencySampler:
    """Draws frequencies from the periodograms of y and of the current residuals."""

    def __init__(self, sample: SearchSample, responses: Sequence[Floats] = ()) -> None:
        """`sample` is sorted by x. Any `responses` at its rows replace its y."""
        self._sample = sample
        self._signals = [sample.apply_weights(y - y.mean()) for y in responses or [sample.y]]
        self._peaks_by_term: dict[Node, SpectralPeaks] = {}
        self._peaks_by_fingerprint: dict[bytes, SpectralPeaks] = {}

    def set_residuals(self, residuals: Floats | None) -> None:
        self._signals[1:] = [] if residuals is None else [np.nan_to_num(residuals)]
        self._peaks_by_term.clear()

    def sample_factors(
        self, terms: list[Node], curves: Floats, builder: CandidateBuilder, is_chirp: bool
    ) -> Floats:
        """Return a factor for each term of an angle. `curves` is (candidates, terms, rows)."""
        ranges = np.ptp(curves, axis=2)
        factors = builder.rng.normal(size=ranges.shape) / ranges
        factors[:, 0] = 2 * np.pi * self._sample_cycles(terms[0], builder) / ranges[:, 0]
        if len(self._sample.x) > 1 and 1 < len(terms) <= _MAX_WAVE_VECTOR_DIMENSIONS:
            return 2 * np.pi * self._sample_wave_vectors(terms, builder) / ranges
        if is_chirp and len(self._sample) >= 4 * _CHIRP_WINDOW_COUNT:
            fitted = self._fit_local_frequencies(curves, builder)
            return np.where(
                builder.sample_mask(0.6)[:, None] & np.isfinite(fitted), fitted, factors
            )
        return factors

    def _sample_cycles(self, term: Node, builder: CandidateBuilder) -> Floats:
        """Draw the number of cycles over the whole range of `term`."""
        if term not in self._peaks_by_term:
            coordinate = self._evaluate_coordinate(term, builder)
            spectra = [self._get_peaks(coordinate, signal) for signal in self._signals]
            cycles, weights = map(np.concatenate, zip(*spectra, strict=True))
            self._peaks_by_term[term] = SpectralPeaks(cycles, weights / weights.sum())
        cycles, weights = self._peaks_by_term[term]
        rng, count = builder.rng, builder.count
        draws = rng.choice(cycles, count, p=weights) / rng.choice(_HARMONIC_NUMBERS, count)
        if len(builder.formula.structure.periodic_arguments) > 1:
            # A product of sinusoids shows only the sum and the difference of their frequencies.
            # All terms draw the same pair of peaks, with alternating signs.
            common_rng = np.random.default_rng(builder.seed)
            first, second = common_rng.choice(
                cycles, (2, count), p=weights**2 / (weights @ weights)
            )
            parity = list(self._peaks_by_term).index(term) + common_rng.integers(2, size=count)
            beats = (first + (-1) ** parity * second) / common_rng.choice([1, 2, 2], count)
            draws = np.where(common_rng.random(count) < 0.3, beats, draws)
        draws += rng.normal(0, 0.1, count)
        log_uniform = 0.1 * (5 * len(builder.sample)) ** rng.random(count)
        return np.where(builder.sample_mask(0.75), np.abs(draws), log_uniform)

    def _evaluate_coordinate(self, term: Node, builder: CandidateBuilder) -> Floats:
        return builder.formula.evaluate_node(term, builder.values[0], self._sample.x)

    def _get_peaks(self, coordinate: Floats, signal: Floats) -> SpectralPeaks:
        """Cached by a few normalized rows, as later rounds mostly need the same periodograms."""
        rows = np.linspace(0, len(signal) - 1, 16).astype(np.intp)
        fractions = (coordinate[rows] - coordinate[0]) / (coordinate[-1] - coordinate[0])
        levels = signal[rows] / np.abs(signal).max()
        fingerprint = np.append(fractions.round(9), levels.round(4)).tobytes()
        if fingerprint not in self._peaks_by_fingerprint:
            self._peaks_by_fingerprint[fingerprint] = find_spectral_peaks(coordinate, signal)
        return self._peaks_by_fingerprint[fingerprint]

    def _sample_wave_vectors(self, terms: list[Node], builder: CandidateBuilder) -> Floats:
        """Draw the cycles along each term of a plane wave, which no single predictor shows."""
        coordinates = np.transpose([self._evaluate_coordinate(term, builder) for term in terms])
        peaks = np.vstack([find_wave_vectors(coordinates, signal) for signal in self._signals])
        rng, count = builder.rng, builder.count
        draws = rng.choice(peaks, count) / rng.choice(_HARMONIC_NUMBERS, (count, 1))
        return draws + rng.normal(0, 0.1, draws.shape)

    def _fit_local_frequencies(self, curves: Floats, builder: CandidateBuilder) -> Floats:
        """Regress the phase advance in overlapping windows on the terms, with random weights."""
        x, y, row_count = self._sample.abscissa, self._signals[0], len(self._sample)
        first_rows = np.linspace(0, row_count * 3 // 4 - 1, _CHIRP_WINDOW_COUNT).astype(np.intp)
        last_rows = first_rows + row_count // 4
        windows = map(slice, first_rows, last_rows + 1)
        cycles = np.array([find_spectral_peaks(x[rows], y[rows]).cycles[0] for rows in windows])
        edges = np.searchsorted(builder.sample.abscissa, [x[first_rows], x[last_rows]])
        edges = edges.clip(0, len(builder.sample) - 1)
        advances = curves[:, :, edges[1]] - curves[:, :, edges[0]]
        scales = np.abs(advances).max(axis=2, keepdims=True)
        advances = np.nan_to_num(advances / scales)
        weighted = advances * builder.rng.random((builder.count, 1, _CHIRP_WINDOW_COUNT)) ** 6
        jitter = builder.rng.normal(0, 0.5, (builder.count, _CHIRP_WINDOW_COUNT))
        rhs = (weighted @ (2 * np.pi * cycles + jitter)[..., None])[..., 0]
        coefficients = solve_batched_gram(weighted @ advances.mT, rhs, 1e-12, np.ones(rhs.shape))
        return coefficients / scales[..., 0]
