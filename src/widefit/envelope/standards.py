"""A second instrument: the training rows as it would measure them, judged from samples that both have measured."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widefit.core.data import Data, Equation
from widefit.core.families import family_named
from widefit.core.folds import DEFAULT_FOLDS
from widefit.core.parallel import quiet
from widefit.core.ridge_paths import LeastSquares, RidgePath, ridge_paths
from widefit.core.types import Array
from widefit.envelope.fitted import FittedTable
from widefit.envelope.second_instrument import SecondInstrument

# The ridge, as a share of the standards' mean square. From 0.001 to 0.1 it hardly matters: it steadies the inverse.
RIDGE = 0.01
# The user is told if wrong equations would add an error of this share of the predictions' spread.
CONFUSED = 0.1


def paired(standards: Any, read: Callable[[Any], Array]) -> tuple[Array, Array]:
    """The user's two tables of standards, each as `read` gives it."""
    if not isinstance(standards, tuple | list) or len(standards) != 2:
        raise ValueError("standards must be a pair (A, B): the same samples on the first and the second instrument.")
    first, second = map(read, standards)
    if first.shape != second.shape:
        raise ValueError(
            f"standards has {len(first)} rows from one instrument and {len(second)} from the other. "
            "Give the same samples from both, in one order."
        )
    return first, second


@dataclass(frozen=True)
class Standards:
    """The same samples (m, p) on the `first` instrument and the `second`."""

    first: Array
    second: Array

    def transferred(self, X: Array) -> Array:
        """X (n, p) on the second instrument, by direct standardisation with an offset.

        The standards' differences are regressed on their first spectra, so each row gets the mean difference, and what
        standards like it show beyond that.
        """
        if not len(self.first):
            return X
        mean, differences = self.first.mean(axis=0), self.second - self.first
        centred, shift, noise = self.first - mean, differences.mean(axis=0), differences.var(axis=0)
        if not noise.any():
            return X + shift
        # Noisy channels, and columns that no instrument measures, do not show which standards a row is like.
        weighted = centred * (noise > 0) / (noise + np.median(noise[noise > 0]))
        gram = weighted @ centred.T
        gram += (RIDGE * np.trace(gram) / len(gram) or 1.0) * np.eye(len(gram))
        return X + shift + (X - mean) @ weighted.T @ np.linalg.solve(gram, differences - shift)

    def folds(self, X: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Which standards and which rows of X each fold holds out, and X as the other standards transfer it."""
        for fold in range(min(DEFAULT_FOLDS, len(self.first))):
            out, rows = (np.arange(len(own)) % DEFAULT_FOLDS == fold for own in (self.first, X))
            yield out, rows, Standards(self.first[~out], self.second[~out]).transferred(X)

    def discriminant(self, X: Array, transferred: Array) -> tuple[Equation, float]:
        """Fisher's, between X and its `transferred` rows, which are above 0, and the share of new rows it mistakes.

        A row and its copy share their noise, so only held-out rows and standards can show the right ridge. The border
        lies as many standard deviations from either instrument's mean, since the second may be the noisier.
        """
        found = []
        for out, rows, moved in self.folds(X):
            path = _discriminants(X[~rows], moved[~rows])
            found.append([_along(path, X[rows]), _along(path, self.second[out])])
        first, second = map(np.hstack, zip(*found, strict=True))
        spread = first.std(axis=1) + np.finfo(float).eps
        ratio = np.maximum(second.std(axis=1) / spread, 1)
        best = int(np.argmax((second.mean(axis=1) - first.mean(axis=1)) / (spread * (1 + ratio))))
        border = first[best].mean() * (ratio[best] - 1) / (ratio[best] + 1)
        sign = _discriminants(X, transferred).equation(best)
        mistaken = np.mean(first[best] > border) + np.mean(second[best] <= border)
        return replace(sign, intercept=sign.intercept - border), float(mistaken / 2)


def second_instrument(
    model: FittedTable, refit: Callable[[Array], FittedTable], data: Data, values: Array, pairs: tuple[Array, Array]
) -> tuple[SecondInstrument, Array]:
    """What a model of `data` needs for the second instrument, from a `refit` to the rows as that would measure them.

    `values` (n, p) and `pairs` are the terms of those rows and of the standards. It also returns the second
    instrument's terms, without its mean shift.
    """
    family, standards = model._family(), Standards(*map(model._scaled_predictors, pairs))
    twin = refit(X := standards.transferred(data.X))
    sign, mistaken = standards.discriminant(data.X, X)
    _warn_if_confused(mistaken, model._predictor_by(model, values), model._predictor_by(twin, values))
    expected = model._predictor_by(model, pairs[0])
    found = expected.copy()
    with quiet():
        for out, _, moved in () if family.has_classes else standards.folds(data.X):
            found[out] = model._predictor_by(refit(moved), pairs[1][out])
    differences = model._among_terms(X - data.X) * model.x_scale_
    second = SecondInstrument(
        shift=data.shares @ differences,
        discriminant=model._among_terms(sign.coef[0]) / model.x_scale_,
        threshold=-float(sign.intercept[0]),
        scatter=np.sqrt(np.square(family.pearson(family.mean(expected), found)[0]).mean(axis=0)),
        coef_=twin.coef_,
        intercept_=twin.intercept_,
        nonlinear_terms_=twin.nonlinear_terms_,
    )
    return second, values + differences - second.shift


def _discriminants(first: Array, second: Array) -> RidgePath:
    labels = np.repeat([-1.0, 1.0], len(first))
    problem = LeastSquares(Data.of(np.vstack([first, second]), labels, family_named("gaussian")))
    return next(ridge_paths([problem.standardised()]))


def _along(path: RidgePath, X: Array) -> Array:
    """The rows' values (ridges, n) on each discriminant."""
    return path.at(X - path.metric.problem.data.adjusted[1], np.ones((len(X), 1)), np.zeros(len(X)))[..., 0]


def _warn_if_confused(share: float, own: Array, other: Array) -> None:
    """Say if it matters that this share of the rows get the `other` equation's linear predictors (n, r)."""
    if share * np.square(other - own).mean() > CONFUSED**2 * own.var(axis=0).mean():
        warnings.warn(
            f"The instruments differ much as the samples do, so about {share:.0%} of new rows will be taken for the "
            "wrong one. Give more standards, or preprocess less, which may leave more of what tells them apart. For "
            "the first instrument, use a fit without standards.",
            stacklevel=6,
        )
