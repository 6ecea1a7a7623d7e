"""Easier problems whose solutions are starts where no descent path leads to the global minimum.

Poles use the Sanathanan-Koerner iteration on the formula times its denominator. Modulated
sinusoids use a fit to the instantaneous phase of the data.
"""

from dataclasses import replace
from functools import reduce
from operator import mul

import numpy as np

from lsqstudio.formula import Call, Name, Node, Number, call
from lsqstudio.solver.search.periodogram import compute_instantaneous_phase
from lsqstudio.solver.search.population import PopulationSearch
from lsqstudio.solver.search.structure import ParametricFormula, as_formula
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.search.variable_projection import CandidateBatch, VariableProjection
from lsqstudio.typing import Floats

_DRAW_COUNT, _MINIMIZED_COUNT, _START_COUNT = 600, 40, 8
"""How many candidates are drawn, minimized and returned."""
_REWEIGHTING_QUANTILES = (0.3, 0.1, 0.03)
"""For each pass, the quantile of |denominator| below which weights stop growing."""
_MIN_PHASE_ROWS = 30
_PHASE_BIN_COUNT = 300
_MAX_PHASE_EVALUATIONS = 20_000_000
_Y, _PHASE_OFFSET = "#y", "#phase_offset"
"""Names that no formula can contain."""


def solve_with_cleared_denominators(population: PopulationSearch) -> Floats:
    """Return starts from minimizing (f - y) * denominator.

    A pole cannot cross a row, where the cost is infinite. Without the denominator it can.
    """
    no_starts = population.pool.values[:0]
    formula, sample = as_formula(population.function), population.small_sample
    if formula is None or not (denominators := _find_denominators(formula)):
        return no_starts
    best = population.pool.values[:1]
    has_pole = any(_has_sign_change(formula, node, best, sample) for node in denominators)
    if population.has_white_residuals and not has_pole:
        return no_starts
    values = population.sample_candidates(np.full((_DRAW_COUNT, len(formula.names)), np.nan))
    denominators = [
        node for node in denominators if _has_sign_change(formula, node, values, sample)
    ]
    if not denominators:
        return no_starts
    return _iterate_sanathanan_koerner(formula, reduce(mul, denominators), sample, values)


def _iterate_sanathanan_koerner(
    formula: ParametricFormula, denominator: Node, sample: SearchSample, values: Floats
) -> Floats:
    cleared = replace(formula, tree=(formula.tree - Name(_Y)) * denominator)
    zero_target = SearchSample(
        {**sample.x, _Y: sample.y}, np.zeros(len(sample)), sample.root_weight
    )

    def select_best(candidates: CandidateBatch, count: int) -> Floats:
        # Normalize, so that a denominator cannot win by being small everywhere.
        curves = formula.evaluate_node(denominator, candidates.values, sample.x)
        squared_norms = np.square(sample.apply_weights(curves)).sum(axis=1)
        return candidates.values[np.argsort(candidates.costs / squared_norms)[:count]]

    projection = VariableProjection(cleared, zero_target)
    values = select_best(projection.solve_linear_parameters(values), _MINIMIZED_COUNT)
    starts = [select_best(projection.minimize(values, max_iterations=12), _START_COUNT)]
    for quantile in _REWEIGHTING_QUANTILES:
        # Restore the weight that the denominator took from the rows near a pole.
        magnitudes = np.abs(formula.evaluate_node(denominator, starts[-1][0], sample.x))
        divisors = np.hypot(magnitudes / np.quantile(magnitudes, quantile), 1)
        reweighted = replace(zero_target, root_weight=sample.root_weight_or_ones / divisors)
        projection = VariableProjection(cleared, reweighted)
        starts.append(projection.minimize(starts[-1][:1], max_iterations=6).values)
    return np.vstack(starts)


def _find_denominators(formula: ParametricFormula) -> list[Node]:
    """Return the denominators whose roots depend on a nonlinear parameter."""
    structure, denominators = formula.structure, list[Node]()
    for node in structure.find_calls("/", "^", "tan"):
        match node.function, node.args:
            case "/", (_, denominator):
                denominators.append(denominator)
            case "^", (base, Number(exponent)) if exponent < 0:
                denominators.append(base**-exponent)
            case "tan", (angle,):
                denominators.append(call("cos", angle))
    return [
        node
        for node in dict.fromkeys(denominators)
        if isinstance(node, Call)
        and structure.has_predictor(node)
        and not node.names.isdisjoint(structure.nonlinear)
    ]


def _has_sign_change(
    formula: ParametricFormula, node: Node, values: Floats, sample: SearchSample
) -> bool:
    while isinstance(node, Call) and node.function in ("^", "abs", "sqrt"):
        node = node.args[0]
    curves = formula.evaluate_node(node, values, sample.x)
    return bool(((curves.min(axis=1) < 0) & (curves.max(axis=1) > 0)).any())


def solve_instantaneous_phase(population: PopulationSearch, rng: np.random.Generator) -> Floats:
    """Return starts for a sinusoid of varying frequency, by first fitting its angle alone."""
    formula, sample = as_formula(population.function), population.large_sample
    starts = [population.pool.values[:0]]
    if formula is None or len(sample.x) != 1 or len(sample) <= _MIN_PHASE_ROWS:
        return starts[0]
    structure = formula.structure
    modulated_angles = [
        angle
        for angle in structure.periodic_arguments
        if len(formula.get_indices_in(angle)) - len(structure.find_shift_parameters(angle)) > 1
    ]
    for angle in modulated_angles[-2:]:
        phase, amplitude = compute_instantaneous_phase(sample.abscissa, sample.y)
        phase = phase / 2 if _is_rectified(formula, angle) else phase
        templates = _fit_angle(formula, angle, SearchSample(sample.x, phase, amplitude), rng)
        templates = np.repeat(templates, _DRAW_COUNT // 2 // len(templates), axis=0)
        projection = VariableProjection(formula, population.small_sample)
        values, costs = projection.solve_linear_parameters(population.sample_candidates(templates))
        starts.append(values[np.argsort(costs)[:_START_COUNT]])
    return np.vstack(starts)


def _is_rectified(formula: ParametricFormula, angle: Node) -> bool:
    """Return whether the sinusoid appears at twice its frequency, as in sin(x)^2."""
    bases = (node.args[0] for node in formula.structure.find_calls("^", "abs"))
    return any(isinstance(base, Call) and base.args == (angle,) for base in bases)


def _fit_angle(
    formula: ParametricFormula, angle: Node, phases: SearchSample, rng: np.random.Generator
) -> Floats:
    """Return vectors for which `angle` is `phases.y` up to a constant. Other entries are NaN."""
    indices, shift_names = (
        formula.get_indices_in(angle),
        formula.structure.find_shift_parameters(angle),
    )
    names = [formula.names[index] for index in indices]
    binned = phases.bin_adaptively(_PHASE_BIN_COUNT, np.zeros(len(phases)), rng)
    with_offset = ParametricFormula.from_tree(angle + Name(_PHASE_OFFSET), [*names, _PHASE_OFFSET])
    *fitted, offset = _fit_auxiliary_formula(with_offset, binned, phases, rng)
    solutions = [np.array(fitted)]
    if not shift_names and np.isfinite(offset):
        # With no phase parameter to absorb it, the offset must be a multiple of pi/2.
        without_offset = ParametricFormula.from_tree(angle, names)
        for multiple in np.round(offset / (np.pi / 2)) + np.arange(-8, 9):
            shifted = replace(binned, y=binned.y - multiple * np.pi / 2)
            projection = VariableProjection(without_offset, shifted)
            solutions.append(projection.minimize(solutions[0][None], max_iterations=5).values[0])
    values = np.full((len(solutions), len(formula.names)), np.nan)
    values[:, indices] = solutions
    values[:, formula.get_indices(shift_names)] = np.nan
    return formula.clip_to_bounds(values)


def _fit_auxiliary_formula(
    formula: ParametricFormula,
    small_sample: SearchSample,
    large_sample: SearchSample,
    rng: np.random.Generator,
) -> Floats:
    """Return the best values that are found, or NaN."""
    if not len(formula.nonlinear_indices):
        zeros = np.zeros((1, len(formula.names)))
        return VariableProjection(formula, large_sample).solve_linear_parameters(zeros).values[0]
    population = PopulationSearch(formula, small_sample, large_sample, rng)
    population.run(_MAX_PHASE_EVALUATIONS)
    return np.vstack([population.pool.values, np.full(len(formula.names), np.nan)])[0]
