"""Dense envelopes of a linear model or a generalised one, each by its own solver."""

import numpy as np

from widefit.core.types import Array
from widefit.envelope.objective.determinants import Objective
from widefit.envelope.objective.glm import GLM
from widefit.envelope.objective.moments import Moments
from widefit.envelope.objective.profile import Profile
from widefit.envelope.solvers import multistart, scoring
from widefit.envelope.solvers.multistart import Envelope

Model = Moments | GLM
# The share of the random starts that each dimension gets in a scan. The chosen one gets them all.
SCAN_EFFORT = 0.1


def largest_dimension(model: Model) -> int:
    """The rank of X, or 0 if the responses are constant."""
    return len(model.moments.values) if len(model.moments.signal) else 0


def can_be_sparse(model: Model, dense: Envelope) -> bool:
    """Whether the dimension of a dense fit leaves anything to penalise."""
    return 0 < len(dense.basis) < largest_dimension(model)


def search(objective: Objective | Profile, d: int, smaller: Array | None = None, effort: float = 1.0) -> Envelope:
    """The lowest minimum found at dimension d."""
    if isinstance(objective, Profile):
        return scoring.search(objective, d, smaller, effort)
    return multistart.search(objective, d, smaller, effort)


def descend(objective: Objective | Profile, start: Array) -> Envelope:
    """The local minimum below `start` (d, q)."""
    return scoring.descend(objective, start) if isinstance(objective, Profile) else multistart.descend(objective, start)


def dense_basis(model: Model, d: int, smaller: Array | None = None, effort: float = 1.0) -> Envelope:
    """The dense envelope of dimension d, or of the largest that the model has."""
    d = min(d, largest_dimension(model))
    if d == 0 and not isinstance(model, GLM):
        return Envelope(np.zeros((0, model.axes.shape[1])), 0.0)
    return search(model.objective, d, smaller, effort)
