"""Reading NIfTI and .npy images into one array, on the grid of the first."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage

from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.tensor.grids import turn_to_grid

READ_ERRORS = (OSError, ValueError, EOFError, zlib.error, ImageFileError, HeaderDataError)
REAL_KINDS = "biuf"


@dataclass(frozen=True)
class _Image:
    name: str
    voxels: Array
    affine: Array | None
    is_double: bool


def is_image(value: object) -> bool:
    """Whether `value` is a path or a nibabel image."""
    return isinstance(value, str | os.PathLike | SpatialImage)


def read_images(sources: Sequence[Any], mask: Any) -> tuple[Array, Array | None, Array | None]:
    """The images (rows, p1, ..., pD), their affine and the mask, all in the orientation of the first image.

    The array is float32 unless an image is stored as float64. Voxels outside the mask are set to 0.
    """
    unreadable: list[str] = []
    not_finite: list[str] = []
    first: _Image | None = None
    for row, source in enumerate(sources):
        name = _name(source, f"images[{row}]")
        try:
            image = _read(source, name)
        except READ_ERRORS as error:
            unreadable.append(f"{name} ({_fault(error)})")
        if unreadable:
            continue
        if first is None:
            first = image
            inside = read_mask(mask, first.affine, first.voxels.shape)
            stack = np.zeros((len(sources), *first.voxels.shape), np.float32)
        if image.is_double:
            stack = stack.astype(np.float64, copy=False)
        if (image.affine is None) != (first.affine is None):
            raise ValueError(f"Only one of {first.name} and {name} has an affine. Give all NIfTI or all .npy images.")
        turn = turn_to_grid(name, image.affine, image.voxels.shape, first.name, first.affine, first.voxels.shape)
        np.copyto(stack[row], turn.apply(image.voxels), where=True if inside is None else inside)
        if count := np.count_nonzero(~np.isfinite(stack[row])):
            not_finite.append(f"{name} ({count} of {stack[row].size if inside is None else inside.sum()} voxels)")
    if unreadable or first is None:
        raise ValueError(
            f"images names files that cannot be read: {', '.join(unreadable)}. "
            "Correct the paths, replace the files or remove those rows."
        )
    if not_finite:
        raise ValueError(
            f"images has missing (NaN) or infinite values in {listing(not_finite)}. "
            "Fill them in, or give a mask that leaves those voxels out."
        )
    return stack, first.affine, inside


def read_mask(mask: Any, affine: Array | None, shape: tuple[int, ...]) -> Array | None:
    """Where `mask` (an array, a path or an image) is neither 0 nor NaN, on the images' grid."""
    if mask is None:
        return None
    name, own_affine = "mask", None
    if is_image(mask):
        name = f"mask {_name(mask, 'image')}"
        try:
            image = _read(mask, name)
        except READ_ERRORS as error:
            raise ValueError(f"The {name} is {_fault(error)}. Give a NIfTI or .npy image.") from error
        mask, own_affine = image.voxels, image.affine
    values = np.asarray(mask)
    if values.dtype.kind not in REAL_KINDS:
        raise ValueError(f"mask holds values of type {values.dtype}. Give True or 1 at the voxels to use.")
    values = turn_to_grid(name, own_affine, values.shape, "the images", affine, shape).apply(values)
    inside = np.ascontiguousarray((values != 0) & ~np.isnan(values))
    if not inside.any():
        raise ValueError(f"The {name} keeps none of its {inside.size} voxels. Give True or 1 at the voxels to use.")
    return inside


def _name(source: Any, otherwise: str) -> str:
    if isinstance(source, SpatialImage):
        return source.get_filename() or otherwise
    return str(source) if is_image(source) else f"{otherwise}={source!r}"


def _fault(error: Exception) -> str:
    return "missing" if isinstance(error, FileNotFoundError) else "damaged or not an image"


def _read(source: Any, name: str) -> _Image:
    if not is_image(source):
        raise FileNotFoundError(name)
    if not isinstance(source, SpatialImage) and name.lower().endswith(".npy"):
        with open(source, "rb") as file:
            voxels = np.lib.format.read_array(file, allow_pickle=False)
        affine, stored = None, voxels.dtype
    else:
        image = source if isinstance(source, SpatialImage) else nib.load(source, mmap=False)
        if not isinstance(image, SpatialImage):
            raise ValueError("not a volume")
        voxels, affine, stored = np.asarray(image.dataobj), image.affine, image.get_data_dtype()
    if voxels.dtype.kind not in REAL_KINDS or not voxels.ndim or not voxels.size:
        raise ValueError("not an array of real numbers")
    return _Image(name, voxels, affine, stored.kind == "f" and stored.itemsize >= 8)
