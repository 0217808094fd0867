"""Tables as the envelope estimators receive them, checked and turned into arrays."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import scipy

from widefit.core.checks import check_finite, check_length, listing
from widefit.core.frames import as_frame, as_text, coded, is_numbering, match_columns
from widefit.core.types import Array
from widefit.envelope import tall
from widefit.spectra.axis import axis_of, interpolate


def read_predictors(X: Any, levels: Mapping[str, list[str]]) -> Array:
    """X as numbers (n, p), with indicators in place of the columns that have `levels`."""
    tall.check_gathering(X)
    frame = as_frame(X)
    values = _numbers("X", X) if frame is None else coded(frame, levels).to_numpy()
    if values.ndim != 2 or not len(values):
        raise ValueError(
            f"X has shape {values.shape}. Give a table with a row for each sample and a column for each predictor. "
            "Reshape your data with X.reshape(1, -1) if it is one sample, or X.reshape(-1, 1) if it is one predictor."
        )
    if not values.size:
        raise ValueError(f"X has 0 feature(s) (shape={values.shape}) while a minimum of 1 is required. Add columns.")
    return values


def fitted_columns(X: Any, names: Array | None, axis: Array | None, model: str) -> Any:
    """The columns on which a model was fitted: by name where both tables have names, and else X as it is.

    Wavelengths that X lacks are interpolated, if its own axis covers them. `axis` is that of the `names`.
    """
    if names is None or (frame := as_frame(X)) is None:
        return X
    offered = as_text(frame.columns).tolist()
    places = np.array(match_columns(names, offered))
    if (places >= 0).all():
        return (frame if np.array_equal(places, np.arange(len(offered))) else frame.iloc[:, places]).set_axis(
            names, axis=1
        )
    if is_numbering(names) or is_numbering(offered):
        return frame.set_axis(names, axis=1) if len(offered) == len(names) else frame
    lacking = places < 0
    if axis is not None and np.isfinite(axis[lacking]).all():
        numbers = frame.select_dtypes("number")
        if (own := axis_of(as_text(numbers.columns), numbers.to_numpy(float))[0]) is not None:
            filled = interpolate(numbers.to_numpy(float), own, axis)
            if not (uncovered := lacking & np.isnan(filled).all(axis=0)).any():
                columns = frame.iloc[:, places[~lacking]].set_axis(names[~lacking], axis=1)
                return pd.concat([columns, pd.DataFrame(filled[:, lacking], frame.index, names[lacking])], axis=1)[
                    names
                ]
            lacking = uncovered
    raise ValueError(f"X lacks the columns {listing(names[lacking])}, on which {model} was fitted. Add them.")


def read_responses(y: Any, rows: int) -> Array:
    """y as finite numbers, (n,) or (n, r)."""
    _require(y)
    values = _numbers("y", y)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"y has shape {values.shape}. Give a vector, or a table with a column for each response.")
    check_length("y", len(values), rows)
    check_finite("y", values)
    return values


def read_labels(y: Any, rows: int) -> Array:
    """y as class labels (n,), text or whole numbers."""
    from sklearn.utils.validation import column_or_1d  # Imported here, so that predicting does not wait for it.

    _require(y)
    labels = column_or_1d(y, warn=True)
    check_length("y", len(labels), rows)
    if (missing := pd.isna(labels)).any():
        raise ValueError(f"y is missing (NaN) in row {missing.argmax()}, counting from 0. Remove rows with no label.")
    if labels.dtype == object and not all(isinstance(label, str) for label in labels):
        if any(isinstance(label, str) for label in labels):
            raise ValueError(f"y mixes text and numbers: {listing(pd.unique(labels))}. Use one kind of label.")
        labels = np.array(labels.tolist())
    classes = np.unique(labels)
    if classes.dtype.kind == "f" and not (np.isfinite(classes) & (classes == classes.round())).all():
        raise ValueError(
            f"Unknown label type: y holds the continuous values {listing(classes)}. "
            "Label the classes with text or whole numbers, or use a regressor."
        )
    return labels


def read_columns(argument: str, given: Any, names: Array | None, width: int) -> Array:
    """A mask (p,) from an argument that holds a mask, column numbers, column names or None."""
    if given is None:
        return np.zeros(width, bool)
    listed = np.array(given, object, ndmin=1)
    if listed.ndim > 1 or (is_mask := np.asarray(given).dtype == bool) != (is_mask and len(listed) == width):
        raise ValueError(
            f"{argument}=[{listing(listed.ravel())}] is not possible. "
            f"Give a list of column numbers or names, or {width} booleans."
        )
    if is_mask:
        return listed.astype(bool)
    found = match_columns(as_text(listed), [] if names is None else names.tolist())
    places = np.array([own if isinstance(own, Integral) else at for own, at in zip(listed, found, strict=True)], int)
    if (unknown := (places < 0) | (places >= width)).any():
        raise ValueError(
            f"{argument} holds {listing(listed[unknown])}, which X does not have. "
            f"Use column numbers from 0 to {width - 1}, or the names of a DataFrame's columns, as text."
        )
    return np.isin(np.arange(width), places)


def _require(y: Any) -> None:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None. Give a response for each row.")


def _numbers(name: str, table: Any) -> Array:
    if not isinstance(table, np.ndarray) and scipy.sparse.issparse(table):
        raise TypeError(f"{name} is a sparse matrix, which centring would fill. Give {name}.toarray().")
    try:
        values = table.to_numpy(na_value=np.nan) if _has_gaps(table) else np.asarray(table)
        if values.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        if values.dtype.kind in "mM":
            raise ValueError(f"its type is {values.dtype}")
        return values.astype(float, copy=False)
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} must hold only real numbers ({error}). Remove or encode the others.") from error


def _has_gaps(table: Any) -> bool:
    return isinstance(table, pd.DataFrame | pd.Series) and bool(table.isna().to_numpy().any())
