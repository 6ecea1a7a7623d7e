"""Recovery after a real process is killed."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np
from PySide6.QtWidgets import QPushButton

from lsqstudio.api import build_document
from lsqstudio.document.storage import load_document, save_document

# Prints "ready" when half of the new file has been written.
SAVE_SCRIPT = """
import os, sys, time
import numpy as np
from lsqstudio.api import build_document
from lsqstudio.document.storage import save_document

def truncate_and_block(file):
    os.ftruncate(file, os.fstat(file).st_size // 2)
    print("ready", flush=True)
    time.sleep(60)

os.fsync = truncate_and_block
save_document(build_document(np.arange(1e4), np.arange(1e4)), sys.argv[1])
"""

# Prints "ready" when two windows have been autosaved and one of them is in a drag.
EDIT_SCRIPT = """
import lsqstudio
from PySide6.QtTest import QTest
from lsqstudio.document import edits
from lsqstudio.gui.settings import get_autosave_directory

for y in (10, 20):
    session = lsqstudio.show([1, 2, 3], [2, 4, 6], loss="absolute", block=False).session
    session.edit_series("add point", edits.add_point(session.series, 4, y))
while len([*get_autosave_directory().glob("*/work.lsq")]) < 2:
    QTest.qWait(20)
session.start_drag()
session.edit_series("move point", edits.move_point(session.series, 0, 1, 3))
print("ready", flush=True)
QTest.qWait(60_000)
"""


@contextmanager
def run_until_killed(script, *args):
    """Start `script`, wait until it prints "ready", and kill it when the block exits."""
    command = [sys.executable, "-c", script, *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield
        finally:
            process.kill()


def test_kill_during_save_preserves_previous_file(tmp_path):
    path = tmp_path / "work.lsq"
    save_document(build_document([1, 2], [3, 4]), path)
    with run_until_killed(SAVE_SCRIPT, path):
        save_document(load_document(path), path)
        assert len([*tmp_path.glob("*.part")]) == 1
    np.testing.assert_array_equal(load_document(path).current.y_values, [3, 4])
    save_document(load_document(path), path)
    assert [*tmp_path.iterdir()] == [path]


def test_kill_during_edit_leaves_both_windows_recoverable(open_window):
    with run_until_killed(EDIT_SCRIPT):
        assert not open_window().window.files.autosaver.banner.isVisible()
    recovered = []
    for _ in range(2):
        user = open_window()
        buttons = user.window.files.autosaver.banner.findChildren(QPushButton)
        next(button for button in buttons if button.text() == "Recover").click()
        fit = user.wait_until_idle()
        recovered.append((fit.data.y.tolist(), fit.loss))
    assert sorted(recovered) == [([2, 4, 6, 10], "absolute"), ([2, 4, 6, 20], "absolute")]
