"""The files that describe a fitted model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from widefit.core.inference import Inference
from widefit.core.types import Array
from widefit.io.tables import write_table

MODEL = "model.npz"
COEFFICIENTS = "coefficients.csv"
NIFTI_MAP = "coefficients.nii.gz"
INFERENCE = "inference.csv"
SUMMARY = "summary.json"
INFERENCE_MAPS = ("std_error", "p_value", "q_value", "selection_frequency")
MAP_FILES = [name + ending for name in ("coefficients", *INFERENCE_MAPS) for ending in (".nii.gz", ".npy")]
RESULT_FILES = (COEFFICIENTS, *MAP_FILES, INFERENCE, SUMMARY, MODEL)


def write_results(folder: Path, model: Any, terms: Sequence[str], responses: Sequence[str], summary: Any) -> None:
    """Write the model, its summary and its coefficients. `terms` names the predictors, or the covariates of a scan."""
    model.save(folder / MODEL)
    text = json.dumps(summary, indent=2, ensure_ascii=False, default=lambda array: array.tolist())
    (folder / SUMMARY).write_text(text + "\n", encoding="utf-8")

    has_map = hasattr(model, "covariate_coef_")
    slopes = np.atleast_2d(model.covariate_coef_ if has_map else model.coef_)
    values = np.column_stack([np.atleast_1d(model.intercept_), slopes])
    headers = responses if len(values) == len(responses) else [f"{responses[0]}_{label}" for label in model.classes_]
    write_table(folder / COEFFICIENTS, [("term", ["(intercept)", *terms]), *zip(headers, values, strict=True)])
    if has_map:
        _write_map(folder, "coefficients", model.coef_, model.affine_)


def write_inference(folder: Path, model: Any, inference: Inference, responses: Sequence[str]) -> None:
    """Write the table of `model.inference`, with the responses' names in place of their numbers, and any maps."""
    flat = inference.table.reset_index()
    if "response" in flat:
        flat["response"] = [responses[number] for number in flat["response"]]
    write_table(folder / INFERENCE, list(flat.items()))
    for name in INFERENCE_MAPS if hasattr(model, "covariate_coef_") else ():
        if (values := getattr(inference, name)) is not None:
            _write_map(folder, name, values, model.affine_)


def _write_map(folder: Path, name: str, values: Array, affine: Array | None) -> None:
    if affine is None:
        np.save(folder / f"{name}.npy", values)
    else:
        nib.Nifti1Image(values, affine).to_filename(folder / f"{name}.nii.gz")
