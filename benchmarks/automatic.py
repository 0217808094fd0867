"""`EnvelopePLSRegressor()` with no arguments, beside the tuned peers that its users run today."""

import warnings
from functools import partial

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LassoCV
from sklearn.model_selection import GridSearchCV
from timing import peak_mb, timed

from widefit import EnvelopePLSRegressor
from widefit.datasets import load_tecator, make_envelope

PEERS = {
    "GridSearchCV(PLSRegression)": GridSearchCV(PLSRegression(scale=False), {"n_components": range(1, 11)}, cv=5),
    "LassoCV": LassoCV(),
}


def simulated(n, p, r, d, seed):
    data = make_envelope(n + 200, p, r, d, random_state=seed)
    return data.data[:n], data.target[:n], data.data[n:], data.target[n:]


def tecator():
    data = load_tecator()
    X, y = data.data.to_numpy(), data.target["fat"].to_numpy()
    test = np.arange(len(X)) % 5 == 0
    return X[~test], y[~test], X[test], y[test]


JOBS = {
    "M, 1000 x 200": (partial(simulated, 1000, 200, 5, 3, 2), "GridSearchCV(PLSRegression)"),
    "L, 5000 x 1000": (partial(simulated, 5000, 1000, 5, 3, 3), "GridSearchCV(PLSRegression)"),
    "Tecator fat, 172 x 100": (tecator, "LassoCV"),
    "100 x 6000": (partial(simulated, 100, 6000, 1, 1, 4), "LassoCV"),
    "200 x 50,000": (partial(simulated, 200, 50_000, 1, 1, 5), "LassoCV"),
}


def rows():
    for name, (make, peer_name) in JOBS.items():
        X, y, new_X, new_y = make()
        fit = partial(EnvelopePLSRegressor().fit, X, y)
        seconds, model = timed(fit, repeats=2)
        with warnings.catch_warnings(action="ignore"):
            peer_seconds, peer = timed(partial(PEERS[peer_name].fit, X, y), repeats=1)
        own, other = (np.sqrt(np.mean((fitted.predict(new_X) - new_y) ** 2)) for fitted in (model, peer))
        yield {
            "job": f"Automatic envelope, {name}",
            "seconds": seconds,
            "peer": peer_name,
            "peer_seconds": peer_seconds,
            "accuracy": f"test RMSE {own:.3g} (peer {other:.3g}), {model.route_} route",
            "peak_mb": peak_mb(fit),
        }
