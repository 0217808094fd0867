"""Honest errors: an outer cross-validation round all of a model's tuning, beside baselines on the same folds."""

import warnings
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from widefit.core.checks import check_length
from widefit.core.folds import Fold, group_codes, make_folds
from widefit.core.parallel import Workers
from widefit.core.types import Array
from widefit.envelope.tall import check_gathering
from widefit.images.scans import as_scans, storage_of

MODEL, MEAN = "widefit", "mean"
# The one-sided level at which the verdict calls one model better than another.
LEVEL = 0.025
# Probabilities are kept this far from 0 in the log loss, so that one row cannot outweigh all others.
LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Validation:
    """Held-out predictions of a model, named "widefit", and of its baselines.

    Attributes
    ----------
    observed : (n, r) responses, or (n,) class numbers that index `classes`.
    predictions : for each name, means (n, r) or probabilities (n, classes).
    folds : (n,) the fold in which each row was held out.
    classes : the labels, or None for a regression.
    scores : a row for each name, with `rmse` and `r2`, or `accuracy`, `auc` and `log_loss`. With several responses,
        `rmse` pools them and `r2` is their mean. `p_better` and `p_worse` are one-sided p-values of a paired t test
        among groups, that the model's loss is below or above that of the row's baseline.
    verdict : the comparison in words.
    """

    observed: Array
    predictions: dict[str, Array]
    folds: Array
    classes: Array | None
    scores: pd.DataFrame
    verdict: str

    @property
    def beats_the_mean(self) -> bool:
        """Whether the model is significantly better than predicting the training mean."""
        return bool(self.scores.loc[MEAN, "p_better"] < LEVEL)


def validate(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    cv: int = 5,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    verbose: bool = False,
) -> Validation:
    """Refit a copy of `model`, tuning included, without each of `cv` folds, and predict the rows left out.

    X, y and `groups` are as `model.fit` takes them. Folds are shuffled, stratified for classes, and keep each group
    or subject whole. A table's baselines are the mean, tuned PLS and the lasso. Those of images are the mean, the
    covariates alone, and ridge regression on the flattened images.
    """
    from widefit import baselines as usual  # Imported here, so that reading a result does not wait for numba.

    is_tensor = hasattr(model, "forecast")
    if is_tensor:
        X = as_scans(X, groups)
        groups = X.subjects
    elif not isinstance(X, pd.DataFrame):
        check_gathering(X)
        X = np.asarray(X)
    y, rows = np.asarray(y), len(X)
    check_length("y", len(y), rows)
    classes, observed = None, y.reshape(rows, -1)
    if is_classifier(model):
        classes, observed = np.unique(y.ravel(), return_inverse=True)
    folds = make_folds(cv, rows, groups, None if classes is None else observed, 1, random_state)
    if classes is not None and min(len(np.unique(observed[train])) for train, _ in folds) < 2:
        raise ValueError("y has a class in only one sample or group, too few to validate. Give more of it.")

    codes, workers = group_codes(groups, rows), Workers(n_jobs, verbose, storage_of(X))
    work = partial(_held_out, clone(model).set_params(n_jobs=None, verbose=False), X, y, codes, classes)
    results, converged = zip(*workers.map(work, folds, "Validation", "processes"), strict=True)
    if not all(converged):
        message = f"{converged.count(False)} of the {len(folds)} validation fits did not converge."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    order = np.argsort(np.concatenate([test for _, test in folds]))
    Y = observed.astype(float) if classes is None else np.eye(len(classes))[observed]
    baselines = (usual.for_images if is_tensor else partial(usual.for_table, model))(X, Y, codes, classes is not None)
    found = {MEAN: [np.tile(Y[train].mean(axis=0), (len(test), 1)) for train, test in folds]}
    found |= {name: workers.map(fitter, folds, f"Baseline: {name}") for name, fitter in baselines.items()}
    predictions = {name: np.concatenate(parts)[order] for name, parts in ({MODEL: results} | found).items()}
    scores = _scores(Y, predictions, codes, classes is not None)
    fold_of = np.repeat(np.arange(len(folds)), [len(test) for _, test in folds])[order]
    return Validation(Y if classes is None else observed, predictions, fold_of, classes, scores, _verdict(scores))


def _held_out(model: Any, X: Any, y: Array, groups: Array, classes: Array | None, fold: Fold) -> tuple[Array, bool]:
    """One fold's predictions, and whether its fit converged. Other advice is meant for the user's own fit."""
    train, test = fold
    take = X.iloc.__getitem__ if isinstance(X, pd.DataFrame) else X.__getitem__
    model = clone(model)
    if not hasattr(model.cv, "get_n_splits"):
        # Listed folds number other rows, and the training rows may hold fewer groups than there were folds.
        asked = model.cv if isinstance(model.cv, Integral) else type(model)().cv
        model.set_params(cv=max(2, min(asked, len(np.unique(groups[train])))))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model.fit(take(train), y[train], groups=groups[train])
    if classes is None:
        return model.predict(take(test)).reshape(len(test), -1), model.converged_
    probabilities = np.zeros((len(test), len(classes)))
    probabilities[:, np.searchsorted(classes, model.classes_)] = model.predict_proba(take(test))
    return probabilities, model.converged_


def _scores(Y: Array, predictions: dict[str, Array], groups: Array, is_classes: bool) -> pd.DataFrame:
    variances = np.where(np.ptp(Y, axis=0) > 0, Y.var(axis=0), np.inf)
    rows, losses = {}, {}
    for name, predicted in predictions.items():
        # Classes are compared by the Brier score, on which one confident mistake cannot hide a real difference.
        losses[name] = (np.square(predicted - Y) / (1 if is_classes else variances)).mean(axis=1)
        if is_classes:
            rows[name] = {
                "accuracy": np.mean(predicted.argmax(axis=1) == Y.argmax(axis=1)),
                "auc": 0.5 if name == MEAN else roc_auc_score(Y, predicted),
                "log_loss": -special.xlogy(Y, np.maximum(predicted, LEAST_PROBABILITY)).sum(axis=1).mean(),
            }
        else:
            explained = 1 - losses[name].mean() / np.isfinite(variances).mean() if np.isfinite(variances).any() else 0.0
            rows[name] = {"rmse": np.sqrt(np.square(predicted - Y).mean()), "r2": explained}
        if name != MODEL:
            rows[name] |= _paired_test(losses[name] - losses[MODEL], groups, losses[name].mean())
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")


def _paired_test(gain: Array, groups: Array, size: float) -> dict[str, float]:
    count = groups.max() + 1
    error = np.linalg.norm(np.bincount(groups, gain - gain.mean())) / len(gain) * np.sqrt(count / (count - 1))
    # Two fits that agree but for rounding have a tiny difference with a tinier error.
    t = gain.mean() / max(error, 1e-3 * size, np.finfo(float).tiny)
    return {"p_better": stats.t.sf(t, count - 1), "p_worse": stats.t.cdf(t, count - 1)}


def _verdict(scores: pd.DataFrame) -> str:
    own, others = scores.loc[MODEL], scores.drop(index=[MODEL, MEAN])
    if "rmse" in own:
        figures = f"RMSE {own['rmse']:.3g} against the mean's {scores.loc[MEAN, 'rmse']:.3g}, R² {own['r2']:.3f}"
    else:
        figures = f"accuracy {own['accuracy']:.3f} against {scores.loc[MEAN, 'accuracy']:.3f}, AUC {own['auc']:.3f}"
    if not scores.loc[MEAN, "p_better"] < LEVEL:
        return f"The model is no better than the mean on held-out rows ({figures})."
    better, worse = others["p_better"] < LEVEL, others["p_worse"] < LEVEL
    kinds = {"better than": better, "not clearly different from": ~(better | worse), "worse than": worse}
    parts = [f"{words} {' and '.join(others.index[which])}" for words, which in kinds.items() if which.any()]
    return f"The model is better than the mean on held-out rows ({figures}). It is {', and '.join(parts)}."
