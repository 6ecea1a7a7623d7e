"""The interface between a nonlinear model and the code that fits it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.formula import Node, get_evaluator, get_name_set
from lsqstudio.typing import Floats, Indices, Mask

Predictors = Mapping[str, Floats]
"""The predictor columns by name, with the rows along the last axis."""
Component = tuple[str, ...]
"""The nonlinear parameters that shape one term of a sum, such as one peak."""


class ComponentPair(NamedTuple):
    first: Component
    second: Component
    is_exchangeable: bool
    """Whether both have the same form, so that swapping their values keeps the curve."""


@dataclass(frozen=True)
class ModelStructure:
    """The roles of a model's parameters. The defaults describe a black box."""

    parameters: tuple[str, ...]

    @cached_property
    def linear(self) -> tuple[str, ...]:
        """Parameters in which the model is jointly linear."""
        return ()

    @cached_property
    def nonlinear(self) -> tuple[str, ...]:
        return tuple(name for name in self.parameters if name not in self.linear)

    @cached_property
    def amplitudes(self) -> tuple[str, ...]:
        """Linear parameters whose basis function depends on a nonlinear parameter."""
        return self.linear

    @cached_property
    def location_parameters(self) -> tuple[str, ...]:
        """Parameters that are subtracted from a predictor, such as a peak's center."""
        return ()

    @cached_property
    def nonsmooth_parameters(self) -> tuple[str, ...]:
        """Parameters in which the cost has kinks or discontinuities."""
        return ()

    @cached_property
    def has_wraps(self) -> bool:
        """Whether the curve can jump between branches of a function, as a wrapped phase does."""
        return False

    @cached_property
    def periodic_arguments(self) -> list[Node]:
        """The arguments of periodic functions."""
        return []

    @cached_property
    def phases(self) -> dict[str, Node]:
        """Parameters that only shift periodic arguments, each with the angle that a unit adds."""
        return {}

    @cached_property
    def components(self) -> list[Component]:
        return [self.nonlinear] if self.nonlinear else []

    @cached_property
    def component_pairs(self) -> list[ComponentPair]:
        return []

    @cached_property
    def exchangeable_pairs(self) -> list[tuple[Component, Component]]:
        return [(pair.first, pair.second) for pair in self.component_pairs if pair.is_exchangeable]

    def get_leading_parameter(self, component: Component) -> str:
        """Return the parameter by which exchangeable components are ordered. It is no phase."""
        return min(self.order_location_first(component), key=lambda name: name in self.phases)

    def order_location_first(self, component: Component) -> list[str]:
        return sorted(component, key=lambda name: name not in self.location_parameters)


@dataclass(frozen=True, eq=False)
class ModelFunction(ABC):
    """f(x, values) with bounded parameters.

    `values` has shape (p,), or (batch, p) for a batch of parameter vectors. An implementation
    needs only `evaluate` and `compute_jacobian`. A tree or a richer `structure` lets the search
    choose better initial values.
    """

    names: tuple[str, ...]
    lower: Floats
    upper: Floats
    tree: Node | None
    """The expression in `names` and the predictors, if there is one."""
    is_thread_safe: ClassVar[bool] = False
    """Whether several threads may evaluate it at once."""

    @abstractmethod
    def evaluate(self, values: Floats, x: Predictors) -> Floats:
        """Return f, of shape (..., rows) and possibly read-only. NaN outside its domain."""

    @abstractmethod
    def compute_jacobian(self, values: Floats, x: Predictors) -> Floats:
        """Return df/dvalues, of shape (..., rows, p). An undefined derivative is 0."""

    def substitute(
        self,
        substitutions: Mapping[str, Node],
        names: tuple[str, ...],
        bounds: tuple[Floats, Floats],
    ) -> "ModelFunction":
        """Return the function of `names`, within `bounds`, that is left after `substitutions`."""
        raise NotImplementedError

    @property
    def relative_error(self) -> float:
        """The error of `evaluate` beyond roundoff, such as an integrator's."""
        return 0.0

    def evaluate_states(self, values: Floats, x: Predictors) -> Floats:
        """For differential equations, return the states, with shape (states, rows)."""
        raise NotImplementedError

    def describe_failure(self, values: Floats, x: Predictors) -> str:
        """For a function without a tree, say why it is not finite on some of these rows."""
        return "The model is not finite"

    @cached_property
    def structure(self) -> ModelStructure:
        return ModelStructure(self.names)

    @cached_property
    def linear_indices(self) -> Indices:
        return self.get_indices(self.structure.linear)

    @cached_property
    def nonlinear_indices(self) -> Indices:
        return self.get_indices(self.structure.nonlinear)

    def fill_jacobian(self, out: Floats, values: Floats, x: Predictors) -> None:
        """Write the Jacobian's columns and then f into `out`, of shape (p + 1, ..., rows)."""
        out[:-1] = np.moveaxis(self.compute_jacobian(values, x), -1, 0)
        out[-1] = self.evaluate(values, x)

    def evaluate_linear_basis(self, values: Floats, x: Predictors) -> list[Floats]:
        """Return f with the linear parameters at 0, and then the basis function of each.

        Every array broadcasts to (..., rows).
        """
        if not len(self.linear_indices):
            return [self.evaluate(values, x)]
        values = values.copy()
        values[..., self.linear_indices] = 0
        jacobian = self.compute_jacobian(values, x)
        return [self.evaluate(values, x), *(jacobian[..., i] for i in self.linear_indices)]

    def evaluate_basis_and_intermediates(self, values: Floats, x: Predictors) -> list[Floats]:
        """Return `evaluate_linear_basis`, and then any arrays that the derivatives can reuse.

        Those have shape (batch, rows), and do not depend on the linear parameters.
        """
        return self.evaluate_linear_basis(values, x)

    def compute_nonlinear_derivatives(
        self, values: Floats, x: Predictors, intermediates: Sequence[Floats]
    ) -> list[Floats]:
        """Return the Jacobian's nonlinear columns, each of which broadcasts to (..., rows)."""
        jacobian = self.compute_jacobian(values, x)
        return [jacobian[..., index] for index in self.nonlinear_indices]

    def evaluate_node(self, node: Node, values: Floats, x: Predictors) -> Floats:
        """Evaluate an expression in the parameters and predictors, with shape (..., rows)."""
        (result,) = get_evaluator(node)({**x, **self.bind_parameters(values)})
        return np.broadcast_to(result, values.shape[:-1] + next(iter(x.values())).shape[-1:])

    def bind_parameters(self, values: Floats) -> dict[str, Floats]:
        """Map each name to its values, shaped to broadcast against a predictor."""
        columns = values if values.ndim == 1 else values.T[..., None]
        return dict(zip(self.names, columns, strict=True))

    def get_indices(self, names: Iterable[str]) -> Indices:
        return np.array([self.names.index(name) for name in names], dtype=np.intp)

    def get_indices_in(self, node: Node) -> Indices:
        """Return the indices of the parameters that occur in `node`."""
        return self.get_indices(name for name in self.names if name in get_name_set(node))

    def clip_to_bounds(self, values: Floats) -> Floats:
        return np.minimum(np.maximum(values, self.lower), self.upper)

    def find_misordered_pairs(self, values: Floats) -> list[Mask]:
        """For each exchangeable pair, return whether the first component lies beyond the second."""
        structure = self.structure
        leading_indices = (
            self.get_indices(map(structure.get_leading_parameter, pair))
            for pair in structure.exchangeable_pairs
        )
        return [values[..., first] > values[..., second] for first, second in leading_indices]
