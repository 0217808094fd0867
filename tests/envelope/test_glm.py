"""E-SGPLS against statsmodels, the authors' fits, finite differences and simulation; tuning by cross-validation."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.base import clone
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor
from widefit.core.data import Data
from widefit.core.families import family_named
from widefit.core.likelihood import Likelihood
from widefit.datasets import make_envelope
from widefit.envelope.espls import EXPONENTS, dense_at, fit_dense, fit_oracle, fit_sparse
from widefit.envelope.objective.glm import GLM
from widefit.envelope.objective.moments import Moments

KINDS = [("poisson", None), ("binomial", None), ("binomial", "probit"), ("binomial", "cloglog"), ("multinomial", None)]
every_kind = pytest.mark.parametrize(("family", "link"), KINDS)


def draw(family, link=None, n=200, p=7, collinear=False, seed=0, level=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p)
    if collinear:
        X = 0.03 * X + rng.normal(size=(n, 2)) @ rng.normal(size=(2, p))
    eta = X[:, :3] @ rng.normal(size=(3, 3 if family == "multinomial" else 1))
    mu = family_named(family, link).mean(level + eta / eta.std())
    Y = (
        rng.multinomial(1, mu)
        if family == "multinomial"
        else rng.poisson(mu)
        if family == "poisson"
        else rng.binomial(1, mu)
    )
    return X + 3, likelihood_of(Y.astype(float), family, link)


def likelihood_of(Y, family, link=None):
    return Likelihood(Data.of(np.zeros((len(Y), 0)), Y, family_named(family, link)))


def model_of(likelihood, X, ridge=0.0, covariance=None):
    return GLM.of(replace(likelihood.data, X=X), ridge, covariance)


def deviances(likelihood, X, fit):
    return likelihood.data.deviance(fit.on(replace(likelihood.data, X=X)))


def objective(X, likelihood, basis, ridge=0.0):
    """The definition, with every matrix formed."""
    G = np.linalg.qr(basis.T)[0]
    S = np.cov(X.T, bias=True) + ridge * np.eye(X.shape[1])
    volume = np.linalg.slogdet(G.T @ S @ G)[1] + np.linalg.slogdet(G.T @ np.linalg.solve(S, G))[1]
    return likelihood.fit((X - X.mean(axis=0)) @ G, ridge).loss + volume


def gradient(X, likelihood, basis, ridge=0.0, step=1e-5):
    """Central differences of the fourth order."""
    moves = step * np.eye(basis.size).reshape(-1, *basis.shape)
    values = [[objective(X, likelihood, basis + k * move, ridge) for k in (-2, -1, 1, 2)] for move in moves]
    return (np.array(values) @ [1, -8, 8, -1]).reshape(basis.shape) / (12 * step)


@every_kind
@pytest.mark.parametrize("collinear", [False, True])
def test_full_dimension_is_the_ordinary_regression(family, link, collinear):
    X, likelihood = draw(family, link, collinear=collinear)
    fit = fit_dense(model_of(likelihood, X), X.shape[1])
    ours = np.column_stack([fit.equation.intercept, fit.equation.coef])
    if family == "multinomial":
        peer = sm.MNLogit(likelihood.data.Y.argmax(axis=1), sm.add_constant(X)).fit(disp=0).params.T
        np.testing.assert_allclose(ours.sum(axis=0), 0, atol=1e-10)
        ours = ours[1:] - ours[0]
    else:
        links = {
            None: sm.families.links.Logit,
            "probit": sm.families.links.Probit,
            "cloglog": sm.families.links.CLogLog,
        }
        kind = sm.families.Poisson() if family == "poisson" else sm.families.Binomial(links[link]())
        result = sm.GLM(likelihood.data.Y, sm.add_constant(X), kind).fit(tol=1e-13)
        peer = result.params[None]
        assert fit.objective == pytest.approx(result.deviance / len(X))
    np.testing.assert_allclose(ours, peer, rtol=1e-6, atol=1e-6)
    assert not fit.separated


@every_kind
@pytest.mark.parametrize(("n", "p", "ridge", "collinear"), [(200, 6, 0, False), (200, 6, 0, True), (14, 16, 0.2, True)])
def test_dense_fit_is_stationary(family, link, n, p, ridge, collinear):
    X, likelihood = draw(family, link, n, p, collinear)
    fit = fit_dense(model_of(likelihood, X, ridge), 1 + (n > p))
    assert fit.converged
    assert fit.objective == pytest.approx(objective(X, likelihood, fit.components, ridge), abs=1e-9)
    assert np.abs(gradient(X, likelihood, fit.components, ridge)).max() < 1e-5


@pytest.mark.parametrize(("family", "link", "level"), [*((*kind, 0) for kind in KINDS), ("poisson", None, 6)])
@pytest.mark.parametrize("collinear", [False, True])
def test_sparse_fit_meets_the_optimality_conditions(family, link, level, collinear):
    X, likelihood = draw(family, link, collinear=collinear, level=level)
    fit = fit_sparse(model_of(likelihood, X), 2, 0.003)
    free = fit.weights > 0
    basis = np.linalg.solve(fit.components[:, ~free], fit.components)
    slope, penalty = gradient(X, likelihood, basis)[:, free], fit.alpha * fit.weights[free]
    lengths = np.linalg.norm(basis[:, free], axis=0)
    gaps = np.linalg.norm(slope + penalty * basis[:, free] / np.where(lengths, lengths, 1), axis=0)
    assert fit.converged
    assert (gaps - penalty * (lengths == 0)).max() < 1e-6 * np.exp(level)


def test_oracle_fit_is_stationary_on_its_support():
    X, likelihood = draw("binomial")
    support = np.arange(7) < 4
    fit = fit_oracle(model_of(likelihood, X), support, 2)
    assert not fit.equation.coef[:, ~support].any()
    assert fit.objective == pytest.approx(objective(X, likelihood, fit.components))
    assert np.abs(gradient(X, likelihood, fit.components)[:, support]).max() < 1e-6


@pytest.mark.parametrize("name", ["logit_horseshoecrab", "logit_logitS", "pois_horseshoecrab", "pois_poisS"])
def test_objective_is_no_larger_than_the_authors(peer, name):
    reference, X, Y = peer(f"egpls_{name}")
    poisson = name.startswith("pois")
    model = model_of(likelihood_of(Y, "poisson" if poisson else "binomial"), X)
    # Their objective holds the log-likelihood, and ours the deviance.
    saturated = -2 * np.mean(special.xlogy(Y, Y) - Y - special.gammaln(Y + 1)) if poisson else 0
    for theirs in (fit for fit in reference["fits"] if "error" not in fit):
        assert fit_dense(model, theirs["d"]).objective + saturated <= theirs["objective"]


@given(st.integers(0, 1000), st.sampled_from(KINDS))
def test_units_and_order_do_not_matter(seed, kind):
    X, likelihood = draw(*kind, p=5, seed=seed)
    fit, moved = (fit_dense(model_of(likelihood, table), 1) for table in (X, 1000 * X[:, ::-1]))
    np.testing.assert_allclose(1000 * moved.equation.coef[:, ::-1], fit.equation.coef, atol=1e-5)


@pytest.mark.parametrize(("family", "link"), KINDS[1:])
def test_separated_classes_get_a_finite_fit_that_predicts(family, link):
    X = np.random.default_rng(0).normal(size=(600, 6)) * [3, 1, 1, 1, 1, 1]
    labels = np.digitize(X[:, 0], [-1, 1] if family == "multinomial" else [0])
    likelihood = likelihood_of(np.eye(3)[labels] if family == "multinomial" else 1.0 * labels[:, None], family, link)
    fit = fit_sparse(GLM.of(replace(likelihood.data, X=X).take(np.arange(100))))
    assert fit.separated
    assert fit.converged
    assert deviances(likelihood, X, fit)[100:].mean() < 0.4


def test_an_absent_class_and_constant_data_stay_finite():
    X, likelihood = draw("multinomial")
    rows = likelihood.data.Y[:, 0] == 0
    fit = Likelihood(likelihood.data.take(rows)).fit(X[rows])
    assert fit.converged
    assert special.softmax(fit.eta, axis=1)[:, 0].max() < 1e-6
    assert not fit_sparse(model_of(likelihood_of(np.zeros((200, 1)), "poisson"), X)).equation.coef.any()
    flat = fit_sparse(model_of(likelihood, np.ones_like(X)))
    np.testing.assert_allclose(special.softmax(flat.equation.intercept), likelihood.data.Y.mean(axis=0))


def test_a_given_covariance_replaces_that_of_x():
    X, likelihood = draw("binomial")
    values, vectors = np.linalg.eigh(np.cov(X.T, bias=True) + np.diag(np.arange(7)))
    fit = dense_at(model_of(likelihood, X, covariance=(values, vectors.T)), 2)
    G = fit.components @ vectors
    volume = np.linalg.slogdet(G * values @ G.T)[1] + np.linalg.slogdet(G / values @ G.T)[1]
    assert fit.objective == pytest.approx(deviances(likelihood, X, fit).mean() + volume)


def test_sparse_probit_finds_every_clear_loading_and_no_other():
    """Every draw counts. A loading near 0 cannot be found at n = 1000, so it may go either way."""
    right = 0
    for seed in range(20):
        data = make_envelope(1000, 20, family="binomial", link="probit", random_state=seed)
        kept = EnvelopePLSClassifier(2, link="probit", covariance="sample").fit(data.data, data.target).support_
        right += kept[np.linalg.norm(data.components, axis=0) > 0.25].all() and not kept[5:].any()
    assert right >= 18


def test_the_default_keeps_the_envelope_of_correlated_effects_that_stepwise_tests_cannot_tell_apart():
    draws = (make_envelope(200, 10, 1, 1, family="binomial", random_state=seed) for seed in range(100, 110))
    assert sum(EnvelopePLSClassifier().fit(data.data, data.target).route_ == "average" for data in draws) <= 2


def test_the_criterion_chooses_the_best_exponent():
    data = make_envelope(200, 12, 3)
    moments = Moments.of(Data.of(data.data, data.target, family_named("gaussian")))
    scores = {
        exponent: min(tried.score for tried in fit_sparse(moments, 2, exponent=exponent).trials[1:])
        for exponent in EXPONENTS
    }
    assert fit_sparse(moments, 2, exponent=None).exponent == min(scores, key=scores.get)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_cross_validation_scores_and_chooses_by_held_out_loss(family):
    data = make_envelope(240, 10, family=family, random_state=1)
    X, y, folds = data.data, data.target, PredefinedSplit(np.arange(240) % 3)
    model = EnvelopePLSRegressor(family=family, covariance="sample", criterion="cv", exponent=2, cv=folds).fit(X, y)
    tried = model.selection_.query("stage == 'path'")
    assert model.converged_
    assert model.support_.sum() == tried["n_kept"][tried["score"].idxmin()]
    assert np.linalg.norm(model.coef_ - data.coef) < 0.3 * np.linalg.norm(data.coef)

    plain = EnvelopePLSRegressor(1, 0.01, family=family)
    fixed, held_out = (
        clone(plain).set_params(criterion="cv", cv=folds).fit(X, y),
        cross_val_predict(plain, X, y, cv=folds),
    )
    loss = np.mean((y - held_out) ** 2) / y.var() if family == "gaussian" else mean_poisson_deviance(y, held_out)
    assert fixed.selection_.query("stage == 'path'")["score"].min() == pytest.approx(loss)
    assert fixed.exponent_ == 2
    np.testing.assert_allclose(fixed.coef_, plain.fit(X, y).coef_, atol=1e-6)
