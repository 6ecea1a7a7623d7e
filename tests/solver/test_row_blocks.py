"""Passes on two threads give the results of one, and pass on errors and cancellation."""

import os
import threading

import numpy as np
import pytest

from lsqstudio import fit
from lsqstudio.progress import Cancelled, watch_progress
from lsqstudio.solver.row_blocks import BLOCK_ROWS, map_row_blocks

ROW_COUNT = 9 * BLOCK_ROWS + 5


@pytest.fixture(autouse=True)
def use_two_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)


def test_fit_does_not_depend_on_the_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, ROW_COUNT)
    y = 3 * np.exp(-x) + 0.1 * rng.normal(size=ROW_COUNT)
    parallel = fit(x, y, "a*exp(-k*x)", "huber")
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    assert fit(x, y, "a*exp(-k*x)", "huber").params == parallel.params


def test_other_thread_has_the_error_state_and_raises_in_the_caller():
    caller, has_started = threading.current_thread(), threading.Event()

    def divide_on_other_thread(rows):
        if threading.current_thread() is caller:
            return has_started.wait(timeout=30)
        has_started.set()
        return np.ones(1) / 0

    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        map_row_blocks(divide_on_other_thread, ROW_COUNT, 1, is_thread_safe=True)


def test_cancellation_leaves_no_thread():
    def cancel(_):
        raise Cancelled

    threads = set(threading.enumerate())
    with watch_progress(cancel), pytest.raises(Cancelled):
        map_row_blocks(lambda rows: rows, ROW_COUNT, 1, is_thread_safe=True)
    assert set(threading.enumerate()) <= threads


def test_function_that_is_not_thread_safe_stays_on_the_calling_thread():
    threads = map_row_blocks(
        lambda _: threading.current_thread(), ROW_COUNT, 1, is_thread_safe=False
    )
    assert threads == [threading.current_thread()] * 10
