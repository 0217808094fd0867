"""Samples that were measured on two instruments."""

import numpy as np
import pandas as pd

from widefit.core.frames import match_columns
from widefit.core.types import Array
from widefit.spectra.axis import axis_of, interpolate
from widefit.tables.table import Table


def paired(standards: Table, calibration: Table, id: str, X: pd.DataFrame, measured: list[str]) -> tuple[Array, Array]:
    """Each standard's row (m, p) of the calibration's X, on the first instrument and on the second.

    Only the `measured` columns depend on the instrument. The others are alike in both.
    If the `calibration` has a standard's id, that is its first measurement, and replicates are averaged. Otherwise
    `standards` has two rows with that id, in the instruments' order.
    """
    key = standards.find(id)
    ids, known = pd.Series(standards.labels(key)), calibration.labels(id)
    values, is_known = pd.DataFrame(_on_columns(standards, measured), columns=measured), ids.isin(known)
    is_pair = ids.groupby(ids).transform("size") == 2
    problem = f"is no id of {calibration.path}, and has not two rows here. Give one row from each instrument."
    standards.refuse(key, (~is_known & ~is_pair).to_numpy(), problem)
    is_pair &= is_pair.all() | ~is_known
    is_first = is_pair & ~ids.duplicated()
    second = values[~is_first].groupby(ids).mean()
    own = X[measured].groupby(known).mean()
    first = values[is_first].set_axis(ids[is_first]).combine_first(own).loc[second.index]
    A, B = (own.reindex(columns=X.columns, fill_value=0).to_numpy() for own in (first, second))
    return A, B


def _on_columns(table: Table, names: list[str]) -> Array:
    """The table's values of these columns, interpolated if its axis is another."""
    offered = list(table.columns)
    places = np.array(match_columns(names, offered))
    if (places >= 0).all():
        return table.numbers([offered[at] for at in places])
    axis, own = axis_of(names)[0], axis_of(offered, table.floats(offered))[0]
    values = np.full((len(table), len(names)), np.nan)
    if axis is not None and own is not None:
        spectrum = [name for name, position in zip(offered, own, strict=True) if np.isfinite(position)]
        values = interpolate(table.numbers(spectrum), own[np.isfinite(own)], axis)
    values[:, places >= 0] = table.numbers([offered[at] for at in places[places >= 0]])
    table.require(name for name, column in zip(names, values.T, strict=True) if np.isnan(column).any())
    return values
