"""File formats, encodings, large files, size limits and the `table` command."""

import datetime as dt
import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from click.testing import CliRunner

from lsqstudio.cli.table import table as table_command
from lsqstudio.errors import FitError
from lsqstudio.progress import Cancelled, watch_progress
from lsqstudio.tables import data_block, options, read_preview, read_table


@pytest.fixture
def workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Empty")
        book.add_worksheet("About").write("A1", "Simulated data")
        sheet = book.add_worksheet("Growth")
        sheet.write("B2", "Growth of a seedling")
        sheet.write_row("B4", ["Day", "Height\n(cm)", "Waited"])
        date, duration = (
            book.add_format({"num_format": number_format})
            for number_format in ("dd/mm/yy", "[h]:mm:ss")
        )
        for i, height in enumerate([1.125, 1 / 4, 950]):
            sheet.write_datetime(4 + i, 1, dt.date(2026, 3, 1 + i), date)
            sheet.write(4 + i, 2, height)
            sheet.write(4 + i, 3, i * 0.75, duration)
        sheet.write_row("B8", ["Total", 951.375])
        other = book.add_worksheet("Other")
        other.write_column("A1", ["v", 1.5, 2.5])
    return path


def test_workbook_defaults_to_first_sheet_with_a_table(workbook):
    table = read_table(workbook)
    assert table.sheets == ("Empty", "About", "Growth", "Other")
    assert table.options.sheet == "Growth"
    assert table.lines.tolist() == [5, 6, 7]
    assert table["Day"].tolist() == [0, 1, 2]
    assert table["Height (cm)"].tolist() == [1.125, 0.25, 950]
    assert table["Waited"].tolist() == [0, 64800, 129600]


def test_xls_matches_xlsx(workbook):
    xls, xlsx = read_table(Path(__file__).with_name("growth.xls")), read_table(workbook)
    assert (xls.names, xls.lines.tolist()) == (xlsx.names, xlsx.lines.tolist())
    for name in xlsx.names:
        assert xls[name].tolist() == xlsx[name].tolist()


def test_sheet_is_selected_by_name_or_number(workbook):
    assert (
        read_table(workbook, sheet="Other").names == read_table(workbook, sheet=4).names == ("v",)
    )
    assert read_preview(workbook, sheet="Other") == "v\n1.5\n2.5"
    with pytest.raises(FitError, match=r"no sheet 'Gone'.*'Growth'"):
        read_table(workbook, sheet="Gone")


def test_opendocument(tmp_path):
    cell = '<table:table-cell office:value-type="float" office:value="{}"/>'
    rows = "".join(
        f"<table:table-row>{cell.format(i)}{cell.format(i / 4)}</table:table-row>" for i in range(4)
    )
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="A">{rows}</table:table>')
    assert read_table(tmp_path / "book.ods")[2].tolist() == [0, 0.25, 0.5, 0.75]


def test_oversized_sheet_is_rejected_before_allocation(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("ZZ1000000", 1)
    with pytest.raises(FitError, match="ZZ1000000"):
        read_table(tmp_path / "far.xlsx")


def test_parquet(tmp_path):
    times = [dt.datetime(2026, 3, 1, 0, 0, 1), dt.datetime(2026, 3, 2)]
    columns = {"t": times, "n": [1, None], "group": ["a", None], "d": [dt.timedelta(0, 90)] * 2}
    pl.DataFrame(columns).write_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    np.testing.assert_array_equal([table[k] for k in "tnd"], [[1, 86400], [1, np.nan], [90, 90]])
    assert table.columns[2].labels.tolist() == ["a", ""]


def test_npy(tmp_path):
    path, array = tmp_path / "a.npy", np.random.default_rng(0).normal(size=(9, 2))
    for saved in (array, array.T, np.rec.fromarrays(array.T, names="a,b")):
        np.save(path, saved)
        assert read_table(path)[2].tolist() == array[:, 1].tolist()
    np.save(path, np.array([{}], object))
    with pytest.raises(FitError, match="Python objects"):
        read_table(path)


def test_truncated_binary_files_are_rejected(tmp_path, workbook):
    np.save(tmp_path / "a.npy", np.ones(99))
    pl.DataFrame({"a": range(99)}).write_parquet(tmp_path / "a.parquet")
    for path in (workbook, tmp_path / "a.npy", tmp_path / "a.parquet"):
        path.write_bytes(path.read_bytes()[:-60])
        with pytest.raises(FitError, match="cut off"):
            read_table(path)


def test_non_table_files_are_rejected(tmp_path):
    (tmp_path / "noise").write_bytes(np.random.default_rng(0).bytes(5000))
    (tmp_path / "empty").touch()
    messages = {
        "noise": "binary",
        "empty": "is empty",
        "gone": "can't be read",
        ".": "can't be read",
    }
    for name, message in messages.items():
        with pytest.raises(FitError, match=message):
            read_table(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["T (°C)", "Größe ± €", "“Å” – ‰", "°"])
def test_column_names_are_decoded_in_each_encoding(tmp_path, encoding, name):
    (tmp_path / "t.csv").write_text(f"x;{name};;;\n1;–2,5;;;\n2;3;;;\n", encoding)
    assert read_table(tmp_path / "t.csv")[name].tolist() == [-2.5, 3]


def test_row_and_byte_limits(tmp_path, monkeypatch):
    path = tmp_path / "big.csv"
    path.write_text("1,2.5\n" * 11)
    monkeypatch.setattr(options, "MAX_ROWS", 10)
    with pytest.raises(FitError, match="million rows"):
        read_table(path)
    monkeypatch.setattr(options, "MAX_BYTES", 10)
    with pytest.raises(FitError, match="GB"):
        read_table(path)


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    values = np.random.default_rng(0).normal(size=60_000)
    lines = ["x,y", *(f"{i},{value!r}" for i, value in enumerate(values.tolist()))]
    lines[30_000:30_003] = ["sensor reset", "30000,1,5", "30001,overload"]
    path = tmp_path_factory.mktemp("large") / "large.csv"
    path.write_text("\n".join(lines))
    return path, values


def test_irregular_lines_in_a_large_file_are_reported(large_file):
    path, values = large_file
    table = read_table(path)
    expected = np.delete(values, [29_999, 30_000])
    expected[29_999] = np.nan
    np.testing.assert_array_equal(table["y"], expected)
    assert all(f"line {line}" in " ".join(table.notes) for line in (30_001, 30_002, 30_003))


def test_progress_and_cancellation(large_file, monkeypatch):
    monkeypatch.setattr(data_block, "_CHUNK_CELLS", 20_000)
    fractions = []

    def cancel_past_half(fraction):
        if fraction is None:
            return
        fractions.append(fraction)
        if fraction > 0.5:
            raise Cancelled

    with watch_progress(cancel_past_half), pytest.raises(Cancelled):
        read_table(large_file[0])
    assert len(fractions) > 1 and fractions == sorted(fractions)


def test_excessive_padding_is_rejected(tmp_path):
    header = ",".join(f"c{index}" for index in range(1000)) + "\n"
    wide_line = ",".join(["1.5"] * 1000) + "\n"
    (tmp_path / "t.csv").write_text(header + wide_line * 120 + "1\n" * 500_000)
    with pytest.raises(FitError, match="far fewer cells"):
        read_table(tmp_path / "t.csv")


def test_command_accepts_overrides_and_standard_input():
    text = "Run 4\nn\tv\n1\t1,146\n2\t\n"
    result = CliRunner().invoke(
        table_command, ["-", "--decimal=point", "--format=json"], input=text
    )
    assert json.loads(result.output)["columns"][1] == {"name": "v", "values": [1146, None]}
    output = CliRunner().invoke(table_command, ["-", "--decimal=comma"], input=text).output
    assert "1.146" in output and "Skipped line 1" in output


def test_command_strips_terminal_escape_sequences():
    text = "x,y\x1b[2J,tag\n1,2,a\x1b]0;b\n2,3,c\n3,5,d\n"
    output = CliRunner().invoke(table_command, ["-"], input=text, color=True).output
    assert "3 rows" in output and "\x1b" not in output
