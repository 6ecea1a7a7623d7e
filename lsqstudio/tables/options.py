"""What all readers share: their options, size limits, errors and references to line numbers."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.typing import Indices

Separator = Literal["guess", "comma", "semicolon", "tab", "space", "pipe", "comma_space", "none"]
DecimalMark = Literal["guess", "point", "comma"]
DateOrder = Literal["guess", "dmy", "mdy", "ymd"]
ClockFormat = Literal["guess", "h:m", "m:s"]
SeriesOrientation = Literal["guess", "columns", "rows", "wrapped"]
LineNumber = Annotated[int, msgspec.Meta(ge=1, le=10**9)] | Literal["guess"]
LineNumberOrZero = Annotated[int, msgspec.Meta(ge=0, le=10**9)] | Literal["guess"]

MAX_BYTES = 10**9
MAX_ROWS = 20_000_000
MAX_COLUMNS = 2000
_MAX_LINE_RANGES = 12  # listed in one note
_MAX_QUOTED_LENGTH = 40


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Overrides of the reader's format detection.

    Every parameter is keyword-only and defaults to ``"guess"``, which detects the value from the
    file. Line numbers are 1-based.

    Parameters
    ----------
    separator : {"guess", "comma", "semicolon", "tab", "space", "pipe", "comma_space", "none"}
        The delimiter of a text file. ``"comma_space"`` is a comma and a space between numbers with
        decimal commas, and ``"none"`` reads a single column.
    decimal : {"guess", "point", "comma"}
        The decimal mark. The other of the two is then a thousands separator.
    date_order : {"guess", "dmy", "mdy", "ymd"}
        The order of day, month and year in dates such as ``03/04/26``.
    clock : {"guess", "h:m", "m:s"}
        Whether ``1:30`` is hours and minutes, or minutes and seconds.
    header_line : int or "guess"
        The line with the column names, or 0 if there is none.
    first_line, last_line : int or "guess"
        The inclusive range of lines with data.
    series : {"guess", "columns", "rows", "wrapped"}
        With ``"rows"``, each row of the file becomes a column of the table. With ``"wrapped"``,
        all values form one column, line by line.
    sheet : str
        One of `Table.sheets`, by name or by 1-based number as a string: a workbook's sheet, or a
        group of arrays.
    block : str
        Of blocks with the same columns and different titles, the one to read, by title or by
        1-based number as a string. ``"all"`` joins them into one series.
    encoding : str
        The name of a Python codec, such as ``"shift_jis"``.
    missing : tuple of str or "guess"
        The cells that mean a missing value, in place of the detection of sentinels such as -999.
        With an empty tuple, every number is kept.

    Examples
    --------
    >>> from lsqstudio.tables import ReadOptions, read_text
    >>> options = ReadOptions(decimal="comma")
    >>> read_text("t;v\\n1;1.500\\n2;2.500\\n", options)["v"].tolist()
    [1500.0, 2500.0]
    """

    separator: Separator = "guess"
    decimal: DecimalMark = "guess"
    date_order: DateOrder = "guess"
    clock: ClockFormat = "guess"
    header_line: LineNumberOrZero = "guess"
    first_line: LineNumber = "guess"
    last_line: LineNumber = "guess"
    series: SeriesOrientation = "guess"
    sheet: str = "guess"
    block: str = "guess"
    encoding: str = "guess"
    missing: tuple[str, ...] | Literal["guess"] = "guess"

    def replace_fields(self, **changes: object) -> "ReadOptions":
        """Return a validated copy with some fields replaced.

        Parameters
        ----------
        **changes
            New values by field name. `sheet` and `block` may also be an int, and `missing`
            numbers, one value, or ``"none"``.

        Returns
        -------
        ReadOptions

        Raises
        ------
        FitError
            If a field is unknown or a value is invalid.
        """
        if unknown := changes.keys() - set(self.__struct_fields__):
            known = ", ".join(self.__struct_fields__)
            raise FitError(f"There is no reading option {min(unknown)!r}. There are: {known}.")
        for name in ("sheet", "block"):
            if isinstance(changes.get(name), int):
                changes[name] = str(changes[name])
        if not isinstance(missing := changes.get("missing", "guess"), str) or missing != "guess":
            values = [str(value) for value in np.atleast_1d(np.asarray(missing, object))]
            changes["missing"] = () if values == ["none"] else tuple(values)
        try:
            return msgspec.convert(msgspec.structs.asdict(self) | changes, ReadOptions)
        except msgspec.ValidationError as error:
            raise FitError(f"A reading option is not valid: {error}.") from None


class Ambiguous(FitError):
    """The input has several valid interpretations, and nothing in it selects one.

    Parameters
    ----------
    message : str
        Names the ambiguous cell and the option that resolves it.
    readings : tuple of (str, ReadOptions), default ()
        The interpretations.

    Attributes
    ----------
    readings : tuple of (str, ReadOptions)
        For each interpretation, a label and the options to pass to `read_table`.

    Examples
    --------
    >>> from lsqstudio.tables import Ambiguous, read_text
    >>> text = "t\\tv\\n1\\t1,146\\n2\\t2,903\\n"
    >>> try:
    ...     read_text(text)
    ... except Ambiguous as error:
    ...     for label, options in error.readings:
    ...         print(label, read_text(text, options)["v"].tolist())
    Decimal comma: 1.146 [1.146, 2.903]
    Thousands comma: 1146 [1146.0, 2903.0]
    """

    def __init__(self, message: str, readings: tuple[tuple[str, ReadOptions], ...] = ()) -> None:
        super().__init__(message)
        self.readings = readings


def check_byte_count(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise FitError(f"its size exceeds the limit of {MAX_BYTES / 1e9:g} GB.")


def check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise FitError(f"it has more than the limit of {MAX_ROWS / 1e6:g} million rows.")


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise FitError(f"it has {column_count:,} columns, more than the limit of {MAX_COLUMNS:,}.")


def check_padded_size(row_count: int, column_count: int, byte_count: int) -> None:
    """Reject a file whose few long lines would pad the table to many times the file's size."""
    if row_count * column_count > 2 * byte_count + 10**7:
        raise FitError(
            f"most lines have far fewer cells than the {column_count:,} of the longest. "
            "Set the first and last line of the table."
        )


def select_name(names: Sequence[str], requested: str, noun: str = "sheet") -> str:
    """Return the one of `names` that `requested` gives by name or by 1-based number."""
    if requested in names:
        return requested
    if requested.isdecimal() and 1 <= int(requested) <= len(names):
        return names[int(requested) - 1]
    known = format_list(list(map(repr, names)), max_items=30)
    raise FitError(f"there is no {noun} {requested!r}. It has {known}.")


def format_line_numbers(lines: Indices | Sequence[int]) -> str:
    """Format ascending line numbers as "line 4" or "lines 1 to 9, 12 and 13"."""
    lines = np.asarray(lines)
    stops = np.append(np.flatnonzero(np.diff(lines) != 1) + 1, len(lines))[:_MAX_LINE_RANGES]
    items: list[object] = []
    for run in np.split(lines[: stops[-1]], stops[:-1]):
        items += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run.tolist()
    if stops[-1] < len(lines):
        items.append(f"{len(lines) - stops[-1]:,} more")
    return f"line{'s' * (len(lines) > 1)} {format_list(items, max_items=None)}"


def describe_skipped_lines(lines: Indices | Sequence[int], reason: str) -> list[str]:
    """Return one note, or none if `lines` is empty."""
    return [f"Skipped {format_line_numbers(lines)}: {reason}."] if len(lines) else []


def quote_cell(text: str) -> str:
    """Quote a cell for a message, truncating it if it is long."""
    is_short = len(text) <= _MAX_QUOTED_LENGTH
    return repr(text if is_short else text[: _MAX_QUOTED_LENGTH - 3] + "...")
