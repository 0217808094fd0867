"""Independent pieces of work on several cores or on a Dask cluster, with a progress bar on request."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# A cluster's workers each get a copy of the data, so an array of more bytes than this is not sent.
LARGEST_COPY = 2**29


@dataclass(frozen=True)
class Workers:
    """How many joblib workers to use, and whether to show progress on standard error."""

    n_jobs: int | None = None
    verbose: bool = False

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], label: str, prefer: str = "threads"
    ) -> list[Result]:
        """The results in order. Workers use one BLAS thread each, so that they do not oversubscribe the cores.

        A backend set by `joblib.parallel_config` overrides `prefer`. Work on a Dask array is run from here, item by
        item: its passes are tasks already, and a worker that waited for them could leave none free to run them.
        """
        on_cluster = hasattr(get_active_backend()[0], "client")
        if self.n_jobs == 1 or not (on_cluster or effective_n_jobs(self.n_jobs) > 1):
            return self._collect(map(work, items), len(items), label)
        arrays = list(_arrays_in(work, items))
        if any(is_dask(array) or (on_cluster and array.nbytes > LARGEST_COPY) for array in arrays):
            return self._collect(map(work, items), len(items), label)
        if on_cluster:
            job = _Job(work, items, sum(array.nbytes for array in arrays))
            tasks = (delayed(_alone)(job, at) for at in range(len(items)))
        else:
            tasks = (delayed(_alone)(work, item) for item in items)
        with _one_thread():
            pool = Parallel(self.n_jobs, prefer=prefer, return_as="generator")
            return self._collect(pool(tasks), len(items), label)

    def _collect(self, results: Iterable[Result], total: int, label: str) -> list[Result]:
        if not self.verbose:
            return list(results)
        from rich.console import Console
        from rich.progress import track

        console = Console(stderr=True)
        return list(track(results, label, total, console=console, transient=console.is_terminal))


def is_dask(array: Any) -> bool:
    """Whether this is a Dask array. Nothing is imported to find out."""
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))


@dataclass(frozen=True, eq=False)
class _Job:
    """The work with all its items. joblib sends an argument that reports a large size once for all tasks."""

    work: Callable[[Any], Any]
    items: Sequence[Any]
    nbytes: int

    def __call__(self, at: int) -> Any:
        return self.work(self.items[at])

    def __sizeof__(self) -> int:
        return self.nbytes


def _alone(work: Callable[[Item], Result], item: Item) -> Result:
    """One item on one thread. Under Dask, joblib would send the folds within a fold to the cluster again."""
    with _one_thread(), parallel_config(backend="sequential"):
        return work(item)


def thread_pools() -> ThreadpoolController:
    """The thread pools of the libraries that are loaded."""
    return _thread_pools(len(sys.modules))


def _one_thread() -> Any:
    return thread_pools().limit(limits=1)


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is repeated only when the number of loaded `modules` changes."""
    return ThreadpoolController()


def _arrays_in(*roots: Any) -> Iterator[Any]:
    """Each NumPy or Dask array that would travel with these objects, once."""
    waiting, seen = list(roots), set()
    while waiting:
        held = waiting.pop()
        if id(held) in seen or isinstance(held, type | ModuleType):
            continue
        seen.add(id(held))
        if isinstance(held, np.ndarray) or is_dask(held):
            yield held
        else:
            waiting += (held.__closure__ or ()) if isinstance(held, FunctionType) else gc.get_referents(held)
