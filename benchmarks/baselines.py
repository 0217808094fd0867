"""SIMPLS beside the faster of ikpls's two algorithms, and the tuned baselines beside a grid search.

Also E-SPLS with SPICE on the designs of the supplement's Table 3.
"""

from functools import partial

import numpy as np
from ikpls.sklearn import PLS
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GridSearchCV
from timing import peak_mb, timed

from widefit import SIMPLS, SparsePLS
from widefit.datasets import make_envelope
from widefit.envelope import linear, spice

# Rows, predictors, responses and components.
SHAPES = {"narrow": (20_000, 100, 1, 10), "tall": (5000, 1000, 5, 10), "wide": (200, 20_000, 1, 10)}
# Rows, predictors, responses, seeds, and what the paper found.
SPICE_DESIGNS = [
    (40, 60, 5, 40, " (paper: 89.5%)"),
    (40, 60, 20, 40, " (paper: 77.5%)"),
    (40, 60, 100, 40, " (paper: 31.5%, error 0.297)"),
    (100, 500, 5, 3, ""),
]


def fit_spice(data):
    return linear.fit_sparse(spice.spice_moments(data.data, data.target), 2, None, "bic")


def spice_row(n, p, r, seeds, paper):
    results = []
    for seed in range(seeds):
        data = make_envelope(n, p, r, 2, noise=1, random_state=seed)
        seconds, fit = timed(partial(fit_spice, data), repeats=1)
        exact = (fit.components.any(axis=0) == data.components.any(axis=0)).all()
        results.append((seconds, exact, np.linalg.norm(fit.coef - data.coef) / np.linalg.norm(data.coef)))
    times, exact, errors = np.transpose(results)
    return {
        "job": f"E-SPLS with SPICE: n={n}, p={p}, r={r}, d=2",
        "seconds": np.median(times),
        "accuracy": f"exact support {exact.mean():.1%}, relative error {errors.mean():.3f} over {seeds} seeds{paper}",
        "peak_mb": peak_mb(partial(fit_spice, data)),
    }


def row(job, model, peer_name, peers, data):
    fit = partial(model.fit, data.data, data.target)
    seconds, _ = timed(fit)
    peer_seconds, peer = min((timed(partial(p.fit, data.data, data.target)) for p in peers), key=lambda pair: pair[0])
    truth = data.data @ data.coef.T + data.intercept
    ours, theirs = (np.std(m.predict(data.data).reshape(truth.shape) - truth) for m in (model, peer))
    return {
        "job": job,
        "seconds": seconds,
        "peer": peer_name,
        "peer_seconds": peer_seconds,
        "accuracy": f"error of the fitted means {ours:.3f} (peer {theirs:.3f})",
        "peak_mb": peak_mb(fit),
    }


def rows():
    for name, (n, p, r, d) in SHAPES.items():
        algorithms = (1, 2) if n > p else (1,)
        peers = [PLS(d, algorithm=algorithm, scale_X=False, scale_Y=False) for algorithm in algorithms]
        yield row(f"SIMPLS {name}: n={n}, p={p}, r={r}, d={d}", SIMPLS(d), "ikpls", peers, make_envelope(n, p, r))
    data = make_envelope(1000, 200, 5, 3)
    search = GridSearchCV(PLSRegression(scale=False), {"n_components": range(1, 11)})
    for model in (SIMPLS(), SparsePLS()):
        job = f"{type(model).__name__} tuned: n=1000, p=200, r=5"
        yield row(job, model, "GridSearchCV(PLSRegression), 1 to 10 components", [search], data)
    for design in SPICE_DESIGNS:
        yield spice_row(*design)


if __name__ == "__main__":
    for result in rows():
        print(result)
