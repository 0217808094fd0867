"""Numbers as spreadsheets write them: with either decimal mark, and with or without thousands separators."""

import math
import re
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

from widefit.core.types import Array
from widefit.tables.records import BREAK, cells_of

MISSING = frozenset({"", "-", "--", "\u2013", "\u2014", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"})
# The decimal mark is judged from this many rows and columns, spread over the table.
SAMPLE = 60
# Cells that are held as separate strings at one time.
BLOCK = 5_000_000
# Minus signs, and the spaces and apostrophes that group digits.
TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
FORMATTED = re.compile(r"[, ']|[eE][-+]")
MIXED = ".,"
# A mark seen in fewer than this share of the numbers is a stray, and does not make a table's marks mixed.
STRAY = 0.1
FORMS = {
    mark: re.compile(rf"[-+]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}


def decimal_mark(records: Array, may_group_by_points: bool) -> str | None:
    """The decimal mark that a sample of the cells proves, or MIXED, or None. 0,5 proves the comma, but 1,234 nothing.

    Where the file `may_group_by_points`, a column with 987 beside 1.234 also leaves each column to prove its own mark.
    """
    rows = [record.split(BREAK) for record in records[:: len(records) // SAMPLE + 1]]
    places = range(0, len(rows[0]), len(rows[0]) // SAMPLE + 1)
    columns = [[_readings(row[at]) for row in rows] for at in places]
    counts = Counter(mark for column in columns for reading in column if len(reading) == 1 for mark in reading)
    if not counts and may_group_by_points and any(map(_mixes_whole_and_ambiguous, columns)):
        return MIXED
    return "".join(mark for mark in MIXED if counts[mark] > STRAY * counts.total()) or None


def is_ambiguous(cell: str) -> bool:
    """Whether the value depends on the decimal mark, as that of 1,234 does."""
    return len(set(_readings(cell).values())) > 1


def parse_records(records: Array, decimal: str | None, is_stated: bool) -> Array:
    """Every cell's value (rows, columns): NaN if it is missing, and infinity if it is text or an ambiguous number.

    NumPy's parser reads the plain columns. The others, and all under MIXED marks, get a closer look.
    """
    first = [_plain_or_infinite(cell) for cell in _with_points(records[0], decimal).split(BREAK)]
    values = np.full((len(records), len(first)), np.inf)
    if decimal != MIXED and (plain := np.flatnonzero(~np.isinf(first)).tolist()):
        values[:, plain] = _parse_plain(records, plain, decimal)
    others, step = np.flatnonzero(np.isinf(values).any(axis=0)).tolist(), max(1, BLOCK // len(records))
    for places in (others[start : start + step] for start in range(0, len(others), step)):
        for at, cells in zip(places, cells_of(records, places).T, strict=True):
            codes, distinct = pd.factorize(cells)
            values[:, at] = _parse_column(distinct, decimal, is_stated)[codes]
    return values


def plain_names(names: list[str], decimal: str | None) -> list[str]:
    """Column names with each formatted number (1102,5 or 1,100 or 1.1E+03) written plainly, as a wavelength."""
    readings = {name: reading for name in names if not name.isdecimal() and (reading := _readings(name))}
    proven = {mark for reading in readings.values() if len(reading) == 1 for mark in reading}
    mark = proven.pop() if len(proven) == 1 else "," if decimal == "," else "."
    values = {name: reading.get(mark, min(reading.values())) for name, reading in readings.items()}
    plain = {
        name: f"{value:.12g}"
        for name, value in values.items()
        if FORMATTED.search(name) or (mark == "," and len(readings[name]) > 1)
    }
    return [plain.get(name, name) for name in names]


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that gives it one."""
    if cell[:1].isalpha():
        return {}
    text = (cell if cell.isascii() else cell.translate(TYPOGRAPHY)).strip()
    digits = text.replace(" ", "").replace("'", "")
    return {
        mark: float(digits.replace(other, "").replace(mark, "."))
        for mark, other in (".,", ",.")
        if FORMS[mark].fullmatch(text)
    }


def _mixes_whole_and_ambiguous(column: list[dict[str, float]]) -> bool:
    kinds = {len(set(reading.values())) for reading in column if any(reading.values())}
    return kinds == {1, 2}


def _with_points(text: str, decimal: str | None) -> str:
    # Beside decimal commas a point may separate thousands, so it is made to fail.
    return text.replace(".", "!").replace(",", ".") if decimal == "," else text


def _plain_or_infinite(cell: str) -> float:
    try:
        return math.inf if "_" in cell else float(cell)
    except ValueError:
        return math.nan if cell.strip().lower() in MISSING else math.inf


def _parse_plain(records: Array, places: list[int], decimal: str | None) -> Array:
    """These columns, with infinity for each cell that needs a closer look. Without gaps it is thrice as fast."""
    parse = partial(np.loadtxt, delimiter=BREAK, usecols=places, comments=None, ndmin=2)
    try:
        return parse(_with_points(record, decimal) for record in records)
    except ValueError:
        return parse((_with_points(record, decimal) for record in records), converters=_plain_or_infinite)


def _parse_column(cells: Array, decimal: str | None, is_stated: bool) -> Array:
    """The column's own cells settle what 1,234 means, unless the user has stated the `decimal` mark.

    Failing that, the table's mark is believed where it appears, but the other mark is not taken for a thousands
    separator: the column may come from another source.
    """
    readings = [_readings(cell) for cell in cells]
    proven = {mark for reading in readings if len(reading) == 1 for mark in reading}
    values = np.array([np.nan if cell.lower() in MISSING else np.inf for cell in cells])
    for row, (cell, reading) in enumerate(zip(cells, readings, strict=True)):
        if not reading:
            continue
        if is_stated:
            values[row] = reading.get(decimal or ".", values[row])
        elif len(distinct := set(reading.values())) == 1:
            values[row] = distinct.pop()
        elif len(proven) == 1:
            values[row] = reading[min(proven)]
        elif not proven and decimal != MIXED and (decimal or ".") in cell:
            values[row] = reading[decimal or "."]
    return values
