"""Columns as the terms of an equation: amounts as they are, dates in days, and labels as indicators."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from widefit.core.checks import listing
from widefit.core.frames import coded
from widefit.core.preprocessing import Preprocessor
from widefit.core.types import Array
from widefit.omics import Abundances
from widefit.tables.layout import Layout
from widefit.tables.records import spelling
from widefit.tables.roles import are_codes, date_columns, is_site, padded_columns, text_columns
from widefit.tables.table import Table

# What laboratories write for a value below the limit of detection.
BELOW_LIMIT = re.compile(r"[<\u2264].+|n\.?d\.?|b\.?[dq]\.?l\.?|bl[qd]|l?lo[dq]|not detected", re.IGNORECASE)


class Gaps(NamedTuple):
    """Which columns (p,) may hold anything, which may have missing cells, and which also cells below a limit."""

    unused: Array
    imputed: Array
    censored: Array

    @classmethod
    def of(cls, unused: Array, is_predictor: Array, preprocess: Preprocessor | None) -> Self:
        """The gaps that a model's `preprocess` fills, and those in its `unused` columns."""
        impute = preprocess.impute if isinstance(preprocess, Abundances) else None
        return cls(unused, is_predictor & bool(impute), is_predictor & (impute == "half-minimum"))


def with_coding(table: Table, layout: Layout, names: Sequence[str], numeric: Sequence[str] = ()) -> Layout:
    """`layout` with the levels of the label columns among `names`, and with those that are dates.

    Whole numbers that could be codes or amounts are refused, unless they are `numeric` or the table's `categorical`.
    """
    amounts = {*map(table.find, numeric)}
    names = [name for name in map(table.find, names) if name not in amounts]
    dates = date_columns(table, [name for name in names if name not in table.categorical])
    names = [name for name in names if name not in dates]
    labels = {*text_columns(table, names), *padded_columns(table, names), *table.categorical}
    labels |= {name for name in names if is_site(table, name)}
    names_of_units = layout.subject or layout.group
    units = len(set(table.text([names_of_units])[:, 0])) if names_of_units else len(table)
    unsure = [name for name in names if name not in labels and name != layout.time]
    for name in np.array(unsure, object)[are_codes(table.floats(unsure), units)][:1]:
        raise ValueError(
            f"{table.path}, column {name!r} holds only the values {listing(_levels(table, name))}, which may be codes "
            f"or amounts. Say which with --categorical {name} or --numeric {name}."
        )
    return replace(layout, levels={name: _levels(table, name) for name in names if name in labels}, dates=dates)


def term_frame(
    table: Table,
    names: Sequence[str],
    layout: Layout,
    remedy: str = "Correct it.",
    gaps: str = "Fill it in, or leave out the row with --exclude.",
    allowed: Gaps | None = None,
) -> pd.DataFrame:
    """These columns as numbers, coded as `layout` says, with NaN in the gaps that are `allowed`.

    `remedy` is the advice for text among numbers, and `gaps` that for a missing value.
    """
    names, layout = list(map(table.spelled, names)), replace(layout, predictors=[]).resolved(table)
    values = table.floats(names)
    special = {at: name for at, name in enumerate(names) if name in layout.levels or name in layout.dates}
    bad = np.isnan(values)
    bad[:, list(special)] = False
    if allowed and bad.any():
        bad &= ~allowed.unused & ~(allowed.imputed & table.missing(names))
        places = np.flatnonzero(allowed.censored & bad.any(axis=0))
        for at, cells in zip(places, table.text([names[at] for at in places]).T, strict=True):
            bad[bad[:, at], at] = [not BELOW_LIMIT.fullmatch(cell) for cell in cells[bad[:, at]]]
    table.refuse_numbers(names, bad, remedy, gaps)
    frame = pd.DataFrame(values, columns=names, copy=False)
    for name in special.values():
        frame[name] = _known_labels(table, name, layout.levels[name]) if name in layout.levels else _days(table, name)
    return coded(frame, layout.levels) if special else frame


def _whole(label: str) -> str:
    """The label, with a whole number that is written as 2.0 as 2."""
    return re.sub(r"^(\d+)[.,]0*$", r"\1", label)


def _levels(table: Table, name: str) -> list[str]:
    distinct = set(map(_whole, table.labels(name).tolist()))
    levels = sorted(distinct, key=int if all(map(str.isdecimal, distinct)) else spelling)
    if len(levels) == len(table) > 2:
        raise ValueError(
            f"{table.path}, column {name!r} holds different text in every row ({listing(levels, 3)}), "
            "so nothing can be learned from it. Write it as plain numbers, or leave it out."
        )
    return levels


def _known_labels(table: Table, name: str, levels: list[str]) -> Array:
    known = {spelling(level): level for level in levels}
    labels = np.array([known.get(spelling(_whole(cell)), "") for cell in table.text([name])[:, 0]], object)
    table.refuse(name, (labels == "") & table.missing([name])[:, 0], "is missing. Fill it in.")
    table.refuse(name, labels == "", f"is a level that the model has not seen. It knows {listing(levels)}.")
    return labels


def _days(table: Table, name: str) -> Array:
    if (days := table.dates(name)) is not None:
        return days
    are_dates = np.array([table.take(np.array([row])).dates(name) is not None for row in range(len(table))])
    table.refuse(name, ~are_dates, "is no date. Write dates as 2024-03-01.")
    raise ValueError(f"{table.path}, column {name!r} has dates in several forms. Write them as 2024-03-01.")
