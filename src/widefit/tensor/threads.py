"""Threads for the passes over the images, in place of those of BLAS, which gain little on small matrices."""

from collections.abc import Iterator
from contextlib import contextmanager

from joblib import cpu_count

from widefit.core.parallel import thread_pools


@contextmanager
def pass_threads(n_jobs: int | None) -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number for the passes: `n_jobs`, or for None as many as BLAS had."""
    libraries = thread_pools().select(user_api="blas")
    if n_jobs is None:
        n_jobs = min((library["num_threads"] for library in libraries.info()), default=1)
    with libraries.limit(limits=1):
        yield max(1, n_jobs if n_jobs > 0 else cpu_count() + 1 + n_jobs)
