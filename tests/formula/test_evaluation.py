import numpy as np
import pytest
import scipy.special
import ziamath

from lsqstudio.formula import (
    FUNCTIONS,
    Dialect,
    Evaluator,
    Name,
    Number,
    call,
    differentiate,
    evaluate,
    parse,
    to_latex,
    to_source,
)

PUBLIC_NAMES = [name for name, function in FUNCTIONS.items() if function.is_public]


def build_call(name):
    arguments = [Name("a") + (name == "acosh"), Name("b"), Name("c")]
    return call(name, *arguments[: FUNCTIONS[name].arity])


def compute_central_difference(tree, values, name, step=1e-4):
    """Of fourth order, so that the step can be far above the roundoff of special functions."""
    samples = [evaluate(tree, values | {name: values[name] + k * step}) for k in (-2, -1, 1, 2)]
    return np.array([1, -8, 8, -1]) @ np.array(samples) / (12 * step)


@pytest.mark.parametrize("name", [*PUBLIC_NAMES, "+", "-", "*", "/", "^", "neg"])
def test_first_and_second_derivatives_match_differences(name):
    values = dict(zip("abc", np.random.default_rng(0).uniform(0.2, 0.8, (3, 20)), strict=True))
    for variable in "abc":
        for tree in (build_call(name), differentiate(build_call(name), "a")):
            exact = evaluate(differentiate(tree, variable), values)
            assert exact == pytest.approx(
                compute_central_difference(tree, values, variable), rel=1e-6, abs=1e-7
            )


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_every_function_has_the_name_and_values_of_numpy_or_scipy(name):
    references = {**vars(scipy.special), **vars(np), "min": min, "max": max}
    arguments = [0.3 + (name == "acosh"), 0.5, 0.7][: FUNCTIONS[name].arity]
    assert evaluate(call(name, *arguments), {}) == pytest.approx(references[name](*arguments))


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_every_function_can_be_typeset(name):
    assert "<svg" in ziamath.Latex(to_latex(build_call(name) / Name("tau_1") ** 2)).svg()


def test_a_voigt_profile_becomes_a_lorentzian_without_losing_its_derivatives():
    values = {"x": np.linspace(-5, 5, 11), "s": 1e-7, "g": 0.5}
    voigt, lorentzian = parse("voigt(x, s, g)"), parse("g/(pi*(x^2 + g^2))")
    for name in "xg":
        actual, expected = (
            evaluate(differentiate(tree, name), values) for tree in (voigt, lorentzian)
        )
        assert actual == pytest.approx(expected, rel=1e-10, abs=1e-15)


def test_a_power_of_zero_does_not_depend_on_the_exponent():
    assert evaluate(differentiate(parse("x^b"), "b"), {"x": 0.0, "b": 1.5}) == 0


def test_derivatives_are_simplified():
    assert to_source(differentiate(parse("a*x^2 + b*x + c"), "b")) == "x"
    assert differentiate(parse("a*sign(x - c)"), "c") == Number(0)


def test_overflow_and_domain_errors_give_infinity_or_nan_without_warnings():
    assert np.isinf(evaluate(parse("9^9^9"), {}))
    assert np.isnan(evaluate(parse("sqrt(x)"), {"x": -1}))


def test_results_take_the_shape_of_all_the_inputs():
    assert evaluate(parse("2*a"), {"a": [[1], [2]], "x": [0, 0, 0]}).tolist() == [[2] * 3, [4] * 3]


def test_a_tree_that_is_part_of_another_is_still_returned():
    inner, outer = Evaluator([parse("x + 1"), parse("(x + 1)^-3")])({"x": 1.0})
    assert (inner, outer) == (2, 0.125)


def generate_tree(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return Name("x") if rng.random() < 0.5 else Number(rng.normal())
    function = rng.choice(["+", "-", "*", "/", "^", "neg", "abs"])
    return call(
        function, *(generate_tree(rng, depth - 1) for _ in range(FUNCTIONS[function].arity))
    )


def test_printed_source_parses_to_the_same_values():
    rng, values = np.random.default_rng(0), {"x": np.array([0.7, 1.9])}
    for _ in range(300):
        tree = generate_tree(rng, 4)
        np.testing.assert_array_equal(
            evaluate(parse(to_source(tree)), values), evaluate(tree, values)
        )


def test_dialect_templates_replace_functions_and_operators():
    tree = parse("-x^2 + log(pi*x)")
    assert Dialect({"^": "pow({0}, {1})", "pi": "M_PI"}).write(tree) == "-pow(x, 2) + log(M_PI*x)"
    assert (
        Dialect({"log": "LN({0})"}, is_negation_before_power=True).write(tree)
        == "-(x^2) + LN(pi*x)"
    )


def test_latex_keeps_the_order_and_typesets_names():
    assert to_latex(parse("c - (x - x0)/tau_1*2e-9")) == (
        r"c - \frac{x - x_{0}}{\tau_{1}} \cdot 2 \times 10^{-9}"
    )
