"""Some rows of a study's images, for passes over them wherever they live."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from widefit.core.blocks import is_shared, map_blocks, shared, split_rows
from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.images.scratch import NoRoomError, zeros

# This many voxels stay in the cache, even in double precision.
CACHED_VOXELS = 2**17
# Images that are read where they lie are shared out in this many parts, if they hold more voxels than this in all.
PARTS, WORTH_SHARING = 4, 2**22

# Takes images (any number, voxels), the rows of them to use, and those rows' weights.
# Returns a matrix with a line for each row, or several, and an array that is summed over the blocks.
type Work[Lines] = Callable[[Array, Array, Array], tuple[Lines, Array]]


@dataclass(frozen=True)
class Blocks:
    """Some rows of `source` (any number, p1, ..., pD), with zeros outside `mask`. Nothing is copied whole.

    `source` is an array, a memory map, a Dask array, or anything that gives an array for a slice of rows, as Zarr does.
    """

    source: Any
    rows: Array
    mask: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """One image's shape, without its axes of length 1."""
        return tuple(size for size in self.source.shape[1:] if size > 1) or (1,)

    @property
    def voxels(self) -> int:
        """The size of one image."""
        return math.prod(self.shape)

    def take(self, rows: Array) -> Blocks:
        """Some of these rows."""
        return replace(self, rows=self.rows[rows])

    __getitem__ = take

    def __matmul__(self, coef: Array) -> Array:
        """The flat images times `coef` (voxels,) or (voxels, r), as (rows,) or (rows, r). It compiles nothing."""
        products = self.lines(partial(_dot, coef))
        if (bad := np.flatnonzero(~np.isfinite(products.reshape(len(self), -1)).all(axis=1))).size:
            raise ValueError(
                f"X has missing (NaN) or infinite voxels in rows {listing(bad)}, counting from 0. "
                "Fill them in, or give a mask that leaves them out."
            )
        return products

    def loaded(self) -> Blocks:
        """The same rows, for many passes: an array is masked once, into a copy, and not again in each pass.

        The copy of a memory map is on disk too. A small study is copied to double precision, which its coarse copies
        have anyway: compiling the loops for a second type would take longer than its fit.
        """
        if not isinstance(self.source, np.ndarray):
            return self
        if self.mask is None and (self._is_large or self.source.dtype == np.float64):
            return self
        distinct, rows = np.unique(self.rows, return_inverse=True)
        try:
            shape = len(distinct), *self.source.shape[1:]
            dtype = np.result_type(self.source, np.float32 if self._is_large else np.float64)
            masked = zeros(shape, dtype, on_disk=isinstance(self.source, np.memmap))
        except NoRoomError:
            return self
        for image, row in zip(masked, distinct, strict=True):
            np.copyto(image, self.source[row], where=True if self.mask is None else self.mask)
        return Blocks(masked, rows)

    def image(self, row: int) -> Array:
        """One image, flat."""
        return _prepared(self.source[self.rows[row] : self.rows[row] + 1], self.mask)[0].astype(float)

    def map[Lines](self, work: Work[Lines], weights: Array | None = None) -> tuple[Lines, Array]:
        """The lines that `work` gives for all rows, in order, and the sum of its other results.

        The sum is always taken in the same parts, so that any number of threads gives one result.
        """
        return self._map(work, np.zeros(len(self)) if weights is None else weights, self._parts)

    def lines(self, work: Callable[[Array, Array], Array]) -> Array:
        """The same for work that takes no weights and sums nothing."""
        parts = [np.arange(len(self))] if self._is_ready and not is_shared() else self._parts
        return self._map(partial(_without_sum, work), np.zeros(len(self)), parts)[0]

    def dot(self, image: Array) -> Array:
        """Each row's inner product with an image, (rows,)."""
        return self @ image.ravel()

    def _map[Lines](self, work: Work[Lines], weights: Array, parts: list[Array]) -> tuple[Lines, Array]:
        lines, total = map_blocks(partial(_on_block, work, self.mask), self.source, self.rows, weights, parts=parts)
        return lines[0] if len(lines) == 1 else _joined(lines, parts), total

    @cached_property
    def _is_ready(self) -> bool:
        """Whether the compiled loops can read the source where it lies."""
        source = self.source
        return isinstance(source, np.ndarray) and self.mask is None and source.flags.c_contiguous and _is_float(source)

    @cached_property
    def _parts(self) -> list[Array]:
        """For each block, its places among `rows`."""
        if self._is_ready:
            return np.array_split(np.arange(len(self)), min(PARTS, len(self)) if self._is_large else 1)
        return split_rows(self.source, self.rows)

    @property
    def _is_large(self) -> bool:
        return len(self) * self.voxels > WORTH_SHARING


def _joined(lines: list[Any], parts: list[Array]) -> Any:
    """The blocks' lines, each at its places. The list is emptied on the way, so that nothing is held twice."""
    if isinstance(lines[0], tuple):
        each = [list(own) for own in zip(*lines, strict=True)]
        lines.clear()
        return tuple(_joined(own, parts) for own in each)
    whole = np.empty((sum(map(len, parts)), *lines[0].shape[1:]))

    def place(at: int) -> None:
        whole[parts[at]], lines[at] = lines[at], None

    list(shared(place, range(len(parts))))
    return whole


def _without_sum(work: Callable[[Array, Array], Array], data: Array, rows: Array, _: Array) -> tuple[Array, Array]:
    return work(data, rows), np.zeros(0)


def _on_block(work: Work[Any], mask: Array | None, block: Any, rows: Array, weights: Array) -> tuple[Any, Array]:
    # The callers look for NaN and infinity in the results, and name the rows at fault.
    with np.errstate(invalid="ignore", over="ignore"):
        return work(_prepared(block, mask), rows, weights)


def _prepared(block: Any, mask: Array | None) -> Array:
    """Flat floating-point images, as a read-only view, so that memory and memory maps share one compiled loop."""
    data = np.asarray(block) if mask is None else np.where(mask, np.asarray(block), 0)
    view = np.ascontiguousarray(data, None if _is_float(data) else float).reshape(len(data), -1)
    view.flags.writeable = False
    return view


def in_cache(data: Array, rows: Array) -> Iterator[Array]:
    """These rows of `data`, a few at a time, so that what is computed from them stays in the cache."""
    step = max(1, CACHED_VOXELS // data.shape[1])
    for part in (rows[at : at + step] for at in range(0, len(rows), step)):
        yield data[part[0] : part[-1] + 1] if (np.diff(part) == 1).all() else data[part]


def _dot(coef: Array, data: Array, rows: Array) -> Array:
    return np.concatenate([part @ coef for part in in_cache(data, rows)])


def _is_float(data: Array) -> bool:
    return data.dtype in (np.float32, np.float64)
