"""From a table of visits and its image files to what the tensor models take."""

import math
import re
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

import widefit
from widefit.cli.image_paths import fields, is_pattern, matched_paths
from widefit.cli.layout import Layout
from widefit.cli.messages import say
from widefit.cli.study import Study, covariate_frame, rows_with_response, say_layout, say_levels
from widefit.cli.tensor import ImageOptions, TensorOptions
from widefit.core.types import Array
from widefit.images.files import read_for_model, read_mask
from widefit.images.grids import Grid
from widefit.images.reduction import Reduction
from widefit.images.scans import Scans
from widefit.tables.table import Table, read_table
from widefit.tensor.forecast import TIMED


@dataclass(frozen=True)
class ImageLayout:
    """How rows become images. `fit` saves this with the model, as the dict `image_layout_`, for `predict` to use."""

    pattern: str | None = None
    volume: str | None = None
    resampled: bool = False

    def columns(self) -> list[str]:
        """The columns that it reads."""
        return [*fields(self.pattern), *filter(None, [self.volume])]


def read_study(path: Path, sheet: str | None, layout: Layout, images: ImageOptions, options: TensorOptions) -> Study:
    """Columns that have no part in `layout` or in finding the images are ignored."""
    model, cells = _estimator(options), _cells(images.resize, options)
    layout, source = _part_pattern(layout, ImageLayout(None, images.volume, images.reference is not None))
    table = read_table(path, named=[*layout.columns(), *source.columns()], sheet=sheet)
    layout, used = layout.resolved(table), [table.spelled(name) for name in source.columns()]
    table.require([*layout.columns(), *used])
    layout = replace(layout, ignored=[name for name in layout.others(table.columns) if name not in used])
    layout.check()
    say_layout(table, layout)
    rows, left_out = rows_with_response(table, layout)
    y = _response(rows, layout, model)
    scans, layout = _read_scans(rows, layout, source, model.correlation in TIMED, images.mask, images.reference)
    say_levels(rows, layout.levels)
    if cells:
        model.set_params(downsample=_block_lengths(scans.image_shape, cells))
    model.image_layout_ = asdict(source)
    _say_scans(scans, source, images.reference, model.downsample)
    return Study(rows, layout, model, scans, y, None, left_out)


def read_for_prediction(
    path: Path,
    model: Any,
    layout: Layout,
    sheet: str | None = None,
    *,
    with_response: bool = False,
    needs_visits: bool = False,
) -> tuple[Table, Layout, Scans, Array | None]:
    """A table's rows, `layout` in its spelling, its scans as `model` needs them, and the responses if asked for.

    Subjects and times are required `with_response` or if it `needs_visits`. Rows with no response are then left out.
    """
    columns, source = _saved_source(layout, model)
    needs_visits = needs_visits or with_response
    needed = [
        layout.id,
        columns.image,
        *source.columns(),
        *layout.covariates,
        *(layout.responses if with_response else []),
    ]
    needed += [layout.subject, layout.time] if needs_visits else []
    table = read_table(path, named=list(filter(None, needed)), sheet=sheet)
    # The population mean does not depend on whose visit a row is, so the table need not say.
    optional = [] if needs_visits else ["subject", "time"]
    layout = replace(layout, ignored=[]).resolved(table)
    layout, y = _without(layout, ["id", *optional], lambda name: name not in table.columns), None
    if with_response:
        table = rows_with_response(table, layout)[0]
        y = _response(table, layout, model)
    complete = _without(layout, optional, lambda name: bool(table.missing([name]).any()))
    return table, layout, _scans_for(table, complete, model, needs_visits and model.correlation_ in TIMED), y


def _scans_for(table: Table, layout: Layout, model: Any, is_timed: bool) -> Scans:
    """The visits of a table, read as the training scans of `model` were."""
    layout, source = _saved_source(layout, model)
    # Files are checked for NaN as they are read, so the reader needs the model's mask.
    mask = model.mask_
    if mask is not None and model.affine_ is not None:
        mask = nib.Nifti1Image(mask.astype(np.uint8), model.affine_)
    reference = model.coef_img_ if source.resampled else None
    scans = _read_scans(table, layout, source, is_timed, mask, reference, Grid(model.coef_.shape, model.affine_))[0]
    # The columns stand in the model's order, whatever this table calls them.
    scans.covariate_names = None
    return scans


def _saved_source(layout: Layout, model: Any) -> tuple[Layout, ImageLayout]:
    layout, source = _part_pattern(layout, ImageLayout(**getattr(model, "image_layout_", {})))
    if not (layout.image or source.pattern):
        raise ValueError("This model does not know the column of image paths. Name it with --image.")
    return layout, source


def _without(layout: Layout, parts: list[str], is_lacking: Callable[[str], bool]) -> Layout:
    """`layout` with none of these parts whose column `is_lacking`."""
    dropped: dict[str, Any] = {part: None for part in parts if (name := getattr(layout, part)) and is_lacking(name)}
    return replace(layout, **dropped)


def _estimator(options: TensorOptions) -> Any:
    settings = options.given()
    if options.penalty and options.penalty.lower() == "none":
        settings["penalty"] = None
    if options.downsample and len(options.downsample) == 1:
        settings["downsample"] = options.downsample[0]
    if binary := options.family == "binomial":
        del settings["family"]
    return (widefit.TensorGEEClassifier if binary else widefit.TensorGEERegressor)().set_params(**settings)


def _response(table: Table, layout: Layout, model: Any) -> Array:
    is_binary = isinstance(model, widefit.TensorGEEClassifier)
    return table.classes(layout.responses[0]) if is_binary else table.numbers(layout.responses)[:, 0]


def _part_pattern(layout: Layout, source: ImageLayout) -> tuple[Layout, ImageLayout]:
    """Move a pattern out of `layout`, which holds only columns. What `layout` says replaces a saved pattern."""
    if layout.image is None:
        return layout, source
    if is_pattern(layout.image):
        return replace(layout, image=None), replace(source, pattern=layout.image)
    return layout, replace(source, pattern=None)


def _read_scans(
    table: Table,
    layout: Layout,
    source: ImageLayout,
    is_timed: bool,
    mask: Any,
    reference: Any,
    fitted: Grid | None = None,
) -> tuple[Scans, Layout]:
    """The scans, and `layout` with the levels of its text covariates. `fitted` is the model's grid at prediction."""
    subjects = table.labels(layout.subject) if layout.subject else np.arange(len(table))
    times = table.times(layout.time, is_timed) if layout.time else None
    if times is not None and (is_timed or not fitted):
        _check_distinct_times(table, subjects, times, is_timed)
    covariates, levels = covariate_frame(table, layout.covariates, layout.levels if fitted else None)
    volumes = table.numbers([table.find(source.volume)])[:, 0] if source.volume else None
    paths: Any = table.paths(layout.image) if layout.image else matched_paths(table, source.pattern or "")
    if fitted and not source.resampled:
        chosen = None if volumes is None else volumes.astype(int).tolist()
        paths, mask = read_for_model(paths, chosen, fitted, read_mask(mask, fitted), None), None
    if not fitted and volumes is None and len(set(paths)) == 1 < len(paths):
        raise ValueError(f"Every row has the image {paths[0]}. If it is a 4-D file, name a column with --volume.")
    scans = Scans(
        paths, subjects, times, covariates if layout.covariates else None, mask, volumes=volumes, reference=reference
    )
    return scans, replace(layout, levels=levels)


def _check_distinct_times(table: Table, subjects: Array, times: Array, is_timed: bool) -> None:
    """A timed estimator refuses a tie too, but only once the images are read, and it cannot name the lines."""
    lines: dict[tuple[Any, float], int] = {}
    for subject, time, line in zip(subjects, times, table.lines, strict=True):
        if (earlier := lines.setdefault((subject, time), line)) != line:
            tie = f"{table.path}, lines {earlier} and {line} are both subject {subject} at one time."
            if is_timed:
                raise ValueError(f"{tie} Correct one, or fit with --correlation exchangeable.")
            warnings.warn(f"{tie} If they are two people, as at two sites, give each their own id.", stacklevel=1)
            return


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
    grid = Reduction.of(downsample, scans.image_shape, None).grid
    facts = [
        f"{len(scans)} of {len(set(scans.subjects))} subjects",
        source.pattern and f"found by {source.pattern}",
        source.volume and f"volumes in column {source.volume}",
        reference and f"resampled to {reference}",
        f"{' x '.join(map(str, scans.image_shape))} voxels",
        scans.mask is not None and f"{scans.mask.sum()} in the mask",
        grid != scans.image_shape and f"fitted as {' x '.join(map(str, grid))} block averages",
    ]
    say("Scans", ", ".join(str(fact) for fact in facts if fact))
