"""Elastic net and ridge regression on the family's own deviance. Covariates are never penalised."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from widefit.baselines.tuning import Stacked, best_of, fit_of, folds_of, spread_of
from widefit.core.algebra import dot
from widefit.core.compiled import kernel
from widefit.core.data import Data, Equation
from widefit.core.ridge_paths import LeastSquares, Metric, Metrics, add_ridge_candidates
from widefit.core.selection import Candidate, Predictor, Selection, Settings
from widefit.core.types import Array

# The lasso's share of the elastic net's penalty.
MIXING = 0.5
# Penalties on the path, which falls to the first share of the largest on wide tables and to the second on tall ones.
PENALTIES, DEPTHS = 20, (1e-2, 1e-3)
# A step that lowers the objective by less than this share of the null deviance is the last.
TOLERANCE = 1e-5
# These bound the work where classes are separated or columns are collinear.
MOST_STEPS, MOST_SWEEPS, MOST_HALVINGS = 50, 200, 20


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
    net = _ElasticNet(data)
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


class _ElasticNet:
    """Minimises deviance / 2 + l1 |b| + l2 |b|^2 / 2, by Newton steps and coordinate descent (Friedman et al., 2010).

    It starts at the fit of the covariates alone, and each `solve` goes on from the last. scikit-learn has this path
    only for squared errors, and cannot leave columns unpenalised.
    """

    def __init__(self, data: Data) -> None:
        self.problem, basis = LeastSquares(data), data.fixed[0]
        null, self.units, self.m = self.problem.likelihood.null, self.problem.units, basis.shape[1]
        if data.family.is_linear:
            # Fewer rows with the same cross-products serve as well. They have lost the covariates already.
            size = np.sqrt(len(self.problem.X))
            self.rows = Data.of(None, size * self.problem.Y, data.family)
            self.columns = np.vstack([np.zeros((self.m, len(self.rows))), size * self.problem.columns])
            self.eta = np.zeros(self.rows.Y.shape)
        else:
            self.rows, self.eta = data, null.eta
            left = data.adjusted[0] * self.units / np.sqrt(data.shares)[:, None]
            self.columns = np.ascontiguousarray(np.hstack([basis, left]).T)
        self.coef = np.hstack([null.fixed, np.zeros((len(null.fixed), len(self.units)))])
        self.tolerance = TOLERANCE * self._loss(self.eta)

    def slopes(self) -> tuple[Array, Array]:
        """Each row's weighted score and curvature (r, n)."""
        score, curvature = self.rows.family.derivatives(self.rows.Y, self.eta)
        return score.T * self.rows.shares, curvature.T * self.rows.shares

    def solve(self, l1: float, l2: float) -> None:
        """Move to the minimum at these penalties."""
        lasso, ridge = np.outer([l1, l2], np.arange(len(self.columns)) >= self.m)
        least = self._loss(self.eta) + _penalty(self.coef, lasso, ridge)
        for _ in range(MOST_STEPS):
            scores, curvatures = self.slopes()
            working = (self.coef != 0) | (np.abs(scores @ self.columns.T) > lasso)
            target, move = self.coef.copy(), np.zeros(scores.shape)
            for k, own in enumerate(working):
                parts = self.columns, np.flatnonzero(own), curvatures[k].copy(), scores[k].copy()
                _descend(*parts, lasso, ridge, self.tolerance, target[k], move[k])
            for length in 0.5 ** np.arange(MOST_HALVINGS):
                coef, eta = self.coef + length * (target - self.coef), self.eta + length * move.T
                if (found := self._loss(eta) + _penalty(coef, lasso, ridge)) <= least:
                    break
            else:
                return
            self.coef, self.eta, fall, least = coef, eta, least - found, found
            if fall <= self.tolerance:
                return

    def equation(self) -> Equation:
        """The present fit, on the raw columns."""
        return self.problem.data.equation(self.coef[:, self.m :] * self.units, self.coef[:, : self.m])

    def _loss(self, eta: Array) -> float:
        with np.errstate(all="ignore"):
            return float(self.rows.deviance(eta) @ self.rows.shares) / 2


def _penalty(coef: Array, lasso: Array, ridge: Array) -> float:
    return float((np.abs(coef) @ lasso + np.square(coef) @ ridge / 2).sum())


@kernel
def _descend(
    columns: Array,
    working: Array,
    curvature: Array,
    score: Array,
    lasso: Array,
    ridge: Array,
    tolerance: float,
    coef: Array,
    move: Array,
) -> None:
    """Minimise one response's quadratic over the `working` columns. Updates `coef`, and the predictor's `move` (n,)."""
    sizes = np.zeros(len(working))
    for at, j in enumerate(working):
        for i in range(len(score)):
            sizes[at] += curvature[i] * columns[j, i] ** 2
    for _ in range(MOST_SWEEPS):
        fall = 0.0
        for at, j in enumerate(working):
            if sizes[at] > 0:
                pull = dot(columns[j], score) + sizes[at] * coef[j]
                step = np.sign(pull) * max(abs(pull) - lasso[j], 0.0) / (sizes[at] + ridge[j]) - coef[j]
                if step != 0:
                    coef[j] += step
                    fall += (sizes[at] + ridge[j]) * step**2 / 2
                    for i in range(len(score)):
                        score[i] -= step * curvature[i] * columns[j, i]
                        move[i] += step * columns[j, i]
        if fall <= tolerance:
            return
