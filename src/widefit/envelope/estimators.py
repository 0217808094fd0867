"""The scikit-learn face of envelope PLS: check the input, call one solver, store the answer."""

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from widefit.core.checks import check_choice, check_length, check_number, is_auto
from widefit.core.saving import SavedModel
from widefit.core.types import Array
from widefit.envelope import inputs
from widefit.envelope.criteria import CRITERIA
from widefit.envelope.moments import Moments, varies

if TYPE_CHECKING:
    from widefit.envelope.linear import Fit


class EnvelopePLSRegressor(MultiOutputMixin, RegressorMixin, TransformerMixin, SavedModel):
    """Envelope-based sparse PLS (Zhu and Su, 2020), for more rows than predictors and responses together.

    Minimises log|G' S_X|Y G| + log|G' S_X^-1 G| - 2 log|G'G| + alpha sum_i w_i |g_i| over bases G (p, d) whose pivot
    rows are the identity, then regresses y on the scores X G. The weights w come from the dense fit.

    Parameters
    ----------
    n_components : int or "auto"
        The envelope's dimension d: 0 gives the mean and p least squares. It is lowered to the rank of X.
    alpha : float or "auto"
        The penalty. 0 gives the dense predictor envelope.
    family, link, covariance
        Only the Gaussian family, the identity link and the sample covariance are available.
    criterion : "auto", "bic", "aic" or "lrt"
        "bic" is the paper's, and "auto" corrects it for small samples. "lrt" tests d, and leaves alpha to "bic".
    scale : bool
        Whether to fit on columns of unit variance. `coef_` is in the units of the raw X either way.
    support : column numbers, names or a mask, optional
        Known active predictors. This gives the oracle model, which has no penalty.
    cv, n_jobs, random_state, verbose
        Without effect on these criteria: the fit is deterministic and uses no folds.

    Attributes
    ----------
    coef_, intercept_ : (p,) and a float, or (r, p) and (r,) for a 2-D y
    support_ : (p,) bool
    components_ : (d, p), orthonormal rows that act on `(X - x_mean_) / x_scale_`
    penalty_weights_ : (p,), the weights w: 0 at the pivots, and everywhere if `alpha_` is 0
    objective_ : the objective without its penalty
    selection_ : DataFrame, a row for each candidate tried; scores compare within one stage and path
    n_components_, alpha_, converged_, n_iter_
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        alpha: float | str = "auto",
        *,
        family: str = "gaussian",
        link: str | None = None,
        covariance: str = "auto",
        criterion: str = "auto",
        cv: Any = 5,
        scale: bool = False,
        support: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.family = family
        self.link = link
        self.covariance = covariance
        self.criterion = criterion
        self.cv = cv
        self.scale = scale
        self.support = support
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit to X (n, p) and y, (n,) or (n, r). `groups` marks replicates, which matter only to folds."""
        names = inputs.column_names(X)
        X = inputs.read_predictors(X)
        y = inputs.read_responses(y, len(X))
        Y = y.reshape(len(X), -1)
        if groups is not None:
            check_length("groups", len(groups), len(X))
        support = None if self.support is None else inputs.read_support(self.support, names, X.shape[1])
        self._check_arguments(X.shape[1], support)
        _check_size(X, Y)

        x_scale = np.where(varies(X), X.std(axis=0), 1.0) if self.scale else np.ones(X.shape[1])
        moments = Moments.from_data(X / x_scale if self.scale else X, Y)
        fit = self._solve(moments, support)

        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = names
        self.n_features_in_ = X.shape[1]
        self.x_mean_, self.x_scale_ = moments.x_mean * x_scale, x_scale
        self.coef_ = (fit.coef if y.ndim == 2 else fit.coef[0]) / x_scale
        self.intercept_ = fit.intercept if y.ndim == 2 else float(fit.intercept[0])
        self.components_, self.n_components_ = fit.components, len(fit.components)
        self.support_ = fit.components.any(axis=0)
        self.alpha_, self.penalty_weights_, self.objective_ = fit.alpha, fit.weights, fit.objective
        self.selection_ = pd.DataFrame(list(fit.candidates))
        self.converged_, self.n_iter_ = fit.converged, fit.n_iter
        if not fit.converged:
            warnings.warn(
                f"The envelope did not converge in {fit.n_iter} iterations, so its coefficients and support are "
                "approximate. Try fewer components, alpha=0 or scale=True.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: Any) -> Array:
        """The responses' means. A DataFrame's columns are matched by name, and others are ignored."""
        return self._read(X) @ self.coef_.T + self.intercept_

    def transform(self, X: Any) -> Array:
        """The scores (n, d), centred on the training data."""
        return (self._read(X) - self.x_mean_) @ (self.components_ / self.x_scale_).T

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the scores."""
        check_is_fitted(self)
        return np.array([f"component{j}" for j in range(self.n_components_)], dtype=object)

    def _read(self, X: Any) -> Array:
        check_is_fitted(self)
        return inputs.read_new_predictors(X, getattr(self, "feature_names_in_", None), self.n_features_in_)

    def _check_arguments(self, p: int, support: Array | None) -> None:
        largest = p if support is None else int(support.sum())
        check_number("n_components", self.n_components, 0, largest, whole=True, auto=True)
        check_number("alpha", self.alpha, 0, auto=True)
        check_choice("family", self.family, ["gaussian"])
        check_choice("link", self.link, [None, "identity"])
        check_choice("covariance", self.covariance, ["auto", "sample"])
        check_choice("criterion", self.criterion, CRITERIA)
        check_choice("scale", self.scale, [False, True])
        if support is not None and self.alpha not in ("auto", 0):
            raise ValueError(f"alpha={self.alpha!r} cannot select among a known support. Leave out one of the two.")

    def _solve(self, moments: Moments, support: Array | None) -> "Fit":
        from widefit.envelope import linear  # Imported here, so that predicting does not wait for numba.

        d = None if is_auto(self.n_components) else int(self.n_components)
        if support is not None:
            return linear.fit_oracle(moments, support, d, self.criterion)
        return linear.fit_sparse(moments, d, None if is_auto(self.alpha) else float(self.alpha), self.criterion)


def _check_size(X: Array, Y: Array) -> None:
    (n, p), r = X.shape, Y.shape[1]
    if n <= p + r:
        raise ValueError(
            f"X has {n} samples, but its {p} predictors and {r} responses need more than {p + r} "
            "for the sample covariance to have an inverse. Use more rows or fewer columns."
        )
