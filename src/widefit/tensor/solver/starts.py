"""Starting values, by multistart on a pyramid of ever coarser copies of the images.

Every start is a least-squares fit, under independence, to the working response of the fit on covariates alone. At each
level the coarser level's best, which suits compact regions, is compared with the spectral start, which suits
rough ones. Where rows are few for the parameters, greedy rank-one growth joins them.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from widefit.core.blocks import cross_products
from widefit.core.families import family_named
from widefit.images import passes
from widefit.tensor.cp import CP, approximate, free_parameters, largest_rank
from widefit.tensor.solver.iteration import MOST_DAMPING
from widefit.tensor.solver.problem import Iterate, Problem
from widefit.tensor.solver.system import IDLE_CURVATURE, cholesky

# A coarse copy has at most this share of the voxels, and at most this many in all its rows.
COARSE_SHARE, COARSE_NUMBERS = 1 / 24, 2**24
# With fewer cells along an axis, a copy cannot place a region.
SHORTEST_AXIS = 4
# From this many rows for each parameter, the start that looks best at first nearly always ends best.
PLENTY = 4
# With fewer rows for each parameter than this, the fit to the rows says little about which start is better.
SCARCE = 1.5
# A problem whose pass costs fewer multiplications than this tries every start, however many rows it has.
CHEAP_PASS = 2e5
# A start is settled once a step is this short, in standard errors, or after this many. A step that fails is damped.
START_TOLERANCE, START_STEPS, START_DAMPING = 2.0, 12, 0.05
# Its ridge, in voxel variances for each parameter: enough to keep it finite where the parameters outnumber the rows.
START_RIDGE = 0.1
# A start moves no binary linear predictor further than this.
LONGEST_LIFT = 2.0


@dataclass(frozen=True)
class Level:
    """A least-squares problem whose `y` is free of the covariates, on the images or on a coarse copy of them."""

    problem: Problem

    @classmethod
    def of(cls, problem: Problem, base: Iterate) -> Level:
        """The working residuals of `base`, with the weights of its mean."""
        residuals, slopes = problem.pearson(base.eta)
        shares, basis = problem.data.shares, problem.covariates
        y = residuals * slopes / (shares @ slopes**2)
        y = y - basis @ ((shares * y) @ basis)
        return cls(problem.changed(Y=y[:, None], family=family_named("gaussian"), offset=np.zeros(len(y))))

    @cached_property
    def summary(self) -> passes.ImageSummary:
        """The first pass over the images."""
        return self.problem.summarise(self.problem.y, self._coarse_shape)

    @cached_property
    def coarser(self) -> Level | None:
        """The next level, or None if the images are small already."""
        return Level(self.problem.on(self.summary.coarse)) if self._coarse_shape else None

    def start(self, rank: int) -> Iterate:
        """The best start found at this rank, or at a lower one if the images hold no more."""
        shape = self.problem.images.shape
        rows_each = self.problem.visits.count / free_parameters(shape, rank)
        thorough = len(shape) > 1 and (rows_each < PLENTY or self.problem.size * rank < CHEAP_PASS)
        starts = []
        if self.coarser and (thorough or len(shape) > 2) and rank <= largest_rank(self.summary.coarse.shape[1:]):
            coarse = self.coarser.settle(self.coarser.start(rank)).cp
            starts.append(self.place(refined(coarse, shape)))
        if starts and starts[0].cp.rank == rank and rows_each < SCARCE:
            return starts[0]
        starts.append(self.place(approximate(self.summary.gradient, rank)))
        if thorough and rank == 1:
            # Cubing lets a small strong region stand out from the noise of all the other voxels.
            gradient = self.summary.gradient
            starts.append(self.place(approximate((gradient / (np.abs(gradient).max() or 1)) ** 3, 1)))
        if thorough and rank > 1:
            starts.append(self.grown(self.settle(self.start(rank - 1))))
        return min(map(self.settle, starts) if thorough else starts, key=self.loss)

    def place(self, cp: CP) -> Iterate:
        """These directions with their least-squares weights."""
        k = self.problem.covariates.shape[1]
        point = self.problem.point(np.zeros(k), cp)
        columns = np.hstack([self.problem.covariates, point.design[:, k:] @ cp.radial.sum(axis=0).T])
        weighted = columns.T * self.problem.data.shares
        products = weighted @ columns
        sizes = np.sqrt(np.maximum(np.diag(products), 1e-300))
        solution = np.linalg.lstsq(products / sizes / sizes[:, None], weighted @ self.problem.y / sizes)[0] / sizes
        return self.problem.rescaled(point, solution[:k], solution[k:])

    def grown(self, point: Iterate) -> Iterate:
        """With one more component, fitted to what `point` leaves."""
        left = self.problem.gradient(self.problem.visits.weights * (self.problem.y - point.eta))
        return self.place(point.cp.joined(approximate(left, 1)))

    def settle(self, point: Iterate) -> Iterate:
        """After a few damped steps, with a light ridge on the components' weights that grows with the parameters.

        A search makes hundreds of starts, so these steps estimate no scale, correlation or degrees of freedom.
        Those of `solve` do, and with them a fit to few rows takes half as long again.
        """
        problem, k, damping = self.problem, len(point.fixed), 0.0
        ridge, modes = START_RIDGE * self.summary.variance * len(point.theta), len(point.cp.shape)

        def objective(point: Iterate) -> float:
            return self.loss(point) + ridge * float(point.cp.weights @ point.cp.weights)

        least = objective(point)
        for _ in range(START_STEPS if point.cp.rank and ridge > 0 else 0):
            matrix = cross_products(problem.visits.weigh(point.design))
            descent = (problem.visits.weights * (problem.y - point.eta)) @ point.design
            descent[k:] -= ridge / modes * point.cp.profiles
            matrix[k:, k:] += ridge * point.cp.weights_hessian()
            while damping <= MOST_DAMPING:
                factor = cholesky(matrix, (IDLE_CURVATURE + damping) * matrix.diagonal())
                change = linalg.lapack.dpotrs(factor, descent, lower=True)[0]
                if change @ descent <= START_TOLERANCE**2 * least / problem.visits.count:
                    return point
                trial = problem.point(point.fixed + change[:k], point.cp.moved(change[k:]))
                if (found := objective(trial)) < least and trial.cp.rank:
                    point, least, damping = trial, found, damping / 5
                    break
                damping = max(8 * damping, START_DAMPING)
        return point

    def loss(self, point: Iterate) -> float:
        """The residual sum of squares."""
        return float(self.problem.visits.weights @ (self.problem.y - point.eta) ** 2)

    @cached_property
    def _coarse_shape(self) -> tuple[int, ...] | None:
        images = self.problem.images
        most = min(COARSE_SHARE * images.voxels, max(COARSE_NUMBERS / len(images), SHORTEST_AXIS**3))
        for factor in range(2, max(images.shape) if len(images.shape) > 1 else 0):
            shape = tuple(min(size, max(SHORTEST_AXIS, math.ceil(size / factor))) for size in images.shape)
            if math.prod(shape) <= most or (max(shape) == SHORTEST_AXIS and shape != images.shape):
                return shape
        return None


def refined(coarse: CP, shape: tuple[int, ...]) -> CP:
    """The image of `shape` that gives the same linear predictors as `coarse` does on the sums over cells."""
    pairs = zip(coarse.directions, shape, strict=True)
    return CP.of([mode[:, passes.cells_of(size, mode.shape[1])] for mode, size in pairs], coarse.weights)


def lift(problem: Problem, base: Iterate, start: Iterate) -> Iterate:
    """A start for the working response of `base`, added to it, and shrunk until its means are sound."""
    share = 1.0 if problem.family.is_linear else 0.5
    if problem.family.has_classes:
        # Near separation the working response is huge, and any multiple of a good direction lowers the deviance.
        share = min(share, LONGEST_LIFT / max(np.abs(start.eta).max(), 1e-300))
    both = problem.point(base.fixed, base.cp.joined(start.cp)) if base.cp.rank else start
    limit = problem.deviance(base.eta)
    for _ in range(60):
        weights = np.concatenate([base.cp.weights, share * start.cp.weights])
        point = problem.rescaled(both, base.fixed + share * start.fixed, weights)
        if problem.family.is_linear or (problem.allows(point.eta) and problem.deviance(point.eta) <= limit):
            break
        share /= 2
    return point
