"""Two ways to narrow many columns to few, neither of which forms a p by p matrix."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.linalg import lapack

from widefit.core import lasso
from widefit.core.ridge_paths import LeastSquares
from widefit.core.types import Array
from widefit.envelope.objective.moments import whitened

# The lasso screens along this many principal components of the responses at most.
MOST_PATHS = 5
# Forward selection goes on for this many steps past its last significant one, as columns may help only together.
LOOK_AHEAD = 2
# Among few columns, no test is laxer than this.
LEVEL = 0.1
# A false canonical variate would dilute every later test, so one must pass this level.
RANK_LEVEL = 1e-3
# When responses are too many for the rows, this share of n principal components stands for them.
RESPONSE_SHARE = 1 / 4


def lasso_screens(problem: LeastSquares, sizes: list[int], most: float = np.inf) -> list[Array]:
    """For each size, the columns of the deepest lasso fit no larger than it, joined over the components of Y.

    A component is left out where it would take the screen beyond `most` columns.
    """
    screens = [np.zeros(0, int) for _ in sizes]
    for y in np.ascontiguousarray(whitened(problem.Y).T[:MOST_PATHS]) if sizes else ():
        table = lasso.follow(problem.columns, y, sizes[-1], np.zeros(0))[0]
        reached = np.count_nonzero(table[:, 0] >= 0)
        for i, size in enumerate(np.minimum(sizes, reached)):
            if len(joined := np.union1d(screens[i], table[size - 1, :size])) <= most:
                screens[i] = joined
    return screens


def stepwise(problem: LeastSquares, Y: Array, most: int, fewest: int, false_columns: float) -> tuple[Array, int]:
    """The columns that partial F tests keep, forward and then backward, and the rank of their effect on Y.

    Y holds some of the problem's responses. The tests are expected to keep `false_columns` useless ones.
    Many responses dilute each test, so it is repeated on the canonical variates that the first round found.
    """
    freedom = problem.data.freedom
    Y = whitened(Y)[:, : max(1, int(RESPONSE_SHARE * (freedom + 1)))]
    tests = FTests(problem.columns, Y, freedom, min(LEVEL, false_columns / len(problem.columns)), fewest)
    kept = tests.backward(tests.forward([], most)) if Y.size else []
    if kept and Y.shape[1] > 1:
        tests = replace(tests, Y=tests.canonical_variates(kept))
        kept = tests.backward(tests.forward(kept, most))
    return np.sort(np.array(kept, int)), tests.Y.shape[1]


@dataclass(frozen=True)
class FTests:
    """Tests at one `level` of whether `columns` (p, rows) explain whitened Y (rows, m). They keep `fewest` at least."""

    columns: Array
    Y: Array
    freedom: float
    level: float
    fewest: int

    def forward(self, start: list[int], most: int) -> list[int]:
        """Add the best column, again and again, until a few in a row are not significant."""
        columns, kept, useful = self.columns, list[int](), len(start)
        basis, residuals = np.zeros((0, len(self.Y))), self.Y.T
        cross, rest = residuals @ columns.T, np.einsum("pn,pn->p", columns, columns)
        while len(kept) < max(self.fewest, len(start), min(most, useful + LOOK_AHEAD + 1)):
            if len(kept) < len(start):
                best = start[len(kept)]
            else:
                rest[rest <= lasso.DEPENDENT] = np.inf
                shares = _in_metric_of(residuals, cross) / rest - np.isinf(rest)
                if shares[best := int(shares.argmax())] < 0:
                    break
                useful = len(kept) + 1 if self._is_significant(shares[best], len(kept)) else useful
            kept.append(best)
            fresh = columns[best] - basis.dot(columns[best]).dot(basis)
            fresh -= basis.dot(fresh).dot(basis)
            fresh /= math.sqrt(fresh.dot(fresh))
            overlap, explained = columns.dot(fresh), residuals.dot(fresh)[:, None]
            basis, residuals = np.concatenate([basis, fresh[None]]), residuals - explained * fresh
            cross -= explained * overlap
            rest -= overlap * overlap
        return kept[: max(useful, self.fewest)]

    def backward(self, kept: list[int]) -> list[int]:
        """Remove the worst column until all are significant."""
        while (k := len(kept)) > self.fewest:
            # The triangle of [columns, Y] holds the columns' own, what they explain, and a root of the residuals.
            triangle = np.triu(lapack.dgeqrf(np.concatenate([self.columns[kept], self.Y.T]).T)[0])
            duals = lapack.dtrtri(triangle[:k, :k])[0]
            ratios = _in_metric_of(triangle[k:, k:].T, duals.dot(triangle[:k, k:]).T) / np.square(duals).sum(axis=1)
            worst = int(ratios.argmin())
            if self._is_significant(ratios[worst] / (1 + ratios[worst]), k - 1):
                break
            kept = kept[:worst] + kept[worst + 1 :]
        return kept

    def canonical_variates(self, kept: list[int]) -> Array:
        """The combinations of Y that the kept columns explain: `fewest`, or as many as Bartlett's test finds."""
        m, k, basis = self.Y.shape[1], len(kept), np.linalg.qr(self.columns[kept].T)[0]
        _, correlations, directions = np.linalg.svd(basis.T @ self.Y, full_matrices=False)
        lost = -np.log(np.maximum(1 - correlations**2, lasso.DEPENDENT))
        ranks, rows = np.arange(len(lost)), self.freedom - (k + m + 1) / 2
        chances = special.chdtrc((k - ranks) * (m - ranks), rows * np.cumsum(lost[::-1])[::-1])
        return self.Y @ directions[: self.fewest or max(1, np.count_nonzero(chances < RANK_LEVEL))].T

    def _is_significant(self, share: float, others: int) -> bool:
        """Whether a useless column would rarely have this squared partial correlation, given `others` columns."""
        m = self.Y.shape[1]
        return bool(special.betainc(max(self.freedom - others - m, 1) / 2, m / 2, max(1 - share, 0.0)) < self.level)


def _in_metric_of(residuals: Array, effects: Array) -> Array:
    """e' (R R')^-1 e for each column e of `effects` (m, any), where R holds the `residuals` (m, rows)."""
    products = residuals.dot(residuals.T)
    if len(products) == 1:
        return np.asarray(np.square(effects[0]) / (products.item() + lasso.DEPENDENT))
    return np.einsum("mp,mp->p", np.linalg.inv(products + lasso.DEPENDENT * np.eye(len(products))) @ effects, effects)
