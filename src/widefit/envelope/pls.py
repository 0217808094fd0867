"""SIMPLS (de Jong, 1993) and sparse PLS (Chun and Keles, 2010), for centred X (n, p) and Y (n, r).

Each gives the fits of all smaller sizes on the way to the one asked for, and neither forms a p by p matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from widefit.core.types import Array

# A covariance or a score that has fallen to this share of its first size is rounding error.
EXHAUSTED = 1e-14
# Only the zeros of a sparse direction are used, and they settle long before its entries move by less than this.
DIRECTION_TOLERANCE = 1e-8
MAX_ITER = 2000


@dataclass(frozen=True)
class Factors:
    """`weights` (d, p) give orthonormal scores X weights', on which Y has the coefficients `loadings` (d, r)."""

    weights: Array
    loadings: Array
    n_iter: int
    converged: bool = True

    @property
    def coef(self) -> Array:
        """The coefficients (r, p)."""
        return self.loadings.T @ self.weights

    def predict(self, X: Array) -> Array:
        """The centred predictions (m, r) for centred X (m, p)."""
        return X @ self.weights.T @ self.loadings

    def first(self, d: int) -> "Factors":
        """The fit on the first d components."""
        return Factors(self.weights[:d], self.loadings[:d], d)


def simpls(X: Array, Y: Array, d: int) -> Factors:
    """At most d components: fewer if they already give least squares.

    Scores and X loadings are orthogonalised against all earlier ones, as rounding error undoes the short recurrence
    on collinear data.
    """
    n, p = X.shape
    d = min(d, n - 1, p)
    weights, scores, spanned = np.empty((d, p)), np.empty((d, n)), np.empty((d, p))
    cross = Y.T @ X
    floor, longest = EXHAUSTED * np.linalg.norm(cross), 0.0
    k = 0
    while k < d and np.linalg.norm(cross) > floor:
        weight = _leading_direction(cross)
        score = X @ weight
        overlap = scores[:k] @ score
        score -= overlap @ scores[:k]
        length = float(np.linalg.norm(score))
        if length <= EXHAUSTED * (longest := max(longest, length)):
            break
        scores[k], weights[k] = score / length, (weight - overlap @ weights[:k]) / length
        k += 1
        if k < d:
            loading = _project_out(_project_out(scores[k - 1] @ X, spanned[: k - 1]), spanned[: k - 1])
            spanned[k - 1] = loading / np.linalg.norm(loading)
            cross = _project_out(cross, spanned[:k])
    return Factors(weights[:k], scores[:k] @ Y, k)


def simpls_path(X: Array, Y: Array, d: int) -> Iterator[Factors]:
    """The SIMPLS fits of 0 to d components."""
    return map(simpls(X, Y, d).first, range(d + 1))


def sparse_path(X: Array, Y: Array, d: int, eta: float) -> Iterator[Factors]:
    """The sparse fits after 0 to d steps, as in R's spls with kappa = 0.5, select = "pls2" and fit = "simpls".

    Step k adds the predictors in a sparse direction for the residuals, and fits k components on all those kept.
    """
    p = X.shape[1]
    fit, kept = Factors(np.zeros((0, p)), np.zeros((0, Y.shape[1])), 0), np.zeros(p, bool)
    floor = EXHAUSTED * np.linalg.norm(Y.T @ X)
    yield fit
    for k in range(1, d + 1):
        cross = (Y - fit.predict(X)).T @ X
        if np.linalg.norm(cross) > floor:
            direction, n_iter, converged = sparse_direction(cross, eta)
            kept |= direction != 0
            small = simpls(X[:, kept], Y, k)
            weights = np.zeros((len(small.weights), p))
            weights[:, kept] = small.weights
            fit = Factors(weights, small.loadings, fit.n_iter + n_iter, fit.converged and converged)
        yield fit


def sparse_direction(cross: Array, eta: float) -> tuple[Array, int, bool]:
    """A unit fixed point (p,) of c -> threshold(M M c), M = cross' cross; the iterations; and whether they converged.

    The threshold is soft, at `eta` times the largest entry. There may be several fixed points. We start from equal
    entries, as R does, unless they have no covariance with Y: the rows of X may all have one sum.
    """
    cross = cross / np.linalg.norm(cross)
    direction = np.full(cross.shape[1], cross.shape[1] ** -0.5)
    if np.linalg.norm(cross @ direction) < DIRECTION_TOLERANCE:
        direction = _leading_direction(cross)
    for n_iter in range(1, MAX_ITER + 1):
        previous, target = direction, cross @ (cross @ direction @ cross) @ cross
        size = np.abs(target)
        direction = np.copysign(np.maximum(size - eta * size.max(), 0), target)
        direction /= np.linalg.norm(direction)
        if len(cross) == 1 or np.abs(direction - previous).max() < DIRECTION_TOLERANCE:
            return direction, n_iter, True
    return direction, MAX_ITER, False


def _leading_direction(cross: Array) -> Array:
    """The first right singular vector (p,) of `cross` (r, p)."""
    r, p = cross.shape
    if r > p:
        return np.linalg.eigh(cross.T @ cross)[1][:, -1]
    direction = cross[0] if r == 1 else np.linalg.eigh(cross @ cross.T)[1][:, -1] @ cross
    return direction / np.linalg.norm(direction)


def _project_out(rows: Array, orthonormal: Array) -> Array:
    return rows - rows @ orthonormal.T @ orthonormal
