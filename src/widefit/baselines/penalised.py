"""Elastic net and ridge regression on the family's own deviance. Covariates are never penalised."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from widefit.baselines.tuning import Stacked, best_of, fit_of, folds_of, spread_of
from widefit.core.data import Data, Equation
from widefit.core.elastic_net import ElasticNet
from widefit.core.ridge_paths import LeastSquares, Metric, Metrics, add_ridge_candidates
from widefit.core.selection import Candidate, Predictor, Selection, Settings

# The lasso's share of the elastic net's penalty.
MIXING = 0.5
# Penalties on the path, which falls to the first share of the largest on wide tables and to the second on tall ones.
PENALTIES, DEPTHS = 20, (1e-2, 1e-3)


def covariates_only(data: Data) -> Equation:
    """The unpenalised fit of the intercept and the covariates."""
    problem, coef = LeastSquares(replace(data, X=data.X[:, :0])), np.zeros((data.Y.shape[1], data.X.shape[1]))
    fixed = problem.data.adjusted_responses[1].T if data.family.is_linear else problem.likelihood.null.fixed
    return replace(problem.data.equation(coef[:, :0], fixed), coef=coef)


def ridge(data: Data) -> Predictor:
    """Ridge regression on standardised columns, with the penalty chosen by folds."""
    return _in_any_units(partial(_ridge, lambda problem: [Metric(problem, problem.units, {})]), data)


def raw_ridge(data: Data) -> Predictor:
    """The same on the columns as they are."""
    return _in_any_units(partial(_ridge, lambda problem: [Metric(problem, np.ones(problem.X.shape[1]), {})]), data)


def elastic_net(data: Data) -> Predictor:
    """The elastic net on standardised columns, with the penalty chosen by folds."""
    return _in_any_units(partial(best_of, elastic_net_path), data)


def elastic_net_path(data: Data) -> Iterator[tuple[Settings, Equation]]:
    """Fits at falling shares of the least penalty that keeps no column."""
    net = ElasticNet(data)
    largest = np.abs(net.slopes()[0] @ net.columns.T).max() / MIXING
    for alpha in largest * np.geomspace(1, DEPTHS[len(data) > data.X.shape[1]], PENALTIES):
        net.solve(alpha * MIXING, alpha * (1 - MIXING))
        yield {"alpha": alpha}, net.equation()


def _ridge(metrics: Metrics, data: Data) -> Candidate:
    return add_ridge_candidates(Selection(folds_of(data)), data, {"ridge": metrics})[0]


def _in_any_units(tune: Callable[[Data], Candidate], data: Data) -> Predictor:
    """Measurements are standardised first, so that their units change nothing and each counts alike."""
    if not data.family.is_linear:
        return fit_of(tune(data))
    Y, r = data.Y - data.offset[:, None], data.Y.shape[1]
    spread = spread_of(Y, data.shares)
    fit = fit_of(tune(replace(data, Y=Y / spread, offset=np.zeros(len(data)))))
    return Stacked(fit, Equation(np.zeros(r), np.diag(spread), np.zeros((r, data.covariates.shape[1]))))
