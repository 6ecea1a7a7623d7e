"""`lsqstudio batch`, on temporary files."""

import csv
import io
import json

import numpy as np
import pytest
from python_calamine import CalamineWorkbook

from lsqstudio import fit_many
from lsqstudio.batch.items import CANCELLED_MESSAGE
from lsqstudio.cli import main
from lsqstudio.solver.batch import vectorized

X = np.arange(1.0, 9)
YS = np.outer([1, 2, 3], X) + np.random.default_rng(0).normal(0, 0.1, (3, 8))
SLOPES = [np.polyfit(X, y, 1)[0] for y in YS]


@pytest.fixture
def run_batch(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for number, y in zip((1, 2, 10), YS, strict=True):
        write_csv(tmp_path / "runs" / f"run{number}.csv", "t,v", zip(X, y, strict=True))
    write_csv(tmp_path / "wide.csv", "t,A,B,=C", zip(X, *YS, strict=True))
    rows = [(k + 20, x, y[i]) for i, x in enumerate(X) for k, y in enumerate(YS)]
    write_csv(tmp_path / "long.csv", "well,t,v", rows)

    def run_batch(*args):
        status = main(["batch", *args])
        return status, *capsys.readouterr()

    return run_batch


def write_csv(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))


@pytest.mark.parametrize(
    ("args", "names"),
    [
        (["runs"], ["run1.csv", "run2.csv", "run10.csv"]),
        (["wide.csv", "--y", "A", "--y", "3", "--y", "=C"], ["A", "B", "=C"]),
        (["long.csv", "--group", "well"], ["20", "21", "22"]),
    ],
)
def test_series_come_from_files_columns_or_groups(run_batch, args, names):
    status, stdout, stderr = run_batch(*args, "--format", "json", "--at", "3")
    records = json.loads(stdout)
    assert (status, stderr, [record["series"] for record in records]) == (0, "", names)
    assert [record["params"]["c1"] for record in records] == pytest.approx(SLOPES)
    assert records[0]["predictions"][0]["y"] == pytest.approx(3, abs=0.2)


def test_unreadable_file_gives_a_record_with_its_error(run_batch):
    files = "runs/run1.csv", "missing.csv", "runs/run2.csv"
    status, stdout, stderr = run_batch(*files, "--format", "json", "--share", "c0")
    first, missing, last = json.loads(stdout)
    assert status == 1 and stderr.count("\n") == 1 and "missing.csv" in stderr
    assert set(missing) == {"series", "error"} and "missing.csv" in missing["error"]
    global_fit = fit_many(X, YS[:2], share="c0")
    assert last["params"]["c0"] == first["params"]["c0"]
    assert last["stderr"] == pytest.approx(global_fit[1].stderr)
    assert last["sharing"]["p"] == pytest.approx(global_fit.sharing.test.p)


def test_table_has_full_precision_and_escapes_formulas(run_batch):
    args = "wide.csv", "--y", "A", "--y", "=C"
    rows = list(csv.DictReader(io.StringIO(run_batch(*args, "--format", "csv")[1])))
    assert [row["series"] for row in rows] == ["A", "'=C"]
    assert float(rows[1]["c1 stderr"]) == fit_many(X, YS)[2].stderr["c1"]
    assert run_batch(*args, "--output", "table.xlsx")[0] == 0
    cells = CalamineWorkbook.from_path("table.xlsx")
    cells = cells.get_sheet_by_name("Series", load_merged_cells=False).to_python()
    assert (cells[2][0], cells[2][cells[0].index("c1")]) == ("=C", pytest.approx(SLOPES[2]))


def test_saved_batch_reproduces_the_table(run_batch):
    _, table, _ = run_batch("runs", "--share", "c0", "--save", "all.lsq")
    assert "sharing c0" in table
    assert run_batch("all.lsq")[1] == table


def test_interrupt_keeps_the_finished_fits(run_batch, monkeypatch):
    solve, solved_problems = vectorized.solve_problem, []

    def solve_or_interrupt(problem):
        solved_problems.append(problem)
        if len(solved_problems) == 3:
            raise KeyboardInterrupt
        return solve(problem)

    monkeypatch.setattr(vectorized, "solve_problem", solve_or_interrupt)
    status, stdout, _ = run_batch("runs", "--format", "json")
    assert status == 130
    assert [record.get("error") for record in json.loads(stdout)] == [None, None, CANCELLED_MESSAGE]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--output", "runs/run2.csv"], "run2.csv"),
        (["--format", "c"], "formats of a batch"),
        (["--model", "a*x +"], "missing after +"),
        (["--share", "k"], "no parameter 'k'"),
    ],
)
def test_error_common_to_all_series_prints_one_message(run_batch, args, message):
    status, stdout, stderr = run_batch("runs", *args)
    assert (status, stdout) == (1, "") and message in stderr


@pytest.mark.parametrize("command", ["fit", "batch"])
@pytest.mark.parametrize(
    "args",
    [
        "long.csv --output ./long.csv",
        "long.csv --save long.csv",
        "work.lsq --output long.csv",
        "work.lsq --save long.csv",
        "work.lsq --output work.lsq --format csv",
        "wide.csv --output work.lsq --format csv --save work.lsq",
    ],
)
def test_input_files_are_never_overwritten(run_batch, tmp_path, command, args):
    run_batch("long.csv", "--group", "well", "--save", "work.lsq")
    before = [(tmp_path / name).read_bytes() for name in ("long.csv", "work.lsq")]
    assert main([command, *args.split()]) == 1
    assert [(tmp_path / name).read_bytes() for name in ("long.csv", "work.lsq")] == before


def test_series_values_are_parsed_from_names(run_batch):
    rows = csv.DictReader(io.StringIO(run_batch("runs", "--format", "csv")[1]))
    assert [float(row["series value"]) for row in rows] == [1, 2, 10]
