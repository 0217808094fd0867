"""Checks at the public edge. Each error names the argument, the value found and the remedy."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

import numpy as np

from widefit.core.types import Array


def listing(values: Iterable[object], most: int = 8) -> str:
    """The first few values, for a message."""
    items = [str(value) for value in values]
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def is_auto(value: object) -> bool:
    """Whether an argument leaves its choice to the estimator."""
    return isinstance(value, str) and value == "auto"


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a value that is not among the choices."""
    if not (value is None or isinstance(value, str | bool | np.bool_)) or value not in choices:
        raise ValueError(f"{name}={value!r} is not known. Use one of: {', '.join(map(repr, choices))}.")


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, whole: bool = False, auto: bool = False
) -> None:
    """Refuse anything but a finite number from `low` to `high`, or "auto" where that is allowed."""
    if auto and is_auto(value):
        return
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(number := float(value)) and low <= number <= high):  # type: ignore[arg-type]
        kind = "a whole number" if whole else "a number"
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name}={value!r} is not possible. Use {kind} {limits}" + (", or 'auto'." if auto else "."))


def check_level(level: object) -> None:
    """Refuse a confidence level that is not strictly between 0 and 1."""
    check_number("level", level, 0, 1)
    if level in (0, 1):
        raise ValueError(f"level={level!r} is not possible. Use a number between 0 and 1, such as 0.95.")


def check_finite(name: str, values: Array) -> None:
    """Refuse NaN and infinity, naming the first place that holds one."""
    # One product reads the values faster than any test of each, and is finite unless one of them is not, or is huge.
    flat = values.ravel("K")
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(flat @ flat):
            return
    bad = ~np.isfinite(values)
    if bad.any():
        row, *rest = np.argwhere(bad)[0]
        place = f"row {row}" + (f", column {rest[0]}" if len(rest) == 1 else "")
        raise ValueError(
            f"{name} has {bad.sum()} missing (NaN) or infinite values; the first is {values[bad][0]} in {place}, "
            "counting from 0. Remove those rows or fill in the values."
        )


def check_length(name: str, length: int, rows: int) -> None:
    """Refuse an argument that does not have one entry for each row of X."""
    if length != rows:
        raise ValueError(f"{name} has {length} entries but X has {rows} rows. Give one entry for each row.")
