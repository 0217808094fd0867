import numpy as np
import pytest

from widefit import Scans
from widefit.images.intensities import Intensities, ScanRange, share_between
from widefit.images.passes import summarise


def blocks(images):
    return Scans(images, range(len(images))).blocks()


def brains(rng, n):
    """A shared anatomy, each scanner session's own gain, and noise."""
    anatomy = 300 * np.random.default_rng(0).gamma(2, size=(6, 7, 5))
    return (anatomy * rng.lognormal(0, 0.08, (n, 1, 1, 1)) + rng.normal(0, 30, (n, 6, 7, 5))).astype(np.float32)


ORDINARY = {
    "brains": brains,
    "noise": lambda rng, n: rng.normal(size=(n, 8, 8)),
    "offset": lambda rng, n: 1e4 + rng.normal(size=(n, 12, 12)),
    "log-normal": lambda rng, n: rng.lognormal(0, 1.5, (n, 10, 10)),
    "lesions": lambda rng, n: 1.0 * (rng.random((n, 12, 12)) < rng.lognormal(-4, 1.5, (n, 1, 1))),
    "some faint": lambda rng, n: rng.normal(30, 9, (n, 8, 9)) / np.where(np.arange(n) == 7, 15, 1)[:, None, None],
    "counts": lambda rng, n: rng.negative_binomial(0.5, 0.05, (n, 3)),
    "one column": lambda rng, n: rng.lognormal(size=(n, 1)),
}


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("n", [12, 300])
def test_ordinary_scans_are_not_gross(kind, n):
    rng = np.random.default_rng(1)
    assert [Intensities.of(blocks(ORDINARY[kind](rng, n))).gross() for _ in range(20)] == [{}] * 20


@pytest.mark.parametrize("kind", ["brains", "noise", "offset"])
def test_a_spike_a_wrong_scale_and_a_blank_are_named(kind):
    images = ORDINARY[kind](np.random.default_rng(2), 40)
    images[3].flat[17], images[20] = -4e5, 0
    images[31] *= 250
    assert list(Intensities.of(blocks(images)).gross()) == [3, 20, 31]
    with pytest.warns(UserWarning, match=r"3 \(its voxels lie from -4e\+05.*20 \(.* 0 to 0.*31 \("):
        ScanRange.of(summarise(blocks(images), np.zeros(40)).intensities)


@pytest.mark.parametrize("kind", ["brains", "noise", "offset"])
def test_new_scans_at_another_scale_are_outside_despite_a_bad_training_scan(kind):
    rng = np.random.default_rng(3)
    training, new = ORDINARY[kind](rng, 150), ORDINARY[kind](rng, 400)
    if kind != "offset":
        training[5] *= 3
    limits = ScanRange.of(summarise(blocks(training), np.zeros(150)).intensities)
    same, doubled, third = (limits.distances(blocks(new * factor))["outside"].mean() for factor in (1, 2, 1 / 3))
    assert same < 0.03
    assert min(doubled, third) > 0.97


@pytest.mark.parametrize("kind", ["brains", "offset", "counts"])
def test_both_passes_measure_each_scan(kind):
    flat = (images := ORDINARY[kind](np.random.default_rng(5), 11)).reshape(11, -1).astype(float)
    for found in (Intensities.of(blocks(images)), summarise(blocks(images), np.zeros(11)).intensities):
        expected = [measure(flat, axis=1) for measure in (np.mean, np.std, np.min, np.max)]
        np.testing.assert_allclose([found.mean, found.spread, found.low, found.high], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("effect", "share"), [(0, 0), (1, 0.5), (0.5, 0.2)])
def test_the_share_of_variance_between_sites(effect, share):
    rng, sites = np.random.default_rng(4), np.arange(120) % 30
    images = 1e3 + effect * rng.normal(size=(30, 20, 20))[sites] + rng.normal(size=(120, 20, 20))
    assert share_between(blocks(images), sites) == pytest.approx(share, abs=0.02)
