import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor

FIT = (
    "fit tensor study/visits.csv --response score --subject who --time month --covariate age --image nifti "
    "--rank 1 --penalty none --out result"
)
PREDICT = "predict result/model.npz study/visits.csv --out predicted.csv"


def scans_of(study):
    return Scans(study.images, study.table["who"], study.table["month"], study.covariates)


@pytest.mark.parametrize("column", ["nifti", "array"])
def test_fit_and_predict_give_what_python_gives(run, study, column):
    run(FIT.replace("nifti", column) + " --correlation ar1 --moments plain")
    model = TensorGEERegressor(1, penalty=None, correlation="ar1", moments="plain").fit(scans_of(study), study.y)
    if column == "nifti":
        image = nib.load("result/coefficients.nii.gz")
        assert_allclose(image.affine, study.affine)
    coef = image.get_fdata() if column == "nifti" else np.load("result/coefficients.npy")
    assert_allclose(coef, model.coef_, atol=1e-4)
    written = pd.read_csv("result/coefficients.csv")
    assert list(written["term"]) == ["(intercept)", "age"]
    assert_allclose(written["score"], [model.intercept_, *model.covariate_coef_], atol=1e-4)

    study.table[::-1].to_csv("study/visits.csv", index=False)
    run(PREDICT)
    predicted = pd.read_csv("predicted.csv", dtype={"who": str})[::-1]
    assert list(predicted) == ["who", "month", "score"]
    assert list(predicted["who"]) == list(study.table["who"])
    assert_allclose(predicted["score"], model.predict(scans_of(study)), atol=1e-3)


def test_classes_as_text(run, study):
    labels = np.where(study.y + np.random.default_rng(0).normal(0, 6, len(study.y)) > 0, "ill", "well")
    study.table.assign(score=labels).to_csv("study/visits.csv", index=False)
    run(f"{FIT} --family binomial --link probit")
    run(PREDICT)
    model = TensorGEEClassifier(1, penalty=None, link="probit").fit(scans_of(study), labels)
    predicted = pd.read_csv("predicted.csv")
    assert list(predicted["score"]) == list(model.predict(scans_of(study)))
    assert_allclose(predicted[["probability_ill", "probability_well"]], model.predict_proba(scans_of(study)), atol=1e-3)


def test_warnings_are_shown_and_recorded(run, study):
    study.table.assign(score=(study.covariates[:, 0] > 0) * 1.0).to_csv("study/visits.csv", index=False)
    printed = run(f"{FIT} --family binomial")
    summary = json.loads(Path("result/summary.json").read_text(encoding="utf-8"))
    assert summary["fitted"]["classes"] == [0, 1]
    assert summary["warnings"]
    assert printed.err == "".join(f"widefit: warning: {text}\n" for text in summary["warnings"])
    assert "NOT converged" in printed.out


def test_the_mask_holds_at_prediction_too(run, study):
    mask = np.ones(study.coef.shape, np.uint8)
    mask[0] = 0
    nib.Nifti1Image(mask, study.affine).to_filename("mask.nii")
    nib.Nifti1Image(np.where(mask, study.images[0], np.nan), study.affine).to_filename("study/0.nii.gz")
    run(f"{FIT} --mask mask.nii")
    run(PREDICT)
    assert not nib.load("result/coefficients.nii.gz").get_fdata()[0].any()
    assert pd.read_csv("predicted.csv")["score"].notna().all()


def test_predict_with_a_model_saved_from_python(run, refused, study):
    model = TensorGEERegressor(1, penalty=None).fit(scans_of(study), study.y)
    model.save("model.npz")
    command = "predict model.npz study/visits.csv --out predicted.csv"
    assert "--image" in refused(command)
    assert "covariate" in refused(f"{command} --image array")
    run(f"{command} --image array --covariate age --id who")
    assert_allclose(pd.read_csv("predicted.csv")["prediction"], model.predict(scans_of(study)), atol=1e-4)


def test_missing_and_damaged_scans_are_named(refused, study):
    Path("study/3.nii.gz").unlink()
    assert "3.nii.gz" in refused(FIT)
    Path("study/3.nii.gz").write_bytes(Path("study/4.nii.gz").read_bytes()[:300])
    assert "3.nii.gz" in refused(FIT)


@pytest.mark.parametrize(("column", "value"), [("who", ""), ("month", "m06"), ("age", "old"), ("nifti", "NA")])
def test_a_bad_cell_is_named(refused, study, column, value):
    table = study.table.astype(object)
    table.loc[4, column] = value
    table.to_csv("study/visits.csv", index=False)
    assert f"line 6, column {column!r}" in refused(FIT)


def test_tuning_options_and_history(run, study):
    options = "--penalty ridge --alpha 0.1 --correlation auto --criterion qic --cv 3 --downsample 2"
    run(FIT.replace("--penalty none", options))
    run(f"{PREDICT} --history study/visits.csv")
    model = TensorGEERegressor(1, penalty="ridge", alpha=0.1, correlation="auto", criterion="qic", downsample=2)
    scans = scans_of(study)
    expected = model.fit(scans, study.y).forecast(scans, scans, study.y)
    assert_allclose(pd.read_csv("predicted.csv")["score"], expected, atol=1e-3)


def test_inference_maps(run, study):
    run(f"{FIT} --inference sandwich")
    scans = scans_of(study)
    expected = TensorGEERegressor(1, penalty=None).fit(scans, study.y).inference(scans, study.y, "sandwich")
    for name in ("std_error", "p_value", "q_value"):
        assert_allclose(nib.load(f"result/{name}.nii.gz").get_fdata(), getattr(expected, name), atol=1e-3)
    assert_allclose(pd.read_csv("result/inference.csv")["std_error"], expected.table["std_error"], atol=1e-4)
