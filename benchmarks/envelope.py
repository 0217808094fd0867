"""E-SPLS with d given and the penalty by BIC, beside its floor (X'X and one eigh) and scikit-learn's dense PLS."""

from functools import partial

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from timing import peak_mb, timed

from widefit import EnvelopePLSRegressor
from widefit.datasets import make_envelope

# Rows, predictors, responses and dimension.
WORKLOADS = {"S": (200, 20, 3, 2), "M": (1000, 200, 5, 3), "L": (5000, 1000, 5, 3)}


def floor(X):
    return np.linalg.eigh(X.T @ X)


def relative_error(model, truth):
    return np.linalg.norm(model.coef_ - truth) / np.linalg.norm(truth)


def rows():
    for seed, (name, (n, p, r, d)) in enumerate(WORKLOADS.items(), start=1):
        data = make_envelope(n, p, r, d, random_state=seed)
        fit = partial(EnvelopePLSRegressor(d).fit, data.data, data.target)
        seconds, model = timed(fit, repeats=5)
        peer_seconds, peer = timed(partial(PLSRegression(d, scale=False).fit, data.data, data.target))
        active = data.components.any(axis=0)
        yield {
            "job": f"E-SPLS {name}: n={n}, p={p}, r={r}, d={d}",
            "seconds": seconds,
            "peer": "scikit-learn PLSRegression (dense, untuned)",
            "peer_seconds": peer_seconds,
            "floor_seconds": timed(partial(floor, data.data), repeats=5)[0],
            "accuracy": (
                f"kept {model.support_[active].sum()} of {active.sum()} active, "
                f"{model.support_[~active].sum()} others; "
                f"relative error {relative_error(model, data.coef):.3f} (peer {relative_error(peer, data.coef):.3f})"
            ),
            "peak_mb": peak_mb(fit),
        }
