"""The penalised estimating equations, (S7) of the supplement, linearised at a point."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from widefit.core.blocks import cross_products
from widefit.core.types import Array
from widefit.tensor.correlation import Independence
from widefit.tensor.cp import CP
from widefit.tensor.penalties.terms import Penalty
from widefit.tensor.solver.problem import Iterate, Problem

# Added to a unit diagonal, so that directions which do not change the fit get no step.
IDLE_CURVATURE = 1e-11
# A sparse step is known well enough once a Newton round changes it by less than this share.
INNER_TOLERANCE = 0.05
# A sparse penalty gains by mixing a matrix's components, which this share of the usual curvature keeps finite.
# A larger share would make that slide take hundreds of steps.
MIXING_CURVATURE = 0.0005


class Information(NamedTuple):
    """The penalised H of the `free` coefficients, by its lower Cholesky factor."""

    factor: Array
    free: Array | slice

    def spread(self, design: Array) -> Array:
        """(rows, free): its rows' inner products are design H^-1 design'."""
        return np.asarray(linalg.lapack.dtrtrs(self.factor, design[:, self.free].T, lower=True)[0]).T

    def inverse(self) -> Array:
        """H^-1 (free, free)."""
        lower = linalg.lapack.dpotri(self.factor, lower=True)[0]
        inverse = lower + lower.T
        np.fill_diagonal(inverse, lower.diagonal())
        return np.asarray(inverse)


class NewtonStep(NamedTuple):
    """A change of all coefficients, the `fall` that it promises, its squared length, and the H that gave it."""

    change: Array
    fall: float
    squared: float
    information: Information


@dataclass(frozen=True)
class System:
    """H = D' V^-1 D and minus the gradient of all smooth terms, both times phi, with the Pearson residuals and design.

    H is the supplement's D_n1, which by (S1) stands for the score's whole derivative. `hessian` covers only the `free`
    coefficients, and leaves out the zeros that a sparse penalty holds in place. `diagonal` covers all.
    `design` is the point's times `slopes` (rows,), and `row_scores` (rows,) are the score's weights on the point's.
    `bending` is the quadratic penalty's Hessian by the profiles, and `curvature` is taken from it.
    """

    point: Iterate
    residuals: Array
    slopes: Array
    design: Array
    row_scores: Array
    penalty: Penalty
    descent: Array
    bending: Array | None
    free: Array | slice
    hessian: Array
    diagonal: Array
    curvature: Array | None = None

    @classmethod
    def at(cls, problem: Problem, point: Iterate, correlation: Independence, penalty: Penalty) -> System:
        """A point of rank 0 has nothing to penalise."""
        k, penalty, bending = len(point.fixed), penalty if point.cp.rank else Penalty(), None
        residuals, slopes = problem.pearson(point.eta)
        design = point.design if problem.family.is_linear else slopes[:, None] * point.design
        row_scores = slopes * correlation.solve(residuals)
        descent = row_scores @ point.design
        if penalty.quadratic:
            pull, bending = penalty.quadratic.expansion(point.cp)
            descent[k:] -= pull
        parts = point, residuals, slopes, design, row_scores, penalty, descent, bending
        if penalty.sparsity is None:
            hessian = correlation.information(design)
            return cls(*parts, slice(None), hessian, hessian.diagonal())
        free = np.append(np.arange(k), k + np.flatnonzero(~penalty.sparsity.held(point.cp, descent[k:])))
        whitened = correlation.whiten(design)
        return cls(*parts, free, cross_products(whitened.take(free, axis=1)), np.einsum("ij,ij->j", whitened, whitened))

    def step(self, damping: float = 0.0) -> NewtonStep:
        """The minimum of the quadratic model, with `damping` times its diagonal added. Raises LinAlgError if none."""
        k, cp, sparsity, free = len(self.point.fixed), self.point.cp, self.penalty.sparsity, self.free
        extra, change = (IDLE_CURVATURE + damping) * self._sizes[free], np.zeros(len(self.descent))
        if sparsity is None:
            factor = cholesky(self._matrix, extra)
            change, gain = linalg.lapack.dpotrs(factor, self.descent, lower=True)[0], 0.0
        else:
            places, unequal = np.arange(len(change))[free][k:] - k, self._unequal[:, free]
            factor, are_neighbours = np.zeros(0), places[1:] == places[:-1] + 1
            sides = np.concatenate([self.descent[None, free], unequal])

            def solve(right: Array, diagonal: Array, above: Array) -> Array:
                nonlocal factor
                added = np.concatenate([extra[:k], extra[k:] + diagonal[places]])
                factor = cholesky(self._matrix, added, above[places[:-1]] * are_neighbours)
                sides[0, k:] = right[places]
                solved = linalg.lapack.dpotrs(factor, sides.T, lower=True)[0]
                # The penalty would gain by making a component's profiles unequal, so that is ruled out exactly.
                gaps = unequal @ solved
                change[free] = solved[:, 0] - solved[:, 1:] @ np.linalg.solve(gaps[:, 1:], gaps[:, 0])
                return change[k:].copy()

            def enough(step: Array, moved: Array) -> bool:
                return self._sizes[k:] @ moved**2 <= INNER_TOLERANCE**2 * self._sizes[k:] @ step**2

            sparsity.minimize(cp, self.descent[k:], solve, enough)
            gain = sparsity.value(cp) - sparsity.value(cp, change[k:])
        squared = float(change[free] @ self._matrix @ change[free])
        fall = float(change @ self.descent) - squared / 2 + gain
        # A sparse penalty can go on mixing the components long after B has settled, so only B's change counts.
        squared = float(change[free] @ self.hessian @ change[free]) if sparsity else squared
        return NewtonStep(change, fall, squared, Information(factor, free))

    def retuned(self, step: NewtonStep, inverse: Array, scale: float) -> Penalty:
        """The penalty with its nuisances renewed: a sparse one's standard errors, or else the quadratic's weights."""
        k, cp, penalty = len(self.point.fixed), self.point.cp, self.penalty
        if penalty.sparsity:
            return replace(penalty, sparsity=replace(penalty.sparsity, errors=self.errors(scale), scale=scale))
        assert self.bending is not None
        posterior = cp.profiles + step.change[k:], inverse[k:, k:], self.bending
        return Penalty(penalty.quadratic.learnt(cp, *posterior, float(self._sizes[k:].mean()), scale))

    def errors(self, scale: float) -> Array:
        """(D,): the standard error of a typical entry of each mode's profiles, were all else known."""
        sizes = self._sizes[len(self.point.fixed) :]
        return np.sqrt([scale * (own.stop - own.start) / sizes[own].sum() for own in self.point.cp.spans])

    @cached_property
    def _matrix(self) -> Array:
        """The Hessian of all but the sparse penalty's own terms, by the free coefficients."""
        k, cp, sparsity = len(self.point.fixed), self.point.cp, self.penalty.sparsity
        matrix, places = self.hessian.copy(), self.free if isinstance(self.free, slice) else self.free[k:] - k
        if self.bending is not None:
            matrix[k:, k:] += self.bending[places][:, places]
        if self.curvature is not None:
            matrix[k:, k:] -= self.curvature[places][:, places]
        if not cp.rank or len(cp.shape) == 1:
            return matrix
        # These directions leave B unchanged. Curvature along them changes no solution.
        size = self._sizes[k:].mean() + self.penalty.quadratic.ridge
        idle = np.vstack([self._unequal[:, k:], np.sqrt(MIXING_CURVATURE if sparsity else 1) * _mixtures(cp)])[
            :, places
        ]
        matrix[k:, k:] += size * idle.T @ idle
        if sparsity:
            stiffness, radial = sparsity.stiffness(cp), cp.radial.reshape(-1, len(cp.profiles))[:, places]
            matrix[k:, k:] -= radial.T * stiffness.ravel() @ radial
            matrix.ravel()[:: len(matrix) + 1][k:] += cp.spread(stiffness)[places]
        return matrix

    @cached_property
    def _unequal(self) -> Array:
        """Rows along which a component's profiles would get different lengths."""
        radial = self.point.cp.radial
        rows = (radial[1:] - radial[:1]).reshape(-1, radial.shape[2])
        return np.hstack([np.zeros((len(rows), len(self.point.fixed))), rows])

    @cached_property
    def _sizes(self) -> Array:
        """The diagonal of H, averaged within each profile."""
        diagonal, k, cp = np.abs(self.diagonal), len(self.point.fixed), self.point.cp
        if len(cp.shape) > 1 and cp.rank:
            diagonal[k:] = cp.spread(np.array([mode.sum(axis=1) / mode.shape[1] for mode in cp.split(diagonal[k:])]))
        return np.where(diagonal > 0, diagonal, diagonal[k:].max(initial=0) or 1)


def cholesky(matrix: Array, diagonal: Array, above: Array | None = None) -> Array:
    """The lower factor, after adding `diagonal`, and `above` to the end of the diagonal next to it."""
    full = matrix.copy()
    full.ravel()[:: len(full) + 1] += diagonal
    if above is not None:
        full.ravel()[1 :: len(full) + 1][len(full) - 1 - len(above) :] += above
    # LAPACK is called directly, since SciPy's checks take longer than a small factorisation.
    factor, failure = linalg.lapack.dpotrf(full.T, lower=True, overwrite_a=True)
    if failure:
        raise linalg.LinAlgError("The penalised information is not positive definite.")
    return np.asarray(factor)


def _mixtures(cp: CP) -> Array:
    """Rows (R (R - 1), P) along which a matrix's components mix and its product does not change."""
    if len(cp.shape) != 2 or cp.rank < 2:
        return np.zeros((0, len(cp.profiles)))
    r, s = np.nonzero(~np.eye(cp.rank, dtype=bool))
    rows, radial = np.zeros((len(r), len(cp.profiles))), cp.radial
    (left, right), each = cp.split(rows), np.arange(len(r))
    left[each, r], right[each, s] = cp.directions[0][s], -cp.directions[1][r]
    # In these coordinates a step along one profile of two counts half, so it is made along both.
    return rows + rows @ radial[::-1].reshape(-1, rows.shape[1]).T @ radial.reshape(-1, rows.shape[1])
