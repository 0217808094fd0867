"""How often the envelope's 95% asymptotic intervals hold the non-zero coefficients of design D.3, at n = 400.

Usage: python benchmarks/interval_coverage.py [REPLICATES]. Each replicate draws fresh parameters.
"""

import sys

import numpy as np
import pandas as pd

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor
from widefit.datasets import make_envelope

ROWS, COLUMNS, DIMENSION = 400, 10, 2
DESIGNS = [("gaussian", 1), ("gaussian", 3), ("binomial", 1), ("poisson", 1)]


def replicate(family: str, responses: int, d: int | str, seed: int) -> dict[str, float]:
    """The share of intervals that cover, and of active predictors kept; nothing if the formula does not hold."""
    data = make_envelope(ROWS, COLUMNS, responses, DIMENSION, family=family, random_state=seed)
    model = EnvelopePLSClassifier(d) if family == "binomial" else EnvelopePLSRegressor(d, family=family)
    if model.fit(data.data, data.target).route_ != "paper" or model.separated_:
        return {"asymptotic": 0}
    found, active = model.inference(data.data, data.target, "asymptotic"), data.coef != 0
    covered = (found.ci_low <= data.coef) & (data.coef <= found.ci_high)
    kept = np.broadcast_to(model.support_, active.shape)
    return {"asymptotic": 1, "coverage": covered[active].mean(), "kept": kept[active].mean(), "d": model.n_components_}


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
    for family, responses in DESIGNS:
        for d in (DIMENSION, "auto"):
            table = pd.DataFrame([replicate(family, responses, d, seed) for seed in seeds])
            means = ", ".join(f"{name} {value:.3f}" for name, value in table.mean().items())
            print(f"{family}, r={responses}, n_components={d}: {means}", flush=True)
