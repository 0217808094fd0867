"""Whether a table's model would gain from nonlinear members, and by how much."""

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import RidgeCV

from widefit.baselines.tuning import spread_of
from widefit.core.replicates import sketch_of
from widefit.core.types import Array
from widefit.validation.scores import LEVEL, Truth

# The refits take several times as long as the rest of a validation, and on more rows than this far longer.
MOST_KERNEL_ROWS = 2000
# The probe for curvature reads this many rows, which show a gain of a few percent in some hundredths of a second.
PROBE_ROWS = 400
# A nonlinear model has no one equation and extrapolates badly, so it is advised only for this share of the error.
WORTH_A_HINT = 0.05


def shows_curvature(X: Array, predicted: Array, Y: Array) -> bool:
    """Whether a Gaussian kernel on the predictors and the held-out predictions explains some of their errors."""
    rows = slice(None, None, -(-len(X) // PROBE_ROWS))
    parts, errors = (sketch_of(X[rows]), predicted[rows]), (Y - predicted)[rows]
    shares = np.full(len(errors), 1 / len(errors))
    squares = pdist(np.hstack([own / spread_of(own, shares) / np.sqrt(own.shape[1]) for own in parts]), "sqeuclidean")
    if not np.median(squares) > 0:
        return False
    values, vectors = np.linalg.eigh(np.exp(-squareform(squares) / np.median(squares)))
    errors = errors / spread_of(errors, shares)
    fit = RidgeCV(np.logspace(-3, 1, 5)).fit(vectors * np.sqrt(np.maximum(values, 0)), errors)
    return bool(-fit.best_score_ < 1 - WORTH_A_HINT)


def hint(truth: Truth, linear: Array, nonlinear: Array) -> str:
    """A sentence to follow the verdict if the `nonlinear` predictions are clearly better, and else ""."""
    name, words = ("rmse", "RMSE") if truth.positive is None else ("log_loss", "log loss")
    before, after = (truth.measures(own)[name] for own in (linear, nonlinear))
    if not (after < (1 - WORTH_A_HINT) * before and truth.compare(nonlinear, linear)["p_better"] < LEVEL):
        return ""
    return f" With nonlinear=True, the {words} on the same folds falls by {1 - after / before:.0%}, to {after:.3g}."
