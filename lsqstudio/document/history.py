"""Undo and redo, as stacks of whole documents that share their unchanged arrays."""

from dataclasses import dataclass

import numpy as np

from lsqstudio.document.document import Document

MAX_STEPS = 10_000
MAX_BYTES = 500_000_000  # of the arrays that only the undo stack keeps alive


@dataclass(frozen=True)
class UndoStep:
    """`document` is the state to restore when the edit named `label` is undone or redone."""

    label: str
    document: Document
    byte_count: int


class History:
    """The current `document`, with its undo and redo stacks."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._undo_stack: list[UndoStep] = []
        self._redo_stack: list[UndoStep] = []
        self._byte_count = 0
        self._group_start: Document | None = None

    @property
    def undo_label(self) -> str | None:
        return self._undo_stack[-1].label if self._undo_stack else None

    @property
    def redo_label(self) -> str | None:
        return self._redo_stack[-1].label if self._redo_stack else None

    def record(self, label: str, document: Document) -> None:
        """Make `document` current. An edit that changes nothing adds no step."""
        previous = self._group_start or self.document
        if previous is not self.document:
            self._pop_undo_step()  # the open group's step, which this one replaces
        if document == previous:
            document = previous
        else:
            self._redo_stack.clear()
            # A group's step is measured once, in `end_group`.
            byte_count = 0 if self._group_start else _count_unshared_bytes(previous, document)
            self._push_undo_step(UndoStep(label, previous, byte_count))
        self._set_document(document)

    def begin_group(self) -> None:
        """Merge the edits until `end_group`, such as those of one drag, into one step."""
        self._group_start = self.document

    def end_group(self) -> None:
        start, self._group_start = self._group_start, None
        if start and start is not self.document:
            label = self._pop_undo_step().label
            self._push_undo_step(
                UndoStep(label, start, _count_unshared_bytes(start, self.document))
            )

    def undo(self) -> None:
        self.end_group()
        if self._undo_stack:
            step = self._pop_undo_step()
            self._redo_stack.append(UndoStep(step.label, self.document, step.byte_count))
            self._set_document(step.document)

    def redo(self) -> None:
        self.end_group()
        if self._redo_stack:
            step = self._redo_stack.pop()
            self._push_undo_step(UndoStep(step.label, self.document, step.byte_count))
            self._set_document(step.document)

    def _push_undo_step(self, step: UndoStep) -> None:
        """Evict the oldest steps beyond the limits, but always keep the newest."""
        stack = self._undo_stack
        stack.append(step)
        self._byte_count += step.byte_count
        while len(stack) > MAX_STEPS or (self._byte_count > MAX_BYTES and len(stack) > 1):
            self._byte_count -= stack.pop(0).byte_count

    def _pop_undo_step(self) -> UndoStep:
        self._byte_count -= self._undo_stack[-1].byte_count
        return self._undo_stack.pop()

    def _set_document(self, document: Document) -> None:
        for series in set(self.document.series) - set(document.series):
            series.clear_caches()
        self.document = document


def _count_unshared_bytes(old: Document, new: Document) -> int:
    """Return the size of the arrays in `old` that `new` does not reference."""
    if old.series == new.series:
        return 0
    shared = _get_array_sizes(new)
    return sum(size for array_id, size in _get_array_sizes(old).items() if array_id not in shared)


def _get_array_sizes(document: Document) -> dict[int, int]:
    tables = {series.table for series in document.series}
    tables |= {series.origin.table for series in document.series if series.origin}
    arrays: list[np.ndarray] = [column.values for table in tables for column in table.columns]
    arrays += [table.lines for table in tables]
    for series in document.series:
        arrays += [series.excluded, series.added, series.moved]
    return {id(array): array.nbytes for array in arrays}
