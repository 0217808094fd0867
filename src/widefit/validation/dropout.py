"""What the verdict says of subjects who leave a study early."""

import numpy as np

from widefit.core.data import Data
from widefit.core.families import Family
from widefit.core.types import Array
from widefit.images.scans import Scans
from widefit.tensor.dropout import Dropout, dropout_of
from widefit.tensor.solver.problem import Problem
from widefit.validation.scores import LEVEL


def dropout_in(scans: Scans, Y: Array, family: Family, weights: Array, subjects: Array) -> Dropout | None:
    """The test on all rows that have weight, which none of the refits makes."""
    rows = np.flatnonzero(weights)
    own, codes = scans[rows], np.unique(subjects[rows], return_inverse=True)[1]
    data = Data.of(own.blocks(), Y[rows], family, weights[rows], own.offset, own.covariates, codes)
    return dropout_of(Problem.of(data, own.times))[0]


def is_informative(dropout: Dropout | None) -> bool:
    """Whether earlier responses clearly predict leaving."""
    return dropout is not None and dropout.p_value < 2 * LEVEL


def finding(dropout: Dropout, is_weighted: bool) -> str:
    """The test's result, and what follows from it."""
    p = "p < 0.001" if dropout.p_value < 0.001 else f"p = {dropout.p_value:.3f}"
    left = f"{dropout.share:.0%} of the subjects left early"
    if not is_informative(dropout):
        return f"{left}; their earlier responses do not clearly predict who ({p})."
    sequel = "The fit is weighted for that." if is_weighted else "The effects may be biased: use dropout='weighted'."
    return f"{left}, and their earlier responses predict who ({p}). {sequel}"
