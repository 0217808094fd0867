import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import widefit
from widefit import SIMPLS, EnvelopePLSClassifier, EnvelopePLSRegressor, SparsePLS
from widefit.cli import main

pytestmark = pytest.mark.usefixtures("no_report")

FIT = "fit envelope samples.csv --response y --id sample --n-components 2 --alpha 0 --no-validate --out result"
PREDICT = "predict result/model.npz new.csv --out predicted.csv"
DISTANCES = ["score_distance", "residual_distance", "outside"]
PREDICTORS = list("abcdef")


def dense_fit(X, y):
    return EnvelopePLSRegressor(2, 0).fit(X, y)


def summary():
    return json.loads(Path("result/summary.json").read_text(encoding="utf-8"))


def test_fit_writes_what_python_gives(run, samples):
    printed = run(FIT).out
    model = dense_fit(samples[PREDICTORS], samples["y"])
    written = pd.read_csv("result/coefficients.csv")
    assert list(written["term"]) == ["(intercept)", *PREDICTORS]
    assert_allclose(written["y"], [model.intercept_, *model.coef_])
    assert summary()["columns"] == {"responses": ["y"], "predictors": PREDICTORS, "id": ["sample"]}
    assert summary()["settings"] == model.get_params()
    assert "Predictors: a, b, c, d, e, f Id: sample Ignored: none" in " ".join(printed.split())
    files = {"model.npz", "coefficients.csv", "equation.json", "summary.json", "report.html"}
    assert {path.name for path in Path("result").iterdir()} == files


def test_predict_matches_columns_by_name_and_keeps_rows_and_ids(run, samples):
    run(FIT)
    new = samples.iloc[::-1, ::-1].drop(columns="y").assign(note="extra")
    new.to_csv("new.csv", index=False)
    run(PREDICT)
    predicted = pd.read_csv("predicted.csv", dtype={"sample": str})
    assert list(predicted) == ["sample", "y", "y_low", "y_high", *DISTANCES]
    assert list(predicted["sample"]) == list(new["sample"])
    assert_allclose(predicted["y"], dense_fit(samples[PREDICTORS], samples["y"]).predict(new[PREDICTORS]))


def test_several_responses_and_one_new_row_without_its_id(run, samples):
    run(f"{FIT} --response a --ignore f")
    new = samples[list("bcde")].head(1)
    new.to_csv("new.csv", index=False)
    run(PREDICT)
    predicted = pd.read_csv("predicted.csv")
    assert list(predicted) == ["y", "a", "y_low", "y_high", "a_low", "a_high", *DISTANCES]
    assert_allclose(predicted[["y", "a"]], dense_fit(samples[list("bcde")], samples[["y", "a"]]).predict(new))


def test_options_reach_the_estimator(run, samples):
    run(
        f"{FIT} --scale --support c --support a --criterion bic --cv 3 --random-state 7 "
        "--n-jobs 1 --group sample --exponent 1 --covariance sample"
    )
    expected = {
        "exponent": 1,
        "covariance": "sample",
        "scale": True,
        "criterion": "bic",
        "cv": 3,
        "random_state": 7,
        "n_jobs": 1,
    }
    assert expected.items() <= summary()["settings"].items()
    assert summary()["fitted"]["kept"] == ["a", "c"]


@pytest.mark.parametrize(
    ("options", "model"),
    [("simpls", SIMPLS(2)), ("sparse-pls --eta 0.5", SparsePLS(2, 0.5))],
    ids=["simpls", "sparse-pls"],
)
def test_baselines(run, samples, options, model):
    run(FIT.replace("--alpha 0", f"--model {options}"))
    run(PREDICT.replace("new.csv", "samples.csv"))
    X = samples[PREDICTORS]
    assert_allclose(pd.read_csv("predicted.csv")["y"], model.fit(X, samples["y"]).predict(X))


@pytest.mark.parametrize(
    ("family", "link", "labels"), [("binomial", "probit", ["ill", "well"]), ("multinomial", "logit", ["k", "l", "m"])]
)
def test_classes_as_text(run, samples, family, link, labels):
    noisy = samples["y"] + np.random.default_rng(0).normal(0, 2 * samples["y"].std(), 40)
    y = pd.qcut(noisy, len(labels), labels).astype(str)
    samples.assign(y=y).to_csv("samples.csv", index=False)
    run(f"{FIT} --family {family} --link {link} --covariance sample --inference auto")
    run(PREDICT.replace("new.csv", "samples.csv"))
    model = EnvelopePLSClassifier(2, 0, link=link, covariance="sample").fit(samples[PREDICTORS], y)
    predicted = pd.read_csv("predicted.csv")
    assert list(predicted["y"]) == list(model.predict(samples[PREDICTORS]))
    assert_allclose(predicted.filter(like="probability_"), model.predict_proba(samples[PREDICTORS]), atol=1e-6)
    written = pd.read_csv("result/coefficients.csv", index_col="term")
    assert list(written) == (["y"] if family == "binomial" else ["y_k", "y_l", "y_m"])
    assert_allclose(pd.read_csv("result/inference.csv")["estimate"], model.coef_.ravel(), atol=1e-6)


def test_counts(run, samples):
    y = np.random.default_rng(0).poisson(np.exp(samples["y"] / samples["y"].std()))
    samples.assign(y=y).to_csv("samples.csv", index=False)
    run(f"{FIT} --family poisson")
    run(PREDICT.replace("new.csv", "samples.csv"))
    assert pd.read_csv("predicted.csv")["y"].mean() == pytest.approx(y.mean(), rel=1e-3)


def test_inference_names_the_responses(run, samples):
    run(f"{FIT} --response a --covariance sample --inference asymptotic")
    X, Y = samples[list("bcdef")], samples[["y", "a"]]
    expected = EnvelopePLSRegressor(2, 0, covariance="sample").fit(X, Y).inference(X, Y).table
    written = pd.read_csv("result/inference.csv", index_col=["response", "predictor"])
    assert list(written.index) == [(response, name) for response in Y for name in X]
    assert_allclose(written, expected, rtol=1e-4)
    assert summary()["inference"] == "asymptotic"


def test_predict_takes_respelled_names_and_flags_a_far_row(run, samples):
    run(FIT)
    new = samples[PREDICTORS].head(2).mul([0.1, 100], axis=0)
    new.rename(columns=str.upper).to_csv("new.csv", index=False)
    assert "1 of 2 rows lie outside" in run(PREDICT).out
    predicted = pd.read_csv("predicted.csv")
    assert list(predicted["outside"]) == [False, True]
    assert_allclose(predicted["y"], widefit.load("result/model.npz").predict(new))


def test_rows_without_a_response_are_reported_and_left_out(run, samples):
    samples.astype({"y": object}).replace({"y": {samples["y"][7]: "", samples["y"][9]: "NA"}}).to_csv(
        "samples.csv", index=False
    )
    assert "2 with a missing response: 007 (line 9), 009 (line 11)" in run(FIT).out
    assert [row["ids"] for row in summary()["rows"]["left_out"]] == [{"sample": "007"}, {"sample": "009"}]
    rest = samples.drop(index=[7, 9])
    assert_allclose(widefit.load("result/model.npz").coef_, dense_fit(rest[PREDICTORS], rest["y"]).coef_)


def test_text_never_becomes_a_formula(run, samples):
    samples.loc[:2, "sample"] = ["=cmd()", "@sum", "-5"]
    samples.rename(columns={"a": "+a", "y": "=y"}).to_csv("new.csv", index=False)
    run(FIT.replace("samples.csv", "new.csv").replace("--response y", "--response==y"))
    run(PREDICT)
    assert pd.read_csv("result/coefficients.csv")["term"][1] == "'+a"
    predicted = pd.read_csv("predicted.csv", dtype=str)
    assert list(predicted) == ["sample", "'=y", "'=y_low", "'=y_high", *DISTANCES]
    assert list(predicted["sample"][:3]) == ["'=cmd()", "'@sum", "-5"]


@pytest.mark.parametrize("named", [True, False])
def test_predict_with_a_model_saved_from_python(run, refused, samples, named):
    X = samples[PREDICTORS] if named else samples[PREDICTORS].to_numpy()
    model = dense_fit(X, samples["y"].to_numpy())
    model.save("model.npz")
    command = "predict model.npz samples.csv --out predicted.csv --id sample"
    if not named:
        assert "6 predictors without names" in refused(command)
    run(f"{command} --ignore y")
    assert_allclose(pd.read_csv("predicted.csv")["prediction"], model.predict(X))


def test_an_earlier_result_is_replaced_only_on_request_and_only_by_a_whole_one(run, refused, samples):
    run(FIT)
    Path("result/notes.txt").write_text("mine")
    np.save("result/coefficients.npy", [0])
    assert "--overwrite" in refused(FIT)
    assert "--criterion best" in refused(f"{FIT} --overwrite --criterion best")
    run(f"{FIT} --overwrite --ignore a")
    assert summary()["columns"]["ignored"] == ["a"]
    assert Path("result/notes.txt").read_text() == "mine"
    assert not Path("result/coefficients.npy").exists()
    assert "one of the inputs" in refused("predict result/model.npz samples.csv --out samples.csv")
    assert "--overwrite" in refused("predict result/model.npz samples.csv --out result/notes.txt")


def test_an_interrupt_leaves_nothing(samples, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("widefit.cli.results.write_table", interrupt)
    assert main(FIT.split()) == 130
    assert [path.name for path in Path().iterdir()] == ["samples.csv"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("samples.csv", "absent.csv", "absent.csv: No such file"),
        ("--response y", "--response yy", "Did you mean 'y'"),
        ("--response y", "", "--response"),
        ("--id sample", "--id y", "named twice"),
        ("--id sample", "--id sample --ignore y", "named twice"),
        ("--id sample", "--id sample --support y", "--support names 'y'"),
        ("--n-components 2", "--n-components 7", "--n-components 7"),
        ("--n-components 2", "--n-components two", "two"),
        ("--alpha 0", "--model simpls --family poisson", "does not take --family"),
        ("--alpha 0", "--family binomial", "needs two classes"),
        ("--alpha 0", "--family multinomial --response a", "takes one --response"),
        ("--alpha 0", "--model simpls --inference asymptotic", "no such formula"),
        ("--alpha 0", "--rank 2", "--rank"),
        ("--out result", "--out samples.csv", "not a folder"),
    ],
)
def test_bad_arguments(refused, samples, old, new, cause):
    assert cause in refused(FIT.replace(old, new))


def test_bad_input_to_predict(run, refused, samples):
    run(FIT)
    samples.drop(columns="c").to_csv("new.csv", index=False)
    assert "no column 'c'" in refused(PREDICT)
    assert "not an ordinary file" in refused("predict result/model.npz samples.csv --out result --overwrite")
    assert "not a widefit model" in refused("predict samples.csv samples.csv --out predicted.csv")


def test_tecator_file(run, shared):
    Path("tecator.csv").write_bytes((shared / "envelope/data/tecator.csv").read_bytes())
    columns = "--response fat --ignore water --ignore protein"
    run(f"fit envelope tecator.csv {columns} --n-components 10 --alpha 0 --no-validate --out result")
    run("predict result/model.npz tecator.csv --out predicted.csv")
    assert pd.read_csv("predicted.csv")["fat"].corr(pd.read_csv("tecator.csv")["fat"]) > 0.95
