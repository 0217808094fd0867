"""A fitted model on a test set that had no part in it."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from widefit.core.data import read_weights
from widefit.envelope.base import ComponentModel
from widefit.validation.models import final_of, positive_of, predicted_by, read_rows, read_truth, steps_of, transformed
from widefit.validation.result import Validation, standardised_residuals, verdict_of
from widefit.validation.scores import MEAN, MODEL, Truth
from widefit.validation.units import units_of
from widefit.validation.usual import family_of


def evaluate(
    model: Any, X: Any, y: Any, groups: Any = None, *, sample_weight: Any = None, positive: Any = None
) -> Validation:
    """Score a fitted model, or a Pipeline that ends in one, on an external test set. Nothing is refitted.

    X, y, `groups` and `sample_weight` are as `model.fit` takes them, with the responses in the same order. `positive`
    names the class that the sensitivity is about. For a table, the result also says whether the set has drifted.
    """
    check_is_fitted(final := final_of(model))
    X = transformed(steps_of(model), read_rows(model, X, groups))
    classes, n = final.classes_ if is_classifier(final) else None, len(X)
    Y, weights, predicted = read_truth(y, n, classes), read_weights(sample_weight, n), predicted_by(final, X, classes)
    if Y.shape != predicted.shape:
        raise ValueError(f"y has {Y.shape[1]} responses, but the model predicts {predicted.shape[1]}. Give those.")
    truth = Truth(Y, weights, units_of(X, Y, groups)[0], positive_of(positive, classes))
    predictions = {MODEL: predicted, MEAN: np.tile(truth.shares @ Y, (n, 1))}
    scores = truth.table(predictions, is_crossed=False)
    drift = final.drift(X) if isinstance(final, ComponentModel) else None
    verdict = verdict_of(scores, "the test set") + (f" {drift}" if drift and drift.drifted else "")
    return Validation(
        Y if classes is None else Y.argmax(axis=1),
        predictions,
        np.zeros(n, int),
        classes,
        scores,
        verdict,
        rows=np.arange(n),
        n_rows=n,
        groups=truth.groups,
        by_response=truth.by_response(predicted) if classes is None else None,
        residuals=standardised_residuals(Y, predicted, family_of(final)),
        positive=truth.positive,
        distances=final.distances(X) if isinstance(final, ComponentModel) else None,
        is_external=True,
        drift=drift,
    )
