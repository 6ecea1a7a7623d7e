"""Fuzz tests: any text gives a model or a `FormulaError` with a valid span."""

import random
import tracemalloc

import numpy as np
import pytest

from lsqstudio import formula
from lsqstudio.formula import FormulaError
from lsqstudio.solver.models import LIBRARY, FormulaModel

FRAGMENTS = [
    *"+-*/^()[]{}|,;.=~ _'\"\\\n\0#$%!<>:xxxeaby019²⁻ˣ⁽⁾½√π𝜋𝑥τω−×÷ǂ٣①ﬁ℃\u0301\ud800😀",
    *("**", "1e", "1e999", "x1", "pi", "np.", "y=", "f(x)=", "poly(", "fourier(30)", "line"),
    *formula.PUBLIC_FUNCTION_NAMES,
    *LIBRARY,
]
VALID_FORMULAS = [formula.to_source(model.tree) for model in LIBRARY.values()] + [
    "gaussian + poly(2) - step"
]


def generate_mutated_text(rng):
    if rng.random() < 0.3:
        return "".join(rng.choices(FRAGMENTS, k=rng.randint(0, 8)))
    text = rng.choice(VALID_FORMULAS)
    for _ in range(rng.randint(1, 3)):
        index = rng.randint(0, len(text))
        text = text[:index] + rng.choice(["", *FRAGMENTS]) + text[index + rng.randint(0, 3) :]
    return text


def check_text(text):
    """Check the model or the error that `text` gives, and return whether it is a valid model."""
    try:
        model = FormulaModel(text)
    except FormulaError as error:
        start, end = error.span
        assert 0 <= start <= end <= len(text), text
        assert str(error).endswith((".", "?")), text
        assert "ǂ" in text or "ǂ" not in f"{error}{error.suggestion}", text
        return False
    values = dict.fromkeys(formula.list_names(model.tree), 0.7)
    assert formula.evaluate(formula.differentiate(model.tree, "x"), values).shape == ()
    assert formula.to_latex(model.tree)
    if len(printed := formula.to_source(model.tree)) < 1000 and printed.count("(") < 50:
        reparsed = formula.evaluate(formula.parse(printed), values)
        np.testing.assert_allclose(reparsed, formula.evaluate(model.tree, values), err_msg=text)
    return True


def test_mutated_text_is_parsed_or_rejected_with_a_span():
    rng = random.Random(0)
    accepted = [check_text(generate_mutated_text(rng)) for _ in range(1500)]
    assert 100 < sum(accepted) < 1400


@pytest.mark.parametrize(
    "text",
    [
        "9^" * 49 + "x",
        "x^" * 1999 + "x",
        "-" * 3999 + "x",
        "√" * 3999 + "x",
        "|" * 4000,
        "x" + "²" * 3999,
        "x" + "/x" * 300,
        "x" + "⁽" * 3999,
        "step(" * 49 + "x" + ")" * 49,
        "max(" + "x," * 100 + "x)",
        "+".join(["fourier(30)"] * 300),
        "+".join(["line"] * 799),
        "poly(" + "9" * 3990 + ")",
        "a" * 3990 + "(x)",
        " " * 3999 + "=",
        "x+" * 500_000,
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_extreme_text_takes_little_memory(text):
    check_text("x")
    tracemalloc.start()
    try:
        check_text(text)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
