import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from widefit import Scans, TensorGEERegressor
from widefit.datasets import make_scans, make_signal
from widefit.images import blocks
from widefit.tensor.solver import cache

STUDY = make_scans(make_signal("cubes", (8, 7, 6)), 40, 3, dtype=np.float32)
ROWS = np.random.default_rng(0).permutation(120)[:100]


def fit(images, mask=None, **settings):
    scans = Scans(images, STUDY.subjects, covariates=STUDY.covariates, mask=mask)[ROWS]
    return TensorGEERegressor(2, **{"penalty": None} | settings).fit(scans, STUDY.y[ROWS]), scans


def stored(kind, folder):
    if kind == "memmap":
        np.save(folder / "scans.npy", STUDY.images)
        return np.load(folder / "scans.npy", mmap_mode="r")
    if kind == "dask":
        return pytest.importorskip("dask.array").from_array(STUDY.images, ((7, 50, 63), 4, -1, -1))
    zarr = pytest.importorskip("zarr")
    array = zarr.open(folder / "scans.zarr", mode="w", shape=STUDY.images.shape, chunks=(9, 4, 7, 6), dtype="f4")
    array[:] = STUDY.images
    return array


@pytest.mark.parametrize("mask", [None, make_signal("cubes", (8, 7, 6)) + np.eye(7, 6) + np.arange(6) % 2])
@pytest.mark.parametrize("kind", ["memmap", "zarr", "dask"])
def test_storage_does_not_change_the_fit(kind, mask, tmp_path, monkeypatch):
    expected, scans = fit(STUDY.images, mask, penalty="ridge", alpha=1)
    monkeypatch.setattr("widefit.core.blocks.BLOCK_VALUES", 7000)
    model, own = fit(stored(kind, tmp_path), mask, penalty="ridge", alpha=1)
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert_allclose(model.predict(own), expected.predict(scans), atol=1e-5)


def test_threads_give_exactly_the_same_fit(monkeypatch):
    untiled = fit(STUDY.images, n_jobs=1)[0].coef_
    monkeypatch.setattr(blocks, "WORTH_SHARING", 0)
    monkeypatch.setattr("widefit.core.blocks.WIDEST_TILE", 10)
    alone = fit(STUDY.images, n_jobs=1)[0].coef_
    assert_allclose(alone, untiled, atol=1e-6)
    for n_jobs in (2, 3):
        assert_array_equal(fit(STUDY.images, n_jobs=n_jobs)[0].coef_, alone)


def test_components_grown_on_a_coarse_copy_end_in_the_same_region(monkeypatch):
    monkeypatch.setattr(cache, "GROWN_COARSELY", 10**6)
    study = make_scans(make_signal("cubes", (20, 20, 20)), 60, 4)
    model = TensorGEERegressor().fit(Scans(study.images, study.subjects, covariates=study.covariates), study.y)
    assert_allclose(model.coef_, study.coef, atol=0.1)


def test_memory_is_set_by_the_block_and_not_by_the_study(tmp_path):
    study = make_scans(make_signal("cubes", (32, 32, 32)), 150, 4, dtype=np.float32)
    np.save(tmp_path / "scans.npy", study.images)
    fit(STUDY.images)
    tracemalloc.start()
    scans = Scans(np.load(tmp_path / "scans.npy", mmap_mode="r"), study.subjects, mask=np.ones((32, 32, 32)))
    TensorGEERegressor(2, penalty=None).fit(scans, study.y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < study.images.nbytes / 3
