"""A table of new visits, read as a fitted tensor model's training visits were."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from widefit.cli.batch import Batch, interval_columns, predicted
from widefit.cli.image_paths import ImageLayout
from widefit.cli.messages import say
from widefit.cli.options import Checking, Reading
from widefit.cli.results import classes_of
from widefit.cli.study import Study, check_known_classes, say_table, usable_rows
from widefit.cli.visit_columns import check_distinct_times, covariate_frame, numbers_in, response_of
from widefit.cli.visit_study import VisitStudy
from widefit.core.frames import coded
from widefit.core.types import Array
from widefit.images.files import Stack, describe_faults, read_for_model
from widefit.images.scans import Scans
from widefit.images.schema import Schema
from widefit.tables.layout import Layout
from widefit.tables.reading import read_table
from widefit.tables.table import CellError, Table
from widefit.tensor.forecast import TIMED


def new_visits(path: Path, model: Any, layout: Layout, reading: Reading, history: Path | None) -> Batch:
    """The visits to predict: by their population mean, or with a `history` by a forecast for their subject."""
    layout, source = _remembered(model, layout)
    visits = _Visits.read(
        path, model, layout, source, reading, [layout.subject, layout.time] if history else [], is_batch=True
    )
    if history:
        needed = [layout.subject, layout.time, *layout.responses]
        earlier = _Visits.read(history, model, layout, source, replace(reading, sheet=None), needed)
        known = usable_rows(earlier.table, earlier.layout, Checking())[0]
        _check_order(visits, earlier, known)
        before, y = earlier.scans(known, is_placed=True), response_of(known, earlier.layout, model)
        found = np.isin(visits.table.text([str(visits.layout.subject)])[:, 0], before.subjects).sum()
        say("History", f"found for the subjects of {found} of {len(visits.table)} rows")

    def predict(rows: Table) -> tuple[Array, dict[str, Any]]:
        scans = visits.scans(rows, is_placed=bool(history))
        extra = {} if model.range_ is None else {"outside": model.distances(scans)["outside"].to_numpy()}
        if history:
            return model.forecast(scans, before, y), extra
        return predicted(model, scans), interval_columns(model, scans, layout.responses) | extra

    return Batch(visits.table, visits.layout, predict)


def known_visits(path: Path, model: Any, layout: Layout, checking: Checking) -> Study:
    """A test set: the visits that have a response, with their scans."""
    visits = _Visits.read(path, model, *_remembered(model, layout), checking, [*layout.responses])
    say_table(visits.table)
    classes = classes_of(model)
    rows, left_out = usable_rows(visits.table, visits.layout, checking, 0 if classes is None else len(classes))
    y, files = response_of(rows, visits.layout, model), [path for own in visits.source.paths(rows) for path in own]
    check_known_classes(rows, visits.layout, y, classes)
    return VisitStudy(rows, visits.layout, model, visits.scans(rows, is_placed=True), y, None, left_out, files)


def _remembered(model: Any, layout: Layout) -> tuple[Layout, ImageLayout]:
    """The columns and the images to read: those that `layout` names, or else those that the model knows."""
    schema: Schema = model.schema_
    saved = dict(vars(model).get("image_layout_", {}))
    pattern, given = saved.pop("pattern", None), layout.image  # Format 1 has one pattern.
    source = ImageLayout(**saved)
    images = ([given] if isinstance(given, str) else given) or source.images or [*filter(None, [pattern])]
    if len(images) != len(schema.modalities or [None]):
        wanted = f" once for each of {', '.join(schema.modalities)}" if schema.modalities else " once"
        raise ValueError(f"This model needs the column of image paths. Name it with --image,{wanted}.")
    if model.time_effect and not layout.time:
        raise ValueError("This model has a map of change over time. Name the column of times with --time.")
    if schema.has_offset and not layout.offset:
        raise ValueError("This model was fitted with an offset. Name its column with --offset.")
    columns = _covariate_columns(schema)
    covariates = [name for name in layout.covariates if name != schema.site] or columns
    # The columns stand in the model's order, whatever this table calls them.
    levels = {own: schema.levels[name] for own, name in zip(covariates, columns, strict=False) if name in schema.levels}
    parts: dict[str, Any] = {"covariates": covariates, "levels": layout.levels | levels, "site": schema.site}
    return replace(layout, image=None, weight=None, ignored=[], **parts), replace(source, images=images)


def _covariate_columns(schema: Schema) -> list[str]:
    return [name for name in schema.covariate_columns or [] if name != schema.site]


@dataclass(frozen=True)
class _Visits:
    """A `table` for the `model`, with `layout` in its spelling. Its files are read once, however many rows fail."""

    table: Table
    layout: Layout
    source: ImageLayout
    model: Any
    _read: list[tuple[Array, list[Stack]]] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        path: Path,
        model: Any,
        layout: Layout,
        source: ImageLayout,
        reading: Reading,
        required: list[str | None],
        is_batch: bool = False,
    ) -> _Visits:
        """The identifiers and the site may be absent, unless they are `required`. A batch may have ragged rows."""
        required = [*required, layout.offset, layout.time if model.time_effect else None]
        needed = list(filter(None, [*source.columns(), *layout.covariates, *required]))
        table = read_table(
            path, [*filter(None, [layout.id]), *needed], replace(reading.dialect(), allows_faults=is_batch)
        )
        table.require(map(table.spelled, needed))
        layout = layout.resolved(table)
        absent: dict[str, Any] = {
            part: None for part in ("id", "subject", "time", "site") if vars(layout)[part] not in table.columns
        }
        return cls(table, replace(layout, **absent), source, model)

    def scans(self, rows: Table, is_placed: bool) -> Scans:
        """The rows as Scans. Subjects are read only if `is_placed`, and times only then or for a map of change."""
        layout, schema, is_timed = self.layout, self.model.schema_, self.model.correlation_ in TIMED
        changes = self.model.time_effect
        subjects = rows.labels(layout.subject) if is_placed and layout.subject else np.arange(len(rows))
        times = rows.times(layout.time, is_timed or changes) if (is_placed or changes) and layout.time else None
        if times is not None and is_timed and is_placed:
            check_distinct_times(rows, subjects, times, is_timed)
        covariates, offset = self._covariates(rows), numbers_in(rows, layout.offset)
        stacks = self._stacks(rows)
        images = dict(zip(schema.modalities, stacks, strict=True)) if schema.modalities else stacks[0]
        return Scans(images, subjects, times, covariates, offset=offset)

    def keys(self, rows: Table, other: Layout) -> list[tuple[Any, ...]]:
        """What tells each row's visit from the subject's others, here and in a table with the `other` layout."""
        layout = self.layout
        if names := [layout.time] if layout.time else [layout.id] if layout.id and other.id else []:
            parts = [rows.text(names)[:, 0].tolist()]
        else:
            files = [[path.resolve() for path in own] for own in self.source.paths(rows)]
            parts = [*files, self.source.volumes(rows) or [None] * len(rows)]
        return list(zip(rows.text([str(layout.subject)])[:, 0], *parts, strict=True))

    def _covariates(self, rows: Table) -> Any:
        layout, schema = self.layout, self.model.schema_
        frame = covariate_frame(rows, layout.covariates, layout, "Fill it in.")
        names = _covariate_columns(schema)
        if not schema.levels or len(names) != frame.shape[1]:
            # Format 1 knows its text covariates only as indicators.
            return coded(frame, layout.levels).to_numpy()
        frame = frame.set_axis(names, axis=1)
        sites = rows.text([layout.site])[:, 0] if layout.site else [""] * len(rows)
        return frame.assign(**{schema.site: pd.Categorical(sites)}) if schema.site else frame

    def _stacks(self, rows: Table) -> list[Stack]:
        """Each modality's images for these rows, which are among those of any earlier call."""
        if not self._read:
            schema, volumes = self.model.schema_, self.source.volumes(rows)
            maps = [each for each in (self.model.coef_, self.model.slope_coef_) if each is not None]
            needed = schema.by_modality(np.any(maps, axis=0) if self.source.resampled else None)
            parts = zip(self.source.paths(rows), schema.by_modality(schema.mask), needed, strict=True)
            stacks = [read_for_model(paths, volumes, schema.scan_grid, mask, own) for paths, mask, own in parts]
            self._read.append((rows.lines, stacks))
        lines, stacks = self._read[0]
        stacks = [stack.take(np.isin(lines, rows.lines)) for stack in stacks]
        if faults := {row: fault for stack in stacks for row, fault in stack.faults_by_row().items()}:
            reasons = {row: str(fault).partition(". ")[0] for row, fault in faults.items()}
            raise CellError(describe_faults(list(faults.values())), reasons)
        return stacks


def _check_order(visits: _Visits, earlier: _Visits, known: Table) -> None:
    """Without times, the whole history counts as earlier. It must then hold none of the visits to forecast."""
    ours, theirs = visits.layout, earlier.layout
    rows = visits.table.take(~visits.source.lacking(visits.table))
    if ours.time and theirs.time:
        rows = rows.take(~rows.missing([ours.time])[:, 0])
        if not len(rows) or (rows.times(ours.time, False) is not None and known.times(theirs.time, False) is not None):
            return
    history = set(earlier.keys(known, ours))
    if shared := [row for row, key in enumerate(visits.keys(rows, theirs)) if key in history]:
        remedy = "write its times as numbers, dates or codes such as m06" if ours.time else "fit the model with --time"
        raise ValueError(
            f"--history holds the visit of {rows.path}, {rows.place(shared[0])} itself, and the visits have no order "
            f"in time, so that row would be forecast from its own response. Give only earlier visits, or {remedy}."
        )
