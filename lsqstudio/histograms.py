"""The Python interface for fitting the distribution of raw values: `fit_histogram`."""

from typing import Any

from numpy.typing import ArrayLike

from lsqstudio.analysis.arguments import as_integer
from lsqstudio.api import Fit, build_fit_options
from lsqstudio.document.histograms import DEFAULT_LOSS, DEFAULT_MODEL, build_histogram_series
from lsqstudio.solver.data import as_float_array


def fit_histogram(
    values: ArrayLike, model: str = DEFAULT_MODEL, bins: int | None = None, **options: Any
) -> Fit:
    """Count values in equal bins, and fit the counts under the Poisson loss.

    Parameters
    ----------
    values : array_like
        The raw values, in any shape. NaN and infinite ones are left out.
    model : str, default "gaussian"
        The expected count in a bin, as a function of its center. See `fit`.
    bins : int, optional
        The number of bins, from 2 to 100,000. By default it is chosen from the data. Rounded
        values may get fewer, so that the width is a multiple of their resolution.
    **options
        The keywords of `fit` that do not describe rows, such as `fix` and `x_range`.

    Returns
    -------
    Fit
        Its ``data.x`` are the centers of the bins, and ``data.y`` their counts.

    Raises
    ------
    FitError
        If there are fewer than two different values, or an option is invalid.

    Examples
    --------
    >>> import numpy as np
    >>> import lsqstudio
    >>> values = np.random.default_rng(0).normal(5, 2, 4000)
    >>> result = lsqstudio.fit_histogram(values, bins=40)
    >>> round(result.params["center"]), round(result.params["sigma"])
    (5, 2)
    """
    bin_count = None if bins is None else as_integer(bins, "bins")
    series = build_histogram_series("x", as_float_array(values, "values").ravel(), bin_count)
    keywords = {"model": model, "loss": DEFAULT_LOSS} | options
    return Fit.from_data(series.data, build_fit_options(**keywords))
