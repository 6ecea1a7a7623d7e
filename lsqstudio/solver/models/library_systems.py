"""The library's differential equations. Each is one entry here."""

from dataclasses import dataclass

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list, format_shortest
from lsqstudio.formula.program import ColumnNames, to_variable_name

SYSTEMS_GROUP = "Differential equations"


@dataclass(frozen=True)
class NamedSystem:
    """Statements that are written out for the chosen columns."""

    name: str
    title: str
    description: str
    template: tuple[str, ...]
    """`{start}` stands for the first x of the data."""
    states: tuple[str, ...]
    """The states that columns of other names are matched with, in this order."""
    single_response: str
    """The state that a single column of another name is matched with."""
    thumbnail: str
    """A formula of a similar shape for x from 0 to 10, which needs no integrator."""

    def write_text(self, columns: ColumnNames, separator: str = "; ") -> str:
        names = [to_variable_name(header) for header in columns.y]
        unmatched = [name for name in names if name not in self.states]
        free_states = [state for state in self.states if state not in names]
        if len(names) > len(self.states):
            raise FitError(
                f"{self.name} has the states {format_list(self.states)}, so it can't follow "
                f"{len(names)} columns."
            )
        if len(names) > 1:
            lines = [
                f"{name} = {state}" for name, state in zip(unmatched, free_states, strict=False)
            ]
        else:
            lines = [] if names and not unmatched else [f"y = {self.single_response}"]
        start = format_shortest(columns.first_x)
        return separator.join([*(line.format(start=start) for line in self.template), *lines])


def find_named_system(text: str) -> NamedSystem | None:
    return SYSTEMS.get(text.strip().lower().replace("-", "_").replace(" ", "_"))


# fmt: off
SYSTEMS = {system.name: system for system in (
    NamedSystem(
        "consecutive_reactions", "Consecutive reactions",
        "A turns into B, and B into C, each at first order.",
        ("A' = -k1*A", "B' = k1*A - k2*B", "C' = k2*B", "A(0) = A0", "B(0) = 0", "C(0) = 0"),
        ("A", "B", "C"), "B", "exp(-0.3*x) - exp(-x)",
    ),
    NamedSystem(
        "sir", "SIR epidemic", "Susceptible, infected and recovered, with the reproduction number.",
        (
            "S' = -beta*S*I/N", "I' = beta*S*I/N - gamma*I", "R' = gamma*I",
            "S({start}) = N - I0", "I({start}) = I0", "R({start}) = 0", "R0 = beta/gamma",
        ),
        ("S", "I", "R"), "I", "1/(exp(2*(4 - x)) + exp(0.6*(x - 4)))",
    ),
    NamedSystem(
        "lotka_volterra", "Lotka-Volterra", "The cycles of a prey and its predator.",
        (
            "prey' = alpha*prey - beta*prey*predator",
            "predator' = delta*prey*predator - gamma*predator",
            "prey({start}) = prey0", "predator({start}) = predator0",
        ),
        ("prey", "predator"), "prey",
        "exp(1.3*sin(1.6*x))",
    ),
)}
# fmt: on
