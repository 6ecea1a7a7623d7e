"""Progress reporting and cooperative cancellation, through a context variable."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ProgressCallback = Callable[[float | None], None]

_current_callback: ContextVar[ProgressCallback | None] = ContextVar("callback", default=None)


class Cancelled(Exception):
    """Raised by a progress callback to abort the computation that called it."""


def checkpoint(fraction_done: float | None = None) -> None:
    """Call in every long loop. Pass `fraction_done` only if the loop is the whole task."""
    if callback := _current_callback.get():
        callback(fraction_done)


@contextmanager
def watch_progress(callback: ProgressCallback) -> Iterator[None]:
    """Send this thread's checkpoints to `callback`, which may block or raise `Cancelled`."""
    token = _current_callback.set(callback)
    try:
        yield
    finally:
        _current_callback.reset(token)
