"""The model of E-SGPLS, which the fits in `linear` accept in place of `Moments`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from widefit.core.types import Array
from widefit.envelope.objective.likelihood import Likelihood
from widefit.envelope.objective.moments import Moments
from widefit.envelope.objective.profile import Profile

# Separated rows have no estimate. They get a normal prior under which the linear predictor has about this spread.
PRIOR_SPREAD = 2.5


@dataclass(frozen=True)
class GLM:
    """The `moments` of X, with the ridge added, and the `objective` within the span of their axes."""

    moments: Moments
    objective: Profile

    @classmethod
    def from_data(
        cls, X: Array, likelihood: Likelihood, ridge: float = 0.0, covariance: tuple[Array, Array] | None = None
    ) -> "GLM":
        """`covariance` holds eigenvalues (k,) and eigenvectors (k, q) that replace those of the varying columns."""
        moments = Moments.from_data(X, likelihood.Y)
        if covariance is not None:
            turn = moments.axes @ covariance[1].T
            moments = replace(
                moments,
                values=covariance[0],
                axes=covariance[1],
                cross=moments.cross @ turn,
                signal=moments.signal @ turn,
            )
        moments = replace(moments, values=moments.values + ridge)
        scores = np.asfortranarray((X - moments.x_mean)[:, moments.varying] @ moments.axes.T)
        objective = Profile(likelihood, scores, moments.values, moments.axes, ridge)
        if not ridge and len(moments.signal) and len(moments.values) and objective.full.fit.separated:
            objective = replace(objective, shrinkage=1 / (len(X) * PRIOR_SPREAD**2))
        return cls(moments, objective)

    @property
    def separated(self) -> bool:
        """Whether the predictors separate the responses, so that every fit is shrunk to keep it finite."""
        return self.objective.shrinkage > 0

    @cached_property
    def full_objective(self) -> Profile:
        """The objective on all q columns. Directions in which X is constant get the ridge, or its least variance."""
        own = self.objective
        k, q = own.axes.shape
        if k == q:
            return own
        return replace(
            own,
            scores=np.pad(own.scores, ((0, 0), (0, q - k))),
            values=np.pad(own.values, (0, q - k), constant_values=own.ridge or own.values.min()),
            axes=np.vstack([own.axes, linalg.null_space(own.axes).T]),
        )

    def estimate(self, basis: Array) -> tuple[Array, Array, Array]:
        """The coefficients (r, p), intercepts (r,) and components (d, p) at a basis (d, q), whose zeros they keep."""
        own, components = self.objective, self.moments.regress(basis)[1]
        on_axes = components[:, self.moments.varying] @ own.axes.T
        spread = np.sqrt(np.square(on_axes) @ own.values)
        fit = own.likelihood.fit(own.scores @ on_axes.T / spread, own.ridge / spread**2 + own.shrinkage)
        coef = fit.coef / spread @ components
        return coef, fit.intercept - coef @ self.moments.x_mean, components
