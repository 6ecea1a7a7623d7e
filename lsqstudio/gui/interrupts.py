"""Lets Ctrl-C end a Qt event loop that a script is waiting for."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from PySide6.QtCore import QTimer

_POLL_INTERVAL_MS = 100


@contextmanager
def defer_keyboard_interrupt(on_interrupt: Callable[[], object]) -> Iterator[None]:
    """Call `on_interrupt` at SIGINT, and raise `KeyboardInterrupt` when the block exits.

    Raised at once, it would be inside a slot, where Qt discards it. A custom handler is kept.
    """
    is_interrupted = False

    def handle_signal(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True

    def poll() -> None:
        """Python runs signal handlers only while it runs code, which this also ensures."""
        if is_interrupted:
            on_interrupt()

    is_main_thread = threading.current_thread() is threading.main_thread()
    is_default = is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    timer = QTimer(interval=_POLL_INTERVAL_MS)
    timer.timeout.connect(poll)
    if is_default:
        signal.signal(signal.SIGINT, handle_signal)
        timer.start()
    try:
        yield
    finally:
        timer.stop()
        if is_default:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if is_interrupted:
        raise KeyboardInterrupt
