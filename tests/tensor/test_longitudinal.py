"""The map of change over time, and drop-out, against statsmodels on columns built by hand."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from widefit import Scans, TensorGEERegressor, load
from widefit.datasets import make_scans

STUDY = make_scans(np.array([1.0, 0, -0.5]), 80, 4, n_covariates=1)
IMAGES, TIMES = STUDY.images + 3, 2 + 0.5 * STUDY.times
Y = STUDY.y + TIMES * (IMAGES @ [0, 0.8, 0] - 3)


@pytest.mark.parametrize("time_is_a_covariate", [False, True])
def test_a_time_effect_at_full_rank_is_gee_on_the_products(time_is_a_covariate, tmp_path):
    covariates = np.column_stack([STUDY.covariates, 12 * TIMES + 1] if time_is_a_covariate else [STUDY.covariates])
    scans = Scans(IMAGES, STUDY.subjects, TIMES, covariates)
    model = TensorGEERegressor(2, penalty=None, correlation="independence", time_effect=True).fit(scans, Y)
    model.save(tmp_path / "model.npz")
    model, own_time = load(tmp_path / "model.npz"), [] if time_is_a_covariate else [TIMES]
    peer = sm.OLS(Y, np.column_stack([np.ones(320), covariates, IMAGES, IMAGES * TIMES[:, None], *own_time])).fit()
    found = [model.intercept_, *model.covariate_coef_, *model.coef_, *model.slope_coef_, model.time_coef_]
    assert_allclose(found, [*peer.params, *[0] * time_is_a_covariate], atol=1e-5)
    assert_allclose(model.predict(scans), peer.fittedvalues, atol=1e-5)
    assert_allclose(model.factors_[0].sum(axis=1), model.coef_)
    assert (model.association(scans, Y, slope=True).p_value < 0.05).tolist() == [False, True, False]
    assert_allclose(model.inference(scans, Y).table["estimate"].iloc[1], peer.params[1], atol=0.02)


def test_a_time_effect_needs_times():
    model, plain = TensorGEERegressor(1, penalty=None, time_effect=True), Scans(IMAGES, STUDY.subjects)
    with pytest.raises(ValueError, match="their times"):
        model.fit(plain, Y)
    with pytest.raises(ValueError, match="their times"):
        model.fit(Scans(IMAGES, STUDY.subjects, TIMES), Y).predict(plain)
    with pytest.raises(ValueError, match="time_effect=True"):
        TensorGEERegressor(0).fit(plain, Y).association(plain, Y, slope=True)


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_the_dropout_test_and_weights_are_those_of_a_logistic_model(jitter):
    rng = np.random.default_rng(0)
    y, visit = STUDY.y.reshape(80, 4), STUDY.times.reshape(80, 4)
    leaves = rng.logistic(size=y.shape) > 1.5 + 0.5 * y
    seen = np.cumsum(leaves, axis=1) == leaves
    at_risk, before = seen & (visit < 3), np.column_stack([y[:, 0], y[:, :3]])
    design = np.dstack([visit[:, :, None] == range(3), STUDY.covariates.reshape(80, 4), y, before])
    null, full = (sm.Logit(leaves[at_risk], design[at_risk][:, :k]).fit(disp=False) for k in (4, 6))
    staying = 1 - full.predict(design.reshape(320, -1)).reshape(80, 4)
    weights, rows = (staying / staying.cumprod(axis=1)).ravel(), rng.permutation(np.flatnonzero(seen))
    scans = Scans(IMAGES, STUDY.subjects, TIMES + jitter * rng.normal(size=320), STUDY.covariates)[rows]
    model = TensorGEERegressor(1, penalty=None, dropout="weighted").fit(scans, STUDY.y[rows])
    assert np.log(model.dropout_.p_value) == pytest.approx(null.llf - full.llf, abs=1e-3)
    assert model.dropout_.share == pytest.approx(1 - seen[:, 3].mean())
    columns = np.column_stack([np.ones(320), STUDY.covariates, IMAGES])[rows]
    peer = sm.GEE(STUDY.y[rows], columns, scans.subjects, weights=weights[rows]).fit()
    assert_allclose(model.coef_, peer.params[2:], atol=1e-4)
    assert_allclose(model.inference(scans, STUDY.y[rows], "sandwich").std_error, peer.bse[2:], rtol=1e-3)


def test_a_complete_study_has_no_dropout_and_weights_need_independence():
    scans = Scans(IMAGES, STUDY.subjects, TIMES)
    assert TensorGEERegressor(0, dropout="weighted").fit(scans, Y).dropout_ is None
    with pytest.raises(ValueError, match="only under independence"):
        TensorGEERegressor(0, dropout="weighted", correlation="ar1").fit(scans, Y)
