"""The image formats. Each is a function that reads a file's header, and a line in `FORMATS`."""

import gzip
import os
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import FileBasedImage
from nibabel.spatialimages import SpatialImage

from widefit.images.grids import UNORIENTED, Grid
from widefit.images.sources import REAL_KINDS, Source, UnreadableError, reading

# Millimetres in each spatial unit of NIfTI, by the three low bits of `xyzt_units`.
MILLIMETRES = {1: 1000.0, 2: 1.0, 3: 0.001}


def open_image(image: Any, name: str) -> Source:
    """Read the header of a path or a nibabel image. Raises UnreadableError."""
    with reading():
        if not is_image(image):
            raise FileNotFoundError(name)
        if isinstance(image, FileBasedImage):
            source = _from_nibabel(image, name)
        else:
            path = os.fspath(image)
            source = FORMATS.get(ending_of(path), _open_nibabel)(path, name)
        if source.dtype.kind not in REAL_KINDS or min(source.whole.shape, default=0) < 1:
            raise UnreadableError("not an array of real numbers")
    return source


def ending_of(path: str) -> str:
    """The key of `FORMATS` with which a path ends, or an empty string."""
    return next((ending for ending in FORMATS if path.lower().endswith(ending)), "")


def is_image(value: object) -> bool:
    """Whether `value` is a path or a nibabel image."""
    return isinstance(value, str | os.PathLike | FileBasedImage)


def name_of(image: Any, otherwise: str) -> str:
    """What a message calls an image: its path, if it has one."""
    if isinstance(image, FileBasedImage):
        return image.get_filename() or otherwise
    return str(image) if is_image(image) else f"{otherwise}={image!r}"


def _open_npy(path: str, name: str) -> Source:
    voxels = partial(np.lib.format.open_memmap, path, mode="r")
    mapped = voxels()
    return Source(name, voxels, mapped.dtype, Grid(mapped.shape, None))


def _open_nibabel(path: str, name: str) -> Source:
    return _from_nibabel(nib.load(path, mmap=False), name)


def _open_nifti(opener: Callable[[str, str], Any], path: str, name: str) -> Source:
    """Of the usual NIfTI-1 only the header is built. A whole nibabel image takes longer than a small scan's voxels."""
    with opener(path, "rb") as file:
        block = file.read(nib.Nifti1Header.sizeof_hdr)
    if not block.endswith(nib.Nifti1Header.single_magic + b"\0"):
        return _open_nibabel(path, name)
    header = _nifti_header(block)
    voxels = ArrayProxy(path, header, mmap=False)
    return Source(name, lambda: voxels, voxels.dtype, _grid(voxels.shape, header.get_best_affine(), header, name))


@lru_cache(maxsize=16)
def _nifti_header(block: bytes) -> nib.Nifti1Header:
    """Registered scans often have one header, to the byte, and checking it takes longer than reading it."""
    return nib.Nifti1Header(block)


def _refuse_surface(*_: Any) -> Source:
    raise UnreadableError("GIFTI or CIFTI data on a surface, with no grid of voxels: save its values as a .npy vector")


FORMATS: dict[str, Callable[[str, str], Source]] = {
    ".npy": _open_npy,
    **dict.fromkeys((".gii", ".gii.gz"), _refuse_surface),
    ".nii": partial(_open_nifti, open),
    ".nii.gz": partial(_open_nifti, gzip.open),
    **dict.fromkeys((".hdr", ".img", ".mgh", ".mgz", ".mnc", ".gz", ".bz2", ".zst"), _open_nibabel),
}


def _from_nibabel(image: Any, name: str) -> Source:
    if not isinstance(image, SpatialImage):
        return _refuse_surface()
    voxels: Any = image.dataobj
    # MINC's proxy has no type. It scales each slice by its own range, so its voxels are floats whatever their storage.
    dtype = np.dtype(getattr(voxels, "dtype", float))
    return Source(name, lambda: voxels, dtype, _grid(image.shape, image.affine, image.header, name))


def _grid(sides: Any, matrix: Any, header: Any, name: str) -> Grid:
    """The affine is the sform, or else the qform, or else it follows from the voxel sizes, as nibabel chooses."""
    shape = tuple(map(int, sides))
    if matrix is None:
        return Grid(shape, None)
    affine = np.array(matrix, float)
    if not np.isfinite(affine).all():
        raise UnreadableError("its affine is not finite")
    if not isinstance(header, nib.Nifti1Header):
        # An Analyze header has no orientation, unless SPM's .mat file gave another affine.
        is_bare = isinstance(header, nib.AnalyzeHeader) and np.allclose(affine, header.get_best_affine())
        return Grid(shape, affine, UNORIENTED if is_bare else None)
    unit = MILLIMETRES.get(int(header["xyzt_units"]) % 8)
    affine[:3] *= unit or 1.0
    space = int(header["sform_code"]), int(header["qform_code"])
    # A qform is left-handed exactly where pixdim[0] is negative.
    if all(space) and (header["pixdim"][0] < 0) != (np.linalg.det(affine) < 0):
        warnings.warn(
            f"The sform and qform of {name} disagree on left and right. The sform is used; check that it is right.",
            stacklevel=2,
        )
    return Grid(shape, affine, space, unit is not None)
