"""The data of one fit, and the estimating equations at a point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import blas

from widefit.core.data import Data
from widefit.core.families import Family
from widefit.core.types import Array
from widefit.images import passes
from widefit.images.blocks import Blocks
from widefit.images.intensities import sums_about
from widefit.tensor.correlation import Independence
from widefit.tensor.cp import CP
from widefit.tensor.solver.jacobian import jacobian
from widefit.tensor.visits import Visits


@dataclass(frozen=True)
class Iterate:
    """Coefficients, with the derivatives of the linear predictor by them.

    `design` (rows, k + P) holds the intercept and the covariates, then the centred derivatives by the profiles. The
    linear predictor is homogeneous in the profiles, so it is `design @ theta + offset`.
    """

    fixed: Array
    cp: CP
    design: Array
    offset: Array

    @cached_property
    def theta(self) -> Array:
        """All coordinates (k + P,)."""
        return np.concatenate([self.fixed, self.cp.profiles])

    @cached_property
    def eta(self) -> Array:
        """The linear predictors (rows,)."""
        return self.design @ self.theta + self.offset


@dataclass(frozen=True)
class Problem:
    """`data`, whose X are `Blocks`, with its `visits`, and the basis (rows, k) of its intercept and `covariates`."""

    data: Data
    visits: Visits
    covariates: Array

    @classmethod
    def of(cls, data: Data, times: Array | None = None) -> Problem:
        """Weights that average below 1 are scaled up to that, as `Data.count` has it."""
        weights = data.weights * (data.count / data.weights.sum())
        return cls(data, Visits.of(data.groups, times, weights), data.fixed[0])

    @property
    def images(self) -> Blocks:
        """X."""
        return self.data.X

    @property
    def y(self) -> Array:
        """The responses (rows,)."""
        return self.data.Y[:, 0]

    @property
    def family(self) -> Family:
        """The family, with its link."""
        return self.data.family

    @property
    def size(self) -> int:
        """The number of voxels that a pass reads."""
        return len(self.data) * self.images.voxels

    def take(self, rows: Array) -> Problem:
        """The problem on some of its rows."""
        data = self.data.take(rows)
        return Problem(data, self.visits.take(rows), data.fixed[0])

    def changed(self, **parts: object) -> Problem:
        """The same visits and covariates, with other parts of `data`."""
        return replace(self, data=replace(self.data, **parts))  # type: ignore[arg-type]

    def with_covariates(self, columns: Array) -> Problem:
        """With more covariates (rows, c), after its own."""
        data = replace(self.data, covariates=np.hstack([self.data.covariates, columns]))
        return replace(self, data=data, covariates=data.fixed[0])

    def discounted(self, design_effect: float) -> Problem:
        """The same problem, in which this many rows count as one."""
        return replace(self, visits=replace(self.visits, weights=self.visits.weights / design_effect))

    def on(self, images: Array) -> Problem:
        """The same problem on other images, such as a coarse copy."""
        return self.changed(X=Blocks(images, np.arange(len(images))))

    @property
    def identified(self) -> Array:
        """Which of the intercept and the covariates (1 + k,) are no combination of the others."""
        (basis, mapping), covariates = self.data.fixed, self.data.covariates
        centred = covariates - self.data.shares @ covariates
        return np.append(True, np.isclose(np.einsum("jm,mj->j", mapping[1:], basis.T * self.data.shares @ centred), 1))

    def summarise(self, values: Array, coarse_shape: Sequence[int] | None = None) -> passes.ImageSummary:
        """One pass, for `values` (rows,) of weighted mean 0. Under weights, the mean and variance take two more."""
        found = passes.summarise(self.images, self.visits.weights * values, coarse_shape)
        if not np.ptp(self.data.weights):
            return found
        mean = found.mean + found.varies * passes.gradient(self.images, self.data.shares)
        squares = self.images.map(partial(sums_about, mean.ravel()))[0]
        return replace(found, mean=mean, variance=self.data.shares @ squares / max(found.varies.sum(), 1))

    @cached_property
    def summary(self) -> passes.ImageSummary:
        """The images' mean and variance, from irregular values, so that no voxel that varies sums to zero."""
        return self.summarise(np.sin(np.arange(len(self.y))))

    def gradient(self, scores: Array) -> Array:
        """One pass, for the sum of the centred images times `scores` (rows,), which carry any weights."""
        return passes.gradient(self.images, scores - self.data.shares * scores.sum())

    def point(self, fixed: Array, cp: CP) -> Iterate:
        """One pass over the images, for the supplement's J(beta)' vec X_ij of every row."""
        if not cp.rank:
            return Iterate(fixed, cp, self.covariates, self.data.offset)
        k = len(fixed)
        design = jacobian(self.images, cp.directions, lead=k)
        mean = self.data.shares @ design
        # Where the images do not vary, the centred column must be exactly zero.
        mean = np.where(np.abs(mean - design[0]) <= 1e-12 * np.abs(mean), design[0], mean)
        if len(cp.shape) == 1:
            design -= mean
        else:
            # A step along a profile lengthens the component once, not once for each mode. One product takes off both
            # the mean and that excess.
            first, left, right = cp.radial[0], np.ones((cp.rank + 1, len(design))), np.zeros((cp.rank + 1, len(mean)))
            left[1:] = first @ design[:, k:].T - (first @ mean[k:])[:, None]
            right[0], right[1:, k:] = mean, cp.radial.sum(axis=0) * (1 - 1 / len(cp.shape))
            design = blas.dgemm(-1, right.T, left.T, 1, design.T, trans_b=True, overwrite_c=True).T
        design[:, :k] = self.covariates
        return Iterate(fixed, cp, design, self.data.offset)

    def moved(self, point: Iterate, fixed: Array, cp: CP) -> Iterate:
        """The next point after `point`. Images with one axis have the same derivatives everywhere, and need no pass."""
        is_same = len(cp.shape) == 1 and cp.rank == point.cp.rank
        return Iterate(fixed, cp, point.design, point.offset) if is_same else self.point(fixed, cp)

    def rescaled(self, point: Iterate, fixed: Array, weights: Array) -> Iterate:
        """The directions of `point` with other weights (R,), of any sign. The derivatives need no new pass."""
        cp, design = CP.of(point.cp.directions, weights), point.design
        if cp.rank < point.cp.rank:
            return self.point(fixed, cp)
        if (weights < 0).any():
            # A negative weight turns the first mode's vector round, and with it the other modes' derivatives.
            signs = np.array([np.ones(cp.rank)] + [np.sign(weights)] * (len(cp.shape) - 1))
            design = design * np.concatenate([np.ones(len(fixed)), cp.spread(signs)])
        return Iterate(fixed, cp, design, self.data.offset)

    def intercept_only(self) -> Iterate:
        """The point at which a row with the mean offset has the mean response."""
        fixed, shares, family = np.zeros(self.covariates.shape[1]), self.data.shares, self.family
        mean = shares @ self.y
        with np.errstate(all="ignore"):
            # The mean may lie outside the link's domain, as 0 does for the log.
            levels = family.link.link(np.array([mean, abs(mean), 1 / self.visits.count]))
        fixed[0] = levels[np.isfinite(levels)][0] - shares @ self.data.offset
        return self.point(fixed, CP.zero(self.images.shape))

    def in_range(self, eta: Array) -> Array:
        """Which of these linear predictors give means that the family can have."""
        with np.errstate(all="ignore"):
            mu = self.family.mean(eta)
            return np.isfinite(mu) & ((mu > 0) | (self.family.bounds[0] < 0))

    def allows(self, eta: Array) -> bool:
        """Whether all do."""
        return bool(self.in_range(eta).all())

    def checksum(self, summary: passes.ImageSummary) -> Array:
        """A few moments of y with the other data, in their standard deviations, that tell these rows from others."""
        data, own = self.data, summary.intensities
        images = np.array([own.mean, own.high]) / np.sqrt(summary.variance or 1)
        others = np.array([*data.Y.T, data.offset, *data.covariates.T])
        means = others @ data.shares
        centred, spreads = others - means[:, None], np.ptp(others, axis=1)
        y = data.shares * centred[0] / (spreads[0] or 1)
        moments = np.append(means[0], centred @ y) / np.where(spreads > 0, spreads, 1)[[0, *range(len(spreads))]]
        return np.append(moments, (images - images.mean(axis=1, keepdims=True)) @ y)

    def reach(self, eta: Array, change: Array) -> float:
        """The largest change of a linear predictor: as it is for classes, and else as a share of the mean."""
        change = np.abs(change)
        if not self.family.has_classes:
            change *= np.abs(self.family.link.slope(eta) / self.family.mean(eta))
        return float(change.max())

    def pearson(self, eta: Array) -> tuple[Array, Array]:
        """The Pearson residuals (rows,), and minus their derivatives by eta at a fixed variance."""
        return self.family.pearson(self.y, eta)

    def deviances(self, eta: Array) -> Array:
        """Each row's deviance, without its weight."""
        return np.maximum(self.family.deviances(self.y, eta), 0)

    def deviance(self, eta: Array) -> float:
        """Their weighted sum."""
        return float(self.visits.weights @ self.deviances(eta))

    def score(self, eta: Array, correlation: Independence) -> Array:
        """s (rows,), such that the estimating equations are design' s = 0.

        For a canonical link, design' s is s_n of the supplement's Section A, whose root Theorems 1 and 2 describe.
        """
        residuals, slopes = self.pearson(eta)
        return slopes * correlation.solve(residuals)

    def noise(self, scale: float) -> float:
        """The phi of a standard error. Classes have no free scale, and its estimate falls to 0 as they separate."""
        return 1.0 if self.family.has_classes else scale
