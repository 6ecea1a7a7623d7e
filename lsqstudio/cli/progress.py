"""A progress line on standard error, for any command that is slow and runs on a terminal.

A thread draws it, so that it also advances during a step that has no checkpoint.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from typing import Any, TextIO, cast

from lsqstudio.progress import watch_progress

DELAY_SECONDS = 1.0
"""The line appears after this long without output. Start-up adds to it."""
_REDRAW_SECONDS = 0.2
_FRACTION_TIMEOUT_SECONDS = 3.0
"""An older fraction belongs to a step that has ended."""
_BAR_WIDTH = 20
_DEFAULT_LABEL = "Working"

_current_line: ContextVar["ProgressLine | None"] = ContextVar("progress_line", default=None)


class ProgressLine:
    """Shows a label, the elapsed time, and a bar while checkpoints report a fraction."""

    def __init__(self, terminal: TextIO) -> None:
        self.label = _DEFAULT_LABEL
        self._terminal, self._lock = terminal, threading.RLock()
        self._start_time = self._output_time = time.monotonic()
        self._fraction, self._fraction_time = 0.0, -float("inf")
        self._drawn_width = 0

    def set_label(self, label: str) -> None:
        self.label, self._fraction_time = label, -float("inf")

    def record_checkpoint(self, fraction: float | None) -> None:
        if fraction is not None:
            self._fraction, self._fraction_time = min(fraction, 1.0), time.monotonic()

    def redraw_until(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(_REDRAW_SECONDS):
            with self._lock:
                if time.monotonic() - self._output_time >= DELAY_SECONDS:
                    self._draw(self._format_line())

    @contextmanager
    def suspend(self) -> Iterator[None]:
        """Erase the line, and keep it away while other output is written."""
        with self._lock:
            if self._drawn_width:
                self._draw("")
            try:
                yield
            finally:
                self._output_time = time.monotonic()

    def _format_line(self) -> str:
        now, bar = time.monotonic(), ""
        if now - self._fraction_time < _FRACTION_TIMEOUT_SECONDS:
            filled = "#" * int(self._fraction * _BAR_WIDTH)
            bar = f"  [{filled.ljust(_BAR_WIDTH, '-')}] {self._fraction:4.0%}"
        return f"{self.label}{bar}  {now - self._start_time:.0f} s"

    def _draw(self, text: str) -> None:
        with suppress(OSError):  # A closed terminal must not abort the computation.
            self._terminal.write(f"\r{text.ljust(self._drawn_width)}\r")
            self._terminal.flush()
        self._drawn_width = len(text)


class _SuspendingStream:
    """A text stream that erases the progress line before each write."""

    def __init__(self, stream: TextIO, line: ProgressLine) -> None:
        self._stream, self._line = stream, line

    def write(self, text: str) -> int:
        with self._line.suspend():
            return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the progress of the enclosed work, if standard error is a terminal."""
    if not (sys.stderr and sys.stdout and sys.stderr.isatty()):
        yield
        return
    line, stop_event = ProgressLine(sys.stderr), threading.Event()
    stdout, stderr = (cast(TextIO, _SuspendingStream(s, line)) for s in (sys.stdout, sys.stderr))
    thread = threading.Thread(target=line.redraw_until, args=(stop_event,), daemon=True)
    token = _current_line.set(line)
    thread.start()
    try:
        with (
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            watch_progress(line.record_checkpoint),
        ):
            yield
    finally:
        stop_event.set()
        thread.join()
        with line.suspend():
            _current_line.reset(token)


@contextmanager
def label_progress(label: str) -> Iterator[None]:
    """Name the enclosed step on the progress line, if there is one."""
    if (line := _current_line.get()) is None:
        yield
        return
    outer_label = line.label
    line.set_label(label)
    try:
        yield
    finally:
        line.set_label(outer_label)
