"""Ridge paths of every family, against scikit-learn and the optimality conditions."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from widefit.core import descent
from widefit.core import ridge_paths as paths
from widefit.core.data import Data
from widefit.core.families import FAMILIES, family_named
from widefit.core.ridge import Principal, likeliest_ridge, reweighting


def table(name, n, p, seed=0):
    """Collinear columns in unlike units, with weights, an offset and two covariates."""
    rng, family = np.random.default_rng(seed), family_named(name, dispersion=0.3)
    X, Z = rng.normal(size=(n, p)).cumsum(axis=1) * rng.uniform(0.1, 5, p), rng.normal(size=(n, 2))
    signal = X[:, 1] / X[:, 1].std() + Z[:, 0] + rng.normal(size=n)
    if family.has_classes:
        Y = np.eye(3)[np.digitize(signal, [-0.7, 0.7])][:, 2 * (name == "binomial") :]
    else:
        Y = np.exp(signal / 2).round(1) + 0.1
    return Data.of(X, Y, family, rng.uniform(1, 3, n), rng.normal(0, 0.2, n), Z)


@pytest.mark.parametrize(("n", "p"), [(30, 70), (30, 20), (120, 8)])
def test_the_linear_path_is_scikit_learn_s_ridge(n, p):
    full = table("gaussian", n, p)
    data = Data.of(full.X, full.Y, full.family, full.weights)
    (path,) = paths.ridge_paths([paths.Metric(paths.LeastSquares(data), np.ones(p), {})])
    for at in (0, 6, 12):
        peer = Ridge(path.ridges[at] * data.weights.sum()).fit(data.X, data.Y, data.weights)
        assert path.equation(at).on(data)[:, 0] == pytest.approx(peer.predict(data.X).ravel(), abs=1e-7)


@pytest.mark.parametrize(("n", "p"), [(40, 70), (120, 8)])
@pytest.mark.parametrize("name", list(FAMILIES))
def test_every_family_s_path_meets_the_optimality_conditions(name, n, p, monkeypatch):
    monkeypatch.setattr(descent, "DESCENT_TOLERANCE", 1e-18)
    monkeypatch.setattr(descent, "MOST_DESCENT_STEPS", 150)
    data = table(name, n, p)
    problem = paths.LeastSquares(data)
    scales = [problem.units, problem.units * (np.arange(p) < 3)]
    for path, scale in zip(paths.ridge_paths([paths.Metric(problem, own, {}) for own in scales]), scales, strict=True):
        fit, kept = path.equation(2), scale > 0
        score = data.shares * data.family.derivatives(data.Y, fit.on(data))[0].T
        assert score @ np.column_stack([np.ones(n), data.covariates]) == pytest.approx(0, abs=1e-6)
        assert (score @ data.X * scale)[:, kept] == pytest.approx(
            path.ridges[2] * fit.coef[:, kept] / scale[kept], abs=1e-5
        )
        assert not fit.coef[:, ~kept].any()
        adjusted = data.X - data.fixed[0] @ data.adjusted[1]
        assert path.at(adjusted, data.fixed[0], data.offset)[2] == pytest.approx(fit.on(data))


@pytest.mark.parametrize("p", [6, 40])
def test_the_likelihood_and_the_reweighting_are_those_of_the_full_covariance(p):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(20, p))
    Y, principal = X[:, :1] + 0.5 * rng.normal(size=(20, 1)), Principal.of(X)
    kernels = X @ X.T / principal.ridges[:, None, None] + np.eye(20)
    scores = 20 * np.log((Y.T @ np.linalg.solve(kernels, Y)).ravel()) + np.linalg.slogdet(kernels)[1]
    ridge, score = likeliest_ridge(principal, X, Y, 20)
    assert score == pytest.approx(scores.min(), abs=1e-2)
    solved = np.linalg.solve(X @ X.T + ridge * np.eye(20), X)
    ratios = (Y.T @ solved)[0] ** 2 / (X * solved).sum(axis=0)
    assert reweighting(principal, X, Y, ridge) == pytest.approx(ratios / ratios.mean())
