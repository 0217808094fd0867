"""Forecasts against the conditional mean of a normal vector, found from its precision matrix."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor, load
from widefit.datasets import make_scans, make_signal
from widefit.tensor.visits import Visits

STUDY = make_scans(0.2 * make_signal("square", (4, 5)), 60, 4)
TIMES = np.array([0.0, 1, 4, 6])
SCANS = Scans(STUDY.images, STUDY.subjects, TIMES[STUDY.times.astype(int)])
LAST = SCANS.times == 6


def fitted(correlation, y=STUDY.y, **settings):
    return TensorGEERegressor(1, penalty=None, correlation=correlation, **settings).fit(SCANS, y)


def matrix_of(model):
    upper, pairs = np.zeros((4, 4)), np.triu_indices(4, 1)
    if model.correlation_ != "independence":
        lags = (TIMES - TIMES[:, None])[pairs]
        upper[pairs] = model.correlation_params_ ** (lags if model.correlation_ == "ar1" else 1)
    return upper + upper.T + np.eye(4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("correlation", ["independence", "exchangeable", "ar1", "unstructured"])
def test_conditional_normal_mean(correlation, family, tmp_path):
    y = np.round(20 + 2 * STUDY.y)
    fitted(correlation, y, family=family).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    mu, precision = model.predict(SCANS).reshape(-1, 4), np.linalg.inv(matrix_of(model))
    deviation = np.sqrt(mu) if family == "poisson" else np.ones_like(mu)
    residuals = (y.reshape(-1, 4) - mu) / deviation
    expected = mu[:, 3] - deviation[:, 3] * (residuals[:, :3] @ precision[3, :3]) / precision[3, 3]
    assert_allclose(model.forecast(SCANS[LAST], SCANS[::-1], y[::-1]), expected)
    working = model._working_correlation(Visits.of(np.zeros(3), TIMES[[0, 2, 3]]))
    assert_allclose(
        matrix_of(model)[np.ix_([0, 2, 3], [0, 2, 3])] @ working.solve(np.arange(3.0)), [0, 1, 2], atol=1e-9
    )


def test_first_visits_and_new_subjects_get_the_mean():
    model = fitted("exchangeable")
    first, new = SCANS[SCANS.times == 0], SCANS[40:]
    assert_allclose(model.forecast(first, SCANS, STUDY.y), model.predict(first))
    assert_allclose(model.forecast(new, SCANS[:40], STUDY.y[:40]), model.predict(new))
    assert_allclose(model.forecast(new, SCANS[:0], []), model.predict(new))


def test_without_times_the_visits_follow_the_history():
    plain, numbered = Scans(STUDY.images, STUDY.subjects), Scans(STUDY.images, STUDY.subjects, STUDY.times)
    model = TensorGEERegressor(1, penalty=None, correlation="ar1")
    forecasts = [model.fit(X, STUDY.y).forecast(X[LAST], X[~LAST], STUDY.y[~LAST]) for X in (plain, numbered)]
    assert_allclose(*forecasts)
    with pytest.raises(ValueError, match="in history too"):
        TensorGEERegressor(0).fit(plain, STUDY.y).forecast(plain[LAST], plain, STUDY.y)
    with pytest.raises(ValueError, match="with times"):
        model.forecast(plain, numbered, STUDY.y)


def test_probabilities_follow_the_earlier_labels():
    labels = np.where(STUDY.y > np.median(STUDY.y), "well", "ill")
    model = TensorGEEClassifier(1, penalty=None).fit(SCANS, labels)
    ill, well = (model.forecast(SCANS[LAST], SCANS, [label] * len(SCANS)) for label in ("ill", "well"))
    assert (ill[:, 1] < model.predict_proba(SCANS[LAST])[:, 1]).all()
    assert (well[:, 1] > ill[:, 1]).all()
    assert min(ill.min(), well.min()) > 0
    with pytest.raises(ValueError, match="unsure"):
        model.forecast(SCANS, SCANS, ["unsure"] * len(SCANS))


def test_a_time_that_an_unstructured_fit_never_saw():
    with pytest.raises(ValueError, match=r"times holds 9"):
        fitted("unstructured").forecast(Scans(STUDY.images[:1], [0], [9]), SCANS, STUDY.y)


def test_predictions_do_not_load_the_compiler(tmp_path):
    fitted("ar1", downsample=2).save(tmp_path / "model.npz")
    code = (
        "import sys, numpy as np, widefit; scans = widefit.Scans(np.ones((2, 4, 5)), [0, 0], [0, 1]);"
        "widefit.load(sys.argv[1]).forecast(scans, scans, [1, 2]); print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.npz"], text=True) == "False\n"
