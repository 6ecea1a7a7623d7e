"""Detection of the delimiter, header, data block and default columns."""

import numpy as np
import pytest

from lsqstudio.errors import FitError
from lsqstudio.tables import ReadOptions, read_text

pytestmark = pytest.mark.usefixtures("both_size_paths")

XY = {"x": [1, 2, 3], "y": [2.5, 4, 7.25]}
NUMBERED = dict(zip(["Column 1", "Column 2"], XY.values(), strict=True))
ROWS = "1,2.5\n2,4\n3,7.25\n"


def to_dict(table):
    return {
        column.name: column.labels.tolist()
        if column.labels
        else [None if np.isnan(value) else value for value in column.values]
        for column in table.columns
    }


@pytest.mark.parametrize(
    "text",
    [
        "x, y\n1, 2.5\n2, 4\n3, 7.25",
        "x;y\r\n1;2,5\r\n2;4\r\n3;7,25\r\n;\r\n",
        "x y\r1 2,5\r2 4\r3 7,25\r",
        "sep=;\nx;y;\n1;2.5;\n2;4;\n3;7.25;\n",
        '"x","y"\n"1","2,5"\n"2","4"\n"3","7,25"\n',
        "```csv\nx,y\n" + ROWS + "```\n",
        "| x | y |\n|---|--:|\n| 1 | 2.5 |\n| 2 | 4 |\n| 3 | 7.25 |\n",
        "# a title\n# x y\n1 2.5\n# 9 9\n2\t4 # again\n  3   7.25\n",
        "Report, spring\n\nOperator,Ann\nGain,2\nx,y\n" + ROWS + "Total,13.75\nEnd of file\n",
        "x,y\n" + ROWS + ",13.75\n",
        "x,y\n-,-\n" + ROWS,
        "Data:  x  y\n1 2.5\n2 4\n3 0.725×10^1\n",
        "x,y\n1;2.5\n2;4\n3;7.25\n",
        "x,y\nabout 0,1\n" + ROWS,
        "x,y\n1,2.5\n\nRun 2\nx,y\n2,4\n3,7.25\n",
        "0,9\nready\nx,y\n1,2.5\nlost contact, retrying\n2,4\n3,7.25\n4",
        "x,y\n" + ROWS + "\np,q\n8,9\n9,9\n",
        "x\t1\t2\t3\ny\t2.5\t4\t7.25\n",
        "x = [1, 2, 3]\ny = [2.5, 4, 7.25]\n",
        "Gain,,,4\nx,1,2,3\ny,2.5,4,7.25\n",
        "#x\t\t#y\n1\t2.5\n2\t4\n3\t7.25\n",
        "~A x y\n1 2.5\n2 4\n3 7.25\n",
        " x | y\n---+---\n 1 | 2.5\n 2 | 4\n 3 | 7.25\n(3 rows)\n",
        "x,y\n1, 2.5\n2 4\n3,7.25\n",
        "x,y\n1,2.5*\n2[a],4\n3,7.25 p\n",
        "x,y\n" + ROWS + "\nResults\n,1\n,2\n",
        "x,y\n" + ROWS + "p,q,r\n8,9,9\n9,9,9\n",
        "x=1, y=2.5\nx=2, y=4\nx=3, y=7.25\n",
        "x,y\n1 s,2.5 mV\n2 s,4 mV\n3 s,7.25 mV\n",
        "x,y\n1,$2.50\n2,4\n3,$7.25\n",
        "x y\n0.1D+01 0.25D+01\n2 +4.\n３ 725e−2\n",
    ],
    ids=lambda text: text[:24],
)
def test_equivalent_dialects_give_the_same_table(text):
    assert to_dict(read_text(text)) == XY


def test_preamble_longer_than_the_first_sample():
    table = read_text("Setting,1\n" * 700 + "x,y\n" + ROWS * 10)
    assert to_dict(table) == {name: values * 10 for name, values in XY.items()}


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "UNITS\tnm\nPOINTS\t3\nDATA\n1\t2.5\n2\t4\n3\t7.25\n",
        "3\n1 2.5\n2 4\n3 7.25\n",
        "Points,3\nRate,1000\n" + ROWS,
        "Gain: 2\n>>> begin <<<\n1\t2.5\n2\t4\n3\t7.25\n>>> end <<<\n",
        "ans =\n\n 1 2.5\n 2 4\n 3 7.25\n",
        "(1, 2.5)\n(2, 4)\n(3, 7.25)\n",
    ],
)
def test_columns_without_header_are_numbered(text):
    assert to_dict(read_text(text)) == NUMBERED


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Time,Height\ns,mm\n", ("Time (s)", "Height (mm)")),
        ("Time,Height\nt,z\ns,mm\n\n", ("Time (s)", "Height (mm)")),
        ("Time,Height\n[s],[mm]\n,probe 2\n", ("Time [s]", "Height [mm] probe 2")),
        ('"Time\n(s)",Height\n', ("Time (s)", "Height")),
        ("t (s),Height\ns,mm\n", ("t (s)", "Height (mm)")),
        ("blank,dose\n0mM,5mM\n", ("blank 0mM", "dose 5mM")),
        ("v,v\n", ("v", "v #2")),
        (",v\n", ("Column 1", "v")),
        ("nm,10 mM\n", ("nm", "10 mM")),
    ],
)
def test_header_rows_are_merged_into_names(header, names):
    assert read_text(header + ROWS).names == names


def test_adjacent_runs_keep_their_groups_and_lengths():
    table = read_text("cold,,warm,\nt,v,t,v\n0,1,0,2\n1,3,1,4\n,,2,6\n")
    assert to_dict(table) == {
        "cold t": [0, 1, None],
        "cold v": [1, 3, None],
        "warm t": [0, 1, 2],
        "warm v": [2, 4, 6],
    }


@pytest.mark.parametrize(
    "text",
    [
        '"a" "b"\n"1" 1.5 2\n"2" 2.5 4\n"3" 3.5 7\n',
        "    a b\n1 1.5 2\n2 2.5 4\n3 3.5 7\n",
        ",a,b\n0,1.5,2\n1,2.5,4\n2,3.5,7\n",
        "name,a,b\nP,1.5,2\nQ,2.5,4\nR,3.5,7\nTotal,7.5,13\nMean,2.5,4.3\n",
        "id,a,b\n#1,1.5,2\n#2,2.5,4\n#3,3.5,7\n",
        "listing_id,a,b\n1007,1.5,2\n1002,2.5,4\n1005,3.5,7\n",
        "CustomerID,a,b\n71,1.5,2\n12,2.5,4\n45,3.5,7\n",
        "T,a,sigma,b\n20,1.5,0.1,2\n20,2.5,0.2,4\n20,3.5,0.1,7\n",
        "Gain,5,,1.5,2\nProbe,A,,2.5,4\n,,,3.5,7\n",
    ],
)
def test_default_columns_skip_indices_labels_constants_errors_and_metadata(text):
    table = read_text(text)
    x, y = (table.columns[i].values.tolist() for i in table.guess_columns())
    assert (x, y) == ([1.5, 2.5, 3.5], [2, 4, 7])


@pytest.mark.parametrize(
    ("names", "row", "expected"),
    [
        ("stamp,record,v", "2026-03-1{i},{i},{v}", ("stamp", "v")),
        ("on,time/s,v", "{flag},{i}.5,{v}", ("time/s", "v")),
        ("length,time,error", "{i},{v},0.{i}", ("length", "time")),
        ("year,month,when,v", "199{flag},{i},199{flag}.{i},{v}", ("when", "v")),
        (",v,w", "199{i},{v},{i}.5", ("Column 1", "v")),
    ],
)
def test_default_columns_skip_counters_flags_and_date_fields(names, row, expected):
    rows = [row.format(i=i, flag=i // 4, v=i * i / 4) for i in range(1, 7)]
    table = read_text("\n".join([names, *rows]))
    assert tuple(table.names[i] for i in table.guess_columns()) == expected


def test_year_header_transposes_the_table():
    rows = [f"Land {i},GDP" + "".join(f",{i + j / 4}" for j in range(8)) for i in range(600)]
    years = ",".join(map(str, range(2001, 2009)))
    table = read_text("\n".join(["Simulated", "", f"Country,Measure,{years}", *rows]))
    assert table["Year"].tolist() == list(range(2001, 2009))
    assert table["Land 599"].tolist() == [599 + j / 4 for j in range(8)]


def test_long_metadata_line_is_skipped():
    assert read_text("9.5," * 200 + "9\nx,y\n" + ROWS * 9).names == ("x", "y")


@pytest.mark.parametrize("separator", ",\t ")
@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("upper_row_count", [3, 20])
@pytest.mark.parametrize(("upper", "lower"), [("ab", "pqr"), ("abc", "pq"), ("ab", "ar")])
def test_stacked_tables_are_reported_and_selectable(separator, gap, upper_row_count, upper, lower):
    def format_block(names, row_count):
        rows = [[f"{i + j / 4}" for j in range(len(names))] for i in range(row_count)]
        return "".join(separator.join(cells) + "\n" for cells in [names, *rows])

    text = format_block(upper, upper_row_count) + gap + format_block(lower, 8)
    lower_header_line = upper_row_count + 2 + len(gap)
    lines = {
        upper: range(2, upper_row_count + 2),
        lower: range(lower_header_line + 1, lower_header_line + 9),
    }
    table = read_text(text)
    assert table.lines.tolist() == list(lines["".join(table.names)])
    assert any("To read" in note for note in table.notes)
    for names, rows in lines.items():
        table = read_text(text, ReadOptions(header_line=rows[0] - 1))
        assert (table.names, table.lines.tolist()) == (tuple(names), list(rows))


def test_runs_are_concatenated_only_if_units_match():
    same, other = (read_text(f"t,v\ns,mV\n{ROWS * 2}t,v\ns,{unit}\n{ROWS}") for unit in ("mV", "V"))
    assert len(same) == 9 and any("line 9, and the runs were joined" in n for n in same.notes)
    assert len(other) == 6 and any("header line to 9" in note for note in other.notes)


def test_fixed_width_header_with_mostly_incomplete_rows():
    table = read_text("t   a    b\n1  2.5  3.5\n2       4.5\n3       5.5\n4       6.5\n")
    assert to_dict(table) == {
        "t": [1, 2, 3, 4],
        "a": [2.5, None, None, None],
        "b": [3.5, 4.5, 5.5, 6.5],
    }


def test_single_column_uses_row_number_as_x():
    table = read_text("mass\n0,53\n1,07\n3,30\n")
    assert to_dict(table) == {"mass": [0.53, 1.07, 3.3]}
    assert table.guess_columns() == (None, 0)


def test_integer_pairs_under_two_names_are_two_columns():
    table = read_text("2026-03-09\nx,y\n1,15\n1,27\n4,33\n")
    assert to_dict(table) == {"x": [1, 1, 4], "y": [15, 27, 33]}


def test_fixed_width_empty_cells_keep_their_column():
    table = read_text(
        "Site         a     b\nNew Town   2.5   3.5\nHill             4.5\nDale       2.7   5.5\n"
        "Ford       2.8   6.5\n"
    )
    assert to_dict(table) == {
        "Site": ["New Town", "Hill", "Dale", "Ford"],
        "a": [2.5, None, 2.7, 2.8],
        "b": [3.5, 4.5, 5.5, 6.5],
    }


@pytest.mark.parametrize(
    "text",
    ["x a b\n1 20 3\n20 4.5\n3 5.25 6\n4 7 80\n", "x,y\n1,950\n2,1,050\n3,980\n4,970\n"],
)
def test_misaligned_row_is_skipped_and_reported(text):
    table = read_text(text)
    assert table.lines.tolist() == [2, 4, 5]
    assert any("line 3" in note for note in table.notes)


def test_missing_and_invalid_cells_keep_their_rows():
    table = read_text("x,y\nNA,NA\n1,#N/A\n2,\n3,oops\n4,-inf\n5,1\n6,2\n7,3\n")
    assert to_dict(table)["y"] == [None, None, None, None, -np.inf, 1, 2, 3]
    assert any("line 5" in note and "'oops'" in note for note in table.notes)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["900 mV", "950 mV", "1.1 V", "2 mA"], [900, 950, 1100, None]),
        (["0 M", "500 nM", "1 uM", "2 uM", "3 µM", "1 mM"], [0, 0.5, 1, 2, 3, 1000]),
        (["30 s", "5 min", "10 min", "2 h"], [0.5, 5, 10, 120]),
        (["5 mm", "7 mm", "1 m", "3 in"], [5, 7, 1000, None]),
    ],
)
def test_numbers_are_converted_to_the_most_common_unit(cells, expected):
    table = read_text("x,y\n" + "".join(f"{i},{cell}\n" for i, cell in enumerate(cells)))
    assert to_dict(table)["y"] == expected
    assert any("converted" in note for note in table.notes)


def test_truncated_last_value_is_skipped():
    text = "t,v\n" + "".join(f"{i},{20 + i / 4:.2f}\n" for i in range(12))
    table = read_text(text[:-5])
    assert table["t"][-1] == 10
    assert any("line 13" in note for note in table.notes)
    assert len(read_text(text[:-1])) == 12


def test_quoted_newlines_preserve_line_numbers():
    table = read_text('x,y,note\n1,2,"one\ntwo"\n2,3,"a, ""b"""\n')
    assert table.lines.tolist() == [2, 4]
    assert to_dict(table)["note"] == ["one two", 'a, "b"']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows of numbers"),
        ("Dear all,\nin 2020 we sold 5 things.\nBye\n", "not be a table"),
        ('{"x": [1, 2, 3], "y": [2, 3', "damaged in line 1"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", "names 2 columns"),
        ("\n".join([",".join(["a"] * 2001), *[",".join(["1.5"] * 2001)] * 2]), "limit of 2,000"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_state_the_cause(text, message):
    with pytest.raises(FitError, match=message):
        read_text(text)
