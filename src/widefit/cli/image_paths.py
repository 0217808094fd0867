"""Each row's image files, from columns of paths or from patterns whose {fields} are columns."""

import glob
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.images.formats import ending_of
from widefit.tables.table import CellError, Table

FIELD = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True)
class ImageLayout:
    """How rows become images. `fit` saves this with the model, as the dict `image_layout_`, for `predict` to use.

    `images` holds a column's name or a pattern for each modality.
    """

    images: list[str] = field(default_factory=list)
    volume: str | None = None
    resampled: bool = False

    def columns(self) -> list[str]:
        """The columns that it reads."""
        named = [name for image in self.images for name in (FIELD.findall(image) if is_pattern(image) else [image])]
        return list(dict.fromkeys([*named, *filter(None, [self.volume])]))

    def paths(self, table: Table) -> list[list[Path]]:
        """For each modality, each row's file."""
        return [_matched(table, each) if is_pattern(each) else table.paths(table.find(each)) for each in self.images]

    def volumes(self, table: Table) -> list[int] | None:
        """Which volume of its file each row takes."""
        if not self.volume:
            return None
        numbers = table.numbers([name := table.find(self.volume)])[:, 0]
        table.refuse(name, (numbers < 0) | (numbers % 1 != 0), "is no volume. Give whole numbers, counted from 0.")
        return [int(number) for number in numbers]

    def lacking(self, table: Table) -> Array:
        """Which rows (rows,) have a blank in these columns, or no file that matches a pattern."""
        lacks = np.asarray(table.missing(list(map(table.find, self.columns()))).any(axis=1))
        for pattern in filter(is_pattern, self.images):
            lacks[~lacks] = [not found for _, found in _matches(table.take(~lacks), pattern)]
        return lacks


def is_pattern(image: str) -> bool:
    """Whether a value of --image is no column's name. A pattern with no field names one 4-D file for all rows."""
    return bool(FIELD.search(image) or ending_of(image))


def _matches(table: Table, pattern: str) -> list[tuple[str, list[str]]]:
    """For each row, the pattern filled in and the files that it matches. Only its own *, ? and [] are wildcards."""
    cells = {name: table.labels(table.find(name)) for name in FIELD.findall(pattern)}
    pieces, matches = FIELD.split(_slashed(pattern)), []
    for row in range(len(table)):
        filled = (glob.escape(_slashed(cells[piece][row])) if at % 2 else piece for at, piece in enumerate(pieces))
        wanted = "".join(filled)
        matches.append((wanted, sorted(set(glob.glob(wanted, root_dir=table.path.parent, recursive=True)))))
    return matches


def _matched(table: Table, pattern: str) -> list[Path]:
    """The one file that the pattern matches for each row."""
    matches = _matches(table, pattern)
    unmatched = {row: wanted for row, (wanted, found) in enumerate(matches) if not found}
    ambiguous = {row: listing(found, 3) for row, (_, found) in enumerate(matches) if len(found) > 1}
    message, reasons = [], dict[int, str]()
    for count, rows, remedy in (
        ("no file", unmatched, "Paths start at the table's folder. Correct the pattern, or add --skip-incomplete."),
        ("several files", ambiguous, "Narrow the pattern to one."),
    ):
        if rows:
            places = ", ".join(f"{table.place(row)} ({text})" for row, text in rows.items())
            message.append(f"--image matches {count} for {table.path}, {places}. {remedy}")
            reasons |= {row: f"--image matches {count} ({text})" for row, text in rows.items()}
    if reasons:
        raise CellError(" ".join(message), reasons)
    return [table.path.parent / found[0] for _, found in matches]


def _slashed(path: str) -> str:
    """Every system takes forward slashes, so a table written on Windows works anywhere."""
    return path.replace("\\", "/")
