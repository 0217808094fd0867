"""The scikit-learn face of envelope PLS: the two estimators, their arguments and what they make of y."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin

from widefit.core.checks import check_choice, listing
from widefit.core.families import FAMILIES, family_named
from widefit.core.links import LINKS
from widefit.core.types import Array
from widefit.envelope import inputs, tall
from widefit.envelope.model import EnvelopeModel
from widefit.spectra.preprocessing import Spectra

REGRESSION_LINKS = {"gaussian": "identity", "poisson": "log"}


class EnvelopePLSRegressor(MultiOutputMixin, RegressorMixin, EnvelopeModel):
    """Envelope-based sparse PLS (Zhu and Su, 2020), for one or many measurements, or for counts.

    Minimises log|G' S_X|Y G| + log|G' S_X^-1 G| - 2 log|G'G| + alpha sum_i w_i |g_i| over bases G (p, d) whose pivot
    rows are the identity, then regresses y on the scores X G. The weights w come from the dense fit. For counts, the
    first term is log|G' S_X G| - (2/n) loglik. On wide or collinear data the defaults also try a ridge on S_X and a
    screen of the columns, and `route_` says which won.

    Parameters
    ----------
    n_components : int or "auto"
        The envelope's dimension d: 0 gives the mean and p least squares. It is lowered to the rank of X.
    alpha : float or "auto"
        The penalty. 0 gives the dense predictor envelope.
    family, link
        "gaussian" with the identity link, or "poisson" with the log link and one response.
    covariance : "auto", "sample", "ridge" or "spice"
        The estimator of the predictors' covariance. "spice" is the paper's for wide data.
    criterion : "auto", "cv", "bic", "aic" or "lrt"
        "bic" is the paper's. "lrt" tests d, and leaves alpha to "bic".
    exponent : float or "auto"
        The weights w are the lengths of the dense fit's rows to minus this power.
    cv : int, splitter or list of (train, test)
        A number gives shuffled folds that keep groups whole.
    scale : bool
        Whether to fit on columns of unit variance. `coef_` is in the units of the raw X either way.
    preprocess : Spectra, optional
        SNV, a derivative or a range of wavelengths. `coef_` then applies to the preprocessed spectra.
    support : column numbers, names or a mask, optional
        Known active predictors. This gives the oracle model, which has no penalty.
    n_jobs, random_state, verbose
        The number of workers, the seed of folds and resamples, and whether to show a progress bar.

    Attributes
    ----------
    coef_, intercept_ : (p,) and a float, or (r, p) and (r,) for a 2-D y
    support_ : (p,) bool
    axis_, axis_unit_, bands_ : where the headers are wavelengths, those (p,), their unit, and a table of the kept runs
    components_ : (d, p), orthonormal rows that act on `(X - x_mean_) / x_scale_`
    importance_ : (p,), variable importance in projection; its mean square is 1
    route_ : "paper" (the sample covariance of all columns), "spice", "stepwise", "screened" or "ridge"
    penalty_weights_ : (p,), the weights w: 0 at the pivots, and everywhere if `alpha_` is 0
    objective_ : the objective without its penalty
    selection_ : DataFrame, a row for each candidate tried
    n_components_, alpha_, exponent_, covariance_, ridge_, converged_, n_iter_
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        alpha: float | str = "auto",
        *,
        family: str = "gaussian",
        link: str | None = None,
        covariance: str = "auto",
        criterion: str = "auto",
        exponent: float | str = "auto",
        cv: Any = 5,
        scale: bool = False,
        preprocess: Spectra | None = None,
        support: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.family = family
        self.link = link
        self.covariance = covariance
        self.criterion = criterion
        self.exponent = exponent
        self.cv = cv
        self.scale = scale
        self.preprocess = preprocess
        self.support = support
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit to X (n, p) and y, (n,) or (n, r). `groups` marks replicates of one sample, which stay in one fold.

        X may be a Dask or Zarr array or a memory map. If it is tall, it is reduced to its moments chunk by chunk.
        """
        check_choice("family", self.family, list(REGRESSION_LINKS))
        link = REGRESSION_LINKS[self.family]
        check_choice("link", self.link, [None, link])
        if self.family == "gaussian" and tall.is_chunked(X):
            y, Y, _ = self._read_target(y, X.shape[0])
            if tall.is_tall(X, Y.shape[1]) and self._fit_tall(X, Y, groups, flat=y.ndim == 1):
                return self
        names, X = inputs.read_training(X, self.preprocess)
        y, Y, _ = self._read_target(y, len(X))
        family_named(self.family).check(Y)
        if self.family == "poisson" and Y.shape[1] > 1:
            raise ValueError(f"y has {Y.shape[1]} columns, but family='poisson' takes one. Fit a model to each.")
        return self._fit(X, names, Y, None, groups, self.family, link, flat=y.ndim == 1)

    def predict(self, X: Any) -> Array:
        """The responses' means. A DataFrame's columns are matched by name, and others are ignored."""
        predictor = self._linear_predictor(X)
        return LINKS[self.link_].mean(predictor)


class EnvelopePLSClassifier(ClassifierMixin, EnvelopeModel):
    """Envelope-based sparse PLS for classes, labelled by text or whole numbers.

    Two classes give a binary model of `classes_[1]`, with `link` "logit", "probit" or "cloglog" and `coef_` (p,). More
    give a multinomial logit model with one shared envelope, whose `coef_` (K, p) sums to zero over the classes.
    `separated_` says whether the scores part the training classes perfectly. The other arguments and attributes are
    those of `EnvelopePLSRegressor`, and folds are stratified.
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        alpha: float | str = "auto",
        *,
        link: str = "logit",
        covariance: str = "auto",
        criterion: str = "auto",
        exponent: float | str = "auto",
        cv: Any = 5,
        scale: bool = False,
        preprocess: Spectra | None = None,
        support: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.link = link
        self.covariance = covariance
        self.criterion = criterion
        self.exponent = exponent
        self.cv = cv
        self.scale = scale
        self.preprocess = preprocess
        self.support = support
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit to X (n, p) and labels y (n,). `groups` marks replicates of one sample, which stay in one fold."""
        check_choice("link", self.link, FAMILIES["binomial"].links)
        names, X = inputs.read_training(X, self.preprocess)
        classes, codes = np.unique(inputs.read_labels(y, len(X)), return_inverse=True)
        binary = len(classes) == 2
        if not binary and self.link != "logit":
            raise ValueError(f"link={self.link!r} needs two classes, but y holds {listing(classes)}. Use link='logit'.")
        family = "binomial" if binary else "multinomial"
        self._fit(X, names, _indicators(codes, len(classes)), codes, groups, family, self.link, flat=binary)
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> Array:
        """The linear predictor: (n,) for two classes, else (n, K)."""
        return self._linear_predictor(X)

    def predict_proba(self, X: Any) -> Array:
        """The probabilities (n, K) of `classes_`."""
        predictor = self._linear_predictor(X)
        if predictor.ndim == 2:
            return special.softmax(predictor, axis=1)
        second = LINKS[self.link_].mean(predictor)
        return np.column_stack([1 - second, second])

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _read_target(self, y: Any, rows: int) -> tuple[Array, Array, Array]:
        labels = inputs.read_labels(y, rows)
        codes = pd.Index(self.classes_).get_indexer(labels)
        if (codes < 0).any():
            raise ValueError(
                f"y holds {listing(np.unique(labels[codes < 0]))}, not among the model's classes. "
                "Give the labels on which it was fitted."
            )
        return labels, _indicators(codes, len(self.classes_)), codes


def _indicators(codes: Array, count: int) -> Array:
    """A column for each class, (n, K), or for the second of two, (n, 1)."""
    return np.eye(count)[codes, int(count == 2) :]
