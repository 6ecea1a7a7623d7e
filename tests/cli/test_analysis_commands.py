"""`lsqstudio diagnose`, `compare`, `suggest` and `predict` agree with the Python API."""

import json

import numpy as np
import pytest

from lsqstudio.api import fit
from lsqstudio.cli import main

X = np.arange(1.0, 31)
Y = 0.1 * (X - 12) ** 2 + np.random.default_rng(0).normal(0, 0.5, 30)


@pytest.fixture
def run_command(tmp_path, capsys):
    path = tmp_path / "data.csv"
    rows = (f"{x},{y},{'test' if x % 5 == 0 else 'train'}" for x, y in zip(X, Y, strict=True))
    path.write_text("\n".join(["x,y,split", *rows]))

    def run_command(command, *options):
        """Return the parsed JSON output and the text output, or the error message."""
        if main([command, str(path), *options, "--format=json"]):
            return capsys.readouterr().err
        record = json.loads(capsys.readouterr().out)
        assert main([command, str(path), *options]) == 0
        return record, capsys.readouterr().out

    return run_command


def test_diagnose_reports_statistics_and_findings(run_command):
    record, text = run_command("diagnose")
    assert record["aicc"]["value"] == pytest.approx(fit(X, Y).statistics.aicc.value)
    assert [finding["kind"] for finding in record["verdict"]] == ["pattern"]
    assert "No x is repeated." in text


def test_compare_holds_out_rows_by_column_value(run_command):
    record, text = run_command("compare", "--with=poly(2)", "--hold-out=split=test")
    expected = fit(X, Y, "poly(2)").hold_out(X % 5 == 0).test_rmse
    assert record["hold_out"]["poly(2)"]["test_rmse"] == pytest.approx(expected)
    assert "poly(2) is best" in text
    assert "It has test and train" in run_command("compare", "--hold-out=split=valid").replace(
        "train and test", "test and train"
    )


def test_suggest_ranks_the_true_model_first(run_command, monkeypatch):
    monkeypatch.setattr("lsqstudio.analysis.model_selection.LIBRARY", {})
    assert run_command("suggest", "--count=1")[0]["suggestions"][0]["model"] == "poly(2)"


def test_predict_matches_the_python_api(run_command):
    flags = "--at=40", "--x-for=5", "--slope=3", "--area=1,9", "--extrema"
    record, text = run_command("predict", "--model=poly(2)", *flags)
    expected = fit(X, Y, "poly(2)")
    assert record["at"][0]["prediction"] == pytest.approx(expected.band(40).prediction[:, 0])
    assert len(record["x_for"][0]["solutions"]) == 2
    assert record["area"][0]["value"] == pytest.approx(expected.area(1, 9).value)
    assert "Extrapolated" in text
    assert "Give at least one of" in run_command("predict")
