"""The files that describe a fitted model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from widefit.io.tables import write_table

MODEL = "model.npz"
COEFFICIENTS = "coefficients.csv"
NIFTI_MAP = "coefficients.nii.gz"
ARRAY_MAP = "coefficients.npy"
SUMMARY = "summary.json"
RESULT_FILES = (COEFFICIENTS, NIFTI_MAP, ARRAY_MAP, SUMMARY, MODEL)


def write_results(folder: Path, model: Any, terms: Sequence[str], responses: Sequence[str], summary: Any) -> None:
    """Write the model, its summary and its coefficients. `terms` names the predictors, or the covariates of a scan."""
    model.save(folder / MODEL)
    text = json.dumps(summary, indent=2, ensure_ascii=False, default=lambda array: array.tolist())
    (folder / SUMMARY).write_text(text + "\n", encoding="utf-8")

    has_map = hasattr(model, "covariate_coef_")
    slopes = np.atleast_2d(model.covariate_coef_ if has_map else model.coef_)
    values = np.column_stack([np.atleast_1d(model.intercept_), slopes])
    write_table(folder / COEFFICIENTS, [("term", ["(intercept)", *terms]), *zip(responses, values, strict=True)])
    if (image := getattr(model, "coef_img_", None)) is not None:
        image.to_filename(folder / NIFTI_MAP)
    elif has_map:
        np.save(folder / ARRAY_MAP, model.coef_)
