"""Weights, offsets, covariates and every family, against repeated rows and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import d2_tweedie_score
from sklearn.model_selection import KFold

from widefit import SIMPLS, EnvelopePLSClassifier, EnvelopePLSRegressor, SparsePLS, Spectra, load


def study(family, n=240, seed=0):
    """Five correlated predictors, an age, a site as text and an exposure."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 5)).cumsum(axis=1) / 2, columns=list("abcde"))
    X = X.assign(age=rng.normal(60, 9, n) + 4 * X["a"], site=rng.choice(["x", "y", "z"], n), time=rng.normal(0, 0.4, n))
    eta = 0.5 * X["b"] - 0.4 * X["d"] + (X["age"] - 60) / 30 + 0.5 * (X["site"] == "y") + X["time"]
    draws = {
        "gaussian": lambda: eta + rng.normal(size=n),
        "poisson": lambda: rng.poisson(np.exp(1 + eta)),
        "gamma": lambda: rng.gamma(4, np.exp(eta) / 4),
        "negative-binomial": lambda: rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, n)),
        "binomial": lambda: eta + rng.logistic(size=n) > 0,
    }
    return X, np.asarray(draws[family](), float), rng.integers(0, 4, n)


def model_of(family, *arguments, **settings):
    settings |= {"covariates": ["age", "site"], "offset": "time"}
    if family == "binomial":
        return EnvelopePLSClassifier(*arguments, **settings)
    return EnvelopePLSRegressor(*arguments, family=family, **settings)


def design(X):
    return sm.add_constant(pd.get_dummies(X.drop(columns="time"), drop_first=True, dtype=float))


FAMILIES = {
    "gaussian": lambda _: sm.families.Gaussian(),
    "poisson": lambda _: sm.families.Poisson(),
    "gamma": lambda _: sm.families.Gamma(sm.families.links.Log()),
    "negative-binomial": lambda model: sm.families.NegativeBinomial(alpha=model.dispersion_),
    "binomial": lambda _: sm.families.Binomial(),
}
every_family = pytest.mark.parametrize("family", FAMILIES)


@every_family
def test_full_dimension_is_the_weighted_glm(family, tmp_path):
    X, y, weights = study(family)
    model = model_of(family, 5, 0).fit(X, y, sample_weight=weights + 1)
    peer = sm.GLM(y, design(X), FAMILIES[family](model), X["time"], freq_weights=weights + 1).fit(tol=1e-13)
    assert model.terms_.tolist() == [*"abcde", "age", "site=y", "site=z", "time"]
    assert_allclose([model.intercept_, *model.coef_], [*peer.params, 1], rtol=1e-6, atol=1e-6)
    model.save(tmp_path / "model.npz")
    loaded, new = load(tmp_path / "model.npz"), X.iloc[:, ::-1]
    found = loaded.predict_proba(new)[:, 1] if family == "binomial" else loaded.predict(new)
    assert_allclose(found, peer.fittedvalues, rtol=1e-5, atol=1e-6)


def test_the_negative_binomial_s_dispersion_is_that_of_maximum_likelihood():
    X, y, _ = study("negative-binomial")
    model = model_of("negative-binomial", 5, 0).fit(X, y)
    peer = sm.NegativeBinomial(y, design(X), offset=X["time"]).fit(method="newton", disp=0, tol=1e-12)
    assert_allclose([model.intercept_, *model.coef_[:-1], model.dispersion_], peer.params, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "model"),
    [
        *((family, model_of(family, 2, alpha)) for family in FAMILIES for alpha in (0, 0.01)),
        ("gaussian", model_of("gaussian", criterion="bic", scale=True)),
        ("gaussian", model_of("gaussian", 2, 0.01, covariance="spice")),
        ("gaussian", model_of("gaussian", 2, 0, preprocess=Spectra(msc=True))),
        ("gaussian", SIMPLS(2, scale=True, covariates=["site"])),
        ("gaussian", SparsePLS(2, 0.5, offset="time")),
    ],
)
def test_a_weight_counts_a_row_so_many_times(family, model):
    X, y, weights = study(family)
    weighted = clone(model).fit(X, y, sample_weight=weights)
    repeated = clone(model).fit(X.loc[X.index.repeat(weights)], y.repeat(weights))
    assert_allclose([weighted.intercept_, *weighted.coef_], [repeated.intercept_, *repeated.coef_], atol=1e-6)


def test_given_folds_number_the_rows_before_those_of_weight_0_are_removed():
    X, y, weights = study("gaussian", 60)
    kept, folds = np.flatnonzero(weights), list(KFold(3).split(X))
    renumbered = [tuple(np.flatnonzero(np.isin(kept, part)) for part in fold) for fold in folds]
    ours = model_of("gaussian", cv=iter(folds)).fit(X, y, sample_weight=weights)
    removed = model_of("gaussian", cv=renumbered).fit(X.iloc[kept], y[kept], sample_weight=weights[kept])
    assert_allclose(ours.coef_, removed.coef_)


@every_family
def test_the_default_keeps_the_covariates_and_learns_the_rest(family):
    X, y, _ = study(family, 2150, seed=1)
    X = pd.concat([X, pd.DataFrame(np.random.default_rng(2).normal(size=(2150, 60))).add_prefix("noise")], axis=1)
    model, alone = (model_of(family, d).fit(X[:150], y[:150]) for d in ("auto", 0))
    assert model.coef_[5:8].all()
    assert model.coef_[8] == 1
    assert model.score(X[150:], y[150:]) >= alone.score(X[150:], y[150:]) - 0.02


@pytest.mark.parametrize("d", ["auto", 2])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "negative-binomial"])
def test_prediction_intervals_cover_in_every_family(family, d):
    X, y, _ = study(family, 4400, seed=2)
    low, high = model_of(family, d).fit(X[:400], y[:400]).predict_interval(X[400:], 0.8)
    assert np.mean((low <= y[400:]) & (y[400:] <= high)) == pytest.approx(0.8, abs=0.06)


def test_the_count_model_is_as_good_as_the_stand_in_that_the_folds_judged():
    """With 65 columns for 150 rows, E-SGPLS on all of them often loses the two effects that a screen finds."""
    found = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = np.hstack([rng.normal(size=(2150, 5)).cumsum(axis=1) / 2, rng.normal(size=(2150, 60))])
        y = rng.poisson(np.exp(1.5 + 0.5 * X[:, 1] - 0.4 * X[:, 3]))
        model = EnvelopePLSRegressor(family="poisson").fit(X[:150], y[:150])
        explained = d2_tweedie_score(y[150:], model.predict(X[150:]), power=1)
        assert explained > 0.1 or model.selection_.query("chosen")["route"].tolist() == ["mean"]
        found += explained > 0.1
    assert found > 5


def test_a_batch_that_shifts_genes_and_response_leaves_the_genes_nothing():
    claimed, effects = 0, []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        batch = rng.integers(0, 2, 80)
        X = pd.DataFrame(rng.normal(size=(80, 1000)) + np.outer(batch, np.arange(1000) < 400)).add_prefix("gene")
        y = 2 * batch + rng.normal(size=80)
        model = EnvelopePLSRegressor(covariates=["batch"]).fit(X.assign(batch=np.array(["a", "b"])[batch]), y)
        claimed += model.coef_[:-1].any()
        effects.append(model.coef_[-1])
    assert claimed <= 1
    assert np.mean(effects) == pytest.approx(2, abs=0.2)
