"""The files that describe a fitted model."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from widefit.core.families import FAMILIES
from widefit.core.types import Array
from widefit.tables.writing import write_table

if TYPE_CHECKING:
    from widefit.core.inference import Inference
    from widefit.validation import Validation

MODEL = "model.npz"
COEFFICIENTS = "coefficients.csv"
NIFTI_MAP = "coefficients.nii.gz"
BANDS = "bands.csv"
EQUATION = "equation.json"
INFERENCE = "inference.csv"
SUMMARY = "summary.json"
VALIDATION = "validation.csv"
REPORT = "report.html"
INFERENCE_MAPS = ("std_error", "p_value", "q_value", "selection_frequency")
ASSOCIATION_MAPS = ("association", "association_p_value", "clusters")
CLUSTERS, CLUSTER_FIGURE, REGIONS = "clusters.csv", "clusters.pdf", "regions.csv"
# The map of change over time has the same files as the map of the level, under this prefix.
SLOPE = "slope_"
MAPS = (*INFERENCE_MAPS, *(prefix + name for prefix in ("", SLOPE) for name in ("coefficients", *ASSOCIATION_MAPS)))
MAP_FILES = [name + ending for name in MAPS for ending in (".nii.gz", ".npy")]
MAP_FILES += [REGIONS, *(prefix + name for prefix in ("", SLOPE) for name in (CLUSTERS, CLUSTER_FIGURE))]
RESULT_FILES = (COEFFICIENTS, EQUATION, BANDS, *MAP_FILES, INFERENCE, VALIDATION, REPORT, SUMMARY, MODEL)

Columns = Sequence[tuple[str, Any]]


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    """Write the summary as JSON."""
    write_json(folder / SUMMARY, summary, indent=2)


def write_json(path: Path, content: dict[str, Any], indent: int | None = None) -> None:
    """Write arrays as lists, and records as their fields."""
    path.write_text(json.dumps(content, indent=indent, ensure_ascii=False, default=_plain) + "\n", encoding="utf-8")


def write_coefficients(folder: Path, model: Any, terms: Sequence[str], slopes: Array, responses: Sequence[str]) -> None:
    """Write the intercept and the `slopes` of these terms, in a column for each response or class."""
    values = np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(slopes)])
    headers = responses if len(values) == len(responses) else [f"{responses[0]}_{label}" for label in model.classes_]
    write_table(folder / COEFFICIENTS, [("term", ["(intercept)", *terms]), *zip(headers, values, strict=True)])


def write_inference(folder: Path, inference: Inference, responses: Sequence[str]) -> None:
    """Write the table of `model.inference`, with the responses' names in place of their numbers."""
    flat = inference.table.reset_index()
    if "response" in flat:
        flat["response"] = [responses[number] for number in flat["response"]]
    write_table(folder / INFERENCE, list(flat.items()))


def classes_of(model: Any) -> Array | None:
    """A fitted model's classes, or None for a regression."""
    return model.classes_ if FAMILIES[model.family_].has_classes else None


def write_validation(folder: Path, validation: Validation, ids: Columns, responses: Sequence[str]) -> None:
    """Write each row's fold, observed responses and held-out predictions, and for a table its distances and flags."""
    classes, (own, *_) = validation.classes, validation.predictions.values()
    observed = validation.observed.T if classes is None else [classes[validation.observed]]
    columns = [(name, np.asarray(column)[validation.rows]) for name, column in ids]
    columns += [] if validation.is_external else [("fold", validation.folds + 1)]
    columns += [(f"observed_{name}", column) for name, column in zip(responses, observed, strict=True)]
    columns += predicted_columns(own, classes, [f"predicted_{name}" for name in responses])
    if validation.distances is not None:
        columns += validation.distances.items()
    if validation.large_residuals is not None:
        columns.append(("large_residual", validation.large_residuals))
    write_table(folder / VALIDATION, columns)


def predicted_columns(values: Array, classes: Array | None, responses: Sequence[str]) -> Columns:
    """The columns for predicted responses, or for the likeliest class and the probabilities (n, classes)."""
    predicted = np.atleast_2d(values.T if classes is None else classes[values.argmax(axis=1)])
    numbered = [f"prediction_{number}" for number in range(1, len(predicted) + 1)]
    columns = list(zip(responses or (numbered if len(numbered) > 1 else ["prediction"]), predicted, strict=True))
    if classes is not None:
        columns += zip([f"probability_{label}" for label in classes], values.T, strict=True)
    return columns


def check_inputs(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse to replace or remove a file that the command reads."""
    if existing := [target for target in targets if target.exists()]:
        for source in inputs:
            if source.exists() and (same := [target for target in existing if target.samefile(source)]):
                raise ValueError(f"{same[0]} is one of the inputs, and would be replaced. Choose another --out.")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else vars(value)
