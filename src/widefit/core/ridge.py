"""Ridge regression for tables and images: its path, the ridge of highest likelihood, and re-weighting of the columns.

Arrays here have lost their intercept and covariates, and their rows carry any weights or whitening. So the model is
Y = X b + e, with independent errors and the penalty `ridge` |b|^2. `freedom` counts the rows less the fixed terms.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from widefit.core.types import Array

# An eigenvalue of a matrix of cross-products below this share of the largest is rounding error.
NEGLIGIBLE_VARIANCE = 1e-14
# The ridges tried, as shares of the columns' total variance: from a fit of nearly zero to what precise spectra need.
RIDGE_SHARES = np.logspace(1, -12, 27)
# Smoothed re-weighting takes several steps, in which the full update of the prior variances would be too bold.
SMOOTHED_POWER = 0.75


def eigh(products: Array) -> tuple[Array, Array]:
    """As `numpy.linalg.eigh`, without checks that cost more than a small matrix does."""
    return scipy.linalg.lapack.dsyevd(products.T)[:2] if products.size else (np.zeros(0), products)


@dataclass(frozen=True)
class Principal:
    """The principal components of X (n, q): X = U diag(sqrt(`values`)) V'.

    `vectors` is U (n, k) if X `is_wide`, and else V (q, k). Methods take X again, so that no copy of it is held.
    """

    values: Array
    vectors: Array
    is_wide: bool

    @classmethod
    def of(cls, X: Array) -> Principal:
        """From the smaller of X X' and X'X."""
        is_wide = len(X) < X.shape[1]
        return cls.from_products(X @ X.T if is_wide else X.T @ X, is_wide)

    @classmethod
    def from_products(cls, products: Array, is_wide: bool = False) -> Principal:
        """From that matrix itself."""
        values, vectors = eigh(products)
        first = values.searchsorted(NEGLIGIBLE_VARIANCE * max([0, *values[-1:]]), "right")
        return cls(values[first:], vectors[:, first:], is_wide)

    @property
    def ridges(self) -> Array:
        """The falling ridges that are worth trying."""
        return RIDGE_SHARES * (self.values.sum() or 1)

    def scores(self, X: Array, new: Array | None = None) -> Array:
        """`new` V (rows, k) for any rows (rows, q), or for X itself."""
        if not self.is_wide:
            return (X if new is None else new) @ self.vectors
        root = np.sqrt(self.values)
        return self.vectors * root if new is None else new @ X.T @ self.vectors / root

    def cross(self, X: Array, Y: Array) -> Array:
        """V'X'Y (k, r). Over `values` + ridge, these are the coefficients on the scores."""
        return self.scores(X).T @ Y if self.is_wide else self.vectors.T @ (X.T @ Y)

    def on_columns(self, X: Array, coef: Array) -> Array:
        """Coefficients (r, k) on the scores, as coefficients (r, q) on the columns."""
        return coef / np.sqrt(self.values) @ self.vectors.T @ X if self.is_wide else coef @ self.vectors.T


def ridge_deviances(principal: Principal, X: Array, Y: Array, freedom: float) -> Array:
    """-2 log restricted likelihood (ridges, r), up to a constant, for each of `principal.ridges` and each response."""
    ridges, values = principal.ridges[:, None], principal.values
    total = np.square(Y).sum(axis=0)
    left = total - 1 / (values + ridges) @ np.square(principal.cross(X, Y))
    left = np.maximum(left, NEGLIGIBLE_VARIANCE * total + np.finfo(float).tiny)
    return np.asarray(freedom * np.log(left) + np.log1p(values / ridges).sum(axis=1, keepdims=True))


def likeliest_ridge(principal: Principal, X: Array, Y: Array, freedom: float) -> tuple[float, float]:
    """The ridge whose mean deviance over the responses is least, and that mean."""
    scores = ridge_deviances(principal, X, Y, freedom).mean(axis=1)
    return principal.ridges[scores.argmin()].item(), float(scores.min())


def reweighting(
    principal: Principal, X: Array, Y: Array, ridge: float, smooth: Callable[[Array], Array] | None = None
) -> Array:
    """Factors (q,) for the columns' prior variances, whose roots multiply the columns for the next fit.

    With K = X X' + ridge I and a = K^-1 Y, the likelihood gains from a larger variance for column x where
    (x'a)^2 exceeds x'K^-1 x. The factor is that ratio (MacKay, 1992), or a power of it after `smooth` has shared both
    terms with neighbours.
    """
    values, shrunk = principal.values, 1 / np.sqrt(principal.values + ridge)
    # The columns of `whitened` are K^-1/2 x, in the principal axes.
    whitened = (principal.vectors * shrunk).T @ X if principal.is_wide else (principal.vectors * shrunk * values**0.5).T
    found = np.square((principal.cross(X, Y).T * shrunk / values**0.5) @ whitened).sum(axis=0)
    expected = np.einsum("kq,kq->q", whitened, whitened)
    if smooth:
        found, expected = smooth(found), smooth(expected)
    ratios = np.divide(found, expected, out=np.zeros_like(found), where=expected > 0)
    return (ratios / (ratios.mean() if ratios.any() else 1)) ** (SMOOTHED_POWER if smooth else 1)
