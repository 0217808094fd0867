"""Saved models: arrays and one JSON document in an `.npz` file. Loading runs no code.

A model is its class name, its arguments, and its fitted attributes (the public names that end in an underscore).
"""

import json
import os
import tempfile
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import widefit
from widefit.core.types import Array

FORMAT_VERSION = 1
# In bytes, uncompressed. A model of the largest images that can be read is smaller.
LARGEST_MODEL = 2**32


class SavedModel(BaseEstimator):
    """An estimator whose whole fitted state is in attributes that `save` can write."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path`, whole or not at all. The file holds no training rows."""
        check_is_fitted(self)
        arrays: dict[str, Any] = {}
        fitted = {name: value for name, value in vars(self).items() if _is_fitted_name(name)}
        document = {
            "format": FORMAT_VERSION,
            "version": widefit.__version__,
            "class": type(self).__name__,
            "params": _encode(_plain_arguments(self), arrays),
            "fitted": _encode(fitted, arrays),
        }
        target = Path(path)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".widefit-") as folder:
            draft = Path(folder, "model.npz")
            np.savez_compressed(draft, model=np.frombuffer(json.dumps(document).encode(), np.uint8), **arrays)
            draft.replace(target)

    def _is_whole(self) -> bool:
        """Whether a loaded model has the attributes that prediction needs, finite and of matching shapes."""
        raise NotImplementedError


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. A damaged file, or one in a newer format, raises ValueError."""
    with open(path, "rb") as file:
        try:
            with np.load(file, allow_pickle=False) as arrays:
                if sum(member.file_size for member in arrays.zip.infolist()) > LARGEST_MODEL:
                    raise ValueError("it expands beyond any model's size")
                document = json.loads(arrays["model"].tobytes())
                if document["format"] <= FORMAT_VERSION:
                    return _build(document, arrays)
        except Exception as error:  # Damage can surface in any of the zip, NumPy and JSON readers, as almost any error.
            raise ValueError(f"{path} is damaged or is not a widefit model. Use the file that `fit` wrote.") from error
    raise ValueError(
        f"{path} is in model format {document['format']}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade widefit."
    )


def _plain_arguments(model: SavedModel) -> dict[str, Any]:
    """The model's arguments. Given folds and a random generator serve only `fit`, so their description is kept."""
    arguments = model.get_params(deep=False)
    for name in arguments.keys() & {"cv", "random_state"}:
        value = arguments[name]
        if isinstance(value, list | tuple):
            arguments[name] = f"{type(value).__name__} of {len(value)}"
        elif not (value is None or np.isscalar(value)):
            arguments[name] = repr(value)
    return arguments


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _build(document: dict[str, Any], arrays: Any) -> SavedModel:
    kind = getattr(widefit, document["class"])
    fitted = _decode(document["fitted"], arrays)
    if not (issubclass(kind, SavedModel) and all(map(_is_fitted_name, fitted))):
        raise ValueError("not a fitted model")
    model = kind(**_decode(document["params"], arrays))
    vars(model).update(fitted)
    if not model._is_whole():
        raise ValueError("its parts do not agree")
    return model


def _encode(value: Any, arrays: dict[str, Array]) -> Any:
    """JSON for `value`: scalars and lists as they are, anything else as {kind: content}. Arrays go to `arrays`."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if is_dataclass(value) and type(value).__name__ == "Spectra":
        return {"spectra": _encode(asdict(value), arrays)}  # type: ignore[arg-type]
    if isinstance(value, pd.DataFrame):
        return {"table": _encode({name: column.to_numpy() for name, column in value.items()}, arrays)}
    if isinstance(value, np.ndarray | range | pd.Series | pd.Index):
        array = np.asarray(value)
        if array.dtype == object:
            return {"objects": _encode(array.tolist(), arrays)}
        name = f"array{len(arrays)}"
        arrays[name] = array
        return {"array": name}
    raise TypeError(f"A model that holds a {type(value).__name__} cannot be saved. Use a number in its place.")


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "dict":
        return {key: _decode(item, arrays) for key, item in content.items()}
    if kind == "spectra":
        return widefit.Spectra(**_decode(content, arrays))
    build: Any = {"tuple": tuple, "table": pd.DataFrame, "objects": lambda items: np.array(items, dtype=object)}[kind]
    return build(_decode(content, arrays))
