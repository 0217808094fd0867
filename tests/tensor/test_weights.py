"""Weights, offsets, text covariates and the negative binomial, against repeated rows and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor, load
from widefit.datasets import make_scans, make_signal

WEIGHTS = np.random.default_rng(3).integers(0, 4, 180)


def scans_of(study, **others):
    return Scans(study.images, study.subjects, study.times, study.covariates, **others)


def terms(model):
    return np.concatenate([[model.intercept_], model.covariate_coef_, model.coef_.ravel()])


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gaussian", {"penalty": None}),
        ("gaussian", {"penalty": None, "moments": "plain", "correlation": "independence"}),
        ("gaussian", {"penalty": "fused", "alpha": 1.0}),
        ("poisson", {"penalty": "lasso", "alpha": 0.5}),
        ("binomial", {"penalty": "ridge", "alpha": 20}),
    ],
)
def test_a_weight_repeats_or_removes_a_row(family, settings):
    study = make_scans(make_signal("cubes", (7, 6)), 60, 3, family=family, n_covariates=2)
    scans, rows = scans_of(study), np.repeat(np.arange(180), WEIGHTS)
    kind, more = (TensorGEEClassifier, {}) if family == "binomial" else (TensorGEERegressor, {"family": family})
    weighted = kind(2, **settings, **more).fit(scans, study.y, sample_weight=WEIGHTS)
    repeated = kind(2, **settings, **more).fit(scans[rows], study.y[rows])
    assert_allclose(terms(weighted), terms(repeated), atol=1e-6)
    assert_allclose([weighted.scale_, *weighted.working_params_], [repeated.scale_, *repeated.working_params_], 1e-6)
    if not settings["penalty"]:
        found = weighted.inference(scans, study.y, sample_weight=WEIGHTS)
        assert_allclose(found.std_error, repeated.inference(scans[rows], study.y[rows]).std_error, rtol=1e-5)


@pytest.mark.parametrize("correlation", ["ar1", "unstructured"])
def test_under_a_timed_correlation_equal_weights_repeat_a_subject(correlation):
    study = make_scans(make_signal("square", (4, 4)), 60, 3)
    again = np.flatnonzero(study.subjects % 3 == 0)
    rows = np.concatenate([np.arange(180), again])
    copies = Scans(study.images[rows], np.append(study.subjects, -1 - study.subjects[again]), study.times[rows])
    model = TensorGEERegressor(1, penalty=None, correlation=correlation)
    expected = terms(model.fit(copies, study.y[rows]))
    model.fit(copies[:180], study.y, sample_weight=1 + (study.subjects % 3 == 0))
    assert_allclose(terms(model), expected, atol=1e-6)


@pytest.mark.parametrize("correlation", ["independence", "exchangeable"])
def test_weights_and_an_offset_match_statsmodels(correlation):
    study = make_scans(np.array([0.3, -0.2, 0.1]), 60, 3, family="poisson", n_covariates=1)
    offset, rows = np.log(np.random.default_rng(1).uniform(0.5, 2, 180)), np.repeat(np.arange(180), WEIGHTS)
    scans, design = scans_of(study, offset=offset), np.column_stack([np.ones(180), study.covariates, study.images])
    model = TensorGEERegressor(1, penalty=None, family="poisson", correlation=correlation, moments="plain")
    if correlation == "independence":
        weights, rows, others = WEIGHTS + 0.25, np.arange(180), {"weights": WEIGHTS + 0.25}
    else:
        weights, others = WEIGHTS, {"cov_struct": sm.cov_struct.Exchangeable()}
    gee = sm.GEE(
        study.y[rows], design[rows], study.subjects[rows], None, sm.families.Poisson(), offset=offset[rows], **others
    )
    peer = gee.fit(ddof_scale=0, scale="X2", ctol=1e-6, maxiter=200)
    assert_allclose(terms(model.fit(scans, study.y, sample_weight=weights)), peer.params, atol=1e-6)
    assert_allclose(model.predict(scans)[rows], peer.fittedvalues, rtol=1e-5)
    found = model.inference(scans, study.y, "sandwich", sample_weight=weights)
    assert_allclose([*found.table["std_error"], *found.std_error], peer.bse, rtol=1e-5)


def test_the_negative_binomial_matches_its_maximum_likelihood(tmp_path):
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(300, 3)), rng.uniform(1, 5, 300)
    y = rng.poisson(exposure * np.exp(X @ [0.5, 0, -0.3]) * rng.gamma(2, 0.5, 300))
    scans = Scans(X, np.arange(300) // 2, offset=np.log(exposure))
    model = TensorGEERegressor(1, penalty=None, family="negative-binomial", correlation="independence")
    model.fit(scans, y).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    peer = sm.NegativeBinomial(y, sm.add_constant(X), exposure=exposure).fit(method="newton", disp=False)
    assert_allclose([*terms(model), model.dispersion_], peer.params, atol=1e-5)
    assert_allclose(model.inference(scans, y, "model").std_error, peer.bse[1:4], rtol=0.1)


def test_an_offset_is_a_known_part_of_the_response_in_the_default_fit():
    study = make_scans(np.random.default_rng(0).normal(0, 0.15, (6, 6)), 50, 3)
    offset = np.random.default_rng(1).normal(0, 5, 150)
    plain, shifted = scans_of(study), scans_of(study, offset=offset)
    # Folds are stratified by the response, so they are given.
    folds = [(study.subjects % 4 != k, study.subjects % 4 == k) for k in range(4)]
    expected = TensorGEERegressor(cv=folds).fit(plain, study.y)
    model = TensorGEERegressor(cv=folds).fit(shifted, study.y + offset)
    assert model.route_ == "average"
    assert_allclose(model.predict(shifted), expected.predict(plain) + offset, atol=1e-3)
    forecast = model.forecast(shifted, shifted, study.y + offset)
    assert_allclose(forecast, expected.forecast(plain, plain, study.y) + offset, atol=1e-3)


def test_text_covariates_are_indicators_after_saving_too(tmp_path):
    study = make_scans(make_signal("square", (4, 4)), 60, 2, n_covariates=0)
    site = np.array(["Leeds", "Basel", "Oslo"])[study.subjects % 3]
    scans, y = Scans(study.images, study.subjects, covariates=pd.DataFrame({"site": site})), study.y + (site == "Oslo")
    coded = Scans(study.images, study.subjects, covariates=1.0 * (site[:, None] == ["Leeds", "Oslo"]))
    TensorGEERegressor(1, penalty=None).fit(scans, y).save(tmp_path / "model.npz")
    model, expected = load(tmp_path / "model.npz"), TensorGEERegressor(1, penalty=None).fit(coded, y)
    alone = Scans(study.images[4:5], [0], covariates=pd.DataFrame({"site": site[4:5]}))
    assert_allclose(model.predict(alone), expected.predict(coded)[4:5])
    assert list(model.inference(scans, y).table.index) == ["intercept", "site=Leeds", "site=Oslo"]


def test_weights_serve_reduced_images_and_their_inference():
    study, rows = make_scans(make_signal("square", (6, 6)), 60, 3), np.repeat(np.arange(180), WEIGHTS)
    scans, model = scans_of(study), TensorGEERegressor(1, penalty=None, downsample=2)
    expected = model.fit(scans[rows], study.y[rows]).association(scans[rows], study.y[rows])
    found = model.fit(scans, study.y, sample_weight=WEIGHTS).association(scans, study.y, sample_weight=WEIGHTS)
    assert_allclose(found.statistic, expected.statistic, atol=1e-4)


@pytest.mark.parametrize(("settings", "weight"), [({"rank": 1, "penalty": "lasso", "alpha": 1}, 1 / 180), ({}, 500)])
def test_weights_are_relative_if_small_and_in_tuning(settings, weight):
    study, model = make_scans(make_signal("square", (4, 4)), 60, 3), TensorGEERegressor(**settings)
    expected = terms(model.fit(scans_of(study), study.y))
    assert_allclose(terms(model.fit(scans_of(study), study.y, sample_weight=weight)), expected, atol=1e-6)
