"""Ridge regression on a table, for any family, under a working correlation and with unpenalised covariates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from widefit.core.ridge import Principal
from widefit.core.selection import first_best
from widefit.core.types import Array
from widefit.tensor.correlation import Independence
from widefit.tensor.solver.iteration import LONGEST_STEP
from widefit.tensor.solver.problem import Problem

# Scoring stops once no linear predictor moves by more than this share of the residuals' spread, or after so many steps.
SCORING_TOLERANCE, SCORING_STEPS = 0.03, 15


class RidgeFit(NamedTuple):
    """Coefficients on a table's columns and on the problem's covariates, and the linear predictors that they give."""

    coef: Array
    fixed: Array
    eta: Array


class BestRidge(NamedTuple):
    """The best `ridge`, with its `df`, and the mean squared Pearson residual of left-out subjects there.

    Whitened residuals, which are the less noisy, give the `score` that compares fits under one working correlation.
    Plain ones give the `loss` that compares any.
    """

    score: float
    loss: float
    ridge: float
    df: float


@dataclass(frozen=True)
class Whitened:
    """The least-squares problem of one scoring step: `X` and `y`, whitened, less their fit by the covariates.

    The whitened covariates are `basis` (rows, k) times `triangle`. `removed` (k, q + 1) holds the coefficients of their
    fit, for X and then for y. X keeps the precision of its table.
    """

    X: Array
    y: Array
    basis: Array
    triangle: Array
    removed: Array

    @classmethod
    def at(cls, problem: Problem, correlation: Independence, table: Array, eta: Array) -> "Whitened":
        """For the columns `table` (rows, q), at the linear predictors `eta`."""
        residuals, slopes = problem.pearson(eta)
        response = slopes * (eta - problem.data.offset) + residuals
        y, fixed = np.hsplit(correlation.whiten(np.column_stack([response, slopes[:, None] * problem.covariates])), [1])
        (basis, triangle), X = np.linalg.qr(fixed), np.empty(table.shape, table.dtype)
        for rows, whitening in zip(problem.visits.by_size, correlation.blocks(), strict=True):
            X[rows] = (whitening * slopes[rows][:, None]).astype(X.dtype) @ table[rows]
        along = basis.T.astype(X.dtype) @ X, basis.T @ y
        X -= basis.astype(X.dtype) @ along[0]
        return cls(X, (y - basis @ along[1])[:, 0], basis, triangle, np.linalg.pinv(triangle) @ np.hstack(along))

    def solve(self, ridge: float) -> tuple[Array, Array]:
        """The coefficients of the columns (q,), and of the covariates (k,)."""
        X, is_wide, coef = self.X, len(self.X) < self.X.shape[1], np.zeros(0)
        if X.size:
            products = np.asarray(X @ X.T if is_wide else X.T @ X, float)
            # The ridge must outweigh the rounding of the products.
            products.flat[:: len(products) + 1] += max(ridge, 10 * np.finfo(X.dtype).eps * np.trace(products))
            factor = linalg.cho_factor(products.T, lower=True, overwrite_a=True, check_finite=False)
            solved = linalg.cho_solve(factor, self.y if is_wide else self.y @ X, check_finite=False)
            coef = solved @ X if is_wide else solved
        return coef, self.removed @ np.append(-coef, 1)


def ridge_fit(problem: Problem, correlation: Independence, table: Array, ridge: float, eta: Array) -> RidgeFit:
    """Fisher scoring from the linear predictors `eta`, at a fixed working correlation."""
    for _ in range(SCORING_STEPS):
        coef, fixed = Whitened.at(problem, correlation, table, eta).solve(ridge)
        aim = table @ coef + problem.covariates @ fixed + problem.data.offset
        residuals, slopes = problem.pearson(eta)
        change, spread = aim - eta, np.sqrt(problem.noise(float(np.mean(residuals**2))))
        if problem.family.is_linear or np.abs(change * slopes).max() <= SCORING_TOLERANCE * spread:
            break
        change *= LONGEST_STEP / max(problem.reach(eta, change), LONGEST_STEP)
        while not problem.allows(eta + change):
            change /= 2
        eta = eta + change
    return RidgeFit(coef, fixed, aim)


def best_ridge(problem: Problem, correlation: Independence, table: Array, eta: Array) -> BestRidge:
    """By the exact leave-one-subject-out residuals of the model linearised at `eta`."""
    own = Whitened.at(problem, correlation, table, eta)
    principal = Principal.of(own.X)
    values, axes = principal.values, principal.scores(own.X) / np.sqrt(principal.values)
    # Single precision leaves a table's smaller components as noise.
    ridges = principal.ridges[principal.ridges > 1e-8 * values.sum()]
    kept = values / (values + ridges[:, None])
    residuals = own.y - (kept * (own.y @ axes)) @ axes.T
    kept, axes = np.hstack([kept, np.ones((len(kept), own.basis.shape[1]))]), np.hstack([axes, own.basis])
    scores, losses = _left_out_squares(correlation, axes, kept, residuals) / problem.visits.count
    at = first_best(range(len(scores)), lambda at: np.log(scores[at]), tie=1e-4)
    return BestRidge(float(scores[at]), float(losses[at]), float(ridges[at]), float(kept[at].sum()))


def _left_out_squares(correlation: Independence, axes: Array, kept: Array, residuals: Array) -> Array:
    """(2, L): the sums of squares, whitened and plain, of each subject's residuals under L fits to the others.

    The fits' hat matrices are `axes` (rows, m) diag(`kept` (L, m)) `axes`', and `residuals` (L, rows) are whitened.
    """
    total, visits = np.full((2, len(kept)), np.finfo(float).tiny), correlation.visits
    for rows, whitening in zip(visits.by_size, correlation.blocks(), strict=True):
        own, size = axes[rows], rows.shape[1]
        hats = np.stack([(own * own[:, j : j + 1]).reshape(rows.size, -1) @ kept.T for j in range(size)])
        left = np.eye(size) * (1 + 1e-12) - hats.reshape(size, *rows.shape, -1).transpose(3, 1, 2, 0)
        whitened = np.linalg.solve(left, residuals[:, rows, None])
        plain = np.sqrt(visits.weights[rows])[..., None] * np.linalg.inv(whitening) @ whitened
        total += np.square([whitened, plain]).sum(axis=(2, 3, 4))
    return total
