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
# Residuals are formed this many cells at a time, which stay in the cache.
BLOCK = 2**16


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
        left, spread, right = np.linalg.svd(scores, full_matrices=False)
        k = int((spread > NEGLIGIBLE * spread.max(initial=0)).sum())
        left, inverse = left[:, :k], right[:k].T / spread[:k]
        loadings = inverse @ (left.T @ X - np.outer(left.sum(axis=0), mean)) / scale
        leverage = np.einsum("ij,ij->i", left, left)
        free = np.maximum(1 - 1 / n - leverage, SELF_FITTED)
        usable = free > SELF_FITTED
        residuals = _residual_lengths(X, scores, loadings, mean, scale)[usable] / free[usable]
        floor = NEGLIGIBLE * float(np.linalg.norm(spread) + np.linalg.norm(mean / scale))
        score_limit = _score_limit(n * leverage[usable] / free[usable], n, k)
        whitening = inverse * np.sqrt(max(n - 1, 1))
        growth = _growth(X, whitening.T @ components / scale)
        # Larger scores carry more of the loadings' error into the residual.
        carried = (n + growth * score_limit**2) / (n + score_limit**2)
        residual_limit = max(_residual_limit(residuals) * carried**0.5, floor)
        return cls(loadings, whitening, score_limit * growth**0.5, residual_limit)

    def distances(self, X: Array, scores: Array, mean: Array, scale: Array) -> dict[str, Array]:
        """Each row's Mahalanobis distance among the scores, the length of Z - T P, and whether either is too large."""
        score = np.linalg.norm(scores @ self.whitening, axis=1)
        residual = _residual_lengths(X, scores, self.loadings, mean, scale)
        outside = (score > self.score_limit) | (residual > self.residual_limit)
        return {"score_distance": score, "residual_distance": residual, "outside": outside}


def importance(scores: Array, components: Array, coef: Array) -> Array:
    """Variable importance in projection (p,), for `coef` (r, p) on Z. Its mean square is 1, unless `coef` is zero.

    A predictor's squared weights in the components are averaged by what each adds to the linear predictor's variance.
    """
    added = ((np.linalg.qr(scores, mode="r") @ (components @ coef.T)) ** 2).sum(axis=1)
    if not added.any():
        return np.zeros(components.shape[1])
    return np.sqrt(components.shape[1] * (added / added.sum()) @ components[: len(added)] ** 2)


def _growth(X: Array, weights: Array) -> float:
    """How many times larger a score's variance may be in new rows, for `weights` (k, p) that whiten the training rows.

    A fit can pick a combination of columns that varies little by chance. Marchenko and Pastur's lower edge bounds that
    luck, and none is needed to explain a variance that independent columns would give.
    """
    kept = weights.any(axis=0)
    edge = (1 - np.sqrt((kept.sum() - len(weights)) / len(X))) ** 2
    if edge >= 1:
        return 1.0
    independent = np.linalg.norm(weights[:, kept] * X[:, kept].std(axis=0), 2) ** 2
    return float(np.clip(independent, 1, 1 / max(edge, 1 / MOST_GROWTH)))


def _residual_lengths(X: Array, scores: Array, loadings: Array, mean: Array, scale: Array) -> Array:
    design, model = np.column_stack([np.ones(len(X)), scores]), np.vstack([mean, loadings * scale])
    squares, weights, step = np.empty(len(X)), scale**-2.0, max(len(model), BLOCK // X.shape[1])
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        block = design[rows] @ model
        block -= X[rows]
        squares[rows] = np.square(block, out=block) @ weights
    return np.sqrt(squares)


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
