"""The envelope objective f(G) = log|G M G'| + log|G N G'| - 2 log|G G'|, and the moments behind it.

This is objective (37) of the supplement without its penalty. In the linear model M is S_X|Y,
and N is the inverse of S_X. Covariances use divisor n.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from widefit.core.ridge import eigh
from widefit.core.types import Array

# Eigenvalues of X'X keep half their digits down to this share of the largest. Below it we decompose X itself.
GRAM_CONDITION = 1e-9
# Squared canonical correlations stay below this, so that M is positive definite when X fits Y exactly.
LARGEST_FIT = 1 - 1e-10


def principal_axes(X: Array, rows: float) -> tuple[Array, Array]:
    """The non-zero eigenvalues (k,) of X'X, largest first, and their eigenvectors (k, p).

    X is centred, and stands for this many `rows`, whose rounding errors it carries.
    """
    n, p = X.shape
    values, vectors = eigh(X.T @ X if n > p else X @ X.T)
    values, vectors = values[::-1][: n - 1], vectors.T[::-1][: n - 1]
    if not values.size or values[-1] > GRAM_CONDITION * values[0]:
        return values, np.ascontiguousarray(vectors) if n > p else vectors / np.sqrt(values)[:, None] @ X
    _, singular, vectors = np.linalg.svd(np.linalg.qr(X, mode="r") if n > p else X, full_matrices=False)
    rank = min(n - 1, np.count_nonzero(singular > singular[0] * max(rows, p) * np.finfo(float).eps))
    return singular[:rank] ** 2, vectors[:rank]


def matrix_of(values: Array, axes: Array) -> Array:
    """The matrix (q, q) with these positive eigenvalues (k,) on the `axes` (k, q)."""
    root = axes * np.sqrt(values)[:, None]
    return root.T @ root


def orthonormal_rows(basis: Array) -> Array:
    """Orthonormal rows with the span of `basis` (d, k), d <= k. Small bases cost a fifth of what numpy's QR does."""
    if not basis.size:
        return basis
    return np.asarray(linalg.lapack.dorgqr(*linalg.lapack.dgeqrf(basis.T)[:2])[0].T)


def signed(rows: Array) -> Array:
    """The rows (d, k), each with its largest entry made positive."""
    return np.asarray(rows * np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)])[:, None] + 0.0)


@dataclass(frozen=True)
class Objective:
    """M and N in an orthonormal basis `axes` (k, p), where N = diag(n) and M = diag(m) - left' right.

    `signal` (r, k) holds the responses' covariances with the axes, from which the starts are made.
    """

    axes: Array
    m: Array
    n: Array
    left: Array
    right: Array
    signal: Array

    @classmethod
    def from_moments(cls, values: Array, axes: Array, signal: Array) -> Objective:
        """S_X has these eigenvalues and axes, and `signal` (r, k) is the axes' covariance with whitened responses."""
        _, correlations, directions = np.linalg.svd(signal / np.sqrt(values), full_matrices=False)
        signal = np.minimum(correlations, np.sqrt(LARGEST_FIT))[:, None] * directions * np.sqrt(values)
        return cls(axes, np.ascontiguousarray(values), 1 / values, signal, signal, signal)

    @classmethod
    def from_matrices(cls, M: Array, N: Array, signal: Array) -> Objective:
        """Any positive definite M and N (p, p), with `signal` (r, p) in the predictors' own coordinates."""
        n, vectors = np.linalg.eigh(N)
        rotated = vectors.T @ M @ vectors
        m = np.diag(rotated).copy()
        n = np.maximum(n, n[-1] * np.finfo(float).eps)
        return cls(vectors.T.copy(), m, n, np.eye(len(m)), np.diag(m) - rotated, signal @ vectors)

    @cached_property
    def M(self) -> Array:
        """M (p, p) in the predictors' own coordinates."""
        return self._M_on(self.axes)

    @cached_property
    def N(self) -> Array:
        """N (p, p) in the predictors' own coordinates."""
        return matrix_of(self.n, self.axes)

    @cached_property
    def full_value(self) -> float:
        """f for the whole space, log|M| + log|N|."""
        root = np.sqrt(self.m)
        small = np.eye(len(self.left)) - (self.left / root) @ (self.right / root).T
        return float(np.linalg.slogdet(small)[1] + np.log(self.m * self.n).sum())

    def restricted(self, support: Array) -> Objective:
        """The oracle model of Proposition 1: the block of the full N, not the inverse of a block of S_X."""
        axes = self.axes[:, support]
        return Objective.from_matrices(self._M_on(axes), matrix_of(self.n, axes), self.signal @ axes)

    def alone(self, support: Array) -> Objective:
        """The objective that the predictors in `support` would have without the others."""
        axes = self.axes[:, support]
        _, singular, turn = np.linalg.svd(axes / np.sqrt(self.n)[:, None], full_matrices=False)
        return Objective.from_matrices(self._M_on(axes), matrix_of(singular**-2, turn), self.signal @ axes)

    def _M_on(self, axes: Array) -> Array:
        return matrix_of(self.m, axes) - (self.left @ axes).T @ (self.right @ axes)
