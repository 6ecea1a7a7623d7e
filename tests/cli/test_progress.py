"""The progress line of a slow command."""

import io
import sys
import threading

import click
import pytest

from lsqstudio import cli
from lsqstudio.cli import progress
from lsqstudio.progress import checkpoint


class Terminal(io.StringIO):
    def __init__(self, expected_text):
        super().__init__()
        self.expected_text, self.has_expected_text = expected_text, threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        count = super().write(text)
        if self.expected_text in text:
            self.has_expected_text.set()
        return count

    def render_screen(self):
        """Return the lines as they look once each carriage return has been applied."""
        lines = []
        for line in self.getvalue().split("\n"):
            visible = ""
            for part in line.split("\r"):
                visible = part + visible[len(part) :]
            lines.append(visible.rstrip())
        return lines


def attach_terminal(monkeypatch, expected_text):
    terminal = Terminal(expected_text)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(sys, "stderr", terminal)
    return terminal


@pytest.mark.parametrize(("fraction", "text"), [(None, "Fitting  "), (0.5, "#-"), (0.5, " 50%")])
def test_the_line_is_drawn_and_leaves_no_trace_in_the_output(fraction, text, monkeypatch):
    terminal = attach_terminal(monkeypatch, text)
    with progress.show_progress(), progress.label_progress("Fitting"):
        checkpoint(fraction)
        assert terminal.has_expected_text.wait(30)
        click.echo("result")
    assert terminal.render_screen() == ["result", ""]


def test_a_command_without_checkpoints_shows_progress(monkeypatch):
    terminal = attach_terminal(monkeypatch, "Working")
    command = click.Command("table", callback=lambda: int(not terminal.has_expected_text.wait(30)))
    monkeypatch.setattr("lsqstudio.cli.table.table", command)
    assert cli.main(["table"]) == 0
    assert terminal.render_screen() == [""]


def test_redirected_streams_are_left_alone(capsys):
    streams = sys.stdout, sys.stderr
    with progress.show_progress(), progress.label_progress("Fitting"):
        checkpoint(0.5)
        assert (sys.stdout, sys.stderr) == streams
    assert capsys.readouterr() == ("", "")
