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
    log p for each kept predictor. Among many predictors BIC also takes directions of noise for dimensions, so "auto"
    looks no further than the first dimension that a likelihood-ratio test accepts. "lrt" takes that dimension, and
    scores as "bic".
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
        return special.chdtrc((largest - d) * self.r, max(0.0, rows * excess)) > LEVEL

    def _score(self, value: float, parameters: int) -> float:
        rows = self.n - 1 - self.r if self.name == "auto" else self.n
        return rows * value + parameters * (2 if self.name == "aic" else math.log(self.n))
