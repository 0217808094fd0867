"""From a text file to its text, within limits that are checked before the memory is taken."""

import gzip
import io
import math
import re
import zlib
from pathlib import Path
from typing import IO

import charset_normalizer
import numpy as np

# A million rows of 100 numbers, written to 17 digits, take half of each of the first two.
MAX_BYTES = 4 * 10**9
MAX_CELLS = 2 * 10**8
# A row's id or label is held as a string, which takes as much memory as ten numbers do.
MAX_ROWS = 2 * 10**7
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Western words have few accented letters. Cyrillic, Greek and Chinese ones, read as Windows-1252, have nothing else.
GARBLED = re.compile(r"[^\x00-\x7f\s]{4,}|(?<![A-Za-z])[^\x00-\x7f\s]{2,}(?![A-Za-z])")
# Bytes that are searched at one time, which then stay in the cache.
CHUNK = 2**18
GZIP = b"\x1f\x8b"


def read_text(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    """The text of a file, gzipped or not, with plain newlines, and a note if its encoding had to be assumed."""
    with path.open("rb") as file:
        content = _unzipped(path, file) if file.peek(len(GZIP)).startswith(GZIP) else _within_limits(path, file)
    text, notes = (_decoded_as(path, content, encoding), []) if encoding else _decoded(path, content)
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True), notes


def fits(rows: int, columns: int) -> bool:
    """Whether a table of this size is within the limits."""
    return rows * columns <= MAX_CELLS and rows <= MAX_ROWS


def check_cells(path: Path, rows: int, columns: int) -> None:
    """Refuse a table with too many rows or cells."""
    if not fits(rows, columns):
        raise ValueError(
            f"{path} spans {rows:,} rows and {columns:,} columns, over the limit of {MAX_CELLS:,} cells in "
            f"{MAX_ROWS:,} rows. Remove stray cells, or rows and columns that are not needed."
        )


def check_size(path: Path, size: int, limit: int) -> None:
    """Refuse more bytes than the limit."""
    if size > limit:
        raise ValueError(f"{path} holds more than the limit of {limit:,} bytes, uncompressed. Give a smaller table.")


def _unzipped(path: Path, file: IO[bytes]) -> bytes:
    try:
        with gzip.open(file) as stream:
            return _within_limits(path, stream)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}). Copy or compress it again.") from error


def _within_limits(path: Path, stream: IO[bytes] | gzip.GzipFile) -> bytes:
    """The stream's bytes. A long one is first counted, piece by piece, since a small gzip file can hold any amount."""
    if len(content := stream.read(min(MAX_ROWS, MAX_CELLS, MAX_BYTES))) < min(MAX_ROWS, MAX_CELLS, MAX_BYTES):
        return content
    counts = np.zeros(7, int)
    stream.seek(0)
    while content := stream.read(CHUNK):
        check_size(path, stream.tell(), MAX_BYTES)
        chunk = np.frombuffer(content, np.uint8)
        spaces = chunk == ord(" ")
        counts += [np.count_nonzero(marks) for marks in (*(chunk == m for m in b"\n\r\t;|,"), spaces[1:] > spaces[:-1])]
        rows = max(1, *counts[:2])
        check_cells(path, rows, counts[2:].max() // rows + 1)
    stream.seek(0)
    return stream.read()


def _decoded_as(path: Path, content: bytes, encoding: str) -> str:
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"{path} cannot be read with --encoding {encoding}: {error}. Name another.") from error


def _decoded(path: Path, content: bytes) -> tuple[str, list[str]]:
    # The library's scores suit prose. On short tables they refuse units such as °C, or rank Windows-1252 above UTF-8.
    matches = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf)
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    remedy = "Name its encoding, as in --encoding cp1251 or --encoding gbk, or save it as CSV in UTF-8."
    if match is None or "\0" in (text := str(match)):
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {remedy}")
    if match.encoding != "cp1252":
        return text, []
    if word := next((word for word in GARBLED.finditer(text) if any(map(str.isalpha, word[0]))), None):
        line = text.count("\n", 0, word.start()) + 1
        raise ValueError(f"{path} is not in UTF-8, and as Windows-1252 line {line} reads {word[0][:20]!r}. {remedy}")
    return text, ["the text is not in UTF-8, and is read as Windows-1252; --encoding names another"]
