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
from widefit.cli import results
from widefit.cli.batch import Batch, predicted
from widefit.cli.image_paths import fields, is_pattern, matched_paths
from widefit.cli.messages import say
from widefit.cli.options import Checking, Reading
from widefit.cli.study import Study, fitted_values, most_classes, say_layout, say_levels, say_table, usable_rows
from widefit.cli.tensor import ImageOptions, TensorOptions
from widefit.core.inference import Inference
from widefit.core.types import Array
from widefit.images.files import read_for_model, read_mask
from widefit.images.grids import Grid
from widefit.images.reduction import Reduction
from widefit.images.scans import Scans
from widefit.tables.covariates import term_frame, with_coding
from widefit.tables.layout import Layout
from widefit.tables.reading import read_table
from widefit.tables.rows import refuse_gross
from widefit.tables.table import Table
from widefit.tensor.forecast import TIMED

# The fitted attributes that the summary reports.
FINDINGS = (
    *("rank", "penalty", "alpha", "classes", "correlation", "correlation_params", "correlation_repaired"),
    *("df", "scale", "converged", "n_iter"),
)


@dataclass(frozen=True)
class ImageLayout:
    """How rows become images. `fit` saves this with the model, as the dict `image_layout_`, for `predict` to use."""

    pattern: str | None = None
    volume: str | None = None
    resampled: bool = False

    def columns(self) -> list[str]:
        """The columns that it reads."""
        return [*fields(self.pattern), *filter(None, [self.volume])]


class VisitStudy(Study):
    """Visits with their scans, for a tensor model."""

    def units(self) -> Array:
        """The subjects."""
        return np.asarray(self.X.subjects)

    def findings(self) -> dict[str, Any]:
        """Print the rank, the penalty and the working correlation."""
        model = self.model
        say("Fitted", f"rank {model.rank_}, alpha {model.alpha_:.4g}, {'' if model.converged_ else 'NOT '}converged")
        say("Penalty", model.penalty_ or "none")
        say("Correlation", model.correlation_)
        return fitted_values(model, FINDINGS)

    def write(self, folder: Path, inference: Inference | None) -> None:
        """Write the covariates' coefficients and the maps."""
        model = self.model
        results.write_coefficients(
            folder, model, model.covariate_names_ or [], model.covariate_coef_, self.layout.responses
        )
        results.write_map(folder, "coefficients", model.coef_, model.affine_)
        for name in results.INFERENCE_MAPS if inference else ():
            if (values := getattr(inference, name)) is not None:
                results.write_map(folder, name, values, model.affine_)


def read_study(path: Path, layout: Layout, checking: Checking, images: ImageOptions, options: TensorOptions) -> Study:
    """Columns that have no part in `layout` or in finding the images are ignored."""
    model, cells = _estimator(options), _cells(images.resize, options)
    layout, source = _part_pattern(layout, ImageLayout(None, images.volume, images.reference is not None))
    table = read_table(path, [*layout.columns(), *source.columns()], checking.dialect())
    layout, used = layout.resolved(table), [table.spelled(name) for name in source.columns()]
    table.require([*layout.columns(), *used])
    layout = replace(layout, ignored=[name for name in layout.others(table.columns) if name not in used])
    layout.check()
    say_table(table)
    say_layout(table, layout)
    rows, left_out = usable_rows(table, layout, checking, most_classes(options.family))
    y = _response(rows, layout, model)
    layout = with_coding(rows, replace(layout, missing=checking.missing), layout.covariates, checking.numeric)
    amounts = [name for name in layout.covariates if name not in [*layout.levels, *layout.dates]]
    for names in (amounts, [] if most_classes(options.family) else layout.responses):
        refuse_gross(rows, names, rows.floats(names), layout.row_ids(), checking.keep)
    scans = _read_scans(rows, layout, source, model.correlation in TIMED, images.mask, images.reference)
    say_levels(rows, layout)
    if cells:
        model.set_params(downsample=_block_lengths(scans.image_shape, cells))
    model.image_layout_ = asdict(source)
    _say_scans(scans, source, images.reference, model.downsample)
    sources = [*_paths(rows, layout, source), *filter(None, [images.mask, images.reference])]
    return VisitStudy(rows, layout, model, scans, y, None, left_out, sources)


def new_visits(path: Path, model: Any, layout: Layout, reading: Reading, history: Path | None) -> Batch:
    """The visits to predict: by their population mean, or with a `history` by a forecast for their subject."""
    is_timed = bool(history) and model.correlation_ in TIMED
    table, own = _table_for(path, model, layout, reading, [layout.subject, layout.time] if history else [])
    if not history:
        # The population mean does not depend on whose visit a row is, so the table need not say.
        complete = _without(own, ["subject", "time"], lambda name: bool(table.missing([name]).any()))
        return Batch(table, own, lambda rows: (predicted(model, _scans_for(rows, complete, model, False)), {}))
    needed = [layout.subject, layout.time, *layout.responses]
    earlier, theirs = _table_for(history, model, layout, replace(reading, sheet=None), needed)
    earlier = usable_rows(earlier, theirs, Checking())[0]
    y, before = _response(earlier, theirs, model), _scans_for(earlier, theirs, model, is_timed)

    def forecast(rows: Table) -> tuple[Array, dict[str, Any]]:
        scans = _scans_for(rows, own, model, is_timed)
        say(
            "History", f"found for the subjects of {np.isin(scans.subjects, before.subjects).sum()} of {len(rows)} rows"
        )
        return model.forecast(scans, before, y), {}

    return Batch(table, own, forecast)


def _table_for(
    path: Path, model: Any, layout: Layout, reading: Reading, required: list[str | None]
) -> tuple[Table, Layout]:
    """A table of visits for a fitted model, and `layout` in its spelling, without the identifiers that it lacks."""
    columns, source = _saved_source(layout, model)
    needed = list(filter(None, [columns.image, *source.columns(), *layout.covariates, *required]))
    table = read_table(path, [*filter(None, [layout.id]), *needed], reading.dialect())
    table.require(map(table.spelled, needed))
    layout = replace(layout, ignored=[]).resolved(table)
    return table, _without(layout, ["id", "subject", "time"], lambda name: name not in table.columns)


def _scans_for(table: Table, layout: Layout, model: Any, is_timed: bool) -> Scans:
    """The visits of a table, read as the training scans of `model` were."""
    layout, source = _saved_source(layout, model)
    # Files are checked for NaN as they are read, so the reader needs the model's mask.
    mask = model.mask_
    if mask is not None and model.affine_ is not None:
        mask = nib.Nifti1Image(mask.astype(np.uint8), model.affine_)
    reference = model.coef_img_ if source.resampled else None
    scans = _read_scans(table, layout, source, is_timed, mask, reference, Grid(model.coef_.shape, model.affine_))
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
) -> Scans:
    """The scans of the table's rows. `fitted` is the model's grid at prediction."""
    subjects = table.labels(layout.subject) if layout.subject else np.arange(len(table))
    times = table.times(layout.time, is_timed) if layout.time else None
    if times is not None and (is_timed or not fitted):
        _check_distinct_times(table, subjects, times, is_timed)
    covariates = term_frame(table, layout.covariates, layout)
    volumes = table.numbers([table.find(source.volume)])[:, 0] if source.volume else None
    paths: Any = _paths(table, layout, source)
    if fitted and not source.resampled:
        chosen = None if volumes is None else volumes.astype(int).tolist()
        paths, mask = read_for_model(paths, chosen, fitted, read_mask(mask, fitted), None), None
    if not fitted and volumes is None and len(set(paths)) == 1 < len(paths):
        raise ValueError(f"Every row has the image {paths[0]}. If it is a 4-D file, name a column with --volume.")
    return Scans(
        paths, subjects, times, covariates if layout.covariates else None, mask, volumes=volumes, reference=reference
    )


def _paths(table: Table, layout: Layout, source: ImageLayout) -> list[Path]:
    return table.paths(layout.image) if layout.image else matched_paths(table, source.pattern or "")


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
