"""`TensorGEERegressor()` with no arguments, beside one untuned fit by each peer."""

import numpy as np
import statsmodels.api as sm
from tensorly.regression import CPRegressor
from timing import timed

from widefit import Scans, TensorGEERegressor
from widefit.datasets import make_scans

RANK, VISITS = 2, 4


def by_tensorly(study):
    return CPRegressor(RANK, random_state=0, verbose=0).fit(study.images, study.y).weight_tensor_


def by_blocks(study):
    """The paper's algorithm for matrices: an exchangeable GEE for each mode in turn, until B moves by 1e-4 of itself."""
    rows, image = len(study.y), 0
    factors = list(np.random.default_rng(0).standard_normal((2, study.images.shape[1], RANK)))
    fixed = sm.add_constant(study.covariates)
    for _ in range(50):
        for mode, images in enumerate((study.images, study.images.mT)):
            design = np.hstack([fixed, (images @ factors[1 - mode]).reshape(rows, -1)])
            fit = sm.GEE(study.y, design, study.subjects, cov_struct=sm.cov_struct.Exchangeable()).fit()
            factors[mode] = fit.params[fixed.shape[1] :].reshape(-1, RANK)
        image, before = factors[0] @ factors[1].T, image
        if np.linalg.norm(image - before) < 1e-4 * np.linalg.norm(image):
            break
    return image


JOBS = {
    "A: 64 x 64": ("cross", 500, "block relaxation over statsmodels", by_blocks),
    "B: 32 x 32 x 32": ("cubes", 200, "tensorly CPRegressor", by_tensorly),
}


def measure(name, signal, subjects, peer_name, peer):
    study = make_scans(signal, subjects, VISITS)
    scans = Scans(study.images, study.subjects, study.times, study.covariates)
    seconds, model = timed(lambda: TensorGEERegressor().fit(scans, study.y), repeats=2)
    peer_seconds, image = timed(lambda: peer(study), repeats=1)
    own, other = (np.linalg.norm(coef - study.coef) / np.linalg.norm(study.coef) for coef in (model.coef_, image))
    return {
        "job": f"Automatic tensor {name}",
        "seconds": seconds,
        "peer": peer_name,
        "peer_seconds": peer_seconds,
        "accuracy": f"rank {model.rank_}, {model.penalty_}; relative error of B {own:.3f} (peer {other:.3f})",
    }


def rows():
    for name, job in JOBS.items():
        yield measure(name, *job)
