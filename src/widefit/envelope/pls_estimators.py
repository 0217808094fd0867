"""The scikit-learn faces of SIMPLS and sparse PLS, each tuned by cross-validation."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from widefit.core.checks import check_number, is_auto
from widefit.core.data import Data, Equation
from widefit.core.preprocessing import Preprocessor
from widefit.core.ridge_paths import LeastSquares
from widefit.core.selection import Candidate, Selection, Settings, first_best
from widefit.core.types import Array
from widefit.envelope.base import ComponentRegressor, Solution
from widefit.envelope.components import orthonormal
from widefit.envelope.solvers import pls

# Cross-validation tries this many components, and twice as many for as long as the best is in the last quarter.
FIRST_COMPONENTS = 20
# The thresholds that cross-validation tries, as in the manual of R's spls. The sparsest wins a tie.
ETAS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
# Errors within this share of the responses' variance are tied, so that rounding error does not add components.
TIED_ERRORS = 1e-14

# The fits of 0 to d components, from centred X, centred Y and d; and the settings that they stand for.
type Variant = tuple[Callable[[Array, Array, int], Iterator[pls.Factors]], Settings]


@dataclass(frozen=True)
class PLSFit:
    """The `factors` of some `data`."""

    data: Data
    factors: pls.Factors

    @property
    def equation(self) -> Equation:
        """Their coefficients, with the intercept and the covariates'."""
        return self.data.equation(self.factors.coef, self.data.adjusted_responses[1].T)

    def on(self, data: Data) -> Array:
        """The predictions (n, r)."""
        return self.equation.on(data)


def _fits(variants: list[Variant], sizes: range, scale: bool, data: Data) -> Iterator[tuple[Settings, PLSFit]]:
    """Each variant's fit at each size, the smallest first. With `scale`, the rows are standardised by themselves."""
    problem = LeastSquares(data)
    # Many variants repay a shorter table with the same cross-products.
    X, Y = (problem.X, problem.Y) if len(variants) > 1 else (data.adjusted[0], data.adjusted_responses[0])
    units = problem.units if scale else 1.0
    X = np.asfortranarray(X * units) if scale or len(variants) > 1 else X
    for d, fits in enumerate(zip(*(path(X, Y, sizes[-1]) for path, _ in variants), strict=True)):
        for (_, settings), fit in zip(variants, fits, strict=True) if d in sizes else ():
            yield {"n_components": d} | settings, PLSFit(data, replace(fit, weights=fit.weights * units))


class PLSModel(ComponentRegressor):
    """A regression on the best fit among some paths."""

    ROUTE: str

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        cv: Any = 5,
        scale: bool = False,
        preprocess: Preprocessor | None = None,
        covariates: Any = None,
        offset: int | str | None = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.cv = cv
        self.scale = scale
        self.preprocess = preprocess
        self.covariates = covariates
        self.offset = offset
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None, standards: Any = None) -> Self:
        """Fit to X (n, p) and y, (n,) or (n, r). The other arguments are those of `EnvelopePLSRegressor.fit`."""
        self.family_, self.link_, self.dispersion_ = "gaussian", "identity", 0.0
        self._fit_responses(X, y, groups, sample_weight, standards)
        if not self.converged_:
            warnings.warn(
                f"A sparse direction did not converge in {pls.MAX_ITER} iterations, so the support is approximate. "
                "Try another eta or fewer components.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _variants(self) -> list[Variant]:
        raise NotImplementedError

    def _tunes_itself(self) -> bool:
        return is_auto(self.n_components) or len(self._variants()) > 1

    def _solve(self, data: Data, cv: Any) -> Solution:
        check_number("n_components", self.n_components, 0, data.X.shape[1], whole=True, auto=True)
        selection, variants = self._selection(data, cv), self._variants()
        if self._tunes_itself():
            best, rule = self._cross_validate(selection), "Cross-validation chose the settings of least held-out error."
        else:
            best = selection.add(self.ROUTE, {"n_components": self.n_components} | variants[0][1])
            rule = "The settings were given."
        selection.decide({best: 1.0}, rule)
        d, chosen = best.settings["n_components"], [own for own in variants if own[1].items() <= best.settings.items()]
        ((_, fit),) = _fits(chosen, range(d, d + 1), False, data)
        for candidate in selection.candidates:
            candidate.score = candidate.cv_loss / data.Y.shape[1]
        found = {"route_": self.ROUTE, "selection_": selection.table(), "converged_": fit.factors.converged}
        found |= {"n_iter_": fit.factors.n_iter} | {f"{name}_": value for name, value in chosen[0][1].items()}
        components = orthonormal(fit.factors.weights)
        # The solver's scores are those of the adjusted X on the weights, which spares a pass over X.
        left = np.linalg.inv(fit.factors.weights @ components.T) @ fit.factors.scores / np.sqrt(data.shares)
        scores = (left + (components @ data.adjusted[1].T).dot(data.fixed[0].T)).T
        return Solution(fit.equation, components, scores, selection, found, held_out=best.held_out)

    def _cross_validate(self, selection: Selection) -> Candidate:
        data, d = selection.folds.data, FIRST_COMPONENTS
        limit = min(data.X.shape[1], min(len(train) for train, _ in selection.folds.pairs) - 1)
        tie = TIED_ERRORS * np.square(data.adjusted_responses[0]).sum()
        while True:
            given = self.n_components
            sizes = range(min(d, limit) + 1) if is_auto(given) else range(int(given), int(given) + 1)
            selection.candidates.clear()
            found = selection.cross_validate(self.ROUTE, partial(_fits, self._variants(), sizes, self.scale))
            best = first_best(found, lambda candidate: candidate.cv_loss, tie=tie)
            if not is_auto(given) or d >= limit or best.settings["n_components"] <= 0.75 * d:
                return best
            d *= 2

    def _from_format_1(self) -> None:
        super()._from_format_1()
        self.family_, self.link_, self.route_ = "gaussian", "identity", self.ROUTE
        self.y_mean_ = np.atleast_1d(self.x_mean_ @ self.coef_.T + self.intercept_)
        self.selection_ = self.selection_.assign(route=self.ROUTE, cv_loss=self.selection_["score"] * len(self.y_mean_))


class SIMPLS(PLSModel):
    """Partial least squares by de Jong's SIMPLS, as in R's pls.

    Parameters
    ----------
    n_components : int or "auto"
        0 gives the mean. It is lowered where fewer components already give least squares.
    cv : int, splitter or list of (train, test) pairs
        The folds for "auto", which takes the smallest mean squared error.
    scale : bool
        Whether to fit on columns of unit variance. `coef_` is in the units of the raw X either way.
    preprocess, covariates, offset
        As in `EnvelopePLSRegressor`.
    n_jobs, random_state, verbose
        The folds fitted at once, the seed of folds and resamples, and whether to show their progress.

    Attributes
    ----------
    coef_, intercept_ : (p,) and a float, or (r, p) and (r,) for a 2-D y
    support_ : (p,) bool
    axis_, axis_unit_, bands_ : where the headers are wavelengths, those (p,), their unit, and a table of the kept runs
    components_ : (d, p), orthonormal rows that act on `(X - x_mean_) / x_scale_`; the first k span the first k weights
    selection_ : DataFrame, a row for each candidate; `score` is its cross-validated error, or NaN if alone
    n_components_, converged_, n_iter_
    """

    ROUTE = "simpls"

    def _variants(self) -> list[Variant]:
        return [(pls.simpls_path, {})]


class SparsePLS(PLSModel):
    """Sparse PLS (Chun and Keles, 2010), as in R's spls, whose default is `scale=True`.

    Each of `n_components` steps adds the predictors whose covariance with the residuals passes `eta` times the
    largest, then refits SIMPLS on all those kept. `eta` is from 0, which is SIMPLS, to below 1, or "auto"; `eta_` is
    the value used. The other arguments and attributes are those of `SIMPLS`.
    """

    ROUTE = "sparse-pls"

    def __init__(
        self,
        n_components: int | str = "auto",
        eta: float | str = "auto",
        *,
        cv: Any = 5,
        scale: bool = False,
        preprocess: Preprocessor | None = None,
        covariates: Any = None,
        offset: int | str | None = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            cv=cv,
            scale=scale,
            preprocess=preprocess,
            covariates=covariates,
            offset=offset,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.eta = eta

    def _variants(self) -> list[Variant]:
        check_number("eta", self.eta, 0, 1, auto=True)
        if self.eta == 1:
            raise ValueError(f"eta={self.eta!r} would keep no predictor. Use a number below 1, or 'auto'.")
        etas = ETAS if is_auto(self.eta) else (float(self.eta),)
        return [(partial(pls.sparse_path, eta=eta), {"eta": eta}) for eta in etas]
