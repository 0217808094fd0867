"""What both tensor estimators share: validate, call the selection, and store the answer in the raw data's units."""

import copy
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from widefit.core.checks import check_choice, check_length, check_number, is_auto, listing
from widefit.core.families import Family, family_named
from widefit.core.links import EDGE, LINKS, Link
from widefit.core.saving import SavedModel
from widefit.core.types import Array
from widefit.images.grids import as_nifti
from widefit.images.reduction import Reduction
from widefit.images.scans import Scans, as_scans
from widefit.tensor.correlation import CORRELATIONS, Independence
from widefit.tensor.cp import CP
from widefit.tensor.forecast import TIMED, FittedCorrelation, check_distinct_times, expected_residuals
from widefit.tensor.inference.methods import InferenceMixin
from widefit.tensor.threads import pass_threads
from widefit.tensor.visits import Visits

if TYPE_CHECKING:
    from widefit.tensor.selection import Choice, Request
    from widefit.tensor.solver.problem import Problem


class TensorModel(InferenceMixin, SavedModel):
    """A tensor GEE. Prediction compiles nothing, so the solver is imported only to fit."""

    def _family_and_link(self) -> tuple[Family, Link]:
        raise NotImplementedError

    def _read_target(self, y: Any) -> Array:
        """The responses as floats (rows,)."""
        raise NotImplementedError

    def _learn_target(self, y: Any) -> Array:
        """The same for the training responses, from which a classifier takes its classes."""
        return self._read_target(y)

    def _fit(self, X: Any, y: Any, groups: Any) -> Self:
        scans = as_scans(X, groups)
        validate_data(self, X if isinstance(X, pd.DataFrame) else scans, skip_check_array=True)
        return self._fit_resample(scans, y, scans.subjects)

    def _fit_resample(self, scans: Scans, y: Any, fold_groups: Array) -> Self:
        """Fit, with folds that keep `fold_groups` (rows,) whole."""
        from widefit.tensor.selection import choose

        with pass_threads(self.n_jobs) as threads:
            problem, centre, spread, mean = self._prepare(scans, self._learn_target(y), threads)
            request = self._request(problem, fold_groups)
            if self.correlation in TIMED:
                check_distinct_times(scans, "X")
            choice = choose(problem, request)
        self._store_data(scans, problem)
        self._store_choice(choice, problem.visits)
        self.factors_ = _factors(choice.cp, problem.images.source.shape[1:])
        image = np.where(choice.survey.varies, choice.cp.image(), 0)
        self.coef_ = Reduction.of(self.downsample, scans.image_shape, scans.mask).expand(image)
        self.covariate_coef_ = choice.fixed[1:] / spread
        self.intercept_ = float(choice.fixed[0] - self.covariate_coef_ @ centre - np.vdot(image, choice.survey.mean))
        mean = choice.survey.mean if mean is None else mean
        self.mean_image_ = mean.reshape(scans.image_shape).astype(np.float32)
        self._warn(request, problem.y)
        return self

    def _problem(self, scans: Scans, y: Array) -> tuple["Problem", Array, Array]:
        """The problem, whose covariates are ones and then (Z - centre) / spread, with that centre and spread."""
        return self._prepare(scans, y)[:3]

    def _prepare(self, scans: Scans, y: Array, threads: int = 1) -> tuple["Problem", Array, Array, Array | None]:
        """The same, and the mean of the original images if they were reduced."""
        from widefit.tensor.solver.problem import Problem

        check_length("y", len(y), len(scans))
        family, link = self._family_and_link()
        family.check(y)
        reduction = Reduction.of(self.downsample, scans.image_shape, scans.mask)
        images, mean = reduction.reduce(scans.blocks(threads))
        centre, spread = scans.covariates.mean(axis=0), np.ptp(scans.covariates, axis=0)
        spread[spread == 0] = np.inf
        covariates = np.column_stack([np.ones(len(y)), (scans.covariates - centre) / spread])
        visits = Visits.of(scans.subjects, scans.times)
        return Problem(images, covariates, y, visits, family, link), centre, spread, mean

    def _request(self, problem: "Problem", groups: Array) -> "Request":
        from widefit.tensor.selection import Request
        from widefit.tensor.solver.starts import largest_rank

        check_number("rank", self.rank, 0, largest_rank(problem.images.shape), whole=True, auto=True)
        check_number("alpha", self.alpha, 0, auto=True)
        check_choice("penalty", self.penalty, [None, "ridge", "lasso", "scad", "smooth", "fused", "auto"])
        check_choice("correlation", self.correlation, [*CORRELATIONS, "auto"])
        check_choice("moments", self.moments, ["corrected", "plain"])
        check_choice("criterion", self.criterion, ["auto", "bic", "paper-bic", "qic", "cv"])
        return Request(
            rank=None if is_auto(self.rank) else int(self.rank),
            penalty=self.penalty,
            alpha=None if is_auto(self.alpha) else float(self.alpha),
            correlation=self.correlation,
            corrected=self.moments == "corrected",
            criterion=self.criterion,
            cv=self.cv,
            groups=np.unique(groups, return_inverse=True)[1],
            random_state=self.random_state,
            verbose=self.verbose,
        )

    def _store_data(self, scans: Scans, problem: "Problem") -> None:
        self.family_, self.link_ = problem.family.name, problem.link.name
        self.n_samples_, self.n_subjects_ = len(scans), len(problem.visits.sizes)
        self.n_features_in_ = scans.image_shape[0]
        self.has_times_ = scans.times is not None
        self.time_step_ = problem.visits.step if problem.visits.gaps.all() else 1.0
        self.affine_, self.mask_, self.covariate_names_ = scans.affine, scans.mask, scans.covariate_names

    def _store_choice(self, choice: "Choice", visits: Visits) -> None:
        self.rank_, self.penalty_, self.alpha_ = choice.cp.rank, choice.penalty, choice.alpha
        self.scale_, self.df_, self.selection_ = choice.scale, choice.df, choice.table
        self.n_iter_, self.converged_ = max(choice.n_iter, 1), choice.converged
        self.correlation_, self.correlation_repaired_ = choice.correlation_name, choice.correlation.repaired
        self.times_ = visits.waves[0] if self.correlation_ == "unstructured" else None
        # The power for one unit of time can underflow, so forecasts use the parameter as it was fitted.
        self.working_params_ = params = choice.correlation.params
        is_ar1 = self.correlation_ == "ar1"
        self.correlation_params_ = np.sign(params) * np.abs(params) ** (1 / visits.step) if is_ar1 else params

    def _warn(self, request: "Request", y: Array) -> None:
        if not self.converged_:
            warnings.warn("The fit did not converge. Use a lower rank or a penalty.", ConvergenceWarning, stacklevel=5)
        if self.correlation_repaired_:
            warnings.warn(
                "The unstructured correlation was singular or nearly so, and its smallest eigenvalues were raised. "
                "Few subjects may share some visits: consider correlation='ar1' or 'exchangeable'.",
                stacklevel=5,
            )
        if request.alpha and request.penalty and request.rank != 0 and not self.rank_ and np.ptp(y):
            warnings.warn(
                f"With alpha={self.alpha!r} the coefficient image is zero, so predictions use only the intercept and "
                "the covariates. Use a smaller alpha, or 'auto'.",
                stacklevel=5,
            )

    @property
    def coef_img_(self) -> Any:
        """`coef_` as a NIfTI image in the space of the training scans."""
        if self.affine_ is None:
            raise AttributeError("coef_img_ exists only for a model fitted on NIfTI images.")
        return as_nifti(self.coef_, self.affine_)

    def _is_whole(self) -> bool:
        numbers = self.coef_, self.covariate_coef_, self.intercept_, self.working_params_
        shapes = {self.mean_image_.shape, (self.coef_ if self.mask_ is None else self.mask_).shape}
        return all(np.isfinite(part).all() for part in numbers) and shapes == {self.coef_.shape} and self.link_ in LINKS

    def _cp(self) -> CP:
        """The fitted components, on the grid of `_problem`."""
        return CP.of([factor.T for factor in self.factors_ if len(factor) > 1] or [self.factors_[0].T])

    def _expand(self, image: Array) -> Array:
        """Coefficients on the grid of `_problem`, in the shape and units of `coef_`."""
        return Reduction(self.coef_.shape, tuple(map(len, self.factors_)), self.mask_).expand(image)

    def _correlation(self) -> FittedCorrelation:
        return FittedCorrelation(self.correlation_, self.working_params_, self.time_step_, self.times_)

    def _working_correlation(self, visits: Visits) -> Independence:
        return self._correlation().on(visits)

    def _conform(self, X: Any, groups: Any = None) -> Scans:
        """`X` as the model saw its training scans: on their grid, under their mask, with covariates in their order."""
        check_is_fitted(self)
        scans = as_scans(X, groups)
        if not isinstance(X, Scans) and len(scans.image_shape) == self.coef_.ndim == 1:
            validate_data(self, X, reset=False, skip_check_array=True)
        scans = copy.copy(scans.on_grid(self.affine_, self.coef_.shape))
        scans.mask, names, offered = self.mask_, self.covariate_names_, scans.covariate_names
        if names and offered:
            if missing := [repr(name) for name in names if name not in offered]:
                raise ValueError(f"X lacks the covariates {listing(missing)}; it has {listing(offered)}. Add them.")
            scans.covariates = scans.covariates[:, [offered.index(name) for name in names]]
        if scans.covariates.shape[1] != len(self.covariate_coef_):
            raise ValueError(
                f"X has {scans.covariates.shape[1]} covariates, not {len(self.covariate_coef_)}. "
                "Give Scans the covariates that the model was fitted on."
            )
        scans.covariate_names = names
        return scans

    def _mean(self, X: Any) -> Array:
        scans = self._conform(X)
        eta = scans.blocks().dot(self.coef_)
        return LINKS[self.link_].mean(eta + scans.covariates @ self.covariate_coef_ + self.intercept_)

    def _forecast(self, scans: Scans, history: Scans, y_history: Any) -> Array:
        self._check_visits("scans", scans)
        self._check_visits("history", history)
        mu, family = self._mean(scans), family_named(self.family_)
        check_length("y_history", len(y_history), len(history))
        if not len(history):
            return mu
        if self.correlation_ in TIMED:
            check_distinct_times(history, "history")
        y, fitted = self._read_target(y_history), self._mean(history)
        family.check(y)
        # The identity and inverse links can give new images a mean outside the family's range.
        low, high = -np.inf if self.family_ == "gaussian" else EDGE, 1 - EDGE if self.family_ == "binomial" else np.inf
        if (outside := np.flatnonzero(fitted <= 0)).size and self.family_ != "gaussian":
            raise ValueError(f"history has no positive mean in rows {listing(outside)}. Fit with link='log'.")
        residuals = (y - fitted) / np.sqrt(family.variance(fitted))
        expected = expected_residuals(self._correlation(), scans, history, residuals)
        return np.asarray(np.clip(mu + np.sqrt(family.variance(np.maximum(mu, low))) * expected, low, high))

    def _check_visits(self, name: str, scans: Any) -> None:
        check_is_fitted(self)
        if not isinstance(scans, Scans):
            raise ValueError(f"{name} is of type {type(scans).__name__}. Give Scans, which say whose visit a row is.")
        if self.correlation_ in TIMED and (scans.times is not None) != self.has_times_:
            how = "with" if self.has_times_ else "without"
            raise ValueError(f"correlation={self.correlation_!r} was fitted {how} times. Give {name} {how} times too.")


def _factors(cp: CP, grid: tuple[int, ...]) -> list[Array]:
    """A matrix (p_d, R) for each axis, the largest component first. The first mode carries a component's sign."""
    cp = cp.take(np.argsort(-cp.weights, kind="stable"))
    signs = [np.sign(mode[np.arange(cp.rank), np.abs(mode).argmax(axis=1)]) for mode in cp.directions[1:]]
    signs.insert(0, np.prod([np.ones(cp.rank), *signs], axis=0))
    lengths = cp.weights ** (1 / len(cp.shape))
    modes = iter(mode.T * sign * lengths for mode, sign in zip(cp.directions, signs, strict=True))
    factors = [next(modes) if size > 1 else np.ones((1, cp.rank)) for size in grid]
    factors[0] = next(modes, factors[0])
    return factors
