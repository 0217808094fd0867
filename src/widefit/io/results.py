"""The files that describe a fitted model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from widefit.io.tables import write_table

MODEL = "model.npz"
COEFFICIENTS = "coefficients.csv"
NIFTI_MAP = "coefficients.nii.gz"
ARRAY_MAP = "coefficients.npy"
INFERENCE = "inference.csv"
SUMMARY = "summary.json"
RESULT_FILES = (COEFFICIENTS, NIFTI_MAP, ARRAY_MAP, INFERENCE, SUMMARY, MODEL)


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
    if (image := getattr(model, "coef_img_", None)) is not None:
        image.to_filename(folder / NIFTI_MAP)
    elif has_map:
        np.save(folder / ARRAY_MAP, model.coef_)


def write_inference(folder: Path, table: pd.DataFrame, responses: Sequence[str]) -> None:
    """Write the table of `model.inference`, with the responses' names in place of their numbers."""
    flat = table.reset_index()
    if "response" in flat:
        flat["response"] = [responses[number] for number in flat["response"]]
    write_table(folder / INFERENCE, list(flat.items()))
