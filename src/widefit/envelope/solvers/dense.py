"""A local minimum of the envelope objective, by trust-region Newton steps with conjugate gradients.

The solver works in the eigenbasis of N, where N = diag(n) and M = diag(m) - left' right. For sample moments `left`
and `right` have a row for each response, so that a product with the Hessian costs O(p d (d + r)).
"""

import math

import numpy as np

from widefit.core.algebra import add, dot, gram, invert, mix
from widefit.core.compiled import kernel, part
from widefit.core.types import Array
from widefit.envelope.solvers.kernels import ROUNDING, TERM_WEIGHTS, differentiate, evaluate

MAX_CONJUGATE_GRADIENTS = 400
# How much of the curvature the preconditioner may cancel where an eigenvalue is close to the envelope's.
CANCELLED = 0.995


@kernel
def _products(m: Array, n: Array, left: Array, right: Array, G: Array) -> Array:
    d, p = G.shape
    products, loadings = np.zeros((3, d, p)), np.zeros((d, len(left)))
    for j in range(d):
        for i in range(p):
            products[0, j, i] = m[i] * G[j, i]
            products[1, j, i] = n[i] * G[j, i]
            products[2, j, i] = G[j, i]
    gram(G, left, loadings)
    mix(products[0], -1.0, loadings, right)
    return products


@part
def _decouple(products: Array) -> None:
    """Change the basis in place, so that G N G' = I (Gram-Schmidt) and G M G' is nearly diagonal (Jacobi)."""
    _, d, p = products.shape
    GM, GN, G = products[0], products[1], products[2]
    for j in range(d):
        for k in range(j + 1):
            overlap = dot(GN[k], G[j])
            weight = -overlap if k < j else 1 / math.sqrt(overlap) - 1
            for term in range(3):
                add(products[term, j], weight, products[term, k])
    for _ in range(2):
        for j in range(d):
            for k in range(j):
                angle = math.atan(2 * dot(GM[j], G[k]) / (dot(GM[j], G[j]) - dot(GM[k], G[k]) + 1e-300)) / 2
                cos, sin = math.cos(angle), math.sin(angle)
                for term in range(3):
                    a, b = products[term, j], products[term, k]
                    for i in range(p):
                        a[i], b[i] = cos * a[i] + sin * b[i], cos * b[i] - sin * a[i]


@part
def _preconditioner(m: Array, n: Array, G: Array, forms: Array) -> tuple[Array, Array]:
    """The Hessian's approximate diagonal D (d, p) and, for each of its rows, (G diag(D_j) G')^-1."""
    d, p = G.shape
    diagonal, inverses = np.zeros((d, p)), np.zeros((d, d, d))
    weighted, form = np.zeros((d, p)), np.zeros((d, d))
    for j in range(d):
        a, b, c = 1 / forms[0, j, j], 1 / forms[1, j, j], 1 / forms[2, j, j]
        for i in range(p):
            diagonal[j, i] = 2 * (a * m[i] + b * n[i]) - 4 * min(c, CANCELLED * math.sqrt(a * m[i] * b * n[i]))
        for k in range(d):
            for i in range(p):
                weighted[k, i] = diagonal[j, i] * G[k, i]
        gram(weighted, G, form)
        invert(form, inverses[j])
    return diagonal, inverses


@kernel
def _precondition(residual: Array, G: Array, diagonal: Array, inverses: Array) -> Array:
    """Divide by the diagonal, and remove the part along G, which changes the basis and not its span."""
    d, p = G.shape
    out, overlaps = np.zeros((d, p)), np.zeros((d, d))
    gram(residual, G, overlaps)
    for j in range(d):
        for i in range(p):
            out[j, i] = residual[j, i] / diagonal[j, i]
        for k in range(d):
            add(out[j], -dot(inverses[j, k], overlaps[j]), G[k])
    return out


@part
def _curvature(step_products: Array, G: Array, inverses: Array, duals: Array) -> Array:
    """The Hessian of f times a step, given the step's own products with (M, N, I)."""
    d, p = G.shape
    out, along, small = np.zeros((d, p)), np.zeros((d, d)), np.zeros((d, d))
    for term in range(3):
        gram(G, step_products[term], along)
        for j in range(d):
            for k in range(j + 1):
                along[j, k] = along[k, j] = along[j, k] + along[k, j]
        gram(inverses[term], along, small)
        mix(out, 2 * TERM_WEIGHTS[term], inverses[term], step_products[term])
        mix(out, -2 * TERM_WEIGHTS[term], small, duals[term])
    return out


@part
def _step(
    m: Array, n: Array, left: Array, right: Array, products: Array, radius: float
) -> tuple[Array, float, float, float, bool]:
    """Steihaug's step within `radius`; f, its predicted fall and its rounding error; and if the step hit the edge."""
    G = products[2]
    d, p = G.shape
    value, forms, inverses = evaluate(products)
    residual, duals = differentiate(products, inverses)
    diagonal, overlaps = _preconditioner(m, n, G, forms)
    rounding = 0.0
    for j in range(d):
        for i in range(p):
            rounding += 4 * ROUNDING * m[i] * G[j, i] ** 2 / forms[0, j, j]

    step = np.zeros((d, p))
    ascent = _precondition(residual, G, diagonal, overlaps)
    size = dot(residual.ravel(), ascent.ravel())
    enough = size * min(0.01, math.sqrt(abs(size)))
    fall, step_step, step_ascent, ascent_ascent = 0.0, 0.0, 0.0, size
    for _ in range(MAX_CONJUGATE_GRADIENTS):
        if size <= max(enough, ROUNDING**2):
            break
        bent = _curvature(_products(m, n, left, right, ascent), G, inverses, duals)
        bend = dot(ascent.ravel(), bent.ravel())
        room = (math.sqrt(step_ascent**2 + ascent_ascent * (radius**2 - step_step)) - step_ascent) / ascent_ascent
        at_edge = bend * room <= size
        length = room if at_edge else size / bend
        add(step.ravel(), -length, ascent.ravel())
        fall += length * (size - length * bend / 2)
        if at_edge:
            return step, value, fall, rounding, True
        add(residual.ravel(), -length, bent.ravel())
        fresh = _precondition(residual, G, diagonal, overlaps)
        ratio = dot(residual.ravel(), fresh.ravel()) / size
        size *= ratio
        add(fresh.ravel(), ratio, ascent.ravel())
        ascent = fresh
        step_step += length * (2 * step_ascent + length * ascent_ascent)
        step_ascent = ratio * (step_ascent + length * ascent_ascent)
        ascent_ascent = size + ratio**2 * ascent_ascent
    return step, value, fall, rounding, False


@kernel
def minimize(
    m: Array, n: Array, left: Array, right: Array, start: Array, tolerance: float, max_iter: int
) -> tuple[Array, float, int, bool]:
    """Descend from `start` (d, p) until a full Newton step lowers f by less than `tolerance`, or than its rounding.

    Returns a basis (not orthonormal), f there, the number of steps, and whether it converged.
    """
    products = _products(m, n, left, right, start)
    radius, value = 1.0, evaluate(products)[0]
    for iteration in range(max_iter):
        _decouple(products)
        G, value, fall, rounding, at_edge = _step(m, n, left, right, products, radius)
        add(G.ravel(), 1.0, products[2].ravel())
        trial = _products(m, n, left, right, G)
        gain = value - evaluate(trial)[0]
        if gain >= -rounding:
            products, value = trial, value - gain
        if fall <= (rounding if at_edge else max(tolerance, rounding)):
            return products[2].copy(), value, iteration + 1, True
        if not gain > 0.25 * fall:
            radius = min(radius, math.sqrt(2 * fall)) / 2 if not at_edge else radius / 4
        elif at_edge and gain > 0.7 * fall:
            radius *= 2
    return products[2].copy(), value, max_iter, False
