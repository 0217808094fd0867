"""Components for a fit that has none of its own, such as an average."""

import numpy as np
from scipy import linalg

from widefit.core.data import Data, in_use
from widefit.core.types import Array
from widefit.envelope.objective.determinants import signed
from widefit.envelope.solvers.pls import simpls_path

# Beside the coefficients' own directions, this many PLS components show the main variation that goes with them.
EXTRA_COMPONENTS = 3
# A direction that adds less than this share of a new one would mostly show the fit's rounding error.
LEAST_NEW = 1e-3


def components_of(data: Data, coef: Array) -> Array:
    """Orthonormal rows (d, p) that span `coef` (r, p), by falling fitted variance, and then PLS weights of the fit."""
    kept = in_use(coef)
    X, own = data.adjusted[0] if kept.all() else data.adjusted[0][:, kept], coef[:, kept]
    fitted = X @ own.T
    _, spread, turn = np.linalg.svd(fitted, full_matrices=False)
    leading = turn[spread > LEAST_NEW**3 * spread[0]] @ own
    *_, pls = simpls_path(X, fitted, EXTRA_COMPONENTS)
    directions = np.zeros((len(leading) + len(pls.weights), len(kept)))
    directions[:, kept] = np.vstack([leading, pls.weights])
    return orthonormal(directions, len(leading))


def orthonormal(directions: Array, needed: int | None = None) -> Array:
    """Gram and Schmidt's basis for the rows (d, p), with exact zeros kept and each row's largest entry positive.

    Rows after the first `needed` are left out if they add little.
    """
    kept = in_use(directions)
    units = directions[:, kept] / np.linalg.norm(directions, axis=1, keepdims=True)
    basis, triangle = linalg.qr(units.T, mode="economic", check_finite=False)
    if needed and (is_old := np.abs(triangle.diagonal()[needed:]) < LEAST_NEW).any():
        return orthonormal(np.delete(directions, needed + is_old.argmax(), axis=0), needed)
    components = np.zeros((basis.shape[1], len(kept)))
    components[:, kept] = basis.T
    return signed(components)
