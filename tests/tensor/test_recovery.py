"""Simulated truths are found where the data are thin."""

import numpy as np
import pytest

from widefit import Scans, TensorGEERegressor
from widefit.datasets import make_scans, make_signal


def fitted(study):
    scans = Scans(study.images, study.subjects, study.times, study.covariates)
    return TensorGEERegressor(2, penalty=None).fit(scans, study.y)


@pytest.mark.parametrize("truth", [0.3, 0.8])
@pytest.mark.parametrize("images", [{}, {"smooth": 1.0, "likeness": 0.8}], ids=["iid", "smooth"])
def test_corrected_correlation_at_one_subject_for_each_parameter(images, truth):
    # 44 free entries of the factors, five covariates and the intercept.
    signal, subjects = make_signal("cubes", (12, 12)), 50
    studies = (make_scans(signal, subjects, 4, correlation=truth, random_state=seed, **images) for seed in range(30))
    assert np.mean([fitted(study).correlation_params_ for study in studies]) == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_true_basin_at_the_size_of_the_papers_brain_study(seed):
    # studies/run.py basins runs twenty of these.
    study = make_scans("cubes", 88, 5, dtype=np.float32, random_state=seed)
    assert np.linalg.norm(fitted(study).coef_ - study.coef) < 0.1 * np.linalg.norm(study.coef)
