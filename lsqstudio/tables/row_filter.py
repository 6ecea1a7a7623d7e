"""Removes the rows that are not data: messages, filler, totals and footers."""

import re

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.tables.cell_shapes import CellKind
from lsqstudio.tables.data_block import DataBlock
from lsqstudio.tables.dialect import LineKind
from lsqstudio.tables.layout import TableLayout
from lsqstudio.tables.options import check_row_count, describe_skipped_lines, format_line_numbers
from lsqstudio.typing import Indices, Mask

_TOTAL_WORDS = ("total", "totaal", "sum", "somme", "gesamt")
_TOTAL_LABEL = re.compile(rf"((sub|grand )-?)?({'|'.join(_TOTAL_WORDS)})(s|e|a|me)?:?", re.I)
_STATISTIC_LABEL = re.compile(
    r"(totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|count|st(an)?d(ard)?[. ]*"
    r"(dev\w*|err\w*)?|stdev|variance|mittelwert|moyenne)\b.{0,12}",
    re.I,
)
_MAX_FOOTER_ROWS = 12
_MIN_FILLER_ROWS = 2
_MISALIGNED_REASON = (
    "the cells don't match the columns in number, so values could land in the wrong one"
)


def filter_rows(block: DataBlock, layout: TableLayout, unterminated_tail: list[str]) -> list[str]:
    """Drop the non-data rows from `block` in place, and return notes on the skipped lines."""
    value_counts, mismatch_counts = _count_cells(block, layout)
    is_short = block.find_short_rows()
    is_text = _find_text_rows(block, layout, value_counts, mismatch_counts, is_short)
    keep = ~is_text
    is_filler = _find_filler_rows(block, layout, keep, value_counts)
    keep &= ~is_filler
    is_summary = _find_summary_rows(block, layout, keep, mismatch_counts)
    is_summary |= _find_footer_rows(block, layout, keep, is_short)
    keep &= ~is_summary
    is_truncated = _find_truncated_row(block, is_short, unterminated_tail) & keep
    keep &= ~is_truncated
    if not keep.any():
        raise FitError("no rows of numbers were found.")
    check_row_count(int(np.count_nonzero(keep)))
    notes = [
        *_describe_dropped_lines(block, keep, is_text),
        *describe_skipped_lines(block.lines[is_filler], "filler with no measured values"),
        *describe_skipped_lines(block.lines[is_summary], "a total, a summary or a footer"),
        *describe_skipped_lines(block.lines[is_truncated], "the file ends in the middle of it"),
        *_describe_short_rows(block.lines[is_short & keep]),
    ]
    if not keep.all():
        for index, column in enumerate(block.columns):
            block.columns[index] = column.select_rows(keep)
        block.lines = block.lines[keep]
    return notes


def _find_filler_rows(
    block: DataBlock, layout: TableLayout, keep: Mask, value_counts: np.ndarray
) -> Mask:
    """Find identical rows of one value at the end, as a run that was stopped early leaves."""
    is_filler = keep.copy()
    is_filler[: _find_last_index(value_counts > 1) + 1] = False
    first = block.columns[layout.value_columns[0]]
    if np.count_nonzero(is_filler) < _MIN_FILLER_ROWS:
        return np.zeros_like(keep)
    texts = first.get_texts(is_filler)
    return is_filler & (texts.n_unique() == 1 and bool(texts[0]))


def _count_cells(block: DataBlock, layout: TableLayout) -> tuple[np.ndarray, np.ndarray]:
    """Count each row's values, and its cells of the wrong type in the value columns."""
    count_type = np.min_scalar_type(len(block.columns))
    value_counts, mismatch_counts = np.zeros((2, len(block.lines)), count_type)
    for i, column in enumerate(block.columns):
        is_checked = i in layout.value_columns
        is_mismatch = _find_type_mismatches(block, layout, i) if is_checked else np.False_
        if is_mismatch.any():
            mismatch_counts += is_mismatch
        value_counts += (column.kinds >= CellKind.TIME) & ~is_mismatch
    return value_counts, mismatch_counts


def _find_type_mismatches(block: DataBlock, layout: TableLayout, column_index: int) -> Mask:
    kinds = block.columns[column_index].kinds
    is_time_column = layout.pattern[column_index] == "d"
    is_other_type = kinds > CellKind.TIME if is_time_column else kinds == CellKind.TIME
    return is_other_type | (kinds == CellKind.TEXT)


def _find_text_rows(
    block: DataBlock,
    layout: TableLayout,
    value_counts: np.ndarray,
    mismatch_counts: np.ndarray,
    is_short: Mask,
) -> Mask:
    has_missing = np.zeros(len(block.lines), bool)
    for column in block.columns:
        has_missing |= column.kinds == CellKind.MISSING
    is_missing_row = has_missing & (mismatch_counts == 0) & ~is_short
    is_text = (value_counts == 0) & ~is_missing_row
    is_text |= _find_labeled_rows(block, layout, is_short | (mismatch_counts >= value_counts))
    if layout.pattern[0] != "q":  # a footer such as "12 rows"
        is_text |= is_short & (value_counts == 1) & block.columns[0].has_unit
    return is_text


def _find_labeled_rows(block: DataBlock, layout: TableLayout, is_suspect: Mask) -> Mask:
    """Find the rows whose first value is text, if they are suspect or it is a known label."""
    index = layout.value_columns[0]
    starts_with_text = _find_type_mismatches(block, layout, index)
    names = {cell for row in layout.header.rows.values() for cell in row}
    for row in np.flatnonzero(starts_with_text & ~is_suspect).tolist():
        text = block.columns[index].get_text(row)
        is_summary = _STATISTIC_LABEL.fullmatch(text) or _TOTAL_LABEL.fullmatch(text)
        is_suspect[row] = text in names or bool(is_summary)
    return starts_with_text & is_suspect


def _find_summary_rows(
    block: DataBlock, layout: TableLayout, keep: Mask, mismatch_counts: np.ndarray
) -> Mask:
    """Find totals anywhere, and labeled rows at the end of the table."""
    is_summary = np.zeros(len(keep), bool)
    for column in block.columns[: layout.value_columns[0]]:
        if column.texts is not None:
            is_total = column.texts.str.contains(f"(?i)^{_TOTAL_LABEL.pattern}$").fill_null(False)
            is_summary |= keep & is_total.to_numpy()
    if (
        np.count_nonzero(is_summary) > np.count_nonzero(keep) / 3
    ):  # then "total" is an ordinary category
        is_summary[:] = False
    offsets_from_end = np.flatnonzero(keep[::-1][: 100 * _MAX_FOOTER_ROWS])[:_MAX_FOOTER_ROWS]
    lacks_first_value = block.columns[layout.value_columns[0]].kinds <= CellKind.TEXT
    for row in len(keep) - 1 - offsets_from_end[:-1]:
        is_labeled = lacks_first_value[row] and mismatch_counts[row]
        if not (is_summary[row] or is_labeled or _is_statistic_row(block, layout, keep, row)):
            break
        is_summary[row] = True
    return is_summary


def _is_statistic_row(block: DataBlock, layout: TableLayout, keep: Mask, row: int) -> bool:
    """Whether it has a unique label such as "mean", or no label and the sums of the columns."""
    first = block.columns[0]
    if first.kinds[row] == CellKind.TEXT and layout.value_columns[0] > 0:
        label = first.get_text(row)
        if not _STATISTIC_LABEL.fullmatch(label):
            return False
        return (first.get_texts(keep) == label).sum() == 1
    if first.kinds[row] != CellKind.EMPTY or keep[:row].sum() < 3:
        return False
    filled = [column.values for column in block.columns if np.isfinite(column.values[row])]
    with np.errstate(all="ignore"):
        ratios = [np.nansum(values[:row][keep[:row]]) / values[row] for values in filled]
    return bool(filled) and bool(np.allclose(ratios, 1, rtol=1e-4, atol=0))


def _find_footer_rows(block: DataBlock, layout: TableLayout, keep: Mask, is_short: Mask) -> Mask:
    """Find incomplete rows that blank lines or a heading separate from the end of the data."""
    has_first_value = block.columns[layout.value_columns[0]].kinds >= CellKind.TIME
    last_complete = _find_last_index(keep & ~is_short & has_first_value)
    rows = last_complete + np.flatnonzero(keep[last_complete:])
    gaps = np.flatnonzero(np.diff(block.lines[rows]) > 1)
    is_footer = np.zeros(len(keep), bool)
    if len(gaps) and not is_short[rows[gaps[0]]]:
        trailing = rows[gaps[0] + 1 :]
        is_late_row = len(trailing) == 1 and trailing[0] == rows[gaps[0]] + 1  # after blanks only
        is_small = len(trailing) <= _MAX_FOOTER_ROWS or is_short[trailing].all()
        is_footer[trailing] = not is_late_row and is_small
    return is_footer


def _find_last_index(mask: Mask) -> int:
    return len(mask) - 1 - (0 if mask[-1] else int(mask[::-1].argmax()))


def _find_truncated_row(block: DataBlock, is_short: Mask, unterminated_tail: list[str]) -> Mask:
    """Find a last line with no newline, and with fewer cells or decimals than those before it."""
    is_truncated = np.zeros(len(is_short), bool)
    if len(is_short) > 1 and unterminated_tail and block.line_kinds[-1] <= LineKind.SHORT_ROW:
        lacks_cells = is_short[-1] and not is_short[-2]
        is_truncated[-1] = lacks_cells or _has_truncated_decimals(unterminated_tail[1:])
    return is_truncated


def _has_truncated_decimals(lines: list[str]) -> bool:
    """Whether the last line ends in fewer decimals than the fixed precision of the others.

    A trailing zero is the evidence that the precision is fixed.
    """
    matches = [re.search(r"(?:\.(\d+(?:[eE][+-]\d+)?))?$", line[-40:]) for line in lines]
    *previous, last = [match[1] or "" for match in matches if match] or [""]
    lengths = set(map(len, previous))
    has_trailing_zero = any(decimals.endswith("0") for decimals in previous)
    is_fixed_precision = len(previous) >= 8 and len(lengths) == 1 and has_trailing_zero
    return is_fixed_precision and len(last) < min(lengths)


def _describe_dropped_lines(block: DataBlock, keep: Mask, is_text: Mask) -> list[str]:
    """Return notes, or raise `FitError` if most lines are misaligned."""
    last_line = block.lines[_find_last_index(keep)]
    kinds = (LineKind.BLANK, LineKind.COMMENT, LineKind.MISALIGNED, LineKind.CONTINUATION)
    blanks, comments, misaligned, continuations = map(block.find_lines, kinds)
    if (misaligned < last_line).sum() > np.count_nonzero(keep):
        location = format_line_numbers(misaligned)
        raise FitError(f"in {location} {_MISALIGNED_REASON}. Check the separator.")
    notes = [
        *describe_skipped_lines(blanks[blanks < last_line], "blank"),
        *describe_skipped_lines(comments, "commented out"),
        *describe_skipped_lines(block.lines[is_text], "text, not data"),
        *describe_skipped_lines(block.find_lines(LineKind.BETWEEN_BLOCKS), "between the blocks"),
        *describe_skipped_lines(misaligned, _MISALIGNED_REASON),
    ]
    if len(continuations):
        notes.append(f"A quoted cell runs on into {format_line_numbers(continuations)}.")
    return notes


def _describe_short_rows(lines: Indices) -> list[str]:
    if not len(lines):
        return []
    return [f"Cells are missing in {format_line_numbers(lines)}, taken to be the last ones."]
