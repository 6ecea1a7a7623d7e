"""Defensive copies, so that changing what a result returns cannot change the result."""

from typing import Any

import numpy as np

from lsqstudio.caching import cached_property

_MUTABLE_TYPES = np.ndarray, dict, list
_CONTAINER_TYPES = (*_MUTABLE_TYPES, tuple)


class CopyingProperties:
    """A base class whose subclasses' public properties return copies of arrays, dicts and lists.

    The copies are shallow, so the elements of a dict or a list must be immutable.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name, member in list(vars(cls).items()):
            if isinstance(member, property | cached_property) and not name.startswith("_"):
                setattr(cls, name, _make_copying_property(name, member))


def _make_copying_property(name: str, descriptor: property | cached_property) -> property:
    def get_copy(instance: object) -> Any:
        cache = vars(instance)
        value = cache[name] if name in cache else descriptor.__get__(instance)
        return _copy_container(value) if isinstance(value, _CONTAINER_TYPES) else value

    def set_cached(instance: object, value: Any) -> None:
        vars(instance)[name] = value

    setter = set_cached if isinstance(descriptor, cached_property) else None
    return property(get_copy, setter, doc=descriptor.__doc__)


def _copy_container(value: Any) -> Any:
    if isinstance(value, _MUTABLE_TYPES):
        return value.copy()
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(_copy_container, value))
    return value
