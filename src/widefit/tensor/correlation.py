"""Working correlations R of a subject's visits: whitening by them, and their moment estimators.

Rows may come in any order. Every estimator takes `roots` (rows, m), whose rows' inner products stand for the products
of Pearson residuals divided by the scale. With one column, the residuals themselves, these are geepack's estimators.

A weight repeats a row within its subject. AR(1) and unstructured matrices cannot hold one time twice, so there R^-1
is multiplied on both sides by the roots of the weights, as in geepack. Equal weights then repeat a whole subject.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from widefit.core.blocks import cross_products
from widefit.core.types import Array
from widefit.tensor.visits import Visits

# Every working correlation keeps its eigenvalues above about this.
SMALLEST_EIGENVALUE = 1e-4
# Above this working correlation, nearly all of a fit's weight lies on the differences between a subject's visits.
NEARLY_CONSTANT = 0.99
# A repaired unstructured matrix has its eigenvalues raised to this, so that no contrast gets an absurd weight.
REPAIRED_EIGENVALUE = 0.01
# AR(1) is estimated from pairs at most this many visits apart, so that long series cost linear time.
FARTHEST_PAIR = 30
# An unstructured matrix of more times has over a thousand parameters.
MOST_WAVES = 50


@dataclass(frozen=True)
class Independence:
    """R = I. The other correlations replace `whiten`, where whiten(x)' whiten(x) = x' R^-1 x, and `estimate`."""

    visits: Visits
    params: Array = field(default_factory=lambda: np.zeros(0))
    repaired: bool = False

    def whiten(self, x: Array) -> Array:
        """For x (rows, columns)."""
        return self.visits.weigh(x)

    def solve(self, x: Array) -> Array:
        """R^-1 x, for x (rows,)."""
        return self.visits.weights * x

    def information(self, design: Array) -> Array:
        """design' R^-1 design, for design (rows, columns)."""
        return cross_products(self.whiten(design))

    def log_determinant(self) -> float:
        """log|R|, summed over the subjects."""
        return 0.0

    def estimate(self, roots: Array, paired: bool) -> Array:
        """The moment estimate of the parameters.

        If `paired`, products are compared with the squares of the same pairs of rows, and not with the scale. That
        keeps a correlation below 1 when the subjects with more visits also vary more.
        """
        return self.params

    def estimate_corrected(
        self, residuals: Array, design: Array, spread: Callable[[Array], Array]
    ) -> tuple[Array, float]:
        """The paired estimate and the residuals' mean square, after adding the fit's own covariance to their products.

        That covariance is spread(design) spread(design)'.
        """
        roots = np.column_stack([residuals, spread(design)])
        return self.estimate(roots, paired=True), float(self.visits.weights @ _squares(roots)) / self.visits.count

    def at(self, params: Array) -> Self:
        """The same kind of correlation at the nearest parameters that are valid."""
        return replace(self, params=params)

    def on(self, visits: Visits) -> Self:
        """The same correlation for some of its rows, whose `visits` these are."""
        return replace(self, visits=visits)

    def unwhiten(self, x: Array) -> Array:
        """The inverse of `whiten`."""
        return x / np.sqrt(self.visits.weights)[:, None]


@dataclass(frozen=True)
class Exchangeable(Independence):
    """One correlation for all pairs of visits."""

    params: Array = field(default_factory=lambda: np.zeros(1))

    def whiten(self, x: Array) -> Array:
        visits, within = self.visits, 1 - self.params[0]
        share = (np.sqrt(within / self._between) - 1) / visits.totals
        out = (share[:, None] * (visits.summing @ x)).astype(x.dtype, copy=False)[visits.subjects]
        out += x
        out /= np.sqrt(within)
        return visits.weigh(out)

    def unwhiten(self, x: Array) -> Array:
        visits, within, x = self.visits, 1 - self.params[0], super().unwhiten(x)
        share = (np.sqrt(self._between / within) - 1) / visits.totals
        return np.sqrt(within) * (x + (share[:, None] * (visits.summing @ x))[visits.subjects])

    def solve(self, x: Array) -> Array:
        visits, rho = self.visits, self.params[0]
        return visits.weights * (x - (rho / self._between * (visits.summing @ x))[visits.subjects]) / (1 - rho)

    def information(self, design: Array) -> Array:
        """From the subjects' sums, which spares a whitened copy of the design."""
        rho, matrix = self.params[0], cross_products(self.visits.weigh(design))
        if rho:
            sums = self.visits.summing @ design
            sums *= np.sqrt(abs(rho) / self._between)[:, None]
            matrix -= np.sign(rho) * cross_products(sums)
            matrix /= 1 - rho
        return matrix

    def log_determinant(self) -> float:
        return float((np.log(self._between) + (self.visits.totals - 1) * np.log1p(-self.params[0])).sum())

    def estimate(self, roots: Array, paired: bool) -> Array:
        visits = self.visits
        within = visits.summing @ _squares(roots)
        within = within if paired else within.sum() * visits.totals / visits.count
        return self._from_squares(_squares(visits.summing @ roots), within)

    def estimate_corrected(
        self, residuals: Array, design: Array, spread: Callable[[Array], Array]
    ) -> tuple[Array, float]:
        """The same from the subjects' sums alone: by the choice of scale, the whitened roots have mean square 1."""
        visits, rho = self.visits, self.params[0]
        squares = (visits.summing @ residuals) ** 2 + _squares(spread(visits.summing @ design))
        total, within = (1 - rho) * visits.count + (rho / self._between) @ squares, visits.summing @ residuals**2
        within += (total - within.sum()) * visits.totals / visits.count
        return self._from_squares(squares, within), float(total) / visits.count

    def _from_squares(self, of_sums: Array, within: Array) -> Array:
        """From each subject's squared sum, and its sum of squares."""
        pairs = (self.visits.totals - 1) @ within
        return np.array([(of_sums - within).sum() / pairs if pairs > 0 and self.visits.sizes.max() > 1 else 0.0])

    def at(self, params: Array) -> Self:
        lowest = (REPAIRED_EIGENVALUE - 1) / max(self.visits.totals.max() - 1, 1)
        return replace(self, params=np.clip(params, lowest, 1 - SMALLEST_EIGENVALUE))

    @property
    def _between(self) -> Array:
        return 1 + (self.visits.totals - 1) * self.params[0]


@dataclass(frozen=True)
class _Triangular(Independence):
    """A correlation given by the inverse of its Cholesky factor, as a sparse matrix."""

    @cached_property
    def root(self) -> scipy.sparse.csr_array:
        raise NotImplementedError

    def whiten(self, x: Array) -> Array:
        return self.root @ self.visits.weigh(x)

    def unwhiten(self, x: Array) -> Array:
        order, solved = self.visits.order, np.empty(x.shape)
        solved[order] = scipy.sparse.linalg.spsolve_triangular(self.root[order][:, order], x[order])
        return super().unwhiten(solved)

    def solve(self, x: Array) -> Array:
        return self.visits.weigh(self.root.T @ self.whiten(x[:, None]))[:, 0]

    def log_determinant(self) -> float:
        return float(-2 * self.visits.weights @ np.log(self.root.diagonal()))


@dataclass(frozen=True)
class AR1(_Triangular):
    """rho to the power of the time between two visits, in units of `visits.step`."""

    params: Array = field(default_factory=lambda: np.zeros(1))

    @cached_property
    def root(self) -> scipy.sparse.csr_array:
        earlier, later = self.visits.pairs(1)
        carried = self.params[0] ** self.visits.lags(earlier, later)
        diagonal = np.ones(len(self.visits.times))
        diagonal[later] = 1 / np.sqrt(np.maximum(1 - carried**2, SMALLEST_EIGENVALUE))
        every = np.arange(len(diagonal))
        places = np.append(later, every), np.append(earlier, every)
        return scipy.sparse.csr_array((np.append(-carried * diagonal[later], diagonal), places))

    def estimate(self, roots: Array, paired: bool) -> Array:
        """Least squares of the pairs' products on rho^lag."""
        pairs = [self.visits.pairs(apart) for apart in range(1, min(self.visits.sizes.max(), FARTHEST_PAIR + 1))]
        if not pairs:
            return self.params
        lags, which = np.unique(np.concatenate([self.visits.lags(*pair) for pair in pairs]), return_inverse=True)
        order, weights = self.visits.order, self.visits.weights
        ordered, places = self.visits.weigh(roots)[order], np.argsort(order)
        squares = _squares(roots) if paired else np.ones(len(roots))
        products = [np.vecdot(ordered[:-apart], ordered[apart:])[places[a]] for apart, (a, _) in enumerate(pairs, 1)]
        sizes = [np.sqrt(weights[a] * weights[b]) * (squares[a] + squares[b]) / 2 for a, b in pairs]
        counts, sums = (np.bincount(which, np.concatenate(parts)) for parts in (sizes, products))

        def slope(rho: float) -> float:
            return float((lags * rho ** (lags - 1)) @ (counts * rho**lags - sums))

        grid = np.linspace(self._lowest, 1 - SMALLEST_EIGENVALUE, 20)
        powers = grid[:, None] ** lags
        best = int(np.vecdot(counts * powers - 2 * sums, powers).argmin())
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        return np.array([scipy.optimize.brentq(slope, low, high) if slope(low) < 0 < slope(high) else grid[best]])

    def at(self, params: Array) -> Self:
        return replace(self, params=np.clip(params, self._lowest, 1 - SMALLEST_EIGENVALUE))

    def on(self, visits: Visits) -> Self:
        params = np.sign(self.params) * np.abs(self.params) ** (visits.step / self.visits.step)
        return replace(self, visits=visits).at(params)

    @property
    def _lowest(self) -> float:
        """A negative rho has no fractional powers."""
        return SMALLEST_EIGENVALUE - 1 if self.visits.is_regular else 1e-12


@dataclass(frozen=True)
class Unstructured(_Triangular):
    """A correlation for each pair of distinct times, in the order (1, 2), (1, 3), ..., (2, 3), ..."""

    @cached_property
    def matrix(self) -> Array:
        return unpacked(self.params, len(self.visits.waves[0]))

    @cached_property
    def root(self) -> scipy.sparse.csr_array:
        parts = []
        for rows in self.visits.by_size:
            patterns, which = np.unique(self.visits.waves[1][rows], axis=0, return_inverse=True)
            roots = np.linalg.inv(np.linalg.cholesky(self.matrix[patterns[:, :, None], patterns[:, None]]))
            i, j = np.tril_indices(rows.shape[1])
            parts.append((roots[:, i, j][which.ravel()].ravel(), rows[:, i].ravel(), rows[:, j].ravel()))
        values, i, j = map(np.concatenate, zip(*parts, strict=True))
        return scipy.sparse.csr_array((values, (i, j)))

    def estimate(self, roots: Array, paired: bool) -> Array:
        """The covariance of each pair of times over the subjects seen at both, rescaled to a unit diagonal."""
        times, waves = self.visits.waves
        weighed, root_weights = self.visits.weigh(roots), np.sqrt(self.visits.weights)
        squares = _squares(roots) if paired else np.ones(len(roots))
        sums, sizes = np.zeros((2, len(times) ** 2))
        for rows in self.visits.by_size:
            cells = (waves[rows][:, :, None] * len(times) + waves[rows][:, None]).ravel()
            own = (root_weights * squares)[rows][:, :, None] * root_weights[rows][:, None]
            sums += np.bincount(cells, (weighed[rows] @ weighed[rows].mT).ravel(), len(sums))
            sizes += np.bincount(cells, own.ravel(), len(sums))
        roots_of_sizes = np.sqrt(np.maximum(sizes, np.finfo(float).tiny)).reshape(len(times), -1)
        return _upper(sums.reshape(len(times), -1) / roots_of_sizes / roots_of_sizes.T)

    def at(self, params: Array) -> Self:
        values, vectors = np.linalg.eigh(replace(self, params=params).matrix)
        if repaired := bool(values[0] < REPAIRED_EIGENVALUE):
            params = _upper((vectors * np.maximum(values, REPAIRED_EIGENVALUE)) @ vectors.T)
        return replace(self, params=params, repaired=repaired)

    def on(self, visits: Visits) -> Self:
        places = np.searchsorted(self.visits.waves[0], visits.waves[0])
        return replace(self, visits=visits, params=_upper(self.matrix[np.ix_(places, places)]))


WORKING_CORRELATIONS = {
    "independence": Independence,
    "exchangeable": Exchangeable,
    "ar1": AR1,
    "unstructured": Unstructured,
}


def working_correlation(name: str, visits: Visits) -> Independence:
    """The named correlation, starting from independence."""
    if name != "unstructured":
        return WORKING_CORRELATIONS[name](visits)
    count = len(visits.waves[0])
    if count > MOST_WAVES:
        raise ValueError(
            f"correlation='unstructured' needs visit times that subjects share, at most {MOST_WAVES}, and times has "
            f"{count} distinct values. Give visit numbers as times, or use correlation='ar1'."
        )
    return Unstructured(visits, np.zeros(count * (count - 1) // 2))


def unpacked(params: Array, count: int) -> Array:
    """The matrix (count, count) of an unstructured correlation's parameters, or without any the identity."""
    upper = np.zeros((count, count))
    upper[np.triu_indices(count, 1)] = params if params.size else 0
    return upper + upper.T + np.eye(count)


def _squares(x: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", x, x))


def _upper(covariance: Array) -> Array:
    deviations = np.sqrt(np.maximum(np.diag(covariance), np.finfo(float).tiny))
    return (covariance / deviations / deviations[:, None])[np.triu_indices(len(covariance), 1)]
