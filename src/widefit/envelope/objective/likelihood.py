"""Poisson, binary and multinomial responses, and their regression on a few scores by Newton's method.

A multinomial linear predictor has K columns that sum to zero. The solver works with K - 1 orthonormal contrasts.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import linalg, special

from widefit.core.checks import check_choice
from widefit.core.families import FAMILIES, family_named
from widefit.core.links import LARGEST_EXPONENT, LINKS
from widefit.core.types import Array

if TYPE_CHECKING:
    from widefit.envelope.objective.glm import GLM

# The mean square of the linear predictor is charged at this rate: too little to move an estimate that exists, and
# enough to keep finite one that does not.
FLOOR = 1e-11
# The rows are separated if the linear predictor moves by this much for each unit of log FLOOR.
SEPARATED = 0.01
# A fit ends with a Newton step that promises to lower the loss by less than this.
TOLERANCE = 1e-12
PATH_TOLERANCE = 1e-3
MAX_ITER = 100
HALVINGS = 60
# A Cholesky pivot below this share of its diagonal entry is rounding error: the scores are dependent.
DEPENDENT = 1e-14


class Regression(NamedTuple):
    """`intercept` (r,), `coef` (r, k), the linear predictor `eta` (n, r) and the penalised deviance per row.

    `separated` says that only `FLOOR` keeps them finite.
    """

    intercept: Array
    coef: Array
    eta: Array
    loss: float
    converged: bool
    separated: bool = False


def mean_of(eta: Array, family: str, link: str | None) -> Array:
    """The expected response at the linear predictor `eta` (..., r)."""
    if family == "multinomial":
        odds = np.exp(eta - eta.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
    return family_named(family, link).mean(eta)


@dataclass(frozen=True)
class Likelihood:
    """Y is (n, 1) counts or 0/1, or (n, K) indicators of the classes. `link=None` is the canonical link."""

    Y: Array
    family: str
    link: str | None = None

    def __post_init__(self) -> None:
        links = {"poisson": ("log",), "binomial": FAMILIES["binomial"].links, "multinomial": ("logit",)}
        check_choice("family", self.family, list(links))
        check_choice("link", self.link, [None, *links[self.family]])

    @cached_property
    def contrasts(self) -> Array:
        """Orthonormal rows (free, r) that span the linear predictors."""
        return np.asarray(linalg.helmert(self.Y.shape[1])) if self.family == "multinomial" else np.ones((1, 1))

    def take(self, rows: Array) -> "Likelihood":
        """The likelihood of some of the rows."""
        return replace(self, Y=self.Y[rows])

    def working(self) -> Array:
        """The centred response (n, r), whose covariance with a predictor is the score of the model without any."""
        return np.asarray(self.Y - self.Y.mean(axis=0))

    def model(self, X: Array, ridge: float = 0.0, covariance: tuple[Array, Array] | None = None) -> "GLM":
        """The envelope model of these responses given X (n, p)."""
        from widefit.envelope.objective.glm import GLM

        return GLM.from_data(X, self, ridge, covariance)

    def deviance(self, eta: Array) -> Array:
        """Each row's deviance (..., n) at `eta` (..., n, r). It works in logarithms, so it is convex in the tails."""
        if self.family == "multinomial":
            shifted = eta - eta.max(axis=-1, keepdims=True)
            return np.asarray(2 * (np.log(np.exp(shifted).sum(axis=-1)) - (self._by_column * shifted).sum(axis=-1)))
        y, eta = self.Y[:, 0], eta[..., 0]
        if self.family == "poisson":
            return np.asarray(2 * (_exp(eta) - y * eta + self._saturated))
        if self.link == "cloglog":
            rate = _exp(eta)
            return 2 * np.where(y > 0, -np.log(-np.expm1(-rate)), rate)
        margin = (2 * y - 1) * eta
        if self.link == "probit":
            return np.asarray(-2 * special.log_ndtr(margin))
        return np.asarray(2 * (np.log1p(np.exp(-np.abs(margin))) - np.minimum(margin, 0)))

    def derivatives(self, eta: Array) -> tuple[Array, Array]:
        """Each row's score (n, free) and observed information (n, free, free) for the contrasts of `eta` (n, r)."""
        if self.family == "multinomial":
            mu, H = mean_of(eta, self.family, None).T, self.contrasts
            mean, squares = H @ mu, (H[:, None] * H) @ mu
            return (self._contrasted - mean).T, (squares - mean[:, None] * mean).transpose(2, 0, 1)
        if self.family == "poisson":
            weight = _exp(eta)
            score = self.Y - weight
        elif self.link == "cloglog":
            rate = _exp(eta)
            hazard = rate * np.exp(-rate) / -np.expm1(-rate)
            score = np.where(self.Y > 0, hazard, -rate)
            weight = np.where(self.Y > 0, hazard * (rate + hazard - 1), rate)
        elif self.link == "probit":
            sign = 2 * self.Y - 1
            hazard = np.sqrt(2 / np.pi) / special.erfcx(-sign * eta / np.sqrt(2))
            score, weight = sign * hazard, hazard * (hazard + sign * eta)
        else:
            mu = 1 / (1 + _exp(-eta))
            score, weight = self.Y - mu, mu * (1 - mu)
        return score, np.maximum(weight, 0)[:, :, None]

    def fit(self, scores: Array, ridge: float | Array = 0.0, start: Regression | None = None) -> Regression:
        """Minimise deviance / n + sum(ridge * coef^2) on `scores` (n, k). `start` may have another k."""
        return self._newton(_with_ones(scores), ridge, start, TOLERANCE)

    def ridge_path(self, scores: Array, values: Array, ridges: Array) -> tuple[Array, Array]:
        """Rough intercepts (m, r) and coefficients (m, r, k) at falling `ridges`, for scores of variances `values`."""
        spread = np.sqrt(values)
        design, fit, fits = _with_ones(scores / spread), None, []
        for ridge in ridges:
            fits.append(fit := self._newton(design, ridge / values, fit, PATH_TOLERANCE, relative=True))
        return np.array([fit.intercept for fit in fits]), np.array([fit.coef for fit in fits]) / spread

    @cached_property
    def _saturated(self) -> Array:
        return np.asarray(special.xlogy(self.Y, self.Y) - self.Y)[:, 0]

    @cached_property
    def _by_column(self) -> Array:
        """Y in the memory order of the solver's linear predictors, in which sums over the classes are quick."""
        return np.asfortranarray(self.Y)

    @cached_property
    def _contrasted(self) -> Array:
        return self.contrasts @ self.Y.T

    @cached_property
    def _scale(self) -> float:
        """The deviance of large counts carries a rounding error in proportion to them."""
        return max(1.0, float(self.Y.mean()))

    @cached_property
    def _null_loss(self) -> float:
        return self._state(np.ones((1, len(self.Y))), np.zeros(1), self._null[:, None])[0]

    @cached_property
    def _null(self) -> Array:
        """The contrasts (free,) of the intercept when there are no predictors."""
        mean = np.maximum(self.Y.mean(axis=0), FLOOR)
        if self.family == "binomial":
            return LINKS[self.link or "logit"].link(np.minimum(mean, 1 - FLOOR))
        return np.asarray(self.contrasts @ np.log(mean))

    def _state(self, design: Array, ridge: Array, theta: Array) -> tuple[float, Array, Array]:
        """The loss, the linear predictor (n, r), and the parameters (free, 1 + k) themselves."""
        eta = (theta.T @ self.contrasts).T.dot(design).T
        total = self.deviance(eta).sum() + FLOOR * np.vdot(eta, eta)
        return float(total / len(eta) + np.vdot(ridge * theta, theta)), eta, theta

    def _newton(
        self, design: Array, ridge: float | Array, start: Regression | None, tolerance: float, relative: bool = False
    ) -> Regression:
        """Newton steps, halved until they descend. `design` is (1 + k, n); `relative` ties `tolerance` to the loss."""
        H, (size, n) = self.contrasts, design.shape
        penalty, theta = np.zeros(size), np.zeros((len(H), size))
        penalty[1:], state = ridge, None
        if start is not None:
            shared = start.coef[:, : size - 1]
            theta[:, 0], theta[:, 1 : 1 + shared.shape[1]] = H @ start.intercept, H @ shared
            state = self._state(design, penalty, theta)
        if state is None or not state[0] < self._null_loss:
            theta[:, 0], theta[:, 1:] = self._null, 0
            state = self._state(design, penalty, theta)
        scale, converged, sides = self._scale, False, np.empty((2, *theta.shape))
        descent, pull = sides
        for _ in range(MAX_ITER):
            loss, eta, theta = state
            score, weight = self.derivatives(eta)
            pull[:] = FLOOR / n * H.dot(design.dot(eta).T)
            descent[:] = design.dot(score).T / n - penalty * theta - pull
            step, drift = _solve(_information(design, weight, penalty), sides.reshape(2, -1).T).T.reshape(sides.shape)
            converged = bool(np.vdot(step, descent) <= tolerance * (loss if relative else scale))
            for halving in range(HALVINGS):
                trial = self._state(design, penalty, theta + 0.5**halving * step)
                if trial[0] <= loss + TOLERANCE * scale:
                    state = trial
                    break
            if converged or state is not trial:
                break
        theta, separated = H.T @ state[2], bool(abs(drift @ design).max() > SEPARATED)
        return Regression(theta[:, 0], theta[:, 1:], state[1], state[0], converged, separated)


def _exp(eta: Array) -> Array:
    return np.exp(np.minimum(np.maximum(eta, -LARGEST_EXPONENT), LARGEST_EXPONENT))


def _with_ones(scores: Array) -> Array:
    design = np.ones((1 + scores.shape[1], len(scores)))
    design[1:] = scores.T
    return design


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
    if not failed and (factor.diagonal() ** 2 > DEPENDENT * matrix.diagonal()).all():
        return np.asarray(solution)
    root = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))[:, None]
    return np.asarray(np.linalg.lstsq(matrix / root / root.T, right / root)[0] / root)
