"""What every linear model with components can do once it is fitted."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from widefit.core.saving import SavedModel
from widefit.core.types import Array
from widefit.envelope import inputs
from widefit.envelope.diagnostics import Calibration, importance


class ComponentModel(TransformerMixin, SavedModel):
    """A linear predictor that depends on X through a few scores.

    A subclass has the arguments `cv`, `n_jobs`, `random_state` and `verbose`. Its `fit(X, y, groups=None)` reads the
    data with `inputs`, solves on the columns that `inputs.scaled` gives, and calls `_store`.
    """

    def transform(self, X: Any) -> Array:
        """The scores (n, d), centred on the training data."""
        return self._scores(self._read(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the scores."""
        check_is_fitted(self)
        return np.array([f"component{j}" for j in range(self.n_components_)], dtype=object)

    def distances(self, X: Any) -> pd.DataFrame:
        """How far each row lies from the training data.

        `score_distance` is the Mahalanobis distance of its scores, and `residual_distance` the length of what the
        scores do not rebuild. `outside` marks a row where either passes its limit in `calibration_`, as about 1% of
        samples like the training ones do. Its prediction is an extrapolation.
        """
        values = self._read(X)
        found = Calibration(**self.calibration_).distances(values, self._scores(values), self.x_mean_, self.x_scale_)
        return pd.DataFrame(found, index=X.index if isinstance(X, pd.DataFrame) else None)

    def _store(
        self,
        X: Array,
        names: Array | None,
        x_scale: Array,
        coef: Array,
        intercept: Array,
        components: Array,
        flat: bool,
    ) -> None:
        """Keep a fit to `X / x_scale`: `coef` (r, p), `intercept` (r,) and orthonormal `components` (d, p).

        X (n, p) is raw, and `names` are its columns'. `flat` drops the axis of a single response.
        """
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = names
        self.n_samples_, self.n_features_in_ = X.shape
        self.x_mean_, self.x_scale_ = X.mean(axis=0), x_scale
        self.coef_ = (coef[0] if flat else coef) / x_scale
        self.intercept_ = float(intercept[0]) if flat else intercept
        self.components_, self.n_components_ = components, len(components)
        self.support_ = components.any(axis=0)
        scores = self._scores(X)
        self.importance_ = importance(scores, components, coef)
        self.calibration_ = asdict(Calibration.from_data(X, scores, self.x_mean_, x_scale))

    def _read(self, X: Any) -> Array:
        check_is_fitted(self)
        return inputs.read_new_predictors(X, getattr(self, "feature_names_in_", None), self.n_features_in_)

    def _linear_predictor(self, X: Any) -> Array:
        return self._read(X) @ self.coef_.T + self.intercept_

    def _scores(self, X: Array) -> Array:
        weights = (self.components_ / self.x_scale_).T
        return X @ weights - self.x_mean_ @ weights
