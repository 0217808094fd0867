"""What the envelope's regressor and classifier share: check the arguments, call the policy, store its answer."""

import warnings
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widefit.core.checks import check_choice, check_number, is_auto
from widefit.core.data import Data
from widefit.core.families import Family
from widefit.core.folds import group_codes
from widefit.core.inference import Uncertainty
from widefit.core.selection import Selection
from widefit.core.types import Array
from widefit.envelope import inference, inputs, tall
from widefit.envelope.arguments import CRITERIA, EARLY, Arguments
from widefit.envelope.base import ComponentModel, Solution, in_sample_sizes
from widefit.envelope.uncertainty import in_units

if TYPE_CHECKING:
    from widefit.envelope.policy import Choice

SETTINGS = ("stage", "n_components", "n_kept", "alpha", "exponent", "ridge", "objective")
# A family's own parameter and the fit are renewed in turn, until the first changes by less than this share: closely
# where the fit is a formula, and roughly where held-out rows chose it.
SETTLED, ROUGHLY_SETTLED, MOST_ROUNDS = 1e-9, 0.25, 40


class EnvelopeModel(ComponentModel):
    """An envelope model of any family. The arguments are described in `EnvelopePLSRegressor`."""

    @property
    def could_be_nonlinear(self) -> bool:
        """Whether `nonlinear` is off, and the other arguments would allow it."""
        return not (self.nonlinear or self.max_features or self._arguments().tune_the_envelope)

    def _solve(self, data: Data, cv: Any) -> Solution:
        # Imported here, so that predicting does not wait for numba.
        from widefit.envelope.policy import Policy

        if len(data) < 2:
            raise ValueError("X has 1 sample, from which nothing can be learned. Give more rows.")
        if not is_auto(self.n_components) and self.n_components >= data.count:
            raise ValueError(
                f"n_components={self.n_components} is more than {len(data)} samples allow. "
                f"Use at most {len(data) - 1}, or 'auto'."
            )
        arguments = replace(self._arguments(), support=self._support())
        arguments = arguments if arguments.tune_the_envelope else replace(arguments, positions=self._positions(data))
        offset, (data, spread) = data.offset, _standardised(data)
        for _ in range(MOST_ROUNDS):
            selection = self._selection(data, cv)
            choice = Policy(selection, arguments).choose()
            family = data.family if data.family.is_linear else _estimated(choice, selection)
            enough = ROUGHLY_SETTLED if choice.held_out is not None else SETTLED
            if abs(family.dispersion - data.family.dispersion) <= enough * family.dispersion:
                break
            data = replace(data, family=family)
        return _solution(choice, selection, spread, offset - data.offset, family.dispersion)

    def _fit_tall(self, X: Any, Y: Array, groups: Any, flat: bool) -> bool:
        """Fit continuous responses from the moments of a table outside memory. False if its rows are needed."""
        from widefit.envelope.policy import Policy

        if self._arguments().need_rows:
            return False
        n_groups, first = (
            int(group_codes(groups, len(Y)).max()) + 1,
            self._learn_names(np.asarray(X[: tall.SAMPLE_ROWS])),
        )
        self._learn_values(first, Y[: len(first)], np.ones(len(first)))
        summary, p = tall.summarise(X, Y, partial(_read_chunk, self)), first.shape[1]
        rows, sample = summary.stand_in(), summary.sample[:, :p]
        weights = np.full(len(rows), summary.n / len(rows))
        self._learn_moments(rows[:, :p], weights)
        data = self._data(rows[:, :p], rows[:, p:], np.arange(len(rows)), weights)
        standard, spread = _standardised(data)
        selection = self._selection(standard, self.cv)
        choice = Policy(selection, replace(self._arguments(), support=self._support())).without_folds()
        if choice is None:
            return False
        self._store(solution := _solution(choice, selection, spread, data.offset, 0.0), data, flat)
        self.n_samples_, self.n_groups_, self.y_mean_, self.weighted_ = summary.n, n_groups, summary.mean[p:], False
        own = self._data(sample, summary.sample[:, p:], np.arange(len(sample)), np.ones(len(sample)))
        self.residual_sizes_ = in_sample_sizes(solution.equation, own, summary.n, p)
        # The sample gives the limits for outliers, about the mean of all rows.
        sample = sample - sample.mean(axis=0) + self.x_mean_
        self._calibrate(sample, self._scores(sample), None)
        return True

    def _tunes_itself(self) -> bool:
        return any(map(is_auto, (self.n_components, self.alpha))) or self.covariance != "sample"

    def _arguments(self) -> Arguments:
        """The checked arguments. `support` holds a placeholder until the columns are known."""
        check_number("n_components", self.n_components, 0, whole=True, auto=True)
        check_number("alpha", self.alpha, 0, auto=True)
        check_number("exponent", self.exponent, 0, auto=True)
        check_choice("covariance", self.covariance, ["auto", "sample", "ridge", "spice"])
        check_choice("criterion", self.criterion, list(CRITERIA))
        check_choice("route", self.route, ["auto", "paper"])
        check_choice("nonlinear", self.nonlinear, [False, True])
        if self.max_features is not None:
            check_number("max_features", self.max_features, 1, whole=True)
        return Arguments(
            d=None if is_auto(self.n_components) else int(self.n_components),
            alpha=None if is_auto(self.alpha) else float(self.alpha),
            covariance=self.covariance,
            criterion=self.criterion,
            exponent=None if is_auto(self.exponent) else float(self.exponent),
            support=None if self.support is None else np.zeros(0, bool),
            route=self.route,
            max_features=self.max_features,
            nonlinear=bool(self.nonlinear),
        )

    def _support(self) -> Array | None:
        """The known active predictors, as a mask. It also checks the dimension against the columns."""
        mask = self._named_terms("support")[self.predictor_columns]
        if self.support is not None and not mask.any():
            raise ValueError(f"support={self.support!r} is not possible. Mark at least one predictor.")
        largest = len(mask) if self.support is None else int(mask.sum())
        check_number("n_components", self.n_components, 0, largest, whole=True, auto=True)
        return None if self.support is None else mask

    def _store(self, solution: Solution, data: Data, flat: bool) -> None:
        super()._store(solution, data, flat)
        self.penalty_weights_ = self._among_terms(solution.attributes["penalty_weights_"])
        if not is_auto(self.exponent):
            self.exponent_ = float(self.exponent)
        if self.separated_:
            parted = "classes" if data.family.has_classes else "zero counts from the others"
            warnings.warn(
                f"The scores separate the {parted} in the training data, which therefore do not fix the size of the "
                "coefficients. They were kept finite. Check the predictions on new samples.",
                UserWarning,
                stacklevel=4,
            )
        if not self.converged_:
            warnings.warn(
                f"The envelope did not converge in {self.n_iter_} iterations, so its coefficients and support are "
                "approximate. Try fewer components, alpha=0 or scale=True.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _asymptotic_obstacle(self, data: Data) -> str | None:
        if not self.n_components_:
            return "the model has no components"
        if self.route_ != "paper":
            return f"the fit took the {self.route_} route, and the formula is for the sample covariance of all columns"
        if (self.selection_["stage"] == EARLY).any():
            return "the descent was stopped early, and the formula is for a minimum"
        if self.separated_:
            return "the training data are separated"
        if len(self._spared) or self.weighted_:
            return "the formula allows for no covariates, offset or weights"
        if len(data) <= self.n_components_ + 1 or inference.is_collinear(data.X):
            return "the columns of X are linearly dependent, or as many as the rows"
        if inference.is_overdispersed(data, data.X @ (np.atleast_2d(self.coef_) * self.x_scale_).T + self.intercept_):
            return "the responses vary more than their family allows"
        return None

    def _asymptotic(self, data: Data, level: float) -> Uncertainty:
        """The penalty shrinks small effects and drops smaller ones, so intervals round `coef_` would miss them."""
        coef, kept = np.atleast_2d(self.coef_) * self.x_scale_, self.support_
        if self.support is not None or (self.alpha_ == 0 and (kept == data.varying).all()):
            found = inference.intervals(data, coef, np.atleast_1d(self.intercept_), self.components_, level)
        else:
            found = self._unpenalised(data, None, level)
            if not kept.all():
                found = Uncertainty(*np.where(kept, self._unpenalised(data, kept, level), found))
            low, high = np.minimum(found.ci_low, coef), np.maximum(found.ci_high, coef)
            found = Uncertainty(found.std_error, low, high, np.where(kept, found.p_value, 1.0))
        return in_units(found, self.x_scale_)

    def _unpenalised(self, data: Data, support: Array | None, level: float) -> Uncertainty:
        settings = {"n_components": self.n_components_, "alpha": 0, "covariance": "sample", "criterion": "bic"}
        fit = (
            self._replica()
            .set_params(**settings, support=support, max_features=None, nonlinear=False)
            ._solve(data, self.cv)
        )
        return inference.intervals(data, fit.equation.coef, fit.equation.intercept, fit.components, level)


def _standardised(data: Data) -> tuple[Data, Array]:
    """Continuous responses, less the offset, over their spread (r,), so that each counts alike in held-out errors."""
    if not data.family.is_linear:
        return data, np.ones(data.Y.shape[1])
    spread = np.linalg.norm(data.adjusted_responses[0], axis=0)
    spread[spread == 0] = 1
    return data.with_responses((data.Y - data.offset[:, None]) / spread), spread


def _estimated(choice: Choice, selection: Selection) -> Family:
    """The family with its own parameter fitted, to the held-out rows if there are any."""
    data = selection.folds.data
    rows = np.arange(len(data)) if choice.held_out is None else selection.folds.rows
    eta = choice.fit.on(data) if choice.held_out is None else choice.held_out
    return data.family.estimated(data.Y[rows], eta, np.broadcast_to(data.weights[rows, None], eta.shape))


def _solution(choice: Choice, selection: Selection, spread: Array, offset: Array, dispersion: float) -> Solution:
    """The choice in the units of the responses, which had lost `offset` and been divided by `spread`."""
    fit, units = choice.fit, spread[:, None]
    own = fit.equation
    equation = replace(
        own, intercept=own.intercept * spread, coef=own.coef * units, covariate_coef=own.covariate_coef * units
    )
    attributes = {
        "route_": choice.route,
        "covariance_": choice.covariance,
        "ridge_": choice.ridge,
        "alpha_": fit.alpha,
        "exponent_": fit.exponent,
        "penalty_weights_": fit.weights,
        "objective_": fit.objective,
        "selection_": selection.table(SETTINGS),
        "converged_": fit.converged,
        "n_iter_": fit.n_iter,
        "separated_": fit.separated,
        "dispersion_": dispersion,
    }
    held_out = None if choice.held_out is None else choice.held_out * spread + offset[selection.folds.rows, None]
    terms = tuple(replace(term, coef=term.coef * units) for term in choice.terms)
    scores = selection.folds.data.X @ fit.components.T
    return Solution(equation, fit.components, scores, selection, attributes, terms, held_out)


def _read_chunk(model: EnvelopeModel, X: Any) -> Array:
    return model._preprocessed(inputs.read_predictors(np.asarray(X), {}))
