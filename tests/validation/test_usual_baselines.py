from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Lasso

from widefit import baselines
from widefit.baselines import least_squares, penalised
from widefit.core.data import Data
from widefit.core.families import family_named


def simulated(name, n, p, seed=0):
    """Two real predictors, with weights, an offset, and a covariate that shifts every column."""
    rng, family = np.random.default_rng(seed), family_named(name)
    covariate, offset = rng.standard_normal((n, 1)), rng.normal(0, 0.3, n)
    X = rng.standard_normal((n, p)) + covariate
    eta = X[:, :2] @ [[0.8], [-0.8]] + 0.5 * covariate + offset[:, None]
    draw = {
        "gaussian": lambda: eta + 0.5 * rng.standard_normal((n, 1)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "gamma": lambda: rng.gamma(5, np.exp(eta) / 5),
        "binomial": lambda: rng.uniform(size=(n, 1)) < family.mean(2 * eta),
        "multinomial": lambda: np.eye(3)[(2 * eta * [1, 0, -1] + rng.gumbel(size=(n, 3))).argmax(axis=1)],
    }
    offset = offset * (name != "multinomial")
    return Data.of(X, draw[name]().astype(float), family, rng.integers(1, 4, n).astype(float), offset, covariate)


@pytest.mark.parametrize("p", [6, 60])
def test_the_paths_are_scikit_learn_s(p, monkeypatch):
    monkeypatch.setattr("widefit.core.elastic_net.NET_TOLERANCE", 1e-14)
    X, Y = (data := simulated("gaussian", 40, p)).X, data.Y
    data, Z = Data.of(X, Y, data.family), (X - X.mean(axis=0)) / X.std(axis=0)
    settings, fit = next(islice(least_squares.lasso_path(data), 8, None))
    peer = Lasso(settings["alpha"] * np.abs(Z.T @ Y).max() / 40, tol=1e-12, max_iter=10**5).fit(Z, Y)
    assert_allclose(fit.on(data)[:, 0], peer.predict(Z), atol=1e-6)
    settings, fit = next(islice(penalised.elastic_net_path(data), 8, None))
    assert_allclose(fit.on(data)[:, 0], ElasticNet(settings["alpha"], tol=1e-12).fit(Z, Y).predict(Z), atol=1e-5)


@pytest.mark.parametrize("name", ["gaussian", "poisson", "gamma", "binomial", "multinomial"])
def test_the_elastic_net_is_stationary(name, monkeypatch):
    monkeypatch.setattr("widefit.core.elastic_net.NET_TOLERANCE", 1e-13)
    data = simulated(name, 50, 70)
    settings, fit = next(islice(penalised.elastic_net_path(data), 6, None))
    score, half = data.family.derivatives(data.Y, fit.on(data))[0].T * data.shares, settings["alpha"] / 2
    spread = np.linalg.norm(data.adjusted[0], axis=0)
    slope, coef = score @ data.X / spread, fit.coef * spread
    assert_allclose(score @ np.c_[np.ones(50), data.covariates], 0, atol=1e-5)
    assert_allclose(slope[coef != 0], (half * (np.sign(coef) + coef))[coef != 0], atol=1e-5)
    assert np.abs(slope[coef == 0]).max() <= half + 1e-5


@pytest.mark.parametrize("name", ["gaussian", "poisson", "binomial", "multinomial"])
def test_every_baseline_beats_the_covariates_on_new_rows(name):
    train, test = simulated(name, 120, 8), simulated(name, 500, 8, seed=1)
    alone = test.deviance(baselines.covariates_only(train).on(test)).mean()
    assert alone < test.deviance(baselines.mean(train).on(test)).mean()
    for fit in baselines.FOR_TABLES.values():
        assert test.deviance(fit(train).on(test)).mean() < 0.8 * alone


def test_the_response_s_units_change_nothing():
    data = simulated("gaussian", 40, 8)
    tiny = replace(data, Y=1e-9 * data.Y, offset=1e-9 * data.offset)
    for fit in baselines.FOR_TABLES.values():
        assert_allclose(fit(tiny).on(tiny), 1e-9 * fit(data).on(data), rtol=1e-6)


def test_pls_finds_the_preprocessing_that_removes_scatter():
    rng, axis = np.random.default_rng(0), np.linspace(0, 1, 60)
    y = rng.uniform(0, 1, (80, 1))
    X = (np.sin(9 * axis) + 0.2 * y * np.exp(-np.square((axis - 0.5) / 0.05))) * rng.uniform(0.3, 3, (80, 1))
    data = Data.of(X + 1e-4 * rng.standard_normal(X.shape), y, family_named("gaussian"))
    train, test = data.take(np.arange(50)), data.take(np.arange(50, 80))
    plain, chosen = (
        test.deviance(baselines.for_spectra(own)["tuned PLS"](train).on(test)).mean() for own in (None, axis)
    )
    assert chosen < plain / 100
