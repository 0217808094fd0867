"""The dimension, then the exponent and the penalty, by cross-validation. Ties go to the simpler model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from widefit.core.types import Array
from widefit.envelope import linear
from widefit.envelope.linear import Candidate, Fit
from widefit.envelope.models import Model, can_be_sparse, dense_basis, estimate, largest_dimension
from widefit.envelope.solvers import path
from widefit.envelope.solvers.starts import Envelope

# Held-out losses that differ by less than this share are tied: the paths are not solved more closely.
TIE = 1e-6
# A path ends after this many supports in a row have failed to improve on its best.
PATH_PATIENCE = 6


@dataclass(frozen=True)
class Folds:
    """Each fold's model, and `losses(i, coef, intercept)`: the mean loss on the rows that model i has not seen."""

    models: Sequence[Model]
    losses: Callable[[int, Array, Array], float]

    def score(self, fits: Sequence[Envelope]) -> float:
        """The mean held-out loss of one fit for each fold."""
        estimates = (estimate(model, fit.basis) for model, fit in zip(self.models, fits, strict=True))
        return float(np.mean([self.losses(i, coef, intercept) for i, (coef, intercept, _) in enumerate(estimates)]))


def cross_validated(
    models: Sequence[Model],
    losses: Callable[[int, Array, Array], float],
    whole: Model,
    d: int | None = None,
    alpha: float | None = None,
    exponent: float | None = linear.EXPONENT,
) -> Fit:
    """The fit to `whole`, with whichever of `d`, `alpha` and `exponent` is None chosen by the held-out losses.

    `losses(i, coef (r, p), intercept (r,))` is the mean loss on the rows that `models[i]` has not seen.
    """
    folds = Folds(models, losses)
    tried: list[Candidate] = []
    dense, fits, score = _choose_dimension(folds, whole, d, tried)
    if alpha == 0 or not can_be_sparse(whole, dense):
        return linear.finish(whole, dense, tried)
    options = [(linear.path_candidate(0.0, 0.0, dense, score), dense)] if alpha is None else []
    for power in linear.exponents(exponent):
        options.extend(_along_path(folds, fits, whole, dense, alpha, power))
    tried.extend(candidate for candidate, _ in options)
    least = min(candidate.score for candidate, _ in options)
    tied = (option for option in options if not _beats(least, option[0].score))
    best, start = min(tied, key=lambda option: (option[0].n_kept, option[0].score))
    return linear.finish_sparse(whole, dense, best, start, tried)


def _beats(score: float, other: float) -> bool:
    return score + TIE * abs(score) < other


def _choose_dimension(
    folds: Folds, whole: Model, d: int | None, tried: list[Candidate]
) -> tuple[Envelope, list[Envelope], float]:
    """The dense fit to all rows, those to the folds, and their score. Appends to `tried`."""
    largest = largest_dimension(whole)
    sizes = range(largest + 1) if d is None else [min(d, largest)]
    effort = linear.SCAN_EFFORT if d is None else 1.0
    scanned: dict[int, tuple[Envelope, list[Envelope], float]] = {}
    best = sizes[0]
    for size in sizes:
        if size - best > linear.PATIENCE:
            break
        smaller = [fit.basis for fit in (scanned[size - 1][0], *scanned[size - 1][1])] if scanned else None
        own, *fits = (
            dense_basis(model, size, smaller[i] if smaller else None, effort)
            for i, model in enumerate((whole, *folds.models))
        )
        scanned[size] = own, fits, (score := folds.score(fits))
        tried.append(Candidate("dense", size, 0.0, own.basis.shape[1] if size else 0, own.value, score))
        if _beats(score, scanned[best][2]):
            best = size
    own, fits, score = scanned[best]
    if d is None:
        own = dense_basis(whole, best, own.basis)
        tried[best] = tried[best]._replace(objective=own.value)
    return own, fits, score


def _along_path(
    folds: Folds, fits: list[Envelope], whole: Model, dense: Envelope, alpha: float | None, exponent: float
) -> Iterator[tuple[Candidate, Envelope]]:
    """The fits to all rows at `alpha` or along their path, scored by the folds' fits at the same penalties."""
    objective, chart = whole.full_objective, path.Chart.around(dense.basis, exponent)
    steps = path.path(objective, chart) if alpha is None else [(alpha, path.solve_afresh(objective, chart, alpha))]
    charts = {
        i: path.Chart.around(fit.basis, exponent) for i, fit in enumerate(fits) if can_be_sparse(folds.models[i], fit)
    }
    fits = [replace(fit, basis=charts[i].pivots_alone) if i in charts else fit for i, fit in enumerate(fits)]
    least, failed = np.inf, set()
    for penalty, fit in steps:
        for i, own in charts.items():
            fold = folds.models[i].full_objective
            if alpha is None:
                fits[i] = path.solve(fold, own, penalty, fits[i].basis, path.PATH_TOLERANCE)
            else:
                fits[i] = path.solve_afresh(fold, own, alpha)
        candidate = linear.path_candidate(penalty, exponent, fit, folds.score(fits))
        yield candidate, fit
        failed.add(candidate.n_kept)
        if _beats(candidate.score, least):
            least, failed = candidate.score, set()
        if len(failed) >= PATH_PATIENCE or (failed and candidate.n_kept == fit.basis.shape[1]):
            return
