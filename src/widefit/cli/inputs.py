"""From a table and its layout to what an estimator takes. `fit` and `predict` share these."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import widefit
from widefit.cli.layout import Layout
from widefit.io.tables import Table


def numeric_frame(table: Table, names: Sequence[str], remedy: str = "Correct it.") -> pd.DataFrame:
    """These columns as numbers, under their names."""
    return pd.DataFrame(table.numbers(names, remedy), columns=names)


def read_scans(table: Table, layout: Layout, mask: Any) -> "widefit.Scans":
    """The visits of a table. With no subject column, each row is a subject of its own."""
    if layout.image is None:
        raise ValueError("This model does not know the column of image paths. Name it with --image.")
    return widefit.Scans(
        table.paths(layout.image),
        table.labels(layout.subject) if layout.subject else np.arange(len(table)),
        times=table.numbers([layout.time], "Give each visit's time as a number.")[:, 0] if layout.time else None,
        covariates=numeric_frame(table, layout.covariates, "Code it as a number.") if layout.covariates else None,
        mask=mask,
    )
