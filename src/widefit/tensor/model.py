"""What both tensor estimators share: validate, call the selection, and store the answer in the raw data's units."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from widefit.core.blocks import sharing_blocks
from widefit.core.checks import check_choice, check_length, check_number, is_auto
from widefit.core.data import Data, read_weights
from widefit.core.estimator import SavedModel
from widefit.core.families import Family
from widefit.core.folds import group_codes, make_folds
from widefit.core.frames import as_frame
from widefit.core.intervals import ResidualSizes
from widefit.core.types import Array
from widefit.images.intensities import ScanRange
from widefit.images.reduction import Reduction
from widefit.images.scans import Scans, as_scans
from widefit.images.schema import Schema
from widefit.tensor.correlation import NEARLY_CONSTANT, WORKING_CORRELATIONS, Independence
from widefit.tensor.cp import CP, largest_rank
from widefit.tensor.dropout import Dropout, dropout_of
from widefit.tensor.fitted import FittedTensor
from widefit.tensor.forecast import TIMED, check_distinct_times
from widefit.tensor.inference.methods import InferenceMixin
from widefit.tensor.ordinal import binary_rows, rows_of_visits
from widefit.tensor.penalties.kinds import PENALTY_KINDS
from widefit.tensor.visits import Visits

if TYPE_CHECKING:
    from widefit.images.passes import ImageSummary
    from widefit.tensor.records import MapChoice, Request
    from widefit.tensor.slopes import Slopes
    from widefit.tensor.solver.problem import Problem


class TensorModel(InferenceMixin, FittedTensor, SavedModel):
    """A tensor GEE. Prediction compiles nothing, so the solver is imported only to fit."""

    @property
    def _is_one_fit(self) -> bool:
        """Whether the model is one low-rank map, which `factors_` hold."""
        return self.route_ != "average" and not self.time_effect

    def _family(self) -> Family:
        """The family that the arguments name."""
        raise NotImplementedError

    def _learn_target(self, y: Any, weights: Array) -> Array:
        """The same for the training responses, from which a classifier takes its classes."""
        return self._read_target(y)

    def _covariate_terms(self) -> list[str]:
        """A name for each of `covariate_coef_`: its own, or else a numbered one."""
        return self.covariate_names_ or [f"covariate{j}" for j in range(len(self.covariate_coef_))]

    def named_thresholds(self) -> dict[str, float]:
        """The thresholds that were estimated, which are those of ordered classes after the first."""
        return {}

    def _fit(self, X: Any, y: Any, groups: Any, sample_weight: Any) -> Self:
        scans = as_scans(X, groups)
        validate_data(self, scans if as_frame(X) is None else X, skip_check_array=True)
        weights = read_weights(sample_weight, len(scans))
        y = self._learn_target(y, weights)
        check_length("y", len(y), len(scans))
        kept, cv = weights > 0, self.cv
        if not isinstance(cv, Integral):
            # A user's folds number all the rows, those of no weight too.
            pairs = make_folds(cv, len(y), scans.subjects, y.astype(int) if self._family().has_classes else None)
            cv = [[(np.cumsum(kept) - 1)[rows[kept[rows]]] for rows in pair] for pair in pairs]
        if not kept.all():
            scans, y, weights = scans[kept], y[kept], weights[kept]
        return self._fit_rows(scans, y, weights, None, cv)

    def _fit_rows(self, scans: Scans, y: Array, weights: Array, fold_groups: Array | None, cv: Any) -> Self:
        """Fit to rows of positive weight. A resample's `fold_groups` (rows,) join the copies of a subject."""
        from widefit.tensor.selection import MapPolicy
        from widefit.tensor.slopes import Slopes

        self._check_design(scans)
        with sharing_blocks(self.n_jobs):
            problem, original, self.dropout_ = self._problem(scans, y, weights, self._family())
            rows = self._by_threshold(problem, scans)
            # The policy summarises what it fits, which serves only if that is each visit's image, once.
            summary = original or (problem.summary if self.time_effect or rows is not problem else None)
            slopes = Slopes.of(rows) if self.time_effect else None
            fitted = slopes.stacked() if slopes else rows
            request = self._request(fitted, len(rows.y) // len(y), fold_groups, cv)
            policy = MapPolicy(fitted, request)
            summary = summary or policy.summary
            self.range_ = ScanRange.of(summary.intensities) if fold_groups is None else None
            choice, self.selection_, self.selection_rule_ = policy.choose()
        self._store_data(scans, problem)
        self.checksum_: Array | None = problem.checksum(summary)
        self.weighted_ = bool((weights != 1).any())
        self._store_choice(choice, rows)
        self._store_equation(choice, rows, slopes)
        self.mean_image_ = summary.mean.reshape(scans.image_shape).astype(np.float32)
        self._warn(request, problem.y)
        return self

    def _check_design(self, scans: Scans) -> None:
        check_choice("time_effect", self.time_effect, [False, True])
        check_choice("dropout", self.dropout, [None, "weighted"])
        if self.time_effect and scans.times is None:
            raise ValueError("time_effect=True needs the time of each visit. Give Scans their times.")
        if self.correlation in TIMED and self.ordinal:
            raise ValueError(
                f"Ordered classes give a visit several binary rows, which correlation={self.correlation!r} cannot "
                "place in time. Use correlation='exchangeable' or correlation='independence'."
            )
        if self.correlation in TIMED and self.dropout:
            raise ValueError(
                f"dropout='weighted' is valid only under independence, not correlation={self.correlation!r}. "
                "Leave the correlation out."
            )
        if self.correlation in TIMED:
            check_distinct_times(scans, "X")

    def _problem(
        self, scans: Scans, y: Array, weights: Array, family: Family
    ) -> tuple[Problem, ImageSummary | None, Dropout | None]:
        """The problem, the summary of the original images if they were reduced, and that of any drop-out."""
        from widefit.tensor.slopes import with_time
        from widefit.tensor.solver.problem import Problem

        if not self.ordinal:
            family.check(y)
        if family.has_classes and not np.ptp(y):
            raise ValueError("y holds one class in the rows that have weight. Give two classes.")
        reduction = Reduction.of(self.downsample, scans.image_shape, scans.mask, bool(scans.modalities))
        images, original = reduction.reduce(scans.blocks())
        is_tuned = is_auto(self.rank) or (self.rank and self.penalty is not None and is_auto(self.alpha))
        if is_tuned and (weights.min() != 1 or (weights % 1).any()):
            # A criterion would take heavy rows for more evidence than they are, unless their weights are counts.
            weights = weights / weights.mean()
        subjects = group_codes(scans.subjects, len(y))
        data = Data.of(images.loaded(), y, family, weights, scans.offset, scans.covariates, subjects)
        dropout, staying = dropout_of(problem := Problem.of(data, scans.times))
        if self.dropout:
            problem = Problem.of(replace(data, weights=weights * staying / staying.mean()), scans.times)
        return with_time(problem) if self.time_effect else problem, original, dropout

    def _by_threshold(self, problem: Problem, scans: Scans) -> Problem:
        """The problem on the binary rows of ordered classes. Any other is returned as it is."""
        if not self.ordinal or (thresholds := int(problem.y.max())) == 1:
            return problem
        data = binary_rows(problem.data, thresholds, scans.covariates.shape[1])
        return problem.of(data, problem.visits.times.repeat(thresholds))

    def _request(self, problem: Problem, rows_each: int, fold_groups: Array | None, cv: Any) -> Request:
        """`fold_groups` and any folds in `cv` are about visits, which have `rows_each` rows in the problem."""
        from widefit.tensor.criteria import RANK_CRITERIA
        from widefit.tensor.records import Request

        check_number("rank", self.rank, 0, largest_rank(problem.images.shape), whole=True, auto=True)
        check_number("alpha", self.alpha, 0, auto=True)
        check_choice("penalty", self.penalty, [None, *PENALTY_KINDS, "auto"])
        check_choice("correlation", self.correlation, [*WORKING_CORRELATIONS, "auto"])
        check_choice("moments", self.moments, ["corrected", "plain"])
        check_choice("criterion", self.criterion, ["auto", *RANK_CRITERIA, "cv"])
        if not isinstance(cv, Iterable):
            check_number("cv", cv, 2, whole=True)
        else:
            cv = [[rows_of_visits(visits, rows_each) for visits in pair] for pair in cv]
        groups = problem.data.groups if fold_groups is None else fold_groups.repeat(rows_each)
        if self.penalty is None and not is_auto(self.alpha) and self.alpha:
            raise ValueError(
                f"alpha={self.alpha!r} has no effect with penalty=None. Name a penalty, or leave alpha out."
            )
        return Request(
            rank=None if is_auto(self.rank) else int(self.rank),
            penalty=self.penalty,
            alpha=None if is_auto(self.alpha) else float(self.alpha),
            correlation="independence" if self.dropout else self.correlation,
            corrected=self.moments == "corrected",
            criterion=self.criterion,
            cv=cv,
            groups=np.unique(groups, return_inverse=True)[1],
            random_state=self.random_state,
            verbose=self.verbose,
        )

    def _store_data(self, scans: Scans, problem: Problem) -> None:
        self.n_samples_, self.n_subjects_ = len(scans), problem.data.n_groups
        self.n_features_in_ = scans.image_shape[0]
        self.has_times_ = scans.times is not None
        self.time_step_ = problem.visits.step if problem.visits.gaps.all() else 1.0
        self.schema_ = Schema.of(scans)
        self.affine_, self.mask_, self.covariate_names_ = scans.affine, scans.mask, scans.covariate_names

    def _store_choice(self, choice: MapChoice, problem: Problem) -> None:
        family, (_, penalty, alpha), visits = choice.family, choice.settings, problem.visits
        self.family_, self.link_, self.dispersion_ = family.name, family.link_name, family.dispersion
        self.route_, self.rank_ = choice.route, choice.cp.rank
        self.penalty_, self.alpha_ = penalty and penalty.name, alpha
        self.scale_, self.df_ = choice.scale, choice.df
        (rows, eta), data = choice.held_out, replace(problem.data, family=family)
        has_sizes = not family.has_classes and problem.allows(eta) and data.n_groups > 1
        self.residual_sizes_ = ResidualSizes.of(data, rows, eta[:, None]) if has_sizes else None
        self.n_iter_, self.converged_ = max(choice.n_iter, 1), choice.converged
        self.correlation_, self.correlation_repaired_ = choice.structure, choice.correlation.repaired
        self.map_correlation_ = choice.map_correlation
        self.times_ = visits.waves[0] if self.correlation_ == "unstructured" else None
        # The power for one unit of time can underflow, so forecasts use the parameter as it was fitted.
        self.working_params_ = params = choice.correlation.params
        is_ar1 = self.correlation_ == "ar1"
        self.correlation_params_ = np.sign(params) * np.abs(params) ** (1 / visits.step) if is_ar1 else params

    def _store_equation(self, choice: MapChoice, problem: Problem, slopes: Slopes | None) -> None:
        equation, slope = slopes.separated(choice.equation) if slopes else (choice.equation, None)
        cp = slopes.level_components(choice.cp) if slopes else choice.cp
        self.factors_ = _factors(cp, problem.images.source.shape[1:])
        expand = self._reduction().expand
        self.coef_, self.slope_coef_ = expand(equation.coef), None if slope is None else expand(slope)
        ends = self.schema_.n_covariates + np.array([0, len(problem.y) // self.n_samples_ - 1])
        self.covariate_coef_, thresholds, of_time = np.split(equation.covariate_coef[0], ends)
        self.thresholds_ = np.append(0.0, thresholds)
        self.intercept_, self.time_coef_ = float(equation.intercept[0]), float(of_time.sum())

    def _warn(self, request: Request, y: Array) -> None:
        if not self.converged_:
            warnings.warn("The fit did not converge. Use a lower rank or a penalty.", ConvergenceWarning, stacklevel=5)
        if self.correlation_repaired_:
            warnings.warn(
                "The unstructured correlation was singular or nearly so, and its smallest eigenvalues were raised. "
                "Few subjects may share some visits: consider correlation='ar1' or 'exchangeable'.",
                stacklevel=5,
            )
        if request.names_one_fit and self.correlation != "auto" and (self.working_params_ > NEARLY_CONSTANT).any():
            warnings.warn(
                "The residuals hardly change between visits, so this fit rests on the differences between a subject's "
                "scans. If those are noise, or the fit is too free, use correlation='independence' or a penalty.",
                stacklevel=5,
            )
        if request.alpha and request.penalty and request.rank != 0 and not self.rank_ and np.ptp(y):
            warnings.warn(
                f"With alpha={self.alpha!r} the coefficient image is zero, so predictions use only the intercept and "
                "the covariates. Use a smaller alpha, or 'auto'.",
                stacklevel=5,
            )

    def _from_format_1(self) -> None:
        self.schema_ = Schema(
            self.coef_.shape, self.affine_, self.mask_, len(self.covariate_coef_), self.covariate_names_
        )
        self.slope_coef_, self.time_coef_, self.dropout_, self.weighted_ = None, 0.0, None, False
        self.checksum_, self.residual_sizes_, self.thresholds_ = None, None, np.zeros(1)
        self.range_, self.dispersion_, self.map_correlation_ = None, 0.0, self.correlation_
        self.route_, self.selection_rule_ = "low rank", "The fit has the chosen row's rank, penalty and alpha."
        table = self.selection_.rename(columns={"stage": "criterion"})
        table.insert(0, "route", np.where(table["rank"] > 0, "low rank", "covariates only").astype(object))
        self.selection_ = table.assign(width=np.nan, weight=table["chosen"].astype(float))

    def _cp(self) -> CP:
        """The fitted components, on the grid of `_problem`."""
        return CP.of([factor.T for factor in self.factors_ if len(factor) > 1] or [self.factors_[0].T])

    def _reduction(self) -> Reduction:
        """Between the grid of `coef_` and that of `_problem`."""
        return Reduction(self.schema_.shape, tuple(map(len, self.factors_)), self.mask_)

    def _working_correlation(self, visits: Visits) -> Independence:
        """The residuals' correlation, unless the map was fitted under independence."""
        return Independence(visits) if self.map_correlation_ == "independence" else self._correlation().on(visits)

    def _conform(self, X: Any, groups: Any = None) -> Scans:
        check_is_fitted(self)
        scans = as_scans(X, groups)
        if not isinstance(X, Scans) and len(scans.image_shape) == self.coef_.ndim == 1:
            validate_data(self, X, reset=False, skip_check_array=True)
        return super()._conform(scans)

    def _forecast(self, scans: Scans, history: Scans, y_history: Any) -> Array:
        check_is_fitted(self)
        return super()._forecast(scans, history, y_history)


def is_ordinal(model: Any) -> bool:
    """Whether a model of any kind is one of ordered classes."""
    return isinstance(model, TensorModel) and model.ordinal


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
