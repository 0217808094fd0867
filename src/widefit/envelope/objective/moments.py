"""All that the linear model needs from the rows of X and Y. Covariances use divisor n."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from widefit.core.data import Data, Equation
from widefit.core.likelihood import Likelihood
from widefit.core.types import Array
from widefit.envelope.objective.determinants import Objective, principal_axes

# A combination of standardised responses that is this much shorter than the longest is rounding error.
DEPENDENT_RESPONSES = 1e-9


@dataclass(frozen=True)
class Moments:
    """The covariances of the q columns of X that vary, given the covariates: those marked in `varying` (p,).

    S_X has the non-zero eigenvalues `values` (k,) and eigenvectors `axes` (k, q). The axes' covariance is `cross`
    (r, k) with the responses, and `signal` (at most the rank of Y, k) with the whitened responses.
    """

    data: Data
    varying: Array
    values: Array
    axes: Array
    cross: Array
    signal: Array

    @classmethod
    def of(
        cls, data: Data, ridge: float = 0.0, most: int | None = None, covariance: tuple[Array, Array] | None = None
    ) -> "Moments":
        """With `ridge` added to each eigenvalue. `covariance` gives other eigenvalues and axes than the sample's.

        The signal comes from the `most` leading principal components of Y; all of Y is still regressed on the scores.
        """
        X, Y, varying = data.adjusted[0], Likelihood(data).working, data.varying
        X, white = X if varying.all() else X[:, varying], whitened(Y)
        values, axes = covariance or principal_axes(X, data.count)
        signal = white.T @ X @ axes.T
        return cls(data, varying, values + ridge, axes, Y.T @ white @ signal, signal[:most])

    @property
    def n(self) -> float:
        """The number of rows, less one for each covariate."""
        return self.data.freedom + 1

    @property
    def moments(self) -> "Moments":
        """Itself. With `separated`, `estimate` and the objectives, this is what it shares with a `GLM`."""
        return self

    @property
    def separated(self) -> bool:
        """Least squares always has a finite solution."""
        return False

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

    def estimate(self, basis: Array) -> tuple[Equation, Array]:
        """The regression on the scores of a basis (d, q), and its components (d, p)."""
        coef, components = self.regress(basis)
        return self.data.equation(coef, self.data.adjusted_responses[1].T), components

    def regress(self, basis: Array) -> tuple[Array, Array]:
        """Least squares on the scores of a basis (d, q): the coefficients (r, p), and components (d, p).

        The components are orthonormal, with uncorrelated scores of falling variance and a positive largest entry.
        A column of zeros in the basis stays exactly zero in both.
        """
        components = np.zeros((len(basis), len(self.varying)))
        if not len(basis):
            return np.zeros((len(self.cross), len(self.varying))), components
        kept, root = basis.any(axis=0), np.sqrt(self.values)
        orthonormal = np.linalg.qr(basis[:, kept].T)[0].T
        scores = orthonormal @ self.axes[:, kept].T * root
        rotation = np.linalg.svd(scores, full_matrices=False)[0].T
        rotated = rotation @ orthonormal
        signs = np.sign(np.take_along_axis(rotated, np.abs(rotated).argmax(axis=1)[:, None], axis=1))
        components[:, np.flatnonzero(self.varying)[kept]] = signs * rotated
        eta = np.linalg.lstsq((signs * rotation @ scores).T, (self.cross / root).T)[0]
        return eta.T @ components, components


def whitened(Y: Array) -> Array:
    """The principal components (n, rank) of the standardised columns of centred Y, largest first, each of length 1."""
    lengths = np.linalg.norm(Y, axis=0)
    standard = Y[:, lengths > 0] / lengths[lengths > 0]
    if standard.shape[1] < 2:
        return standard
    white, spread, _ = np.linalg.svd(standard, full_matrices=False)
    return white[:, spread > DEPENDENT_RESPONSES * spread[0]]
