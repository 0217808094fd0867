"""Large tensor fits: from disk, on two cores, and at ten times the rows or voxels. Needs 3.7 GB of disk.

Run by itself, this file times only the two cores, which must both be idle.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage
from timing import peak_mb, timed

from widefit import Scans, TensorGEERegressor
from widefit.datasets import make_scans, make_signal

VISITS = 5


def smooth_study(side, subjects, images=None, seed=0):
    """Smooth float32 scans with a large mean, and a response that depends on three boxes."""
    rng, rows = np.random.default_rng(seed), subjects * VISITS
    images = np.empty((rows, side, side, side), np.float32) if images is None else images
    coef = np.zeros(images.shape[1:], np.float32)
    for corner in ((0.2, 0.2, 0.55), (0.45, 0.65, 0.2), (0.7, 0.4, 0.7)):
        coef[tuple(slice(int(at * side), int((at + 0.14) * side)) for at in corner)] = 1
    blur = ndimage.gaussian_filter1d(np.eye(side, dtype=np.float32), side / 40, axis=0)
    eta = np.empty(rows)
    for row in range(rows):
        image = rng.standard_normal(coef.shape, np.float32)
        for _ in range(3):
            image = np.tensordot(image, blur, (0, 0))
        images[row], eta[row] = 1000 + 50 * image / image.std(), np.vdot(image / image.std(), coef)
    noise = np.repeat(rng.standard_normal(subjects), VISITS) + 0.5 * rng.standard_normal(rows)
    return Scans(images, np.repeat(np.arange(subjects), VISITS)), 4 * eta / eta.std() + noise, coef


def overlap(model, coef):
    top = np.argsort(model.coef_, axis=None)[-np.count_nonzero(coef) :]
    state = "" if model.converged_ else "; NOT converged"
    return f"{coef.ravel()[top].mean():.0%} of the largest coefficients lie in the planted region{state}"


def read_pass(scans):
    flat = scans.images.reshape(len(scans), -1)
    return timed(partial(np.matmul, flat, np.ones(flat.shape[1], np.float32)))[0]


def from_disk():
    with tempfile.TemporaryDirectory() as folder:
        images = np.lib.format.open_memmap(Path(folder, "scans.npy"), "w+", np.float32, (88 * VISITS, 128, 128, 128))
        scans, y, coef = smooth_study(128, 88, images)
        for penalty, alpha in (("smooth", 1.0), ("fused", "auto"), ("ridge", 1e5)):
            fit = partial(TensorGEERegressor(3, penalty=penalty, alpha=alpha, n_jobs=1).fit, scans, y)
            seconds, model = timed(fit, repeats=1)
            yield {
                "job": f"Tensor, 440 scans of 128^3 on disk, rank 3, {penalty}, alpha {alpha}",
                "seconds": seconds,
                "floor_seconds": read_pass(scans),
                "accuracy": overlap(model, coef),
                "peak_mb": peak_mb(fit),
            }


def on_two_cores():
    rough = make_scans(make_signal("cubes", (64, 64, 64)), 200, VISITS, dtype=np.float32)
    jobs = {
        "rank 2, no penalty": (Scans(rough.images, rough.subjects), rough.y, rough.coef, {"rank": 2, "penalty": None}),
        "rank 3, smooth": (*smooth_study(64, 200), {"rank": 3, "penalty": "smooth", "alpha": 1}),
    }
    for name, (scans, y, coef, settings) in jobs.items():
        fits = [partial(TensorGEERegressor(**settings, n_jobs=cores).fit, scans, y) for cores in (1, 2)]
        (one, alone), (two, model) = map(timed, fits)
        same = "the same" if np.array_equal(alone.coef_, model.coef_) else "DIFFERENT"
        yield {
            "job": f"Tensor, 1000 scans of 64^3, {name}, two cores",
            "seconds": two,
            "peer": "one core",
            "peer_seconds": one,
            "accuracy": f"{same} coefficients; {overlap(model, coef)}",
        }


def tenfold():
    def measure(side, subjects):
        scans, y, coef = smooth_study(side, subjects)
        fit = partial(TensorGEERegressor(3, penalty="smooth", alpha=1, n_jobs=1).fit, scans, y)
        seconds, model = timed(fit, repeats=2)
        return seconds, overlap(model, coef), peak_mb(fit)

    base = measure(30, 80)
    for name, size in (("rows", (30, 800)), ("voxels", (65, 80))):
        seconds, accuracy, peak = measure(*size)
        yield {
            "job": f"Tensor, ten times the {name} of 400 scans of 30^3",
            "seconds": seconds,
            "floor_seconds": base[0],
            "accuracy": f"{accuracy}; the floor is the smaller fit, which took {base[2]:.0f} MB",
            "peak_mb": peak,
        }


def rows():
    yield from on_two_cores()
    yield from tenfold()
    yield from from_disk()


if __name__ == "__main__":
    for found in on_two_cores():
        print(f"{found['job']}: {found['peer_seconds'] / found['seconds']:.2f} times as fast; {found['accuracy']}")
