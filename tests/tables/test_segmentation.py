"""Segmentation into blocks: several tables, settings, titles, and x from a start and a step."""

import random

import numpy as np
import pytest

from lsqstudio.errors import FitError
from lsqstudio.tables import Ambiguous, ReadOptions, read_text

pytestmark = pytest.mark.usefixtures("both_size_paths")

NAMES = ["time", "volt", "load", "freq", "gain", "phase", "depth", "rate"]


def format_rows(rows, delimiter=" "):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def get_default_xy(table):
    return [table.columns[index].values.tolist() for index in table.guess_columns()]


def generate_table(rng, names, row_count):
    """Return the lines of a table in a random dialect, and its rows."""
    delimiter = rng.choice([",", ";", "\t", "  "])
    rows = [[i + 0.5] + [rng.randint(100, 9999) / 100 for _ in names[1:]] for i in range(row_count)]
    header = rng.choice(["", "# "]) + delimiter.join(names)
    return [header, *format_rows(rows, delimiter).splitlines()], rows


def generate_settings(rng):
    template = rng.choice(["{}={}", "{}: {}", "{}\tSETTING\t{}", "# {} = {}", "{},{}"])
    keys = rng.sample(["Gain", "Range", "Filter", "Delay", "Mode", "Bias"], 6) * rng.randint(0, 6)
    return [template.format(key, rng.randint(1, 9)) for key in keys]


@pytest.mark.parametrize("seed", range(30))
def test_longest_table_is_found_among_settings_and_other_tables(seed):
    rng = random.Random(seed)
    names, lines, tables = rng.sample(NAMES, 8), [], []
    row_counts = rng.sample([rng.randint(18, 30), rng.randint(3, 8)], 2)
    for index, row_count in enumerate(row_counts):
        table_names = names[4 * index :][: rng.randint(2, 4)]
        table_lines, rows = generate_table(rng, table_names, row_count)
        lines += [*generate_settings(rng), "", *table_lines]
        tables.append((tuple(table_names), rows, len(lines) - row_count))
        lines.append("")
    text = "\n".join([*lines, *generate_settings(rng), ""])
    longest, other = sorted(tables, key=lambda table: -len(table[1]))
    default, chosen = read_text(text), read_text(text, ReadOptions(header_line=other[2]))
    for actual, (expected_names, rows, _) in ((default, longest), (chosen, other)):
        assert actual.names == expected_names
        assert np.transpose([column.values for column in actual.columns]).tolist() == rows
    assert any(f"header line to {other[2]}" in note for note in default.notes)


@pytest.mark.parametrize(
    "preamble",
    ["Run in buffer\n 12 0 0 1 12\n 0 0 0\n 3 (F8.3)\n", "12 0 7\n", "12\n", "A=1\nB=2\n" * 20],
)
def test_numeric_settings_are_not_points(preamble):
    rows = [(f"{0.02 * i:.3f}", f"{9 - i / 4:.3f}", "0.125") for i in range(3, 15)]
    table = read_text(preamble + format_rows(rows))
    assert table[1].tolist() == [float(row[0]) for row in rows]


@pytest.mark.parametrize("filler", ["0:00:00", "0:00:00\t\t"])
def test_filler_rows_do_not_outvote_the_table(filler):
    rows = [(f"0:0{i}:10", i / 4, i / 2) for i in range(6)]
    table = read_text("Time\tA1\tA2\n" + format_rows(rows, "\t") + f"{filler}\n" * 40)
    assert table["A2"].tolist() == [i / 2 for i in range(6)]


@pytest.mark.parametrize("header", ["", "t raw mean\n"])
@pytest.mark.parametrize("short_rows", [range(3), range(9), range(8, 12)])
def test_last_column_may_start_late_or_end_early(header, short_rows):
    rows = [(i * 2.5, 400.25 - i, 399.5 - i)[: 2 if i in short_rows else 3] for i in range(12)]
    table = read_text(header + format_rows(rows))
    assert table[2].tolist() == [400.25 - i for i in range(12)]
    assert np.flatnonzero(np.isnan(table[3])).tolist() == list(short_rows)


@pytest.mark.parametrize(
    "template",
    [
        "Sample {}\nx,y\n{}\n",
        "Sample {},\nOperator,Ann\nx,y\n{},\n",
        "# Sample {}\n# x,y\n{}\n\n",
        "x,y\nSample {}\n{}",
    ],
)
def test_titled_blocks_are_series(template):
    blocks = {"A": "1,1.5\n2,2.5\n3,3.5\n", "B": "1,10.5\n2,20.5\n"}
    text = "".join(template.format(*block) for block in blocks.items())
    table = read_text(text)
    assert table.names[:2] == ("x", "y")
    assert table.columns[table.title_column].labels.tolist() == ["Sample A"] * 3 + ["Sample B"] * 2
    assert read_text(text, ReadOptions(block="Sample B"))["y"].tolist() == [10.5, 20.5]
    assert read_text(text, ReadOptions(block="1"))["y"].tolist() == [1.5, 2.5, 3.5]
    joined = read_text(text, ReadOptions(block="all"))
    assert (len(joined), joined.title_column) == (5, None)


def test_titles_between_rows_under_one_header_are_series():
    steps = (f"Step R={r}k\n" + format_rows([(t, t * r) for t in range(4)], "\t") for r in (1, 2))
    table = read_text("t\tv\n" + "".join(steps))
    assert table.columns[-1].labels.tolist() == ["Step R=1k"] * 4 + ["Step R=2k"] * 4


def test_title_with_a_number_does_not_set_the_delimiter():
    assert read_text("Run 4\n\n1.5, 3.25\n2.5, 2.75\n3.5, 4\n")[1].tolist() == [1.5, 2.5, 3.5]


def test_title_is_not_a_header_that_lacks_one_name():
    table = read_text(
        "Powder standard\nBANK 1 CONS 10 2\n10.0 5.5 0.25\n12.0 7.5 0.5\n14.0 6 0.75\n"
    )
    assert table.names == ("Column 1", "Column 2", "Column 3")


def test_pages_of_one_table_are_joined():
    table = read_text("Page 1\nx,y\n1,2.5\n2,4\nPage 2\nx,y\n3,7\n4,9\n")
    assert (len(table), table.title_column) == (4, None)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("t\tv\n", "\t{}\t{}\n"),
        ("#L t v\n", "{} {}\n"),
        ("; t  v\n", "{} {}\n"),
        ("@ t v\n", "{} {}\n"),
        ('@ xaxis label "t"\n@ yaxis label "v"\n@TYPE xy\n', "{} {}\n"),
        ("# Column 1: t\n# Column 2: v\n# Date: 2026-01-02\n", "{} {}\n"),
        ("t     v\n", "{}\t{}\t\t\n"),
        ("t,v\n%8.3f %8.3f\n", "{} {}\n"),
        ("t,v\nfloat,float\n", "{},{}\n"),
        ("Sig1\tt\nSig2\tv\nSig3\tw\nStartOfData\n", "{}\t{}\t7\n"),
        ('"  t     v"\n', "{}, {}\n"),
        ("Fields=t, v\n", "{},{}\n"),
    ],
)
def test_names_are_found_after_tags_and_in_other_dialects(header, row):
    table = read_text(header + "".join(row.format(i + 0.5, i * i + 0.25) for i in range(5)))
    assert table["t"].tolist() == [i + 0.5 for i in range(5)]
    assert table["v"].tolist() == [i * i + 0.25 for i in range(5)]


def test_comma_and_space_delimit_decimal_commas():
    table = read_text("176,36, 32822,795\n177,1, 31000,5\n178,25, 30010\n")
    assert get_default_xy(table) == [[176.36, 177.1, 178.25], [32822.795, 31000.5, 30010]]
    assert read_text("a,b, c\n1,20, 5\n2,30, 7\n")["b"].tolist() == [20, 30]


@pytest.mark.parametrize("delimiter", "\t, ")
def test_bracketed_pairs_are_two_columns(delimiter):
    rows = [(10**i, f"({-3.5 * i:e}dB,{-20.5 * i:e}°)") for i in range(1, 5)]
    table = read_text(format_rows([("f", "V"), *rows], delimiter))
    assert table.names == ("f", "V (dB)", "V (°)")
    assert table[3].tolist() == [-20.5 * i for i in range(1, 5)]


@pytest.mark.parametrize(
    ("preamble", "row"),
    [
        ("X,CH1,Start,Increment\nSequence,Volt,-0.5,0.25\n", "{i},{v}\n"),
        ("X0\t-0,5\nDelta_X\t0,25\nX_Value\tVoltage\n", "\t{v}\n"),
        ("# start = -0.5 s\n# step = 0.25 s\n", "{v}\n"),
        ("t0: -5e-1\ndt: 2.5e-1\nv\n", "{v}\n"),
    ],
)
def test_start_and_step_give_the_default_x(preamble, row):
    y = [3.5, 1.25, 2.5, 0.75, 4.5, 0.25]
    table = read_text(preamble + "".join(row.format(i=i, v=v) for i, v in enumerate(y)))
    assert get_default_xy(table) == [[-0.5 + i / 4 for i in range(6)], y]


def test_start_and_step_add_nothing_to_a_table_with_x():
    assert read_text("Start=10\nStep=0.5\nx,y\n10,1\n10.5,4\n11,2\n").names == ("x", "y")


def test_wrapped_values_are_read_or_refused_by_name():
    counts = [int(100 + 900 * np.exp(-(((i - 30) / 9) ** 2))) for i in range(61)]
    text = format_rows(counts[start : start + 8] for start in range(0, 61, 8))
    x = [20 + i / 4 for i in range(61)]
    assert get_default_xy(read_text(f"20.0 0.25 35.0\n{text}")) == [x, counts]
    with pytest.raises(Ambiguous, match="wrapped") as raised:
        read_text(text)
    assert read_text(text, raised.value.readings[0][1])[1].tolist() == counts


@pytest.mark.parametrize("sentinel", ["-999", "-9999.0", "9.9E37", "-99.99", "99999"])
def test_sentinels_far_outside_their_column_are_missing(sentinel):
    text = f"x,y\n1,2.5\n2,{sentinel}\n3,3.5\n4,1.5\n"
    table = read_text(text)
    np.testing.assert_array_equal(table["y"], [2.5, np.nan, 3.5, 1.5])
    assert any("line 3" in note and "missing" in note for note in table.notes)
    assert read_text(text, ReadOptions(missing=()))["y"][1] == float(sentinel)


@pytest.mark.parametrize(
    "values", [[-850, -999, -1200, 30], [950, 999, 700, 12], [9, 99, 999, 9999], [2e30, 3e30, 1e31]]
)
def test_sentinel_values_within_their_column_are_numbers(values):
    assert read_text("x,y\n" + format_rows(enumerate(values), ","))["y"].tolist() == values


def test_missing_values_can_be_given():
    options = ReadOptions().replace_fields(missing=[0, "void"])
    table = read_text("x,y\n1,0.0\n2,void\n3,void\n4,-999\n5,void\n", options)
    np.testing.assert_array_equal(table["y"], [np.nan, np.nan, np.nan, -999, np.nan])


@pytest.mark.parametrize(
    ("names", "row", "expected"),
    [
        ("sigma,dose,v", "0.{j},{i},{v}", ("dose", "v")),
        ("c,v,measured", "{i},{v},2026-04-1{i}", ("c", "v")),
        ("Unix,Date,v", "177100000{i},2026-02-14 08:00:0{i},{v}", ("Date", "v")),
        ("Time,Elapsed (s),v", "12:0{i}:00,{i}0,{v}", ("Time", "v")),
        ("Time,T° 600,A1,A2", "0:0{i}:00,30.{j},{v},0.{i}", ("Time", "A1")),
        ("Temp,Time,v", "2{i},{i}.5,{v}", ("Temp", "v")),
        ("y,x1,x2", "{v},{i},{j}", ("x1", "y")),
        ("", "200{flag},{i},200{flag}.{i},{v}", ("Column 3", "Column 4")),
    ],
)
def test_default_columns_are_the_measured_pair(names, row, expected):
    rows = [row.format(i=i, j=i * 3 % 7, flag=i // 4, v=i * i / 4) for i in range(1, 7)]
    table = read_text("\n".join([names, *rows]))
    assert tuple(table.names[index] for index in table.guess_columns()) == expected


def test_overlong_line_is_refused():
    with pytest.raises(FitError, match="line 2 is longer than"):
        read_text("x\n" + "1," * 3_000_000)
