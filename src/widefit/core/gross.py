"""Gross values: a code for "missing" such as -999, a slipped decimal mark, a row in other units.

A value is gross if a wide gap parts it from the rest of its column, both as it stands and on the logarithmic scale on
which that rest is symmetric. The second test spares the long tails of counts and concentrations.
"""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from widefit.core.checks import listing
from widefit.core.types import Array

# The gap, in ranges of the rest. Among 60 normal values that is 25 standard deviations, and outweighs all the others.
# It doubles by 100 columns and trebles by 10,000, since a wider table has more chances of a long tail.
GAP = 5
# Fewer rows, or fewer distinct values, show too little of a column's spread to judge by.
FEWEST_ROWS, FEWEST_LEVELS = 10, 5
# More far values than this in one column are a subgroup, unless they are one code.
MOST_STRAYS = 3
# A size that this many columns reach, in over a tenth of the rows, is usual, as for a gene that is on in one sample.
USUAL_COLUMNS = 20
# The rows from which a column's spread is first judged, so that clean columns are never sorted.
GLIMPSE = 32
# What statistics packages and loggers write for "missing", with either sign. Among positive amounts, so are -1 and -9.
CODES = frozenset({99, 999.9, 999.99, 9999.9, 9999.99, *(int(digit * n) for digit in "789" for n in range(3, 10))})


def gross_values(table: Array) -> list[tuple[int, int]]:
    """The row and column of each gross value in `table` (n, p), in order. NaN is passed over."""
    if len(table) < FEWEST_ROWS or not table.size:
        return []
    found, gap = [], GAP * (1 + math.log10(table.shape[1]) / 2)
    glimpse = table[:: math.ceil(len(table) / GLIMPSE)]
    extremes, parts = {1: np.fmax, -1: np.fmin}, MOST_STRAYS + 1
    # The greatest and the least values (parts, p) in interleaved parts of the glimpse.
    glimpse = glimpse[: len(glimpse) // parts * parts].reshape(-1, parts, table.shape[1])
    ends = {sign: extreme.reduce(glimpse).astype(float) for sign, extreme in extremes.items()}
    for sign, extreme in extremes.items():
        tops = sign * extreme.reduce(table, axis=0).astype(float)
        # Strays cannot raise the top of every part, so the rest of a column reaches at least from `low` to `high`.
        low, high = np.fmin.reduce(sign * ends[-sign]), np.min(sign * ends[sign], axis=0)
        far = ~(tops - high <= gap * (high - low))
        coded = (tops == np.array([*CODES, 1, 9] if sign < 0 else list(CODES))[:, None]).any(axis=0)
        if not (far | coded).any():
            continue
        usual = _largest(tops, USUAL_COLUMNS)
        if usual > -math.inf:
            usual = min(usual, _largest(sign * extreme.reduce(table, axis=1), max(MOST_STRAYS, len(table) // 10) + 1))
        for column in np.flatnonzero((far & (tops > usual)) | coded).tolist():
            values = sign * table[:, column].astype(float)
            limit = _least_gross(np.sort(values[np.isfinite(values)]), sign, coded[column], usual, gap)
            found += [(row, column) for row in np.flatnonzero(values >= limit).tolist()]
    return sorted(found)


def warn_of_gross_values(X: Array, Y: Array | None, names: Sequence[str] | Array | None = None) -> None:
    """Warn of gross values in the predictors X (n, p), whose columns have these `names`, and in the responses Y."""
    for label, table, columns in (("X", X, names), ("y", Y, None)):
        if table is not None and (cells := gross_values(table := table.reshape(len(table), -1))):
            row, column = cells[0]
            name = column if columns is None else repr(str(columns[column]))
            place = f"row {row}" + (f", column {name}" if table.shape[1] > 1 else "")
            rows = sorted({row for row, _ in cells})
            others = f" Rows {listing(rows)} hold such values." if len(rows) > 1 else ""
            warnings.warn(
                f"{label} holds {table[row, column]:g} in {place}, counting from 0, far from the rest of its column."
                f"{others} One such value can decide the whole fit. Correct it, or leave out its row.",
                stacklevel=3,
            )


def _largest(values: Array, rank: int) -> float:
    """The value with this rank from the top, or minus infinity if there are too few."""
    values = values[~np.isnan(values)]
    return float(np.partition(values, -rank)[-rank]) if len(values) > rank else -math.inf


def _least_gross(values: Array, sign: int, is_code: bool, usual: float, gap: float) -> float:
    """The lowest gross value at the top of a sorted column, which was multiplied by `sign`. Infinity if it has none."""
    if len(values) < FEWEST_ROWS:
        return math.inf
    top = values[-1]
    # In a small sample the rest may be narrow by chance, so it takes a wider gap.
    factor = 1 + 30 / len(values)
    rest = values[values < top]
    may_be_code = is_code and len(rest) >= MOST_STRAYS
    if may_be_code and ((top >= usual and _is_code(rest, top, sign, factor)) or _is_gross(rest, top, gap, factor)):
        return float(top)
    for count in range(MOST_STRAYS, 0, -1):
        if values[-count] > usual and _is_gross(values[:-count], values[-count], gap, factor * count):
            return float(values[-count])
    return math.inf


def _is_code(rest: Array, value: float, sign: int, factor: float) -> bool:
    """A usual code needs a narrower gap than other values do, and none as the one negative value of its column."""
    gap, span, is_only_negative = value - rest[-1], rest[-1] - rest[0], sign < 0 and rest[-1] <= 0
    if value < 99:
        # Scores and log ratios reach -1 too. Among measurements with decimals, a whole number is less likely.
        is_continuous = len(np.unique(rest[rest != rest.round()])) > len(rest) / 2
        return bool(is_only_negative and (gap > span / 4 if is_continuous else value > 1 and gap > span))
    return bool(is_only_negative or (gap > span and (value > 99 or _log_gap(rest, value) > factor / 2)))


def _is_gross(rest: Array, value: float, gap: float, factor: float) -> bool:
    is_far = value - rest[-1] > gap * (rest[-1] - rest[0])
    return bool(is_far and np.count_nonzero(np.diff(rest)) + 1 >= FEWEST_LEVELS and _log_gap(rest, value) > factor)


def _log_gap(rest: Array, value: float) -> float:
    """The gap above the sorted `rest`, in ranges of it, after a logarithm that puts its median near its middle."""
    span, lower_half = rest[-1] - rest[0], rest[len(rest) // 2] - rest[0]
    if not lower_half:
        return 0.0
    shift = max(rest[0], lower_half * (lower_half / span))
    return math.log((value - rest[0] + shift) / (span + shift)) / math.log1p(span / shift)
