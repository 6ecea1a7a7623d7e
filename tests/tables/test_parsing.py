"""Parsing of numbers, dates and times, in files and in typed text."""

from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest

from lsqstudio.errors import FitError
from lsqstudio.tables import Ambiguous, ReadOptions, TimeAxis, read_text
from lsqstudio.tables.datetimes import parse_datetime
from lsqstudio.tables.numbers import parse_number

pytestmark = pytest.mark.usefixtures("both_size_paths")


def format_table(cells, separator="\t"):
    return f"v{separator}n\n" + "".join(f"{cell}{separator}{i}\n" for i, cell in enumerate(cells))


def read_column(*cells, **options):
    return read_text(format_table(cells), ReadOptions(**options)).columns[0]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,200", "12,34,567.5"], [1234.5, 1200, 1234567.5]),
        (["1.234,5", "1.200", "-1.234.567"], [1234.5, 1200, -1234567]),
        (["1\u00a0234,5", "1 200", "1'200"], [1234.5, 1200, 1200]),
        (["1,146", "0,903"], [1.146, 0.903]),
        (["1.146", "2.903"], [1.146, 2.903]),
        (["($5.00)", "-$2", "$1,200", "3.5-"], [-5, -2, 1200, -3.5]),
        (["12,5 %", "7 %"], [12.5, 7]),
        (["0.1234-110", "1d3", "1,5E-2"], [0.1234e-110, 1000, 0.015]),
        (["2.2250738585072011e-308", "9007199254740993"], [2.2250738585072011e-308, 2.0**53]),
    ],
)
def test_number_notations(cells, values):
    assert read_column(*cells).values.tolist() == values


@pytest.mark.parametrize(
    ("cells", "message", "readings"),
    [
        (["1,146", "2,903"], "decimal.*thousands", [[1.146, 2.903], [1146, 2903]]),
        (["950", "1.050"], "decimal.*thousands", [[950, 1.05], [950, 1050]]),
        (["03/04/2026", "04/04/2026"], "day first.*month first", [[0, 1], [0, 31]]),
        (["0:30", "1:00"], "hours and minutes", [[1800, 3600], [30, 60]]),
    ],
)
def test_ambiguous_file_offers_both_readings(cells, message, readings):
    text = format_table(cells)
    with pytest.raises(Ambiguous, match=message) as raised:
        read_text(text)
    actual = [read_text(text, options)["v"].tolist() for _, options in raised.value.readings]
    assert actual == readings


def test_comma_is_ambiguous_between_delimiter_and_decimal_mark():
    text = "0,53\n1,87\n3,30\n"
    with pytest.raises(Ambiguous) as raised:
        read_text(text)
    assert [len(read_text(text, options).columns) for _, options in raised.value.readings] == [2, 1]
    assert read_text("1,2\n2,4\n3,6\n")[2].tolist() == [2, 4, 6]


def test_cell_beyond_the_sample_resolves_ambiguity():
    assert read_column(*["1,146"] * 600, "0,5").values[0] == 1.146
    assert read_column(*["1,146"] * 600, "900.5").values[0] == 1146
    assert read_column(*["03/04/2026"] * 600, "03/14/2026").time.origin == "2026-03-04"


def test_inconsistent_date_order_is_ambiguous():
    with pytest.raises(Ambiguous, match="neither suits"):
        read_column("13/04/2026", "04/14/2026", "05/06/2026")


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y%m%dT%H%M%S",
        "%Y%m%d%H%M%S",
        "%Y-%m-%d %H.%M.%S",
        "%m/%d/%Y %H:%M:%S:000",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%A, %B %d, %Y %H:%M:%S",
        "%a %b %d %H:%M:%S %Y",
        "%Y/%m/%d\t%H:%M:%S",
    ],
)
def test_timestamps_agree_with_datetime(time_format):
    seconds = np.sort(np.random.default_rng(1).integers(1.70e9, 1.74e9, 40))
    cells = [datetime.fromtimestamp(second, UTC).strftime(time_format) for second in seconds]
    column = read_text("".join(f"{cell}\t1.5\n" for cell in cells)).columns[0]
    assert column.time.to_unix(column.values).tolist() == seconds.tolist()


def test_dates_count_days_from_the_earliest():
    column = read_column("2024-03-01", "2024-02-28", "2024-02-30")
    np.testing.assert_array_equal(column.values, [2, 0, np.nan])
    assert column.time.describe("t") == "t is in days since 2024-02-28."
    assert msgspec.json.decode(msgspec.json.encode(column.time), type=TimeAxis) == column.time


@pytest.mark.parametrize(
    ("cells", "origin", "days"),
    [
        (["20240131", "20240201"], "2024-01-31", [0, 1]),
        (["2023 Q4", "2024-Q1"], "2023-10-01", [0, 92]),
        (["2023M12", "2024M01"], "2023-12-01", [0, 31]),
        (["2010-11", "2011-12"], "2010-01-01", [0, 365]),
    ],
)
def test_compact_quarterly_monthly_and_seasonal_dates(cells, origin, days):
    column = read_column(*cells)
    assert (column.time.origin, column.values.tolist()) == (origin, days)


def test_serial_numbers_are_not_dates():
    assert read_column("20000101", "20000102").values.tolist() == [20000101, 20000102]


@pytest.mark.parametrize("cells", [("14-Mar", "15-Mar"), ("2-fold", "4-fold"), ("7 W01", "7 W02")])
def test_names_that_start_with_a_number_are_text(cells):
    assert read_column(*cells).labels.tolist() == list(cells)


def test_time_zones_are_converted_to_utc():
    column = read_column("2026-03-29T01:30:00+01:00", "2026-03-29T03:30:00+02:00")
    assert column.values.tolist() == [1800, 5400]
    assert "UTC" in column.time.describe()


@pytest.mark.parametrize(
    ("cells", "kind", "seconds"),
    [
        (["00:00:00", "26:01:30.5"], "duration", [0, 93690.5]),
        (["00:01.5", "01:02.25"], "duration", [1.5, 62.25]),
        (["0 days 00:00:01", "1 days 02:00:00"], "duration", [1, 93600]),
        (["1m 30s", "1h 5m"], "duration", [90, 3900]),
        (["08:00", "08:30"], "clock", [28800, 30600]),
        (["23:58:00", "23:59:00", "00:00:00"], "clock", [86280, 86340, 86400]),
    ],
)
def test_clock_times_and_durations_are_in_seconds(cells, kind, seconds):
    column = read_column(*cells)
    assert (column.time.kind, column.values.tolist()) == (kind, seconds)


def test_options_override_detection():
    text = "a;b\n1;2\n2;3\n\nc;d\n5;1.500\n6;2.500\n7;3.500\n8;9\n"
    table = read_text(text, ReadOptions(header_line=5, last_line=7, decimal="comma"))
    assert (table.names, table["d"].tolist()) == (("c", "d"), [1500, 2500])
    assert read_text(text, ReadOptions(first_line=3, last_line=3))["b"].tolist() == [3]
    assert read_text("1,2\n3,4.5\n", ReadOptions(series="rows"))[2].tolist() == [3, 4.5]
    with pytest.raises(FitError, match="ends at line 9"):
        read_text(text, ReadOptions(first_line=50))


def test_column_lookup_by_name_or_number():
    table = read_text("Time (s),Height (m)\n1,2.5\n2,3.5\n")
    assert [table.get_column_index(key) for key in ("Height (m)", "height", 2, "2")] == [1] * 4
    with pytest.raises(FitError, match=r"no column 3.*'Time \(s\)'"):
        table.get_column_index(3)


def test_typed_numbers_accept_either_decimal_mark_and_minus_sign():
    assert [parse_number(text) for text in ("1,250", " −2.5 ", "1e3")] == [1.25, -2.5, 1000]
    for text in ("", "nan", "inf", "1e400", "1,234.5", "5 mV", "1500-200"):
        with pytest.raises(FitError, match="not a number"):
            parse_number(text)


def test_typed_times_are_converted_to_axis_values():
    days, clock = TimeAxis("date", "2026-03-01", "days"), TimeAxis("clock")
    texts = ["2026-03-03", "2026-03-03 12:00", "2026-03-03T14:00:00+02:00", "2026-03-03T06:00Z"]
    assert [parse_datetime(text, days) for text in texts] == [2, 2.5, 2.5, 2.25]
    assert parse_datetime("25:00:01.5", clock) == 90_001.5
    assert parse_datetime("2,5", days, allow_number=True) == 2.5
    for text, axis, message in [
        ("2.5", days, "not a date"),
        ("2026-02-30", days, "calendar has no"),
        ("2026-03-03", clock, "not a time of day"),
    ]:
        with pytest.raises(FitError, match=message):
            parse_datetime(text, axis)
    with pytest.raises(FitError, match="not a number or a date"):
        parse_datetime("soon", days, allow_number=True)
