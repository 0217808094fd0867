"""SIMPLS beside the faster of ikpls's two algorithms and R's pls, and the tuned baselines beside searches."""

from ikpls.sklearn import PLS
from tables import estimator, fit_row, in_r, tuned_pls
from workloads import capped, sized, spectra, table

from widefit import SIMPLS, SparsePLS

COMPONENTS = 10
r_simpls = in_r(f'pls::plsr(Y ~ X, ncomp = {COMPONENTS}, method = "simpls")', f"predict(fit, new, {COMPONENTS})")
r_tuned = in_r(
    'pls::plsr(Y ~ X, ncomp = 20, method = "simpls", validation = "CV", segments = 5)',
    "predict(fit, new, which.min(colSums(fit$validation$PRESS)))",
)


def ikpls(algorithm):
    return estimator(f"ikpls {algorithm}", PLS(COMPONENTS, algorithm=algorithm, scale_X=False, scale_Y=False))


def passes(X):
    """Two products with X for each component."""
    for _ in range(COMPONENTS):
        X @ X[0] @ X


def rows():
    tall = (ikpls(1), ikpls(2), r_simpls)
    for name, data, peers in (
        ("narrow", table(sized(20_000, 2000), 100), tall),
        ("tall", table(sized(5000, 500), capped(1000, 100), 5), tall),
        ("wide", table(200, sized(20_000, 2000)), [ikpls(1)]),
        ("on spectra", spectra(sized(1000, 200), capped(700, 100)), tall),
    ):
        yield fit_row(f"SIMPLS {name}, {COMPONENTS} components", SIMPLS(COMPONENTS), data, *peers, floor=passes)
    data = table(sized(1000, 200), capped(200, 40), 5, 3)
    yield fit_row("SIMPLS, tuned", SIMPLS(), data, tuned_pls, r_tuned, floor=passes)
    # No installed peer tunes both the threshold and the number of components.
    yield fit_row("SparsePLS, tuned", SparsePLS(), data, floor=passes)
