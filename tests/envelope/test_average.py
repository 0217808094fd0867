"""The default on tables: when it averages, what the average is, and `max_features` and `nonlinear`."""

import re

import numpy as np
import pandas as pd
import pytest
from envelope.test_routes import by_fifths, spectra
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, RidgeCV

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor, load
from widefit.core.selection import Selection
from widefit.datasets import load_tecator


def many_weak_effects(n, p=150, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 6)) @ rng.normal(size=(6, p)) / 2 + rng.normal(size=(n, p))
    eta = X @ rng.normal(size=p)
    return X, 3 * eta / eta.std(), rng


def test_many_weak_effects_give_an_average_that_is_one_equation():
    X, eta, rng = many_weak_effects(1080)
    y = eta + rng.normal(size=1080)
    model = EnvelopePLSRegressor().fit(X[:80], y[:80])
    members = model.selection_.query("weight > 0")
    assert model.route_ == "average"
    assert len(members) > 1
    assert members["weight"].sum() == pytest.approx(1)
    ordered = members.sort_values("cv_loss")
    assert (ordered["weight"] / ordered["prior"].fillna(1)).is_monotonic_decreasing
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_)
    assert np.corrcoef(model.transform(X)[:, 0], model.predict(X))[0, 1] ** 2 == pytest.approx(1)
    assert model.distances(X[80:])["outside"].mean() < 0.05
    peer = RidgeCV(np.logspace(-1, 4, 20)).fit(X[:80], y[:80])
    assert model.score(X[80:], y[80:]) > peer.score(X[80:], y[80:]) - 0.03


def test_a_few_strong_effects_keep_their_short_list():
    exact = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(90, 400))
        model = EnvelopePLSRegressor().fit(X, X[:, :4] @ [1, -1, 1.5, 1] + rng.normal(size=90))
        exact += np.flatnonzero(model.support_).tolist() == [0, 1, 2, 3]
    assert exact >= 7


@pytest.mark.parametrize("variances", [(0.3, 1), (50, 100)])
def test_an_envelope_of_all_columns_is_found_and_beats_least_squares(variances):
    errors = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        axes = np.linalg.qr(rng.normal(size=(20, 20)))[0]
        X = rng.normal(size=(600, 20)) * np.sqrt([*rng.uniform(*variances, 2), *rng.uniform(4, 25, 18)]) @ axes.T
        means = X @ axes[:, :2] @ rng.normal(size=(2, 3))
        Y = 2 * means / means.std() + rng.normal(size=(600, 3))
        fits = (model.fit(X[:70], Y[:70]) for model in (EnvelopePLSRegressor(), LinearRegression()))
        errors.append([np.square(fit.predict(X[70:]) - Y[70:]).mean() for fit in fits])
    own, least_squares = np.mean(errors, axis=0)
    assert own < 0.95 * least_squares


def test_more_strong_effects_than_a_short_screen_holds_are_fitted_as_well_as_by_the_lasso():
    ratios = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(800, 4)) @ rng.normal(size=(4, 500)) / 2 + rng.normal(size=(800, 500))
        y = X[:, :60] @ rng.normal(size=60) + rng.normal(size=800)
        fits = (model.fit(X[:250], y[:250]) for model in (EnvelopePLSRegressor(), LassoCV(alphas=20, tol=1e-3)))
        own, lasso = (np.std(fit.predict(X[250:]) - y[250:]) for fit in fits)
        ratios.append(own / lasso)
    assert np.mean(ratios) < 1.1


def test_responses_with_predictors_of_their_own_lose_little_by_being_fitted_together():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 301))
    Y = X[:, :24].reshape(600, 6, 4).sum(axis=2) + 3 * X[:, -1:] + rng.normal(size=(600, 6)) / 2
    model = EnvelopePLSRegressor(covariates=[300])
    alone = np.column_stack([model.fit(X[:100], y[:100]).predict(X[100:]) for y in Y.T])
    together = model.fit(X[:100], np.column_stack([Y, np.ones(600)])[:100]).predict(X[100:])
    assert np.std(together[:, :6] - Y[100:]) < 1.15 * np.std(alone - Y[100:])
    assert_allclose(together[:, 6], 1)


def test_the_average_is_stretched_only_where_that_is_safe():
    slopes = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        factors = rng.normal(size=(80, 3))
        X, eta = factors @ rng.normal(size=(3, 200)) + 3 * rng.normal(size=(80, 200)), factors.sum(axis=1)
        fits = (
            EnvelopePLSRegressor().fit(X, eta),
            EnvelopePLSRegressor(family="poisson").fit(X, rng.poisson(np.exp(eta))),
        )
        assert fits[0].predict(X).mean() == pytest.approx(eta.mean(), abs=0.02)
        slopes.append([fit.selection_["slope"].max() for fit in fits])
    measured, counted = np.transpose(slopes)
    assert counted.max() <= 1 < measured.mean() < 1.25


def test_large_counts_do_not_hide_the_predictors_and_an_exposure_adds_none():
    found, false = [], 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        exposure = rng.normal(size=120)
        X = np.column_stack([rng.normal(size=(120, 200)) + np.outer(exposure, np.arange(200) % 2), exposure])
        model = EnvelopePLSRegressor(family="poisson", offset=200)
        model.fit(X, rng.poisson(np.exp(2 + X[:, :16:2].sum(axis=1) / 2 + exposure)))
        found.append(np.isin(np.argsort(-model.coef_[:200])[:8], range(0, 16, 2)).sum())
        false += model.fit(X, rng.poisson(np.exp(exposure))).coef_[:200].any()
    assert np.mean(found) >= 7.5
    assert false <= 1


def test_noise_gives_the_mean():
    """The rate is about 93%, and 24 of 30 is three standard errors below that."""
    draws = (np.random.default_rng(seed).normal(size=(50, 401)) for seed in range(30))
    assert sum(not EnvelopePLSRegressor().fit(own[:, 1:], own[:, 0]).coef_.any() for own in draws) >= 24


def test_the_likelihood_shows_an_effect_that_folds_cannot(monkeypatch):
    monkeypatch.setattr(Selection, "clearly_better", lambda *_: False)
    rng = np.random.default_rng(0)
    factors, noise = rng.normal(size=(80, 5)), rng.normal(size=(80, 301))
    X, y = factors @ rng.normal(size=(5, 300)) / 2 + noise[:, 1:], factors.sum(axis=1) / 3 + noise[:, 0]
    assert EnvelopePLSRegressor().fit(X, y).route_ == "average"
    assert not EnvelopePLSRegressor().fit(X, noise[:, 0]).coef_.any()
    assert not EnvelopePLSRegressor().fit(X, y, groups=np.arange(80) // 2).coef_.any()


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_calibrated_and_the_first_scores_part_the_classes(classes):
    confidence, right = [], []
    for seed in range(3):
        X, _, rng = many_weak_effects(1200, 60, seed)
        y = np.argmax(X @ rng.normal(size=(60, classes)) / 6 + rng.gumbel(size=(1200, classes)), axis=1)
        model = EnvelopePLSClassifier().fit(X[:200], y[:200])
        confidence.append(model.predict_proba(X[200:]).max(axis=1).mean())
        right.append(model.score(X[200:], y[200:]))
        scores = model.transform(X)[:, : classes - 1]
        assert LinearDiscriminantAnalysis().fit(scores, y).score(scores[200:], y[200:]) > right[-1] - 0.03
    assert np.mean(confidence) == pytest.approx(np.mean(right), abs=0.06)


def test_a_classifiers_short_list_is_less_sure_than_maximum_likelihood_on_it():
    """The true chance that each answer is right is known, so the gaps have little noise."""
    gaps = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(580, 300))
        chance = expit(X[:, :4] @ [1.6, 0.8, 0.6, 0.4])
        y = rng.random(80) < chance[:80]
        model = EnvelopePLSClassifier().fit(X[:80], y)
        if model.route_ == "stepwise":
            plain = LogisticRegression(alpha=0).fit(X[:80, model.support_], y)
            share = np.linalg.norm(model.coef_) / np.linalg.norm(plain.coef_)
            if model.support_.sum() == 1:
                assert float(re.findall(r"multiplied by ([\d.]+)", model.selection_rule_)[0]) == pytest.approx(
                    share, 0.01
                )
            stated = np.array([model.predict_proba(X[80:]), plain.predict_proba(X[80:, model.support_])])[..., 1]
            gaps.append(np.where(stated > 0.5, stated - chance[80:], chance[80:] - stated).mean(axis=1))
    own, likeliest = np.mean(gaps, axis=0)
    assert len(gaps) >= 10
    assert abs(own) < min(likeliest, 0.03)


@pytest.mark.parametrize("spread", [0.5, 3])
def test_many_effects_are_found_in_columns_of_mixed_units(spread):
    X, eta, rng = many_weak_effects(1100)
    y, units = eta + rng.normal(size=1100), rng.lognormal(0, spread, X.shape[1])
    alike, mixed = (EnvelopePLSRegressor().fit(own[:100], y[:100]).score(own[100:], y[100:]) for own in (X, X * units))
    assert mixed > alike - 0.03 > 0.5


def test_derivatives_fold_into_an_equation_on_the_raw_spectrum():
    X, y = spectra(260, 200)
    rng, axis = np.random.default_rng(1), np.arange(900, 1300, 2)
    drift = np.polynomial.legendre.legvander(np.linspace(-1, 1, 200), 3).T
    X = pd.DataFrame(X + 5 * rng.normal(size=(260, 4)) @ drift, columns=axis).assign(moisture=rng.normal(size=260))
    y = y + 0.1 * X["moisture"]
    model = EnvelopePLSRegressor().fit(X[:60], y[:60])
    assert model.selection_["columns"].str.startswith("derivative").any()
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_)
    assert model.score(X[60:], y[60:]) > 0.95
    assert 0 < model.bands_["n_kept"].sum() < 150
    turned = EnvelopePLSRegressor().fit(X.iloc[59::-1, ::-1], y[59::-1])
    assert_allclose(turned.predict(X), model.predict(X), atol=1e-3)


@pytest.mark.parametrize("most", [1, 4, 25])
@pytest.mark.parametrize("kind", ["one", "three", "classes"])
def test_max_features_is_a_limit_besides_the_covariates(kind, most):
    X, eta, rng = many_weak_effects(600, 80)
    Y = np.column_stack([eta + 3 * X[:, 1], X[:, 2], X[:, 3]]) + rng.normal(size=(600, 3))
    y = {"one": Y[:, 0], "three": Y, "classes": Y[:, 0] > 0}[kind]
    model = (EnvelopePLSClassifier if kind == "classes" else EnvelopePLSRegressor)(max_features=most, covariates=[0])
    coef = np.atleast_2d(model.fit(X[:100], y[:100]).coef_)
    assert coef[:, 0].all()
    assert 0 < coef[:, 1:].any(axis=0).sum() <= most
    assert model.score(X[100:], y[100:]) > (0.65 if kind == "classes" else 0.1)


def test_nonlinear_members_bend_and_are_saved(tmp_path):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(650, 4)) * [1, 100, 1, 1]
    y = X[:, 0] ** 2 + X[:, 0] * X[:, 1] / 100 + X[:, 2] + 0.2 * rng.normal(size=650)
    model = EnvelopePLSRegressor(nonlinear=True).fit(X[:150], y[:150])
    model.save(tmp_path / "model.npz")
    assert model.score(X[150:], y[150:]) > 0.9
    assert_allclose(load(tmp_path / "model.npz").predict(X[150:151]), model.predict(X[150:])[:1])


def test_nonlinear_members_follow_tecator_s_curve():
    data = load_tecator()
    fat = data.target["fat"].to_numpy()
    assert np.sqrt(np.mean((by_fifths(EnvelopePLSRegressor(nonlinear=True), data.data, fat) - fat) ** 2)) < 0.8


@pytest.mark.parametrize("criterion", ["bic", "aic", "lrt"])
def test_a_named_criterion_or_exponent_is_honoured_on_wide_data(criterion):
    X, eta, _ = many_weak_effects(40)
    model = EnvelopePLSRegressor(criterion=criterion, exponent=4).fit(X, eta)
    dense = model.selection_.query("stage == 'dense'")
    charge = 2 if criterion == "aic" else np.log(40)
    assert (model.route_, model.exponent_) == ("stepwise", 4)
    assert_allclose(dense["score"], 40 * dense["objective"] + charge * dense["n_components"])


@pytest.mark.parametrize(("shape", "route"), [((60, 8), "paper"), ((20, 30), "spice")])
def test_one_argument_asks_for_the_paper_s_estimator(shape, route):
    X, eta, _ = many_weak_effects(*shape)
    assert EnvelopePLSRegressor(1, route="paper").fit(X, eta).route_ == route


@pytest.mark.parametrize(
    "settings",
    [
        {"nonlinear": True, "n_components": 2},
        {"max_features": 3, "alpha": 0.1},
        {"route": "paper", "covariance": "ridge"},
    ],
)
def test_arguments_that_cannot_both_hold_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        EnvelopePLSRegressor(**settings).fit(*many_weak_effects(30)[:2])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_the_decision_function_s_sign_is_the_likelier_class(link):
    X, eta, rng = many_weak_effects(400, 3)
    model = EnvelopePLSClassifier(3, 0, link=link).fit(X, eta + 3 * rng.logistic(size=400) > 0)
    assert ((model.decision_function(X) > 0) == (model.predict_proba(X)[:, 1] > 0.5)).all()


def test_balanced_classes_are_weighted_rows():
    X, eta, rng = many_weak_effects(200, 3)
    y = eta + 2 * rng.logistic(size=200) > 4
    weights = np.where(y, (~y).sum() / y.sum(), 1)
    for class_weight in ("balanced", {True: weights.max()}):
        model = EnvelopePLSClassifier(3, 0, class_weight=class_weight).fit(X, y)
        assert_allclose(model.coef_, EnvelopePLSClassifier(3, 0).fit(X, y, sample_weight=weights).coef_, atol=1e-7)
