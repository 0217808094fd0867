"""A map over blocks of an array's rows, and a reduction: the one place that knows where the rows live.

The array may be in memory, a memory map, a Dask array, or anything that gives an array for a slice of rows, as Zarr
does. The blocks depend on the array alone and are merged in a fixed order, so any number of threads gives one result.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from widefit.core.parallel import Scattered, is_dask, one_thread
from widefit.core.types import Array

# Rows that need converting or loading come in blocks of about this many values, or of a few large rows.
BLOCK_VALUES, FEWEST_ROWS, LARGEST_BLOCK = 2**20, 8, 2**24
# A pass that loses a worker more often than this is probably what stops them.
RETRIES = 3
# Inner products are formed in tiles of at most this many columns. Narrower ones would slow BLAS down.
WIDEST_TILE = 320

_pool = ContextVar[ThreadPoolExecutor | None]("pool", default=None)


@contextmanager
def sharing_blocks(n_jobs: int | None) -> Iterator[None]:
    """Share this thread's blocks among `n_jobs` threads, or for None as many as BLAS had. BLAS is held to one."""
    from joblib import cpu_count

    with one_thread() as had:
        n_jobs = had if n_jobs is None else n_jobs
        threads = max(1, n_jobs if n_jobs > 0 else cpu_count() + 1 + n_jobs)
        with ThreadPoolExecutor(threads) as pool, _pool.set(pool if threads > 1 else None):
            yield


def is_shared() -> bool:
    """Whether blocks go to several threads."""
    return _pool.get() is not None


def shared[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """What `work` gives for each job, in order."""
    pool = _pool.get()
    return pool.map(work, jobs) if pool and len(jobs) > 1 else map(work, jobs)


def cross_products(x: Array) -> Array:
    """x' x, for x (rows, columns). Unlike the threads of BLAS, its tiles do not depend on the number of cores."""
    size = x.shape[1]
    if (count := math.ceil(size / WIDEST_TILE)) < 2:
        return np.asarray(x.T @ x)
    out = np.empty((size, size))
    spans = [slice(*ends) for ends in pairwise(size * at // count for at in range(count + 1))]

    def fill(tile: tuple[slice, slice]) -> None:
        a, b = tile
        np.matmul(x[:, a].T, x[:, b], out=out[a, b])
        if a != b:
            out[b, a] = out[a, b].T

    list(shared(fill, [*combinations(spans, 2), *zip(spans, spans, strict=True)]))
    return out


def split_rows(source: Any, rows: Array) -> list[Array]:
    """For each block of `source` that holds some of `rows`, their places among `rows`."""
    blocks = np.searchsorted(_starts(source), rows, "right")
    order = np.argsort(blocks, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1)


def map_blocks[Own, Total](
    work: Callable[..., tuple[Own, Total]],
    source: Any,
    rows: Array,
    *beside: Array,
    merge: Callable[[Total, Total], Total] = operator.add,
    parts: Sequence[Array] | None = None,
) -> tuple[list[Own], Total]:
    """What `work` gives for each block, and the merger of its second results.

    `work` takes a block of `source`, which rows of the block are among `rows`, and those rows' entries in each array
    `beside` them. `parts` are as from `split_rows`. On a cluster each block is reduced where it lies.
    """
    parts = split_rows(source, rows) if parts is None else parts
    jobs = [(rows[places], *(array[places] for array in beside)) for places in parts]
    if is_dask(source) or isinstance(source, Scattered):
        return _on_workers(work, source, jobs, merge, RETRIES)

    def run(job: tuple[Array, ...]) -> tuple[Own, Total]:
        own, *others = job
        return work(source[own.min() : own.max() + 1], own - own.min(), *others)

    results = shared(run, jobs)
    own, total = next(results)
    owns = [own]
    for own, part in results:
        owns.append(own)
        total = merge(total, part)
    return owns, total


def _starts(source: Any) -> Array:
    """The row numbers at which blocks start. No stored chunk is split, so each is decoded once a pass."""
    if is_dask(source):
        return np.cumsum([0, *source.chunks[0]])
    if isinstance(source, Scattered):
        return np.arange(0, source.shape[0], source.step)
    size = math.prod(source.shape[1:])
    step = max(BLOCK_VALUES // size, min(FEWEST_ROWS, LARGEST_BLOCK // size), 1)
    stored = int(np.max((getattr(source, "chunks", None) or [1])[0]))
    return np.arange(0, source.shape[0], max(1, step // stored) * stored)


def _on_workers(
    work: Any, source: Any, jobs: list[tuple[Array, ...]], merge: Any, retries: int
) -> tuple[list[Any], Any]:
    """The second results are merged in pairs on the workers. Only the results come back."""
    import dask

    if is_dask(source):
        chunks = source.rechunk(dict.fromkeys(range(1, source.ndim), -1)).to_delayed(False).ravel()
    else:
        chunks = source.chunks_on_workers()
    node, starts, results = dask.delayed(work, traverse=False), _starts(source), []
    for rows, *others in jobs:
        at = np.searchsorted(starts, rows[0], "right") - 1
        results.append(dask.delayed(operator.call)(node, chunks[at], rows - starts[at], *others))
    totals = [result[1] for result in results]
    while len(totals) > 1:
        totals = [*totals[2:], dask.delayed(merge)(*totals[:2])]
    try:
        total, *owns = dask.compute(totals[0], *(result[0] for result in results))
    except CancelledError:
        if is_dask(source) or not retries:
            raise
        source.forget_lost()
        return _on_workers(work, source, jobs, merge, retries - 1)
    return owns, total
