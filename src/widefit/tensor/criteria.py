"""Information criteria for a tensor fit, and a test for any effect of the images. Lower scores are better."""

import math

import numpy as np

from widefit.core.types import Array
from widefit.tensor.correlation import Independence
from widefit.tensor.solver.iteration import Fit
from widefit.tensor.solver.problem import Problem
from widefit.tensor.solver.starts import Level
from widefit.tensor.solver.system import System

# What a kept entry, and a jump with its position, cost in degrees of freedom.
ENTRY_DF, JUMP_DF = 1.3, 2.5
FLIPS = 400
# The test reads images of at most this many numbers in all. Larger ones are tested on a coarse copy.
MOST_TESTED = 2**22


def score(name: str, problem: Problem, fit: Fit) -> float:
    """One of "bic", "paper-bic" and "qic". The scale is profiled out, so that the units of y do not matter.

    "bic" has the working correlation in its likelihood, a correction for small samples, and a charge for the search
    among sparse patterns. The others work under independence, as their sources do.
    """
    rows, subjects, cp = len(problem.y), len(problem.visits.sizes), fit.coefficients()[1]
    if name == "paper-bic":
        return misfit(problem, fit, Independence(problem.visits)) + math.log(subjects) * fit.df
    if name == "qic":
        return misfit(problem, fit, Independence(problem.visits)) + 2 * _sandwich_trace(problem, fit)
    count = fit.df + fit.correlation.params.size
    if count >= rows - 1 and cp.rank:
        return math.inf
    search = fit.penalty.sparsity.search_cost(cp) if fit.penalty.sparsity and cp.rank else 0.0
    charge = max(math.log(subjects), 2) * count * rows / max(rows - count - 1, 1)
    return misfit(problem, fit, fit.correlation) + charge + search


def prediction_error(problem: Problem, fit: Fit) -> float:
    """A corrected AIC, in which a parameter that was picked from the data counts for more than one."""
    sparsity, rows = fit.penalty.sparsity, len(problem.y)
    df = fit.df * ((JUMP_DF if any(sparsity.fused) else ENTRY_DF) if sparsity else 1)
    return misfit(problem, fit, fit.correlation) + 2 * df * rows / max(rows - df, 1)


def misfit(problem: Problem, fit: Fit, correlation: Independence) -> float:
    """-2 log likelihood, taking the deviance residuals as normal with this correlation. Binary data have no scale."""
    deviances = problem.deviances(fit.eta)
    residuals = np.sign(problem.y - problem.link.mean(fit.eta)) * np.sqrt(deviances)
    # Below this, a fit is exact but for rounding, and a larger model gains nothing.
    floor = max(1e-14 * float(problem.deviances(problem.intercept_only().eta).sum()), 1e-300)
    squares = max(float(np.square(correlation.whiten(residuals[:, None])).sum()), floor)
    profiled = len(residuals) * math.log(squares / len(residuals)) + correlation.log_determinant()
    if problem.family.name != "binomial":
        return profiled
    total = max(float(deviances.sum()), floor)
    return total + min(1.0, total / len(residuals)) * (profiled - len(residuals) * math.log(total / len(residuals)))


def chance_of_no_effect(level: Level, random_state: int | None) -> float:
    """A p-value for B = 0: how often the score image is as long when whole subjects' residuals change sign."""
    while len(level.problem.y) * level.problem.images.voxels > MOST_TESTED and level.coarser:
        level = level.coarser
    problem, mean = level.problem, level.survey.mean.ravel()
    images = problem.images.map(
        lambda data, rows, weights: ((data[rows] - mean) * weights[:, None], np.zeros(0)), problem.y
    )
    scores = problem.visits.summing @ images[0]
    signs = np.random.default_rng(random_state).choice([-1.0, 1.0], (FLIPS, len(scores)))
    signs[0] = 1
    lengths = np.square(signs @ scores).sum(axis=1)
    return float(np.mean(lengths >= lengths[0] * (1 - 1e-9)))


def _sandwich_trace(problem: Problem, fit: Fit) -> float:
    """Pan's penalty: the trace of the information under independence times the sandwich covariance."""
    system = System.at(problem, fit.point, fit.correlation, fit.penalty)
    inverse = system.inverse(system.step(1e-9))
    shifts: Array = problem.visits.summing @ (system.row_scores[:, None] * fit.point.design) @ inverse
    scale = 1.0 if problem.family.name == "binomial" else float(np.mean(system.residuals**2))
    # A fit's residuals understate the errors by its leverage, which would let the largest model win.
    inflation = (len(problem.y) / max(len(problem.y) - fit.df, 1)) ** 2
    return float(np.square(system.design @ shifts.T).sum()) / max(scale, 1e-300) * inflation
