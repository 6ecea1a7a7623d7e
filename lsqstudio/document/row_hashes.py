"""Hashes of the rows and columns of a table, by which Reload recognizes them.

Documents store these hashes, so they are part of the format and must never change.
"""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from lsqstudio.tables import Column, Table
from lsqstudio.typing import Hashes

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 / golden ratio
_TIME_TICKS_PER_SECOND = 1e4  # the resolution at which times are compared


def get_column_type(column: Column) -> str:
    if column.labels is not None:
        return "text"
    return column.time.kind if column.time else "number"


def hash_column_header(column: Column) -> str:
    """Hash the name and type of a column, as hexadecimal digits."""
    return _hash_text(f"{get_column_type(column)}:{column.name}").hex()


def hash_rows(table: Table, columns: Iterable[Column]) -> Hashes:
    """Hash the cells of `columns` in each row of `table`."""
    hashes = np.zeros(len(table), np.uint64)
    for column in columns:
        # Adding the input makes the step noninvertible, as in the Davies-Meyer construction.
        combined = hashes ^ _get_cell_bits(column)
        hashes = _mix_bits(combined) + combined
    return hashes


def _hash_text(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()


def _get_cell_bits(column: Column) -> Hashes:
    if (labels := column.labels) is not None:
        return np.frombuffer(b"".join(map(_hash_text, labels.texts.tolist())), "<u8")[labels.codes]
    values = column.values
    if column.time:  # Use absolute times, because an earlier date in the file moves the origin.
        values = np.round(column.time.to_unix(values) * _TIME_TICKS_PER_SECOND)
    return np.where(np.isnan(values), np.nan, values).view(np.uint64)  # one bit pattern for NaN


def _mix_bits(hashes: Hashes) -> Hashes:
    """Apply an xorshift-multiply finalizer."""
    for _ in range(2):
        hashes = (hashes ^ hashes >> np.uint64(31)) * _HASH_MULTIPLIER
    return hashes ^ hashes >> np.uint64(29)
