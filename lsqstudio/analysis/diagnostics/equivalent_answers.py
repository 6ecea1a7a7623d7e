"""Reports other parameter values that give exactly the fitted curve."""

from collections.abc import Iterator, Sequence

import numpy as np

from lsqstudio.analysis.diagnostics.finding import Finding, Remedy
from lsqstudio.formatting import format_display_number, format_list
from lsqstudio.solver import Solution
from lsqstudio.solver.problem import Curve

_MAX_LISTED_VALUES = 6
_MAX_COMPARED_SERIES = 4
_RTOL = 1e-3


def check_equivalent_answers(
    solution: Solution, global_solutions: Sequence[Solution] = ()
) -> Iterator[Finding]:
    """In a global fit, other shared values must also suit the rest of `global_solutions`."""
    curves = [
        curve
        for curve in solution.equivalent_curves
        if _suits_all_series(curve, solution, global_solutions[:_MAX_COMPARED_SERIES])
    ]
    if not curves:
        return
    is_single = len(curves) == 1
    subject = "Another answer gives" if is_single else f"{len(curves)} other answers give"
    detail = (
        f"{'It' if is_single else 'One'} has {_describe_differences(solution, curves[0])}. "
        "The data can't choose between them: fix or bound a value that you know."
    )
    remedies = tuple(
        Remedy(
            "Show the other answer" if is_single else f"Show answer {number}",
            {"start": curve.params, "refine": True},
        )
        for number, curve in enumerate(curves[:3], start=2)
    )
    # The user's start selects one answer, and so does the convention of a library model.
    is_selected = solution.problem.options.refine or any(t.model for t in solution.curve.terms)
    yield Finding(
        "not_unique", f"{subject} the same curve.", detail, remedies, serious=not is_selected
    )


def _suits_all_series(curve: Curve, solution: Solution, others: Sequence[Solution]) -> bool:
    def has_same_shared_values(other: Curve) -> bool:
        pairs = ((curve.params[name], other.params[name]) for name in solution.shared)
        return all(np.isclose(*pair, rtol=_RTOL, atol=0) for pair in pairs)

    return has_same_shared_values(solution.curve) or all(
        any(map(has_same_shared_values, other.equivalent_curves)) for other in others
    )


def _describe_differences(solution: Solution, other: Curve) -> str:
    own_values, other_values = (
        curve.params | solution.parameter_map.compute_derived(curve.values)
        for curve in (solution.curve, other)
    )
    differences = [
        f"{name} = {format_display_number(float(value), 3)}"
        for name, value in other_values.items()
        if np.isfinite(value) and not np.isclose(value, own_values[name], rtol=_RTOL, atol=0)
    ]
    return format_list(differences[:_MAX_LISTED_VALUES])
