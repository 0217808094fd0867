"""The envelope of S_X + kappa I, on all columns or on a lasso screen of them. No p by p matrix is formed.

As its dimension grows this envelope tends to ridge regression, whose held-out errors cost one decomposition for each
fold and screen. So ridge regression chooses the screen and kappa, and the dimension is the least that matches its fit.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widefit.core.folds import Fold
from widefit.core.types import Array
from widefit.envelope import linear, screens
from widefit.envelope.linear import Fit
from widefit.envelope.models import largest_dimension
from widefit.envelope.objective.likelihood import Likelihood
from widefit.envelope.objective.responses import Gaussian

Response = Gaussian | Likelihood

# kappa as a share of the columns' total variance. Precise spectra need the smallest; a GLM's fits cost more.
LINEAR_SHARES = np.logspace(0.5, -13, 28)
GLM_SHARES = np.logspace(0, -6, 10)
# Each screen is about this many times as large as the one before, up to the limit.
GROWTH = 1.45
LARGEST_SCREEN = 256
# A dimension suffices when it loses less than this share of the held-out loss, beside ridge regression.
SUFFICES = 0.01
# An eigenvalue below this share of the largest is rounding error.
NEGLIGIBLE = 1e-15


@dataclass(frozen=True)
class Setting:
    """The `size` of the lasso screen, or None for all columns, and kappa as a `share` of their total variance."""

    size: int | None
    share: float


@dataclass(frozen=True)
class Grid:
    """The screens' `sizes`, ending in None for all columns, to be tried with each share on X (n, p)."""

    X: Array
    response: Response
    sizes: list[int | None]

    @property
    def shares(self) -> Array:
        """The falling shares to try. A GLM's curvature grows with the variance of its response."""
        if isinstance(self.response, Gaussian):
            return LINEAR_SHARES
        return GLM_SHARES * min(self.response.Y.var(axis=0).mean(), self.response.Y.mean())

    @cached_property
    def _rotated(self) -> Array:
        """Columns (n, at most n) with the distances between rows of X, and so with the same ridge regression."""
        centred = self.X - self.X.mean(axis=0)
        if len(centred) >= centred.shape[1]:
            return centred
        values, vectors = np.linalg.eigh(centred @ centred.T)
        return vectors * np.sqrt(np.maximum(values, 0))

    def losses(self, fold: Fold) -> Array:
        """Each held-out row's deviance (sizes, shares, rows) under ridge regression."""
        train, test = fold
        response, held_out = self.response.take(train), self.response.take(test)
        tables = [self.X[:, kept] for kept in self._screens(self.X[train], response)] + [self._rotated]
        losses = []
        for table in tables:
            values, scores = principal_scores(table, train)
            intercepts, coefs = response.ridge_path(scores[train], values, self.shares * values.sum())
            losses.append(held_out.deviance(intercepts[:, None] + scores[test] @ coefs.transpose(0, 2, 1)))
        return np.array(losses)

    def _screens(self, X: Array, response: Response) -> list[Array]:
        sizes = [size for size in self.sizes if size]
        return screens.lasso_screens(screens.unit_columns(X), response.working(), sizes) if sizes else []


def screen_sizes(rows: int, columns: int, fewest: int) -> list[int]:
    """The sizes worth trying when a fold trains on this many rows."""
    most = min(rows - 2, columns - 1, LARGEST_SCREEN)
    return [size for size in ladder(most) if size >= fewest]


def ladder(most: int) -> list[int]:
    """1, 2, 3, 4, 6, 9, ... and `most`."""
    steps = {round(GROWTH**k) for k in range(math.ceil(math.log(max(most, 1), GROWTH)))}
    return sorted({*steps, most}) if most > 0 else []


def columns_of(X: Array, response: Response, setting: Setting) -> Array:
    """The numbers of the columns that a setting keeps."""
    if setting.size is None:
        return np.arange(X.shape[1])
    return screens.lasso_screens(screens.unit_columns(X), response.working(), [setting.size])[0]


def smallest_envelope(X: Array, response: Response, ridge: float, held_out_loss: float) -> Fit:
    """The dense envelope of the least dimension that comes close to ridge regression, by their penalised loss."""
    model = response.model(X, ridge)

    def loss(fit: Fit) -> float:
        return response.deviance(X @ fit.coef.T + fit.intercept).mean() + ridge * np.square(fit.coef).sum()

    fit = linear.dense_at(model, 0)
    enough = loss(linear.dense_at(model, largest_dimension(model))) + SUFFICES * held_out_loss
    for d in ladder(largest_dimension(model)):
        if loss(fit) <= enough:
            break
        fit = linear.dense_at(model, d, fit, effort=0)
    return fit


def principal_scores(table: Array, train: Array) -> tuple[Array, Array]:
    """The variances (k,) of the training rows' principal components, and all rows' scores (n, k) on them."""
    centred = table - table[train].mean(axis=0)
    own = centred[train]
    tall = len(own) >= own.shape[1]
    values, vectors = np.linalg.eigh(own.T @ own if tall else own @ own.T)
    real = values > NEGLIGIBLE * values.max(initial=0)
    values, vectors = values[real], vectors[:, real]
    return values / len(own), centred @ (vectors if tall else own.T @ vectors / np.sqrt(values))
