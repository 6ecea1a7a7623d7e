"""Keeps exceptions in overrides of Qt's virtual methods from propagating into C++.

PySide returns to Qt with the exception pending, a painter active or no return value, any of which
can crash the process. Every Qt subclass in this package is guarded as it is defined.
"""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, QRectF, QSize, Qt
from PySide6.QtGui import QPainterPath
from PySide6.QtWidgets import QGraphicsItem

_FALLBACK_RESULTS: dict[str, Any] = {
    **dict.fromkeys(("paint", "drawBackground", "drawForeground", "initStyleOption"), None),
    **dict.fromkeys(("data", "headerData", "loadResource", "createEditor"), None),
    **dict.fromkeys(("event", "eventFilter", "viewportEvent", "sceneEvent", "editorEvent"), False),
    **dict.fromkeys(("setData", "focusNextPrevChild", "hasHeightForWidth", "helpEvent"), False),
    **dict.fromkeys(("rowCount", "columnCount", "heightForWidth"), 0),
    **dict.fromkeys(("sizeHint", "minimumSizeHint"), QSize()),
    "boundingRect": QRectF(),
    "shape": QPainterPath(),
    "flags": Qt.ItemFlag.NoItemFlags,
}
"""What Qt receives from a failed override. Any other method named `...Event` returns None."""


def install_override_guard() -> None:
    """Guard the Qt subclasses that this package defines from now on. Others are unaffected."""
    for base in (QObject, QGraphicsItem):
        base.__init_subclass__ = _make_subclass_hook(base)  # type: ignore[method-assign]


def _make_subclass_hook(base: type) -> Any:
    def guard_subclass(subclass: type, **keywords: Any) -> None:
        super(base, subclass).__init_subclass__(**keywords)  # type: ignore[arg-type]
        if subclass.__module__.startswith("lsqstudio."):
            _guard_overrides(subclass)

    return classmethod(guard_subclass)


def _guard_overrides(subclass: type) -> None:
    """Include the overrides inherited from pyqtgraph, which call methods of the subclass."""
    python_bases = (base for base in subclass.__mro__ if not base.__module__.startswith("PySide6"))
    for name in {name for base in python_bases for name in vars(base)}:
        if name in _FALLBACK_RESULTS or name.endswith("Event"):
            method = inspect.getattr_static(subclass, name)
            if inspect.isfunction(method) and not hasattr(method, "is_guarded"):
                setattr(subclass, name, _guard_method(method, _FALLBACK_RESULTS.get(name)))


def _guard_method(method: Callable[..., Any], fallback_result: Any) -> Callable[..., Any]:
    @functools.wraps(method)
    def call_guarded(*args: Any, **keywords: Any) -> Any:
        try:
            return method(*args, **keywords)
        except Exception as error:
            # A hook may keep the traceback, whose frames must not keep a painter active.
            traceback.clear_frames(error.__traceback__)
            sys.excepthook(type(error), error, error.__traceback__)
            return fallback_result

    call_guarded.is_guarded = True  # type: ignore[attr-defined]
    return call_guarded
