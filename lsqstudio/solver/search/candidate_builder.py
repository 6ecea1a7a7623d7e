"""Sets the parameters of a batch of candidates by inverting subexpressions of the formula."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from lsqstudio.formula import Call, Name, Node, call, get_evaluator, get_name_set, walk
from lsqstudio.solver.search.structure import ParametricFormula
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats, Indices, Mask

_INVERSES: dict[str, tuple[Callable[..., Floats], ...]] = {
    "+": (np.subtract, np.subtract),
    "-": (np.add, lambda target, left: left - target),
    "*": (np.divide, np.divide),
    "/": (np.multiply, lambda target, left: left / target),
    "^": (
        lambda target, exponent: np.sign(target) * np.abs(target) ** (1 / exponent),
        lambda target, base: np.log(np.abs(target)) / np.log(base),
    ),
    "neg": (np.negative,),
    "abs": (np.positive,),
    "sqrt": (np.square,),
    "cbrt": (lambda target: target**3,),
    "exp": (lambda target: np.log(np.abs(target)),),
    "log": (np.exp,),
    "log10": (lambda target: 10**target,),
    "log2": (np.exp2,),
}
"""For each argument of a function: its value, from the target result and the other argument."""


class CandidateBuilder:
    """A batch of candidates, whose parameters are set so that subexpressions reach targets.

    A parameter is unscaled until some subexpression has determined its magnitude.
    """

    def __init__(
        self,
        formula: ParametricFormula,
        sample: SearchSample,
        values: Floats,
        fixed_mask: Mask,
        seed: int,
    ) -> None:
        self.formula, self.sample, self._fixed_mask = formula, sample, fixed_mask
        self.values, self.count = values.copy(), len(values)
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.unscaled_names = set(formula.structure.nonlinear)
        calls = (node for node in walk(formula.tree) if isinstance(node, Call))
        self._use_counts = Counter(argument for node in calls for argument in node.args)

    def has_unscaled_parameter(self, node: Node) -> bool:
        return not self.unscaled_names.isdisjoint(get_name_set(node))

    def sample_mask(self, probability: float) -> Mask:
        return self.rng.random(self.count) < probability

    def sample_signs(self, negative_probability: float) -> Floats:
        return np.where(self.sample_mask(negative_probability), -1.0, 1.0)

    def sample_lognormal(self, sigma: float = 1.0) -> Floats:
        return self.rng.lognormal(0, sigma, self.count)

    def sample_rows(self) -> Indices:
        return self.rng.integers(len(self.sample), size=self.count)

    def sample_rows_by_rank(self, magnitudes: Floats) -> Indices:
        """Draw rows on every scale: the smallest positive magnitudes are the most probable."""
        is_usable = np.isfinite(magnitudes) & (magnitudes > 0)
        magnitudes = np.where(is_usable, magnitudes, np.inf)
        counts, quantiles = np.maximum(is_usable.sum(axis=1), 1), self.rng.random(self.count)
        log_uniform_ranks = (counts + 1.0) ** quantiles - 1
        ranks = np.where(self.sample_mask(0.35), quantiles * counts, log_uniform_ranks)
        selected = select_per_candidate(np.sort(magnitudes, axis=1), ranks.astype(np.intp))
        return (magnitudes == selected[:, None]).argmax(axis=1)

    def evaluate_all_rows(self, node: Node) -> Floats:
        """Return `node` with shape (candidates, rows)."""
        return self.formula.evaluate_node(node, self.values, self.sample.x)

    def evaluate_at_rows(self, node: Node, rows: Indices) -> Floats:
        """Return `node` for each candidate at its own entry of `rows`."""
        variables = {name: column[rows] for name, column in self.sample.x.items()}
        variables.update(zip(self.formula.names, self.values.T, strict=True))
        (result,) = get_evaluator(node)(variables)
        return np.broadcast_to(result, self.count)

    def scale_node(self, node: Node, factor: Floats, rows: Indices) -> set[str]:
        return self.solve_for_target(node, self.evaluate_at_rows(node, rows) * factor, rows)

    def solve_for_target(self, node: Node, target: Floats, rows: Indices) -> set[str]:
        """Set unscaled parameters so that `node` is `target` at `rows`, and return their names."""
        while isinstance(node, Call) and self.has_unscaled_parameter(node):
            is_homogeneous = node.function in ("+", "-", "min", "max")
            if is_homogeneous and all(map(self.has_unscaled_parameter, node.args)):
                return self._scale_all_terms(node, target, rows)
            difficulties = [self._rank_difficulty(argument) for argument in node.args]
            position = difficulties.index(min(difficulties))
            if node.function in _INVERSES:
                others = node.args[:position] + node.args[position + 1 :]
                other_values = [self.evaluate_at_rows(other, rows) for other in others]
                target = _INVERSES[node.function][position](target, *other_values)
            elif node.function not in ("min", "max"):
                return set()
            node = node.args[position]
        if not (isinstance(node, Name) and self.has_unscaled_parameter(node)):
            return set()
        index = self.formula.names.index(node.name)
        is_usable = np.isfinite(target) & (target != 0) & ~self._fixed_mask[:, index]
        self.values[is_usable, index] = self._resample_out_of_bounds(index, target)[is_usable]
        return {node.name}

    def _scale_all_terms(self, node: Call, target: Floats, rows: Indices) -> set[str]:
        factor = target / self.evaluate_at_rows(node, rows)
        terms = list(filter(self.has_unscaled_parameter, iter_summands(node)))
        terms = terms if len(terms) > 1 else list(node.args)
        targets = [self.evaluate_at_rows(term, rows) * factor for term in terms]
        pairs = zip(terms, targets, strict=True)
        return set().union(*(self.solve_for_target(term, value, rows) for term, value in pairs))

    def _resample_out_of_bounds(self, index: int, values: Floats) -> Floats:
        lower, upper = self.formula.lower[index], self.formula.upper[index]
        if np.isfinite(upper - lower):
            replacements = lower + (upper - lower) * self.rng.random(self.count)
        elif np.isfinite(bound := lower if np.isfinite(lower) else upper):
            replacements = bound + (bound - values) * self.rng.random(self.count)
        else:
            return values
        return np.where((lower <= values) & (values <= upper), values, replacements)

    def _rank_difficulty(self, node: Node) -> tuple[float, int]:
        """Prefer to change a parameter with few other uses, in a small subexpression."""
        names = get_name_set(node)
        use_counts = [self._use_counts[Name(name)] for name in names & self.unscaled_names]
        return min(use_counts, default=np.inf), len(names) + isinstance(node, Call)


def iter_summands(node: Node) -> Iterator[Node]:
    """Yield the signed terms of a sum, through any parentheses."""
    stack = [(node, False)]
    while stack:
        node, is_negated = stack.pop()
        match node:
            case Call("+" | "-" as operator, (left, right)):
                stack += [(right, is_negated != (operator == "-")), (left, is_negated)]
            case Call("neg", (inner,)):
                stack.append((inner, not is_negated))
            case _:
                yield call("neg", node) if is_negated else node


def select_per_candidate(table: Floats, columns: Indices) -> Floats:
    return table[np.arange(len(table)), columns]
