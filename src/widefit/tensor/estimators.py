"""The tensor GEE estimators: they validate, call the solver, and store the answer in the units of the raw data."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, column_or_1d

from widefit.core.checks import check_choice, check_finite, check_length, check_number, listing
from widefit.core.families import LINKS, family_and_link
from widefit.core.saving import SavedModel
from widefit.core.types import Array
from widefit.tensor.blocks import Blocks
from widefit.tensor.correlation import CORRELATIONS, Visits, working_correlation
from widefit.tensor.scans import as_scans


class _TensorGEE(SavedModel):
    def _fit(self, X: Any, y: Array, groups: Any, family_name: str) -> Self:
        from widefit.tensor.problem import Problem
        from widefit.tensor.solver import Fit, solve
        from widefit.tensor.starts import Level, largest_rank, lift

        scans = as_scans(X, groups)
        check_length("y", len(y), len(scans))
        family, link = family_and_link(family_name, self.link)
        family.check(y)
        check_choice("correlation", self.correlation, list(CORRELATIONS))
        check_choice("moments", self.moments, ["corrected", "plain"])
        check_choice("penalty", self.penalty, [None])
        images = Blocks(scans.images, scans.rows, scans.mask)
        check_number("rank", self.rank, 0, largest_rank(images.shape), whole=True)
        visits = Visits.of(scans.subjects, scans.times)
        if self.correlation in ("ar1", "unstructured") and (visits.gaps == 0).any():
            first, second = (rows[visits.gaps == 0][0] for rows in visits.pairs(1))
            raise ValueError(
                f"Rows {first} and {second}, counting from 0, are both subject {scans.subjects[first]} at time "
                f"{visits.times[first]:g}. Correct one, or use correlation='exchangeable'."
            )
        centre, spread = scans.covariates.mean(axis=0), np.ptp(scans.covariates, axis=0)
        spread[spread == 0] = np.inf
        covariates = np.column_stack([np.ones(len(y)), (scans.covariates - centre) / spread])
        problem = Problem(images, covariates, y, visits, family, link)
        correlation = working_correlation(self.correlation, visits)
        base = solve(
            problem, Fit(problem.intercept_only(), working_correlation("independence", visits)), tolerance=0.01
        ).point
        level = Level.of(problem, base)
        start = lift(problem, base, level.start(self.rank)) if self.rank else base
        fit = solve(problem, Fit(start, correlation), corrected=self.moments == "corrected")
        fixed, cp = fit.coefficients()
        coef = np.where(level.survey.varies, cp.image(), 0)
        self.coef_ = coef.reshape(scans.image_shape)
        self.covariate_coef_ = fixed[1:] / spread
        self.intercept_ = float(fixed[0] - self.covariate_coef_ @ centre - np.vdot(coef, level.survey.mean))
        modes = iter(mode.T * cp.weights ** (1 / len(cp.shape)) for mode in cp.directions)
        self.factors_ = [next(modes) if size > 1 else np.ones((1, cp.rank)) for size in scans.image_shape]
        self.factors_[0] = next(modes, self.factors_[0])
        self.rank_ = cp.rank
        params = fit.correlation.params
        self.correlation_params_ = (
            np.sign(params) * np.abs(params) ** (1 / visits.step) if self.correlation == "ar1" else params
        )
        self.scale_, self.n_iter_, self.converged_ = fit.scale, fit.n_iter, bool(fit.converged and fit.df < len(y))
        self.penalty_, self.alpha_, self.link_ = None, 0.0, link.name
        self.affine_, self.mask_, self.covariate_names_ = scans.affine, scans.mask, scans.covariate_names
        if not self.converged_:
            warnings.warn("The fit did not converge. Use a lower rank or a penalty.", ConvergenceWarning, stacklevel=3)
        return self

    @property
    def coef_img_(self) -> Any:
        import nibabel

        if self.affine_ is None:
            raise AttributeError("coef_img_ exists only for a model fitted on NIfTI images.")
        return nibabel.Nifti1Image(self.coef_, self.affine_)

    def _mean(self, X: Any) -> Array:
        check_is_fitted(self)
        scans = as_scans(X).on_grid(self.affine_, self.coef_.shape)
        if scans.covariates.shape[1] != len(self.covariate_coef_):
            raise ValueError(f"X has {scans.covariates.shape[1]} covariates, not {len(self.covariate_coef_)}.")
        eta = Blocks(scans.images, scans.rows, self.mask_).dot(self.coef_)
        return LINKS[self.link_].mean(eta + scans.covariates @ self.covariate_coef_ + self.intercept_)


class TensorGEERegressor(RegressorMixin, _TensorGEE):
    def __init__(
        self,
        rank: int = 1,
        *,
        correlation: str = "exchangeable",
        penalty: str | None = None,
        alpha: float | str = "auto",
        family: str = "gaussian",
        link: str | None = None,
        moments: str = "corrected",
        n_jobs: int | None = None,
        random_state: int = 0,
        verbose: bool = False,
    ) -> None:
        self.rank, self.correlation, self.penalty, self.alpha = rank, correlation, penalty, alpha
        self.family, self.link, self.moments = family, link, moments
        self.n_jobs, self.random_state, self.verbose = n_jobs, random_state, verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        check_choice("family", self.family, ["gaussian", "poisson", "gamma"])
        y = column_or_1d(y, dtype=float, warn=True)
        check_finite("y", y)
        return self._fit(X, y, groups, self.family)

    def predict(self, X: Any) -> Array:
        return self._mean(X)


class TensorGEEClassifier(ClassifierMixin, _TensorGEE):
    def __init__(
        self,
        rank: int = 1,
        *,
        correlation: str = "exchangeable",
        penalty: str | None = None,
        alpha: float | str = "auto",
        link: str = "logit",
        moments: str = "corrected",
        n_jobs: int | None = None,
        random_state: int = 0,
        verbose: bool = False,
    ) -> None:
        self.rank, self.correlation, self.penalty, self.alpha = rank, correlation, penalty, alpha
        self.link, self.moments = link, moments
        self.n_jobs, self.random_state, self.verbose = n_jobs, random_state, verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        self.classes_, codes = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        if len(self.classes_) != 2:
            raise ValueError(f"y holds the classes {listing(self.classes_)}. Give exactly two classes.")
        return self._fit(X, codes.astype(float), groups, "binomial")

    def predict_proba(self, X: Any) -> Array:
        mu = self._mean(X)
        return np.column_stack([1 - mu, mu])

    def predict(self, X: Any) -> Array:
        return self.classes_[(self._mean(X) > 0.5).astype(int)]
