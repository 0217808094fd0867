"""What a column is, where no option says: a measurement, text, a date, a code or a running number."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from widefit.core.frames import PADDED
from widefit.core.types import Array
from widefit.spectra.axis import spectrum_columns
from widefit.tables.table import FAILED, Table
from widefit.tables.times import date_readings

# The rows, spread over the table, in which leading zeros and dates are sought.
GLIMPSE = 5
# A number, with any bound or currency before it and any unit after a space. 3T and 60-69 are labels.
NUMBER_LIKE = re.compile(r"[<>=\u2264\u2265~$\u20ac\u00a3 ]*[-+\u2212]?[\d.,']*\d([eE][-+]?\d+)?(\s.*|%)?")
# A number and words, such as 3 T or 1 mild. A few that recur are levels, and more are amounts with their unit.
WORDED = re.compile(r"[\d.,]+\s.*[^\W\d_].*")
MOST_WORDED_LEVELS = 10
# Measurements may have this many different words among them, such as <LOD and >ULOQ, however often they occur.
MOST_MARKS = 3
# The axes in a folder differ slightly if cutting this share of the points makes them agree. More is a wrong file.
TRIMMED = 0.02
# R writes a matrix of spectra as NIR.1, NIR.2 and so on, without their wavelengths.
CHANNEL = re.compile(r"(nir|mir|ftir|raman|spc|spectr(a|um)|absorbance)[ _.]?\d+", re.IGNORECASE)

WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[_.\-]")
# These match a name's `words`.
_SUFFIX = r"( ?(id|no|nr|num|number|name|code|#))?"
UNIT_NAME = re.compile(rf"(sample|specimen|subj(ect)?|patient|participant|donor|individual|animal|mouse){_SUFFIX}")
ID_NAME = re.compile(rf"id|index|(sample|specimen|subject){_SUFFIX}")
CODE_NAME = re.compile(rf"{UNIT_NAME.pattern}|.+ id|id .+|[pr]t?id|(bar)?code|(row|record|case|serial|scan){_SUFFIX}")
SITE_NAME = re.compile(
    rf"(\w+ )?(site|cent(er|re)|clinic|hospital|lab|batch|plate|scanner|instrument|operator|cohort){_SUFFIX}"
)
AMOUNT_NAME = re.compile(r"\b(dos(e|age)|conc|level|amount|time|hour|day|week|month|year|age|temp|depth|rank)")
# Distinct whole numbers count the rows if they leave few numbers out: up to the first share in any order, and the
# second in rising order. It takes these many rows for chance not to do that in any of 20,000 columns of counts.
DENSE, SPARSE = 1.5, 5
FEWEST_SHUFFLED, FEWEST_RISING = 30, 10
# Codes have up to this many values, each for five samples on average, spread over ten times as many numbers.
MOST_CODES, SAMPLES_PER_CODE, CODE_SPACING = 30, 5, 10


def words(name: str) -> str:
    """A column's name in lower case, with spaces between its words, as in "patient id" for PatientID."""
    return " ".join(WORD_BREAK.sub(" ", name).lower().split())


def unused_columns(table: Table, names: Sequence[str]) -> dict[str, str]:
    """Those of `names` that are no predictors unless asked for, each with the kind of column that it is."""
    unused = {name: "annotations" for name in names if name in table.annotations}
    unused |= dict.fromkeys(text_columns(table, [name for name in names if name not in unused]), "text")
    numeric = [name for name in names if name not in unused]
    values = table.floats(numeric)
    if table.files and len(covered := np.flatnonzero(np.isfinite(values).all(axis=0))):
        ends = [*numeric[: covered[0]], *numeric[covered[-1] + 1 :]]
        return unused | dict.fromkeys(
            ends if len(ends) <= max(2, TRIMMED * len(numeric)) else [], "ends that some spectra lack"
        )
    in_spectrum = spectrum_columns(numeric, values)
    if not in_spectrum.any():
        in_spectrum = np.array([bool(CHANNEL.fullmatch(name)) for name in numeric], bool)
    if 2 * in_spectrum.sum() >= len(numeric) > 0:
        return unused | {numeric[at]: "values beside a spectrum" for at in np.flatnonzero(~in_spectrum)}
    gaps = np.isnan(values)
    blank = _those(numeric, gaps.all(axis=0))
    unused |= {name: "empty columns" for name, gap in zip(blank, table.missing(blank).T, strict=True) if gap.all()}
    whole = np.flatnonzero(((values == values.round()) | gaps).all(axis=0) & ~gaps.all(axis=0))
    counts = [numeric[at] for at in whole]
    unused |= dict.fromkeys(date_columns(table, counts), "dates")
    running = _those(counts, _are_running(values[:, whole]))
    unused |= {name: "running numbers" for name in running if not AMOUNT_NAME.search(words(name))}
    ids = [name for name in counts if CODE_NAME.fullmatch(words(name)) or is_site(table, name)]
    ids += [name for name in numeric if name[:1] in "iIsS" and ID_NAME.fullmatch(words(name))]
    return unused | dict.fromkeys([*ids, *padded_columns(table, counts)], "ids and codes")


def text_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Those columns that hold labels. Stray text among numbers, such as >1700 or <LOD, makes none."""
    own = _those(names, np.isinf(table.cells(names)).any(axis=0))
    columns = zip(own, table.text(own).T, table.missing(own).T, table.floats(own).T, strict=True)
    return [name for name, cells, missing, numbers in columns if _is_text(cells[~missing], numbers[~missing])]


def date_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Those columns whose cells are dates, as far as a glimpse shows."""
    glimpse = _glimpse(table)
    values = glimpse.floats(names)
    # Of numbers, only eight digits such as 20240301 can be a date.
    possible = _those(names, (np.isnan(values) | (np.abs(values - 2e7) < 1e6)).all(axis=0))
    columns = zip(possible, glimpse.text(possible).T, glimpse.missing(possible).T, strict=True)
    return [name for name, cells, gaps in columns if not gaps.all() and date_readings(cells[~gaps])]


def padded_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Those columns that hold numbers with leading zeros, such as 007: labels, and not amounts."""
    written = [name for name in names if table.columns[name] < table.width]
    columns = zip(written, _glimpse(table).text(written).T, strict=True)
    return [name for name, cells in columns if any(map(PADDED.fullmatch, cells))]


def is_site(table: Table, name: str) -> bool:
    """Whether a column is named as sites and batches are, and holds more than two recurring whole numbers."""
    if not SITE_NAME.fullmatch(words(name)):
        return False
    codes = np.unique(table.floats([name])[~table.missing([name])])
    return bool(2 < len(codes) <= len(table) / 2 and (codes == codes.round()).all())


def are_codes(values: Array, samples: int) -> Array:
    """Which columns (p,) of `values` (n, p) hold a few recurring whole numbers that no one would choose as doses."""
    found = np.zeros(values.shape[1], bool)
    possible = np.flatnonzero((values.min(axis=0) > 0) & (values[0] == values[0].round()))
    sizes = 1 + np.count_nonzero(np.diff(np.sort(values[:, possible], axis=0), axis=0), axis=0)
    for at in possible[(sizes > 2) & (sizes <= min(MOST_CODES, samples / SAMPLES_PER_CODE))]:
        levels, counts = np.unique(values[:, at], return_counts=True)
        if (levels == levels.round()).all() and np.median(counts) > 2 and levels[-1] < 2**53:
            codes = levels.astype(int)
            is_round = (codes < 10) | (codes % 5 == 0) | (codes & (codes - 1) == 0)
            is_spread = np.ptp(codes) > CODE_SPACING * len(codes)
            found[at] = is_spread and np.gcd.reduce(codes) == 1 and is_round.mean() < 2 / 3
    return found


def _are_running(values: Array) -> Array:
    """Which columns (p,) of whole numbers (n, p) count the rows."""
    count, steps = len(values), np.diff(values, axis=0)
    if count < FEWEST_RISING:
        return np.asarray((steps == 1).all(axis=0) & (count > GLIMPSE))
    span = np.ptp(values, axis=0)
    is_ordered = (steps > 0).all(axis=0) | (steps < 0).all(axis=0)
    found = is_ordered & (span < SPARSE * (count - 1))
    if count >= FEWEST_SHUFFLED:
        dense = np.flatnonzero((span < DENSE * count) & (span >= count - 1))
        found[dense] = np.diff(np.sort(values[:, dense], axis=0), axis=0).all(axis=0)
    return np.asarray(found)


def _those(names: Sequence[str], chosen: Array | np.bool_) -> list[str]:
    return list(compress(names, np.ravel(chosen)))


def _glimpse(table: Table) -> Table:
    return table.take(np.linspace(0, len(table) - 1, GLIMPSE, dtype=int))


def _is_text(cells: Array, numbers: Array) -> bool:
    distinct, measured = set(cells), np.unique(numbers[np.isfinite(numbers)])
    # A bound such as <0.5, or a failed formula, is a fault in a numeric column however common it is.
    numeric = {cell for cell in distinct if NUMBER_LIKE.fullmatch(cell) or FAILED.fullmatch(cell)}
    if 0 < len(distinct) <= min(MOST_WORDED_LEVELS, len(cells) / 2) and all(map(WORDED.fullmatch, numeric)):
        return True
    is_measured = len(measured) > MOST_MARKS or (measured != measured.round()).any()
    if is_measured and len(distinct - numeric) <= MOST_MARKS:
        return False
    return 2 * sum(cell not in numeric for cell in cells) > len(cells)
