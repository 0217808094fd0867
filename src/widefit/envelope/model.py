"""What the envelope's regressor and classifier share: check the arguments, call the selection, store its answer."""

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widefit.core.checks import check_choice, check_number, is_auto
from widefit.core.folds import group_codes
from widefit.core.inference import Uncertainty, wald
from widefit.core.types import Array
from widefit.envelope import inference, inputs, tall
from widefit.envelope.base import ComponentModel
from widefit.envelope.diagnostics import importance
from widefit.envelope.objective.moments import varies

if TYPE_CHECKING:
    from widefit.envelope.routes import Request
    from widefit.envelope.selection import Choice


class EnvelopeModel(ComponentModel):
    """An envelope model of any family. The arguments are described in `EnvelopePLSRegressor`."""

    def _fit(
        self,
        X: Array,
        names: Array | None,
        Y: Array,
        classes: Array | None,
        groups: Any,
        family: str,
        link: str,
        flat: bool,
    ) -> Self:
        # Imported here, so that predicting does not wait for numba.
        from widefit.envelope.objective.likelihood import Likelihood
        from widefit.envelope.objective.responses import Gaussian
        from widefit.envelope.selection import choose

        request = self._request(names, X.shape[1], groups, classes)
        n_groups = int(group_codes(groups, len(X)).max()) + 1
        columns, x_scale = inputs.scaled(X, self.scale)
        choice = choose(columns, Gaussian(Y) if family == "gaussian" else Likelihood(Y, family, link), request)
        fit = choice.fit
        self._store(X, names, x_scale * choice.x_scale, fit.coef, fit.intercept, fit.components, flat)
        self._store_choice(choice, family, link, Y, n_groups)
        self._warn()
        return self

    def _fit_tall(self, X: Any, Y: Array, groups: Any, flat: bool) -> bool:
        """Fit continuous responses from the moments of a table outside memory. False if its rows are needed."""
        from widefit.envelope.objective.responses import Gaussian
        from widefit.envelope.selection import choose_by_moments

        p = X.shape[1]
        request = self._request(None, p, groups, None)
        if request.needs_rows:
            return False
        n_groups = int(group_codes(groups, len(Y)).max()) + 1
        summary = tall.summarise(X, Y, partial(inputs.read_chunk, self.preprocess))
        rows, x_mean, sample = summary.stand_in(), summary.mean[:p], summary.sample[:, :p]
        columns, x_scale = inputs.scaled(rows[:, :p], self.scale)
        choice = choose_by_moments(columns, Gaussian(rows[:, p:], stands_for=summary.n), request)
        if choice is None:
            return False
        coef, components = choice.fit.coef, choice.fit.components
        intercept = summary.mean[p:] - coef @ (x_mean / x_scale)
        # The sample gives the limits for outliers, about the mean of all rows. The rest comes from the moments.
        self._store(sample - sample.mean(axis=0) + x_mean, None, x_scale, coef, intercept, components, flat)
        self.n_samples_, self.x_mean_ = summary.n, x_mean
        self.importance_ = importance(columns @ components.T, components, coef)
        self._store_choice(choice, "gaussian", "identity", Y, n_groups)
        self._warn()
        return True

    def _request(self, names: Array | None, p: int, groups: Any, classes: Array | None) -> "Request":
        from widefit.envelope.routes import Request

        support = None if self.support is None else inputs.read_support(self.support, names, p)
        self._check_arguments(p, support)
        return Request(
            d=None if is_auto(self.n_components) else int(self.n_components),
            alpha=None if is_auto(self.alpha) else float(self.alpha),
            covariance=self.covariance,
            criterion=self.criterion,
            exponent=None if is_auto(self.exponent) else float(self.exponent),
            support=support,
            cv=self.cv,
            groups=groups,
            classes=classes,
            random_state=self.random_state,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )

    def _store_choice(self, choice: "Choice", family: str, link: str, Y: Array, n_groups: int) -> None:
        fit = choice.fit
        self.family_, self.link_, self.y_mean_, self.n_groups_ = family, link, Y.mean(axis=0), n_groups
        self.route_, self.covariance_, self.ridge_ = choice.route, choice.covariance, choice.ridge
        self.alpha_, self.exponent_, self.penalty_weights_ = fit.alpha, fit.exponent, fit.weights
        self.objective_, self.selection_ = fit.objective, choice.table
        self.converged_, self.n_iter_, self.separated_ = fit.converged, fit.n_iter, fit.separated

    def _linear_predictor(self, X: Any) -> Array:
        return np.concatenate(tall.map_rows(partial(ComponentModel._linear_predictor, self), X))

    def _check_arguments(self, p: int, support: Array | None) -> None:
        largest = p if support is None else int(support.sum())
        check_number("n_components", self.n_components, 0, largest, whole=True, auto=True)
        check_number("alpha", self.alpha, 0, auto=True)
        check_number("exponent", self.exponent, 0, auto=True)
        check_choice("covariance", self.covariance, ["auto", "sample", "ridge", "spice"])
        check_choice("criterion", self.criterion, ["auto", "cv", "bic", "aic", "lrt"])
        if support is not None and self.alpha not in ("auto", 0):
            raise ValueError(f"alpha={self.alpha!r} cannot select among a known support. Leave out one of the two.")

    def _warn(self) -> None:
        if self.separated_:
            parted = "zero counts from the others" if self.family_ == "poisson" else "classes"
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

    def _training_mean(self) -> Array:
        return self.y_mean_

    def _replica(self) -> Any:
        replica = super()._replica()
        if self.support is not None:
            names = getattr(self, "feature_names_in_", None)
            replica.support = inputs.read_support(self.support, names, self.n_features_in_)
        return replica

    def _asymptotic_obstacle(self, X: Array) -> str | None:
        if not self.n_components_:
            return "the model has no components"
        if self.route_ != "paper":
            return f"the fit took the {self.route_} route, and the formula is for the sample covariance of all columns"
        if self.separated_:
            return "the training data are separated"
        if len(X) <= self.n_components_ + 1 or inference.is_collinear(X):
            return "the columns of X are linearly dependent, or as many as the rows"
        return None

    def _asymptotic(self, X: Array, y: Array, Y: Array, level: float) -> Uncertainty:
        """The penalty shrinks small effects and drops smaller ones, so intervals round `coef_` would miss them."""
        if self.support is not None or (self.alpha_ == 0 and (self.support_ == varies(X)).all()):
            return self._wald(X, Y, level)
        coef, kept = np.atleast_2d(self.coef_), self.support_
        found = self._unpenalised(X, y, None)._wald(X, Y, level)
        if not kept.all():
            oracle = self._unpenalised(X, y, kept)._wald(X, Y, level)
            found = Uncertainty(*np.where(kept, oracle, found))
        low, high = np.minimum(found.ci_low, coef), np.maximum(found.ci_high, coef)
        return Uncertainty(found.std_error, low, high, np.where(kept, found.p_value, 1.0))

    def _unpenalised(self, X: Array, y: Array, support: Array | None) -> "EnvelopeModel":
        settings = {"n_components": self.n_components_, "alpha": 0, "covariance": "sample", "criterion": "bic"}
        with warnings.catch_warnings():
            # Separation among all the columns shows as wide intervals, and is no fault of the user's own fit.
            warnings.filterwarnings("ignore", "The scores separate")
            return self._replica().set_params(**settings, support=support).fit(X, y)

    def _wald(self, X: Array, Y: Array, level: float) -> Uncertainty:
        coef, scale = np.atleast_2d(self.coef_), self.x_scale_
        errors = inference.standard_errors(
            X / scale, Y, coef * scale, np.atleast_1d(self.intercept_), self.components_, self.family_, self.link_
        )
        if self.family_ != "gaussian":
            return wald(coef, errors / scale, level)
        # The variance was estimated with the divisor n, and Student's intervals need the degrees of freedom.
        df = len(X) - self.n_components_ - 1
        return wald(coef, errors / scale * np.sqrt(len(X) / df), level, df)._replace(std_error=errors / scale)
