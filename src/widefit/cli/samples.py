"""From a table with a row for each sample to what the envelope models take."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import widefit
from widefit.cli.envelope import TableOptions
from widefit.cli.messages import say
from widefit.cli.options import Checking
from widefit.cli.sample_study import SampleStudy
from widefit.cli.study import (
    LeftOut,
    check_two_classes,
    leave_out,
    most_classes,
    positive_class,
    read_reference,
    read_second,
    say_layout,
    say_levels,
    say_table,
    weights_of,
    with_responses,
    without_excluded,
)
from widefit.core.checks import listing
from widefit.core.frames import match_columns, terms_of
from widefit.core.types import Array
from widefit.spectra.axis import axis_of, is_spectrum
from widefit.tables import markers
from widefit.tables.covariates import Gaps, term_frame, with_coding
from widefit.tables.layout import Layout
from widefit.tables.reading import FILE, read_table
from widefit.tables.reference import joined, matches
from widefit.tables.roles import CHANNEL, unused_columns
from widefit.tables.rows import refuse_gross
from widefit.tables.standards import paired
from widefit.tables.table import Table

# Whole numbers in this many columns are counts if some pass this value, which genotypes and scores do not.
FEWEST_COUNTS, LARGEST_SCORE = 10, 20
# Standard deviations that differ by more than this ratio suggest that the columns are in different units.
UNLIKE_SPREADS = 30


def read_study(
    path: Path,
    layout: Layout,
    model: Any,
    family: str | None,
    form: TableOptions,
    checking: Checking,
    positive: str | None,
    standards: Path | None,
    needs_inference: bool,
) -> SampleStudy:
    """The predictors in `layout` are taken in addition to those that the table suggests."""
    classes = most_classes(family)
    sources, dialect = form.files(), checking.dialect(form.samples_in_columns, form.merge_repeated)
    layout = replace(
        layout, id=layout.id or (FILE if path.is_dir() else None), missing=checking.missing, merge=form.merge_repeated
    )
    named = (replace(layout, responses=[]) if form.reference else layout).columns()
    table = read_table(path, named, dialect, layout.id, sources)
    say_table(table)
    rows, layout, left_out = known_rows(table, layout, form.reference, checking, classes)
    y = response_of(rows, layout, checking, classes)
    check_two_classes(family, layout, y, "Correct the labels, or use --family multinomial.")

    asked, layout = layout.predictors, _with_predictors(rows, layout, y, checking)
    layout = with_coding(rows, layout, [*layout.predictors, *layout.covariates], checking.numeric)
    say_layout(table, layout)
    say_levels(rows, layout)
    X = _terms(rows, layout, model, checking)
    measured = [name for name in layout.predictors if name not in asked and name in X]
    layout = replace(layout, predictors=[term for name in layout.predictors for term in terms_of(name, layout.levels)])
    _check_predictors(X[layout.predictors], asked, model)
    layout, groups = _with_replicates(rows, layout, X[layout.predictors].to_numpy(), y, bool(classes))
    if "support" in model.get_params() and -1 in (places := match_columns(model.support or [], layout.predictors)):
        unknown = [name for name, at in zip(model.support, places, strict=True) if at < 0]
        raise ValueError(f"--support names {listing(map(repr, unknown))}, not among the predictors. Name predictors.")
    covariates = [term for name in layout.covariates for term in terms_of(name, layout.levels)]
    model.set_params(covariates=covariates or None, offset=layout.offset)
    label = positive_class(positive, np.unique(y) if classes else None)
    pairs = None
    if standards:
        second = read_second("--standards", standards, layout, dialect)
        pairs, sources = paired(second, rows, str(layout.id), X, measured), [*sources, standards, *second.files]
        say("Standards", f"{len(pairs[0])} samples on both instruments, from {standards}")
    parts = groups, left_out, sources, weights_of(rows, layout), label
    return SampleStudy(rows, layout, model, X, y, *parts, needs_inference, pairs)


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
        known = read_reference(reference, layout, checking, layout.responses)
        id = str(layout.id)
        places, key = matches(rows, known, id), known.find(id)
        is_unused = ~np.isin(known.labels(key), table.text([id]))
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
        refuse_gross(rows, names, layout.row_ids(), checking.keep)
        return Y[:, 0] if len(names) == 1 else Y
    if len(names) > 1:
        raise ValueError(f"A model of classes takes one --response, not {len(names)}. Fit a model to each.")
    return rows.classes(names[0])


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


def _terms(rows: Table, layout: Layout, model: Any, checking: Checking) -> pd.DataFrame:
    """The predictors, covariates and offset as numbers. Columns that --wavelengths cuts may hold anything."""
    names = [*layout.predictors, *layout.covariates, *filter(None, [layout.offset])]
    axis, unit = axis_of(layout.predictors, rows.floats(layout.predictors))
    is_cut, is_predictor = np.zeros(len(names), bool), np.arange(len(names)) < len(layout.predictors)
    if axis is not None:
        say("Axis", f"{np.isfinite(axis).sum()} wavelengths, {np.nanmin(axis):g} to {np.nanmax(axis):g} {unit}".strip())
        if isinstance(model.preprocess, widefit.Spectra):
            is_cut[is_predictor] = np.all(
                [(axis < low) | (axis > high) for low, high in model.preprocess.ranges], axis=0
            )
    remedy = (
        "Correct it, or name the column with --id or --ignore. If it stands for no value, name it with --missing, "
        "and if for one below a limit, add --impute half-minimum."
    )
    gaps = "Fill it in, leave out the row with --exclude or, for a predictor, add --impute median."
    X = term_frame(rows, names, layout, remedy, gaps, Gaps.of(is_cut, is_predictor, model.preprocess))
    is_coded = {*layout.levels, *layout.dates}
    amounts = [name for name, cut in zip(names, is_cut, strict=True) if not cut and name not in is_coded]
    refuse_gross(rows, amounts, layout.row_ids(), checking.keep)
    return X.fillna(0.0) if is_cut.any() else X


def _check_predictors(X: pd.DataFrame, asked: list[str], model: Any) -> None:
    """With no wavelengths as headers, the estimator takes all predictors to be of one kind."""
    values = X.to_numpy()
    has_axis = axis_of(X.columns, values)[0] is not None
    if asked and model.preprocess and (isinstance(model.preprocess, widefit.Abundances) or not has_axis):
        raise ValueError(
            f"{listing(map(repr, asked))} would be preprocessed together with the other predictors. "
            "Use --covariate in place of --predictor or, for a spectrum, name its columns by their wavelengths."
        )
    if has_axis or model.preprocess or CHANNEL.fullmatch(X.columns[0]) or is_spectrum(values):
        return
    spreads = X.std()[lambda spreads: spreads > 0]
    if (
        X.shape[1] >= FEWEST_COUNTS
        and values.min() >= 0
        and values.max() > LARGEST_SCORE
        and (values == values.round()).all()
    ):
        say(
            "Note", "the predictors look like raw counts. If they are, add --abundances to normalise them and take logs"
        )
    elif not model.scale and spreads.max() > UNLIKE_SPREADS * spreads.min():
        ratio = f"{spreads.idxmax()} varies {spreads.max() / spreads.min():,.0f} times as widely as {spreads.idxmin()}"
        say("Note", f"{ratio}. If the columns are in different units, add --scale")


def _with_replicates(rows: Table, layout: Layout, X: Array, y: Array, has_classes: bool) -> tuple[Layout, Array | None]:
    """The groups of rows that repeat one sample. Split between folds, they would flatter the validation."""
    if layout.group:
        return layout, rows.labels(layout.group)
    groups, names, has_copies = markers.replicate_groups(rows, layout, X, y, has_classes)
    if groups is None:
        return layout, None
    marks = ", ".join([*names, *["near copies"] * has_copies])
    say("Group", f"{marks}: {len(rows)} rows are replicates of {groups.max() + 1} samples, each kept in one fold")
    ignored = [name for name in layout.ignored if name not in names[:1]]
    return replace(layout, group=names[0] if names else None, ignored=ignored), groups
