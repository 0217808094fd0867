"""Each row's image file, from a pattern whose {fields} are columns."""

import glob
import re
from pathlib import Path

from widefit.core.checks import listing
from widefit.tables.table import Table

FIELD = re.compile(r"\{([^{}]+)\}")
# A pattern with no field names one 4-D file for all rows.
IMAGE_ENDING = re.compile(r"\.(nii|gz|npy|hdr|img|mgh|mgz)\Z", re.IGNORECASE)


def is_pattern(image: str) -> bool:
    """Whether the value of --image is a pattern and not a column's name."""
    return bool(FIELD.search(image) or IMAGE_ENDING.search(image))


def fields(pattern: str | None) -> list[str]:
    """The columns that a pattern names."""
    return FIELD.findall(pattern or "")


def matched_paths(table: Table, pattern: str) -> list[Path]:
    """The one file that the pattern matches for each row. Only the pattern's own *, ? and [] are wildcards."""
    cells = {name: table.labels(table.find(name)) for name in fields(pattern)}
    folder, pieces = table.path.parent, FIELD.split(_slashed(pattern))
    paths, unmatched, ambiguous = [], [], []
    for row, line in enumerate(table.lines):
        filled = (glob.escape(_slashed(cells[piece][row])) if at % 2 else piece for at, piece in enumerate(pieces))
        wanted = "".join(filled)
        found = sorted(set(glob.glob(wanted, root_dir=folder, recursive=True)))
        paths += [folder / name for name in found]
        if not found:
            unmatched.append(f"line {line} ({wanted})")
        elif len(found) > 1:
            ambiguous.append(f"line {line} ({listing(found, 3)})")
    faults = [
        f"--image matches {count} for {table.path}, {', '.join(rows)}. {remedy}"
        for count, rows, remedy in (
            ("no file", unmatched, "Paths start at the table's folder. Correct the pattern or remove those rows."),
            ("several files", ambiguous, "Narrow the pattern to one."),
        )
        if rows
    ]
    if faults:
        raise ValueError(" ".join(faults))
    return paths


def _slashed(path: str) -> str:
    """Every system takes forward slashes, so a table written on Windows works anywhere."""
    return path.replace("\\", "/")
