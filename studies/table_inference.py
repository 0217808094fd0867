"""Coverage and error rates of the default `inference` on tables."""

from collections.abc import Iterator

import numpy as np
from harness import Record, Run, Table

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor

# Rows, columns, the number of effects and their size. Neighbouring columns are correlated 0.5.
DESIGNS = {"80 x 200": (80, 200, 8, 0.4), "120 x 300": (120, 300, 6, 0.5), "noise": (80, 200, 0, 0.0)}
FAMILIES = ["gaussian", "binomial", "poisson", "overdispersed"]


def _draw(rng: np.random.Generator, design: str, family: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The effects lie at random places. Counts have half the effects, on the log scale."""
    n, p, count, size = DESIGNS[design]
    X, coef = rng.normal(size=(n, p)), np.zeros(p)
    for j in range(1, p):
        X[:, j] = 0.5 * X[:, j - 1] + np.sqrt(0.75) * X[:, j]
    coef[rng.choice(p, count, replace=False)] = size if family in FAMILIES[:2] else size / 2
    eta = X @ coef
    y = {
        "gaussian": lambda: eta + rng.normal(size=n),
        "binomial": lambda: eta + rng.logistic(size=n) > 0,
        "poisson": lambda: rng.poisson(np.exp(1 + eta)),
        "overdispersed": lambda: rng.poisson(np.exp(1 + eta) * rng.gamma(1, 1, n)),
    }[family]()
    return X, y, coef


def _wide(run: Run, seed: int, design: str, family: str) -> Iterator[Record]:
    X, y, coef = _draw(np.random.default_rng(seed), design, family)
    model = EnvelopePLSRegressor(family="gaussian" if family == "gaussian" else "poisson")
    # The de-biased result does not depend on the fit, so that of no components spares the time of tuning.
    model = (EnvelopePLSClassifier() if family == "binomial" else model).set_params(n_components=0)
    found, real = run.fit(model, X, y).inference(X, y), coef != 0
    covered, listed = (found.ci_low <= coef) & (coef <= found.ci_high), found.q_value < 0.1
    rates = {
        "effects covered": covered[real].mean() if real.any() else np.nan,
        "zeros covered": covered[~real].mean(),
        "found": listed[real].mean() if real.any() else np.nan,
        "false": listed[~real].sum() / max(listed.sum(), 1),
    }
    yield {name: 100 * rate for name, rate in rates.items()}


def inference(run: Run) -> Iterator[Table]:
    """95% intervals, and lists at q < 0.1. On noise, the false share is that of the draws with any discovery."""
    designs, families = run.pick(list(DESIGNS), ["120 x 300"]), run.pick(FAMILIES, ["gaussian"])
    results = run.simulate(_wide, (200, 5), design=designs, family=families)
    measures = ["effects covered", "zeros covered", "found", "false"]
    yield Table.of_measures("De-biased inference, %", results, ["family", "design"], measures)


STUDIES = {"table-inference": inference}
