"""What the commands tell the user while they work."""

import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# Odd columns lie before or after a block of predictors, so a long list shows both its ends.
ENDS = 5

_records: list[dict[str, str]] = []


def say(label: str, text: object) -> None:
    """Print one labelled line at once, even into a pipe. A console that lacks a character gets a plainer one."""
    line, encoding = f"{label + ':':<12} {text}", sys.stdout.encoding or "utf-8"
    shown = (own if own.encode(encoding, "ignore") else unicodedata.normalize("NFKC", own) for own in line)
    print("".join(shown).encode(encoding, "backslashreplace").decode(encoding), flush=True)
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


def abridged(names: Sequence[str]) -> str:
    """All of a short list, or the ends and length of a long one."""
    if len(names) <= 2 * ENDS:
        return ", ".join(names) or "none"
    return f"{', '.join([*names[:ENDS], '...', *names[-ENDS:]])} ({len(names)} in all)"
