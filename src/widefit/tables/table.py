"""Read and write tables. Cells stay text until a column is asked for as numbers, so an id such as 007 survives."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.tables.numbers import decimal_mark, is_ambiguous, parse_column, parse_plain, plain_names
from widefit.tables.records import BREAK, find_start, read_records, spelling, squared, transposed
from widefit.tables.sources import read_sheets
from widefit.tables.times import coded_times, date_readings

MISSING = frozenset({"", "-", "--", "\u2013", "\u2014", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"})
# What a spreadsheet shows for a formula that failed, such as #DIV/0! or #NAME?. It is neither a gap nor a label.
FAILED = re.compile(r"#[A-Z][A-Z/0]*[!?]")
# A column with no name, or with the name that pandas gives to one: row labels as a rule.
UNNAMED = re.compile(r"(Unnamed: \d+)?")
# By this name, as in R, an option can ask for a first column that has none.
ROW_NAMES = "row.names"
SUMMARY = re.compile(rf"[\s{BREAK}]*((grand )?totals?|sum|mean|average|std ?dev):?\s*{BREAK}", re.IGNORECASE)
# A spreadsheet takes text that starts like this for a formula. A signed number is harmless.
FORMULA = re.compile(r"(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)\s*[=+\-@]")
# The decimal mark is judged from this many rows and columns, spread over the table.
SAMPLE = 60
# Cells that are held as separate strings at one time.
BLOCK = 5_000_000


@dataclass(frozen=True)
class Table:
    """The text of a file: the position of each named column, and the `records` (rows,) with their line numbers.

    `decimal` is the mark that the table's numbers show, if any. With `in_columns`, the file holds each record
    as a column, whose number stands in `lines`. `notes` say what the reader passed over.
    """

    path: Path
    columns: dict[str, int]
    records: Array
    lines: Array
    decimal: str | None
    in_columns: bool
    notes: list[str]

    def __len__(self) -> int:
        return len(self.records)

    def take(self, rows: Array) -> "Table":
        """The same table with only these rows."""
        return replace(self, records=self.records[rows], lines=self.lines[rows])

    def place(self, row: int) -> str:
        """Where the file holds this row."""
        return f"{'column' if self.in_columns else 'line'} {self.lines[row]}"

    def unnamed(self) -> list[int]:
        """The positions of the columns that have no name, and so cannot be used."""
        return sorted(set(range(self.records[0].count(BREAK) + 1)) - set(self.columns.values()))

    def spelled(self, name: str) -> str:
        """The table's own spelling of a name, or the name itself if no one column answers to it."""
        if name in self.columns:
            return name
        wanted = spelling(name)
        matches = [column for column in self.columns if spelling(column) == wanted]
        return matches[0] if len(matches) == 1 else name

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name, which may differ in spaces and letter case."""
        self.require([found := self.spelled(name)])
        return found

    def require(self, names: Iterable[str]) -> None:
        """Refuse names that are not columns."""
        if absent := [name for name in names if name not in self.columns]:
            spellings = {name.casefold(): name for name in self.columns}
            close = get_close_matches(absent[0].casefold(), spellings, n=1) if len(absent) == 1 else []
            columns = listing(name[:40] for name in self.columns)
            hint = f"Did you mean {spellings[close[0]]!r}?" if close else f"Its columns are {columns}."
            if len(self.columns) == 1:
                hint += " Put commas, semicolons or tabs between columns."
            raise ValueError(f"{self.path} has no column {listing(map(repr, absent))}. {hint}")

    def text(self, names: Sequence[str]) -> Array:
        """These columns as written, without spaces round the cells, (rows, len(names))."""
        self.require(names)
        places = [self.columns[name] for name in names]
        last = max(places, default=0) + 1
        rows = (record.split(BREAK, last) for record in self.records)
        cells = np.array([row[at].strip() for row in rows for at in places], dtype=object)
        return cells.reshape(len(self), len(names))

    def missing(self, names: Sequence[str]) -> Array:
        """Which cells of these columns hold no value, (rows, len(names))."""
        return np.vectorize(lambda cell: cell.lower() in MISSING, otypes=[bool])(self.text(names))

    def labels(self, name: str) -> Array:
        """One column as text, (rows,), with a value in every row. Aa beside AA may be a slip or not, so is refused."""
        labels = self._filled(name)
        seen: dict[str, str] = {}
        for label in dict.fromkeys(labels.tolist()):
            if (other := seen.setdefault(spelling(label), label)) != label:
                problem = f"differs from {other!r} only in case or spacing. Write them alike, or rename one."
                self.refuse(name, labels == label, problem)
        return labels

    def floats(self, names: Sequence[str]) -> Array:
        """These columns as numbers, (rows, len(names)), with NaN for every cell that is not a finite number."""
        self.require(names)
        values = parse_plain(self.records, [self.columns[name] for name in names], self.decimal)
        if values is None:
            values, step = np.empty((len(self), len(names))), max(1, BLOCK // len(self))
            for first in range(0, len(names), step):
                for at, cells in enumerate(self.text(names[first : first + step]).T, start=first):
                    plain = parse_plain(cells + BREAK, [0], self.decimal)
                    values[:, at] = parse_column(cells, self.decimal) if plain is None else plain[:, 0]
        values[np.isinf(values)] = np.nan
        return values

    def numbers(self, names: Sequence[str], remedy: str = "Correct it.") -> Array:
        """These columns as finite numbers, (rows, len(names))."""
        values = self.floats(names)
        if (bad := np.isnan(values)).any():
            at = int(bad.any(axis=0).argmax())
            name, rows = names[at], bad[:, at]
            if (text := rows & ~self.missing([name])[:, 0]).any():
                if is_ambiguous(self.text([name])[text.argmax(), 0]):
                    self.refuse(name, text, "may have a decimal mark or a thousands separator. Write it as 1234.5.")
                if text[0] and text.sum() == 1 and len(self) > 1:
                    remedy = f"If this is a second header row, such as units, remove it. {remedy}"
                self.refuse(name, text, f"is not a plain number such as -1234.5. {remedy}")
            self.refuse(name, rows, "is missing. Fill it in or remove the row.")
        return values

    def classes(self, name: str) -> Array:
        """One column of class labels, (rows,): integers if all are whole numbers, so that 1.0 is 1, and else text."""
        labels, values = self.labels(name), self.floats([name])[:, 0]
        is_whole = (values == values.round()) & (np.abs(values) < 2**53)
        return values.astype(int) if is_whole.all() else labels

    def times(self, name: str, ordered: bool) -> Array | None:
        """One column of times, (rows,): numbers as they are, dates in days, durations in months, or visit counts.

        Labels that have no order give None, unless the caller needs them `ordered`.
        """
        labels, rows = np.unique(self._filled(name), return_inverse=True)
        if readings := date_readings(labels):
            problem = "could have its day or its month first. Write dates as 2024-03-01."
            self.refuse(name, np.ptp(readings, axis=0)[rows] > 0, problem)
            return np.asarray(readings[0][rows])
        if not np.isnan(numbers := self.floats([name])[:, 0]).any():
            return numbers
        times = coded_times(labels)[rows]
        if ordered:
            problem = (
                f"has no place in time among {listing(labels)}. Give numbers, dates such as 2024-03-01, or codes "
                "of one kind such as bl, m06, m12."
            )
            self.refuse(name, np.isnan(times), problem)
        return None if np.isnan(times).any() else times

    def paths(self, name: str) -> list[Path]:
        """One column of file paths, which are relative to the table's folder and may use Windows' backslash."""
        return [self.path.parent / label.replace("\\", "/") for label in self._filled(name)]

    def refuse(self, name: str, bad: Array, problem: str) -> None:
        """Raise an error that states the `problem` of a column's `bad` cells (rows,), if there are any."""
        if len(rows := np.flatnonzero(bad)):
            others = f" The same holds for {listing(map(self.place, rows[1:]))}." if len(rows) > 1 else ""
            place = f"{self.path}, {self.place(rows[0])}, {'row' if self.in_columns else 'column'} {name!r}"
            raise ValueError(f"{place}: the value {self.text([name])[rows[0], 0][:60]!r} {problem}{others}")

    def _filled(self, name: str) -> Array:
        self.refuse(name, self.missing([name])[:, 0], "is missing. Fill it in or remove the row.")
        cells = self.text([name])[:, 0].astype(str)
        failed = np.array([bool(FAILED.fullmatch(cell)) for cell in cells])
        self.refuse(name, failed, "is a spreadsheet's error. Correct its formula.")
        return cells


def read_table(
    path: Path, named: Sequence[str] = (), sheet: str | None = None, samples_in_columns: bool = False
) -> Table:
    """Read delimited text, gzipped or not, or an .xlsx workbook. The `named` columns show the header and the sheet."""
    sheets = read_sheets(path, sheet) or {"": []}
    starts = {name: find_start(lines, named, samples_in_columns) for name, lines in sheets.items()}
    most = max(start.found for start in starts.values())
    sheet, *rivals = (name for name, start in starts.items() if start.found == most)
    if rivals:
        raise ValueError(
            f"{path} has the sheets {listing(map(repr, [sheet, *rivals]))}, and the named columns do not single one "
            "out. Choose it with --sheet, or save it as a file of its own."
        )
    notes = [f"sheets other than {sheet!r}"] if len(sheets) > 1 else []
    lines, records = read_records(path, sheets[sheet], starts[sheet])
    if len(records) > 1:
        notes += [f"what stands above the header on line {lines[0]}"] if lines[0] > 1 else []
        records = squared(path, lines, records)
        if samples_in_columns:
            lines, records = transposed(records)
    if len(records) < 2:
        raise ValueError(f"{path} has no rows of data. It needs a line of column names, then a line for each row.")
    body = np.array(records[1:], dtype=object)
    # A workbook's numbers were written out with points, whatever its text cells hold.
    decimal = "." if sheet else _decimal(body)
    columns = _positions(path, records[0], decimal)
    if ROW_NAMES in named and 0 not in columns.values():
        columns = {ROW_NAMES: 0} | columns
    table = Table(path, columns, body, np.array(lines[1:]), decimal, samples_in_columns, notes)
    if records[0] in records[1:]:
        raise ValueError(f"{path}, {table.place(records.index(records[0], 1) - 1)} is a second header row. Remove it.")
    if summary := SUMMARY.match(records[-1]):
        raise ValueError(
            f"{path}, {table.place(-1)} looks like a summary, {summary[1]!r}. Remove it, or if it is a sample, "
            "put another one last."
        )
    return table


def write_table(path: Path, columns: Sequence[tuple[str, Iterable[object]]]) -> None:
    """Write (name, values) pairs as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names, values = zip(*columns, strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_inert, row) for row in (names, *zip(*values, strict=True)))


def _positions(path: Path, header: str, decimal: str | None) -> dict[str, int]:
    names = plain_names([" ".join(name.split()) for name in header.removeprefix("# ").split(BREAK)], decimal)
    named = [(name, at) for at, name in enumerate(names) if not UNNAMED.fullmatch(name)]
    if repeated := [name for name, count in Counter(name for name, _ in named).items() if count > 1]:
        places = listing(at + 1 for name, at in named if name == repeated[0])
        raise ValueError(f"{path} has more than one column named {repeated[0]!r}: columns {places}. Rename the copies.")
    return dict(named)


def _decimal(records: Array) -> str | None:
    rows = (record.split(BREAK) for record in records[:: len(records) // SAMPLE + 1])
    return decimal_mark(cell for row in rows for cell in row[:: len(row) // SAMPLE + 1])


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value
