"""The roles of the parameters in a global fit: local, shared, fixed or dependent.

Each equality is solved symbolically for one parameter, which then depends on the others.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lsqstudio import formula
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formula import Evaluator, Node
from lsqstudio.solver.elimination import iter_solutions
from lsqstudio.solver.parameter_map import ParameterMap
from lsqstudio.typing import Floats, Mask


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedParameterMap(ParameterMap):
    """The parameters of any one series. Its input has an entry for every parameter.

    A fixed parameter keeps the value in that entry, which may differ between the series.
    """

    is_shared: Mask
    is_local: Mask
    substitutions: Mapping[str, Node]
    """Each dependent parameter, as an expression in the shared, local and fixed ones."""

    @classmethod
    def from_names(
        cls,
        names: tuple[str, ...],
        shared: Collection[str],
        fixed: Collection[str],
        differences: Sequence[Node] = (),
        bounded: Collection[str] = (),
    ) -> "SharedParameterMap":
        """Build the map under which each of `differences` is 0."""
        substitutions: dict[str, Node] = {}
        for difference in differences:
            difference = formula.simplify(formula.substitute(difference, substitutions))
            if solved := _solve_equality(difference, shared, fixed, bounded):
                substitutions = {
                    name: formula.substitute(tree, solved) for name, tree in substitutions.items()
                } | solved
        is_free = np.array([name not in fixed and name not in substitutions for name in names])
        is_shared = is_free & np.array([name in shared for name in names])
        return cls(
            names=names,
            free_indices=np.flatnonzero(is_free),
            is_shared=is_shared,
            is_local=is_free & ~is_shared,
            substitutions=substitutions,
        )

    @cached_property
    def is_free(self) -> Mask:
        return self.is_shared | self.is_local

    def compute_values(self, free: Floats) -> Floats:
        if not self.substitutions:
            return free
        values = free.copy()
        values[..., self._dependent_indices] = self._evaluate_substitutions(free)[..., 0]
        return values

    def compute_jacobian(self, free: Floats) -> Floats:
        """Return shape (..., p, p), with a zero column for each parameter that is not free."""
        count = len(self.names)
        jacobian = np.broadcast_to(np.eye(count), (*free.shape, count)).copy()
        if self.substitutions:
            jacobian[..., self._dependent_indices, :] = self._evaluate_substitutions(free)[..., 1:]
        return np.where(self.is_free, jacobian, 0.0)

    @cached_property
    def _dependent_indices(self) -> list[int]:
        return [self.names.index(name) for name in self.substitutions]

    @cached_property
    def _evaluator(self) -> Evaluator:
        trees = []
        for tree in self.substitutions.values():
            trees += [tree, *(formula.differentiate(tree, name) for name in self.names)]
        return formula.get_evaluator(*trees)

    def _evaluate_substitutions(self, free: Floats) -> Floats:
        """Return each dependent value and then its gradient, of shape (..., dependent, 1 + p)."""
        variables = dict(zip(self.names, np.moveaxis(free, -1, 0), strict=True))
        results = [np.broadcast_to(each, free.shape[:-1]) for each in self._evaluator(variables)]
        return np.stack(results, axis=-1).reshape(*free.shape[:-1], -1, len(self.names) + 1)


def _solve_equality(
    difference: Node, shared: Collection[str], fixed: Collection[str], bounded: Collection[str]
) -> dict[str, Node]:
    """Solve `difference` = 0 for a parameter in which it is linear. Empty if it is redundant.

    A shared parameter cannot depend on a local one, so it is chosen only if all are shared.
    """
    names = [name for name in formula.list_names(difference) if name not in fixed]
    slopes = {name: formula.simplify(formula.differentiate(difference, name)) for name in names}
    names = [name for name in names if slopes[name] != formula.Number(0.0)]
    if not names:
        return {}
    candidates = [name for name in names if name not in shared] or names
    candidates.sort(key=lambda name: (bool(formula.list_names(slopes[name])), name in bounded))
    for solved in iter_solutions(difference, candidates):
        return solved
    raise FitError(
        f"A global fit can't solve {formula.to_display_text(difference)} = 0 for "
        f"{' or '.join(candidates)}. Write that equality as {candidates[0]} = …"
    )
