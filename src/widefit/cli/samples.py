"""From a table with a row for each sample to what the envelope models take."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import widefit
from widefit.cli.envelope import EnvelopeOptions, SpectraOptions, TableOptions
from widefit.cli.layout import Layout, terms_of
from widefit.cli.messages import abridged, say
from widefit.cli.study import (
    Study,
    covariate_frame,
    leave_out,
    padded_columns,
    rows_with_response,
    say_layout,
    say_levels,
    text_columns,
    text_levels,
)
from widefit.core.checks import listing
from widefit.core.frames import is_numbering, match_columns
from widefit.core.types import Array
from widefit.spectra.axis import axis_of
from widefit.tables.table import Table, read_table

MODELS = {"envelope": "EnvelopePLSRegressor", "simpls": "SIMPLS", "sparse-pls": "SparsePLS"}
# R writes a matrix of spectra as NIR.1, NIR.2 and so on, without their wavelengths.
CHANNEL = re.compile(r"(nir|mir|ftir|raman|spc|spectr(a|um)|absorbance)[ _.]?\d+", re.IGNORECASE)
# Standard deviations that differ by more than this ratio suggest that the columns are in different units.
UNLIKE_SPREADS = 30
ID_NAME = re.compile(r"id|index|(sample|specimen|subject)([ _.-]?(id|no\.?|nr|number|name|code))?", re.IGNORECASE)


def read_study(
    path: Path, layout: Layout, options: EnvelopeOptions, form: TableOptions, spectra: SpectraOptions
) -> Study:
    """The predictors in `layout` are taken in addition to those that the table suggests."""
    here = replace(layout, responses=[]) if form.reference else layout
    table = _read(path, here.columns(), layout.id, form.sheet, form.samples_in_columns)
    table.require(here.resolved(table).columns())
    layout = layout.resolved(table)
    layout.check()
    asked, layout = layout.predictors, _with_predictors(table, layout)
    model = _table_model(options, spectra)
    say_layout(table, layout)

    if form.reference:
        rows, known, left_out = _joined(table, form.reference, layout)
    else:
        rows, left_out = rows_with_response(table, layout)
        known = rows
    y = _response(known, [known.find(name) for name in layout.responses], options.family)
    remedy = "Correct it, or name the column with --id or --ignore."
    X, levels = covariate_frame(rows, layout.predictors, text_levels(rows, asked), remedy)
    say_levels(rows, levels)
    if axis_of(X.columns.to_numpy())[0] is None:
        _check_without_axis(X, asked, model)
    layout = _with_replicates(rows, replace(layout, predictors=list(X.columns), levels=levels))
    if -1 in (places := match_columns(options.support or [], layout.predictors)):
        unknown = [name for name, at in zip(options.support or [], places, strict=True) if at < 0]
        raise ValueError(f"--support names {listing(map(repr, unknown))}, not among the predictors. Name predictors.")
    return Study(rows, layout, model, X, y, rows.labels(layout.group) if layout.group else None, left_out)


def read_for_prediction(
    path: Path, model: Any, layout: Layout, samples_in_columns: bool, sheet: str | None
) -> tuple[Table, Layout, Any]:
    """A table of new samples, the layout in its spellings, and the columns on which `model` was fitted."""
    terms = list(getattr(model, "feature_names_in_", []))
    sources = {term: name for name in layout.levels for term in terms_of(name, layout.levels)}
    fitted = [] if is_numbering(terms) else list(dict.fromkeys(sources.get(term, term) for term in terms))
    table = _read(path, [*layout.identifiers(), *fitted[:2], *fitted[-2:]], layout.id, sheet, samples_in_columns)
    for note in table.notes:
        say("Skipped", note)
    # The predictors are many, and are matched all at once below.
    layout = replace(replace(layout, predictors=[]).resolved(table), predictors=layout.predictors)
    if not fitted:
        return table, layout, _by_position(table, replace(layout, predictors=[]), model)
    offered = list(table.columns)
    names = [offered[at] if at >= 0 else name for name, at in zip(fitted, match_columns(fitted, offered), strict=True)]
    table.require(names)
    return table, layout, covariate_frame(table, names, layout.levels)[0].to_numpy()


def _read(path: Path, named: list[str], id: str | None, sheet: str | None, in_columns: bool) -> Table:
    table = read_table(path, named, sheet, in_columns)
    if in_columns and id and table.spelled(id) not in table.columns:
        # The samples' names head the columns, and the corner cell is as a rule blank or names the axis.
        others = {name: at for name, at in table.columns.items() if at > 0}
        return replace(table, columns={id: 0} | others)
    return table


def _with_predictors(table: Table, layout: Layout) -> Layout:
    """Add the spectrum as predictors, or where there is none the numeric columns. The rest are ignored."""
    free = layout.others(table.columns)
    axis, unit = axis_of(np.array(free, dtype=object))
    unnumbered = {name for name in free if not CHANNEL.fullmatch(name)}
    if axis is None and 2 * len(unnumbered) < len(free):
        unused, rule = unnumbered, "beside a spectrum, other columns are not predictors"
    elif axis is None:
        unused = {*text_columns(table, free), *padded_columns(table, free), *filter(ID_NAME.fullmatch, free)}
        rule = "text and ids are not predictors"
    else:
        unused = {name for name, place in zip(free, axis, strict=True) if np.isnan(place)}
        rule = "beside a wavelength axis, other columns are not predictors"
        say("Axis", f"{len(free) - len(unused)} wavelengths, {np.nanmin(axis):g} to {np.nanmax(axis):g} {unit}".strip())
    if unused:
        say("Note", f"{rule} unless named with --predictor")
    chosen = {*free, *layout.predictors} - unused
    if not chosen:
        raise ValueError(
            f"{table.path} has no column left to predict from. Name one with --predictor, or ignore fewer."
        )
    return replace(
        layout,
        predictors=[name for name in table.columns if name in chosen],
        ignored=layout.ignored + [name for name in free if name in unused],
    )


def _check_without_axis(X: pd.DataFrame, asked: list[str], model: Any) -> None:
    """With no wavelengths as headers, the estimator takes all columns to be of one kind."""
    if model.preprocess and asked:
        raise ValueError(
            f"The headers are not wavelengths, so {listing(map(repr, asked))} would be preprocessed as part of the "
            "spectrum. Name the spectrum's columns by their wavelengths, or leave out --predictor."
        )
    spreads = X.std()[lambda spreads: spreads > 0]
    if not (model.scale or CHANNEL.fullmatch(X.columns[0])) and spreads.max() > UNLIKE_SPREADS * spreads.min():
        ratio = f"{spreads.idxmax()} varies {spreads.max() / spreads.min():,.0f} times as widely as {spreads.idxmin()}"
        say("Note", f"{ratio}. If the columns are in different units, add --scale")


def _with_replicates(rows: Table, layout: Layout) -> Layout:
    """Rows that share an id are scans of one sample. Split between folds, they would flatter the validation."""
    if layout.group:
        return layout
    for name in [layout.id] if layout.id else filter(ID_NAME.fullmatch, layout.ignored):
        ids = rows.text([name])[~rows.missing([name])]
        if 1 < (count := len(set(ids))) < len(ids):
            say("Group", f"{name}: {len(rows)} rows are replicates of {count} samples, each kept in one fold")
            return replace(layout, group=name, ignored=[other for other in layout.ignored if other != name])
    return layout


def _joined(table: Table, path: Path, layout: Layout) -> tuple[Table, Table, list[dict[str, Any]]]:
    """The rows that have reference values, the reference row of each, and a record of the rest of both tables."""
    if layout.id is None:
        raise ValueError("--reference needs --id, the column that names the samples in both tables.")
    reference = read_table(path, [layout.id, *layout.responses])
    key, responses = reference.find(layout.id), [reference.find(name) for name in layout.responses]
    ids, keys = table.labels(layout.id), pd.Index(reference.labels(key))
    reference.refuse(key, keys.duplicated(keep=False), "is an id that occurs more than once. Keep one row for each.")
    places = keys.get_indexer(ids)
    usable = (places >= 0) & ~reference.missing(responses)[places].any(axis=1)
    if not usable.any():
        raise ValueError(
            f"No id of {table.path} ({listing(ids, 3)}) has a response in {path} ({listing(keys, 3)}). "
            "Write the ids alike in both, and check --response."
        )
    say("Reference", path)
    say("Rows", f"{usable.sum()} of {len(table)} used")
    left_out = [
        *leave_out(table.take(places < 0), layout.identifiers(), f"no match in {path}"),
        *leave_out(table.take((places >= 0) & ~usable), layout.identifiers(), "a missing response"),
        *leave_out(reference.take(~keys.isin(ids)), [key], f"no match in {table.path}"),
    ]
    return table.take(usable), reference.take(places[usable]), left_out


def _by_position(table: Table, layout: Layout, model: Any) -> Array:
    names = layout.others(table.columns)
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"The model was fitted on {model.n_features_in_} predictors without names, and {table.path} offers "
            f"{len(names)}: {abridged(names)}. Give the same columns in order, and name others with --id or --ignore."
        )
    say("Predictors", f"{abridged(names)}, by position")
    return table.numbers(names)


def _table_model(options: EnvelopeOptions, spectra: SpectraOptions) -> Any:
    settings = options.given()
    name = settings.pop("model", "envelope")
    model = getattr(widefit, MODELS[name])()
    if name == "envelope" and options.family in ("binomial", "multinomial"):
        model = widefit.EnvelopePLSClassifier()
        del settings["family"]
    if unknown := [f"--{key.replace('_', '-')}" for key in settings if key not in model.get_params()]:
        raise ValueError(f"--model {name} does not take {listing(unknown)}. Leave that out, or choose another model.")
    if spectra != SpectraOptions():
        settings["preprocess"] = widefit.Spectra(**vars(spectra))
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
