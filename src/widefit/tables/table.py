"""A table's cells, as text and as numbers. An id such as 007 stays as it was written."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import numpy as np

from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.tables.numbers import MISSING, is_ambiguous
from widefit.tables.records import Records, spelling
from widefit.tables.times import coded_times, date_readings
from widefit.tables.workbooks import UNCALCULATED

# What a spreadsheet shows for a formula that failed, such as #DIV/0! or #NAME?. It is neither a gap nor a label.
FAILED = re.compile(r"#[A-Z][A-Z/0]*[!?]")
NO_FORMULA = "is a formula with no stored result. Open the workbook in a spreadsheet and save it."


class CellError(ValueError):
    """A fault of single cells. `reasons` has one for each row that holds such a cell, by the row's number."""

    def __init__(self, message: str, reasons: dict[int, str]) -> None:
        super().__init__(message)
        self.reasons = reasons


def likewise(others: Sequence[str]) -> str:
    """The end of a message about one row, for the `others` that have the same fault."""
    return f" The same holds for {listing(others)}." if others else ""


@dataclass(frozen=True)
class Table:
    """The position of each named column, and the cells of each row."""

    path: Path
    columns: dict[str, int]
    values: Array
    "Each cell as a number (rows, positions): NaN if it is missing, and infinity if it is anything else."
    records: Records
    "The text of the first `width` positions. The others are numbers only."
    width: int
    lines: Array
    "Where the file holds each row (rows,), counted in `unit`."
    unit: str = "line"
    unnamed: list[int] = field(default_factory=list)
    "The positions of the columns that have no name, and so cannot be used."
    annotations: frozenset[str] = frozenset()
    "Columns that the file itself sets apart from the measurements."
    categorical: frozenset[str] = frozenset()
    "Columns of labels, in which a number or NA is a label too."
    codes: tuple[str, ...] = ()
    "What the user has named as missing."
    files: list[Path] = field(default_factory=list)
    "What was read, if `path` is a folder."
    reference: Table | None = None
    "The same rows of a second table, whose columns were joined to these."
    faults: dict[int, str] = field(default_factory=dict)
    "By line, why a row cannot be used: its cells may stand in the wrong columns, or its file is damaged."
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Array) -> Table:
        """The same table with only these rows."""
        if rows.dtype == bool and rows.all():
            return self
        reference = None if self.reference is None else self.reference.take(rows)
        values, records, lines = self.values[rows], self.records[rows], self.lines[rows]
        return replace(self, values=values, records=records, lines=lines, reference=reference)

    def place(self, row: int) -> str:
        """Where the file holds this row."""
        return f"{self.unit} {self.lines[row]}"

    def with_labels(self, names: Iterable[str]) -> Table:
        """The same table with these columns as `categorical` too."""
        return replace(self, categorical=self.categorical | set(map(self.spelled, names)))

    def spelled(self, name: str) -> str:
        """The table's own spelling of a name, or the name itself if no one column answers to it."""
        if name in self.columns:
            return name
        matches = self._by_spelling.get(spelling(name), [])
        return matches[0] if len(matches) == 1 else name

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name, which may differ in spaces and letter case."""
        self.require([found := self.spelled(name)])
        return found

    def require(self, names: Iterable[str]) -> None:
        """Refuse names that are not columns."""
        if absent := [name for name in names if name not in self.columns]:
            raise self.lacking(absent)

    def lacking(self, absent: Sequence[str]) -> ValueError:
        """The error for names that are not columns."""
        spellings = {name.casefold(): name for name in self.columns}
        close = get_close_matches(absent[0].casefold(), spellings, n=1) if len(absent) == 1 else []
        columns = listing(name[:40] for name in self.columns)
        hint = f"Did you mean {spellings[close[0]]!r}?" if close else f"Its columns are {columns}."
        if len(self.columns) == 1:
            hint += " Put commas, semicolons or tabs between columns."
        return ValueError(f"{self.path} has no column {listing(map(repr, absent))}. {hint}")

    def text(self, names: Sequence[str]) -> Array:
        """These columns as written, without spaces round the cells, (rows, len(names))."""
        self.require(names)
        places = np.array([self.columns[name] for name in names], int)
        cells, written = np.empty((len(self), len(names)), object), places < self.width
        cells[:, written] = self.records.cells(places[written])
        for at in np.flatnonzero(~written):
            numbers = self.values[:, places[at]].tolist()
            cells[:, at] = [repr(number).removesuffix(".0").replace("nan", "") for number in numbers]
        return cells

    def floats(self, names: Sequence[str]) -> Array:
        """These columns as numbers, (rows, len(names)), with NaN for every cell that is not a finite number."""
        values = self.cells(names)
        values[np.isinf(values)] = np.nan
        return values

    def cells(self, names: Sequence[str]) -> Array:
        """These columns of `values`."""
        self.require(names)
        return self.values.take([self.columns[name] for name in names], axis=1)

    def missing(self, names: Sequence[str]) -> Array:
        """Which cells of these columns hold no value, (rows, len(names))."""
        missing, labels = np.isnan(self.cells(names)), MISSING.difference(["", *self.codes])
        for at, name in enumerate(names):
            if name in self.categorical:
                missing[:, at] &= np.array([cell.lower() not in labels for cell in self.text([name])[:, 0]], bool)
        return missing

    def labels(self, name: str) -> Array:
        """One column as text, (rows,), with a value in every row. Aa beside AA may be a slip or not, so is refused."""
        # An accent may be a character of its own, as macOS writes it.
        labels = np.array([unicodedata.normalize("NFC", label) for label in self._filled(name).tolist()])
        seen: dict[str, str] = {}
        for label in dict.fromkeys(labels.tolist()):
            if (other := seen.setdefault(spelling(label), label)) != label:
                problem = f"differs from {other!r} only in case or spacing. Write them alike, or rename one."
                self.refuse(name, labels == label, problem)
        return labels

    def numbers(self, names: Sequence[str], remedy: str = "Correct it.", gaps: str = "Fill it in.") -> Array:
        """These columns as finite numbers, (rows, len(names)). `remedy` is for text, and `gaps` for a missing value."""
        values = self.cells(names)
        self.refuse_numbers(names, ~np.isfinite(values), remedy, gaps)
        return values

    def refuse_numbers(self, names: Sequence[str], bad: Array, remedy: str, gaps: str) -> None:
        """Raise an error that says why the `bad` cells (rows, len(names)) are no numbers, if there are any."""
        if not bad.any():
            return
        at = int(bad.any(axis=0).argmax())
        name, rows, problem = names[at], bad[:, at], f"is missing. {gaps}"
        if (text := rows & ~self.missing([name])[:, 0]).any():
            rows, cell = text, self.text([name])[text.argmax(), 0]
            if text[0] and text.sum() == 1 and len(self) > 1:
                remedy = f"If this is a second header row, such as units, add --exclude line:{self.lines[0]}. {remedy}"
            problem = NO_FORMULA if cell == UNCALCULATED else f"is not a plain number such as -1234.5. {remedy}"
            if is_ambiguous(cell):
                problem = "may have a decimal mark or a thousands separator. Say which with --decimal , or --decimal ."
        elif self.files and self.columns[name] >= self.width:
            id = self.records[rows].cells([self.width - 1])[0, 0]
            problem = f"is missing, since its axis does not cover the others'. Leave it out with --exclude {id}."
        reasons = {}
        for row in np.flatnonzero(bad.any(axis=1)).tolist():
            own = names[bad[row].argmax()]
            reasons[row] = f"column {own!r}: {self.take(np.array([row])).text([own])[0, 0][:60]!r} is no clear number"
        raise CellError(self._message(name, rows, problem), reasons)

    def classes(self, name: str) -> Array:
        """One column of class labels, (rows,): integers if all are whole numbers, so that 1.0 is 1, and else text."""
        labels, values = self.labels(name), self.floats([name])[:, 0]
        is_whole = (values == values.round()) & (np.abs(values) < 2**53)
        return values.astype(int) if is_whole.all() else labels

    def dates(self, name: str) -> Array | None:
        """One column as days since 1970, (rows,), or None if not all of it is dates."""
        labels, rows = np.unique(self._filled(name), return_inverse=True)
        if not (readings := date_readings(labels)):
            return None
        problem = "could have its day or its month first, or its year. Write dates as 2024-03-01."
        self.refuse(name, np.ptp(readings, axis=0)[rows] > 0, problem)
        return np.asarray(readings[0][rows])

    def times(self, name: str, ordered: bool) -> Array | None:
        """One column of times, (rows,): numbers as they are, dates in days, durations in months, or visit counts.

        Labels that have no order give None, unless the caller needs them `ordered`.
        """
        if (days := self.dates(name)) is not None:
            return days
        if not np.isnan(numbers := self.floats([name])[:, 0]).any():
            return numbers
        labels, rows = np.unique(self._filled(name), return_inverse=True)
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
        if bad.any():
            cells, fault = self.text([name])[:, 0], problem.partition(". ")[0]
            reasons = {row: f"column {name!r}: {cells[row][:60]!r} {fault}" for row in np.flatnonzero(bad).tolist()}
            raise CellError(self._message(name, bad, problem), reasons)

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(spelling(name), []).append(name)
        return names

    def _message(self, name: str, bad: Array, problem: str) -> str:
        if self.reference is not None and name in self.reference.columns:
            return self.reference._message(name, bad, problem)
        first, *rest = np.flatnonzero(bad).tolist()
        others = likewise(list(map(self.place, rest)))
        place = f"{self.path}, {self.place(first)}, {'row' if self.unit == 'column' else 'column'} {name!r}"
        return f"{place}: the value {self.text([name])[first, 0][:60]!r} {problem}{others}"

    def _filled(self, name: str) -> Array:
        cells, missing = self.text([name])[:, 0].astype(str), self.missing([name])[:, 0]
        is_word = missing.any() and cells[missing.argmax()]
        remedy = f"If it is a label, add --categorical {name}. Else fill" if is_word else "Fill"
        self.refuse(name, missing, f"is missing. {remedy} it in, or leave out the row with --exclude.")
        self.refuse(name, cells == UNCALCULATED, NO_FORMULA)
        failed = np.array([bool(FAILED.fullmatch(cell)) for cell in cells])
        self.refuse(name, failed, "is a spreadsheet's error. Correct its formula.")
        return cells
