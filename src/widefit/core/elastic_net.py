"""The elastic net for any family, with the intercept and the covariates unpenalised."""

import numpy as np

from widefit.core.algebra import dot
from widefit.core.compiled import kernel
from widefit.core.data import Data, Equation
from widefit.core.ridge_paths import LeastSquares
from widefit.core.types import Array

# A step that lowers the objective by less than this share of the null deviance is the last.
NET_TOLERANCE = 1e-5
# These bound the work where classes are separated or columns are collinear.
NET_STEPS, NET_SWEEPS, NET_HALVINGS = 50, 200, 20


class ElasticNet:
    """Minimises deviance / 2 + l1 |b| + l2 |b|^2 / 2, by Newton steps and coordinate descent (Friedman et al., 2010).

    It starts at the fit of the covariates alone, and each `solve` goes on from the last. scikit-learn has this path
    only for squared errors, and cannot leave columns unpenalised.
    """

    def __init__(self, data: Data) -> None:
        self.problem, basis = LeastSquares(data), data.fixed[0]
        null, self.units, self.m = self.problem.likelihood.null, self.problem.units, basis.shape[1]
        if data.family.is_linear:
            # Fewer rows with the same cross-products serve as well. They have lost the covariates already.
            size = np.sqrt(len(self.problem.X))
            self.rows = Data.of(None, size * self.problem.Y, data.family)
            self.columns = np.vstack([np.zeros((self.m, len(self.rows))), size * self.problem.columns])
            self.eta = np.zeros(self.rows.Y.shape)
        else:
            self.rows, self.eta = data, null.eta
            left = data.adjusted[0] * self.units / np.sqrt(data.shares)[:, None]
            self.columns = np.ascontiguousarray(np.hstack([basis, left]).T)
        self.coef = np.hstack([null.fixed, np.zeros((len(null.fixed), len(self.units)))])
        self.tolerance = NET_TOLERANCE * self._loss(self.eta)

    def slopes(self) -> tuple[Array, Array]:
        """Each row's weighted score and curvature (r, n)."""
        score, curvature = self.rows.family.derivatives(self.rows.Y, self.eta)
        return score.T * self.rows.shares, curvature.T * self.rows.shares

    def solve(self, l1: float, l2: float) -> None:
        """Move to the minimum at these penalties."""
        lasso, ridge = np.outer([l1, l2], np.arange(len(self.columns)) >= self.m)
        least = self._loss(self.eta) + _penalty(self.coef, lasso, ridge)
        for _ in range(NET_STEPS):
            scores, curvatures = self.slopes()
            working = (self.coef != 0) | (np.abs(scores @ self.columns.T) > lasso)
            target, move = self.coef.copy(), np.zeros(scores.shape)
            for k, own in enumerate(working):
                parts = self.columns, np.flatnonzero(own), curvatures[k].copy(), scores[k].copy()
                _descend(*parts, lasso, ridge, self.tolerance, target[k], move[k])
            for length in 0.5 ** np.arange(NET_HALVINGS):
                coef, eta = self.coef + length * (target - self.coef), self.eta + length * move.T
                if (found := self._loss(eta) + _penalty(coef, lasso, ridge)) <= least:
                    break
            else:
                return
            self.coef, self.eta, fall, least = coef, eta, least - found, found
            if fall <= self.tolerance:
                return

    def equation(self) -> Equation:
        """The present fit, on the raw columns."""
        return self.problem.data.equation(self.coef[:, self.m :] * self.units, self.coef[:, : self.m])

    def _loss(self, eta: Array) -> float:
        with np.errstate(all="ignore"):
            return float(self.rows.deviance(eta) @ self.rows.shares) / 2


def _penalty(coef: Array, lasso: Array, ridge: Array) -> float:
    return float((np.abs(coef) @ lasso + np.square(coef) @ ridge / 2).sum())


@kernel
def _descend(
    columns: Array,
    working: Array,
    curvature: Array,
    score: Array,
    lasso: Array,
    ridge: Array,
    tolerance: float,
    coef: Array,
    move: Array,
) -> None:
    """Minimise one response's quadratic over the `working` columns. Updates `coef`, and the predictor's `move` (n,)."""
    sizes = np.zeros(len(working))
    for at, j in enumerate(working):
        for i in range(len(score)):
            sizes[at] += curvature[i] * columns[j, i] ** 2
    for _ in range(NET_SWEEPS):
        fall = 0.0
        for at, j in enumerate(working):
            if sizes[at] > 0:
                pull = dot(columns[j], score) + sizes[at] * coef[j]
                step = np.sign(pull) * max(abs(pull) - lasso[j], 0.0) / (sizes[at] + ridge[j]) - coef[j]
                if step != 0:
                    coef[j] += step
                    fall += (sizes[at] + ridge[j]) * step**2 / 2
                    for i in range(len(score)):
                        score[i] -= step * curvature[i] * columns[j, i]
                        move[i] += step * columns[j, i]
        if fall <= tolerance:
            return
