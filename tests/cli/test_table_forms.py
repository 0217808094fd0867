"""Which columns and rows of a table reach the model, and what the user is told."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import widefit
from widefit.export import equation_of

pytestmark = pytest.mark.usefixtures("no_report")

FIT = "fit envelope table.csv --response fat --model simpls --n-components 2 --no-validate --out result"
PREDICT = "predict result/model.npz new.csv --out predicted.csv"
AXIS = [str(1100 + 2 * step) for step in range(8)]


@pytest.fixture
def spectra():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(24, 8)).cumsum(axis=1), columns=AXIS)
    table.insert(0, "fat", table["1104"] + rng.normal(size=24))
    table.insert(0, "name", [f"{row:03}" for row in range(24)])
    table = table.assign(Year=rng.integers(2000, 2020, 24), site=["Oslo", "Bern", "Rome"] * 8)
    table.to_csv("table.csv", index=False)
    return table


def summary():
    return json.loads(Path("result/summary.json").read_text(encoding="utf-8"))


def assert_fitted_on(X, y, **settings):
    expected = widefit.SIMPLS(2, **settings).fit(X, y)
    assert_allclose(widefit.load("result/model.npz").coef_, expected.coef_, atol=1e-12)
    return expected


@pytest.mark.parametrize(
    "axis",
    [AXIS, AXIS[::-1], [f"{name}.0" for name in AXIS], [f"nm{name}" for name in AXIS], [*AXIS[:-1], "1250.5"]],
)
def test_only_the_wavelengths_are_predictors(run, spectra, axis):
    spectra.rename(columns=dict(zip(AXIS, axis, strict=True))).to_csv("table.csv", index=False)
    assert "Ignored: name, Year, site" in " ".join(run(FIT).out.split())
    assert_fitted_on(spectra[AXIS], spectra["fat"])


def test_without_an_axis_text_and_ids_are_ignored_aloud(run, spectra):
    spectra.rename(columns=dict(zip(AXIS, "abcdefgh", strict=True))).assign(ID=range(24)).to_csv("table.csv")
    assert "Ignored: name, site, ID, column 1 (no name)" in " ".join(run(FIT).out.split())
    assert_fitted_on(spectra[[*AXIS, "Year"]], spectra["fat"])


def test_spectra_as_r_writes_them(run, refused, spectra):
    channels = {name: f"NIR.{at}" for at, name in enumerate(AXIS, start=1)}
    table = spectra.rename(columns=channels).set_index("name").rename_axis(None)
    table.to_csv("table.csv", sep=";", decimal=",")
    assert "'Year' would be preprocessed" in refused(f"{FIT} --snv --predictor Year")
    assert "--id row.names" in run(FIT).out
    run(f"{FIT} --id row.names --overwrite")
    assert_fitted_on(spectra[AXIS], spectra["fat"])
    run(PREDICT.replace("new.csv", "table.csv"))
    assert list(pd.read_csv("predicted.csv", dtype=str)["row.names"]) == list(spectra["name"])
    assert "does not take --image" in refused(f"{PREDICT} --image scan")


def test_unlike_units_are_pointed_out(run, spectra):
    spectra[["fat", "1100", "Year"]].assign(mass=spectra["1102"] * 1000).to_csv("table.csv", index=False)
    assert "add --scale" in run(FIT).out
    assert "add --scale" not in run(f"{FIT} --scale --overwrite").out


def test_a_level_in_one_row_is_pointed_out(run, spectra):
    spectra.loc[3, "site"] = "Olso"
    spectra.to_csv("table.csv", index=False)
    assert "only one row has the level 'Olso' (line 5)" in run(f"{FIT} --predictor site").err
    assert "Olso" in summary()["warnings"][0]


def test_european_export_and_workbook(run, spectra):
    text = "Export;;\n" + spectra.rename(columns=str.upper).to_csv(sep=";", decimal=",", lineterminator="\r\n")
    Path("table.csv").write_bytes(text.encode("utf-16"))
    run(FIT)
    model = assert_fitted_on(spectra[AXIS], spectra["fat"])
    with pd.ExcelWriter("book.xlsx") as book:
        spectra.head(12).to_excel(book, sheet_name="some")
        spectra.rename(columns={name: float(name) for name in AXIS}).to_excel(book, sheet_name="all")
    run(FIT.replace("table.csv", "book.xlsx --sheet all --overwrite"))
    assert_allclose(widefit.load("result/model.npz").coef_, model.coef_)


def test_extra_predictors_as_numbers_and_text(run, refused, spectra):
    run(f"{FIT} --predictor year --predictor site")
    X = pd.get_dummies(spectra[[*AXIS, "Year", "site"]], drop_first=True, dtype=float)
    model = assert_fitted_on(X, spectra["fat"])
    assert list(pd.read_csv("result/coefficients.csv")["term"][-3:]) == ["Year", "site=Oslo", "site=Rome"]
    spectra.assign(site="Lima").to_csv("new.csv")
    assert "'Lima' is a level that the model has not seen" in refused(PREDICT)
    spectra.iloc[2:3, ::-1].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",")
    run(PREDICT)
    assert_allclose(pd.read_csv("predicted.csv").filter(regex="(?i)^fat$").iloc[:, 0], model.predict(X[2:3]))


def test_reference_values_are_joined_by_id(run, refused, spectra):
    spectra.drop(columns="fat").to_csv("table.csv", index=False)
    reference = spectra[["name", "fat"]].drop(index=3).replace({"005": "999"}).iloc[::-1]
    reference.loc[7, "fat"] = np.nan
    reference.rename(columns=str.title).to_csv("lab.csv", index=False)
    command = f"{FIT} --reference lab.csv"
    assert "needs --id" in refused(command)
    assert "2 with no match in lab.csv: 003 (line 5), 005 (line 7)" in run(f"{command} --id name").out
    left_out = [(row["table"], *row["ids"].values()) for row in summary()["rows"]["left_out"]]
    assert left_out == [("table.csv", "003"), ("table.csv", "005"), ("table.csv", "007"), ("lab.csv", "999")]
    rest = spectra.drop(index=[3, 5, 7])
    assert_fitted_on(rest[AXIS], rest["fat"])
    pd.concat([reference, reference.head(1)]).to_csv("lab.csv", index=False)
    assert "'023' is an id that occurs more than once" in refused(f"{command} --id name --overwrite")


@pytest.mark.parametrize("corner", ["name", "", "nm"])
def test_samples_in_columns(run, spectra, corner):
    spectra.set_index("name")[AXIS].T.to_csv("table.csv", index_label=corner)
    spectra[["name", "fat"]].to_csv("lab.csv", index=False)
    run(f"{FIT} --samples-in-columns --id name --reference lab.csv")
    model = assert_fitted_on(spectra[AXIS], spectra["fat"])
    run(PREDICT.replace("new.csv", "table.csv --samples-in-columns"))
    predicted = pd.read_csv("predicted.csv", dtype={"name": str})
    assert list(predicted["name"]) == list(spectra["name"])
    assert_allclose(predicted["fat"], model.predict(spectra[AXIS]))


@pytest.mark.parametrize("option", ["--id sample", ""])
def test_replicate_scans_are_grouped(run, spectra, option):
    spectra.assign(sample=np.repeat(range(8), 3)).to_csv("table.csv", index=False)
    assert "24 rows are replicates of 8 samples" in run(f"{FIT} {option}").out
    assert summary()["columns"]["group"] == ["sample"]


def test_preprocessing_options(run, spectra):
    run(f"{FIT} --snv --derivative 1 --window 5 --wavelengths 1102 1112")
    preprocess = widefit.Spectra(snv=True, derivative=1, window=5, wavelengths=(1102, 1112))
    model = assert_fitted_on(spectra[AXIS], spectra["fat"], preprocess=preprocess)
    assert json.loads(Path("result/equation.json").read_text()).keys() == {"responses", *equation_of(model)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("fat\n1\n2\n", "no column left"),
        ("fat,x\n,1\nNA,2\n", "No row"),
        ("fat,x\n1,1\n2,>1700\n3,4\n", "line 3, column 'x': the value '>1700'"),
        ("fat,x\n%,nm\n1,1\n2,3\n", "second header row"),
    ],
)
def test_tables_that_are_refused(refused, content, cause):
    Path("table.csv").write_text(content)
    assert cause in refused(FIT)
