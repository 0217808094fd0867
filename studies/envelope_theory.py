"""Zhu and Su's theorems by simulation: rates, consistency of the support and the dimension, and intervals."""

from collections.abc import Iterator

import numpy as np
from envelope_designs import clear_sample
from envelope_paper import measured, paper_estimator
from harness import Record, Run, Table

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor
from widefit.datasets import make_envelope

DIMENSION = 2
# The family, the rows and the responses.
OUTCOMES = {
    "gaussian, n = 100": ("gaussian", 100, 1),
    "gaussian": ("gaussian", 400, 1),
    "gaussian, r = 3": ("gaussian", 400, 3),
    "binomial": ("binomial", 400, 1),
    "poisson": ("poisson", 400, 1),
}


def _limits(run: Run, seed: int, n: int) -> Iterator[Record]:
    data = clear_sample(n, seed, 3, DIMENSION)
    oracle = run.fit(EnvelopePLSRegressor(DIMENSION, support=data.coef.any(axis=0)), data.data, data.target)
    yield {"method": "Oracle", "scaled": np.sqrt(n) * measured(oracle, data)["error"]}
    for method, model in {"E-SPLS": paper_estimator("auto"), "Default": EnvelopePLSRegressor()}.items():
        found = measured(run.fit(model, data.data, data.target), data)
        yield {
            "method": method,
            "scaled": np.sqrt(n) * found["error"],
            "gap": np.sqrt(n) * np.linalg.norm(model.coef_ - oracle.coef_),
            "exact": found["exact"],
            "dimension": 100.0 * (model.n_components_ == DIMENSION),
        }


def limits(run: Run) -> Iterator[Table]:
    """Theorems 1 to 3, with the dimension chosen from the data."""
    results = run.simulate(_limits, (50, 5), n=run.pick([50, 200, 800, 3200], [200, 3200]))
    yield Table.of("sqrt(n) x error", results, ["n"], "scaled")
    yield Table.of("sqrt(n) x distance from the oracle", results, ["n"], "gap")
    yield Table.of("Exact support, %", results, ["n"], "exact")
    yield Table.of("True dimension, %", results, ["n"], "dimension")


def _growing(run: Run, seed: int, n: int) -> Iterator[Record]:
    p = 3 * n // 2
    data = make_envelope(n, p, 5, DIMENSION, noise=1.0, random_state=seed)
    found = measured(run.fit(EnvelopePLSRegressor(DIMENSION, route="paper"), data.data, data.target), data)
    yield found | {"over the rate": found["error"] / np.sqrt(p * np.log(p) / n)}


def growing(run: Run) -> Iterator[Table]:
    """Theorems 4 and 5: SPICE on design D.3 with p = 1.5 n. The error's bound is of the order sqrt(p log(p) / n)."""
    results = run.simulate(_growing, (50, 4), n=run.pick([25, 50, 100, 200], [25, 100]))
    yield Table.of_measures("As p grows with n", results, ["n"], ["relative", "over the rate", "TPR", "TNR", "exact"])


def _coverage(run: Run, seed: int, outcome: str) -> Iterator[Record]:
    family, n, r = OUTCOMES[outcome]
    data = make_envelope(n, 10, r, DIMENSION, family=family, random_state=seed)
    model = EnvelopePLSClassifier() if family == "binomial" else EnvelopePLSRegressor(family=family)
    found, active = run.fit(model, data.data, data.target).inference(data.data, data.target), data.coef != 0
    covered = (found.ci_low <= data.coef) & (data.coef <= found.ci_high)
    rates = {"formula holds": 100 * (found.method == "asymptotic"), "covered": 100 * covered[active].mean()}
    yield rates | {"kept": measured(model, data)["TPR"]}


def coverage(run: Run) -> Iterator[Table]:
    """Proposition 1 and Theorem 6(c) after the default fit, on design D.3 with fresh parameters in each replicate.

    A dropped predictor counts towards the coverage too. A draw's five intervals often fail together, so it takes 1,000
    draws to give a rate to half a point.
    """
    results = run.simulate(_coverage, (1000, 25), outcome=run.pick(list(OUTCOMES), ["gaussian, r = 3"]))
    title = "95% intervals of the non-zero coefficients, %"
    yield Table.of_measures(title, results, ["outcome"], ["covered", "kept", "formula holds"])


STUDIES = {"envelope-limits": limits, "envelope-growing": growing, "envelope-coverage": coverage}
