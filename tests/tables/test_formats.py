"""Array and instrument formats, each written here by its own library or by hand."""

import datetime as dt
import gzip
import json
import pickle

import h5py
import nptdms
import numpy as np
import pytest
import scipy.io
import xlsxwriter

from lsqstudio.errors import FitError
from lsqstudio.tables import options, read_table

T = np.arange(12) / 2
V = np.round(np.exp(-T), 4)


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


def write_tdms(path, arrays):
    with nptdms.TdmsWriter(path) as writer:
        writer.write_segment([nptdms.ChannelObject("run", *item) for item in arrays.items()])


def write_npz(path, arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def write_json(path, arrays):
    path.write_text(json.dumps({name: array.tolist() for name, array in arrays.items()}))


def write_matlab(path, arrays):
    scipy.io.savemat(path, arrays, appendmat=False, do_compression=True)


WRITERS = [write_hdf5, write_tdms, write_npz, write_json, write_matlab]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize("write", WRITERS)
def test_vectors_of_one_length_are_a_table_and_others_are_offered(path, write):
    write(path, {"settings": np.array([1.0, 2.0]), "t": T, "v": V})
    table = read_table(path)
    assert (table.names, table["v"].tolist()) == (("t", "v"), V.tolist())
    (other,) = set(table.sheets) - {table.options.sheet}
    assert read_table(path, sheet=other)["settings"].tolist() == [1, 2]


@pytest.mark.parametrize("write", WRITERS)
def test_truncated_file_is_reported(path, write):
    write(path, {"t": T, "v": V})
    path.write_bytes(path.read_bytes()[: 20 if write is write_tdms else -40])
    with pytest.raises(FitError, match=r"damaged|empty"):
        read_table(path)


@pytest.mark.parametrize("write", [write_hdf5, write_npz, write_matlab])
def test_size_limit_applies_to_unpacked_data(path, write, monkeypatch):
    write(path, {"zeros": np.zeros((200_000, 2))})
    monkeypatch.setattr(options, "MAX_BYTES", 10**6)
    assert path.stat().st_size < 10**6
    with pytest.raises(FitError, match="exceeds the limit"):
        read_table(path)


@pytest.mark.parametrize("write", [write_hdf5, write_npz, write_matlab, write_json])
@pytest.mark.parametrize("matrix", [np.array([V, 2 * V]), np.array([V, 2 * V]).T])
def test_matrix_joins_the_vector_of_its_length(path, write, matrix):
    write(path, {"t": T, "y": matrix})
    table = read_table(path)
    assert (table.names, table["y 2"].tolist()) == (("t", "y 1", "y 2"), (2 * V).tolist())


def test_matlab_struct(path):
    write_matlab(path, {"run": {"t": T, "v": V, "gain": 2.0, "name": "first"}})
    assert read_table(path).names == ("t", "v")


def test_hdf5_external_links_and_storage_are_not_followed(path, tmp_path):
    write_hdf5(tmp_path / "other.h5", {"secret": T})
    (tmp_path / "raw").write_bytes(T.tobytes())
    with h5py.File(path, "w") as file:
        file["v"] = V
        file["link"] = h5py.ExternalLink(tmp_path / "other.h5", "secret")
        file.create_dataset("stored", T.shape, T.dtype, external=[(tmp_path / "raw", 0, T.nbytes)])
    assert read_table(path).names == ("v",)


def test_tdms_waveform_has_its_time_axis(path):
    properties = {"wf_increment": 0.5, "wf_start_offset": 0.0}
    with nptdms.TdmsWriter(path) as writer:
        writer.write_segment([nptdms.ChannelObject("run", "v", V, properties)])
    table = read_table(path)
    assert [table[index + 1].tolist() for index in table.guess_columns()] == [list(T), list(V)]


@pytest.mark.parametrize(
    "text",
    [
        '[{"t": 1, "v": 2.5}, {"t": 2, "v": null}, {"t": 3, "v": "4"}]',
        '{"t": 1, "v": 2.5}\n{"t": 2}\n{"t": 3, "v": 4}\n',
        '{"meta": {"gain": 2}, "run": {"t": [1, 2, 3], "v": [2.5, NaN, 4]}}',
        '{"columns": ["t", "v"], "index": [0, 1, 2], "data": [[1, 2.5], [2, null], [3, 4]]}',
        '{"t": {"0": 1, "1": 2, "2": 3}, "v": {"0": 2.5, "1": null, "2": 4}}',
        '[["t", "v"], [1, 2.5], [2, null], [3, 4]]',
    ],
)
def test_json_layouts(path, text):
    path.write_text(text)
    table = read_table(path)
    np.testing.assert_array_equal([table["t"], table["v"]], [[1, 2, 3], [2.5, np.nan, 4]])


@pytest.mark.parametrize("data", ["10 2 4 6\n13 6 6 2", "10BKK\n12F%Tm"])
def test_jcamp_plain_and_compressed(path, data):
    fields = {"TITLE": "film", "XUNITS": "NM", "YUNITS": "COUNTS", "YFACTOR": 0.5}
    fields |= {"FIRSTX": 10, "LASTX": 15, "NPOINTS": 6, "XYDATA": f"(X++(Y..Y))\n{data}", "END": ""}
    path.write_text("".join(f"##{key}={value}\n" for key, value in fields.items()))
    table = read_table(path)
    assert table["NM"].tolist() == list(range(10, 16))
    assert table["COUNTS"].tolist() == [1, 2, 3, 3, 3, 1]


def format_prism_file(y_format, prolog=""):
    return f"""<?xml version="1.0"?>{prolog}<GraphPadPrismFile xmlns="urn:test">
    <Table YFormat="{y_format}"><Title>Data</Title>
    <XColumn><Title>Dose</Title><Subcolumn><d>1</d><d>10</d><d>100</d></Subcolumn></XColumn>
    <YColumn><Title>A</Title><Subcolumn><d>9,5</d><d/><d>1.125</d></Subcolumn>
    <Subcolumn><d>8</d><d Excluded="1">50</d></Subcolumn></YColumn></Table></GraphPadPrismFile>"""


@pytest.mark.parametrize(("y_format", "last_name"), [("replicates", "A #2"), ("SD", "A SD")])
def test_prism_subcolumns(path, y_format, last_name):
    path.write_text(format_prism_file(y_format).replace("9,5", "9.5"))
    table = read_table(path)
    assert table.names == ("Dose", "A", last_name)
    expected = [[9.5, np.nan, 1.125], [8, np.nan, np.nan]]
    np.testing.assert_array_equal([table[2], table[3]], expected)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (format_prism_file("SD", '<!DOCTYPE a [<!ENTITY b "c">]>').encode(), "entities"),
        (pickle.dumps({"t": [1, 2]}), "pickle"),
        (gzip.compress(b"1,2\n"), "Unpack it"),
        (b"CPYA 4.2673 552#\n", "In Origin"),
        (b"%PDF-1.7\n1 0 obj\n", "PDF"),
    ],
)
def test_recognized_formats_are_refused_by_name(path, data, message):
    path.write_bytes(data)
    with pytest.raises(FitError, match=message):
        read_table(path)


def test_active_sheet_is_preferred_and_hidden_sheets_come_last(path):
    for active_name in ("Notes", "Second"):
        with xlsxwriter.Workbook(path) as book:
            for name in ("Hidden", "First", "Second", "Notes"):
                book.add_worksheet(name).write_column("A1", [name, *V[: 12 * (name != "Notes")]])
            book.get_worksheet_by_name(active_name).activate()
            book.get_worksheet_by_name("Hidden").hide()
        assert read_table(path).names == ("First" if active_name == "Notes" else "Second",)


def test_workbook_times_continue_past_24_hours(path):
    with xlsxwriter.Workbook(path) as book:
        sheet, clock = book.add_worksheet(), book.add_format({"num_format": "h:mm"})
        sheet.write_column("A1", [0.25 * i for i in range(12)], clock)
        sheet.write_column("B1", V)
    step = dt.timedelta(hours=6).total_seconds()
    assert read_table(path)[1].tolist() == [step * i for i in range(12)]


def test_only_a_stray_value_makes_a_sheet_too_large(path):
    for stray in (None, 1):
        with xlsxwriter.Workbook(path) as book:
            sheet = book.add_worksheet()
            sheet.write_column("A1", V)
            sheet.write("Z1048576", stray, book.add_format({"bold": True}))
        if stray is None:
            assert len(read_table(path)) == len(V)
    with pytest.raises(FitError, match="Z1048576"):
        read_table(path)


def test_foreign_header_bytes_never_refuse_a_file(path):
    path.write_bytes("時間,検出器\n1,2.5\n2,4\n".encode("shift_jis"))
    table = read_table(path)
    assert table[2].tolist() == [2.5, 4]
    assert any("set the encoding" in note for note in table.notes)
    assert read_table(path, encoding="shift_jis").names == ("時間", "検出器")
    with pytest.raises(FitError, match="no text encoding 'rot13'"):
        read_table(path, encoding="rot13")
