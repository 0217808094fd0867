"""The envelope objective of a generalised linear model, with the intercept and the coefficients profiled out.

F(G) = min (deviance / n + penalty on beta) + log|G S G'| + log|G N G'| - 2 log|G G'|, for beta in the span of G,
which is objective (16) of the supplement without its row penalty.
Each step minimises a Gaussian objective that has the gradient of F at the current basis, so the linear model's solvers
do the work. Its signal is the covariance of X with the working response of a scoring step.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widefit.core.likelihood import FLOOR, Likelihood, Regression
from widefit.core.types import Array
from widefit.envelope.objective.determinants import Objective, matrix_of, orthonormal_rows, principal_axes

# The working response leaves at most this much to gain. The Gaussian objective has a minimum only below 1.
LARGEST_GAIN = 0.8
# Newton's method squares its error, so a step that promises less than this leaves only rounding error.
LAST_STEP = 1e-8


class Point(NamedTuple):
    """F at a basis, the regression there with `coef` (r, k) on the axes, and a basis (d, k) for which G S G' = I."""

    value: float
    fit: Regression
    white: Array


@dataclass(frozen=True)
class Profile:
    """S has eigenvalues `values` (k,) and eigenvectors `axes` (k, q), on which the centred X has `scores` (n, k).

    The penalty is `ridge` |beta|^2 + `shrinkage` beta S beta'. N is the inverse of S, unless `precision` (k, k) gives
    it. Bases are in the coordinates of the axes.
    """

    likelihood: Likelihood
    scores: Array
    values: Array
    axes: Array
    ridge: float = 0.0
    shrinkage: float = 0.0
    precision: Array | None = None

    @cached_property
    def S(self) -> Array:
        """S (q, q) in the predictors' own coordinates."""
        return matrix_of(self.values, self.axes)

    @cached_property
    def N(self) -> Array:
        """N (q, q) in the predictors' own coordinates."""
        return self.axes.T @ self._times_precision(self.axes.T).T

    @cached_property
    def full(self) -> Point:
        """The regression on all the axes. It runs on principal scores, of which there are fewer than rows."""
        penalised = bool(self.ridge or self.shrinkage)
        units = np.sqrt(self._penalty if penalised else self.values)
        variances, directions = principal_axes(self.scores / units / np.sqrt(len(self.scores)), len(self.scores))
        basis = directions / units / np.sqrt(variances)[:, None]
        fit = self.likelihood.fit(self.scores @ basis.T, penalised / variances)
        volume = 0.0 if self.precision is None else np.log(self.values).sum() + np.linalg.slogdet(self.precision)[1]
        return Point(fit.loss + float(volume), fit._replace(coef=fit.coef @ basis), np.diag(self.values**-0.5))

    @property
    def full_value(self) -> float:
        """F for the whole space."""
        return self.full.value

    def restricted(self, support: Array) -> Profile:
        """The oracle model, which keeps the block of the full N."""
        _, singular, axes = np.linalg.svd(self.axes[:, support] * np.sqrt(self.values)[:, None], full_matrices=False)
        turn = axes @ self.axes[:, support].T
        precision = self._times_precision(turn) @ turn.T
        return replace(self, scores=self.scores @ turn.T, values=singular**2, axes=axes, precision=precision)

    def alone(self, support: Array) -> Profile:
        """The objective that the predictors in `support` would have without the others."""
        return replace(self.restricted(support), precision=None)

    def at(self, basis: Array, near: Point | None = None) -> Point:
        """Profile at a basis (d, k), starting from the coefficients of a point nearby."""
        orthonormal = orthonormal_rows(basis)
        rotation, spread, _ = np.linalg.svd(orthonormal * np.sqrt(self.values), full_matrices=False)
        white = (rotation / spread).T @ orthonormal
        start = None if near is None else near.fit._replace(coef=near.fit.coef * self.values @ white.T)
        fit = self.likelihood.fit((white @ self.scores.T).T, self.ridge / spread**2 + self.shrinkage, start, LAST_STEP)
        # G S G' = I for the white basis, whose rows are orthogonal with lengths 1 / spread.
        volume = np.linalg.slogdet(self._times_precision(white) @ white.T)[1] + 4 * np.log(spread).sum()
        return Point(fit.loss + float(volume), fit._replace(coef=fit.coef @ white), white)

    def signal(self, point: Point, damping: float = 1.0) -> tuple[Array, bool]:
        """The signal Z (free, k) for which M = S - Z'Z gives the gradient of F, and whether `LARGEST_GAIN` binds.

        The weight W stands for the deviance's curvature. Any W gives the same gradient, and a larger a shorter step.
        """
        beta = self.likelihood.contrasts @ point.fit.coef
        score, weights = self.likelihood.derivatives(point.fit.eta)
        slope = score.T @ self.scores / len(score) - self._penalty * beta
        step = slope / self.values
        share = self.ridge * np.vdot(step, step) / max(float(np.vdot(step, slope)), np.finfo(float).tiny)
        sizes, turn = np.linalg.eigh(weights.mean(axis=0))
        root = np.sqrt(damping * (np.abs(sizes) * (1 - share) + share + self.shrinkage + FLOOR))[:, None]
        slope, beta = turn.T @ slope / root, turn.T @ beta * root
        excess = np.linalg.eigvalsh(slope / self.values @ slope.T)[-1] / LARGEST_GAIN
        raised = np.sqrt(max(1.0, excess))
        cross = beta * self.values * raised + slope / raised
        explained = cross @ point.white.T
        sizes, turn = np.linalg.eigh(explained @ explained.T)
        return turn.T @ cross / np.sqrt(1 + np.abs(sizes))[:, None], bool(excess > 1)

    def surrogate(self, signal: Array) -> Objective:
        """The Gaussian objective with this signal, for bases in the coordinates of the axes."""
        if self.precision is None:
            return Objective(self._identity, self.values, 1 / self.values, signal, signal, signal)
        return Objective.from_matrices(np.diag(self.values) - signal.T @ signal, self.precision, signal)

    def distance(self, point: Point, other: Array) -> float:
        """The squared sines of the angles from the span at `point` to another (d, k), summed over metrics S and N."""
        root, total = np.sqrt(self.values), 0.0
        for units in (root, 1 / root):
            here, there = (orthonormal_rows(basis * units).T for basis in (point.white, other))
            total += float(np.square(there - here @ (here.T @ there)).sum())
        return total

    @cached_property
    def _penalty(self) -> Array:
        return self.ridge + self.shrinkage * self.values

    @cached_property
    def _identity(self) -> Array:
        return np.eye(len(self.values))

    def _times_precision(self, basis: Array) -> Array:
        return basis / self.values if self.precision is None else basis @ self.precision
