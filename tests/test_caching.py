"""The locking and cancellation of `cached_property`."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from lsqstudio.caching import cached_property
from lsqstudio.progress import Cancelled, watch_progress


class BlockingComputation:
    def __init__(self):
        self.started, self.can_finish, self.call_count = Event(), Event(), 0

    @cached_property
    def value(self):
        self.call_count += 1
        self.started.set()
        assert self.can_finish.wait(30)
        return self.call_count


def read_value(computation, on_wait):
    with watch_progress(lambda _: on_wait()):
        return computation.value


def raise_cancelled():
    raise Cancelled


def test_threads_share_one_computation_without_blocking_other_instances():
    computation, other = BlockingComputation(), BlockingComputation()
    other.can_finish.set()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: computation.value)
        computation.started.wait(30)
        assert other.value == 1
        with pytest.raises(Cancelled):
            read_value(computation, raise_cancelled)
        assert (
            read_value(computation, computation.can_finish.set)
            == future.result()
            == computation.call_count
            == 1
        )
