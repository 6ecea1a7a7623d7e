"""Profile-likelihood intervals: fix a function of the parameters, and minimize again.

A limit is the value at which the minimized objective has risen by a threshold. All limits are
first sought together from the quadratic model (`direct`). Any that this does not find is located
by stepping outward and refitting (`stepping`). A sum of many terms is first split into clusters of
overlapping terms (`clusters`).
"""

from lsqstudio.analysis.profile.intervals import find_profile_intervals
from lsqstudio.analysis.profile.problem import Linearization, ProfileProblem, Quantity
from lsqstudio.analysis.profile.single_fit import SolutionProfiler

__all__ = [
    "Linearization",
    "ProfileProblem",
    "Quantity",
    "SolutionProfiler",
    "find_profile_intervals",
]
