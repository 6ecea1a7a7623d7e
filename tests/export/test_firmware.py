"""Exported surfaces, inverses and lookup tables, compiled and held to their stated errors."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest

import lsqstudio
from lsqstudio import FitError

X = np.linspace(0.5, 5, 40)
TEST_X = np.random.default_rng(0).uniform(0.5, 5, 3000)
PRECISIONS = pytest.mark.parametrize("is_single", [False, True])


@pytest.fixture
def compile_c(tmp_path):
    """Return a function that compiles code, and gives a vectorized function of it by name."""
    if not (compiler := shutil.which("cc")):
        pytest.skip("There is no C compiler.")

    def compile_function(code, name, is_single, argument_count=1):
        source, library = tmp_path / "fit.c", tmp_path / f"{name}.so"
        source.write_text(code, "utf-8")
        flags = ["-std=c99", "-Wall", "-Wdouble-promotion", "-Werror", "-shared", "-fPIC"]
        subprocess.run([compiler, *flags, source, "-o", library, "-lm"], check=True)
        function = getattr(ctypes.CDLL(str(library)), name)
        function.restype = ctypes.c_float if is_single else ctypes.c_double
        function.argtypes = [function.restype] * argument_count
        return np.vectorize(function, [float])

    return compile_function


def read_stated_error(code, is_single, subject="it misses the curve"):
    pattern = rf"In {'float' if is_single else 'double'}\b.*{subject} by up to (\S+)"
    return float(re.search(pattern, code)[1])


@PRECISIONS
@pytest.mark.parametrize("degree", [2, 6])
def test_surface_is_nested_and_within_its_stated_error(compile_c, degree, is_single):
    x = np.random.default_rng(1).uniform([9e4, 280], [1.1e5, 340], (2000, 2))
    y = np.exp(x[:, 0] / 4e4) * np.sin(x[:, 1] / 40)
    result = lsqstudio.fit(x, y, f"poly({degree})")
    code = result.export("c", single=is_single, function_name="compensate")
    points = np.random.default_rng(2).uniform(*result.data.x_range, (3000, 2))
    errors = compile_c(code, "compensate", is_single, 2)(*points.T) - result.predict(points)
    assert "pow" not in code
    assert code.partition("return")[2].count("*") == len(result.params) - 1
    assert abs(errors).max() <= read_stated_error(code, is_single) < (1e-4 if is_single else 1e-8)


@PRECISIONS
def test_levels_are_numbered_in_code(compile_c, is_single):
    sites = np.resize(["b", "a", "c"], len(X))
    result = lsqstudio.fit(
        {"t": X, "site": sites}, X**2 + X * (sites == "c"), "poly(2, slopes=true)"
    )
    code = result.export("c", single=is_single)
    assert '0 for "b", 1 for "a" or 2 for "c"' in code
    assert compile_c(code, "model", is_single, 2)(3, [0, 1, 2]) == pytest.approx([9, 9, 12])


@PRECISIONS
@pytest.mark.parametrize(
    ("model", "y", "has_closed_form"),
    [
        ("poly(2)", X + X**2, True),
        ("a*exp(-x/tau) + c", 3 * np.exp(-X / 2) + 1, True),
        ("v*x/(k + x)", 3 * X / (2 + X), True),
        ("poly(5)", np.log(X), False),
        ("spline", -np.sqrt(X), False),
    ],
)
def test_inverse_is_within_its_stated_error(compile_c, model, y, has_closed_form, is_single):
    result = lsqstudio.fit(X, y, model)
    code = result.export("c", single=is_single, inverse=True, function_name="sensor")
    errors = compile_c(code, "sensor_inverse", is_single)(result.predict(TEST_X)) - TEST_X
    stated = read_stated_error(code, is_single, "the inverse misses x")
    assert ("in closed form" in code) == has_closed_form
    assert abs(errors).max() <= stated < (1e-3 if is_single or model == "spline" else 1e-12)


def test_iterative_inverse_runs_in_python():
    result, namespace = lsqstudio.fit(X, np.log(X), "poly(5)"), {}
    exec(result.export("python", inverse=True), namespace)
    roots = namespace["model_inverse"]([*result.predict([1, 4]), 100])
    np.testing.assert_allclose(roots, [1, 4, np.nan], rtol=1e-13)


@PRECISIONS
@pytest.mark.parametrize(("model", "error"), [("poly(9)", 1e-2), ("poly(9)", 1e-4), ("line", 1e-3)])
def test_lookup_table_is_within_its_stated_error(compile_c, model, error, is_single):
    result = lsqstudio.fit(X, np.sin(2 * X), model)
    code = result.export("c", single=is_single, lookup_error=error, function_name="table")
    errors = compile_c(code, "table", is_single)(TEST_X) - result.predict(TEST_X)
    assert abs(errors).max() <= read_stated_error(code, is_single) <= error


@pytest.mark.parametrize("segment_count", [1, 7, 40])
def test_lookup_table_of_a_parabola_has_the_fewest_rows(segment_count):
    # The best line over a width h misses x^2 by h^2 / 8.
    error = 1.02 * (np.ptp(X) / segment_count) ** 2 / 8
    code = lsqstudio.fit(X, X**2, "poly(2)").export("c", lookup_error=error)
    assert f"A table of {segment_count + 1} rows" in code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inverse": True}, "not monotonic, and turns at x = 2\\."),
        ({"lookup_error": 0}, "must be above 0"),
        ({"lookup_error": 1e-12}, "more than 2,000 rows"),
        ({"function_name": "f(); int g"}, "must be a letter"),
        ({"function_name": "exp"}, "already in use"),
    ],
)
def test_bad_request_names_its_cause(options, message):
    with pytest.raises(FitError, match=message):
        lsqstudio.fit(X, (X - 2) ** 2, "poly(2)").export("c", **options)


@pytest.mark.parametrize("lookup_error", [None, 0.001, 0.05])
def test_error_at_the_data_is_stated_and_held_to_the_tolerance(compile_c, lookup_error):
    result = lsqstudio.fit(X, np.log(X), "poly(tolerance=0.02)")
    code = result.export("c", single=True, lookup_error=lookup_error)
    error = abs(compile_c(code, "model", True)(X) - np.log(X)).max()
    stated_error = float(re.search(r"fitted points is (\S+)", code)[1])
    assert error <= stated_error < 1.1 * error
    assert ("exceeds the tolerance" in code) == (error > 0.02) == (lookup_error == 0.05)


@pytest.mark.parametrize("language", ["c", "python", "matlab", "r", "julia", "javascript"])
@pytest.mark.parametrize(
    ("model", "options"),
    [("line", {}), ("spline", {"inverse": True}), ("A' = k/A; A(0) = a; y = A", {})],
)
def test_function_name_replaces_the_default_everywhere(language, model, options):
    code = lsqstudio.fit(X, np.sqrt(X + 1), model).export(language, function_name="ntc", **options)
    assert re.search(r"\bntc(\(| <-)", code)
    assert not re.search(r"\bmodel(_\w+)?(\(| <-)", code)
