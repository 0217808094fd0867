"""From a table with a row for each sample to what the envelope models take."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import widefit
from widefit.cli import results
from widefit.cli.envelope import EnvelopeOptions, SpectraOptions, TableOptions
from widefit.cli.messages import abridged, say
from widefit.cli.options import Checking
from widefit.cli.study import (
    LeftOut,
    Study,
    fitted_values,
    leave_out,
    most_classes,
    say_layout,
    say_levels,
    say_table,
    with_responses,
    without_excluded,
)
from widefit.core.checks import listing
from widefit.core.frames import match_columns
from widefit.core.inference import Inference
from widefit.core.replicates import find_replicates
from widefit.core.types import Array
from widefit.spectra.axis import axis_of, is_spectrum
from widefit.tables import markers
from widefit.tables.covariates import term_frame, with_coding
from widefit.tables.layout import Layout
from widefit.tables.reading import FILE, read_table
from widefit.tables.reference import joined, matches
from widefit.tables.roles import CHANNEL, unused_columns
from widefit.tables.rows import refuse_gross
from widefit.tables.table import Table

MODELS = {"envelope": "EnvelopePLSRegressor", "simpls": "SIMPLS", "sparse-pls": "SparsePLS"}
# The fitted attributes that the summary reports, where the model has them.
FINDINGS = (
    "route",
    "n_components",
    "covariance",
    "ridge",
    "exponent",
    "eta",
    "separated",
    "alpha",
    "classes",
    "converged",
    "n_iter",
)
# Standard deviations that differ by more than this ratio suggest that the columns are in different units.
UNLIKE_SPREADS = 30


class SampleStudy(Study):
    """Samples with their predictors, for an envelope model or one of its baselines."""

    def findings(self) -> dict[str, Any]:
        """Print the route, the settings and the predictors that are kept."""
        model, found = self.model, fitted_values(self.model, FINDINGS)
        kept = found["kept"] = model.feature_names_in_[model.support_].tolist()
        found["importance"] = dict(zip(kept, model.importance_[model.support_], strict=True))
        numbers = [f"{name} {found[name]:.4g}" for name in ("n_components", "alpha") if name in found]
        say("Fitted", ", ".join([*numbers, "converged" if found["converged"] else "NOT converged"]))
        if "route" in found:
            say("Route", found["route"])
        if model.bands_ is not None:
            found["bands"] = model.bands_.to_dict("records")
        ends = (dict.fromkeys([f"{band['start']:g}", f"{band['end']:g}"]) for band in found.get("bands", []))
        bands = [f"{'-'.join(band)} {model.axis_unit_}".strip() for band in ends]
        say("Kept", f"{len(kept)} predictors, in the bands {abridged(bands)}" if bands else abridged(kept))
        return found

    def write(self, folder: Path, inference: Inference | None) -> None:
        """Write the coefficients."""
        model = self.model
        results.write_coefficients(folder, model, model.feature_names_in_, model.coef_, self.layout.responses)


def read_study(
    path: Path,
    layout: Layout,
    options: EnvelopeOptions,
    form: TableOptions,
    checking: Checking,
    spectra: SpectraOptions,
) -> SampleStudy:
    """The predictors in `layout` are taken in addition to those that the table suggests."""
    model, classes = _table_model(options, spectra), most_classes(options.family)
    sources = [form.reference] if form.reference else []
    layout = replace(
        layout, id=layout.id or (FILE if path.is_dir() else None), missing=checking.missing, merge=form.merge_repeated
    )
    named = (replace(layout, responses=[]) if form.reference else layout).columns()
    table = read_table(path, named, checking.dialect(form.samples_in_columns, form.merge_repeated), layout.id, sources)
    say_table(table)
    rows, layout, left_out = known_rows(table, layout, form.reference, checking, classes)
    y = response_of(rows, layout, checking, classes)

    if options.family == "binomial" and len(labels := np.unique(y)) > 2:
        raise ValueError(
            f"--family binomial needs two classes, but {layout.responses[0]!r} holds {listing(labels)}. "
            "Correct the labels, or use --family multinomial."
        )

    asked, layout = layout.predictors, _with_predictors(rows, layout, y, checking)
    layout = with_coding(rows, layout, layout.predictors, checking.numeric)
    say_layout(table, layout)
    say_levels(rows, layout)
    X = _predictors(rows, layout, model, asked, checking)
    layout, groups = _with_replicates(rows, replace(layout, predictors=list(X.columns)), X.to_numpy(), y, bool(classes))
    if -1 in (places := match_columns(options.support or [], layout.predictors)):
        unknown = [name for name, at in zip(options.support or [], places, strict=True) if at < 0]
        raise ValueError(f"--support names {listing(map(repr, unknown))}, not among the predictors. Name predictors.")
    return SampleStudy(rows, layout, model, X, y, groups, left_out, sources)


def known_rows(
    table: Table, layout: Layout, reference: Path | None, checking: Checking, classes: float
) -> tuple[Table, Layout, LeftOut]:
    """The samples that have their responses, here or in the `reference`, the layout in their spelling, and the rest."""
    layout = layout.resolved(table)
    table.require(filter(None, [layout.id]))
    here = replace(layout, group=layout.group if layout.group in table.columns else None)
    rows, left_out = without_excluded(table, here, checking)
    unmatched: LeftOut = []
    if reference:
        if layout.id is None:
            raise ValueError("--reference needs --id, the column that names the samples in both tables.")
        dialect = replace(checking.dialect(), sheet=None, decimal=None)
        known = read_table(reference, [layout.id, *layout.responses], dialect, layout.id)
        places, key = matches(rows, known, layout.id), known.find(layout.id)
        is_unused = ~np.isin(known.labels(key), table.text([layout.id]))
        say("Reference", reference)
        left_out += leave_out(rows.take(places < 0), here.identifiers(), f"no match in {reference}")
        unmatched = leave_out(known.take(is_unused), [key], f"no match in {table.path}")
        rows = joined(rows.take(places >= 0), known.take(places[places >= 0]), layout.responses)
    layout = layout.resolved(rows)
    rows.require(layout.columns())
    layout.check()
    rows, unusable = with_responses(rows, layout, checking, classes)
    say("Rows", f"{len(rows)} of {len(table)} used")
    return rows, layout, left_out + unusable + unmatched


def response_of(rows: Table, layout: Layout, checking: Checking, classes: float) -> Array:
    """The responses, (n,) or (n, r), or the labels (n,) of up to this many `classes`."""
    names = layout.responses
    if not classes:
        Y = rows.numbers(names, "Correct it. For classes, add --family binomial or --family multinomial.")
        refuse_gross(rows, names, Y, layout.row_ids(), checking.keep)
        return Y[:, 0] if len(names) == 1 else Y
    if len(names) > 1:
        raise ValueError(f"A model of classes takes one --response, not {len(names)}. Fit a model to each.")
    return rows.classes(names[0])


def weights_of(rows: Table, layout: Layout) -> Array | None:
    """The rows' weights (n,), if a column holds any."""
    if not layout.weight:
        return None
    weights = rows.numbers([layout.weight])[:, 0]
    rows.refuse(layout.weight, weights < 0, "is a negative weight. Correct it.")
    return weights


def _with_predictors(rows: Table, layout: Layout, y: Array, checking: Checking) -> Layout:
    """Add the spectrum as predictors, or where there is none the measurements. The rest are ignored."""
    stated = {*map(rows.find, [*checking.numeric, *checking.categorical])}
    free = layout.others(rows.columns)
    unused = unused_columns(rows, [name for name in free if name not in stated])
    numbered = markers.numbered_samples(rows, [name for name in free if name not in unused and name not in stated], y)
    unused |= dict.fromkeys(numbered, "numbers of samples")
    if unused:
        kinds = ", ".join(dict.fromkeys(unused.values()))
        say("Note", f"these are not predictors unless named with --predictor: {kinds}")
    if not (chosen := {*free, *layout.predictors} - set(unused)):
        raise ValueError(f"{rows.path} has no column left to predict from. Name one with --predictor, or ignore fewer.")
    return replace(
        layout,
        predictors=[name for name in rows.columns if name in chosen],
        ignored=layout.ignored + [name for name in free if name in unused],
    )


def _predictors(rows: Table, layout: Layout, model: Any, asked: list[str], checking: Checking) -> pd.DataFrame:
    """The terms of the model. Columns that --wavelengths cuts may hold anything."""
    names, values = layout.predictors, rows.floats(layout.predictors)
    axis, unit = axis_of(names, values)
    is_cut = np.zeros(len(names), bool)
    if axis is not None:
        say("Axis", f"{np.isfinite(axis).sum()} wavelengths, {np.nanmin(axis):g} to {np.nanmax(axis):g} {unit}".strip())
        if isinstance(model.preprocess, widefit.Spectra):
            is_cut = np.all([(axis < low) | (axis > high) for low, high in model.preprocess.ranges], axis=0)
    remedy = "Correct it, or name the column with --id or --ignore. If it stands for no value, add it with --missing."
    X = term_frame(rows, names, layout, remedy, "Fill it in, or leave out the row with --exclude.", is_cut)
    if is_cut.any():
        X = X.fillna(0.0)
    amounts = [
        name for name, cut in zip(names, is_cut, strict=True) if not cut and name not in [*layout.levels, *layout.dates]
    ]
    refuse_gross(rows, amounts, rows.floats(amounts), layout.row_ids(), checking.keep)
    if axis is None:
        _check_without_axis(X, asked, model)
    return X


def _check_without_axis(X: pd.DataFrame, asked: list[str], model: Any) -> None:
    """With no wavelengths as headers, the estimator takes all columns to be of one kind."""
    if model.preprocess and asked:
        raise ValueError(
            f"The headers are not wavelengths, so {listing(map(repr, asked))} would be preprocessed as part of the "
            "spectrum. Name the spectrum's columns by their wavelengths, or leave out --predictor."
        )
    spreads = X.std()[lambda spreads: spreads > 0]
    is_one_kind = CHANNEL.fullmatch(X.columns[0]) or is_spectrum(X.to_numpy())
    if not (model.scale or is_one_kind) and spreads.max() > UNLIKE_SPREADS * spreads.min():
        ratio = f"{spreads.idxmax()} varies {spreads.max() / spreads.min():,.0f} times as widely as {spreads.idxmin()}"
        say("Note", f"{ratio}. If the columns are in different units, add --scale")


def _with_replicates(rows: Table, layout: Layout, X: Array, y: Array, has_classes: bool) -> tuple[Layout, Array | None]:
    """The groups of rows that repeat one sample. Split between folds, they would flatter the validation."""
    if layout.group:
        return layout, rows.labels(layout.group)
    X = np.where(np.isnan(X), np.nanmean(X), X) if np.isnan(X).any() else X
    names = [layout.id] if layout.id and 1 < markers.codes_of(rows, layout.id).max() + 1 < len(rows) else []
    names += markers.marker_columns(rows, layout.ignored, X, y, has_classes)
    groupings = [markers.codes_of(rows, name) for name in names]
    if (copies := find_replicates(X, y[:, None] == np.unique(y) if has_classes else y)) is not None:
        groupings.append(copies)
    if not groupings:
        return layout, None
    groups, marks = markers.merged(groupings), ", ".join([*names, *["near copies"] * (copies is not None)])
    say("Group", f"{marks}: {len(rows)} rows are replicates of {groups.max() + 1} samples, each kept in one fold")
    ignored = [name for name in layout.ignored if name not in names[:1]]
    return replace(layout, group=names[0] if names else None, ignored=ignored), groups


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
