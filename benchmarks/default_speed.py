"""The table default on large and many-class inputs: `python benchmarks/run.py default_speed`."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from rscript import r_peer
from timing import compare, python_peer, row
from workloads import RUN, sized

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor


@row
def spectra_row(n, p):
    """The floor is X'X and one eigendecomposition."""
    rng = np.random.default_rng(RUN.seed)
    peaks = np.exp(-(((np.linspace(0, 1, p) - rng.uniform(size=(30, 1))) / rng.uniform(0.01, 0.1, (30, 1))) ** 2))
    amounts = rng.uniform(size=(n, 30))
    X, y = amounts @ peaks + 1e-3 * rng.normal(size=(n, p)), amounts[:, 0] + 0.02 * rng.normal(size=n)
    fit, floor = partial(EnvelopePLSRegressor().fit, X, y), lambda: np.linalg.eigh(X.T @ X)
    return compare(fit, lambda model: f"R2 {model.score(X, y):.4f}", floor=floor) | {"shape": f"{n} x {p}"}


@row
def classes_row(n, p, count):
    rng = np.random.default_rng(RUN.seed)
    y = np.arange(n) % count
    centres = rng.normal(size=(count, p)) * (np.arange(p) < 20) * (0.3 if count == 2 else 0.8)
    X = centres[y] + rng.normal(size=(n, 5)) @ rng.normal(size=(5, p)) / 3 + rng.normal(size=(n, p))
    family = "binomial" if count == 2 else "multinomial"
    peer = r_peer(f'glmnet::cv.glmnet(X, y, family = "{family}", nfolds = 5, nlambda = 50)', "0", X=X, y=y)
    return compare(partial(EnvelopePLSClassifier().fit, X, y), peers=[peer]) | {"shape": f"{n} x {p}, {count} classes"}


def desparsified(X, y):
    from hidimstat import DesparsifiedLasso

    return DesparsifiedLasso(random_state=0).fit_importance(X, y)


@row
def inference_row(n, p, with_peer):
    """The floor is the fit."""
    rng = np.random.default_rng(RUN.seed)
    X = rng.normal(size=(n, p))
    y = X[:, :6].sum(axis=1) / 2 + rng.normal(size=n)
    model, peer = EnvelopePLSRegressor().fit(X, y), python_peer("hidimstat", partial(desparsified, X, y))
    peers = [peer] if with_peer and find_spec("hidimstat") else []
    found = compare(partial(model.inference, X, y), peers=peers, floor=partial(EnvelopePLSRegressor().fit, X, y))
    return found | {"shape": f"{n} x {p}"}


def rows():
    yield inference_row("Default inference", 120, 300, True)
    yield inference_row("Default inference", 200, sized(5000, 500), False)
    yield spectra_row("Default on collinear spectra", sized(20_000, 2000), 1000)
    yield classes_row("Default classifier", sized(5000, 500), 1000, 2)
    yield classes_row("Default classifier", 300, 20, 30)
