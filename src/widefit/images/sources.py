"""One image file: what its header promises, and then its voxels, decompressed once."""

import math
import os
import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialImage

from widefit.core.types import Array
from widefit.images.grids import Grid

READ_ERRORS = (OSError, ValueError, EOFError, zlib.error, ImageFileError, HeaderDataError)
REAL_KINDS = "biuf"
# One image is held whole while it is read. At 512^3 voxels it takes 1 GiB in double precision.
MAX_VOXELS = 2**27
# A compressed file is expanded from end to end, whichever of its volumes are used.
MAX_FILE_BYTES = 2**36
# Millimetres in each spatial unit of NIfTI, by the three low bits of `xyzt_units`. Other codes are taken as 1.
MILLIMETRES = {1: 1000.0, 3: 0.001}


@dataclass(frozen=True)
class Source:
    """An image whose header has been read. `voxels` is an array, a nibabel proxy, or the path of a .npy file."""

    name: str
    voxels: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    affine: Array | None
    space: tuple[int, int] | None = None

    @classmethod
    def open(cls, image: Any, name: str) -> "Source":
        """Read the header of a path or a nibabel image. Raises one of READ_ERRORS."""
        if not is_image(image):
            raise FileNotFoundError(name)
        if not isinstance(image, SpatialImage) and os.fspath(image).lower().endswith(".npy"):
            mapped = np.lib.format.open_memmap(image, mode="r")
            source = cls(name, os.fspath(image), mapped.shape, mapped.dtype, None)
        else:
            loaded: Any = image if isinstance(image, SpatialImage) else nib.load(image, mmap=False)
            if not isinstance(loaded, SpatialImage):
                raise ValueError("not a volume")
            voxels: Any = loaded.dataobj
            source = cls(
                name, voxels, tuple(map(int, loaded.shape)), voxels.dtype, _affine(loaded, name), _space(loaded)
            )
        if source.dtype.kind not in REAL_KINDS or min(source.shape, default=0) < 1:
            raise ValueError("not an array of real numbers")
        return source

    @property
    def n_bytes(self) -> int:
        """What the voxels take once expanded."""
        return math.prod(self.shape) * self.dtype.itemsize

    def grid(self, volumes: Sequence[int | None] = (None,)) -> Grid:
        """The grid of the whole image, or of its `volumes`. Refuses volumes that it lacks, and too large a size."""
        shape = self.shape
        # Many programs write a volume as a series of length 1.
        while self.affine is not None and len(shape) > 3 and shape[-1] == 1:
            shape = shape[:-1]
        if chosen := [volume for volume in volumes if volume is not None]:
            count = shape[3] if len(shape) == 4 else 1
            if len(shape) not in (3, 4) or (self.affine is None and len(shape) == 3):
                raise ValueError(f"{self.name} has shape {shape}. Volumes can be chosen only from a 4-D file.")
            if max(chosen) >= count:
                raise ValueError(f"{self.name} has no volume {max(chosen)}. Counting from 0, its last is {count - 1}.")
            shape = shape[:3]
        if math.prod(shape) > MAX_VOXELS:
            raise ValueError(
                f"{self.name} has shape {shape}, and the limit for one image is {MAX_VOXELS:,} voxels. "
                "Crop or shrink it, or choose one volume of a 4-D file."
            )
        if self.n_bytes > MAX_FILE_BYTES:
            raise ValueError(
                f"{self.name} expands to {self.n_bytes / 2**30:,.0f} GiB, and the limit for one file is "
                f"{MAX_FILE_BYTES / 2**30:.0f} GiB. Split it."
            )
        return Grid(shape, self.affine, self.space)

    def read(self, volumes: Sequence[int | None] = (None,)) -> Iterator[Array]:
        """Each of the ascending `volumes` in turn; None is the whole image. Raises one of READ_ERRORS."""
        shape, voxels = self.grid(volumes).shape, self.voxels
        keys = [... if volume is None or len(self.shape) < 4 else np.s_[:, :, :, volume] for volume in volumes]
        if isinstance(voxels, str):
            voxels = np.lib.format.open_memmap(voxels, mode="r")
        if type(voxels) is not ArrayProxy or not isinstance(voxels.file_like, str):
            yield from (np.asarray(voxels[key]).reshape(shape) for key in keys)
            return
        # nibabel's own proxy would open the file anew, and so expand it from the start, for each volume.
        with ImageOpener(voxels.file_like) as file:
            layout = (voxels.shape, voxels.dtype, voxels.offset, voxels.slope, voxels.inter)
            stream = ArrayProxy(file, layout, mmap=False, order=voxels.order)
            yield from (stream[key].reshape(shape) for key in keys)
            if file.tell() < (end := voxels.offset + self.n_bytes):
                file.seek(end - 1)
                if not file.read(1):
                    raise EOFError(self.name)
            # gzip compares its checksum only on a read past the end.
            file.read(1)


def is_image(value: object) -> bool:
    """Whether `value` is a path or a nibabel image."""
    return isinstance(value, str | os.PathLike | SpatialImage)


def name_of(image: Any, otherwise: str) -> str:
    """What a message calls an image: its path, if it has one."""
    if isinstance(image, SpatialImage):
        return image.get_filename() or otherwise
    return str(image) if is_image(image) else f"{otherwise}={image!r}"


def fault(error: Exception) -> str:
    """What one of READ_ERRORS says about a file."""
    if isinstance(error, PermissionError):
        return "not open to this user"
    return "missing" if isinstance(error, FileNotFoundError) else "damaged or not an image"


def _space(image: Any) -> tuple[int, int] | None:
    header = image.header
    return (int(header["sform_code"]), int(header["qform_code"])) if isinstance(header, nib.Nifti1Header) else None


def _affine(image: Any, name: str) -> Array | None:
    """From voxels to millimetres: the sform, or else the qform, or else the voxel sizes, as nibabel chooses."""
    if image.affine is None:
        return None
    affine, header = np.array(image.affine, float), image.header
    if not np.isfinite(affine).all():
        raise ValueError("the affine is not finite")
    if isinstance(header, nib.Nifti1Header):
        affine[:3] *= MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
        # A qform is left-handed exactly where pixdim[0] is negative.
        is_mirrored = (header["pixdim"][0] < 0) != (np.linalg.det(affine) < 0)
        if header["sform_code"] and header["qform_code"] and is_mirrored:
            warnings.warn(
                f"The sform and qform of {name} disagree on left and right. The sform is used; check that it is right.",
                stacklevel=2,
            )
    return affine
