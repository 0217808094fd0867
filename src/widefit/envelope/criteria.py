"""Criteria for the dimension and the penalty. Up to a constant, -2 loglik is n times the objective f."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from widefit.core.data import in_use
from widefit.core.types import Array
from widefit.envelope.objective.determinants import orthonormal_rows
from widefit.envelope.solvers.search import Model

# The level of each likelihood-ratio test. Under "auto" the kept predictors can restore a dimension that it misses,
# whereas a false one brings in false predictors that confirm it.
LEVELS = {"lrt": 0.01, "auto": 1e-4}
# A column's variance moves the cost of each of its parameters by at most this much.
MOST_SHIFT = 5.0
# The authors' penalties have a floor, which keeps out faint loadings. Ours are faint below FAINT / sqrt(n), and stay in
# the best support only if they earn this many times their cost, as those of a column in large units do.
FAINT, FAINT_COST = 0.35, 5.0


@dataclass(frozen=True)
class Costs:
    """What keeping `each` predictor (q,) adds to a score.

    Under the paper's criteria some may be `faint` (q,), and leaving out any of the others costs a `search`. Where no
    shorter list is enough, keeping all took no search, so some of its cost is `needless`.
    """

    each: Array
    faint: Array | None = None
    search: float = 0.0
    needless: float = 0.0

    def of(self, kept: Array) -> float:
        """The cost of a support (q,)."""
        return float(self.each @ kept) + self.search * (self.faint is not None and not (kept | self.faint).all())

    def surcharge(self, basis: Array, best: Array) -> float:
        """What a fit's faint predictors cost in addition, if it is the `best` (d, q) without some of those.

        Any other fit costs infinitely more, and so does one with such a support that lies at another minimum.
        """
        if self.faint is None:
            return 0.0
        kept = in_use(basis)
        if not np.array_equal(kept, in_use(best) & (kept | ~self.faint)):
            return np.inf
        turned = len(best) - np.square(orthonormal_rows(basis) @ orthonormal_rows(best).T).sum()
        return (FAINT_COST - 1) * float(self.each @ (kept & self.faint)) if turned < 1 / 2 else np.inf


@dataclass(frozen=True)
class Criterion:
    """One of "auto", "bic", "aic" or "lrt", for n rows, p predictors and r independent responses. Lower is better.

    "bic" is that of the supplement's appendix A. It keeps too much as r nears n, so "auto" has n - 1 - r in place of n
    and charges a further 2 log p for each kept predictor. Among many predictors BIC also takes directions of noise for
    dimensions, so "auto" looks no further than the first dimension that a likelihood-ratio test accepts. "lrt" takes
    that dimension, and scores as "bic".
    """

    name: str
    n: float
    p: int
    r: int
    searched: int = 0

    @classmethod
    def of(cls, model: Model, name: str, searched: int = 0) -> Criterion:
        """For a model whose columns were picked from among `searched`, if they were."""
        moments = model.moments
        return cls(name, moments.n, moments.axes.shape[1], len(moments.signal), searched)

    def score(self, value: float, parameters: int = 0) -> float:
        """The score of a fit with this f, before any `costs` of its support."""
        rows = self.n - 1 - self.r if self.name == "auto" else self.n
        return rows * value + parameters * (2 if self.name == "aic" else math.log(self.n))

    def dimension_score(self, value: float, d: int) -> float:
        """The score of an unpenalised fit, whose parameters grow by r with each dimension."""
        return self.score(value, d * self.r)

    def costs(self, dense: Array, variances: Array, is_pivot: Array) -> Costs:
        """For the supports on the paths to a `dense` basis (d, q). They compare fits of one d only.

        A loading is estimated the more precisely, the more its column varies. So a column that varies widely can be
        significant with a loading too small to matter. "auto" asks more of it, and less of one that varies little. The
        others ask more of a faint loading.
        """
        d = len(dense)
        if self.name == "auto":
            precision = 2 * np.log(variances / np.median(variances[~is_pivot]))
            own = self.score(0, d) + d * np.clip(precision, -MOST_SHIFT, MOST_SHIFT)
            each, unsought = np.maximum(d, [own + 2 * math.log(max(self.p, self.searched)), own]) * ~is_pivot
            return Costs(each, needless=0.0 if self.searched else float((each - unsought).sum()))
        is_faint = np.linalg.norm(orthonormal_rows(dense), axis=0) < FAINT / math.sqrt(self.n)
        # So many responses rarely give a useless predictor more than a faint loading, so the others are likely real.
        search = 2 * math.log((~is_faint).sum() or 1) if self.r >= self.p else 0.0
        return Costs(self.score(0, d) * ~is_pivot, is_faint, search)

    def lacks_nothing(self, excess: float, basis: Array) -> bool:
        """Whether chance explains the `excess` of f at a sparse basis (d, q) over that of the dense fit."""
        left_out = len(basis) * np.count_nonzero(~basis.any(axis=0))
        return bool(left_out and special.chdtrc(left_out, max(0.0, self.score(excess))) > LEVELS["lrt"])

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
