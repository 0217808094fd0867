"""Choose the rank, the penalty, alpha and the working correlation.

By default the corrected BIC chooses. Where the images explain most of the response, that settles it. Elsewhere the
model is never true and shrinkage matters most, so folds of subjects compare that choice with ridge fits and with B = 0.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.folds import Fold, HeldOut, make_folds
from widefit.core.parallel import Workers
from widefit.core.types import Array
from widefit.tensor import criteria
from widefit.tensor.correlation import MOST_WAVES, Independence
from widefit.tensor.cp import CP, free_parameters
from widefit.tensor.explorer import Candidate, Explorer, alpha_at
from widefit.tensor.passes import Survey
from widefit.tensor.problem import Problem
from widefit.tensor.solver import Fit
from widefit.tensor.starts import largest_rank

LARGEST_RANK = 8
DEFAULT_CV = 5
# The places on the ladder of alpha that a search may reach.
RIDGE_PLACES, SPARSE_PLACES = range(-12, 9), range(-2, 8)
# Held-out rows that happen to separate reward ever more confidence, so a ridge alone goes no lower than this.
LEAST_BINARY_RIDGE = 16
# From this rank on, the true image is probably not of low rank, so the aim is the best approximation.
HIGH_RANK = 4
# Folds check a fit that leaves more than this share of the deviance: the first where they are cheap, else the second.
STRONG, WEAK = 0.1, 0.5
# Folds are cheap below this many multiplications for each step.
CHEAP = 2e7
# Criteria, and logarithms of held-out losses, that differ by less than this are tied.
SCORE_TIE, LOSS_TIE = 0.5, 0.005
# The level of the test that any effect exists, which a weak fit must pass.
LEVEL = 0.05
# A fit with fewer effective parameters in its image than this has been penalised to zero.
NO_IMAGE = 1e-4


@dataclass(frozen=True)
class Judge:
    """A score for each candidate, of which lower is better, and the difference that counts as a tie."""

    score: Callable[[Candidate], float]
    tie: float

    def __call__(self, candidate: Candidate) -> float:
        return self.score(candidate)

    def prefers(self, rival: Candidate, holder: Candidate) -> bool:
        """Ties go to the holder."""
        return self(rival) < self(holder) - self.tie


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
    search = Search(problem, request)
    if not (isinstance(request.cv, int) and request.cv == DEFAULT_CV):
        search.held_out  # noqa: B018 - impossible folds are refused even where none prove necessary.
    winner = search.winner()
    name, fit = search.finished(winner)
    if fit.penalty and fit.df < problem.fixed_rank + NO_IMAGE:
        fit = search.whole.finished(Candidate(), name)
    # Counts that are all 0 have an infinite intercept, and yet nothing is left to estimate.
    converged = bool(fit.converged and (fit.df < len(problem.y) or not fit.point.cp.rank)) or not problem.y.any()
    search.note(winner, fit.df, name, "final")
    table = pd.DataFrame(search.rows).reindex(columns=[*search.rows[-1], "score", "cv_loss"])
    table["chosen"] = table["stage"] == "final"
    fixed, cp = fit.coefficients()
    survey, (_, penalty, alpha) = search.whole.level.survey, winner
    return Choice(
        fixed, cp, survey, fit.correlation, name, fit.scale, fit.df, penalty, alpha, fit.n_iter, converged, table
    )


@dataclass
class Search:
    """The candidates for one problem, judged by a criterion or by folds. `rows` records each one tried."""

    problem: Problem
    request: Request
    rows: list[dict[str, Any]] = field(default_factory=list)
    _losses: dict[Candidate, Array] = field(default_factory=dict)

    def winner(self) -> Candidate:
        """The candidate that the arguments name, or else the best."""
        request, penalties = self.request, self._penalties
        if request.rank == 0 or np.ptp(self.problem.y) == 0 or not self.whole.level.survey.variance:
            return Candidate()
        if request.rank and len(penalties) == 1 and (penalties == [None] or request.alpha):
            return Candidate(request.rank, penalties[0], request.alpha or 0.0)
        if request.criterion == "cv":
            return min((self._best(self._by_folds, [name]) for name in penalties), key=self._by_folds)
        if request.criterion != "auto" or penalties == [None]:
            return self._best(self._by_criterion, penalties)
        sparse = [name for name in penalties if name != "ridge"] or penalties
        best = self._best(self._by_criterion, sparse)
        if self._rank_of(best) >= HIGH_RANK and not request.rank:
            best = self._best(self._by_prediction_error, sparse[::-1])
        return self._validated(best) if self._needs_validation(best) else best

    def finished(self, winner: Candidate) -> tuple[str, Fit]:
        """The winner under the working correlation that was asked for, or under that with the best corrected BIC."""
        if self.request.correlation != "auto":
            return self.request.correlation, self.whole.finished(winner, self.request.correlation)
        visits, names = self.problem.visits, ["independence"]
        if visits.gaps.size:
            names += ["exchangeable", "ar1"] if visits.gaps.all() else ["exchangeable"]
        if "ar1" in names and len(visits.waves[0]) <= min(MOST_WAVES, len(visits.sizes) / 4):
            names.append("unstructured")
        fits = {name: self.whole.finished(winner, name) for name in names}
        criterion = "qic" if self.request.criterion == "qic" else "bic"
        scores = {name: criteria.score(criterion, self.problem, fit) for name, fit in fits.items()}
        for name, fit in fits.items():
            self.note(winner, fit.df, name, "correlation", score=scores[name])
        name = min(names, key=lambda name: (not fits[name].converged, round(scores[name], 1)))
        return name, fits[name]

    def note(self, candidate: Candidate, df: float, correlation: str, stage: str, **scores: float) -> None:
        """Add a row to the table."""
        named = {
            "stage": stage,
            "rank": candidate.rank,
            "penalty": candidate.penalty or "none",
            "alpha": candidate.alpha,
        }
        self.rows.append(named | {"correlation": correlation, "df": df} | scores)

    @cached_property
    def whole(self) -> Explorer:
        """The fits to all rows."""
        return self._explorer(self.problem)

    @property
    def _penalties(self) -> Sequence[str | None]:
        request = self.request
        if request.alpha == 0:
            return [None]
        if request.penalty != "auto":
            return [request.penalty]
        # A given alpha has one meaning, which the ridge does not share.
        return ["fused", "smooth"] if request.alpha else ["fused", "smooth", "ridge"]

    def _best(self, judge: Judge, penalties: Sequence[str | None]) -> Candidate:
        """Raise the rank while that helps, under the first penalty. At that rank, tune alpha for each penalty."""
        best, lead, place = None, penalties[0], 0
        for rank in self._ranks(penalties):
            # The best ridge lies far from the first, and moves little with the rank.
            place = self._walk(judge, rank, lead, place) if lead == "ridge" else 0
            rival = self._at(rank, lead, place)
            if best is None or judge.prefers(rival, best):
                best = rival
            if rank - best.rank > (judge is self._by_criterion and self._may_gain_later(best)):
                break
            if judge is not self._by_folds and self._rank_of(rival) < rank:
                break
        if best is None:
            return Candidate()
        rank = best.rank
        tuned = (
            self._at(rank, name, self._walk(judge, rank, name, place if name == lead else 0)) for name in penalties
        )
        best = min(tuned, key=judge)
        may_vanish = not self.request.rank or self.request.penalty == "auto"
        return Candidate() if may_vanish and not judge.prefers(best, Candidate()) else best

    def _rank_of(self, candidate: Candidate) -> int:
        """A sparse penalty can remove whole components."""
        return self.whole.fit(candidate).coefficients()[1].rank

    def _ranks(self, penalties: Sequence[str | None]) -> list[int]:
        if self.request.rank:
            return [self.request.rank]
        shape, room = self.problem.images.shape, len(self.problem.y) - self.problem.fixed_rank - 1
        ranks = range(1, min(largest_rank(shape), LARGEST_RANK) + 1)
        return [rank for rank in ranks if penalties != [None] or free_parameters(shape, rank) < room]

    def _may_gain_later(self, best: Candidate) -> bool:
        """Where the images explain some of the response but far from all, one rank that fails to help proves little."""
        return best.penalty is not None and STRONG < self._left(best) < WEAK

    def _at(self, rank: int, penalty: str | None, place: int) -> Candidate:
        if penalty is None:
            return Candidate(rank)
        return Candidate(rank, penalty, self.request.alpha or alpha_at(penalty, place, len(self.problem.y)))

    def _walk(self, judge: Judge, rank: int, penalty: str | None, start: int) -> int:
        """The place of the nearest minimum along the ladder of alpha."""
        place, allowed = start, list(RIDGE_PLACES if penalty == "ridge" else SPARSE_PLACES)
        if penalty == "ridge" and self.problem.family.name == "binomial":
            allowed = [at for at in allowed if alpha_at(penalty, at, len(self.problem.y)) >= LEAST_BINARY_RIDGE]
        for step in (1, -1):
            while place + step in allowed and judge.prefers(
                *(self._at(rank, penalty, at) for at in (place + step, place))
            ):
                place += step
            if place != start:
                break
        return place

    @cached_property
    def _by_criterion(self) -> Judge:
        name = "bic" if self.request.criterion == "auto" else self.request.criterion
        return self._judge(name, partial(criteria.score, name, self.problem))

    @cached_property
    def _by_prediction_error(self) -> Judge:
        return self._judge("aic", partial(criteria.prediction_error, self.problem))

    @cached_property
    def _by_folds(self) -> Judge:
        return Judge(lambda candidate: math.log(max(self._row_losses(candidate).mean(), 1e-300)), LOSS_TIE)

    def _judge(self, stage: str, criterion: Callable[[Fit], float]) -> Judge:
        def score(candidate: Candidate) -> float:
            fit = self.whole.fit(candidate)
            self.note(candidate, fit.df, self.whole.correlation, stage, score=(found := criterion(fit)))
            return found

        return Judge(cache(score), SCORE_TIE)

    def _left(self, candidate: Candidate) -> float:
        """The share of the covariates' deviance that a fit leaves, allowing for its parameters."""
        fit, rows = self.whole.fit(candidate), len(self.problem.y)
        left, whole = (self.problem.deviances(own.eta).sum() for own in (fit, self.whole.fit(Candidate())))
        return float(left / max(whole, 1e-300) * rows / max(rows - 2 * fit.df, 1))

    def _needs_validation(self, best: Candidate) -> bool:
        """Classes can separate by luck, so they always do. The default folds are no reason to refuse a tiny study."""
        if self.request.cv == DEFAULT_CV and len(np.unique(self._groups)) < DEFAULT_CV:
            return False
        is_cheap = len(self.problem.y) * len(self.whole.fit(best).point.theta) ** 2 < CHEAP
        return self.problem.family.name == "binomial" or self._left(best) > (STRONG if is_cheap else WEAK)

    def _validated(self, by_score: Candidate) -> Candidate:
        """The criterion's choice, unless folds clearly prefer another. Without either's evidence, B = 0."""
        request = self.request
        may_vanish = not request.rank or request.penalty == "auto"
        if may_vanish and criteria.chance_of_no_effect(self.whole.level, request.random_state) > LEVEL:
            # The test is blind to a small region, which the criterion can find and folds can confirm.
            return by_score if by_score.rank and self._is_clearly_better(by_score, Candidate()) else Candidate()
        best = by_score
        is_binary = self.problem.family.name == "binomial"
        shrinking = ["ridge", "lasso"] if is_binary else ["ridge"]
        for name in shrinking if request.penalty == "auto" and not request.alpha else self._penalties:
            rival = self._best(self._by_folds, [name])
            # A class label says little, so a sparse pattern often fits by luck, and gets no benefit of the doubt.
            is_open = is_binary or not best.rank
            if self._by_folds.prefers(rival, best) if is_open else self._is_clearly_better(rival, best):
                best = rival
        return best

    def _is_clearly_better(self, rival: Candidate, holder: Candidate) -> bool:
        return self.held_out.clearly_better(self._row_losses(rival), self._row_losses(holder))

    def _row_losses(self, candidate: Candidate) -> Array:
        if candidate not in self._losses:
            label = f"Rank {candidate.rank}, {candidate.penalty or 'no'} penalty"
            # Each fold keeps its earlier fits as starts, so they stay in this process. Their passes use the cores.
            found = Workers(1, self.request.verbose).map(partial(_fold_losses, candidate), self._folds, label)
            self._losses[candidate] = losses = self.held_out.by_row(found)
            df = np.mean([explorer.fit(candidate).df for explorer, _ in self._folds])
            self.note(candidate, float(df), self.whole.correlation, "cv", cv_loss=losses.mean())
        return self._losses[candidate]

    @property
    def _groups(self) -> Array:
        return self.problem.visits.subjects if self.request.groups is None else self.request.groups

    @cached_property
    def held_out(self) -> HeldOut:
        y, request = self.problem.y, self.request
        classes = y.astype(int) if self.problem.family.name == "binomial" else None
        return HeldOut.of(
            make_folds(request.cv, len(y), self._groups, classes, 1, request.random_state), self._groups, len(y)
        )

    @cached_property
    def _folds(self) -> list[tuple[Explorer, Problem]]:
        folds: list[Fold] = self.held_out.folds
        return [(self._explorer(self.problem.take(train)), self.problem.take(test)) for train, test in folds]

    def _explorer(self, problem: Problem) -> Explorer:
        name = self.request.correlation
        return Explorer(
            problem, "exchangeable" if name == "auto" else name, self.request.corrected, len(self.problem.y)
        )


def _fold_losses(candidate: Candidate, fold: tuple[Explorer, Problem]) -> Array:
    """The deviances of the held-out rows."""
    explorer, test = fold
    fixed, cp = explorer.fit(candidate).coefficients()
    image = cp.image()
    eta = test.covariates @ fixed + test.images.dot(image) - np.vdot(image, explorer.level.survey.mean)
    with np.errstate(all="ignore"):
        return np.nan_to_num(test.deviances(eta), nan=1e100, posinf=1e100)
