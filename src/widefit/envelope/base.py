"""What every linear model with components shares: the steps of its fit, and all that it can do afterwards."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.base import MultiOutputMixin, RegressorMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from widefit.core.checks import check_choice, check_level, check_number
from widefit.core.data import Data, Equation, in_use, read_weights
from widefit.core.folds import DEFAULT_FOLDS, Folds, group_codes, make_folds
from widefit.core.inference import Inference, Uncertainty, bootstrap, percentiles, wald
from widefit.core.intervals import ResidualSizes
from widefit.core.parallel import Workers
from widefit.core.replicates import find_replicates
from widefit.core.selection import Selection
from widefit.core.types import Array
from widefit.envelope import inputs, tall, uncertainty
from widefit.envelope.diagnostics import Calibration, importance
from widefit.envelope.fitted import FittedRegressor
from widefit.envelope.nonlinear import Features
from widefit.envelope.standards import paired, second_instrument
from widefit.envelope.table_model import TableModel
from widefit.spectra.axis import bands, in_order

# Means that differ by less than this share of the values' size are the same data, perhaps after single precision.
SAME_MEAN = 1e-6
# This many held-out rows compare two fits to within a few percent, so a taller table runs fewer of its folds.
MOST_HELD_OUT = 1000
# Fewer samples than this leave no residuals from which to judge the noise.
FEWEST_GROUPS = 6
# For a model that uses every wavelength, importance is shared over this part of the spectrum before bands are drawn.
BAND_WIDTH = 1 / 100
SAME_DATA = "Give inference the data on which the model was fitted."


@dataclass(frozen=True)
class Solution:
    """A fit to `Data`: its `equation`, orthonormal `components` (d, p), record, and the model's other `attributes`.

    `scores` (n, d) are X times the components. It may have nonlinear `terms`, and linear predictors for the rows
    `held_out` by the selection's folds.
    """

    equation: Equation
    components: Array
    scores: Array
    selection: Selection
    attributes: dict[str, Any]
    terms: tuple[Features, ...] = ()
    held_out: Array | None = None


class ComponentModel(TransformerMixin, TableModel):
    """A linear predictor that depends on the predictors through a few scores.

    A subclass has the arguments `cv`, `n_jobs`, `random_state` and `verbose`, and gives `_solve`.
    """

    selection_: pd.DataFrame

    def transform(self, X: Any) -> Array:
        """The scores (n, d), centred on the training data."""
        return self._scores(self._aligned(X)[0])

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the scores."""
        check_is_fitted(self)
        if input_features is not None:
            if not np.array_equal(input_features, getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_. Leave it out.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal to {self.n_features_in_}. Leave it out.")
        return np.array([f"component{j}" for j in range(self.n_components_)], dtype=object)

    def inference(
        self,
        X: Any,
        y: Any,
        method: str = "auto",
        level: float = 0.95,
        groups: Any = None,
        n_boot: int = 200,
        sample_weight: Any = None,
    ) -> Inference:
        """Standard errors, intervals and p-values for the columns' effects, given the training data and `groups`.

        "debiased" estimates each column's effect given all the others, whatever this model keeps, and so has an
        `estimate` of its own. It allows for groups, weights and overdispersed counts. The `table` lists every column.
        A wide spectrum does not identify single wavelengths, which get infinite errors: see the result's `bands`.

        "asymptotic" is for the paper's envelope estimator on independent rows. It takes the dimension as known. Its
        intervals come from unpenalised fits, on the kept predictors for those and on all for the others, and are
        widened where needed to hold `coef_`. A dropped predictor has a p-value of 1.

        "bootstrap" repeats the whole fit, with its selection, on `n_boot` resamples of the rows or groups. Its
        percentiles show how the estimate varies. After shrinkage they are no confidence limits, and its p-values no
        tests, so the result is `conditional`.

        "auto" is "asymptotic" where that holds, and otherwise "debiased".
        """
        check_choice("method", method, ["auto", "asymptotic", "debiased", "bootstrap"])
        check_level(level)
        check_number("n_boot", n_boot, 2, whole=True)
        data = self._training_data(X, y, groups, sample_weight)
        if method == "bootstrap":
            workers, refit = Workers(self.n_jobs, self.verbose), partial(_refit, self._replica(), data)
            draws = bootstrap(refit, data.groups, data.classes, n_boot, self.random_state, workers)
            found = self._report(percentiles(draws, level), method, level, draws.any(axis=1).mean(axis=0))
            return replace(found, conditional=bool(self.n_components_ < data.varying.sum() or self._is_shrunk))
        if method != "debiased":
            is_grouped = data.n_groups < len(data)
            obstacle = "rows of one group are not independent" if is_grouped else self._asymptotic_obstacle(data)
            if obstacle is None:
                return self._report(self._asymptotic(data, level), "asymptotic", level, None)
            if method == "asymptotic":
                raise ValueError(f"method='asymptotic' does not hold here: {obstacle}. Use method='debiased'.")
        return self._debiased(data, level)

    def _debiased(self, data: Data, level: float) -> Inference:
        from widefit.envelope import debiased  # Imported here, so that predicting does not wait for numba.

        if data.n_groups < FEWEST_GROUPS:
            raise ValueError(f"Inference needs {FEWEST_GROUPS} independent samples, but X has {data.n_groups}.")
        positions, p = self._positions(data), data.X.shape[1]
        found = debiased.debiased(data, predictors=positions is None or debiased.has_ample_rows(data))
        estimate, error = np.zeros((2, len(found.estimate), len(self.x_mean_)))
        for wide, own in ((estimate, found.estimate), (error, found.std_error)):
            wide[:, self.predictor_columns], wide[:, self.covariate_columns_] = own[:, :p], own[:, p:]
        tests, frequency = uncertainty.in_units(wald(estimate, error, level, found.df), self.x_scale_), None
        if positions is None:
            statistics = np.abs(found.estimate / np.maximum(found.std_error, np.finfo(float).tiny))[:, :p].max(axis=0)
            frequency = self._among_terms(debiased.selection_frequency(data, statistics, self.random_state))
            frequency[self.covariate_columns_] = 1
        result = self._report(tests, "debiased", level, frequency, estimate / self.x_scale_)
        if positions is None:
            return result
        raw = replace(data, X=data.X * self.x_scale_[self.predictor_columns])
        return replace(
            result, in_use=np.isfinite(result.std_error), bands=uncertainty.band_tests(raw, positions, level)
        )

    def _solve(self, data: Data, cv: Any) -> Solution:
        raise NotImplementedError

    def _tunes_itself(self) -> bool:
        """Whether the fit may need folds, and so the replicates among the rows."""
        raise NotImplementedError

    def _asymptotic_obstacle(self, data: Data) -> str | None:
        """Why `_asymptotic` does not hold for this fit, or None if it does."""
        return f"{type(self).__name__} has no such formula"

    def _asymptotic(self, data: Data, level: float) -> Uncertainty:
        raise NotImplementedError

    def _fit(self, raw: Array, Y: Array, groups: Any, weights: Array, flat: bool, standards: Any = None) -> Self:
        """Fit to the terms that `_learn_names` gave. `flat` drops the axis of a single response."""
        codes = None if groups is None else group_codes(groups, len(raw))
        cv, rows = self._folds_of(Y, groups, weights > 0), np.flatnonzero(weights)
        if not weights.all():
            raw, Y, weights, codes = raw[rows], Y[rows], weights[rows], codes if codes is None else codes[rows]
        self._family().check(Y)
        values = self._learn_values(raw, Y, weights)
        self._learn_moments(values, weights)
        if codes is None and self._tunes_itself():
            codes = find_replicates(values, Y)
        data = self._data(values, Y, group_codes(codes, len(Y)), weights)
        pairs = None if standards is None else paired(standards, self._read)
        self._store(solution := self._solve(data, cv), data, flat)
        if pairs is None:
            self._calibrate(values, solution.scores + self._scores(np.zeros_like(values[:1])), data.classes)
            return self
        self.second_instrument_, moved = second_instrument(self, partial(self._twin, data, cv), data, values, pairs)
        values, classes = np.vstack([values, moved]), None if data.classes is None else np.tile(data.classes, 2)
        self._calibrate(values, self._scores(values), classes)
        return self

    def _twin(self, data: Data, cv: Any, X: Array) -> Self:
        """A copy that is fitted to other predictors in the same rows."""
        twin, other = copy.copy(self), replace(data, X=X)
        twin._store(twin._solve(other, cv), other, self.coef_.ndim == 1)
        return twin

    def _folds_of(self, Y: Array, groups: Any, used: Array) -> Any:
        """`cv` if it is a number, and else its folds, with the rows numbered among those that are `used`."""
        if self.cv is None or np.isscalar(self.cv):
            check_number("cv", self.cv, 2, whole=True)
            return self.cv
        classes, places = Data.of(None, Y, self._family()).classes, np.cumsum(used) - 1
        folds = make_folds(self.cv, len(Y), groups, classes)
        return [(places[a[used[a]]], places[b[used[b]]]) for a, b in folds if used[a].any() and used[b].any()]

    def _selection(self, data: Data, cv: Any) -> Selection:
        return Selection(
            Folds(data, cv, self.random_state, most=MOST_HELD_OUT, shuffle=False), Workers(self.n_jobs, self.verbose)
        )

    def _store(self, solution: Solution, data: Data, flat: bool) -> None:
        equation = solution.equation
        for name, value in solution.attributes.items():
            setattr(self, name, value)
        self.n_samples_, self.n_groups_, self.y_mean_ = len(data), data.n_groups, data.shares @ data.Y
        self.weighted_, self.nonlinear_terms_ = bool((data.weights != 1).any()), solution.terms
        self.selection_rule_, coef = solution.selection.rule, self._on_terms(equation)
        self.coef_, self.intercept_ = (coef[0], float(equation.intercept[0])) if flat else (coef, equation.intercept)
        self.components_, self.n_components_ = self._among_terms(solution.components), len(solution.components)
        self.support_ = in_use(self.components_)
        self.support_[self._spared] = True
        scores = data.adjust(solution.scores)[0]
        self.importance_ = self._among_terms(importance(scores, solution.components, equation.coef))
        self.second_instrument_ = None
        fitted = replace(data, family=self._family())
        self.residual_sizes_ = None if data.family.has_classes else _residual_sizes(solution, fitted)
        self.bands_ = None if self.axis_ is None else bands(self.axis_, self._in_bands(self.axis_))

    @property
    def _is_shrunk(self) -> bool:
        """Whether the fit shrinks all predictors, where others select some."""
        return self.route_ in ("average", "ridge")

    def _in_bands(self, axis: Array) -> Array:
        """The kept wavelengths or, for a fit that selects none, those of more than average importance."""
        order = in_order(axis)
        if not self._is_shrunk or not len(order := order[self.support_[order]]):
            return self.support_
        squares, chosen = np.square(self.importance_[order]), np.zeros(len(axis), bool)
        chosen[order] = ndimage.gaussian_filter1d(squares, BAND_WIDTH * len(order)) >= squares.mean()
        return chosen

    def _on_terms(self, equation: Equation) -> Array:
        """An equation's coefficients (r, p) on the terms, in their raw units."""
        coef = self._among_terms(equation.coef) / self.x_scale_
        coef[:, self.covariate_columns_] = equation.covariate_coef
        if self.offset_column_ is not None:
            coef[:, self.offset_column_] = 1
        return coef

    def _calibrate(self, values: Array, scores: Array, classes: Array | None) -> None:
        """A sample of the rows, with two for each kept predictor, gives the outlier limits of a taller table."""
        if len(values) > 2 * (enough := max(tall.SAMPLE_ROWS, 2 * self.support_.sum())):
            sample = np.sort(np.random.default_rng(0).choice(len(values), enough, replace=False))
            values, scores, classes = values[sample], scores[sample], classes if classes is None else classes[sample]
        parts = values, self.components_, self.x_mean_, self.x_scale_
        X, components, mean, scale = (part[..., self.predictor_columns] for part in parts)
        self.calibration_ = vars(Calibration.from_data(X, scores, components, mean, scale, classes, self._is_shrunk))

    def _training_data(self, X: Any, y: Any, groups: Any, sample_weight: Any) -> Data:
        """Raises ValueError where it can tell that these are not the training data."""
        data = self.data_of(X, y, groups, sample_weight)
        if len(data) != self.n_samples_:
            raise ValueError(f"X has {len(data)} rows, but the model was fitted on {self.n_samples_}. {SAME_DATA}")
        if self.weighted_ != (data.weights != 1).any():
            raise ValueError(f"The model was fitted with{'' if self.weighted_ else 'out'} sample_weight. {SAME_DATA}")
        x_mean, given = (self.x_mean_ / self.x_scale_)[self.predictor_columns], read_weights(sample_weight, len(y))
        own = given[given > 0] / given.sum()
        for name, table, mean, shares in (("X", data.X, x_mean, own), ("y", data.Y, self.y_mean_, data.shares)):
            size = np.maximum(table.max(axis=0), -table.min(axis=0))
            if table.shape[1] != len(mean) or (np.abs(shares @ table - mean) > SAME_MEAN * size).any():
                raise ValueError(f"{name} does not have the means of the training data. {SAME_DATA}")
        if groups is None and (found := find_replicates(np.hstack([data.X, data.covariates]), data.Y)) is not None:
            data = replace(data, groups=found)
        if data.n_groups > self.n_groups_:
            raise ValueError(f"The model was fitted on {self.n_groups_} groups of rows. Give inference those groups.")
        return data

    def _replica(self) -> Any:
        """A copy that solves resamples. Given folds would part the copies of a row."""
        cv = self.cv if isinstance(self.cv, Integral) else DEFAULT_FOLDS
        return copy.copy(self).set_params(n_jobs=None, verbose=False, cv=cv)

    def _report(
        self, found: Uncertainty, method: str, level: float, frequency: Array | None, estimate: Array | None = None
    ) -> Inference:
        """The record of arrays (r, p). Its table has the kept terms or, with an `estimate` of its own, all."""
        r, p = found.std_error.shape
        shaped = {name: array.reshape(self.coef_.shape) for name, array in found._asdict().items()}
        result = Inference(
            **shaped,
            table=pd.DataFrame(),
            method=method,
            level=level,
            selection_frequency=frequency,
            in_use=np.isfinite(shaped["std_error"]),
            estimate=estimate if estimate is None else estimate.reshape(self.coef_.shape),
        )
        columns = {
            "estimate": self.coef_ if estimate is None else estimate,
            **found._asdict(),
            "q_value": result.q_value,
        }
        columns |= {} if frequency is None else {"selection_frequency": frequency}
        listed = self.support_ if estimate is None else np.arange(p) != self.offset_column_
        responses = ("class", self.classes_) if r > 1 and self._family().has_classes else ("response", range(r))
        table = uncertainty.table_of(columns, listed, np.arange(p) if self.terms_ is None else self.terms_, responses)
        return replace(result, table=table, in_use=np.isfinite(result.std_error))

    def _from_format_1(self) -> None:
        super()._from_format_1()
        self.weighted_, self.nonlinear_terms_, self.selection_rule_ = False, (), ""
        self.residual_sizes_ = None
        self.selection_["weight"] = self.selection_["chosen"] * 1.0


class ComponentRegressor(MultiOutputMixin, RegressorMixin, FittedRegressor, ComponentModel):
    """Such a model of measurements or counts."""

    def _fit_responses(self, X: Any, y: Any, groups: Any, sample_weight: Any, standards: Any) -> Self:
        raw = self._learn_names(X)
        y = inputs.read_responses(y, len(raw))
        if not self._family().is_linear and y[0].size > 1:
            raise ValueError(f"y has {y[0].size} columns, but family={self.family_!r} takes one. Fit a model to each.")
        weights = read_weights(sample_weight, len(y))
        return self._fit(raw, y.reshape(len(y), -1), groups, weights, y.ndim == 1, standards)


def _residual_sizes(solution: Solution, data: Data) -> ResidualSizes | None:
    """Held-out ones, or else the fit's own where its parameters are few enough to allow for."""
    if solution.held_out is not None:
        return ResidualSizes.of(data, solution.selection.folds.rows, solution.held_out)
    n, count = data.n_groups, data.fixed[0].shape[1] + solution.equation.n_kept
    if 2 * max(count, data.X.shape[1]) > n:
        return None
    on_scores = replace(solution.equation, coef=solution.equation.coef @ solution.components.T)
    return in_sample_sizes(on_scores, replace(data, X=solution.scores), n, count)


def in_sample_sizes(equation: Equation, data: Data, n: int, count: int) -> ResidualSizes:
    """From the residuals of some rows of a fit with `count` parameters to n groups, enlarged as new rows' would be."""
    rows = slice(None, None, -(-len(data) // tall.SAMPLE_ROWS))
    eta = equation.at(data.X[rows], data.covariates[rows], data.offset[rows])
    return ResidualSizes.of(data, np.arange(len(data))[rows], eta, np.sqrt((n + count) / (n - count)))


def _refit(model: ComponentModel, data: Data, rows: Array) -> tuple[Array, bool]:
    """The coefficients (r, p) on a resample. Copies of a row share its group, and so its fold."""
    solution = model._solve(data.take(rows), model.cv)
    return model._on_terms(solution.equation), solution.attributes["converged_"]
