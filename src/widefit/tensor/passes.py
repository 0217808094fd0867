"""The two passes over the images. Both read each voxel once and accumulate in float64, whatever the storage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from widefit.core.compiled import kernel
from widefit.core.types import Array
from widefit.tensor.blocks import Blocks
from widefit.tensor.cp import khatri_rao

# Partial contractions wait in a buffer of about this many numbers, which stays in the cache.
BUFFER = 2**16


@dataclass(frozen=True)
class Survey:
    """Three images: the weighted sum of the centred images, their mean, and where they vary at all.

    `variance` is the mean over the voxels that vary, and `coarse` holds each image's sums over cells.
    """

    gradient: Array
    mean: Array
    varies: Array
    variance: float
    coarse: Array


def jacobian(images: Blocks, directions: Sequence[Array]) -> Array:
    """(rows, R (p1 + ... + pD)): for each mode and component, the images contracted with the other modes' vectors."""
    return images.map(partial(_jacobian, directions))[0]


def survey(images: Blocks, weights: Array, coarse_shape: Sequence[int] | None = None) -> Survey:
    """One pass for the sum of the images times `weights` (rows,), and for a copy of `coarse_shape`."""
    coarse_shape = coarse_shape or (1,) * len(images.shape)
    cells = [cells_of(size, count) for size, count in zip(images.shape, coarse_shape, strict=True)]
    # Subtracting one image from all keeps a large mean from swamping the sums.
    origin = images.image(0)
    coarse, totals = images.map(partial(_survey, origin, cells), weights)
    weighted, mean, squares = totals[0, :-1], totals[1, :-1] / len(images), totals[1, -1] / len(images)
    varies = (mean != 0) | (weighted != 0)
    maps = (flat.reshape(images.shape) for flat in (weighted - weights.sum() * mean, mean + origin, varies))
    variance = float(squares - mean @ mean) / max(varies.sum(), 1)
    return Survey(next(maps), next(maps), next(maps), variance, coarse.reshape(-1, *coarse_shape))


def cells_of(size: int, count: int) -> Array:
    """Which of `count` nearly equal cells holds each of `size` positions."""
    return np.arange(size) * count // size


def _jacobian(directions: Sequence[Array], data: Array, rows: Array, _: Array | None = None) -> tuple[Array, Array]:
    first, *rest = directions
    rank = len(first)
    if not rest:
        return np.tile(data[rows].astype(float, copy=False), rank), np.zeros(0)
    others = khatri_rao(rest)
    ends = np.cumsum([0, *(mode.size for mode in directions)])
    out = np.empty((len(rows), ends[-1]))
    step = max(1, BUFFER // others.size)
    for at in range(0, len(rows), step):
        part = out[at : at + step]
        part[:, : ends[1]], inner = _contract(data, rows[at : at + step], np.ascontiguousarray(first), others)
        inner.flags.writeable = False
        for r in range(rank):
            own = _jacobian([mode[r : r + 1] for mode in rest], inner[r], np.arange(len(part)))[0]
            for mode, start in zip(rest, ends[1:], strict=False):
                size, done = mode.shape[1], (start - ends[1]) // rank
                part[:, start + r * size : start + (r + 1) * size] = own[:, done : done + size]
    return out, np.zeros(0)


@kernel
def _contract(data: Array, rows: Array, U: Array, V: Array) -> tuple[Array, Array]:
    """With each image as an (a, b) matrix X: X V' as (rows, R a), and U X as (R, rows, b)."""
    (rank, a), b = U.shape, V.shape[1]
    XV, UX = np.empty((len(rows), rank * a)), np.zeros((rank, len(rows), b))
    for n in range(len(rows)):
        X = data[rows[n]]
        # Four lines at a time share the loads of V and UX. Past the end, the last line repeats with no weight.
        for i in range(0, a, 4):
            i1, i2, i3 = min(i + 1, a - 1), min(i + 2, a - 1), min(i + 3, a - 1)
            x0, x1, x2, x3 = X[i * b :], X[i1 * b :], X[i2 * b :], X[i3 * b :]
            for r in range(rank):
                u0, u1, u2, u3 = U[r, i], U[r, i1] * (i1 > i), U[r, i2] * (i2 > i1), U[r, i3] * (i3 > i2)
                v, ux = V[r], UX[r, n]
                s0 = s1 = s2 = s3 = 0.0
                for j in range(b):
                    f0, f1, f2, f3, vj = x0[j], x1[j], x2[j], x3[j], v[j]
                    s0 += f0 * vj
                    s1 += f1 * vj
                    s2 += f2 * vj
                    s3 += f3 * vj
                    ux[j] += u0 * f0 + u1 * f1 + u2 * f2 + u3 * f3
                xv = XV[n, r * a :]
                xv[i], xv[i1], xv[i2], xv[i3] = s0, s1, s2, s3
    return XV, UX


def _survey(origin: Array, cells: Sequence[Array], data: Array, rows: Array, weights: Array) -> tuple[Array, Array]:
    """Each row's coarse copy; and the weighted and the plain sum of the images, the latter with the sum of squares."""
    # The loop pools the first axis, along long runs of memory. Products pool the others, on what is then less data.
    first, rest = (cells[0], cells[1:]) if len(cells) > 1 else (np.zeros(1, int), cells)
    count, width = first[-1] + 1, data.shape[1] // len(first)
    poolers = [np.equal.outer(np.arange(axis[-1] + 1), axis).astype(float) for axis in rest]
    totals = np.zeros((2, data.shape[1] + 1))
    lines = np.empty((len(rows), count * math.prod(map(len, poolers))))
    step = max(1, BUFFER // (count * width))
    for at in range(0, len(rows), step):
        part = slice(at, at + step)
        pooled = _accumulate(data, rows[part], weights[part], origin, first, totals)
        after = width
        for pooler in poolers:
            size = pooler.shape[1]
            after //= size
            pooled = pooler @ pooled.reshape(-1, size, after) if after > 1 else pooled.reshape(-1, size) @ pooler.T
        lines[part] = pooled.reshape(-1, lines.shape[1])
    return lines, totals


@kernel
def _accumulate(data: Array, rows: Array, weights: Array, origin: Array, cells: Array, totals: Array) -> Array:
    b = data.shape[1] // len(cells)
    pooled = np.zeros((len(rows), cells[-1] + 1, b))
    for n in range(len(rows)):
        weight, square = weights[n], 0.0
        for i in range(len(cells)):
            x, x0, cell = data[rows[n], i * b :], origin[i * b :], pooled[n, cells[i]]
            weighted, plain = totals[0, i * b :], totals[1, i * b :]
            for j in range(b):
                value = x[j] - x0[j]
                square += value * value
                cell[j] += value
                weighted[j] += weight * value
                plain[j] += value
        totals[1, -1] += square
    return pooled
