"""Code exports. The generated Python and C are executed and compared with `predict`."""

import ctypes
import re
import runpy
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lsqstudio
from lsqstudio import FitError
from lsqstudio.api import Fit
from lsqstudio.document import Series
from lsqstudio.document.document import FileOrigin
from lsqstudio.document.edits import set_excluded
from lsqstudio.export import ExportContext, ExportOptions, script
from lsqstudio.export.formats import FORMATS, render_export, write_export
from lsqstudio.export.languages import make_identifiers
from lsqstudio.formula import FUNCTIONS
from lsqstudio.solver import FitOptions
from lsqstudio.solver.models.library import LIBRARY
from lsqstudio.tables import ReadOptions

LANGUAGES = ("python", "c", "matlab", "r", "julia", "javascript")
COMPILER = shutil.which("cc")
requires_compiler = pytest.mark.skipif(COMPILER is None, reason="There is no C compiler.")


def make_fixed_context(model, values, x):
    """Fix all parameters at `values`, which avoids a slow search."""
    return ExportContext(lsqstudio.fit(x, np.arange(len(x)), model, fix=values))


def make_library_context(name):
    model = LIBRARY[name]
    return make_fixed_context(name, model.example_values, np.linspace(*model.x_range, 41))


def make_function_context(function):
    needs_positive = function.startswith(("log", "sqrt", "acosh", "gamma", "lambertw"))
    arguments = ["x + a" if needs_positive else "a*x - 0.1", "a - 1.9", "0.2"]
    if function in ("jv", "yv", "iv", "kv"):
        arguments = ["1", "x + a"]
    call = f"{function}({', '.join(arguments[: FUNCTIONS[function].arity])})"
    return make_fixed_context(
        f"1 - 2/(9 + {call}^2) + {call}", {"a": 2}, np.linspace(-0.4, 0.5, 19)
    )


def get_predictor_columns(context):
    return np.atleast_2d(context.result.data.x.T)


def run_python(context, directory, format="python"):
    write_export(context, directory / "model.py", format)
    return runpy.run_path(str(directory / "model.py"))


def evaluate_in_c(contexts, directory, single=False):
    """Evaluate each context's `model` at its own x, from one compiled library."""
    parts = [
        f"#define model model_{i}\n#define xs xs_{i}\n#define ys ys_{i}\n"
        f"{render_export(context, 'c', ExportOptions(single=single))}"
        "#undef model\n#undef xs\n#undef ys\n"
        for i, context in enumerate(contexts)
    ]
    (directory / "model.c").write_text("".join(parts), encoding="utf-8")
    flags = ["-std=c99", "-Wall", "-Wdouble-promotion", "-pedantic", "-Werror", "-shared", "-fPIC"]
    subprocess.run(
        [COMPILER, *flags, "model.c", "-o", "model.so", "-lm"], cwd=directory, check=True
    )
    library, float_type = (
        ctypes.CDLL(directory / "model.so"),
        ctypes.c_float if single else ctypes.c_double,
    )
    actual = []
    for i, context in enumerate(contexts):
        model = library[f"model_{i}"]
        model.restype = float_type
        actual.append(
            np.array([model(*map(float_type, row)) for row in get_predictor_columns(context).T])
        )
    return actual


def compute_relative_error(actual, context):
    expected = context.result.predict(context.result.data.x)
    return abs(actual - expected).max() / (np.ptp(expected) or 1)


def parse_stated_error(code):
    return float(re.findall(r"by up to (\S+)", code)[-1])


@pytest.fixture(scope="module")
def all_model_contexts():
    function_names = [name for name, function in FUNCTIONS.items() if function.is_public]
    pieces = "if(x < 0, a, sqrt(x)) - (x >= 0.2) - (x != 0) + mod(x, 0.33) + ceil(a*x)"
    return (
        {name: make_library_context(name) for name in LIBRARY}
        | {f"{f}()": make_function_context(f) for f in function_names}
        | {"pieces": make_fixed_context(pieces, {"a": 2}, np.arange(-8, 11) / 20)}
    )


@pytest.fixture
def edge_case_contexts(make_context, timestamp_data, plane_data, parabola_data):
    names = "lambda + µ*x + int*x^2 + np*sin(x) + pow*cos(x) + M_PI/x + τ*log(x) + tau*sqrt(x)"
    x, y = parabola_data.values()
    return [
        make_context(timestamp_data, model="poly(6)"),
        make_context({"t": -timestamp_data["t"], "v": timestamp_data["v"]}, model="poly(6)"),
        make_context({"t": 1e4 + x, "v": np.exp(-x) + y / 99}, model="t*exp(-x/0.5) + c"),
        make_context(parabola_data, model="poly(0)"),
        make_context(parabola_data, model="poly(3, intercept=false)"),
        make_context(parabola_data, model="poly(14)"),
        make_context(plane_data, model="linear"),
        make_context(plane_data, model="a*x1*x2 + b*exp(-x2^2) + 1/2"),
        make_context({"coding: rot13 */ \\": x, 'T<Tc\nint z; """ ??/': y}, model=names),
    ]


def test_python_reproduces_every_model_and_function(all_model_contexts, tmp_path):
    for name, context in all_model_contexts.items():
        with np.errstate(divide="ignore"):
            actual = run_python(context, tmp_path)["model"](*get_predictor_columns(context))
        assert compute_relative_error(actual, context) < 1e-9, name
        code = render_export(context, "python")
        assert ("scipy" in code) == bool(re.search(r"special\.\w+\(|voigt_profile\(", code))


@requires_compiler
def test_c_reproduces_every_model_and_function(all_model_contexts, tmp_path):
    contexts = all_model_contexts
    for (name, context), actual in zip(
        contexts.items(), evaluate_in_c([*contexts.values()], tmp_path), strict=True
    ):
        is_table = re.search(r"C has no \w+.*, so this is a table", render_export(context, "c"))
        assert compute_relative_error(actual, context) < (2e-4 if is_table else 1e-9), name


def test_python_reproduces_edge_cases(edge_case_contexts, tmp_path):
    for context in edge_case_contexts:
        actual = run_python(context, tmp_path)["model"](*get_predictor_columns(context).tolist())
        assert actual.shape == (context.result.points,)
        assert compute_relative_error(actual, context) < 1e-9, context.result.model


@requires_compiler
def test_c_reproduces_edge_cases(edge_case_contexts, tmp_path):
    for context, actual in zip(
        edge_case_contexts, evaluate_in_c(edge_case_contexts, tmp_path), strict=True
    ):
        assert compute_relative_error(actual, context) < 1e-9, context.result.model


@requires_compiler
def test_float32_code_states_its_maximum_error(make_context, timestamp_data, tmp_path):
    contexts = [
        make_context(timestamp_data, model="poly(6)"),
        make_library_context("damped_sine"),
        make_library_context("voigt"),
    ]
    for context, actual in zip(
        contexts, evaluate_in_c(contexts, tmp_path, single=True), strict=True
    ):
        stated = parse_stated_error(render_export(context, "c", ExportOptions(single=True)))
        error = abs(actual - context.result.fitted).max()
        assert stated / 10 < error < 1.5 * stated


def test_float32_code_rejects_an_out_of_range_coefficient(make_context, timestamp_data):
    context = make_context(
        {"t": timestamp_data["t"] * 1e4, "v": timestamp_data["v"]}, model="poly(6)"
    )
    with pytest.raises(FitError, match="float can't hold"):
        render_export(context, "c", ExportOptions(single=True))


@pytest.mark.parametrize("language", LANGUAGES)
def test_polynomial_is_centered_in_horner_form_with_a_comment(
    language, make_context, timestamp_data
):
    code = render_export(make_context(timestamp_data, model="poly(6)", loss="absolute"), language)
    assert "c4 + t*(c5 + t*c6)" in code.replace(".*", "*")
    for phrase in ('"t", from 1700000000 to 1700086400', '"v"', "loss absolute", "penalty none"):
        assert phrase in code


@pytest.mark.parametrize("language", [*LANGUAGES[1:], "spreadsheet"])
def test_unsupported_function_falls_back_to_a_lookup_table(language):
    assert "has no voigt_profile, so this is a table" in render_export(
        make_library_context("voigt"), language
    )


def test_lookup_table_resolves_a_narrow_peak():
    values = {"area": 1, "center": 4.99, "sigma": 0.004, "gamma": 1e-6}
    context = make_fixed_context("voigt", values, np.linspace(0, 10, 5000))
    x, y = np.loadtxt(render_export(context, "spreadsheet").splitlines(), skiprows=2).T
    assert compute_relative_error(np.interp(context.result.data.x, x, y), context) < 2e-4


@pytest.mark.parametrize("format", [name for name in FORMATS if FORMATS[name].group == "Code"])
def test_line_breaks_in_column_names_are_sanitized(format, make_context, parabola_data):
    x, y = parabola_data.values()
    code = render_export(make_context({"a\nescaped": x, "b\r\u2028escaped": y}), format)
    assert not [line for line in code.splitlines() if line.startswith("escaped")]


def test_identifiers_are_distinct_ascii_and_preserve_valid_names():
    actual = make_identifiers(["τ", "tau", "λ", "Δé", "_a", "温度", "if", "if_"], "if".__eq__)
    assert len(set(actual.values())) == 8
    assert all(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) for name in actual.values())
    assert [actual[name] for name in ("tau", "if_", "λ")] == ["tau", "if_", "lambda"]


def test_cell_formula_handles_negation_precedence_and_decimal_comma():
    context = make_fixed_context("a*exp(-x^2) + max(x, b)", {"a": 1.5, "b": -2e-7}, np.arange(3.0))
    point_formula = render_export(context, "spreadsheet")
    assert point_formula.startswith('=1.5*EXP(-(A2^2))+MAX(A2,-2E-07)+N("Warning: ')
    comma_formula = render_export(context, "spreadsheet", ExportOptions(decimal=","))
    assert comma_formula.startswith('=1,5*EXP(-(A2^2))+MAX(A2;-2E-07)+N("Warning: ')


def test_latex_has_the_equation_and_a_row_for_each_coefficient(make_context, parabola_data):
    text = render_export(make_context(parabola_data, model="λ*x + a_b*x^2 + é"), "latex")
    assert r"y = \lambda\, x + a_{b}\, {x}^{2} + e" in text
    assert [line.split(" & ")[0].strip() for line in text.splitlines() if "$ to $" in line] == [
        r"$\lambda$",
        "$a_{b}$",
        "$e$",
    ]


def test_script_reproduces_the_fit(
    make_context, edit_series, parabola_data, plane_data, tmp_path, capsys
):
    options = {"loss": "huber", "bounds": {"c2": (-np.inf, -0.3)}, "through": ((0.0, 1.0),)}
    x, y = parabola_data.values()
    for context in (
        make_context(parabola_data, edit_series, sigma="0.1*x", model="poly(2)", **options),
        make_context(plane_data, model="linear", penalty="ridge", folds=4),
        ExportContext(lsqstudio.fit(x, y, covariance=np.eye(30) + 0.5)),
    ):
        reproduced = run_python(context, tmp_path, "script")["fit"]
        assert reproduced.params == pytest.approx(context.result.params, rel=1e-12)
    assert "Parameter" in capsys.readouterr().out


def test_script_reproduces_a_seeded_bootstrap(parabola_data, tmp_path):
    fit = lsqstudio.fit(*parabola_data.values()).bootstrap(20, seed=5)
    reproduced = run_python(ExportContext(fit), tmp_path, "script")["fit"]
    assert reproduced.stderr == pytest.approx(fit.stderr, rel=1e-9)


def test_script_reads_large_data_from_the_source_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(script, "MAX_EMBEDDED_ROWS", 5)
    rows = "".join(f"{k};{k**1.5:.3f}\n".replace(".", ",") for k in range(20))
    (tmp_path / "run.csv").write_text(f"it's x;y\n{rows}")
    table = lsqstudio.read_table("run.csv")
    series = replace(
        Series.from_table(table), origin=FileOrigin(Path("run.csv"), ReadOptions(), table, {})
    )
    series = replace(set_excluded(series, np.array([0, 8, 9]), True), sigma="0.1*x")
    context = ExportContext(Fit.from_data(series.data, FitOptions()), series)
    assert "read_table('run.csv'" in render_export(context, "script")
    assert run_python(context, tmp_path, "script")["fit"].params == context.result.params
