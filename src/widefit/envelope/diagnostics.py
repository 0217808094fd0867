"""Which predictors a model leans on, and how far a sample lies from those on which it was fitted.

Z is X, centred and scaled. Its scores are T = Z W', for components W (d, p), and it is rebuilt from them as T P.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from widefit.core.types import Array

# The share of new samples like the training ones that should pass each of the two limits.
FALSE_ALARMS = 0.005
# A combination of scores, or a residual, that is this much smaller than the data's spread is rounding error.
NEGLIGIBLE = 1e-9
# A row with a leverage this near to 1 is rebuilt from itself alone, and says nothing about new rows.
SELF_FITTED = 1e-6
# The allowance for larger scores in new rows stops here, so that a gross outlier is always outside.
MOST_GROWTH = 25.0
# Residuals are formed this many cells at a time, of at most this many columns, which stay in the cache.
BLOCK, WIDTH = 2**16, 2**11
# Cross-products whose eigenvalues are within this ratio give singular vectors to ten digits.
WELL_CONDITIONED = 1e-6


@dataclass(frozen=True)
class Calibration:
    """The loadings P (d, p), a `whitening` (d, k) of the scores, and the limit of each distance."""

    loadings: Array
    whitening: Array
    score_limit: float
    residual_limit: float

    @classmethod
    def from_data(cls, X: Array, scores: Array, components: Array, mean: Array, scale: Array) -> "Calibration":
        """Limits for new rows, from the distance of each training row to the model of the others."""
        n = len(X)
        left, spread, right = _svd(scores)
        k = int((spread > NEGLIGIBLE * spread.max(initial=0)).sum())
        left, inverse = left[:, :k], right[:k].T / spread[:k]
        explained = left.T @ X - np.outer(left.sum(axis=0), mean)
        loadings = inverse @ explained / scale
        leverage = np.einsum("ij,ij->i", left, left)
        free = np.maximum(1 - 1 / n - leverage, SELF_FITTED)
        usable = free > SELF_FITTED
        lengths, unexplained = _residuals(X, scores, loadings, mean, scale)
        residuals = lengths[usable] / free[usable]
        floor = NEGLIGIBLE * float(np.linalg.norm(spread) + np.linalg.norm(mean / scale))
        score_limit = _score_limit(n * leverage[usable] / free[usable], n, k)
        whitening = inverse * np.sqrt(max(n - 1, 1))
        growth = _growth(n, (unexplained + np.square(explained).sum(axis=0)) / n, whitening.T @ components / scale)
        # Larger scores carry more of the loadings' error into the residual.
        carried = (n + growth * score_limit**2) / (n + score_limit**2)
        residual_limit = max(_residual_limit(residuals) * carried**0.5, floor)
        return cls(loadings, whitening, score_limit * growth**0.5, residual_limit)

    def distances(self, X: Array, scores: Array, mean: Array, scale: Array) -> dict[str, Array]:
        """Each row's Mahalanobis distance among the scores, the length of Z - T P, and whether either is too large."""
        score = np.linalg.norm(scores @ self.whitening, axis=1)
        residual = _residuals(X, scores, self.loadings, mean, scale)[0]
        outside = (score > self.score_limit) | (residual > self.residual_limit)
        return {"score_distance": score, "residual_distance": residual, "outside": outside}


def importance(scores: Array, components: Array, coef: Array) -> Array:
    """Variable importance in projection (p,), for `coef` (r, p) on Z. Its mean square is 1, unless `coef` is zero.

    A predictor's squared weights in the components are averaged by what each adds to the linear predictor's variance.
    """
    _, spread, right = _svd(scores)
    added = ((np.linalg.qr(spread[:, None] * right, mode="r") @ (components @ coef.T)) ** 2).sum(axis=1)
    if not added.any():
        return np.zeros(components.shape[1])
    return np.sqrt(components.shape[1] * (added / added.sum()) @ components[: len(added)] ** 2)


def _growth(n: int, variances: Array, weights: Array) -> float:
    """How many times larger a score's variance may be in new rows, for `weights` (k, p) that whiten the training rows.

    A fit can pick a combination of columns that varies little by chance. Marchenko and Pastur's lower edge bounds that
    luck, and none is needed to explain a variance that independent columns would give.
    """
    kept = weights.any(axis=0)
    edge = (1 - np.sqrt((kept.sum() - len(weights)) / n)) ** 2
    if edge >= 1:
        return 1.0
    independent = np.linalg.eigvalsh(weights * variances @ weights.T)[-1]
    return float(np.clip(independent, 1, 1 / max(edge, 1 / MOST_GROWTH)))


def _svd(scores: Array) -> tuple[Array, Array, Array]:
    """The thin SVD, from the cross-products where those keep enough digits."""
    squares, vectors = np.linalg.eigh(scores.T @ scores)
    if not squares.size or not squares[0] > WELL_CONDITIONED * squares[-1]:
        return np.linalg.svd(scores, full_matrices=False)
    spread, vectors = np.sqrt(squares[::-1]), vectors[:, ::-1]
    return scores @ (vectors / spread), spread, vectors.T


def _residuals(X: Array, scores: Array, loadings: Array, mean: Array, scale: Array) -> tuple[Array, Array]:
    """The length of each row (n,) of Z - T P, and the sum of squares of each column (p,) in the units of X."""
    design, model = np.column_stack([np.ones(len(X)), scores]), np.vstack([mean, loadings * scale])
    by_row, by_column, weights, width = np.zeros(len(X)), np.zeros(X.shape[1]), scale**-2.0, min(X.shape[1], WIDTH)
    ones = np.ones(BLOCK // width)
    for left in range(0, X.shape[1], width):
        columns = slice(left, left + width)
        part = model[:, columns].copy()
        for top in range(0, len(X), len(ones)):
            rows = slice(top, top + len(ones))
            block = design[rows] @ part
            block -= X[rows, columns]
            by_row[rows] += np.square(block, out=block) @ weights[columns]
            by_column[columns] += ones[: len(block)] @ block
    return np.sqrt(by_row), by_column


def _score_limit(squares: Array, n: int, k: int) -> float:
    """Hotelling's limit for a new normal row, or the training rows' own if their tails are heavier."""
    if k == 0:
        return 0.0
    hotelling = k * (n * n - 1) / (n * (n - k)) * special.fdtri(k, n - k, 1 - FALSE_ALARMS)
    return float(np.sqrt(max(hotelling, _rarely_passed(squares))))


def _residual_limit(lengths: Array) -> float:
    """A prediction limit for the cube root of a sum of squares, which is near normal (Wilson and Hilferty, 1931)."""
    n, roots = len(lengths), lengths ** (2 / 3)
    if n < 2:
        return _rarely_passed(lengths)
    normal = roots.mean() + special.stdtrit(n - 1, 1 - FALSE_ALARMS) * roots.std(ddof=1) * np.sqrt(1 + 1 / n)
    return max(float(normal**1.5), _rarely_passed(lengths))


def _rarely_passed(values: Array) -> float:
    """The order statistic that a new value passes with probability `FALSE_ALARMS`, or the largest of too few."""
    above = max(1, int(FALSE_ALARMS * (len(values) + 1)))
    return float(np.sort(values)[-above]) if len(values) else 0.0
