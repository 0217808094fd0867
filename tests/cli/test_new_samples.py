"""`predict` and `evaluate` on tables that differ from the training one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import widefit
from widefit.report import write_report

FIT = "fit envelope train.csv --response y --id tube --model simpls --n-components 3 --no-validate --out fit"
PREDICT = "predict fit/model.npz new.csv --out predicted.csv --overwrite"
AXIS = np.arange(1200, 1280, 2.0)


pytestmark = pytest.mark.usefixtures("no_report")


def measured(seed, axis=AXIS, rows=30):
    """Three bands, the first of which gives y. One seed gives the same samples on any axis."""
    rng = np.random.default_rng(seed)
    amounts = rng.uniform(1, 2, (rows, 3))
    X = amounts @ bands(axis)
    table = pd.DataFrame(X, columns=[f"{position:g}" for position in axis])
    return table.assign(y=10 * amounts[:, 0] + rng.normal(0, 0.1, rows), tube=[f"t{row}" for row in range(rows)])


def bands(axis):
    return np.exp(-(((axis - np.array([[1220], [1240], [1265]])) / 12) ** 2))


def predictions(run, table, options=""):
    table.to_csv("new.csv", index=False)
    printed = run(f"{PREDICT} {options}")
    return pd.read_csv("predicted.csv"), printed


def test_a_bad_row_gets_a_reason_and_the_others_a_prediction(run, refused):
    measured(0).assign(farm=["a", "b"] * 15).to_csv("train.csv", index=False)
    run(f"{FIT} --predictor farm --missing -999")
    new = measured(1).assign(farm="b").astype(object)
    expected = predictions(run, new)[0]
    assert "problem" not in expected
    new.loc[2, "1210"], new.loc[5, "1250"], new.loc[6, "1200"] = "", "sat.", -999
    new.loc[9, "farm"], new.loc[29, "tube"] = "c", "Mean"
    found, printed = predictions(run, new)
    bad = [2, 5, 6, 9, 29]
    assert list(found["tube"]) == list(new["tube"])
    assert found.loc[bad, ["y", "outside"]].isna().all(axis=None)
    for row, cause in zip(bad, ["'1210'", "'sat.'", "'-999'", "'c' is a level", "summary"], strict=True):
        assert cause in found["problem"][row]
    assert_allclose(found["y"].drop(bad), expected["y"].drop(bad))
    assert "5 of 30 rows have no prediction" in printed.err
    with Path("new.csv").open("a") as file:
        file.write("0.5,0.25\n")
    run(PREDICT)
    assert "has 2 cells" in pd.read_csv("predicted.csv")["problem"][30]
    new.loc[[5]].to_csv("new.csv")
    assert "line 2, column '1250': the value 'sat.'" in refused(PREDICT)


def test_columns_that_the_model_does_not_use_may_be_absent_or_blank(run, refused):
    measured(0).to_csv("train.csv", index=False)
    run(FIT.replace("simpls --n-components 3", "sparse-pls --n-components 1 --eta 0.9"))
    coefficients = pd.read_csv("fit/coefficients.csv", index_col="term")["y"].iloc[1:]
    unused, new = coefficients.index[coefficients == 0], measured(1)
    found = predictions(run, new.drop(columns=unused[1:]).assign(**{unused[0]: np.nan}))[0]
    assert_allclose(found["y"], widefit.load("fit/model.npz").predict(new))
    new.drop(columns=(needed := coefficients.abs().idxmax())).to_csv("new.csv")
    assert f"no column '{needed}'" in refused(PREDICT)


def test_a_shifted_axis_is_interpolated_and_a_short_one_refused(run, refused):
    measured(0).to_csv("train.csv", index=False)
    run(FIT)
    expected = predictions(run, measured(1))[0]["y"]
    for axis in (AXIS + 0.03, np.arange(1279.0, 1199, -1.3)):
        found, printed = predictions(run, measured(1, axis))
        assert_allclose(found["y"], expected, atol=1e-3)
        assert "interpolated" in printed.out
    measured(1, AXIS[5:] + 0.03).to_csv("new.csv")
    assert "its axis from 1210.03 to 1278.03 does not cover" in refused(PREDICT)


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_columns_are_matched_by_name(run, first):
    table = measured(0).set_axis([*range(first, first + len(AXIS)), "y", "tube"], axis=1)
    table.to_csv("train.csv", index=False)
    run(FIT)
    assert_allclose(predictions(run, table.iloc[:, ::-1])[0]["y"], table["y"], atol=0.4)


def test_evaluate_gives_a_report_and_the_measures_of_a_calibration(run, refused, monkeypatch):
    measured(0).to_csv("train.csv", index=False)
    run(FIT)
    monkeypatch.setattr("widefit.cli.fit.write_report", write_report)
    new = measured(1)
    new.drop(columns="y").to_csv("new.csv", index=False)
    new.assign(y=new["y"] + 0.5)[["y", "tube"]].iloc[::-1].to_csv("lab.csv", index=False)
    command = "evaluate fit/model.npz new.csv --reference lab.csv --exclude t3 --out test"
    printed = run(command).out
    rest = new.drop(3)
    errors = widefit.load("fit/model.npz").predict(rest) - (rest["y"] + 0.5)
    scores = json.loads(Path("test/summary.json").read_text())["validation"]["by_response"]["y"]
    assert_allclose(
        [scores[name] for name in ("rmse", "bias", "sep")], [np.mean(errors**2) ** 0.5, errors.mean(), errors.std()]
    )
    assert f"RMSEP {scores['rmse']:.3g}, bias {scores['bias']:.3g}" in printed
    assert list(pd.read_csv("test/validation.csv")["tube"]) == list(rest["tube"])
    assert f"{scores['rmse']:.3g}" in Path("test/report.html").read_text(encoding="utf-8")
    assert "holds a fit" in refused(command.replace("--out test", "--out fit --overwrite"))
    assert "no column 'y'" in refused("evaluate fit/model.npz new.csv --out other")


def test_evaluate_classes(run, refused):
    for name, seed in (("train", 0), ("new", 1)):
        table = measured(seed)
        table.assign(y=np.where(table["y"] > 15, "rich", "lean")).to_csv(f"{name}.csv", index=False)
    printed = run(FIT.replace("--model simpls --n-components 3", "--family binomial")).out
    assert "a positive coefficient makes 'rich' more likely than 'lean'" in printed
    assert "sensitivity" in run("evaluate fit/model.npz new.csv --out test").out
    rows = pd.read_csv("test/validation.csv")
    assert (rows["observed_y"] == rows["predicted_y"]).mean() > 0.85
    table.assign(y=["fat", *["rich"] * 29]).to_csv("new.csv", index=False)
    assert "line 2, column 'y': the value 'fat' is none of" in refused("evaluate fit/model.npz new.csv --out other")


def test_a_folder_of_spectra_goes_through_fit_evaluate_and_predict(run):
    for folder, seed in (("train", 0), ("new", 1)):
        Path(folder).mkdir()
        for row in range(30):
            axis = AXIS + 0.03 * (row % 7 == 3)
            np.savetxt(f"{folder}/t{row}.txt", np.c_[axis, measured(seed, axis).iloc[row, :-2]], header="nm A")
        measured(seed)[["tube", "y"]].to_csv(f"{folder}.csv", index=False)
    Path("train.csv").rename("train/lab.csv")
    printed = run(FIT.replace("train.csv", "train --reference train/lab.csv")).out
    assert "4 of 30 spectra are interpolated" in printed
    run("evaluate fit/model.npz new --reference new.csv --out test")
    run(PREDICT.replace("new.csv", "new"))
    table, new = measured(0), measured(1).set_index("tube")
    expected = pd.Series(widefit.SIMPLS(3).fit(table.iloc[:, :-2], table["y"]).predict(new), new.index).sort_index()
    assert_allclose(pd.read_csv("predicted.csv", index_col="tube")["y"].sort_index(), expected, atol=1e-3)
    assert_allclose(
        pd.read_csv("test/validation.csv", index_col="tube")["predicted_y"].sort_index(), expected, atol=1e-3
    )

    Path("new/t1.txt").write_text("damaged")
    assert "1 of 30 rows have no prediction" in run(PREDICT.replace("new.csv", "new")).err
    found = pd.read_csv("predicted.csv", index_col="tube")
    assert "t1.txt cannot be read" in found.loc["t1", "problem"]
    assert_allclose(found["y"].sort_index(), expected.mask(expected.index == "t1"), atol=1e-3)


def test_a_folder_is_fitted_on_the_wavelengths_that_all_its_files_cover(prepared, refused):
    def write(row, axis):
        np.savetxt(f"train/t{row}.txt", np.c_[axis, measured(0, axis).iloc[row, :-2]])

    Path("train").mkdir()
    for row in range(12):
        write(row, AXIS + 2.2 * (row == 5))
    measured(0)[["tube", "y"]].to_csv("lab.csv", index=False)
    command = FIT.replace("train.csv", "train --reference lab.csv")
    assert prepared(command).layout.ignored == ["1200"]
    write(5, AXIS[10:])
    assert "--exclude t5" in refused(command)


def test_columns_that_wavelengths_cuts_may_be_absent_or_blank(run):
    measured(0).assign(**{"1200": "sat.", "1202": np.nan}).to_csv("train.csv", index=False)
    run(f"{FIT} --wavelengths 1210 1240 --wavelengths 1250 1270 --snv")
    new = measured(1)
    found = predictions(run, new.drop(columns=["1200", "1244"]).assign(**{"1278": ""}))[0]
    steps, table = widefit.Spectra(wavelengths=[(1210, 1240), (1250, 1270)], snv=True), measured(0)
    assert_allclose(found["y"], widefit.SIMPLS(3, preprocess=steps).fit(table.iloc[:, :-2], table["y"]).predict(new))


def test_a_row_that_preprocessing_cannot_take_does_not_stop_the_others(run):
    measured(0).to_csv("train.csv", index=False)
    run(f"{FIT} --absorbance --msc")
    new = measured(1)
    new.loc[4, "1230"] = 0
    found = predictions(run, new)[0]
    assert list(found.index[found["y"].isna()]) == [4]
    assert "--absorbance needs reflectances above 0, but line 6 holds 0" in found["problem"][4]


def test_a_batch_that_has_drifted_is_reported(run):
    def noisy(seed, tilt=0):
        table = measured(seed)
        table.iloc[:, :-2] += np.random.default_rng(seed).normal(0, 0.01, (30, 40)) + tilt * np.cos(AXIS)
        return table

    noisy(0).to_csv("train.csv", index=False)
    run(FIT)
    assert not predictions(run, noisy(1))[1].err
    assert "drifted" in predictions(run, noisy(1, 0.03))[1].err
    assert "fit again with --standards" in run("evaluate fit/model.npz new.csv --out test").out


def test_a_model_from_python_with_labels_and_dates(run):
    table = (
        measured(0).drop(columns="tube").assign(farm=["a", "b", "c"] * 10, day=pd.date_range("2020-01-01", periods=30))
    )
    model = widefit.SIMPLS(3, covariates=["farm", "day"]).fit(table.drop(columns="y"), table["y"])
    Path("fit").mkdir()
    model.save("fit/model.npz")
    assert_allclose(predictions(run, table)[0]["prediction"], model.predict(table))


def test_a_fit_at_given_settings_takes_its_intervals_from_the_validation(run):
    measured(0, rows=38).to_csv("train.csv", index=False)
    new = measured(1, rows=400)
    run(FIT)
    assert "y_low" not in predictions(run, new)[0]
    run(FIT.replace("--no-validate", "--overwrite"))
    assert pd.read_csv("fit/bands.csv")["start"].min() == 1200
    found = predictions(run, new)[0]
    assert 0.88 < new["y"].between(found["y_low"], found["y_high"]).mean() < 0.995


@pytest.mark.parametrize("has_both", [False, True])
def test_standards_let_a_model_serve_a_second_instrument(run, refused, has_both):
    def second(seed):
        """Its wavelengths are 2 nm out, and it reports them on another grid."""
        table = measured(seed, AXIS + 2.3)
        return table.set_axis([*(f"{position:g}" for position in AXIS + 0.3), "y", "tube"], axis=1)

    measured(0).to_csv("train.csv", index=False)
    standards = second(0).iloc[12::-1]
    if has_both:
        standards = pd.concat([measured(2)[:12], measured(2, AXIS + 2)[:12].set_axis(measured(2).columns, axis=1)])
    standards.to_csv("standards.csv", index=False)
    errors = []
    command = FIT.replace("components 3", "components 6").replace("--no-validate", "--overwrite")
    for options in ("", "--standards standards.csv"):
        assert "Validation:" in run(f"{command} {options}").out
        errors.append(np.abs(predictions(run, second(1))[0]["y"] - second(1)["y"]).mean())
    assert errors[1] < 0.2 < 1 < errors[0]
    standards.assign(tube=[f"u{row}" for row in range(len(standards))]).to_csv("standards.csv", index=False)
    assert "'u0' is no id of train.csv" in refused(f"{FIT} --overwrite {options}")
