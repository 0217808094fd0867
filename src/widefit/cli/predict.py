"""`widefit predict`: one row of predictions for each row of a table, in order."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from sklearn.base import is_classifier

import widefit
from widefit.cli.inputs import read_scans
from widefit.cli.layout import Layout
from widefit.cli.messages import abridged, say, shown_warnings
from widefit.core.types import Array
from widefit.envelope.inputs import is_numbering, match_columns
from widefit.io.staging import staged
from widefit.io.tables import Table, read_table, write_table


def predict_table(model_path: Path, path: Path, given: Layout, out: Path, overwrite: bool) -> None:
    """Write the predictions of a saved model. The parts named in `given` replace those that the model remembers."""
    model = widefit.load(model_path)
    table = read_table(path)
    table.require(given.columns())
    saved = getattr(model, "table_layout_", {})
    layout = Layout(**saved | {part: names for part, names in asdict(given).items() if names})
    with staged(out.parent, [out.name], overwrite) as draft, shown_warnings():
        X = _scans(table, layout, model) if hasattr(model, "covariate_coef_") else _predictors(table, layout, model)
        ids = [(name, table.text([name])[:, 0]) for name in layout.identifiers() if name in table.columns]
        distances = model.distances(X) if hasattr(model, "distances") else {}
        write_table(draft / out.name, [*ids, *_predictions(model, X, layout.responses), *distances.items()])
    if "outside" in distances:
        say("Outside", f"{distances['outside'].sum()} of {len(table)} rows lie outside the calibration")
    say("Wrote", f"{len(table)} rows of predictions to {out}")


def _scans(table: Table, layout: Layout, model: Any) -> Any:
    # Files are checked for NaN as they are read, so the reader needs the model's mask.
    mask = model.mask_
    if mask is not None and model.affine_ is not None:
        mask = nib.Nifti1Image(mask.astype(np.uint8), model.affine_)
    # The population mean does not depend on whose visit a row is, so the table need not say.
    return read_scans(table, replace(layout, subject=None, time=None), mask)


def _predictors(table: Table, layout: Layout, model: Any) -> Any:
    if not is_numbering(fitted := getattr(model, "feature_names_in_", [])):
        offered = list(table.columns)
        places = match_columns(fitted, offered)
        return table.numbers([offered[at] if at >= 0 else name for name, at in zip(fitted, places, strict=True)])
    names = layout.others(table.columns)
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"The model was fitted on {model.n_features_in_} predictors without names, and {table.path} offers "
            f"{len(names)}: {abridged(names)}. Give the same columns in order, and name others with --id or --ignore."
        )
    say("Predictors", f"{abridged(names)}, by position")
    return table.numbers(names)


def _predictions(model: Any, X: Any, responses: list[str]) -> list[tuple[str, Array]]:
    predicted = np.atleast_2d(model.predict(X).T)
    numbered = [f"prediction_{number}" for number in range(1, len(predicted) + 1)]
    columns = list(zip(responses or (numbered if len(numbered) > 1 else ["prediction"]), predicted, strict=True))
    if is_classifier(model):
        columns += zip([f"probability_{label}" for label in model.classes_], model.predict_proba(X).T, strict=True)
    return columns
