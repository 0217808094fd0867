"""Rows that repeat one sample. Split between folds, they would let a model pass by memory."""

import numpy as np
import scipy

from widefit.core.types import Array

# Distances on this many columns, evenly spaced, are within about a tenth of those on all.
COLUMNS = 64
# The median of this many rows is within a tenth of a standard deviation of that of all.
TYPICAL_ROWS = 200
# Near copies are sought for this many rows first, and for all only if those have some.
PROBES = 64
# The most scans of one sample that are recognised.
MOST_COPIES = 64
# The chance that a table of independent rows is said to hold replicates.
FALSE_ALARM = 0.003
# Once a table is known to hold some, a missed link costs more than a false one: this is their false discovery rate.
FALSE_LINKS = 0.03
# Real rows cluster, so their distances are never trusted to concentrate more than in this many dimensions.
MOST_DIMENSIONS = 8
# No axis counts for more than this one does, since a spectrum's offset, gain and tilt differ even between scans.
LEADING = 4
# A response that less than this share of the other rows have is rare. Grouping by such leaves at least ten groups.
RARE = 0.1
# A column has a long tail if its standard deviation is this many median deviations. A normal one has 1.5.
LONG_TAIL = 3


def find_replicates(X: Array, Y: Array) -> Array | None:
    """Each row's group (n,), numbered from 0 by first appearance, or None if no two rows repeat one sample.

    X (n, p) is finite. Y holds responses, (n,) or (n, r), or the indicators of classes. Rows repeat a sample if they
    are exact copies in X that cannot be a coincidence, or if they have one response and are near copies in what that
    response does not explain. So the runs of a designed series, and the members of a class, stay apart.
    """
    n = len(X)
    Y = np.asarray(Y, float).reshape(n, -1)
    if not (_repeated(X[:, :1]).size or _repeated(Y[:, :1]).size):
        return None
    sketch = sketch_of(X)
    alike = _first_copies(sketch, sketch)
    # Sparse rows can agree in the sketch by chance, which would look like the nearest of copies.
    unlike = np.flatnonzero(alike == np.arange(n))
    first = alike if len(unlike) == n else _first_copies(X, sketch)
    distinct = np.flatnonzero(first == np.arange(n))
    links = [unlike[_near_copies(sketch if len(unlike) == n else sketch[unlike], Y[unlike])]]
    if len(distinct) < n:
        links.append(_exact_copies(X, first, _first_copies(Y, Y), distinct))
    pairs = np.concatenate(links, axis=1)
    return linked(pairs, n) if pairs.size else None


def linked(pairs: Array, n: int) -> Array:
    """The groups (n,) of rows that these pairs (2, links) join, numbered from 0 by first appearance."""
    graph = scipy.sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (n, n))
    return np.asarray(scipy.sparse.csgraph.connected_components(graph, directed=False)[1])


def sketch_of(X: Array) -> Array:
    """A few evenly spaced columns, which keep the distances between rows roughly."""
    return np.asarray(X[:, np.linspace(0, X.shape[1] - 1, min(X.shape[1], COLUMNS)).astype(int)], float)


def typical(table: Array) -> Array:
    """The columns' medians, from evenly spaced rows."""
    rows = np.sort(table[:: -(-len(table) // TYPICAL_ROWS)], axis=0)
    return np.asarray((rows[len(rows) // 2] + rows[(len(rows) - 1) // 2]) / 2)


def _repeated(values: Array) -> Array:
    ordered = np.sort(values, axis=None)
    return ordered[1:][ordered[1:] == ordered[:-1]]


def _first_copies(table: Array, sketch: Array) -> Array:
    """For each row, the first that equals it. Only rows that agree in `sketch` are read whole."""
    first = np.arange(len(table))
    keys = (sketch * np.sqrt(np.arange(2, sketch.shape[1] + 2))).sum(axis=1)
    rows, seen = np.flatnonzero(np.isin(keys, _repeated(keys))), dict[bytes, int]()
    first[rows] = [
        seen.setdefault(own.tobytes(), row) for row, own in zip(rows.tolist(), table[rows] + 0.0, strict=True)
    ]
    return first


def _exact_copies(X: Array, first: Array, level: Array, distinct: Array) -> Array:
    """Pairs (2, links) of equal rows whose values are too rare to have met by chance, as a few factors' levels do."""
    copies = np.flatnonzero(first != np.arange(len(first)))
    originals, place = np.unique(first[copies], return_inverse=True)
    rows = np.asarray(X[distinct[:: -(-len(distinct) // PROBES**2)]])
    surprise = np.array([np.log(len(rows) / np.maximum((rows == X[row]).sum(axis=0), 1)).sum() for row in originals])
    shared = (level[copies] == level[first[copies]]) * np.log(len(level) / np.bincount(level)[level[copies]])
    copies = copies[surprise[place] + shared > np.log(len(distinct) ** 2 / 2 / FALSE_ALARM)]
    return np.array([copies, first[copies]])


def _near_copies(X: Array, Y: Array) -> Array:
    """Pairs (2, links) of rows with one response that lie much nearer to each other than to the rest."""
    level = _first_copies(Y, Y)
    none, tied = np.zeros((2, 0), int), np.flatnonzero(np.bincount(level)[level] > 1)
    if not len(tied) or not np.ptp(X, axis=0).any():
        return none
    Z, dimension = _unexplained(X, Y, len(np.unique(level)))
    share = (np.bincount(level)[level] - 1) / (len(level) - 1)
    probes, rare = tied[:: -(-len(tied) // PROBES)], tied[share[tied] < RARE]
    ratio = _nearest(Z, level, probes)[0]
    # Where rows with one rare response are mostly each other's nearest, the response itself marks the sample.
    hits = (ratio < 1)[share[probes] < RARE]
    # Two rows that are each other's nearest are one event.
    is_marked = (
        2 * hits.sum() > len(hits) and scipy.stats.binom.sf(hits.sum() // 2 - 1, len(hits) // 2, RARE) < FALSE_ALARM
    )
    marked = np.array([rare, level[rare]]) if is_marked else none
    if not _discoveries(ratio, share[probes], dimension, FALSE_ALARM).any():
        return marked
    blocks = [_nearest(Z, level, rows) for rows in np.array_split(tied, -(-len(tied) // PROBES))]
    ratio, neighbours = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    found = _discoveries(ratio, share[tied], dimension, FALSE_LINKS)
    return np.hstack([marked, [np.repeat(tied[found], neighbours.shape[1]), neighbours[found].ravel()]])


def _unexplained(X: Array, Y: Array, levels: int) -> tuple[Array, float]:
    """The standardised columns less a cubic in the responses, and the number of dimensions in which they vary."""
    X = X[:, np.ptp(X, axis=0) > 0]
    U = (Y - Y.mean(axis=0)) / np.where(np.ptp(Y, axis=0) > 0, Y.std(axis=0), 1)
    # Many responses could explain any one sample, so their terms may number half the levels. Classes keep them all.
    terms = U if np.isin(Y, (0, 1)).all() else np.hstack([U, U**2, U**3])[:, : max(3, levels // 2)]
    design = np.column_stack([np.ones(len(Y)), terms])
    solver, Z = np.linalg.pinv(design), _standard(X)
    # A long tail that the response explains, as in a series of dilutions, is gone from the residuals.
    long = np.flatnonzero(_is_long(Z))
    if len(long := long[_is_long(Z[:, long] - design @ (solver @ Z[:, long]))]):
        Z[:, long] = _standard(scipy.stats.rankdata(Z[:, long], axis=0))
    Z -= design @ (solver @ Z)
    variances, axes = np.linalg.eigh(Z.T @ Z)
    spread = np.sqrt(np.maximum(variances, np.finfo(float).eps * Z.size))
    capped = np.minimum(spread, spread[-min(LEADING, len(spread))])
    dimension = min(np.sum(capped**2) ** 2 / np.sum(capped**4), np.floor(_worth(X)))
    return Z @ (axes * (capped / spread)), dimension


def _standard(table: Array) -> Array:
    return np.asarray((table - table.mean(axis=0)) / table.std(axis=0))


def _is_long(table: Array) -> Array:
    """Which columns have a long tail. Unless such are ranked, most rows crowd into a corner where all seem near."""
    return np.asarray(table.std(axis=0) > LONG_TAIL * typical(np.abs(table - typical(table))))


def _worth(X: Array) -> float:
    """The columns' total entropy, up to MOST_DIMENSIONS, in units of a column whose values all differ."""
    total = 0.0
    for column in X.T:
        shares = np.unique(column, return_counts=True)[1] / len(X)
        if (total := total - shares @ np.log(shares) / np.log(len(X))) >= MOST_DIMENSIONS:
            return MOST_DIMENSIONS
    return total


def _nearest(Z: Array, level: Array, rows: Array) -> tuple[Array, Array]:
    """For each of `rows`, the widest gap among its nearest rows of the same level, and the rows before that gap.

    The gap is a ratio of successive distances, and 1 if the nearest row has another level. Unused places among the
    neighbours (rows, k) hold the row itself.
    """
    lengths = np.einsum("ij,ij->i", Z, Z)
    squares = np.maximum(lengths[rows, None] + lengths - 2 * Z[rows] @ Z.T, np.finfo(float).eps * lengths.max())
    squares[np.arange(len(rows)), rows] = np.inf
    # An independent row with the same spread would be this far, which keeps a tight class from counting as one sample.
    stranger = np.minimum(np.where(level[rows, None] == level, np.inf, squares).min(axis=1), 2 * lengths[rows])
    most = max(1, min(MOST_COPIES, len(Z) // 4))
    near = np.argpartition(squares, most, axis=1)[:, : most + 1]
    near = np.take_along_axis(near, np.take_along_axis(squares, near, axis=1).argsort(axis=1), axis=1)
    ordered = np.minimum(np.take_along_axis(squares, near, axis=1), stranger[:, None]) + np.finfo(float).tiny
    gaps = ordered[:, :-1] / ordered[:, 1:]
    ratio = np.sqrt(gaps.min(axis=1))
    inside = (np.arange(most) <= gaps.argmin(axis=1)[:, None]) & (ratio < 1)[:, None]
    return ratio, np.where(inside, near[:, :-1], rows[:, None])


def _discoveries(ratio: Array, share: Array, dimension: float, rate: float) -> Array:
    """Which gaps are too wide for chance, at a false discovery `rate`.

    Among independent rows, the nearest has the same level as often as any other does, and one distance is below c times
    the next with probability c ** dimension.
    """
    chances = np.where(ratio < 1, share * ratio**dimension, 1)
    return (scipy.stats.false_discovery_control(chances) if chances.min() <= rate else chances) <= rate
