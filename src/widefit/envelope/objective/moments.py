"""All that the linear model needs from the rows of X and Y. Covariances use divisor n."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from widefit.core.types import Array
from widefit.envelope.objective.determinants import Objective, principal_axes

# A combination of standardised responses that is this much shorter than the longest is rounding error.
DEPENDENT = 1e-9


@dataclass(frozen=True)
class Moments:
    """The means, and the covariances of the q columns of X that vary: those marked in `varying` (p,).

    S_X has the non-zero eigenvalues `values` (k,) and eigenvectors `axes` (k, q). The axes' covariance is `cross`
    (r, k) with the responses, and `signal` (at most the rank of Y, k) with the whitened responses.
    """

    n: int
    x_mean: Array
    y_mean: Array
    varying: Array
    values: Array
    axes: Array
    cross: Array
    signal: Array

    @classmethod
    def from_data(cls, X: Array, Y: Array, ridge: float = 0.0, most: int | None = None) -> "Moments":
        """The moments of X (n, p) and Y (n, r), with `ridge` added to each eigenvalue.

        The signal comes from the `most` leading principal components of Y; all of Y is still regressed on the scores.
        """
        n = len(X)
        x_mean, y_mean, varying = X.mean(axis=0), Y.mean(axis=0), varies(X)
        X = X - x_mean if varying.all() else X[:, varying] - x_mean[varying]
        white = whitened(Y)
        values, axes = principal_axes(X)
        signal = white.T @ X @ axes.T / np.sqrt(n)
        cross = ((Y - y_mean) * varies(Y)).T @ white @ signal / np.sqrt(n)
        return cls(n, x_mean, y_mean, varying, values + ridge, axes, cross, signal[:most])

    def of_rows(self, n: int) -> "Moments":
        """The same covariances as those of n rows, in which more of the smallest eigenvalues are rounding error."""
        kept = self.values > self.values.max(initial=0) * (n * np.finfo(float).eps) ** 2
        values, axes, cross, signal = self.values[kept], self.axes[kept], self.cross[:, kept], self.signal[:, kept]
        return replace(self, n=n, values=values, axes=axes, cross=cross, signal=signal)

    @cached_property
    def objective(self) -> Objective:
        """The objective within the span of the rows of X, where a dense envelope lies."""
        return Objective.from_moments(self.values, self.axes, self.signal)

    @cached_property
    def full_objective(self) -> Objective:
        """The objective on all q columns. A sparse basis may leave the rows' span, where f would have no minimum.

        So directions in which X does not vary are given its smallest variance, and no covariance with Y.
        """
        k, q = self.axes.shape
        if k == q:
            return self.objective
        axes = np.vstack([self.axes, linalg.null_space(self.axes).T])
        values = np.pad(self.values, (0, q - k), mode="edge")
        return Objective.from_moments(values, axes, np.pad(self.signal, ((0, 0), (0, q - k))))

    def regress(self, basis: Array) -> tuple[Array, Array]:
        """Least squares on the scores of a basis (d, q): the coefficients (r, p), and components (d, p).

        The components are orthonormal, with uncorrelated scores of falling variance and a positive largest entry.
        A column of zeros in the basis stays exactly zero in both.
        """
        components = np.zeros((len(basis), len(self.varying)))
        if not len(basis):
            return np.zeros((len(self.y_mean), len(self.varying))), components
        kept, root = basis.any(axis=0), np.sqrt(self.values)
        orthonormal = np.linalg.qr(basis[:, kept].T)[0].T
        scores = orthonormal @ self.axes[:, kept].T * root
        rotation = np.linalg.svd(scores, full_matrices=False)[0].T
        rotated = rotation @ orthonormal
        signs = np.sign(np.take_along_axis(rotated, np.abs(rotated).argmax(axis=1)[:, None], axis=1))
        components[:, np.flatnonzero(self.varying)[kept]] = signs * rotated
        eta = np.linalg.lstsq((signs * rotation @ scores).T, (self.cross / root).T)[0]
        return eta.T @ components, components


def varies(table: Array) -> Array:
    """Which columns are not constant. Exact, unlike a variance, which carries the rounding error of the mean."""
    return (table != table[0]).any(axis=0)


def whitened(Y: Array) -> Array:
    """The principal components (n, rank) of the standardised columns of Y, largest first, each of length 1."""
    centred = (Y - Y.mean(axis=0))[:, varies(Y)]
    white, spread, _ = np.linalg.svd(centred / np.linalg.norm(centred, axis=0), full_matrices=False)
    return white[:, spread > DEPENDENT * spread.max(initial=0)]


def column_means(table: Array) -> Array:
    """The columns' means, exact for a constant column so that centring leaves zeros."""
    mean, suspects = np.ones(len(table)) @ table / len(table), np.flatnonzero(table[0] == table[-1])
    constant = suspects[~varies(table[:, suspects])]
    mean[constant] = table[0, constant]
    return mean
