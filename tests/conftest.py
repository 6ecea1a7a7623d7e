"""Shared test setup. Qt runs offscreen unless QT_QPA_PLATFORM is set."""

import os

import pytest

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Isolate each test from the user's settings and autosaves."""
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("LSQSTUDIO_HOME", str(directory))
    return directory
