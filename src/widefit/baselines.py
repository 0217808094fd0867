"""The baselines of `validate`: plain linear methods, each tuned by folds within the outer fold's training rows.

All are fitted by least squares. For classes, a logistic regression on their held-out predictions gives probabilities.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.linear_model import LogisticRegression

from widefit.core import lasso
from widefit.core.folds import Fold, make_folds
from widefit.core.types import Array
from widefit.envelope import inputs, screens
from widefit.envelope.ridge import LARGEST_SCREEN, principal_scores
from widefit.envelope.solvers import pls
from widefit.images import passes
from widefit.images.scans import Scans

INNER_FOLDS = 5
MOST_COMPONENTS = 25
LASSO_SHARES = np.logspace(0, -7, 50)
RIDGE_SHARES = np.logspace(2, -8, 21)
# Larger studies are flattened after block averaging: to this many numbers, and this many rows or voxels.
MOST_NUMBERS, MOST_SIDE = 2**25, 1500

# From a fold, the predictions (candidates, test rows, r) of every candidate, the simplest first.
Path = Callable[[Fold], Array]
Fitter = Callable[[Fold], Array]


def for_table(model: Any, X: Any, Y: Array, groups: Array, is_classes: bool) -> dict[str, Fitter]:
    """Tuned PLS and the lasso, on the columns as `model` preprocesses and scales them."""
    values = inputs.read_training(X, model.preprocess)[1]
    tuned = partial(_tuned, Y, groups, is_classes)
    return {
        "tuned PLS": partial(tuned, partial(_pls, values, Y, model.scale), False),
        "lasso": partial(tuned, partial(_lasso, values, Y), not is_classes),
    }


def for_images(scans: Scans, Y: Array, groups: Array, is_classes: bool) -> dict[str, Fitter]:
    """The covariates alone, if there are any, and with them ridge regression on all voxels."""
    spread = np.ptp(scans.covariates, axis=0)
    Z = (scans.covariates - scans.covariates.mean(axis=0))[:, spread > 0] / spread[spread > 0]
    Z, tuned = np.column_stack([np.ones(len(Y)), Z]), partial(_tuned, Y, groups, is_classes)
    alone = {"covariates only": partial(tuned, partial(_ridge, Z[:, :0], Z, Y), False)} if Z.shape[1] > 1 else {}
    return alone | {"flattened ridge": partial(tuned, partial(_ridge, _flattened(scans), Z, Y), False)}


def _tuned(Y: Array, groups: Array, is_classes: bool, path: Path, each_alone: bool, fold: Fold) -> Array:
    """Predictions for the fold's test rows, by the candidate that is best for all responses or for `each_alone`."""
    train, own = fold[0], Y[fold[0]]
    classes, count = own.argmax(axis=1) if is_classes else None, len(np.unique(groups[train]))
    if count < 2:
        return np.tile(own.mean(axis=0), (len(fold[1]), 1))
    inner = make_folds(min(INNER_FOLDS, count), len(train), groups[train], classes)
    paths = [path((train[rows], train[test])) for rows, test in inner]
    held_out = np.concatenate(paths, axis=1)[:, np.argsort(np.concatenate([test for _, test in inner]))]
    errors = np.square(held_out - own).mean(axis=1) / np.maximum(own.var(axis=0), np.finfo(float).tiny ** 0.5)
    columns = np.arange(Y.shape[1])
    best = errors.argmin(axis=0) if each_alone else np.full(len(columns), errors.sum(axis=1).argmin())
    predicted = path(fold)[best, :, columns].T
    if classes is None:
        return predicted
    calibration = LogisticRegression(C=10).fit(held_out[best, :, columns].T, classes)
    probabilities = np.zeros_like(predicted)
    probabilities[:, calibration.classes_] = calibration.predict_proba(predicted)
    return probabilities


def _pls(X: Array, Y: Array, scale: bool, fold: Fold) -> Array:
    train, test = fold
    own, spread = inputs.scaled(X[train], scale)
    x_mean, y_mean, most = own.mean(axis=0), Y[train].mean(axis=0), min(MOST_COMPONENTS, len(train) - 1, X.shape[1])
    new = X[test] / spread - x_mean
    found = [y_mean + new @ fit.coef.T for fit in pls.simpls_path(own - x_mean, Y[train] - y_mean, most)]
    return np.array(found + found[-1:] * (MOST_COMPONENTS + 1 - len(found)))


def _lasso(X: Array, Y: Array, fold: Fold) -> Array:
    train, test = fold
    own, y_mean = X[train], Y[train].mean(axis=0)
    columns, targets = screens.unit_columns(own), Y[train] - y_mean
    lengths = np.where(columns.any(axis=1), own.std(axis=0) * np.sqrt(len(train)), np.inf)
    new, most = (X[test] - own.mean(axis=0)) / lengths, max(1, min(len(train) - 1, X.shape[1], LARGEST_SCREEN))
    if len(train) > 2 * len(columns):
        # The path depends on the rows only through inner products, which a triangular factor keeps.
        triangle = linalg.qr(np.column_stack([columns.T, targets]), mode="r")[0][: len(columns)]
        columns, targets = np.ascontiguousarray(triangle[:, : len(columns)].T), triangle[:, len(columns) :]
    paths = (lasso.follow(columns, y, most, LASSO_SHARES)[1] for y in np.ascontiguousarray(targets.T))
    return y_mean + np.stack([coefs @ new.T for coefs in paths], axis=2)


def _ridge(X: Array, Z: Array, Y: Array, fold: Fold) -> Array:
    """The covariates Z are not penalised, so they are first taken out of both X and Y."""
    train, test = fold
    both = np.column_stack([Y, X])
    fitted = Z @ np.linalg.lstsq(Z[train], both[train])[0]
    left, r = both - fitted, Y.shape[1]
    values, scores = principal_scores(left[:, r:], train)
    cross = scores[train].T @ left[train, :r] / len(train)
    return fitted[test, :r] + scores[test] @ (cross / (values + RIDGE_SHARES[:, None] * values.sum())[:, :, None])


def _flattened(scans: Scans) -> Array:
    """Columns (rows, at most rows) with the images' distances between rows."""
    images = scans.blocks()
    most = MOST_NUMBERS // len(images) if len(images) <= MOST_SIDE else MOST_SIDE
    shapes = (tuple(math.ceil(size / block) for size in images.shape) for block in range(1, max(images.shape) + 1))
    shape = next(shape for shape in shapes if math.prod(shape) <= most)
    flat = passes.survey(images, np.zeros(len(images)), shape).coarse.reshape(len(images), -1)
    return principal_scores(flat, np.arange(len(images)))[1]
