"""Many ridge fits of one generalised linear model at once, by preconditioned conjugate gradients.

A step costs two matrix products for all fits together, where a Newton step would cost (k r)^3 for each.
"""

import numpy as np

from widefit.core.likelihood import Likelihood
from widefit.core.types import Array

# A fit's descent ends with a step that gains less than this share of the null deviance, or after this many steps.
DESCENT_TOLERANCE, MOST_DESCENT_STEPS = 3e-4, 20
# No step moves a linear predictor further, since the curvature says little of what lies beyond.
LONGEST_MOVE = 4.0
# Added to divisors that are zero only for a fit that has nothing left to gain.
TINY = 1e-150


def descend(likelihood: Likelihood, design: Array, variances: Array, penalty: Array) -> Array:
    """The coefficients (designs, ridges, r, k), from a start at the fit without predictors.

    `design` (designs, k, n) begins with the fixed basis, and has uncorrelated rows of these `variances` (designs, k).
    `penalty` is (designs, ridges, k). No fit depends on the others beside it.
    """
    data, null, family = likelihood.data, likelihood.null, likelihood.data.family
    (count, ridges, k), (n, r), shares = penalty.shape, data.Y.shape, data.shares
    Y, penalty, weighted = np.asfortranarray(data.Y), penalty[:, :, None], (design * shares).mT
    theta, variances = np.zeros((count, ridges, r, k)), variances[:, None, None] / r
    theta[..., : null.fixed.shape[1]] = null.fixed
    # The rows lie along the last axis in memory, so that sums over the classes are quick.
    eta = np.tile(null.eta.T, (count, ridges, 1, 1)).mT
    direction, earlier, size = np.zeros_like(theta), np.zeros_like(theta), np.array(np.inf)
    enough, is_moving = DESCENT_TOLERANCE * null.loss / family.precision, np.ones((count, ridges, 1, 1), bool)
    shares = np.tile(shares, r)

    def dot(a: Array, b: Array) -> Array:
        return a.reshape(count, ridges, 1, -1) @ b.reshape(count, ridges, -1, 1)

    def total(values: Array) -> Array:
        return (values.mT.reshape(count * ridges, -1) @ shares).reshape(count, ridges, 1, 1)

    for _ in range(MOST_DESCENT_STEPS):
        score, information = family.derivatives(Y, eta)
        descent = (score.mT.reshape(count, -1, n) @ weighted).reshape(theta.shape) - penalty * theta
        scaled = descent / ((total(information) + TINY) * variances + penalty)
        direction = scaled + np.maximum(dot(scaled, descent - earlier) / size, 0) * direction
        earlier, size = descent, dot(scaled, descent) + TINY
        change = (direction.reshape(count, -1, k) @ design).reshape(count, ridges, r, n)
        bend = total(family.curvature_along(eta, information, change.mT)) + dot(penalty * direction, direction)
        slope = dot(descent, direction)
        step = is_moving * slope / (bend + TINY)
        step /= np.maximum(1, np.abs(step) / LONGEST_MOVE * np.abs(change).max(axis=(2, 3), keepdims=True))
        theta += step * direction
        eta += (step * change).mT
        if not (is_moving := step * slope > enough).any():
            break
    return theta
