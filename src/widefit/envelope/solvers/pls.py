"""SIMPLS (de Jong, 1993) and sparse PLS (Chun and Keles, 2010), for centred X (n, p) and Y (n, r).

Each gives the fits of all smaller sizes on the way to the one asked for, and neither forms a p by p matrix.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, repeat

import numpy as np

from widefit.core.ridge import eigh
from widefit.core.types import Array

# A covariance or a score that has fallen to this share of its first size is rounding error.
EXHAUSTED = 1e-14
# Only the zeros of a sparse direction are used, and they settle long before its entries move by less than this.
DIRECTION_TOLERANCE = 1e-8
MAX_ITER = 2000


@dataclass(frozen=True)
class Factors:
    """`weights` (d, p) give the orthonormal `scores` (d, n), on which Y has the coefficients `loadings` (d, r)."""

    weights: Array
    scores: Array
    loadings: Array
    n_iter: int
    converged: bool = True

    @property
    def coef(self) -> Array:
        """The coefficients (r, p)."""
        return self.loadings.T @ self.weights


def simpls_path(X: Array, Y: Array, d: int) -> Iterator[Factors]:
    """The SIMPLS fits of 0 to d components. Once one gives least squares, the later ones repeat it.

    Scores and X loadings are orthogonalised against all earlier ones, as rounding error undoes the short recurrence
    on collinear data.
    """
    n, p = X.shape
    most = min(d, n - 1, p)
    weights, scores, spanned, loadings = (np.empty((most, size)) for size in (p, n, p, Y.shape[1]))
    yield (fit := Factors(weights[:0], scores[:0], loadings[:0], 0))
    cross = Y.T @ X
    floor, longest = EXHAUSTED * _length(cross), 0.0
    for k in range(most):
        if k:
            loading = _project_out(_project_out(scores[k - 1] @ X, spanned[: k - 1]), spanned[: k - 1])
            spanned[k - 1] = loading / _length(loading)
            cross = _project_out(cross, spanned[:k])
        if not _length(cross) > floor:
            break
        weight = _leading_direction(cross)
        score = X @ weight
        overlap = scores[:k].dot(score)
        score -= overlap.dot(scores[:k])
        length = _length(score)
        if length <= EXHAUSTED * (longest := max(longest, length)):
            break
        scores[k], weights[k] = score / length, (weight - overlap.dot(weights[:k])) / length
        loadings[k] = scores[k].dot(Y)
        yield (fit := Factors(weights[: k + 1], scores[: k + 1], loadings[: k + 1], k + 1))
    yield from repeat(fit, d - len(fit.weights))


def sparse_path(X: Array, Y: Array, d: int, eta: float) -> Iterator[Factors]:
    """The sparse fits after 0 to d steps, as in R's spls with kappa = 0.5, select = "pls2" and fit = "simpls".

    Step k adds the predictors in a sparse direction for the residuals, and fits k components on all those kept. A step
    that adds none carries on with the fit before it.
    """
    p = X.shape[1]
    fit, kept = Factors(np.zeros((0, p)), np.zeros((0, len(X))), np.zeros((0, Y.shape[1])), 0), np.zeros(p, bool)
    floor, later = EXHAUSTED * _length(Y.T @ X), iter([fit])
    yield fit
    for k in range(1, d + 1):
        cross = (Y - fit.scores.T @ fit.loadings).T @ X
        if _length(cross) > floor:
            direction, n_iter, converged = (np.zeros(p), 0, True) if kept.all() else sparse_direction(cross, eta)
            if direction[~kept].any():
                kept |= direction != 0
                later = islice(simpls_path(X[:, kept], Y, d), k, None)
            small = next(later)
            weights = np.zeros((len(small.weights), p))
            weights[:, kept] = small.weights
            fit = Factors(weights, small.scores, small.loadings, fit.n_iter + n_iter, fit.converged and converged)
        yield fit


def sparse_direction(cross: Array, eta: float) -> tuple[Array, int, bool]:
    """A unit fixed point (p,) of c -> threshold(M M c), M = cross' cross; the iterations; and whether they converged.

    The threshold is soft, at `eta` times the largest entry. There may be several fixed points. We start from equal
    entries, as R does, unless they have no covariance with Y: the rows of X may all have one sum.
    """
    cross = cross / _length(cross)
    direction = np.full(cross.shape[1], cross.shape[1] ** -0.5)
    if _length(cross @ direction) < DIRECTION_TOLERANCE:
        direction = _leading_direction(cross)
    back = cross @ cross.T @ cross if len(cross) <= cross.shape[1] else cross @ (cross.T @ cross)
    for n_iter in range(1, MAX_ITER + 1):
        previous, target = direction, cross.dot(direction).dot(back)
        size = np.abs(target)
        direction = np.copysign(np.maximum(size - eta * size.max(), 0), target)
        direction /= _length(direction)
        if len(cross) == 1 or np.abs(direction - previous).max() < DIRECTION_TOLERANCE:
            return direction, n_iter, True
    return direction, MAX_ITER, False


def _leading_direction(cross: Array) -> Array:
    """The first right singular vector (p,) of `cross` (r, p)."""
    r, p = cross.shape
    if r > p:
        return eigh(cross.T @ cross)[1][:, -1]
    direction = cross[0] if r == 1 else eigh(cross.dot(cross.T))[1][:, -1].dot(cross)
    return direction / _length(direction)


def _project_out(rows: Array, orthonormal: Array) -> Array:
    return np.asarray(rows - rows.dot(orthonormal.T).dot(orthonormal))


def _length(array: Array) -> float:
    """The root of the sum of squares. Tuning makes so many small calls that numpy's checks would outweigh it."""
    return math.sqrt(np.vdot(array, array))
