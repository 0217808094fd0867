"""The record of a validation, and its verdict in words."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from widefit.core.families import Family
from widefit.core.types import Array
from widefit.core.wording import joined
from widefit.envelope.diagnostics import UNUSUAL, Drift, robust_scores
from widefit.validation.scores import COVARIATES, LEVEL, MEAN, MODEL


@dataclass(frozen=True)
class Validation:
    """Held-out predictions of a model, named "widefit", and of its baselines.

    Attributes
    ----------
    observed : (n, r) responses, or (n,) class numbers that index `classes`.
    predictions : for each name, means (n, r) or probabilities (n, classes).
    folds : (n,) the fold in which each row was held out.
    classes : the labels, or None for a regression.
    scores : a row for each name. A regression has `rmse`; `r2`; `bias`, the mean of predicted less observed; `slope`,
        of predicted on observed; `sep`, the errors' standard deviation; `rpd`, the responses' over that; and with
        replicates `rmse_of_means`, of each sample's mean prediction. Several responses' errors are pooled, and their
        other measures averaged. Classes have `accuracy`, `auc`, `log_loss` and `balanced_error`, and two of them
        `sensitivity` and `specificity`. `p_better` and `p_worse` are one-sided p-values that the model is better or
        worse than the row's baseline.
    verdict : the comparison in words.
    rows : (n,) which of the `n_rows` of X each entry is: 0, 1, 2 and so on, unless a splitter repeats or omits rows.
    groups : (n,) the samples or subjects, as given or as found, numbered from 0.
    by_response : for a regression, the model's measures with a row for each response.
    residuals : for a regression, the model's Pearson residuals (n, r), in robust standard deviations.
    positive : the number of the class that `sensitivity` is about.
    distances : the model's `distances` of the held-out rows.
    maps : for images, (folds, p1, ..., pD): the coefficients of each refit.
    sites : the number of sites, if they were held out whole.
    is_external : whether `evaluate` made this. The "mean" is then that of the test set itself.
    drift : for a table's external test, how far it has moved from the training rows.
    """

    observed: Array
    predictions: dict[str, Array]
    folds: Array
    classes: Array | None
    scores: pd.DataFrame
    verdict: str
    rows: Array = field(kw_only=True)
    n_rows: int = field(kw_only=True)
    groups: Array = field(kw_only=True)
    by_response: pd.DataFrame | None = None
    residuals: Array | None = None
    positive: int | None = None
    distances: pd.DataFrame | None = None
    maps: Array | None = None
    sites: int = 0
    is_external: bool = False
    drift: Drift | None = None

    @property
    def beats_the_mean(self) -> bool:
        """Whether the model is significantly better than predicting the mean."""
        return _beats(self.scores, MEAN)

    @property
    def large_residuals(self) -> Array | None:
        """Which rows (n,) of a regression have a residual beyond 3.5 robust standard deviations."""
        return None if self.residuals is None else np.asarray((np.abs(self.residuals) > UNUSUAL).any(axis=1))

    @property
    def beats_the_covariates(self) -> bool:
        """Whether it is significantly better than the mean, and than the covariates alone if there are any."""
        return self.beats_the_mean and (COVARIATES not in self.scores.index or _beats(self.scores, COVARIATES))


def standardised_residuals(Y: Array, predicted: Array, family: Family) -> Array | None:
    """Pearson's (n, r), in robust standard deviations from their median. Classes have none."""
    if family.has_classes:
        return None
    return robust_scores((Y - predicted) / np.sqrt(family.variance(np.clip(predicted, *family.bounds))))


def verdict_of(scores: pd.DataFrame, where: str, predictors: str = "predictors") -> str:
    """How the model did `where` it was tested, beside the mean and the other baselines."""
    own, mean, others = scores.loc[MODEL], scores.loc[MEAN], scores.drop(index=[MODEL, MEAN])
    if "rmse" in own:
        figures = f"RMSE {own['rmse']:.3g} against the mean's {mean['rmse']:.3g}, R² {own['r2']:.3f}"
    else:
        figures = f"accuracy {own['accuracy']:.3f} against {mean['accuracy']:.3f}, AUC {own['auc']:.3f}"
    if not _beats(scores, MEAN):
        is_ahead = own["r2"] > 0 if "rmse" in own else own["auc"] > 0.5
        doubt = " Its lead could be chance." if is_ahead else ""
        return f"The model is no better than the mean on {where} ({figures}).{doubt}"
    sentences = [f"The model is better than the mean on {where} ({figures})."]
    if "log_loss" in own and own["log_loss"] > mean["log_loss"]:
        sentences.append(
            "It ranks the rows better than chance, but its probabilities are no better than the classes' shares."
        )
    better, worse = others["p_better"] < LEVEL, others["p_worse"] < LEVEL
    kinds = {"better than": better, "not clearly different from": ~(better | worse), "worse than": worse}
    if parts := [f"{words} {joined(others.index[which])}" for words, which in kinds.items() if which.any()]:
        sentences.append(f"It is {', and '.join(parts)}.")
    if COVARIATES in others.index and not better[COVARIATES]:
        sentences.append(f"So the {predictors} are not shown to add anything to the covariates.")
    return " ".join(sentences)


def _beats(scores: pd.DataFrame, name: str) -> bool:
    return bool(scores.loc[name, "p_better"] < LEVEL)
