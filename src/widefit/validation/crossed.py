"""An outer cross-validation round all of a model's tuning, beside baselines on the same folds."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

from widefit.core.data import read_weights
from widefit.core.folds import DEFAULT_FOLDS, Fold
from widefit.core.parallel import Workers, quiet
from widefit.core.types import Array
from widefit.envelope.inputs import read_labels
from widefit.images.scans import Scans, storage_of
from widefit.tensor.model import TensorModel
from widefit.validation import models, usual
from widefit.validation.result import Validation, verdict_of
from widefit.validation.scores import MEAN, MODEL, Truth
from widefit.validation.units import outer_folds, units_of


def validate(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    cv: Any = DEFAULT_FOLDS,
    sample_weight: Any = None,
    baselines: Mapping[str, Any] | None = None,
    positive: Any = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    verbose: bool = False,
) -> Validation:
    """Refit a copy of `model`, tuning included, without each fold, and predict the rows left out.

    The usual baselines run on the same folds: the mean, any covariates alone, and tuned PLS and the lasso; for other
    tables than spectra also the elastic net and ridge regression; for images, ridge regression on the voxels instead.

    Parameters
    ----------
    model : a widefit model, or a Pipeline that ends in one.
    X, y, groups, sample_weight : as `model.fit` takes them. Without `groups`, a table's replicates are found from the
        data. The sites of Scans are held out whole, and `groups` may name them.
    cv : a number of shuffled folds, stratified for classes; or a splitter, or pairs of training and test rows. No group
        ever lies on both sides: from given folds, the training rows that share one with a test row are removed.
    baselines : more scikit-learn estimators, by name. They get the rows of X as they are; of Scans, all but a tensor
        model get the flattened images and then the covariates.
    positive : the class that the sensitivity is about. By default it is the second.
    """
    final, X = models.final_of(model), models.read_rows(model, X, groups)
    y, n = np.asarray(y), len(X)
    classes = np.unique(read_labels(y.ravel(), n)) if is_classifier(final) else None
    Y, weights = models.read_truth(y, n, classes), read_weights(sample_weight, n)
    positive, (units, sites) = models.positive_of(positive, classes), units_of(X, Y, groups)
    folds = outer_folds(cv, units, sites, None if classes is None else Y.argmax(axis=1), random_state)
    if classes is not None and min(np.count_nonzero(weights[train] @ Y[train]) for train, _ in folds) < 2:
        raise ValueError("y has a class in only one sample or group, too few to validate. Give more of it.")

    others = {name: models.unfitted(own) for name, own in _checked(baselines or {}, classes).items()}
    images = usual.Flattened.of(X, others) if isinstance(X, Scans) else None
    given = None if sample_weight is None else weights
    work = _Refits(models.unfitted(model), others, X, images, y, Y, classes, units, given)
    results = Workers(n_jobs, verbose, storage_of(X)).map(work, folds, "Validation", "processes")
    if failures := sum(not own.converged for own in results):
        warnings.warn(f"{failures} of the {len(folds)} validation fits did not converge.", ConvergenceWarning, 2)

    tested = np.concatenate([test for _, test in folds])
    order = np.argsort(tested, kind="stable")
    rows = tested[order]
    names = [name for name in results[0].predictions if all(name in own.predictions for own in results)]
    predictions = {name: np.concatenate([own.predictions[name] for own in results])[order] for name in names}
    truth = Truth(Y[rows], weights[rows], units[rows], positive, None if sites is None else sites[rows])
    scores, is_tensor = truth.table(predictions, is_crossed=True), isinstance(final, TensorModel)
    verdict = verdict_of(
        scores, f"held-out {'rows' if sites is None else 'sites'}", "images" if is_tensor else "predictors"
    )
    if sites is not None:
        verdict += " The comparisons are made within sites."
    return Validation(
        truth.Y if classes is None else truth.Y.argmax(axis=1),
        predictions,
        np.repeat(np.arange(len(folds)), [len(test) for _, test in folds])[order],
        classes,
        scores,
        verdict,
        rows=rows,
        n_rows=n,
        groups=truth.groups,
        by_response=truth.by_response(predictions[MODEL]) if classes is None else None,
        positive=positive,
        distances=None if is_tensor else pd.concat([own.distances for own in results]).iloc[order].set_axis(rows),
        maps=np.array([own.coef for own in results]) if is_tensor else None,
        sites=0 if sites is None else int(sites.max()) + 1,
    )


@dataclass(frozen=True)
class _HeldOut:
    """What one fold gives."""

    predictions: dict[str, Array]
    converged: bool
    coef: Array
    distances: Any


@dataclass(frozen=True)
class _Refits:
    """The model's `steps` and the `others` that the user gave, with the data. Calling it runs one fold."""

    steps: list[Any]
    others: dict[str, list[Any]]
    X: Any
    images: usual.Flattened | None
    y: Array
    Y: Array
    classes: Array | None
    units: Array
    weights: Array | None

    def __call__(self, fold: Fold) -> _HeldOut:
        # Advice is meant for the user's own fit.
        with quiet(UserWarning):
            steps, new = self._fit(self.steps, self.X, fold)
            model = steps[-1]
            found = {MODEL: models.predicted_by(model, new, self.classes)} | self._usual(steps, fold)
            for name, other in self.others.items():
                is_flat = self.images is not None and not isinstance(other[-1], TensorModel)
                fitted, rows = self._fit(other, self.images.table if self.images and is_flat else self.X, fold)
                found[name] = models.predicted_by(fitted[-1], rows, self.classes)
        return _HeldOut(
            found, model.converged_, model.coef_, None if isinstance(model, TensorModel) else model.distances(new)
        )

    def _fit(self, steps: list[Any], X: Any, fold: Fold) -> tuple[list[Any], Any]:
        """The fitted steps, and the test rows as the last one takes them."""
        fitted = models.refitted(steps, X, self.y, self.units, self.weights, fold[0])
        return fitted, models.transformed(fitted, models.rows_of(X, fold[1]))

    def _usual(self, steps: list[Any], fold: Fold) -> dict[str, Array]:
        weights, model = read_weights(self.weights, len(self.Y)), steps[-1]
        train, test = fold[0][weights[fold[0]] > 0], fold[1]
        rows = np.concatenate([train, test])
        if self.images:
            design = self.images.design(self.X, train, test)
        else:
            design = usual.table_design(model, models.transformed(steps, models.rows_of(self.X, rows)), len(train))
        return design.predictions(model, self.Y[rows], weights[rows], self.units[rows], len(train))


def _checked(baselines: Mapping[str, Any], classes: Array | None) -> Mapping[str, Any]:
    if not isinstance(baselines, Mapping):
        raise ValueError(f"baselines is a {type(baselines).__name__}. Give a dict of estimators, by name.")
    for name, estimator in baselines.items():
        if name in (MODEL, MEAN):
            raise ValueError(f"baselines holds the name {name!r}, which is taken. Choose another.")
        if not hasattr(estimator, method := "predict" if classes is None else "predict_proba"):
            raise ValueError(f"The baseline {name!r} has no {method}. Give an estimator that has.")
    return baselines
