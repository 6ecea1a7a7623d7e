"""Random parameter values of plausible magnitudes, by dimensional analysis.

The logarithm of a product's magnitude is linear in those of its names. The terms of a sum should
be alike, and the argument of a function about one. These conditions are solved by weighted least
squares, with random targets and weights.
"""

from collections.abc import Callable, Sequence

import numpy as np

from lsqstudio.formula import Call, Name, Node, Number, get_evaluator, get_name_set
from lsqstudio.formula.functions import COMPARISONS
from lsqstudio.typing import Floats

_Form = dict[str, float]
"""A log magnitude as coefficients of the names' log magnitudes. The key "" holds the constant."""

_DRAWS_PER_MODEL = 12
"""The draws that share their exponents and weights, and so one factorization."""
_EXPONENTS = (0.5, 1.0, 1.0, 1.5, 2.0, 2.0, 3.0)
_ADDITIVE_FUNCTIONS = ("+", "-", "min", "max", "atan2", "mod", *COMPARISONS)
_ROOT_EXPONENTS = {"neg": 1.0, "abs": 1.0, "floor": 1.0, "sqrt": 1 / 2, "cbrt": 1 / 3}


class MagnitudeModel:
    """Linear equations in log magnitudes, with `count` random right-hand sides."""

    def __init__(self, parameters: Sequence[str], count: int, rng: np.random.Generator) -> None:
        self.count, self._parameters, self._rng = count, parameters, rng
        self._forms: dict[Node, _Form | None] = {}
        self._exponents: dict[str, float] = {}
        self._equations: list[tuple[_Form, Floats, float]] = []

    def require(
        self, node: Node, log_mean: float | Floats, spread: float, weight: float | None = None
    ) -> None:
        """Ask for log|node| to be normal with this mean and standard deviation."""
        self._add_equation(self._get_form(node), log_mean, spread, weight)

    def solve(self) -> Floats:
        """Return positive parameter values, with shape (count, parameters)."""
        others = {name for form, _, _ in self._equations for name in form} - {"", *self._parameters}
        names = [*self._parameters, *sorted(others)]
        matrix = np.array([[form.get(name, 0) for name in names] for form, _, _ in self._equations])
        targets = np.array([target - form.get("", 0) for form, target, _ in self._equations])
        weights = np.array([[weight] for _, _, weight in self._equations])
        weights *= self._rng.lognormal(0, 0.7, weights.shape)
        logarithms = np.linalg.lstsq(weights * matrix, weights * targets)[0].T
        logarithms = logarithms[:, : len(self._parameters)].clip(-300, 300)
        values = np.exp(logarithms + self._rng.normal(0, 0.4, logarithms.shape))
        for name, exponent in self._exponents.items():
            values[:, self._parameters.index(name)] = exponent
        return values

    def _add_equation(
        self,
        form: _Form | None,
        log_mean: float | Floats,
        spread: float,
        weight: float | None = None,
    ) -> None:
        if form is not None:
            targets = log_mean + self._rng.normal(0, spread, self.count)
            self._equations.append((form, targets, weight or 1 / spread))

    def _get_form(self, node: Node) -> _Form | None:
        """Return None for zero."""
        if node not in self._forms:
            self._forms[node] = self._build_form(node)
        return self._forms[node]

    def _build_form(self, node: Node) -> _Form | None:
        if isinstance(node, Name):
            return {node.name: 1.0}
        if isinstance(node, Number):
            return {"": float(np.log(abs(node.value)))} if node.value else None
        assert isinstance(node, Call)
        function, args = node.function, node.args
        if function == "^":
            return _combine_forms([self._get_form(args[0])], [self._choose_exponent(args[1])])
        if function in ("+", "-"):
            args = tuple(_flatten_sum(node))
        forms = [self._get_form(argument) for argument in args]
        if function in ("*", "/"):
            return _combine_forms(forms, [1, 1 if function == "*" else -1])
        if function in _ROOT_EXPONENTS:
            return _combine_forms(forms, [_ROOT_EXPONENTS[function]])
        if function in (*_ADDITIVE_FUNCTIONS, "where"):
            terms = forms[1:] if function == "where" else forms if function in "+-" else forms[:2]
            mean = self._equate_terms([form for form in terms if form is not None])
            return {} if function in (*COMPARISONS, "atan2") else mean
        for form in forms if function != "sign" else ():
            # An angle spans several cycles, and a logarithm takes any magnitude.
            log_mean = 2.0 if function in ("sin", "cos") else 0.3
            self._add_equation(form, log_mean, 1.0, 0.2 if function.startswith("log") else 1.0)
        return {}

    def _equate_terms(self, terms: list[_Form]) -> _Form | None:
        if not terms:
            return None
        mean = _combine_forms(terms, [1 / len(terms)] * len(terms))
        for term in terms if len(terms) > 1 else ():
            self._add_equation(_combine_forms([term, mean], [1, -1]), 0.0, 0.8)
        return mean

    def _choose_exponent(self, node: Node) -> float:
        names = get_name_set(node)
        if not names <= set(self._parameters):
            self._add_equation(self._get_form(node), 0.0, 1.0)
            return 0.0
        for name in sorted(names):
            draw = self._rng.choice(_EXPONENTS) * self._rng.lognormal(0, 0.1)
            self._exponents.setdefault(name, float(draw))
        return float(np.nan_to_num(get_evaluator(node)(self._exponents)[0], posinf=0, neginf=0))


def _flatten_sum(node: Node) -> list[Node]:
    terms = []
    while isinstance(node, Call) and node.function in ("+", "-"):
        node, term = node.args
        terms.append(term)
    return [node, *terms]


def _combine_forms(forms: Sequence[_Form | None], factors: Sequence[float]) -> _Form | None:
    total: _Form = {}
    for form, factor in zip(forms, factors, strict=True):
        if form is None:
            return None
        for name, coefficient in form.items():
            total[name] = total.get(name, 0.0) + factor * coefficient
    return total


def sample_by_magnitude(
    parameters: Sequence[str],
    add_equations: Callable[[MagnitudeModel], None],
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Return `count` positive parameter vectors that roughly meet what `add_equations` requires."""
    batches = []
    for _ in range(0, count, _DRAWS_PER_MODEL):
        add_equations(model := MagnitudeModel(parameters, _DRAWS_PER_MODEL, rng))
        batches.append(model.solve())
    return rng.permutation(np.concatenate(batches))[:count]
