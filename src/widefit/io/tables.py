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

MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null"})
# A column with no name, or with the name that pandas gives to one: row labels as a rule.
UNNAMED = re.compile(r"(Unnamed: \d+)?")
# A spreadsheet takes text that starts like this for a formula. A signed number is harmless.
FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)\s*[=+\-@]")
CLEAN_FORM = "Save it as CSV in UTF-8, with commas between columns and the column names on the first line."


@dataclass(frozen=True)
class Table:
    """The text of a file: `cells` (rows, columns), the position of each named column, and each row's line number."""

    path: Path
    columns: dict[str, int]
    cells: Array
    lines: Array

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: Array) -> "Table":
        """The same table with only these rows."""
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def unnamed(self) -> list[int]:
        """The positions of the columns that have no name, and so cannot be used."""
        return sorted(set(range(self.cells.shape[1])) - set(self.columns.values()))

    def require(self, names: Iterable[str]) -> None:
        """Refuse names that are not columns."""
        if absent := [name for name in names if name not in self.columns]:
            spellings = {name.casefold(): name for name in self.columns}
            close = get_close_matches(absent[0].casefold(), spellings, n=1) if len(absent) == 1 else []
            hint = f"Did you mean {spellings[close[0]]!r}?" if close else f"Its columns are {listing(self.columns)}."
            raise ValueError(f"{self.path} has no column {listing(map(repr, absent))}. {hint}")

    def text(self, names: Sequence[str]) -> Array:
        """These columns as written, (rows, len(names))."""
        self.require(names)
        return self.cells[:, [self.columns[name] for name in names]]

    def missing(self, names: Sequence[str]) -> Array:
        """Which cells of these columns hold no value, (rows, len(names))."""
        return np.vectorize(lambda cell: cell.strip().lower() in MISSING, otypes=[bool])(self.text(names))

    def labels(self, name: str) -> Array:
        """One column as text, (rows,), with a value in every row."""
        self._refuse([name], self.missing([name]), "is missing. Fill it in or remove the row.")
        return np.strings.strip(self.text([name])[:, 0].astype(str))

    def numbers(self, names: Sequence[str], remedy: str = "Correct it.") -> Array:
        """These columns as finite numbers, (rows, len(names))."""
        values = _floats(self.text(names))
        if (bad := ~np.isfinite(values)).any():
            self._refuse(names, bad & ~self.missing(names), f"is not a plain number such as -1234.5. {remedy}")
            self._refuse(names, bad, "is missing. Fill it in or remove the row.")
        return values

    def classes(self, name: str) -> Array:
        """One column of class labels, (rows,): integers if all are whole numbers, so that 1.0 is 1, and else text."""
        labels = self.labels(name)
        values = _floats(labels)
        return values.astype(int) if np.isfinite(values).all() and (values == values.round()).all() else labels

    def paths(self, name: str) -> list[Path]:
        """One column of file paths, which are relative to the table's folder."""
        return [self.path.parent / label for label in self.labels(name)]

    def _refuse(self, names: Sequence[str], bad: Array, problem: str) -> None:
        if bad.any():
            row, column = np.argwhere(bad)[0]
            others = f" {bad.sum()} cells have this fault." if bad.sum() > 1 else ""
            place = f"{self.path}, line {self.lines[row]}, column {names[column]!r}"
            raise ValueError(f"{place}: the value {self.text(names)[row, column]!r} {problem}{others}")


def read_table(path: Path) -> Table:
    """Read a comma-separated UTF-8 file whose first row holds the names. Empty rows are skipped."""
    records = _records(path)
    if len(records) < 2:
        raise ValueError(f"{path} has no rows of data. It needs a line of column names, then a line for each row.")
    (first_line, header), *body = records
    if len(header) == 1 and re.search("[;\t|]", header[0]):
        raise ValueError(f"{path} does not have commas between its column names. {CLEAN_FORM}")
    for line, row in body:
        if len(row) != len(header):
            raise ValueError(
                f"{path}, line {line} has {len(row)} cells, but the header on line {first_line} has {len(header)}. "
                f"Every row needs a cell for each column. {CLEAN_FORM}"
            )
    lines, rows = zip(*body, strict=True)
    return Table(path, _positions(path, header), np.array(rows, dtype=object), np.array(lines))


def write_table(path: Path, columns: Sequence[tuple[str, Iterable[object]]]) -> None:
    """Write (name, values) pairs as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names, values = zip(*columns, strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_inert, row) for row in (names, *zip(*values, strict=True)))


def _records(path: Path) -> list[tuple[int, list[str]]]:
    """The line number and cells of each row that is not empty. pandas would pad a short row without a word."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, strict=True, skipinitialspace=True)
        try:
            return [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text. {CLEAN_FORM}") from error
        except csv.Error as error:
            raise ValueError(f"{path}, line {reader.line_num} is not CSV: {error}. {CLEAN_FORM}") from error


def _positions(path: Path, header: list[str]) -> dict[str, int]:
    named = [(name, at) for at, name in enumerate(map(str.strip, header)) if not UNNAMED.fullmatch(name)]
    if repeated := [name for name, count in Counter(name for name, _ in named).items() if count > 1]:
        raise ValueError(f"{path} has more than one column named {listing(map(repr, repeated))}. Rename the copies.")
    return dict(named)


def _floats(cells: Array) -> Array:
    """NaN where a cell is not a number."""
    try:
        return cells.astype(float)
    except ValueError:
        return np.vectorize(_float, otypes=[float])(cells)


def _float(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value
