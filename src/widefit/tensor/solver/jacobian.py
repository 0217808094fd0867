"""The derivatives of the linear predictor by the CP factors, in one pass over the images."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from widefit.core.compiled import kernel
from widefit.core.types import Array
from widefit.images.blocks import Blocks
from widefit.tensor.cp import khatri_rao

# Partial contractions wait in a buffer of about this many numbers, which stays in the cache.
CONTRACTION_BUFFER = 2**16


def jacobian(images: Blocks, directions: Sequence[Array], lead: int = 0) -> Array:
    """For each mode and component, the images contracted with the other modes' vectors.

    The result is (rows, lead + R (p1 + ... + pD)), with the first `lead` columns 0.
    """
    return images.lines(partial(_jacobian, directions, lead))


def _jacobian(directions: Sequence[Array], lead: int, data: Array, rows: Array) -> Array:
    """Each mode but the last is split off in turn: what is left of a component is a smaller image of its own."""
    rank, sizes = len(directions[0]), [mode.shape[1] for mode in directions]
    starts = list(accumulate((rank * size for size in sizes), initial=lead))
    out = np.empty((len(rows), starts[-1]))
    out[:, :lead] = 0
    if len(sizes) == 1:
        out[:, lead:] = data.take(rows, axis=0) if rank == 1 else np.tile(data[rows], rank)
        return out
    others = [khatri_rao(directions[d + 1 :]) for d in range(len(sizes) - 1)]
    X, U, V = data.reshape(len(data), sizes[0], -1), np.array(directions[0], order="C"), np.array(others[0], order="C")
    step = max(1, CONTRACTION_BUFFER // V.size)
    buffer = np.empty((min(step, len(rows)), *V.shape))
    for at in range(0, len(rows), step):
        part = out[at : at + step]
        left = buffer[: len(part)]
        part[:, lead : starts[1]] = _contract(X, rows[at : at + step], U, V, left).reshape(len(part), -1)
        for d in range(1, len(sizes) - 1):
            left = left.reshape(len(part), rank, sizes[d], -1)
            part[:, starts[d] : starts[d + 1]] = (left @ others[d][:, :, None]).reshape(len(part), -1)
            left = directions[d][:, None] @ left
        part[:, starts[-2] :] = left.reshape(len(part), -1)
    return out


@kernel
def _contract(X: Array, rows: Array, U: Array, V: Array, UX: Array) -> Array:
    """For some of the matrices X (any number, a, b): write U X to `UX` (rows, R, b); return V X' (rows, R, a)."""
    (rank, a), b = U.shape, V.shape[1]
    VX, quarter = np.empty((len(rows), rank, a)), (a + 3) // 4
    for n in range(len(rows)):
        m = rows[n]
        for r in range(rank):
            for j in range(b):
                UX[n, r, j] = 0.0
        # Four lines share the loads of V and UX. They lie a quarter of the matrix apart, so that memory is read in
        # four steady streams, which the processor can fetch ahead. Past the end, the last line repeats with no weight.
        for i in range(quarter):
            i1, i2, i3 = min(i + quarter, a - 1), min(i + 2 * quarter, a - 1), min(i + 3 * quarter, a - 1)
            k1, k2, k3 = i + quarter < a, i + 2 * quarter < a, i + 3 * quarter < a
            for r in range(rank):
                u0, u1, u2, u3 = U[r, i], U[r, i1] * k1, U[r, i2] * k2, U[r, i3] * k3
                s0 = s1 = s2 = s3 = 0.0
                for j in range(b):
                    x0, x1, x2, x3, v = X[m, i, j], X[m, i1, j], X[m, i2, j], X[m, i3, j], V[r, j]
                    s0, s1, s2, s3 = s0 + x0 * v, s1 + x1 * v, s2 + x2 * v, s3 + x3 * v
                    UX[n, r, j] += u0 * x0 + u1 * x1 + u2 * x2 + u3 * x3
                VX[n, r, i], VX[n, r, i1], VX[n, r, i2], VX[n, r, i3] = s0, s1, s2, s3
    return VX
