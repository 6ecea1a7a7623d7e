"""Collects garbage on the GUI thread, since a collection on a worker could destroy a Qt object."""

import gc

from PySide6.QtCore import QObject, QTimer

INTERVAL_MS = 250
MIN_NEW_OBJECTS = 700
"""With fewer allocations since the last collection, the application counts as idle."""
IDLE_TICKS = {1: 4, 2: 40}
"""By generation: the consecutive idle intervals after which it is collected."""
MAX_DEFERRED_COLLECTIONS = {1: 40, 2: 30}
"""By generation: it is collected after this many collections of the next younger, idle or not."""


class GarbageCollector(QObject):
    """Replaces Python's automatic collection, which the caller must disable.

    The young generation is collected often, so that it stays small. The older ones take up to a
    quarter of a second, and so wait until nothing is happening.
    """

    def __init__(self) -> None:
        super().__init__()
        self._idle_ticks = 0
        self._timer = QTimer(self, interval=INTERVAL_MS)
        self._timer.timeout.connect(self.collect_if_due)
        self._timer.start()

    def stop(self) -> None:
        self._timer.stop()

    def collect_if_due(self) -> None:
        counts = gc.get_count()
        is_idle = counts[0] < MIN_NEW_OBJECTS
        self._idle_ticks = self._idle_ticks + 1 if is_idle else 0
        for generation in (2, 1):
            has_waited = counts[generation] and self._idle_ticks >= IDLE_TICKS[generation]
            if has_waited or counts[generation] >= MAX_DEFERRED_COLLECTIONS[generation]:
                gc.collect(generation)
                return
        if not is_idle:
            gc.collect(0)
