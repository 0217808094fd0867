"""The ways to an envelope. Each ends in one linear predictor on all p columns, and can be repeated within a fold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widefit.core.folds import Fold
from widefit.core.types import Array
from widefit.envelope import linear, ridge, screens, tuning
from widefit.envelope.linear import Fit
from widefit.envelope.models import Model
from widefit.envelope.moments import varies, whitened
from widefit.envelope.responses import Gaussian
from widefit.envelope.ridge import Response, Setting

# When responses are too many for the rows, the envelope is found from this share of n principal components.
COMPONENTS_SHARE = 1 / 4
# Stepwise selection keeps at most this share of n columns, so that their sample covariance is of some use.
STEPWISE_SHARE = 1 / 3


@dataclass(frozen=True)
class Request:
    """The estimator's arguments, with None for "auto". `support` is a mask (p,) and `classes` (n,) holds codes."""

    d: int | None = None
    alpha: float | None = None
    covariance: str = "auto"
    criterion: str = "auto"
    exponent: float | None = None
    support: Array | None = None
    cv: Any = 5
    groups: Any = None
    classes: Array | None = None
    random_state: Any = 0
    n_jobs: int | None = None
    verbose: bool = False


@dataclass(frozen=True)
class Outcome:
    """A route's fit, and the kappa that it added to the covariance."""

    route: str
    fit: Fit
    ridge: float = 0.0

    @property
    def covariance(self) -> str:
        """The estimate of S_X that the route uses."""
        return {"paper": "sample", "stepwise": "sample", "spice": "spice"}.get(self.route, "ridge")


def paper(X: Array, response: Response, request: Request, folds: list[Fold], model: Model | None = None) -> Outcome:
    """The paper's estimator on all columns. `model` spares building the one that `paper_model` gives."""
    route = "spice" if request.covariance == "spice" else "paper"
    model = model or paper_model(X, response, request)
    if request.support is not None:
        criterion = "auto" if request.criterion == "cv" else request.criterion
        return Outcome(route, linear.fit_oracle(model, request.support, request.d, criterion))
    if request.criterion != "cv":
        return Outcome(route, _by_criterion(model, request, X.shape[1]))

    def losses(i: int, coef: Array, intercept: Array) -> float:
        test = folds[i][1]
        return float(response.take(test).deviance(X[test] @ coef.T + intercept).mean())

    models = [paper_model(X[train], response.take(train), request) for train, _ in folds]
    return Outcome(route, tuning.cross_validated(models, losses, model, request.d, request.alpha, request.exponent))


def paper_model(X: Array, response: Response, request: Request) -> Model:
    """The sample moments, or SPICE's. S_X|Y has an inverse only if n > p + r, so many responses are reduced."""
    if request.covariance == "spice":
        from widefit.envelope import spice

        if isinstance(response, Gaussian):
            return spice.spice_moments(X, response.Y)
        return response.model(X, covariance=spice.spice_covariance((X - X.mean(axis=0))[:, varies(X)]))
    if isinstance(response, Gaussian):
        (n, p), r = X.shape, response.Y.shape[1]
        room = n - 1 - p if request.criterion in ("bic", "aic", "lrt") else min(n // 2, n - 2 - p)
        if r > room:
            response = Gaussian(response.Y, max(1, min(room, int(COMPONENTS_SHARE * n))))
    return response.model(X)


def stepwise(X: Array, response: Response, request: Request) -> Outcome:
    """The paper's estimator on the columns that stepwise tests keep."""
    n, p = X.shape
    Y = whitened(response.working())[:, : max(1, int(COMPONENTS_SHARE * n))]
    kept = screens.stepwise(screens.unit_columns(X), Y, int(STEPWISE_SHARE * n), request.d or 0)
    return Outcome("stepwise", _widened(_by_criterion(paper_model(X[:, kept], response, request), request, p), kept, p))


def regularised(X: Array, response: Response, request: Request, setting: Setting, held_out_loss: float) -> Outcome:
    """The envelope of S_X + kappa I on a setting's columns. A given penalty then selects among them."""
    kept = ridge.columns_of(X, response, setting)
    columns = X if setting.size is None else X[:, kept]
    kappa = float(setting.share * columns.var(axis=0).sum())
    if request.d is None:
        fit = ridge.smallest_envelope(columns, response, kappa, held_out_loss)
    else:
        fit = linear.dense_at(response.model(columns, kappa), request.d, effort=linear.SCAN_EFFORT)
    if request.alpha:
        given = replace(request, d=len(fit.components), criterion="bic")
        fit = _by_criterion(response.model(columns, kappa), given, len(kept))
    return Outcome("ridge" if setting.size is None else "screened", _widened(fit, kept, X.shape[1]), kappa)


def on_support(outcome: Outcome, support: Array) -> Outcome:
    """An outcome on the columns marked in `support` (p,), as one on all."""
    return replace(outcome, fit=_widened(outcome.fit, np.flatnonzero(support), len(support)))


def _by_criterion(model: Model, request: Request, searched: int) -> Fit:
    exponent = linear.EXPONENT if request.exponent is None else request.exponent
    return linear.fit_sparse(model, request.d, request.alpha, request.criterion, exponent)


def _widened(fit: Fit, kept: Array, p: int) -> Fit:
    """A fit on the `kept` columns as one on all p. The others are as if infinitely penalised."""

    def spread(values: Array, elsewhere: float) -> Array:
        wide = np.full((*values.shape[:-1], p), elsewhere)
        wide[..., kept] = values
        return wide

    weights = spread(fit.weights, np.inf if fit.alpha else 0.0)
    return replace(fit, coef=spread(fit.coef, 0.0), components=spread(fit.components, 0.0), weights=weights)
