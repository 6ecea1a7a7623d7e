"""Runs independent tasks serially at first, and through joblib once that proves slow."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from typing import TypeVar

from lsqstudio.progress import checkpoint, watch_progress

_SERIAL_TRIAL_SECONDS = 1.0
"""Tasks run serially for this long, to estimate the duration of the rest."""
_MIN_PARALLEL_SECONDS = 5.0
"""Less work than this would finish before new processes had imported the package."""

TaskT = TypeVar("TaskT")
ResultT = TypeVar("ResultT")


def map_tasks(
    function: Callable[[TaskT], ResultT], tasks: Sequence[TaskT], jobs: int | None
) -> Iterator[ResultT]:
    """Yield `function(task)` in order. `jobs` is joblib's `n_jobs`; None decides by duration."""
    start_time = time.monotonic()
    for index, task in enumerate(tasks):
        if _should_parallelize(jobs, time.monotonic() - start_time, index, len(tasks) - index):
            yield from _map_in_parallel(function, tasks[index:], jobs)
            return
        checkpoint()
        yield _run_subtask(function, task)


def _run_subtask(function: Callable[[TaskT], ResultT], task: TaskT) -> ResultT:
    """Run one task so that it can be canceled, without reporting its progress as the total."""
    outer_context = copy_context()
    with watch_progress(lambda _: outer_context.run(checkpoint)):
        return function(task)


def _should_parallelize(
    jobs: int | None, elapsed_seconds: float, finished_count: int, remaining_count: int
) -> bool:
    if jobs == 1 or remaining_count == 1:
        return False
    is_slow = elapsed_seconds * remaining_count > _MIN_PARALLEL_SECONDS * finished_count
    return jobs is not None or (elapsed_seconds > _SERIAL_TRIAL_SECONDS and is_slow)


def _map_in_parallel(
    function: Callable[[TaskT], ResultT], tasks: Sequence[TaskT], jobs: int | None
) -> Iterator[ResultT]:
    import joblib

    # Without `jobs`, the caller's `parallel_config` applies, if there is one.
    job_count = jobs or joblib.parallel.get_active_backend()[1] or -1
    return joblib.Parallel(job_count, return_as="generator")(map(joblib.delayed(function), tasks))
