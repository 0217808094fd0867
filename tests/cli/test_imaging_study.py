"""The command line's part in an imaging study: its design, its bad rows and scans, and the tests of its voxels."""

import json
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from widefit import Scans, TensorGEERegressor, load

FIT = (
    "fit tensor study/visits.csv --response score --subject who --time month --image nifti "
    "--rank 1 --penalty none --no-validate --overwrite --out result"
)
PREDICT = "predict result/model.npz study/new.csv --overwrite --out predicted.csv"


@pytest.fixture(autouse=True)
def no_report():
    """Drawing it would take most of each test's time."""
    with mock.patch("widefit.cli.fit.write_report"):
        yield


def save(table, name="visits"):
    table.to_csv(f"study/{name}.csv", index=False)


def write(study, name, image):
    nib.Nifti1Image(image, study.affine).to_filename(f"study/{name}")
    return name


def predict(run, table, options=""):
    save(table, "new")
    run(f"{PREDICT} {options}")
    return pd.read_csv("predicted.csv")


def effects():
    return pd.read_csv("result/coefficients.csv", index_col="term")["score"]


def python_fit(scans, y, **arguments):
    return TensorGEERegressor(1, penalty=None, family=arguments.pop("family", "gaussian")).fit(scans, y, **arguments)


def test_weights_offsets_and_overdispersed_counts(run, study):
    rng = np.random.default_rng(0)
    offset, weights = rng.normal(size=90), rng.integers(0, 3, 90)
    counts = rng.negative_binomial(3, 3 / (3 + np.exp(2 + offset + study.y / 10)))
    save(table := study.table.assign(score=counts, exposure=offset, w=weights))
    assert (
        f"{(weights == 0).sum()} with a weight of 0"
        in run(f"{FIT} --family negative-binomial --offset exposure --weight w").out
    )
    scans = Scans(study.images, table["who"], table["month"], offset=offset)
    expected = python_fit(scans, counts, family="negative-binomial", sample_weight=weights).predict(scans)
    assert_allclose(predict(run, table.drop(columns="w"))["score"], expected, rtol=1e-3)


def test_interactions_and_a_chosen_reference(run, refused, study):
    arm = np.array(["drug", "placebo", "sham"])[study.subjects % 3]
    save(table := study.table.assign(Arm=arm, score=study.y + 40 * (arm == "drug") * study.table["age"]))
    run(f"{FIT} --covariate age*arm --reference-level arm=placebo")
    assert list(effects().index[1:]) == ["age", "Arm=drug", "Arm=sham", "age:Arm=drug", "age:Arm=sham"]
    assert_allclose(effects()[["age", "age:Arm=drug", "age:Arm=sham"]], [1, 40, 0], atol=0.6)
    assert predict(run, table[:1])["score"][0] == pytest.approx(table["score"][0], abs=4)
    assert "drug, placebo, sham" in refused(f"{FIT} --covariate arm --reference-level arm=none")
    assert "calls log(age)" in refused(f"{FIT} --covariate log(age):arm")


def test_sites_are_held_out_whole_and_a_new_one_gets_their_mean(run, study):
    site = np.array([2, 11, 127])[study.subjects % 3]
    save(table := study.table.assign(centre=site, score=study.y + 30 * (site == 11)))
    assert (
        "Sites:       3, which explain" in run(f"{FIT.replace('--no-validate', '--inference none')} --site centre").out
    )
    folds = pd.read_csv("result/validation.csv")["fold"]
    assert folds.groupby(site).nunique().tolist() == [1, 1, 1]
    assert effects()["centre=11"] == pytest.approx(30, abs=2)
    found = predict(run, table)
    assert table["score"].between(found["score_low"], found["score_high"]).mean() > 0.85
    *known, new = predict(run, table.iloc[[0] * 4].assign(centre=[2, 11, 127, 941]))["score"]
    assert new == pytest.approx(np.mean(known))
    assert predict(run, table[:1].drop(columns="centre"))["score"][0] == pytest.approx(new)


def test_the_unit_of_a_modality_does_not_matter(run, study):
    noise, found = np.random.default_rng(1).normal(size=study.images.shape), []
    for unit in (1, 300):
        save(table := study.table.assign(pet=[write(study, f"pet{k}.nii", unit * x) for k, x in enumerate(noise)]))
        run(f"{FIT} --image pet --covariate age")
        found.append(predict(run, table[::-7])["score"])
    assert_allclose(*found, atol=1e-4)
    assert np.corrcoef(found[0], study.y[::-7])[0, 1] > 0.9
    size = np.abs(nib.load("result/coefficients.nii.gz").get_fdata()).sum(axis=(0, 1, 2))
    assert size[1] < 0.2 * size[0]


def test_modalities_may_differ_in_their_field_of_view(run, study):
    save(
        table := study.table.assign(pet=[write(study, f"pet{k}.nii", x[:3]) for k, x in enumerate(study.images[::-1])])
    )
    run(f"{FIT} --image pet --covariate age --reference study/0.nii.gz")
    coef = nib.load("result/coefficients.nii.gz").get_fdata()
    assert (coef[3, ..., 0].all(), coef[3, ..., 1].any()) == (True, False)
    scales = json.loads(Path("result/summary.json").read_text())["fitted"]["modalities"]
    both = np.stack([study.images / scales["nifti"], study.images[::-1] / scales["pet"]], axis=-1)
    expected = np.tensordot(both, coef, 4) + effects()["(intercept)"] + effects()["age"] * table["age"]
    assert_allclose(predict(run, table)["score"], expected, atol=1e-6)


def test_a_baseline_scan_serves_every_visit(run, study):
    save(study.table.assign(nifti=study.table["nifti"][::3].repeat(3).to_numpy()))
    assert "30 of 30 subjects, for 90 visits" in run(FIT).out
    scans = Scans(study.images[::3].repeat(3, axis=0), study.subjects, study.times)
    assert_allclose(load("result/model.npz").coef_, python_fit(scans, study.y).coef_, atol=1e-4)


def test_incomplete_rows_are_refused_or_listed(run, refused, study):
    table = study.table.astype(object)
    table.loc[4, "age"], table.loc[9, "nifti"] = "", "NA"
    save(table)
    assert "--skip-incomplete" in refused(f"{FIT} --covariate age")
    run(f"{FIT} --covariate age --skip-incomplete")
    rows = json.loads(Path("result/summary.json").read_text())["rows"]
    assert (rows["used"], [(row["line"], row["reason"]) for row in rows["left_out"]]) == (
        88,
        [(11, "no scan"), (6, "no age")],
    )


@pytest.mark.parametrize("spoil", [lambda x: 0 * x, lambda x: 400 * x, lambda x: np.where(x == x.max(), -3e4, x)])
def test_a_gross_scan_is_refused_until_excluded_or_kept(run, refused, study, spoil):
    write(study, "12.nii.gz", spoil(study.images[12]))
    assert "line 14: the scan study/12.nii.gz" in refused(FIT)
    assert "89 of 90 used" in run(f"{FIT} --exclude line:14").out
    assert "unlike the others" not in run(f"{FIT} --keep line:14").err


def test_bad_rows_get_a_reason_and_odd_scans_a_mark(run, study):
    run(f"{FIT} --covariate age")
    expected = predict(run, study.table[:8])["score"]
    Path("study/1.nii.gz").unlink()
    write(study, "2.nii.gz", np.full(study.coef.shape, np.nan))
    write(study, "3.nii.gz", study.images[3][:, :4])
    write(study, "6.nii.gz", 2.5 * study.images[6])
    found = predict(run, study.table[:8].assign(age=lambda table: table["age"].mask(table.index == 4)))
    for row, reason in enumerate(["missing", "NaN", "shape", "'age'"], 1):
        assert reason in found["problem"][row]
    assert found["score"].isna().tolist() == [False, *[True] * 4, *[False] * 3]
    assert_allclose(found["score"][[0, 5, 7]], expected[[0, 5, 7]])
    assert found["outside"][[0, 5, 6, 7]].tolist() == [False, False, True, False]


@pytest.mark.parametrize("time", ["--time month", ""])
def test_a_history_with_no_order_may_not_hold_the_visit_itself(run, refused, study, time):
    save(table := study.table.assign(month=["before", "during", "after"] * 30))
    run(FIT.replace("--time month", time))
    last = table[table["month"] == "after"]
    population = predict(run, last)["score"].to_numpy()
    assert "line 2 itself" in refused(f"{PREDICT} --history study/visits.csv")
    save(table.drop(last.index), "earlier")
    forecast = predict(run, last, "--history study/earlier.csv")["score"].to_numpy()
    assert np.std(forecast - last["score"]) < np.std(population - last["score"])


def test_a_map_of_change_is_written_tested_and_used(run, refused, study):
    change, years = np.zeros(study.coef.shape), study.table["month"] / 6
    change[0, 4, 1] = 5
    save(table := study.table.assign(month=years, score=study.y + years * (2 + study.images[:, 0, 4, 1] * 5)))
    command = f"{FIT.replace('--rank 1', '--rank 2')} --covariate age --time-effect"
    run(f"{command} --inference auto")
    assert_allclose(nib.load("result/slope_coefficients.nii.gz").get_fdata(), change, atol=0.5)
    assert effects()["month"] == pytest.approx(2, abs=0.3)
    scans = Scans(study.images, table["who"], years, table[["age"]])
    expected = load("result/model.npz").association(scans, table["score"], slope=True).statistic
    assert_allclose(nib.load("result/slope_association.nii.gz").get_fdata(), expected, atol=1e-3)
    assert_allclose(predict(run, table[5:9].drop(columns="who"))["score"], table["score"][5:9], atol=3)
    save(table.drop(columns="month"), "new")
    assert "no column 'month'" in refused(PREDICT)
    assert "--time." in refused(command.replace("--time month", ""))
    save(table.assign(month=pd.Timestamp("2020-01-15") + pd.to_timedelta(years * 365, "D")))
    assert "holds dates" in refused(command)


def test_drop_out_is_tested_and_weighted_for(run, refused, study):
    last = pd.Series(study.y).groupby(study.subjects).shift()
    leaves = (last + np.random.default_rng(3).normal(0, 3, 90) < -2).groupby(study.subjects).cummax().to_numpy()
    save(study.table[~leaves])
    assert "and the weights lie from" in run(f"{FIT} --dropout weighted").out
    found = json.loads(Path("result/summary.json").read_text())["fitted"]["dropout"]
    assert found["share"] == pytest.approx(leaves[2::3].mean())
    assert "--dropout weighted is valid only under independence" in refused(
        f"{FIT} --dropout weighted --correlation ar1"
    )


def test_evaluate_scores_new_visits(run, study):
    save(study.table[:60])
    run(f"{FIT} --covariate age")
    error = np.sqrt(np.mean((predict(run, study.table[60:])["score"] - study.y[60:]) ** 2))
    run("evaluate result/model.npz study/new.csv --out test")
    scores = json.loads(Path("test/summary.json").read_text())["validation"]["scores"]
    assert scores["widefit"]["rmse"] == pytest.approx(error)


def test_clusters_are_placed_and_named_and_regions_tested(run, refused, study):
    rng, place = np.random.default_rng(2), np.s_[3, 1:3, 2]
    y = study.images[:, *place].sum(axis=1) + rng.normal(0, 0.3, 90)
    save(study.table.assign(score=y))
    atlas = np.ones(study.coef.shape, np.int16)
    atlas[place] = 17
    write(study, "atlas.nii.gz", atlas)
    Path("study/atlas.tsv").write_text("index\tname\n1\trest\n17\tplanted\n")
    regions = [write(study, f"{label}.nii", 1.0 * (atlas == label)) for label in (17, 1)]
    run(f"{FIT} --atlas study/atlas.nii.gz --region study/{regions[0]} --region study/{regions[1]}")
    (cluster,) = pd.read_csv("result/clusters.csv").to_dict("records")
    assert (cluster["region"], cluster["x_mm"], cluster["z_mm"], cluster["p_value"] < 0.05) == (
        "planted 100%",
        6,
        6,
        True,
    )
    labels, p_value = (nib.load(f"result/{name}.nii.gz").get_fdata() for name in ("clusters", "association_p_value"))
    assert np.array_equal(labels > 0, p_value <= 0.05)
    assert_allclose(pd.read_csv("result/regions.csv")["estimate"], [1, 0], atol=0.1)
    assert Path("result/clusters.pdf").read_bytes().startswith(b"%PDF")
    assert "--region absent.nii" in refused(f"{FIT} --region absent.nii")
