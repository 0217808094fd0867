"""The data of one fit, and the estimating equations at a point."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from widefit.core.families import Family
from widefit.core.links import Link
from widefit.core.types import Array
from widefit.images.blocks import Blocks
from widefit.tensor.correlation import Independence
from widefit.tensor.cp import CP
from widefit.tensor.solver.jacobian import jacobian
from widefit.tensor.visits import Visits


@dataclass(frozen=True)
class Point:
    """Coefficients, with the derivatives of the linear predictor by them.

    `design` (rows, k + P) holds the intercept and the covariates, then the centred derivatives by the profiles. The
    linear predictor is homogeneous in the profiles, so it is `design @ theta`.
    """

    fixed: Array
    cp: CP
    design: Array

    @cached_property
    def theta(self) -> Array:
        """All coordinates (k + P,)."""
        return np.concatenate([self.fixed, self.cp.profiles])

    @cached_property
    def eta(self) -> Array:
        """The linear predictors (rows,)."""
        return self.design @ self.theta


@dataclass(frozen=True)
class Problem:
    """Images, `covariates` (rows, k) that begin with a column of ones, and responses `y` (rows,)."""

    images: Blocks
    covariates: Array
    y: Array
    visits: Visits
    family: Family
    link: Link

    @property
    def is_linear(self) -> bool:
        """Whether the equations are linear in the linear predictor."""
        return (self.family.name, self.link.name) == ("gaussian", "identity")

    @cached_property
    def fixed_rank(self) -> int:
        """The number of independent covariates, with the intercept."""
        return int(np.linalg.matrix_rank(self.covariates))

    def take(self, rows: Array) -> "Problem":
        """The problem on some of its rows."""
        parts = self.images.take(rows), self.covariates[rows], self.y[rows], self.visits.take(rows)
        return Problem(*parts, self.family, self.link)

    def point(self, fixed: Array, cp: CP) -> Point:
        """One pass over the images."""
        if not cp.rank:
            return Point(fixed, cp, self.covariates)
        k = len(fixed)
        design = jacobian(self.images, cp.directions, lead=k)
        design[:, :k] = 0
        mean = np.full(len(design), 1 / len(design)) @ design
        # Where the images do not vary, the centred column must be exactly zero.
        mean = np.where(np.abs(mean - design[0]) <= 1e-12 * np.abs(mean), design[0], mean)
        # A step along a profile lengthens the component once, not once for each mode.
        along = np.pad(cp.radial, ((0, 0), (0, 0), (k, 0)))
        shared = along.sum(axis=0) * (1 - 1 / len(cp.shape))
        left = np.column_stack([np.ones(len(design)), design @ along[0].T - along[0] @ mean])
        design = blas.dgemm(-1, np.vstack([mean, shared]).T, left.T, 1, design.T, overwrite_c=True).T
        design[:, :k] = self.covariates
        return Point(fixed, cp, design)

    def reweighted(self, point: Point, fixed: Array, weights: Array) -> Point:
        """The directions of `point` with other weights (R,), of any sign. The derivatives need no new pass."""
        cp = CP.of(point.cp.directions, weights)
        if cp.rank < point.cp.rank:
            return self.point(fixed, cp)
        if (weights > 0).all():
            return Point(fixed, cp, point.design)
        # A negative weight turns the first mode's vector round, and with it the other modes' derivatives.
        signs = np.array([np.ones(cp.rank)] + [np.sign(weights)] * (len(cp.shape) - 1))
        return Point(fixed, cp, point.design * np.concatenate([np.ones(len(fixed)), cp.spread(signs)]))

    def intercept_only(self) -> Point:
        """The point at which every row has the mean response."""
        fixed = np.zeros(self.covariates.shape[1])
        mean = self.y.mean() if self.link.name == "identity" else self.y.mean() or 1 / len(self.y)
        fixed[0] = self.link.link(np.array(abs(mean) if self.link.name == "log" else mean))
        return self.point(fixed, CP.zero(self.images.shape))

    def allows(self, eta: Array) -> bool:
        """Whether these linear predictors give means that the family can have."""
        with np.errstate(all="ignore"):
            mu = self.link.mean(eta)
            return bool(np.isfinite(mu).all() and (self.family.name == "gaussian" or mu.min() > 0))

    def pearson(self, eta: Array) -> tuple[Array, Array]:
        """The Pearson residuals (rows,), and minus their derivatives by eta at a fixed variance."""
        mu = self.link.mean(eta)
        deviation = np.sqrt(self.family.variance(mu))
        return (self.y - mu) / deviation, self.link.slope(eta) / deviation

    def deviances(self, eta: Array) -> Array:
        """Each row's deviance."""
        return np.maximum(self.family.deviances(self.y, eta), 0)

    def score(self, eta: Array, correlation: Independence) -> Array:
        """s (rows,), such that the estimating equations are design' s = 0."""
        residuals, slopes = self.pearson(eta)
        return slopes * correlation.solve(residuals)

    def on(self, images: Array) -> "Problem":
        """The same problem on other images, such as a coarse copy."""
        return replace(self, images=Blocks(images, np.arange(len(images)), threads=self.images.threads))
