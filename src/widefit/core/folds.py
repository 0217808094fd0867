"""Folds for cross-validation: shuffled, stratified for classes, and with every group kept whole."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from widefit.core.checks import check_length, check_number
from widefit.core.types import Array

# The row numbers to train on, and those to test on.
Fold: TypeAlias = tuple[Array, Array]
# A rival must lower the held-out loss by this share, and by this many standard errors, to be clearly better.
CLEAR_GAIN = 0.05
CLEAR_ERRORS = 1.0


def group_codes(groups: Any, rows: int) -> Array:
    """Each row's group, numbered from 0 in the sorted order of the labels. Without groups, each row is its own."""
    if groups is None:
        return np.arange(rows)
    check_length("groups", len(groups), rows)
    codes = pd.factorize(pd.Series(np.ravel(groups)), sort=True)[0]
    if (codes < 0).any():
        raise ValueError(f"groups is missing in row {np.argmax(codes < 0)}, counting from 0. Give every row a group.")
    return codes


def make_folds(
    cv: Any, rows: int, groups: Any = None, classes: Array | None = None, repeats: int = 1, random_state: Any = 0
) -> list[Fold]:
    """`repeats` rounds of `cv` folds, one round after another. `classes` (rows,) holds whole numbers from 0.

    `cv` may also be a scikit-learn splitter or a list of (train, test) pairs, which are used once, as they are.
    """
    codes = group_codes(groups, rows)
    if hasattr(cv, "get_n_splits") or isinstance(cv, list | tuple):
        y = np.zeros(rows) if classes is None else classes
        pairs = cv.split(np.zeros((rows, 1)), y, groups) if hasattr(cv, "get_n_splits") else cv
        return [(np.arange(rows)[train], np.arange(rows)[test]) for train, test in pairs]
    units = int(codes.max()) + 1
    if isinstance(cv, Integral) and int(cv) > units:
        kind = "sample" if groups is None else "group"
        raise ValueError(
            f"cv={cv} folds need at least {cv} {kind}s, but the data have {units} {kind}{'s' * (units > 1)}. "
            + (f"Use at most cv={units}." if units > 1 else f"Give more {kind}s.")
        )
    check_number("cv", cv, 2, whole=True)
    strata = np.zeros(units) if classes is None else np.bincount(codes, classes) / np.bincount(codes)
    rng = np.random.default_rng(random_state)
    folds = []
    for _ in range(repeats):
        fold_of = np.empty(units, int)
        fold_of[np.lexsort((rng.permutation(units), strata))] = np.arange(units) % cv
        folds += [(np.flatnonzero(fold_of[codes] != k), np.flatnonzero(fold_of[codes] == k)) for k in range(cv)]
    return folds


@dataclass(frozen=True)
class HeldOut:
    """The `folds`, the number of `times` (rows,) that each row is held out, and the `groups` of those that ever are."""

    folds: list[Fold]
    times: Array
    groups: Array

    @classmethod
    def of(cls, folds: list[Fold], groups: Any, rows: int) -> "HeldOut":
        """`groups` are labels, or None."""
        times = np.bincount(np.concatenate([test for _, test in folds]), minlength=rows)
        return cls(folds, times, group_codes(groups, rows)[times > 0])

    def by_row(self, losses: list[Array]) -> Array:
        """From each fold's losses (..., test rows), the mean over the rounds for each row that is ever held out."""
        total = np.zeros((*losses[0].shape[:-1], len(self.times)))
        for (_, test), own in zip(self.folds, losses, strict=True):
            total[..., test] += own
        return total[..., self.times > 0] / self.times[self.times > 0]

    def clearly_better(self, rival: Array, simpler: Array, errors: float = CLEAR_ERRORS) -> bool:
        """Compare two results of `by_row`. The standard error of their difference is that among groups."""
        gain = simpler - rival
        error = np.linalg.norm(np.bincount(self.groups, gain - gain.mean())) / len(gain)
        return bool(gain.mean() > max(CLEAR_GAIN * simpler.mean(), errors * error))
