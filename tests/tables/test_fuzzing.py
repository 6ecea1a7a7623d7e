"""Random tables in random dialects round-trip exactly, and corrupt ones raise only `FitError`."""

import math
import random
from decimal import Decimal

import numpy as np
import pytest

from lsqstudio.errors import FitError
from lsqstudio.tables import dialect, read_table
from lsqstudio.tables.numbers import parse_cells

NAMES = ["Time (s)", "Länge [µm]", "signal", "T, inner", "rate", "p (kPa)", "Dose"]
LABELS = ["control", "low dose", "B7", "a, b"]
FRAGMENTS = [*(bytes([byte]) for byte in b'"\n,;\t \0\xff#-e|)%'), b"1:30", b"1/2/26", b"inf"]
PREAMBLES = [
    [],
    ["Cooling test", ""],
    ["# logger 2.1", "# gain = 4"],
    ["Operator: Ann", "Rate: 5 Hz"],
]


def make_number_generator(rng, decimal):
    template = rng.choice(["{!r}", "{:.2f}", "{:.6e}", "{:,.1f}", "{:.0f}", "{:+.4f}", "{:.17g}"])
    translation = str.maketrans(".,", ",.") if decimal == "," else {}
    scale = 10.0 ** rng.randint(0, 6)

    def generate_cell():
        text = template.format(rng.gauss(0, scale))
        return float(text.replace(",", "")), text.translate(translation)

    return generate_cell


def generate_file(rng):
    """Return the file's bytes, its columns by name, and the line number of each row."""
    separator, decimal = rng.choice([",", ";", "\t", "|", " ", "   "]), rng.choice("..,")
    always_quote = rng.random() < 0.2 and separator != "|"

    def format_line(cells):
        needs_quotes = [always_quote or separator[0] in cell for cell in cells]
        return separator.join(
            f'"{c}"' if quoted else c for c, quoted in zip(cells, needs_quotes, strict=True)
        )

    names = rng.sample(NAMES, rng.randint(2, 5))
    generators = [make_number_generator(rng, decimal) for _ in names]
    if len(names) > 2 and rng.random() < 0.3:
        generators[rng.randrange(len(names))] = lambda: (rng.choice(LABELS),) * 2
    missing = rng.choice(["NaN", "NA", "#N/A", "--", "" if separator.strip(" ") else "nan"])
    lines, rows, line_numbers = [*rng.choice(PREAMBLES), format_line(names)], [], []
    for _ in range(rng.randint(6, 40)):
        cells = [generate_cell() for generate_cell in generators]
        if rng.random() < 0.1 and isinstance(cells[-1][0], float):
            cells[-1] = (np.nan, missing)
        if rows and rng.random() < 0.08:
            lines.append(rng.choice(["", "# checked", "paused", format_line(names)]))
        lines.append(format_line([text for _, text in cells]))
        rows.append([value for value, _ in cells])
        line_numbers.append(len(lines))
    newline = rng.choice(["\n", "\r\n", "\r"])
    text = newline.join(lines + rng.choice([[], [""], ["", "End of export"]]))
    data = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return data, dict(zip(names, zip(*rows, strict=True), strict=True)), line_numbers


def assert_table_equals(table, columns, lines):
    assert table.names == tuple(columns)
    assert table.lines.tolist() == lines
    for column, expected in zip(table.columns, columns.values(), strict=True):
        np.testing.assert_array_equal(
            column.labels.tolist() if column.labels else column.values, expected
        )


@pytest.mark.usefixtures("both_size_paths")
@pytest.mark.parametrize("seed", range(80))
def test_round_trip(seed, tmp_path):
    data, columns, lines = generate_file(random.Random(seed))
    path = tmp_path / "table.txt"
    path.write_bytes(data)
    table = read_table(path)
    assert_table_equals(table, columns, lines)
    assert_table_equals(read_table(path, table.options), columns, lines)


def test_rounding_matches_builtin_float():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=4000) * 10.0 ** rng.integers(-30, 30, 4000)).tolist()
    midpoints = [Decimal(v) + Decimal(math.ulp(v)) / 2 for v in values]
    texts = [*map(repr, values), *(f"{v:.6e}" for v in values), *(f"{v:.18e}" for v in midpoints)]
    assert parse_cells(texts).values.tolist() == list(map(float, texts))


def generate_fragments(rng):
    return b"".join(
        rng.choices([*FRAGMENTS, *[b"1", b"2.5", b"x", b"\n"] * 4], k=rng.randint(1, 80))
    )


def generate_corrupt_file(rng):
    data = bytearray(generate_file(rng)[0])
    for _ in range(rng.randint(1, 12)):
        offset = rng.randrange(len(data) + 1)
        data[offset : offset + rng.choice([0, 1, 5, 200])] = rng.choice([b"", *FRAGMENTS])
    return bytes(data)


def read_result(path):
    try:
        table = read_table(path)
    except FitError as error:
        return str(error)
    assert all(len(column.values) == len(table) for column in table.columns)
    assert len(set(table.names)) == len(table.names)
    cells = [c.labels.tolist() if c.labels else repr(c.values.tolist()) for c in table.columns]
    return table.names, table.lines.tolist(), table.notes, cells, table.guess_columns()


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.parametrize("make_input", [generate_corrupt_file, generate_fragments])
def test_vectorized_and_linewise_splitting_agree_on_corrupt_input(
    make_input, seed, tmp_path, monkeypatch
):
    path = tmp_path / "table.txt"
    path.write_bytes(make_input(random.Random(seed)))
    vectorized = read_result(path)
    monkeypatch.setattr(dialect, "_IRREGULAR_LINE", "")
    assert read_result(path) == vectorized
