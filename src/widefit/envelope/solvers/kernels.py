"""Compiled pieces that the dense and the sparse solver share.

Both minimise f(G) = log|G M G'| + log|G N G'| - 2 log|G G'|, where the d rows of G (d, p) span the envelope. So G is
the transpose of the paper's. `products` is always the stack (G M, G N, G), of shape (3, d, p).
"""

import numpy as np

from widefit.core.algebra import add, gram, invert, mix
from widefit.core.compiled import kernel
from widefit.core.types import Array

TERM_WEIGHTS = (1.0, 1.0, -2.0)
# The relative error of a short sum of products.
ROUNDING = 1e-15


@kernel
def evaluate(products: Array) -> tuple[float, Array, Array]:
    """f(G), the three forms (G M G', G N G', G G') and their inverses, each (3, d, d)."""
    d = products.shape[1]
    forms, inverses = np.zeros((3, d, d)), np.zeros((3, d, d))
    value = 0.0
    for term in range(3):
        gram(products[term], products[2], forms[term])
        value += TERM_WEIGHTS[term] * invert(forms[term], inverses[term])
    return value, forms, inverses


@kernel
def differentiate(products: Array, inverses: Array) -> tuple[Array, Array]:
    """The gradient of f (d, p), and for each term A the matrix (G A G')^-1 G A, stacked as (3, d, p)."""
    _, d, p = products.shape
    gradient, duals = np.zeros((d, p)), np.zeros((3, d, p))
    for term in range(3):
        mix(duals[term], 1.0, inverses[term], products[term])
        add(gradient.ravel(), 2 * TERM_WEIGHTS[term], duals[term].ravel())
    return gradient, duals
