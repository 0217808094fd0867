"""Information criteria for a low-rank fit. Lower is better.

The scale is profiled out of each, so that the units of y do not matter.
"""

import math

import numpy as np

from widefit.tensor.correlation import Independence
from widefit.tensor.solver.iteration import TensorFit, information_at
from widefit.tensor.solver.problem import Problem
from widefit.tensor.solver.system import System

# An entry that was picked from the data, and a jump with its position, cost more than one degree of freedom.
ENTRY_DF, JUMP_DF = 1.3, 2.5


def corrected_bic(problem: Problem, fit: TensorFit) -> float:
    """BIC under the working correlation, corrected for small samples, with a charge for the search among patterns."""
    rows, cp = problem.visits.count, fit.coefficients()[1]
    count = fit.df + fit.correlation.params.size
    if count >= rows - 1 and cp.rank:
        return math.inf
    search = fit.penalty.sparsity.search_cost(cp) if fit.penalty.sparsity and cp.rank else 0.0
    charge = max(math.log(problem.data.n_groups), 2) * count * rows / max(rows - count - 1, 1)
    return _misfit(problem, fit, fit.correlation) + charge + search


def paper_bic(problem: Problem, fit: TensorFit) -> float:
    """The BIC of the paper's Theorem 3: the likelihood under independence, and log(subjects) for each parameter."""
    return _misfit(problem, fit, Independence(problem.visits)) + math.log(problem.data.n_groups) * fit.df


def qic(problem: Problem, fit: TensorFit) -> float:
    """Pan's criterion, whose charge is the trace of the information under independence times the sandwich."""
    visits, system = problem.visits, System.at(problem, fit.point, fit.correlation, fit.penalty)
    scores = visits.summing @ ((system.row_scores / visits.weights)[:, None] * fit.point.design)
    spread = information_at(problem, fit).spread
    scale = max(problem.noise(float(problem.data.shares @ system.residuals**2)), 1e-300)
    # A fit's residuals understate the errors by its leverage, which would let the largest model win.
    inflation = (visits.count / max(visits.count - fit.df, 1)) ** 2
    trace = float(np.square(spread(visits.weigh(system.design)) @ spread(scores).T).sum()) / scale * inflation
    return _misfit(problem, fit, Independence(visits)) + 2 * trace


def corrected_aic(problem: Problem, fit: TensorFit) -> float:
    """An estimate of the prediction error, for where no candidate is the true model."""
    sparsity, rows = fit.penalty.sparsity, problem.visits.count
    df = fit.df * ((JUMP_DF if any(sparsity.fused) else ENTRY_DF) if sparsity else 1)
    return _misfit(problem, fit, fit.correlation) + 2 * df * rows / max(rows - df, 1)


RANK_CRITERIA = {"bic": corrected_bic, "paper-bic": paper_bic, "qic": qic}


def _misfit(problem: Problem, fit: TensorFit, correlation: Independence) -> float:
    """-2 log likelihood, taking the deviance residuals as normal with this correlation. Classes have no scale."""
    rows, deviances = problem.visits.count, problem.deviances(fit.eta)
    residuals = np.sign(problem.y - problem.family.mean(fit.eta)) * np.sqrt(deviances)
    # Below this, a fit is exact but for rounding, and a larger model gains nothing.
    floor = max(1e-14 * problem.deviance(problem.intercept_only().eta), 1e-300)
    squares = max(float(np.square(correlation.whiten(residuals[:, None])).sum()), floor)
    profiled = rows * math.log(squares / rows) + correlation.log_determinant()
    if not problem.family.has_classes:
        return profiled
    total = max(float(problem.visits.weights @ deviances), floor)
    return total + min(1.0, total / rows) * (profiled - rows * math.log(total / rows))
