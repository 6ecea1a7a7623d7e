import gc

import pytest

from lsqstudio.gui import garbage_collector


@pytest.mark.parametrize(
    ("counts", "tick_count", "expected"),
    [
        ((5000, 3, 3), 50, {0}),
        ((10, 3, 3), 3, set()),
        ((10, 3, 3), 4, {1}),
        ((10, 0, 3), 40, {2}),
        ((10, 0, 0), 50, set()),
        ((5000, 40, 3), 1, {1}),
        ((5000, 0, 30), 1, {2}),
    ],
)
def test_old_generations_wait_until_idle_or_overdue(
    qapp, monkeypatch, counts, tick_count, expected
):
    generations, collector = set(), garbage_collector.GarbageCollector()
    collector.stop()
    with monkeypatch.context() as patch:
        patch.setattr(gc, "get_count", lambda: counts)
        patch.setattr(gc, "collect", generations.add)
        for _ in range(tick_count):
            collector.collect_if_due()
    assert generations == expected
