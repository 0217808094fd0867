"""A fitted tensor model together with its training data, which are checked, then linearised or resampled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from widefit.core.checks import check_length
from widefit.core.inference import Estimate, refits
from widefit.core.parallel import Workers
from widefit.core.types import Array
from widefit.images.scans import Scans
from widefit.tensor.cp import CP, free_parameters
from widefit.tensor.inference import sandwich
from widefit.tensor.inference.linearised import Linearised

if TYPE_CHECKING:
    from widefit.tensor.solver.problem import Problem

REMEDY = "Give the data on which the model was fitted."
# Mean images that differ by less than this share of the voxels' size are the same, perhaps after single precision.
SAME_MEAN = 1e-5
# On its own data a converged fit is far nearer to the solution than this, in standard errors.
SOLVED = 0.5
# The residuals' mean square is at most the scale, give or take the last step.
MOST_SCALE = 1.1
# Residuals this small beside the linear predictor are rounding error.
EXACT_FIT = 1e-6


@dataclass(frozen=True)
class Training:
    """`mean` and `varies` are images on the problem's grid, whose cells may each hold several voxels of `coef_`.

    The problem's covariates are (Z - `centre`) / `width`.
    """

    model: Any
    scans: Scans
    problem: "Problem"
    centre: Array
    width: Array
    cp: CP
    mean: Array
    varies: Array

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, groups: Any) -> "Training":
        """Raises ValueError where it can tell that these are not the training data."""
        from widefit.images.passes import survey

        scans, y = model._conform(X, groups), model._read_target(y)
        check_length("y", len(y), len(scans))
        _check_count("rows", len(scans), model.n_samples_)
        problem, centre, width = model._problem(scans, y)
        _check_count("subjects", len(problem.visits.sizes), model.n_subjects_)
        if model.n_subjects_ < 2:
            raise ValueError("X has 1 subject, which says nothing of how subjects differ. Give at least two.")
        # Irregular weights, so that no voxel that varies sums to zero.
        found = survey(problem.images, np.sin(np.arange(len(y))))
        data = cls(model, scans, problem, centre, width, model._cp(), found.mean, found.varies)
        data._check_images(np.sqrt(max(found.variance, 0)))
        data._check_solution()
        return data

    @cached_property
    def weights(self) -> Array:
        """What each voxel of `coef_` takes of its cell's coefficient: 0 if it is constant or masked."""
        return self.model._expand(self.varies.astype(float))

    def spread(self, image: Array, otherwise: float) -> Array:
        """Each cell's value at its voxels that are in use, shaped like `coef_`."""
        return np.where(self.weights > 0, image.ravel()[self._cells], otherwise)

    def gather(self, image: Array) -> Array:
        """The image on the problem's grid that has the same inner product with B as `image` has with `coef_`."""
        sums = np.bincount(self._cells.ravel(), (image * self.weights).ravel(), self.varies.size)
        return sums.reshape(self.varies.shape)

    def term_contrasts(self) -> Array:
        """The derivatives (k, k + P) of the intercept and the covariates' effects, in the units of the raw data."""
        out = np.eye(len(self.centre) + 1, self._whitened[0].shape[1]) / np.append(1, self.width)[:, None]
        out[0, 1:] = -np.append(self.centre / self.width, sandwich.image_gradient(self.cp, self.mean * self.varies))
        return out

    def linearised(self, method: str, conditional: bool) -> Linearised:
        """If `conditional`, the zeros of the factors stay zero."""
        (design, residuals), cp = self._whitened, self.cp
        if conditional:
            design = design * np.append(np.ones(len(self.centre) + 1), cp.profiles != 0)
        bread = sandwich.Bread.of(design, self.problem.fixed_rank + free_parameters(cp.shape, cp.rank))
        if bread.basis.shape[1] >= len(design):
            raise ValueError(
                f"method={method!r} needs more rows than free parameters, and the {len(design)} rows are too few. "
                "Use a lower rank, or a penalty and method='bootstrap'."
            )
        return Linearised(cp, bread, residuals, self.problem.visits.by_size, self.model.scale_, method)

    def refits(self, keep: Callable[[Any], Estimate], n_boot: int) -> list[Estimate]:
        """What `keep` takes from the model fitted on each of `n_boot` resamples of the subjects."""
        model, problem = self.model, self.problem
        classes = problem.y.astype(int) if problem.family.name == "binomial" else None
        replica = clone(model).set_params(n_jobs=None, verbose=False)
        if not isinstance(model.cv, Integral):
            # A splitter's folds would part the copies of a subject.
            replica.set_params(cv=type(model)().cv)
        refit = partial(_refit, replica, self.scans, problem.y, problem.visits.subjects, keep)
        workers = Workers(model.n_jobs, model.verbose, self.scans.images)
        return refits(refit, problem.visits.subjects, classes, n_boot, model.random_state, workers)

    @cached_property
    def _cells(self) -> Array:
        """The flat position of each voxel's cell, or 0 for a voxel that is not in use."""
        positions = self.model._expand(np.arange(self.varies.size, dtype=float).reshape(self.varies.shape))
        return (
            np.divide(positions, self.weights, out=np.zeros(positions.shape), where=self.weights > 0)
            .round()
            .astype(int)
        )

    @cached_property
    def _point(self) -> tuple[Array, Array]:
        """The design (rows, k + P) and the linear predictor (rows,)."""
        model, point = self.model, self.problem.point(np.zeros(len(self.centre) + 1), self.cp)
        level = model.intercept_ + np.vdot(self.cp.image(), self.mean * self.varies)
        return point.design, point.eta + level + self.scans.covariates @ model.covariate_coef_

    @cached_property
    def _whitened(self) -> tuple[Array, Array]:
        """J (rows, k + P) and r (rows,) of `sandwich`."""
        design, eta = self._point
        residuals, slopes = self.problem.pearson(eta)
        whiten = self.model._working_correlation(self.problem.visits).whiten
        return whiten(design * slopes[:, None]), whiten(residuals[:, None])[:, 0]

    def _check_images(self, deviation: float) -> None:
        stored = self.gather(self.model.mean_image_)
        if (np.abs(self.mean - stored) > SAME_MEAN * (np.abs(stored) + deviation))[self.varies].any():
            raise ValueError(f"X does not have the mean image of the training data. {REMEDY}")

    def _check_solution(self) -> None:
        """The training data solve the equations of the coefficients with no penalty, and give the stored scale."""
        model, problem, eta = self.model, self.problem, self._point[1]
        if not model.converged_:
            return
        if problem.allows(eta):
            (design, residuals), (pearson, slopes) = self._whitened, problem.pearson(eta)
            noise = max(model.scale_, problem.family.name == "binomial", EXACT_FIT**2 * np.mean((slopes * eta) ** 2))
            free = design if model.penalty_ is None else design[:, : len(self.centre) + 1]
            solved = ((residuals @ free) ** 2 <= SOLVED**2 * noise * (free**2).sum(axis=0)).all()
            if solved and min(np.mean(residuals**2), np.mean(pearson**2)) <= MOST_SCALE * noise:
                return
        raise ValueError(f"The model does not solve the estimating equations of this X and y. {REMEDY}")


def _check_count(what: str, found: int, fitted: int) -> None:
    if found != fitted:
        advice = " With a plain array, give the same groups as to fit." if what == "subjects" else ""
        raise ValueError(f"X has {found} {what}, but the model was fitted on {fitted}. {REMEDY}{advice}")


def _refit(
    replica: Any, scans: Scans, y: Array, subjects: Array, keep: Callable[[Any], Estimate], rows: Array
) -> tuple[Estimate, bool]:
    """The copies of a subject become distinct subjects, which share a fold. `rows` come subject after subject."""
    resample, drawn = scans[rows], subjects[rows]
    first_rows = np.unique(subjects, return_index=True)[1]
    resample.subjects = np.cumsum(rows == first_rows[drawn])
    fitted = clone(replica)._fit_resample(resample, y[rows], drawn)
    return keep(fitted), fitted.converged_
