"""What a fitted table model does with new rows.

The estimators add fitting and scikit-learn's bases to these classes. `widefit predict` uses them alone, because
importing scikit-learn would take most of its time.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

import widefit.omics  # noqa: F401  Its steps must be registered before a saved model is read.
from widefit.core.checks import check_finite
from widefit.core.data import Equation
from widefit.core.families import Family, family_named
from widefit.core.intervals import ResidualSizes, prediction_interval
from widefit.core.preprocessing import Preprocessing
from widefit.core.saving import Restorable, are_finite
from widefit.core.types import Array
from widefit.envelope import inputs, tall
from widefit.envelope.diagnostics import Calibration, Drift
from widefit.envelope.nonlinear import Features
from widefit.envelope.second_instrument import SecondInstrument


class FittedTable(Restorable):
    """A linear predictor on a table's *terms*: the columns of X, with indicators in place of a text column.

    Arrays such as `coef_` have an entry for each term. Those that are neither covariates nor the offset are the
    predictors, which the solvers see.
    """

    n_features_in_: int
    terms_: Array | None
    levels_: dict[str, list[str]]
    axis_: Array | None
    covariate_columns_: Array
    offset_column_: int | None
    preprocess_: Preprocessing | None
    x_mean_: Array
    x_scale_: Array
    family_: str
    link_: str
    dispersion_: float
    coef_: Array
    intercept_: Any
    components_: Array
    nonlinear_terms_: tuple[Features, ...]
    calibration_: dict[str, Any]
    second_instrument_: SecondInstrument | None
    residual_sizes_: ResidualSizes | None

    @property
    def predictor_columns(self) -> Any:
        """An index of the terms that are neither covariates nor the offset: a slice where those are all."""
        return np.delete(np.arange(len(self.x_mean_)), self._spared) if len(self._spared) else slice(None)

    @property
    def is_nonlinear(self) -> bool:
        """Whether a prediction may have terms beyond a linear equation."""
        return any(own and own.nonlinear_terms_ for own in (self, self.second_instrument_))

    def distances(self, X: Any) -> pd.DataFrame:
        """How far each row's predictors lie from the training data.

        `score_distance` is the Mahalanobis distance of its scores, and `residual_distance` the length of what the
        scores do not rebuild. `outside` marks a row where either passes its limit in `calibration_`, as up to about 1%
        of samples like the training ones do. Its prediction is an extrapolation. After a fit with standards,
        `instrument` says whose equation the row gets, 1 or 2.
        """
        values, is_second = self._aligned(X)
        found = Calibration(**self.calibration_).distances(*self._for_calibration(values))
        if self.second_instrument_:
            found["instrument"] = 1 + is_second
        return pd.DataFrame(found, index=X.index if isinstance(X, pd.DataFrame) else None)

    def drift(self, X: Any) -> Drift:
        """Whether a batch of new rows has moved, as a whole, from the training data."""
        return Calibration(**self.calibration_).drift(*self._for_calibration(self._aligned(X)[0]))

    @property
    def _spared(self) -> Array:
        """The numbers of the covariates and the offset."""
        offset = [] if self.offset_column_ is None else [self.offset_column_]
        return np.array([*self.covariate_columns_, *offset], int)

    def _family(self) -> Family:
        return family_named(self.family_, self.link_, self.dispersion_)

    def _read(self, X: Any) -> Array:
        """The preprocessed terms (n, p) of new rows."""
        names, model = getattr(self, "feature_names_in_", None), type(self).__name__
        X = inputs.fitted_columns(X, names, None if self.levels_ else self.axis_, model)
        raw = inputs.read_predictors(X, self.levels_)
        if raw.shape[1] != len(self.x_mean_):
            raise ValueError(
                f"X has {raw.shape[1]} features, but {model} is expecting {len(self.x_mean_)} features as input. "
                "Give the columns on which it was fitted."
            )
        return self._preprocessed(raw)

    def _preprocessed(self, raw: Array) -> Array:
        values = self.preprocess_.apply(raw) if self.preprocess_ else raw
        check_finite("X", values)
        return values

    def _scaled_predictors(self, values: Array) -> Array:
        X, scale = values[:, self.predictor_columns], self.x_scale_[self.predictor_columns]
        return X / scale if (scale != 1).any() else X

    def _among_terms(self, values: Array) -> Array:
        """Values of the predictors (..., any), with zeros for the other terms, (..., p)."""
        wide = np.zeros((*values.shape[:-1], len(self.x_mean_)))
        wide[..., self.predictor_columns] = values
        return wide

    def _aligned(self, X: Any) -> tuple[Array, Array]:
        """The terms (n, p) of new rows, where a second instrument's have lost its shift, and which those are (n,)."""
        values, second = self._read(X), self.second_instrument_
        if not second:
            return values, np.zeros(len(values), bool)
        return values - np.outer(is_second := second.measured(values), second.shift), is_second

    def _for_calibration(self, values: Array) -> tuple[Array, Array, Array, Array]:
        own = self.predictor_columns
        return values[:, own], self._scores(values), self.x_mean_[own], self.x_scale_[own]

    def _is_whole(self) -> bool:
        shapes = {self.coef_.shape[-1], self.components_.shape[1], len(self.x_mean_), len(self.x_scale_)}
        shapes.add(self.n_features_in_ if self.terms_ is None else len(self.terms_))
        parts = self.components_, self.x_mean_, self.x_scale_, *vars(Calibration(**self.calibration_)).values()
        equations = [own for own in (self, self.second_instrument_) if own]
        terms: list[Any] = [
            part for own in equations for term in own.nonlinear_terms_ for part in (term.coef, term.scale)
        ]
        if second := self.second_instrument_:
            terms += [
                second.shift,
                second.discriminant,
                second.threshold,
                second.scatter,
                second.coef_,
                second.intercept_,
            ]
            shapes |= {len(second.shift), len(second.discriminant), second.coef_.shape[-1]}
        rows = {shape for own in equations for shape in (np.shape(own.intercept_), own.coef_.shape[:-1])}
        agree = len(shapes) == len(rows) == 1
        return bool(agree and are_finite(*parts, *terms) and (self.x_scale_ > 0).all() and self._family())

    def _from_format_2(self) -> None:
        """One equation served both instruments. A row was the second's if it had less residual without the shift."""
        shift, self.second_instrument_ = vars(self).pop("instrument_shift_", None), None
        if shift is None:
            return
        limits, own = Calibration(**self.calibration_), self.predictor_columns
        weights, scale = (self.components_ / self.x_scale_).T, self.x_scale_[own]
        left = shift[own] / scale - shift @ weights @ limits.loadings
        normal = -weights @ (along := limits.loadings @ left)
        normal[own] += left / scale
        threshold = self.x_mean_ @ normal + (left / 2 + limits.shift / scale) @ left - np.sum(limits.centre * along)
        scatter, equation = np.zeros(np.size(self.intercept_)), (self.coef_, self.intercept_, self.nonlinear_terms_)
        self.second_instrument_ = SecondInstrument(shift, normal, float(threshold), scatter, *equation)

    def _linear_predictor(self, X: Any) -> Array:
        """(n,) or (n, r), as `coef_` is shaped."""
        return self._predictor_and_scatter(X)[0]

    def _predictor_and_scatter(self, X: Any) -> Array:
        """The linear predictors, and the scatter that each row's instrument adds. A table on disk is read in chunks."""
        return np.hstack(tall.map_rows(self._of_rows, X)).reshape(2, -1, *self.coef_.shape[:-1])

    def _of_rows(self, X: Any) -> Array:
        values = self._read(X)
        eta = self._predictor_by(self, values)
        scatter = np.zeros_like(eta)
        if (second := self.second_instrument_) and (own := second.measured(values)).any():
            eta[own], scatter[own] = self._predictor_by(second, values[own]), second.scatter
        return np.stack([eta, scatter])

    def _predictor_by(self, fit: FittedTable | SecondInstrument, values: Array) -> Array:
        coef, none = np.atleast_2d(fit.coef_), np.zeros((len(values), 0))
        added = [term.predictor(self._scaled_predictors(values)) for term in fit.nonlinear_terms_]
        equation = Equation(np.atleast_1d(fit.intercept_), coef, np.zeros((len(coef), 0)))
        return sum(added, equation.at(values, none, np.zeros(len(values))))

    def _scores(self, values: Array) -> Array:
        weights = (self.components_ / self.x_scale_).T
        return values @ weights - self.x_mean_ @ weights


class FittedRegressor(FittedTable):
    """Such a model of measurements or counts."""

    def predict(self, X: Any) -> Array:
        """The responses' means. A data frame's columns are matched by name, and others are ignored."""
        predictor = self._linear_predictor(X)
        return self._family().mean(predictor)

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Array, Array]:
        """Limits, shaped like `predict`'s result, within which this share of new responses fall.

        They hold on average over samples like the training ones, and not for a row that is `outside`.
        """
        eta, scatter = self._predictor_and_scatter(X)
        return prediction_interval(self.residual_sizes_, self._family(), self._family().mean(eta), level, scatter)


class FittedClassifier(FittedTable):
    """Such a model of classes."""

    classes_: Array

    def decision_function(self, X: Any) -> Array:
        """The linear predictors (n, K). For two classes it is (n,), less its value at even odds."""
        predictor = self._linear_predictor(X)
        return predictor if predictor.ndim == 2 else predictor - self._family().predictor(np.array(0.5))

    def predict_proba(self, X: Any) -> Array:
        """The probabilities (n, K) of `classes_`."""
        predictor = self._linear_predictor(X)
        mu = self._family().mean(predictor)
        return mu if mu.ndim == 2 else np.column_stack([1 - mu, mu])

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)]


class TableRegressor(FittedRegressor, SimpleNamespace):
    """What stands for a regressor in `saving.read`. It takes any arguments, and keeps them as attributes."""


class TableClassifier(FittedClassifier, SimpleNamespace):
    """The same for the classifier."""
