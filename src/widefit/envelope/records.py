"""A fitted envelope, and what was tried on the way. Bases cover the q columns that vary, and a `Fit` all p."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widefit.core.data import Data, Equation
from widefit.core.types import Array
from widefit.envelope.solvers.multistart import Envelope
from widefit.envelope.solvers.search import Model

# The adaptive weights are the lengths of the dense fit's columns to minus this power.
EXPONENT = 2.0


class Trial(NamedTuple):
    """A fit that was tried. Scores compare only within a stage, "dense", "oracle" or "path", and one path."""

    stage: str
    n_components: int
    alpha: float
    n_kept: int
    objective: float
    score: float
    exponent: float = 0.0


@dataclass(frozen=True)
class Fit:
    """The `equation`, orthonormal `components` (d, p), and f there, without the penalty.

    Predictor i is penalised by `alpha * weights[i]`. Weights are 0 at the pivots and in an unpenalised fit, and
    infinite for the constant columns of a penalised one. `separated` says that the likelihood has no maximum, so that
    the coefficients were shrunk to keep them finite.
    """

    equation: Equation
    components: Array
    objective: float
    alpha: float
    weights: Array
    n_iter: int
    converged: bool
    trials: tuple[Trial, ...] = ()
    exponent: float = EXPONENT
    separated: bool = False

    @property
    def n_kept(self) -> int:
        """The number of predictors in the model."""
        return int(np.count_nonzero(self.components.any(axis=0)))

    def on(self, data: Data) -> Array:
        """The linear predictors (n, r)."""
        return self.equation.on(data)


def path_trial(alpha: float, exponent: float, fit: Envelope, score: float) -> Trial:
    """The record of a fit on a path."""
    return Trial("path", len(fit.basis), alpha, int(fit.basis.any(axis=0).sum()), fit.value, score, exponent)


def finish(model: Model, found: Envelope, tried: list[Trial]) -> Fit:
    """The regression on a basis, as an unpenalised fit."""
    moments = model.moments
    components = np.zeros((len(found.basis), len(moments.varying)))
    components[:, moments.varying] = basis = moments.components(found.basis)
    equation = model.equation(basis)
    fit = Fit(equation, components, found.value, 0.0, np.zeros(components.shape[1]), found.n_iter, found.converged)
    return replace(fit, trials=(*tried,), separated=model.separated)


def widened(fit: Fit, kept: Array, p: int) -> Fit:
    """A fit on the `kept` columns as one on all p. The others are as if infinitely penalised."""

    def spread(values: Array, elsewhere: float) -> Array:
        wide = np.full((*values.shape[:-1], p), elsewhere)
        wide[..., kept] = values
        return wide

    equation = replace(fit.equation, coef=spread(fit.equation.coef, 0.0))
    weights = spread(fit.weights, np.inf if fit.alpha else 0.0)
    return replace(fit, equation=equation, components=spread(fit.components, 0.0), weights=weights)
