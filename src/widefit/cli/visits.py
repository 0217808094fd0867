"""From a table of visits and its image files to what the tensor models are fitted on."""

import math
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import widefit
from widefit.cli.image_paths import ImageLayout, is_pattern
from widefit.cli.messages import say
from widefit.cli.options import Checking
from widefit.cli.study import (
    LeftOut,
    Study,
    check_two_classes,
    leave_out,
    most_classes,
    positive_class,
    say_layout,
    say_levels,
    say_table,
    usable_rows,
    weights_of,
)
from widefit.cli.tensor import Design, ImageOptions, InferenceOptions, TensorOptions
from widefit.cli.visit_columns import check_distinct_times, covariate_frame, in_order, numbers_in, response_of
from widefit.cli.visit_study import VisitStudy
from widefit.cli.voxel_tests import VoxelTests
from widefit.core.checks import listing
from widefit.core.frames import match_columns
from widefit.core.types import Array
from widefit.images.blocks import Blocks
from widefit.images.covariates import formula_terms
from widefit.images.files import Stack, read_images, refuse
from widefit.images.intensities import Intensities, share_between
from widefit.images.reduction import Reduction
from widefit.images.scans import Scans
from widefit.tables.covariates import with_coding
from widefit.tables.layout import Layout
from widefit.tables.reading import read_table
from widefit.tables.rows import kept, refuse_gross, row_ids
from widefit.tables.table import Table, likewise
from widefit.tensor.forecast import TIMED
from widefit.tensor.ordinal import ordered_classes

OPERATOR = re.compile(r"[:*+]")


def read_study(
    path: Path,
    layout: Layout,
    design: Design,
    checking: Checking,
    images: ImageOptions,
    options: TensorOptions,
    tests: InferenceOptions,
) -> Study:
    """Columns that have no part in `layout`, in `design` or in finding the images are ignored."""
    model, cells = _estimator(options, layout), _cells(images.resize, options)
    source = ImageLayout(images.image, images.volume, images.reference is not None)
    table, layout, formula = _read_columns(path, layout, design, source, checking)
    rows, left_out = usable_rows(table, layout, checking, classes := most_classes(options.family))
    if design.skip_incomplete:
        rows, incomplete = _complete_rows(rows, layout, source)
        left_out += incomplete
    if (weights := weights_of(rows, layout)) is not None:
        # The scans of rows without weight need not be read.
        left_out += leave_out(rows.take(weights == 0), layout.identifiers(), "a weight of 0")
        rows, weights = rows.take(weights > 0), weights[weights > 0]
    y = response_of(rows, layout, model)
    check_two_classes(options.family, layout, y, "Merge them into two, or if they are ordered use --family ordinal.")
    if model.ordinal:
        y = in_order(rows, layout.responses[0], y, options.order)
        say("Order", " < ".join(map(str, ordered_classes(y))))
    positive = positive_class(design.positive, np.unique(y) if classes else None)
    names = list(dict.fromkeys([*layout.covariates, *filter(None, [layout.site])]))
    layout = _with_levels(rows.with_labels(filter(None, [layout.site])), layout, names, design, checking)
    amounts = [name for name in [*names, *filter(None, [layout.offset])] if name not in [*layout.levels, *layout.dates]]
    covariates, offset = covariate_frame(rows, names, layout), numbers_in(rows, layout.offset)
    for own in (amounts, [] if classes else layout.responses):
        refuse_gross(rows, own, layout.row_ids(), checking.keep)
    say_levels(rows, layout)
    subjects, is_timed = rows.labels(str(layout.subject)), model.correlation in TIMED
    times = rows.times(layout.time, is_timed or options.needs_times()) if layout.time else None
    if options.time_effect and rows.dates(str(layout.time)) is not None:
        raise ValueError(
            f"--time-effect multiplies each scan by its time, and column {layout.time!r} holds dates. "
            "Give --time a column of the time since each subject's first visit."
        )
    if times is not None:
        check_distinct_times(rows, subjects, times, is_timed)

    paths = source.paths(rows)
    stacks = _read_stacks(rows, paths, source, images)
    for stack in stacks.values():
        _refuse_gross_scans(rows, stack, layout, checking.keep)
    parts = stacks if len(stacks) > 1 else next(iter(stacks.values()))
    scans = Scans(parts, subjects, times, covariates, offset=offset, formula=formula, site=layout.site)
    shape = next(iter(stacks.values())).grid.shape
    if len(options.downsample or []) not in (0, 1, len(shape)):
        raise ValueError(f"The images have shape {shape}. Give --downsample once, or once for each axis.")
    if cells:
        model.set_params(downsample=_block_lengths(shape, cells))
    model.image_layout_ = asdict(source)
    _say_scans(scans, source, images.reference, model.downsample)
    voxels = VoxelTests.read(tests, scans, source.resampled)
    files = [*(path for own in paths for path in own), *filter(None, [images.mask, images.reference]), *voxels.files]
    is_asked = bool(tests.inference or tests.region or tests.atlas)
    return VisitStudy(
        rows, layout, model, scans, y, _sites(scans), left_out, files, weights, positive, is_asked, voxels=voxels
    )


def _estimator(options: TensorOptions, layout: Layout) -> Any:
    settings = options.given()
    if settings.pop("order", None) and options.family != "ordinal":
        raise ValueError("--order lists the classes of --family ordinal. Add that, or leave --order out.")
    if options.penalty and options.penalty.lower() == "none":
        settings["penalty"] = None
    if options.downsample and len(options.downsample) == 1:
        settings["downsample"] = options.downsample[0]
    if options.needs_times() and not layout.time:
        raise ValueError("--time-effect and --dropout need the times of the visits. Name their column with --time.")
    if not most_classes(options.family):
        return widefit.TensorGEERegressor().set_params(**settings)
    del settings["family"]
    return widefit.TensorGEEClassifier(ordinal=options.family == "ordinal").set_params(**settings)


def _read_columns(
    path: Path, layout: Layout, design: Design, source: ImageLayout, checking: Checking
) -> tuple[Table, Layout, str | None]:
    """The table, `layout` in its spelling with the columns of `design`, and a formula if terms combine columns."""
    layout = replace(layout, site=design.site, offset=design.offset, weight=design.weight)
    plain = [text for text in design.covariate if not OPERATOR.search(text)]
    table = read_table(path, [*layout.columns(), *plain, *source.columns()], checking.dialect())
    terms = [
        tuple(map(table.spelled, term))
        for text in design.covariate
        for term in ([(text,)] if text in plain or table.spelled(text) in table.columns else formula_terms(text))
    ]
    formula = " + ".join(":".join(f"`{name}`" for name in term) for term in terms)
    layout = replace(layout.resolved(table), covariates=list(dict.fromkeys(name for term in terms for name in term)))
    used = list(map(table.spelled, source.columns()))
    table.require([*layout.columns(), *used])
    layout = replace(layout, ignored=[name for name in layout.others(table.columns) if name not in used])
    layout.check()
    say_table(table)
    say_layout(table, replace(layout, image=", ".join(source.images)))
    return table, layout, formula if any(len(term) > 1 for term in terms) else None


def _complete_rows(rows: Table, layout: Layout, source: ImageLayout) -> tuple[Table, LeftOut]:
    """The rows that have a scan and a value in every column that is used, and a record of the others."""
    left_out = []
    for name in [None, *filter(None, [*layout.covariates, layout.site, layout.offset, layout.weight, layout.time])]:
        lacks = rows.missing([name])[:, 0] if name else source.lacking(rows)
        if lacks.all():
            raise ValueError(f"--skip-incomplete leaves no row of {rows.path}: none has {name or 'a scan'}.")
        left_out += leave_out(rows.take(lacks), layout.identifiers(), f"no {name or 'scan'}")
        rows = rows.take(~lacks)
    say("Complete", f"{len(rows)} rows")
    return rows, left_out


def _with_levels(rows: Table, layout: Layout, names: list[str], design: Design, checking: Checking) -> Layout:
    """`layout` with the levels of its text covariates, each starting at its reference."""
    chosen = dict(text.partition("=")[::2] for text in design.reference_level)
    layout = with_coding(rows.with_labels(chosen), replace(layout, missing=checking.missing), names, checking.numeric)
    levels = dict(layout.levels)
    for name, level in chosen.items():
        own = levels.get(rows.spelled(name), [])
        if (at := match_columns([level], own)[0]) < 0:
            known = f"Its levels are {listing(own)}." if own else "Give COLUMN=LEVEL, for a column of --covariate."
            raise ValueError(f"--reference-level {name}={level} names no level. {known}")
        levels[rows.spelled(name)] = [own[at], *own[:at], *own[at + 1 :]]
    return replace(layout, levels=levels)


def _read_stacks(rows: Table, paths: list[list[Path]], source: ImageLayout, images: ImageOptions) -> dict[str, Stack]:
    """Each modality's images, under the name of its column, or else its number."""
    volumes, stacks = source.volumes(rows), {}
    if len(set(source.images)) < len(source.images):
        raise ValueError("--image has the same value twice. Give it once for each modality.")
    for number, (image, own) in enumerate(zip(source.images, paths, strict=True), 1):
        if volumes is None and len(set(own)) == 1 < len(own):
            raise ValueError(f"Every row has the image {own[0]}. If it is a 4-D file, name a column with --volume.")
        name = f"image {number}" if is_pattern(image) else rows.spelled(image)
        stacks[name] = read_images(own, images.mask, volumes, images.reference)
    refuse([fault for stack in stacks.values() for fault in stack.faults_by_row().values()])
    return stacks


def _refuse_gross_scans(rows: Table, stack: Stack, layout: Layout, keep: list[str]) -> None:
    is_kept = kept(rows, layout.row_ids(), keep)
    gross = Intensities.of(Blocks(stack.images, stack.rows)).gross()
    if found := [row for row in gross if not is_kept[row]]:
        first, *others = row_ids(rows, layout.row_ids(), found)
        name = stack.names[stack.rows[found[0]]]
        raise ValueError(
            f"{rows.path}, {rows.place(found[0])}: the scan {name} is so unlike the others that it could decide the "
            f"whole fit: {gross[found[0]]}. Correct it, leave out its row with "
            f"--exclude {first}, or vouch for it with --keep {first}.{likewise(others)}"
        )


def _sites(scans: Scans) -> Array | None:
    """The site of each subject's first row, for all of its rows, so that a subject who moved is held out whole."""
    if scans.sites is None:
        return None
    sites = pd.Series(scans.sites).groupby(scans.subjects).transform("first").to_numpy()
    if (count := len(set(sites))) < 2:
        raise ValueError(f"--site {scans.site} holds one site. Leave the option out.")
    first = np.unique(scans.subjects, return_index=True)[1]
    share = share_between(scans.blocks().take(first), sites[first])
    say("Sites", f"{count}, which explain {share:.0%} of the variance of the voxels between subjects")
    return np.asarray(sites)


def _cells(resize: str | None, options: TensorOptions) -> list[int]:
    if resize is None:
        return []
    if options.downsample:
        raise ValueError("--resize and --downsample both set the size of the blocks. Give one of them.")
    if not re.fullmatch(r"[1-9]\d*([x,][1-9]\d*)*", resize):
        raise ValueError(f"--resize {resize} is not a shape. Give one such as 32x32x32, or use --reference for a file.")
    return [int(count) for count in re.split("[x,]", resize)]


def _block_lengths(shape: tuple[int, ...], cells: list[int]) -> list[int]:
    """The estimator's `downsample` for the finest grid with at most `cells` along each axis."""
    counts = cells * len(shape) if len(cells) == 1 else cells
    if len(counts) != len(shape):
        raise ValueError(f"--resize has {len(cells)} axes, and the images have shape {shape}. Give a size for each.")
    return [math.ceil(size / count) for size, count in zip(shape, counts, strict=True)]


def _say_scans(scans: Scans, source: ImageLayout, reference: Path | None, downsample: Any) -> None:
    grid = Reduction.of(downsample, scans.image_shape, None, bool(scans.modalities)).grid
    facts = [
        f"{len(scans.images)} of {len(set(scans.subjects))} subjects",
        len(scans.images) < len(scans) and f"for {len(scans)} visits",
        source.volume and f"volumes in column {source.volume}",
        reference and f"resampled to {reference}",
        f"{' x '.join(map(str, scans.image_shape))} voxels",
        scans.mask is not None and f"{scans.mask.sum()} in the mask",
        grid != scans.image_shape and f"fitted as {' x '.join(map(str, grid))} block averages",
    ]
    say("Scans", ", ".join(str(fact) for fact in facts if fact))
    if scans.modalities:
        say("Modalities", ", ".join(f"{name} divided by {scale:.4g}" for name, scale in scans.modalities.items()))
