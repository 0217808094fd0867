"""SPICE (Rothman, Bickel, Levina and Zhu, 2008) in place of S_X and S_X|Y: the paper's estimator for p >= n."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widefit.core.data import Data
from widefit.core.types import Array
from widefit.envelope.objective.determinants import LARGEST_FIT, Objective
from widefit.envelope.objective.glasso import graphical_lasso
from widefit.envelope.objective.moments import Moments, whitened
from widefit.envelope.objective.responses import lasso_residuals

# SPICE holds several q by q matrices, and its time grows with the cube of q.
MOST_SPICE_COLUMNS = 2000
# The penalty is this times sqrt(log(q) / n), the rate at which SPICE is consistent. In simulations of design D.3,
# larger ones hid the envelope's small variances in S_X|Y, and smaller ones cost far more time for a small gain.
RATE = 1 / 3


@dataclass(frozen=True, kw_only=True)
class SpiceMoments(Moments):
    """`values` and `axes` are those of the SPICE estimate of S_X, and `conditional` (q, q) is that of S_X|Y."""

    conditional: Array

    @cached_property
    def objective(self) -> Objective:
        """The objective on all q columns. Its starts come from the directions in which S_X|Y is least beside S_X."""
        if not len(self.values):
            return super().objective
        root = np.sqrt(self.values)[:, None]
        whitening, r = self.axes / root, len(self.signal)
        unexplained, directions = np.linalg.eigh(whitening @ self.conditional @ whitening.T)
        correlations = np.sqrt(np.clip(1 - unexplained[:r], 1 - LARGEST_FIT, LARGEST_FIT))
        signal = (directions[:, :r] * correlations * root).T @ self.axes
        return Objective.from_matrices(self.conditional, whitening.T @ whitening, signal)


def spice_covariance(data: Data) -> tuple[Array, Array]:
    """The estimate's falling eigenvalues (q,) and eigenvectors (q, q), in rows, for the columns that vary."""
    X = _varying(data)
    if X.shape[1] > MOST_SPICE_COLUMNS:
        raise ValueError(
            f"covariance='spice' takes at most {MOST_SPICE_COLUMNS} columns that vary, but X has {X.shape[1]}. "
            "Use covariance='ridge', which has no such limit."
        )
    values, vectors = np.linalg.eigh(_estimate(X, np.linalg.norm(X, axis=0), data.count))
    values = np.maximum(values, values.max(initial=0) * np.finfo(float).eps)
    return values[::-1].copy(), vectors.T[::-1].copy()


def spice_moments(data: Data) -> SpiceMoments:
    """The moments, with both covariances of X estimated by SPICE.

    Appendix D.3 takes S_X|Y from a lasso of X on Y once Y fits any X exactly. We do so from rank n / 2, beyond which
    too little is left of X to estimate it.
    """
    X, Y, (values, axes) = _varying(data), data.adjusted_responses[0], spice_covariance(data)
    white, scores = whitened(Y), X @ axes.T
    residuals = lasso_residuals(data) if white.shape[1] > len(X) / 2 and X.size else X - white @ (white.T @ X)
    spread = np.maximum(np.linalg.norm(residuals, axis=0), np.sqrt(1 - LARGEST_FIT) * np.linalg.norm(X, axis=0))
    varying, conditional = data.varying, _estimate(residuals, spread, data.count)
    return SpiceMoments(data, varying, values, axes, Y.T @ scores, white.T @ scores, conditional=conditional)


def _varying(data: Data) -> Array:
    return data.adjusted[0][:, data.varying]


def _estimate(X: Array, spread: Array, n: float) -> Array:
    """The SPICE covariance (q, q) of n adjusted rows X, whose columns have the standard deviations `spread`."""
    standard, q = X / spread, X.shape[1]
    found = graphical_lasso(standard.T @ standard, RATE * np.sqrt(np.log(max(q, 2)) / n))
    if not found.converged:
        warnings.warn(
            f"The graphical lasso did not converge in {found.n_iter} sweeps, so the SPICE covariance and the fit are "
            "approximate. Use covariance='ridge', which suits collinear columns.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return found.correlation * np.outer(spread, spread)
