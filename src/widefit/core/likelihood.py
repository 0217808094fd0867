"""A generalised linear model on a few scores, with the intercept, covariates and offset, by Newton's method.

A multinomial linear predictor has K columns that sum to zero. The solver works with K - 1 orthonormal contrasts.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from widefit.core.data import Data
from widefit.core.links import LOG
from widefit.core.types import Array

# The mean square of the linear predictor is charged at this rate: too little to move an estimate that exists, and
# enough to keep finite one that does not.
FLOOR = 1e-11
# The rows are separated if the linear predictor moves by this much for each unit of log FLOOR.
SEPARATED = 0.01
# A fit ends with a Newton step that promises to lower the loss by less than this.
NEWTON_TOLERANCE = 1e-12
MOST_NEWTON_STEPS = 100
MOST_HALVINGS = 60
# A Cholesky pivot below this share of its diagonal entry is rounding error: the scores are dependent.
DEPENDENT_PIVOT = 1e-14


class Regression(NamedTuple):
    """`fixed` (r, m) on the data's fixed basis, `coef` (r, k), the linear predictor `eta` (n, r), and the loss.

    `separated` says that only `FLOOR` keeps them finite.
    """

    fixed: Array
    coef: Array
    eta: Array
    loss: float
    converged: bool
    separated: bool = False


@dataclass(frozen=True)
class Likelihood:
    """That of the responses in `data`, whose X plays no part. The loss is the mean deviance over any known scale."""

    data: Data

    @cached_property
    def contrasts(self) -> Array:
        """Orthonormal rows (free, r) that span the linear predictors."""
        return self.data.family.contrasts(self.data.Y.shape[1])

    @cached_property
    def null(self) -> Regression:
        """The fit of the intercept, the covariates and the offset alone."""
        data = self.data
        if data.covariates.size or data.offset.any():
            return self.fit(np.zeros((len(data), 0)))
        loss, eta, theta = self._state(np.ones((1, len(data))), np.zeros(1), self._mean[:, None])
        return Regression(self.contrasts.T @ theta, np.zeros((data.Y.shape[1], 0)), eta, loss, True)

    @cached_property
    def working(self) -> Array:
        """Adjusted responses (n, r) for least squares: those of a linear model, or else what `null` leaves.

        That is the scores, but under a log link a few large counts would outweigh all others, so it is
        log(1 + y / mean). The expectation of that depends on the mean, so it is adjusted for the offset too.
        """
        data = self.data
        if data.family.is_linear:
            return data.adjusted_responses[0]
        if data.family.link is not LOG:
            return data.adjust(data.family.derivatives(data.Y, self.null.eta)[0])[0]
        known = replace(data, covariates=np.column_stack([data.covariates, data.offset])) if data.offset.any() else data
        return known.adjust(np.log1p(data.Y / data.family.mean(self.null.eta)))[0]

    @cached_property
    def rounding(self) -> float:
        """The size of the terms in the loss, and so of its rounding error: that of large counts grows with them."""
        eta = self._mean @ self.contrasts + self.data.offset[:, None]
        return max(1.0, float(self.derivatives(eta)[1].mean()))

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Each row's weighted score (n, free) and information (n, free, free) for the contrasts of `eta` (n, r)."""
        score, information = self.data.family.information(self._responses, eta)
        return score * self._weights[:, None], information * self._weights[:, None, None]

    def fit(
        self,
        scores: Array,
        ridge: float | Array = 0.0,
        start: Regression | None = None,
        tolerance: float = NEWTON_TOLERANCE,
    ) -> Regression:
        """Minimise the loss + sum(ridge * coef^2) on `scores` (n, k), by steps that are halved until they descend.

        `start` may have another k.
        """
        H, basis = self.contrasts, self.data.fixed[0]
        design, m = np.vstack([basis.T, scores.T]), basis.shape[1]
        (size, n), scale = design.shape, self.rounding
        penalty, theta = np.zeros(size), np.zeros((len(H), size))
        penalty[m:], state = ridge, None
        if start is not None:
            shared = start.coef[:, : size - m]
            theta[:, :m], theta[:, m : m + shared.shape[1]] = H @ start.fixed, H @ shared
            state = self._state(design, penalty, theta)
        if state is None or not state[0] < self.null.loss:
            theta[:, 0], theta[:, 1:] = self._mean, 0
            state = self._state(design, penalty, theta)
        converged, sides = False, np.empty((2, *theta.shape))
        descent, pull = sides
        for _ in range(MOST_NEWTON_STEPS):
            loss, eta, theta = state
            score, weight = self.derivatives(eta)
            pull[:] = FLOOR / n * H.dot(design.dot(eta * self._weights[:, None]).T)
            descent[:] = design.dot(score).T / n - penalty * theta - pull
            step, drift = _solve(_information(design, weight, penalty), sides.reshape(2, -1).T).T.reshape(sides.shape)
            converged = bool(np.vdot(step, descent) <= tolerance * scale)
            for halving in range(MOST_HALVINGS):
                trial = self._state(design, penalty, theta + 0.5**halving * step)
                if trial[0] <= loss + NEWTON_TOLERANCE * scale:
                    state = trial
                    break
            if converged or state is not trial:
                break
        theta, separated = H.T @ state[2], bool(abs(drift @ design).max() > SEPARATED)
        return Regression(theta[:, :m], theta[:, m:], state[1], state[0], converged, separated)

    @cached_property
    def _responses(self) -> Array:
        """Y in the memory order of the solver's linear predictors, in which sums over the classes are quick."""
        return np.asfortranarray(self.data.Y)

    @cached_property
    def _weights(self) -> Array:
        return self.data.shares * len(self.data) * self.data.family.precision

    @cached_property
    def _mean(self) -> Array:
        """The contrasts (free,) of the intercept that gives the mean response at the mean offset."""
        data = self.data
        return self.contrasts @ (data.family.predictor(data.shares @ data.Y) - data.shares @ data.offset)

    def _state(self, design: Array, ridge: Array, theta: Array) -> tuple[float, Array, Array]:
        """The loss, the linear predictor (n, r), and the parameters (free, m + k) themselves."""
        eta = ((theta.T @ self.contrasts).T.dot(design) + self.data.offset).T
        losses = self.data.family.deviances(self._responses, eta) + FLOOR * eta**2
        return float((self._weights @ losses).sum() / len(eta) + np.vdot(ridge * theta, theta)), eta, theta


def _information(design: Array, weight: Array, penalty: Array) -> Array:
    """Half the Hessian of the loss, with one block of rows and columns for each contrast."""
    (size, n), free = design.shape, weight.shape[1]
    blocks, diagonal = np.empty((free, size, free, size)), np.diag(penalty)
    for a in range(free):
        root = design * np.sqrt((np.abs(weight[:, a, a]) + FLOOR) / n)
        blocks[a, :, a] = root.dot(root.T) + diagonal
        for b in range(a):
            blocks[a, :, b] = blocks[b, :, a] = design * (weight[:, a, b] / n) @ design.T
    return blocks.reshape(free * size, free * size)


def _solve(matrix: Array, right: Array) -> Array:
    """Solve a positive semidefinite system, by least squares if it is singular."""
    factor, solution, failed = linalg.lapack.dposv(matrix, right)
    if not failed and (factor.diagonal() ** 2 > DEPENDENT_PIVOT * matrix.diagonal()).all():
        return np.asarray(solution)
    root = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))[:, None]
    return np.asarray(np.linalg.lstsq(matrix / root / root.T, right / root)[0] / root)
