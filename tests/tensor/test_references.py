"""Fits against geepack's stored results, and on the real data sets."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor

STORED = Path(__file__).parent / "reference"
CORRELATIONS = ["independence", "exchangeable", "ar1"]
TABLES = ["ohio/binomial", "ohio_gaps/binomial", "seizure/poisson", "seizure_gaps/poisson"] + [
    f"{name}/{family}" for name in ("dietox", "dietox4", "dietox4_gaps") for family in ("gaussian", "Gamma")
]


def reference(shared, file, key):
    records = json.loads((shared / "tensor/reference" / file).read_text())
    (record,) = (record for record in records if record["key"] == key)
    assert record.get("usable", record["converged"])
    return record, pd.read_csv(shared / "tensor" / record["input"])


def fit_like(record, scans, y):
    settings = {"penalty": None, "link": record["link"], "correlation": record["corstr"], "moments": "plain"}
    if record["family"] == "binomial":
        model = TensorGEEClassifier(record.get("rank", 1), **settings)
    else:
        model = TensorGEERegressor(record.get("rank", 1), family=record["family"].lower(), **settings)
    model.fit(scans, y)
    assert_allclose(model.correlation_params_, record["alpha"], atol=1e-5)
    assert_allclose(model.scale_, record["scale"], rtol=1e-5)
    return model


@pytest.mark.parametrize("correlation", CORRELATIONS)
@pytest.mark.parametrize("case", TABLES)
def test_one_way_tensors_match_geepack(shared, case, correlation):
    record, table = reference(shared, "gee_geepack.json", f"{case}/{correlation}")
    scans = Scans(table[record["terms"][1:]].to_numpy(float), table["id"], table["wave"])
    model = fit_like(record, scans, table[record["response"]])
    assert_allclose([model.intercept_, *model.coef_], record["coef"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("correlation", CORRELATIONS)
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("name", ["sim_matrix", "sim_cube"])
def test_tensors_match_block_relaxation_over_geepack(name, family, correlation):
    record = json.loads((STORED / "geepack.json").read_text())[f"{name}/{family}/{correlation}"]
    table = pd.read_csv(STORED / record["input"])
    images = table.filter(regex="^x_").to_numpy().reshape(-1, *record["shape"])
    model = fit_like(record, Scans(images, table["id"], table["wave"], table["z"]), table[record["response"]])
    assert_allclose(model.coef_.ravel(), record["B_row_major"], rtol=0, atol=1e-5)
    assert_allclose([model.intercept_, *model.covariate_coef_], [record["intercept"], record["z"]], rtol=0, atol=1e-5)


def fit_real(shared, name, model):
    with np.load(shared / f"tensor/data/{name}.npz") as data, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        scans, y = Scans(data["X"], data["subject"]), data["y"]
        model.fit(scans, y)
    assert np.isfinite(model.coef_).all()
    assert model.converged_ != any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    return scans, y


@pytest.mark.parametrize("name", ["dti_pasat", "covid_serology"])
def test_real_regressions_converge(shared, name):
    model = TensorGEERegressor(1, penalty=None)
    scans, y = fit_real(shared, name, model)
    assert model.converged_
    assert model.score(scans, y) > 0


def test_separable_real_classes_are_reported(shared):
    model = TensorGEEClassifier(1, penalty=None)
    scans, y = fit_real(shared, "haxby_face_house", model)
    assert not model.converged_
    assert model.score(scans, y) > 0.95
