"""`lsqstudio fit`, and the modules that a simple fit imports."""

import json
import subprocess
import sys

import numpy as np
import pytest

import lsqstudio
from lsqstudio.cli import main

X = np.arange(1.0, 13)
Y = 3 + 0.5 * X + np.sin(X)


@pytest.fixture
def data_file(tmp_path):
    path = tmp_path / "run.csv"
    rows = [f"{x!r},{y!r},{x % 3 + 1},a" for x, y in zip(X.tolist(), Y.tolist(), strict=True)]
    path.write_text("\n".join(["Time (s),Height,err,tag", *rows, "13,,1,a", ""]))
    return str(path)


def run_json(capsys, *args):
    assert main([*args, "--format", "json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--x 1 --y Height --sigma err", {"sigma": X % 3 + 1}),
        ("--sigma 0.05*y --weight 2.0", {"sigma": "0.05*y", "weight": 2}),
        ("--model poly(3) --loss huber", {"model": "poly(3)", "loss": "huber"}),
        ("--model poly(3) --penalty lasso", {"model": "poly(3)", "penalty": "lasso"}),
        ("--fix c0=-1e-3 --bound c1=:0.6", {"fix": {"c0": -1e-3}, "bounds": {"c1": (None, 0.6)}}),
        ("--through 0,1", {"through": [(0, 1)]}),
    ],
)  # fmt: skip
def test_command_matches_the_python_api(capsys, data_file, flags, options):
    output = run_json(capsys, "fit", data_file, *flags.split(), "--at", "-1e-3")
    expected = lsqstudio.fit(X, Y, **options)
    assert output["params"] == pytest.approx(expected.params, 1e-12)
    assert output["predictions"][0]["y"] == pytest.approx(expected.predict(-1e-3), 1e-12)
    assert any("line 14" in note for note in output["notes"])


def test_command_supports_several_predictors(capsys, data_file):
    output = run_json(capsys, "fit", data_file, "--x", "1", "--x", "err", "--y", "2", "--at", "2,3")
    expected = lsqstudio.fit(np.column_stack([X, X % 3 + 1]), Y)
    assert output["model"] == "linear"
    assert output["predictions"][0]["y"] == pytest.approx(expected.predict([2, 3]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--y Width", "no column 'Width'"),
        ("--y tag", "holds text"),
        ("--sigma 2", "write 2.0"),
        ("--sigma error", "no column 'error'"),
        ("--bound c1=0", "one colon"),
        ("--start c1", "a=1"),
        ("--penalty rigde", "not a penalty"),
        ("--output {file}", "file that was read"),
    ],
)
def test_failure_prints_one_error_line(capsys, data_file, flags, message):
    assert main(["fit", data_file, *(flag.format(file=data_file) for flag in flags.split())]) != 0
    output = capsys.readouterr()
    assert output.out == ""
    assert message in output.err
    assert output.err.count("\n") == 1


def test_polynomial_fit_imports_no_lazy_module():
    lazy_modules = ("tables.delimited", "export.formats", "solver.search.global_search", "cli.fit")
    script = "import sys, lsqstudio.cli; lsqstudio.fit([1, 2, 3], [1, 2, 4]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy.random", *(f"lsqstudio.{name}" for name in lazy_modules)} & set(loaded)


def test_polynomial_fit_imports_no_heavy_dependency():
    script = (
        "import sys, lsqstudio; lsqstudio.fit([1, 2, 3], [1, 2, 4]).stderr; "
        "print([*{'PySide6', 'scipy', 'polars', 'matplotlib', 'lark'} & set(sys.modules)])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
