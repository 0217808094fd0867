"""A table made ready to fit, and the account of its columns and rows."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from widefit.cli.layout import Layout, terms_of
from widefit.cli.messages import abridged, say
from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.tables.records import spelling
from widefit.tables.table import FAILED, ROW_NAMES, Table

# A column that holds numbers in this many rows, spread over the table, is not searched for text.
GLIMPSE = 5
# A number, with any bound or currency before it and any unit after a space. 3T and 60-69 are labels.
NUMBER_LIKE = re.compile(r"[<>=\u2264\u2265~$\u20ac\u00a3 ]*[-+\u2212]?[\d.,']*\d([eE][-+]?\d+)?(\s.*|%)?")
# A number and words, such as 3 T or 1 mild. A few that recur are levels, and more are amounts with their unit.
WORDED = re.compile(r"[\d.,]+\s.*[^\W\d_].*")
MOST_WORDED_LEVELS = 10


@dataclass(frozen=True)
class Study:
    """The `rows` that are used, as an unfitted `model` takes them, and a record of each row that was `left_out`."""

    rows: Table
    layout: Layout
    model: Any
    X: Any
    y: Array
    groups: Array | None
    left_out: list[dict[str, Any]]


def say_layout(table: Table, layout: Layout) -> None:
    """Print what was taken as what."""
    unnamed = [f"column {at + 1} (no name)" for at in table.unnamed()]
    parts = layout.parts() | {"id": [layout.id] if layout.id else [], "ignored": layout.ignored + unnamed}
    say("Table", table.path)
    for note in table.notes:
        say("Skipped", note)
    for part, names in parts.items():
        say(part.capitalize(), abridged(names))
    if 0 in table.unnamed() and not layout.id:
        say("Note", f"--id {ROW_NAMES} takes the samples' names from column 1")


def say_levels(rows: Table, levels: dict[str, list[str]]) -> None:
    """Print how each text column was coded, and warn of a level that only one row has."""
    for name, (reference, *others) in levels.items():
        say("Levels", f"{name}: {abridged(others)} against {reference}")
        labels, first, counts = np.unique(rows.labels(name), return_index=True, return_counts=True)
        if alone := [f"{str(labels[at])!r} ({rows.place(first[at])})" for at in np.flatnonzero(counts == 1)]:
            warnings.warn(
                f"In column {name!r}, only one row has the level {listing(alone)}, so its effect rests on that row "
                "alone. Check the spelling, or merge it with another level.",
                stacklevel=1,
            )


def rows_with_response(table: Table, layout: Layout) -> tuple[Table, list[dict[str, Any]]]:
    """The rows that have every response, and the line and identifiers of each other row."""
    missing = np.asarray(table.missing(layout.responses).any(axis=1))
    if missing.all():
        raise ValueError(f"No row of {table.path} has a value for {' and '.join(layout.responses)}. Check --response.")
    say("Rows", f"{(~missing).sum()} of {len(table)} used")
    return table.take(~missing), leave_out(table.take(missing), layout.identifiers(), "a missing response")


def leave_out(rows: Table, identifiers: Sequence[str], reason: str) -> list[dict[str, Any]]:
    """Print that these rows are not used, and give a record of each."""
    ids = rows.text(identifiers)
    if len(rows):
        places = [" ".join([*labels, f"({rows.place(row)})"]) for row, labels in enumerate(ids)]
        say("Left out", f"{len(rows)} with {reason}: {abridged(places)}")
    return [
        {"table": str(rows.path), "line": line, "ids": dict(zip(identifiers, labels, strict=True)), "reason": reason}
        for line, labels in zip(rows.lines.tolist(), ids, strict=True)
    ]


def covariate_frame(
    table: Table, names: Sequence[str], levels: dict[str, list[str]] | None = None, remedy: str = "Correct it."
) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """These columns as numbers, with indicators for each text column, and the levels of those columns.

    Give the `levels` of the training table to code a later table in the same way.
    """
    levels = text_levels(table, names) if levels is None else {table.spelled(k): v for k, v in levels.items()}
    names = [table.spelled(name) for name in names]
    numeric = [name for name in names if name not in levels]
    frames = [pd.DataFrame(table.numbers(numeric, remedy), columns=numeric, copy=False)] if numeric else []
    frames += [_indicators(table, name, levels) for name in names if name in levels]
    terms = [term for name in names for term in terms_of(name, levels)]
    return pd.concat(frames, axis=1)[terms] if frames else pd.DataFrame(index=range(len(table))), levels


def text_levels(table: Table, names: Sequence[str]) -> dict[str, list[str]]:
    """The sorted levels of each of these columns that holds text."""
    levels = {}
    for name in text_columns(table, [table.find(name) for name in names]):
        distinct = sorted(set(table.labels(name).tolist()), key=spelling)
        if len(distinct) == len(table) > 2:
            raise ValueError(
                f"{table.path}, column {name!r} holds different text in every row ({listing(distinct, 3)}), "
                "so nothing can be learned from it. Write it as plain numbers, or leave it out."
            )
        levels[name] = distinct
    return levels


def text_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Those columns in which most values are text. Stray text among numbers, such as >1700, does not count."""
    if not names:
        return []
    glimpse = _glimpse(table).floats(names)
    return [names[at] for at in np.flatnonzero(np.isnan(glimpse).any(axis=0)).tolist() if _is_text(table, names[at])]


def padded_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Those columns that hold numbers with leading zeros, such as 007: labels, and not amounts."""
    columns = zip(names, _glimpse(table).text(names).T, strict=True)
    return [name for name, cells in columns if any(re.fullmatch(r"0\d+", cell) for cell in cells)]


def _glimpse(table: Table) -> Table:
    return table.take(np.linspace(0, len(table) - 1, GLIMPSE, dtype=int))


def _is_text(table: Table, name: str) -> bool:
    cells = table.text([name])[~table.missing([name])]
    distinct = set(cells)
    # A bound such as <0.5, or a failed formula, is a fault in a numeric column however common it is.
    numeric = {cell for cell in distinct if NUMBER_LIKE.fullmatch(cell) or FAILED.fullmatch(cell)}
    if 0 < len(distinct) <= min(MOST_WORDED_LEVELS, len(cells) / 2) and all(map(WORDED.fullmatch, numeric)):
        return True
    return 2 * sum(cell not in numeric for cell in cells) > len(cells)


def _indicators(table: Table, name: str, levels: dict[str, list[str]]) -> pd.DataFrame:
    known = pd.Index([spelling(level) for level in levels[name]])
    codes = known.get_indexer([spelling(label) for label in table.labels(name)])
    table.refuse(name, codes < 0, f"is a level that the model has not seen. It knows {listing(levels[name])}.")
    return pd.DataFrame(codes[:, None] == np.arange(1, len(known)), columns=terms_of(name, levels), dtype=float)
