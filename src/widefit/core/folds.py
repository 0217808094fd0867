"""Folds for cross-validation: shuffled, stratified, and with every group kept whole.

Groups are put in order by their data before they are shuffled, so neither their labels nor the order of the rows
matters. scikit-learn's StratifiedGroupKFold depends on both, and takes longer than a small fit.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.checks import check_length, check_number
from widefit.core.data import Data
from widefit.core.parallel import quiet
from widefit.core.types import Array

# The row numbers to train on, and those to test on.
type Fold = tuple[Array, Array]
DEFAULT_FOLDS = 5
DIGITS = re.compile(r"(\d+)")


def group_codes(groups: Any, rows: int) -> Array:
    """Each row's group, numbered from 0 in the order of the labels, with "9" before "10". None makes each row one."""
    if groups is None:
        return np.arange(rows)
    check_length("groups", len(groups), rows)
    codes, labels = pd.factorize(np.ravel(groups), sort=True)
    if (codes < 0).any():
        raise ValueError(f"groups is missing in row {np.argmax(codes < 0)}, counting from 0. Give every row a group.")
    if pd.api.types.is_numeric_dtype(labels):
        return codes
    keys = [[(0, int(part), "") if part.isdecimal() else (1, 0, part) for part in DIGITS.split(str(x))] for x in labels]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))[codes]


def make_folds(
    cv: Any,
    rows: int,
    groups: Any = None,
    strata: Array | None = None,
    repeats: int = 1,
    random_state: Any = 0,
    key: Array | None = None,
    shuffle: bool = True,
) -> list[Fold]:
    """`repeats` rounds of `cv` folds, one round after another, each with an even share of the `strata` (rows,).

    `key` (rows,) holds numbers from the data that put the groups in order. Ties go by the labels. Without `shuffle`,
    the groups are dealt out in that order ("venetian blinds"), which no seed changes. `cv` may also be a
    scikit-learn splitter or any iterable of (train, test) pairs, which are used once, as they are.
    """
    if hasattr(cv, "get_n_splits"):
        with quiet(UserWarning, "The groups parameter is ignored"):
            cv = list(cv.split(np.zeros((rows, 1)), np.zeros(rows) if strata is None else strata, groups))
    if isinstance(cv, Iterable) and not isinstance(cv, str):
        return _given_folds(cv, rows)
    check_number("cv", cv, 2, whole=True)
    codes = group_codes(groups, rows)
    sizes = np.bincount(codes)
    if cv > (units := len(sizes)):
        kind = "sample" if units == rows else "group"
        raise ValueError(
            f"cv={cv} folds need at least {cv} {kind}s, but the data have {units} {kind}{'s' * (units > 1)}. "
            + (f"Use at most cv={units}." if units > 1 else f"Give more {kind}s.")
        )
    levels, keys = (np.zeros(units) if own is None else _group_means(own, codes, sizes) for own in (strata, key))
    places = np.argsort(np.argsort(keys, kind="stable"))
    rng, folds = np.random.default_rng(random_state), []
    is_measured = _are_measured(levels, units)
    for repeat in range(repeats):
        dealt, ties = np.tile(np.arange(cv), (-(-units // cv), 1)), places
        if shuffle or repeat:
            # Ties among the strata are put in a random order. Without many, each run of neighbours is shuffled.
            dealt, ties = rng.permuted(dealt, axis=1) if is_measured else dealt, rng.permutation(units)[places]
        fold_of = np.empty(units, int)
        fold_of[np.lexsort((ties, levels))] = dealt.ravel()[:units]
        folds += [(np.flatnonzero(fold_of[codes] != k), np.flatnonzero(fold_of[codes] == k)) for k in range(cv)]
    return folds


@dataclass(frozen=True)
class Folds:
    """The folds of a fit's `data`, made only when they are first needed.

    A number for `cv` gives as many rounds as it takes to hold out `fewest` rows, and no more folds than hold out
    `most`. The default number is lowered to that of the groups.
    """

    data: Data
    cv: Any = DEFAULT_FOLDS
    random_state: Any = 0
    fewest: int = 0
    most: float = np.inf
    shuffle: bool = True

    @property
    def are_given(self) -> bool:
        """Whether the user made them, so that no short cut may stand in for them."""
        return not isinstance(self.cv, Integral)

    @cached_property
    def pairs(self) -> list[Fold]:
        """The rows to train on and to test on."""
        data, cv, n = self.data, self.cv, len(self.data)
        if self.are_given:
            return make_folds(cv, n, data.groups if data.n_groups < n else None, data.classes)
        cv = min(cv, max(data.n_groups, 2)) if cv == DEFAULT_FOLDS else cv
        strata = data.Y[:, 0] if data.classes is None else data.classes
        key = data.X.sum(axis=1) if isinstance(data.X, np.ndarray) and data.X.ndim == 2 else None
        rounds = max(1, -(-self.fewest // n))
        # Counts and grades are always shuffled among their many ties.
        shuffle = self.shuffle or (data.classes is None and not _are_measured(strata, data.n_groups))
        pairs = make_folds(cv, n, data.groups, strata, rounds, self.random_state, key, shuffle)
        return pairs[: 1 + np.searchsorted(np.cumsum([len(test) for _, test in pairs]), self.most)]

    @cached_property
    def fewest_groups(self) -> int:
        """The number of groups in the smallest training set."""
        return min(int(np.count_nonzero(np.bincount(self.data.groups[train]))) for train, _ in self.pairs)

    @cached_property
    def rows(self) -> Array:
        """The rows that are held out, fold after fold."""
        return np.concatenate([test for _, test in self.pairs])


def _given_folds(pairs: Iterable[Any], rows: int) -> list[Fold]:
    try:
        folds = [(np.arange(rows)[np.asarray(train)], np.arange(rows)[np.asarray(test)]) for train, test in pairs]
    except (IndexError, TypeError) as error:
        raise ValueError(f"cv does not give pairs of row numbers below {rows} ({error}). Give a number.") from error
    if not folds:
        raise ValueError("cv gives no folds. A generator serves only once: give a list, a splitter or a number.")
    return folds


def _are_measured(strata: Array, groups: int) -> bool:
    """Whether most groups have a value of their own, unlike counts, grades and classes."""
    return 2 * len(np.unique(strata)) > groups


def _group_means(values: Array, codes: Array, sizes: Array) -> Array:
    """In single precision, so that the order in which a group's rows are summed breaks no tie."""
    means = np.bincount(codes, values - values.min()) / sizes
    return (means / (means.max() or 1)).astype(np.float32)
