from dataclasses import dataclass

import numpy as np
import pytest
from numpy import geomspace, linspace

from lsqstudio import formula
from lsqstudio.solver import FitOptions
from lsqstudio.solver.model_function import ModelFunction, ModelStructure
from lsqstudio.solver.models.formula_curve import FormulaCurve
from lsqstudio.solver.search.domain import ModelDomainError
from lsqstudio.solver.search.global_search import find_global_minimum
from lsqstudio.solver.search.structure import ParametricFormula
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.search.translation import is_translation_invariant


def parse_function(text, bounds=None):
    tree = formula.parse(text)
    names = [name for name in formula.list_names(tree) if name != "x"]
    return ParametricFormula.from_tree(
        tree, names, FitOptions(bounds=bounds or {}).get_bounds(names)
    )


@pytest.mark.parametrize(
    ("text", "truth", "x"),
    [
        ("A*p/(q - p)*(exp(-p*x) - exp(-q*x))", [5, 0.8, 0.15], linspace(0, 30, 25)),
        ("F/sqrt((w^2 - x^2)^2 + (g*x)^2)", [1e6, 6283, 40], linspace(3000, 9000, 300)),
        ("V/sqrt(R^2 + (x*L - 1/(x*C))^2)", [5, 20, 1e-2, 1e-7], geomspace(3e3, 3e5, 120)),
        ("a*exp(-z*w*x)*cos(w*sqrt(1 - z^2)*x + p)", [2, 0.03, 40, 1], linspace(0, 4, 800)),
        ("a*sin(w*x + b*x^2 + p)", [1, 5, 0.8, 0.4], linspace(0, 10, 600)),
        ("a*cos(w*x + p)*cos(d*x + q)", [1, 30, 1, 1.3, 0.3], linspace(0, 10, 800)),
        ("a*sign(sin(w*x + p)) + c", [4, 3, 0.2, 1], linspace(0, 10, 300)),
        ("a*sin(w*x + p)", [1, 44, 1], np.random.default_rng(1).uniform(0, 100, 80)),
        ("a/x^5/(exp(0.014388/(x*T)) - 1)", [3.7e-16, 5800], linspace(2e-7, 3e-6, 80)),
        ("1/(A + B*log(x) + C*log(x)^3)", [1.1e-3, 2.4e-4, 8e-8], geomspace(300, 3e5, 30)),
        ("10^(A - B/(C + x))", [8.07, 1730, 233], linspace(1, 100, 30)),
        ("n*log(x/I + 1) + R*x", [0.04, 1e-11, 2], geomspace(1e-6, 0.1, 40)),
        ("B*(P + x + K - sqrt((P + x + K)^2 - 4*P*x))", [1e8, 2e-6, 3e-7], linspace(0, 1e-5, 24)),
        ("4*d*((s/x)^12 - (s/x)^6)", [1.6e-21, 3.4e-10], linspace(3.2e-10, 8e-10, 40)),
        ("a*step(x - t)*exp(-(x - t)/tau)", [3, 2.37, 1.1], linspace(0, 10, 200)),
        ("a/(x - p) + c", [1, 5.05, 0.1], linspace(1, 10, 40)),
        ("a*sin(b*(x - m))^2/(b*(x - m))^2", [2, 620, 0.0123], linspace(-0.01, 0.035, 240)),
        ("a*sin(w*x + b*sin(v*x + q) + p)", [1, 630, 4, 44, 0.5, 1], linspace(0, 1, 1500)),
        ("(a + b*sin(v*x))*sin(w*x)", [1.5, 0.4, 5.3, 47], linspace(0, 10, 1000)),
        ("a*tan(w*x + p) + c", [1, 1.3, 0.2, 2], linspace(0, 6, 80)),
        ("a/(x - p) + b/(x - q) + c", [1, 2.13, -2, 7.77, 1], linspace(0, 10, 120)),
        (
            "(1 + T*exp(-x/u))/N/(1 + x/t)/sqrt(1 + x/t/S^2)",
            [0.3, 3e-6, 3, 2e-4, 5],
            geomspace(2e-7, 1, 180),
        ),
        (
            "g*step(x - t)*(exp(-(x - t)/u) - exp(-(x - t)/v))",
            [1, 0.012, 8e-3, 7e-4],
            linspace(0, 0.06, 600),
        ),
        ("A/(1 + F*sin(d*(12 + B/x^2)/x)^2)", [0.9, 0.35, 1200, 2e5], linspace(420, 1100, 681)),
        ("max(a + b*x, c + d*x)", [5, -1, -3, 1], linspace(0, 10, 40)),
        (
            "(a + b*x + c*x^2)/(1 + d*x + f*x^2)",
            [1, -0.1, 0.003, -0.002, 2e-5],
            linspace(5, 370, 150),
        ),
    ],
)
def test_scientific_formulas_fit_at_least_as_well_as_the_true_values(text, truth, x):
    function = parse_function(text)
    true_y = function.evaluate(np.array(truth, dtype=float), {"x": x})
    noise = np.random.default_rng(0).normal(0, 0.005 * np.ptp(true_y), len(x))
    best, *_ = find_global_minimum(function, SearchSample({"x": x}, true_y + noise)).minima
    assert best.converged and best.cost <= noise @ noise


def test_an_ill_conditioned_fit_converges_to_nine_digits():
    function, x = parse_function("a*exp(-p*x) + b*exp(-q*x) + c*exp(-r*x)"), linspace(0, 1.2, 25)
    truth = np.array([0.2, 1.1, 0.9, 2.9, 1.4, 5.2])
    result = find_global_minimum(
        function, SearchSample({"x": x}, function.evaluate(truth, {"x": x}))
    )
    assert result.minima[0].values == pytest.approx(truth, rel=1e-9)


@pytest.mark.parametrize(
    ("text", "linear", "components"),
    [
        ("a*b*x/(1 + b*x)", "a", ["b"]),
        ("b + (t - b)/(1 + (x/k)^h)", "bt", ["kh"]),
        ("a + b*sign(x - c)", "ab", ["c"]),
        ("a*cos(x/p) + b*sin(x/p) + c*exp(-(x - m)^2/s)", "abc", ["p", "ms"]),
    ],
)
def test_parameter_roles_come_from_the_tree(text, linear, components):
    structure = parse_function(text).structure
    assert "".join(structure.linear) == linear
    assert sorted(map("".join, structure.components)) == sorted(components)


def test_only_components_of_the_same_form_are_exchangeable():
    text = "a*exp(-((x - m)/s)^2) + b*exp(-((x - n)/t)^2) + c/(1 + ((x - p)/u)^2)"
    assert [pair.is_exchangeable for pair in parse_function(text).structure.component_pairs] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "bounds", "expected"),
    [
        ("a*exp(b*x) + c", {}, True),
        ("a*exp(b*x)", {"a": (0, np.inf), "b": (-1, 1)}, True),
        ("a*exp(b*x)", {"a": (1, 2)}, False),
        ("a/(1 + b*exp(-k*x))", {}, True),
        ("a*sin(w*x + b*x^2 + p) + c + d*x", {}, True),
        ("a*exp(-(x - m)^2)", {"m": (0, np.inf)}, False),
        ("a + b*step(x - m) + c*max(x - n, 0)", {}, True),
        ("a*exp(-x/3000) + c", {}, True),
        ("a*x^b", {}, False),
        ("a*exp(k*(x - 1700000000))", {}, False),
        ("a*exp(-(x - 500)^2/s) + b*x + c", {}, False),
        ("a*exp(-(log(x) - 9)^2) + c", {}, False),
        ("a*exp(-5000/x) + c", {}, False),
        ("a + b*step(x - 500)", {}, False),
        ("a*(1 - exp(-k*x))", {}, False),
    ],
)
def test_translation_invariance_is_detected(text, bounds, expected):
    assert is_translation_invariant(parse_function(text, bounds)) == expected


@dataclass(frozen=True, eq=False)
class DecayWithoutTree(ModelFunction):
    """a*exp(-k*x), with only the two required methods."""

    def evaluate(self, values, x):
        parameters = self.bind_parameters(values)
        return parameters["a"] * np.exp(-parameters["k"] * x["x"])

    def compute_jacobian(self, values, x):
        parameters = self.bind_parameters(values)
        decay = np.exp(-parameters["k"] * x["x"])
        return np.stack([decay, -parameters["a"] * x["x"] * decay], axis=-1)


class LinearAmplitudeStructure(ModelStructure):
    linear = ("a",)


class SeparableDecayWithoutTree(DecayWithoutTree):
    structure = LinearAmplitudeStructure(("a", "k"))


def build_decay(function_type=DecayWithoutTree):
    return function_type(("a", "k"), np.full(2, -np.inf), np.full(2, np.inf), tree=None)


@pytest.mark.parametrize("function_type", [DecayWithoutTree, SeparableDecayWithoutTree])
def test_a_function_without_a_tree_reaches_the_same_minimum_as_its_formula(function_type):
    x = linspace(3, 4, 500)
    noise = np.random.default_rng(0).normal(0, 0.01, len(x))
    sample = SearchSample({"x": x}, 30 * np.exp(-0.7 * x) + noise)
    expected = find_global_minimum(parse_function("a*exp(-k*x)"), sample).minima[0]
    actual = find_global_minimum(build_decay(function_type), sample).minima[0]
    assert actual.converged and actual.values == pytest.approx(expected.values)


def test_a_function_without_a_tree_reports_its_undefined_rows():
    sample = SearchSample({"x": np.array([1, 2, np.nan, 4])}, np.ones(4))
    with pytest.raises(ModelDomainError, match="not finite") as raised:
        find_global_minimum(build_decay(), sample)
    assert raised.value.rows.tolist() == [False, False, True, False]


def test_a_curve_needs_no_tree():
    values, x = np.array([3, 0.7]), linspace(0, 4, 5)
    actual, expected = (
        FormulaCurve(names=("a", "k"), values=values, theta=values, terms=(), function=function)
        for function in (build_decay(), parse_function("a*exp(-k*x)"))
    )
    assert actual.build_tree() is None
    assert actual.predict(x) == pytest.approx(expected.predict(x))
    assert actual.compute_jacobian(x) == pytest.approx(expected.compute_jacobian(x))
    assert actual.compute_slope(x, 1e-5) == pytest.approx(expected.compute_slope(x, 1e-5))


@pytest.mark.parametrize("values", [[3, 0.7], [[3, 0.7], [1, -2], [0, 1]]])
def test_a_formula_has_a_jacobian_for_one_vector_or_a_batch(values):
    values, x = np.array(values), {"x": linspace(0, 4, 5)}
    jacobian = parse_function("a*exp(-k*x)").compute_jacobian(values, x)
    assert jacobian == pytest.approx(build_decay().compute_jacobian(values, x))
