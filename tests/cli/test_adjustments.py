"""Weights, covariates, offsets, families and the preprocessing of counts, from the options to the predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import widefit.report

pytestmark = pytest.mark.usefixtures("no_report")

FIT = "fit envelope t.csv --response y --out result"
PREDICT = "predict result/model.npz t.csv --out predicted.csv"


def summary():
    return json.loads(Path("result/summary.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("family", "oracle"),
    [("poisson", sm.families.Poisson()), ("gamma", sm.families.Gamma(sm.families.links.Log())), ("gaussian", None)],
)
def test_weights_covariates_and_an_offset_give_the_glm(run, family, oracle):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(0, 0.3, (60, 4)), columns=["a", "b", "age", "exposure"])
    table = table.assign(site=["x", "z"] * 30, w=rng.integers(0, 4, 60))
    table["y"] = 1 + rng.poisson(np.exp(2 + table["a"] + table["exposure"]))
    table.to_csv("t.csv", index=False)
    parts = "--covariate age --covariate site --offset exposure --weight w"
    run(f"{FIT} {parts} --family {family} --n-components 2 --alpha 0 --covariance sample")
    design = sm.add_constant(table[["a", "b", "age"]].assign(z=table["site"] == "z").astype(float))
    expected = sm.GLM(table["y"], design, oracle, offset=table["exposure"], freq_weights=table["w"]).fit()
    written = pd.read_csv("result/coefficients.csv", index_col="term")["y"]
    assert list(written.index) == ["(intercept)", "a", "b", "age", "site=z", "exposure"]
    assert_allclose(written, [*expected.params, 1], atol=1e-4)
    run(PREDICT)
    assert_allclose(pd.read_csv("predicted.csv")["y"], expected.fittedvalues, rtol=1e-4)
    held_out, scores = pd.read_csv("result/validation.csv"), summary()["validation"]["scores"]
    weights = table["w"][held_out["line"] - 2]
    squares = np.average((held_out["predicted_y"] - held_out["observed_y"]) ** 2, weights=weights)
    assert scores["widefit"]["rmse"] == pytest.approx(squares**0.5)
    assert summary()["columns"]["weight"] == ["w"]


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("--max-features 2", {"max_features": 2}),
        ("--route paper", {"route": "paper"}),
        ("--nonlinear", {"nonlinear": True}),
        ("--family negative-binomial", {"family": "negative-binomial"}),
    ],
)
def test_options_give_what_python_gives(run, samples, options, settings):
    table = samples.drop(columns="sample").assign(y=np.exp(samples["y"] / samples["y"].std()).round())
    table.to_csv("t.csv", index=False)
    run(f"{FIT} {options} --no-validate")
    run(PREDICT)
    model = widefit.EnvelopePLSRegressor(**settings).fit(table.drop(columns="y"), table["y"])
    assert_allclose(pd.read_csv("predicted.csv")["y"], model.predict(table), rtol=1e-5)
    assert sum(member["weight"] for member in summary()["fitted"]["members"]) == pytest.approx(1)


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    names = [first + second for first in "ABCDEF" for second in "abcdefghijklmnopqrstuvwxyz"]
    means = rng.lognormal(4, 1, (40, 1)) * rng.lognormal(0, 1, len(names))
    means[::2, :10] *= 4
    return pd.DataFrame(rng.poisson(means), columns=names).assign(y=["ill", "well"] * 20)


def test_raw_counts_are_pointed_out(prepared, counts):
    counts.to_csv("t.csv", index=False)
    assert "raw counts" in prepared(f"{FIT} --family binomial").printed
    study = prepared(f"{FIT} --family binomial --abundances")
    assert "raw counts" not in study.printed
    assert study.model.preprocess == widefit.Abundances()


def test_a_table_with_no_complete_row_goes_from_file_to_report(run, refused, counts, monkeypatch):
    monkeypatch.setattr("widefit.cli.fit.write_report", widefit.report.write_report)
    gaps = np.random.default_rng(1).random(counts.shape) < 0.05
    gaps[:, -1] = False
    assert gaps.any(axis=1).all()
    counts.astype(object).mask(gaps, "NA").to_csv("t.csv", index=False)
    command = f"{FIT} --family binomial --positive ILL --n-jobs 1"
    assert "add --impute median" in refused(command)
    assert "'ill', the class of --positive, goes with the negative" in run(f"{command} --abundances").out
    assert summary()["validation"]["positive_class"] == "ill"
    assert summary()["fitted"]["signs_describe"] == "well"
    assert summary()["validation"]["scores"]["widefit"]["sensitivity"] > 0.9
    assert "log2" in Path("result/report.html").read_text(encoding="utf-8")
    run(PREDICT)
    assert list(pd.read_csv("predicted.csv")["y"]) == list(counts["y"])


def test_values_below_a_limit_are_imputed_only_as_such(prepared, refused, counts):
    counts.astype(object).mask(counts == counts["Fa"].min(), "<LOD").to_csv("t.csv", index=False)
    command = f"{FIT} --family binomial --log --impute"
    assert "add --impute half-minimum" in refused(f"{command} median")
    found = prepared(f"{command} half-minimum").X.isna()
    assert found.equals(counts.drop(columns="y") == counts["Fa"].min())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--weight a", "is a negative weight"),
        ("--positive 1", "must be one of two classes"),
        ("--snv --log", "do not go with"),
        ("--snv --msc", "snv and msc"),
        ("--model simpls --nonlinear", "does not take --nonlinear"),
        ("--max-features 0", "--max-features 0 is not possible"),
        ("--covariate a --ignore a", "named twice"),
    ],
)
def test_bad_options(refused, samples, options, cause):
    samples.to_csv("t.csv", index=False)
    assert cause in refused(f"{FIT} {options}")


def test_class_weights_reach_the_model(prepared, refused, counts):
    counts.to_csv("t.csv", index=False)
    assert prepared(f"{FIT} --family binomial --class-weight balanced").model.class_weight == "balanced"
    assert "does not take --class-weight" in refused(f"{FIT} --class-weight balanced")
