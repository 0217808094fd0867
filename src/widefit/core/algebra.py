"""Compiled linear algebra on vectors and small matrices, for use within other compiled loops."""

import math

from widefit.core.compiled import kernel
from widefit.core.types import Array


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
def cholesky(a: Array) -> float:
    """Overwrite the lower triangle with its Cholesky factor, and return log|a|: NaN if not positive definite."""
    log_determinant = 0.0
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - dot(a[i, :j], a[j, :j])) / a[j, j]
        pivot = a[i, i] - dot(a[i, :i], a[i, :i])
        if not pivot > 0:
            return math.nan
        a[i, i] = math.sqrt(pivot)
        log_determinant += math.log(pivot)
    return log_determinant


@kernel
def solve(factor: Array, b: Array) -> None:
    """Overwrite the vector b with a^-1 b, given the Cholesky factor of a."""
    for i in range(len(b)):
        b[i] = (b[i] - dot(factor[i, :i], b[:i])) / factor[i, i]
    for i in range(len(b) - 1, -1, -1):
        b[i] /= factor[i, i]
        add(b[:i], -b[i], factor[i, :i])


@kernel
def invert(a: Array, inverse: Array) -> float:
    """Write the inverse of a small positive definite matrix to `inverse`, and return log|a|."""
    factor = a.copy()
    log_determinant = cholesky(factor)
    for i in range(len(a)):
        for j in range(len(a)):
            inverse[i, j] = i == j
        solve(factor, inverse[i])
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
            add(target[i], weight * small[i, j], source[j])
