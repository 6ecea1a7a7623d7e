"""Random initial values on the data's own scales, by inverting subexpressions of the formula.

A function's argument should change by about one over part of the data, the terms of a sum should
have similar magnitudes or cancel somewhere, an exponent should be small, and a frequency should be
a peak of the periodogram. The probabilities below only diversify the draws: none is critical.
"""

from typing import NamedTuple

import numpy as np

from lsqstudio.formula import Call, Node, Number, call, get_name_set, walk
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.search.candidate_builder import (
    CandidateBuilder,
    iter_summands,
    select_per_candidate,
)
from lsqstudio.solver.search.frequency_sampler import FrequencySampler
from lsqstudio.solver.search.structure import PERIODIC_FUNCTIONS, as_formula
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats, Indices, Mask

_ONE: Node = Number(1.0)
_ADDITIVE = ("+", "-", "neg")
_SCALE_FREE = ("*", "/", "sqrt", "cbrt", "abs", "sign", "pi")
_LOGARITHMS = ("log", "log10", "log2")


class ResidualHints(NamedTuple):
    """What the residuals of the best candidate suggest."""

    row_probabilities: Floats
    """For each row, the probability of locating a feature there."""
    frequency_sampler: FrequencySampler


def sample_initial_values(
    function: ModelFunction,
    sample: SearchSample,
    hints: ResidualHints,
    values: Floats,
    fixed_mask: Mask,
    seed: int,
) -> Floats:
    """Return a copy of the batch `values`, with new values where `fixed_mask` is false."""
    draws = np.random.default_rng(seed).lognormal(-0.5, 0.7, values.shape)
    values = np.where(fixed_mask, values, function.clip_to_bounds(draws))
    if (formula := as_formula(function)) is None:
        return values
    for _ in range(2):
        scaler = _FormulaScaler(
            CandidateBuilder(formula, sample, values, fixed_mask, seed + 1), hints
        )
        scaler.scale_parameters()
        values = scaler.builder.values
        if not scaler.needs_second_pass:
            break
    return values


class _FormulaScaler:
    """Visits the tree from the leaves up, and gives each subexpression a plausible magnitude."""

    def __init__(self, builder: CandidateBuilder, hints: ResidualHints) -> None:
        self.builder, self._hints, self._structure = builder, hints, builder.formula.structure
        self._has_predictor = self._structure.has_predictor
        self._is_unscaled = builder.has_unscaled_parameter
        self._assumed_names: set[str] = set()
        self.needs_second_pass = False
        """Whether a parameter changed after another was scaled by its value."""

    def scale_parameters(self) -> None:
        structure = self._structure
        calls = (node for node in walk(structure.tree) if isinstance(node, Call))
        # Of the calls that use a subexpression, a sum says least about its magnitude.
        parents = {
            argument: node
            for node in calls
            if node.function not in _ADDITIVE
            for argument in node.args
        }
        for node in walk(*structure.find_calls(*PERIODIC_FUNCTIONS), structure.tree):
            is_pending = self._is_unscaled(node)
            if is_pending and isinstance(node, Call) and structure.is_within_basis_function(node):
                self._visit_call(node, parents.get(node))
        self._scale_offset()

    def _visit_call(self, node: Call, parent: Call | None) -> None:
        match node.function, node.args:
            case "^", (base, exponent):
                self._scale_power(base, exponent)
            case "+" | "-", _ if parent:
                self._scale_sum(node, parent)
            case name, _ if name in (*_ADDITIVE, *_SCALE_FREE) or not self._has_predictor(node):
                pass
            case "min" | "max" | "atan2", (left, right):
                self._scale_terms(list(iter_summands(left - right)), root_probability=0.9)
            case "voigt_profile", (offset, *widths):
                self._scale_voigt_widths(offset, widths)
            case name, (argument,) if name in _LOGARITHMS:
                self._scale_provisionally(argument)
            case name, (argument,):
                self._scale_argument(argument, name)

    def _mark_scaled(self, node: Node, changed_names: set[str]) -> None:
        self.needs_second_pass |= not changed_names.isdisjoint(self._assumed_names)
        self.builder.unscaled_names -= changed_names
        self._assumed_names |= get_name_set(node) & self.builder.unscaled_names

    def _set_node(self, node: Node, target: Floats, rows: Indices) -> None:
        self._mark_scaled(node, self.builder.solve_for_target(node, target, rows))

    def _scale_power(self, base: Node, exponent: Node) -> None:
        builder = self.builder
        if self._has_predictor(exponent):
            self._scale_argument(exponent * call("log", base), "exp")
        elif get_name_set(base):
            if exponent != Number(2):
                self._scale_provisionally(base)
            target = builder.sample_signs(0.25) * builder.sample_lognormal(0.8)
            self._set_node(exponent, target, builder.sample_rows())

    def _scale_provisionally(self, node: Node) -> None:
        """Make `node` about one, but leave it unscaled for an outer call to override."""
        builder = self.builder
        if self._is_unscaled(node) and len(list(iter_summands(node))) == 1:
            builder.solve_for_target(node, builder.sample_lognormal(), builder.sample_rows())

    def _scale_sum(self, node: Call, parent: Call) -> None:
        terms = list(iter_summands(node))
        parent_sets_scale = parent.function not in (*_SCALE_FREE, *_LOGARITHMS, "^", "min", "max")
        varying_terms = filter(self._has_predictor, terms)
        if not (parent_sets_scale and any(map(self._is_unscaled, varying_terms))):
            self._scale_terms(terms, _get_root_probability(node, parent))

    def _scale_terms(self, terms: list[Node], root_probability: float) -> None:
        """Scale the unscaled terms by the others, at times so that the sum has a root."""
        terms = [term for term in terms if term not in (Number(0), -Number(0))]
        scaled_count = sum(not self._is_unscaled(term) for term in terms)
        # Without a scaled term as a reference, only the ratios are set.
        has_reference = scaled_count > 0 and any(map(self._has_predictor, terms))
        terms.sort(key=lambda term: (self._is_unscaled(term), not self._has_predictor(term)))
        first = max(scaled_count, 1)
        partial_sum = sum(terms[1:first], terms[0])
        for term in terms[first:]:
            new_names = get_name_set(term) - get_name_set(partial_sum)
            if not self.builder.unscaled_names.isdisjoint(new_names):
                probability = root_probability if term is terms[-1] else root_probability * 0.7
                if self._has_predictor(partial_sum) and not self._has_predictor(term):
                    changed_names = self._set_constant_term(term, partial_sum, probability)
                else:
                    changed_names = self._balance_term(term, partial_sum, probability)
                self._mark_scaled(term, changed_names if has_reference else set())
            if term is terms[-1] or len(terms) < 4:
                partial_sum = partial_sum + term

    def _set_constant_term(self, term: Node, others: Node, root_probability: float) -> set[str]:
        """Cancel `others` inside or outside the data's range, or match their magnitude."""
        builder = self.builder
        curves, rows = builder.evaluate_all_rows(others), self._sample_feature_rows()
        at_row = select_per_candidate(curves, rows)
        at_next_row = select_per_candidate(curves, np.minimum(rows + 1, len(builder.sample) - 1))
        inside = at_row + builder.rng.random(builder.count) * (at_next_row - at_row)
        finite = np.where(np.isfinite(curves), curves, np.nan)
        low, high = np.fmin.reduce(finite, axis=1), np.fmax.reduce(finite, axis=1)
        margin = (high - low) * 10 ** builder.rng.uniform(-3, 1.5, builder.count)
        outside = np.where(builder.sample_mask(0.6), low - margin, high + margin)
        similar = select_per_candidate(curves, builder.sample_rows_by_rank(np.abs(curves)))
        similar = similar * builder.sample_lognormal()
        without_root = np.where(builder.sample_mask(0.5), -outside, similar)
        target = np.where(builder.sample_mask(root_probability), -inside, without_root)
        return builder.solve_for_target(term, target, rows)

    def _balance_term(self, term: Node, others: Node, root_probability: float) -> set[str]:
        builder = self.builder
        rows = builder.sample_rows_by_rank(np.abs(builder.evaluate_all_rows(term)))
        reference, current = (builder.evaluate_at_rows(node, rows) for node in (others, term))
        similar = np.abs(reference) * np.sign(current) * builder.sample_signs(0.2)
        similar *= builder.sample_lognormal()
        similar *= np.where(builder.sample_mask(0.15), 0.05, 1)
        has_root = builder.sample_mask(root_probability / 2)
        target = np.where(has_root, -reference * builder.sample_lognormal(0.1), similar)
        return builder.solve_for_target(term, target, rows)

    def _scale_voigt_widths(self, offset: Node, widths: list[Node]) -> None:
        distances = np.abs(self.builder.evaluate_all_rows(offset))
        rows = self.builder.sample_rows_by_rank(distances)
        for width in widths:
            target = select_per_candidate(distances, rows) * self.builder.sample_lognormal(0.7) / 2
            self._set_node(width, target, rows)

    def _scale_argument(self, argument: Node, function_name: str) -> None:
        builder = self.builder
        terms = list(filter(self._is_unscaled, self._distribute_constants(argument)))
        varying_terms = list(filter(self._has_predictor, terms))
        if function_name not in PERIODIC_FUNCTIONS:
            for term in filter(self._is_unscaled, varying_terms):
                self._scale_to_unit_change(term, prefer_narrow=term is varying_terms[0])
        elif varying_terms:
            self._set_frequencies(varying_terms)
        constants = [t for t in terms if not self._has_predictor(t) and self._is_unscaled(t)]
        for term in constants[-1:]:
            rows = self._sample_feature_rows()
            level = builder.rng.uniform(-np.pi, np.pi, builder.count)
            target = level - builder.evaluate_at_rows(argument, rows)
            target += builder.evaluate_at_rows(term, rows)
            changed_names = builder.solve_for_target(term, target, rows)
            # A constant in an exponent is a factor, which an outer call may have to set.
            self._mark_scaled(term, set() if function_name == "exp" else changed_names)

    def _distribute_constants(self, node: Node) -> list[Node]:
        """Return the terms of `node`, with known constant factors multiplied into sums."""

        def is_constant(factor: Node) -> bool:
            return not (self._is_unscaled(factor) or self._has_predictor(factor))

        terms, stack = [], [(term, _ONE) for term in iter_summands(node)]
        while stack:
            term, coefficient = stack.pop()
            match term:
                case Call("neg", (inner,)):
                    coefficient = -coefficient
                case Call("*" | "/" as operator, (inner, factor)) if is_constant(factor):
                    coefficient = call(operator, coefficient, factor)
                case Call("*", (factor, inner)) if is_constant(factor):
                    coefficient = coefficient * factor
                case _:
                    terms.append(term if coefficient is _ONE else coefficient * term)
                    continue
            stack += [(summand, coefficient) for summand in iter_summands(inner)]
        return terms[::-1]

    def _scale_to_unit_change(self, term: Node, prefer_narrow: bool) -> None:
        """Make `term` change by about one between its smallest magnitude and another row."""
        builder = self.builder
        curves = builder.evaluate_all_rows(term)
        smallest_rows = np.where(np.isnan(curves), np.inf, np.abs(curves)).argmin(axis=1)
        changes = np.abs(curves - select_per_candidate(curves, smallest_rows)[:, None])
        rows = builder.sample_rows_by_rank(changes) if prefer_narrow else builder.sample_rows()
        target = builder.sample_lognormal(0.7) * np.where(builder.sample_mask(0.1), 0.1, 1)
        factor = builder.sample_signs(0.25) * target / select_per_candidate(changes, rows)
        self._mark_scaled(term, builder.scale_node(term, factor, rows))

    def _set_frequencies(self, terms: list[Node]) -> None:
        builder = self.builder
        curves = np.stack([builder.evaluate_all_rows(term) for term in terms], axis=1)
        is_chirp = sum(len(get_name_set(term) - builder.sample.x.keys()) for term in terms) > 1
        factors = self._hints.frequency_sampler.sample_factors(terms, curves, builder, is_chirp)
        rows = np.abs(curves).argmax(axis=2)
        for index, term in enumerate(terms):
            self._mark_scaled(term, builder.scale_node(term, factors[:, index], rows[:, index]))

    def _scale_offset(self) -> None:
        """The part that no linear parameter multiplies must match the magnitude of y by itself."""
        builder, y = self.builder, self.builder.sample.y
        rows, baseline_rows = builder.sample_rows(), builder.sample_rows()
        has_baseline = builder.sample_mask(0.5 if self._structure.linear else 0)
        target = y[rows] - y[baseline_rows] * has_baseline
        self._scale_denominators(target, rows)
        self._set_node(self._structure.offset, target, rows)

    def _scale_denominators(self, target: Floats, rows: Indices) -> None:
        """Approach `target` by scaling all terms of a denominator alike, as in k1*k2/(k1 + k2).

        Solving for one parameter would undo the balance of the terms, and leave one without effect.
        """
        builder, offset = self.builder, self._structure.offset
        for quotient in self._structure.find_calls("/"):
            terms = list(iter_summands(denominator := quotient.args[1]))
            if len(terms) < 2 or not all(map(self._is_unscaled, terms)):
                continue
            before = builder.evaluate_at_rows(offset, rows)
            builder.scale_node(denominator, np.full(builder.count, 2.0), rows)
            after = builder.evaluate_at_rows(offset, rows)
            degree = np.log2(after / before)
            factor = np.where(np.abs(degree) > 0.1, np.abs(target / after) ** (1 / degree), 0.5)
            builder.scale_node(denominator, factor, rows)

    def _sample_feature_rows(self) -> Indices:
        builder = self.builder
        return builder.rng.choice(
            len(builder.sample), builder.count, p=self._hints.row_probabilities
        )


def _get_root_probability(node: Node, parent: Call) -> float:
    """Return how often a sum should have a root within the data: seldom at a pole or branch cut."""
    match parent.function, parent.args:
        case "^", (_, Number(exponent)) if exponent % 1 == 0:
            return 0.85 if exponent > 0 else 0.35
        case "/", (_, denominator) if denominator == node:
            return 0.35
    return 0.15 if parent.function in ("^", "sqrt", *_LOGARITHMS) else 0.85
