"""The real prediction tasks: `.npz` files of X, y, kind and fold, with any axis and groups."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

GLMNET_FAMILIES = {"binary": "binomial", "multiclass": "multinomial"}


@dataclass
class Task:
    """X is a DataFrame where there is an axis. A fold of -1 is always trained on."""

    name: str
    X: object
    y: np.ndarray
    kind: str
    fold: np.ndarray
    groups: object

    @classmethod
    def read(cls, path):
        with np.load(path) as data:
            X = data["X"].astype(float)
            X = pd.DataFrame(X, columns=[f"{at:g}" for at in data["axis"]]) if "axis" in data else X
            y = data["y"] if str(data["kind"]) in GLMNET_FAMILIES else data["y"].astype(float)
            return cls(path.stem, X, y, str(data["kind"]), data["fold"], data.get("groups"))

    @property
    def has_classes(self):
        return self.kind in GLMNET_FAMILIES

    @property
    def glmnet_family(self):
        return "mgaussian" if self.y.ndim == 2 else GLMNET_FAMILIES.get(self.kind, self.kind)

    def splits(self):
        """For each fold, the training X, y and groups, and the test rows."""
        for k in range(self.fold.max() + 1):
            train = self.fold != k
            yield self.X[train], self.y[train], None if self.groups is None else self.groups[train], ~train

    def error(self, predictions):
        """The pooled RMSE of each fold's predictions. For classes, the root of the Brier score."""
        truth = (
            np.eye(len(np.unique(self.y)))[np.unique(self.y, return_inverse=True)[1]] if self.has_classes else self.y
        )
        errors = np.concatenate([truth[self.fold == k] - own for k, own in enumerate(predictions)])
        if self.has_classes:
            return np.sqrt(np.square(errors).sum(axis=1).mean())
        return np.sqrt(np.square(errors / (self.y.std(axis=0) if self.y.ndim == 2 else 1)).mean())
