"""Voxel grids: the flips and swaps of axes that take an image from its own grid to another."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from widefit.core.types import Array

# How far apart two grids may put a voxel, in voxels. A qform's quaternion is stored in single precision, which can
# turn an image by some 1e-4 radians, and so move its far corner by a few hundredths of a voxel.
AFFINE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Grid:
    """An image's shape, and its affine (4, 4) from voxels to millimetres if it has one."""

    shape: tuple[int, ...]
    affine: Array | None
    space: tuple[int, int] | None = None
    "A NIfTI header's sform and qform codes, which name the space: scanner, aligned, Talairach or MNI."


@dataclass(frozen=True)
class Turn:
    """Reverse the axes in `flips`, then put the axes in `order`. Axes count from an image's first."""

    flips: tuple[int, ...]
    order: tuple[int, ...]

    def changes_nothing(self) -> bool:
        """Whether the two grids have one orientation."""
        return not self.flips and list(self.order) == sorted(self.order)

    def apply(self, array: Array) -> Array:
        """A turned view of one image, or of a stack of them."""
        lead = array.ndim - len(self.order)
        flipped = np.flip(array, tuple(lead + axis for axis in self.flips))
        return flipped.transpose(*range(lead), *(lead + axis for axis in self.order))


class TurnedImages:
    """A stack of images outside memory, such as a Zarr array, whose rows are turned as they are read."""

    def __init__(self, source: Any, turn: Turn) -> None:
        self.source, self.turn = source, turn
        self.shape = (source.shape[0], *(source.shape[1 + axis] for axis in turn.order))
        self.dtype = source.dtype

    def __getitem__(self, rows: Any) -> Array:
        return self.turn.apply(np.asarray(self.source[rows]))


def as_nifti(values: Array, affine: Array, space: tuple[int, int] | None = None) -> Any:
    """A map as a NIfTI image in millimetres, with the sform and qform codes in `space`."""
    import nibabel

    image = nibabel.Nifti1Image(values, affine)
    if space is not None and any(space):
        image.set_qform(affine, space[1])
        # A qform cannot hold a shear, so the sform is always set.
        image.set_sform(affine, space[0] or space[1])
    image.header.set_xyzt_units("mm")
    return image


def turn_to_grid(
    name: str, affine: Array | None, shape: tuple[int, ...], of: str, to_affine: Array | None, to_shape: tuple[int, ...]
) -> Turn:
    """The turn that takes the image `name` to the grid of `of`. Without both affines, only the shapes are compared."""
    turn, gap, tolerance = Turn((), tuple(range(len(shape)))), 0.0, 0.0
    if affine is not None and to_affine is not None:
        turn, gap = _nearest_turn(affine, shape, to_affine)
        tolerance = AFFINE_TOLERANCE * np.linalg.norm(to_affine[:3, : min(len(shape), 3)], axis=0).min()
    if tuple(shape[axis] for axis in turn.order) != to_shape:
        raise ValueError(
            f"The image shape is {shape} in {name} but {to_shape} in {of}. "
            "Give images of one shape, with their axes in one order."
        )
    if not gap <= tolerance:
        raise ValueError(
            f"The affine of {name} differs from that of {of} by {gap:.3g} mm. Register and resample them to one grid."
        )
    return turn


def _nearest_turn(affine: Array, shape: tuple[int, ...], to_affine: Array) -> tuple[Turn, float]:
    """The turn that best lines the axes up, and the furthest in millimetres that it leaves a voxel from its place."""
    spatial = min(len(shape), 3)
    steps = np.linalg.pinv(to_affine[:3, :spatial]) @ affine[:3, :spatial]
    order = np.abs(steps).argmax(axis=1).tolist()
    if len(set(order)) < spatial:
        order = list(range(spatial))
    flips = tuple(axis for to_axis, axis in enumerate(order) if steps[to_axis, axis] < 0)
    turned = affine[:3].copy()
    for axis in flips:
        turned[:, 3] += (shape[axis] - 1) * turned[:, axis]
        turned[:, axis] *= -1
    corners = np.array(list(product(*((0, shape[axis] - 1) for axis in order), [1])))
    gap = np.linalg.norm(corners @ (turned[:, [*order, 3]] - to_affine[:3, [*range(spatial), 3]]).T, axis=1).max()
    return Turn(flips, (*order, *range(spatial, len(shape)))), float(gap)
