"""Criteria for the dimension and the penalty. Up to a constant, -2 loglik is n times the objective f."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from widefit.core.types import Array

# The level of each likelihood-ratio test. Under "auto" the kept predictors can restore a dimension that it misses,
# whereas a false one brings in false predictors that confirm it.
LEVELS = {"lrt": 0.01, "auto": 1e-4}
# A column's variance moves the cost of each of its parameters by at most this much.
MOST_SHIFT = 5.0


@dataclass(frozen=True)
class Criterion:
    """One of "auto", "bic", "aic" or "lrt", for n rows, p predictors and r independent responses. Lower is better.

    "bic" is the paper's. It keeps too much as r nears n, so "auto" has n - 1 - r in place of n and charges a further
    2 log p for each kept predictor. Among many predictors BIC also takes directions of noise for dimensions, so "auto"
    looks no further than the first dimension that a likelihood-ratio test accepts. "lrt" takes that dimension, and
    scores as "bic".
    """

    name: str
    n: float
    p: int
    r: int
    searched: int = 0

    def dimension_score(self, value: float, d: int) -> float:
        """The score of an unpenalised fit, whose parameters grow by r with each dimension."""
        return self._score(value, d * self.r)

    def support_score(self, value: float, costs: Array) -> float:
        """The score of a sparse fit whose kept predictors have these `costs`. It compares fits of one d only."""
        return self._score(value, 0) + float(costs.sum())

    def costs(self, d: int, variances: Array, is_pivot: Array) -> Array:
        """What keeping each predictor (q,) adds to the score.

        A loading is estimated the more precisely, the more its column varies. So a column that varies widely can be
        significant with a loading too small to matter, and "auto" asks more of it, and less of one that varies little.
        """
        costs = np.full(len(variances), self._score(0, d))
        if self.name == "auto":
            precision = 2 * np.log(variances / np.median(variances[~is_pivot]))
            search = 2 * math.log(max(self.p, self.searched))
            costs = np.maximum(d, costs + search + d * np.clip(precision, -MOST_SHIFT, MOST_SHIFT))
        return np.where(is_pivot, 0, costs)

    def accepts(self, excess: float, d: int, largest: int) -> bool:
        """Whether the test accepts dimension d, where f is `excess` above its value at the `largest` dimension.

        Only "lrt" and "auto" test. "auto" uses Bartlett's correction, and leaves d = 0 to the score, which is quicker
        to see a weak signal.
        """
        if self.name == "lrt":
            rows = float(self.n)
        elif self.name == "auto" and d > 0:
            rows = self.n - 1 - (self.p + d + self.r + 1) / 2
        else:
            return False
        return special.chdtrc((largest - d) * self.r, max(0.0, rows * excess)) > LEVELS[self.name]

    def _score(self, value: float, parameters: int) -> float:
        rows = self.n - 1 - self.r if self.name == "auto" else self.n
        return rows * value + parameters * (2 if self.name == "aic" else math.log(self.n))
