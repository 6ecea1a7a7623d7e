"""The .lsq format: round trips, compatibility, corruption and atomic writes."""

import errno
import json
import os
import random
import zipfile
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from lsqstudio.api import Fit
from lsqstudio.cli import main
from lsqstudio.document import (
    Document,
    Pin,
    Series,
    ViewSettings,
    edits,
    schema,
    storage,
)
from lsqstudio.document.data_files import read_series
from lsqstudio.document.document import generate_id
from lsqstudio.document.redaction import redact_document
from lsqstudio.document.storage import is_document, load_document, save_document
from lsqstudio.errors import FitError
from lsqstudio.solver import FitOptions
from lsqstudio.tables import Column, ReadOptions, Table

# Earlier versions of lsqstudio saved these from simulated data. Never regenerate them.
VERSION_1 = Path(__file__).with_name("version_1.lsq")  # from `LOG`; it omits the key `group`
VERSION_1_GROUPS = Path(__file__).with_name("version_1_groups.lsq")
INDEX = "lsqstudio.json"
LOG = """Simulated log
Day;Level (µm);Error;Site
2026-03-01;1,5;0,1;north
2026-03-02;2,5;0,2;"=1+1"
2026-03-03;;0,1;south
2026-03-04;9,5;0,3;north
2026-03-05;5,25;0,1;
2026-03-06;6,5;0,1;south
"""


@pytest.fixture
def document(tmp_path):
    """Several series, a pin, exclusions, manual edits and a calculated column."""
    (tmp_path / "log.csv").write_text(LOG, encoding="utf-8")
    original = read_series(tmp_path / "log.csv", ReadOptions(separator="semicolon"))
    series = edits.add_point(replace(original, sigma=2, weight="1/y", name="Run 1"), 6, 7.5)
    series = edits.set_excluded(edits.move_point(series, 0, 0, 1.25), np.array([3]), True)
    series = edits.add_column(series, "Twice", "2*Level")
    other = replace(original, y=2, visible=False, value=293.15, sigma_x="0.5", id=generate_id())
    options = FitOptions(
        "poly(2)", "huber", fix={"c2": 0.0}, bounds={"c1": (-np.inf, None)}, level=0.9
    )
    options = options.replace_fields(derived={"ratio": "c0/c1"}, x_range=(-1.5, None))
    pin = Pin("Before", original, FitOptions())
    view = ViewSettings(log_y=True, prediction_band=True, against=0, zoom=(-1.0, 7.0, 0.1, 20.0))
    return Document((other, series), 1, options, (pin,), view, ("c1",))


def to_comparable(value):
    """Convert to nested builtins without the ids, with float arrays as bytes."""
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype.kind in "OTUi" else value.tobytes()
    if is_dataclass(value):
        return {
            f.name: to_comparable(getattr(value, f.name)) for f in fields(value) if f.name != "id"
        }
    return [*map(to_comparable, value)] if isinstance(value, tuple) else value


def save_and_load(document, directory):
    save_document(document, directory / "work.lsq")
    return load_document(directory / "work.lsq")


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def test_document_round_trips(document, tmp_path):
    loaded = save_and_load(document, tmp_path)
    assert to_comparable(loaded) == to_comparable(document)
    assert loaded.pins[0].series.id == loaded.current.id != loaded.series[0].id


def test_empty_document_round_trips(tmp_path):
    assert to_comparable(save_and_load(Document(), tmp_path)) == to_comparable(Document())


def test_floats_round_trip_bit_for_bit(tmp_path):
    bits = np.random.default_rng(0).integers(2**64, size=(500, 2), dtype=np.uint64).view(float)
    bits[:4, 0] = np.inf, -0.0, 5e-324, np.nan
    table = Table((Column("x", bits[:, 0]), Column("y", bits[:, 1])), np.arange(500))
    options = FitOptions(start={"a": 0.1 + 0.2, "b": 5e-324, "inf": np.inf}, penalised=("nan", "1"))
    document = Document((Series(table, (0,), 1, sigma="2"),), options=options)
    assert to_comparable(save_and_load(document, tmp_path)) == to_comparable(document)


def test_numpy_scalars_and_undecodable_names_are_saved(tmp_path):
    series = replace(Series.create_empty(), y=np.int64(1), value=np.float64("inf"), name="a\udcff")
    options = FitOptions(fix={np.str_("c0"): np.float32(0.5)})
    loaded = save_and_load(Document((series,), options=options), tmp_path)
    assert (loaded.current.y, loaded.current.value, loaded.current.name) == (1, np.inf, "a\ufffd")
    assert loaded.options.fix == {"c0": 0.5}


def test_shared_arrays_are_stored_once_and_stay_shared(tmp_path):
    x = np.arange(20_000.0)
    series = Series(Table((Column("x", x), Column("y", x * 2)), np.arange(len(x))), (0,), 1)
    document = Document((series,))
    for row in range(5):
        pin = Pin("Pin", document.current, document.options)
        document = replace(document, pins=(*document.pins, pin))
        document = document.with_current(edits.set_excluded(series, np.array([row]), True))
    loaded = save_and_load(document, tmp_path)
    assert (tmp_path / "work.lsq").stat().st_size < 3.1 * x.nbytes
    assert all(pin.series.table is loaded.current.table for pin in loaded.pins)


def test_version_1_document_loads():
    document = load_document(VERSION_1)
    series = document.current
    assert series.table.names == ("Day", "Level (µm)", "Error", "Site", "Twice")
    np.testing.assert_array_equal(series.y_values, [1.25, 2.5, np.nan, 9.5, 5.25, 6.5, 7.5])
    assert series.table.columns[3].labels.tolist()[:3] == ["north", "=1+1", "south"]
    assert series.x_time.origin == "2026-03-01"
    assert [rows.tolist() for rows in (series.excluded, series.added, series.moved)] == [
        [3],
        [6],
        [0],
    ]
    assert series.formulas == {"Twice": '2*"Level (µm)"'}
    assert (document.series[0].value, document.series[0].visible) == (293.15, False)
    assert (document.view.log_y, document.view.zoom) == (True, (-1, 7, 0.1, 20))
    assert (document.options.loss, document.options.fix) == ("huber", {"c2": 0})
    pin = document.pins[0]
    line = np.polyfit([0, 1, 3, 4, 5], [1.5, 2.5, 9.5, 5.25, 6.5], 1)
    assert Fit.from_data(pin.series.data, pin.options).params["c1"] == pytest.approx(line[0])


def test_version_1_document_with_groups_loads():
    document = load_document(VERSION_1_GROUPS)
    (north, south), (pin,) = document.series, document.pins
    assert (north.name, south.name, south.value, south.visible) == ("north", "south", 20, False)
    assert (north.origin.path, north.origin.group) == (Path("/data/log.csv"), (("site", "north"),))
    assert (north.x_names, north.y_name, north.sigma) == (("t",), "v", 2)
    assert north.y_values.tolist() == [2.25, 4.5, 9.5, 8.5, 10.5]
    edit_state = [rows.tolist() for rows in (north.excluded, north.added, north.moved)]
    assert edit_state == [[2], [4], [0]]
    assert north.formulas == south.formulas == {"Half": '"v"/2'}
    assert south.table["Half"].tolist() == [1.5, 3, 4.5, 6]
    assert document.options == FitOptions(
        model="a*x + b",
        loss="huber",
        penalty="ridge(0.1)",
        penalised=("a",),
        start={"a": 2},
        bounds={"a": (0, np.inf)},
        level=0.9,
        seed=7,
    )
    assert (document.shared, document.view) == (("b",), ViewSettings(log_x=True))
    assert (pin.name, pin.options, pin.series.id) == ("Line", FitOptions(), north.id)
    assert pin.series.data.y.tolist() == [2.5, 4.5, 8.5]


@pytest.mark.parametrize("path", [VERSION_1, VERSION_1_GROUPS])
def test_version_1_document_migrates_to_the_current_version(path, tmp_path):
    document = load_document(path)
    expected = to_comparable(redact_document(document))
    assert to_comparable(save_and_load(document, tmp_path)) == expected
    assert json.loads(read_members(path)[INDEX])["version"] == 1
    assert json.loads(read_members(tmp_path / "work.lsq")[INDEX])["version"] == 2


def test_newer_version_is_rejected(tmp_path):
    newer = {"format": "lsqstudio", "version": schema.VERSION + 1, "tables": "changed"}
    write_members(tmp_path / "new.lsq", {INDEX: json.dumps(newer)})
    with pytest.raises(FitError, match=r"new\.lsq: .*newer lsqstudio"):
        load_document(tmp_path / "new.lsq")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:-40], "cut off"),
        (lambda data: b"x,y\n1,2\n", "not an lsqstudio document"),
        (lambda data: data.replace(b"huber", b"hubbr"), "has changed since it was saved"),
    ],
)
def test_corruption_is_reported(tmp_path, corrupt, message):
    (tmp_path / "bad.lsq").write_bytes(corrupt(VERSION_1.read_bytes()))
    with pytest.raises(FitError, match=message):
        load_document(tmp_path / "bad.lsq")


def test_corrupt_bytes_are_rejected_or_have_no_effect(tmp_path):
    rng, content, path = random.Random(1), VERSION_1.read_bytes(), tmp_path / "bad.lsq"
    expected, rejection_count = to_comparable(load_document(VERSION_1)), 0
    for _ in range(600):
        start, size = rng.randrange(len(content)), rng.choice([1, 1, 2, 30])
        path.write_bytes(
            content[:start] + rng.randbytes(rng.choice([size, size, 0])) + content[start + size :]
        )
        try:
            assert to_comparable(load_document(path)) == expected
        except FitError as error:
            rejection_count += str(error).startswith("bad.lsq")
    assert rejection_count > 400


def iter_json_slots(content):
    items = content.items() if isinstance(content, dict) else enumerate(content)
    for key, item in items:
        yield content, key
        if isinstance(item, dict | list):
            yield from iter_json_slots(item)


def test_corrupt_index_is_rejected_or_gives_a_valid_document(tmp_path):
    rng, members, path = random.Random(2), read_members(VERSION_1), tmp_path / "bad.lsq"
    garbage = [None, -1, 0, 1, 2, 5, 10**30, 0.5, "", "nan", "__import__('os')", [], {}, [9], True]
    outcomes = []
    for _ in range(400):
        index = json.loads(members[INDEX])
        container, key = rng.choice(list(iter_json_slots(index)))
        if rng.random() < 0.2:
            del container[key]
        else:
            container[key] = rng.choice(garbage)
        write_members(path, members | {INDEX: json.dumps(index)})
        try:
            document = load_document(path)
            assert len(edits.add_point(document.current, 1, 1)) == len(document.current) + 1
            outcomes.append(len(document.current.data))
        except FitError:
            outcomes.append(None)
    assert 100 < outcomes.count(None) < 380


def test_corrupt_arrays_with_valid_checksums_are_rejected_or_fitted(tmp_path):
    rng, members, path = random.Random(3), read_members(VERSION_1), tmp_path / "bad.lsq"
    outcomes = []
    for _ in range(200):
        name = rng.choice([name for name in members if name != INDEX])
        content, garbage = members[name], rng.choice([rng.randbytes(4), b"\xff" * 8, b"\xf0\x7f"])
        start = rng.randrange(len(content) + 1)
        corrupted = (
            content[:start]
            + garbage
            + content[start + rng.choice([len(garbage), len(garbage), 0]) :]
        )
        write_members(path, members | {name: corrupted})
        try:
            outcomes.append(Fit.from_data(load_document(path).current.data, FitOptions()).points)
        except FitError:
            outcomes.append(None)
    assert 50 < outcomes.count(None) < 190


def test_size_limit_applies_to_loading_and_saving(document, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES", 1000)
    monkeypatch.setattr("lsqstudio.tables.options.MAX_BYTES", 1000)
    with pytest.raises(FitError, match="limit"):
        load_document(VERSION_1)
    with pytest.raises(FitError, match="limit"):
        save_document(document, tmp_path / "large.lsq")


def test_full_disk_preserves_the_existing_file(document, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save_document(document, tmp_path / "work.lsq")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(FitError, match="no space"):
        save_document(Document(), tmp_path / "work.lsq")
    assert to_comparable(load_document(tmp_path / "work.lsq")) == to_comparable(document)
    assert {path.name for path in tmp_path.iterdir()} == {"log.csv", "work.lsq"}


def test_data_file_is_never_overwritten(document, tmp_path):
    with pytest.raises(FitError, match="not an lsqstudio document"):
        save_document(document, tmp_path / "log.csv")
    assert (tmp_path / "log.csv").read_text(encoding="utf-8") == LOG


def test_document_is_detected_by_signature(document, tmp_path):
    save_document(document, tmp_path / "work.bak")
    assert is_document(tmp_path / "work.bak")
    assert not is_document(tmp_path / "log.csv")


def test_command_line_repeats_a_saved_fit_and_flags_override_it(tmp_path, capsys):
    def run_fit(*args):
        assert main(["fit", *map(str, args), "--format", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    data, saved = tmp_path / "log.csv", tmp_path / "work.lsq"
    data.write_text(LOG, encoding="utf-8")
    first = run_fit(
        data, "--model", "poly(2)", "--fix", "c2=0.1", "--sigma", "Error", "--save", saved
    )
    data.unlink()
    assert run_fit(saved) == first
    params = run_fit(saved, "--fix", "c0=1")["params"]
    assert (params["c0"], params["c2"]) == (1, 0.1)
    assert list(run_fit(saved, "--model", "line")["params"]) == ["intercept", "slope"]
