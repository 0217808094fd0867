"""Ordered classes on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from widefit import Scans, TensorGEEClassifier

FIT = (
    "fit tensor study/visits.csv --response stage --subject who --image nifti --covariate age --rank 1 "
    "--penalty ridge --alpha 20 --out result --family ordinal"
)


def staged(study, labels):
    codes = np.searchsorted(np.quantile(study.y, [0.3, 0.7]), study.y)
    study.table.assign(stage=np.array(labels)[codes]).to_csv("study/visits.csv", index=False)
    return codes


@pytest.mark.parametrize(
    ("labels", "options"), [(["CN", "MCI", "AD"], "--order CN,MCI,AD"), ([0.5, 2.0, 10.0], "--no-validate")]
)
def test_fit_predict_and_evaluate(run, refused, study, labels, options):
    codes, order = staged(study, labels), " < ".join(map(str, labels))
    assert order in run(f"{FIT} {options}").out
    scans = Scans(study.images, study.subjects, covariates=study.covariates)
    model = TensorGEEClassifier(1, penalty="ridge", alpha=20, ordinal=True).fit(scans, codes)
    run("predict result/model.npz study/visits.csv --out new.csv")
    found = pd.read_csv("new.csv")[[f"probability_{label}" for label in labels]]
    assert_allclose(found, model.predict_proba(scans), atol=1e-4)
    terms = pd.read_csv("result/coefficients.csv", index_col="term")["stage"]
    assert terms[f"threshold {labels[1]}|{labels[2]}"] == pytest.approx(model.thresholds_[1], abs=1e-3)
    assert "cumulative logit model" in Path("result/report.html").read_text(encoding="utf-8")
    assert "balanced error" in run("evaluate result/model.npz study/visits.csv --out test").out
    study.table.assign(stage=np.array(labels)[codes], who="other").to_csv("study/earlier.csv", index=False)
    assert "no forecast" in refused("predict result/model.npz study/visits.csv --history study/earlier.csv --out f.csv")


def test_text_needs_its_whole_order(refused, study):
    staged(study, ["CN", "MCI", "AD"])
    assert "with --order" in refused(FIT)
    assert "is not in --order" in refused(f"{FIT} --order CN,AD")
    assert "names 'EMCI'" in refused(f"{FIT} --order CN,EMCI,MCI,AD")
    assert "twice" in refused(f"{FIT} --order CN --order MCI --order AD --order CN")
    assert "--family ordinal" in refused(FIT.replace("ordinal", "binomial --order CN,MCI,AD"))
