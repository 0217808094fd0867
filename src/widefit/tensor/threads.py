"""Threads for the passes over the images, in place of those of BLAS, which gain little on small matrices."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from joblib import cpu_count
from threadpoolctl import ThreadpoolController


@contextmanager
def pass_threads(n_jobs: int | None) -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number for the passes: `n_jobs`, or for None as many as BLAS had."""
    libraries = _libraries()
    if n_jobs is None:
        n_jobs = min((library["num_threads"] for library in libraries.info()), default=1)
    with libraries.limit(limits=1):
        yield max(1, n_jobs if n_jobs > 0 else cpu_count() + 1 + n_jobs)


@cache
def _libraries() -> ThreadpoolController:
    """Finding the loaded libraries takes milliseconds. NumPy's and SciPy's are loaded before any fit."""
    return ThreadpoolController().select(user_api="blas")
