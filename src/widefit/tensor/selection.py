"""Choose the rank, the penalty, alpha and the working correlation.

By default the corrected BIC chooses. Where the images explain most of the response, that settles it. Elsewhere the
model is never true and shrinkage matters most, so folds of subjects compare that choice with ridge fits and with B = 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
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
# The places on the ladder of alpha that a search may reach.
PLACES = {"ridge": range(-12, 9)}
SPARSE_PLACES = range(-5, 9)
# A fit that leaves less than this share of the deviance, with at most this share of the rows as parameters, is strong.
STRONG_DEVIANCE, STRONG_DF = 0.15, 0.5
# A higher rank must lower the held-out loss by this share.
RANK_GAIN = 0.01
# The level of the test that any effect exists, which a weak fit must pass.
LEVEL = 0.05
# A fit with fewer effective parameters in its image than this has been penalised to zero.
NO_IMAGE = 1e-4

Judge = Callable[[Candidate], float]


@dataclass(frozen=True)
class Request:
    """The estimator's arguments, with None for an automatic rank or alpha. Folds keep `groups` (rows,) whole."""

    rank: int | None = None
    penalty: str | None = "auto"
    alpha: float | None = None
    correlation: str = "exchangeable"
    corrected: bool = True
    criterion: str = "auto"
    cv: Any = 5
    groups: Any = None
    random_state: Any = 0
    workers: Workers = field(default_factory=Workers)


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
    winner = search.winner()
    name, fit = search.finished(winner)
    if fit.penalty and fit.df < problem.fixed_rank + NO_IMAGE:
        fit = search.whole.finished(Candidate(), name)
    converged = bool(fit.converged and (fit.df < len(problem.y) or not fit.point.cp.rank))
    search.note(winner, fit, name, "final")
    table = pd.DataFrame(search.rows).reindex(columns=[*search.rows[-1], "score", "cv_loss"])
    table["chosen"] = table["stage"] == "final"
    found = fit.correlation, name, fit.scale, fit.df, winner.penalty, winner.alpha, fit.n_iter, converged
    return Choice(*fit.coefficients(), search.whole.level.survey, *found, table)


@dataclass
class Search:
    """The candidates for one problem, judged by a criterion or by folds. `rows` records each one tried."""

    problem: Problem
    request: Request
    rows: list[dict[str, Any]] = field(default_factory=list)
    _scores: dict[Candidate, float] = field(default_factory=dict)
    _losses: dict[Candidate, Array] = field(default_factory=dict)

    def winner(self) -> Candidate:
        """The candidate that the arguments name, or else the best."""
        request, penalties = self.request, self._penalties
        if request.rank == 0 or np.ptp(self.problem.y) == 0 or not self.whole.level.survey.variance:
            return Candidate()
        if request.rank and len(penalties) == 1 and (penalties == [None] or request.alpha):
            return Candidate(request.rank, penalties[0], request.alpha or 0.0)
        if request.criterion == "cv":
            return self._best(self._held_out_loss, penalties, RANK_GAIN)
        if request.criterion != "auto" or penalties == [None]:
            return self._best(self._score, penalties)
        sparse = [name for name in penalties if name != "ridge"]
        best = self._best(self._score, sparse or penalties)
        if self._is_strong(best) or not self._can_validate:
            return best
        return self._validated(best)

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
            self.note(winner, fit, name, "correlation", score=scores[name])
        name = min(names, key=lambda name: (not fits[name].converged, round(scores[name], 1)))
        return name, fits[name]

    def note(self, candidate: Candidate, fit: Fit, correlation: str, stage: str, **scores: float) -> None:
        """Add a row to the table."""
        named = {
            "stage": stage,
            "rank": candidate.rank,
            "penalty": candidate.penalty or "none",
            "alpha": candidate.alpha,
        }
        self.rows.append(named | {"correlation": correlation, "df": fit.df} | scores)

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

    def _best(self, judge: Judge, penalties: Sequence[str | None], gain: float = 0.0) -> Candidate:
        """Raise the rank while that helps, at the first alpha. Then tune alpha, and try the next rank there."""
        request, shape, rows = self.request, self.problem.images.shape, len(self.problem.y)
        ranks = [request.rank] if request.rank else range(1, min(largest_rank(shape), LARGEST_RANK) + 1)
        if penalties == [None] and not request.rank:
            ranks = [rank for rank in ranks if free_parameters(shape, rank) + self.problem.fixed_rank < rows - 1]
        best: Candidate | None = None
        places = dict.fromkeys(penalties, 0)
        for rank in ranks:
            rivals = [self._at(rank, name, place) for name, place in places.items()]
            if "ridge" in places and not request.alpha:
                places["ridge"] = self._walk(judge, rank, "ridge", places["ridge"])
                rivals.append(self._at(rank, "ridge", places["ridge"]))
            if best and min(map(judge, rivals)) >= judge(best) * (1 - gain):
                break
            best = min(rivals, key=judge)
        if best and best.penalty not in (None, "ridge") and not request.alpha:
            best = self._at(best.rank, best.penalty, self._walk(judge, best.rank, str(best.penalty), 0))
        may_vanish = not request.rank or request.penalty == "auto"
        return Candidate() if best is None or (may_vanish and judge(Candidate()) <= judge(best)) else best

    def _at(self, rank: int, penalty: str | None, place: int) -> Candidate:
        if penalty is None:
            return Candidate(rank)
        return Candidate(rank, penalty, self.request.alpha or alpha_at(penalty, place, len(self.problem.y)))

    def _walk(self, judge: Judge, rank: int, penalty: str, place: int) -> int:
        """The place of the nearest minimum along the ladder of alpha. Ties go to the larger penalty."""
        allowed = PLACES.get(penalty, SPARSE_PLACES)
        for direction in (1, -1):
            start = place
            while place + direction in allowed:
                here, there = (judge(self._at(rank, penalty, at)) for at in (place, place + direction))
                if not there < here - 1e-4 * abs(here) * (judge == self._held_out_loss) - 0.1 * (judge == self._score):
                    break
                place += direction
            if place != start:
                break
        return place

    def _score(self, candidate: Candidate) -> float:
        if candidate not in self._scores:
            name, fit = "bic" if self.request.criterion == "auto" else self.request.criterion, self.whole.fit(candidate)
            self._scores[candidate] = criteria.score(name, self.problem, fit)
            self.note(candidate, fit, self.whole.correlation, name, score=self._scores[candidate])
        return self._scores[candidate]

    def _is_strong(self, candidate: Candidate) -> bool:
        """Whether the images explain so much that the criterion can be trusted. Classes can separate by luck."""
        fit, rows = self.whole.fit(candidate), len(self.problem.y)
        left, whole = (self.problem.deviances(own.point.eta).sum() for own in (fit, self.whole.fit(Candidate())))
        is_small = left * rows / max(rows - fit.df, 1) < STRONG_DEVIANCE * whole and fit.df < STRONG_DF * rows
        return bool(is_small and self.problem.family.name != "binomial")

    def _validated(self, by_score: Candidate) -> Candidate:
        """The criterion's choice, unless folds clearly prefer another. Without either's evidence, B = 0."""
        request = self.request
        may_vanish = not request.rank or request.penalty == "auto"
        if (
            may_vanish
            and not by_score.rank
            and criteria.chance_of_no_effect(self.whole.level, request.random_state) > LEVEL
        ):
            return by_score
        rival = self._best(self._held_out_loss, ["ridge"] if "ridge" in self._penalties else self._penalties, RANK_GAIN)
        if not by_score.rank or self._held_out.clearly_better(self._row_losses(rival), self._row_losses(by_score)):
            return rival
        return by_score

    def _held_out_loss(self, candidate: Candidate) -> float:
        return float(self._row_losses(candidate).mean())

    def _row_losses(self, candidate: Candidate) -> Array:
        if candidate not in self._losses:
            label = f"Rank {candidate.rank}, {candidate.penalty or 'no'} penalty"
            found = self.request.workers.map(partial(_fold_losses, candidate), self._folds, label)
            self._losses[candidate] = losses = self._held_out.by_row(found)
            df = np.mean([explorer.fit(candidate).df for explorer, _ in self._folds])
            self.note(candidate, self._folds[0][0].fit(candidate), self.whole.correlation, "cv", cv_loss=losses.mean())
            self.rows[-1]["df"] = df
        return self._losses[candidate]

    @property
    def _can_validate(self) -> bool:
        """The default number of folds is no reason to refuse a study of very few subjects."""
        return self.request.cv != 5 or len(np.unique(self._groups)) >= 5

    @property
    def _groups(self) -> Array:
        return self.problem.visits.subjects if self.request.groups is None else self.request.groups

    @cached_property
    def _held_out(self) -> HeldOut:
        y, request = self.problem.y, self.request
        classes = y.astype(int) if self.problem.family.name == "binomial" else None
        return HeldOut.of(
            make_folds(request.cv, len(y), self._groups, classes, 1, request.random_state), self._groups, len(y)
        )

    @cached_property
    def _folds(self) -> list[tuple[Explorer, Problem]]:
        folds: list[Fold] = self._held_out.folds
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
