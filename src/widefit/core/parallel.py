"""Independent pieces of work on several cores, with a progress bar on request."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from joblib import Parallel, delayed, effective_n_jobs
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    """How many joblib workers to use, and whether to show progress on standard error."""

    n_jobs: int | None = None
    verbose: bool = False

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], label: str, prefer: str = "threads"
    ) -> list[Result]:
        """The results in order. Workers use one BLAS thread each, so that they do not oversubscribe the cores."""
        if effective_n_jobs(self.n_jobs) == 1:
            return self._collect(map(work, items), len(items), label)
        with threadpool_limits(1):
            pool = Parallel(self.n_jobs, prefer=prefer, return_as="generator")
            return self._collect(pool(delayed(work)(item) for item in items), len(items), label)

    def _collect(self, results: Iterable[Result], total: int, label: str) -> list[Result]:
        if not self.verbose:
            return list(results)
        from rich.console import Console
        from rich.progress import track

        console = Console(stderr=True)
        return list(track(results, label, total, console=console, transient=console.is_terminal))
