"""De-biased inference against statsmodels and by simulation, and prediction intervals."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from envelope.test_weights_and_covariates import design, model_of, study
from numpy.testing import assert_allclose

from widefit import SIMPLS, EnvelopePLSClassifier, EnvelopePLSRegressor, load
from widefit.envelope import debiased


@pytest.fixture
def no_resampling(monkeypatch):
    monkeypatch.setattr(debiased, "RESAMPLES", 0)


def neighbours(rng, n, p):
    X = rng.normal(size=(n, p))
    X[:, 1:] += 0.6 * X[:, :-1]
    return X


@pytest.mark.usefixtures("no_resampling")
@pytest.mark.parametrize(
    ("family", "peer"), [("gaussian", sm.families.Gaussian()), ("binomial", sm.families.Binomial())]
)
def test_ample_rows_give_the_ordinary_tests(family, peer):
    X, y, _ = study(family)
    found = model_of(family, 1, 0, scale=True).fit(X, y).inference(X, y)
    truth = sm.GLM(y, design(X), peer, X["time"]).fit(tol=1e-12, use_t=family == "gaussian")
    assert found.method == "debiased"
    assert found.table.index.tolist() == [*"abcde", "age", "site=y", "site=z"]
    expected = np.column_stack([truth.params, truth.bse, truth.conf_int(), truth.pvalues])[1:]
    assert_allclose(found.table.iloc[:, :5], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.usefixtures("no_resampling")
@pytest.mark.parametrize("kind", ["gaussian", "replicates", "overdispersed", "binomial", "multinomial"])
def test_wide_intervals_cover(kind):
    """Of 60 effects, 85% is over three standard errors below 95%."""
    coef, covered = np.where(np.arange(120) % 30 == 3, 0.4, 0), []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        X, groups, model, truth = neighbours(rng, 90, 120), None, EnvelopePLSRegressor(0), coef
        y = X @ coef + rng.normal(size=90)
        if kind == "replicates":
            groups = np.arange(270) // 3
            X, y = X[groups] + 0.05 * rng.normal(size=(270, 120)), y[groups]
        elif kind == "overdispersed":
            model.family, truth = "poisson", coef / 2
            y = rng.poisson(np.exp(1 + X @ truth) * rng.gamma(1, 1, 90))
        elif kind == "binomial":
            model, y = EnvelopePLSClassifier(0), X @ coef + rng.logistic(size=90) > 0
        elif kind == "multinomial":
            model, truth = EnvelopePLSClassifier(0), np.outer([1, -1, 0], coef) / 2
            y = np.argmax(X @ truth.T + rng.gumbel(size=(90, 3)), axis=1)
        found = model.fit(X, y, groups).inference(X, y, groups=groups)
        covered.append((found.ci_low <= truth) & (truth <= found.ci_high))
    assert np.mean(covered, axis=0)[truth != 0].mean() > 0.85
    assert 0.93 < np.mean(covered, axis=0)[truth == 0].mean() < 0.99


def test_strong_genes_are_found_beside_a_batch_and_kept_under_resampling():
    rng = np.random.default_rng(1)
    batch = rng.integers(0, 2, 80)
    X = pd.DataFrame(rng.normal(size=(80, 400)) + np.outer(batch, np.arange(400) > 250)).add_prefix("g")
    Y = np.column_stack([X.iloc[:, :4].sum(axis=1) + 3 * batch, X["g9"]]) + 0.7 * rng.normal(size=(80, 2))
    X = X.assign(batch=batch, constant=1.0)
    found = EnvelopePLSRegressor(covariates=["batch"]).fit(X, Y).inference(X, Y)
    listed = found.table.query("q_value < 0.01")
    assert listed.index.tolist() == [(0, "g0"), (0, "g1"), (0, "g2"), (0, "g3"), (0, "batch"), (1, "g9")]
    assert listed.loc[(0, "batch"), "ci_low"] < 3 < listed.loc[(0, "batch"), "ci_high"]
    assert found.selection_frequency[[0, 1, 2, 3, 9]].min() > found.selection_frequency[10:400].max()
    assert np.isinf(found.std_error[:, -1]).all()


def test_a_copied_column_is_not_identified():
    rng = np.random.default_rng(2)
    for n in (40, 200):
        X = rng.normal(size=(n, 50))
        X[:, 1], y = X[:, 0], X[:, 0] + X[:, 2] + 0.3 * rng.normal(size=n)
        found = SIMPLS(2).fit(X, y).inference(X, y)
        assert (found.p_value[:2] == 1).all()
        assert found.q_value[2] < 0.01


def test_a_wide_spectrum_is_tested_in_bands():
    rng, axis = np.random.default_rng(3), np.arange(1000, 1400, 2)
    amounts, centres = rng.normal(size=(90, 40)), np.linspace(1000, 1400, 40)
    X = pd.DataFrame(amounts @ np.exp(-(((axis - centres[:, None]) / 8) ** 2)), columns=axis)
    y = X.loc[:, 1200:1218].mean(axis=1) + 0.2 * rng.normal(size=90)
    found = EnvelopePLSRegressor().fit(X, y).inference(X, y)
    assert np.isinf(found.std_error).all()
    (band,) = found.bands.query("q_value < 0.01").itertuples()
    assert (band.start, band.end) == (1200, 1218)
    assert band.ci_low < 1 < band.ci_high


def test_the_formula_refuses_overdispersed_counts():
    X, y, _ = study("negative-binomial")
    X = X[list("abcde")]
    model = EnvelopePLSRegressor(2, family="poisson", route="paper").fit(X, y)
    assert model.inference(X, y).method == "debiased"
    with pytest.raises(ValueError, match="vary more than their family"):
        model.inference(X, y, "asymptotic")


@pytest.mark.parametrize(
    ("model", "p"),
    [(EnvelopePLSRegressor(), 150), (EnvelopePLSRegressor(2, 0), 20), (EnvelopePLSRegressor(family="poisson"), 20)],
)
def test_prediction_intervals_cover_new_rows_after_saving(model, p, tmp_path):
    covered = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = neighbours(rng, 1100, p)
        eta = X[:, :10].sum(axis=1) / 8
        y = rng.poisson(np.exp(2 + eta)) if model.family == "poisson" else 50 + eta + rng.standard_t(5, 1100) / 3
        model.fit(X[:100], y[:100]).save(tmp_path / "model.npz")
        low, high = load(tmp_path / "model.npz").predict_interval(X[100:], 0.9)
        covered.append(np.mean((low <= y[100:]) & (y[100:] <= high)))
    assert 0.86 < np.mean(covered) < 0.95


def test_a_wide_fit_without_folds_gives_no_prediction_interval():
    X = np.random.default_rng(4).normal(size=(20, 50))
    with pytest.raises(ValueError, match="no held-out residuals"):
        SIMPLS(8).fit(X, X[:, 0]).predict_interval(X)
