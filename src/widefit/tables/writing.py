"""Write tables in which the user's text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

# A spreadsheet takes text that starts like this for a formula. A signed number is harmless.
FORMULA = re.compile(r"(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)\s*[=+\-@]")


def write_table(path: Path, columns: Sequence[tuple[str, Iterable[object]]]) -> None:
    """Write (name, values) pairs as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names, values = zip(*columns, strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_inert, row) for row in (names, *zip(*values, strict=True)))


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value
