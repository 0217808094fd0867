"""Dense, oracle and sparse envelopes of a linear or generalised linear model, tuned by an information criterion.

None for `d`, `alpha` or `exponent` leaves the choice to the criterion.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from widefit.core.data import in_use
from widefit.core.selection import first_best
from widefit.core.types import Array
from widefit.envelope import pilot
from widefit.envelope.criteria import Criterion
from widefit.envelope.objective.determinants import Objective
from widefit.envelope.objective.profile import Profile
from widefit.envelope.records import EXPONENT, Fit, Trial, finish, path_trial
from widefit.envelope.solvers import path
from widefit.envelope.solvers.multistart import Envelope
from widefit.envelope.solvers.search import (
    SCAN_EFFORT,
    Model,
    can_be_sparse,
    dense_basis,
    largest_dimension,
    search,
)

# The supplement's candidates for the exponent, the least biased first.
EXPONENTS = (8.0, 4.0, 2.0, 1.0, 0.5)
# The scan of dimensions ends after this many in a row have failed to improve the score.
PATIENCE = 3
# A fit's own f counts this much beside that of its support's unpenalised fit.
TIE_BREAK = 1e-3


def fit_dense(model: Model, d: int | None = None, criterion: str = "auto") -> Fit:
    """The predictor envelope. A dimension above the rank of X is lowered to it, which gives the full regression."""
    tried: list[Trial] = []
    return finish(model, _unpenalised(model, None, d, Criterion.of(model, criterion), tried), tried)


def small_envelope(model: Model, most: int) -> Fit | None:
    """`fit_dense` under the default criterion, or None if that wants more than `most` dimensions."""
    rule, tried = Criterion.of(model, "auto"), list[Trial]()
    found = _unpenalised(model, None, None, rule, tried, most)
    return None if len(found.basis) > most else finish(model, found, tried)


def fit_oracle(model: Model, support: Array, d: int | None = None, criterion: str = "auto") -> Fit:
    """The envelope among the predictors marked in `support` (p,), which still uses the others' covariance."""
    tried: list[Trial] = []
    found = _unpenalised(model, support[model.moments.varying], d, Criterion.of(model, criterion), tried)
    return finish(model, found, tried)


def fit_sparse(
    model: Model,
    d: int | None = None,
    alpha: float | None = None,
    criterion: str = "auto",
    exponent: float | None = EXPONENT,
    searched: int = 0,
    dense: Fit | None = None,
) -> Fit:
    """E-SPLS, or E-SGPLS. `searched` counts the columns from which the model's were picked, if they were.

    `dense` spares repeating `fit_dense`.

    The sparse fits' own scores reward any block of X that is independent of the rest, so they never choose d. It is
    chosen densely, then again by the oracle fits on the support found, which are free of the other columns' noise.
    """
    rule = Criterion.of(model, criterion, searched)
    dense = dense or fit_dense(model, d, criterion)
    if alpha == 0:
        return dense
    tried, basis = list(dense.trials), dense.components[:, model.moments.varying]
    start = Envelope(basis, dense.objective, dense.n_iter, dense.converged)
    if d is not None and alpha is None:
        start = pilot.without_noise(model, start)
    fit = _penalised(model, start, alpha, rule, exponent, tried)
    if d is None and fit.alpha > 0 and fit.n_kept <= pilot.KEPT_SHARE * rule.n:
        support = np.asarray(fit.components[:, model.moments.varying].any(axis=0))
        again = len(_unpenalised(model, support, None, rule, tried).basis)
        if again not in (0, len(basis)):
            fit = _penalised(model, _unpenalised(model, None, again, rule, tried), alpha, rule, exponent, tried)
    return replace(fit, trials=tuple(tried))


def sparse_like(model: Model, like: Fit, criterion: str) -> Fit:
    """For folds: a quick sparse fit with the dimension and exponent of `like`. "cv" keeps its penalty too."""
    dense, alpha = dense_basis(model, len(like.components), effort=0), like.alpha if criterion == "cv" else None
    return _penalised(model, dense, alpha, Criterion.of(model, criterion), like.exponent, [])


def dense_at(model: Model, d: int, effort: float = 1.0) -> Fit:
    """One dense fit, from the share `effort` of the random starts."""
    return finish(model, dense_basis(model, d, effort=effort), [])


def _unpenalised(
    model: Model, support: Array | None, d: int | None, rule: Criterion, tried: list[Trial], most: float = np.inf
) -> Envelope:
    """The dense fit, or the oracle fit on `support` (q,), of at most `most` + 1 dimensions. Appends to `tried`."""
    stage, columns = ("dense", np.arange(rule.p)) if support is None else ("oracle", np.flatnonzero(support))
    largest = min(len(columns), largest_dimension(model))
    if largest == 0:
        found = dense_basis(model, 0)
        tried.append(Trial(stage, 0, 0.0, 0, found.value, _dimension_score(found, rule)))
        return found
    objective = model.objective if len(columns) == rule.p else model.full_objective.restricted(columns)
    if d is None:
        # The other columns add chance to the oracle's f, more with each dimension. So the kept ones choose d alone.
        alone = objective if len(columns) == rule.p else model.full_objective.alone(columns)
        scanned = _scan(alone, largest, replace(rule, p=len(columns)), most)
        chosen = scanned[-1] if rule.name == "lrt" else first_best(scanned, partial(_dimension_score, rule=rule))
        d = len(chosen.basis)
        found = chosen if d > most else search(objective, d, chosen.basis)
        scanned[d] = found if alone is objective else chosen
    else:
        found = search(objective, min(d, largest))
        scanned = [found]
    for fit in scanned:
        kept = len(columns) if len(fit.basis) else 0
        tried.append(Trial(stage, len(fit.basis), 0.0, kept, fit.value, _dimension_score(fit, rule)))
    basis = np.zeros((len(found.basis), rule.p))
    basis[:, columns] = found.basis
    return replace(found, basis=basis)


def _dimension_score(fit: Envelope, rule: Criterion) -> float:
    return rule.dimension_score(fit.value, len(fit.basis))


def _scan(objective: Objective | Profile, largest: int, rule: Criterion, most: float) -> list[Envelope]:
    """Fits of dimension 0, 1, ..., until the test accepts one or no more are likely to win."""
    fits = [search(objective, 0)]
    for d in range(1, int(min(largest, most + 1)) + 1):
        scores = [_dimension_score(fit, rule) for fit in fits]
        beaten = rule.dimension_score(objective.full_value, d) >= min(scores) or d - np.argmin(scores) > PATIENCE
        if (beaten and rule.name != "lrt") or rule.accepts(fits[-1].value - objective.full_value, d - 1, largest):
            break
        fits.append(search(objective, d, fits[-1].basis, SCAN_EFFORT))
    return fits


def _penalised(
    model: Model, dense: Envelope, alpha: float | None, rule: Criterion, exponent: float | None, tried: list[Trial]
) -> Fit:
    """The sparse fit at the dimension of `dense`: the best of the paths and of their far end. Appends to `tried`."""
    if alpha == 0 or not can_be_sparse(model, dense):
        return finish(model, dense, tried)

    objective, moments = model.full_objective, model.moments
    around = path.Chart.around(dense.basis)
    is_pivot = around.weights == 0
    costs = rule.costs(dense.basis, moments.values @ np.square(moments.axes), is_pivot)
    usual = float(np.median(costs.each))
    refitted = {np.ones(rule.p, bool).tobytes(): dense.value}

    def scored(penalty: float, power: float, fit: Envelope) -> tuple[Trial, Envelope]:
        kept, value = in_use(fit.basis), fit.value
        if rule.name == "auto":
            # A support is judged without the penalty's bias, which only breaks ties among the fits that share it.
            if kept.tobytes() not in refitted:
                refitted[kept.tobytes()] = path.relaxed(objective, fit.basis, is_pivot)
            value = refitted[kept.tobytes()] + TIE_BREAK * (value - refitted[kept.tobytes()])
        tried.append(path_trial(penalty, power, fit, rule.score(value) + costs.of(kept)))
        return tried[-1], fit

    options = [scored(0.0, 0.0, dense)] if alpha is None else []
    for power in exponents(exponent):
        chart, first = around.raised(power), len(options)
        if alpha is not None:
            options.append(scored(alpha, power, path.solve_afresh(objective, chart, alpha)))
            continue
        for penalty, fit in path.path(objective, chart):
            options.append(scored(penalty, power, fit))
            # A support this large would lose even if it fitted as well as all the predictors do.
            bound = rule.score(dense.value) + costs.each @ fit.basis.any(axis=0)
            best, own = first_best(options, _score_of)[0], tried[-1]
            if bound >= best.score or (own.n_kept > best.n_kept + 1 and _adds_little(own, best, usual)):
                break
        # Smaller exponents shrink more. They are worth trying only while they gain, or while no path has.
        best, found = first_best(options, _score_of)
        excess = refitted.get(found.basis.any(axis=0).tobytes(), found.value) - dense.value
        is_enough = rule.lacks_nothing(excess, found.basis)
        if is_enough or not (best.exponent == power or (first == 1 and fit.converged)):
            break
    if alpha is None and costs.needless and not is_enough:
        tried.append(options[0][0]._replace(score=options[0][0].score - costs.needless))
        options.append((tried[-1], dense))
    lowest = first_best(options, _score_of)[1].basis
    pruned = first_best(options, lambda own: own[0].score + costs.surcharge(own[1].basis, lowest))
    return finish_sparse(model, dense, *pruned, tried)


def _score_of(option: tuple[Trial, Envelope]) -> float:
    return option[0].score


def _adds_little(larger: Trial, best: Trial, cost: float) -> bool:
    """Whether the predictors beyond the best support have earned less than half their cost, as noise does."""
    return larger.score - best.score > (larger.n_kept - best.n_kept) * cost / 2 > 0


def exponents(exponent: float | None) -> tuple[float, ...]:
    """The exponents to try."""
    return EXPONENTS if exponent is None else (exponent,)


def finish_sparse(model: Model, dense: Envelope, best: Trial, start: Envelope, tried: list[Trial]) -> Fit:
    """The chosen trial, solved closely from its fit on the path."""
    if best.alpha == 0:
        return finish(model, dense, tried)
    chart, varying = path.Chart.around(dense.basis).raised(best.exponent), model.moments.varying
    found = path.solve(model.full_objective, chart, best.alpha, start.basis)
    weights = np.full(len(varying), np.inf)
    weights[varying] = chart.weights
    return replace(finish(model, found, tried), alpha=best.alpha, weights=weights, exponent=best.exponent)
