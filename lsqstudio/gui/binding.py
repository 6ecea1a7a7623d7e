"""Binds pyqtgraph to PySide6. By itself it prefers PyQt6, whose widgets cannot mix with ours."""

import os
from importlib import import_module

from lsqstudio.errors import FitError

_BINDING = "PySide6"
_BINDING_VARIABLE = "PYQTGRAPH_QT_LIB"


def bind_pyqtgraph() -> None:
    """Import pyqtgraph with PySide6, and leave the environment as it was."""
    original = os.environ.get(_BINDING_VARIABLE)
    os.environ[_BINDING_VARIABLE] = _BINDING
    try:
        binding = import_module("pyqtgraph.Qt").QT_LIB
    finally:
        if original is None:
            del os.environ[_BINDING_VARIABLE]
        else:
            os.environ[_BINDING_VARIABLE] = original
    if binding != _BINDING:
        raise FitError(
            f"The window needs {_BINDING}, but this program has already imported pyqtgraph with "
            f"{binding}. Set {_BINDING_VARIABLE}={_BINDING}, or call lsqstudio.show in another "
            "process."
        )
