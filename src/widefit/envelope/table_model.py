"""How a table's model turns X and y into `Data`, at the fit and ever after."""

from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from widefit.core.checks import check_choice, check_finite
from widefit.core.data import Data, column_means, read_weights
from widefit.core.estimator import SavedModel
from widefit.core.folds import group_codes
from widefit.core.frames import as_frame, column_names, levels_of, terms_of
from widefit.core.gross import warn_of_gross_values
from widefit.core.preprocessing import Preprocessor
from widefit.core.types import Array
from widefit.envelope import inputs
from widefit.envelope.fitted import FittedTable
from widefit.spectra.axis import axis_of, is_spectrum

# A derivative's window of five points would span too much of a shorter spectrum.
FEWEST_POINTS = 20


class TableModel(FittedTable, SavedModel):
    """A model with the arguments `scale`, `preprocess`, `covariates` and `offset`."""

    def data_of(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Data:
        """Rows as the solvers see them: coded, preprocessed and scaled, with the covariates and offset set apart."""
        values = self._read(X)
        Y, weights = self._read_target(y, len(values)), read_weights(sample_weight, len(values))
        return self._data(values, Y, group_codes(groups, len(values)), weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = isinstance(self.preprocess, Preprocessor) and self.preprocess.allows_missing
        return tags

    def _read_target(self, y: Any, rows: int) -> Array:
        """The responses (n, r)."""
        return inputs.read_responses(y, rows).reshape(rows, -1)

    def _learn_names(self, X: Any) -> Array:
        """Keep the columns' names and levels, and give the raw terms (n, p)."""
        X = X if (frame := as_frame(X)) is None else frame
        names, self.levels_ = column_names(X), {} if frame is None else levels_of(frame)
        values = inputs.read_predictors(X, self.levels_)
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_, self.terms_ = values.shape[1] if names is None else len(names), None
        if names is not None:
            self.feature_names_in_ = names
            self.terms_ = np.array([term for name in names for term in terms_of(name, self.levels_)], object)
        covariates, offset = self._named_terms("covariates"), np.flatnonzero(self._named_terms("offset"))
        if self.offset is not None and (len(offset) != 1 or covariates[offset].any()):
            raise ValueError(f"offset={self.offset!r} is not possible. Name one numeric column that is no covariate.")
        self.covariate_columns_, self.offset_column_ = (
            np.flatnonzero(covariates),
            int(offset[0]) if len(offset) else None,
        )
        if len(self._spared) == values.shape[1]:
            raise ValueError(f"covariates and offset take all {len(self._spared)} columns of X. Leave one.")
        return values

    def _learn_values(self, raw: Array, Y: Array, weights: Array) -> Array:
        """Keep the axis and the preprocessing, and give the preprocessed terms."""
        if not (self.preprocess is None or isinstance(self.preprocess, Preprocessor)):
            raise ValueError(f"preprocess={self.preprocess!r} is not known. Use None, widefit.Spectra or Abundances.")
        if not (self.preprocess and self.preprocess.allows_missing):
            check_finite("X", raw)
        warn_of_gross_values(raw, None if self._family().has_classes else Y, self.terms_)
        self.axis_, self.axis_unit_ = axis_of(self.terms_, raw)
        if self.axis_ is not None:
            self.axis_[self._spared] = np.nan
        self.preprocess_ = self.preprocess.learnt(raw, self.axis_, weights, self._spared) if self.preprocess else None
        return self._preprocessed(raw) if self.preprocess_ else raw

    def _learn_moments(self, values: Array, weights: Array) -> None:
        check_choice("scale", self.scale, [False, True])
        shares = weights / weights.sum()
        self.x_mean_, self.x_scale_ = column_means(values, shares), np.ones(values.shape[1])
        if self.scale:
            spread = np.sqrt(shares @ np.square(values - self.x_mean_))
            self.x_scale_[self.predictor_columns] = np.where(spread > 0, spread, 1)[self.predictor_columns]

    def _named_terms(self, argument: str) -> Array:
        """Which terms (p,) come from the columns that an argument names."""
        names, given = getattr(self, "feature_names_in_", None), getattr(self, argument)
        mask = inputs.read_columns(argument, given, names, self.n_features_in_)
        return np.repeat(mask, [len(terms_of(name, self.levels_)) for name in names]) if self.levels_ else mask  # type: ignore[union-attr]

    def _read(self, X: Any) -> Array:
        check_is_fitted(self)
        return super()._read(X)

    def _positions(self, data: Data) -> Array | None:
        """Where the predictors lie along a spectrum, if they form one: on the axis, or else one after another."""
        varying = data.varying
        axis = np.arange(len(varying)) if self.axis_ is None else self.axis_[self.predictor_columns]
        positions = np.where(varying, axis, np.nan)
        if np.isfinite(positions).sum() < FEWEST_POINTS:
            return None
        return (
            positions
            if self.axis_ is not None or is_spectrum(data.X if varying.all() else data.X[:, varying])
            else None
        )

    def _data(self, values: Array, Y: Array, groups: Array, weights: Array) -> Data:
        """Without the rows of weight 0."""
        offset = None if self.offset_column_ is None else values[:, self.offset_column_]
        covariates, family = values[:, self.covariate_columns_], self._family()
        data = Data.of(self._scaled_predictors(values), Y, family, weights, offset, covariates, groups)
        return data if weights.all() else data.take(np.flatnonzero(weights))

    def _from_format_1(self) -> None:
        self.levels_, self.terms_ = {}, getattr(self, "feature_names_in_", None)
        self.covariate_columns_, self.offset_column_, self.dispersion_ = np.zeros(0, int), None, 0.0
        self.preprocess_ = self.preprocess and self.preprocess.as_in_format_1(self.n_features_in_, self.axis_)
