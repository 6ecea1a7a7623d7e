"""Standard output and standard error: their encoding, write failures and warnings."""

import io
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

import click

from lsqstudio.errors import FitError, describe_os_error
from lsqstudio.formatting import sanitize_line


def configure_streams() -> None:
    """Write redirected output as UTF-8, like `--output`. A terminal keeps its encoding."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_redirected_output = stream is sys.stdout and not stream.isatty()
            encoding = "utf-8" if is_redirected_output else stream.encoding
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def convert_os_error(error: OSError) -> FitError:
    """Describe an error of the system. Only a standard stream raises one without a file name."""
    if error.filename is not None:
        return FitError(f"Can't use {error.filename}: {describe_os_error(error)}.")
    # Discard the buffered output, which would fail again when the interpreter exits.
    with suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return FitError(f"Can't write to standard output: {describe_os_error(error)}.")


def print_warnings(warnings: Iterable[str], is_displayed: bool) -> None:
    """Print to standard error, unless `is_displayed` in output that goes to a terminal."""
    if not (is_displayed and sys.stdout.isatty()):
        for warning in warnings:
            click.echo(f"Warning: {sanitize_line(warning)}", err=True)
