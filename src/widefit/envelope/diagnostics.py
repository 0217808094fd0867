"""Which predictors a model leans on, and how far a sample lies from those on which it was fitted.

Z is X, centred and scaled. Its scores are T = Z W', for components W (d, p), and it is rebuilt from them as T P.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from widefit.core.replicates import sketch_of, typical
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
BLOCK, WIDTH = 2**16, 2**13
# Cross-products whose eigenvalues are within this ratio give singular vectors to ten digits.
WELL_CONDITIONED = 1e-6
# Iglewicz and Hoaglin's limit for an outlier, in robust standard deviations.
UNUSUAL = 3.5
# A training row this many times beyond a limit that the others set is a bad measurement, and sets no limit itself.
GROSS = 2.0
# Suspect rows return in rounds, since each round widens the limits. Few tables need more than two.
MOST_ROUNDS = 4
# The median of fewer rows describes those samples, and not their batch.
SMALLEST_BATCH = 5
# A shared difference of this many typical residuals is a third of what a row then has unexplained, in squares.
DRIFT = 0.7


@dataclass(frozen=True)
class Drift:
    """How far a batch of new rows has moved, as a whole, from the training rows.

    `shift` is the length of the batch's median residual, over that of a typical training row's own. `outside` is the
    share of rows outside the calibration. It has `drifted` if the shift is clearly above 0.7, or most are outside.
    """

    shift: float
    outside: float
    drifted: bool

    def __str__(self) -> str:
        if not self.drifted:
            return "The batch shows no drift from the calibration."
        return (
            f"The batch has drifted from the calibration: its rows share a difference {self.shift:.1f} times as large "
            f"as a training row's own residual, and {self.outside:.0%} of them lie outside. Predictions may be biased. "
            "If the instrument changed, fit again with standards measured on both."
        )


@dataclass(frozen=True)
class Calibration:
    """The loadings P (d, p), a `whitening` (d, k) of the scores, and the limit of each distance.

    Where bad rows were set aside, the others' means differ from the model's by `centre` (d,) in the scores and by
    `shift` (p,) in X. `typical_residual` is the median residual distance, and 0 in a model of format 1.
    """

    loadings: Array
    whitening: Array
    score_limit: float
    residual_limit: float
    typical_residual: float = 0.0
    centre: Array | float = 0.0
    shift: Array | float = 0.0

    @classmethod
    def from_data(
        cls,
        X: Array,
        scores: Array,
        components: Array,
        mean: Array,
        scale: Array,
        classes: Array | None = None,
        is_shrunk: bool = False,
    ) -> Calibration:
        """Limits for new rows, from the training rows that are not grossly unlike the rest.

        Every row that stands out is first set aside, so that several bad ones cannot hide each other. Those return that
        the rest then allow, and so do the rows of any of the `classes` (n,) that would lose half of its own. A fit that
        `is_shrunk` by a validated ridge picks no direction that varies little by luck, so it gets no allowance.
        """
        searched = components * (not is_shrunk)
        whole, held_out, basis = cls._fitted(X, scores, searched, mean, scale)
        sketch = sketch_of(X) / sketch_of(scale[None])
        sketch -= typical(sketch)
        aside = np.asarray(is_unusual(np.column_stack([held_out, np.sqrt(np.vecdot(sketch, sketch))])).any(axis=1))
        if classes is not None:
            aside &= (2 * np.bincount(classes, aside) < np.bincount(classes))[classes]
        if not _may_be_gross(held_out, basis, aside):
            return whole
        found = whole
        for _ in range(MOST_ROUNDS):
            if not aside.any() or len(X) - aside.sum() <= max(len(X) / 2, len(components) + 2):
                return whole
            rows = X[~aside]
            centre, own = scores[~aside].mean(axis=0), rows.mean(axis=0)
            found = cls._fitted(rows, scores[~aside] - centre, searched, own, scale)[0]
            found = replace(found, centre=centre, shift=own - mean)
            far = found.distances(X[aside], scores[aside], mean, scale)
            gross = (far["score_distance"] > GROSS * found.score_limit) | (
                far["residual_distance"] > GROSS * found.residual_limit
            )
            if gross.all():
                break
            aside[aside] = gross
        return found if aside.any() else whole

    @classmethod
    def _fitted(
        cls, X: Array, scores: Array, components: Array, mean: Array, scale: Array
    ) -> tuple[Calibration, Array, Array]:
        """The limits that these rows set, each one's distances (n, 2) to the others' model, and orthonormal scores."""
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
        floor = NEGLIGIBLE * float(np.linalg.norm(spread) + np.linalg.norm(mean / scale))
        squares, residuals = n * leverage / free, np.maximum(lengths / free, floor)
        score_limit = _score_limit(squares[usable], n, k)
        whitening = inverse * np.sqrt(max(n - 1, 1))
        growth = _growth(n, (unexplained + np.square(explained).sum(axis=0)) / n, whitening.T @ components / scale)
        # Larger scores carry more of the loadings' error into the residual.
        carried = (n + growth * score_limit**2) / (n + score_limit**2)
        residual_limit = max(_residual_limit(residuals[usable]) * carried**0.5, floor)
        limits = score_limit * growth**0.5, residual_limit, float(np.median(residuals))
        return cls(loadings, whitening, *limits), np.column_stack([np.sqrt(squares), residuals]), left

    def distances(self, X: Array, scores: Array, mean: Array, scale: Array) -> dict[str, Array]:
        """Each row's Mahalanobis distance among the scores, the length of Z - T P, and whether either is too large."""
        score = np.linalg.norm((scores - self.centre) @ self.whitening, axis=1)
        residual = _residuals(X, scores - self.centre, self.loadings, mean + self.shift, scale)[0]
        outside = (score > self.score_limit) | (residual > self.residual_limit)
        return {"score_distance": score, "residual_distance": residual, "outside": outside}

    def drift(self, X: Array, scores: Array, mean: Array, scale: Array) -> Drift:
        """What these rows share that the components do not rebuild. A batch that is merely rich in y shares nothing."""
        shared = np.median((X - mean - self.shift) / scale - (scores - self.centre) @ self.loadings, axis=0)
        shift = float(np.linalg.norm(shared) / (self.typical_residual or self.residual_limit or 1))
        outside = float(self.distances(X, scores, mean, scale)["outside"].mean())
        # The median of m rows like the training ones is itself about 1 / sqrt(m) of a row's residual away.
        return Drift(shift, outside, len(X) >= SMALLEST_BATCH and (shift > DRIFT + 2 / len(X) ** 0.5 or outside > 0.5))


def robust_scores(values: Array) -> Array:
    """Each column of (n, k), less its median, over its robust standard deviation. A constant column gives zeros."""
    centred = values - np.median(values, axis=0)
    spread = np.median(np.abs(centred), axis=0) / scipy.special.ndtri(0.75)
    if not spread.all():
        spread = np.where(spread > 0, spread, values.std(axis=0))
    return centred / np.where(spread > 0, spread, np.inf)


def is_unusual(distances: Array) -> Array:
    """Which distances (n, k) lie far above their column's. Their 2/3 power is near normal (Wilson and Hilferty)."""
    return robust_scores(distances ** (2 / 3)) > UNUSUAL


def importance(scores: Array, components: Array, coef: Array) -> Array:
    """Variable importance in projection (p,), for `coef` (r, p) on Z. Its mean square is 1, unless `coef` is zero.

    A predictor's squared weights in the components are averaged by what each adds to the linear predictor's variance.
    """
    _, spread, right = _svd(scores)
    added = ((np.linalg.qr(spread[:, None] * right, mode="r") @ (components @ coef.T)) ** 2).sum(axis=1)
    if not added.any():
        return np.zeros(components.shape[1])
    return np.sqrt(components.shape[1] * (added / added.sum()) @ components[: len(added)] ** 2)


def _may_be_gross(distances: Array, basis: Array, aside: Array) -> bool:
    """Whether the rows `aside` need a fit to the rest, given their `distances` (n, 2) and orthonormal scores (n, k).

    They can hide each other by no more than their joint leverage, which also bounds how far they move the rest.
    """
    if not aside.any():
        return False
    n, k = basis.shape
    free, rest = 1 - aside.mean() - np.linalg.eigvalsh(basis[aside].T @ basis[aside]).max(initial=0), distances[~aside]
    if free < 1 / GROSS or len(rest) <= k + 1:
        return True
    limits = np.array([_score_limit(rest[:, 0] ** 2, n, k), _residual_limit(rest[:, 1])])
    return bool((distances[aside] > GROSS * free * limits).any())


def _growth(n: int, variances: Array, weights: Array) -> float:
    """How many times larger a score's variance may be in new rows, for `weights` (k, p) that whiten the training rows.

    A fit can pick a combination of columns that varies little by chance. Marchenko and Pastur's lower edge bounds that
    luck, and none is needed to explain a variance that independent columns would give.
    """
    if not (kept := weights.any(axis=0)).any():
        return 1.0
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
    hotelling = k * (n * n - 1) / (n * (n - k)) * scipy.special.fdtri(k, n - k, 1 - FALSE_ALARMS)
    return float(np.sqrt(max(hotelling, _rarely_passed(squares))))


def _residual_limit(lengths: Array) -> float:
    """A prediction limit for the cube root of a sum of squares, which is near normal (Wilson and Hilferty, 1931)."""
    n, roots = len(lengths), lengths ** (2 / 3)
    if n < 2:
        return _rarely_passed(lengths)
    normal = roots.mean() + scipy.special.stdtrit(n - 1, 1 - FALSE_ALARMS) * roots.std(ddof=1) * np.sqrt(1 + 1 / n)
    return max(float(normal**1.5), _rarely_passed(lengths))


def _rarely_passed(values: Array) -> float:
    """The order statistic that a new value passes with probability `FALSE_ALARMS`, or the largest of too few."""
    above = max(1, int(FALSE_ALARMS * (len(values) + 1)))
    return float(np.sort(values)[-above]) if len(values) else 0.0
