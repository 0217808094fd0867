"""Envelope PLS in each of its forms, beside the tuned peers that its users run today."""

from functools import partial

import numpy as np
from rscript import r_peer
from tables import fit_row, glmnet, lasso, tuned_pls
from timing import compare, row
from workloads import capped, classes, sized, spectra, table

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor
from widefit.envelope.objective.glasso import graphical_lasso
from widefit.envelope.objective.spice import RATE


@row
def glasso_row(X):
    R, penalty = np.corrcoef(X.T), RATE * np.sqrt(np.log(X.shape[1]) / len(X))

    def score(found):
        W = found.reshape(R.shape) if isinstance(found, np.ndarray) else found[0]
        return f"log determinant {np.linalg.slogdet(W)[1]:.4f}"

    peer = r_peer(f"glasso::glasso(R, {penalty}, penalize.diagonal = FALSE)", "fit$w", R=R)
    return compare(partial(graphical_lasso, R, penalty), score, [peer]) | {"shape": f"{len(R)} columns"}


def gaussian_rows():
    S, M = table(sized(200, 100), 20, 3), table(sized(1000, 200), capped(200, 40), 5, 3)
    L = table(sized(5000, 400), capped(1000, 80), 5, 3)
    for name, data, d in (("S", S, 2), ("M", M, 3), ("L", L, 3)):
        yield fit_row(f"Envelope {name}, d given", EnvelopePLSRegressor(d), data, tuned_pls)
        yield fit_row(f"Envelope {name}, automatic", EnvelopePLSRegressor(), data, tuned_pls)
    yield fit_row("Envelope M, dense", EnvelopePLSRegressor(3, 0), M)
    yield fit_row("Envelope M, oracle", EnvelopePLSRegressor(3, support=range(5)), M)
    for criterion in ("bic", "aic", "lrt", "cv"):
        yield fit_row(f"Envelope S, by {criterion}", EnvelopePLSRegressor(criterion=criterion), S, tuned_pls)


def wide_rows():
    collinear, peers = spectra(sized(170, 50), capped(100, 30)), (lasso, glmnet("gaussian"))
    yield fit_row("Envelope on spectra, automatic", EnvelopePLSRegressor(), collinear, lasso)
    wide = table(100, sized(6000, 500), 1, 1)
    yield fit_row("Envelope wide, automatic", EnvelopePLSRegressor(), wide, *peers)
    yield fit_row("Envelope wide, ridge", EnvelopePLSRegressor(covariance="ridge"), wide, *peers)
    yield fit_row("Envelope wider, automatic", EnvelopePLSRegressor(), table(200, sized(50_000, 1000), 1, 1), *peers)
    # SPICE's cost is cubic in the columns, so its rows grow instead.
    square = table(sized(100, 40), capped(300, 60), 5, noise=1)
    yield fit_row("Envelope, SPICE", EnvelopePLSRegressor(2, covariance="spice"), square)
    yield glasso_row("Graphical lasso", square.X)
    yield glasso_row("Graphical lasso on spectra", collinear.X)


def glm_rows():
    n, p = sized(2000, 300), capped(100, 20)
    counts = table(n, p, family="poisson")
    for d, name in ((2, "d given"), ("auto", "automatic")):
        yield fit_row(f"Envelope Poisson, {name}", EnvelopePLSRegressor(d, family="poisson"), counts, glmnet("poisson"))
        labels = table(n, p, family="binomial")
        yield fit_row(f"Envelope logit, {name}", EnvelopePLSClassifier(d), labels, glmnet("binomial"))
    for link in ("probit", "cloglog"):
        labels, model = table(n, p, family="binomial", link=link), EnvelopePLSClassifier(2, link=link)
        yield fit_row(f"Envelope {link}, d given", model, labels, glmnet("binomial", link))
    yield fit_row("Envelope multinomial", EnvelopePLSClassifier(), classes(n // 2, 20, 3), glmnet("multinomial"))
    wide = table(100, sized(3000, 300), 1, 1, family="binomial")
    yield fit_row("Envelope logit, wide", EnvelopePLSClassifier(), wide, glmnet("binomial"))


def rows():
    yield from gaussian_rows()
    yield from wide_rows()
    yield from glm_rows()
