"""Ridge paths of a table under several metrics, for any family, and their scores in folds.

A metric filters the columns, as by a derivative, and multiplies each by a scale, which is 0 if it is left out. Both are
linear, so every fit is one equation on the raw columns.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import islice, repeat
from typing import Any

import numpy as np
from scipy import linalg

from widefit.core.data import Data, Equation, in_use
from widefit.core.descent import descend
from widefit.core.folds import Fold
from widefit.core.likelihood import Likelihood
from widefit.core.ridge import NEGLIGIBLE_VARIANCE, Principal
from widefit.core.selection import Candidate, Selection, Settings
from widefit.core.types import Array

# Each ridge of a generalised linear model costs a fit, so it tries this many, spread over the eigenvalues.
GLM_RIDGES = 4
# Small problems descend together, to spare the interpreter, up to this many numbers in their scores.
BATCH_CELLS = 2**18


@dataclass(frozen=True)
class LeastSquares:
    """The least-squares form of `data`, from which metrics are learnt.

    `X` (rows, p) and `Y` (rows, r) have the cross-products of the adjusted predictors and responses, in fewer rows if
    the table is tall. For a generalised linear model the responses are the likelihood's `working` ones.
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
        """The columns of `X @ filter` as rows (q, rows). Those of the last filter are kept."""
        if id(filter) not in self._filtered:
            self._filtered.clear()
            self._filtered[id(filter)] = filter.T @ self.X.T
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

    def standardised(self) -> Metric:
        """The metric under which all columns have one variance."""
        return Metric(self, self.units, {"columns": "standardised"})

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
        return (self.scale != 0).nonzero()[0]

    @cached_property
    def principal(self) -> Principal:
        """The principal components of the scaled columns."""
        return Principal.of(self.X)

    @cached_property
    def X(self) -> Array:
        """The problem's own scaled columns in use. The usual scales need no copy."""
        problem, kept, scale = self.problem, self.kept, self.scale[self.kept]
        if self.filter is None and len(kept) == len(self.scale) and (scale == 1).all():
            return problem.X
        if self.filter is None:
            rows, scale = problem.columns, scale / np.where(problem.units > 0, problem.units, 1)[kept]
        else:
            rows = problem.through(self.filter)
        rows = rows if len(kept) == len(rows) else rows[kept]
        return (rows if (scale == 1).all() else rows * scale[:, None]).T

    def apply(self, X: Array) -> Array:
        """The scaled columns in use, of other rows."""
        X = X if self.filter is None else X @ self.filter
        return X * self.scale if len(self.kept) == len(self.scale) else X[:, self.kept] * self.scale[self.kept]


# A kind of ridge candidate: the metrics that it learns from some training rows.
type Metrics = Callable[[LeastSquares], Iterable[Metric]]
type Fitter = Callable[[LeastSquares], Equation]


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


def ridge_paths(metrics: Iterable[Metric], places: Sequence[int] | None = None) -> Iterator[RidgePath]:
    """The path under each metric of one problem, or only the fit at one place on each.

    A metric can be as large as the table, so they are taken only as they are needed.
    """
    parts = repeat(slice(None)) if places is None else (slice(at, at + 1) for at in places)
    batch, widest = list[tuple[Metric, slice]](), 0
    for metric, part in zip(metrics, parts, strict=False):
        if metric.problem.data.family.is_linear:
            yield _linear_path(metric, part)
            continue
        widest = max(widest, size := len(metric.principal.values))
        if batch and (len(batch) + 1) * widest * len(metric.problem.data) > BATCH_CELLS:
            yield from _glm_paths(batch)
            batch, widest = [], size
        batch.append((metric, part))
    yield from _glm_paths(batch) if batch else ()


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
    final = FinalFits(whole, kinds)
    for route in kinds:
        for place, folds in enumerate(zip(*(own[route] for own in found), strict=False)):
            held_out = np.concatenate([eta for _, eta in folds], axis=1)
            best = int(selection.loss(held_out).argmin())
            candidate = selection.add(route, dict(folds[0][0]), held_out=held_out[best])
            candidate.fit, final.places[candidate] = partial(final.fit, candidate), (place, best)
            candidates.append(candidate)
    return candidates


@dataclass
class FinalFits:
    """Candidates' fits to all rows. `places` holds each one's place among its kind's metrics, and among the ridges."""

    problem: LeastSquares
    kinds: Mapping[str, Metrics]
    places: dict[Candidate, tuple[int, int]] = field(default_factory=dict)
    _fits: dict[Candidate, Equation] = field(default_factory=dict)

    def fit(self, candidate: Candidate) -> Equation:
        """One fit, made together with those of all that have a weight. Ridges and sizes go into the record."""
        if candidate not in self._fits:
            wanted = [own for own in self.places if own is candidate or (own.weight and own not in self._fits)]
            paths = ridge_paths(self._metrics(wanted), [self.places[own][1] for own in wanted])
            for own, path in zip(wanted, paths, strict=True):
                self._fits[own] = path.equation(0)
                own.settings |= {"ridge": path.ridges[0], "n_kept": self._fits[own].n_kept}
        return self._fits[candidate]

    def _metrics(self, wanted: list[Candidate]) -> Iterator[Metric]:
        for route, kind in self.kinds.items():
            if places := [self.places[own][0] for own in wanted if own.route == route]:
                yield from (own for at, own in enumerate(islice(kind(self.problem), places[-1] + 1)) if at in places)


def _held_out(
    data: Data, kinds: Mapping[str, Metrics], others: Mapping[str, Fitter], fold: Fold
) -> dict[str, list[tuple[Settings, Array]]]:
    train, test = data.take(fold[0]), data.take(fold[1])
    problem = LeastSquares(train)
    basis = np.column_stack([np.ones(len(test)), test.covariates]) @ train.fixed[1]
    new = test.X - basis.dot(train.adjusted[1]), basis, test.offset
    routes, found = [], {route: list[tuple[Settings, Array]]() for route in kinds}

    def metrics() -> Iterator[Metric]:
        for route, kind in kinds.items():
            for metric in kind(problem):
                routes.append(route)
                yield metric

    for path in ridge_paths(metrics()):
        found[routes.pop(0)].append((path.metric.settings, path.at(*new)))
        del path  # Its columns would outlive the making of the next metric.
    fits = {route: fitter(problem) for route, fitter in others.items()}
    return found | {route: [({"kept": in_use(fit.coef)}, fit.on(test))] for route, fit in fits.items()}


def _linear_path(metric: Metric, part: slice) -> RidgePath:
    problem, principal = metric.problem, metric.principal
    cross, ridges = principal.cross(metric.X, problem.Y), principal.ridges[part]
    fixed = problem.data.adjusted_responses[1].T[None].repeat(len(ridges), axis=0)
    return RidgePath(metric, ridges, fixed, cross.T / (principal.values + ridges[:, None, None]))


def _glm_paths(jobs: list[tuple[Metric, slice]]) -> list[RidgePath]:
    """Each metric's scores stand after the fixed basis, padded with zeros to one width."""
    problem = jobs[0][0].problem
    data, null, basis = problem.data, problem.likelihood.null, problem.data.fixed[0]
    m, sizes = basis.shape[1], [len(metric.principal.values) for metric, _ in jobs]
    design, variances = np.zeros((len(jobs), m + max(sizes), len(data))), np.ones((len(jobs), m + max(sizes)))
    design[:, :m], grids = basis.T, []
    for at, ((metric, part), k) in enumerate(zip(jobs, sizes, strict=True)):
        principal, is_whole = metric.principal, problem.X is data.adjusted[0]
        scores = principal.scores(metric.X, None if is_whole else metric.apply(data.adjusted[0]))
        design[at, m : m + k], variances[at, m : m + k] = scores.T / np.sqrt(data.shares), principal.values
        top, bottom = (principal.values.sum() / 2, principal.values[k // 10] / 30) if k else (1.0, 1.0)
        grids.append(top * (bottom / top) ** (np.arange(GLM_RIDGES)[part] / (GLM_RIDGES - 1)))
    ridges = np.array(grids) * (data.shares @ data.family.derivatives(data.Y, null.eta)[1]).mean()
    theta = descend(problem.likelihood, design, variances, ridges[:, :, None] * (np.arange(design.shape[1]) >= m))
    return [
        RidgePath(metric, own, found[..., :m], found[..., m : m + k])
        for (metric, _), own, found, k in zip(jobs, ridges, theta, sizes, strict=True)
    ]
