import pickle

import pytest

from lsqstudio.formula import (
    FormulaError,
    Name,
    list_names,
    parse,
    parse_equation,
    require_known_names,
    to_source,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y = 2x^2 + 3x", "2*x**2 + 3*x"),
        ("f(x) = a e^(-x)", "a*exp(-x)"),
        ("a·e⁻ᵏˣ − 3 × x²", "a*exp(-k*x) - 3*x**2"),
        ("A sin(2πx/T + φ)", "A*sin(2*pi*x/T + φ)"),
        ("cos(ωx)", "cos(ω*x)"),
        ("a(1 - Exp[-x])", "a*(1 - exp(-x))"),
        ("(x - x₀)(x + 1)", "(x - x0)*(x + 1)"),
        ("|x - |a|| + √x", "abs(x - abs(a)) + sqrt(x)"),
        ("np.exp(x) .* ln(x).^2", "exp(x)*log(x)**2"),
        ("e*x + E + lambda", "e*x + E + lambda"),
        ("min + (max - min)*gamma*x", "min + (max - min)*gamma*x"),
        ("max(a, b, x)", "max(max(a, b), x)"),
        ("-x^2^3", "-x**(2**3)"),
        ("x^-2 * 1.5E−3", "x**(-2)*0.0015"),
        ("k1*x", "k1*x"),
        ("b(1)*(1-exp(-b(2)*x))", "b1*(1 - exp(-b2*x))"),
        ("p[0]*np.exp(-params[1]*x) + beta(3)", "p0*exp(-params1*x) + beta3"),
        ("x[:, 0]*x(:,2)*exp(1)", "x1*x2*exp(1)"),
        ("=$B$1*EXP(-x/B$2)+PI()*LOG(x)", "B1*exp(-x/B2) + pi*log10(x)"),
        ("IF(x<>0,POWER(x,2),1)", "where(x != 0, x**2, 1)"),
        (r"$\frac{V_{max} x}{K_m + x}$", "V_max*x/(K_m + x)"),
        (r"A e^{-kx} \cos\left(2\pi x/\tau_{1}\right)", "A*exp(-k*x)*cos(2*pi*x/tau_1)"),
        (r"\sqrt{x} \cdot \mathrm{erf}(\sigma x)", "sqrt(x)*erf(sigma*x)"),
        ("if(x < t0, a, b)  # a comment", "where(x < t0, a, b)"),
        ("(x ≥ 1)*a", "where(x >= 1, 1, 0)*a"),
        ("a < x <= b", "where(a < x, 1, 0)*where(x <= b, 1, 0)"),
        ("ceil(x) + x % p", "-floor(-x) + mod(x, p)"),
        ("J0(k*x) + k1(x) + besseli(2, x)", "jv(0, k*x) + kv(1, x) + iv(2, x)"),
        ("k1(1 - x) + I0(x + 1) + A(x/b)^n", "k1*(1 - x) + I0*(x + 1) + A*(x/b)**n"),
    ],
)
def test_common_notations_parse_to_the_same_tree(text, expected):
    assert to_source(parse(text)) == expected
    assert parse(expected) == parse(text)


@pytest.mark.parametrize(
    ("text", "underlined", "suggestion"),
    [
        ("a*exp(-x", "(", "a*exp(-x)"),
        ("a*x)", ")", "a*x"),
        ("a*expp(x)", "expp", "a*exp(x)"),
        ("Asin(x)", "Asin", "A*sin(x)"),
        ("Vmax(1 - x)", "Vmax", "Vmax*(1 - x)"),
        ("sin x", "sin x", "sin(x)"),
        ("sin^2(x)", "sin^2(x)", "sin(x)^2"),
        ("0,5*x", ",", "0.5*x"),
        ("exp(0,5*x)", "exp(0,5*x)", "exp(0.5*x)"),
        ("x^2/2s^2", "2s^2", "x^2/(2s^2)"),
        ("e^-2x", "-2x", "e^(-2x)"),
        ("ae^(-k*x)", "ae", "a*e^(-k*x)"),
        ("a*x +", "+", None),
        ("a * / x", "/", None),
        ("log(y) = a*x", "=", None),
        ("a$x", "$", None),
        ("a*epx(x)", "epx", "a*exp(x)"),
        ("a*erfi(x)", "erfi", None),
        ("a*ierfc(x)", "ierfc", None),
        ("airy(1 - x)", "airy", None),
        ("a*W(k*x)", "W", None),
        ("a*H(x - x0)", "H", None),
        ("a*j2(x)", "j2", None),
        ("B(a, x)", "B", None),
        ("I0(k*x)", "I0", None),
        ("a*poly(2)", "poly", None),
        ("a*x'", "'", None),
        (r"\int x", r"\int", None),
    ],
)
def test_syntax_error_has_a_span_and_a_suggestion(text, underlined, suggestion):
    with pytest.raises(FormulaError) as caught:
        parse(text)
    assert text[slice(*caught.value.span)] == underlined
    assert caught.value.suggestion == suggestion
    assert suggestion is None or parse(suggestion)


@pytest.mark.parametrize(
    "text", ["__import__('os')", "x.real.imag", "lambda: x", "x if a else: b", ""]
)
def test_python_is_not_a_formula(text):
    with pytest.raises(FormulaError):
        parse(text)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("x+" * 2001 + "x", "4,000"),
        ("(" * 51 + "x" + ")" * 51, "50"),
        ("-" * 60 + "x", "50"),
        ("x^" * 60 + "x", "50"),
        ("+".join(f"a{i}" for i in range(201)), "200"),
    ],
)
def test_limits_are_named(text, limit):
    with pytest.raises(FormulaError, match=limit):
        parse(text)


def test_long_sum_does_not_count_as_nesting():
    text = "+".join("x" * 1999)
    assert parse(text) == parse(f" {text}")
    assert to_source(parse(text)).count("x") == 1999


def test_names_come_in_order_of_appearance():
    assert list_names(parse("b*exp(-x/a) + pi*b + c")) == ("b", "x", "a", "c")


def test_an_equation_has_two_sides():
    assert parse_equation("c1 + 2c2 = 1") == (Name("c1") + 2 * Name("c2"), parse("1"))
    with pytest.raises(FormulaError, match="="):
        parse_equation("c1 + c2")


def test_an_unknown_name_is_underlined():
    text = "abs(r) + 2*R"
    with pytest.raises(FormulaError) as caught:
        require_known_names(text, parse(text), ["r", "y", "f"])
    assert (caught.value.span, caught.value.suggestion) == ((11, 12), "abs(r) + 2*r")


def test_tree_survives_pickling():
    tree = parse("a*exp(-x)")
    assert pickle.loads(pickle.dumps(tree)) == tree
