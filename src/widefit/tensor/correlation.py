"""Working correlations R of a subject's visits: whitening by them, and their moment estimators.

Rows may come in any order. Every estimator takes `roots` (rows, m), whose rows' inner products stand for the products
of Pearson residuals divided by the scale. With one column, the residuals themselves, these are geepack's estimators.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import optimize, sparse

from widefit.core.types import Array
from widefit.tensor.visits import Visits

# Every working correlation keeps its eigenvalues above about this.
SMALLEST_EIGENVALUE = 1e-4
# A repaired unstructured matrix has its eigenvalues raised to this, so that no contrast gets an absurd weight.
REPAIRED_EIGENVALUE = 0.01
# AR(1) is estimated from pairs at most this many visits apart, so that long series cost linear time.
FARTHEST_PAIR = 30
MOST_WAVES = 50


@dataclass(frozen=True)
class Independence:
    """R = I. The other correlations replace `whiten`, where whiten(x)' whiten(x) = x' R^-1 x, and `estimate`."""

    visits: Visits
    params: Array = field(default_factory=lambda: np.zeros(0))
    repaired: bool = False

    def whiten(self, x: Array) -> Array:
        """For x (rows, columns)."""
        return x

    def solve(self, x: Array) -> Array:
        """R^-1 x, for x (rows,)."""
        return x

    def information(self, design: Array) -> Array:
        """design' R^-1 design, for design (rows, columns)."""
        whitened = self.whiten(design)
        return whitened.T @ whitened

    def log_determinant(self) -> float:
        """log|R|, summed over the subjects."""
        return 0.0

    def estimate(self, roots: Array) -> Array:
        """The moment estimate of the parameters."""
        return self.params

    def estimate_corrected(self, residuals: Array, design: Array, spread: Callable[[Array], Array]) -> Array:
        """With the fit's own covariance, spread(design) spread(design)', added to the residuals' products."""
        roots = np.column_stack([residuals, spread(design)])
        return self.estimate(roots * np.sqrt(len(roots) / _square(roots)))

    def at(self, params: Array) -> Self:
        """The same kind of correlation at the nearest parameters that are valid."""
        return replace(self, params=params)


@dataclass(frozen=True)
class Exchangeable(Independence):
    """One correlation for all pairs of visits."""

    params: Array = field(default_factory=lambda: np.zeros(1))

    def whiten(self, x: Array) -> Array:
        visits, within = self.visits, 1 - self.params[0]
        share = (np.sqrt(within / self._between) - 1) / visits.sizes
        out = (share[:, None] * (visits.summing @ x))[visits.subjects]
        out += x
        out /= np.sqrt(within)
        return out

    def solve(self, x: Array) -> Array:
        return self.whiten(self.whiten(x[:, None]))[:, 0]

    def information(self, design: Array) -> Array:
        """From the subjects' sums, which spares a whitened copy of the design."""
        rho = self.params[0]
        sums = np.sqrt(abs(rho) / self._between)[:, None] * (self.visits.summing @ design)
        return (design.T @ design - np.sign(rho) * (sums.T @ sums)) / (1 - rho)

    def log_determinant(self) -> float:
        return float((np.log(self._between) + (self.visits.sizes - 1) * np.log1p(-self.params[0])).sum())

    def estimate(self, roots: Array) -> Array:
        return self._from_squares(_square(self.visits.summing @ roots) / _square(roots))

    def estimate_corrected(self, residuals: Array, design: Array, spread: Callable[[Array], Array]) -> Array:
        """The same from the subjects' sums alone: by the choice of scale, the whitened roots have mean square 1."""
        summing, rho = self.visits.summing, self.params[0]
        squares = (summing @ residuals) ** 2 + np.square(spread(summing @ design)).sum(axis=1)
        return self._from_squares(squares.sum() / ((1 - rho) * len(residuals) + (rho / self._between) @ squares))

    def _from_squares(self, ratio: float) -> Array:
        """`ratio` is that of the sums of squares of the subjects' sums and of the rows."""
        sizes = self.visits.sizes
        return np.array([(ratio - 1) * sizes.sum() / max(sizes @ (sizes - 1), 1)])

    def at(self, params: Array) -> Self:
        lowest = (REPAIRED_EIGENVALUE - 1) / max(self.visits.sizes.max() - 1, 1)
        return replace(self, params=np.clip(params, lowest, 1 - SMALLEST_EIGENVALUE))

    @property
    def _between(self) -> Array:
        return 1 + (self.visits.sizes - 1) * self.params[0]


@dataclass(frozen=True)
class _Triangular(Independence):
    """A correlation given by the inverse of its Cholesky factor, as a sparse matrix."""

    @cached_property
    def root(self) -> sparse.csr_array:
        raise NotImplementedError

    def whiten(self, x: Array) -> Array:
        return self.root @ x

    def solve(self, x: Array) -> Array:
        return self.root.T @ (self.root @ x)

    def log_determinant(self) -> float:
        return float(-2 * np.log(self.root.diagonal()).sum())


@dataclass(frozen=True)
class AR1(_Triangular):
    """rho to the power of the time between two visits, in units of `visits.step`."""

    params: Array = field(default_factory=lambda: np.zeros(1))

    @cached_property
    def root(self) -> sparse.csr_array:
        earlier, later = self.visits.pairs(1)
        carried = self.params[0] ** self.visits.lags(earlier, later)
        diagonal = np.ones(len(self.visits.times))
        diagonal[later] = 1 / np.sqrt(np.maximum(1 - carried**2, SMALLEST_EIGENVALUE))
        below = sparse.csr_array((-carried * diagonal[later], (later, earlier)), shape=(len(diagonal),) * 2)
        return sparse.diags_array(diagonal).tocsr() + below

    def estimate(self, roots: Array) -> Array:
        """Least squares of the pairs' products on rho^lag."""
        pairs = [self.visits.pairs(apart) for apart in range(1, min(self.visits.sizes.max(), FARTHEST_PAIR + 1))]
        if not pairs:
            return self.params
        lags, which = np.unique(np.concatenate([self.visits.lags(*pair) for pair in pairs]), return_inverse=True)
        products = np.concatenate([np.einsum("ij,ij->i", roots[earlier], roots[later]) for earlier, later in pairs])
        counts, sums = np.bincount(which), np.bincount(which, products)

        def slope(rho: float) -> float:
            return float((lags * rho ** (lags - 1)) @ (counts * rho**lags - sums))

        grid = np.linspace(self._lowest, 1 - SMALLEST_EIGENVALUE, 20)
        best = int(np.argmin([(counts * rho**lags - 2 * sums) @ rho**lags for rho in grid]))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        return np.array([optimize.brentq(slope, low, high) if slope(low) < 0 < slope(high) else grid[best]])

    def at(self, params: Array) -> Self:
        return replace(self, params=np.clip(params, self._lowest, 1 - SMALLEST_EIGENVALUE))

    @property
    def _lowest(self) -> float:
        """A negative rho has no fractional powers."""
        return SMALLEST_EIGENVALUE - 1 if self.visits.is_regular else 1e-12


@dataclass(frozen=True)
class Unstructured(_Triangular):
    """A correlation for each pair of distinct times, in the order (1, 2), (1, 3), ..., (2, 3), ..."""

    @cached_property
    def matrix(self) -> Array:
        count = len(self.visits.waves[0])
        upper = np.zeros((count, count))
        upper[np.triu_indices(count, 1)] = self.params if self.params.size else 0
        return upper + upper.T + np.eye(count)

    @cached_property
    def root(self) -> sparse.csr_array:
        parts = []
        for rows in self.visits.by_size:
            patterns, which = np.unique(self.visits.waves[1][rows], axis=0, return_inverse=True)
            roots = np.linalg.inv(np.linalg.cholesky(self.matrix[patterns[:, :, None], patterns[:, None]]))
            i, j = np.tril_indices(rows.shape[1])
            parts.append((roots[:, i, j][which.ravel()].ravel(), rows[:, i].ravel(), rows[:, j].ravel()))
        values, i, j = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((values, (i, j)))

    def estimate(self, roots: Array) -> Array:
        """The covariance of each pair of times over the subjects seen at both, rescaled to a unit diagonal."""
        times, waves = self.visits.waves
        sums, counts = np.zeros((2, len(times) ** 2))
        for rows in self.visits.by_size:
            cells = (waves[rows][:, :, None] * len(times) + waves[rows][:, None]).ravel()
            sums += np.bincount(cells, (roots[rows] @ roots[rows].mT).ravel(), len(sums))
            counts += np.bincount(cells, minlength=len(sums))
        return _upper((sums / np.maximum(counts, 1)).reshape(len(times), -1))

    def at(self, params: Array) -> Self:
        values, vectors = np.linalg.eigh(replace(self, params=params).matrix)
        if repaired := bool(values[0] < REPAIRED_EIGENVALUE):
            params = _upper((vectors * np.maximum(values, REPAIRED_EIGENVALUE)) @ vectors.T)
        return replace(self, params=params, repaired=repaired)


CORRELATIONS = {"independence": Independence, "exchangeable": Exchangeable, "ar1": AR1, "unstructured": Unstructured}


def working_correlation(name: str, visits: Visits) -> Independence:
    """The named correlation, starting from independence."""
    if name != "unstructured":
        return CORRELATIONS[name](visits)
    count = len(visits.waves[0])
    if count > MOST_WAVES:
        raise ValueError(
            f"correlation='unstructured' needs visit times that subjects share, at most {MOST_WAVES}, and times has "
            f"{count} distinct values. Give visit numbers as times, or use correlation='ar1'."
        )
    return Unstructured(visits, np.zeros(count * (count - 1) // 2))


def _square(x: Array) -> float:
    return float(np.square(np.linalg.norm(x)))


def _upper(covariance: Array) -> Array:
    deviations = np.sqrt(np.maximum(np.diag(covariance), np.finfo(float).tiny))
    return (covariance / deviations / deviations[:, None])[np.triu_indices(len(covariance), 1)]
