"""A local minimum of f(G) + sum_i penalty_i |g_i|, where g_i is the column of G (d, p) for predictor i.

The pivots' columns are the identity and stay fixed; they are marked by a penalty of 0. The supplement's row update
(Algorithm 1) finds the support, and Newton steps on the kept predictors finish.
"""

import math

import numpy as np

from widefit.core.algebra import add, cholesky, dot, invert, solve
from widefit.core.compiled import kernel, part
from widefit.core.types import Array
from widefit.envelope.solvers.kernels import ROUNDING, TERM_WEIGHTS, differentiate, evaluate

# A step is halved this often: first the one that stops predictors at zero, and then Newton's own.
STOPPED_HALVINGS, HALVINGS = 8, 30
# The first multiple of the metric that is added to an indefinite Hessian, and the ratio from each to the next.
FIRST_DAMPING, DAMPING_STEP = 0.01, 3.0
# Newton steps without a sweep between them end after this many, or with one that gains less than this.
SETTLING_STEPS, SETTLED = 50, 1e-4


@kernel
def _length(G: Array, i: int) -> float:
    total = 0.0
    for j in range(len(G)):
        total += G[j, i] ** 2
    return math.sqrt(total)


@kernel
def _move(M: Array, N: Array, products: Array, j: int, i: int, change: float) -> None:
    """Add `change` to G[j, i]."""
    for k in range(len(M)):
        products[0, j, k] += change * M[i, k]
        products[1, j, k] += change * N[i, k]
    products[2, j, i] += change


@kernel
def _state(M: Array, N: Array, G: Array, penalty: Array) -> tuple[Array, float]:
    """The products, at a cost set by the support, and the penalised objective."""
    d, p = G.shape
    products, total = np.zeros((3, d, p)), 0.0
    for i in range(p):
        length = _length(G, i)
        if length > 0:
            total += penalty[i] * length
            for j in range(d):
                _move(M, N, products, j, i, G[j, i])
    return products, total + evaluate(products)[0]


@part
def _sweep(M: Array, N: Array, products: Array, penalty: Array) -> None:
    """Update each predictor once, in place, by the supplement's equation (4)."""
    G = products[2]
    d, p = G.shape
    _, forms, inverses = evaluate(products)
    duals, target = np.zeros((3, d)), np.zeros(d)
    for i in range(p):
        if penalty[i] == 0:
            continue
        own = (M[i, i], N[i, i], 1.0)
        delta = 0.0  # Equation (2), with each largest eigenvalue bounded by the trace.
        for term in range(3):
            trace = leverage = 0.0
            for j in range(d):
                duals[term, j] = 0.0
                for k in range(d):
                    duals[term, j] += inverses[term, j, k] * products[term, k, i]
                trace += inverses[term, j, j]
                leverage += duals[term, j] * products[term, j, i] / own[term]
            rest = dot(duals[term], duals[term]) / max(1 - leverage, ROUNDING)
            delta += 2 * abs(TERM_WEIGHTS[term]) * (own[term] * trace + rest)
        for j in range(d):
            target[j] = G[j, i] - 2 * (duals[0, j] + duals[1, j] - 2 * duals[2, j]) / delta
        shrink = max(0.0, 1 - penalty[i] / (delta * math.sqrt(dot(target, target))))
        if shrink == 0 and _length(G, i) == 0:
            continue
        for j in range(d):
            change = shrink * target[j] - G[j, i]
            for term in range(3):
                for k in range(d):
                    forms[term, j, k] += change * products[term, k, i]
                    forms[term, k, j] += change * products[term, k, i]
                forms[term, j, j] += own[term] * change**2
            _move(M, N, products, j, i, change)
        for term in range(3):
            invert(forms[term], inverses[term])


@part
def _rounding(M: Array, N: Array, G: Array, inverses: Array) -> tuple[float, Array]:
    """The rounding error of f, and of the gradient for each predictor. On collinear data it limits the accuracy."""
    d, p = G.shape
    in_value, in_gradient = 0.0, np.zeros(p)
    for term in range(2):
        A = N if term else M
        spread = 0.0
        for j in range(d):
            reach = 0.0
            for i in range(p):
                if G[j, i] != 0:
                    reach += math.sqrt(A[i, i]) * abs(G[j, i])
            in_value += ROUNDING * inverses[term, j, j] * reach**2
            spread += ROUNDING * inverses[term, j, j] * reach
        for i in range(p):
            in_gradient[i] += spread * math.sqrt(A[i, i])
    return in_value, in_gradient


@part
def _is_stationary(G: Array, gradient: Array, penalty: Array, tolerance: float, rounding: Array) -> bool:
    """Whether minus the gradient is a subgradient of the penalty, for every predictor but the pivots."""
    d, p = G.shape
    for i in range(p):
        length = _length(G, i)
        total = 0.0
        for j in range(d):
            total += (gradient[j, i] + (penalty[i] * G[j, i] / length if length else 0.0)) ** 2
        gap = math.sqrt(total) - (0.0 if length else penalty[i])
        if penalty[i] > 0 and not gap <= tolerance + rounding[i]:
            return False
    return True


@part
def _newton_system(M: Array, N: Array, products: Array, penalty: Array, kept: Array) -> tuple[Array, tuple[Array, ...]]:
    """The gradient (d, k) for the k kept predictors, and the pieces of their Hessian.

    For each term A those are (G A G')^-1, the duals (d, k), the block of A (k, k), and what G leaves of that block. The
    penalty `bends` each column (k,), but not along its own direction in `units` (d, k).
    """
    G, d, size = products[2], products.shape[1], len(kept)
    inverses = evaluate(products)[2]
    smooth, all_duals = differentiate(products, inverses)
    gradient, duals, blocks = np.zeros((d, size)), np.zeros((3, d, size)), np.zeros((3, size, size))
    units, bends = np.zeros((d, size)), np.zeros(size)
    for row in range(size):
        length = _length(G, kept[row])
        bends[row] = penalty[kept[row]] / length
        for a in range(d):
            units[a, row] = G[a, kept[row]] / length
            gradient[a, row] = smooth[a, kept[row]] + penalty[kept[row]] * units[a, row]
            for term in range(3):
                duals[term, a, row] = all_duals[term, a, kept[row]]
        for column in range(size):
            blocks[0, row, column], blocks[1, row, column] = M[kept[row], kept[column]], N[kept[row], kept[column]]
        blocks[2, row, row] = 1.0
    partials = blocks.copy()
    for term in range(3):
        for row in range(size):
            for a in range(d):
                weight = products[term, a, kept[row]]
                for column in range(size):
                    partials[term, row, column] -= weight * duals[term, a, column]
    return gradient, (inverses, duals, blocks, partials, units, bends)


@part
def _hessian(pieces: tuple[Array, ...], damping: float, out: Array) -> None:
    """Write the lower triangle of the Hessian for the kept entries (d, k), plus `damping` times a metric.

    The metric is the Hessian's positive definite part. Unlike a diagonal, it spares the directions of small curvature.
    """
    inverses, duals, blocks, partials, units, bends = pieces
    d, size = units.shape
    for a in range(d):
        for b in range(a + 1):
            m, n, one = inverses[0, a, b], inverses[1, a, b], inverses[2, a, b]
            for i in range(size):
                row, u, v, w = out[a * size + i, b * size :], duals[0, b, i], duals[1, b, i], duals[2, b, i]
                for k in range(size):
                    own = m * partials[0, i, k] + n * partials[1, i, k] - 2 * one * partials[2, i, k]
                    own -= u * duals[0, a, k] + v * duals[1, a, k] - 2 * w * duals[2, a, k]
                    row[k] = 2 * own + damping * (m * blocks[0, i, k] + n * blocks[1, i, k])
                row[i] += bends[i] * ((a == b) - units[a, i] * units[b, i])


@part
def _stop_at_zero(factor: Array, step: Array, entries: Array, count: int) -> Array:
    """Follow minus the step from `entries`. Whenever a predictor passes zero, hold it there and aim the others anew.

    Collinear predictors move together, so merely cutting one short would undo the whole step's gain.
    """
    size = len(step)
    step, taken = step.copy(), np.zeros(size)
    held, holds = np.zeros(size, np.int64), 0
    responses = np.empty((size, size))  # How all entries follow each held one, given those held before it.
    is_held = np.zeros(count, np.int64)
    while True:
        share, first = 1.0, -1
        for i in range(count):
            ahead = pace = 0.0
            for c in range(i, size, count):
                ahead += entries[c] * (entries[c] - taken[c])
                pace += entries[c] * (step[c] - taken[c])
            if not is_held[i] and pace > 0 and ahead < share * pace:
                share, first = max(ahead / pace, 0.0), i
        if first < 0:
            break
        is_held[first] = 1
        for c in range(size):
            taken[c] += share * (step[c] - taken[c])
        for c in range(first, size, count):
            response = responses[holds]
            for other in range(size):
                response[other] = other == c
            solve(factor, response)
            for k in range(holds):
                add(response, -response[held[k]] / responses[k, held[k]], responses[k])
            add(step, (entries[c] - step[c]) / response[c], response)
            held[holds] = c
            holds += 1
    for k in range(holds):
        step[held[k]] = entries[held[k]]
    return step


@part
def _newton(
    M: Array, N: Array, products: Array, value: float, penalty: Array, first: float
) -> tuple[Array, float, float]:
    """The products and the objective after a Newton step that ends below `value`, and the damping to try next.

    The damping rises from `first` until the Hessian is positive definite, and falls from each step to the next: on
    collinear data the metric dwarfs the Hessian in some directions, and any fixed multiple would stall the descent.
    """
    G = products[2]
    kept = _kept(G, penalty)
    d, count = len(G), len(kept)
    gradient, pieces = _newton_system(M, N, products, penalty, kept)
    entries = np.zeros(d * count)
    for c in range(d * count):
        entries[c] = G[c // count, kept[c % count]]
    factor, step, damping = np.empty((d * count, d * count)), gradient.ravel(), first
    for _ in range(HALVINGS):
        _hessian(pieces, damping, factor)
        if cholesky(factor):
            break
        damping = DAMPING_STEP * damping if damping else FIRST_DAMPING
    solve(factor, step)
    trial, stopped = G.copy(), _stop_at_zero(factor, step, entries, count)
    for attempt in range(STOPPED_HALVINGS + HALVINGS):
        direction, halving = (stopped, attempt) if attempt < STOPPED_HALVINGS else (step, attempt - STOPPED_HALVINGS)
        for c in range(len(step)):
            trial[c // count, kept[c % count]] = entries[c] - 0.5**halving * direction[c]
        moved, found = _state(M, N, trial, penalty)
        if found <= value:
            return moved, found, damping / DAMPING_STEP
    return products, value, FIRST_DAMPING


@kernel
def _kept(G: Array, penalty: Array) -> Array:
    """The numbers of the predictors in the support, but for the pivots."""
    kept, count = np.zeros(len(penalty), np.int64), 0
    for i in range(len(penalty)):
        if penalty[i] > 0 and _length(G, i) > 0:
            kept[count] = i
            count += 1
    return kept[:count]


@part
def _settle(M: Array, N: Array, G: Array, penalty: Array, rounding: float, damping: float) -> tuple[Array, float, int]:
    """A Newton step, and more for as long as they descend if that one dropped a predictor. It counts the extra ones.

    On collinear data a sweep admits many predictors that only stand in for the kept ones' unfinished descent.
    """
    admitted, (products, value), extra = len(_kept(G, penalty)), _state(M, N, G, penalty), 0
    while True:
        before = value
        products, value, damping = _newton(M, N, products, value + rounding, penalty, damping)
        is_settled = len(_kept(products[2], penalty)) == admitted or not before - value > max(rounding, SETTLED)
        if is_settled or extra == SETTLING_STEPS:
            return products, damping, extra
        extra += 1


@kernel
def minimize(
    M: Array, N: Array, start: Array, penalty: Array, tolerance: float, max_iter: int
) -> tuple[Array, float, Array, int, bool]:
    """Descend from `start` until the optimality conditions hold to `tolerance`, or to rounding error.

    Returns G, f(G) without the penalty, the gradient of f, the number of rounds, and whether it converged.
    """
    (d, p), products = start.shape, _state(M, N, start, penalty)[0]
    iteration, credit, damping = 0, 0.0, 0.0
    while True:
        G = products[2]
        value, _, inverses = evaluate(products)
        gradient = differentiate(products, inverses)[0]
        in_value, in_gradient = _rounding(M, N, G, inverses)
        converged = _is_stationary(G, gradient, penalty, tolerance, in_gradient)
        if converged or iteration == max_iter:
            return G.copy(), value, gradient, iteration, converged
        iteration += 1
        _sweep(M, N, products, penalty)
        count = len(_kept(G, penalty))
        # A large support takes its Newton step only once the sweeps have cost as much, since they often suffice.
        credit += 40.0 * (count + 10 * d) * d * p + 3e6
        if credit >= (count * d) ** 3:
            products, damping, extra = _settle(M, N, G, penalty, in_value, damping)
            iteration, credit = min(iteration + extra, max_iter), 0.0
        else:
            products = _state(M, N, G, penalty)[0]
