"""Noise variances of the groups in one fit: the series of a global fit, or several responses.

One variance is pooled over all groups, unless Bartlett's test rejects that at 1%.
"""

from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import compute_chi2_p_value
from lsqstudio.analysis.diagnostics.finding import Finding, Remedy
from lsqstudio.typing import Floats

BARTLETT_SIGNIFICANCE_LEVEL = 0.01
MIN_GROUP_DOF = 1.0
"""A group with fewer residual degrees of freedom is not tested, and keeps the pooled variance."""


class GroupVariances(NamedTuple):
    """The variance of each group and the degrees of freedom of that estimate."""

    variances: Floats
    dofs: Floats
    is_pooled: bool


def run_bartlett_test(sums_of_squares: Floats, dofs: Floats) -> float:
    """Return the p-value of equal variances. It is 1 if fewer than two groups can be tested."""
    is_tested = dofs >= MIN_GROUP_DOF
    sums, dofs = sums_of_squares[is_tested], dofs[is_tested]
    if len(dofs) < 2 or not sums.sum() > 0:
        return 1.0
    ratios = sums / dofs / (sums.sum() / dofs.sum())
    statistic = -float(dofs @ np.log(np.maximum(ratios, np.finfo(float).tiny)))
    correction = 1 + ((1 / dofs).sum() - 1 / dofs.sum()) / (3 * (len(dofs) - 1))
    return compute_chi2_p_value(max(statistic, 0.0) / correction, len(dofs) - 1)


def estimate_group_variances(
    sums_of_squares: Floats, dofs: Floats, is_pooled: bool | None = None
) -> GroupVariances:
    """Estimate the variances. `is_pooled` overrides Bartlett's test.

    `dofs` are the groups' row counts less their total leverage, and must have a positive sum.
    """
    if is_pooled is None:
        is_pooled = run_bartlett_test(sums_of_squares, dofs) >= BARTLETT_SIGNIFICANCE_LEVEL
    is_own = (dofs >= MIN_GROUP_DOF) & (not is_pooled)
    own_dofs = np.where(is_own, dofs, dofs.sum())
    own_sums = np.where(is_own, sums_of_squares, sums_of_squares.sum())
    return GroupVariances(own_sums / own_dofs, own_dofs, is_pooled)


def compute_satterthwaite_dof(contributions: Floats, dofs: Floats) -> Floats:
    """Return the degrees of freedom of sums of variances, with the groups on the last axis."""
    with np.errstate(all="ignore"):
        fractions = contributions / contributions.sum(axis=-1, keepdims=True)
        return np.nan_to_num(1 / (fractions**2 / dofs).sum(axis=-1), nan=dofs.sum())


def report_unequal_variances(variances: Floats, noun: str) -> Finding:
    """Report that Bartlett's test rejected pooling. `noun` is "series" or "responses"."""
    ratio = np.sqrt(variances.max() / max(variances.min(), np.finfo(float).tiny))
    factor = f"{ratio:.2g} times" if ratio < 99 else "over 100 times"
    detail = (
        f"The widest scatter is {factor} the narrowest, so each has its own variance in the "
        "errors. Weighting by it gives a more precise fit."
    )
    remedy = Remedy("Weight by each variance", {"variance_weights": True})
    headline = f"The {noun} differ in their scatter."
    return Finding("unequal_variances", headline, detail, (remedy,), serious=False)
