"""Ordered classes by cumulative links: link(P(y > k)) = eta - thresholds[k], with the first threshold fixed at 0.

A visit becomes a binary row, "is y above class k?", for each threshold. Those rows share the visit's image, and the
thresholds are the effects of unpenalised indicators. The binary GEE of these rows is that of statsmodels' OrdinalGEE.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.checks import listing
from widefit.core.data import Data
from widefit.core.types import Array

# Each class adds a row for every visit. A response with more values than this is a measurement.
MOST_CLASSES = 50


def ordered_classes(y: Any) -> Array:
    """The classes that occur in y, the lowest first: in the order of an ordered categorical, or else sorted."""
    column = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y
    labels = pd.Categorical(column if np.ndim(column) == 1 else np.ravel(column)).remove_unused_categories()
    classes = np.array(labels.categories.tolist())
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"y holds {len(classes)} different values, and ordered classes may number {MOST_CLASSES}. "
            "Merge some, or model y as a measurement."
        )
    if classes.tolist() != labels.categories.tolist():
        raise ValueError(f"y mixes text and numbers: {listing(labels.categories)}. Use one kind of label.")
    return classes if labels.ordered else np.sort(classes)


def binary_rows(data: Data, thresholds: int, place: int) -> Data:
    """Each row once for each threshold, where Y numbers the classes from 0.

    The thresholds after the first become covariates, from column `place` on.
    """
    rows, passed = np.divmod(np.arange(len(data) * thresholds), thresholds)
    data, indicators = data.take(rows), -np.eye(thresholds)[passed, 1:]
    covariates = np.hstack([data.covariates[:, :place], indicators, data.covariates[:, place:]])
    return replace(data, Y=np.asarray(passed[:, None] < data.Y, float), covariates=covariates)


def rows_of_visits(visits: Array, thresholds: int) -> Array:
    """The numbers of the binary rows of these visits."""
    return (visits[:, None] * thresholds + np.arange(thresholds)).ravel()


def class_probabilities(above: Array) -> Array:
    """The probabilities (rows, K) of the classes, from those (rows, K - 1) of lying above each threshold."""
    # The thresholds round a very rare class nearly coincide, and an inexact solution must not let them cross.
    falling = np.minimum.accumulate(above, axis=1)
    return np.column_stack([np.ones(len(above)), falling]) - np.column_stack([falling, np.zeros(len(above))])


def threshold_names(classes: Sequence[Any] | Array) -> list[str]:
    """The names of the thresholds after the first, such as "threshold MCI|AD"."""
    return [f"threshold {low}|{high}" for low, high in pairwise(classes[1:])]
