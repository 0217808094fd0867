"""The fitted values solve the estimating equations, as recomputed here in plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor
from widefit.datasets import make_scans, make_signal

VISITS = 4
CORRELATIONS = ["independence", "exchangeable", "ar1", "unstructured"]
MEANS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": lambda eta: 1 / eta,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: 1 - np.exp(-np.exp(eta)),
}
VARIANCES = {"gaussian": np.ones_like, "poisson": np.abs, "gamma": np.square, "binomial": lambda mu: mu * (1 - mu)}
MODELS = [(family, link) for family in ("gaussian", "poisson", "gamma") for link in ("identity", "log", "inverse")]
MODELS += [("binomial", link) for link in ("logit", "probit", "cloglog")]
# The intercept and the spread of eta, which keep every mean well inside its range.
LEVELS = {"identity": (10, 1.5), "log": (2, 0.3), "inverse": (0.12, 0.015)}
# In standard errors.
TOLERANCE = 1e-4


def working_matrix(model, times):
    lags = np.abs(times[:, None] - times)
    if model.correlation == "unstructured":
        upper = np.zeros((VISITS, VISITS))
        upper[np.triu_indices(VISITS, 1)] = model.correlation_params_
        return (np.eye(VISITS) + upper + upper.T)[np.ix_(times.astype(int), times.astype(int))]
    if model.correlation == "independence":
        assert model.correlation_params_.size == 0
        return np.eye(len(times))
    (rho,) = model.correlation_params_
    return rho**lags if model.correlation == "ar1" else np.where(lags, rho, 1)


def jacobian(model, images, covariates):
    """d eta / d(intercept, covariate coefficients, every entry of every factor)."""
    columns = [np.ones((len(images), 1)), covariates]
    for mode in range(len(model.factors_)):
        for component in range(model.rank_):
            part = np.moveaxis(images.astype(float), mode + 1, 1)
            for other in reversed([factor for at, factor in enumerate(model.factors_) if at != mode]):
                part = part @ other[:, component]
            columns.append(part)
    return np.hstack(columns)


def distance_from_root(model, scans, y, family="gaussian", link="identity"):
    """sqrt(s' H^+ s / phi), for the score s and the information H."""
    images, mean = scans.images[scans.rows], MEANS[link]
    eta = model.intercept_ + scans.covariates @ model.covariate_coef_
    eta += images.reshape(len(images), -1) @ model.coef_.ravel()
    spread = np.sqrt(VARIANCES[family](mean(eta)))
    slope = (mean(eta + 1e-6) - mean(eta - 1e-6)) / 2e-6
    both = (
        np.column_stack([y - mean(eta), slope[:, None] * jacobian(model, images, scans.covariates)]) / spread[:, None]
    )
    for subject in np.unique(scans.subjects):
        rows = scans.subjects == subject
        both[rows] = np.linalg.solve(np.linalg.cholesky(working_matrix(model, scans.times[rows])), both[rows])
    basis = linalg.orth(both[:, 1:] / np.linalg.norm(both[:, 1:], axis=0), 1e-10)
    return np.linalg.norm(basis.T @ both[:, 0]) / np.sqrt(model.scale_)


def with_missed_visits(study, y):
    """Three quarters of the rows, shuffled: some subjects have gaps, and some one visit."""
    kept = np.random.default_rng(1).permutation(len(y))[: 3 * len(y) // 4]
    return Scans(study.images, study.subjects, study.times, study.covariates)[kept], y[kept]


@pytest.mark.parametrize("correlation", CORRELATIONS)
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_every_family_link_and_correlation(family, link, correlation):
    study = make_scans(make_signal("cubes", (5, 5)), 120, VISITS, n_covariates=1, correlation=0.5)
    signal = np.tensordot(study.images, study.coef) + study.covariates[:, 0]
    errors = study.y - signal
    intercept, spread = LEVELS.get(link, (0, 0.8))
    mu = MEANS[link](intercept + spread * signal / signal.std())
    responses = {
        "gaussian": mu + errors,
        "poisson": np.maximum(np.round(mu + np.sqrt(mu) * errors), 0),
        "gamma": mu * np.exp(0.2 * errors),
        "binomial": 1.0 * (special.ndtr(errors) > 1 - mu),
    }
    scans, y = with_missed_visits(study, responses[family])
    settings = {"penalty": None, "link": link, "correlation": correlation}
    if family == "binomial":
        model = TensorGEEClassifier(2, **settings).fit(scans, y)
    else:
        model = TensorGEERegressor(2, family=family, **settings).fit(scans, y)
    assert model.converged_
    assert distance_from_root(model, scans, y, family, link) < TOLERANCE


@pytest.mark.parametrize("shape", [(6,), (5, 1), (1, 4, 5), (4, 3, 5), (3, 4, 2, 3)])
def test_images_of_any_order(shape):
    rng = np.random.default_rng(0)
    coef = np.prod(np.meshgrid(*[rng.uniform(0.5, 1.5, size) for size in shape], indexing="ij"), axis=0)
    study = make_scans(coef, 60, VISITS)
    scans, y = with_missed_visits(study, study.y)
    model = TensorGEERegressor(1, penalty=None).fit(scans, y)
    assert_allclose(model.coef_, coef, atol=0.3)
    assert distance_from_root(model, scans, y) < TOLERANCE


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 0), (np.float32, 0), (np.float32, 1000)])
def test_collinear_images(dtype, offset):
    study = make_scans(make_signal("cubes", (8, 8, 8)), 100, VISITS, smooth=1.0, likeness=0.8, dtype=dtype)
    study.images += offset
    scans, y = with_missed_visits(study, study.y)
    model = TensorGEERegressor(2, penalty=None).fit(scans, y)
    assert model.converged_
    assert distance_from_root(model, scans, y) < (TOLERANCE if dtype == np.float64 else 1e-2)


def test_ar1_uses_uneven_times():
    study = make_scans(make_signal("square", (3, 3)), 600, 3, correlation=0, noise=0)
    times = np.array([0.0, 1, 4])
    errors = np.random.default_rng(1).multivariate_normal(np.zeros(3), 0.5 ** np.abs(times[:, None] - times), 600)
    scans, y = Scans(study.images, study.subjects, np.tile(times, 600), study.covariates), study.y + errors.ravel()
    model = TensorGEERegressor(1, penalty=None, correlation="ar1").fit(scans, y)
    assert_allclose(model.correlation_params_, [0.5], atol=0.06)
    assert distance_from_root(model, scans, y) < TOLERANCE
