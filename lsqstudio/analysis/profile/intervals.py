"""The entry point of the profile routine."""

from collections.abc import Sequence

import numpy as np

from lsqstudio.analysis.profile.direct import LimitRequest, find_limits_directly
from lsqstudio.analysis.profile.problem import ProfileProblem, Quantity
from lsqstudio.analysis.profile.stepping import OneSidedProfile
from lsqstudio.analysis.uncertainty import Interval
from lsqstudio.progress import checkpoint
from lsqstudio.solver.linalg import compute_column_norms


def find_profile_intervals(
    problem: ProfileProblem, quantities: Sequence[Quantity]
) -> list[Interval]:
    """Find the profile-likelihood interval of each quantity.

    Parameters
    ----------
    problem : ProfileProblem
        The objective and its minimum.
    quantities : sequence of Quantity
        The functions of its coordinates. Each needs a `half_width` or a `threshold`.

    Returns
    -------
    list of (float or None, float or None)
        A limit is the quantity's bound, or None, where the objective stays below the threshold.
    """
    if not quantities:
        return []
    limits: list[float | None] = []
    with np.errstate(all="ignore"):
        completed = [_complete_quantity(problem, quantity) for quantity in quantities]
        requests = [LimitRequest(quantity, side) for quantity in completed for side in (-1, 1)]
        direct_limits = find_limits_directly(problem, requests).tolist()
        for request, limit in zip(requests, direct_limits, strict=True):
            checkpoint(len(limits) / len(requests))
            is_found = np.isfinite(limit)
            limits.append(limit if is_found else OneSidedProfile(problem, *request).find_limit())
    return list(zip(limits[::2], limits[1::2], strict=True))


def _complete_quantity(problem: ProfileProblem, quantity: Quantity) -> Quantity:
    """Fill in the threshold and the direction from the quadratic model."""
    basis = problem.whitening_basis
    slope = quantity.evaluate_at(problem.optimum)[1] @ basis
    unit_error = float(compute_column_norms(slope))
    if quantity.threshold is None:
        assert quantity.half_width is not None
        quantity = quantity._replace(threshold=(quantity.half_width / unit_error) ** 2 / 2)
    if quantity.direction is None:
        quantity = quantity._replace(direction=basis @ (slope / unit_error) / unit_error)
    return quantity
