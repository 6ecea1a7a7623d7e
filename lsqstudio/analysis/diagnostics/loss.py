"""Checks that the loss does on these data what it is chosen for."""

from collections.abc import Iterator

import numpy as np

from lsqstudio.analysis.diagnostics.finding import Finding, Remedy
from lsqstudio.solver import Solution
from lsqstudio.solver.sampling import subsample

_MAX_LINEAR_Y = 0.2
"""Below this, log(1 + y) is within 10% of y."""
_MIN_LINEAR_FRACTION = 0.25
"""The fraction of nonzero y that must be so small for a finding."""
_RELATIVE_LOSSES = {"msle": "(log(y) - log(f))^2", "mlae": "abs(log(y) - log(f))"}
"""For each loss in log(1 + y), its counterpart that does not depend on the unit of y."""


def check_loss(solution: Solution) -> Iterator[Finding]:
    loss, y = solution.problem.loss, solution.problem.data.y
    if (replacement := _RELATIVE_LOSSES.get(loss.name)) is None:
        return
    magnitudes = np.abs(subsample(y[y != 0]))
    fraction = float(np.mean(magnitudes < _MAX_LINEAR_Y)) if len(magnitudes) else 0.0
    if fraction < _MIN_LINEAR_FRACTION:
        return
    detail = (
        f"It compares log(1 + y), and {fraction:.0%} of y is far below 1, where that is an "
        "absolute error. Compare log(y), or express y in a smaller unit."
    )
    remedies = (Remedy("Compare log(y)", {"loss": replacement}),) if y.min() > 0 else ()
    yield Finding("loss", f"{loss.title} is not a relative loss on these data.", detail, remedies)
