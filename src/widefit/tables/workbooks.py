"""From an .xlsx workbook to rows of cells, and from those to text."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from widefit.core.types import Array
from widefit.tables.records import MAX_TITLES, spelling
from widefit.tables.sources import check_cells, check_size, fits

# A workbook's cells are all held as objects, so it gets less room than text: about 20 million cells.
MAX_WORKBOOK_BYTES = 10**9
ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
UNCALCULATED = "#UNCALCULATED!"
CELL_COLUMN = re.compile(rb"""r(?<=\sr)=["']([A-Z]+)\d""")
ROW_NUMBER = re.compile(rb"""r(?<=\sr)=["'][A-Z]*(\d+)["']""")
# A sheet with no such cell has under 10,000 rows and 18,279 columns, and so fits.
FAR_CELL = re.compile(rb"""r=["'](?:[A-Z]{4}|[A-Z]*+\d{5})""")
EMPTY_CELL, EMPTY_ROW = (re.compile(rb"<%s\b[^<>]*(?:/>|></%s>)" % (tag, tag)) for tag in (b"c", b"row"))
FORMULA = re.compile(rb"<c\b([^<>]*)><f\b[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>([^<]*)</v>)?</c>")
CELL_TYPE = re.compile(rb' t="\w+"')


def is_workbook(path: Path) -> bool:
    """Whether the file starts as an .xlsx workbook does."""
    with path.open("rb") as file:
        start = file.read(len(ZIP))
    if start == OLD_EXCEL:
        raise ValueError(f"{path} is an old or password-protected workbook. Save it as plain .xlsx or as CSV.")
    return start == ZIP


def read_sheets(path: Path, sheet: str | None) -> dict[str, list[list]]:
    """The rows of each sheet that holds anything, or only of `sheet`."""
    try:
        with CalamineWorkbook.from_filelike(_checked(path)) as book:
            names = [name for name in book.sheet_names if sheet is None or name.casefold() == sheet.casefold()]
            if not names:
                raise ValueError(f"{path} has no sheet {sheet!r}. Its sheets are {', '.join(book.sheet_names)}.")
            sheets = {name: _rows(book.get_sheet_by_name(name, load_merged_cells=True)) for name in names}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, CalamineError) as error:
        raise ValueError(f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as CSV.") from error
    return {name: rows for name, rows in sheets.items() if rows}


class Split(NamedTuple):
    """A sheet whose last columns hold only numbers below the header. Those are kept out of its `text`."""

    text: str
    header: int
    "Where the header starts in `text`."
    names: list[str]
    numbers: Array


def split_off_numbers(rows: list[list], named: Sequence[str]) -> Split | None:
    """Spare a sheet's numbers their way through text, if a full row with all the `named` columns shows the header."""
    wanted = set(map(spelling, named))
    headers = (at for at, row in enumerate(rows[:MAX_TITLES]) if wanted <= {spelling(_cell(cell)) for cell in row})
    if not wanted or (at := next(headers, None)) is None or "" in rows[at][1:]:
        return None
    header, body = rows[at], rows[at + 1 :]
    others = [place for place, column in enumerate(zip(*body, strict=True)) if set(map(type, column)) != {float}]
    # One column of numbers stays, so that no row seems empty or a remark.
    cut = max(others, default=-1) + 2
    if not body or cut >= len(header) or any(row[:cut] == header[:cut] for row in body):
        return None
    numbers = np.array([row[cut:] for row in body])
    left = [row[:cut] for row in rows]
    return Split(text_of(left), len(text_of(left[:at])), list(map(_cell, header[cut:])), numbers)


def text_of(rows: list[list]) -> str:
    """A line for each row, with tabs between its cells."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _checked(path: Path) -> io.BytesIO:
    """The workbook, with a mark in each formula that was never calculated, which calamine would read as blank.

    A sheet is loaded as a full rectangle, so one far cell in a tiny file could ask for any amount of memory.
    """
    with zipfile.ZipFile(path) as archive:
        if not (books := [name for name in archive.namelist() if name.endswith("workbook.xml")]):
            raise ValueError(f"{path} is an archive, but not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV.")
        check_size(path, sum(member.file_size for member in archive.infolist()), MAX_WORKBOOK_BYTES)
        # Programs that cannot calculate ask Excel to, and some write 0 meanwhile.
        blanks = (None, b"", b"0") if b'fullCalcOnLoad="1"' in archive.read(books[0]) else (None, b"")
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as checked:
            for name in dict.fromkeys(archive.namelist()):
                content = archive.read(name)
                if "worksheets/" in name:
                    # Cells that have only a style are not loaded, and matter only in a sheet that seems too large.
                    if FAR_CELL.search(content) and not fits(*_extent(content)):
                        content = EMPTY_ROW.sub(b"", EMPTY_CELL.sub(b"", content))
                        check_cells(path, *_extent(content))
                    content = FORMULA.sub(lambda cell: _marked(cell, blanks), content) if b"<f" in content else content
                checked.writestr(name, content)
    copy.seek(0)
    return copy


def _extent(sheet: bytes) -> tuple[int, int]:
    rows = max(map(int, set(ROW_NUMBER.findall(sheet))), default=0)
    return rows, max(map(_column_number, set(CELL_COLUMN.findall(sheet))), default=0)


def _marked(cell: re.Match[bytes], blanks: tuple[bytes | None, ...]) -> bytes:
    is_empty_text = b't="str"' in cell[1] and not cell[2]
    if is_empty_text or cell[2] not in blanks:
        return cell[0]
    return b'<c%s t="str"><v>%s</v></c>' % (CELL_TYPE.sub(b"", cell[1]), UNCALCULATED.encode())


def _rows(sheet: CalamineSheet) -> list[list]:
    """A merged cell's value stands in each of its rows. Text is not repeated sideways, where it is a title."""
    rows: list[list] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if top < len(rows) and left < len(rows[top]):
            value = rows[top][left]
            last = left if isinstance(value, str) else min(right, len(rows[top]) - 1)
            for row in rows[top : bottom + 1]:
                row[left : last + 1] = [value] * (last + 1 - left)
    return rows


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _cell(value: object) -> str:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value.isoformat() if isinstance(value, date) else " ".join(str(value).splitlines())
