"""Time and memory of one call, and the row that reports them."""

import math
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple

# A row stops repeating a call once it has spent this many seconds on it.
BUDGET = 0.5


class Peer(NamedTuple):
    """A rival's name, and a call that gives its seconds and its result, or None if it is not installed."""

    name: str
    run: Callable


def timed(call, repeats=3, budget=math.inf):
    """The shortest wall time of `repeats` calls, or of those within `budget` seconds, and the last result."""
    times = []
    while len(times) < repeats and sum(times) < budget:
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


def briefly(call):
    """`timed` within the budget."""
    return timed(call, 7, BUDGET)


def python_peer(name, call):
    """A peer that runs in this process, with its warnings hidden."""

    def run():
        with warnings.catch_warnings(action="ignore"):
            return briefly(call)

    return Peer(name, run)


def compare(call, score=None, peers=(), floor=None):
    """Time a call beside its floor and the fastest of its peers. `score` puts either side's result into words."""
    first, _ = timed(call, 1)
    seconds, result = briefly(call)
    found = {"seconds": min(first, seconds), "peak_mb": peak_mb(call), "floor_seconds": floor and briefly(floor)[0]}
    notes = [score(result)] if score else []
    outcomes = {peer.name: peer.run() for peer in peers}
    ran = sorted((name for name in outcomes if outcomes[name]), key=lambda name: outcomes[name][0])
    if ran:
        found |= {"peer": ran[0], "peer_seconds": outcomes[ran[0]][0]}
        notes += [f"peer: {score(outcomes[ran[0]][1])}"] if score else []
    notes += [f"{name} takes {outcomes[name][0]:.3g} s" for name in ran[1:]]
    notes += [f"{name} is not installed" for name in outcomes if name not in ran]
    return found | {"accuracy": "; ".join(notes) or None}


def row(measure):
    """Make `measure(...)` into `measure(job, ...)`, which names its row and reports a failure in it."""

    @wraps(measure)
    def named(job, *arguments, **options):
        try:
            found = measure(*arguments, **options)
        except Exception as error:
            return failure(job, error)
        return found | {"job": ", ".join(filter(None, [job, found.get("shape")]))}

    return named


def failure(job, error):
    """The row of a job that raised an error."""
    return {"job": job, "failed": True, "accuracy": f"FAILED: {type(error).__name__}: {error}"}
