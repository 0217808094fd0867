import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import savgol_filter

from widefit import Abundances, Spectra
from widefit.spectra.preprocessing import derivative_filter

RNG = np.random.default_rng(0)
AXIS = np.r_[400:500:2.5, 640:700:2.5, 900:910:2.5]
PEAKS = np.exp(-np.square((AXIS - RNG.uniform(400, 700, (6, 1))) / 6))
X = 0.2 + RNG.uniform(0, 0.1, (12, 6)) @ PEAKS
COUNTS = RNG.poisson(RNG.lognormal(2, 1.5, 30) * RNG.uniform(0.3, 3, (12, 1))).astype(float)
GAPPY = np.where(RNG.uniform(size=COUNTS.shape) < 0.1, np.nan, COUNTS)


@pytest.mark.parametrize("derivative", [0, 1, 2])
def test_each_stretch_is_filtered_alone(derivative):
    short = np.polyfit(AXIS[64:] - 900, X[:, 64:].T, 2).T
    expected = [savgol_filter(part, 7, 2, derivative, delta=2.5) for part in (X[:, :40], X[:, 40:64])]
    expected += [[np.polyval(np.polyder(row, derivative), AXIS[64:] - 900) for row in short]]
    assert_allclose(Spectra(derivative=derivative, window=7).apply(X, AXIS), np.hstack(expected), atol=1e-12)
    assert_allclose(X[:, ::-1] @ derivative_filter(AXIS[::-1], 7, derivative), np.hstack(expected)[:, ::-1], atol=1e-12)


def test_ranges_are_joined_where_they_overlap_and_filtered_apart_where_they_do_not():
    settings = Spectra(derivative=1, window=5, wavelengths=[(455, 480), (430, 400), (420, 450)])
    found = settings.apply(X + 5 * (AXIS > 452), AXIS)
    assert_allclose(found[:, :21], savgol_filter(X[:, :21], 5, 2, 1, delta=2.5), atol=1e-12)
    assert_allclose(found[:, 22:33], savgol_filter(X[:, 22:33], 5, 2, 1, delta=2.5), atol=1e-12)
    assert not found[:, [21, *range(33, 68)]].any()
    assert str(settings).startswith("the ranges 400 to 450 and 455 to 480, then Savitzky-Golay first")


def test_format_1_filtered_across_gaps():
    found = Spectra(derivative=1, window=5).as_in_format_1(68, AXIS).apply(X)
    assert_allclose(found[:, 39], np.polyfit(AXIS[37:42] - AXIS[39], X[:, 37:42].T, 2)[1], atol=1e-12)


def test_scatter_is_corrected_to_the_training_mean():
    learnt = Spectra(msc=True).learnt(X, AXIS)
    assert_allclose(learnt.apply(3 * X[:2] - 1), learnt.apply(X)[:2])
    assert_allclose(learnt.apply(0.5 * X.mean(axis=0, keepdims=True) + 2)[0], X.mean(axis=0))


def test_a_curved_baseline_is_removed_and_the_peaks_stay():
    axis = np.arange(300.0)
    peaks = np.exp(-np.square((axis - [[70], [200]]) / 5)).sum(axis=0, keepdims=True)
    assert_allclose(Spectra(baseline=3).apply(peaks + 20 + (axis / 100) ** 3, axis), peaks, atol=0.01)


def test_reflectance_becomes_absorbance():
    assert_allclose(Spectra(absorbance=True).apply(10**-X, AXIS), X)
    with pytest.raises(ValueError, match="row 1, counting from 0, holds 0"):
        Spectra(absorbance=True).apply(X * (np.arange(12) != 1)[:, None], AXIS)


def test_library_size_is_removed():
    learnt = Abundances(log=False).learnt(COUNTS, None)
    assert_allclose(learnt.apply(COUNTS), COUNTS / COUNTS.sum(axis=1, keepdims=True) * COUNTS.sum(axis=1).mean())


def test_quotients_ignore_one_abundant_feature():
    amounts = RNG.lognormal(size=(12, 31))
    learnt, new = Abundances("quotient").learnt(amounts, None), np.median(amounts, axis=0, keepdims=True)
    assert_allclose(learnt.apply(7 * new * np.r_[1000, np.ones(30)])[:, 1:], learnt.apply(new)[:, 1:], atol=0.05)


def test_missing_cells_and_zeros_get_values_from_the_training_rows():
    blank, least = np.full((1, 30), np.nan), np.where(GAPPY > 0, GAPPY, np.inf).min(axis=0)
    assert_allclose(Abundances(None, False).learnt(GAPPY, None).apply(blank)[0], np.nanmedian(GAPPY, axis=0))
    assert_allclose(Abundances(None, False, "half-minimum").learnt(GAPPY, None).apply(blank)[0], least / 2)
    assert_allclose(Abundances(None).learnt(GAPPY, None).apply(np.zeros((1, 30)))[0], np.log2(least / 2))


CASES = [
    (Spectra(absorbance=True, baseline=2, msc=True, derivative=1, wavelengths=[(410, 490), (650, 700)]), X, AXIS),
    (Spectra(snv=True, window=5), X, None),
    (Abundances(), GAPPY, None),
    (Abundances("quotient", impute="half-minimum"), GAPPY, None),
]


@pytest.mark.parametrize(("settings", "table", "axis"), CASES)
def test_a_weight_repeats_a_row_and_new_rows_are_treated_alone(settings, table, axis):
    weights = np.arange(12) % 3 + 1
    found = settings.learnt(table, axis, weights).apply(table)
    assert_allclose(settings.learnt(np.repeat(table, weights, axis=0), axis).apply(table[4:5]), found[4:5], atol=1e-12)


@pytest.mark.parametrize(("settings", "table", "axis"), CASES)
def test_spared_columns_pass_and_affect_nothing(settings, table, axis):
    wider = np.insert(table, 5, -np.arange(12), axis=1)
    found = settings.learnt(wider, axis if axis is None else np.insert(axis, 5, 411), spared=[5]).apply(wider)
    assert_array_equal(found[:, 5], wider[:, 5])
    assert_allclose(np.delete(found, 5, axis=1), settings.learnt(table, axis).apply(table), atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Spectra(snv=True, msc=True), "one of them"),
        (Spectra(baseline=20), "baseline"),
        (Spectra(wavelengths=[(400, 450), (520, 600)]), "0 columns"),
        (Spectra(wavelengths=(400, 450, 500)), "low and a high"),
        (Abundances("sum"), "'total', 'quotient'"),
        (Abundances(), "already on a log scale"),
    ],
)
def test_impossible_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        settings.learnt(X - 0.21, AXIS).apply(X - 0.21)
