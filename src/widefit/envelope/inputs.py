"""Tables as the envelope estimators receive them, checked and turned into arrays."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from widefit.core.checks import check_choice, check_finite, check_length, listing
from widefit.core.frames import as_text, column_names, is_numbering, match_columns
from widefit.core.types import Array
from widefit.envelope import tall
from widefit.envelope.objective.moments import varies
from widefit.spectra.axis import axis_of
from widefit.spectra.preprocessing import Spectra


def read_predictors(X: Any) -> Array:
    """X as finite numbers (n, p)."""
    tall.check_gathering(X)
    values = _numbers("X", X)
    if values.ndim != 2 or not len(values):
        raise ValueError(
            f"X has shape {values.shape}. Give a table with a row for each sample and a column for each predictor. "
            "Reshape your data with X.reshape(1, -1) if it is one sample, or X.reshape(-1, 1) if it is one predictor."
        )
    if not values.size:
        raise ValueError(f"X has 0 feature(s) (shape={values.shape}) while a minimum of 1 is required. Add columns.")
    check_finite("X", values)
    return values


def read_training(X: Any, preprocess: Any) -> tuple[Array | None, Array]:
    """The names of the columns, and X (n, p) after any preprocessing."""
    if not (preprocess is None or isinstance(preprocess, Spectra)):
        raise ValueError(f"preprocess={preprocess!r} is not known. Use None or a widefit.Spectra.")
    names, values = column_names(X), read_predictors(X)
    return names, preprocess.apply(values, axis_of(names)[0]) if preprocess else values


def read_chunk(preprocess: Any, X: Any) -> Array:
    """Some rows of a table outside memory, after any preprocessing."""
    return read_training(X, preprocess)[1]


def read_new_predictors(X: Any, names: Array | None, width: int, model: str) -> Array:
    """The `width` columns on which a model was fitted: by name where both tables have names, else by position."""
    if names is not None and isinstance(X, pd.DataFrame):
        offered = as_text(X.columns).tolist()
        places = np.array(match_columns(names, offered))
        if (places >= 0).all():
            X = X if np.array_equal(places, np.arange(len(offered))) else X.iloc[:, places]
        elif not (is_numbering(names) or is_numbering(offered)):
            raise ValueError(
                f"X lacks the columns {listing(names[places < 0])}, on which {model} was fitted. Add them."
            )
    values = read_predictors(X)
    if values.shape[1] != width:
        raise ValueError(
            f"X has {values.shape[1]} features, but {model} is expecting {width} features as input. "
            "Give the columns on which it was fitted."
        )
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
    _require(y)
    values = _numbers("y", y)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"y has shape {values.shape}. Give a vector, or a table with a column for each response.")
    check_length("y", len(values), rows)
    check_finite("y", values)
    return values


def read_labels(y: Any, rows: int) -> Array:
    """y as class labels (n,), text or whole numbers, of at least two classes."""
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
    if len(classes) < 2:
        raise ValueError(f"y holds only one class, {classes[0]}. Give rows of at least two classes.")
    return labels


def read_support(support: Any, names: Array | None, width: int) -> Array:
    """A mask (p,) from a mask, column numbers or column names."""
    given = np.asarray(support)
    if given.dtype == bool and given.shape == (width,) and given.any():
        return given
    if given.dtype != bool and given.ndim == 1 and given.size:
        if given.dtype.kind in "iu":
            places = given
        else:
            places = np.array(match_columns(as_text(given), [] if names is None else names.tolist()))
        if (unknown := (places < 0) | (places >= width)).any():
            raise ValueError(
                f"support holds {listing(given[unknown])}, which X does not have. "
                f"Use column numbers from 0 to {width - 1}, or the names of a DataFrame's columns, as text."
            )
        return np.isin(np.arange(width), places)
    raise ValueError(
        f"support=[{listing(given.ravel())}] is not possible. "
        f"Mark at least one predictor, by a list of column numbers or names, or by {width} booleans."
    )


def _require(y: Any) -> None:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None. Give a response for each row.")


def _numbers(name: str, table: Any) -> Array:
    if sparse.issparse(table):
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
