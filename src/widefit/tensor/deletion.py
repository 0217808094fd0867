"""Each subject's residuals under the fit to the other subjects, with no refit (Preisser and Qaqish, 1996)."""

from collections.abc import Sequence

import numpy as np

from widefit.core.types import Array
from widefit.tensor.solver.iteration import TensorFit, information_at
from widefit.tensor.solver.problem import Problem

# This many held-out rows give a loss, or a 95% quantile, to within a few percent.
DELETED_ROWS = 1000
# A subject that is fitted exactly has a leverage of 1, which this addition keeps from a division by 0.
SLACK_OF_LEVERAGE = 1e-12


def deleted(problem: Problem, fit: TensorFit) -> tuple[Array, Array]:
    """Rows, and their linear predictors without their subject, to first order.

    The rank, the penalty and its zeros are held as they are. A large study gives an even sample of its subjects.
    """
    eta, stride, design = fit.eta, -(-len(problem.y) // DELETED_ROWS), fit.point.design
    (residuals, slopes), correlation = problem.pearson(eta), fit.correlation
    batches = [rows[::stride] for rows in problem.visits.by_size]
    rows = np.concatenate([batch.ravel() for batch in batches])
    whitened = correlation.whiten(design if problem.family.is_linear else slopes[:, None] * design)[rows]
    spread = information_at(problem, fit).spread(whitened)
    axes = np.zeros((len(design), spread.shape[1]))
    axes[rows] = spread
    found = deleted_residuals(axes, np.ones((1, axes.shape[1])), correlation.whiten(residuals[:, None]).T, batches)
    return rows, (eta + (residuals - correlation.unwhiten(found.T)[:, 0]) / slopes)[rows]


def deleted_residuals(axes: Array, kept: Array, residuals: Array, batches: Sequence[Array]) -> Array:
    """The whitened `residuals` (L, rows) of L linear fits, as they would be without each row's subject.

    The hat matrices are `axes` (rows, m) diag(`kept` (L, m)) `axes`'. `batches` are as `Visits.by_size`, and a row that
    is in none gets 0. Each subject needs a system as large as their visits or as m, whichever is less.
    """
    found = np.zeros(residuals.shape)
    for rows in batches:
        part, size = axes[rows], min(rows.shape[1], axes.shape[1])
        for out, own, shares in zip(found, residuals[:, rows, None], kept, strict=True):
            scaled, identity = part * shares, (1 + SLACK_OF_LEVERAGE) * np.eye(size)
            if size == rows.shape[1]:
                out[rows] = np.linalg.solve(identity - scaled @ part.mT, own)[..., 0]
            else:
                out[rows] = (own + scaled @ np.linalg.solve(identity - part.mT @ scaled, part.mT @ own))[..., 0]
    return found
