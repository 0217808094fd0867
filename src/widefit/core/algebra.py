"""Compiled linear algebra on vectors and small matrices, for use within other compiled loops.

Matrices are indexed entry by entry, since a view of a short row costs more than the arithmetic on it.
"""

import math

import numpy as np

from widefit.core.compiled import kernel, lapack
from widefit.core.types import Array

_dpotrf = lapack("dpotrf", 5)
UPPER = ord("U")


@kernel
def dot(a: Array, b: Array) -> float:
    """The inner product of two vectors, without the cost of a call to BLAS."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def add(target: Array, weight: float, source: Array) -> None:
    """target += weight * source, for vectors."""
    for i in range(len(target)):
        target[i] += weight * source[i]


@kernel
def cholesky(a: Array) -> bool:
    """Overwrite the lower triangle of a C-ordered matrix with its Cholesky factor. False if not positive definite."""
    # LAPACK sees the transpose, and takes each number by its address.
    numbers = np.zeros(3, np.int64)
    numbers[0], numbers[1] = UPPER, max(len(a), 1)
    size = numbers[1:].ctypes
    if len(a):
        _dpotrf(numbers.ctypes, size, a.ctypes, size, numbers[2:].ctypes)
    return bool(numbers[2] == 0)


@kernel
def solve(factor: Array, b: Array) -> None:
    """Overwrite the vector b with a^-1 b, given the Cholesky factor of a."""
    for i in range(len(b)):
        rest = b[i]
        for j in range(i):
            rest -= factor[i, j] * b[j]
        b[i] = rest / factor[i, i]
    for i in range(len(b) - 1, -1, -1):
        b[i] = found = b[i] / factor[i, i]
        for j in range(i):
            b[j] -= found * factor[i, j]


@kernel
def invert(a: Array, inverse: Array) -> float:
    """Write the inverse of a small symmetric matrix to `inverse`, and return log|a|: NaN if not positive definite.

    This is Gauss and Jordan's elimination, which needs no pivoting here.
    """
    size, log_determinant = len(a), 0.0
    for i in range(size):
        for j in range(i + 1):
            inverse[i, j] = inverse[j, i] = a[i, j]
    for k in range(size):
        pivot, inverse[k, k] = inverse[k, k], 1.0
        log_determinant += math.log(pivot) if pivot > 0 else math.nan
        for j in range(size):
            inverse[k, j] /= pivot
        for i in range(size):
            if i != k:
                weight, inverse[i, k] = inverse[i, k], 0.0
                for j in range(size):
                    inverse[i, j] -= weight * inverse[k, j]
    return log_determinant


@kernel
def gram(a: Array, b: Array, out: Array) -> None:
    """out = a b', for matrices with few rows."""
    for i in range(len(a)):
        for j in range(len(b)):
            out[i, j] = dot(a[i], b[j])


@kernel
def mix(target: Array, weight: float, small: Array, source: Array) -> None:
    """target += weight * small @ source, for matrices with few rows."""
    for i in range(len(target)):
        for j in range(len(source)):
            factor = weight * small[i, j]
            for k in range(target.shape[1]):
                target[i, k] += factor * source[j, k]
