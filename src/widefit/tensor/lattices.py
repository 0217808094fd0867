"""The images as tables for ridge regression: their voxels, and their inner products with ever wider Gaussian bumps.

A ridge on the bumps of one width is a prior that B is that smooth. Wider bumps lie further apart, so their table is
small, and a study that is too large for the finer tables is served by the coarser ones. One pass makes them all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import linalg, ndimage

from widefit.core.types import Array
from widefit.images.blocks import Blocks, in_cache
from widefit.images.passes import ImageSummary
from widefit.tensor.penalties.quadratic import SHORTEST_SMOOTH_AXIS

# Bumps this many standard deviations apart sum to a flat image, to within 0.1%.
BUMP_SPACING = 1.6
# A table holds at most this many numbers (128 MiB), and the shorter of its sides is at most this (a second's `eigh`).
LARGEST_TABLE, LARGEST_SIDE = 2**25, 2048
# A bump with less than this share of the mean overlap with the voxels in use lies outside the mask.
LEAST_OVERLAP = 0.1


@dataclass(frozen=True, eq=False)
class Lattice:
    """`table` (rows, q) holds the centred images, in units of their spread, times the bumps that are `used`.

    `bumps` has a matrix (p_d, q_d) for each axis, or None where the axis keeps its voxels. `units` (q,) turn a
    coefficient on the table into one on a bump. A `width` of 0 gives the voxels themselves.
    """

    route: str
    width: float
    bumps: tuple[Array | None, ...]
    used: Array
    table: Array
    units: Array

    def image(self, coef: Array) -> Array:
        """The coefficient image of coefficients (q,) on the table, with no mask."""
        back = [None if matrix is None else matrix.T for matrix in self.bumps]
        return _transformed(self._placed(coef * self.units)[None], back)[0]

    def smoothed(self, values: Array, cells: float) -> Array:
        """Values (q,), each shared with its neighbours on the lattice by a Gaussian of this many cells."""
        widths = [0 if matrix is None else cells for matrix in self.bumps]
        return np.asarray(ndimage.gaussian_filter(self._placed(values), widths)[self.used])

    @cached_property
    def compact(self) -> Array:
        """A table (rows, at most rows) with the same inner products of rows, and so the same ridge predictions."""
        rows, columns = self.table.shape
        if columns <= rows:
            return self.table.astype(float)
        products = np.zeros((rows, rows))
        for at in range(0, columns, LARGEST_SIDE):
            part = self.table[:, at : at + LARGEST_SIDE].astype(float)
            products += part @ part.T
        # Centring, and any repeated scan, leave the products singular.
        products.flat[:: rows + 1] += 1e-12 * np.trace(products) / rows
        return np.asarray(linalg.cholesky(products, lower=True, overwrite_a=True, check_finite=False))

    def expanded(self, coef: Array) -> Array:
        """Coefficients on `compact`, as the coefficients (q,) on the table that give the same predictions."""
        if len(self.table) >= self.table.shape[1]:
            return coef
        duals = linalg.solve_triangular(self.compact, coef, trans="T", lower=True, check_finite=False)
        return np.asarray(np.einsum("i,ij->j", duals, self.table))

    def _placed(self, values: Array) -> Array:
        placed = np.zeros(self.used.shape)
        placed[self.used] = values
        return placed


def lattices_of(images: Blocks, summary: ImageSummary, finest_only: bool = False) -> list[Lattice]:
    """The lattices that fit in memory, the finest first. The coarsest is kept in any case."""
    shape, rows, plans = images.shape, len(images), []
    longest = max(shape) if max(shape) >= SHORTEST_SMOOTH_AXIS else 0
    # The widest bumps are still three or more to the longest axis.
    for width in [0, *(2**k for k in range(longest.bit_length()) if longest > 2 * BUMP_SPACING * 2**k)]:
        bumps = tuple(_bumps(size, width) for size in shape)
        overlap = _transformed(summary.varies[None].astype(np.float32), bumps)[0]
        plans.append((width, bumps, overlap > LEAST_OVERLAP * overlap.mean()))
    fit = [own for own in plans if rows * own[2].sum() <= LARGEST_TABLE and min(rows, own[2].sum()) <= LARGEST_SIDE]
    plans, unit = fit[: 1 if finest_only else None] or plans[-1:], 1 / math.sqrt(summary.variance)
    lines = images.lines(partial(_tables, summary.mean, unit, [plan[1:] for plan in plans]))
    tables = np.split(lines, np.cumsum([used.sum() for *_, used in plans])[:-1], axis=1)
    return [
        Lattice("smooth ridge" if plan[0] else "ridge", *plan, np.asarray(table, np.float32), np.array(unit))
        for plan, table in zip(plans, tables, strict=True)
    ]


def with_standardised(lattices: list[Lattice]) -> list[Lattice]:
    """After the voxels' table, if it is there, the same with columns of equal variance: for voxels in unlike units."""
    first, *rest = lattices
    if first.width:
        return lattices
    spread = np.sqrt(np.einsum("ij,ij->j", first.table, first.table) / len(first.table))
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return [
        first,
        replace(first, route="standardised ridge", table=first.table * scale, units=first.units * scale),
        *rest,
    ]


def _bumps(size: int, width: float) -> Array | None:
    """(size, bumps), with rows of length 1, so that every voxel has the same prior variance."""
    if not width or size < SHORTEST_SMOOTH_AXIS:
        return None
    count = math.ceil(size / (BUMP_SPACING * width))
    centres = (np.arange(count) + 0.5) * size / count - 0.5
    heights = np.exp(-0.5 * np.square((np.arange(size)[:, None] - centres) / width))
    # Tails too small to matter would become subnormal numbers, on which products are slow.
    heights[heights < 1e-6] = 0
    return np.asarray(heights / np.linalg.norm(heights, axis=1, keepdims=True), np.float32)


def _transformed(images: Array, matrices: Sequence[Array | None]) -> Array:
    """Images (any number, p1, ..., pD), with each axis multiplied by its matrix."""
    for axis, matrix in enumerate(matrices, 1):
        if matrix is not None:
            before, after = images.shape[:axis], images.shape[axis + 1 :]
            if after:
                images = matrix.T @ images.reshape(math.prod(before), len(matrix), -1)
            else:
                images = images.reshape(-1, len(matrix)) @ matrix
            images = images.reshape(*before, -1, *after)
    return images


def _tables(
    mean: Array, unit: float, plans: list[tuple[tuple[Array | None, ...], Array]], data: Array, rows: Array
) -> Array:
    """Each row's columns on all the lattices, side by side."""
    lines, at = np.empty((len(rows), sum(int(used.sum()) for _, used in plans)), np.float32), 0
    places = [np.flatnonzero(used) for _, used in plans]
    for part in in_cache(data, rows):
        centred = ((part.reshape(-1, *mean.shape) - mean) * unit).astype(np.float32)
        tables = (_transformed(centred, bumps).reshape(len(part), -1) for bumps, _ in plans)
        lines[at : at + len(part)] = np.hstack([own.take(kept, 1) for own, kept in zip(tables, places, strict=True)])
        at += len(part)
    return lines
