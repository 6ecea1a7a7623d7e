"""`Table`, the result of reading a file, with column lookup and the default choice of x and y."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_exact, format_list
from lsqstudio.tables.default_columns import ColumnView, guess_xy_columns
from lsqstudio.tables.error_columns import is_extracted_error
from lsqstudio.tables.options import ReadOptions
from lsqstudio.typing import Floats, Indices, Mask

SECONDS_PER_UNIT = {"seconds": 1.0, "days": 86_400.0}
_PRECHECK_ROWS = 2000  # enough to reject a continuous column without sorting all of it

BLOCK_TITLE_NAME = "Block title"
"""The name of the last column of a table that was read from titled blocks."""


class TimeAxis(msgspec.Struct, frozen=True):
    """The unit and origin with which a column of dates, clock times or durations is numeric.

    Attributes
    ----------
    kind : {"date", "clock", "duration"}
        Clock times count from midnight, and dates from `origin`.
    origin : str
        In ISO 8601 format, ending in Z if the file gave time zones. Empty except for dates.
    unit : {"seconds", "days"}
        The unit of the column's values.
    """

    kind: Literal["date", "clock", "duration"]
    origin: str = ""
    unit: Literal["seconds", "days"] = "seconds"

    def describe(self, name: str = "x") -> str:
        """Return a sentence that states the unit and origin of the column `name`."""
        origin = self.origin.replace("T", " ").replace("Z", " UTC")
        since = {"date": f" since {origin}", "clock": " since midnight", "duration": ""}
        return f"{name} is in {self.unit}{since[self.kind]}."

    def to_unix(self, values: Floats) -> Floats:
        """Convert column values to Unix time in seconds. Clock times fall on 1970-01-01 UTC."""
        return values * SECONDS_PER_UNIT[self.unit] + self._unix_origin

    def from_unix(self, seconds: Floats) -> Floats:
        """Convert Unix time in seconds to column values."""
        return (seconds - self._unix_origin) / SECONDS_PER_UNIT[self.unit]

    @property
    def _unix_origin(self) -> float:
        return float(np.datetime64(self.origin.rstrip("Z") or "1970", "s").astype(np.int64))


@dataclass(frozen=True, eq=False)
class Labels:
    """A dictionary-encoded text column: row ``i`` holds ``texts[codes[i]]``.

    Attributes
    ----------
    codes : ndarray of int32, shape (n_rows,)
        Indices into `texts`.
    texts : ndarray of str, shape (n_distinct,)
        The distinct strings. An empty cell holds ``""``.
    """

    codes: NDArray[np.int32]
    texts: NDArray

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> str:
        return str(self.texts[self.codes[row]])

    def tolist(self) -> list[str]:
        """Return the text of every row."""
        return self.texts[self.codes].tolist()


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a `Table`.

    Attributes
    ----------
    name : str
        Including any unit and group, such as ``"cold Time (s)"``.
    values : ndarray of float, shape (n_rows,)
        NaN marks a missing value. All NaN in a text column.
    labels : Labels or None
        The cells of a text column.
    time : TimeAxis or None
        The unit and origin of `values` in a column of dates, clock times or durations.
    """

    name: str
    values: Floats
    labels: Labels | None = None
    time: TimeAxis | None = None


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length with distinct names, as `read_table` returns them.

    ``table[key]`` is the values of a column, as an array of shape (n_rows,). `key` is a name or a
    1-based column number: see `get_column_index`. ``len(table)`` is n_rows.

    Attributes
    ----------
    columns : tuple of Column
        In the order of the file.
    lines : ndarray of int, shape (n_rows,)
        The 1-based line number of each row in the file.
    notes : tuple of str
        One sentence for everything that was skipped or assumed.
    source : str
        The file name.
    options : ReadOptions
        The options that were used. Those that did not apply remain ``"guess"``.
    sheets : tuple of str
        What `ReadOptions.sheet` can select: a workbook's sheets, or groups of arrays.

    Examples
    --------
    >>> from lsqstudio.tables import read_text
    >>> table = read_text("Time (s),Height (m)\\n0,1.5\\n1,2.25\\n2,4\\n")
    >>> len(table), table.names
    (3, ('Time (s)', 'Height (m)'))
    >>> table["height"].tolist()
    [1.5, 2.25, 4.0]
    >>> table[1].tolist()
    [0.0, 1.0, 2.0]
    >>> table.options.separator
    'comma'
    """

    columns: tuple[Column, ...]
    lines: Indices
    notes: tuple[str, ...] = ()
    source: str = ""
    options: ReadOptions = field(default_factory=ReadOptions)
    sheets: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, key: str | int) -> Floats:
        return self.columns[self.get_column_index(key)].values

    @property
    def names(self) -> tuple[str, ...]:
        """The column names."""
        return tuple(column.name for column in self.columns)

    @property
    def title_column(self) -> int | None:
        """The index of the column that groups titled blocks into series, if there is one."""
        titles = (i for i, c in enumerate(self.columns) if c.name == BLOCK_TITLE_NAME and c.labels)
        return next(titles, None)

    def get_column_index(self, key: str | int) -> int:
        """Look up a column.

        Parameters
        ----------
        key : str or int
            A name or a 1-based column number. A name may differ in case, or omit its unit or
            group, if only one column then matches.

        Returns
        -------
        int
            The 0-based index into `columns`.

        Raises
        ------
        FitError
            If no column matches, or several do.
        """
        if key in self.names:
            return self.names.index(key)
        text = str(key).strip().casefold()
        if text.isdecimal() and 1 <= int(text) <= len(self.columns):
            return int(text) - 1
        for is_match in (_is_name_match, _is_suffix_match):
            matches = [i for i, name in enumerate(self.names) if is_match(name.casefold(), text)]
            if len(matches) == 1 and not text.isdecimal():
                return matches[0]
        known = format_list([f"{i} {name!r}" for i, name in enumerate(self.names, 1)], max_items=30)
        raise FitError(f"{self.source or 'The table'} has no column {key!r}. It has {known}.")

    def guess_columns(self) -> tuple[int | None, int]:
        """Choose the default x and y columns.

        Columns named x and y are preferred, then a time column as x, then the first two columns
        that vary. Indices, flags, date fields, copies of x and error columns come last.

        Returns
        -------
        x : int or None
            A 0-based index into `columns`, or None to use the row number.
        y : int
            A 0-based index into `columns`.

        Raises
        ------
        FitError
            If no column is numeric.
        """
        names, no_values = self.names, np.full(1, np.nan)
        views = [
            ColumnView(
                c.name,
                no_values if is_extracted_error(c.name, names) else c.values,
                c.time is not None,
            )
            for c in self.columns
        ]
        return guess_xy_columns(views)


def list_distinct_values(column: Column, max_count: int) -> list[str]:
    """Return the distinct values as text, or an empty list if there are more than `max_count`."""
    if column.labels is not None:
        texts = [str(text) for text in column.labels.texts[: max_count + 2] if text]
        return texts if len(texts) <= max_count else []
    values = column.values[np.isfinite(column.values)]
    if len(np.unique(values[:_PRECHECK_ROWS])) > max_count:
        return []
    distinct = np.unique(values)
    return [format_exact(value) for value in distinct] if len(distinct) <= max_count else []


def match_rows(column: Column, value: str) -> Mask:
    """Return the mask of rows that equal `value`. Raise `FitError` if there are none."""
    if column.labels is not None:
        mask = (column.labels.texts == value)[column.labels.codes]
    else:
        try:
            mask = column.values == float(value)
        except ValueError:
            mask = np.zeros(len(column.values), dtype=bool)
    if not mask.any():
        values = list_distinct_values(column, 8)
        known = f" It has {format_list(values)}." if values else ""
        raise FitError(f"No row has {value!r} in column {column.name!r}.{known}")
    return np.asarray(mask)


def _is_name_match(name: str, key: str) -> bool:
    return key in (name, _strip_unit(name))


def _is_suffix_match(name: str, key: str) -> bool:
    """Match the last words, since a group header is prepended to the column's own name."""
    return name.endswith(f" {key}") or _strip_unit(name).endswith(f" {key}")


def _strip_unit(name: str) -> str:
    return name.replace("[", "(").partition("(")[0].strip()
