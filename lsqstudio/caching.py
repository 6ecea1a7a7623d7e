"""A thread-safe, cancellable `cached_property`."""

from collections.abc import Callable
from threading import RLock
from typing import Any, Generic, TypeVar

from lsqstudio.progress import checkpoint

T = TypeVar("T")

_LOCK_TIMEOUT_SECONDS = 0.02
"""How often a waiting thread checks for cancellation."""


class cached_property(Generic[T]):
    """Like `functools.cached_property`, but with one lock per instance.

    Before Python 3.12, functools has one lock for all instances, so a slow worker would block the
    GUI thread. Since then it has none, so concurrent readers would repeat a slow computation.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self._locks_by_id: dict[int, RLock] = {}
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        cache, name = vars(instance), self._compute.__name__
        lock = self._locks_by_id.setdefault(id(instance), RLock())
        while not (lock.acquire(False) or lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)):
            checkpoint()
        try:
            value = cache[name] = cache[name] if name in cache else self._compute(instance)
        finally:
            self._locks_by_id.pop(id(instance), None)
            lock.release()
        return value
