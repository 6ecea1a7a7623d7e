"""Undo and redo."""

import weakref
from dataclasses import replace

import numpy as np

from lsqstudio.document import Document, History, Pin, edits


def add_point(document, x):
    return document.with_current(edits.add_point(document.current, x, x))


def test_undo_and_redo_restore_every_state():
    rng, states = np.random.default_rng(0), [Document()]
    history = History(states[0])
    for step in range(40):
        last = states[-1]
        pinned = replace(last, pins=(*last.pins, Pin("pin", last.current, last.options)))
        candidates = add_point(last, step), last.with_options(seed=step + 1), pinned
        states.append(candidates[rng.integers(3)])
        history.record(f"step {step}", states[-1])
    assert history.undo_label == "step 39"
    for state in reversed(states[:-1]):
        history.undo()
        assert history.document is state
    assert (history.undo_label, history.redo_label) == (None, "step 0")
    for state in states[1:]:
        history.redo()
        assert history.document is state


def test_group_is_one_step_or_none_without_net_change():
    start = Document()
    history = History(start)
    for degrees, label in (((2, 3, 1), None), ((2, 3, 4), "degree")):
        history.begin_group()
        for degree in degrees:
            history.record("degree", start.with_options(model=f"poly({degree})"))
        history.end_group()
        assert history.undo_label == label
    history.undo()
    assert history.document is start
    assert history.undo_label is None


def test_edit_clears_the_redo_stack():
    history = History(Document())
    history.record("first", add_point(history.document, 1))
    history.undo()
    history.record("second", add_point(history.document, 2))
    assert history.redo_label is None


def test_oldest_steps_are_evicted_above_the_byte_limit(monkeypatch):
    monkeypatch.setattr("lsqstudio.document.history.MAX_BYTES", 2_000)
    history = History(Document())
    for x in range(30):
        history.record("add", add_point(history.document, x))
    while history.undo_label:
        history.undo()
    assert 20 < len(history.document.current) < 30


def test_past_states_release_their_cached_data():
    history = History(add_point(Document(), 1))
    data = weakref.ref(history.document.current.data)
    history.record("setting", history.document.with_options(loss="huber"))
    assert history.document.current.data is data()
    history.record("add", add_point(history.document, 2))
    assert data() is None
