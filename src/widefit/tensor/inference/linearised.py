"""A fitted tensor model as a linear function of its responses, and the Wald intervals that follow."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widefit.core.types import Array
from widefit.tensor.cp import CP
from widefit.tensor.inference import sandwich

# Degrees of freedom cost a pass over the subjects each. Larger images share the harmonic mean of this many voxels'.
PROBED_VOXELS = 64


@dataclass(frozen=True)
class Linearised:
    """The coefficients are the k fixed ones, then the P profiles of `cp`. The other names are those of `sandwich`.

    `count` is the number of rows that the weights stand for.
    """

    cp: CP
    bread: sandwich.Bread
    residuals: Array
    subjects: list[Array]
    scale: float
    count: float
    method: str

    @cached_property
    def batches(self) -> list[sandwich.Leverage]:
        return [sandwich.Leverage.of(self.bread.basis, rows) for rows in self.subjects]

    @cached_property
    def root(self) -> Array:
        """(k + P, any): a root of the coefficients' covariance."""
        if self.method == "model":
            return np.sqrt(self.scale) * self.bread.root
        return sandwich.robust_root(self.bread, self.batches, self.residuals, sandwich.POWERS[self.method], self.scale)

    def contrasts(self, contrasts: Array) -> tuple[Array, Array]:
        """The standard errors and the degrees of freedom (c,) of `contrasts` (c, k + P)."""
        errors = np.linalg.norm(contrasts @ self.root, axis=1)
        return np.where(self.bread.identifies(contrasts), errors, np.inf), self._freedom(contrasts)

    def voxels(self, in_use: Array) -> tuple[Array, Array]:
        """The same for B, as images. Voxels that are not `in_use` have no error."""
        cp, fixed = self.cp, len(self.root) - len(self.cp.profiles)
        if not cp.rank:
            return np.zeros(cp.shape), np.ones(cp.shape)
        errors = np.sqrt(sandwich.voxel_variances(cp, self.root[fixed:]))
        errors = np.where(in_use, np.where(sandwich.identified_voxels(cp, self.bread), errors, np.inf), 0)
        probes, freedom = np.flatnonzero((errors > 0) & np.isfinite(errors)), np.ones(cp.shape)
        exact = len(probes) <= PROBED_VOXELS
        if not exact:
            # A regular stride could stay within one row or column.
            probes = np.random.default_rng(0).choice(probes, PROBED_VOXELS, replace=False)
        found = self._freedom(np.pad(sandwich.voxel_gradients(cp, probes), ((0, 0), (fixed, 0))))
        if not exact:
            return errors, freedom * (np.inf if np.isinf(found).all() else 1 / np.mean(1 / found))
        freedom.flat[probes] = found
        return errors, freedom

    def _freedom(self, contrasts: Array) -> Array:
        if self.method == "kauermann-carroll":
            return sandwich.satterthwaite(self.bread, self.batches, contrasts)
        rows, rank = self.count, self.bread.basis.shape[1]
        freedom = {"sandwich": np.inf, "mancl-derouen": sum(map(len, self.subjects)) - 1, "model": rows - rank}
        return np.full(len(contrasts), float(freedom[self.method]))
