"""Simulated problems in random units, each with SciPy's RSS from the true values."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from lsqstudio import formula
from lsqstudio.solver.models.formula_curve import parse_terms, sum_terms
from lsqstudio.solver.models.library import LIBRARY
from lsqstudio.solver.search.structure import ParametricFormula
from lsqstudio.solver.search.translation import is_translation_invariant

PEAK_SHAPES = ("gaussian", "lorentzian", "pseudo_voigt", "voigt")


class SimulatedProblem(NamedTuple):
    model: str
    anonymous_formula: str
    """The same model as an expression in p0, p1, ...."""
    bounds: dict
    x: np.ndarray
    y: np.ndarray
    rss_from_truth: float


def simulate_named_model(name, rng):
    model = LIBRARY[name]
    truth = {key: value * rng.uniform(0.7, 1.3) for key, value in model.example_values.items()}
    return simulate_problem(name, truth, model.x_range, int(rng.integers(40, 400)), rng)


def simulate_peak_sum(count, rng, shapes=PEAK_SHAPES):
    """Simulate peaks of one shape or of mixed shapes, some overlapping, on a sloping baseline."""
    selected_shapes = rng.choice(shapes, count if rng.random() < 0.3 else 1)
    text = " + ".join([*np.resize(selected_shapes, count), "line"])
    centers = rng.permutation(np.arange(count) + rng.uniform(0.15, 0.85, count)) * 9 / count + 0.5
    truth = {"intercept": rng.uniform(0, 2), "slope": rng.uniform(-0.1, 0.1)}
    for term, center in zip(parse_terms(text), centers, strict=False):
        width, height = rng.uniform(0.1, 0.45), rng.uniform(1, 5)
        values = {"center": center, "height": height, "area": 3 * height * width}
        values |= {"sigma": width, "hwhm": width, "gamma": width / 2, "fraction": rng.random()}
        truth |= {term.get_parameter_name(name): values[name] for name in term.model.example_values}
    return simulate_problem(text, truth, (0, 10), int(rng.integers(150, 1200)), rng)


def simulate_problem(text, truth, x_range, row_count, rng):
    terms = parse_terms(text)
    tree = sum_terms(terms)
    names = [name for name in formula.list_names(tree) if name != "x"]
    function = ParametricFormula.from_tree(tree, names)
    x_unit, y_unit = 10 ** rng.uniform(-9, 9, 2)
    if text == "steinhart_hart":  # Another unit of x would need a term in log(x)^2.
        x_unit = 1.0
    if text.startswith("quantal"):  # A probability has no unit.
        y_unit = 1.0
    with np.errstate(all="ignore"):
        x_shift = _sample_shift(rng, 7) if is_translation_invariant(function) else 0
    if text == "log_dose_response":  # Another unit of the dose only shifts its logarithm.
        x_unit, x_shift = 1.0, rng.uniform(-9, 9)
    has_offset = any(formula.differentiate(tree, name) == formula.Number(1) for name in names)
    y_shift = _sample_shift(rng, 5) if has_offset else 0

    fractions = np.linspace(0, 1, row_count) if rng.random() < 0.6 else rng.random(row_count)
    x = (x_range[0] + fractions * np.ptp(x_range) + x_shift) * x_unit
    original_x = x / x_unit - x_shift
    true_y = formula.evaluate(tree, {"x": original_x, **truth})
    noisy_y = true_y + np.ptp(true_y) * 10 ** rng.uniform(-3, -1.3) * rng.normal(size=row_count)

    def compute_residuals(values):
        return (
            formula.evaluate(tree, {"x": original_x, **dict(zip(names, values, strict=True))})
            - noisy_y
        )

    bounds = {
        term.get_parameter_name(name): limits
        for term in terms
        if term.model
        for name, limits in term.model.bounds.items()
    }
    limits = np.transpose([bounds.get(name, (-np.inf, np.inf)) for name in names])
    start = np.clip([truth[name] for name in names], *limits)
    reference = least_squares(compute_residuals, start, bounds=limits, x_scale="jac", max_nfev=100)
    anonymous_names = {name: formula.Name(f"p{index}") for index, name in enumerate(names)}
    anonymous_formula = formula.to_source(formula.substitute(tree, anonymous_names))
    return SimulatedProblem(
        text,
        anonymous_formula,
        bounds,
        x,
        (noisy_y + y_shift) * y_unit,
        2 * reference.cost * y_unit**2,
    )


def _sample_shift(rng, max_decades):
    return rng.choice([0, 1, 1, -1]) * 10 ** rng.uniform(0, max_decades)
