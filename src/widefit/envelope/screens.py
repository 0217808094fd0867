"""Two ways to narrow many columns to few, neither of which forms a p by p matrix."""

import numpy as np
from scipy import special

from widefit.core import lasso
from widefit.core.types import Array
from widefit.envelope.objective.moments import varies, whitened

# The lasso screens along this many principal components of the responses at most.
MOST_PATHS = 5
# Forward selection goes on for this many steps past its last significant one, as columns may help only together.
PATIENCE = 2
# The number of useless columns that stepwise selection is expected to keep. The envelope's penalty removes them.
FALSE_COLUMNS = 1.0
LEVEL = 0.1


def unit_columns(X: Array) -> Array:
    """The columns of X (n, p) as rows (p, n), centred and of length 1. A constant one is 0."""
    columns = np.array(X.T, order="C")
    columns -= columns.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.einsum("pn,pn->p", columns, columns))
    columns /= np.where(varies(X), lengths, np.inf)[:, None]
    return columns


def lasso_screens(columns: Array, Y: Array, sizes: list[int]) -> list[Array]:
    """For each size, the columns of the deepest lasso fit no larger than it, joined over the components of Y (n, r)."""
    screens = [np.zeros(0, int) for _ in sizes]
    for y in np.ascontiguousarray(whitened(Y).T[:MOST_PATHS]) if sizes else ():
        table = lasso.follow(columns, y, sizes[-1], np.zeros(0))[0]
        reached = np.count_nonzero(table[:, 0] >= 0)
        for i, size in enumerate(np.minimum(sizes, reached)):
            screens[i] = np.union1d(screens[i], table[size - 1, :size])
    return screens


def stepwise(columns: Array, Y: Array, most: int, fewest: int = 0) -> Array:
    """The columns that explain the whitened responses Y (n, m), by exact partial F tests, forward and then backward.

    Many responses dilute each test, so it is repeated on the canonical variates that the first round found.
    """
    level = min(LEVEL, FALSE_COLUMNS / len(columns))
    kept = _backward(columns, Y, _forward(columns, Y, [], level, most, fewest), level, fewest)
    if len(kept) and Y.shape[1] > 1:
        variates = _canonical_variates(columns[kept], Y, fewest)
        kept = _backward(columns, variates, _forward(columns, variates, kept, level, most, fewest), level, fewest)
    return np.sort(np.array(kept, int))


def _p_value(share: float, Y: Array, others: int) -> float:
    """The chance that a useless column has this squared partial correlation with Y, given `others` columns."""
    n, m = Y.shape
    return special.betaincc(m / 2, max(n - 1 - others - m, 1) / 2, min(share, 1.0))


def _precision(residuals: Array) -> Array:
    return np.linalg.inv(residuals.T @ residuals + lasso.DEPENDENT * np.eye(residuals.shape[1]))


def _forward(columns: Array, Y: Array, start: list[int], level: float, most: int, fewest: int) -> list[int]:
    kept, basis, residuals = list(start), np.linalg.qr(columns[start].T)[0], Y
    residuals = Y - basis @ (basis.T @ Y)
    cross, overlaps = columns @ residuals, columns @ basis
    rest = np.einsum("pn,pn->p", columns, columns) - np.einsum("pk,pk->p", overlaps, overlaps)
    useful = len(kept)
    while len(kept) < max(fewest, min(most, useful + PATIENCE + 1)) and rest.max() > lasso.DEPENDENT:
        shares = np.einsum("pm,pm->p", cross @ _precision(residuals), cross)
        shares = np.where(rest > lasso.DEPENDENT, shares / np.maximum(rest, lasso.DEPENDENT), -1.0)
        best = int(np.argmax(shares))
        if _p_value(shares[best], Y, len(kept)) < level:
            useful = len(kept) + 1
        kept.append(best)
        fresh = columns[best] - basis @ (columns[best] @ basis)
        fresh -= basis @ (fresh @ basis)
        fresh /= np.linalg.norm(fresh)
        overlap, explained = columns @ fresh, fresh @ residuals
        basis, residuals = np.column_stack([basis, fresh]), residuals - np.outer(fresh, explained)
        cross, rest = cross - np.outer(overlap, explained), rest - overlap**2
    return kept


def _backward(columns: Array, Y: Array, kept: list[int], level: float, fewest: int) -> list[int]:
    while len(kept) > fewest:
        basis, triangle = np.linalg.qr(columns[kept].T)
        duals = np.linalg.inv(triangle)
        effects = duals @ (basis.T @ Y) / np.linalg.norm(duals, axis=1)[:, None]
        ratios = np.einsum("km,km->k", effects @ _precision(Y - basis @ (basis.T @ Y)), effects)
        worst = int(np.argmin(ratios))
        if _p_value(ratios[worst] / (1 + ratios[worst]), Y, len(kept) - 1) < level:
            break
        kept = kept[:worst] + kept[worst + 1 :]
    return kept


def _canonical_variates(columns: Array, Y: Array, given: int) -> Array:
    """The combinations of Y that the columns explain: a `given` number, or as many as Bartlett's test finds."""
    (n, m), k = Y.shape, len(columns)
    _, correlations, directions = np.linalg.svd(np.linalg.qr(columns.T)[0].T @ Y, full_matrices=False)
    lost = -np.log(np.maximum(1 - correlations**2, lasso.DEPENDENT))
    ranks = np.arange(len(lost))
    chances = special.chdtrc((k - ranks) * (m - ranks), (n - 1 - (k + m + 1) / 2) * np.cumsum(lost[::-1])[::-1])
    return Y @ directions[: given or max(1, np.count_nonzero(chances < 1e-3))].T
