"""How often the default 95% intervals of an unpenalised tensor fit hold the non-zero voxels and the covariates.

Usage: python benchmarks/tensor_coverage.py [REPLICATES [FAMILY ...]].

Images are 8 x 8 at rank 2 or 5 x 5 x 4 at rank 1.
Each subject has 4 visits with an exchangeable latent correlation of 0.6, so the other working correlations are wrong.
One covariate varies within subjects; the other marks a third of them, whose Gaussian noise is twice as large.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor
from widefit.tensor.cp import free_parameters

VISITS, RHO, EFFECTS = 4, 0.6, np.array([0.2, 0.3, 0.5])
# For each family: subjects for each parameter, and the standard deviation of the images' part of the linear predictor.
FAMILIES = {"gaussian": (1, 4.0), "binomial": (5, 1.5), "poisson": (5, 0.7)}
DESIGNS = [((8, 8), "exchangeable"), ((8, 8), "independence"), ((5, 5, 4), "ar1")]


def signal(shape: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """Boxes of unit length in all, and their rank."""
    image = np.zeros(shape)
    image[(slice(1, 4),) * len(shape)] = 1
    if len(shape) == 2:
        image[5:, 4:7] = -1
    return image / np.linalg.norm(image), 2 if len(shape) == 2 else 1


def replicate(family: str, shape: tuple[int, ...], correlation: str, seed: int) -> dict[str, float]:
    """The share of intervals that cover. A Gaussian copula keeps the marginal model exact."""
    rng, (image, rank), (ratio, size) = np.random.default_rng(seed), signal(shape), FAMILIES[family]
    n, coef = ratio * (free_parameters(shape, rank) + len(EFFECTS)), size * image
    subjects = np.repeat(np.arange(n), VISITS)
    images = rng.normal(size=(len(subjects), *shape))
    covariates = pd.DataFrame({"within": rng.normal(size=len(subjects)), "between": 1.0 * (subjects % 3 == 0)})
    eta = EFFECTS[0] + covariates.to_numpy() @ EFFECTS[1:] + images.reshape(len(subjects), -1) @ coef.ravel()
    noise = np.sqrt(RHO) * rng.normal(size=n)[subjects] + np.sqrt(1 - RHO) * rng.normal(size=len(subjects))
    settings = {"correlation": correlation, "penalty": None}
    if family == "binomial":
        model, y = TensorGEEClassifier(rank, **settings), special.ndtr(noise) < special.expit(eta)
    elif family == "poisson":
        model, y = (
            TensorGEERegressor(rank, family=family, **settings),
            stats.poisson.ppf(special.ndtr(noise), np.exp(eta)),
        )
    else:
        model, y = TensorGEERegressor(rank, **settings), eta + noise * (1 + covariates["between"].to_numpy())
    scans = Scans(images, subjects, covariates=covariates)
    found = model.fit(scans, y).inference(scans, y)
    terms = (found.table["ci_low"] <= EFFECTS) & (found.table["ci_high"] >= EFFECTS)
    voxels = ((found.ci_low <= coef) & (coef <= found.ci_high))[coef != 0]
    return {"voxels": voxels.mean(), **terms, "converged": model.converged_}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
    for family in sys.argv[2:] or FAMILIES:
        for shape, correlation in DESIGNS:
            table = pd.DataFrame([replicate(family, shape, correlation, seed) for seed in seeds])
            means = ", ".join(f"{name} {value:.3f}" for name, value in table.mean().items())
            print(f"{family}, {' x '.join(map(str, shape))}, {correlation}: {means}", flush=True)
