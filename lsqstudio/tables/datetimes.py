"""Parsing of dates, clock times and durations: typed text, and the columns of a file."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.tables.cell_shapes import (
    MONTHS,
    CellKind,
    encode_shapes,
    match_time,
    normalize_characters,
)
from lsqstudio.tables.numbers import RawColumn, parse_number
from lsqstudio.tables.options import Ambiguous, ReadOptions, quote_cell
from lsqstudio.tables.table import SECONDS_PER_UNIT, Column, TimeAxis
from lsqstudio.typing import Floats, Indices, Mask

_SECONDS_PER_DAY = SECONDS_PER_UNIT["days"]
_PIVOT_YEAR = 69  # two-digit years fall in 1969 to 2068, as in POSIX
_DATE_ORDER_LABELS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_CLOCK_FORMAT_LABELS = {"h:m": "Hours and minutes", "m:s": "Minutes and seconds"}
_DATE_COLUMN_NAME = re.compile(r"(?<![a-z])(dat(e|um)|day|fecha|y+m+d+)", re.I)
_ISO_DATETIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d[\d:.]*(Z|[+-][\d:]+)?)?")
_CLOCK_TIME = re.compile(r"(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")


def parse_datetime(text: str, axis: TimeAxis, *, allow_number: bool = False) -> float:
    """Parse a typed ISO 8601 date, or h:mm[:ss] on a clock axis, as a value on `axis`.

    A time without a zone is UTC. With `allow_number`, a plain number is accepted as that value.
    """
    if axis.kind == "clock":
        expected = "a time of day such as 14:05:30"
        if match := _CLOCK_TIME.fullmatch(text):
            return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3] or 0)
    else:
        expected = "a date such as 2026-03-24 or 2026-03-24 14:05"
        if _ISO_DATETIME.fullmatch(text):
            return float(axis.from_unix(np.array(_parse_unix_time(text))))
    if not allow_number:
        raise FitError(f"{quote_cell(text)} is not {expected}.")
    try:
        return parse_number(text)
    except FitError:
        raise FitError(f"{quote_cell(text)} is not a number or {expected}.") from None


def _parse_unix_time(text: str) -> float:
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        raise FitError(f"The calendar has no {text}.") from None
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()


def build_date_column(name: str, days: np.ndarray, seconds: Floats, is_utc: bool = False) -> Column:
    """Combine days since 1970 with seconds since midnight.

    The values count from the earliest midnight: in days, or in seconds if there are times of day.
    """
    values = seconds / _SECONDS_PER_DAY
    values += days
    if np.isnan(first_day := np.floor(np.fmin.reduce(values))):
        return Column(name, values)
    origin = str(np.datetime64(int(first_day), "D"))
    np.subtract(days, first_day, out=values)
    if not ((seconds > 0) | (seconds < 0)).any():
        values += seconds  # propagates NaN
        return Column(name, values, time=TimeAxis("date", origin, "days"))
    values *= _SECONDS_PER_DAY
    values += seconds
    return Column(name, values, time=TimeAxis("date", f"{origin}T00:00:00{'Z' * is_utc}"))


def parse_integer_dates(name: str, values: Floats) -> Column | None:
    """Interpret integers as YYYYMMDD[hh[mm[ss]]], or return None unless all are plausibly that."""
    first = values[0] if np.isfinite(values[0]) else values[np.isfinite(values).argmax()]
    time_field_count = next((i for i in range(4) if 1800e4 < first / 100**i < 2100e4), None)
    if time_field_count is None:
        return None
    if np.nanmax(np.abs(values - first)) > 300e4 * 100**time_field_count:  # 300 years
        return None
    is_present = ~np.isnan(values)
    integers = values[is_present].astype(np.intp) * 100 ** (3 - time_field_count)
    date, clock = np.divmod(integers, 10**6)
    days, seconds = np.full((2, len(values)), np.nan)
    days[is_present] = _compute_epoch_days(date // 10_000, date // 100 % 100, date % 100)
    hour, minute, second = clock // 10_000, clock // 100 % 100, clock % 100
    seconds[is_present] = (hour * 60 + minute) * 60 + second
    is_valid = (hour <= 24) & (minute < 60) & (second < 60) & ~np.isnan(days[is_present])
    # Over a short range, serial numbers and Unix times can also be valid dates.
    is_plausible = _DATE_COLUMN_NAME.search(name) or np.ptp(date // 100) > 0
    is_integral = not (values[is_present] % 1).any()
    if is_plausible and is_integral and is_valid.all():
        return build_date_column(name, days, seconds)
    return None


def combine_date_and_clock(date: Column, clock: Column) -> Column | None:
    """Add a column of clock times to a column of days, or return None if they are not those."""
    if not (date.time and clock.time and date.time.unit == "days" and clock.time.kind == "clock"):
        return None
    days = date.time.to_unix(date.values) / _SECONDS_PER_DAY
    combined = build_date_column(date.name, days, clock.values)
    return combined if combined.time else None


def _compute_epoch_days(year: Indices, month: Indices, day: Indices) -> Floats:
    """Return days since 1970-01-01, or NaN for an invalid date."""
    months = (year - 1970) * 12 + month - 1
    month_range = np.arange(months.min(), months.max() + 2)
    month_starts = month_range.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    offsets = months - month_range[0]
    days = month_starts[offsets] + day - 1
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (days < month_starts[offsets + 1])
    return np.where(is_valid & (year >= 1000), days, np.nan)


class _TimeCells:
    """The time cells of one shape. `fields` holds the named groups that `match_time` matched."""

    def __init__(self, shape: str, characters: NDArray[np.uint8], rows: Indices | slice) -> None:
        """`characters` has a row of ASCII codes for each cell."""
        match = match_time(shape)
        assert match, "expected cells of kind TIME"
        self._match, self._characters, self.rows = match, characters, rows
        self.fields = {name: text for name, text in match.groupdict().items() if text is not None}
        self.is_date = "year" in self.fields or "last" in self.fields

    def __getitem__(self, field: str) -> Indices:
        """Return the field's value in each cell, or a single zero if the shape lacks the field."""
        if field not in self.fields:
            return np.zeros(1, np.intp)
        digits = self._characters[:, slice(*self._match.span(field))]
        powers = 10 ** np.arange(digits.shape[1] - 1, -1, -1)
        return np.einsum("ij,j->i", digits, powers) - ord("0") * powers.sum()

    @property
    def has_ambiguous_clock(self) -> bool:
        """True of 12:30, which may start with hours or with minutes."""
        return self.fields.keys() - {"minus"} == {"hour", "minute"}

    def compute_days(self, date_order: str) -> Floats:
        """Return days since 1970, or NaN for an invalid date."""
        names = {"d": "day", "m": "month", "y": "year"}
        if "last" in self.fields:
            names = dict(zip(date_order, ("first", "middle", "last"), strict=True))
        year, month, day = (self[names[letter]] for letter in "ymd")
        if "month_name" in self.fields:
            month = month + MONTHS.index(self.fields["month_name"].lower()) + 1
        if "quarter" in self.fields:
            month = 3 * self["quarter"] - 2
        if names["d"] not in self.fields:
            if np.ptp(year) and (month == (year + 1) % 100).all():  # seasons, such as 2010-11
                month = np.ones(1, np.intp)
            day = day + 1
        if len(self.fields[names["y"]]) <= 2:
            year = year + np.where(year < _PIVOT_YEAR, 2000, 1900)
        return _compute_epoch_days(year, month, day)

    def compute_seconds(self) -> Floats:
        """Return seconds since midnight UTC, or a duration; NaN for an invalid time.

        An ambiguous 12:30 counts as hours and minutes.
        """
        hour, minute, second = self["hour"], self["minute"], self["second"]
        is_valid = (minute < 60) & (second <= 60) & ((hour <= 24) | (not self.is_date))
        if "fraction" in self.fields and not self.fields.keys() & {"second", "meridiem"}:
            hour, minute, second = second, hour, minute  # 1:02.5 is minutes and seconds
        if "meridiem" in self.fields:
            hour = hour % 12 + 12 * (self.fields["meridiem"] in "pP")
        zone_sign = -1 if self.fields.get("zone_sign") == "-" else 1
        zone_minutes = zone_sign * (self["zone_hour"] * 60 + self["zone_minute"])
        integer_seconds = ((self["days"] * 24 + hour) * 60 + minute - zone_minutes) * 60 + second
        scale = 10.0 ** len(self.fields.get("fraction", ""))
        seconds = (integer_seconds * scale + self["fraction"]) / scale
        sign = -1 if "minus" in self.fields else 1
        return sign * np.where(is_valid | ("with_units" in self.fields), seconds, np.nan)


class ParsedTimeColumn(NamedTuple):
    """`resolved_options` holds the fields of `ReadOptions` that parsing had to decide."""

    column: Column
    notes: list[str]
    resolved_options: dict[str, str]


@dataclass(frozen=True)
class TimeColumnParser:
    """Converts a raw column of times, resolving the date order and the clock format."""

    raw: RawColumn
    name: str
    lines: Indices
    options: ReadOptions

    def parse_column(self, follows_date: bool) -> ParsedTimeColumn:
        """`follows_date` tells whether the preceding column holds dates without times."""
        if self._groups[0].is_date:
            return self._parse_dates()
        return self._parse_clock_times(follows_date)

    def _clear_values(self) -> Floats:
        """Reuse the raw column's array, in which plain numbers become NaN."""
        self.raw.values[:] = np.nan
        return self.raw.values

    @cached_property
    def _groups(self) -> list[_TimeCells]:
        """The time cells, grouped by shape."""
        is_time = self.raw.kinds == CellKind.TIME
        texts = normalize_characters(self.raw.get_texts(is_time))
        shape = self.raw.shape
        codes, shapes = (np.zeros(len(texts), np.int32), [shape]) if shape else encode_shapes(texts)
        groups = []
        for code, shape in enumerate(shapes):
            is_member = codes == code
            joined = texts.filter(is_member).str.join("").item().encode("ascii", "replace")
            characters = np.frombuffer(joined, np.uint8).reshape(-1, len(shape))
            is_whole = len(characters) == len(is_time)
            rows = slice(None) if is_whole else np.flatnonzero(is_time)[is_member]
            groups.append(_TimeCells(shape, characters, rows))
        return groups

    def _parse_dates(self) -> ParsedTimeColumn:
        seconds = self._clear_values()
        days_by_order = {"dmy": np.full(len(self.lines), np.nan, np.float32)}
        delimiters, zone_flags = set(), set()
        for cells in filter(lambda cells: cells.is_date, self._groups):
            if "last" in cells.fields:
                delimiters.add(cells.fields["delimiter"])
                may_end_in_day = len(cells.fields["last"]) == 2
                for order in ("mdy", "ymd") if may_end_in_day else ("mdy",):
                    days_by_order.setdefault(order, days_by_order["dmy"].copy())
            for order, days in days_by_order.items():
                days[cells.rows] = cells.compute_days(order)
            seconds[cells.rows] = cells.compute_seconds()
            zone_flags.add(bool(cells.fields.keys() & {"utc", "zone_sign"}))
        order, notes = "dmy", []
        if delimiters:
            order = self._infer_date_order(days_by_order, delimiters)
            notes.append(f"Dates in {self.name!r} were read {_DATE_ORDER_LABELS[order]}.")
        if len(zone_flags) > 1:
            notes.append(f"Only some times in {self.name!r} have a zone; the rest count as UTC.")
        column = build_date_column(self.name, days_by_order[order], seconds, any(zone_flags))
        return ParsedTimeColumn(column, notes, {"date_order": order} if delimiters else {})

    def _infer_date_order(self, days: dict[str, np.ndarray], delimiters: set[str]) -> str:
        """Choose among the keys of `days` by validity, then by the column name and delimiter."""
        if self.options.date_order in days:
            return self.options.date_order
        is_valid = {order: ~np.isnan(values) for order, values in days.items()}
        is_parsable = np.logical_or.reduce(list(is_valid.values()))
        orders = [order for order in days if (is_valid[order] == is_parsable).all()]
        if not is_parsable.any():
            return "dmy"
        if "ymd" in orders:
            ymd_span = _compute_span(days["ymd"])
            if any(_compute_span(days[order]) <= ymd_span for order in orders[:-1]):
                orders.remove("ymd")  # it would spread the days of a month over as many years
        hint = "".join(re.findall(r"(?<![a-z])([dmy])\1+(?![a-z])", self.name.lower()))[:3]
        if hint in orders:
            return hint
        if delimiters == {"."} and "dmy" in orders and "ymd" not in orders:
            return "dmy"
        if orders and all(np.array_equal(days[o], days[orders[0]], equal_nan=True) for o in orders):
            return orders[0]
        raise self._build_date_order_error(days, orders)

    def _build_date_order_error(self, days: dict[str, np.ndarray], orders: list[str]) -> Ambiguous:
        is_inconsistent = not orders
        orders = orders or ["dmy", "mdy"]
        first, second = days[orders[0]], days[orders[1]]
        differs = (first != second) & ~(np.isnan(first) & np.isnan(second))
        is_valid_in_both = differs & ~np.isnan(first + second)
        examples = is_valid_in_both if is_valid_in_both.any() else differs
        row = int(examples.argmax())
        labels = [f"{_DATE_ORDER_LABELS[o]} ({_format_date(days[o][row])})" for o in orders]
        return Ambiguous(
            f"{self.raw.get_first_text(examples)!r} in {self.name!r}, line {self.lines[row]}, can "
            f"be read {' or '.join(labels)}{', and neither suits every row' * is_inconsistent}. "
            f"Choose the order of day and month: {' or '.join(orders)}.",
            tuple(
                (label[0].upper() + label[1:], self.options.replace_fields(date_order=order))
                for label, order in zip(labels, orders, strict=True)
            ),
        )

    def _parse_clock_times(self, follows_date: bool) -> ParsedTimeColumn:
        seconds = self._clear_values()
        is_ambiguous, fields = np.zeros(len(seconds), bool), set[str]()
        for cells in filter(lambda cells: not cells.is_date, self._groups):
            seconds[cells.rows] = cells.compute_seconds()
            is_ambiguous[cells.rows] = cells.has_ambiguous_clock
            fields |= cells.fields.keys()
        if np.isnan(seconds).all():
            return ParsedTimeColumn(Column(self.name, seconds), [], {})
        notes, resolved = [], {}
        if is_ambiguous.any():
            clock = resolved["clock"] = self._infer_clock(seconds, is_ambiguous, follows_date)
            label = _CLOCK_FORMAT_LABELS[clock].lower()
            notes.append(f"Times in {self.name!r} were read as {label}.")
            if clock == "m:s":
                seconds[is_ambiguous] /= 60
        axis = TimeAxis("clock" if _is_time_of_day(seconds, fields, follows_date) else "duration")
        if axis.kind == "clock" and not follows_date:
            notes += self._unwrap_midnight(seconds)
        return ParsedTimeColumn(Column(self.name, seconds, time=axis), notes, resolved)

    def _infer_clock(self, seconds: Floats, is_ambiguous: Mask, follows_date: bool) -> str:
        """Return "h:m" or "m:s". In `seconds`, the ambiguous cells were parsed as h:m."""
        if self.options.clock != "guess":
            return self.options.clock
        name, present = self.name.lower(), seconds[~np.isnan(seconds)]
        if re.search(r"\bh+(ours?|rs?)?\b", name) or follows_date:
            return "h:m"
        if re.search(r"\bm+:s|\bmin(ute)?s?\b", name):
            return "m:s"
        explicit = seconds[~is_ambiguous & ~np.isnan(seconds)]
        if len(explicit) and np.nanmax(seconds[is_ambiguous], initial=0) / 60 <= explicit.min():
            return "m:s"  # a stopwatch that gained an hours field
        is_within_day = present.max() <= _SECONDS_PER_DAY
        if is_within_day and (present[0] >= 6 * 3600 or present.max() >= 23 * 3600):
            return "h:m"
        is_largest = seconds == np.fmax.reduce(seconds[is_ambiguous])
        example = self.raw.get_first_text(is_largest if is_largest.any() else is_ambiguous)
        raise Ambiguous(
            f"times such as {example!r} in {self.name!r} can be hours and minutes, or minutes and "
            "seconds. Choose the clock: h:m or m:s.",
            tuple(
                (label, self.options.replace_fields(clock=clock))
                for clock, label in _CLOCK_FORMAT_LABELS.items()
            ),
        )

    def _unwrap_midnight(self, seconds: Floats) -> list[str]:
        """Add a day at each decrease, in place, if all of them go from evening to morning."""
        rows = np.flatnonzero(~np.isnan(seconds))
        steps = np.diff(seconds[rows])
        is_wrap = steps < 0
        if not is_wrap.any() or is_wrap.mean() > 0.5:
            return []
        wraps = steps[is_wrap]
        leaves_gap = (wraps + _SECONDS_PER_DAY > 3 * steps.max()).any()
        if leaves_gap or (wraps > -_SECONDS_PER_DAY / 2).any():
            return []
        seconds[rows[1:]] += _SECONDS_PER_DAY * np.cumsum(is_wrap)
        line = self.lines[rows[1:][is_wrap][0]]
        return [f"{self.name!r} passes midnight at line {line}, and counts on from 24:00."]


def _is_time_of_day(seconds: Floats, fields: set[str], follows_date: bool) -> bool:
    """Distinguish clock times from durations, which usually start below one hour."""
    if np.fmin.reduce(seconds) < 0 or np.fmax.reduce(seconds) > _SECONDS_PER_DAY:
        return False
    if fields & {"days", "with_units"}:
        return False
    return follows_date or "meridiem" in fields or bool(seconds[np.isnan(seconds).argmin()] >= 3600)


def _compute_span(days: np.ndarray) -> float:
    return float(np.fmax.reduce(days)) - float(np.fmin.reduce(days))


def _format_date(days: float) -> str:
    if np.isnan(days):
        return "no such date"
    date = np.datetime64(int(days), "D").item()
    return f"{date.day} {MONTHS[date.month - 1].title()} {date.year}"
