"""The columns of a table of visits as Scans takes them, for a fit and for prediction alike."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from widefit.core.types import Array
from widefit.tables.covariates import term_frame
from widefit.tables.layout import Layout
from widefit.tables.table import Table

FILL_IN = "Fill it in, or leave out such rows with --skip-incomplete."


def covariate_frame(table: Table, names: Sequence[str], layout: Layout, gaps: str = FILL_IN) -> pd.DataFrame:
    """These columns as numbers, or as categories with the levels in `layout`."""
    columns: dict[str, Any] = {}
    for name in names:
        terms, levels = term_frame(table, [name], layout, gaps=gaps).to_numpy(), layout.levels.get(name)
        codes = levels and (terms @ np.arange(1, len(levels))).astype(int)
        columns[name] = terms[:, 0] if levels is None else pd.Categorical.from_codes(codes, levels)
    return pd.DataFrame(columns, range(len(table)))


def numbers_in(table: Table, name: str | None) -> Array | None:
    """The column `name` as numbers (rows,), if there is one."""
    return table.numbers([name])[:, 0] if name else None


def response_of(table: Table, layout: Layout, model: Any) -> Array:
    """The responses (rows,), as classes or numbers."""
    return table.classes(layout.responses[0]) if is_classifier(model) else table.numbers(layout.responses)[:, 0]


def check_distinct_times(table: Table, subjects: Array, times: Array, is_timed: bool) -> None:
    """A timed estimator refuses a tie too, but only once the images are read, and it cannot name the lines."""
    lines: dict[tuple[Any, float], int] = {}
    for subject, time, line in zip(subjects, times, table.lines, strict=True):
        if (earlier := lines.setdefault((subject, time), line)) != line:
            tie = f"{table.path}, lines {earlier} and {line} are both subject {subject} at one time."
            if is_timed:
                raise ValueError(f"{tie} Correct one, or fit with --correlation exchangeable.")
            warnings.warn(f"{tie} If they are two people, as at two sites, give each their own id.", stacklevel=1)
            return
