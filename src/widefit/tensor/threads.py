"""Threads for the passes over the images, in place of those of BLAS, which gain little on small matrices."""

from collections.abc import Iterator
from contextlib import contextmanager

from joblib import cpu_count

from widefit.core.parallel import one_thread


@contextmanager
def pass_threads(n_jobs: int | None) -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number for the passes: `n_jobs`, or for None as many as BLAS had."""
    with one_thread() as had:
        n_jobs = had if n_jobs is None else n_jobs
        yield max(1, n_jobs if n_jobs > 0 else cpu_count() + 1 + n_jobs)
