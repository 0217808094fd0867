"""`widefit predict`: one row of predictions for each row of a table, in order."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import widefit
from widefit.cli.layout import Layout
from widefit.cli.messages import say, shown_warnings
from widefit.cli.samples import predictors_for
from widefit.cli.study import rows_with_response
from widefit.cli.visits import scans_for
from widefit.core.types import Array
from widefit.io.staging import staged
from widefit.io.tables import Table, read_table, write_table


def predict_table(
    model_path: Path, path: Path, given: Layout, out: Path, overwrite: bool, history: Path | None = None
) -> None:
    """Write the predictions of a saved model. The parts named in `given` replace those that the model remembers."""
    model = widefit.load(model_path)
    table = read_table(path)
    table.require(given.columns())
    saved = getattr(model, "table_layout_", {})
    layout = Layout(**saved | {part: names for part, names in asdict(given).items() if names})
    with staged(out.parent, [out.name], overwrite) as draft, shown_warnings():
        if history:
            X, predicted = None, _forecast(table, read_table(history), layout, model)
        else:
            # The population mean does not depend on whose visit a row is, so the table need not say.
            anonymous, is_tensor = replace(layout, subject=None, time=None), hasattr(model, "forecast")
            X = scans_for(table, anonymous, model) if is_tensor else predictors_for(table, layout, model)
            predicted = model.predict_proba(X) if is_classifier(model) else model.predict(X)
        ids = [(name, table.text([name])[:, 0]) for name in layout.identifiers() if name in table.columns]
        distances = model.distances(X) if hasattr(model, "distances") else {}
        write_table(draft / out.name, [*ids, *_columns(model, predicted, layout.responses), *distances.items()])
    if "outside" in distances:
        say("Outside", f"{distances['outside'].sum()} of {len(table)} rows lie outside the calibration")
    say("Wrote", f"{len(table)} rows of predictions to {out}")


def _forecast(table: Table, history: Table, layout: Layout, model: Any) -> Array:
    if not (hasattr(model, "forecast") and layout.subject):
        raise ValueError("--history needs a model from `widefit fit tensor`. Leave it out, or fit the model there.")
    history.require(layout.responses)
    known = rows_with_response(history, layout)[0]
    y = known.classes(layout.responses[0]) if is_classifier(model) else known.numbers(layout.responses)[:, 0]
    scans, earlier = scans_for(table, layout, model), scans_for(known, layout, model)
    say("History", f"found for the subjects of {np.isin(scans.subjects, earlier.subjects).sum()} of {len(scans)} rows")
    return np.asarray(model.forecast(scans, earlier, y))


def _columns(model: Any, values: Array, responses: list[str]) -> list[tuple[str, Array]]:
    """The output for predicted responses, or for a classifier's probabilities."""
    predicted = np.atleast_2d(model.classes_[values.argmax(axis=1)] if is_classifier(model) else values.T)
    numbered = [f"prediction_{number}" for number in range(1, len(predicted) + 1)]
    columns = list(zip(responses or (numbered if len(numbered) > 1 else ["prediction"]), predicted, strict=True))
    if is_classifier(model):
        columns += zip([f"probability_{label}" for label in model.classes_], values.T, strict=True)
    return columns
