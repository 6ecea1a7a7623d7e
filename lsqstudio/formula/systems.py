"""Models that define their response indirectly: by differential equations, or by an equation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from lsqstudio.formula.tree import Node, substitute


@dataclass(frozen=True)
class OdeSystem:
    """First-order equations in `variable`. Every name but it and the states is a parameter."""

    variable: str
    states: tuple[str, ...]
    """An equation of second order in A has the states A and A'."""
    derivatives: tuple[Node, ...]
    start: float
    """The value of `variable` at which the initial values hold."""
    initial_values: tuple[Node, ...]
    outputs: tuple[Node, ...]
    """The expression of each response."""
    statements: tuple[str, ...]
    """The text that defines each derivative, for messages."""

    def substitute(self, substitutions: Mapping[str, Node | float]) -> "OdeSystem":
        derivatives, initial_values, outputs = (
            tuple(substitute(tree, substitutions) for tree in trees)
            for trees in (self.derivatives, self.initial_values, self.outputs)
        )
        return replace(
            self, derivatives=derivatives, initial_values=initial_values, outputs=outputs
        )


@dataclass(frozen=True)
class ImplicitEquation:
    """`left = right`, in the name y, the predictors and the parameters."""

    left: Node
    right: Node
    statement: str

    def substitute(self, substitutions: Mapping[str, Node | float]) -> "ImplicitEquation":
        left, right = (substitute(side, substitutions) for side in (self.left, self.right))
        return replace(self, left=left, right=right)
