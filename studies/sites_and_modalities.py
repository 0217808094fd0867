"""Whether site effects pass for an image effect, and what an irrelevant modality costs.

python studies/sites_and_modalities.py [REPLICATES]
"""

import sys
from collections.abc import Iterator

import numpy as np
from harness import Record, Run, Table
from sklearn.metrics import root_mean_squared_error
from threadpoolctl import threadpool_limits

from widefit import Scans, TensorGEERegressor, validate
from widefit.datasets import make_brains

SUBJECTS, VISITS, VOXEL_SIZE = 100, 2, 12
COVARIATES = ["age", "sex", "years", "dose"]


def sites(run: Run, seed: int, site: str) -> Iterator[Record]:
    """Each site shifts the images and the response, and the images have no effect."""
    study, rng = make_brains(SUBJECTS, VISITS, voxel_size=VOXEL_SIZE, random_state=seed), np.random.default_rng(seed)
    visits, subjects = study.visits, np.repeat(range(SUBJECTS), VISITS)
    shifts = rng.normal(size=5)[visits["site"].factorize()[0]]
    images = study.images * (1 + 0.1 * shifts[:, None, None, None])
    y = 2 * shifts + rng.normal(size=SUBJECTS)[subjects] + rng.normal(size=len(subjects))
    known = (
        {"covariates": visits[["age", "site"]], "site": "site"} if site == "named" else {"covariates": visits["age"]}
    )
    scores = validate(TensorGEERegressor(), Scans(images, subjects, **known), y).scores
    yield {"better than the covariates, %": 100 * (scores.loc["covariates only", "p_better"] < 0.025)}


def modalities(run: Run, seed: int, unit: float) -> Iterator[Record]:
    """The second modality is other people's brains. Two thirds of the subjects are new."""
    study, other = (
        make_brains(3 * SUBJECTS, VISITS, voxel_size=VOXEL_SIZE, random_state=k) for k in (seed, 10**6 + seed)
    )
    visits, seen, errors = study.visits, np.arange(3 * SUBJECTS * VISITS) < SUBJECTS * VISITS, []
    for images in (study.images, {"grey": study.images, "other": unit * other.images}):
        scans, y = Scans(images, visits["subject"], visits["years"], visits[COVARIATES]), visits["score"]
        model = run.fit(TensorGEERegressor(), scans[seen], y[seen])
        errors.append(root_mean_squared_error(y[~seen], model.predict(scans[~seen])))
    yield {"rise in RMSE, %": 100 * (errors[1] / errors[0] - 1)}


if __name__ == "__main__":
    run = Run(replicates=int(sys.argv[1]) if len(sys.argv) > 1 else 50)
    with threadpool_limits(1):
        found = run.simulate(modalities, (0, 0), unit=[100])
        print(Table.of_measures("An irrelevant modality", found, ["unit"], ["rise in RMSE, %"]).markdown(), flush=True)
        found = run.simulate(sites, (0, 0), site=["named", "ignored"])
        print(Table.of_measures("Site effects alone", found, ["site"], ["better than the covariates, %"]).markdown())
