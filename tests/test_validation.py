import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from widefit import (
    SIMPLS,
    EnvelopePLSClassifier,
    EnvelopePLSRegressor,
    Scans,
    TensorGEEClassifier,
    TensorGEERegressor,
    baselines,
    validate,
)
from widefit.datasets import make_envelope, make_scans, make_signal


def test_predictions_are_those_of_refits_without_each_fold():
    data = make_envelope(60, 8, 2)
    found = validate(SIMPLS(2), pd.DataFrame(data.data), data.target)
    expected = cross_val_predict(SIMPLS(2), data.data, data.target, cv=PredefinedSplit(found.folds))
    assert_allclose(found.predictions["widefit"], expected)
    assert found.scores.loc["widefit", "r2"] == pytest.approx(r2_score(data.target, expected))
    assert list(found.scores.index) == ["widefit", "mean", "tuned PLS", "lasso"]


@pytest.mark.parametrize("p", [6, 60])
def test_the_lasso_baseline_is_scikit_learn_s(p):
    data = make_envelope(50, p)
    X, y, train, test = data.data, data.target, np.arange(40), np.arange(40, 50)
    Z = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
    largest = np.abs(Z[train].T @ y[train]).max() / 40
    peer = Lasso(baselines.LASSO_SHARES[8] * largest, tol=1e-12, max_iter=10**5).fit(Z[train], y[train])
    assert_allclose(baselines._lasso(X, y[:, None], (train, test))[8, :, 0], peer.predict(Z[test]), atol=1e-6)


def test_noise_with_replicates_is_no_better_than_the_mean():
    found = []
    for seed in range(6):
        rng, groups = np.random.default_rng(seed), np.repeat(np.arange(20), 3)
        X = rng.standard_normal((20, 40))[groups] + 0.05 * rng.standard_normal((60, 40))
        found.append(validate(EnvelopePLSRegressor(), X, rng.standard_normal(20)[groups], groups))
        assert (np.ptp(found[-1].folds.reshape(20, 3), axis=1) == 0).all()
    assert np.mean([each.scores["r2"] for each in found], axis=0).max() < 0.1
    assert all("no better than the mean" in each.verdict for each in found)


def test_noise_with_repeated_visits_is_no_better_than_the_mean():
    found = []
    for seed in range(5):
        study = make_scans(np.zeros((6, 6)), 25, 4, n_covariates=0, likeness=0.9, correlation=0.9, random_state=seed)
        found.append(validate(TensorGEERegressor(), Scans(study.images, study.subjects), study.y))
    assert np.mean([each.scores["r2"] for each in found], axis=0).max() < 0.1
    assert not any(each.beats_the_mean for each in found)


def test_images_are_compared_with_covariates_and_flattened_ridge():
    study = make_scans(make_signal("cross", (12, 12)), 40, 3, n_covariates=2)
    found = validate(TensorGEERegressor(), Scans(study.images, study.subjects, covariates=study.covariates), study.y)
    alone = cross_val_predict(LinearRegression(), study.covariates, study.y, cv=PredefinedSplit(found.folds))
    assert_allclose(found.predictions["covariates only"][:, 0], alone)
    assert found.scores["rmse"].sort_values().index[:2].tolist() == ["widefit", "flattened ridge"]
    assert "better than covariates only and flattened ridge" in found.verdict


@pytest.mark.parametrize("count", [2, 3])
def test_classes_get_probabilities_from_every_model(count):
    rng = np.random.default_rng(0)
    codes = np.arange(60) % count
    X = rng.standard_normal((60, 5)) + 2.5 * np.eye(5)[codes]
    found = validate(EnvelopePLSClassifier(criterion="bic"), X, np.array(["a", "b", "c"])[codes])
    for probabilities in found.predictions.values():
        assert_allclose(probabilities.sum(axis=1), 1)
    assert (found.scores.drop("mean")["accuracy"] > 0.8).all()
    assert found.beats_the_mean


def test_binary_scans_are_validated():
    study = make_scans(make_signal("square", (6, 6)), 80, 3, family="binomial", n_covariates=0)
    found = validate(TensorGEEClassifier(1, penalty="ridge", alpha=30), study.images, study.y, study.subjects)
    assert (found.scores.drop("mean")["auc"] > 0.65).all()


def test_workers_do_not_change_the_result():
    data = make_envelope(40, 8)
    one, two = (validate(SIMPLS(), data.data, data.target, n_jobs=jobs) for jobs in (1, 2))
    assert_array_equal(one.scores, two.scores)
