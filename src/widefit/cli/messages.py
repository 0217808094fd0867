"""What the commands tell the user while they work."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console

# Odd columns lie before or after a block of predictors, so a long list shows both its ends.
ENDS = 5

_records: list[dict[str, str]] = []


def say(label: str, text: object) -> None:
    """Print one labelled line at once, even into a pipe."""
    print(f"{label + ':':<12} {text}", flush=True)
    for record in _records:
        record[label] = f"{record[label]}; {text}" if label in record else str(text)


@contextmanager
def recorded() -> Iterator[dict[str, str]]:
    """Collect what is said meanwhile, by label, so that the report can repeat it."""
    _records.append({})
    try:
        yield _records[-1]
    finally:
        _records.pop()


def working(label: str) -> AbstractContextManager[object]:
    """A spinner on a terminal's standard error, for work whose length is not known."""
    return Console(stderr=True).status(label) if sys.stderr.isatty() else nullcontext()


def abridged(names: Sequence[str]) -> str:
    """All of a short list, or the ends and length of a long one."""
    if len(names) <= 2 * ENDS:
        return ", ".join(names) or "none"
    return f"{', '.join([*names[:ENDS], '...', *names[-ENDS:]])} ({len(names)} in all)"


@contextmanager
def shown_warnings() -> Iterator[list[str]]:
    """Print each distinct warning as a plain line on standard error, and collect them in the list that is yielded."""
    texts: list[str] = []

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in texts:
            texts.append(str(message))
            print(f"widefit: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        for category in (UserWarning, RuntimeWarning):
            warnings.simplefilter("always", category)
        warnings.showwarning = show
        yield texts
