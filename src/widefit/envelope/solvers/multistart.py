"""The best of the objective's many local minima that descents from several starts find.

Starts are built in the eigenbasis, so they depend neither on the order of the columns nor on the units.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from widefit.core.algebra import add, dot, gram, invert, mix
from widefit.core.compiled import kernel
from widefit.core.types import Array
from widefit.envelope.objective.determinants import Objective, orthonormal_rows
from widefit.envelope.solvers import dense

# A first descent ends when a step gains less than this: enough to tell the minima apart.
LOOSE_TOLERANCE = 1e-5
TOLERANCE = 1e-14
MAX_ITER = 500
# A start that leads to a lower minimum passes the best so far within about 15 steps. Others may crawl on for hundreds.
TRIAL_STEPS = 20
# Random starts are added until they have cost about this many multiplications for each product with the Hessian.
START_BUDGET = 12_000
MOST_STARTS = 60
# They end sooner after this many in a row, for each dimension, have found nothing lower.
FRUITLESS_STARTS = 15
# A direction of a start that is this much shorter than its longest is rounding error.
DEPENDENT = 1e-10


@dataclass(frozen=True)
class Envelope:
    """A basis (d, p), not orthonormal, with the objective's value there and how the solver ended."""

    basis: Array
    value: float
    n_iter: int = 0
    converged: bool = True


def descend(objective: Objective, start: Array, tolerance: float = TOLERANCE) -> Envelope:
    """The local minimum below `start` (d, p), in the predictors' own coordinates."""
    return _in_predictors(objective, _descend(objective, start @ objective.axes.T, tolerance))


def search(objective: Objective, d: int, smaller: Array | None = None, effort: float = 1.0) -> Envelope:
    """The lowest minimum found at dimension d. `smaller` is a basis of at most d rows from which to grow a start."""
    k = len(objective.m)
    if d == 0:
        return Envelope(np.zeros((0, objective.axes.shape[1])), 0.0)
    if d >= k:
        return _in_predictors(objective, Envelope(np.eye(k), objective.full_value))
    rng = np.random.default_rng(0)
    first, *starts = _planned_starts(objective, d)
    if smaller is not None:
        starts.append(_complete(objective, smaller @ objective.axes.T, d))
    best = _descend(objective, first, LOOSE_TOLERANCE)
    for start in starts:
        best = _lower(objective, start, best) or best
    cost, found_at = k * d * (d + len(objective.signal)), 0
    for attempt in range(min(MOST_STARTS, int(effort * START_BUDGET / cost))):
        # Keep all but one direction of the best basis, all but two, and so on, and draw the others afresh.
        kept = best.basis[rng.permutation(d)[: d - 1 - attempt % d]]
        if other := _lower(objective, _complete(objective, kept, d, rng), best):
            best, found_at = other, attempt
        elif attempt - found_at >= FRUITLESS_STARTS * d:
            break
    return _in_predictors(objective, _descend(objective, best.basis, TOLERANCE))


def stopped(objective: Objective, start: Array, d: int, steps: int) -> Envelope:
    """This many steps of a descent from `start`, which is first completed to d rows."""
    basis = _complete(objective, start @ objective.axes.T, d)
    return replace(_in_predictors(objective, _descend(objective, basis, TOLERANCE, steps)), converged=True)


def grow(objective: Objective, basis: Array, d: int) -> Array:
    """A start of d rows that holds `basis`, in the predictors' own coordinates."""
    return _complete(objective, basis @ objective.axes.T, d) @ objective.axes


def _lower(objective: Objective, start: Array, best: Envelope) -> Envelope | None:
    """The minimum below a start, if that is another and a lower one than the `best`."""
    found = _descend(objective, start, LOOSE_TOLERANCE, TRIAL_STEPS)
    if not _value(found) < _value(best) - LOOSE_TOLERANCE:
        return None
    return found if found.converged else _descend(objective, found.basis, LOOSE_TOLERANCE)


def _value(envelope: Envelope) -> float:
    return envelope.value if np.isfinite(envelope.value) else np.inf


def _descend(o: Objective, start: Array, tolerance: float, steps: int = MAX_ITER) -> Envelope:
    return Envelope(*dense.minimize(o.m, o.n, o.left, o.right, np.ascontiguousarray(start), tolerance, steps))


def _in_predictors(objective: Objective, found: Envelope) -> Envelope:
    return Envelope(found.basis @ objective.axes, found.value, found.n_iter, found.converged)


def _planned_starts(objective: Objective, d: int) -> Iterator[Array]:
    """The best eigenvectors, then ridge regression's directions, from least squares to the covariances themselves."""
    yield _complete(objective, np.zeros((0, len(objective.m))), d)
    variances = 1 / objective.n
    for ridge in (0, np.sqrt(variances.min() * variances.max()), variances.max()):
        yield _complete(objective, objective.signal[:d] / (variances + ridge), d)


def _complete(objective: Objective, basis: Array, d: int, rng: np.random.Generator | None = None) -> Array:
    """Add eigenvectors until there are d rows: each time the one that explains most of what is left, or a draw."""
    root, luck = np.sqrt(objective.n), np.ones((d, len(objective.n)))
    if rng is not None:
        luck[len(basis) :] = np.exp(2 * rng.gumbel(size=luck[len(basis) :].shape))
    given, signal = np.ascontiguousarray(basis[:d] / root), np.ascontiguousarray(objective.signal * root)
    return orthonormal_rows(_filled(given, signal, luck) * root)


@kernel
def _orthonormalise(given: Array, spanned: Array) -> int:
    """Write Gram and Schmidt's basis for the `given` rows to the first rows of `spanned`, and count them."""
    longest, rank = 0.0, 0
    for row in range(len(given)):
        longest = max(longest, dot(given[row], given[row]))
    for row in range(len(given)):
        fresh = given[row].copy()
        for a in range(2 * rank):  # A second round removes the first one's rounding error.
            add(fresh, -dot(fresh, spanned[a % rank]), spanned[a % rank])
        left = dot(fresh, fresh)
        if left > DEPENDENT**2 * longest:
            add(spanned[rank], 1 / np.sqrt(left), fresh)
            rank += 1
    return rank


@kernel
def _filled(given: Array, signal: Array, luck: Array) -> Array:
    """Orthonormal rows (d, k) that hold the `given` ones. `luck` (d, k) multiplies the axes' gains for each."""
    (d, k), r = luck.shape, len(signal)
    spanned = np.zeros((d, k))
    explained, unexplained, weight, novelty = np.zeros((r, d)), np.zeros((r, r)), np.zeros((r, r)), np.zeros(k)
    for j in range(_orthonormalise(given, spanned), d):
        left, weighted, most = signal.copy(), np.zeros((r, k)), 0.0
        gram(signal, spanned, explained)
        mix(left, -1.0, explained, spanned)
        gram(explained, explained, unexplained)
        for a in range(r):
            for b in range(r):
                unexplained[a, b] = (a == b) - unexplained[a, b] * (1 - 1e-9)
        # A signal that explains everything and more has no such weight, and its responses count equally.
        if np.isnan(invert(unexplained, weight)):
            weighted = left
        else:
            mix(weighted, 1.0, weight, left)
        for i in range(k):
            novelty[i] = 1.0
            for a in range(j):
                novelty[i] -= spanned[a, i] ** 2
            most = max(most, novelty[i])
        axis, best = 0, -1.0
        for i in range(k):
            gain = 0.0
            for a in range(r):
                gain += weighted[a, i] * left[a, i]
            score = (abs(gain) / max(novelty[i], 1e-6) + 1e-300) * luck[j, i]
            if novelty[i] > 1e-3 * most and score > best:
                axis, best = i, score
        length = np.sqrt(novelty[axis])
        spanned[j, axis] = 1 / length
        for a in range(j):
            add(spanned[j], -spanned[a, axis] / length, spanned[a])
    return spanned
