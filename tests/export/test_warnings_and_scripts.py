"""Serious findings travel in every export, and scripts repeat global fits from any directory."""

import io
import runpy
import zipfile

import numpy as np
import pytest

import lsqstudio
from lsqstudio.cli import main
from lsqstudio.export import script
from lsqstudio.export.formats import CODE, FORMATS, TABLES

X = np.linspace(0, 10, 40)
NOISE = np.random.default_rng(0).normal(0, 0.05, (3, 40))


@pytest.fixture(scope="module")
def underfit():
    return lsqstudio.fit(X, X**2 + NOISE[0])


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in ("peaks", "unknowns")])
def test_serious_finding_is_in_every_format(underfit, name):
    headline = next(finding.headline for finding in underfit.verdict if finding.serious)
    content = underfit.export(name, dpi=30)
    if name == "xlsx":
        content = zipfile.ZipFile(io.BytesIO(content)).read("xl/worksheets/sheet1.xml")
    if isinstance(content, bytes):
        assert headline.encode() in content or headline.encode("utf-16-be") in content
        return
    assert (f"Warning: {headline}" if FORMATS[name].group == CODE else headline) in content
    if FORMATS[name].group == TABLES:
        assert content.splitlines()[0].endswith("warning")


def test_serious_finding_is_in_the_table_of_unknowns():
    fit = lsqstudio.fit([*X, np.nan], [*(X**2 + NOISE[0]), 30.0])
    assert fit.export("unknowns").splitlines()[0].endswith("warning")


@pytest.mark.parametrize("name", ["csv", "data", "c", "latex", "spreadsheet"])
def test_sound_fit_has_no_warning(name):
    assert "warning" not in lsqstudio.fit(X, X + NOISE[0]).export(name).lower()


@pytest.mark.parametrize("command", ["fit", "batch"])
def test_serious_finding_goes_to_standard_error(underfit, command, tmp_path, capsys):
    np.savetxt(tmp_path / "run.csv", np.c_[X, underfit.data.y], delimiter=",")
    assert main([command, str(tmp_path / "run.csv"), "--format", "csv"]) == 0
    error = capsys.readouterr().err
    assert error.startswith("Warning: ") and underfit.verdict[0].headline in error


def test_rejected_sharing_is_a_warning():
    batch = lsqstudio.fit_many(X, np.outer([1, 2, 3], X) + NOISE, "line", share="slope")
    for content in (batch.export("csv"), batch[1].export("python")):
        assert batch.sharing.conclusion in content


@pytest.mark.parametrize("sigma", [None, 0.05])
def test_script_repeats_a_global_fit(sigma, tmp_path):
    y = np.outer([2, 3, 5], np.exp(-X / 2.5)) + NOISE
    expected = lsqstudio.fit_many(X, y, "a*exp(-x/tau) + c", sigma=sigma, share="tau")[1]
    expected.save(tmp_path / "fit.py", "script")
    actual = runpy.run_path(str(tmp_path / "fit.py"))["fit"]
    assert actual.params == pytest.approx(expected.params)
    assert actual.stderr == pytest.approx(expected.stderr)


def test_script_finds_its_data_after_both_have_moved(tmp_path, monkeypatch):
    monkeypatch.setattr(script, "MAX_EMBEDDED_ROWS", 5)
    old = tmp_path / "old"
    (old / "code").mkdir(parents=True)
    np.savetxt(old / "run.csv", np.c_[X, X + NOISE[0]], delimiter=",")
    arguments = ["fit", str(old / "run.csv"), "--format", "script"]
    assert main([*arguments, "--output", str(old / "code/fit.py")]) == 0
    path = old.rename(tmp_path / "new") / "code/fit.py"
    assert str(tmp_path) not in path.read_text(encoding="utf-8")
    assert runpy.run_path(str(path))["fit"].points == len(X)
