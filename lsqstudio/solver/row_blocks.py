"""Passes over many rows, in blocks that fit in the cache, on one thread or two."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import copy_context
from typing import TypeVar

import numpy as np

from lsqstudio.progress import checkpoint

T = TypeVar("T")

BLOCK_ROWS = 8192
"""Rows per block: few enough to stay in the processor's cache."""
MAX_BLOCK_ROWS = 4 * BLOCK_ROWS
"""For few columns, longer blocks save more in calls than they lose in the cache."""
_MAX_BLOCK_ELEMENTS = 450_000
"""OpenBLAS gives a larger matrix-vector product to its threads, which stall on a busy machine."""
_ROWS_PER_CHECKPOINT = 8 * BLOCK_ROWS

# Freeing a large, untouched block raises glibc's dynamic mmap and trim thresholds. Until then it
# returns temporary arrays to the system, and their page faults take up to a third of a fit.
np.empty(16_000_000, dtype=np.uint8)


def choose_block_rows(column_count: int | None) -> int:
    """Return the rows per block, for a pass that holds this many columns, if that is known."""
    if column_count is None:
        return BLOCK_ROWS
    return min(max(_MAX_BLOCK_ELEMENTS // max(column_count, 1), BLOCK_ROWS), MAX_BLOCK_ROWS)


def iter_row_blocks(row_count: int, column_count: int | None = None) -> Iterator[slice]:
    """Yield slices of `choose_block_rows` rows, checking for cancellation."""
    block_rows = choose_block_rows(column_count)
    for start in range(0, row_count, block_rows):
        if start % _ROWS_PER_CHECKPOINT < block_rows:
            checkpoint()
        yield slice(start, start + block_rows)


def map_row_blocks(
    function: Callable[[slice], T], row_count: int, column_count: int, is_thread_safe: bool
) -> list[T]:
    """Return `function` of each block of rows, in order, so that threads change no result.

    A second thread pays for work such as exp and sin, which releases the GIL for long.
    `function` must not call `checkpoint`. The calling thread does, between its blocks.
    """
    if not is_thread_safe:
        return [function(rows) for rows in iter_row_blocks(row_count)]
    # On shorter blocks, the threads would lose more in waiting for the GIL than they gain.
    has_long_blocks = choose_block_rows(column_count) == MAX_BLOCK_ROWS
    if not has_long_blocks or row_count < 2 * MAX_BLOCK_ROWS or (os.cpu_count() or 1) < 2:
        return [function(rows) for rows in iter_row_blocks(row_count, column_count)]
    from concurrent.futures import ThreadPoolExecutor

    starts, results = range(0, row_count, MAX_BLOCK_ROWS), dict[int, T]()
    pending = deque(starts)

    def process_blocks(is_calling_thread: bool) -> None:
        try:
            while True:
                if is_calling_thread:
                    checkpoint()
                try:
                    start = pending.popleft()
                except IndexError:
                    return
                results[start] = function(slice(start, start + MAX_BLOCK_ROWS))
        finally:
            pending.clear()  # An exception stops the other thread too.

    with ThreadPoolExecutor(1) as executor:
        # The context holds numpy's error state.
        future = executor.submit(copy_context().run, process_blocks, False)
        process_blocks(True)
        future.result()
    return [results[start] for start in starts]
