"""Prediction intervals from held-out residuals, in the manner of cross-conformal ones (Barber et al., 2021)."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import scipy

from widefit.core.checks import check_level
from widefit.core.data import Data
from widefit.core.families import Family
from widefit.core.links import EDGE
from widefit.core.saving import saveable
from widefit.core.types import Array

# A model keeps this many quantiles of its residuals, and not the residuals themselves.
QUANTILES = 400


@saveable
@dataclass(frozen=True, eq=False)
class ResidualSizes:
    """Evenly spaced `quantiles` (QUANTILES + 1, r) of the absolute Pearson residuals of `count` independent groups."""

    quantiles: Array
    count: int

    @classmethod
    def of(cls, data: Data, rows: Array, eta: Array, inflation: float = 1.0) -> ResidualSizes:
        """From the linear predictors (rows, r) of `rows` that the fit had not seen. Each group counts alike."""
        members = np.bincount(groups := data.groups[rows])
        shares, count = 1 / members[groups], int(np.count_nonzero(members))
        levels, quantiles = np.arange(QUANTILES + 1) * (count / QUANTILES * (1 - 1e-12)), []
        for sizes in np.abs(data.family.pearson(data.Y[rows], eta)[0].T, order="C"):
            # As numpy's weighted "inverted_cdf" quantiles, at a fifth of the cost.
            order = sizes.argsort()
            quantiles.append(sizes[order[shares[order[:-1]].cumsum().searchsorted(levels)]])
        return cls(inflation * np.array(quantiles).T, count)

    def interval(self, family: Family, mu: Array, level: float, scatter: Array | float = 0) -> tuple[Array, Array]:
        """The limits round the means `mu`, (n,) or (n, r), within the family's range.

        `scatter` is the standard deviation of any further error in each Pearson residual.
        """
        check_level(level)
        rank = level * (1 + 1 / self.count)
        size = self.quantiles[min(int(np.ceil(rank * QUANTILES)), QUANTILES)]
        if rank > 1:
            # Too few residuals show so far a tail, for which Student's distribution stands in.
            spread = np.sqrt(np.square(self.quantiles).mean(axis=0))
            size = np.maximum(size, scipy.special.stdtrit(self.count, (1 + level) / 2) * spread)
        low, high = family.bounds
        size = np.hypot(size, NormalDist().inv_cdf((1 + level) / 2) * scatter)
        half = size * np.sqrt(family.variance(np.clip(mu, low, high)))
        return np.maximum(mu - half, low - EDGE), np.minimum(mu + half, high + EDGE)


def prediction_interval(
    sizes: ResidualSizes | None, family: Family, mu: Array, level: float, scatter: Array | float = 0
) -> tuple[Array, Array]:
    """`ResidualSizes.interval`, or an error for a model that has none."""
    if sizes is None:
        raise ValueError(
            "This model holds no held-out residuals, so it can give no valid prediction interval. They come from a fit "
            "that tunes itself in folds, or from `widefit fit` with its validation. Fit it again in one of those ways."
        )
    return sizes.interval(family, mu, level, scatter)
