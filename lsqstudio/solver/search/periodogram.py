"""Periodograms of unevenly spaced rows by gridding and FFT, and the analytic signal's phase."""

from typing import NamedTuple

import numpy as np

from lsqstudio.solver.search.subsampling import compute_moving_average
from lsqstudio.typing import Floats

_OVERSAMPLING = 4
"""Frequency bins per cycle, so that a peak lies within the basin of the true frequency."""
_DETECTABLE_POWER = 40
"""The ratio of a peak's power to the noise's at which no chance peak can exceed it."""
_MAX_PEAKS = 12
_MULTIVARIATE_GRID_CELLS = 2**16


class SpectralPeaks(NamedTuple):
    cycles: Floats
    """Frequencies in cycles over the range of the coordinate, the strongest first."""
    weights: Floats
    """The amplitudes, normalized to sum to 1."""


def find_spectral_peaks(coordinate: Floats, signal: Floats) -> SpectralPeaks:
    spectrum = _compute_amplitude_spectrum(coordinate, signal, _OVERSAMPLING)
    is_peak = (spectrum[1:-1] > spectrum[:-2]) & (spectrum[1:-1] >= spectrum[2:])
    peaks = 1 + np.flatnonzero(is_peak)
    peaks = peaks[np.argsort(-spectrum[peaks])[:_MAX_PEAKS]]
    if not len(peaks):
        return SpectralPeaks(np.ones(1), np.ones(1))
    return SpectralPeaks(peaks / _OVERSAMPLING, spectrum[peaks] / spectrum[peaks].sum())


def find_wave_vectors(coordinates: Floats, signal: Floats) -> Floats:
    """Return the strongest peaks, each as cycles over the range of every coordinate column."""
    from scipy.ndimage import maximum_filter

    dimensions = coordinates.shape[1]
    cell_count = int(_MULTIVARIATE_GRID_CELLS ** (1 / dimensions))
    fractions = np.nan_to_num((coordinates - coordinates.min(axis=0)) / np.ptp(coordinates, axis=0))
    grid, _ = np.histogramdd(fractions, cell_count, [(0, 2)] * dimensions, weights=signal)
    spectrum = np.abs(np.fft.rfftn(grid))
    peaks = np.argwhere(spectrum >= maximum_filter(spectrum, 3, mode="nearest"))
    strongest = peaks[np.argsort(-spectrum[tuple(peaks.T)])[:_MAX_PEAKS]]
    return np.where(strongest > cell_count / 2, strongest - cell_count, strongest) / 2


def estimate_rows_to_detect_sinusoid(
    x: Floats, signal: Floats, min_reduction: float = 0.0
) -> int | None:
    """Return how many rows show the strongest sinusoid clearly, or None if there is only noise.

    A sinusoid that lowers the sum of squares by less than `min_reduction` counts as noise.
    """
    power = _compute_amplitude_spectrum(x, signal, 2) ** 2
    peak_power = power.max() / ((signal @ signal) or 1)
    # Noise power is exponentially distributed, so this is a false-alarm rate of about exp(-7).
    if not peak_power > np.log(len(power)) + 7 or 2 * power.max() / len(signal) < min_reduction:
        return None
    return int(_DETECTABLE_POWER * len(signal) / peak_power)


def compute_instantaneous_phase(x: Floats, signal: Floats) -> tuple[Floats, Floats]:
    """Return the unwrapped phase and the amplitude of `signal` at each of the sorted `x`."""
    fraction = (x - x[0]) / (np.ptp(x) or 1)
    cell_count = 1 << (2 * len(x)).bit_length()
    grid = np.interp(np.linspace(0, 1, cell_count), fraction, signal - signal.mean())
    spectrum = np.fft.rfft(grid, 2 * cell_count)[: len(x) + 1]
    # Noise outside the signal's band would make the phase slip by whole cycles.
    power = compute_moving_average(np.abs(spectrum) ** 2, 9)
    excess = np.cumsum(np.maximum(power - 5 * np.quantile(power, 0.25), 0))
    low, high = np.searchsorted(excess, excess[-1] * np.array([0.003, 0.997]))
    spectrum[: max(low - 2, 1)] = spectrum[high + 3 :] = 0
    analytic_signal = np.fft.ifft(spectrum, 2 * cell_count)[:cell_count]
    positions, cells = fraction * (cell_count - 1), np.arange(cell_count)
    phase = np.interp(positions, cells, np.unwrap(np.angle(analytic_signal)))
    return phase, np.interp(positions, cells, np.abs(analytic_signal))


def _compute_amplitude_spectrum(coordinate: Floats, signal: Floats, oversampling: int) -> Floats:
    """Detrend `signal`, move its rows to the nearest points of a fine grid, and transform it."""
    fraction = (coordinate - coordinate.min()) / np.ptp(coordinate)
    if not (np.isfinite(fraction).all() and np.ptp(signal) > 0):
        return np.zeros(1)
    max_cycles = _estimate_nyquist_cycles(fraction)
    cell_count = 1 << int(np.ceil(np.log2(4 * max_cycles)))
    centered = fraction - fraction.mean()
    signal = signal - signal.mean()
    signal = signal - centered * (centered @ signal) / (centered @ centered)
    grid = np.bincount(np.rint(fraction * cell_count).astype(np.intp), signal)
    spectrum = np.fft.rfft(grid, oversampling * cell_count)
    return np.abs(spectrum[: int(max_cycles * oversampling) + 2])


def _estimate_nyquist_cycles(fraction: Floats) -> float:
    """Uneven spacing resolves more than the mean Nyquist limit, which matters with few rows."""
    gaps = np.diff(np.unique(fraction))
    return float(np.clip(0.5 / np.quantile(gaps, 0.03), 1, max(len(gaps) / 2, 4000)))
