"""Alternatives to the objective's deepest minimum, which is a poor estimate with few rows or a spare dimension.

The theorems are about the minimum near the truth. The deepest may owe its depth to a direction that only fits noise.
"""

import numpy as np

from widefit.core.ridge import Principal, ridge_deviances
from widefit.core.types import Array
from widefit.envelope.criteria import Criterion
from widefit.envelope.objective.moments import Moments
from widefit.envelope.solvers import multistart
from widefit.envelope.solvers.multistart import Envelope
from widefit.envelope.solvers.pls import simpls_path
from widefit.envelope.solvers.search import SCAN_EFFORT, Model, descend, largest_dimension, search

# Of the ridges whose deviance is this near the least, as in a 95% interval, the largest gives the steadiest fit.
AS_LIKELY = 4.0


def first_steps(moments: Moments, d: int) -> list[Envelope]:
    """SIMPLS, which is a consistent start, and one Newton step from it."""
    root = np.sqrt(moments.values)
    *_, pls = simpls_path(np.diag(root), (moments.cross / root).T, d)
    return [multistart.stopped(moments.objective, pls.weights @ moments.axes, d, steps) for steps in (0, 1)]


def steady_ridge(moments: Moments) -> Array:
    """Coefficients (r, p) by which to judge others: ridge regression, with a ridge for each response."""
    data = moments.data
    X, Y = data.adjusted[0], data.adjusted_responses[0]
    principal = Principal.of(X)
    deviances = ridge_deviances(principal, X, Y, data.freedom)
    ridges = principal.ridges[(deviances <= deviances.min(axis=0) + AS_LIKELY).argmax(axis=0)]
    return principal.on_columns(X, principal.cross(X, Y).T / (principal.values + ridges[:, None]))


def without_noise(model: Model, dense: Envelope) -> Envelope:
    """The dense fit from which to take pivots and weights, when d may be more than the responses need.

    A spare dimension goes to whichever eigenvector fits the noise best, and would force its pivot into the support.
    So if the likelihood-ratio test accepts a smaller envelope, take the local minimum at the d eigenvectors that lie
    closest to that one, provided that it fits as well. Without the rows for a test, it is always taken.
    """
    d, largest, rule = len(dense.basis), largest_dimension(model), Criterion.of(model, "lrt")
    if not rule.r < d < largest:
        return dense
    objective, smaller, is_untested = model.objective, None, rule.n <= largest
    for size in range(rule.r, d):
        smaller = search(objective, size, None if smaller is None else smaller.basis, SCAN_EFFORT)
        if is_untested or rule.accepts(smaller.value - objective.full_value, size, largest):
            closeness = _closeness(model.moments, smaller.basis)
            found = descend(objective, model.moments.axes[np.argsort(-closeness)[:d]])
            return found if is_untested or rule.n * (found.value - smaller.value) <= 1 else dense
    return dense


def _closeness(moments: Moments, basis: Array) -> Array:
    """Each eigenvector's share (k,) in an envelope, over the gap between their variances, which is what f charges."""
    inside = np.linalg.qr(moments.axes @ basis.T)[0]
    variances, turn = np.linalg.eigh(inside.T * moments.values @ inside)
    ratio = moments.values[:, None] / np.abs(variances)
    return np.asarray((np.square(inside @ turn) / (ratio + 1 / ratio - 2 + 1 / moments.n)).sum(axis=1))
