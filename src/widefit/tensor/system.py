"""The estimating equations, linearised at a point."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from widefit.core.types import Array
from widefit.tensor.correlation import Independence
from widefit.tensor.cp import CP
from widefit.tensor.problem import Point, Problem

# Added to a unit diagonal, so that directions which do not change the fit get no step.
JITTER = 1e-11


@dataclass(frozen=True)
class System:
    """H = D' V^-1 D and the score D' V^-1 (y - mu), both times phi, with the Pearson residuals and design."""

    point: Point
    residuals: Array
    design: Array
    row_scores: Array
    hessian: Array
    score: Array
    ridge: float

    @classmethod
    def at(cls, problem: Problem, point: Point, correlation: Independence, ridge: float) -> "System":
        residuals, slopes = problem.pearson(point.eta)
        design = point.design if problem.is_linear else slopes[:, None] * point.design
        whitened = correlation.whiten(design)
        row_scores = slopes * correlation.solve(residuals)
        return cls(point, residuals, design, row_scores, whitened.T @ whitened, row_scores @ point.design, ridge)

    def curved(self, curvature: Array) -> "System":
        k, hessian = len(self.point.fixed), self.hessian.copy()
        hessian[k:, k:] -= curvature
        return replace(self, hessian=hessian)

    def penalty(self, cp: CP) -> float:
        return self.ridge * float(cp.weights @ cp.weights) / 2

    def step(self, damping: float = 0.0) -> tuple[Array, float]:
        k = len(self.point.fixed)
        score = self.score.copy()
        score[k:] -= self.ridge * self.point.cp.profiles / len(self.point.cp.shape)
        factor = self._factor(damping) if damping else self.factor
        step = linalg.cho_solve((factor, True), score, check_finite=False)
        return step, float(step @ score + damping * (self._sizes * step) @ step) / 2

    @cached_property
    def factor(self) -> Array:
        return self._factor(0.0)

    def spread(self, design: Array) -> Array:
        return linalg.solve_triangular(self.factor, design.T, lower=True, check_finite=False).T

    def df(self) -> float:
        return float(np.trace(linalg.cho_solve((self.factor, True), self.hessian)))

    @cached_property
    def _sizes(self) -> Array:
        diagonal = np.abs(np.diag(self.hessian))
        k, cp = len(self.point.fixed), self.point.cp
        if len(cp.shape) > 1:
            diagonal[k:] = cp.spread(np.array([mode.mean(axis=1) for mode in cp.split(diagonal[k:])]))
        return np.where(diagonal > 0, diagonal, 1)

    def _factor(self, damping: float) -> Array:
        k, cp = len(self.point.fixed), self.point.cp
        matrix = self.hessian.copy()
        diagonal = (JITTER + damping) * self._sizes
        diagonal[k:] += self.ridge
        matrix.flat[:: len(matrix) + 1] += diagonal
        gauge = (cp.radial[1:] - cp.radial[:1]).reshape(-1, len(cp.profiles)) if cp.rank else np.zeros((0, 0))
        radial = cp.radial.reshape(-1, len(cp.profiles)) if cp.rank else gauge
        matrix[k:, k:] += gauge.T @ gauge * self._sizes[k:].max(initial=0) - radial.T @ radial * (
            self.ridge * (1 - 1 / len(cp.shape))
        )
        return linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
