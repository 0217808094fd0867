"""From a file of any format to a Table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.tables import exports
from widefit.tables.dialect import Dialect
from widefit.tables.formats import Frame, reader_for
from widefit.tables.numbers import MIXED, decimal_mark, parse_records, plain_names
from widefit.tables.records import BREAK, Records, Start, find_start, read_records, squared, transposed
from widefit.tables.sources import read_text
from widefit.tables.table import Table
from widefit.tables.workbooks import is_workbook, read_sheets, split_off_numbers, text_of

# A column with no name, or with the name that pandas gives to one: row labels as a rule.
UNNAMED = re.compile(r"(Unnamed: \d+)?")
# By this name, as in R, an option can ask for a first column that has none.
ROW_NAMES = "row.names"
# The column of ids for a folder of spectra, if the user names none.
FILE = "file"
MERGES = {
    "mean": pd.DataFrame.mean,
    "sum": lambda part, axis: part.sum(axis=axis, min_count=1),
    "max": pd.DataFrame.max,
}


def read_table(
    path: Path,
    named: Sequence[str] = (),
    dialect: Dialect | None = None,
    id: str | None = None,
    apart: Sequence[Path] = (),
) -> Table:
    """Read a file, or a folder of spectra without the files `apart`. The `named` columns show the header and the sheet.

    Where the samples' names stand in no named column, as in a turned table or a folder, they become the column `id`.
    """
    dialect = dialect or Dialect()
    reader = reader_for(path, apart, dialect.allows_faults)
    if dialect.sheet is not None and (reader or not is_workbook(path)):
        raise ValueError(f"{path} is not an .xlsx workbook, so it has no sheet {dialect.sheet!r}. Leave out --sheet.")
    if reader:
        table, names = _from_frame(path, reader(path), dialect)
    else:
        table, names = (_from_workbook if is_workbook(path) else _from_text)(path, named, dialect)
    table = _with_columns(_with_codes(table, dialect.missing), names, dialect.merge)
    # A turned table's corner cell is as a rule blank, or names the axis.
    has_own_ids = table.unit in ("column", "spectrum") or (
        table.unit == "row" and 0 in table.unnamed and not _counts(table)
    )
    name = id if has_own_ids and id else ROW_NAMES if ROW_NAMES in named and 0 in table.unnamed else None
    if name and table.spelled(name) not in table.columns:
        columns = {name: 0} | {other: at for other, at in table.columns.items() if at > 0}
        return replace(table, columns=columns, unnamed=[at for at in table.unnamed if at > 0])
    return table


def _counts(table: Table) -> bool:
    """Whether the first column is the row numbers that a data frame has in place of names."""
    return any(np.array_equal(table.values[:, 0], first + np.arange(len(table))) for first in (0, 1))


def _from_text(path: Path, named: Sequence[str], dialect: Dialect) -> tuple[Table, dict[int, str]]:
    text, notes = read_text(path, dialect.encoding)
    facts: dict[str, Any] = {"notes": notes}
    if matrix := exports.series_matrix(text):
        text, facts["annotations"], dialect = matrix[0], frozenset(matrix[1]), replace(dialect, in_columns=True)
    text = exports.spaces_as_tabs(text)
    table, names, decimal = _from_lines(path, text, find_start(text, named, dialect.in_columns), dialect, True)
    return replace(table, **facts), dict(enumerate(plain_names(names, decimal)))


def _from_workbook(path: Path, named: Sequence[str], dialect: Dialect) -> tuple[Table, dict[int, str]]:
    sheets = read_sheets(path, dialect.sheet) or {"": []}
    first, *others = sheets.values()
    if not others and not dialect.in_columns and (split := split_off_numbers(first, named)):
        table, names, _ = _from_lines(path, split.text, Start(split.header, "\t", len(named)), dialect, False)
        table, names = replace(table, values=np.hstack([table.values, split.numbers])), names + split.names
    else:
        texts = {name: text_of(rows) for name, rows in sheets.items()}
        sheet, start = _sheet(path, texts, named, dialect.in_columns)
        table, names, _ = _from_lines(path, texts[sheet], start, dialect, False)
        table = replace(table, skipped=[f"sheets other than {sheet!r}"] * bool(others) + table.skipped)
    return table, dict(enumerate(plain_names(names, ".")))


def _from_lines(
    path: Path, text: str, start: Start, dialect: Dialect, is_text: bool
) -> tuple[Table, list[str], str | None]:
    """The table, the cells of its header, and its decimal mark."""
    facts: dict[str, Any] = {"unit": "column" if dialect.in_columns else "line"}
    (lines, records), skipped = read_records(path, text, start), []
    count, labels, roles = exports.type_rows(records)
    if len(records) > 1:
        skipped += [f"what stands above the header on line {lines[0]}"] if lines[0] > 1 else []
        skipped += [f"the columns' types on line {listing(lines[1 : 1 + count])}"] if count else []
        kept = np.r_[0, 1 + count : len(records)]
        lines, records = lines[kept], records[kept]
    if len(records) > 1:
        records, ragged = squared(lines, records)
        facts["faults"] = {line: f"the row {fault}" for line, fault in ragged.items()}
        if ragged and (facts["unit"] == "column" or not dialect.allows_faults):
            line, fault = next(iter(ragged.items()))
            raise ValueError(
                f"{path}, line {line} {fault}. "
                "Give every row a cell for each column, and put quotes round a cell that holds the separator."
            )
        if facts["unit"] == "column":
            lines, records = _without_index(*transposed(records))
    if len(records) < 2:
        raise ValueError(f"{path} has no rows of data. It needs a line of column names, then a line for each row.")
    if repeats := records.repeats():
        raise ValueError(f"{path}, {facts['unit']} {lines[repeats[0]]} is a second header row. Remove it.")
    (header,), body = records[:1], records[1:]
    # A workbook's numbers were written out with points, whatever its text cells hold.
    decimal = decimal_mark(body, start.separator != ",") if is_text else "."
    # The stated mark settles a doubt. It may be meant for the command's other table, if this one shows its own.
    is_stated = bool(is_text and dialect.decimal and decimal in (None, MIXED, dialect.decimal))
    values = parse_records(body, decimal := dialect.decimal if is_stated else decimal, is_stated)
    names = header.removeprefix("# ").split(BREAK)
    if count:
        plain = dict(enumerate(plain_names(names, decimal)))
        facts["categorical"] = frozenset(plain[at] for at in labels if at in plain)
        facts["annotations"] = frozenset(plain[at] for at in roles if at in plain)
    return Table(path, {}, values, body, len(names), lines[1:], skipped=skipped, **facts), names, decimal


def _sheet(path: Path, sheets: dict[str, str], named: Sequence[str], in_columns: bool) -> tuple[str, Start]:
    starts = {name: find_start(text, named, in_columns) for name, text in sheets.items()}
    most = max(start.found for start in starts.values())
    sheet, *others = (name for name, start in starts.items() if start.found == most)
    if others:
        raise ValueError(
            f"{path} has the sheets {listing(map(repr, [sheet, *others]))}, and the named columns do not single one "
            "out. Choose it with --sheet, or save it as a file of its own."
        )
    return sheet, starts[sheet]


def _without_index(numbers: Array, records: Records) -> tuple[Array, Records]:
    """A turned table without a first column that only counts its lines, before the one that names the variables."""
    if len(records) < 3:
        return numbers, records
    counts, names = (record.split(BREAK)[1:] for record in records[:2])
    if not any(counts == [str(first + at) for at in range(len(counts))] for first in (0, 1)):
        return numbers, records
    own, sample = parse_records(records[1:3], None, False)[:, 1:]
    steps = np.sign(np.diff(own[np.isfinite(own)]))
    # Masses or gene ids need not be in order, but no sample is all whole numbers beside one that is not.
    is_ids = (own == own.round()).all() and (sample != sample.round()).mean() > 0.5 and own.any()
    are_names = len(set(names)) == len(names) and (abs(steps.sum()) == len(steps) or is_ids)
    return (numbers[1:], records[1:]) if are_names or not np.isfinite(own).any() else (numbers, records)


def _from_frame(path: Path, frame: Frame, dialect: Dialect) -> tuple[Table, dict[int, str]]:
    """The frame's index is the first column, which has no name unless the index does."""
    data = frame.data
    if dialect.in_columns and not frame.files:
        has_names = not isinstance(data.index, pd.RangeIndex)
        data = (data if has_names else data.set_index(data.columns[0])).select_dtypes("number").T
    if data.empty:
        raise ValueError(f"{path} has no rows of data.")
    is_number = _number_columns(data)
    numbers = data.loc[:, is_number].to_numpy(float, na_value=np.nan)
    texts = [data.index.to_series(), *(data.iloc[:, at] for at in np.flatnonzero(~is_number))]
    cells = (["" if gap else " ".join(str(cell).split()) for cell, gap in zip(t, t.isna(), strict=True)] for t in texts)
    records = Records.of(map(BREAK.join, zip(*cells, strict=True)))
    values = np.hstack([parse_records(records, ".", False), numbers])
    places = np.where(is_number, len(texts) - 1 + is_number.cumsum(), (~is_number).cumsum())
    names = {0: str(data.index.name or "")} | dict(zip(places.tolist(), map(str, data.columns), strict=True))
    names[0] = "" if names[0] in list(names.values())[1:] else names[0]
    labels = [str(name) for name, kind in data.dtypes.items() if isinstance(kind, pd.CategoricalDtype)]
    facts: dict[str, Any] = {"annotations": frozenset(frame.annotations), "categorical": frozenset(labels)}
    facts |= {"unit": "spectrum" if frame.files else "row", "files": frame.files, "skipped": frame.skipped}
    facts |= {"notes": frame.notes, "faults": frame.faults}
    return Table(path, {}, values, records, len(texts), np.arange(1, len(data) + 1), **facts), names


def _number_columns(data: pd.DataFrame) -> Array:
    """Which columns hold numbers. Beyond 2**53 a whole number is an id, which a float would round."""
    kinds = np.array([dtype.kind for dtype in data.dtypes])
    is_number, is_whole = kinds == "f", np.isin(kinds, ["i", "u"])
    is_number[is_whole] = ~(data.loc[:, is_whole].to_numpy(float, na_value=0) > 2**53).any(axis=0)
    return np.asarray(is_number)


def _with_codes(table: Table, codes: tuple[str, ...]) -> Table:
    if not codes:
        return table
    words = tuple(code.strip().lower() for code in codes)
    numbers = parse_records(Records.of([BREAK.join(" ".join(code.split()) for code in codes)]), None, False)
    is_code = np.isin(table.values, numbers[np.isfinite(numbers)])
    places = np.flatnonzero(np.isinf(table.values[:, : table.width]).any(axis=0))
    for at, cells in zip(places, table.records.cells(places).T, strict=True):
        is_code[:, at] |= [cell.lower() in words for cell in cells]
    return replace(table, values=np.where(is_code, np.nan, table.values), codes=words)


def _with_columns(table: Table, names: dict[int, str], merge: str | None) -> Table:
    """The table with these names for its positions. Columns with one name are merged, or refused."""
    unnamed, columns, repeated = [], dict[str, int](), dict[str, list[int]]()
    for at, name in names.items():
        if UNNAMED.fullmatch(name):
            unnamed.append(at)
        elif (first := columns.setdefault(name, at)) != at:
            repeated.setdefault(name, [first]).append(at)
    if not repeated:
        return replace(table, columns=columns, unnamed=unnamed)
    if not merge:
        (name, own), kind = next(iter(repeated.items())), "row" if table.unit == "column" else "column"
        raise ValueError(
            f"{table.path} has more than one {kind} named {name!r}: {kind}s {listing(at + 1 for at in own)}. "
            "Rename the copies, or add --merge-repeated with mean, sum or max."
        )
    copies = replace(table, columns={f"{name} ({at + 1})": at for name, own in repeated.items() for at in own})
    text = np.isinf(copies.cells(list(copies.columns)))
    copies.refuse_numbers(list(copies.columns), text, "Only numbers can be merged.", "")
    merged = [MERGES[merge](pd.DataFrame(table.values[:, own]), axis=1) for own in repeated.values()]
    columns |= {name: at for at, name in enumerate(repeated, start=table.values.shape[1])}
    notes = [*table.notes, f"{len(copies.columns)} columns with {len(repeated)} names are merged by their {merge}"]
    return replace(
        table, columns=columns, unnamed=unnamed, values=np.column_stack([table.values, *merged]), notes=notes
    )
