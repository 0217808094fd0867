"""What the commands tell the user while they work."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# Odd columns lie before or after a block of predictors, so a long list shows both its ends.
ENDS = 5


def say(label: str, text: object) -> None:
    """Print one labelled line at once, even into a pipe."""
    print(f"{label + ':':<13}{text}", flush=True)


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
