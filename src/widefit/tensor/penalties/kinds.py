"""The penalties that users name. Each is a class that builds its terms, and an entry of `PENALTY_KINDS`."""

import math
from dataclasses import dataclass

import numpy as np

from widefit.core.types import Array
from widefit.tensor.cp import CP
from widefit.tensor.penalties.quadratic import SHORTEST_SMOOTH_AXIS, Quadratic
from widefit.tensor.penalties.sparsity import Sparsity
from widefit.tensor.penalties.terms import Penalty

# The factor between neighbouring values of alpha. A finer grid would change a fit by less than its noise.
SPARSE_RATIO, RIDGE_RATIO = 1.6, math.sqrt(10)
# Held-out classes that happen to separate reward ever more confidence, so a tuned ridge goes no lower than this.
LEAST_CLASS_RIDGE = 16
# SCAD leaves large jumps free, and smooth images cannot see fine ripples. "fused" keeps this share of the smoothing.
FUSED_SMOOTHING = 0.3


@dataclass(frozen=True)
class Pilot:
    """What a penalty takes from the pilot fit `cp`, whose `quadratic` penalty was set by marginal likelihood.

    `errors` (D,) are the standard errors of each mode's entries at the dispersion `noise`, and `information` is what
    one row tells of one voxel, times the dispersion. Classes can separate, so they keep their ridge.
    """

    cp: CP
    quadratic: Quadratic
    errors: Array
    noise: float
    information: float
    has_classes: bool


class PenaltyKind:
    """`name` is the value of the argument `penalty`, and `description` names it in a sentence.

    The alpha of one that `is_sparse` is in standard errors, so its first value is a fair one on any data.
    """

    name: str
    description: str
    is_sparse = True

    def terms(self, alpha: float, pilot: Pilot) -> Penalty:
        """The penalty at this strength."""
        raise NotImplementedError

    def grid(self, count: float, has_classes: bool) -> tuple[list[float], int]:
        """The rising values of alpha that a search on `count` rows may try, and the place of the first that it does."""
        return [SPARSE_RATIO**power for power in range(-2, 8)], 2


class RidgePenalty(PenaltyKind):
    """The squares of B, times alpha mean voxel variances."""

    name, description, is_sparse = "ridge", "a ridge penalty", False

    def terms(self, alpha: float, pilot: Pilot) -> Penalty:
        return Penalty(Quadratic(alpha * pilot.information))

    def grid(self, count: float, has_classes: bool) -> tuple[list[float], int]:
        """A ridge of `count` voxel variances about halves a fit."""
        middle = round(math.log(count, RIDGE_RATIO))
        lower = [RIDGE_RATIO**power for power in range(middle - 12, middle)]
        lower = [alpha for alpha in lower if alpha >= LEAST_CLASS_RIDGE or not has_classes]
        return lower + [RIDGE_RATIO**power for power in range(middle, middle + 9)], len(lower)


class LassoPenalty(PenaltyKind):
    """The absolute entries of the profiles, in standard errors."""

    name, description, concave = "lasso", "a lasso penalty", False

    def terms(self, alpha: float, pilot: Pilot) -> Penalty:
        fused = tuple(self._fuses(pilot, mode) for mode in range(len(pilot.cp.shape)))
        return Penalty(self._quadratic(pilot), Sparsity(alpha, self.concave, fused, pilot.errors, pilot.noise))

    def _quadratic(self, pilot: Pilot) -> Quadratic:
        return Quadratic(pilot.quadratic.ridge if pilot.has_classes else 0.0)

    def _fuses(self, pilot: Pilot, mode: int) -> bool:
        return False


class ScadPenalty(LassoPenalty):
    """SCAD on the same entries: the regularised tensor GEE of the paper's Theorem 4."""

    name, description, concave = "scad", "a SCAD penalty", True


class SmoothPenalty(ScadPenalty):
    """SCAD, with the pilot's ridge and roughness penalties."""

    name, description = "smooth", "SCAD and smoothness penalties"

    def _quadratic(self, pilot: Pilot) -> Quadratic:
        return pilot.quadratic


class FusedPenalty(ScadPenalty):
    """SCAD on the entries, and on the differences of neighbours along each axis that has an order."""

    name, description = "fused", "a fused SCAD penalty"

    def _quadratic(self, pilot: Pilot) -> Quadratic:
        ridge, roughness = pilot.quadratic.ridge, pilot.quadratic.roughness
        if roughness is None:
            return super()._quadratic(pilot)
        return Quadratic(ridge * (1 if pilot.has_classes else FUSED_SMOOTHING), roughness * FUSED_SMOOTHING)

    def _fuses(self, pilot: Pilot, mode: int) -> bool:
        """Whether neighbours along an axis are alike: by the smoothing that it earned, or plainly in its profiles."""
        cp, roughness = pilot.cp, pilot.quadratic.roughness
        if cp.shape[mode] < SHORTEST_SMOOTH_AXIS:
            return False
        # A unit vector in a random order has squared differences that sum to about 2.
        steps = np.average(np.square(np.diff(cp.directions[mode])).sum(axis=1), weights=cp.weights**2)
        return bool(steps < 1.1 or (roughness is not None and roughness[mode] > 0))


PENALTY_KINDS = {kind.name: kind() for kind in (RidgePenalty, LassoPenalty, ScadPenalty, SmoothPenalty, FusedPenalty)}
