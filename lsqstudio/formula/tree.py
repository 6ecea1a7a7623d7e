"""Expression trees and their traversal. Python's operators build one: `2 * Name("x") ** 3`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


class Node:
    """A frozen, hashable formula: a `Number`, a `Name` or a `Call`."""

    def __add__(self, other: "Node | float") -> "Node":
        return call("+", self, other)

    def __radd__(self, other: float) -> "Node":
        return call("+", other, self)

    def __sub__(self, other: "Node | float") -> "Node":
        return call("-", self, other)

    def __rsub__(self, other: float) -> "Node":
        return call("-", other, self)

    def __mul__(self, other: "Node | float") -> "Node":
        return call("*", self, other)

    def __rmul__(self, other: float) -> "Node":
        return call("*", other, self)

    def __truediv__(self, other: "Node | float") -> "Node":
        return call("/", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return call("/", other, self)

    def __pow__(self, other: "Node | float") -> "Node":
        return call("^", self, other)

    def __rpow__(self, other: float) -> "Node":
        return call("^", other, self)

    def __neg__(self) -> "Node":
        return call("neg", self)


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Name(Node):
    name: str


@dataclass(frozen=True, eq=False)
class Call(Node):
    """An entry of `FUNCTIONS` applied to arguments. Operators and `pi` are entries too."""

    function: str
    args: tuple[Node, ...]
    names: frozenset[str] = field(init=False, repr=False)
    _hash: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", frozenset().union(*map(get_name_set, self.args)))
        object.__setattr__(self, "_hash", hash((self.function, self.args)))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[str, tuple[Node, ...]]]:
        # The hash of a string differs between processes, so it must not be pickled.
        return Call, (self.function, self.args)

    def __eq__(self, other: object) -> bool:
        # Iterative, since a long sum is deeper than Python's recursion limit.
        pairs: list[tuple[object, object]] = [(self, other)]
        while pairs:
            a, b = pairs.pop()
            if a is b:
                continue
            if not isinstance(a, Call):
                if a != b:
                    return False
            elif isinstance(b, Call) and (a._hash, a.function) == (b._hash, b.function):
                pairs += zip(a.args, b.args, strict=True)
            else:
                return False
        return True


def as_node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else Number(float(value))


def call(function: str, *args: Node | float) -> Node:
    return Call(function, tuple(map(as_node, args)))


def get_name_set(node: Node) -> frozenset[str]:
    """Return the names in `node`, in constant time."""
    if isinstance(node, Call):
        return node.names
    return frozenset([node.name] if isinstance(node, Name) else [])


def walk(*roots: Node) -> Iterator[Node]:
    """Yield each distinct subtree once, in post-order from left to right."""
    visited: set[Node] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, is_expanded = stack.pop()
        if node in visited:
            continue
        if isinstance(node, Call) and not is_expanded:
            stack += [(node, True), *((arg, False) for arg in reversed(node.args))]
        else:
            visited.add(node)
            yield node


def reduce_tree(root: Node, combine: Callable[[Node, list[T]], T]) -> T:
    """Reduce in post-order: `combine` receives each node and the results of its arguments."""
    results: dict[Node, T] = {}
    for node in walk(root):
        args = node.args if isinstance(node, Call) else ()
        results[node] = combine(node, [results[arg] for arg in args])
    return results[root]


def list_names(node: Node) -> tuple[str, ...]:
    """Return the names in order of first appearance."""
    return tuple(subtree.name for subtree in walk(node) if isinstance(subtree, Name))


def replace_subtrees(root: Node, replacements: Mapping[Any, Node]) -> Node:
    """Replace whole subtrees simultaneously."""

    def rebuild_node(node: Node, args: list[Node]) -> Node:
        if node in replacements:
            return replacements[node]
        return Call(node.function, tuple(args)) if isinstance(node, Call) else node

    return reduce_tree(root, rebuild_node)


def substitute(root: Node, mapping: Mapping[str, Node | float]) -> Node:
    """Replace names by trees or numbers simultaneously."""
    return replace_subtrees(root, {Name(name): as_node(value) for name, value in mapping.items()})


def split_terms(node: Node) -> list[tuple[int, Node]]:
    """Return the terms of the outermost sum, each with its sign: 1 or -1."""
    terms = []
    while isinstance(node, Call) and node.function in ("+", "-"):
        terms.append((1 if node.function == "+" else -1, node.args[1]))
        node = node.args[0]
    return [(1, node), *reversed(terms)]


def sum_terms(terms: Sequence[tuple[int, Node]]) -> Node:
    """Add signed terms: the inverse of `split_terms`."""
    (_, total), *rest = terms
    for sign, term in rest:
        total = total + term if sign > 0 else total - term
    return total
