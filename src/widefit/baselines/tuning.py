"""What the baselines share: the choice along a path, and a fit whose result feeds another."""

from dataclasses import dataclass, replace

import numpy as np

from widefit.core.data import Data
from widefit.core.folds import Folds
from widefit.core.selection import Candidate, Path, Predictor, Selection, first_best
from widefit.core.types import Array

# This many held-out rows settle one tuning constant, so a taller table runs fewer folds.
ENOUGH_ROWS = 1000


def folds_of(data: Data) -> Folds:
    """A baseline's own folds. With a single group, the rows stand in for the groups."""
    return Folds(data if data.n_groups > 1 else replace(data, groups=np.arange(len(data))), most=ENOUGH_ROWS)


def best_of(path: Path, data: Data) -> Candidate:
    """The candidate with the least held-out deviance."""
    return first_best(Selection(folds_of(data)).cross_validate("baseline", path), lambda own: own.cv_loss)


def fit_of(candidate: Candidate) -> Predictor:
    """Its fit to all rows."""
    assert candidate.fit is not None
    return candidate.fit()


@dataclass(frozen=True)
class Stacked:
    """The predictors of the `first` fit, without the offset, are the X of the `second`."""

    first: Predictor
    second: Predictor

    def on(self, data: Data) -> Array:
        """The linear predictors (n, r)."""
        return self.second.on(replace(data, X=self.first.on(replace(data, offset=np.zeros(len(data))))))


def spread_of(table: Array, shares: Array) -> Array:
    """The weighted standard deviation (p,) of each column, or 1 for a constant one."""
    return np.where(np.ptp(table, axis=0) > 0, np.sqrt(shares @ np.square(table - shares @ table)), 1.0)
