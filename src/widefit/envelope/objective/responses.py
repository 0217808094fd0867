"""Continuous responses, with the methods that `likelihood.Likelihood` has for counts and classes."""

from dataclasses import dataclass

import numpy as np

from widefit.core.types import Array
from widefit.envelope.objective.moments import Moments


@dataclass(frozen=True)
class Gaussian:
    """Responses Y (n, r). The envelope is found from their `most` leading principal components, or from all.

    If the rows only stand in for a taller table with the same moments, `stands_for` is its number of rows.
    """

    Y: Array
    most: int | None = None
    stands_for: int | None = None

    def take(self, rows: Array) -> "Gaussian":
        """The same responses in some of the rows."""
        return Gaussian(self.Y[rows], self.most)

    def working(self) -> Array:
        """The centred responses."""
        return self.Y - self.Y.mean(axis=0)

    def deviance(self, eta: Array) -> Array:
        """Each row's squared error (..., n), for predictions (..., n, r)."""
        errors = self.Y - eta
        return np.einsum("...r,...r->...", errors, errors)

    def ridge_path(self, scores: Array, values: Array, ridges: Array) -> tuple[Array, Array]:
        """Intercepts (m, r) and coefficients (m, r, k) for m ridges, on centred orthogonal scores (n, k)."""
        cross = self.working().T @ scores / len(scores)
        return np.tile(self.Y.mean(axis=0), (len(ridges), 1)), cross / (values + ridges[:, None, None])

    def model(self, X: Array, ridge: float = 0.0) -> Moments:
        """What the solvers need of X (n, p) and these responses."""
        moments = Moments.from_data(X, self.Y, ridge, self.most)
        return moments.of_rows(self.stands_for) if self.stands_for else moments
