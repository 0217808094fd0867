"""Ordered classes, against statsmodels and against the model that made the data."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import widefit
from widefit import Scans, TensorGEEClassifier

STAGES = ["CN", "MCI", "AD", "late"]


def simulate(coef, subjects, seed, visits=3):
    """A subject's visits share part of a logistic error, so the cumulative logits hold for the population."""
    rng, n = np.random.default_rng(seed), subjects * visits
    images, age, offset = rng.normal(size=(n, *coef.shape)), rng.normal(size=n), rng.normal(0, 0.3, n)
    eta = images.reshape(n, -1) @ coef.ravel() + 0.5 * age + offset
    normal = 0.6 * rng.normal(size=subjects).repeat(visits) + 0.8 * rng.normal(size=n)
    cuts = np.array([-1.0, 0.5, 2.0])
    codes = ((eta + special.logit(special.ndtr(normal)))[:, None] > cuts).sum(axis=1)
    truth = np.diff(special.expit(cuts - eta[:, None]), prepend=0, append=1)
    who, times = np.divmod(np.arange(n), visits)
    scans = Scans(images, who, times, pd.DataFrame({"age": age}), offset=offset)
    y = pd.Series(pd.Categorical.from_codes(codes, STAGES, ordered=True))
    return SimpleNamespace(scans=scans, y=y, codes=codes, truth=truth, table=np.c_[age, images.reshape(n, -1)])


def plain(**arguments):
    return TensorGEEClassifier(1, **{"ordinal": True, "penalty": None, "correlation": "independence"} | arguments)


def square():
    coef = np.zeros((10, 10))
    coef[2:6, 3:7] = 0.45
    return coef


@pytest.fixture(scope="module")
def small():
    return simulate(np.array([0.8, -0.5, 0.0]), 70, seed=0)


@pytest.fixture(scope="module")
def imaged():
    study = simulate(square(), 150, seed=1)
    return study, TensorGEEClassifier(ordinal=True).fit(study.scans, study.y)


@pytest.mark.parametrize("correlation", ["independence", "exchangeable"])
def test_one_way_tensor_solves_the_equations_of_ordinal_gee(small, correlation):
    model = plain(correlation=correlation, moments="plain").fit(small.scans, small.y)
    structure = sm.cov_struct.Independence() if correlation == "independence" else sm.cov_struct.Exchangeable()
    gee = sm.OrdinalGEE(small.codes, small.table, small.scans.subjects, offset=small.scans.offset, cov_struct=structure)
    if correlation == "exchangeable":
        # The two estimate the correlation with different divisors, so statsmodels is held at ours.
        structure.dep_params, structure.update = model.correlation_params_[0], lambda params: None
    reference = gee.fit(ctol=1e-10)
    ours = np.r_[model.intercept_ - model.thresholds_, model.covariate_coef_, model.coef_]
    assert_allclose(ours, reference.params, rtol=0, atol=1e-5)

    found, covariance = model.inference(small.scans, small.y, "sandwich"), np.asarray(reference.cov_params())
    terms = np.eye(7)[[0, 3, 0, 0]] - np.eye(7)[[0, 0, 1, 2]] * np.c_[[0, 0, 1, 1]]
    assert found.table.index.tolist() == ["intercept", "age", "threshold MCI|AD", "threshold AD|late"]
    assert_allclose(found.table["std_error"], np.sqrt(np.diag(terms @ covariance @ terms.T)), rtol=1e-4)
    assert_allclose(found.std_error, np.sqrt(np.diag(covariance))[4:], rtol=1e-4)


def test_held_out_log_loss_is_near_that_of_the_true_model(imaged):
    new, model = simulate(square(), 1000, seed=2), imaged[1]
    found, rows = model.predict_proba(new.scans), np.arange(3000)
    assert model.classes_.tolist() == STAGES
    assert_allclose(found.sum(axis=1), 1)
    assert_array_equal(model.predict(new.scans), np.array(STAGES)[found.argmax(axis=1)])
    loss, least = (-np.log(own[rows, new.codes]).mean() for own in (found, new.truth))
    assert abs(loss - least) < 0.05
    assert widefit.evaluate(model, new.scans, new.y).scores.loc["widefit", "log_loss"] == pytest.approx(loss)


def test_the_default_fit_is_tested_and_saved(imaged, tmp_path):
    (study, model), inside = imaged, square() > 0
    table = model.inference(study.scans, study.y).table.iloc[1:]
    assert (np.abs(table["estimate"] - [0.5, 1.5, 3.0]) < 3 * table["std_error"]).all()
    region = model.region_test(study.scans, study.y, inside)
    assert abs(region.estimate - 0.45) < 3 * region.std_error < 0.45
    passes = model.association(study.scans, study.y).p_value <= 0.05
    assert passes[inside].sum() > 4 * passes[~inside].sum()
    model.save(tmp_path / "model.npz")
    assert_array_equal(
        widefit.load(tmp_path / "model.npz").predict_proba(study.scans), model.predict_proba(study.scans)
    )


def test_weights_repeat_visits_and_the_order_sets_the_signs(small):
    weights = np.random.default_rng(3).integers(0, 3, 210)
    rows = np.arange(210).repeat(weights)
    weighted = plain().fit(small.scans, small.y, sample_weight=weights)
    repeated = plain().fit(small.scans[rows], np.array([0, 0.5, 2, 10])[small.codes[rows]])
    assert_allclose(weighted.predict_proba(small.scans), repeated.predict_proba(small.scans), atol=1e-5)
    scans = Scans(small.scans.images, small.scans.subjects)
    rising, falling = plain().fit(scans, small.y), plain().fit(scans, small.y.cat.reorder_categories(STAGES[::-1]))
    assert_allclose(rising.coef_, -falling.coef_, atol=1e-5)


def test_validation_keeps_the_order_and_has_ordinal_baselines(small):
    train, test = np.arange(150), np.arange(150, 210)
    found = widefit.validate(plain(), small.scans, small.y, cv=[(train, test)])
    assert found.classes.tolist() == STAGES
    for name, rank in (("widefit", 1), ("covariates only", 0)):
        own = plain().set_params(rank=rank).fit(small.scans[train], small.y[train])
        assert_allclose(found.predictions[name], own.predict_proba(small.scans[test]), atol=1e-3)


def test_given_folds_blocks_slopes_dropout_and_the_bootstrap():
    study = simulate(np.full((4, 4), 0.4), 80, seed=4)
    kept = np.flatnonzero((study.scans.times < 2) | (study.scans.subjects % 3 > 0))
    scans, y = study.scans[kept], study.y[kept]
    folds = [(np.flatnonzero(scans.subjects % 2 != k), np.flatnonzero(scans.subjects % 2 == k)) for k in (0, 1)]
    model = TensorGEEClassifier(ordinal=True, cv=folds, downsample=2, time_effect=True, dropout="weighted")
    model.fit(scans, y)
    assert model.dropout_.share == pytest.approx(27 / 80)
    assert model.n_samples_ == len(kept)
    assert abs(model.coef_.mean() - 0.4) < 0.15
    assert_allclose(model.thresholds_, [0, 1.5, 3], atol=0.7)
    assert model.association(scans, y, slope=True).p_value.min() > 0.01
    model = plain().fit(scans, y)
    drawn, formula = (model.inference(scans, y, method, n_boot=30).table for method in ("bootstrap", "auto"))
    assert_allclose(drawn["std_error"], formula["std_error"], rtol=0.5)


def test_what_cannot_be_served_is_refused(small):
    scans, y = small.scans, small.y
    model = plain().fit(scans, y)
    with pytest.raises(ValueError, match="no forecast"):
        model.forecast(scans, scans, y)
    with pytest.raises(ValueError, match="trusts the working correlation"):
        model.inference(scans, y, "model")
    with pytest.raises(ValueError, match="cannot place in time"):
        plain(correlation="ar1").fit(scans, y)
    with pytest.raises(ValueError, match="late only in rows of weight 0"):
        plain().fit(scans, y, sample_weight=small.codes < 3)
    with pytest.raises(ValueError, match="210 different values"):
        plain().fit(scans, small.table[:, 0])
    with pytest.raises(ValueError, match="ordinal=True"):
        TensorGEEClassifier().fit(scans, y)


def test_an_average_serves_a_map_that_is_not_of_low_rank():
    coef = np.random.default_rng(5).normal(0, 0.25, (6, 6))
    study, new = simulate(coef, 200, seed=6), simulate(coef, 1000, seed=7)
    model, rows = TensorGEEClassifier(ordinal=True).fit(study.scans, study.y), np.arange(3000)
    assert model.route_ == "average"
    assert np.log(new.truth[rows, new.codes] / model.predict_proba(new.scans)[rows, new.codes]).mean() < 0.05
