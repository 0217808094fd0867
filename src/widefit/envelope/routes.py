"""The ways to an envelope. Each ends in one linear predictor on all p columns, and can be repeated within a fold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widefit.core.folds import Fold
from widefit.core.types import Array
from widefit.envelope import linear, ridge, screens, tuning
from widefit.envelope.linear import Fit
from widefit.envelope.models import Model, moments_of
from widefit.envelope.objective.moments import varies, whitened
from widefit.envelope.objective.responses import Gaussian
from widefit.envelope.ridge import Response, Setting

# When responses are too many for the rows, the envelope is found from this share of n principal components.
COMPONENTS_SHARE = 1 / 4
# Stepwise selection keeps at most this share of n columns, so that their sample covariance is of some use.
STEPWISE_SHARE = 1 / 3
# Beyond this ratio of eigenvalues, the kept columns predict by their differences, which an envelope would shrink.
COLLINEAR = 1e3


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

    @property
    def needs_rows(self) -> bool:
        """Whether the arguments call for folds, for which the moments are not enough."""
        return self.criterion == "cv" or self.covariance in ("ridge", "spice")


@dataclass(frozen=True)
class Outcome:
    """A route's fit, the kappa that it added to the covariance, and what it divided the columns by."""

    route: str
    fit: Fit
    ridge: float = 0.0
    x_scale: Array | float = 1.0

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
    # SPICE's objective is no likelihood, so it cannot compare dimensions.
    d_by_folds = route == "spice" and request.d is None and request.criterion != "cv"
    if request.criterion != "cv" and not d_by_folds:
        return Outcome(route, _by_criterion(model, request, X.shape[1]))

    def losses(i: int, coef: Array, intercept: Array) -> float:
        test = folds[i][1]
        return float(response.take(test).deviance(X[test] @ coef.T + intercept).mean())

    models = [paper_model(X[train], response.take(train), request) for train, _ in folds]
    if d_by_folds:
        dense = tuning.cross_validated(models, losses, model, alpha=0)
        fit = _by_criterion(model, replace(request, d=len(dense.components)), X.shape[1])
        return Outcome(route, replace(fit, candidates=dense.candidates + fit.candidates))
    return Outcome(route, tuning.cross_validated(models, losses, model, request.d, request.alpha, request.exponent))


def paper_roughly(X: Array, response: Response, request: Request, like: Fit) -> Outcome:
    """For folds: the paper's estimator at the dimension of `like`, from few starts."""
    return Outcome("paper", linear.sparse_like(paper_model(X, response, request), like, request.criterion))


def mean_alone(X: Array, response: Response) -> Outcome:
    """The envelope of dimension 0, which needs no covariance."""
    fit = linear.fit_dense(response.model(X[:, :0]), 0)
    return Outcome("paper", _widened(fit, np.zeros(0, int), X.shape[1]))


def paper_model(X: Array, response: Response, request: Request) -> Model:
    """The sample moments, or SPICE's. S_X|Y has an inverse only if n > p + r, so many responses are reduced."""
    if request.covariance == "spice":
        from widefit.envelope.objective import spice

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
    """The paper's estimator on the columns that stepwise tests keep, or plain regression if they are collinear."""
    kept, model = _stepwise_model(X, response, request)
    values = moments_of(model).values
    if len(kept) and values[0] > COLLINEAR * values[-1]:
        fit = linear.dense_at(model, request.d or len(kept), effort=0)
    else:
        fit = _by_criterion(model, request, X.shape[1])
    return Outcome("stepwise", _widened(fit, kept, X.shape[1]))


def stepwise_roughly(X: Array, response: Response, request: Request, like: Fit) -> Outcome:
    """For folds: the same tests, and then a dense fit whose rank is reduced only if that of `like` is."""
    kept, model = _stepwise_model(X, response, request)
    d = len(like.components)
    is_reduced = 0 < d < min(len(like.coef), like.n_kept)
    fit = linear.dense_at(model, request.d or (d if is_reduced else len(kept)), effort=0)
    return Outcome("stepwise", _widened(fit, kept, X.shape[1]))


def _stepwise_model(X: Array, response: Response, request: Request) -> tuple[Array, Model]:
    Y = whitened(response.working())[:, : max(1, int(COMPONENTS_SHARE * len(X)))]
    kept = screens.stepwise(screens.unit_columns(X), Y, int(STEPWISE_SHARE * len(X)), request.d or 0)
    return kept, paper_model(X[:, kept], response, request)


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
    # A given penalty means little beside weights that change, so it fixes the exponent too.
    exponent = linear.EXPONENT if request.exponent is None and request.alpha else request.exponent
    return linear.fit_sparse(model, request.d, request.alpha, request.criterion, exponent, searched)


def _widened(fit: Fit, kept: Array, p: int) -> Fit:
    """A fit on the `kept` columns as one on all p. The others are as if infinitely penalised."""

    def spread(values: Array, elsewhere: float) -> Array:
        wide = np.full((*values.shape[:-1], p), elsewhere)
        wide[..., kept] = values
        return wide

    weights = spread(fit.weights, np.inf if fit.alpha else 0.0)
    return replace(fit, coef=spread(fit.coef, 0.0), components=spread(fit.components, 0.0), weights=weights)
