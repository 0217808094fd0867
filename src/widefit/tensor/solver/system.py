"""The penalised estimating equations, linearised at a point."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy import linalg

from widefit.core.types import Array
from widefit.tensor.correlation import Independence
from widefit.tensor.cp import CP
from widefit.tensor.penalties.terms import Penalty
from widefit.tensor.solver.problem import Iterate, Problem

# Added to a unit diagonal, so that directions which do not change the fit get no step.
IDLE_CURVATURE = 1e-11
# A sparse step is known well enough once a Newton round changes it by less than this share.
INNER_TOLERANCE = 0.05
# A sparse penalty gains by mixing a matrix's components, which this share of the usual curvature only slows.
MIXING_CURVATURE = 0.05


class NewtonStep(NamedTuple):
    """A change of all coefficients, the `fall` that it promises, its squared length, and the factor that gave it."""

    change: Array
    fall: float
    squared: float
    factor: Array


@dataclass(frozen=True)
class System:
    """H = D' V^-1 D and the score D' V^-1 (y - mu), both times phi, with the Pearson residuals and design.

    `row_scores` (rows,) are the score's weights on the rows of the design. `curvature` is taken from the profiles' H.
    """

    point: Iterate
    residuals: Array
    design: Array
    row_scores: Array
    hessian: Array
    score: Array
    penalty: Penalty
    curvature: Array | None = None

    @classmethod
    def at(cls, problem: Problem, point: Iterate, correlation: Independence, penalty: Penalty) -> "System":
        """A point of rank 0 has nothing to penalise."""
        residuals, slopes = problem.pearson(point.eta)
        design = point.design if problem.family.is_linear else slopes[:, None] * point.design
        row_scores = slopes * correlation.solve(residuals)
        sums = correlation.information(design), row_scores @ point.design
        return cls(point, residuals, design, row_scores, *sums, penalty if point.cp.rank else Penalty())

    def step(self, damping: float = 0.0) -> NewtonStep:
        """The minimum of the quadratic model, with `damping` times its diagonal added. Raises LinAlgError if none."""
        k, cp, sparsity = len(self.point.fixed), self.point.cp, self.penalty.sparsity
        descent, matrix = self._model
        extra = (IDLE_CURVATURE + damping) * self._sizes
        factors: list[Array] = []

        def solve(right: Array, diagonal: Array | float = 0.0, above: Array | None = None) -> Array:
            full = matrix.copy()
            entries = full.ravel()[:: len(full) + 1]
            entries += extra
            entries[k:] += diagonal
            if above is not None:
                full.ravel()[1 :: len(full) + 1][k:] += above
            # LAPACK is called directly, since SciPy's checks take longer than a small factorisation.
            factor, failure = linalg.lapack.dpotrf(full.T, lower=True, overwrite_a=True)
            if failure:
                raise linalg.LinAlgError("The penalised information is not positive definite.")
            factors[:] = [factor]
            if sparsity is None or len(cp.shape) == 1:
                return np.asarray(linalg.lapack.dpotrs(factor, right, lower=True)[0])
            # A sparse penalty would gain by making a component's profiles unequal, so that is ruled out exactly.
            solved = linalg.lapack.dpotrs(factor, np.vstack([right, self._unequal]).T, lower=True)[0]
            gaps = self._unequal @ solved
            return np.asarray(solved[:, 0] - solved[:, 1:] @ np.linalg.solve(gaps[:, 1:], gaps[:, 0]))

        if sparsity is None:
            change = solve(descent)
            gain = 0.0
        else:
            steps = [np.zeros(len(descent))]

            def on_profiles(right: Array, diagonal: Array, above: Array) -> Array:
                steps[0] = solve(np.concatenate([descent[:k], right]), diagonal, above)
                return steps[0][k:]

            def enough(step: Array, change: Array) -> bool:
                return self._sizes[k:] @ change**2 <= INNER_TOLERANCE**2 * self._sizes[k:] @ step**2

            sparsity.minimize(cp, descent[k:], on_profiles, enough)
            change = steps[0]
            gain = sparsity.value(cp) - sparsity.value(cp, change[k:])
        squared = float(change @ matrix @ change)
        return NewtonStep(change, float(change @ descent) - squared / 2 + gain, squared, factors[0])

    def retuned(self, step: NewtonStep, inverse: Array, scale: float) -> Penalty:
        """The penalty with its nuisances renewed: a sparse one's standard errors, or else the quadratic's weights."""
        k, cp, penalty = len(self.point.fixed), self.point.cp, self.penalty
        if penalty.sparsity:
            return replace(penalty, sparsity=replace(penalty.sparsity, errors=self.errors(scale), scale=scale))
        posterior = cp.profiles + step.change[k:], inverse[k:, k:], self._quadratic[1]
        return Penalty(penalty.quadratic.learnt(cp, *posterior, float(self._sizes[k:].mean()), scale))

    def errors(self, scale: float) -> Array:
        """(D,): the standard error of a typical entry of each mode's profiles, were all else known."""
        return np.sqrt([scale / mode.mean() for mode in self.point.cp.split(self._sizes[len(self.point.fixed) :])])

    @cached_property
    def _quadratic(self) -> tuple[Array, Array]:
        return self.penalty.quadratic.expansion(self.point.cp)

    @cached_property
    def _model(self) -> tuple[Array, Array]:
        """Minus the gradient, and the Hessian, of all but the sparse penalty's own terms."""
        k, cp, sparsity = len(self.point.fixed), self.point.cp, self.penalty.sparsity
        descent, matrix = self.score.copy(), self.hessian.copy()
        if self.penalty.quadratic:
            descent[k:] -= self._quadratic[0]
            matrix[k:, k:] += self._quadratic[1]
        if self.curvature is not None:
            matrix[k:, k:] -= self.curvature
        if not cp.rank or len(cp.shape) == 1:
            return descent, matrix
        # These directions leave B unchanged. Curvature along them changes no solution.
        size = self._sizes[k:].mean() + self.penalty.quadratic.ridge
        idle = np.vstack([self._unequal[:, k:], np.sqrt(MIXING_CURVATURE if sparsity else 1) * _mixtures(cp)])
        matrix[k:, k:] += size * idle.T @ idle
        if sparsity:
            stiffness, radial = sparsity.stiffness(cp), cp.radial.reshape(-1, len(cp.profiles))
            matrix[k:, k:] += np.diag(cp.spread(stiffness)) - radial.T * stiffness.ravel() @ radial
        return descent, matrix

    @cached_property
    def _unequal(self) -> Array:
        """Rows along which a component's profiles would get different lengths."""
        radial = self.point.cp.radial
        rows = (radial[1:] - radial[:1]).reshape(-1, radial.shape[2])
        return np.hstack([np.zeros((len(rows), len(self.point.fixed))), rows])

    @cached_property
    def _sizes(self) -> Array:
        """The diagonal of H, averaged within each profile."""
        diagonal = np.abs(np.diag(self.hessian))
        k, cp = len(self.point.fixed), self.point.cp
        if len(cp.shape) > 1 and cp.rank:
            diagonal[k:] = cp.spread(np.array([mode.mean(axis=1) for mode in cp.split(diagonal[k:])]))
        return np.where(diagonal > 0, diagonal, diagonal[k:].max(initial=0) or 1)


def inverse_of(factor: Array) -> Array:
    """The inverse of the penalised H, from a step's Cholesky factor."""
    lower = linalg.lapack.dpotri(factor, lower=True)[0]
    return lower + np.tril(lower, -1).T


def _mixtures(cp: CP) -> Array:
    """Rows (R (R - 1), P) along which a matrix's components mix and its product does not change."""
    pairs = list(permutations(range(cp.rank), 2)) if len(cp.shape) == 2 else []
    rows = np.zeros((len(pairs), len(cp.profiles)))
    for row, (r, s) in zip(rows, pairs, strict=True):
        left, right = cp.split(row)
        left[r], right[s] = cp.directions[0][s], -cp.directions[1][r]
        # In these coordinates a step along one profile of two counts half, so it is made along both.
        row += (cp.radial @ row)[::-1].ravel() @ cp.radial.reshape(-1, len(row))
    return rows
