"""Response families, for both methods. `eta` is the linear predictor and `mu` the mean.

Methods work entry by entry on arrays of any shape, but the multinomial's take the last axis for the classes.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from widefit.core.checks import check_choice, listing
from widefit.core.links import EDGE, LINKS, LOG
from widefit.core.types import Array


@dataclass(frozen=True)
class Family:
    """Var(y) = phi variance(mu). A family gives its name, its domain, that variance with its slope, and a deviance.

    `links` names those that it takes, the default first, and `bounds` are those of a mean. A family with a parameter
    of its own keeps it in `dispersion`, and gives `estimated`.
    """

    link_name: str
    dispersion: float = 0.0

    name: ClassVar[str]
    domain: ClassVar[str]
    links: ClassVar[tuple[str, ...]] = ("log", "identity", "inverse")
    bounds: ClassVar[tuple[float, float]] = (EDGE, np.inf)
    # Labels have no free scale phi, are stratified in folds, and can be separated.
    has_classes: ClassVar[bool] = False

    @property
    def link(self) -> Any:
        """The link's functions."""
        return LINKS[self.link_name]

    @property
    def is_linear(self) -> bool:
        """Whether the deviance is a sum of squares of y - eta."""
        return False

    @property
    def precision(self) -> float:
        """What the deviance is multiplied by to give -2 log likelihood, where `dispersion` is a known scale."""
        return 1.0

    def allows(self, y: Array) -> Array:
        """Which responses lie in the domain."""
        return y >= 0

    def check(self, y: Array) -> None:
        """Refuse responses outside the domain."""
        if (outside := np.unique(y[~self.allows(y)])).size:
            raise ValueError(
                f"y holds {listing(outside)}, but family={self.name!r} needs {self.domain}. "
                "Correct those values or choose another family."
            )

    def mean(self, eta: Array) -> Array:
        """The expected response."""
        return self.link.mean(eta)

    def predictor(self, mu: Array) -> Array:
        """The linear predictor of a mean, which is first brought within the bounds."""
        return self.link.link(np.clip(mu, *self.bounds))

    def variance(self, mu: Array) -> Array:
        """The variance function."""
        raise NotImplementedError

    def variance_slope(self, mu: Array) -> Array:
        """Its derivative."""
        raise NotImplementedError

    def deviances(self, y: Array, eta: Array) -> Array:
        """Twice the fall in the log likelihood from a perfect fit."""
        raise NotImplementedError

    def pearson(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The Pearson residuals, and minus their derivatives by eta at a fixed variance."""
        mu = self.mean(eta)
        deviation = np.sqrt(self.variance(mu))
        return (y - mu) / deviation, self.link.slope(eta) / deviation

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The score and the observed information: minus half the deviance's slope by eta, and half its curvature."""
        mu, slope = self.mean(eta), self.link.slope(eta)
        variance = self.variance(mu)
        gain, residuals = slope / variance, y - mu
        change = self.link.bend(eta) / variance - gain**2 * self.variance_slope(mu)
        return gain * residuals, np.maximum(gain * slope - residuals * change, 0)

    def curvature_along(self, eta: Array, information: Array, change: Array) -> Array:
        """Half the deviance's curvature along a change of eta, given the `information` of `derivatives`."""
        return information * np.square(change)

    def contrasts(self, responses: int) -> Array:
        """Orthonormal rows (free, r) that span the linear predictors."""
        return np.eye(responses)

    def information(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """`derivatives` by the `contrasts` of eta (n, r), as (n, free) and (n, free, free)."""
        score, curvature = self.derivatives(y, eta)
        return score, curvature[:, :, None] * np.eye(y.shape[1])

    def estimated(self, y: Array, eta: Array, weights: Array) -> Self:
        """This family with its own parameter, if it has one, fitted to y at eta. The arrays have one shape."""
        return self


class Gaussian(Family):
    """Measurements."""

    name, domain, links, bounds = "gaussian", "numbers", ("identity", "log", "inverse"), (-np.inf, np.inf)

    @property
    def is_linear(self) -> bool:
        return self.link_name == "identity"

    def allows(self, y: Array) -> Array:
        return np.isfinite(y)

    def variance(self, mu: Array) -> Array:
        return np.ones_like(mu)

    def variance_slope(self, mu: Array) -> Array:
        return np.zeros_like(mu)

    def deviances(self, y: Array, eta: Array) -> Array:
        return np.square(y - self.mean(eta))


class Poisson(Family):
    """Counts."""

    name, domain = "poisson", "counts of 0 or more"

    def variance(self, mu: Array) -> Array:
        return mu

    def variance_slope(self, mu: Array) -> Array:
        return np.ones_like(mu)

    def deviances(self, y: Array, eta: Array) -> Array:
        return 2 * scipy.special.kl_div(y, self.mean(eta))

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The canonical link needs a third of the work."""
        return (y - (mu := self.mean(eta)), mu) if self.link is LOG else super().derivatives(y, eta)


class Gamma(Family):
    """Positive values whose spread grows in proportion to their mean."""

    name, domain = "gamma", "values above 0"

    @property
    def precision(self) -> float:
        return 1 / (self.dispersion or 1)

    def estimated(self, y: Array, eta: Array, weights: Array) -> Self:
        """The dispersion is phi, the mean square of the Pearson residuals."""
        return replace(self, dispersion=max(float(np.average(self.pearson(y, eta)[0] ** 2, weights=weights)), EDGE))

    def allows(self, y: Array) -> Array:
        return y > 0

    def variance(self, mu: Array) -> Array:
        return np.square(mu)

    def variance_slope(self, mu: Array) -> Array:
        return 2 * mu

    def deviances(self, y: Array, eta: Array) -> Array:
        ratio = y / self.mean(eta)
        return 2 * (ratio - 1 - np.log(ratio))


class NegativeBinomial(Family):
    """Counts with Var(y) = mu + dispersion mu^2. A dispersion of 0 is the Poisson's."""

    name, domain = "negative-binomial", "counts of 0 or more"

    def variance(self, mu: Array) -> Array:
        return mu + self.dispersion * np.square(mu)

    def variance_slope(self, mu: Array) -> Array:
        return 1 + 2 * self.dispersion * mu

    def deviances(self, y: Array, eta: Array) -> Array:
        mu, size = self.mean(eta), 1 / max(self.dispersion, EDGE)
        return 2 * (scipy.special.rel_entr(y, mu) - (y + size) * np.log1p((y - mu) / (mu + size)))

    def estimated(self, y: Array, eta: Array, weights: Array) -> Self:
        """By maximum likelihood, between dispersions that add next to nothing to a variance and that swamp it."""
        mu = np.maximum(self.mean(eta), EDGE)

        def score(log_size: float) -> float:
            size = np.exp(log_size)
            terms = (
                scipy.special.digamma(y + size)
                - scipy.special.digamma(size)
                - np.log1p(mu / size)
                + (mu - y) / (mu + size)
            )
            return float(np.vdot(weights, terms))

        low, high = np.log(1e-3), np.log(1e3 * max(mu.mean(), 1))
        if score(high) >= 0:
            return replace(self, dispersion=0.0)
        return replace(
            self, dispersion=float(np.exp(-(scipy.optimize.brentq(score, low, high) if score(low) > 0 else low)))
        )


class Binomial(Family):
    """Two classes, as 0 and 1."""

    name, domain, bounds, has_classes = "binomial", "0 or 1", (EDGE, 1 - EDGE), True
    links: ClassVar[tuple[str, ...]] = ("logit", "probit", "cloglog")

    def allows(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def variance(self, mu: Array) -> Array:
        return mu * (1 - mu)

    def deviances(self, y: Array, eta: Array) -> Array:
        return -2 * self.link.log_likelihood(y, eta)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        return self.link.derivatives(y, eta)


class Multinomial(Binomial):
    """K classes, as indicators (..., K), with linear predictors that sum to zero over the classes."""

    name, links = "multinomial", ("logit",)

    def mean(self, eta: Array) -> Array:
        odds = np.exp(eta - eta.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def predictor(self, mu: Array) -> Array:
        logs = np.log(np.maximum(mu, EDGE))
        return logs - logs.mean(axis=-1, keepdims=True)

    def deviances(self, y: Array, eta: Array) -> Array:
        shifted = eta - eta.max(axis=-1, keepdims=True)
        return 2 * y * (np.log(np.exp(shifted).sum(axis=-1, keepdims=True)) - shifted)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The information is the diagonal of that between the classes."""
        mu = self.mean(eta)
        return y - mu, mu * (1 - mu)

    def curvature_along(self, eta: Array, information: Array, change: Array) -> Array:
        mu = self.mean(eta)
        return mu * np.square(change - (mu * change).sum(axis=-1, keepdims=True))

    def contrasts(self, responses: int) -> Array:
        return _helmert(responses)

    def information(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mu, contrasts = self.mean(eta).T, self.contrasts(y.shape[1])
        mean, squares = contrasts @ mu, (contrasts[:, None] * contrasts) @ mu
        return (contrasts @ y.T - mean).T, (squares - mean[:, None] * mean).transpose(2, 0, 1)


@cache
def _helmert(classes: int) -> Array:
    return np.asarray(scipy.linalg.helmert(classes))


FAMILIES = {family.name: family for family in (Gaussian, Poisson, Gamma, NegativeBinomial, Binomial, Multinomial)}
REGRESSION_FAMILIES = [name for name, family in FAMILIES.items() if not family.has_classes]


def family_named(name: str, link: str | None = None, dispersion: float = 0.0) -> Family:
    """The family with a link by its name, or with its default."""
    check_choice("family", name, list(FAMILIES))
    check_choice("link", link, [None, *FAMILIES[name].links])
    return FAMILIES[name](link or FAMILIES[name].links[0], dispersion)
