"""Titled blocks and the flags for reading, on the command line."""

import json

import pytest

from lsqstudio.cli import main


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "samples.csv"
    path.write_text("Sample A\nx,y\n1,1\n2,2\n3,3\n\nSample B\nx,y\n1,10\n2,20\n3,30\n4,0\n")
    return str(path)


def test_batch_fits_each_block(path, capsys):
    assert main(["batch", path, "--missing=0", "--format=json"]) == 0
    slopes = {row["series"]: row["params"]["c1"] for row in json.loads(capsys.readouterr().out)}
    assert slopes == pytest.approx({"Sample A": 1, "Sample B": 10})


def test_fit_asks_which_block(path, capsys):
    assert main(["fit", path]) == 1
    assert "'Sample A' and 'Sample B'" in capsys.readouterr().err
    for block, point_count in (("Sample A", 3), ("2", 4), ("all", 7)):
        assert main(["fit", path, f"--block={block}", "--format=json"]) == 0
        assert json.loads(capsys.readouterr().out)["points"] == point_count
