"""Room for a study's images: in memory, or in a temporary file."""

import math
import mmap
import shutil
import tempfile
from typing import Any

import numpy as np

from widefit.core.types import Array

# A larger study goes to a temporary file, whose pages the system can drop when memory is short.
MAX_HEAP_BYTES = 2**29


class NoRoomError(ValueError):
    """The temporary folder's disk is too full."""


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any], on_disk: bool = False) -> Array:
    """A large array is mapped to a file with no name, which the system removes with the last view, or the process."""
    size = math.prod(shape) * dtype.itemsize
    if size <= (0 if on_disk else MAX_HEAP_BYTES):
        return np.zeros(shape, dtype)
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise NoRoomError(
            f"The {shape[0]} images need {size / 2**30:,.1f} GiB of temporary space, and {folder} has "
            f"{free / 2**30:,.1f} GiB. Set TMPDIR to a larger disk, or resample them to a coarser reference."
        )
    with tempfile.TemporaryFile(prefix="widefit-") as file:
        file.truncate(size)
        return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), size))
