"""Block averages of large images, and the way back from their grid to the original one."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from widefit.core.checks import check_number
from widefit.core.types import Array
from widefit.images.blocks import Blocks

if TYPE_CHECKING:
    from widefit.images.passes import ImageSummary


@dataclass(frozen=True)
class Reduction:
    """Images of `shape`, cut into `grid` nearly equal cells. A cell's value is the mean of its voxels in `mask`."""

    shape: tuple[int, ...]
    grid: tuple[int, ...]
    mask: Array | None

    @classmethod
    def of(cls, downsample: Any, shape: tuple[int, ...], mask: Array | None, modalities: bool = False) -> Reduction:
        """The fewest cells that are at most `downsample` voxels long: one number, or one for each axis.

        A last axis of `modalities` is never averaged over, and takes no number.
        """
        lengths = list(downsample) if np.ndim(downsample) == 1 else [downsample] * (len(shape) - modalities)
        lengths += [1] * (modalities and len(lengths) < len(shape))
        if len(lengths) != len(shape):
            raise ValueError(
                f"downsample={downsample!r} has {len(lengths)} entries but the images have shape {shape}. "
                "Give one number, or one for each axis."
            )
        for length in lengths:
            check_number("downsample", length, 1, whole=True)
        return cls(shape, tuple(math.ceil(size / length) for size, length in zip(shape, lengths, strict=True)), mask)

    def reduce(self, images: Blocks) -> tuple[Blocks, ImageSummary | None]:
        """The averages (rows, *grid) and the originals' summary, from one pass. Blocks of one voxel need none."""
        from widefit.images.passes import summarise

        if self.grid == self.shape:
            return images, None
        counts = [count for count, size in zip(self.grid, self.shape, strict=True) if size > 1]
        found = summarise(images, np.zeros(len(images)), counts)
        sums = found.coarse.reshape(len(images), -1)
        # The summary's sums are right up to an offset that all rows share, which the mean image settles.
        sums = sums + (self.gather(found.mean) - sums.mean(axis=0))
        averages = (sums / self._counts).reshape(-1, *self.grid)
        return Blocks(averages, np.arange(len(images))), found

    def expand(self, image: Array) -> Array:
        """The coefficients of `shape` that give an image the inner product that `image` gives its averages."""
        if self.grid != self.shape:
            image = (image.ravel() / self._counts)[self.cells]
        image = image.reshape(self.shape)
        return image if self.mask is None else np.where(self.mask, image, 0)

    def gather(self, image: Array) -> Array:
        """An image's sums over the cells, flat."""
        return image.ravel() if self.grid == self.shape else np.bincount(self.cells.ravel(), image.ravel())

    @cached_property
    def cells(self) -> Array:
        """Each voxel's cell, as a flat index."""
        from widefit.images.passes import cells_of

        return np.asarray(np.ravel_multi_index(np.ix_(*map(cells_of, self.shape, self.grid, strict=True)), self.grid))

    @cached_property
    def _counts(self) -> Array:
        """The voxels of each cell that lie in the mask, at least 1."""
        return np.maximum(np.bincount(self.cells.ravel(), None if self.mask is None else self.mask.ravel()), 1)
