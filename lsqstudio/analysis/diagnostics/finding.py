"""The values that diagnostic checks return."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from lsqstudio.typing import Indices


@dataclass(frozen=True)
class Remedy:
    """A change to a fit that addresses a finding.

    Attributes
    ----------
    label : str
        The text to display.
    settings : dict of str to object
        Keyword arguments of `fit` to change. May be empty.
    sigma : str or None
        A formula to pass as `sigma`.
    excludes_rows : bool
        Whether to exclude the finding's `rows`.
    analysis : {"suggest", "bootstrap"} or None
        The method of `Fit` to run.
    """

    label: str
    settings: dict[str, Any] = field(default_factory=dict)
    sigma: str | None = None
    excludes_rows: bool = False
    analysis: Literal["suggest", "bootstrap"] | None = None


@dataclass(frozen=True, eq=False)
class Finding:
    """A problem with a fit, or a remark on it. `str(finding)` is its full text.

    Attributes
    ----------
    kind : str
        One of "not_converged", "worse_than_flat", "undetermined", "on_bound", "not_unique",
        "overfit", "pattern", "scatter", "outliers", "influence", "error_bars", "errors", "pole",
        "loss", "bias", "dispersion", "separation", "missed_series", "unequal_variances" and
        "x_scale".
    headline : str
        A one-sentence summary.
    detail : str
        The explanation.
    remedies : tuple of Remedy
        Possible changes, the preferred one first.
    rows : ndarray of int, shape (m,)
        The rows concerned, as indices into the input arrays. May be empty.
    serious : bool
        False for a remark that indicates no fault.
    """

    kind: str
    headline: str
    detail: str
    remedies: tuple[Remedy, ...] = ()
    rows: Indices = field(default_factory=lambda: np.zeros(0, dtype=np.intp))
    serious: bool = True

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}"


SUGGEST_MODEL_REMEDY = Remedy("Suggest a model", analysis="suggest")
