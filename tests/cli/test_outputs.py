import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from widefit.cli import fit, main

FIT = "fit envelope samples.csv --response y --id sample --out result"


def test_the_reported_error_is_that_of_the_held_out_predictions(run, samples):
    printed = run(FIT).out
    held_out = pd.read_csv("result/validation.csv", dtype={"sample": str})
    summary = json.loads(Path("result/summary.json").read_text())["validation"]
    assert held_out["sample"].tolist() == samples["sample"].tolist()
    error = np.sqrt(np.mean((held_out["predicted_y"] - samples["y"]) ** 2))
    assert summary["scores"]["widefit"]["rmse"] == pytest.approx(error)
    assert summary["verdict"] in printed
    assert list(held_out)[-4:] == ["score_distance", "residual_distance", "outside", "large_residual"]


def test_validation_can_be_skipped_and_leaves_no_earlier_file(run, samples):
    run(FIT)
    run(FIT + " --no-validate --overwrite")
    assert not Path("result/validation.csv").exists()
    assert json.loads(Path("result/summary.json").read_text())["validation"] is None


def test_a_class_too_rare_to_validate_still_gives_a_model(run, samples):
    samples.assign(y=["rare"] + ["usual"] * 39).to_csv("samples.csv", index=False)
    assert "could not be validated" in run(FIT + " --family binomial").err
    assert Path("result/model.npz").exists()


@pytest.mark.parametrize("earlier", [False, True])
def test_an_interruption_changes_no_file(run, samples, monkeypatch, tmp_path, earlier):
    def interrupt(*_):
        raise KeyboardInterrupt

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    if earlier:
        run(FIT + " --no-validate --n-components 1")
    before = files()
    monkeypatch.setattr(fit.results, "write_summary", interrupt)
    assert main(f"{FIT} --no-validate --overwrite".split()) == 130
    assert files() == before


def test_predictions_never_replace_their_input(run, refused, samples):
    run(FIT + " --no-validate")
    assert "one of the inputs" in refused("predict result/model.npz samples.csv --out samples.csv --overwrite")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress(samples):
    reader, terminal = os.openpty()
    script = "from widefit.core import progress; progress.PATIENCE_SECONDS = 0; from widefit.cli import main; main()"
    command = [sys.executable, "-c", script, *FIT.split(), "--model", "simpls"]
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}):
        shown = b""
        os.close(terminal)
        with open(reader, "rb", buffering=0) as screen, pytest.raises((OSError, EOFError)):  # noqa: PT012
            while part := screen.read(4096):
                shown += part
            raise EOFError
    assert b"Validation" in shown


@pytest.mark.parametrize("name", ["coefficients.csv", "inference.csv"])
def test_a_fit_never_replaces_or_removes_an_input(refused, samples, name):
    samples[["sample", "y"]].to_csv(name, index=False)
    assert "one of the inputs" in refused(f"{FIT.replace('result', '.')} --reference {name} --overwrite")


def test_a_console_that_lacks_a_character_still_gets_the_fit(samples, monkeypatch):
    samples.rename(columns={"a": "\u03b2\u00b2"}).to_csv("samples.csv", index=False)
    monkeypatch.setattr("sys.stdout", console := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(f"{FIT} --model simpls --no-validate".split()) == 0
    assert rb"Predictors:  \u03b22, b" in console.buffer.getvalue()


def test_inference_runs_with_the_validation_unless_it_is_declined(run, samples, no_report):
    run(f"{FIT} --model simpls")
    assert list(pd.read_csv("result/inference.csv")["predictor"]) == list("abcdef")
    run(f"{FIT} --model simpls --inference none --overwrite")
    assert not Path("result/inference.csv").exists()
