"""Response families and links, as small frozen records. `eta` is the linear predictor and `mu` the mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from widefit.core.checks import check_choice, listing
from widefit.core.types import Array

# Means and slopes stay this far inside their range, so that weights and deviances stay finite.
EDGE = 1e-12
# exp(300) can be squared without overflow.
LARGEST_EXPONENT = 300.0


@dataclass(frozen=True)
class Link:
    """eta = link(mu), mu = mean(eta) and d mu / d eta = slope(eta)."""

    name: str
    link: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    slope: Callable[[Array], Array]


@dataclass(frozen=True)
class Family:
    """Var(y) = phi variance(mu), and the deviance(y, mu) of each row. The first of `links` is the default."""

    name: str
    links: tuple[str, ...]
    variance: Callable[[Array], Array]
    deviance: Callable[[Array, Array], Array]
    allows: Callable[[Array], Array]
    domain: str

    def check(self, y: Array) -> None:
        """Refuse responses outside the family's range."""
        outside = np.unique(y[~self.allows(y)])
        if outside.size:
            raise ValueError(
                f"y holds {listing(outside)}, but family={self.name!r} needs {self.domain}. "
                "Correct those values or choose another family."
            )


def _exp(eta: Array) -> Array:
    return np.exp(np.clip(eta, -LARGEST_EXPONENT, LARGEST_EXPONENT))


def _binary_link(
    name: str, link: Callable[[Array], Array], cdf: Callable[[Array], Array], density: Callable[[Array], Array]
) -> Link:
    return Link(name, link, lambda eta: np.clip(cdf(eta), EDGE, 1 - EDGE), lambda eta: np.maximum(density(eta), EDGE))


LINKS = {
    link.name: link
    for link in (
        Link("identity", lambda mu: mu, lambda eta: eta, np.ones_like),
        Link("log", np.log, _exp, _exp),
        Link("inverse", lambda mu: 1 / mu, lambda eta: 1 / eta, lambda eta: -1 / eta**2),
        _binary_link("logit", special.logit, special.expit, lambda eta: special.expit(eta) * special.expit(-eta)),
        _binary_link("probit", special.ndtri, special.ndtr, lambda eta: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)),
        _binary_link(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            lambda eta: -np.expm1(-_exp(eta)),
            lambda eta: _exp(eta - _exp(eta)),
        ),
    )
}

FAMILIES = {
    family.name: family
    for family in (
        Family(
            "gaussian",
            ("identity", "log", "inverse"),
            np.ones_like,
            lambda y, mu: (y - mu) ** 2,
            np.isfinite,
            "numbers",
        ),
        Family(
            "poisson",
            ("log", "identity", "inverse"),
            lambda mu: mu,
            lambda y, mu: 2 * special.kl_div(y, mu),
            lambda y: y >= 0,
            "counts of 0 or more",
        ),
        Family(
            "gamma",
            ("log", "identity", "inverse"),
            np.square,
            lambda y, mu: 2 * (y / mu - 1 - np.log(y / mu)),
            lambda y: y > 0,
            "values above 0",
        ),
        Family(
            "binomial",
            ("logit", "probit", "cloglog"),
            lambda mu: mu * (1 - mu),
            lambda y, mu: 2 * (special.rel_entr(y, mu) + special.rel_entr(1 - y, 1 - mu)),
            lambda y: (y == 0) | (y == 1),
            "0 or 1",
        ),
    )
}


def family_and_link(family: str, link: str | None) -> tuple[Family, Link]:
    """Look both up by name; `link=None` is the family's default."""
    check_choice("family", family, list(FAMILIES))
    chosen = FAMILIES[family]
    check_choice("link", link, [None, *chosen.links])
    return chosen, LINKS[link or chosen.links[0]]
