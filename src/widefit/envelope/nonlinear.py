"""The members that `nonlinear=True` adds: ridge regression on SNV spectra, and on Gaussian kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from widefit.core.data import Data
from widefit.core.preprocessing import Preprocessing
from widefit.core.ridge import Principal
from widefit.core.saving import saveable
from widefit.core.types import Array
from widefit.spectra.preprocessing import Spectra

# A kernel's inverse squared widths, over the median squared distance between rows: nearly quadratic, and more local.
KERNEL_RATES = (0.01, 0.2)
# A kernel is centred on at most this many training rows, since its cost grows with their cube.
MOST_CENTRES = 1000
# Distances are formed for this many new rows at a time.
BLOCK_ROWS = 4096


@saveable
@dataclass(frozen=True, eq=False)
class Features:
    """A map from rows (n, p) to features (n, q), and their coefficients `coef` (r, q) once those are fitted.

    The rows go through any `preprocessing`, and are multiplied by `scale` (p,). With `centres` (q, p), which are
    training rows treated alike, the features are then exp(-squared distance) to each.
    """

    preprocessing: Preprocessing | None
    scale: Array
    centres: Array | None = None
    coef: Array | None = None

    def of(self, X: Array) -> Array:
        """The features (n, q)."""
        rows = (self.preprocessing.apply(X) if self.preprocessing else X) * self.scale
        return rows if self.centres is None else np.exp(-_squared_distances(rows, self.centres))

    def predictor(self, X: Array) -> Array:
        """What they add to the linear predictor, (n, r)."""
        assert self.coef is not None
        return np.vstack([self.of(X[at : at + BLOCK_ROWS]) @ self.coef.T for at in range(0, len(X), BLOCK_ROWS)])


def snv_features(data: Data, positions: Array, derivative: int = 0, window: int | None = None) -> Features:
    """The standard normal variate of the spectrum, or its derivative. Other columns pass unchanged."""
    learnt = Spectra(snv=True, derivative=derivative, window=window).learnt(data.X, positions)
    return Features(learnt, np.ones(len(positions)))


def kernels(data: Data, features: Features) -> Iterator[tuple[float, Features, Array]]:
    """For each rate, the kernel on these features, and a basis (q, k) in which a ridge is the kernel's own norm."""
    rows = features.of(data.X[:: -(-len(data) // MOST_CENTRES)])
    squares = _squared_distances(rows, rows)
    usual = np.median(squares[squares > 0]) if squares.any() else 1.0
    for rate in KERNEL_RATES:
        root, principal = np.sqrt(rate / usual), Principal.from_products(np.exp(-rate / usual * squares))
        kernel = replace(features, scale=features.scale * root, centres=rows * root)
        yield rate, kernel, principal.vectors / np.sqrt(principal.values)


def _squared_distances(rows: Array, centres: Array) -> Array:
    mean = centres.mean(axis=0)
    rows, centres = rows - mean, centres - mean
    lengths = np.square(rows).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
    return np.maximum(lengths - 2 * rows @ centres.T, 0)
