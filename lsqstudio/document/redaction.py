"""Removes from a document, before it is saved, the data that the user removed or overwrote.

Such data survives in two places: the `origin.table` that Reload merges against, and the
dictionaries of text columns. A `FileFingerprint` replaces what Reload needs of the first.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from lsqstudio.document.document import Document, FileFingerprint, FileOrigin, Series
from lsqstudio.document.edits import (
    find_differences,
    find_file_rows,
    get_cells,
    make_row_mask,
    match_labels,
    replace_cells,
)
from lsqstudio.document.row_hashes import hash_column_header, hash_rows
from lsqstudio.tables import Column, Labels, Table
from lsqstudio.typing import Mask

# These differ from any edited cell, even an emptied one, so Reload still detects each edit.
_REDACTED_NUMBER = -np.inf
_REDACTED_TEXT = "\ufffd"


def redact_document(document: Document) -> Document:
    """Return `document` with only the cells that one of its series or pins still shows."""
    pinned = (series for pin in document.pins for series in (pin.series, *pin.all_series))
    all_series = list(dict.fromkeys([*document.series, *pinned]))
    series_by_table: defaultdict[Table, list[Series]] = defaultdict(list)
    for series in all_series:
        if series.origin:
            series_by_table[series.origin.table].append(series)
    redacted = {series: series for series in all_series}
    for table, users in series_by_table.items():
        redacted |= _redact_file_table(table, users)
    redacted = dict(zip(redacted, _drop_unused_texts(list(redacted.values())), strict=True))
    return replace(
        document,
        series=tuple(redacted[series] for series in document.series),
        pins=tuple(
            replace(
                pin,
                series=redacted[pin.series],
                all_series=tuple(redacted[series] for series in pin.all_series),
            )
            for pin in document.pins
        ),
    )


def _redact_file_table(table: Table, users: Sequence[Series]) -> dict[Series, Series]:
    """Return a replacement for each of `users`, whose origins all hold `table`."""
    if any(series.table is table for series in users):
        return {}
    masks = _find_shown_cells(table, users)
    removed_names = [name for name in table.names if name not in masks]
    if not removed_names and all(mask.all() for mask in masks.values()):
        return {}
    columns = (_redact_cells(c, masks[c.name]) for c in table.columns if c.name in masks)
    redacted_table = _drop_notes(replace(table, columns=tuple(columns)), removed_names)
    columns_by_name = dict(zip(table.names, table.columns, strict=True))

    @cache
    def compute_fingerprint(names: tuple[str, ...]) -> FileFingerprint:
        hashed = [columns_by_name[name] for name in names]
        return FileFingerprint(
            tuple(map(hash_column_header, table.columns)),
            tuple(map(hash_column_header, hashed)),
            hash_rows(table, hashed),
        )

    @cache
    def redact_origin(origin: FileOrigin) -> FileOrigin:
        fingerprint = origin.fingerprint or compute_fingerprint(tuple(origin.names.values()))
        return replace(origin, table=redacted_table, fingerprint=fingerprint)

    redact_notes = cache(lambda series_table: _drop_notes(series_table, removed_names))
    return {
        series: replace(series, table=redact_notes(series.table), origin=redact_origin(origin))
        for series in users
        if (origin := series.origin)
    }


def _find_shown_cells(table: Table, users: Sequence[Series]) -> dict[str, Mask]:
    """Return the cells of `table` that some series has unchanged, for each column still in use."""
    file_columns = dict(zip(table.names, table.columns, strict=True))
    masks: defaultdict[str, Mask] = defaultdict(lambda: np.zeros(len(table), bool))
    group_labels: defaultdict[str, set[str]] = defaultdict(set)
    for series in users:
        assert series.origin
        for group_name, label in series.origin.group:
            group_labels[group_name].add(label)
        rows = np.flatnonzero(~make_row_mask(series, series.added))
        file_rows = find_file_rows(series, series.origin)[rows]
        for column in series.table.columns:
            if (name := series.origin.names.get(column.name)) is not None:
                cells = get_cells(column, rows), get_cells(file_columns[name], file_rows)
                masks[name][file_rows[~find_differences(*cells)]] = True
    # Reload assigns removed rows to their groups by these labels, which are saved in any case.
    for name, labels in group_labels.items():
        if name in file_columns and not masks[name].all():
            masks[name] |= match_labels(file_columns[name], np.arange(len(table)), labels)
    return dict(masks)


def _redact_cells(column: Column, is_shown: Mask) -> Column:
    if is_shown.all():
        return column
    placeholder = _REDACTED_NUMBER if column.labels is None else _REDACTED_TEXT
    return replace_cells(column, np.flatnonzero(~is_shown), placeholder)


def _drop_notes(table: Table, column_names: Iterable[str]) -> Table:
    """Remove the notes that name one of `column_names`."""
    quoted_names = [repr(name) for name in column_names]
    notes = tuple(note for note in table.notes if not any(name in note for name in quoted_names))
    return table if notes == table.notes else replace(table, notes=notes)


def _drop_unused_texts(all_series: Sequence[Series]) -> list[Series]:
    """Compact the dictionaries of text columns. Whatever was shared stays shared."""
    tables = {series.table for series in all_series}
    tables |= {series.origin.table for series in all_series if series.origin}
    compact_labels = _make_label_compactor(
        column.labels for table in tables for column in table.columns if column.labels is not None
    )

    @cache
    def compact_table(table: Table) -> Table:
        columns = tuple(
            column
            if column.labels is None or (labels := compact_labels(column.labels)) is column.labels
            else replace(column, labels=labels)
            for column in table.columns
        )
        return table if columns == table.columns else replace(table, columns=columns)

    @cache
    def compact_origin(origin: FileOrigin | None) -> FileOrigin | None:
        return origin and replace(origin, table=compact_table(origin.table))

    return [
        replace(series, table=compact_table(series.table), origin=compact_origin(series.origin))
        for series in all_series
    ]


def _make_label_compactor(all_labels: Iterable[Labels]) -> Callable[[Labels], Labels]:
    """Return a function that drops the texts that none of `all_labels` refers to."""
    usage: dict[int, tuple[np.ndarray, Mask]] = {}
    for labels in all_labels:
        if id(labels.texts) not in usage:
            usage[id(labels.texts)] = labels.texts, np.zeros(len(labels.texts), bool)
        usage[id(labels.texts)][1][labels.codes] = True
    compacted = {
        key: ((is_used.cumsum() - 1).astype(np.int32), texts[is_used])
        for key, (texts, is_used) in usage.items()
        if not is_used.all()
    }

    @cache
    def compact_labels(labels: Labels) -> Labels:
        if id(labels.texts) not in compacted:
            return labels
        new_codes, texts = compacted[id(labels.texts)]
        return Labels(new_codes[labels.codes], texts)

    return compact_labels
