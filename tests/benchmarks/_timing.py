"""The timing that the benchmarks share."""

import time


def measure_milliseconds(function, repeat_count=1, *, clock=time.process_time, reduce=min):
    """Return the reduced duration of `repeat_count` calls, and the result of the last."""
    durations = []
    for _ in range(repeat_count):
        start = clock()
        result = function()
        durations.append(1000 * (clock() - start))
    return reduce(durations), result
