"""The position, height, width and area of each peak in a sum, with delta-method errors.

Where a shape has no closed form for them, the apex and half maxima are located numerically, and
their gradients follow from the implicit function theorem.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.uncertainty import UNDETERMINED_REASON, Estimate, Uncertainty
from lsqstudio.formula import Evaluator
from lsqstudio.solver import Curve
from lsqstudio.solver.models.formula_curve import ModelTerm, name_term_quantities
from lsqstudio.solver.models.library import NamedModel
from lsqstudio.solver.models.peak_geometry import measure_peak
from lsqstudio.typing import Floats

PEAK_QUANTITIES = {
    "position": "Position",
    "height": "Height",
    "fwhm": "FWHM",
    "area": "Area",
    "percent": "% of area",
}
"""The title of each estimate in a `Peak`, by its attribute."""


class Peak(NamedTuple):
    """One peak of a fitted sum. Its estimates have standard errors, but no intervals.

    Attributes
    ----------
    number : int
        Its number in the model, from 1.
    shape : str
        The name of its library model.
    position, height : Estimate
        The x of its maximum, and its value there above the baseline.
    fwhm : Estimate
        Its full width at half maximum.
    area : Estimate
        Its integral over all x.
    percent : Estimate
        Its area as a percentage of the total area of the peaks.
    """

    number: int
    shape: str
    position: Estimate
    height: Estimate
    fwhm: Estimate
    area: Estimate
    percent: Estimate

    @property
    def estimates(self) -> dict[str, Estimate]:
        """dict of str to Estimate: The five quantities, by attribute name."""
        return {name: getattr(self, name) for name in PEAK_QUANTITIES}


def estimate_peaks(uncertainty: Uncertainty) -> list[Peak]:
    """Return the peaks of the fitted curve, in the order of its terms."""
    curve, params = uncertainty.curve, uncertainty.curve.params
    if not (peaks := _list_peak_terms(curve)):
        return []
    # The last axis holds the value, and then the gradient with respect to the parameters.
    table = np.zeros((len(peaks), len(PEAK_QUANTITIES), 1 + len(params)))
    with np.errstate(all="ignore"):
        for rows, (term, model) in zip(table, peaks, strict=True):
            names = [term.get_parameter_name(name) for name in model.example_values]
            values = dict(zip(model.example_values, map(params.__getitem__, names), strict=True))
            columns = [0, *(1 + curve.names.index(name) for name in names)]
            rows[:4, columns] = _compute_quantities(model, values)
            rows[[1, 3]] *= term.sign
        table[:, 0, 0] += curve.center
        table[:, 4] = compute_percentages(table[:, 3])
        estimates = _attach_errors(uncertainty, table.reshape(-1, table.shape[2]))
    count = len(PEAK_QUANTITIES)
    return [
        Peak(index + 1, model.name, *estimates[count * index : count * (index + 1)])
        for index, (_, model) in enumerate(peaks)
    ]


def compute_percentages(areas: Floats) -> Floats:
    """Return each peak's percentage of the total, from `areas` of shape (..., peaks, 1 + p).

    The last axis holds a value and then its gradient.
    """
    total = areas.sum(axis=-2, keepdims=True)
    fractions = areas[..., :1] / total[..., :1]
    percentages = 100 * (areas - fractions * total) / total[..., :1]
    percentages[..., :1] = 100 * fractions
    return percentages


def list_area_names(curve: Curve) -> list[tuple[str, float]]:
    """Return the name of each peak's area, or "" without a closed form, and its term's sign."""
    terms = tuple(term for term in curve.terms if isinstance(term, ModelTerm))
    pairs = zip(terms, name_term_quantities(terms), strict=True)
    return [(names.get("area", ""), term.sign) for term, names in pairs if term.is_peak]


def list_unreported_quantities(curve: Curve) -> dict[str, tuple[int, str]]:
    """Return the peak index and attribute of each quantity that a shape's parameters may omit.

    The keys are names such as `percent_1`.
    """
    peaks, quantities = _list_peak_terms(curve), {}
    for index, (_, model) in enumerate(peaks):
        suffix = f"_{index + 1}" * (len(peaks) > 1)
        names = [] if "fwhm" in model.derived else ["position", "height", "fwhm"]
        for name in [*names, "percent"] if suffix else names:
            quantities[name + suffix] = index, name
    return quantities


def _list_peak_terms(curve: Curve) -> list[tuple[ModelTerm, NamedModel]]:
    return [
        (term, term.model)
        for term in curve.terms
        if isinstance(term, ModelTerm) and term.model and term.is_peak
    ]


def _attach_errors(uncertainty: Uncertainty, table: Floats) -> list[Estimate]:
    values, gradients = table[:, 0], table[:, 1:]
    errors = uncertainty.propagate_errors(gradients)
    errors[(gradients[:, uncertainty.divergent_mask] != 0).any(axis=1)] = np.nan
    if uncertainty.jacobian_svd is not None:
        errors[uncertainty.jacobian_svd.is_constrained(gradients)] = 0.0
    estimates = []
    for value, error in zip(values.tolist(), errors.tolist(), strict=True):
        if not np.isfinite(value):
            estimates.append(Estimate(None, reason="It has no finite value for this shape."))
        elif error > 0:
            estimates.append(Estimate(value, error))
        elif error == 0 or uncertainty.reason:
            estimates.append(
                Estimate(value, reason=uncertainty.reason or "The constraints set it.")
            )
        else:
            estimates.append(Estimate(None, reason=UNDETERMINED_REASON))
    return estimates


def _compute_quantities(model: NamedModel, values: dict[str, float]) -> Floats:
    """Return rows for the position, height, FWHM and area: each value, then its gradient."""
    rows = np.array(_get_closed_form_evaluator(model)(values)).reshape(4, -1)
    if "fwhm" in model.derived:  # Exactly these shapes have their apex at the position parameter.
        return rows
    geometry = measure_peak(model, values)
    x = np.array([geometry.position, geometry.left, geometry.right])
    results = np.broadcast_arrays(*_get_derivative_evaluator(model)({**values, "x": x}))
    # For f and then f': the derivative with respect to x, then to each parameter, at each x.
    first, second = np.reshape(results, (2, -1, len(x)))
    crossings = (first[1:, :1] / 2 - first[1:, 1:]) / first[0, 1:]
    rows[0] = geometry.position, *(-second[1:, 0] / second[0, 0])
    rows[1] = geometry.height, *first[1:, 0]
    rows[2] = geometry.fwhm, *(crossings[:, 1] - crossings[:, 0])
    return rows


@lru_cache(maxsize=32)
def _get_closed_form_evaluator(model: NamedModel) -> Evaluator:
    """Evaluates each quantity followed by its gradient, with NaN where it has no closed form."""
    trees = []
    for name in (model.position_parameter or "", "height", "fwhm", "area"):
        tree: formula.Node = formula.Number(np.nan)
        if name in model.derived or name in model.example_values:
            tree = formula.parse(model.derived.get(name, name))
        trees += [tree, *(formula.differentiate(tree, each) for each in model.example_values)]
    return formula.get_evaluator(*trees)


@lru_cache(maxsize=32)
def _get_derivative_evaluator(model: NamedModel) -> Evaluator:
    trees, names = (
        (model.tree, formula.differentiate(model.tree, "x")),
        ("x", *model.example_values),
    )
    return formula.get_evaluator(*(formula.differentiate(t, name) for t in trees for name in names))
