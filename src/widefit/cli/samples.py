"""From a table with a row for each sample to what the envelope models take."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import widefit
from widefit.cli.envelope import EnvelopeOptions
from widefit.cli.layout import Layout
from widefit.cli.messages import abridged, say
from widefit.cli.study import Study, numeric_frame, rows_with_response, say_layout
from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.envelope.inputs import is_numbering, match_columns
from widefit.io.tables import Table, read_table

MODELS = {"envelope": "EnvelopePLSRegressor", "simpls": "SIMPLS", "sparse-pls": "SparsePLS"}


def read_study(path: Path, layout: Layout, options: EnvelopeOptions) -> Study:
    """Every column that has no part in `layout` is a predictor."""
    table = read_table(path)
    table.require(layout.columns())
    layout = replace(layout, predictors=layout.others(table.columns))
    if not layout.predictors:
        raise ValueError(f"{path} has no column left to predict from. Add predictors, or name fewer in --ignore.")
    if unknown := [name for name in options.support or [] if name not in layout.predictors]:
        raise ValueError(f"--support names {listing(map(repr, unknown))}, not among the predictors. Name predictors.")
    model = _table_model(options)

    layout.check()
    say_layout(table, layout)
    rows, left_out = rows_with_response(table, layout)
    X = numeric_frame(rows, layout.predictors, "Correct it, or name the column with --id or --ignore.")
    groups = rows.labels(layout.group) if layout.group else None
    return Study(rows, layout, model, X, _response(rows, layout.responses, options.family), groups, left_out)


def read_for_prediction(
    path: Path, model: Any, layout: Layout, samples_in_columns: bool = False, sheet: str | None = None
) -> tuple[Table, Layout, Any]:
    """A table of new samples, the layout in its spellings, and the columns on which `model` was fitted."""
    fitted = list(getattr(model, "feature_names_in_", []))
    named = [*layout.identifiers(), *([] if is_numbering(fitted) else fitted[:2] + fitted[-2:])]
    table = read_table(path, named, sheet, samples_in_columns)
    for note in table.notes:
        say("Skipped", note)
    # The predictors are many, and are matched all at once below.
    layout = replace(replace(layout, predictors=[]).resolved(table), predictors=layout.predictors)
    return table, layout, predictors_for(table, layout, model)


def predictors_for(table: Table, layout: Layout, model: Any) -> Any:
    """The columns on which `model` was fitted."""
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


def _table_model(options: EnvelopeOptions) -> Any:
    settings = options.given()
    name = settings.pop("model", "envelope")
    model = getattr(widefit, MODELS[name])()
    if name == "envelope" and options.family in ("binomial", "multinomial"):
        model = widefit.EnvelopePLSClassifier()
        del settings["family"]
    if unknown := [f"--{key.replace('_', '-')}" for key in settings if key not in model.get_params()]:
        raise ValueError(f"--model {name} does not take {listing(unknown)}. Leave that out, or choose another model.")
    return model.set_params(**settings)


def _response(rows: Table, names: list[str], family: str | None) -> Array:
    if family not in ("binomial", "multinomial"):
        Y = rows.numbers(names, "Correct it. For classes, add --family binomial or --family multinomial.")
        return Y[:, 0] if len(names) == 1 else Y
    if len(names) > 1:
        raise ValueError(f"--family {family} takes one --response, not {len(names)}. Fit a model to each.")
    labels = rows.classes(names[0])
    if family == "binomial" and len(classes := np.unique(labels)) > 2:
        raise ValueError(
            f"--family binomial needs two classes, but {names[0]!r} holds {listing(classes)}. "
            "Correct the labels, or use --family multinomial."
        )
    return labels
