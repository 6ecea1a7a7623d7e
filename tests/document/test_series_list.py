"""Splitting a table into series, and editing the list of series."""

from dataclasses import replace

import numpy as np
import pytest

from lsqstudio import FitError
from lsqstudio.document import Document, Series, series_list
from lsqstudio.document.series_list import extract_series_values
from lsqstudio.tables import read_text


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["run01_25C", "run02_30C", "run03_37.5C"], [25, 30, 37.5]),
        (["25C_run1", "35C_run2", "45C_run3"], [25, 35, 45]),
        (["2024 T=-10", "2024 T=5"], [-10, 5]),
        (["run-1", "run-2"], [1, 2]),
        (["500nM", "2 uM", "0,1 mM", "blank"], [5e-7, 2e-6, 1e-4, None]),
        (["30s", "2min"], [None, None]),
        (["Staurosporine", "AZ-1042", "GSK690693"], [None, None, None]),
        (["AZ-1042 5uM", "AZ-1077 20uM"], [5, 20]),
        (["left", "right"], [None, None]),
    ],
)
def test_series_values_are_extracted_from_names(names, expected):
    assert extract_series_values(names) == pytest.approx(expected)


def test_groups_keep_their_lines_and_exclusions():
    table = read_text("well,t,v\nB,1,2\nA,1,3\nB,2,4\nA,2,6\n,3,1\nB,3,6")
    split = series_list.split_by_group(Series(table, (1,), 2, excluded=np.array([2])), 0)
    assert [each.title for each in split] == ["B", "A", series_list.NO_GROUP]
    assert split[0].table.lines.tolist() == [2, 4, 7]
    assert split[0].data.y.tolist() == [2, 6]


def test_error_column_stays_with_its_own_y():
    series = Series(read_text("t,a,sd,b\n1,2,1,4\n2,3,1,5"), (0,), 1, sigma=2)
    assert [each.sigma for each in series_list.split_by_columns(series, [1, 3])] == [2, None]


def test_column_roles_are_applied_by_name():
    first = Series(read_text("t,u,v\n1,2,3\n2,3,4"), (0,), 2, name="one")
    second = Series(read_text("v,t,u\n1,2,3\n2,3,4"), (0,), 1, name="two")
    changed = series_list.apply_current_columns(Document((first, second))).series[1]
    assert (changed.x_names, changed.y_name) == (("t",), "v")
    with pytest.raises(FitError, match="two has no column 'v'"):
        series_list.apply_current_columns(
            Document((first, replace(second, table=read_text("a,b\n1,2\n2,3"))))
        )


def test_trend_keeps_points_without_errors():
    assert series_list.build_trend_series("k", [(1, 2, 0.1), (2, 3, 0.2)]).data.sigma.tolist() == [
        0.1,
        0.2,
    ]
    assert (
        len(series_list.build_trend_series("k", [(1, 2, 0.1), (2, 3, None), (None, 4, 1)]).data)
        == 2
    )
