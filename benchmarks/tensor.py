"""The exchangeable tensor fit at rank 2, beside tensorly and one plain read of the images."""

import numpy as np
from tensorly.regression import CPRegressor
from timing import peak_mb, timed

from widefit import Scans, TensorGEERegressor
from widefit.datasets import make_scans

RANK, VISITS = 2, 4
WORKLOADS = {"A: 64 x 64": ("cross", 500), "B: 32 x 32 x 32": ("cubes", 200)}


def fit(study):
    scans = Scans(study.images, study.subjects, study.times, study.covariates)
    return TensorGEERegressor(RANK, penalty=None, correlation="exchangeable").fit(scans, study.y)


def relative_error(coef, study):
    return np.linalg.norm(coef - study.coef) / np.linalg.norm(study.coef)


def measure(name, signal, subjects):
    study = make_scans(signal, subjects, VISITS)
    flat, vector = study.images.reshape(len(study.y), -1), study.coef.ravel()
    first, _ = timed(lambda: fit(study), repeats=1)
    seconds, model = timed(lambda: fit(study))
    # tensorly's defaults, but silent and seeded. It takes no covariates and no correlation.
    peer_seconds, peer = timed(lambda: CPRegressor(RANK, random_state=0, verbose=0).fit(study.images, study.y), 1)
    errors = relative_error(model.coef_, study), relative_error(peer.weight_tensor_, study)
    return {
        "job": f"tensor {name}, {subjects} x {VISITS} visits, {study.images.nbytes / 1e6:.0f} MB",
        "seconds": seconds,
        "peer": "tensorly CPRegressor",
        "peer_seconds": peer_seconds,
        "floor_seconds": timed(lambda: flat @ vector)[0],
        "accuracy": f"relative error of B {errors[0]:.3f}, peer {errors[1]:.3f}; first call {first:.2f} s",
        "peak_mb": peak_mb(lambda: fit(study)),
    }


def rows():
    for name, workload in WORKLOADS.items():
        yield measure(name, *workload)
