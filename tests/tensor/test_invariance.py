"""Changes to the input that must not change the fit."""

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold, cross_val_score

from widefit import Scans, TensorGEERegressor
from widefit.datasets import make_scans, make_signal

STUDY = make_scans(make_signal("cubes", (5, 6, 7)), 60, 4, n_covariates=2, correlation=0.5)
PARTS = {name: STUDY[name] for name in ("images", "subjects", "times", "covariates")}
SCANS = Scans(**PARTS)


class RowsOnly:
    """What Zarr and Dask arrays have in common. It refuses to be read whole."""

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, rows):
        return self._array[rows]


def fit(scans=SCANS, y=STUDY.y, correlation="exchangeable", **settings):
    return TensorGEERegressor(2, penalty=None, correlation=correlation, **settings).fit(scans, y)


def changed(**parts):
    return Scans(**PARTS | parts)


@pytest.fixture(scope="module")
def model():
    return fit()


@pytest.mark.parametrize("correlation", ["independence", "exchangeable", "ar1", "unstructured"])
def test_row_order_labels_and_time_units(correlation):
    rng = np.random.default_rng(0)
    order, labels = rng.permutation(len(SCANS)), rng.permutation([f"id{number}" for number in range(60)])
    scans = changed(subjects=labels[STUDY.subjects], times=365.25 * STUDY.times + 10)
    first, second = fit(correlation=correlation), fit(scans[order], STUDY.y[order], correlation)
    assert_allclose(second.coef_, first.coef_, atol=1e-5)
    power = 365.25 if correlation == "ar1" else 1
    assert_allclose(second.correlation_params_**power, first.correlation_params_, atol=1e-5)


@pytest.mark.parametrize(("factor", "shift"), [(1, 25), (1e-9, 0), (-1e6, 0)])
def test_units_of_y(model, factor, shift):
    other = fit(y=factor * STUDY.y + shift)
    assert_allclose(other.coef_ / factor, model.coef_, atol=1e-5)
    assert_allclose((other.intercept_ - shift) / factor, model.intercept_, atol=1e-5)
    assert_allclose(other.scale_ / factor**2, model.scale_, rtol=1e-5)


def test_units_of_images_and_covariates(model):
    other = fit(changed(images=1e-6 * (STUDY.images + 50), covariates=STUDY.covariates * [1e6, 1e-6]))
    assert_allclose(1e-6 * other.coef_, model.coef_, atol=1e-5)
    assert_allclose(other.covariate_coef_ * [1e6, 1e-6], model.covariate_coef_, atol=1e-5)


@pytest.mark.parametrize("kind", ["fortran", "memmap", "rows only"])
def test_kinds_of_array(model, tmp_path, kind):
    np.save(tmp_path / "images.npy", STUDY.images)
    images = {
        "fortran": np.asfortranarray(STUDY.images),
        "memmap": np.load(tmp_path / "images.npy", mmap_mode="r"),
        "rows only": RowsOnly(STUDY.images),
    }[kind]
    assert_allclose(fit(changed(images=images)[::-1], STUDY.y[::-1]).coef_, model.coef_, atol=1e-5)


def test_a_plain_array_with_groups():
    plain = TensorGEERegressor(2, penalty=None).fit(STUDY.images, STUDY.y, groups=STUDY.subjects)
    assert_allclose(plain.coef_, fit(changed(covariates=None)).coef_, atol=1e-5)


def test_two_workers(model):
    assert_allclose(fit(n_jobs=2).coef_, model.coef_, atol=1e-12)


def test_one_row_alone(model):
    assert_allclose(model.predict(SCANS[7:8]), model.predict(SCANS)[7:8])


def test_nan_outside_the_mask():
    mask = np.ones(STUDY.coef.shape, bool)
    mask[0] = mask[4, 5, 6] = False
    scans = changed(images=np.where(mask, STUDY.images, np.nan), mask=mask)
    masked = fit(scans)
    assert not masked.coef_[~mask].any()
    assert_allclose(masked.predict(scans), fit(changed(mask=mask)).predict(SCANS), atol=1e-5)


def test_reoriented_scans_at_prediction():
    images = [nib.Nifti1Image(image, np.diag([2.0, 2, 3, 1])) for image in STUDY.images]
    model = fit(changed(images=images))
    turned = [image.as_reoriented([[1, -1], [0, 1], [2, 1]]) for image in images]
    assert_allclose(model.predict(changed(images=turned)), model.predict(SCANS))


def test_constant_and_repeated_covariates(model):
    scans = changed(covariates=np.column_stack([STUDY.covariates, STUDY.covariates[:, 0], np.full(len(SCANS), 0.1)]))
    other = fit(scans)
    assert other.covariate_coef_[-1] == 0
    assert_allclose(other.predict(scans), model.predict(SCANS), atol=1e-4)


def test_a_constant_response():
    assert_allclose(fit(y=np.full(len(SCANS), 3.7)).predict(SCANS), 3.7)


def test_cross_validation_by_subject(model):
    assert cross_val_score(model, SCANS, STUDY.y, groups=STUDY.subjects, cv=GroupKFold(3)).min() > 0.7
