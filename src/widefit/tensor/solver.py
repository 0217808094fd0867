"""Solve the estimating equations by damped Gauss-Newton steps on all coefficients at once.

A step costs one pass over the images. The scale and the working correlation are updated after each. The equations have
no objective, so a step is judged by the integral of the score along it, which for a linear model is the fall in the
weighted sum of squares.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from widefit.core.types import Array
from widefit.tensor import passes
from widefit.tensor.correlation import Independence
from widefit.tensor.cp import CP, free_parameters
from widefit.tensor.problem import Point, Problem
from widefit.tensor.system import System

# A fit has converged when a full step is this short, in standard errors, and the correlation moves as little.
# Where passes are dear, a hundredth of a standard error is enough: the free last step leaves a tenth of that.
TOLERANCE, LARGE_TOLERANCE, LARGE = 1e-5, 1e-2, 2e6
MAX_ITER = 300
# No step moves a non-linear link's predictor further, in units of the link's slope at the mean.
LONGEST_STEP = 4.0
# Gauss-Newton ignores the residuals' curvature. Once it gains less than this in a step, that is worth another pass.
SLOW = 0.25
# Further from the solution than this, in standard errors, the linearised residuals are a poor guide.
FAR = 30.0
FIRST_DAMPING, MOST_DAMPING = 1e-3, 1e8


@dataclass(frozen=True)
class Fit:
    """A solution or a start. `df` counts the effective parameters and `scale` is phi."""

    point: Point
    correlation: Independence
    scale: float = np.nan
    df: float = np.nan
    n_iter: int = 0
    converged: bool = False
    last_step: Array | None = None

    def coefficients(self) -> tuple[Array, CP]:
        """The covariates' and the image's, after the last step, which was too short to need a pass."""
        point, k = self.point, len(self.point.fixed)
        if self.last_step is None:
            return point.fixed, point.cp
        return point.fixed + self.last_step[:k], point.cp.moved(self.last_step[k:])


def solve(
    problem: Problem,
    start: Fit,
    ridge: float = 0.0,
    corrected: bool = True,
    tolerance: float | None = None,
    max_iter: int = MAX_ITER,
) -> Fit:
    """Iterate from `start`. `corrected` adds the fit's own covariance back to the residuals' products."""
    tolerance = tolerance or (TOLERANCE if len(problem.y) * problem.images.voxels < LARGE else LARGE_TOLERANCE)
    fit, moved, damping, earlier, curved = start, start, 0.0, np.inf, False
    for iteration in range(1, max_iter + 1):
        point = fit.point
        # Where a pass costs more than the algebra, the correlation settles further before the next one.
        for _ in range(np.clip(6 * problem.images.voxels // len(point.theta) ** 2, 1, 5)):
            fit = replace(fit, correlation=moved.correlation)
            system = System.at(problem, point, fit.correlation, ridge)
            step, fall = system.step()
            moved = _moments(problem, fit, system, step, corrected)
            length = np.sqrt(max(2 * fall, 0) / moved.scale)
            drift = np.abs(moved.correlation.params - fit.correlation.params).max(initial=0)
            if drift < 1e-4 * length or length > FAR:
                break
        settled = problem.is_linear or _reach(problem, point, step) < min(100 * tolerance, 0.1)
        if length < tolerance and drift < tolerance / 5 and settled:
            return replace(moved, last_step=step, n_iter=iteration, converged=True)
        curved = point.cp.rank > 0 and len(point.cp.shape) > 1 and (curved or SLOW * earlier < length < 3)
        if curved:
            gradient = passes.survey(problem.images, system.row_scores).gradient
            system = system.curved(point.cp.curvature(gradient))
        point, damping = _advance(problem, fit, system, damping, None if curved or damping else (step, fall))
        fit, earlier = Fit(point, moved.correlation, moved.scale, moved.df, iteration), length
        if damping > MOST_DAMPING or _is_separated(problem, point):
            break
    return fit


def _advance(
    problem: Problem, fit: Fit, system: System, damping: float, known: tuple[Array, float] | None
) -> tuple[Point, float]:
    """The point after a step that gains a fair share of what it promises, and the damping for the next step."""
    point = fit.point
    while damping <= MOST_DAMPING:
        try:
            step, fall = known or system.step(damping)
        except linalg.LinAlgError:
            damping = max(4 * damping, FIRST_DAMPING)
            continue
        known = None
        share = 1.0 if problem.is_linear else min(1.0, LONGEST_STEP / max(_reach(problem, point, step), 1e-300))
        k = len(point.fixed)
        trial = problem.point(point.fixed + share * step[:k], point.cp.moved(share * step[k:]))
        if problem.allows(trial.eta):
            scores = system.row_scores + problem.score(trial.eta, fit.correlation)
            gain = scores @ (trial.eta - point.eta) / 2 + system.penalty(point.cp) - system.penalty(trial.cp)
            rounding = 1e-13 * (np.abs(scores) @ np.abs(point.eta) + system.penalty(point.cp))
            ratio = (gain + rounding) / (share * (2 - share) * fall + 1e-300)
            if ratio > 0.01:
                if ratio > 0.6:
                    return trial, damping / 5 if damping > 1e-7 else 0.0
                return trial, damping if ratio > 0.25 else max(2 * damping, FIRST_DAMPING)
        damping = max(8 * damping, FIRST_DAMPING)
    return point, damping


def _moments(problem: Problem, fit: Fit, system: System, step: Array, corrected: bool) -> Fit:
    """The scale and the correlation, from the residuals that the step would leave."""
    point, correlation, rows = fit.point, fit.correlation, len(problem.y)
    residuals = system.residuals - system.design @ step
    df = system.df() if system.ridge else problem.fixed_rank + free_parameters(point.cp.shape, point.cp.rank)
    # An exact fit leaves rounding error alone, whose pattern means nothing.
    floor = 1e-18 * np.var(system.design @ point.theta) + 1e-28 * point.eta[0] ** 2
    floor = max(floor, 1e-300)
    squares = np.square(correlation.whiten(residuals[:, None]) if corrected else residuals).sum()
    scale = squares / (max(rows - df, 1) if corrected else rows)
    if correlation.params.size and scale > floor and df < rows:
        residuals = residuals / np.sqrt(scale)
        if corrected:
            change = correlation.estimate_corrected(residuals, system.design, system.spread) - correlation.params
        else:
            change = correlation.estimate(residuals[:, None]) - correlation.params
        # The corrected update is an EM step, which covers only the share of the way that the residuals inform.
        boost = min(rows / (rows - df), 1.9) if corrected else 1
        near = np.abs(change).max() < 0.1 * (1 - np.abs(correlation.params).max())
        correlation = correlation.at(correlation.params + change * (boost if near else 1))
    return replace(fit, correlation=correlation, scale=max(scale, floor), df=df)


def _reach(problem: Problem, point: Point, step: Array) -> float:
    """The largest change of a linear predictor: as it is for a binary response, and else as a share of the mean."""
    change = np.abs(point.design @ step)
    if problem.family.name != "binomial":
        change *= np.abs(problem.link.slope(point.eta) / problem.link.mean(point.eta))
    return float(change.max())


def _is_separated(problem: Problem, point: Point) -> bool:
    return problem.family.name == "binomial" and np.abs(problem.y - problem.link.mean(point.eta)).max() < 1e-8
