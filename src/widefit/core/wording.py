"""Counts and lists in running text."""

from collections.abc import Iterable
from typing import Any


def count(n: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def joined(words: Iterable[Any]) -> str:
    """Such as "a, b and c"."""
    *first, last = map(str, words)
    return f"{', '.join(first)} and {last}" if first else last
