"""Ridge paths of a table under several metrics, for any family, and their scores in folds.

A metric filters the columns, as by a derivative, and multiplies each by a scale, which is 0 if it is left out. Both are
linear, so every fit is one equation on the raw columns.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from scipy import linalg

from widefit.core.data import Data, Equation, in_use
from widefit.core.folds import Fold
from widefit.core.likelihood import Likelihood
from widefit.core.ridge import NEGLIGIBLE_VARIANCE, Principal
from widefit.core.selection import Candidate, Selection, Settings
from widefit.core.types import Array

# Each ridge of a generalised linear model costs a fit, so it tries this many, spread over the eigenvalues.
GLM_RIDGES = 7
# Its descent ends when no fit gains this share of the null deviance, or after this many steps.
DESCENT_TOLERANCE, MOST_DESCENT_STEPS = 1e-4, 40
# No step moves a linear predictor further, since the curvature says little of what lies beyond.
LONGEST_MOVE = 4.0
# Small problems descend together, to spare the interpreter, up to this many numbers in their scores.
BATCH_CELLS = 2**18


@dataclass(frozen=True)
class LeastSquares:
    """The least-squares form of `data`, from which metrics are learnt.

    `X` (rows, p) and `Y` (rows, r) have the cross-products of the adjusted predictors and responses, in fewer rows if
    the table is tall. For a generalised linear model the responses are the scores of the fit without predictors.
    """

    data: Data

    @cached_property
    def likelihood(self) -> Likelihood:
        """That of the data."""
        return Likelihood(self.data)

    @cached_property
    def _filtered(self) -> dict[int, Array]:
        return {}

    def through(self, filter: Any) -> Array:
        """`X @ filter`, which is computed once, or X for None."""
        if id(filter) not in self._filtered:
            self._filtered[id(filter)] = self.X if filter is None else self.X @ filter
        return self._filtered[id(filter)]

    @property
    def X(self) -> Array:
        """(rows, p)."""
        return self._short[0]

    @property
    def Y(self) -> Array:
        """(rows, r)."""
        return self._short[1]

    @cached_property
    def units(self) -> Array:
        """The scale (p,) that standardises the columns, and leaves out the constant ones."""
        spread = np.sqrt(np.einsum("np,np->p", self.X, self.X))
        return np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)

    @cached_property
    def columns(self) -> Array:
        """The standardised columns, as rows (p, rows)."""
        return np.multiply(self.X.T, self.units[:, None], order="C")

    @cached_property
    def _short(self) -> tuple[Array, Array]:
        X, Y = self.data.adjusted[0], self.likelihood.working
        if len(X) <= 2 * (X.shape[1] + Y.shape[1]):
            return X, Y
        cross = Y.T @ X
        products = np.block([[X.T @ X, cross.T], [cross, Y.T @ Y]])
        spread = np.sqrt(products.diagonal())
        unit = np.where(spread > 0, spread, 1)
        factor, order, rank, _ = linalg.lapack.dpstrf(products / unit / unit[:, None], NEGLIGIBLE_VARIANCE)
        root = np.zeros(products.shape)
        root[:rank, order - 1] = np.triu(factor)[:rank]
        return root[:, : X.shape[1]] * spread[: X.shape[1]], root[:, X.shape[1] :] * spread[X.shape[1] :]


@dataclass(frozen=True)
class Metric:
    """The `scale` (q,) of a problem's columns after any sparse `filter` (p, q), and the `settings` that describe it."""

    problem: LeastSquares
    scale: Array
    settings: Settings
    filter: Any = None

    @cached_property
    def kept(self) -> Array:
        """The numbers of the columns in use."""
        return np.flatnonzero(self.scale)

    @cached_property
    def principal(self) -> Principal:
        """The principal components of the scaled columns."""
        return Principal.of(self.X)

    @property
    def X(self) -> Array:
        """The problem's own scaled columns. They are made anew each time, so that many metrics take little memory."""
        return self._scaled(self.problem.through(self.filter))

    def apply(self, X: Array) -> Array:
        """The scaled columns of other rows."""
        return self._scaled(X if self.filter is None else X @ self.filter)

    def _scaled(self, X: Array) -> Array:
        return X * self.scale if len(self.kept) == len(self.scale) else X[:, self.kept] * self.scale[self.kept]


# A kind of ridge candidate: the metrics that it learns from some training rows.
Metrics: TypeAlias = Callable[[LeastSquares], Iterable[Metric]]
Fitter: TypeAlias = Callable[[LeastSquares], Equation]


@dataclass(frozen=True)
class RidgePath:
    """At m falling `ridges`: the coefficients on the fixed basis (m, r, any), and on the metric's scores (m, r, k)."""

    metric: Metric
    ridges: Array
    fixed: Array
    coef: Array

    def equation(self, at: int) -> Equation:
        """The fit at one of the ridges."""
        metric, coef = self.metric, np.zeros((self.coef.shape[1], len(self.metric.scale)))
        found = metric.principal.on_columns(metric.X, self.coef[at])
        coef[:, metric.kept] = found * metric.scale[metric.kept]
        return metric.problem.data.equation(coef if metric.filter is None else coef @ metric.filter.T, self.fixed[at])

    def at(self, adjusted: Array, basis: Array, offset: Array) -> Array:
        """The linear predictors (m, rows, r) of new rows, given their fixed basis and what it leaves of their X."""
        metric, (m, r, k) = self.metric, self.coef.shape
        scores = metric.principal.scores(metric.X, metric.apply(adjusted))
        stacked = Equation(np.zeros(m * r), self.coef.reshape(m * r, k), self.fixed.reshape(m * r, -1))
        return stacked.at(scores, basis, offset).reshape(-1, m, r).transpose(1, 0, 2)


def ridge_paths(metrics: Sequence[Metric]) -> list[RidgePath]:
    """The path under each metric of one problem."""
    if not metrics or metrics[0].problem.data.family.is_linear:
        return [_linear_path(metric) for metric in metrics]
    return [path for batch in _batches(metrics) for path in _glm_paths(batch)]


def add_ridge_candidates(
    selection: Selection, data: Data, kinds: Mapping[str, Metrics], others: Mapping[str, Fitter] | None = None
) -> list[Candidate]:
    """Record a candidate for each metric of each kind, at its best ridge. `data` has the rows of the folds' data.

    The `others`, which come first, are no ridge fits but share the work on each fold's rows. Their `stability` is the
    chance that a column which one fold keeps is kept in another, drawn at random.
    """
    work, whole = partial(_held_out, data, kinds, others or {}), LeastSquares(data)
    found, candidates = selection.workers.map(work, selection.folds.pairs, "Cross-validation"), []
    for route, fitter in (others or {}).items():
        held_out = np.vstack([own[route][0][1] for own in found])
        kept = np.array([own[route][0][0]["kept"] for own in found])
        settings = {"stability": float(np.square(kept.mean(axis=0)).sum() / (kept.mean(axis=0).sum() or np.nan))}
        candidates.append(selection.add(route, settings, held_out=held_out, fit=cache(partial(fitter, whole))))
    for route, kind in kinds.items():
        metrics = cache(partial(lambda kind: list(kind(whole)), kind))
        for place, folds in enumerate(zip(*(own[route] for own in found), strict=False)):
            held_out = np.concatenate([eta for _, eta in folds], axis=1)
            best = int(selection.loss(held_out).argmin())
            candidate = selection.add(route, dict(folds[0][0]), held_out=held_out[best])
            candidate.fit = cache(partial(_final, candidate, metrics, place, best))
            candidates.append(candidate)
    return candidates


def _final(candidate: Candidate, metrics: Callable[[], list[Metric]], place: int, at: int) -> Equation:
    """The fit to all rows, whose ridge and size go into the record."""
    (path,) = ridge_paths([metrics()[place]])
    equation = path.equation(at)
    candidate.settings |= {"ridge": path.ridges[at], "n_kept": equation.n_kept}
    return equation


def _held_out(
    data: Data, kinds: Mapping[str, Metrics], others: Mapping[str, Fitter], fold: Fold
) -> dict[str, list[tuple[Settings, Array]]]:
    train, test = data.take(fold[0]), data.take(fold[1])
    problem = LeastSquares(train)
    metrics = {route: list(kind(problem)) for route, kind in kinds.items()}
    basis = np.column_stack([np.ones(len(test)), test.covariates]) @ train.fixed[1]
    new = test.X - basis @ train.adjusted[1], basis, test.offset
    paths = iter(ridge_paths([metric for own in metrics.values() for metric in own]))
    found = {route: [(metric.settings, next(paths).at(*new)) for metric in own] for route, own in metrics.items()}
    fits = {route: fitter(problem) for route, fitter in others.items()}
    return found | {route: [({"kept": in_use(fit.coef)}, fit.on(test))] for route, fit in fits.items()}


def _linear_path(metric: Metric) -> RidgePath:
    problem, principal = metric.problem, metric.principal
    cross, ridges = principal.cross(metric.X, problem.Y), principal.ridges
    fixed = np.tile(problem.data.adjusted_responses[1].T, (len(ridges), 1, 1))
    return RidgePath(metric, ridges, fixed, cross.T / (principal.values + ridges[:, None, None]))


def _batches(metrics: Sequence[Metric]) -> Iterator[list[Metric]]:
    batch: list[Metric] = []
    for metric in metrics:
        widest = max(len(own.principal.values) for own in (*batch, metric))
        if batch and (len(batch) + 1) * widest * len(metric.problem.data) > BATCH_CELLS:
            yield batch
            batch = []
        batch.append(metric)
    yield batch


def _glm_paths(metrics: list[Metric]) -> list[RidgePath]:
    """Each metric's scores stand after the fixed basis, padded with zeros to one width."""
    problem = metrics[0].problem
    data, null, basis = problem.data, problem.likelihood.null, problem.data.fixed[0]
    m, sizes = basis.shape[1], [len(metric.principal.values) for metric in metrics]
    design, variances = np.zeros((len(metrics), m + max(sizes), len(data))), np.ones((len(metrics), m + max(sizes)))
    design[:, :m], ridges = basis.T, np.ones((len(metrics), GLM_RIDGES))
    for at, (metric, k) in enumerate(zip(metrics, sizes, strict=True)):
        principal = metric.principal
        scores = principal.scores(metric.apply(data.adjusted[0]))
        design[at, m : m + k], variances[at, m : m + k] = scores.T / np.sqrt(data.shares), principal.values
        if k:
            top, bottom = 3 * principal.values.sum(), principal.values[k // 10] / 100
            ridges[at] = top * (bottom / top) ** (np.arange(GLM_RIDGES) / (GLM_RIDGES - 1))
    ridges *= (data.shares @ data.family.derivatives(data.Y, null.eta)[1]).mean()
    theta = _descend(problem.likelihood, design, variances, ridges[:, :, None] * (np.arange(design.shape[1]) >= m))
    return [
        RidgePath(metric, own, found[..., :m], found[..., m : m + k])
        for metric, own, found, k in zip(metrics, ridges, theta, sizes, strict=True)
    ]


def _descend(likelihood: Likelihood, design: Array, variances: Array, penalty: Array) -> Array:
    """Preconditioned conjugate gradients on all fits at once: coefficients (metrics, ridges, r, k).

    `design` (metrics, k, n) has uncorrelated rows of these `variances` (metrics, k), and `penalty` is
    (metrics, ridges, k). A step costs two products, where Newton's would cost (k r)^3 for each fit.
    """
    data, null, family = likelihood.data, likelihood.null, likelihood.data.family
    (count, ridges, k), (n, r) = penalty.shape, data.Y.shape
    Y, penalty, weighted = np.asfortranarray(data.Y), penalty[:, :, None], (design * data.shares).mT
    theta = np.zeros((count, ridges, r, k))
    theta[..., : null.fixed.shape[1]] = null.fixed
    # The rows lie along the last axis in memory, so that sums over the classes are quick.
    eta = np.tile(null.eta.T, (count, ridges, 1, 1)).mT
    direction, earlier, size = np.zeros_like(theta), np.zeros_like(theta), np.array(np.inf)
    enough = DESCENT_TOLERANCE * null.loss / family.precision

    def dot(a: Array, b: Array) -> Array:
        return np.einsum("mlrk,mlrk->ml", a, b)[..., None, None]

    for _ in range(MOST_DESCENT_STEPS):
        score, information = family.derivatives(Y, eta)
        descent = (score.mT.reshape(count, -1, n) @ weighted).reshape(theta.shape) - penalty * theta
        usual = (information.mT @ data.shares).mean(axis=-1)[..., None, None]
        scaled = descent / (usual * variances[:, None, None] + penalty + NEGLIGIBLE_VARIANCE)
        direction = scaled + np.maximum(dot(scaled, descent - earlier) / size, 0) * direction
        earlier, size = descent, dot(scaled, descent) + np.finfo(float).tiny ** 0.5
        change = (direction.reshape(count, -1, k) @ design).reshape(count, ridges, r, n).mT
        bend = (family.curvature_along(eta, information, change).mT @ data.shares).sum(axis=-1)[..., None, None]
        slope = dot(descent, direction)
        step = slope / (bend + dot(penalty * direction, direction) + np.finfo(float).tiny ** 0.5)
        step /= np.maximum(1, np.abs(step) * np.abs(change).max(axis=(2, 3), keepdims=True) / LONGEST_MOVE)
        theta += step * direction
        eta += step * change
        if (step * slope).max() <= enough:
            break
    return theta
