"""Checks on a table's rows: those that the user names, summaries, labels that look missing, and gross values."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from widefit.core.checks import listing
from widefit.core.gross import gross_values
from widefit.core.types import Array
from widefit.tables.table import Table

LINE, EVERY_ROW = "line:", "all"
SUMMARY = re.compile(
    r"((grand |sub-?)?totals?|sum|mean|average|avg\.?|median|st(d\.? ?|andard )?dev(iation|\.)?):?", re.IGNORECASE
)
# pandas' describe writes eight rows, and a spreadsheet seldom has more.
MOST_SUMMARIES = 12
# Only their labels are sought in a taller table, which nobody sums by hand, since sorting it would outlast a fit.
TALLEST = 5000
# A row is set beside the statistics of about this many columns.
SUMMED_COLUMNS = 8
# A row must agree with a statistic more closely than this share of ordinary rows would, as about 100 pairs are tried.
CHANCE = 1e-6
# Only programs write these. Other words for "missing" may name a class, such as North America or a null genotype.
NO_CLASS = frozenset({"", "nan", "#n/a", "<na>"})
SIGNS = re.compile(r"[-+\u00b1\u2013\u2014/()]+")


def selected(table: Table, identifiers: Sequence[str], ids: Sequence[str]) -> Array:
    """Which rows (rows,) have one of the `ids`: a value in one of the columns `identifiers`, or line:N.

    Without identifiers, N alone is a line too.
    """
    found = np.zeros(len(table), bool)
    cells = table.text(identifiers) if ids else np.empty((0, 0))
    for id in ids:
        number = id.removeprefix(LINE)
        is_line = number.isdecimal() and (number != id or not identifiers)
        found |= table.lines == int(number) if is_line else (cells == id).any(axis=1)
    return found


def kept(table: Table, identifiers: Sequence[str], keep: Sequence[str]) -> Array:
    """Which rows (rows,) the user vouches for."""
    return selected(table, identifiers, keep) | (EVERY_ROW in keep)


def check_ids(table: Table, identifiers: Sequence[str], option: str, ids: Sequence[str]) -> None:
    """Refuse an id that no row has, which is as a rule mistyped."""
    if unknown := [id for id in ids if not selected(table, identifiers, [id]).any()]:
        own = f"a value of {' or '.join(map(repr, identifiers))}" if identifiers else "--id with the column of ids"
        raise ValueError(f"{option} {listing(unknown)} names no row of {table.path}. Give {own}, or {LINE}NUMBER.")


def row_ids(table: Table, identifiers: Sequence[str], rows: Sequence[int] | Array) -> list[str]:
    """What to type for each of these rows: its id where that is its own and a plain word, and else its line."""
    cells = table.text(identifiers[:1]).ravel().tolist() or [""] * len(table)
    counts = Counter(cells)
    is_plain = [counts[cells[row]] == 1 and re.fullmatch(r"\w[\w.+/-]*", cells[row]) for row in rows]
    return [cells[row] if plain else f"{LINE}{table.lines[row]}" for row, plain in zip(rows, is_plain, strict=True)]


def refuse_gross(table: Table, names: Sequence[str], identifiers: Sequence[str], keep: Sequence[str]) -> None:
    """Refuse the gross values in these columns, but for those in rows that the user keeps."""
    if not (cells := gross_values(values := table.floats(names))):
        return
    is_kept = kept(table, identifiers, keep)
    if not (cells := [cell for cell in cells if not is_kept[cell[0]]]):
        return
    (row, at), rows = cells[0], sorted({row for row, _ in cells})
    rest = np.delete(values[:, at], [other for other, column in cells if column == at])
    ids = row_ids(table, identifiers, rows)
    problem = (
        f"lies far from the rest of its column, {np.nanmin(rest):.4g} to {np.nanmax(rest):.4g}, and could decide the "
        f"whole fit. Correct it, leave out its row with --exclude {ids[0]}, or vouch for it with --keep {ids[0]}. "
        f"If it stands for no value, add --missing={values[row, at]:.12g}."
        + (f" There are such values in {listing(ids[1:])} too." if len(ids) > 1 else "")
    )
    table.refuse(names[at], np.arange(len(table)) == row, problem)


def summary_labels(table: Table, identifiers: Sequence[str]) -> Array:
    """Each row's word such as Total or Mean (rows,), or "". It counts in the first column or as an id.

    In a column that is mostly repeats, such as one of grades, it counts only in the last row and if it is unique.
    """
    found = np.full(len(table), "", object)
    for cells in (table.records.cells([0])[:, 0], *table.text(identifiers).T):
        counts = Counter(cells.tolist())
        for word in filter(SUMMARY.fullmatch, counts):
            if 2 * len(counts) > len(cells) or (counts[word] == 1 and cells[-1] == word):
                found[cells == word] = word
    return found


def summaries(table: Table, responses: Sequence[str]) -> tuple[Array, Array]:
    """The rows (rows,) at either end that hold statistics of the others, and those among them that are not known to."""
    names = list(table.columns)
    names = list(
        dict.fromkeys(
            [*(name for name in responses if name in table.columns), *names[:: len(names) // SUMMED_COLUMNS + 1]]
        )
    )
    values = table.floats(names)
    proven, among = np.zeros((2, len(table)), bool)
    for order in (np.arange(len(table)), np.arange(len(table))[::-1]) if len(table) <= TALLEST else ():
        ordered, most = values[order], 0
        for count in range(1, min(MOST_SUMMARIES, len(table) - 3) + 1):
            found = _are_statistics(ordered[-count:], ordered[:-count])
            if found.sum() > most and 2 * found.sum() >= count:
                most, block, known = found.sum(), order[-count:], found
        if most:
            proven[block], among[block] = known, True
    return proven, among & ~proven


def with_classes(table: Table, name: str, most: float) -> Table:
    """The table, in which "-" beside "+" is a class of column `name`, which may have up to `most` classes.

    A word for "missing" that is about as common as a class could be either, and is refused.
    """
    cells, missing = table.text([name])[:, 0], table.missing([name])[:, 0]
    classes = Counter(cells[~missing].tolist())
    if not 0 < len(classes) < most or not np.isnan(table.floats([name])[~missing]).any():
        return table
    for word, count in Counter(cells[missing].tolist()).items():
        if word.lower() not in NO_CLASS.union(table.codes):
            if all(map(SIGNS.fullmatch, [word, *classes])):
                gaps = [other.lower() for other in set(cells[missing]) if not SIGNS.fullmatch(other)]
                return replace(table.with_labels([name]), codes=(*table.codes, *gaps))
            if count >= max(3, 0.75 * min(classes.values())):
                problem = (
                    f"is in {count} rows, and may be a class or stand for no value. "
                    f"Say which with --categorical {name} or --missing={word}."
                )
                table.refuse(name, np.arange(len(table)) == (cells == word).argmax(), problem)
    return table


def _are_statistics(rows: Array, body: Array) -> Array:
    """Which `rows` (m, k) hold one statistic of `body` (n, k) in each column that could tell, to their own rounding."""
    counts = np.isfinite(body).sum(axis=0)
    usable = (counts >= 3) & (np.fmax.reduce(body) > np.fmin.reduce(body))
    # The lowest standard of a series may have been measured twice.
    is_copy = (rows[:, None] == body).all(axis=2).any(axis=1)
    rows, body, counts = rows[:, usable], np.sort(body[:, usable], axis=0), counts[usable]
    mean, spread = np.nanmean(body, axis=0), np.nanstd(body, axis=0, ddof=1)
    spreads = [spread, spread**2, spread / np.sqrt(counts), spread * np.sqrt(1 - 1 / counts)]
    places, columns = np.linspace(0, 1, 5)[:, None] * (counts - 1), np.arange(len(counts))
    below, above = (body[rounded(places).astype(int), columns] for rounded in (np.floor, np.ceil))
    statistics = np.array([mean * counts, counts, mean, *spreads, *(below + (above - below) * (places % 1))])
    digits = [Decimal(repr(value)).normalize().as_tuple().exponent for value in np.nan_to_num(rows).ravel().tolist()]
    rounding = 0.5 * 10.0 ** np.minimum(np.array(digits, float), 0).reshape(rows.shape) + 1e-9 * np.abs(rows)
    agrees = np.abs(rows[:, None] - statistics) <= rounding[:, None]
    # A value agrees by chance if it is coarsely rounded or often repeated, and hardly if it lies beyond all the others.
    repeats = np.maximum((rows[:, None] == body).sum(axis=1) - 1, 0) / counts
    chance = np.maximum(2 * rounding / np.maximum(above[3] - below[1], rounding), repeats).clip(CHANCE, 1)
    # A design's centre point has the mean of its factors, so columns with few values are no evidence.
    is_continuous = 2 * (np.diff(body, axis=0) > 0).sum(axis=0) > counts
    is_beyond = (statistics > above[-1] + 2 * spread) | (statistics < below[0] - 2 * spread)
    chances = np.where(is_beyond, CHANCE, np.where(is_continuous, chance[:, None], 1))
    is_rare = np.where(agrees, chances, 1).prod(axis=2) < CHANCE
    # A running number beside the measurements may have gone on counting.
    is_whole = agrees.sum(axis=2) > 3 * (~agrees & np.isfinite(rows)[:, None]).sum(axis=2)
    return np.asarray((is_rare & is_whole).any(axis=1) & ~is_copy)
