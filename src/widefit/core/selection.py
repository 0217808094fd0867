"""The one selector: score candidates, average the best, and keep a record that the report prints.

A kind of candidate is a `Path`: a function that gives its fits to some data, the simplest first. Candidates are scored
by a criterion, or by their linear predictors on held-out rows. `first_best` picks one, and `Selection.average` blends
several.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from numbers import Real
from typing import Any, Protocol

import numpy as np
import pandas as pd

from widefit.core.data import Data
from widefit.core.folds import Fold, Folds
from widefit.core.parallel import Workers
from widefit.core.types import Array

type Settings = dict[str, Any]

# A member with less than this share of the largest weight is not worth fitting.
LEAST_WEIGHT = 0.02


class Predictor(Protocol):
    """A fit, such as an `Equation`."""

    def on(self, data: Data) -> Array:
        """The linear predictors (n, r)."""


type Path = Callable[[Data], Iterable[tuple[Settings, Predictor]]]


@dataclass(eq=False)
class Candidate:
    """One row of the record. `route` names its kind.

    `score` is a criterion, and `held_out` (held-out rows, r) are linear predictors whose mean deviance is `cv_loss`.
    `fit` gives the fit to all rows, and `weight` is its share of the model.
    """

    route: str
    settings: Settings = field(default_factory=dict)
    score: float = np.nan
    held_out: Array | None = None
    cv_loss: float = np.nan
    fit: Callable[[], Any] | None = None
    weight: float = 0.0


def first_best[Item](
    items: Iterable[Item], score: Callable[[Item], float], patience: float = np.inf, tie: float = 0.0
) -> Item:
    """The item of least score. A later one must win by more than `tie`, and `patience` failures in a row end it."""
    best, least, failures = None, np.inf, 0
    for item in items:
        found = score(item)
        if best is None or found < least - tie:
            best, least, failures = item, found if found == found else np.inf, 0
        elif (failures := failures + 1) >= patience:
            break
    assert best is not None
    return best


@dataclass
class Selection:
    """The `candidates` tried on the data of `folds`, and the `rule` that decided among them, in words."""

    folds: Folds
    workers: Workers = field(default_factory=Workers)
    candidates: list[Candidate] = field(default_factory=list)
    rule: str = ""

    def add(self, route: str, settings: Settings | None = None, **found: Any) -> Candidate:
        """Record a candidate, with any of its `score`, `held_out` predictors and `fit`."""
        candidate = Candidate(route, settings or {}, **found)
        if candidate.held_out is not None:
            candidate.cv_loss = float(self.loss(candidate.held_out))
        self.candidates.append(candidate)
        return candidate

    def cross_validate(self, route: str, path: Path) -> list[Candidate]:
        """Run a path in each fold, and record its candidates, as far as it goes in all of them."""
        data = self.folds.data
        found = self.workers.map(partial(_held_out, path, data), self.folds.pairs, "Cross-validation")
        return [
            self.add(route, own[0][0], held_out=np.vstack([eta for _, eta in own]), fit=partial(_nth, path, data, at))
            for at, own in enumerate(zip(*found, strict=False))
        ]

    def loss(self, held_out: Array) -> Array:
        """The weighted mean deviance (...) of linear predictors (..., held-out rows, r)."""
        return self._deviances(held_out) @ self._shares

    def clearly_better(self, challenger: Candidate, holder: Candidate, gain: float, errors: float = 1.0) -> bool:
        """Whether the held-out loss falls by the share `gain`, and by this many standard errors among the groups."""
        assert challenger.held_out is not None
        assert holder.held_out is not None
        falls = self._deviances(holder.held_out) - self._deviances(challenger.held_out)
        fall = falls @ self._shares
        error = np.linalg.norm(np.bincount(self.folds.data.groups[self.folds.rows], self._shares * (falls - fall)))
        return bool(fall > max(gain * holder.cv_loss, errors * error))

    def average(
        self, members: Sequence[Candidate], power: float | None = None
    ) -> tuple[Candidate, dict[Candidate, float]]:
        """Record the average of the members' linear predictors, and give it with the shares of those that count.

        A share is proportional to the held-out loss to minus the `power`: by default sqrt(n) / 4, for n groups. The
        likelihood would have n / 2, and pick one winner by scores that are too noisy for it. A `prior` among a
        member's settings multiplies its share.
        """
        rounding = np.finfo(float).eps * (self._responses.var(axis=0).sum() or 1)
        logs = np.log(np.maximum([member.cv_loss for member in members], rounding))
        weights = np.exp((power or np.sqrt(self.folds.data.n_groups) / 4) * (logs.min() - logs))
        weights *= [member.settings.get("prior", 1) for member in members]
        weights[weights < LEAST_WEIGHT * weights.max()] = 0
        shares = {member: float(own) for member, own in zip(members, weights / weights.sum(), strict=True) if own}
        held_out = np.tensordot(list(shares.values()), np.array([member.held_out for member in shares]), 1)
        return self.add("average", held_out=held_out), shares

    def decide(self, shares: dict[Candidate, float], rule: str) -> None:
        """Record each candidate's share of the model, and why."""
        self.rule = rule
        for candidate in self.candidates:
            candidate.weight = shares.get(candidate, 0.0)

    def table(self, columns: Sequence[str] = ()) -> pd.DataFrame:
        """An estimator's `selection_`. It has these `columns` of settings at least."""
        rows = self.candidates
        names = dict.fromkeys([*columns, *(name for row in rows for name in row.settings)])
        table: dict[str, Any] = {"route": [row.route for row in rows]}
        for name in names:
            column = [row.settings.get(name, np.nan) for row in rows]
            # pandas is slow to find the type of a list.
            table[name] = np.array(column) if all(isinstance(own, Real) for own in column) else column
        table |= {name: np.array([getattr(row, name) for row in rows]) for name in ("score", "cv_loss", "weight")}
        return pd.DataFrame(table | {"chosen": table["weight"] > 0}, copy=False)

    def _deviances(self, held_out: Array) -> Array:
        data = self.folds.data
        with np.errstate(all="ignore"):
            found = data.family.deviances(self._responses, held_out).sum(axis=-1)
        # A mean outside the family's range loses to any that is inside.
        return np.where(found < 1e100, found, 1e100)

    @cached_property
    def _responses(self) -> Array:
        return self.folds.data.Y[self.folds.rows]

    @cached_property
    def _shares(self) -> Array:
        weights = self.folds.data.weights[self.folds.rows]
        return weights / weights.sum()


def _held_out(path: Path, data: Data, fold: Fold) -> list[tuple[Settings, Array]]:
    test = data.take(fold[1])
    return [(settings, fit.on(test)) for settings, fit in path(data.take(fold[0]))]


def _nth(path: Path, data: Data, at: int) -> Predictor:
    """The path's fit at this place, or its last."""
    fits: Iterator[tuple[Settings, Predictor]] = islice(path(data), at + 1)
    return list(fits)[-1][1]
