"""Choose the rank, the penalty, alpha and the working correlation.

By default the corrected BIC chooses. Where the images explain most of the response, that settles it. Elsewhere the
model is never true and shrinkage matters most, so folds of subjects compare that choice with ridge fits and with B = 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.folds import HeldOut, make_folds
from widefit.core.types import Array
from widefit.images.passes import Survey
from widefit.tensor import criteria
from widefit.tensor.correlation import MOST_WAVES, Independence
from widefit.tensor.cp import CP
from widefit.tensor.explorer import Candidate, Explorer
from widefit.tensor.judges import Folds, Judge, Record
from widefit.tensor.search import Search
from widefit.tensor.solver.iteration import Fit
from widefit.tensor.solver.problem import Problem

DEFAULT_CV = 5
# From this rank on, the true image is probably not of low rank, so the aim is the best approximation.
HIGH_RANK = 4
# Folds check a fit that leaves more than this share of the deviance: the first where they are cheap, else the second.
STRONG, WEAK = 0.1, 0.5
# Folds are cheap below this many multiplications for each step.
CHEAP = 2e7
# The level of the test that any effect exists, which a weak fit must pass.
LEVEL = 0.05
# A fit with fewer effective parameters in its image than this has been penalised to zero.
NO_IMAGE = 1e-4


@dataclass(frozen=True)
class Request:
    """The estimator's arguments, with None for an automatic rank or alpha. Folds keep `groups` (rows,) whole."""

    rank: int | None = None
    penalty: str | None = "auto"
    alpha: float | None = None
    correlation: str = "exchangeable"
    corrected: bool = True
    criterion: str = "auto"
    cv: Any = DEFAULT_CV
    groups: Any = None
    random_state: Any = 0
    verbose: bool = False


@dataclass(frozen=True)
class Choice:
    """The chosen fit, on centred images and the problem's covariates, with a `table` of all that was tried."""

    fixed: Array
    cp: CP
    survey: Survey
    correlation: Independence
    correlation_name: str
    scale: float
    df: float
    penalty: str | None
    alpha: float
    n_iter: int
    converged: bool
    table: pd.DataFrame


def choose(problem: Problem, request: Request) -> Choice:
    """Search over whatever `request` leaves open, and solve the winner closely."""
    selection = Selection(problem, request)
    winner = selection.winner()
    name, fit = selection.finished(winner)
    if fit.penalty and fit.df < problem.fixed_rank + NO_IMAGE:
        fit = selection.fits.finished(Candidate(), name)
    # Counts that are all 0 have an infinite intercept, and yet nothing is left to estimate.
    converged = bool(fit.converged and (fit.df < len(problem.y) or not fit.point.cp.rank)) or not problem.y.any()
    selection.record.note("final", winner, name, fit.df)
    (fixed, cp), (_, penalty, alpha) = fit.coefficients(), winner
    survey, table = selection.fits.level.survey, selection.record.table()
    return Choice(
        fixed, cp, survey, fit.correlation, name, fit.scale, fit.df, penalty, alpha, fit.n_iter, converged, table
    )


class Selection:
    """Which judge decides what, for one problem and one request."""

    def __init__(self, problem: Problem, request: Request) -> None:
        self.problem, self.request, self.record = problem, request, Record()
        correlation = "exchangeable" if request.correlation == "auto" else request.correlation
        self.fits = Explorer(problem, correlation, request.corrected, len(problem.y))
        self._search = Search(problem, request.rank, request.alpha, not request.rank or request.penalty == "auto")
        self._is_binary = problem.family.name == "binomial"
        self._groups = problem.visits.subjects if request.groups is None else request.groups
        # Folds that the user asked for must be possible. The default ones are no reason to refuse a tiny study.
        is_default = isinstance(request.cv, int) and request.cv == DEFAULT_CV
        self._has_folds = len(np.unique(self._groups)) >= DEFAULT_CV if is_default else bool(self._folds)

    def winner(self) -> Candidate:
        """The candidate that the arguments name, or else the best."""
        request, penalties, best_by = self.request, self._penalties, self._search.best
        if request.rank == 0 or np.ptp(self.problem.y) == 0 or not self.fits.level.survey.variance:
            return Candidate()
        if request.rank and len(penalties) == 1 and (penalties == [None] or request.alpha):
            return Candidate(request.rank, penalties[0], request.alpha or 0.0)
        if request.criterion == "cv":
            return min((best_by(self._folds.judge, [name]) for name in penalties), key=self._folds.judge.score)
        name = "bic" if request.criterion == "auto" else request.criterion
        judge = Judge.by_criterion(name, partial(criteria.score, name, self.problem), self.fits, self.record)
        if request.criterion != "auto" or penalties == [None]:
            return best_by(judge, penalties, self._may_gain)
        sparse = [name for name in penalties if name != "ridge"] or penalties
        best = best_by(judge, sparse, self._may_gain)
        if self._rank_of(best) >= HIGH_RANK and not request.rank:
            judge = Judge.by_criterion("aic", partial(criteria.prediction_error, self.problem), self.fits, self.record)
            best = best_by(judge, sparse[::-1])
        return self._validated(best) if self._needs_validation(best) else best

    def finished(self, winner: Candidate) -> tuple[str, Fit]:
        """The winner under the working correlation that was asked for, or under that with the best corrected BIC."""
        if self.request.correlation != "auto":
            return self.request.correlation, self.fits.finished(winner, self.request.correlation)
        visits, names = self.problem.visits, ["independence"]
        if visits.gaps.size:
            names += ["exchangeable", "ar1"] if visits.gaps.all() else ["exchangeable"]
        if "ar1" in names and len(visits.waves[0]) <= min(MOST_WAVES, len(visits.sizes) / 4):
            names.append("unstructured")
        fits = {name: self.fits.finished(winner, name) for name in names}
        criterion = "qic" if self.request.criterion == "qic" else "bic"
        scores = {name: criteria.score(criterion, self.problem, fit) for name, fit in fits.items()}
        for name, fit in fits.items():
            self.record.note("correlation", winner, name, fit.df, score=scores[name])
        name = min(names, key=lambda name: (not fits[name].converged, round(scores[name], 1)))
        return name, fits[name]

    @property
    def _penalties(self) -> Sequence[str | None]:
        request = self.request
        if request.alpha == 0:
            return [None]
        if request.penalty != "auto":
            return [request.penalty]
        # A given alpha has one meaning, which the ridge does not share.
        return ["fused", "smooth"] if request.alpha else ["fused", "smooth", "ridge"]

    @cached_property
    def _folds(self) -> Folds:
        y, request = self.problem.y, self.request
        classes = y.astype(int) if self._is_binary else None
        folds = make_folds(request.cv, len(y), self._groups, classes, 1, request.random_state)
        return Folds(self.fits, HeldOut.of(folds, self._groups, len(y)), self.record, request.verbose)

    def _may_gain(self, latest: Candidate, best: Candidate) -> bool:
        """Where the images explain some of the response but far from all, one rank that fails to help proves little."""
        patience = best.penalty is not None and STRONG < self._left(best) < WEAK
        return latest.rank - best.rank <= patience and self._rank_of(latest) == latest.rank

    def _rank_of(self, candidate: Candidate) -> int:
        """A sparse penalty can remove whole components."""
        return self.fits.fit(candidate).coefficients()[1].rank

    def _left(self, candidate: Candidate) -> float:
        """The share of the covariates' deviance that a fit leaves, allowing for its parameters."""
        fit, rows = self.fits.fit(candidate), len(self.problem.y)
        left, whole = (self.problem.deviances(own.eta).sum() for own in (fit, self.fits.fit(Candidate())))
        return float(left / max(whole, 1e-300) * rows / max(rows - 2 * fit.df, 1))

    def _needs_validation(self, best: Candidate) -> bool:
        """Classes can separate by luck, so they always do."""
        is_cheap = len(self.problem.y) * len(self.fits.fit(best).point.theta) ** 2 < CHEAP
        return self._has_folds and (self._is_binary or self._left(best) > (STRONG if is_cheap else WEAK))

    def _validated(self, best: Candidate) -> Candidate:
        """The criterion's choice, unless folds clearly prefer another. Without either's evidence, B = 0."""
        request, folds = self.request, self._folds
        if self._search.may_vanish and criteria.chance_of_no_effect(self.fits.level, request.random_state) > LEVEL:
            # The test is blind to a small region, which the criterion can find and folds can confirm.
            return best if best.rank and folds.clearly_prefer(best, Candidate()) else Candidate()
        shrinking = ["ridge", "lasso"] if self._is_binary else ["ridge"]
        for name in shrinking if request.penalty == "auto" and not request.alpha else self._penalties:
            rival = self._search.best(folds.judge, [name])
            # A class label says little, so a sparse pattern often fits by luck, and gets no benefit of the doubt.
            is_open = self._is_binary or not best.rank
            if folds.judge.prefers(rival, best) if is_open else folds.clearly_prefer(rival, best):
                best = rival
        return best
