"""A map over blocks of image rows: the one place that knows where the images live."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widefit.core.checks import listing
from widefit.core.types import Array

# Images that need converting or loading come in blocks of about this many voxels.
BLOCK_VOXELS = 2**20

# Takes images (any number, voxels), the rows of them to use, and those rows' weights.
# Returns a matrix with a line for each row, and an array that is summed over the blocks.
Work = Callable[[Array, Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Blocks:
    """Some rows of `source` (any number, p1, ..., pD), with zeros outside `mask`. Nothing is copied whole."""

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
        return math.prod(self.shape)

    def take(self, rows: Array) -> "Blocks":
        return replace(self, rows=self.rows[rows])

    def image(self, row: int) -> Array:
        """One image, flat."""
        return self._load(self.rows[row : row + 1])[0].astype(float)

    def map(self, work: Work, weights: Array | None = None) -> tuple[Array, Array]:
        """The lines that `work` gives for all rows, in order, and the sum of its other results."""
        weights = np.zeros(len(self)) if weights is None else weights
        lines = []
        total: Any = 0.0
        for part, data, rows in self._blocks():
            part_lines, part_total = work(data, rows, weights[part])
            lines.append(part_lines)
            total += part_total
        return lines[0] if len(lines) == 1 else np.concatenate(lines), np.asarray(total)

    def dot(self, image: Array) -> Array:
        """Each row's inner product with an image, (rows,). It compiles nothing."""
        flat, step = image.ravel(), max(1, BLOCK_VOXELS // 8 // self.voxels)

        def work(data: Array, rows: Array, _: Array) -> tuple[Array, Array]:
            parts = [_rows_of(data, rows[at : at + step]) @ flat for at in range(0, len(rows), step)]
            return np.concatenate(parts), np.zeros(0)

        with np.errstate(invalid="ignore"):
            products = self.map(work)[0]
        if (bad := np.flatnonzero(~np.isfinite(products))).size:
            raise ValueError(
                f"X has missing (NaN) or infinite voxels in rows {listing(bad)}, counting from 0. "
                "Fill them in, or give a mask that leaves them out."
            )
        return products

    def _blocks(self) -> Iterator[tuple[slice, Array, Array]]:
        source = self.source
        if isinstance(source, np.ndarray) and self.mask is None and source.flags.c_contiguous and _is_float(source):
            yield slice(None), _flat(source), self.rows
            return
        step = max(1, BLOCK_VOXELS // self.voxels)
        for at in range(0, len(self), step):
            data = self._load(self.rows[at : at + step])
            yield slice(at, at + step), data, np.arange(len(data))

    def _load(self, rows: Array) -> Array:
        data = np.asarray(_rows_of(self.source, rows))
        if self.mask is not None:
            data = np.where(self.mask, data, 0)
        return _flat(np.ascontiguousarray(data, None if _is_float(data) else float))


def _is_float(data: Array) -> bool:
    return data.dtype in (np.float32, np.float64)


def _rows_of(source: Any, rows: Array) -> Any:
    """A view where the rows are consecutive."""
    return source[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else source[rows]


def _flat(data: Array) -> Array:
    """A read-only view, so that memory and memory maps share one compiled loop."""
    view = np.asarray(data).reshape(len(data), -1)
    view.flags.writeable = False
    return view
