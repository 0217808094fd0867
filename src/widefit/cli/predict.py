"""`widefit predict`: one row of predictions for each row of a table, in order."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import widefit
from widefit.cli.layout import Layout
from widefit.cli.messages import say, shown_warnings
from widefit.cli.results import predicted_columns
from widefit.cli.staging import staged
from widefit.core.types import Array
from widefit.tables.table import Table, write_table


def predict_table(
    model_path: Path,
    path: Path,
    given: Layout,
    out: Path,
    overwrite: bool,
    history: Path | None = None,
    samples_in_columns: bool = False,
    sheet: str | None = None,
) -> None:
    """Write the predictions of a saved model. The parts named in `given` replace those that the model remembers."""
    if out.exists() and any(
        source and source.exists() and out.samefile(source) for source in (model_path, path, history)
    ):
        raise ValueError(f"--out {out} is one of the inputs. Choose another file.")
    model = widefit.load(model_path)
    saved = getattr(model, "table_layout_", {})
    layout = Layout(**saved | {part: names for part, names in asdict(given).items() if names})
    if history and not (hasattr(model, "forecast") and layout.subject):
        raise ValueError("--history needs a model from `widefit fit tensor`. Leave it out, or fit the model there.")
    _check_options(model, given, samples_in_columns)
    with staged(out.parent, [out.name], overwrite) as draft, shown_warnings():
        if hasattr(model, "forecast"):
            table, own, predicted, extra = _for_visits(model, path, layout, history, sheet)
        else:
            table, own, predicted, extra = _for_samples(model, path, layout, samples_in_columns, sheet)
        table.require(replace(given, image=None).resolved(table).columns())
        ids = [(name, table.text([name])[:, 0]) for name in own.identifiers() if name in table.columns]
        columns = predicted_columns(predicted, getattr(model, "classes_", None), layout.responses)
        write_table(draft / out.name, [*ids, *columns, *extra.items()])
    if "outside" in extra:
        say("Outside", f"{extra['outside'].sum()} of {len(table)} rows lie outside the calibration")
    say("Wrote", f"{len(table)} rows of predictions to {out}")


def _check_options(model: Any, given: Layout, in_columns: bool) -> None:
    """Refuse the options that belong to the other kind of model."""
    if hasattr(model, "forecast"):
        foreign = {"--samples-in-columns": in_columns, "--ignore": bool(given.ignored)}
    else:
        foreign = {"--image": bool(given.image), "--covariate": bool(given.covariates)}
    if used := [option for option, is_used in foreign.items() if is_used]:
        raise ValueError(f"A saved {type(model).__name__} does not take {' or '.join(used)}. Leave that out.")


def _for_samples(
    model: Any, path: Path, layout: Layout, in_columns: bool, sheet: str | None
) -> tuple[Table, Layout, Array, Any]:
    from widefit.cli.samples import read_for_prediction

    table, layout, X = read_for_prediction(path, model, layout, in_columns, sheet)
    return table, layout, _predict(model, X), model.distances(X)


def _for_visits(
    model: Any, path: Path, layout: Layout, history: Path | None, sheet: str | None
) -> tuple[Table, Layout, Array, Any]:
    from widefit.cli.visits import read_for_prediction

    table, own, scans, _ = read_for_prediction(path, model, layout, sheet, needs_visits=bool(history))
    if not history:
        return table, own, _predict(model, scans), {}
    *_, earlier, y = read_for_prediction(history, model, layout, with_response=True)
    say("History", f"found for the subjects of {np.isin(scans.subjects, earlier.subjects).sum()} of {len(scans)} rows")
    return table, own, model.forecast(scans, earlier, y), {}


def _predict(model: Any, X: Any) -> Array:
    return np.asarray(model.predict_proba(X) if is_classifier(model) else model.predict(X))
