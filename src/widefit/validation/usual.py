"""The usual baselines for a model's data, and the columns that they are given."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from widefit import baselines
from widefit.core.data import Data
from widefit.core.families import Family, family_named
from widefit.core.types import Array
from widefit.images import passes
from widefit.images.scans import Scans
from widefit.images.schema import Schema
from widefit.spectra.axis import is_spectrum
from widefit.spectra.preprocessing import Spectra
from widefit.tensor.model import TensorModel
from widefit.validation.scores import COVARIATES, MEAN

# Larger studies are flattened after block averaging: to this many numbers, and this many rows or voxels.
MOST_NUMBERS, MOST_SIDE = 2**25, 1500


@dataclass(frozen=True)
class Design:
    """The predictors (n, p), covariates (n, k) and offset (n,) of some rows, and the baselines that suit them."""

    X: Array
    covariates: Array
    offset: Array | None
    baselines: dict[str, baselines.Baseline]

    def predictions(self, model: Any, Y: Array, weights: Array, units: Array, trained: int) -> dict[str, Array]:
        """Each baseline's means or probabilities for the rows after the first `trained`, to which it is fitted."""
        family = _family(model, Y)
        is_binary = family.has_classes and Y.shape[1] == 2
        data = Data.of(self.X, Y[:, int(is_binary) :], family, weights, self.offset, self.covariates, units)
        train, test = data.take(np.arange(trained)), data.take(np.arange(trained, len(data)))
        fits = {MEAN: baselines.mean} | ({COVARIATES: baselines.covariates_only} if self.covariates.size else {})
        found = {name: family.mean(fit(train).on(test)) for name, fit in (fits | self.baselines).items()}
        return {name: np.hstack([1 - own, own]) if is_binary else own for name, own in found.items()}


def table_design(model: Any, X: Any, trained: int) -> Design:
    """The columns of X as the fitted model reads and preprocesses them."""
    values, axis = model._read(X), model.axis_
    if isinstance(model.preprocess, Spectra):
        usual = baselines.for_spectra(None)
    elif axis is not None or is_spectrum(values[:trained]):
        usual = baselines.for_spectra(np.arange(values.shape[1], dtype=float) if axis is None else axis)
    else:
        usual = baselines.FOR_TABLES
    return Design(values, values[:, :0], None, usual)


@dataclass(frozen=True)
class Flattened:
    """A study's images as `scores` (n, at most n) with the same distances between rows, which is all that ridge needs.

    `table` holds the voxels and then the covariates, where one of the user's baselines wants them.
    """

    scores: Array
    table: Array | None

    @classmethod
    def of(cls, scans: Scans, others: dict[str, list[Any]]) -> Self:
        """One pass over the images. Turning the voxels uses no response, so it leaks nothing between folds."""
        images = scans.blocks()
        most = MOST_NUMBERS // len(images) if len(images) <= MOST_SIDE else MOST_SIDE
        shapes = (tuple(math.ceil(size / block) for size in images.shape) for block in range(1, max(images.shape) + 1))
        shape = next(shape for shape in shapes if math.prod(shape) <= most)
        scores = flat = passes.survey(images, np.zeros(len(images)), shape).coarse.reshape(len(images), -1)
        if flat.shape[1] > len(flat):
            variances, vectors = np.linalg.eigh(flat @ flat.T)
            scores = vectors * np.sqrt(np.maximum(variances, 0))
        is_wanted = not all(isinstance(steps[-1], TensorModel) for steps in others.values())
        return cls(scores, np.hstack([flat, scans.covariates]) if is_wanted else None)

    def design(self, scans: Scans, train: Array, test: Array) -> Design:
        """That of the `train` rows and then the `test` rows, where a new site has the mean effect of the others."""
        rows, new = np.concatenate([train, test]), Schema.of(scans[train]).conform(scans[test])
        covariates, offset = np.vstack([scans.covariates[train], new.covariates]), scans[rows].offset
        return Design(self.scores[rows], covariates, offset, baselines.FOR_IMAGES)


def _family(model: Any, Y: Array) -> Family:
    """The model's family. For classes it is the logit, with a predictor for each even if a fold lacks one."""
    family = family_named(getattr(model, "family_", "gaussian"), getattr(model, "link_", None))
    return family_named("binomial" if Y.shape[1] == 2 else "multinomial") if family.has_classes else family
