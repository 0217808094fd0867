"""The kinds of ridge candidate that the default averages. Each learns its metrics from some training rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import ndimage, sparse

from widefit.core.ridge import likeliest_ridge, reweighting
from widefit.core.ridge_paths import LeastSquares, Metric, Metrics
from widefit.core.types import Array
from widefit.envelope.screens import lasso_screens
from widefit.spectra.axis import in_order
from widefit.spectra.preprocessing import derivative_filter

# Neighbouring sizes of a lasso screen predict alike, and beyond the last it is rarely better than re-weighting.
SCREEN_SIZES = (3, 10, 30)
# Each step of re-weighting costs a decomposition, and later ones follow the noise, unless neighbours steady them.
SMOOTHED_STEPS = 4
# Columns left with less than this share of the mean variance hardly matter, and dropping them halves the next step.
NEGLIGIBLE_WEIGHT = 0.3
# Each derivative's window, as a share of the spectrum: narrower than a band, and wider for the noisier derivative.
WINDOWS = {1: 1 / 64, 2: 1 / 28}
# Re-weighting treats wavelengths alike within this share of the spectrum, since a band is wider than a point.
SMOOTHING = 1 / 100
# A longer spectrum resolves narrower lines, so those shares are of at most this many points.
MOST_POINTS = 1500


class Derivative:
    """That of a spectrum whose columns lie at `positions` (p,), which is NaN for other columns.

    `columns` are the spectrum's, by rising position, and `window` is the odd number of points in each local fit. The
    `filter` (p, p) passes other columns unchanged.
    """

    def __init__(self, positions: Array, order: int) -> None:
        self.positions, self.order, self.columns = positions, order, in_order(positions)
        self._points = min(len(self.columns), MOST_POINTS)
        self.window = max(5, int(WINDOWS[order] * self._points) // 2 * 2 + 1)
        others = sparse.diags_array(np.isnan(positions) * 1.0)
        self.filter = (derivative_filter(positions, self.window, order) + others).tocsc()

    def metric(self, problem: LeastSquares) -> Metric:
        """The derivative in its own units. Each other column counts as much as the whole spectrum."""
        total = np.linalg.norm(problem.through(self.filter)[self.columns])
        scale = np.where(np.isnan(self.positions), total * problem.units, 1.0)
        return Metric(problem, scale, {"columns": f"derivative {self.order}, {self.window} points"}, self.filter)

    def smooth(self, kept: Array, values: Array) -> Array:
        """The values of the `kept` columns, shared among neighbouring wavelengths."""
        shared = np.zeros(len(self.positions))
        shared[kept] = values
        shared[self.columns] = ndimage.gaussian_filter1d(shared[self.columns], SMOOTHING * self._points)
        return shared[kept]


def raw_ridge(problem: LeastSquares) -> Iterator[Metric]:
    """All columns, in their own units."""
    yield Metric(problem, np.sign(problem.units), {"columns": "raw"})


def screened_ridge(
    problem: LeastSquares, sizes: list[int], standardised: bool = True, most: float = np.inf
) -> Iterator[Metric]:
    """The columns of a lasso fit of each size, for each of the responses' components, up to `most` in all."""
    units, name = (problem.units, "standardised") if standardised else (np.sign(problem.units), "raw")
    for size, kept in zip(sizes, lasso_screens(problem, sizes, most), strict=True):
        scale = np.zeros(len(units))
        scale[kept] = units[kept]
        yield Metric(problem, scale, {"columns": name, "screen": size})


def reweighted_ridge(problem: LeastSquares) -> Iterator[Metric]:
    """The columns half way between raw and standardised, and then with more weight on those that explain the responses.

    The first does the work of a raw and a standardised fit, at the cost of one, and so has the `prior` weight of two.
    """
    units, varying = problem.units, problem.units > 0
    raw = varying * varying.sum() / (np.sum(units[varying] ** -2.0) or 1)
    metric = Metric(problem, np.sqrt(units**2 + raw), {"columns": "half standardised", "prior": 2})
    yield metric
    yield _reweighted(metric, 1, power=2)  # A second step would nearly repeat the first, so this does for both.


def smoothed_ridge(problem: LeastSquares, derivatives: list[Derivative]) -> Iterator[Metric]:
    """Each derivative of a spectrum, and then with ever more weight on the bands that explain the responses."""
    for derivative in derivatives:
        yield (metric := derivative.metric(problem))
        for step in range(1, SMOOTHED_STEPS + 1):
            yield (metric := _reweighted(metric, step, derivative))


def _reweighted(metric: Metric, step: int, derivative: Derivative | None = None, power: int = 1) -> Metric:
    X, Y, factors = metric.X, metric.problem.Y, np.zeros(len(metric.scale))
    ridge = likeliest_ridge(metric.principal, X, Y, metric.problem.data.freedom)[0]
    smooth = partial(derivative.smooth, metric.kept) if derivative else None
    found = reweighting(metric.principal, X, Y, ridge, smooth) ** power
    variances = np.einsum("np,np->p", X, X) * found
    factors[metric.kept] = np.where(variances * len(variances) > NEGLIGIBLE_WEIGHT * variances.sum(), found, 0)
    settings = {"columns": metric.settings["columns"], "step": step}
    return Metric(metric.problem, metric.scale * np.sqrt(factors), settings, metric.filter)


def short_lists(problem: LeastSquares, sizes: list[int]) -> Iterator[Metric]:
    """Lists of these sizes: the heaviest columns, as re-weighting narrows them down by halves."""
    metric = problem.standardised()
    for size in sorted(sizes, reverse=True):
        while len(metric.kept) > size:
            scale = _reweighted(metric, 0).scale
            weights = np.divide(scale, problem.units, out=np.zeros_like(scale), where=scale > 0)
            scale[np.argsort(-weights, kind="stable")[max(size, len(metric.kept) // 2) :]] = 0
            metric = Metric(problem, scale, metric.settings)
        yield Metric(problem, metric.scale, metric.settings | {"screen": size})


def screen_sizes(most: float, fewest: int = 1) -> list[int]:
    """The sizes worth trying between these limits."""
    return [size for size in SCREEN_SIZES if fewest <= size <= most]


def default_kinds(rows: float, columns: int, positions: Array | None) -> dict[str, Metrics]:
    """Each kind of candidate under its name, for folds that train on this many rows."""
    # The average of a short screen and a long one does as well as those between. A lasso that nears the number of rows
    # takes many steps to fit noise.
    longest = int(min(SCREEN_SIZES[-1], rows / 2, columns - 1))
    sizes = sorted({*screen_sizes(longest)[:1], longest} - {0})
    screened = partial(screened_ridge, sizes=sizes)
    if positions is None:
        return {"screened": screened, "re-weighted ridge": reweighted_ridge}
    smoothed = partial(smoothed_ridge, derivatives=[Derivative(positions, order) for order in WINDOWS])
    return {"ridge": raw_ridge, "screened": screened, "re-weighted ridge": smoothed}
