"""A saved document holds no removed data and no absolute path, and still reloads."""

import os
import random
import struct
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from lsqstudio.document import Document, edits
from lsqstudio.document.data_files import read_series, reload_series
from lsqstudio.document.series_list import split_by_group
from lsqstudio.document.storage import load_document, save_document

HEADER = "t,v,site,patient,salary"
ROWS = [f"{i},{10.125 + i},{'ab'[i % 2]},person{i},{7000.5 + i}" for i in range(8)]


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(rows, header=HEADER):
        (tmp_path / "log.csv").write_text("\n".join([header, *rows, ""]))
        return replace(read_series(tmp_path / "log.csv"), x=(0,), y=1)

    return read_rows


@pytest.fixture
def round_trip(tmp_path):
    def round_trip(*series):
        save_document(Document(series), tmp_path / "work.lsq")
        return load_document(tmp_path / "work.lsq").current

    return round_trip


def get_contents(series):
    cells = [edits.get_cells(column).astype(str).tolist() for column in series.table.columns]
    return series.table.names, cells, series.excluded.tolist(), series.moved.tolist()


def test_removed_and_overwritten_data_is_not_in_the_file(read_rows, round_trip, tmp_path):
    series = edits.remove_rows(edits.remove_columns(read_rows(ROWS), [4]), np.array([2]))
    round_trip(edits.set_cells(series, np.array([0]), {1: 99.0, 3: "anonymous"}))
    content = (tmp_path / "work.lsq").read_bytes()
    numbers = (struct.pack("<d", value) for value in (7001.5, 12.125, 10.125))
    for removed in (b"salary", b"person2", b"person0", bytes(tmp_path), *numbers):
        assert removed not in content
    assert b"person1" in content and struct.pack("<d", 11.125) in content


def test_removed_series_is_not_in_the_file(read_rows, round_trip, tmp_path):
    round_trip(split_by_group(read_rows(ROWS), 2)[0])
    content = (tmp_path / "work.lsq").read_bytes()
    assert b"person2" in content and b"person1" not in content


@pytest.mark.parametrize("seed", range(40))
def test_reload_gives_the_same_result_after_saving(read_rows, round_trip, seed):
    rng, series = random.Random(seed), read_rows(ROWS)
    if rng.random() < 0.3:
        series = split_by_group(series, 2)[0]
    loaded = series
    for step in range(3):
        rows = np.array([rng.randrange(len(series))])
        edit, *arguments = rng.choice(
            [
                (edits.remove_rows, rows),
                (edits.set_cells, rows, {1: rng.choice([np.nan, 5.0])}),
                (edits.set_excluded, rows, True),
                (edits.add_point, 20.0, 1.0),
                (edits.remove_columns, [4 - step]),
            ]
        )
        series, loaded = edit(series, *arguments), round_trip(edit(loaded, *arguments))
    assert reload_series(loaded, read_rows(ROWS)).series is loaded
    fresh = read_rows([*rng.sample(ROWS, rng.choice([7, 8])), "9,1,a,new,1"])
    expected, actual = reload_series(series, fresh), reload_series(loaded, fresh)
    assert get_contents(actual.series) == get_contents(expected.series)
    assert actual.lost_edits == expected.lost_edits


def test_removed_row_is_reported_if_the_file_loses_a_column(read_rows, round_trip):
    loaded = round_trip(edits.remove_rows(read_rows(ROWS), np.array([2])))
    fresh = read_rows([row.rpartition(",")[0] for row in ROWS], "t,v,site,patient")
    assert "may come back" in " ".join(reload_series(loaded, fresh).lost_edits)


def test_hashes_do_not_depend_on_the_process(read_rows, round_trip, tmp_path):
    loaded = round_trip(edits.remove_rows(read_rows(ROWS), np.array([2])))
    script = (
        "import sys, lsqstudio; from lsqstudio.document.row_hashes import hash_rows;"
        "table = lsqstudio.read_table(sys.argv[1]); print(hash_rows(table, table.columns).tolist())"
    )
    command, environment = [sys.executable, "-c", script, tmp_path / "log.csv"], dict(os.environ)
    output = subprocess.check_output(command, text=True, env=environment | {"PYTHONHASHSEED": "1"})
    assert output.strip() == str(loaded.origin.fingerprint.rows.tolist())


def test_directory_with_data_and_document_can_be_moved(tmp_path):
    for name in ("data", "fits"):
        (tmp_path / "old" / name).mkdir(parents=True)
    (tmp_path / "old/data/log.csv").write_text("\n".join([HEADER, *ROWS]))
    document = Document((read_series(tmp_path / "old/data/log.csv"),))
    save_document(document, tmp_path / "old/fits/work.lsq")
    (tmp_path / "old").rename(tmp_path / "new")
    origin = load_document(tmp_path / "new/fits/work.lsq").current.origin
    assert origin.path == tmp_path / "new/data/log.csv"
