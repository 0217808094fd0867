"""S_X|Y for responses that are too many for the rows: objective (38) of the supplement."""

from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import MultiTaskLasso

from widefit.core.data import Data, in_use
from widefit.core.parallel import quiet
from widefit.core.types import Array
from widefit.envelope.objective.moments import Moments

# The lasso's penalty, as a share of the least that keeps no response. A large one leaves the envelope in the residuals.
LASSO_SHARE = 0.04
# Its residuals settle long before its coefficients do, so it stops at this duality gap.
LASSO_TOLERANCE = 1e-3


def lasso_residuals(data: Data) -> Array:
    """What a multi-response lasso on Y leaves of the q adjusted columns of X that vary, as (n, q)."""
    X, Y = data.adjusted[0][:, data.varying], data.adjusted_responses[0]
    spread, Y = np.linalg.norm(X, axis=0), Y[:, in_use(Y)]
    X, Y = X / spread, Y / np.linalg.norm(Y, axis=0)
    largest = np.linalg.norm(Y.T @ X, axis=1).max() / len(X)
    with quiet(ConvergenceWarning):
        lasso = MultiTaskLasso(LASSO_SHARE * largest, fit_intercept=False, tol=LASSO_TOLERANCE).fit(Y, X)
    return np.asarray((X - Y @ lasso.coef_.T) * spread)


def with_lasso_residuals(moments: Moments) -> Moments:
    """The moments whose S_X|Y is the covariance of those residuals."""
    root = np.sqrt(moments.values)
    residuals = lasso_residuals(moments.data) @ moments.axes.T / root
    left, directions = np.linalg.eigh(residuals.T @ residuals)
    return replace(moments, signal=(directions * np.sqrt(np.maximum(1 - left, 0))).T * root)
