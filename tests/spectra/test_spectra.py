import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import savgol_filter

from widefit import SIMPLS, EnvelopePLSRegressor, SparsePLS, Spectra, load
from widefit.datasets import load_tecator
from widefit.spectra.axis import bands

MEATS = load_tecator()
X, FAT = MEATS.data, MEATS.target["fat"]


@pytest.mark.parametrize("derivative", [0, 1, 2])
def test_the_filter_is_scipy_s_on_an_even_axis_in_any_order(derivative):
    values, order = X.to_numpy()[:5], np.random.default_rng(0).permutation(100)
    found = Spectra(derivative=derivative, window=9).apply(values[:, order], 2.0 * order)
    assert_allclose(found, savgol_filter(values, 9, 2, derivative, delta=2)[:, order], atol=1e-10)


def test_derivatives_of_a_quadratic_are_exact_on_an_uneven_axis():
    axis = np.cumsum(np.random.default_rng(0).uniform(1, 5, 30))
    assert_allclose(Spectra(derivative=1).apply(axis[None] ** 2, axis)[0], 2 * axis)


def test_snv_removes_offset_and_gain_and_spares_other_columns():
    values, axis = X.to_numpy()[:3, :6], np.array([np.nan, 1, 2, 3, 4, 5])
    plain, changed = (Spectra(snv=True).apply(table, axis) for table in (values, 3 * values + 1))
    assert_allclose(plain[:, 1:], changed[:, 1:])
    assert_array_equal(plain[:, 0], values[:, 0])


@pytest.mark.parametrize("model", [EnvelopePLSRegressor(), SIMPLS(), SparsePLS(3, 0.5)])
def test_preprocessing_is_saved_and_repeated(model, tmp_path):
    model.set_params(preprocess=Spectra(snv=True, derivative=2, wavelengths=(1000, 880))).fit(X, FAT)
    model.save(tmp_path / "model.npz")
    assert_allclose(load(tmp_path / "model.npz").predict(2 * X.iloc[:, ::-1] + 1), model.predict(X))
    assert model.score(X, FAT) > 0.9
    assert model.bands_["start"].min() >= 880
    assert model.bands_["end"].max() <= 1000
    # An average uses every wavelength, and its bands are the more important ones.
    assert np.sign(model.support_.sum() - model.bands_["n_kept"].sum()) == (model.route_ == "average")
    assert np.isfinite(model.inference(X, FAT, "bootstrap", n_boot=2).std_error).all()


def test_bands_follow_the_axis_and_not_the_columns():
    found = bands(np.array([9, np.nan, 7, 5, 3, 1]), np.array([1, 1, 0, 1, 1, 0], bool))
    assert found.to_numpy().tolist() == [[3, 5, 2], [9, 9, 1]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": 4}, "odd"),
        ({"window": 101}, "window"),
        ({"derivative": 3}, "derivative"),
        ({"wavelengths": (1, 2)}, "850"),
    ],
)
def test_impossible_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        SIMPLS(preprocess=Spectra(**settings)).fit(X, FAT)
