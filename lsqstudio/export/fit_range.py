"""The fit range in plots and in text."""

import numpy as np

from lsqstudio.formatting import format_exact
from lsqstudio.typing import Floats

XRange = tuple[float | None, float | None]


def split_at_fit_range(x: Floats, x_range: XRange) -> list[Floats]:
    """Split increasing `x` into the part inside the range, and then any parts outside it.

    Adjacent parts share the limit, so that a curve drawn through them has no gap.
    """
    low = -np.inf if x_range[0] is None else x_range[0]
    high = np.inf if x_range[1] is None else x_range[1]
    x = np.union1d(x, [limit for limit in (low, high) if x[0] < limit < x[-1]])
    outside = (part for part in (x[x <= low], x[x >= high]) if len(part) > 1)
    return [x[(low <= x) & (x <= high)], *outside]


def format_fit_range(x_range: XRange) -> str:
    """Return "30 ≤ x ≤ 63" or "x ≥ 30", or "" if both ends are open."""
    low, high = (None if limit is None or np.isinf(limit) else limit for limit in x_range)
    if high is None:
        return "" if low is None else f"x ≥ {format_exact(low)}"
    return ("" if low is None else f"{format_exact(low)} ≤ ") + f"x ≤ {format_exact(high)}"
