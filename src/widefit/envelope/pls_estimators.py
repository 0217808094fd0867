"""The scikit-learn faces of SIMPLS and sparse PLS, each tuned by cross-validation."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning

from widefit.core.checks import check_number, is_auto
from widefit.core.folds import Fold, group_codes, make_folds
from widefit.core.parallel import Workers
from widefit.core.types import Array
from widefit.envelope import inputs
from widefit.envelope.base import ComponentModel
from widefit.envelope.objective.moments import column_means
from widefit.envelope.solvers import pls
from widefit.spectra.preprocessing import Spectra

# Cross-validation tries this many components, and twice as many for as long as the best is in the last quarter.
FIRST_COMPONENTS = 20
# The thresholds that cross-validation tries, as in the manual of R's spls. The sparsest wins a tie.
ETAS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
# Errors within this share of the responses' variance are tied, so that rounding error does not add components.
TIED = 1e-14

# The fits of 0 to d components, from centred X, centred Y and d.
Path: TypeAlias = Callable[[Array, Array, int], Iterator[pls.Factors]]
# A path, and the arguments that it stands for.
Setting: TypeAlias = tuple[Path, dict[str, float]]


class _Baseline(MultiOutputMixin, RegressorMixin, ComponentModel):
    """A regression on the best fit among some paths."""

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        cv: Any = 5,
        scale: bool = False,
        preprocess: Spectra | None = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.cv = cv
        self.scale = scale
        self.preprocess = preprocess
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def predict(self, X: Any) -> Array:
        """The responses' means. A DataFrame's columns are matched by name, and others are ignored."""
        return self._linear_predictor(X)

    def _fit(self, X: Any, y: Any, groups: Any, settings: list[Setting]) -> dict[str, float]:
        """Fit the best setting, and return its arguments."""
        names, X = inputs.read_training(X, self.preprocess)
        y = inputs.read_responses(y, len(X))
        Y = y.reshape(len(X), -1)
        n_groups = int(group_codes(groups, len(X)).max()) + 1
        check_number("n_components", self.n_components, 0, X.shape[1], whole=True, auto=True)
        scaled, x_scale = inputs.scaled(X, self.scale)
        if is_auto(self.n_components) or len(settings) > 1:
            folds = make_folds(self.cv, len(X), groups, random_state=self.random_state)
            sizes, errors = self._cross_validate(X, Y, folds, settings)
        else:
            sizes, errors = np.array([self.n_components]), np.full((1, 1), np.nan)
        row, column = _best(errors, Y)
        (path, arguments), x_mean, y_mean = settings[column], column_means(scaled), column_means(Y)
        *_, fit = path(scaled - x_mean, Y - y_mean, int(sizes[row]))

        coef = fit.coef
        self._store(X, names, x_scale, coef, y_mean - coef @ x_mean, _orthonormal(fit.weights), y.ndim == 1)
        self.selection_ = pd.DataFrame(
            {"n_components": d, **setting[1], "score": errors[i, j], "chosen": (i, j) == (row, column)}
            for i, d in enumerate(sizes)
            for j, setting in enumerate(settings)
        )
        self.n_groups_, self.converged_, self.n_iter_ = n_groups, fit.converged, fit.n_iter
        if not fit.converged:
            warnings.warn(
                f"A sparse direction did not converge in {pls.MAX_ITER} iterations, so the support is approximate. "
                "Try another eta or fewer components.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return arguments

    def _cross_validate(self, X: Array, Y: Array, folds: list[Fold], settings: list[Setting]) -> tuple[Array, Array]:
        """The numbers of components tried, and the mean squared error (sizes, settings) on the held-out rows."""
        if not is_auto(self.n_components):
            d = int(self.n_components)
            return np.array([d]), self._errors(X, Y, folds, settings, d)[d:]
        limit, d = min(X.shape[1], min(len(train) for train, _ in folds) - 1), FIRST_COMPONENTS
        while True:
            errors = self._errors(X, Y, folds, settings, min(d, limit))
            if d >= limit or _best(errors, Y)[0] <= 0.75 * d:
                return np.arange(len(errors)), errors
            d *= 2

    def _errors(self, X: Array, Y: Array, folds: list[Fold], settings: list[Setting], d: int) -> Array:
        work = partial(_fold_errors, X, Y, self.scale, settings, d)
        squares = Workers(self.n_jobs, self.verbose).map(work, folds, "Cross-validation")
        return np.sum(squares, axis=0) / (sum(len(test) for _, test in folds) * Y.shape[1])


class SIMPLS(_Baseline):
    """Partial least squares by de Jong's SIMPLS, as in R's pls.

    Parameters
    ----------
    n_components : int or "auto"
        0 gives the mean. It is lowered where fewer components already give least squares.
    cv : int, splitter or list of (train, test) pairs
        The folds for "auto", which takes the smallest mean squared error.
    scale : bool
        Whether to fit on columns of unit variance. `coef_` is in the units of the raw X either way.
    preprocess : Spectra, optional
        SNV, a derivative or a range of wavelengths. `coef_` then applies to the preprocessed spectra.
    n_jobs, random_state, verbose
        The folds fitted at once, the seed that shuffles them, and whether to show their progress.

    Attributes
    ----------
    coef_, intercept_ : (p,) and a float, or (r, p) and (r,) for a 2-D y
    support_ : (p,) bool
    axis_, axis_unit_, bands_ : where the headers are wavelengths, those (p,), their unit, and a table of the kept runs
    components_ : (d, p), orthonormal rows that act on `(X - x_mean_) / x_scale_`; the first k span the first k weights
    selection_ : DataFrame, a row for each candidate; `score` is its cross-validated error, or NaN if it had no rival
    n_components_, converged_, n_iter_
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit to X (n, p) and y, (n,) or (n, r). `groups` marks replicates, which stay in one fold."""
        self._fit(X, y, groups, [(pls.simpls_path, {})])
        return self


class SparsePLS(_Baseline):
    """Sparse PLS (Chun and Keles, 2010), as in R's spls, whose default is `scale=True`.

    Each of `n_components` steps adds the predictors whose covariance with the residuals passes `eta` times the
    largest, then refits SIMPLS on all those kept. `eta` is from 0, which is SIMPLS, to below 1, or "auto"; `eta_` is
    the value used. The other arguments and attributes are those of `SIMPLS`.
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        eta: float | str = "auto",
        *,
        cv: Any = 5,
        scale: bool = False,
        preprocess: Spectra | None = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            cv=cv,
            scale=scale,
            preprocess=preprocess,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )
        self.eta = eta

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit to X (n, p) and y, (n,) or (n, r). `groups` marks replicates, which stay in one fold."""
        check_number("eta", self.eta, 0, 1, auto=True)
        if self.eta == 1:
            raise ValueError(f"eta={self.eta!r} would keep no predictor. Use a number below 1, or 'auto'.")
        etas = ETAS if is_auto(self.eta) else (float(self.eta),)
        self.eta_ = self._fit(X, y, groups, [(partial(pls.sparse_path, eta=eta), {"eta": eta}) for eta in etas])["eta"]
        return self


def _fold_errors(X: Array, Y: Array, scale: bool, settings: list[Setting], d: int, fold: Fold) -> Array:
    """The sums of squared errors (d + 1, settings) in one fold, centred and scaled by its training rows alone."""
    train, test = fold
    known, x_scale = inputs.scaled(X[train], scale)
    x_mean, y_mean = column_means(known), column_means(Y[train])
    known -= x_mean
    new, truth = X[test] / x_scale - x_mean, Y[test] - y_mean
    responses = Y[train] - y_mean
    if len(settings) > 1 and len(train) > 2 * (X.shape[1] + Y.shape[1]):
        # The fits depend on the rows through their cross-products alone, which this shorter table shares.
        known, responses = np.hsplit(np.linalg.qr(np.hstack([known, responses]), mode="r"), [X.shape[1]])
        known = np.asfortranarray(known)
    paths = (path(known, responses, d) for path, _ in settings)
    return np.array([[np.square(truth - fit.predict(new)).sum() for fit in path] for path in paths]).T


def _best(errors: Array, Y: Array) -> tuple[int, int]:
    """The row and column of the first of the smallest errors."""
    row, column = divmod(int(np.argmax(errors <= errors.min() + TIED * Y.var(axis=0).mean())), errors.shape[1])
    return row, column


def _orthonormal(weights: Array) -> Array:
    """Gram and Schmidt's basis for the rows (d, p), with exact zeros kept and each row's largest entry positive."""
    components, kept = np.zeros_like(weights), weights.any(axis=0)
    components[:, kept] = linalg.qr(weights[:, kept].T, mode="economic", check_finite=False)[0].T
    largest = np.take_along_axis(components, np.abs(components).argmax(axis=1)[:, None], axis=1)
    return components * np.sign(largest)
