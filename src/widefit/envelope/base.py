"""What every linear model with components can do once it is fitted."""

from dataclasses import asdict
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from widefit.core.checks import check_choice
from widefit.core.folds import group_codes
from widefit.core.inference import Inference, Uncertainty, bootstrap, check_level, percentiles
from widefit.core.parallel import Workers
from widefit.core.saving import SavedModel
from widefit.core.types import Array
from widefit.envelope import inputs
from widefit.envelope.diagnostics import Calibration, importance
from widefit.envelope.objective.moments import column_means
from widefit.envelope.tall import SAMPLE_ROWS
from widefit.spectra.axis import axis_of, bands

# Means that differ by less than this share of the values' size are the same data, perhaps after single precision.
SAME_MEAN = 1e-6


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
        scores do not rebuild. `outside` marks a row where either passes its limit in `calibration_`, as up to about 1%
        of samples like the training ones do. Its prediction is an extrapolation.
        """
        values = self._read(X)
        found = Calibration(**self.calibration_).distances(values, self._scores(values), self.x_mean_, self.x_scale_)
        return pd.DataFrame(found, index=X.index if isinstance(X, pd.DataFrame) else None)

    def inference(
        self, X: Any, y: Any, method: str = "auto", level: float = 0.95, groups: Any = None, n_boot: int = 200
    ) -> Inference:
        """Standard errors, intervals and p-values of `coef_`, given the training data and their `groups`.

        "asymptotic" is for the paper's envelope estimator on independent rows. It takes the dimension as known. Its
        intervals come from unpenalised fits, on the kept predictors for those and on all for the others, and are
        widened where needed to hold `coef_`. A dropped predictor has a p-value of 1.

        "bootstrap" repeats the whole fit, with its selection, on `n_boot` resamples of the rows or groups. Its
        percentile intervals show how the estimate varies, and do not undo the shrinkage of a regularised fit.

        "auto" is "asymptotic" where that holds. The result's `table` lists the kept predictors.
        """
        check_choice("method", method, ["auto", "asymptotic", "bootstrap"])
        check_level(level)
        values = self._read(X)
        y, Y, classes = self._read_target(y, len(values))
        codes = group_codes(groups, len(values))
        self._check_training_data(values, Y, codes)
        if method != "bootstrap":
            replicates = codes.max() + 1 < len(codes)
            obstacle = "rows of one group are not independent" if replicates else self._asymptotic_obstacle(values)
            if obstacle is None:
                return self._report(self._asymptotic(values, y, Y, level), "asymptotic", level, None)
            if method == "asymptotic":
                raise ValueError(f"method='asymptotic' does not hold here: {obstacle}. Use method='bootstrap'.")
        refit = partial(_refit, self._replica(), values, y, codes)
        draws = bootstrap(refit, codes, classes, n_boot, self.random_state, Workers(self.n_jobs, self.verbose))
        return self._report(percentiles(draws, level), "bootstrap", level, draws.any(axis=1).mean(axis=0))

    def _read_target(self, y: Any, rows: int) -> tuple[Array, Array, Array | None]:
        """y as `fit` takes it, as numbers (n, r), and as class numbers (n,) if it has classes."""
        y = inputs.read_responses(y, rows)
        return y, y.reshape(rows, -1), None

    def _training_mean(self) -> Array:
        """The mean (r,) of the training responses, through which a least-squares fit passes."""
        return np.atleast_1d(self.x_mean_ @ self.coef_.T + self.intercept_)

    def _asymptotic_obstacle(self, X: Array) -> str | None:
        """Why `_asymptotic` does not hold for this fit, or None if it does."""
        return f"{type(self).__name__} has no such formula"

    def _asymptotic(self, X: Array, y: Array, Y: Array, level: float) -> Uncertainty:
        raise NotImplementedError

    def _check_training_data(self, X: Array, Y: Array, groups: Array) -> None:
        remedy = "Give inference the data on which the model was fitted."
        if len(X) != self.n_samples_:
            raise ValueError(f"X has {len(X)} rows, but the model was fitted on {self.n_samples_}. {remedy}")
        for name, table, mean in (("X", X, self.x_mean_), ("y", Y, self._training_mean())):
            size = np.maximum(table.max(axis=0), -table.min(axis=0))
            if table.shape[1] != len(mean) or (np.abs(table.mean(axis=0) - mean) > SAME_MEAN * size).any():
                raise ValueError(f"{name} does not have the means of the training data. {remedy}")
        if groups.max() + 1 > self.n_groups_:
            raise ValueError(f"The model was fitted on {self.n_groups_} groups of rows. Give inference those groups.")

    def _replica(self) -> Any:
        """An unfitted copy for arrays of preprocessed rows. A splitter's folds would part the copies of a row."""
        replica = clone(self).set_params(preprocess=None, n_jobs=None, verbose=False)
        return replica if isinstance(self.cv, Integral) else replica.set_params(cv=type(self)().cv)

    def _report(self, found: Uncertainty, method: str, level: float, frequency: Array | None) -> Inference:
        """The record of arrays (r, p). With several responses or classes, the table has a row for each pair."""
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))[self.support_]
        columns = {"estimate": np.atleast_2d(self.coef_), **found._asdict()}
        if frequency is not None:
            columns["selection_frequency"] = np.broadcast_to(frequency, found.std_error.shape)
        index = pd.Index(names, name="predictor")
        if (r := len(found.std_error)) > 1:
            index = pd.MultiIndex.from_product([getattr(self, "classes_", range(r)), names])
            index.names = ["class" if hasattr(self, "classes_") else "response", "predictor"]
        table = pd.DataFrame({name: column[:, self.support_].ravel() for name, column in columns.items()}, index=index)
        shaped = {name: array.reshape(self.coef_.shape) for name, array in found._asdict().items()}
        return Inference(**shaped, table=table, method=method, level=level, selection_frequency=frequency)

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
        self.x_mean_, self.x_scale_ = column_means(X), x_scale
        self.coef_ = (coef[0] if flat else coef) / x_scale
        self.intercept_ = float(intercept[0]) if flat else intercept
        self.components_, self.n_components_ = components, len(components)
        self.support_ = np.asarray(components.any(axis=0))
        self.axis_, self.axis_unit_ = axis_of(names)
        self.bands_ = None if self.axis_ is None else bands(self.axis_, self.support_)
        scores = self._scores(X)
        self.importance_ = importance(scores, components, coef)
        # A sample of the rows, with two for each kept predictor, gives the outlier limits of a taller table.
        if len(X) > 2 * (enough := max(SAMPLE_ROWS, 2 * self.support_.sum())):
            sample = np.sort(np.random.default_rng(0).choice(len(X), enough, replace=False))
            X, scores = X[sample], scores[sample]
        self.calibration_ = asdict(Calibration.from_data(X, scores, components, self.x_mean_, x_scale))

    def _read(self, X: Any) -> Array:
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        values = inputs.read_new_predictors(X, names, self.n_features_in_, type(self).__name__)
        return self.preprocess.apply(values, self.axis_) if self.preprocess else values

    def _is_whole(self) -> bool:
        shapes = self.coef_.shape[-1], self.components_.shape[1], len(self.x_mean_), len(self.x_scale_)
        sound = np.isfinite(self.coef_).all() and np.shape(self.intercept_) == self.coef_.shape[:-1]
        return bool(sound and set(shapes) == {self.n_features_in_} and Calibration(**self.calibration_))

    def _linear_predictor(self, X: Any) -> Array:
        return self._read(X) @ self.coef_.T + self.intercept_

    def _scores(self, X: Array) -> Array:
        weights = (self.components_ / self.x_scale_).T
        return X @ weights - self.x_mean_ @ weights


def _refit(model: Any, X: Array, y: Array, groups: Array, rows: Array) -> tuple[Array, bool]:
    """The coefficients (r, p) on a resample. Copies of a row share its group, and so its fold."""
    fitted = clone(model).fit(X[rows], y[rows], groups=groups[rows])
    return np.atleast_2d(fitted.coef_), getattr(fitted, "converged_", True)
