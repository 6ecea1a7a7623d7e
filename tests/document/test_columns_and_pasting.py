"""Column edits, calculated columns, and copying and pasting cells."""

from dataclasses import replace

import numpy as np
import pytest

from lsqstudio.document import Series, edits, pasting
from lsqstudio.errors import FitError
from lsqstudio.tables import Ambiguous, Column, Table, read_text, writer

NAMES = ("T (K)", "Flow rate (l/s)", "rate", "e", 'Gap 2"', "log")


@pytest.fixture
def series():
    columns = tuple(Column(name, np.array([1.0, 2.0]) * (i + 1)) for i, name in enumerate(NAMES))
    return Series(Table(columns, np.array([2, 3])), (0,), 1)


def paste_text(series, text, row=0, first_column=0):
    block = pasting.split_block(text)
    return pasting.write_block(series, np.arange(row, len(series)), first_column, block)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1/T", [1, 0.5]),
        ("= 2T (K) + T²", [3, 8]),
        ("Flow rate (l/s) - rate", [-1, -2]),
        ("Flow rate/2", [1, 2]),
        ("“Flow rate (l/s)” * 1e1 + e", [24, 48]),
        ('"Gap 2""" + y - x', [6, 12]),
        ("log(log/6)", [0, np.log(2)]),
        ("1/(T - 1)", [np.nan, 1]),
        ("2*pi", [2 * np.pi] * 2),
    ],
)
def test_formula_resolves_column_aliases(series, text, expected):
    np.testing.assert_allclose(edits.add_column(series, "new", text).table["new"], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1/Temp", "no column 'Temp'"),
        ("log(T", r"log\(T \(K\)\)"),
        ("__import__('os')", "not a valid character"),
    ],
)
def test_formula_errors_use_column_names(series, text, message):
    with pytest.raises(FitError, match=message):
        edits.add_column(series, "", text)


def test_calculated_columns_update_after_edits_and_renames(series):
    series = edits.add_column(edits.add_column(series, "a", "10*T"), "b", "a + 1")
    series = edits.add_point(edits.move_point(edits.rename_column(series, 0, "t"), 0, 5, 0), 7, 0)
    assert series.table["b"].tolist() == [51, 21, 71]
    without_input = edits.remove_columns(series, [6])
    assert (without_input.formulas, without_input.table["b"].tolist()) == ({}, [51, 21, 71])


def test_removing_columns_preserves_remaining_roles(series):
    series = edits.remove_columns(replace(series, x=(2,), y=3, sigma=4, weight=1), [0, 1])
    assert (series.x_names, series.y_name, series.sigma, series.weight) == (("rate",), "e", 2, None)
    with pytest.raises(FitError, match="is the y"):
        edits.remove_columns(series, [1])


def test_paste_appends_rows_and_columns():
    series = paste_text(
        Series.create_empty(), "Load\tLength\tWho\r\n1\t2,5\tAl\r\n\r\n−3\t1,250\tBo\r\n"
    )
    assert series.table.names == ("Load", "Length", "Who")
    np.testing.assert_array_equal(series.y_values, [2.5, np.nan, 1.25])
    assert series.table.columns[2].labels.tolist() == ["Al", "", "Bo"]


def test_ambiguous_mark_is_resolved_by_other_cells_or_raises(series):
    assert paste_text(series, "1,250\n2.5").x_values.tolist() == [1250, 2.5]
    assert paste_text(series, "1.250\n2,5").x_values.tolist() == [1250, 2.5]
    with pytest.raises(Ambiguous, match=r"1\.250 or 1250"):
        paste_text(series, "1,250\n7")


@pytest.mark.parametrize("text", ["abc", "1..2", "5k", "12:30", "1\nx"])
def test_non_numeric_text_is_rejected(series, text):
    with pytest.raises(FitError, match="not a number"):
        paste_text(series, text)


@pytest.mark.parametrize(
    "times",
    [
        ("2026-03-14", "2026-03-20"),
        ("2026-03-14 08:00:00.25", "2026-03-14 09:10:00"),
        ("09:00:00", "10:30:05"),
    ],
)
def test_time_cells_round_trip_through_text(times):
    series = Series.from_table(read_text(f"when,v\n{times[0]},1\n{times[1]},2\n"))
    assert tuple(writer.format_cell(series.table.columns[0], row) for row in (0, 1)) == times
    assert paste_text(series, times[1]).x_values[0] == series.x_values[1]


def test_copy_keeps_full_precision_and_escapes_formulas():
    table = read_text("x\ty\tnote\n0.30000000000000004\t2\t=cmd\n1\t\tok\n2\t3\tok\n")
    text = writer.format_clipboard_cells(table.columns, np.array([0, 1]), decimal_comma=True)
    assert text == "0,30000000000000004\t2\t'=cmd\n1\t\tok\n"
