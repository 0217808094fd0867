"""The few operations that differ between a linear model and a generalised one. All tuning is written on these."""

import numpy as np

from widefit.core.types import Array
from widefit.envelope.objective.determinants import Objective
from widefit.envelope.objective.glm import GLM
from widefit.envelope.objective.moments import Moments
from widefit.envelope.objective.profile import Profile
from widefit.envelope.solvers import scoring, starts
from widefit.envelope.solvers.starts import Envelope

Model = Moments | GLM


def moments_of(model: Model) -> Moments:
    """The means and covariances behind a model."""
    return model.moments if isinstance(model, GLM) else model


def largest_dimension(model: Model) -> int:
    """The rank of X, or 0 if the responses are constant."""
    moments = moments_of(model)
    return len(moments.values) if len(moments.signal) else 0


def can_be_sparse(model: Model, dense: Envelope) -> bool:
    """Whether the dimension of a dense fit leaves anything to penalise."""
    return 0 < len(dense.basis) < largest_dimension(model)


def search(objective: Objective | Profile, d: int, smaller: Array | None = None, effort: float = 1.0) -> Envelope:
    """The lowest minimum found at dimension d."""
    if isinstance(objective, Profile):
        return scoring.search(objective, d, smaller, effort)
    return starts.search(objective, d, smaller, effort)


def descend(objective: Objective | Profile, start: Array) -> Envelope:
    """The local minimum below `start` (d, q)."""
    return scoring.descend(objective, start) if isinstance(objective, Profile) else starts.descend(objective, start)


def dense_basis(model: Model, d: int, smaller: Array | None = None, effort: float = 1.0) -> Envelope:
    """The dense envelope of dimension d, or of the largest that the model has."""
    d = min(d, largest_dimension(model))
    if d == 0 and not isinstance(model, GLM):
        return Envelope(np.zeros((0, model.axes.shape[1])), 0.0)
    return search(model.objective, d, smaller, effort)


def estimate(model: Model, basis: Array) -> tuple[Array, Array, Array]:
    """The coefficients (r, p), intercepts (r,) and components (d, p) at a basis (d, q)."""
    if isinstance(model, GLM):
        return model.estimate(basis)
    coef, components = model.regress(basis)
    return coef, model.y_mean - coef @ model.x_mean, components
