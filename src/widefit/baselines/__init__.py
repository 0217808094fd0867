"""The baselines of `validate`: what a competent user would run, each tuned by folds within its training rows.

A baseline is a function from `Data` to a fit. One line in a table below registers it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from widefit.baselines.least_squares import lasso, plain_pls, preprocessed_pls, tuned_pls
from widefit.baselines.penalised import covariates_only, elastic_net, raw_ridge, ridge
from widefit.core.data import Data
from widefit.core.selection import Predictor
from widefit.core.types import Array

Baseline = Callable[[Data], Predictor]

FOR_TABLES: dict[str, Baseline] = {"tuned PLS": tuned_pls, "lasso": lasso, "elastic net": elastic_net, "ridge": ridge}
FOR_IMAGES: dict[str, Baseline] = {"flattened ridge": raw_ridge}


def for_spectra(axis: Array | None) -> dict[str, Baseline]:
    """Those of spectra at `axis` (p,). None stands for spectra that the user has preprocessed."""
    return {"tuned PLS": plain_pls if axis is None else partial(preprocessed_pls, axis), "lasso": lasso}


def mean(data: Data) -> Predictor:
    """The intercept alone, with any offset."""
    fit = covariates_only(replace(data, covariates=data.covariates[:, :0]))
    return replace(fit, covariate_coef=np.zeros((data.Y.shape[1], data.covariates.shape[1])))
