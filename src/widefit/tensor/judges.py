"""Ways to score a candidate: by an information criterion, or by folds of subjects. Each score is found once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.folds import HeldOut
from widefit.core.parallel import Workers
from widefit.core.types import Array
from widefit.tensor.explorer import Candidate, Explorer
from widefit.tensor.solver.iteration import Fit
from widefit.tensor.solver.problem import Problem

# Criteria, and logarithms of held-out losses, that differ by less than this are tied.
SCORE_TIE, LOSS_TIE = 0.5, 0.005


@dataclass(frozen=True)
class Record:
    """A row for each candidate that was scored."""

    rows: list[dict[str, Any]] = field(default_factory=list)

    def note(self, stage: str, candidate: Candidate, correlation: str, df: float, **scores: float) -> None:
        """Add a row."""
        named = {"stage": stage, "rank": candidate.rank, "penalty": candidate.penalty or "none"}
        self.rows.append(named | {"alpha": candidate.alpha, "correlation": correlation, "df": df} | scores)

    def table(self) -> pd.DataFrame:
        """The estimator's `selection_`."""
        columns = ["stage", "rank", "penalty", "alpha", "correlation", "df", "score", "cv_loss"]
        table = {name: [row.get(name, np.nan) for row in self.rows] for name in columns}
        return pd.DataFrame(table | {"chosen": [stage == "final" for stage in table["stage"]]})


@dataclass(frozen=True)
class Judge:
    """A `score` for each candidate, of which lower is better, and the difference that counts as a `tie`."""

    score: Callable[[Candidate], float]
    tie: float

    @classmethod
    def by_criterion(cls, name: str, criterion: Callable[[Fit], float], fits: Explorer, record: Record) -> "Judge":
        """The criterion of the fit to all rows."""

        def score(candidate: Candidate) -> float:
            fit = fits.fit(candidate)
            record.note(name, candidate, fits.correlation, fit.df, score=(found := criterion(fit)))
            return found

        return cls(cache(score), SCORE_TIE)

    def prefers(self, rival: Candidate, holder: Candidate) -> bool:
        """Ties go to the holder."""
        return self.score(rival) < self.score(holder) - self.tie


@dataclass(frozen=True)
class Folds:
    """The fits of `whole`, repeated from their own starts on the training rows of each fold."""

    whole: Explorer
    held_out: HeldOut
    record: Record
    verbose: bool
    _losses: dict[Candidate, Array] = field(default_factory=dict)

    @property
    def judge(self) -> Judge:
        """The logarithm of the mean held-out deviance."""
        return Judge(lambda candidate: math.log(max(self._row_losses(candidate).mean(), 1e-300)), LOSS_TIE)

    def clearly_prefer(self, rival: Candidate, holder: Candidate) -> bool:
        """Whether the rival wins by more than chance among subjects would give."""
        return self.held_out.clearly_better(self._row_losses(rival), self._row_losses(holder))

    def _row_losses(self, candidate: Candidate) -> Array:
        if candidate not in self._losses:
            label = f"Rank {candidate.rank}, {candidate.penalty or 'no'} penalty"
            # Each fold keeps its earlier fits as starts, so they stay in this process. Their passes use the cores.
            found = Workers(1, self.verbose).map(partial(_deviances, candidate), self._folds, label)
            self._losses[candidate] = losses = self.held_out.by_row(found)
            df = float(np.mean([fits.fit(candidate).df for fits, _ in self._folds]))
            self.record.note("cv", candidate, self.whole.correlation, df, cv_loss=losses.mean())
        return self._losses[candidate]

    @cached_property
    def _folds(self) -> list[tuple[Explorer, Problem]]:
        take = self.whole.problem.take
        return [(replace(self.whole, problem=take(train)), take(test)) for train, test in self.held_out.folds]


def _deviances(candidate: Candidate, fold: tuple[Explorer, Problem]) -> Array:
    fits, test = fold
    fixed, cp = fits.fit(candidate).coefficients()
    image = cp.image()
    eta = test.covariates @ fixed + test.images.dot(image) - np.vdot(image, fits.level.survey.mean)
    with np.errstate(all="ignore"):
        return np.nan_to_num(test.deviances(eta), nan=1e100, posinf=1e100)
