"""The simulated data, at the size and seed of this run."""

from types import SimpleNamespace

import numpy as np
from scipy import ndimage, special
from sklearn.utils import Bunch

from widefit import Scans
from widefit.datasets import make_envelope, make_scans, make_signal

RUN = SimpleNamespace(size="usual", seed=0)
# Lengths move with the seed by up to this share, so that no shape can be tuned to.
JITTER = 0.05
NEW_ROWS, VISITS = 300, 4


def sized(usual, small):
    """The length that grows with the size of the run."""
    return {"small": small, "usual": usual, "large": 10 * usual}[RUN.size]


def capped(usual, small):
    """Any other length: it shrinks in a small run, and stays as usual in a large one."""
    return min(usual, sized(usual, small))


def fresh(length):
    """A length near the given one."""
    return round(length * np.random.default_rng([RUN.seed, length]).uniform(1 - JITTER, 1 + JITTER))


def table(n, p, r=1, d=2, **options):
    """The paper's design, with about n rows and p columns."""
    data = make_envelope(fresh(n) + NEW_ROWS, fresh(p), r, d, random_state=RUN.seed, **options)
    return _split(data.data, data.target)


def classes(n, p, count):
    """Labels from a multinomial model on the paper's design."""
    data = make_envelope(fresh(n) + NEW_ROWS, fresh(p), count, 2, random_state=RUN.seed)
    eta = data.data @ data.coef.T
    chances = special.softmax(2 * eta / eta.std(), axis=1)
    return _split(data.data, np.random.default_rng(RUN.seed).multinomial(1, chances).argmax(axis=1))


def spectra(n, p):
    """Collinear spectra: twelve overlapping bands on a drifting baseline. The response is one band's concentration."""
    rng, n, axis = np.random.default_rng(RUN.seed), fresh(n) + NEW_ROWS, np.linspace(0, 1, fresh(p))
    bands = np.exp(-(((axis - rng.random((12, 1))) / rng.uniform(0.05, 0.2, (12, 1))) ** 2))
    amounts = rng.lognormal(0, 0.3, (n, len(bands)))
    noise = ndimage.gaussian_filter1d(rng.normal(0, 1e-3, (n, len(axis))), 1.0)
    return _split(3 + rng.normal(0, 0.5, (n, 1)) + amounts @ bands + noise, amounts[:, 0] + rng.normal(0, 0.02, n))


def _split(X, y):
    n = len(X) - NEW_ROWS
    shape = f"{n} x {X.shape[1]}" + (f", {y.shape[1]} responses" if y.ndim > 1 else "")
    return Bunch(X=X[:n], y=y[:n], new_X=X[n:], new_y=y[n:], shape=shape)


def study(signal, sides, subjects, mean=0.0, **options):
    """`make_scans` for about this many subjects, with `mean` added to the images. A small run halves the sides."""
    sides = [capped(side, side // 2) for side in sides]
    subjects = fresh(sized(subjects, subjects // 2))
    found = make_scans(make_signal(signal, sides), subjects, VISITS, random_state=RUN.seed, **options)
    found.images += mean
    found.shape = f"{' x '.join(map(str, sides))}, {subjects} x {VISITS} visits"
    return found


def scans_of(study):
    """What the tensor estimators take."""
    return Scans(study.images, study.subjects, study.times, study.covariates)


def error_of(coef, truth):
    """The relative error of some coefficients."""
    return np.linalg.norm(coef - truth) / np.linalg.norm(truth)
