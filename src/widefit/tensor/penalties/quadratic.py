"""Ridge and roughness penalties on the coefficient image itself, so that no choice of factors can change them."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np
from scipy import fft

from widefit.core.types import Array
from widefit.tensor.cp import CP

# The precisions that the marginal likelihood chooses among, as shares of the data's mean precision for an entry.
RIDGES = np.logspace(-7, 1.5, 18)
ROUGHNESSES = np.logspace(-6, 3, 19)
# An axis is smoothed only if that lowers -2 log likelihood by this much. One without order then nearly never is.
EVIDENCE = 6.0
# A shorter axis more likely lists channels than places.
SHORTEST_SMOOTH_AXIS = 5
# A frequency on which the data say less than this share of what the prior does reflects the prior alone.
INFORMATIVE = 0.1
# One update changes a weight by at most this factor, since it rests on the fit under the old weight.
LARGEST_CHANGE = 10.0
# Components of three or more axes can grow without bound while they cancel. This share of the ridge stops that.
ON_WEIGHTS = 0.1


@dataclass(frozen=True)
class Quadratic:
    """Half of: `ridge` |B|^2, plus for each axis `roughness` (D,) times the squared differences of B along it."""

    ridge: float = 0.0
    roughness: Array | None = None

    def __bool__(self) -> bool:
        return bool(self.ridge > 0)

    def value(self, cp: CP) -> float:
        """In the units of half a weighted sum of squares."""
        if not (self and cp.rank):
            return 0.0
        products = self._forms(self._grams(cp), ())[1] + self._on_weights(cp) * np.eye(cp.rank)
        return float(cp.weights @ products @ cp.weights) / 2

    def pull(self, cp: CP) -> Array:
        """The gradient by B, as an image."""
        image = cp.image()
        bends = (weight * _bend(image, axis) for axis, weight in enumerate(self._roughness(cp)) if weight)
        return sum(bends, self.ridge * image)

    def expansion(self, cp: CP) -> tuple[Array, Array]:
        """The gradient (P,) by the profiles, and the Gauss-Newton Hessian (P, P)."""
        sizes, units, modes, spans = cp.shape, cp.directions, range(len(cp.shape)), cp.spans
        roughness, grams = self._roughness(cp), self._grams(cp)
        bent = [weight * mode @ _bending(size) for weight, mode, size in zip(roughness, units, sizes, strict=True)]
        matrix = np.zeros((len(cp.profiles),) * 2)
        for d in modes:
            plain, weighted = (form[:, None, :, None] for form in self._forms(grams, (d,)))
            block = weighted * np.eye(sizes[d])[:, None] + roughness[d] * plain * _bending(sizes[d])[:, None]
            matrix[spans[d], spans[d]] = block.reshape(cp.rank * sizes[d], -1)
        for d, e in combinations(modes, 2):
            plain, weighted = (form[:, None] for form in self._forms(grams, (d, e)))
            block = (weighted * units[d].T + plain * bent[d].T)[..., None] * units[e][:, None, None]
            block += (plain * units[d].T)[..., None] * bent[e][:, None, None]
            matrix[spans[d], spans[e]] = block = block.reshape(cp.rank * sizes[d], -1)
            matrix[spans[e], spans[d]] = block.T
        # As in the design, a step along a profile lengthens the component once, not once for each mode.
        first, shared = cp.radial[0], cp.radial.sum(axis=0) * (1 - 1 / len(sizes))
        along = first @ matrix
        cross = along - (along @ first.T) @ shared / 2
        matrix -= np.vstack([shared, cross]).T @ np.vstack([cross, shared])
        gradient, own = matrix @ cp.profiles, self._on_weights(cp)
        if own:
            matrix += own * cp.weights_hessian()
        return gradient + own / len(sizes) * cp.profiles, matrix

    def learnt(self, cp: CP, mean: Array, covariance: Array, prior: Array, precision: float, scale: float) -> Quadratic:
        """The weights of highest marginal likelihood, given the profiles' posterior under this penalty.

        The posterior has `mean` (P,) and `scale` times `covariance`; `prior` (P, P) is the penalty's Hessian, and
        `precision` the data's for a typical entry. Cosines make the penalty diagonal, so each frequency, once its own
        prior is divided out, is taken as one noisy observation.
        """
        losses, ridges = [], precision * RIDGES[:, None, None]
        roughnesses = precision * np.concatenate([[0], ROUGHNESSES])
        for places, size in zip(cp.split(np.arange(len(mean))), cp.shape, strict=True):
            cosines = _cosines(size)
            variances, priors = (
                ((cosines @ matrix[places[:, :, None], places[:, None]]) * cosines).sum(axis=2).ravel()
                for matrix in (covariance, prior)
            )
            data = np.maximum(1 / variances - priors, 0)
            squares = np.square((mean[places] @ cosines.T).ravel() / variances) / scale
            bends = np.tile(2 - 2 * np.cos(np.pi * np.arange(size) / size), cp.rank)
            seen = data > INFORMATIVE * priors
            tried = ridges + roughnesses[: None if size >= SHORTEST_SMOOTH_AXIS else 1, None] * bends[seen]
            total = tried + data[seen]
            loss = (np.log(total / tried) - squares[seen] / total).sum(axis=2)
            loss[:, 1:] += EVIDENCE
            losses.append(loss)
        best = int(np.argmin(sum(loss.min(axis=1) for loss in losses) - 1e-6 * np.arange(len(RIDGES))))
        roughness = roughnesses[[loss[best].argmin() for loss in losses]]
        # One axis's roughness already shrinks the other axes' profiles as a ridge would.
        others = sum(
            weight * np.square(np.diff(mode)).sum() for weight, mode in zip(roughness, cp.directions, strict=True)
        )
        ridge = ridges[best].item()
        ridge = max(ridge - others / cp.rank * (1 - 1 / len(cp.shape)), ridge / 10)
        # Where rows are few, full updates swing between too little and too much. So go half way, in logarithms.
        earlier = np.where(self._roughness(cp) > 0, self._roughness(cp), roughness)
        ridge = np.clip(np.sqrt(ridge * self.ridge), self.ridge / LARGEST_CHANGE, self.ridge * LARGEST_CHANGE)
        return Quadratic(float(ridge), np.clip(np.sqrt(roughness * earlier), 0, earlier * LARGEST_CHANGE))

    def _roughness(self, cp: CP) -> Array:
        return np.zeros(len(cp.shape)) if self.roughness is None else self.roughness

    def _on_weights(self, cp: CP) -> float:
        return ON_WEIGHTS * self.ridge if len(cp.shape) > 2 else 0.0

    def _grams(self, cp: CP) -> list[tuple[Array, Array]]:
        """For each mode, the components' inner products (R, R): plain, and those of their weighted differences."""
        pairs = zip(cp.directions, self._roughness(cp), strict=True)
        return [(mode @ mode.T, weight * mode @ _bending(mode.shape[1]) @ mode.T) for mode, weight in pairs]

    def _forms(self, grams: list[tuple[Array, Array]], without: tuple[int, ...]) -> tuple[Array, Array]:
        """The components' inner products (R, R) over the modes not in `without`: plain, and under the penalty."""
        plain = np.ones(grams[0][0].shape)
        weighted = self.ridge * plain
        for d, (gram, rough) in enumerate(grams):
            if d not in without:
                plain, weighted = plain * gram, weighted * gram + plain * rough
        return plain, weighted


@lru_cache(maxsize=16)
def _bending(size: int) -> Array:
    """D'D (size, size)."""
    return _bend(np.eye(size), 0)


@lru_cache(maxsize=16)
def _cosines(size: int) -> Array:
    """The eigenvectors of D'D, as rows."""
    return np.asarray(fft.dct(np.eye(size), axis=0, norm="ortho"))


def _bend(array: Array, axis: int) -> Array:
    """D'D times the array along one axis, where D takes first differences."""
    return -np.diff(np.diff(array, axis=axis), axis=axis, prepend=0, append=0)
