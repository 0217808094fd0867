"""Row-by-row preprocessing of spectra."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from widefit.core.checks import check_choice, check_number
from widefit.core.saving import saveable
from widefit.core.types import Array
from widefit.spectra.axis import in_order


@saveable
@dataclass(frozen=True)
class Spectra:
    """Preprocessing, for an estimator's `preprocess`. Each row is treated alone, so nothing leaks between folds.

    The steps run in the order below, on the wavelength columns; other predictors pass unchanged. A table without
    wavelength headers counts as one evenly spaced spectrum. The model's `coef_` then applies to `apply(X, axis_)`.

    Parameters
    ----------
    wavelengths : (low, high), optional
        Keep this range, in the headers' units. Columns outside it get a coefficient of 0.
    snv : bool
        Standard normal variate: give each spectrum mean 0 and standard deviation 1.
    derivative : 0, 1 or 2
        The Savitzky-Golay derivative by the axis's unit, from a local quadratic. Uneven spacing is allowed for.
    window : odd int, optional
        The points in each local fit: 11 by default. Given with `derivative=0`, it smooths.
    """

    snv: bool = False
    derivative: int = 0
    window: int | None = None
    wavelengths: tuple[float, float] | None = None

    def __str__(self) -> str:
        kind = ("smoothing", "first derivative", "second derivative")[self.derivative]
        steps = {
            "the range {:g} to {:g}".format(*sorted(self.wavelengths or (0, 0))): self.wavelengths,
            "standard normal variate": self.snv,
            f"Savitzky-Golay {kind} ({self._window} points, quadratic)": self._window,
        }
        return ", then ".join(words for words, used in steps.items() if used) or "none"

    def apply(self, X: Array, axis: Array | None) -> Array:
        """The preprocessed copy of X (n, p), whose columns lie at `axis` (p,)."""
        inside, positions = self._inside(X.shape[1], axis)
        values = X[:, inside]
        if self.snv:
            spread = np.where(np.ptp(values, axis=1) > 0, values.std(axis=1, ddof=1), np.inf)
            values = (values - values.mean(axis=1, keepdims=True)) / spread[:, None]
        out = np.zeros_like(X) if axis is None else np.where(np.isnan(axis), X, 0)
        out[:, inside] = values @ _local_quadratic(positions, self._window, self.derivative) if self._window else values
        return out

    @property
    def _window(self) -> int:
        return self.window or (11 if self.derivative else 0)

    def _inside(self, width: int, axis: Array | None) -> tuple[Array, Array]:
        """The columns to keep, in the order of their wavelengths, and those wavelengths. Checks the settings."""
        check_choice("snv", self.snv, [False, True])
        check_number("derivative", self.derivative, 0, 2, whole=True)
        if self.wavelengths is not None and (axis is None or len(self.wavelengths) != 2):
            raise ValueError(f"wavelengths={self.wavelengths} needs a low and a high end, and wavelengths as headers.")
        axis = np.arange(width, dtype=float) if axis is None else axis
        (low, high), order = sorted(self.wavelengths or (-math.inf, math.inf)), in_order(axis)
        inside = order[(low <= axis[order]) & (axis[order] <= high)]
        if len(inside) < 3:
            raise ValueError(
                f"preprocess leaves {len(inside)} columns of an axis from {axis[order[0]]:g} to {axis[order[-1]]:g}. "
                "Keep at least three."
            )
        if self.window is not None or self.derivative:
            check_number("window", self._window, 3, len(inside), whole=True)
            if self._window % 2 == 0:
                raise ValueError(f"window={self.window} has no middle point. Use an odd number.")
        return inside, axis[inside]


def _local_quadratic(positions: Array, window: int, derivative: int) -> sparse.csc_array:
    """The filter (k, k) that fits a quadratic round each position. On an even axis it is SciPy's `savgol_filter`."""
    count = len(positions)
    near = np.clip(np.arange(count) - window // 2, 0, count - window)[:, None] + np.arange(window)
    width = np.ptp(positions[near], axis=1, keepdims=True)
    powers = ((positions[near] - positions[:, None]) / width)[:, None] ** np.arange(3)[:, None]
    weights = (
        np.linalg.solve(powers @ powers.mT, powers)[:, derivative] * math.factorial(derivative) / width**derivative
    )
    return sparse.csc_array((weights.ravel(), near.ravel(), window * np.arange(count + 1)), shape=(count, count))
