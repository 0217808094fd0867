"""Downsampling, fitted attributes, odd input and scikit-learn's conventions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor, load
from widefit.datasets import make_scans, make_signal

STUDY = make_scans(make_signal("square", (7, 6)), 50, 3, n_covariates=2)
COVARIATES = pd.DataFrame(STUDY.covariates, columns=["age", "dose"])
SCANS = Scans(STUDY.images, STUDY.subjects, STUDY.times, COVARIATES)


@pytest.mark.parametrize(("downsample", "starts"), [((3, 2), ([0, 3, 5], [0, 2, 4])), (7, ([0], [0]))])
def test_downsampling_is_a_fit_to_block_averages(downsample, starts, tmp_path):
    mask = np.ones((7, 6), bool)
    mask[:3, :3] = False
    images = STUDY.images + 5

    def sums(values):
        return np.add.reduceat(np.add.reduceat(values * 1.0, starts[0], axis=-2), starts[1], axis=-1)

    averages = Scans(sums(images * mask) / np.maximum(sums(mask), 1), STUDY.subjects)
    expected = TensorGEERegressor(1, penalty=None).fit(averages, STUDY.y).predict(averages)
    scans = Scans(np.where(mask, images, np.nan), STUDY.subjects, mask=mask)
    TensorGEERegressor(1, penalty=None, downsample=downsample).fit(scans, STUDY.y).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert_allclose(np.tensordot(images, model.coef_, 2) + model.intercept_, expected, atol=1e-5)
    assert_allclose(model.mean_image_, images.mean(axis=0) * mask, rtol=1e-6)
    assert_allclose(model._reduction().expand(model._cp().image()), model.coef_)


def test_factors_have_a_fixed_order_and_sign():
    model = TensorGEERegressor(2, penalty=None).fit(SCANS, -STUDY.y)
    first, second = model.factors_
    assert_allclose(first @ second.T, model.coef_, atol=1e-12)
    assert np.linalg.norm(first[:, 0]) > np.linalg.norm(first[:, 1])
    assert_allclose(second.max(axis=0), np.abs(second).max(axis=0))


def test_a_default_fit_is_saved_and_matches_covariates_by_name(tmp_path):
    model = TensorGEERegressor().fit(SCANS, STUDY.y)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    pd.testing.assert_frame_equal(loaded.selection_, model.selection_)
    reordered = Scans(STUDY.images, STUDY.subjects, covariates=COVARIATES[["dose", "age"]])
    assert_allclose(loaded.predict(reordered), model.predict(SCANS))
    with pytest.raises(ValueError, match="'dose'"):
        loaded.predict(Scans(STUDY.images, STUDY.subjects, covariates=COVARIATES[["age"]]))


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "scad", "smooth", "fused"])
def test_a_huge_penalty(penalty):
    with pytest.warns(UserWarning, match="coefficient image is zero"):
        model = TensorGEERegressor(1, penalty=penalty, alpha=1e12, correlation="independence").fit(SCANS, STUDY.y)
    design = np.column_stack([np.ones(len(SCANS)), STUDY.covariates])
    assert not model.coef_.any()
    assert_allclose(model.predict(SCANS), design @ np.linalg.lstsq(design, STUDY.y)[0], atol=1e-6)


@pytest.mark.parametrize(("family", "value"), [("gaussian", 0), ("gaussian", -3), ("poisson", 2), ("gamma", 2)])
def test_a_constant_response(family, value):
    model = TensorGEERegressor(family=family).fit(SCANS, np.full(len(SCANS), value))
    assert_allclose(model.predict(SCANS), value, atol=1e-8)


def test_subjects_seen_once_are_used():
    rows = np.flatnonzero(STUDY.times <= STUDY.subjects % 3)
    model = TensorGEERegressor(1, penalty=None)
    before = model.fit(SCANS[rows], STUDY.y[rows]).coef_
    assert (model.n_samples_, model.n_subjects_) == (len(rows), 50)
    assert not np.allclose(model.fit(SCANS[rows[1:]], STUDY.y[rows[1:]]).coef_, before)


def test_a_repaired_correlation_is_reported():
    # Each pair of times is seen in other subjects, and no correlation matrix has these three signs.
    rng = np.random.default_rng(0)
    y = rng.normal(size=(60, 1)) * np.tile([[1, 1], [1, 1], [1, -1]], (20, 1))
    scans = Scans(rng.normal(size=(120, 2)), np.arange(120) // 2, np.tile([0, 1, 1, 2, 0, 2], 20))
    with pytest.warns(UserWarning, match="eigenvalues were raised"):
        model = TensorGEERegressor(0, correlation="unstructured").fit(scans, y.ravel())
    assert model.correlation_repaired_
    assert np.linalg.eigvalsh(model._correlation().matrix(model.times_))[0] > 0


def test_grid_search_copies_no_images():
    def score(model, scans, y):
        assert scans.images is STUDY.images
        return model.score(scans, y)

    search = GridSearchCV(
        TensorGEERegressor(penalty=None), {"rank": [0, 1]}, scoring=score, cv=GroupKFold(3), error_score="raise"
    )
    assert search.fit(SCANS, STUDY.y, groups=STUDY.subjects).best_params_ == {"rank": 1}


def test_a_scan_of_other_intensities_is_outside():
    model = TensorGEERegressor(1, penalty=None).fit(SCANS, STUDY.y)
    new = Scans(STUDY.images[:2] * np.array([1, 3])[:, None, None], [0, 1], covariates=COVARIATES[:2])
    assert model.distances(new)["outside"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("name", "value"),
    [("scale_", np.nan), ("working_params_", np.array([1.5])), ("covariate_coef_", np.zeros(1)), ("link_", "logit")],
)
def test_a_damaged_model_is_refused(name, value, tmp_path):
    model = TensorGEERegressor(1, penalty=None).fit(SCANS, STUDY.y)
    setattr(model, name, value)
    model.save(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "model.npz")


@parametrize_with_checks([TensorGEERegressor(), TensorGEEClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)
