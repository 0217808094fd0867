"""`widefit demo`: write small studies as a user's files, then run `fit` and `predict` on them."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error

from widefit.cli.envelope import envelope
from widefit.cli.messages import say
from widefit.cli.options import Output
from widefit.cli.predict import predict_table
from widefit.cli.results import MODEL, NIFTI_MAP
from widefit.cli.tensor import Design, ImageOptions, InferenceOptions, tensor
from widefit.datasets import load_tecator, make_brains
from widefit.images.grids import as_nifti
from widefit.tables.layout import Layout

# Every fifth sample, or subject, is held out.
HOLD_OUT = 5
SUBJECTS, VISITS = 125, 4
COMPILE = "import widefit as w; t = w.datasets.load_tecator(); w.EnvelopePLSRegressor().fit(t.data, t.target['fat'])"
TRAINING, HELD_OUT, RESULT, PREDICTIONS = "training.csv", "held-out.csv", "result", "predictions.csv"


def run_demo(out: Path | None) -> None:
    """Run both studies in `out`, or in a folder that is then removed."""
    with nullcontext(out) if out else TemporaryDirectory(prefix="widefit-demo-") as folder:
        # After an install the envelope's solvers take long to compile, which another core does meanwhile.
        with subprocess.Popen([sys.executable, "-c", COMPILE], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            _simulated_scans(Path(folder, "simulated-scans"))
        _tecator(Path(folder, "tecator"))
    print(f"\nThe inputs and results are in {out}." if out else "\nAdd --out DIR to keep the inputs and results.")


def _tecator(folder: Path) -> None:
    print("\nEnvelope PLS on real data: percent fat in meat, from Tecator Infratec near-infrared spectra\n")
    meats = load_tecator()
    table = pd.concat([meats.target, meats.data], axis=1)
    table.insert(0, "sample", [f"meat{row + 1:03}" for row in table.index])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "permission.txt").write_text(meats.DESCR, encoding="utf-8")
    _split(folder, table, table.index % HOLD_OUT == 0)
    output = Output(out=folder / RESULT, overwrite=True)
    envelope(folder / TRAINING, output=output, response=["fat"], id="sample", ignore=["water", "protein"])
    _score(folder, "fat", "samples")


def _simulated_scans(folder: Path) -> None:
    print("Tensor GEE on SIMULATED data: a memory score, from yearly maps of grey matter in made-up brains\n")
    study = make_brains(SUBJECTS, VISITS)
    table = study.visits.rename(columns={"years": "visit"})
    table["scan"] = "scans/" + table["subject"] + "_visit-" + table["visit"].astype(str) + ".nii"
    (folder / "scans").mkdir(parents=True, exist_ok=True)
    maps = {"true-coefficients": study.coef, "mask": study.mask.astype(np.uint8), "atlas": study.atlas}
    maps["hippocampi"] = (study.coef > 0).astype(np.uint8)
    for name, image in [*zip(table["scan"], study.images, strict=True), *((f"{k}.nii.gz", v) for k, v in maps.items())]:
        as_nifti(image, study.affine).to_filename(folder / name)
    pd.Series(study.atlas_names, name="name").rename_axis("index").to_csv(folder / "atlas.tsv", sep="\t")
    _split(folder, table, table.index // VISITS % HOLD_OUT == 0)
    tensor(
        folder / TRAINING,
        output=Output(out=folder / RESULT, overwrite=True),
        response="score",
        subject="subject",
        time="visit",
        images=ImageOptions(image=["scan"], mask=folder / "mask.nii.gz"),
        design=Design(covariate=["age", "sex", "visit", "dose"]),
        tests=InferenceOptions(atlas=folder / "atlas.nii.gz"),
    )
    _score(folder, "score", "visits of new subjects")
    fitted = nib.Nifti1Image.from_filename(folder / RESULT / NIFTI_MAP).get_fdata()
    say("Map", f"correlation {np.corrcoef(fitted.ravel(), study.coef.ravel())[0, 1]:.3f} with the planted one")


def _split(folder: Path, table: pd.DataFrame, held_out: np.ndarray) -> None:
    table[~held_out].to_csv(folder / TRAINING, index=False)
    table[held_out].to_csv(folder / HELD_OUT, index=False)


def _score(folder: Path, response: str, rows: str) -> None:
    """Predict the held-out rows, and set the error beside that of the training mean."""
    predict_table(folder / RESULT / MODEL, folder / HELD_OUT, Layout(), folder / PREDICTIONS, overwrite=True)
    training, observed, predicted = (pd.read_csv(folder / name)[response] for name in (TRAINING, HELD_OUT, PREDICTIONS))
    error = root_mean_squared_error(observed, predicted)
    baseline = root_mean_squared_error(observed, np.full(len(observed), training.mean()))
    say("Result", f"RMSE {error:.2f} on {len(observed)} held-out {rows}; the training mean gives {baseline:.2f}")
