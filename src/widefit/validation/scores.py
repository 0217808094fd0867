"""Measures of held-out predictions, and the tests that compare them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from widefit.core.types import Array

MODEL, MEAN, COVARIATES = "widefit", "mean", "covariates only"
# The one-sided level at which the verdict calls one model better than another.
LEVEL = 0.025
# Probabilities are kept this far from 0 in the log loss, so that one row cannot outweigh all others.
LEAST_PROBABILITY = 1e-6
# Two fits that agree but for rounding have a tiny difference with a tinier error, so no error is below this share.
LEAST_ERROR = 1e-3


@dataclass(frozen=True)
class Truth:
    """What was observed in m held-out rows: Y (m, r), which holds indicators if `positive` numbers a class.

    `weights` (m,) count the rows, and `groups` (m,) number the independent units. Where whole `sites` (m,) were held
    out, the tests are made within them, because a few sites cannot show what their differences are due to.
    """

    Y: Array
    weights: Array
    groups: Array
    positive: int | None = None
    sites: Array | None = None

    @cached_property
    def shares(self) -> Array:
        """The weights, scaled to sum to 1."""
        return self.weights / self.weights.sum()

    @cached_property
    def variances(self) -> Array:
        """Of each response (r,), or NaN for a constant one."""
        varies = np.ptp(self.Y[self.weights > 0], axis=0) > 0
        return np.where(varies, self.shares @ np.square(self.Y - self.shares @ self.Y), np.nan)

    def table(self, predictions: dict[str, Array], is_crossed: bool) -> pd.DataFrame:
        """A row of measures for each of the `predictions`, and for a baseline the tests of the model against it."""
        rows = {name: self.measures(predicted) for name, predicted in predictions.items()}
        for name in list(rows)[1:]:
            rows[name] |= self.compare(predictions[MODEL], predictions[name])
        mean = rows[MEAN]
        if self.positive is not None:
            mean["auc"] = 0.5
            mean["p_better"] = np.fmin(mean["p_better"], self._rank_test(predictions[MODEL], is_crossed))
        else:
            # The mean of other rows does worse than the mean of these, which a model must beat too for R² to pass 0.
            own = self.compare(predictions[MODEL], np.broadcast_to(self.shares @ self.Y, self.Y.shape))["p_better"]
            mean["p_better"] = np.max([mean["p_better"], own, 0 if rows[MODEL]["r2"] > 0 else 0.5])
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    def measures(self, predicted: Array) -> dict[str, float]:
        """Those of a regression, over all responses, or those of classes."""
        return self._of_numbers(predicted) if self.positive is None else self._of_classes(predicted)

    def by_response(self, predicted: Array) -> pd.DataFrame:
        """The measures of a regression, with a row for each response. See `Validation`."""
        errors, shares, count = predicted - self.Y, self.shares, max(self.weights.sum(), np.count_nonzero(self.weights))
        squares, bias = shares @ np.square(errors), shares @ errors
        scatter = shares @ np.square(errors - bias)
        with np.errstate(divide="ignore", invalid="ignore"):
            found = {
                "rmse": np.sqrt(squares),
                "r2": 1 - squares / self.variances,
                "bias": bias,
                "slope": shares @ ((predicted - shares @ predicted) * (self.Y - shares @ self.Y)) / self.variances,
                "sep": np.sqrt(scatter * count / (count - 1)),
                "rpd": np.sqrt(self.variances / scatter),
            }
        means = self._means_within(self.groups, self.Y)
        if self.groups.max() + 1 < len(self.Y) and np.allclose(
            means[self.weights > 0], self.Y[self.weights > 0], 1e-9, 0
        ):
            # Each sample counts as one of its rows does, however often it was scanned.
            once = self.weights / np.bincount(self.groups)[self.groups]
            found["rmse_of_means"] = np.sqrt(once @ np.square(self._means_within(self.groups, errors)) / once.sum())
        return pd.DataFrame(found)

    def compare(self, own: Array, other: Array) -> dict[str, float]:
        """One-sided p-values that `own` has a lower, or a higher, loss than `other`: a paired t test among groups."""
        theirs, count = self._losses(other), len(np.unique(self.groups[self.weights > 0]))
        if count < 2:
            return {"p_better": np.nan, "p_worse": np.nan}
        gains = theirs - self._losses(own)
        gain = gains @ self.shares
        error = np.linalg.norm(np.bincount(self.groups, self.shares * (gains - gain))) * np.sqrt(count / (count - 1))
        t = gain / max(error, LEAST_ERROR * theirs @ self.shares, np.finfo(float).tiny)
        return {"p_better": stats.t.sf(t, count - 1), "p_worse": stats.t.cdf(t, count - 1)}

    def _losses(self, predicted: Array) -> Array:
        """Squared errors (m,). For classes that is the Brier score, which one confident mistake cannot swamp."""
        errors = predicted - self.Y
        errors = errors if self.sites is None else errors - self._means_within(self.sites, errors)
        return np.square(errors) @ (
            np.nan_to_num(1 / self.variances) if self.positive is None else np.ones(len(errors.T))
        )

    def _rank_test(self, probabilities: Array, is_crossed: bool) -> float:
        """The p-value that a class's rows rank above the others in its probability, as the AUC measures.

        A rare class leaves the Brier score too few rows to show this. The variance is that of permuting whole groups.
        """
        strata = np.zeros(len(self.Y), int) if self.sites is None else self.sites
        ranks, labels = (
            own - self._means_within(strata, own) for own in (stats.rankdata(probabilities, axis=0), self.Y)
        )
        labels *= self.shares[:, None]
        totals = np.column_stack([np.bincount(self.groups, column) for column in labels.T])
        covariance = (ranks.T * self.shares) @ ranks
        variance = max(float((own @ covariance * own).sum()) for own in (labels, totals))
        # In cross-validation each pair of rows counts twice, as each trains the model that ranks the other.
        return float(special.ndtr(-(labels * ranks).sum() / np.sqrt(variance * (1 + is_crossed)))) if variance else 0.5

    def _of_numbers(self, predicted: Array) -> dict[str, float]:
        table = self.by_response(predicted)
        errors = table.columns.intersection(["rmse", "sep", "rmse_of_means"])
        pooled = dict(table.mean()) | dict((table[errors] ** 2).mean() ** 0.5)
        return pooled | {"r2": float(np.nan_to_num(pooled["r2"]))}

    def _of_classes(self, predicted: Array) -> dict[str, float]:
        sizes = self.shares @ self.Y
        right = self.shares @ (self.Y * (predicted.argmax(axis=1) == self.Y.argmax(axis=1))[:, None])
        recalls, seen = right / np.where(sizes > 0, sizes, np.nan), sizes > 0
        areas = (
            roc_auc_score(y, own, sample_weight=self.weights)
            for y, own in zip(self.Y.T[seen], predicted.T[seen], strict=True)
        )
        found = {
            "accuracy": right.sum(),
            "auc": np.mean(list(areas)) if seen.sum() > 1 else np.nan,
            "log_loss": -self.shares @ special.xlogy(self.Y, np.maximum(predicted, LEAST_PROBABILITY)).sum(axis=1),
            "balanced_error": 1 - np.nanmean(recalls),
        }
        if len(sizes) == 2 and self.positive is not None:
            found |= {"sensitivity": recalls[self.positive], "specificity": recalls[1 - self.positive]}
        return found

    def _means_within(self, codes: Array, values: Array) -> Array:
        """For each row, the weighted mean (m, r) of the rows with its code."""
        totals = np.column_stack([np.bincount(codes, self.weights * column) for column in values.T])
        return (totals / np.maximum(np.bincount(codes, self.weights), np.finfo(float).tiny)[:, None])[codes]
