"""Criteria for the dimension and the penalty. Up to a constant, -2 loglik is n times the objective f."""

import math
from dataclasses import dataclass

from scipy import special

CRITERIA = ("auto", "bic", "aic", "lrt")
# The level of each likelihood-ratio test.
LEVEL = 0.01


@dataclass(frozen=True)
class Criterion:
    """One of `CRITERIA`, for n rows, p predictors and r independent responses. Lower scores are better.

    "bic" is the paper's. It keeps too much as r nears n, so "auto" has n - 1 - r in place of n and charges a further
    log p for each kept predictor. "lrt" tests the dimension, and scores as "bic".
    """

    name: str
    n: int
    p: int
    r: int

    def dimension_score(self, value: float, d: int) -> float:
        """The score of an unpenalised fit, whose parameters grow by r with each dimension."""
        return self._score(value, d * self.r)

    def support_score(self, value: float, d: int, kept: int) -> float:
        """The score of a sparse fit. It compares fits of one dimension only."""
        search_cost = math.log(self.p) if self.name == "auto" else 0.0
        return self._score(value, (kept - d) * d) + (kept - d) * search_cost

    def accepts(self, excess: float, omitted: int) -> bool:
        """Whether the test accepts a fit that omits some dimensions, and whose f is `excess` above least squares'."""
        return omitted == 0 or special.chdtrc(omitted * self.r, max(0.0, self.n * excess)) > LEVEL

    def _score(self, value: float, parameters: int) -> float:
        rows = self.n - 1 - self.r if self.name == "auto" else self.n
        return rows * value + parameters * (2 if self.name == "aic" else math.log(self.n))
