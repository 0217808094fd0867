"""A table made ready to fit, and the account of its columns and rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from widefit.cli.layout import Layout
from widefit.cli.messages import abridged, say
from widefit.core.types import Array
from widefit.io.tables import Table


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
    for part, names in parts.items():
        say(part.capitalize(), abridged(names))


def rows_with_response(table: Table, layout: Layout) -> tuple[Table, list[dict[str, Any]]]:
    """The rows that have every response, and the line and identifiers of each other row."""
    missing = np.asarray(table.missing(layout.responses).any(axis=1))
    if missing.all():
        raise ValueError(f"No row of {table.path} has a value for {' and '.join(layout.responses)}. Check --response.")
    names, absent = layout.identifiers(), table.take(missing)
    left_out = [
        {"line": line, "ids": dict(zip(names, ids, strict=True))}
        for line, ids in zip(absent.lines, absent.text(names), strict=True)
    ]
    say("Rows", f"{len(table) - len(absent)} of {len(table)} used")
    if left_out:
        places = [" ".join([*row["ids"].values(), f"(line {row['line']})"]) for row in left_out]
        say("Left out", f"{len(left_out)} with a missing response: {abridged(places)}")
    return table.take(~missing), left_out


def numeric_frame(table: Table, names: Sequence[str], remedy: str = "Correct it.") -> pd.DataFrame:
    """These columns as numbers, under their names."""
    return pd.DataFrame(table.numbers(names, remedy), columns=names)
