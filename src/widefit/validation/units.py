"""Which rows belong together, and outer folds that keep them so."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.folds import DEFAULT_FOLDS, Fold, group_codes, make_folds
from widefit.core.replicates import find_replicates
from widefit.core.types import Array
from widefit.images.scans import Scans


def units_of(X: Any, Y: Array, groups: Any) -> tuple[Array, Array | None]:
    """Each row's sample or subject (n,), and its site, if Scans has several or `groups` gathers its subjects."""
    if not isinstance(X, Scans):
        return group_codes(find_replicates(numbers_of(X), Y) if groups is None else groups, len(X)), None
    subjects = group_codes(X.subjects, len(X))
    if groups is None:
        sites = None if X.sites is None else group_codes(X.sites, len(X))
        return subjects, sites if sites is not None and sites.any() else None
    sites = group_codes(groups, len(X))
    if (split := pd.Series(sites).groupby(subjects).transform("nunique").to_numpy() > 1).any():
        raise ValueError(f"Subject {X.subjects[split][0]} lies in several groups. Give each subject one group or site.")
    return (subjects, sites) if sites.max() < subjects.max() else units_of(X, Y, None)


def outer_folds(cv: Any, units: Array, sites: Array | None, strata: Array | None, random_state: Any) -> list[Fold]:
    """Folds of whole `sites` or else `units`. Where a unit would lie on both sides, its training rows are removed."""
    if sites is not None and isinstance(cv, Integral) and cv == DEFAULT_FOLDS:
        cv = min(DEFAULT_FOLDS, int(sites.max()) + 1)
    folds = make_folds(cv, len(units), units if sites is None else sites, strata, 1, random_state)
    folds = [(train[~np.isin(units[train], units[test])], test) for train, test in folds if len(test)]
    if not folds or min(len(train) for train, _ in folds) < 2:
        raise ValueError(
            "cv leaves a fold with fewer than two training rows, once the replicates of its test rows are set aside. "
            "Give a number of folds, or a splitter that keeps groups whole, or more samples."
        )
    return folds


def numbers_of(X: Any) -> Array:
    """The numeric columns, with 0 in missing cells. What is wrong with a table is for the model to say."""
    if isinstance(X, pd.DataFrame):
        X = X.select_dtypes(["number", "bool"]).to_numpy(float, na_value=np.nan)
    if X.ndim != 2 or X.dtype.kind not in "biuf" or not X.size:
        return np.arange(len(X))[:, None]
    return X if np.isfinite(X.sum()) else np.nan_to_num(X, posinf=0, neginf=0)
