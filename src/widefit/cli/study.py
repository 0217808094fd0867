"""A table made ready to fit, and the account of its columns and rows."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from widefit.cli.messages import abridged, say
from widefit.cli.options import Checking, Reading
from widefit.core.checks import listing
from widefit.core.frames import match_columns
from widefit.core.types import Array
from widefit.tables import rows as checks
from widefit.tables.dialect import Dialect
from widefit.tables.layout import Layout
from widefit.tables.reading import ROW_NAMES, read_table
from widefit.tables.table import Table, likewise

if TYPE_CHECKING:  # `predict` reads its tables here too, and loads no scikit-learn.
    from widefit.core.inference import Inference

LeftOut = list[dict[str, Any]]
SUMMARIES = "statistics of the other rows"


@dataclass(frozen=True)
class Study(ABC):
    """The `rows` that are used, as the `model` takes them, and a record of each row that was `left_out`.

    A subclass for each method says what its fit has found, and writes its coefficients.
    """

    rows: Table
    layout: Layout
    model: Any
    X: Any
    y: Array
    groups: Array | None
    left_out: LeftOut
    sources: list[Path] = field(default_factory=list)
    "The files that were read besides the table."
    weights: Array | None = None
    positive: Any = None
    "The class that the sensitivity is about, if the user has named one."
    needs_inference: bool = False
    "Whether the user has asked for it."
    standards: tuple[Array, Array] | None = None

    def infer(self, method: str, n_boot: int) -> Inference | None:
        """The fitted model's inference. Unless the user has asked for it, a study too small for it keeps its fit."""
        try:
            return self._inference(method, n_boot)
        except ValueError as error:
            if self.needs_inference:
                raise
            warnings.warn(f"The coefficients have no intervals. {error}", stacklevel=1)
            return None

    def inputs(self) -> list[Path]:
        """Every file that was read."""
        return [self.rows.path, *self.rows.files, *self.sources]

    def units(self) -> Array | None:
        """The groups (n,) that validation holds out whole, if there are any."""
        return self.groups

    def report_arguments(self) -> dict[str, Any]:
        """Further arguments of `write_report`."""
        return {}

    @abstractmethod
    def fit(self) -> None:
        """Fit the model."""

    @abstractmethod
    def _inference(self, method: str, n_boot: int) -> Inference | None:
        """None where it would be too costly."""

    @abstractmethod
    def findings(self) -> dict[str, Any]:
        """Print what the fit has found, and return it for the summary."""

    @abstractmethod
    def write(self, folder: Path, inference: Inference | None) -> None:
        """Write the coefficients, and whatever else belongs to this method."""


def fitted_values(model: Any, names: Sequence[str]) -> dict[str, Any]:
    """The model's fitted attributes with these names, without their underscore. Not every fit sets each of them."""
    return {name: vars(model)[f"{name}_"] for name in names if f"{name}_" in vars(model)}


def read_reference(path: Path, layout: Layout, reading: Reading, required: Sequence[str]) -> Table:
    """The table of --reference. It has a row for each sample."""
    table = read_second("--reference", path, layout, reading.dialect(), required)
    say("Reference", path)
    return table


def read_second(option: str, path: Path, layout: Layout, dialect: Dialect, required: Sequence[str] = ()) -> Table:
    """The table of an `option`, whose samples are matched to the first table's by id. --sheet is not about it."""
    if layout.id is None:
        raise ValueError(f"{option} needs --id, the column that names the samples in both tables.")
    return read_table(path, [layout.id, *required], replace(dialect, sheet=None), layout.id)


def say_table(table: Table) -> None:
    """Print what was read, and what the reader passed over or assumed."""
    say("Table", table.path)
    for label, notes in (("Skipped", table.skipped), ("Note", table.notes)):
        for note in notes:
            say(label, note)


def say_layout(table: Table, layout: Layout) -> None:
    """Print what was taken as what."""
    is_text = table.unit in ("line", "column")
    unnamed = [f"column {at + 1} (no name)" for at in table.unnamed if is_text]
    parts = layout.parts() | {"id": [layout.id] if layout.id else [], "ignored": layout.ignored + unnamed}
    for part, names in parts.items():
        say(part.capitalize(), abridged(names))
    if 0 in table.unnamed and not layout.id:
        say("Note", f"--id {ROW_NAMES} takes the samples' names from {'column 1' if is_text else 'the file'}")


def say_levels(rows: Table, layout: Layout) -> None:
    """Print how each column of labels or dates was coded, and warn of a level that only one row has."""
    if layout.dates:
        say("Dates", f"{abridged(layout.dates)}, as days since 1970")
    for name, (reference, *others) in layout.levels.items():
        say("Levels", f"{name}: {abridged(others)} against {reference}")
        labels, first, counts = np.unique(rows.labels(name), return_index=True, return_counts=True)
        if alone := [f"{str(labels[at])!r} ({rows.place(first[at])})" for at in np.flatnonzero(counts == 1)]:
            warnings.warn(
                f"In column {name!r}, only one row has the level {listing(alone)}, so its effect rests on that row "
                "alone. Check the spelling, or merge it with another level.",
                stacklevel=1,
            )


def usable_rows(table: Table, layout: Layout, checking: Checking, classes: float = 0) -> tuple[Table, LeftOut]:
    """The rows that are neither excluded nor summaries and have every response, and a record of the others.

    If the response has classes, up to `classes` of them may occur.
    """
    rows, excluded = without_excluded(table, layout, checking)
    rows, unusable = with_responses(rows, layout, checking, classes)
    say("Rows", f"{len(rows)} of {len(table)} used")
    return rows, excluded + unusable


def without_excluded(table: Table, layout: Layout, checking: Checking) -> tuple[Table, LeftOut]:
    """The table without the rows of --exclude, and a record of those."""
    checks.check_ids(table, layout.row_ids(), "--exclude", checking.exclude)
    checks.check_ids(table, layout.row_ids(), "--keep", [id for id in checking.keep if id != checks.EVERY_ROW])
    if (excluded := checks.selected(table, layout.row_ids(), checking.exclude)).all():
        raise ValueError(f"--exclude leaves no row of {table.path}. Exclude fewer.")
    left_out = leave_out(table.take(excluded), layout.identifiers(), "--exclude")
    if excluded.any():
        # The table's own statistics are those of all its rows, so they could not be recognised later.
        proven = checks.summaries(table, layout.responses)[0] & ~excluded
        proven &= ~checks.kept(table, layout.row_ids(), checking.keep)
        left_out += leave_out(table.take(proven), layout.identifiers(), SUMMARIES)
        excluded |= proven
    return table.take(~excluded), left_out


def with_responses(table: Table, layout: Layout, checking: Checking, classes: float) -> tuple[Table, LeftOut]:
    """The rows that are samples and have every response, and a record of the others."""
    table = table.with_labels(map(table.find, checking.categorical))
    is_kept, words = checks.kept(table, layout.row_ids(), checking.keep), checks.summary_labels(table, layout.row_ids())
    proven, doubtful = checks.summaries(table, layout.responses)
    proven &= ~is_kept
    left_out = leave_out(table.take(proven), layout.identifiers(), SUMMARIES)
    doubtful, table = ((doubtful | (words != "")) & ~is_kept)[~proven], table.take(~proven)
    table = checks.with_classes(table, layout.responses[0], classes) if classes else table
    missing = np.asarray(table.missing(layout.responses).any(axis=1))
    if missing.all():
        raise ValueError(f"No row of {table.path} has a value for {' and '.join(layout.responses)}. Check --response.")
    if len(rows := np.flatnonzero(doubtful & ~missing)):
        ids, word = checks.row_ids(table, layout.row_ids(), rows), words[~proven][rows[0]]
        raise ValueError(
            f"{table.path}, {table.place(rows[0])} looks like a summary{f', {word!r}' if word else ''}. Leave it out "
            f"with --exclude {ids[0]}, or if it is a sample add --keep {ids[0]}.{likewise(ids[1:])}"
        )
    return table.take(~missing), left_out + leave_out(table.take(missing), layout.identifiers(), "a missing response")


def weights_of(rows: Table, layout: Layout) -> Array | None:
    """The rows' weights (n,), if a column holds any."""
    if not layout.weight:
        return None
    weights = rows.numbers([layout.weight])[:, 0]
    rows.refuse(layout.weight, weights < 0, "is a negative weight. Correct it.")
    rows.refuse(layout.weight, np.full(len(rows), not weights.any()), "is no weight. Give some rows one above 0.")
    return weights


def check_two_classes(family: str | None, layout: Layout, y: Array, remedy: str) -> None:
    """Refuse a third class under --family binomial."""
    if family == "binomial" and len(classes := np.unique(y)) > 2:
        raise ValueError(
            f"--family binomial needs two classes, but column {layout.responses[0]!r} holds {listing(classes)}. "
            + remedy
        )


def check_known_classes(rows: Table, layout: Layout, y: Array, classes: Array | None) -> None:
    """Refuse a test set's labels y (n,) that are not among a fitted model's `classes`, if it has any."""
    if classes is not None:
        rows.refuse(layout.responses[0], ~pd.Index(y).isin(classes), "is none of the model's classes.")


def most_classes(family: str | None) -> float:
    """How many classes the response of --family may have: 0 for numbers."""
    return {"binomial": 2, "multinomial": math.inf, "ordinal": math.inf}.get(family or "", 0)


def positive_class(name: str | None, classes: Array | None) -> Any:
    """The one of the `classes` that --positive names, if it is given."""
    if name is None:
        return None
    labels = [] if classes is None else list(map(str, classes))
    if len(labels) != 2 or (at := match_columns([name], labels)[0]) < 0:
        known = f", but the response holds {listing(labels)}" if labels else " of --family binomial"
        raise ValueError(f"--positive {name} must be one of two classes{known}. Correct it or leave it out.")
    return np.asarray(classes).tolist()[at]


def leave_out(rows: Table, identifiers: Sequence[str], reason: str) -> LeftOut:
    """Print that these rows are not used, and give a record of each."""
    ids = rows.text(identifiers)
    if len(rows):
        places = [" ".join([*labels, f"({rows.place(row)})"]) for row, labels in enumerate(ids)]
        say("Left out", f"{len(rows)} with {reason}: {abridged(places)}")
    return [
        {"table": str(rows.path), "line": line, "ids": dict(zip(identifiers, labels, strict=True)), "reason": reason}
        for line, labels in zip(rows.lines.tolist(), ids, strict=True)
    ]
