"""Experiments on the command line and in Python: tests, templates, reports and unknowns."""

import json
import zipfile

import numpy as np
import pytest
from scipy import stats

from lsqstudio import Batch, fit_many, read_table
from lsqstudio.cli import main
from tests.plates import write_plate, write_standard_curve

DESIGN = "--model dose_response --share plateau --zero Blank --full DMSO --test ec50 --reference A"


def run_json(capsys, *arguments, status=0):
    assert (main([*map(str, arguments), "--format", "json"]) or 0) == status
    return json.loads(capsys.readouterr().out)


def test_a_template_analyzes_each_plate_of_a_directory(tmp_path, capsys):
    first, template = write_plate(tmp_path / "first.csv", {"A": 10, "B": 40}), tmp_path / "a.lsq"
    records = run_json(capsys, "batch", first, *DESIGN.split(), "--save", template)
    assert [record["series"] for record in records] == ["A", "B"]
    (plates := tmp_path / "plates").mkdir()
    write_plate(plates / "p1.csv", {"A": 10, "C": 90}, seed=1)
    write_plate(plates / "p2.csv", {"A": 10, "D": 20}, seed=2, x_name="nM")
    _, record, failure = run_json(capsys, "batch", plates, "--template", template, status=1)
    assert record["series"] == "p1.csv: C" and record["tests"]["ec50"]["p"] < 1e-6
    assert record["ratios"]["ec50"]["value"] == pytest.approx(9, rel=0.2)
    assert "'Dose'" in failure["error"] and "--map" in failure["error"]
    batch = Batch.from_template(template, plates / "p2.csv", mapping={"Dose": "nM"})
    batch.save(tmp_path / "p2.xlsx")
    with zipfile.ZipFile(tmp_path / "p2.xlsx") as workbook:
        assert b'"Tests"' in workbook.read("xl/workbook.xml")
        assert "xl/media/image1.png" in workbook.namelist()


def test_python_agrees_with_the_command_line(tmp_path, capsys):
    path = write_plate(tmp_path / "first.csv", {"A": 10, "B": 40})
    _, record = run_json(capsys, "batch", path, *DESIGN.split())
    x, *columns = read_table(path).columns
    batch = fit_many(
        x.values,
        {column.name: column.values for column in columns},
        "dose_response",
        share="plateau",
        replicates=3,
        normalize=("Blank", "DMSO"),
        test="ec50",
        reference="A",
    )
    assert batch["B"].params == pytest.approx(record["params"], rel=1e-5)
    assert "ec50 differs" in batch.export("html")


def test_unknowns_match_the_textbook_calibration(tmp_path, capsys):
    path = write_standard_curve(tmp_path / "elisa.csv")
    record = run_json(capsys, "fit", path, "--x", "Conc", "--y", "OD", "--model", "line")
    x, y = (read_table(path).columns[index].values[:12] for index in (1, 3))
    slope, intercept, *_ = stats.linregress(x, y)
    sd = np.sqrt(np.sum((y - intercept - slope * x) ** 2) / 10)
    expected = (0.65 - intercept) / slope
    error = sd / slope * np.sqrt(1 / 2 + 1 / 12 + (expected - x.mean()) ** 2 / (12 * x.var()))
    limits = 10 * (expected + np.array([-1, 1]) * stats.t.ppf(0.975, 10) * error)
    first, second, third = record["unknowns"]
    assert (first["concentration"], first["stderr"]) == pytest.approx((10 * expected, 10 * error))
    assert first["interval"] == pytest.approx(limits, rel=1e-4)
    assert (second["flag"], third["flag"]) == ("above the range", "below the range; below the LOD")
    assert record["lod"] == pytest.approx(3.3 * sd / slope)
    assert not any("Skipped" in note for note in record["notes"])
