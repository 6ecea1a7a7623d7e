"""Edits to the points and rows of a series."""

from dataclasses import replace

import numpy as np
import pytest

from lsqstudio.document import Series, edits
from lsqstudio.errors import FitError
from lsqstudio.tables import Column, Labels, Table


@pytest.fixture
def series():
    labels = Labels(np.array([0, 1, 0, 1], np.int32), np.array(["a", "b"], object))
    columns = (
        Column("t", np.array([1.0, 2, 3, 4])),
        Column("v", np.array([2.0, 4, 6, 9])),
        Column("error", np.array([0.1, 0.2, 0.3, np.nan])),
        Column("run", np.full(4, np.nan), labels),
    )
    return Series(Table(columns, np.array([3, 4, 7, 8])), (0,), 1)


def test_added_point_gets_the_median_error(series):
    added = edits.add_point(replace(series, sigma=2), 5, 10)
    assert added.data.x.tolist() == [1, 2, 3, 5]
    assert added.data.sigma[-1] == 0.2
    assert added.table.columns[3].labels.tolist() == ["a", "b", "a", "b", ""]


def test_move_point_copies_only_the_changed_columns(series):
    moved = edits.move_point(series, 1, 2.5, 5)
    assert (series.x_values[1], series.y_values[1]) == (2, 4)
    assert (moved.x_values[1], moved.y_values[1]) == (2.5, 5)
    assert moved.table.columns[2] is series.table.columns[2]


def test_remove_rows_preserves_edit_state_and_line_numbers(series):
    marked = edits.set_excluded(edits.move_point(series, 3, 4, 8), np.array([0, 2]), True)
    remaining = edits.remove_rows(marked, np.array([0, 1]))
    assert remaining.table.lines.tolist() == [7, 8]
    assert (remaining.excluded.tolist(), remaining.moved.tolist()) == ([0], [1])
    assert remaining.table.columns[3].labels.tolist() == ["a", "b"]


def test_manual_edits_are_counted_only_in_measured_data(series):
    edited = edits.move_point(edits.add_point(series, 5, 10), 0, 1, 1)
    assert edited.edited_rows.tolist() == [0, 4]
    assert "1 point added by hand." in edited.data.notes
    assert "1 point moved by hand." in edited.data.notes
    drawn = edits.move_point(edits.add_point(Series.create_empty(), 1, 1), 0, 2, 2)
    assert not len(drawn.edited_rows)
    assert not drawn.data.notes


def test_excluded_rows_are_omitted_from_data(series):
    assert edits.set_excluded(series, np.array([1]), True).data.row_indices.tolist() == [0, 2, 3]
    assert edits.set_excluded(series, np.array([1]), False) is series


def test_empty_x_uses_row_numbers(series):
    assert replace(series, x=()).data.x.tolist() == [1, 2, 3, 4]


def test_sigma_formula_is_evaluated_and_errors_name_the_line(series):
    assert replace(series, sigma="y/2").data.sigma.tolist() == [1, 2, 3, 4.5]
    with pytest.raises(FitError, match="line 3"):
        _ = replace(series, sigma="y - 2").data
