"""Alternatives to the objective's deepest minimum, which is a poor estimate with few rows or a spare dimension.

The theorems are about the minimum near the truth. The deepest may owe its depth to a direction that only fits noise.
"""

import numpy as np
from scipy import special

from widefit.core.data import Equation
from widefit.core.ridge import Principal, ridge_deviances
from widefit.core.types import Array
from widefit.envelope.arguments import EARLY
from widefit.envelope.criteria import Criterion
from widefit.envelope.objective.moments import Moments
from widefit.envelope.records import Fit, finish, path_trial
from widefit.envelope.solvers import multistart
from widefit.envelope.solvers.multistart import Envelope
from widefit.envelope.solvers.pls import simpls_path
from widefit.envelope.solvers.search import SCAN_EFFORT, Model, descend, largest_dimension, search

# Of the ridges whose deviance is this near the least, as in a 95% interval, the largest gives the steadiest fit.
AS_LIKELY = 4.0
# The sample covariance of the kept predictors is of some use while they number at most this share of the rows.
KEPT_SHARE = 1 / 3
# A minimum stands unless another fit is nearer to ridge regression by this share of that one's sum of squares.
CLEARLY_NEARER = 0.1
# It also stands if the other misses this share of what it explains, by an F test at this level.
MISSED_SHARE, EXPLAINED_LEVEL = 0.4, 0.1
# Or if least squares rejects the other at this level, which is strict since its chance extremes are the danger.
COEFFICIENT_LEVEL = 0.001


def steadied(model: Moments, fit: Fit) -> Fit:
    """The fit, or else SIMPLS or one Newton step from it, if that is clearly nearer to ridge regression.

    With few rows for each kept predictor, a minimum often holds a direction in which X hardly varies, and so has a
    large, noisy coefficient. Every minimum may do so.
    """
    if fit.n_kept <= KEPT_SHARE * model.n or len(fit.components) == largest_dimension(model):
        return fit
    ridge, early = _steady_ridge(model), _first_steps(model, len(fit.components))

    def distance(equation: Equation) -> float:
        return float(np.square(equation.coef - ridge).sum())

    found = min(early, key=lambda own: distance(model.equation(own.basis)))
    other = finish(model, found, [*fit.trials, path_trial(0.0, 0.0, found, np.nan)._replace(stage=EARLY)])
    is_nearer = distance(fit.equation) - distance(other.equation) > CLEARLY_NEARER * np.square(ridge).sum()
    return other if is_nearer and not _misses_an_effect(model, other, fit) else fit


def _misses_an_effect(moments: Moments, early: Fit, minimum: Fit) -> bool:
    """Whether the minimum explains far more than the early fit, or least squares rejects that fit's coefficients.

    Ridge regression and SIMPLS both miss an envelope of small variance, which is what the method is for.
    """
    data, k = moments.data, len(moments.values)
    total, left = np.square(data.adjusted_responses[0]).sum(), max(data.freedom - k, 1)
    own, other = (total - data.shares @ data.deviance(fit.on(data)) for fit in (minimum, early))
    spare, noise = k - len(early.components), moments.unexplained / left
    luck = special.fdtri(spare, left, 1 - EXPLAINED_LEVEL) * spare * noise
    error = special.fdtri(1, left, 1 - COEFFICIENT_LEVEL) * noise * (1 / moments.values).sum()
    difference = np.square(moments.equation(moments.axes).coef - early.equation.coef).sum()
    return bool(own - other > max(MISSED_SHARE * own, luck) or difference > error)


def _first_steps(moments: Moments, d: int) -> list[Envelope]:
    """SIMPLS, which is a consistent start, and one Newton step from it."""
    root = np.sqrt(moments.values)
    *_, pls = simpls_path(np.diag(root), (moments.cross / root).T, d)
    return [multistart.stopped(moments.objective, pls.weights @ moments.axes, d, steps) for steps in (0, 1)]


def _steady_ridge(moments: Moments) -> Array:
    """Coefficients (r, p) by which to judge others: ridge regression, with a ridge for each response."""
    data = moments.data
    X, Y = data.adjusted[0][:, moments.varying], data.adjusted_responses[0]
    principal, coef = Principal(moments.values, moments.axes.T, False), np.zeros((Y.shape[1], len(moments.varying)))
    deviances = ridge_deviances(principal, X, Y, data.freedom)
    ridges = principal.ridges[(deviances <= deviances.min(axis=0) + AS_LIKELY).argmax(axis=0)]
    coef[:, moments.varying] = moments.cross / (moments.values + ridges[:, None]) @ moments.axes
    return coef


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
