"""Which files the command line replaces, and what it writes to its streams."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lsqstudio.cli import main
from lsqstudio.document.exported_files import is_exported_file
from lsqstudio.document.storage import load_document
from lsqstudio.export.batch import BATCH_FORMATS
from lsqstudio.export.formats import FORMATS

TABLES = {
    "a.csv": "t,v (µm)\n1,3.1\n2,4.9\n3,7.2\n4,8.8\n5,11.1\n",
    "b.csv": "t,v\n1,1.2\n2,1.9\n3,3.1\n4,4.2\n5,4.9\n",
}
MAIN = [sys.executable, "-m", "lsqstudio"]


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in TABLES.items():
        Path(name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize("command", ["fit", "batch"])
@pytest.mark.parametrize("target", ["b.csv", "b.txt"])
def test_other_measurements_need_force(command, target, capsys):
    Path(target).write_text(TABLES["b.csv"])
    assert main([command, "a.csv", "--output", target]) == 1
    assert "--force" in capsys.readouterr().err
    assert Path(target).read_text() == TABLES["b.csv"]
    assert main([command, "a.csv", "--output", target, "--force"]) == 0
    assert is_exported_file(Path(target))


def test_force_does_not_replace_the_input():
    assert main(["fit", "a.csv", "--output", "a.csv", "--force"]) == 1


@pytest.mark.parametrize(
    ("command", "format"),
    [
        *(("fit", name) for name in FORMATS if name not in ("peaks", "unknowns")),
        *(("batch", name) for name in BATCH_FORMATS),
    ],
)
def test_every_export_is_recognized_and_can_be_repeated(command, format):
    arguments = [command, "a.csv", "--format", format, "--output", "out.dat", "--dpi", "30"]
    assert main(arguments) == 0
    assert is_exported_file(Path("out.dat"))
    if format in BATCH_FORMATS:
        assert main([*arguments, "--decimal-out", "comma"]) == 0
        assert is_exported_file(Path("out.dat"))


@pytest.mark.parametrize("command", ["fit", "batch"])
def test_document_from_other_data_needs_force(command, capsys):
    assert main([command, "a.csv", "--save", "work.lsq"]) == 0
    Path("a.csv").write_text(TABLES["a.csv"] + "6,13\n", encoding="utf-8")
    assert main([command, "a.csv", "--save", "work.lsq"]) == 0
    assert main([command, "work.lsq", "--save", "work.lsq"]) == 0
    assert main([command, "b.csv", "--save", "work.lsq"]) == 1
    assert main([command, "b.csv", "--output", "work.lsq", "--format", "csv"]) == 1
    assert capsys.readouterr().err.count("--force") == 2
    assert len(load_document("work.lsq").current) == 6
    assert main([command, "b.csv", "--save", "work.lsq", "--force"]) == 0


def test_batch_over_a_directory_skips_its_own_output(capsys):
    for suffix in [*BATCH_FORMATS.values(), ".csv"]:
        assert main(["batch", ".", "--output", f"table{suffix}"]) == 0
    assert [each["series"] for each in json.loads(Path("table.json").read_text())] == [*TABLES]


def test_colliding_series_names_are_not_absolute(tmp_path):
    paths = [tmp_path / name / "run.csv" for name in ("cold", "warm")]
    for path in paths:
        path.parent.mkdir()
        path.write_text(TABLES["b.csv"])
    assert main(["batch", *map(str, paths), "--save", "work.lsq"]) == 0
    names = [series.name for series in load_document("work.lsq").series]
    assert names == ["cold/run.csv", "warm/run.csv"]


def test_redirected_output_is_utf8_and_is_not_read_as_a_series():
    with Path("out.txt").open("wb") as file:
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        subprocess.run([*MAIN, "batch", "."], stdout=file, env=environment, check=True)
    text = Path("out.txt").read_text(encoding="utf-8")
    assert "Fitted 2 of 2 series" in text and "R²" in text


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_on_standard_output_is_one_message():
    with Path("/dev/full").open("wb") as file:
        result = subprocess.run([*MAIN, "fit", "a.csv"], stdout=file, stderr=subprocess.PIPE)
    assert result.returncode == 1
    assert result.stderr == b"lsqstudio: Can't write to standard output: no space left on device.\n"
