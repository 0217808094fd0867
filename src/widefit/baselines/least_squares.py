"""PLS and the exact lasso path. Both are fitted by least squares, to what the covariates leave unexplained.

For classes and counts, a regression in the family's own link on the held-out predictions then gives the means.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from widefit.baselines.penalised import covariates_only
from widefit.baselines.tuning import Stacked, best_of, fit_of, folds_of, spread_of
from widefit.core.data import Data, Equation
from widefit.core.families import family_named
from widefit.core.lasso import follow
from widefit.core.likelihood import Likelihood
from widefit.core.preprocessing import Preprocessing
from widefit.core.ridge_paths import LeastSquares
from widefit.core.selection import Candidate, Path, Predictor, Settings, first_best
from widefit.core.types import Array
from widefit.envelope.candidates import Derivative
from widefit.envelope.solvers.pls import simpls_path
from widefit.spectra.preprocessing import Spectra

MOST_COMPONENTS = 25
# On spectra, the useful columns enter at a tiny share of the largest penalty.
LASSO_SHARES = np.logspace(0, -7, 50)
# Each step of the exact path costs more than the last, and few tables gain beyond this many columns.
MOST_KEPT = 128
# A ridge worth this many rows keeps the link's slopes finite where held-out classes are separated.
LINK_RIDGE = 0.02


def tuned_pls(data: Data) -> Predictor:
    """SIMPLS on standardised columns, with the number of components chosen by folds."""
    return _fitted(partial(pls_path, True), data, [None])


def plain_pls(data: Data) -> Predictor:
    """The same on the columns as they are."""
    return _fitted(partial(pls_path, False), data, [None])


def preprocessed_pls(axis: Array, data: Data) -> Predictor:
    """SIMPLS on spectra, with the components and the usual preprocessing chosen together by folds."""
    points = int(np.isfinite(axis).sum())
    windows = sorted({Derivative(axis, order).window for order in (1, 2)})
    filters = [(0, None), *((order, window) for order in (1, 2) for window in windows if window <= points)]
    choices = [Spectra(snv, order, window) for snv in (False, True) for order, window in filters]
    return _fitted(partial(pls_path, False), data, [own.learnt(data.X, axis) for own in choices])


def lasso(data: Data) -> Predictor:
    """The lasso on standardised columns, with the penalty chosen by folds."""
    return _fitted(lasso_path, data, [None])


def pls_path(standardise: bool, data: Data) -> Iterator[tuple[Settings, Equation]]:
    """From 0 components up."""
    X, (Y, fixed) = data.adjusted[0], data.adjust(data.Y)
    units = LeastSquares(data).units if standardise else 1.0
    for d, fit in enumerate(simpls_path(X * units, Y, min(MOST_COMPONENTS, X.shape[1]))):
        yield {"n_components": d}, data.equation(fit.coef * units, fixed.T)


def lasso_path(data: Data) -> Iterator[tuple[Settings, Equation]]:
    """At falling shares of each response's largest penalty."""
    problem, most = LeastSquares(data), max(1, min(len(data) - 1, data.X.shape[1], MOST_KEPT))
    paths = [follow(problem.columns, y, most, LASSO_SHARES)[1] for y in np.ascontiguousarray(problem.Y.T)]
    for share, coef in zip(LASSO_SHARES, np.stack(paths, axis=1) * problem.units, strict=True):
        yield {"alpha": share}, data.equation(coef, problem.data.adjusted_responses[1].T)


@dataclass(frozen=True)
class Preprocessed:
    """A `fit` to preprocessed columns."""

    preprocessing: Preprocessing | None
    fit: Predictor

    def on(self, data: Data) -> Array:
        """The linear predictors (n, r)."""
        return self.fit.on(_prepared(self.preprocessing, data))


def _fitted(path: Path, data: Data, choices: list[Preprocessing | None]) -> Predictor:
    """The best fit over the `choices` to the working responses of one Newton step from the covariates' fit."""
    null, family = covariates_only(data), data.family
    eta = null.on(data)
    # The expected information, the same for all responses.
    information = family.derivatives(family.mean(eta), eta)[1].mean(axis=1) + np.finfo(float).eps
    information = np.ones(len(data)) if family.has_classes else information
    working = family.derivatives(data.Y, eta)[0] / information[:, None]
    spread = spread_of(working, data.shares)
    plain = Data.of(
        data.X,
        working / spread,
        family_named("gaussian"),
        data.weights * information,
        None,
        data.covariates,
        data.groups,
    )
    found = ((own, best_of(path, _prepared(own, plain))) for own in choices)
    choice, best = first_best(found, lambda pair: pair[1].cv_loss)
    link = replace(null, coef=np.diag(spread)) if family.is_linear else _link(data, folds_of(plain).rows, best)
    return Stacked(Preprocessed(choice, fit_of(best)), link)


def _link(data: Data, rows: Array, candidate: Candidate) -> Equation:
    """The family's regression on the candidate's predictions of the held-out `rows`."""
    held_out = replace(replace(data, X=data.Y).take(rows), X=candidate.held_out)
    scores = held_out.adjusted[0] / np.sqrt(held_out.shares)[:, None]
    fit = Likelihood(held_out).fit(scores, LINK_RIDGE / len(rows))
    return held_out.equation(fit.coef, fit.fixed)


def _prepared(preprocessing: Preprocessing | None, data: Data) -> Data:
    return replace(data, X=preprocessing.apply(data.X)) if preprocessing else data
