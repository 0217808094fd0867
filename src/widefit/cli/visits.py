"""From a table of visits and its image files to what the tensor models take."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

import widefit
from widefit.cli.layout import Layout
from widefit.cli.study import Study, numeric_frame, rows_with_response, say_layout
from widefit.cli.tensor import TensorOptions
from widefit.io.tables import Table, read_table


def read_study(path: Path, layout: Layout, mask: Path | None, options: TensorOptions) -> Study:
    """Columns that have no part in `layout` are ignored."""
    table = read_table(path)
    table.require(layout.columns())
    layout = replace(layout, ignored=layout.others(table.columns))
    settings = options.given()
    if options.penalty and options.penalty.lower() == "none":
        settings["penalty"] = None
    if options.downsample and len(options.downsample) == 1:
        settings["downsample"] = options.downsample[0]
    if binary := options.family == "binomial":
        del settings["family"]

    layout.check()
    say_layout(table, layout)
    rows, left_out = rows_with_response(table, layout)
    y = rows.classes(layout.responses[0]) if binary else rows.numbers(layout.responses)[:, 0]
    model = (widefit.TensorGEEClassifier if binary else widefit.TensorGEERegressor)().set_params(**settings)
    return Study(rows, layout, model, read_scans(rows, layout, mask), y, None, left_out)


def scans_for(table: Table, layout: Layout, model: Any) -> Any:
    """The visits of a table, read as `model` needs them."""
    # Files are checked for NaN as they are read, so the reader needs the model's mask.
    mask = model.mask_
    if mask is not None and model.affine_ is not None:
        mask = nib.Nifti1Image(mask.astype(np.uint8), model.affine_)
    scans = read_scans(table, layout, mask)
    # The columns stand in the model's order, whatever this table calls them.
    scans.covariate_names = None
    return scans


def read_scans(table: Table, layout: Layout, mask: Any) -> "widefit.Scans":
    """The visits of a table. With no subject column, each row is a subject of its own."""
    if layout.image is None:
        raise ValueError("This model does not know the column of image paths. Name it with --image.")
    return widefit.Scans(
        table.paths(layout.image),
        table.labels(layout.subject) if layout.subject else np.arange(len(table)),
        times=table.numbers([layout.time], "Give each visit's time as a number.")[:, 0] if layout.time else None,
        covariates=numeric_frame(table, layout.covariates, "Code it as a number.") if layout.covariates else None,
        mask=mask,
    )
