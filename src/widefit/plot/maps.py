"""The coefficient image of a tensor model: a curve, a heat map, or slices over the mean scan."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from nibabel import orientations
from scipy import ndimage
from sklearn.utils.validation import check_is_fitted

from widefit.core.types import Array
from widefit.plot.style import BLUE, GREY, WIDTH, outcomes, plain, styled

# Coefficients below this share of the largest are transparent, so that the scan shows through.
FAINT = 0.1
# A plane with one side this many times the other is stretched, unless its pixels have a physical size.
ELONGATED = 4
PLANES = ("Sagittal", "Coronal", "Axial")
ENDS = ("LR", "PA", "IS")
ZERO = "Every coefficient is zero."


class Volume(NamedTuple):
    """Three-dimensional arrays, turned to run right, forward and up if there is an `affine`.

    `peak` is a voxel in the strongest region, and `later` its indices on any axes after the third.
    """

    coef: Array
    mean: Array
    affine: Array | None
    peak: Array
    later: tuple[int, ...]

    @classmethod
    def of(cls, model: Any) -> "Volume":
        """The volume of a fitted model that holds its strongest region."""
        shape, affine = model.coef_.shape + (1,) * (3 - model.coef_.ndim), model.affine_
        coef, mean = model.coef_.reshape(shape), model.mean_image_.reshape(shape)
        later = tuple(map(int, np.unravel_index(np.square(coef).sum(axis=(0, 1, 2)).argmax(), shape[3:])))
        coef, mean = coef[(..., *later)], mean[(..., *later)]
        if affine is not None:
            turn = orientations.io_orientation(affine)
            affine = affine @ orientations.inv_ornt_aff(turn, coef.shape)
            coef, mean = (orientations.apply_orientation(array, turn) for array in (coef, mean))
        return cls(coef, mean, affine, _strongest(np.abs(coef)), later)

    @property
    def position(self) -> Array:
        """The peak in millimetres, or in voxels without an affine."""
        return self.peak if self.affine is None else self.affine[:3] @ np.append(self.peak, 1)

    def limits(self, axis: int) -> Array:
        """The coordinates of the two edges of an axis, along the line through the peak."""
        step = 1 if self.affine is None else self.affine[axis, axis]
        return self.position[axis] + step * (np.array([0, self.coef.shape[axis]]) - 0.5 - self.peak[axis])

    def length(self, axis: int) -> float:
        """The physical length of an axis."""
        return self.coef.shape[axis] * (1.0 if self.affine is None else float(np.linalg.norm(self.affine[:3, axis])))


def is_sliced(model: Any) -> bool:
    """Whether the figure shows slices over the mean scan, and not a curve or a heat map."""
    return np.squeeze(model.coef_).ndim > (2 if model.affine_ is None else 1)


@styled
def coefficient_map(model: Any, responses: Sequence[str] = ()) -> Figure:
    """The coefficient image of a tensor model, beside or over the mean image.

    One axis gives a curve, and two a heat map. A volume gives three slices through its strongest region, and under
    them the largest coefficient along each line of sight. With an affine, coordinates are in millimetres and the
    subject's left is on the left. An oblique grid is cut along its own planes. Of a 4-D image, the volume with the
    largest sum of squares is shown. Coefficients below a tenth of the largest are transparent over a scan.
    """
    check_is_fitted(model)
    if not hasattr(model, "mean_image_"):
        raise ValueError(f"model is a {type(model).__name__}, which has no coefficient image. Use coefficients.")
    units = f"{plain(outcomes(model, responses, 1)[0], 40)} per unit of intensity"
    if is_sliced(model):
        return _slices(Volume.of(model), units)
    coef, mean = np.atleast_1d(np.squeeze(model.coef_)), np.atleast_1d(np.squeeze(model.mean_image_))
    if coef.ndim == 1:
        return _curve(coef, mean, units)
    return _heat_map(coef, mean, units, np.flatnonzero(np.array(model.coef_.shape) > 1))


def _curve(coef: Array, mean: Array, units: str) -> Figure:
    figure = Figure((WIDTH, 3.4), layout="constrained")
    top, ax = figure.subplots(2, 1, sharex=True)
    marker = "o" if len(coef) <= 50 else ""
    top.plot(mean, color="black", linewidth=1, marker=marker)
    top.set_ylabel("Mean intensity")
    ax.axhline(0, color=GREY, linewidth=0.5)
    ax.plot(coef, color=BLUE, marker=marker)
    ax.set(xlabel="Index", ylabel="Coefficient", title=units if coef.any() else ZERO)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.align_ylabels()
    return figure


def _heat_map(coef: Array, mean: Array, units: str, axes: Array) -> Figure:
    figure = Figure((WIDTH, 3.1), layout="constrained")
    left, right = figure.subplots(1, 2)
    aspect, top = "auto" if max(coef.shape) > ELONGATED * min(coef.shape) else "equal", np.abs(coef).max() or 1.0
    figure.colorbar(left.imshow(mean, "gray", aspect=aspect, interpolation="nearest"), label="Intensity", shrink=0.8)
    image = right.imshow(coef, "RdBu_r", aspect=aspect, interpolation="nearest", vmin=-top, vmax=top)
    figure.colorbar(image, label=units, shrink=0.8)
    for ax, title in ((left, "Mean image"), (right, "Coefficients" if coef.any() else ZERO)):
        ax.set(title=title, xlabel=f"Index on axis {axes[1]}", ylabel=f"Index on axis {axes[0]}")
        ax.locator_params(integer=True)
        ax.spines[:].set_visible(True)
    return figure


def _slices(volume: Volume, units: str) -> Figure:
    coef, top = volume.coef, np.abs(volume.coef).max()
    planes = {cut: [axis for axis in range(3) if axis != cut] for cut in range(3)}
    planes = {cut: pair for cut, pair in planes.items() if min(coef.shape[axis] for axis in pair) > 1} or planes
    shapes = np.array([volume.length(across) / volume.length(up) for across, up in planes.values()])
    if volume.affine is None:
        shapes = shapes.clip(2 / ELONGATED, ELONGATED / 2)
    rows = 2 if top and len(planes) > 1 else 1
    figure = Figure((WIDTH, rows * (min(5.3 / shapes.sum(), 2.8) + 0.6) + 0.6 * bool(top)), layout="constrained")
    grid = figure.subplots(rows, len(planes), width_ratios=list(shapes), squeeze=False)
    finite = volume.mean[np.isfinite(volume.mean)]
    dark, light = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 1)
    mean = np.where(np.isfinite(volume.mean), volume.mean, dark)
    for axes, (cut, (across, up)), shape in zip(grid.T, planes.items(), shapes, strict=True):
        high, low = coef.max(axis=cut), coef.min(axis=cut)
        at = volume.position[cut]
        where = f"Axis {cut} at {at}" if volume.affine is None else f"{PLANES[cut]}, {'xyz'[cut]} = {round(at)} mm"
        views = [
            (where, coef.take(volume.peak[cut], cut), mean.take(volume.peak[cut], cut), (dark, light)),
            ("Largest in depth", np.where(high >= -low, high, low), mean.mean(axis=cut), (None, None)),
        ]
        extent = (*volume.limits(across), *volume.limits(up))
        shared = {"origin": "lower", "extent": extent, "aspect": "auto", "interpolation": "nearest"}
        for ax, (title, values, scan, (black, white)) in zip(axes, views, strict=False):
            ax.imshow(scan.T, "gray", vmin=black, vmax=white, **shared)
            image = ax.imshow(values.T, _overlay(), vmin=-(top or 1), vmax=top or 1, **shared)
            ax.set(title=title, box_aspect=1 / shape)
            _label(ax, volume, across, up)
        if top:
            axes[0].axvline(volume.position[across], color="#7ee787", linewidth=0.4)
            axes[0].axhline(volume.position[up], color="#7ee787", linewidth=0.4)
    if top:
        label = f"Coefficient of a voxel: {units}"
        figure.colorbar(image, ax=grid, label=label, location="bottom", shrink=0.6, aspect=35, pad=0.03)
    notes = [f"Axis {3 + axis} at {at}." for axis, at in enumerate(volume.later)] + [ZERO] * (not top)
    if notes:
        figure.suptitle(" ".join(notes), fontsize=8.5)
    return figure


def _label(ax: Axes, volume: Volume, across: int, up: int) -> None:
    ax.locator_params(nbins=4, integer=True)
    if volume.affine is None:
        ax.set(xlabel=f"Index on axis {across}", ylabel=f"Index on axis {up}")
        return
    ax.set(xlabel=f"{'xyz'[across]} (mm)", ylabel=f"{'xyz'[up]} (mm)")
    box = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1}
    for letter, x, side in zip(ENDS[across], (0.02, 0.98), ("left", "right"), strict=True):
        ax.text(x, 0.98, letter, transform=ax.transAxes, color="white", ha=side, va="top", weight="bold", bbox=box)


def _overlay() -> ListedColormap:
    """Blue to cyan below zero and red to yellow above, which both stand out from grey."""
    levels = np.linspace(-1, 1, 201)
    cold = np.column_stack([0 * levels, 0.15 + 0.85 * np.abs(levels), np.ones((len(levels), 2))])
    colours = np.where(levels[:, None] < 0, cold, colormaps["autumn"](np.abs(levels)))
    colours[np.abs(levels) < FAINT, 3] = 0
    return ListedColormap(colours)


def _strongest(size: Array) -> Array:
    """A large voxel near the middle of the region where the blurred `size` peaks. The centre, if all are zero."""
    if not size.any():
        return np.array(size.shape) // 2
    blurred = ndimage.gaussian_filter(size, 1.0, mode="constant")
    regions = ndimage.label(blurred >= blurred.max() / 2)[0]
    within = np.where(regions == regions.flat[blurred.argmax()], size, 0)
    if not within.any():
        within = size
    large = np.argwhere(within >= within.max() / 2)
    return large[np.square(large - ndimage.center_of_mass(within)).sum(axis=1).argmin()]
