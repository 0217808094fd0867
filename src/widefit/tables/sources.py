"""From a file to lines of text, within limits that are checked before the memory is taken."""

import csv
import gzip
import io
import math
import re
import zipfile
import zlib
from datetime import date
from pathlib import Path
from typing import IO

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook, CellError

# A million rows of 100 numbers, written to 17 digits, take half of each of the first two.
MAX_BYTES = 4 * 10**9
MAX_CELLS = 2 * 10**8
# A workbook's cells are all held as objects, so it gets less room: about 20 million cells.
MAX_WORKBOOK_BYTES = 10**9
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
CHUNK = 2**22
GZIP, ZIP, OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
CELL_COLUMN = re.compile(rb"""\br=["']([A-Z]+)\d""")
ROW_NUMBER = re.compile(rb"""\br=["'][A-Z]*(\d+)["']""")


def read_sheets(path: Path, sheet: str | None) -> dict[str, list[str]]:
    """The lines of a text file, under the name "", or of each sheet that holds anything, or only of `sheet`."""
    with path.open("rb") as file:
        start = file.peek(len(ZIP))
        if start.startswith(ZIP):
            return _workbook(path, sheet)
        if start.startswith(OLD_EXCEL):
            raise ValueError(f"{path} is an old or password-protected workbook. Save it as plain .xlsx or as CSV.")
        if sheet is not None:
            raise ValueError(f"{path} is not an .xlsx workbook, so it has no sheet {sheet!r}. Leave out --sheet.")
        _check_size(path, path.stat().st_size, MAX_BYTES)
        text = _decoded(path, _unzipped(path, file) if start.startswith(GZIP) else file.read())
    # str.splitlines would also break at characters that a cell may hold.
    return {"": (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n")}


def check_cells(path: Path, rows: int, columns: int) -> None:
    """Refuse a table with too many cells."""
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"{path} spans {rows:,} rows and {columns:,} columns, over the limit of {MAX_CELLS:,} cells. "
            "Remove stray cells, or rows and columns that are not needed."
        )


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{path} holds more than the limit of {limit:,} bytes, uncompressed. Give a smaller table.")


def _decoded(path: Path, content: bytes) -> str:
    # The library's scores suit prose. On short tables they refuse units such as °C, or rank Windows-1252 above UTF-8.
    matches = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf)
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in (text := str(match)):
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8, or as .xlsx.")
    return text


def _unzipped(path: Path, file: IO[bytes]) -> bytes:
    try:
        with gzip.open(file) as stream:
            # The size that a gzip file states wraps round at 4 GiB, so it is counted.
            while stream.read(CHUNK):
                _check_size(path, stream.tell(), MAX_BYTES)
            stream.seek(0)
            return stream.read()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}). Copy or compress it again.") from error


def _workbook(path: Path, sheet: str | None) -> dict[str, list[str]]:
    try:
        _check_workbook(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            names = [name for name in book.sheet_names if sheet is None or name.casefold() == sheet.casefold()]
            if not names:
                raise ValueError(f"{path} has no sheet {sheet!r}. Its sheets are {', '.join(book.sheet_names)}.")
            loaded = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
            sheets = {name: own.to_python(skip_empty_area=False, preserve_errors=True) for name, own in loaded.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, CalamineError) as error:
        raise ValueError(f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as CSV.") from error
    return {name: [_line(row) for row in rows] for name, rows in sheets.items() if rows}


def _check_workbook(path: Path) -> None:
    """A sheet is loaded as a full rectangle, so one far cell in a tiny file can ask for any amount of memory."""
    with zipfile.ZipFile(path) as archive:
        if not any(name.endswith("workbook.xml") for name in archive.namelist()):
            raise ValueError(f"{path} is an archive, but not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV.")
        _check_size(path, sum(member.file_size for member in archive.infolist()), MAX_WORKBOOK_BYTES)
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            rows, columns, chunk = 0, 0, b""
            with archive.open(name) as stream:
                while more := stream.read(CHUNK):
                    chunk = chunk[-32:] + more
                    rows = max([rows, *map(int, set(ROW_NUMBER.findall(chunk)))])
                    columns = max([columns, *map(_column_number, set(CELL_COLUMN.findall(chunk)))])
            check_cells(path, rows, columns)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _line(row: list) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter="\t", lineterminator="").writerow(map(_cell, row))
    return line.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value.isoformat() if isinstance(value, date) else " ".join(str(value).splitlines())
