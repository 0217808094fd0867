"""Time and memory of one call."""

import time
import tracemalloc


def timed(call, repeats=3):
    """The shortest wall time of `repeats` calls, in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_mb(call):
    """The most memory that the call holds at once, in MB, beyond what was held before it."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
