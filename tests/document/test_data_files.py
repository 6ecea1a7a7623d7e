"""Reloading a data file while preserving edits."""

from dataclasses import replace

import numpy as np
import pytest

from lsqstudio.document import Document, edits
from lsqstudio.document.data_files import (
    read_growing_file,
    read_series,
    reload_series,
    replace_data,
)
from lsqstudio.document.series_list import split_by_group
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.solver import FitOptions

ROWS = ["1,10,a", "2,20,b", "3,30,a", "4,40,b"]


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(rows, names="t,v,run"):
        (tmp_path / "log.csv").write_text("\n".join([names, *rows, ""]))
        return read_series(tmp_path / "log.csv")

    return read_rows


def exclude_rows(series, *rows):
    return edits.set_excluded(series, np.array(rows), True)


def test_unedited_series_takes_the_new_table_and_keeps_its_axes(read_rows):
    series, fresh = replace(read_rows(ROWS), x=(1,), y=0), read_rows([*ROWS, "5,50,c"])
    result = reload_series(series, fresh).series
    assert result.table is fresh.table
    assert (result.x, result.y, result.id) == ((1,), 0, series.id)


def test_unchanged_file_returns_the_same_series(read_rows):
    series = exclude_rows(read_rows(ROWS), 1)
    assert reload_series(series, read_rows(ROWS)).series is series
    assert (
        reload_series(series, read_rows([*ROWS[:3], "4,40,c"])).series.table.columns[2].labels[3]
        == "c"
    )


def test_edits_follow_reordered_rows(read_rows):
    series = edits.add_point(edits.move_point(exclude_rows(read_rows(ROWS), 1), 2, 3, 33), 9, 90)
    series = edits.add_column(edits.rename_column(series, 1, "Volts"), "Half", "Volts/2")
    series = edits.remove_rows(series, np.array([0]))
    result = reload_series(series, read_rows(["0,5,z", *reversed(ROWS)]))
    series = result.series
    assert not result.lost_edits
    assert series.table["Volts"].tolist() == [5, 40, 90, 33, 20]
    assert series.table["Half"].tolist() == [2.5, 20, 45, 16.5, 10]
    assert series.table.columns[2].labels.tolist() == ["z", "b", "", "a", "b"]
    assert (series.added.tolist(), series.moved.tolist(), series.excluded.tolist()) == (
        [2],
        [3],
        [4],
    )


def test_edit_of_a_changed_row_is_reported_and_dropped(read_rows):
    result = reload_series(
        exclude_rows(read_rows(ROWS), 1), read_rows(["1,10,a", "2,21,b", *ROWS[2:]])
    )
    assert "line 3" in result.lost_edits[0]
    assert not len(result.series.excluded)


def test_changed_removed_row_is_reported(read_rows):
    series = edits.remove_rows(read_rows(ROWS), np.array([3]))
    assert "line 5" in reload_series(series, read_rows([*ROWS[:3], "4,41,b"])).lost_edits[0]


def test_typed_errors_stay_with_their_rows(read_rows):
    series = edits.set_cells(edits.add_column(read_rows(ROWS), "e"), np.array([1]), {3: 0.5})
    assert not len(series.moved)
    assert reload_series(series, read_rows(ROWS[1:])).series.table["e"][0] == 0.5
    assert reload_series(series, read_rows(ROWS[2:])).lost_edits


def test_columns_are_matched_by_name(read_rows):
    swapped = [",".join(["7", *reversed(row.split(","))]) for row in ROWS]
    series = reload_series(
        exclude_rows(read_rows(ROWS), 0), read_rows(swapped, "new,run,v,t")
    ).series
    assert (series.data.x.tolist(), series.data.y.tolist()) == ([2, 3, 4], [20, 30, 40])
    assert series.table["new"].tolist() == [7] * 4
    assert "'v'" in reload_series(series, read_rows(ROWS, "t,w,run")).lost_edits[0]


def test_edits_survive_a_change_of_time_origin(read_rows):
    days = [f"2026-03-{day},{day}" for day in (14, 15, 16)]
    series = edits.add_point(exclude_rows(read_rows(days, "day,v"), 1), 3, 17)
    result = reload_series(series, read_rows(["2026-03-13,13", *days], "day,v"))
    assert not result.lost_edits
    assert (result.series.data.y - result.series.data.x).tolist() == [13] * 4
    assert result.series.excluded.tolist() == [2]


def test_exclusions_stay_on_equal_rows_with_duplicates_and_shuffling(read_rows):
    rng = np.random.default_rng(3)
    for _ in range(20):
        old = [f"{x},{x * x},a" for x in [20, 21, *rng.integers(12, size=15)]]
        new = list(rng.permutation([*old[rng.integers(4) :], "50,1,b", "51,2,b"]))
        series = exclude_rows(read_rows(old), *rng.choice(len(old), 4, replace=False))
        result = reload_series(series, read_rows(new))
        before, after = (s.x_values[s.excluded].tolist() for s in (series, result.series))
        assert result.series.x_values.tolist() == [float(row.split(",")[0]) for row in new]
        assert all(after.count(x) <= before.count(x) for x in after)
        assert bool(result.lost_edits) == (len(after) < len(before))


def test_replace_data_resets_only_data_dependent_options(read_rows):
    options = FitOptions(
        "a*x^b", "huber(delta=0.4)", start={"a": 3}, bounds={"b": (0, 1)}, level=0.9
    )
    document = replace_data(Document((read_rows(ROWS),), options=options), read_rows(ROWS[1:]))
    assert document.options == FitOptions("a*x^b", "huber", level=0.9)


def test_each_group_gets_its_own_new_rows(read_rows, tmp_path):
    first, second = split_by_group(exclude_rows(read_rows(ROWS), 3), 2)
    save_document(Document((first, second)), tmp_path / "work.lsq")
    groups = load_document(tmp_path / "work.lsq").series
    fresh = read_rows(["1,11,a", *ROWS[1:], "5,50,b", "6,60,a", "7,70,c"])
    results = [reload_series(group, fresh) for group in groups]
    assert [result.series.data.y.tolist() for result in results] == [[11, 30, 60], [20, 50]]
    assert not any(result.lost_edits for result in results)


def test_unterminated_line_of_a_growing_file_is_deferred(read_rows, tmp_path):
    series, observed = read_rows(ROWS), []
    for appended in ("5,50,a\n6,6", "0,b\n"):
        with (tmp_path / "log.csv").open("a") as file:
            file.write(appended)
        series = reload_series(series, read_growing_file(series.origin)).series
        observed.append(series.y_values[4:].tolist())
    assert observed == [[50], [50, 60]]
