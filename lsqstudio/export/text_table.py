"""Tables of text cells, and their layout in columns for a terminal."""

from collections.abc import Iterable, Sequence

from lsqstudio.formatting import (
    sanitize_line,
)

TextTable = list[list[str]]


def join_blocks(blocks: Iterable[Sequence[str]]) -> str:
    """Join blocks of lines, with a blank line between those that are not empty."""
    return "\n\n".join("\n".join(block) for block in blocks if block)


def align_columns(rows: TextTable, right_align: bool = True) -> list[str]:
    """Pad the cells to equal widths. The first column is always left-aligned."""
    rows = [[sanitize_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if right_align and index else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def align_columns_with_remarks(rows: TextTable) -> list[str]:
    """Like `align_columns`, but the last column is text and is left-aligned."""
    lines = align_columns([row[:-1] for row in rows])
    width = max(map(len, lines))
    return [
        f"{line:{width}}  {sanitize_line(row[-1])}".rstrip()
        for line, row in zip(lines, rows, strict=True)
    ]
