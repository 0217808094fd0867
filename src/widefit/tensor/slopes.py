"""A second map, for the image times the time. The solver sees the two as one image with a last axis of length 2."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from widefit.core.data import Equation
from widefit.core.types import Array
from widefit.images.scratch import zeros
from widefit.tensor.cp import CP
from widefit.tensor.solver.problem import Problem

# The copy is made about this many voxels at a time.
COPIED_AT_ONCE = 2**22


@dataclass(frozen=True)
class Slopes:
    """The images of `problem`, less their `mean`, and the same times (time - `origin`) / `unit`.

    Centring keeps the mean image times the time, which is the time's own effect, out of the second map.
    """

    problem: Problem
    mean: Array
    origin: float
    unit: float

    @classmethod
    def of(cls, problem: Problem) -> Slopes:
        """From the first time, in units that make the two images equally large."""
        since = problem.visits.times - (origin := float(problem.visits.times.min()))
        return cls(problem, problem.summary.mean, origin, float(np.sqrt(problem.data.shares @ since**2)))

    def stacked(self) -> Problem:
        """The problem on both images, (rows, p1, ..., pD, 2)."""
        times = (self.problem.visits.times - self.origin) / self.unit
        return self.problem.on(self._products(np.column_stack([np.ones(len(times)), times])))

    def alone(self, origin: float) -> Problem:
        """The problem on the second image only, about another origin."""
        return self.problem.on(self._products((self.problem.visits.times[:, None] - origin) / self.unit))

    def separated(self, equation: Equation) -> tuple[Equation, Array]:
        """A fit to `stacked` as an equation on the raw images, and the slope map (1, voxels)."""
        first, second = equation.coef.reshape(-1, 2).T
        slope, mean, data = second / self.unit, self.mean.ravel(), self.problem.data
        level, terms = first - self.origin * slope, np.append(equation.intercept, equation.covariate_coef)
        terms[0] -= level @ mean
        # The covariates hold the time, as one of them or as a combination.
        terms -= (slope @ mean) * (data.fixed[1] @ ((data.shares * self.problem.visits.times) @ data.fixed[0]))
        return Equation(terms[:1], level[None], terms[None, 1:]), slope[None]

    def level_components(self, cp: CP) -> CP:
        """The components of the map at time 0."""
        *modes, loadings = cp.directions
        return CP.of(modes, cp.weights * (loadings @ [1, -self.origin / self.unit]))

    def _products(self, factors: Array) -> Array:
        """Each centred image times each of its `factors` (rows, c). Large copies go to a temporary file."""
        images = self.problem.images
        out = zeros((len(images), *images.shape, factors.shape[1]), np.result_type(images.source.dtype, np.float32))
        for at in range(0, len(images), step := max(1, COPIED_AT_ONCE // images.voxels)):
            rows = np.arange(at, min(at + step, len(images)))
            centred = images.take(rows).lines(partial(_centred, self.mean.ravel()))
            for place, factor in enumerate(factors[rows].T):
                out[at : at + step, ..., place] = (centred * factor[:, None]).reshape(-1, *images.shape)
        return out


def with_time(problem: Problem) -> Problem:
    """With the time as a last covariate, unless it is a combination of the others already."""
    data, times = problem.data, problem.visits.times
    if problem.images.voxels == 1 or not np.ptp(times):
        raise ValueError("time_effect=True needs images of several voxels, at more than one time. Leave it out.")
    times = times - data.shares @ times
    left = times - problem.covariates @ ((data.shares * times) @ problem.covariates)
    return (
        problem if np.abs(left).max() < 1e-6 * np.ptp(times) else problem.with_covariates(problem.visits.times[:, None])
    )


def _centred(mean: Array, data: Array, rows: Array) -> Array:
    return data[rows] - mean
