"""Tables as the envelope estimators receive them, checked and turned into arrays."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from widefit.core.checks import check_choice, check_finite, check_length, listing
from widefit.core.types import Array
from widefit.envelope.moments import varies


def column_names(X: Any) -> Array | None:
    """The names of a DataFrame's columns, if they are all text."""
    if not (isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)):
        return None
    if X.columns.has_duplicates:
        raise ValueError(f"X has several columns named {listing(X.columns[X.columns.duplicated()])}. Rename them.")
    return X.columns.to_numpy(dtype=object)


def read_predictors(X: Any) -> Array:
    """X as finite numbers (n, p)."""
    values = _numbers("X", X)
    if values.ndim != 2 or not values.size:
        raise ValueError(
            f"X has shape {values.shape}. Give a table with a row for each sample and a column for each predictor. "
            "Reshape your data with X.reshape(1, -1) if it is one sample, or X.reshape(-1, 1) if it is one predictor."
        )
    check_finite("X", values)
    return values


def read_new_predictors(X: Any, names: Array | None, width: int) -> Array:
    """The `width` columns on which a model was fitted: by name where both tables have names, else by position."""
    if names is not None and isinstance(X, pd.DataFrame) and any(isinstance(name, str) for name in X.columns):
        if missing := [name for name in names if name not in X.columns]:
            raise ValueError(f"X lacks the columns {listing(missing)}, on which the model was fitted. Add them.")
        X = X[list(names)]
    values = read_predictors(X)
    if values.shape[1] != width:
        raise ValueError(f"X has {values.shape[1]} columns, but the model was fitted on {width}. Give the same ones.")
    return values


def scaled(X: Array, scale: Any) -> tuple[Array, Array]:
    """The columns to fit on, and what each was divided by (p,): its standard deviation if `scale`, and else 1."""
    check_choice("scale", scale, [False, True])
    if not scale:
        return X, np.ones(X.shape[1])
    x_scale = np.where(varies(X), X.std(axis=0), 1.0)
    return X / x_scale, x_scale


def read_responses(y: Any, rows: int) -> Array:
    """y as finite numbers, (n,) or (n, r)."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None. Give a response for each row.")
    values = _numbers("y", y)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"y has shape {values.shape}. Give a vector, or a table with a column for each response.")
    check_length("y", len(values), rows)
    check_finite("y", values)
    return values


def read_support(support: Any, names: Array | None, width: int) -> Array:
    """A mask (p,) from a mask, column numbers or column names."""
    given = np.asarray(support)
    if given.dtype == bool and given.shape == (width,) and given.any():
        return given
    if given.dtype != bool and given.ndim == 1 and given.size:
        known = np.arange(width) if given.dtype.kind in "iu" or names is None else names
        if unknown := set(given.tolist()) - set(known.tolist()):
            raise ValueError(
                f"support holds {listing(sorted(unknown, key=str))}, which X does not have. "
                f"Use column numbers from 0 to {width - 1}, or the names of a DataFrame's columns."
            )
        return np.isin(known, given)
    raise ValueError(
        f"support=[{listing(given.ravel())}] is not possible. "
        f"Mark at least one predictor, by a list of column numbers or names, or by {width} booleans."
    )


def _numbers(name: str, table: Any) -> Array:
    if sparse.issparse(table):
        raise TypeError(f"{name} is a sparse matrix, which centring would fill. Give {name}.toarray().")
    try:
        values = table.to_numpy(na_value=np.nan) if _has_gaps(table) else np.asarray(table)
        if values.dtype.kind in "cmM":
            raise ValueError(f"its type is {values.dtype}")
        return values.astype(float, copy=False)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} must hold only real numbers ({error}). Remove or encode the others.") from error


def _has_gaps(table: Any) -> bool:
    return isinstance(table, pd.DataFrame | pd.Series) and bool(table.isna().to_numpy().any())
