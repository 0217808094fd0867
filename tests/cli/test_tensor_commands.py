import json
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from widefit import Scans, TensorGEEClassifier, TensorGEERegressor, load

FIT = (
    "fit tensor study/visits.csv --response score --subject who --time month --covariate age --image nifti "
    "--rank 1 --penalty none --no-validate --out result"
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
    assert list(predicted) == ["who", "month", "score", "score_low", "score_high", "outside"]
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


@pytest.mark.parametrize(("column", "value"), [("who", ""), ("month", ""), ("age", ">90"), ("nifti", "NA")])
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


def fitted_map(run, command=FIT):
    # Drawing the report would take most of each test's time.
    with mock.patch("widefit.cli.fit.write_report"):
        run(f"{command} --overwrite")
    return nib.load("result/coefficients.nii.gz").get_fdata()


def predictions(run):
    run(f"{PREDICT} --overwrite")
    return pd.read_csv("predicted.csv")["score"].to_numpy()


def rewrite(change, rows):
    for row in rows:
        change(nib.load(f"study/{row}.nii.gz")).to_filename(f"study/{row}.nii.gz")


def test_windows_paths_with_spaces(run, study):
    expected = fitted_map(run)
    Path("study/my scans").mkdir()
    for name in study.table["nifti"]:
        Path("study", name).rename(f"study/my scans/T1 {name}")
    study.table.assign(nifti=".\\my scans\\T1 " + study.table["nifti"]).to_csv("study/visits.csv", index=False)
    assert_allclose(fitted_map(run), expected)


def test_a_pattern_finds_the_scans_and_is_remembered(run, refused, study):
    expected, predicted = fitted_map(run), predictions(run)
    table = study.table.assign(site="[a]*")
    for row in table.itertuples():
        Path(f"study/[a]*/{row.who}").mkdir(parents=True, exist_ok=True)
        Path("study", row.nifti).rename(f"study/[a]*/{row.who}/m{row.month}_T1w.nii.gz")
    table.drop(columns="nifti").to_csv("study/visits.csv", index=False)
    command = FIT.replace("nifti", "{site}/{Who}/m{month}_*.nii.gz")
    assert_allclose(fitted_map(run, command), expected)
    assert_allclose(predictions(run), predicted)

    folder, months = Path("study/[a]*", table["who"][0]), table["month"]
    (folder / f"m{months[0]}_T1w.nii.gz").rename(folder / f"m{months[1]}_T2w.nii.gz")
    message = refused(f"{command} --overwrite")
    assert "no file for study/visits.csv, line 2 " in message
    assert "several files for study/visits.csv, line 3 " in message
    assert "'visit'" in refused(f"{command.replace('{month}', '{visit}')} --overwrite")


def test_a_pattern_at_prediction_replaces_the_column(run, study):
    fitted_map(run)
    expected = predictions(run)
    study.table.drop(columns="nifti").assign(row=study.table.index).to_csv("study/visits.csv", index=False)
    run(f"{PREDICT} --overwrite --image {{row}}.nii.gz")
    assert_allclose(pd.read_csv("predicted.csv")["score"], expected)


def test_volumes_of_one_file(run, refused, study):
    expected, predicted = fitted_map(run), predictions(run)
    nib.Nifti1Image(np.moveaxis(study.images[::-1], 0, 3), study.affine).to_filename("study/all.nii.gz")
    study.table.assign(frame=study.table.index[::-1]).to_csv("study/visits.csv", index=False)
    command = FIT.replace("nifti", "all.nii.gz")
    assert "--volume" in refused(f"{command} --overwrite")
    assert_allclose(fitted_map(run, f"{command} --volume frame"), expected)
    assert_allclose(predictions(run), predicted)


def test_shuffled_rows_visit_codes_dates_and_text_covariates(run, study):
    command, table = f"{FIT} --correlation ar1 --covariate sex", study.table
    is_male = table["who"].astype(int) % 2
    table.assign(sex=is_male).to_csv("study/visits.csv", index=False)
    expected, predicted = fitted_map(run, command), predictions(run)
    dates = pd.Timestamp("2020-01-15") + pd.to_timedelta(table["month"] * 30, "D")
    for times in (dates, [f"m{month:02.0f}" if month else "bl" for month in table["month"]]):
        changed = table.assign(month=times, sex=np.where(is_male, "M", "F")).sample(frac=1, random_state=0)
        changed.to_csv("study/visits.csv", index=False)
        assert_allclose(fitted_map(run, command), expected, atol=1e-3)
    changed[changed["sex"] == "M"].drop(columns=["who", "month"]).to_csv("study/visits.csv", index=False)
    assert_allclose(predictions(run), predicted[changed.index[changed["sex"] == "M"]], atol=1e-2)


def test_two_rows_for_one_visit_are_named_where_time_matters(run, refused, study):
    study.table.loc[2, "month"] = study.table["month"][0]
    study.table.to_csv("study/visits.csv", index=False)
    assert "lines 2 and 4" in refused(f"{FIT} --correlation ar1")
    run(FIT)


def test_reordered_copies_predict_the_same_and_shifted_ones_are_named(run, refused, study):
    fitted_map(run)
    expected = predictions(run)
    for rows in ([0], study.table.index[1:]):
        rewrite(lambda image: image.as_reoriented([[0, -1], [1, 1], [2, 1]]), rows)
        assert_allclose(predictions(run), expected)
    rewrite(lambda image: nib.Nifti1Image(image.get_fdata(), image.affine + 6 * np.eye(4, k=3)), [7])
    assert_allclose(predictions(run), np.where(study.table.index == 7, np.nan, expected))
    assert "affine of study/7.nii.gz" in pd.read_csv("predicted.csv")["problem"][7]
    study.table[7:8].to_csv("study/visits.csv", index=False)
    assert "affine of study/7.nii.gz" in refused(f"{PREDICT} --overwrite")


@pytest.mark.parametrize("shape", [(6, 10), (4, 1, 15), (2, 2, 5, 3)])
def test_any_number_of_axes_but_not_swapped(run, refused, study, shape):
    for row, image in enumerate(study.images):
        nib.Nifti1Image(image.reshape(shape), study.affine).to_filename(f"study/{row}.nii.gz")
    run(FIT)
    assert nib.load("result/coefficients.nii.gz").shape == shape
    rewrite(lambda image: nib.Nifti1Image(image.get_fdata().T, study.affine), study.table.index)
    assert "shape" in refused(PREDICT)


def test_scaled_integers_fit_as_their_float_copy(run, study):
    mask = np.ones(study.coef.shape, np.uint8)
    mask[0] = 0
    nib.Nifti1Image(mask, study.affine).to_filename("mask.nii")
    rewrite(lambda image: nib.Nifti1Image(image.get_fdata(), image.affine, dtype=np.int16), study.table.index)
    scaled = fitted_map(run, f"{FIT} --mask mask.nii")
    assert nib.load("result/coefficients.nii.gz").get_data_dtype().kind == "f"
    assert not scaled[0].any()
    rewrite(lambda image: nib.Nifti1Image(image.get_fdata(), image.affine), study.table.index)
    assert_allclose(fitted_map(run, f"{FIT} --mask mask.nii"), scaled, atol=1e-4)


def test_a_huge_penalty_writes_a_zero_map(run, study):
    assert "coefficient image is zero" in run(FIT.replace("none", "lasso --alpha 1e6")).err
    assert not nib.load("result/coefficients.nii.gz").get_fdata().any()
    assert abs(np.corrcoef(predictions(run), study.table["age"])[0, 1]) == pytest.approx(1)


def test_resize_is_block_averaging(run, refused, study):
    expected = TensorGEERegressor(1, penalty=None, downsample=[2, 2, 1]).fit(scans_of(study), study.y)
    assert "shape (4, 5, 3)" in refused(f"{FIT} --resize 2x3")
    assert "not a shape" in refused(f"{FIT} --resize 0")
    assert_allclose(fitted_map(run, f"{FIT} --resize 2x3x3"), expected.coef_, atol=1e-4)
    assert_allclose(predictions(run), expected.predict(scans_of(study)), atol=1e-3)


def test_resampling_is_explicit_and_repeated_at_prediction(run, refused, study):
    def padded(image):
        return nib.Nifti1Image(np.pad(image.get_fdata(), 1), image.affine @ nib.affines.from_matvec(np.eye(3), -1))

    expected, predicted = fitted_map(run), predictions(run)
    nib.load("study/0.nii.gz").to_filename("grid.nii")
    rewrite(padded, range(60))
    assert "reference" in refused(f"{FIT} --overwrite")
    assert_allclose(fitted_map(run, f"{FIT} --reference grid.nii"), expected, atol=1e-4)
    Path("grid.nii").unlink()
    assert_allclose(predictions(run), predicted, atol=1e-3)


QUICK = (
    "fit tensor study/visits.csv --response score --subject who --time month --image nifti "
    "--rank 1 --penalty none --no-validate --out quick"
)


def test_predict_takes_the_chosen_sheet(run, refused, study):
    run(QUICK)
    assert nib.load("quick/coefficients.nii.gz").header.get_xyzt_units()[0] == "mm"
    with pd.ExcelWriter("study/book.xlsx") as book:
        study.table.to_excel(book, sheet_name="all")
        study.table.tail(2).to_excel(book, sheet_name="new")
    command = "predict quick/model.npz study/book.xlsx --out new.csv"
    assert "--sheet" in refused(command)
    assert "does not take --samples-in-columns" in refused(f"{command} --samples-in-columns")
    assert "does not take --reference" in refused("evaluate quick/model.npz study/book.xlsx --reference a.csv --out e")
    run(f"{command} --sheet new")
    assert_allclose(pd.read_csv("new.csv")["score"], load("quick/model.npz").predict(study.images[-2:]))


def test_an_id_that_two_people_share_is_pointed_out(run, study):
    study.table.replace({"who": {"001": "000"}}).to_csv("study/visits.csv", index=False)
    assert "lines 2 and 5 are both subject 000 at one time" in run(QUICK).err
