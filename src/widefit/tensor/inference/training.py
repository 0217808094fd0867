"""A fitted tensor model together with its training data, which are checked, then linearised or resampled."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from widefit.core.checks import check_length
from widefit.core.data import read_weights
from widefit.core.folds import group_codes
from widefit.core.inference import refits
from widefit.core.parallel import Workers
from widefit.core.types import Array
from widefit.images.blocks import in_cache
from widefit.images.passes import ImageSummary
from widefit.images.reduction import Reduction
from widefit.images.scans import Scans
from widefit.tensor.correlation import Independence
from widefit.tensor.cp import CP, free_parameters
from widefit.tensor.inference import sandwich
from widefit.tensor.inference.linearised import Linearised
from widefit.tensor.slopes import Slopes
from widefit.tensor.solver.problem import Problem

REMEDY = "Give the data, and any sample_weight, on which the model was fitted."
# Means that differ by less than this share of the data's size are the same, perhaps after single precision.
SAME_DATA = 1e-5
# Under a higher working correlation, a test would see little but the differences between a subject's scans.
MOST_TESTED_CORRELATION = 0.9
# An unpenalised term needs this many subjects for its interval to hold: with measurements or counts, and with classes.
SUBJECTS_EACH, CLASS_SUBJECTS_EACH = 2, 10


@dataclass(frozen=True)
class Training:
    """The images of `summary` lie on the problem's grid, whose cells may each hold several voxels of `coef_`.

    `scans`, `y` and `given_weights` have a row for each visit. With ordered classes, `problem` has several.
    """

    model: Any
    scans: Scans
    problem: Problem
    cp: CP
    y: Array
    given_weights: Array

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, groups: Any, sample_weight: Any) -> Training:
        """Raises ValueError where it can tell that these are not the training data."""
        scans, y = model._conform(X, groups), model._read_target(y)
        check_length("y", len(y), len(scans))
        if not (kept := (weights := read_weights(sample_weight, len(y))) > 0).all():
            scans, y, weights = scans[kept], y[kept], weights[kept]
        _check_count("rows", len(scans), model.n_samples_)
        problem, original, _ = model._problem(scans, y, weights, model._fitted_family())
        _check_count("subjects", len(problem.visits.sizes), model.n_subjects_)
        if model.n_subjects_ < 2:
            raise ValueError("X has 1 subject, which says nothing of how subjects differ. Give at least two.")
        data = cls(model, scans, model._by_threshold(problem, scans), model._cp(), y, weights)
        data._check(problem, original or problem.summary)
        return data

    @property
    def summary(self) -> ImageSummary:
        """The images' mean and variance."""
        return self.problem.summary

    @property
    def with_slopes(self) -> Problem:
        """The problem on all that the model's maps multiply."""
        return Slopes.of(self.problem).stacked() if self.model.time_effect else self.problem

    def of_slopes(self) -> Training:
        """The same with each image times its time, and with the fitted effect of the images themselves as a covariate.

        Time counts from its mean under the working correlation, about which a level says nothing of a slope.
        """
        if not self.model.time_effect:
            raise ValueError("slope=True needs a model that was fitted with time_effect=True.")
        pulls = self.correlation.solve(np.ones(len(self.problem.y)))
        problem = Slopes.of(self.problem).alone(pulls @ self.problem.visits.times / pulls.sum())
        effect = self.scans.blocks().dot(self.model.coef_).repeat(len(self.model.thresholds_))
        return replace(self, problem=problem.with_covariates(effect[:, None]))

    @property
    def varies(self) -> Array:
        """The cells in which the images vary."""
        return self.summary.varies

    @property
    def correlation(self) -> Independence:
        """The working correlation for tests that fit their own model: the map's, unless that is close to 1."""
        found = self.model._working_correlation(self.problem.visits)
        return Independence(self.problem.visits) if (found.params > MOST_TESTED_CORRELATION).any() else found

    @property
    def room(self) -> int:
        """How many more terms than the covariates the subjects can bear with no penalty."""
        each = CLASS_SUBJECTS_EACH if self.problem.family.has_classes else SUBJECTS_EACH
        return self.problem.data.n_groups // each - self.problem.covariates.shape[1]

    def sums(self, labels: Array, count: int) -> Array:
        """The images' sums (rows, count) over the regions that `labels`, shaped like `coef_`, numbers from 1."""
        inside = (labels > 0) & (self.weights > 0)
        places = self._reduction.cells[inside], labels[inside] - 1
        regions = sparse.csc_array((np.ones(inside.sum()), places), shape=(self.varies.size, count))
        return self.problem.images.lines(partial(_region_sums, regions))

    @cached_property
    def weights(self) -> Array:
        """What each voxel of `coef_` takes of its cell's coefficient: 0 if it is constant or masked."""
        return self._reduction.expand(self.varies.astype(float))

    def spread(self, image: Array, otherwise: float) -> Array:
        """Each cell's value at its voxels that are in use, shaped like `coef_`."""
        return np.where(self.weights > 0, image.ravel()[self._reduction.cells], otherwise)

    def gather(self, image: Array) -> Array:
        """The image on the problem's grid that has the same inner product with B as `image` has with `coef_`."""
        return self._reduction.gather(image * self.weights).reshape(self.varies.shape)

    def term_contrasts(self) -> Array:
        """The derivatives (1 + k, m + P) of the intercept and the covariates' effects, in the units of the raw data."""
        out = np.pad(self.problem.data.fixed[1], ((0, 0), (0, len(self.cp.profiles))))
        out[0, self.problem.covariates.shape[1] :] = -sandwich.image_gradient(self.cp, self.summary.mean * self.varies)
        return out

    def linearised(self, method: str, conditional: bool) -> Linearised:
        """If `conditional`, the zeros of the factors stay zero."""
        (design, residuals), cp, fixed = self._whitened, self.cp, self.problem.covariates.shape[1]
        if conditional:
            design = design * np.append(np.ones(fixed), cp.profiles != 0)
        bread = sandwich.Bread.of(design, fixed + free_parameters(cp.shape, cp.rank))
        if bread.basis.shape[1] >= len(design):
            raise ValueError(
                f"method={method!r} needs more rows than free parameters, and the {len(design)} rows are too few. "
                "Use a lower rank, or a penalty and method='bootstrap'."
            )
        visits = self.problem.visits
        return Linearised(cp, bread, residuals, visits.by_size, self.model.scale_, visits.count, method)

    def refits[Estimate](self, keep: Callable[[Any], Estimate], n_boot: int) -> list[Estimate]:
        """What `keep` takes from the model fitted on each of `n_boot` resamples of the subjects."""
        model, subjects = self.model, group_codes(self.scans.subjects, len(self.y))
        replica = clone(model).set_params(n_jobs=None, verbose=False)
        if not isinstance(model.cv, Integral):
            # A splitter's folds would part the copies of a subject.
            replica.set_params(cv=type(model)().cv)
        refit = partial(_refit, replica, self.scans, self.y, self.given_weights, subjects, keep)
        workers = Workers(model.n_jobs, model.verbose, self.scans.images)
        classes = self.y.astype(int) if self.problem.family.has_classes else None
        return refits(refit, subjects, classes, n_boot, model.random_state, workers)

    @cached_property
    def _reduction(self) -> Reduction:
        return self.model._reduction()

    @cached_property
    def _whitened(self) -> tuple[Array, Array]:
        """J (rows, k + P) and r (rows,) of `sandwich`."""
        design = self.problem.point(np.zeros(self.problem.covariates.shape[1]), self.cp).design
        residuals, slopes = self.problem.pearson(self.model._etas(self.scans).ravel())
        whiten = self.model._working_correlation(self.problem.visits).whiten
        return whiten(design * slopes[:, None]), whiten(residuals[:, None])[:, 0]

    def _check(self, problem: Problem, summary: ImageSummary) -> None:
        """`problem` has a row for each visit, and `summary` is that of the images at their full size."""
        stored, deviation = self.model.mean_image_.reshape(summary.mean.shape), np.sqrt(max(summary.variance, 0))
        if (np.abs(summary.mean - stored) > SAME_DATA * (np.abs(stored) + deviation))[summary.varies].any():
            raise ValueError(f"X does not have the mean image of the training data. {REMEDY}")
        stored = self.model.checksum_
        if stored is not None and not np.allclose(problem.checksum(summary), stored, SAME_DATA, SAME_DATA):
            raise ValueError(f"The model does not solve the estimating equations of this X and y. {REMEDY}")


def _check_count(what: str, found: int, fitted: int) -> None:
    if found != fitted:
        advice = " With a plain array, give the same groups as to fit." if what == "subjects" else ""
        raise ValueError(f"X has {found} {what}, but the model was fitted on {fitted}. {REMEDY}{advice}")


def _region_sums(regions: sparse.csc_array, data: Array, rows: Array) -> Array:
    return np.vstack([part.astype(float) @ regions for part in in_cache(data, rows)])


def _refit[Estimate](
    replica: Any, scans: Scans, y: Array, weights: Array, subjects: Array, keep: Callable[[Any], Estimate], rows: Array
) -> tuple[Estimate, bool]:
    """The copies of a subject become distinct subjects, which share a fold. `rows` come subject after subject."""
    resample, drawn = scans[rows], subjects[rows]
    first_rows = np.unique(subjects, return_index=True)[1]
    resample.subjects = np.cumsum(rows == first_rows[drawn])
    fitted = clone(replica)._fit_rows(resample, y[rows], weights[rows], drawn, replica.cv)
    return keep(fitted), fitted.converged_
