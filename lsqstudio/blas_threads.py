"""Loads numpy so that OpenBLAS's threads sleep soon after their work.

By default they spin for 2^28 cycles, a tenth of a second, after each large product. On a machine
with few cores that takes a core from the window's next frame. OpenBLAS reads the setting once, when
it is loaded, so this has no effect if numpy was imported earlier or the user has set the variable.
"""

import os
from importlib import import_module

_TIMEOUT_VARIABLE = "OPENBLAS_THREAD_TIMEOUT"
_LOG2_SPIN_CYCLES = 21
"""Under a millisecond, which still spans the gaps between the products of one factorization."""

if _TIMEOUT_VARIABLE not in os.environ:
    os.environ[_TIMEOUT_VARIABLE] = str(_LOG2_SPIN_CYCLES)
    try:
        import_module("numpy")
    finally:
        del os.environ[_TIMEOUT_VARIABLE]
