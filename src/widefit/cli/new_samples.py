"""From a table of new samples to the columns on which a model was fitted."""

import warnings
from collections import defaultdict
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from widefit.cli.batch import Batch, interval_columns, predicted
from widefit.cli.envelope import TableOptions
from widefit.cli.messages import abridged, say
from widefit.cli.options import Reading
from widefit.cli.study import read_reference, say_table
from widefit.cli.wording import Wording
from widefit.core.checks import listing
from widefit.core.frames import is_numbering, match_columns, terms_of
from widefit.core.types import Array
from widefit.spectra.axis import axis_of, interpolate
from widefit.tables.covariates import Gaps, term_frame
from widefit.tables.layout import Layout
from widefit.tables.reading import FILE, read_table
from widefit.tables.reference import joined, matches
from widefit.tables.roles import date_columns, text_columns
from widefit.tables.table import CellError, Table


def new_samples(path: Path, model: Any, layout: Layout, reading: Reading, form: TableOptions) -> Batch:
    """The samples to predict, each with its distances from the calibration."""
    table, layout = read_new_table(path, model, layout, reading, form, is_batch=True)
    known = read_reference(form.reference, layout, reading, []) if form.reference else None

    def predict(rows: Table) -> tuple[Array, dict[str, Any]]:
        if known is not None and layout.id:
            rows.refuse(layout.id, (places := matches(rows, known, layout.id)) < 0, f"has no match in {known.path}.")
            rows = joined(rows, known.take(places), [])
        X = predictors_of(rows, model, layout)
        values = _predicted(model, X, rows)
        if (drift := model.drift(X)).drifted:
            warnings.warn(str(drift), stacklevel=1)
        return values, interval_columns(model, X, layout.responses) | dict(model.distances(X).items())

    return Batch(table, layout, predict)


def read_new_table(
    path: Path, model: Any, layout: Layout, reading: Reading, form: TableOptions, is_batch: bool
) -> tuple[Table, Layout]:
    """A table for a fitted model, and the layout in its spellings. A batch needs no responses, and may be ragged."""
    layout = replace(layout, id=layout.id or (FILE if path.is_dir() else None), levels=layout.levels | model.levels_)
    columns, needed = _columns(model, layout), _needed(model)
    used = [name for name, terms in columns.items() if needed[terms].any()]
    # A count could be a cell of any row, so it does not show which row is the header.
    named = [] if is_numbering(columns) else [*used[:2], *used[-2:]]
    named += [] if is_batch or form.reference else layout.responses
    dialect = reading.dialect(form.samples_in_columns, form.merge_repeated or layout.merge)
    dialect = replace(dialect, allows_faults=is_batch)
    table = read_table(path, [*layout.identifiers(), *named], dialect, layout.id, form.files())
    say_table(table)
    # The predictors are many, and are matched all at once by `predictors_of`.
    own = replace(layout, predictors=[]).resolved(table)
    return table, replace(own, predictors=layout.predictors, levels=layout.levels, dates=layout.dates)


def predictors_of(table: Table, model: Any, layout: Layout) -> Array:
    """The model's columns (n, p), matched by name. Those that it does not use may be absent, or have gaps."""
    columns, needed, offered = _columns(model, layout), _needed(model), list(table.columns)
    found = {name: offered[at] for name, at in zip(columns, match_columns(columns, offered), strict=True) if at >= 0}
    if len(found) < len(columns) and is_numbering(columns) and not layout.predictors:
        return _by_position(table, layout, model)
    X = np.full((len(table), len(needed)), np.nan)
    if absent := [name for name, terms in columns.items() if name not in found and needed[terms].any()]:
        X = _interpolated(table, model, absent, [columns[name][0] for name in absent])
    if not layout.predictors:
        # A model from Python took a column of dates in days too, but does not say which.
        texts = text_columns(table, [found[name] for name in found if name not in layout.levels])
        layout = replace(layout, dates=date_columns(table, texts))
    is_coded = {*layout.levels, *layout.dates}
    names = [name for name in found if name not in is_coded or needed[columns[name]].any()]
    optional = np.array([not needed[columns[name]].any() for name in names], bool)
    is_predictor = ~np.isin([columns[name][0] for name in names], [*model.covariate_columns_, model.offset_column_])
    allowed = Gaps.of(optional, is_predictor, model.preprocess)
    frame = term_frame(table, [found[name] for name in names], layout, "Correct it.", "Fill it in.", allowed)
    X[:, [term for name in names for term in columns[name]]] = frame.to_numpy()
    return np.where(np.isnan(X) & ~needed, model.x_mean_, X)


def _columns(model: Any, layout: Layout) -> dict[str, list[int]]:
    """For each column of the training table, the numbers of its terms in the model."""
    sources = {term: name for name in layout.levels for term in terms_of(name, layout.levels)}
    columns = defaultdict(list)
    for at, term in enumerate(map(str, range(model.n_features_in_)) if model.terms_ is None else model.terms_):
        columns[sources.get(term, term)].append(at)
    return dict(columns)


def _needed(model: Any) -> Array:
    """The terms (p,) on which a prediction depends."""
    used = model.support_ | np.atleast_2d(model.coef_).any(axis=0) | model.is_nonlinear
    if second := model.second_instrument_:
        used |= (second.discriminant != 0) | np.atleast_2d(second.coef_).any(axis=0)
    if not (steps := model.preprocess_):
        return np.asarray(used)
    return np.asarray(steps.sources(used & np.isin(np.arange(len(used)), [*steps.columns, *steps.passed])))


def _interpolated(table: Table, model: Any, absent: list[str], terms: list[int]) -> Array:
    """The table's spectra on the model's axis, (n, p). They must cover the `absent` columns, which are its `terms`."""
    offered, values = list(table.columns), table.floats(list(table.columns))
    axis, unit = (None, "") if model.axis_ is None else axis_of(offered, values)
    if axis is None or len({unit, model.axis_unit_} - {""}) > 1:
        raise table.lacking(absent)
    covered = np.isfinite(interpolate(np.zeros((1, len(axis))), axis, model.axis_)[0])
    if lacking := [name for name, term in zip(absent, terms, strict=True) if not covered[term]]:
        raise ValueError(
            f"{table.path} has no column {listing(map(repr, lacking))}, and its axis from {np.nanmin(axis):g} to "
            f"{np.nanmax(axis):g} does not cover that. Give spectra with the model's range and resolution."
        )
    # Wavelengths beyond the next one outside those that the model needs may have gaps.
    wanted = model.axis_[_needed(model)]
    low, high = np.nanmin(wanted), np.nanmax(wanted)
    near = (axis >= axis[axis <= low].max(initial=-np.inf)) & (axis <= axis[axis >= high].min(initial=np.inf))
    used = near | (np.isfinite(axis) & np.isfinite(values).all(axis=0))
    names, axis = list(compress(offered, used)), axis[used]
    say("Axis", f"{len(names)} wavelengths are interpolated to those of the model")
    return interpolate(table.numbers(names), axis, model.axis_)


def _by_position(table: Table, layout: Layout, model: Any) -> Array:
    names = layout.others(table.columns)
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"The model was fitted on {model.n_features_in_} predictors without names, and {table.path} offers "
            f"{len(names)}: {abridged(names)}. Give the same columns in order, and name others with --id or --ignore."
        )
    say("Predictors", f"{abridged(names)}, by position")
    return table.numbers(names)


def _predicted(model: Any, X: Array, rows: Table) -> Array:
    """Preprocessing may refuse some rows, such as those with a reflectance of 0. They are then found one by one."""
    try:
        return predicted(model, X)
    except ValueError as error:
        reasons = {}
        for row in range(len(X)):
            try:
                model.predict(X[row : row + 1])
            except ValueError as own:
                cause = Wording(model, rows.take(np.array([row]))).of(own).partition(". ")[0]
                reasons[row] = f"preprocessing: {cause}"
        raise CellError(Wording(model, rows).of(error), reasons) if reasons else error from None
