"""A progress bar on standard error, which appears by itself on a terminal once work has lasted a while."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Shorter work is over before anyone wonders about it.
PATIENCE_SECONDS = 2.0

_screen = threading.Lock()


@contextmanager
def progress(label: str, total: int, verbose: bool = False) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps. With `verbose` the bar shows at once, even in a log.

    Only the outermost work has a bar, so that the folds within a fold do not draw over it.
    """
    with holding_screen() as is_outermost:
        if not (is_outermost and (verbose or (sys.stderr is not None and sys.stderr.isatty()))):
            yield lambda: None
            return
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), TimeElapsedColumn())
        bar = Progress(*columns, console=console, transient=console.is_terminal, redirect_stdout=False)
        task, timer = bar.add_task(label, total=total), threading.Timer(PATIENCE_SECONDS, bar.start)
        timer.start()
        try:
            if verbose:
                bar.start()
            yield lambda: bar.advance(task)
        finally:
            timer.cancel()
            timer.join()
            if bar.live.is_started:
                bar.stop()


@contextmanager
def holding_screen() -> Iterator[bool]:
    """Keep any bar that starts meanwhile off the screen. Yields whether the screen was free."""
    was_free = _screen.acquire(blocking=False)
    try:
        yield was_free
    finally:
        if was_free:
            _screen.release()
