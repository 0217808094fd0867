"""The linear predictor envelope from moments alone: dense, oracle and sparse (E-SPLS) fits, and their tuning.

`d=None` and `alpha=None` leave the choice to the criterion. Bases cover the q columns that vary; a `Fit` covers all p.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widefit.core.types import Array
from widefit.envelope import path, starts
from widefit.envelope.criteria import Criterion
from widefit.envelope.moments import Moments
from widefit.envelope.objective import Objective
from widefit.envelope.starts import Envelope

# The adaptive weights are the lengths of the dense fit's columns to minus this power.
EXPONENT = 2.0
# The scan of dimensions ends after this many in a row have failed to improve the score.
PATIENCE = 3
# The share of the random starts that each dimension gets in the scan. The chosen one gets them all.
SCAN_EFFORT = 0.1


class Candidate(NamedTuple):
    """A fit that was tried. Scores compare only within a stage, "dense", "oracle" or "path", and one path."""

    stage: str
    n_components: int
    alpha: float
    n_kept: int
    objective: float
    score: float


@dataclass(frozen=True)
class Fit:
    """`coef` (r, p), `intercept` (r,), orthonormal `components` (d, p), and f there, without the penalty.

    Predictor i is penalised by `alpha * weights[i]`. Weights are 0 at the pivots and in an unpenalised fit, and
    infinite for the constant columns of a penalised one.
    """

    coef: Array
    intercept: Array
    components: Array
    objective: float
    alpha: float
    weights: Array
    n_iter: int
    converged: bool
    candidates: tuple[Candidate, ...]


def fit_dense(moments: Moments, d: int | None = None, criterion: str = "auto") -> Fit:
    """The predictor envelope. A dimension above the rank of X is lowered to it, which gives least squares."""
    tried: list[Candidate] = []
    return _finish(moments, _unpenalised(moments, None, d, _criterion(moments, criterion), tried), tried)


def fit_oracle(moments: Moments, support: Array, d: int | None = None, criterion: str = "auto") -> Fit:
    """The envelope among the predictors marked in `support` (p,), which still uses the others' covariance."""
    tried: list[Candidate] = []
    found = _unpenalised(moments, support[moments.varying], d, _criterion(moments, criterion), tried)
    return _finish(moments, found, tried)


def fit_sparse(
    moments: Moments,
    d: int | None = None,
    alpha: float | None = None,
    criterion: str = "auto",
    exponent: float = EXPONENT,
) -> Fit:
    """E-SPLS.

    The sparse fits' own scores reward any block of X that is independent of the rest, so they never choose d. It is
    chosen densely, then again by the oracle fits on the support found, which are free of the other columns' noise.
    """
    judge = _criterion(moments, criterion)
    tried: list[Candidate] = []
    dense = _unpenalised(moments, None, d, judge, tried)
    fit = _penalised(moments, dense, alpha, judge, exponent, tried)
    if d is None and fit.alpha > 0:
        support = np.asarray(fit.components[:, moments.varying].any(axis=0))
        again = len(_unpenalised(moments, support, None, judge, tried).basis)
        if again not in (0, len(dense.basis)):
            dense = _unpenalised(moments, None, again, judge, tried)
            fit = _penalised(moments, dense, alpha, judge, exponent, tried)
    return replace(fit, candidates=tuple(tried))


def _criterion(moments: Moments, name: str) -> Criterion:
    return Criterion(name, moments.n, moments.axes.shape[1], len(moments.signal))


def _unpenalised(
    moments: Moments, support: Array | None, d: int | None, judge: Criterion, tried: list[Candidate]
) -> Envelope:
    """The dense fit, or the oracle fit on `support` (q,). Appends to `tried`."""
    q = moments.axes.shape[1]
    stage, columns = ("dense", np.arange(q)) if support is None else ("oracle", np.flatnonzero(support))
    largest = min(len(columns), len(moments.values)) if judge.r else 0
    if largest == 0:
        tried.append(Candidate(stage, 0, 0.0, 0, 0.0, 0.0))
        return Envelope(np.zeros((0, q)), 0.0)
    objective = moments.objective if len(columns) == q else moments.full_objective.restricted(columns)
    if d is None:
        scanned = _scan(objective, largest, moments.objective.full_value, judge)
        chosen = scanned[-1] if judge.name == "lrt" else min(scanned, key=lambda fit: _dimension_score(fit, judge))
        d = len(chosen.basis)
        scanned[d] = found = starts.search(objective, d, chosen.basis)
    else:
        found = starts.search(objective, min(d, largest))
        scanned = [found]
    for fit in scanned:
        kept = len(columns) if len(fit.basis) else 0
        tried.append(Candidate(stage, len(fit.basis), 0.0, kept, fit.value, _dimension_score(fit, judge)))
    basis = np.zeros((len(found.basis), q))
    basis[:, columns] = found.basis
    return replace(found, basis=basis)


def _dimension_score(fit: Envelope, judge: Criterion) -> float:
    return judge.dimension_score(fit.value, len(fit.basis))


def _scan(objective: Objective, largest: int, floor: float, judge: Criterion) -> list[Envelope]:
    """Fits of dimension 0, 1, ..., until the test accepts one or no more are likely to win. No f is below `floor`."""
    fits = [starts.search(objective, 0)]
    for d in range(1, largest + 1):
        scores = [_dimension_score(fit, judge) for fit in fits]
        beaten = judge.dimension_score(floor, d) >= min(scores) or d - np.argmin(scores) > PATIENCE
        if (beaten and judge.name != "lrt") or judge.accepts(fits[-1].value - objective.full_value, d - 1, largest):
            break
        fits.append(starts.search(objective, d, fits[-1].basis, SCAN_EFFORT))
    return fits


def _penalised(
    moments: Moments, dense: Envelope, alpha: float | None, judge: Criterion, exponent: float, tried: list[Candidate]
) -> Fit:
    """The sparse fit at the dimension of `dense`. Appends to `tried`."""
    if alpha == 0 or len(dense.basis) in (0, len(moments.values)):
        return _finish(moments, dense, tried)
    objective, chart = moments.full_objective, path.Chart.around(dense.basis, exponent)
    if alpha is None:
        alpha, start = _choose_penalty(objective, chart, dense, judge, tried)
        if alpha == 0:
            return _finish(moments, dense, tried)
        found = path.solve(objective, chart, alpha, start.basis)
    else:
        found = path.solve_afresh(objective, chart, alpha)
        tried.append(_path_candidate(alpha, found, judge))
    weights = np.full(len(moments.varying), np.inf)
    weights[moments.varying] = chart.weights
    return replace(_finish(moments, found, tried), alpha=alpha, weights=weights)


def _path_candidate(alpha: float, fit: Envelope, judge: Criterion) -> Candidate:
    d, kept = len(fit.basis), int(fit.basis.any(axis=0).sum())
    return Candidate("path", d, alpha, kept, fit.value, judge.support_score(fit.value, d, kept))


def _choose_penalty(
    objective: Objective, chart: path.Chart, dense: Envelope, judge: Criterion, tried: list[Candidate]
) -> tuple[float, Envelope]:
    """The best of the path and of its far end, the dense fit."""
    best, best_fit = _path_candidate(0.0, dense, judge), dense
    tried.append(best)
    for alpha, fit in path.path(objective, chart):
        tried.append(candidate := _path_candidate(alpha, fit, judge))
        if candidate.score < best.score:
            best, best_fit = candidate, fit
        # A support this large would lose even if it fitted as well as all the predictors do.
        if judge.support_score(dense.value, candidate.n_components, candidate.n_kept) >= best.score:
            break
    return best.alpha, best_fit


def _finish(moments: Moments, found: Envelope, tried: list[Candidate]) -> Fit:
    coef, components = moments.regress(found.basis)
    intercept, weights = moments.y_mean - coef @ moments.x_mean, np.zeros(len(moments.varying))
    return Fit(coef, intercept, components, found.value, 0.0, weights, found.n_iter, found.converged, tuple(tried))
