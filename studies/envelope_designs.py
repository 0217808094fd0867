"""The designs of Zhu and Su's supplement that hold one draw of the parameters fixed. Coefficients are (r, p)."""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import linalg, stats
from sklearn.utils import Bunch

from widefit.datasets import make_envelope

# D.1: the active predictors, the variance in the envelope, and the canonical correlation of the immaterial parts.
ACTIVE, OMEGA, CANONICAL = 4, 25.0, 0.9
# D.2: the paper's error of least squares, which depends on the unpublished draw alone.
OLS_ERROR = 10.59
# Five equal loadings of one component would be 0.45 each.
SMALLEST_LOADING = 0.25
# Replicates are drawn from a population so large that its own sampling error does not show.
POPULATION = 500_000


@dataclass(frozen=True)
class Linear:
    """Normal predictors and errors, with covariances (p, p) and (r, r)."""

    coef: np.ndarray
    x_covariance: np.ndarray
    noise_covariance: np.ndarray

    def draw(self, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([seed, n])
        X, errors = (
            rng.standard_normal((n, len(covariance))) @ linalg.cholesky(covariance)
            for covariance in (self.x_covariance, self.noise_covariance)
        )
        return X, X @ self.coef.T + errors


@cache
def correlated_design() -> tuple[Linear, dict[str, float]]:
    """D.1, with each estimator's asymptotic variance, averaged over the active coefficients.

    The variances come from the true parameters and Proposition 1, and use nothing of widefit.
    """
    rng, p, r, d = np.random.default_rng(0), 10, 3, 2
    basis = stats.ortho_group.rvs(ACTIVE, random_state=rng)
    gamma, gamma0, eta = basis[:, :d], basis[:, d:], rng.normal(0, 2, (d, r))
    cross = 3 * CANONICAL * stats.ortho_group.rvs(p - ACTIVE, random_state=rng)[: ACTIVE - d]
    omega0 = np.block([[np.eye(ACTIVE - d), cross], [cross.T, 9 * np.eye(p - ACTIVE)]])
    axes, mixing = linalg.block_diag(basis, np.eye(p - ACTIVE)), rng.uniform(0, 1, (r, r))
    sigma_x, sigma = axes @ linalg.block_diag(OMEGA * np.eye(d), omega0) @ axes.T, mixing.T @ mixing

    def envelope(precision0: float) -> np.ndarray:
        information = eta @ linalg.solve(sigma, eta.T) + (OMEGA * precision0 + 1 / OMEGA - 2) * np.eye(d)
        tilt = np.kron(eta.T @ linalg.solve(information, eta), gamma0 @ gamma0.T)
        return np.kron(sigma, gamma @ gamma.T / OMEGA) + tilt

    covariances = {
        "SM": np.kron(sigma, linalg.inv(sigma_x)[:ACTIVE, :ACTIVE]),
        "SMA": np.kron(sigma, linalg.inv(sigma_x[:ACTIVE, :ACTIVE])),
        "EMA": envelope(1.0),
        "EMO": envelope(1 / (1 - CANONICAL**2)),
    }
    variances = {name: float(np.diag(covariance).mean()) for name, covariance in covariances.items()}
    return Linear((axes[:, :d] @ eta).T, sigma_x, sigma), variances


@cache
def violated_design(n: int) -> Linear:
    """D.2. Draws differ vastly in conditioning, so take the first that gives least squares the paper's error, +-10%."""
    p, r = 10, 2
    for seed in itertools.count():
        rng = np.random.default_rng(seed)
        first, second = rng.uniform(0, 1, (p, p)), rng.uniform(0, 3, (r, r))
        expected = np.linalg.norm(linalg.inv(first)) * np.linalg.norm(second) / np.sqrt(n - p - 2)
        if abs(expected / OLS_ERROR - 1) < 0.1:
            return Linear(rng.standard_normal((r, p)), first @ first.T, second @ second.T)


def clear_sample(n: int, seed: int, r: int, d: int, family: str = "gaussian", link: str | None = None) -> Bunch:
    """n rows of D.3 with p = 10, under the first draw of parameters whose loadings all stay away from 0."""
    population = _population(r, d, family, link)
    rows = np.random.default_rng([seed, n]).choice(POPULATION, n, replace=False)
    return Bunch(data=population.data[rows], target=population.target[rows], coef=population.coef)


@cache
def _population(r: int, d: int, family: str, link: str | None) -> Bunch:
    for seed in itertools.count():
        # The parameters are drawn before the rows, and so do not depend on their number.
        loadings = np.linalg.norm(make_envelope(1, 10, r, d, random_state=seed).components, axis=0)
        if loadings[loadings > 0].min() > SMALLEST_LOADING:
            return make_envelope(POPULATION, 10, r, d, family=family, link=link, random_state=seed)
