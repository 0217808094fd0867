"""Numbers as spreadsheets write them: with either decimal mark, and with or without thousands separators."""

import csv
import io
import math
import re
from collections import Counter
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.types import Array
from widefit.tables.records import BREAK, Records, as_ascii

MISSING = frozenset({"", "-", "--", "\u2013", "\u2014", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"})
# The decimal mark is judged from this many cells, in these many rows: the fewer for a wide table, to split less of it.
SAMPLE, MOST_ROWS, FEWEST_ROWS = 3600, 60, 8
# By its first character, whether a cell is a word: neither a number nor missing.
IS_WORD = np.array([bytes([byte]).isalpha() and byte not in b"nN" for byte in range(256)])
# Cells that are parsed at one time. The copies of their text then stay in the cache.
PARSED = 100_000
# Minus signs, and the spaces and apostrophes that group digits.
TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
FORMATTED = re.compile(r"[, ']|[eE][-+]")
MIXED = ".,"
# A mark seen in fewer than this share of the numbers is a stray, and does not make a table's marks mixed.
STRAY = 0.1
FIRST_COLUMN: dict[str, Any] = {
    "sep": BREAK,
    "usecols": [0],
    "header": None,
    "dtype": float,
    "quoting": csv.QUOTE_NONE,
    "low_memory": False,
    "skip_blank_lines": False,
    "keep_default_na": False,
    # A question mark may stand for any character that is not ASCII.
    "na_values": [*MISSING - {"?"}, *map(str.upper, MISSING - {"?"}), "NaN"],
}
FORMS = {
    mark: re.compile(rf"[-+]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}


def decimal_mark(records: Records, may_group_by_points: bool) -> str | None:
    """The decimal mark that a sample of the cells proves, or MIXED, or None. 0,5 proves the comma, but 1,234 nothing.

    Where the file `may_group_by_points`, a column with 987 beside 1.234 also leaves each column to prove its own mark.
    """
    width = records.widths[0]
    count = FEWEST_ROWS if width > SAMPLE else MOST_ROWS
    rows = [record.split(BREAK) for record in records[:: len(records) // count + 1]]
    places = range(0, width, width * count // SAMPLE + 1)
    columns = [[_readings(row[at]) for row in rows] for at in places]
    counts = Counter(mark for column in columns for reading in column if len(reading) == 1 for mark in reading)
    if not counts and may_group_by_points and any(map(_mixes_whole_and_ambiguous, columns)):
        return MIXED
    return "".join(mark for mark in MIXED if counts[mark] > STRAY * counts.total()) or None


def is_ambiguous(cell: str) -> bool:
    """Whether the value depends on the decimal mark, as that of 1,234 does."""
    return len(set(_readings(cell).values())) > 1


def parse_records(records: Records, decimal: str | None, is_stated: bool) -> Array:
    """Every cell's value (rows, columns): NaN if it is missing, and infinity if it is text or an ambiguous number.

    pandas' parser reads the columns that start with a plain number. The others get a closer look, as do those in which
    it leaves a formatted number, and all under MIXED marks.
    """
    (top,) = records[:1]
    is_plain = ~np.isinf([_plain_or_infinite(cell, decimal) for cell in top.split(BREAK)])
    is_plain &= decimal != MIXED
    values = np.full((len(records), len(is_plain)), np.inf)
    if len(plain := np.flatnonzero(is_plain)):
        step = max(1, PARSED // len(is_plain))
        for rows in (slice(start, start + step) for start in range(0, len(records), step)):
            values[rows, plain] = _parse_plain(records[rows], plain, decimal)
    for at in np.flatnonzero(np.isinf(values).any(axis=0)).tolist():
        if not is_plain[at] or any(map(_readings, set(records[np.isinf(values[:, at])].cells([at]).flat))):
            others = np.flatnonzero(~IS_WORD[records.initials(at)])
            codes, distinct = pd.factorize(records[others].cells([at])[:, 0])
            values[others, at] = _parse_column(distinct.tolist(), decimal, is_stated)[codes]
    return values


def plain_names(names: list[str], decimal: str | None) -> list[str]:
    """Column names with each formatted number (1102,5 or 1,100 or 1.1E+03) written plainly, as a wavelength."""
    names = [" ".join(name.split()) for name in names]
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


def _plain_or_infinite(cell: str, decimal: str | None) -> float:
    # Beside decimal commas a point may separate thousands, so it is made to fail.
    number = cell.replace(".", "!").replace(",", ".") if decimal == "," else cell
    try:
        return math.inf if "_" in cell else float(number)
    except ValueError:
        return math.nan if cell.strip().lower() in MISSING else math.inf


def _parse_plain(records: Records, places: Array, decimal: str | None) -> Array:
    """These columns, with infinity for each cell that needs a closer look.

    pandas gets them as one long column, since its cost for each column would outweigh the parsing of a wide table.
    Each cell that is wanted starts a line, and the others trail behind it as fields that pandas does not use.
    """
    first, after = records.first[0], records.first[-1] + records.widths[-1]
    starts, marks = records.starts[first : after + 1], np.full(after + 1 - first, ord(BREAK), np.uint8)
    marks[(records.first - first)[:, None] + places] = ord("\n")
    text = records.text[starts[0] : starts[-1]]
    # pandas would take True and False for numbers without the leading 0, and would end a cell at a NUL.
    lines = io.BytesIO()
    lines.writelines([b"0 ", as_ascii(text).replace(b"\0", b"!")])
    np.frombuffer(lines.getbuffer(), np.uint8)[1:][np.subtract(starts, starts[0], dtype=int)] = marks
    lines.seek(0)
    try:
        values = pd.read_csv(lines, decimal=decimal or ".", **FIRST_COLUMN).to_numpy()[1:]
    except ValueError:
        cells = compress(text.replace("\n", records.separator).split(records.separator), (marks == ord("\n")).tolist())
        values = np.array([_plain_or_infinite(cell, decimal) for cell in cells])
    return values.reshape(len(records), len(places))


def _parse_column(cells: list[str], decimal: str | None, is_stated: bool) -> Array:
    """The column's own cells settle what 1,234 means, unless the user has stated the `decimal` mark.

    Failing that, the table's mark is believed where it appears, but the other mark is not taken for a thousands
    separator: the column may come from another source.
    """
    readings = {row: reading for row, cell in enumerate(cells) if (reading := _readings(cell))}
    proven = {mark for reading in readings.values() if len(reading) == 1 for mark in reading}
    values = np.array([np.nan if cell.lower() in MISSING else np.inf for cell in cells])
    for row, reading in readings.items():
        if is_stated:
            values[row] = reading.get(decimal or ".", values[row])
        elif len(distinct := set(reading.values())) == 1:
            values[row] = distinct.pop()
        elif len(proven) == 1:
            values[row] = reading[min(proven)]
        elif not proven and decimal != MIXED and (decimal or ".") in cells[row]:
            values[row] = reading[decimal or "."]
    return values
