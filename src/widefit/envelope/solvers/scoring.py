"""Dense and sparse minima of a `Profile`, by repeated Gaussian fits that Anderson's extrapolation speeds up."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widefit.core.types import Array
from widefit.envelope.objective.profile import Point, Profile
from widefit.envelope.solvers import multistart, sparse
from widefit.envelope.solvers.multistart import Envelope

# A descent ends when a step turns the span by less than this, in squared sines: loose for a start, tight at the end.
LOOSE_TOLERANCE = 1e-5
TOLERANCE = 1e-17
# Steps that change F by no more than its relative rounding error end a descent too, after this many in a row.
ROUNDING = 1e-13
STALLS = 4
MAX_ITER = 300
# The extrapolation uses this many earlier steps.
MEMORY = 6
# A step that does not descend is repeated with the weight raised by this factor, up to the limit.
DAMPING = 3.0
LARGEST_DAMPING = 1e8


class State(NamedTuple):
    """A basis in a fixed chart, F with the row penalty, and the profile there."""

    basis: Array
    total: float
    point: Point


@dataclass(frozen=True)
class Descent:
    """`step(basis, signal)` is a Gaussian fit, and `on_axes(basis)` a basis in the coordinates of the axes."""

    profile: Profile
    step: Callable[[Array, Array], Envelope]
    on_axes: Callable[[Array], Array]
    penalty: Array

    def run(self, start: Array, tolerance: float) -> Envelope:
        """The local minimum below `start`."""
        state, damping, stalls = self._state(start, None), 1.0, 0
        history: list[tuple[Array, Array]] = []
        for iteration in range(1, MAX_ITER + 1):
            signal, capped = self.profile.signal(state.point, damping)
            found = self.step(state.basis, signal)
            distance = self.profile.distance(state.point, self.on_axes(found.basis))
            same_support = np.array_equal(found.basis.any(axis=0), state.basis.any(axis=0))
            if (distance * damping**2 <= tolerance and same_support) or stalls == STALLS:
                return Envelope(
                    state.basis, state.point.value, iteration, found.converged and state.point.fit.converged
                )
            rounding = ROUNDING * (1 + abs(state.total) + self.profile.likelihood.rounding)
            history = [*(history[-MEMORY:] if same_support else []), (found.basis, found.basis - state.basis)]
            trial = self._state(_extrapolate(history), state)
            if len(history) > 1 and not trial.total <= state.total + rounding:
                history, trial = history[-1:], self._state(found.basis, state)
            if not trial.total <= state.total + rounding:
                history, damping = [], damping * DAMPING
                if damping > LARGEST_DAMPING:
                    break
                continue
            if len(history) == 1 and (capped or iteration > 2):
                trial = self._stretch(state, trial)
            if not same_support or len(history) > MEMORY:
                history, damping = [], max(1.0, damping / 2)
            state, stalls = trial, stalls + 1 if state.total - trial.total <= rounding else 0
        return Envelope(state.basis, state.point.value, iteration, False)

    def _state(self, basis: Array, near: State | None) -> State:
        point = self.profile.at(self.on_axes(basis), self.profile.full if near is None else near.point)
        return State(basis, point.value + float(self.penalty @ np.linalg.norm(basis, axis=0)), point)

    def _stretch(self, origin: State, best: State) -> State:
        """Double a step for as long as that descends."""
        while (trial := self._state((2 * best.basis - origin.basis) * (best.basis != 0), best)).total < best.total - (
            ROUNDING * abs(best.total)
        ):
            best = trial
        return best


def _extrapolate(history: list[tuple[Array, Array]]) -> Array:
    """The affine combination of the steps' ends for which the same combination of the steps is shortest."""
    if len(history) == 1:
        return history[0][0]
    ends, steps = (np.array(part).reshape(len(history), -1) for part in zip(*history, strict=True))
    mixture = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1], rcond=1e-8)[0]
    last = history[-1][0]
    return np.asarray((last - (mixture @ np.diff(ends, axis=0)).reshape(last.shape)) * (last != 0))


def search(profile: Profile, d: int, smaller: Array | None = None, effort: float = 1.0) -> Envelope:
    """As `multistart.search`. The starts descend on Gaussian objectives: at the full regression, then the best."""
    if d == 0:
        return Envelope(np.zeros((0, profile.axes.shape[1])), profile.likelihood.null.loss)
    if d >= len(profile.values):
        return Envelope(profile.axes, profile.full_value, 0, profile.full.fit.converged)
    around = profile.surrogate(profile.signal(profile.full)[0])
    grown = None if smaller is None else smaller @ profile.axes.T
    # The Gaussian objective is lenient on a large deviance, so a start that holds the full regression runs as well.
    slopes = np.linalg.svd(profile.likelihood.contrasts @ profile.full.fit.coef, full_matrices=False)[2][:d]
    bases = [multistart.search(around, d, grown, effort).basis, multistart.grow(around, slopes, d)]
    if grown is not None:
        bases.append(multistart.grow(around, grown, d))
    if effort < 1:
        best = min(bases, key=lambda basis: profile.at(basis, profile.full).value)
    else:
        lowest = min((_descend(profile, basis, LOOSE_TOLERANCE) for basis in bases), key=lambda fit: fit.value)
        point = profile.at(lowest.basis, profile.full)
        best = multistart.search(profile.surrogate(profile.signal(point)[0]), d, lowest.basis, 0.0).basis
        if not _descend(profile, best, LOOSE_TOLERANCE).value < lowest.value:
            best = lowest.basis
    found = _descend(profile, best, TOLERANCE if effort >= 1 else LOOSE_TOLERANCE)
    return replace(found, basis=found.basis @ profile.axes)


def descend(profile: Profile, start: Array) -> Envelope:
    """The local minimum below `start` (d, q), in the predictors' own coordinates."""
    found = _descend(profile, start @ profile.axes.T, TOLERANCE)
    return replace(found, basis=found.basis @ profile.axes)


def _descend(profile: Profile, start: Array, tolerance: float) -> Envelope:
    """The dense descent, in the chart of the bases G with G S start' = I."""
    root = np.sqrt(profile.values)
    white = np.linalg.qr((start * root).T)[0].T

    def step(basis: Array, signal: Array) -> Envelope:
        found = multistart.descend(profile.surrogate(signal), basis / root)
        moved = found.basis * root
        return replace(found, basis=np.linalg.solve(moved @ white.T, moved))

    found = Descent(profile, step, lambda basis: basis / root, np.zeros(len(root))).run(white, tolerance)
    return replace(found, basis=found.basis / root)


def minimize(
    profile: Profile, start: Array, penalty: Array, tolerance: float, max_iter: int
) -> tuple[Array, float, Array, int, bool]:
    """As `sparse.minimize`. The last Gaussian fit starts at the result, so its gradient is that of F."""
    gradient = np.zeros_like(start)

    def step(basis: Array, signal: Array) -> Envelope:
        signal = signal @ profile.axes
        basis, value, gradient[:], n_iter, converged = sparse.minimize(
            profile.S - signal.T @ signal, profile.N, basis, penalty, tolerance, max_iter
        )
        return Envelope(basis, value, n_iter, converged)

    # A loose fit ends once its steps are short. A tight one goes on until the Gaussian solver has nothing to do.
    shortest = LOOSE_TOLERANCE / 10 if tolerance >= LOOSE_TOLERANCE else TOLERANCE**1.5
    found = Descent(profile, step, lambda basis: basis @ profile.axes.T, penalty).run(start, shortest)
    return found.basis, found.value, gradient, found.n_iter, found.converged
