"""From text to records: find the separator and the header, undo quoting, and check each row's width."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from widefit.core.types import Array
from widefit.tables.sources import CHUNK, check_cells

# What parts a record's cells. Python counts it as white space, so `strip` leaves nothing of an empty record.
BREAK = "\x1f"
# The comma is last because it may also be a decimal mark.
SEPARATORS = "\t;|,"
DECLARED = re.compile(r'"?sep=(.)"?[\t;,]*', re.IGNORECASE)
MAX_TITLES = 50
# A line with a named column and this many cells is the header. Parsing the long lines below it would be slow.
WIDER_THAN_TITLES = 1000
COMMENT = re.compile(rf"\s*#[^{BREAK}]*{BREAK}*")


@dataclass(frozen=True)
class Records:
    """Rows of cells in one `text`. A string for each row would cost more than parsing a narrow table does.

    `starts` holds where each cell starts, and then the text's end. A row has `widths` cells from its `first` on.
    """

    text: str
    separator: str
    starts: Array
    first: Array
    widths: Array
    _initials: Array

    @classmethod
    def of(cls, rows: Iterable[str]) -> Records:
        """From rows with `BREAK` between their cells."""
        return cls.from_text("\n".join([*rows, ""]), BREAK)

    @classmethod
    def from_text(cls, text: str, separator: str) -> Records:
        """From lines that each end in a newline, and in which no cell holds the `separator`."""
        starts, initials, firsts, count = [], [], [], 0
        for at in range(0, len(text) + 1, CHUNK):
            # A cell starts after a separator or a newline, so each chunk has the character before it too.
            chunk = np.frombuffer(as_ascii(text[at - 1 : at + CHUNK] if at else "\n" + text[:CHUNK]), np.uint8)
            own = np.flatnonzero((chunk[:CHUNK] == ord(separator)) | (chunk[:CHUNK] == ord("\n")))
            starts.append((own + at).astype(np.min_scalar_type(len(text))))
            initials.append(chunk.take(own + 1, mode="clip"))
            firsts.append(np.flatnonzero(chunk[own] == ord("\n")) + count)
            count += len(own)
        first = np.concatenate(firsts)
        return cls(text, separator, np.concatenate(starts), first[:-1], np.diff(first), np.concatenate(initials))

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: slice | Array) -> Records:
        return replace(self, first=self.first[rows], widths=self.widths[rows])

    def __iter__(self) -> Iterator[str]:
        """Each row, with `BREAK` between its cells."""
        return (row.replace(self.separator, BREAK) for row in self._between(self.first, self.first + self.widths))

    def cells(self, places: Sequence[int] | Array) -> Array:
        """The cells at these places of each row, without spaces round them, (rows, len(places))."""
        cells = (self.first[:, None] + np.asarray(places, int)).ravel()
        return np.fromiter(map(str.strip, self._between(cells, cells + 1)), object).reshape(len(self), len(places))

    def initials(self, place: int = 0) -> Array:
        """The first character (rows,) of the cells at this place, `as_ascii`. It spares most a closer look."""
        return self._initials[self.first + place]

    def repeats(self) -> list[int]:
        """The later rows that equal the first."""
        (header,), initials = self[:1], self.initials()
        lengths = self.starts[self.first + self.widths] - self.starts[self.first]
        alike = np.flatnonzero((lengths == lengths[0]) & (initials == initials[0]))[1:]
        return [row for row, record in zip(alike.tolist(), self[alike], strict=True) if record == header]

    def _between(self, first: Array, after: Array) -> Iterator[str]:
        spans = zip(self.starts[first].tolist(), self.starts[after].tolist(), strict=True)
        return (self.text[start : end - 1] for start, end in spans)


class Start(NamedTuple):
    """Where a table starts, as a position in its text, and how many of the wanted names it shows there."""

    at: int
    separator: str
    found: int


def as_ascii(text: str) -> bytes:
    """A byte for each character, so that positions hold for both. What is not ASCII becomes a question mark."""
    return text.encode("ascii", "replace")


def spelling(name: str) -> str:
    """What is left of a name when letter case, spacing and a leading # are set aside."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removeprefix("# ")


def find_start(text: str, named: Sequence[str], in_columns: bool) -> Start:
    """The header is the line that holds most of the `named` columns, or else the first that is about full width."""
    filled = ((at, line) for at, line in _lines(text, 0) if line.strip(SEPARATORS + " "))
    top = list(islice(filled, 2 * MAX_TITLES + 3))
    if not top:
        return Start(0, ",", 0)
    declared = DECLARED.fullmatch(top[0][1])
    separators = declared[1] if declared else SEPARATORS
    top = top[1:] if declared and top[1:] else top
    wanted = {spelling(name) for name in named} - {""}
    words = {name.split()[0] for name in wanted}
    candidates = []
    for at, line in [] if in_columns else top[: MAX_TITLES + 1]:
        # Most lines need no parsing. One with an open quote may go on to the names in its next line.
        plain = line.lower() if line.isascii() else spelling(line)
        if plain.count('"') % 2 or any(word in plain for word in words):
            for separator in [mark for mark in separators if mark in plain or mark in line] or separators[-1]:
                cells = [spelling(cell) for cell in _cells(text, at, separator) if cell.strip()]
                rank = (len(wanted.intersection(cells)), len(cells), not plain.startswith("#"), -at)
                candidates.append((rank, Start(at, separator, rank[0])))
            if any(rank[0] and rank[1] > WIDER_THAN_TITLES for rank, _ in candidates):
                break
    if candidates and (best := max(candidates)[1]).found:
        return best
    return _start_by_shape(text, top, separators, wanted)


def read_records(path: Path, text: str, start: Start) -> tuple[Array, Records]:
    """The line number and record of each row from the header on, but for empty rows and # remarks."""
    if (at := text.find(BREAK, start.at)) >= 0:
        raise ValueError(f"{path}, line {_number(text, at)} holds the control character U+001F. Remove it.")
    text += "" if text.endswith("\n") else "\n"
    if text.find('"', start.at) < 0 and start.separator in SEPARATORS:
        records = Records.from_text(text[start.at :], start.separator)
    else:
        records = Records.of(_without_quotes(path, text, start))
    check_cells(path, len(records) - 1, records.widths[0])
    initials, is_kept = records.initials(), np.ones(len(records), bool)
    doubtful = np.flatnonzero((initials <= ord("#")) | (initials == ord("?")) | (initials == ord(records.separator)))
    is_kept[doubtful] = [
        bool(record.strip()) and not (row and records.widths[0] > 1 and COMMENT.fullmatch(record))
        for row, record in zip(doubtful.tolist(), records[doubtful], strict=True)
    ]
    return np.flatnonzero(is_kept) + _number(text, start.at), records[is_kept]


def squared(numbers: Array, rows: Records) -> tuple[Records, dict[int, str]]:
    """The rows at one width, and by line the fault of each that had another, apart from separators at its end."""
    if not np.ptp(rows.widths):
        return rows, {}
    records, widths = list(rows), rows.widths.tolist()
    if set(widths[1:]) == {widths[0] + 1} and _has_row_names(records[1:]):
        return Records.of([BREAK + records[0], *records[1:]]), {}
    width = records[0].rstrip().count(BREAK) + 1
    used = [record.rstrip().count(BREAK) + 1 for record in records]
    # Where the last column has gaps, one separator too many may be a stray one that shifted the row.
    may_shift = min(used) < width and len(set(widths[1:])) > 1
    usual = median_low(widths[1:])
    faults = {
        number: f"has {cells} cells, but the header on line {numbers[0]} has {width}"
        for number, cells, filled in zip(numbers[1:].tolist(), widths[1:], used[1:], strict=True)
        if cells < width or filled > width or (may_shift and cells > usual)
    }
    own = zip(records, widths, strict=True)
    even = (record.rsplit(BREAK, max(cells - width, 0))[0] + BREAK * (width - cells) for record, cells in own)
    return Records.of(even), faults


def transposed(records: Records) -> tuple[Array, Records]:
    """The number and record of each column that is not empty."""
    columns = map(BREAK.join, zip(*(record.split(BREAK) for record in records), strict=True))
    kept = {number: column for number, column in enumerate(columns, start=1) if column.strip()}
    return np.array(list(kept)), Records.of(kept.values())


def _lines(text: str, at: int) -> Iterator[tuple[int, str]]:
    """The position and text of each line from this position on."""
    while at < len(text):
        end = end if (end := text.find("\n", at)) >= 0 else len(text)
        yield at, text[at:end]
        at = end + 1


def _number(text: str, at: int) -> int:
    """The number of the line that holds this position."""
    return text.count("\n", 0, at) + 1


def _start_by_shape(text: str, top: list[tuple[int, str]], separators: str, wanted: set[str]) -> Start:
    last = [at for at, line in top if not line.startswith("#")][-3:] or [top[-1][0]]
    counts = {mark: median_low(len(_cells(text, at, mark)) for at in last) for mark in separators}
    separator = next((mark for mark in separators if counts[mark] > 1), separators[-1])
    width = max(sum(bool(cell.strip()) for cell in _cells(text, at, separator)) for at in last)
    names = (spelling(line.partition(separator)[0].strip('"')) for _, line in _lines(text, 0))
    found = len(wanted.intersection(names)) if wanted else 0
    for at, line in top[: MAX_TITLES + 1]:
        cells = _cells(text, at, separator)
        is_full = 2 * sum(bool(cell.strip()) for cell in cells) > width and len(cells) >= width - 1
        if (is_full and not line.startswith("#")) or (cells and spelling(cells[0]) in wanted):
            return Start(at, separator, found)
    return Start(top[0][0], separator, found)


def _cells(text: str, at: int, separator: str) -> list[str]:
    """The cells of the row that starts at this position, or none if its quotes do not close."""
    try:
        return next(_reader((line for _, line in _lines(text, at)), separator))
    except csv.Error:
        return []


def _reader(lines: Iterator[str], separator: str) -> Iterator[list[str]]:
    # The strict parser allows spaces before an opening quote, but not after a closing one.
    lines = ((re.sub(f'" +(?={re.escape(separator)}|$)', '"', line) if '" ' in line else line) + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)


def _without_quotes(path: Path, text: str, start: Start) -> Iterator[str]:
    """A record for each line. A row that spans several lines leaves the later ones empty."""
    source, separator = _lines(text, start.at), start.separator
    following = (line for _, line in source)
    for at, line in source:
        try:
            record = _unquoted(line, following, separator) if '"' in line else line.replace(separator, BREAK)
        except csv.Error as error:
            place = f"{path}, line {_number(text, at)}"
            raise ValueError(f"{place} is not CSV: {error}. Check the quotes on that line.") from error
        yield record.replace("\n", " ") + "\n" * record.count("\n") if "\n" in record else record


def _unquoted(line: str, following: Iterator[str], separator: str) -> str:
    """The record that starts on this line. Where only an id is quoted, the numbers after it need no parser."""
    end = -1 if line.count('"') % 2 else line.find(separator, line.rfind('"'))
    lines, rest = (chain([line], following), "") if end < 0 else (iter([line[:end]]), line[end:])
    return BREAK.join(next(_reader(lines, separator))) + rest.replace(separator, BREAK)


def _has_row_names(rows: list[str]) -> bool:
    """Whether the rows start as R's write.table starts them, with a label that has no cell in the header."""
    labels = [row.partition(BREAK)[0] for row in rows]
    is_count = labels == [str(number) for number in range(1, len(rows) + 1)]
    is_text = len(set(labels)) == len(rows) and all(label[:1].isalpha() for label in labels)
    return (is_count or is_text) and all(row.rpartition(BREAK)[2].strip() for row in rows)
