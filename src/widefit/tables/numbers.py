"""Numbers as spreadsheets write them: with either decimal mark, and with or without thousands separators."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from widefit.core.types import Array
from widefit.tables.records import BREAK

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


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that these cells prove, or MIXED, or None. 0,5 proves the comma, but 1,234 proves nothing."""
    counts = Counter(mark for reading in map(_readings, cells) if len(reading) == 1 for mark in reading)
    return "".join(mark for mark in MIXED if counts[mark] > STRAY * counts.total()) or None


def is_ambiguous(cell: str) -> bool:
    """Whether the value depends on the decimal mark, as that of 1,234 does."""
    return len(set(_readings(cell).values())) > 1


def parse_plain(records: Array, places: list[int], decimal: str | None) -> Array | None:
    """These columns (rows, len(places)) at the speed of NumPy's parser, or None if a cell needs a closer look."""
    if decimal == MIXED:
        return None
    # Beside decimal commas a point may separate thousands, so it is made to fail.
    rows = (row.replace(".", "?").replace(",", ".") if decimal == "," else row for row in records)
    try:
        return np.loadtxt(rows, delimiter=BREAK, usecols=places, comments=None, ndmin=2)
    except ValueError:
        return None


def parse_column(cells: Array, decimal: str | None) -> Array:
    """The value of each cell (rows,), or NaN if it is no number or an ambiguous one.

    The column's own cells settle what 1,234 means. Failing that, the table's `decimal` mark is believed where it
    appears, but the other mark is not taken for a thousands separator: the column may come from another source.
    """
    readings = [_readings(cell) for cell in cells]
    proven = {mark for reading in readings if len(reading) == 1 for mark in reading}
    values = np.full(len(cells), np.nan)
    for row, (cell, reading) in enumerate(zip(cells, readings, strict=True)):
        if len(distinct := set(reading.values())) == 1:
            values[row] = distinct.pop()
        elif distinct and len(proven) == 1:
            values[row] = reading[min(proven)]
        elif distinct and not proven and decimal != MIXED and (decimal or ".") in cell:
            values[row] = reading[decimal or "."]
    return values


def plain_names(names: list[str], decimal: str | None) -> list[str]:
    """Column names with each formatted number (1102,5 or 1,100 or 1.1E+03) written plainly, as a wavelength."""
    readings = {name: reading for name in names if not name.isdecimal() and (reading := _readings(name))}
    proven = {mark for reading in readings.values() if len(reading) == 1 for mark in reading}
    mark = proven.pop() if len(proven) == 1 else decimal or "."
    values = {name: reading.get(mark, min(reading.values())) for name, reading in readings.items()}
    plain = {
        name: f"{value:.12g}"
        for name, value in values.items()
        if FORMATTED.search(name) or (mark == "," and len(readings[name]) > 1)
    }
    return [plain.get(name, name) for name in names]


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that gives it one."""
    text = (cell if cell.isascii() else cell.translate(TYPOGRAPHY)).strip()
    digits = text.replace(" ", "").replace("'", "")
    return {
        mark: float(digits.replace(other, "").replace(mark, "."))
        for mark, other in (".,", ",.")
        if FORMS[mark].fullmatch(text)
    }
