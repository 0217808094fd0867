"""`Scans`: the images of a longitudinal study, with whose they are and when they were taken."""

import copy
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import scipy

from widefit.core.checks import check_finite, check_length, listing
from widefit.core.frames import as_frame, as_numbers, as_text, coded, levels_of
from widefit.core.types import Array
from widefit.images.blocks import Blocks
from widefit.images.covariates import code_covariates, covariate_table, distinct_names, formula_columns
from widefit.images.files import Gap, Stack, read_images, read_mask, refuse
from widefit.images.formats import is_image
from widefit.images.grids import Grid, turn_to_grid
from widefit.images.modalities import stack_modalities
from widefit.images.sources import REAL_KINDS


class Scans:
    """One row for each visit. Indexing by rows copies no images, so scikit-learn's splitters work on it.

    Parameters
    ----------
    images : an array (rows, p1, ..., pD), a memmap, a Zarr or Dask array, or a list of NIfTI or .npy paths or of
        nibabel images. A list is read once, into the orientation that most of its images have; above 512 MiB, into a
        temporary memory map. A file that several rows name is held once. With `volumes`, a single 4-D file may stand
        for the list. A dict of these, by name, gives several modalities: each is divided by the root mean variance
        of its voxels, and they are stacked along a new last axis.
    subjects : (rows,) labels, as numbers or text. A subject's rows need not be together or in order.
    times : (rows,) visit times in any unit. Dates and durations become days.
    covariates : (rows,) or (rows, k) numbers, or any data frame. Its text and categorical columns become indicators
        named `column=level`, against the first level, and its dates become days.
    mask : an array, path or image that is not zero at the voxels to use.
    volumes : (rows,) which volume of its 4-D file, or which image of an array, each row takes, counted from 0. So a
        baseline scan can serve all of a subject's visits.
    reference : a NIfTI path or image, to whose grid the files and the mask are resampled. They must be registered
        already. For new scans, give the model's `coef_img_`. Without a mask, a fit uses the voxels that all cover.
    offset : (rows,) numbers added to the linear predictor, such as the log of an exposure.
    formula : terms made of the columns of `covariates`, such as "age * sex + years". Other columns are not used.
    site : the column of `covariates` that names the sites. It is adjusted for, `validate` holds out whole sites, and
        a site that the model has not seen gets the mean of the known sites' effects.

    Attributes
    ----------
    images : the source, which subsets share.
    rows : (rows,) which of `images` each row takes.
    subjects, times, offset, covariates : one entry for each of `rows`. `covariates` is (rows, 0) if none were given.
    covariate_names : a list, or None if the covariates had no names.
    covariate_table, levels : the covariates as they were given, and the levels of each that is not a number.
    columns : the names of the columns, if `images` was a data frame.
    modalities : what each modality was divided by, by name, or None.
    mask : bool (p1, ..., pD), or None.
    affine : (4, 4) from voxels to millimetres, or None if the images had none.
    space : the sform and qform codes of NIfTI images, or None.
    """

    def __init__(
        self,
        images: Any,
        subjects: Any,
        times: Any = None,
        covariates: Any = None,
        mask: Any = None,
        *,
        volumes: Any = None,
        reference: Any = None,
        offset: Any = None,
        formula: str | None = None,
        site: str | None = None,
    ) -> None:
        self.columns: list[str] | None = None
        if (frame := as_frame(images)) is not None:
            self.columns, images = distinct_names("images", frame), coded(frame, {}).to_numpy()
        parts = dict(images) if _are_modalities(images) else {"images": images}
        if not parts:
            raise ValueError("images is an empty dict. Give the images of at least one modality.")
        parts = {name: _listed(part, volumes, reference) for name, part in parts.items()}
        count = _count(next(iter(parts.values())), volumes)
        self.subjects = _labels("subjects", subjects, count)
        self.times = None if times is None else _numbers("times", times, count, "Give numbers or dates.")
        self.offset = None if offset is None else _numbers("offset", offset, count, "Give a number for each row.")
        self.formula, self.site = formula, site
        self._read_covariates(covariates, count)
        # Files come last, so that a slip in another argument is reported before the slow part.
        chosen = None if volumes is None else _volumes(volumes, count)
        stacks = {name: _stack(part, mask, chosen, reference) for name, part in parts.items()}
        refuse([fault for stack in stacks.values() for fault in stack.faults_by_row().values()])
        self.modalities: dict[str, float] | None = None
        if _are_modalities(images):
            stack, self.modalities = stack_modalities(stacks)
        else:
            stack = stacks["images"]
        self.images: Any = stack.images
        self.rows, self.affine, self.space = stack.rows, stack.grid.affine, stack.grid.space
        self.gaps: dict[int, Gap] = stack.gaps
        # Files are masked as they are read, which spares each pass a copy.
        is_masked = self.modalities or isinstance(parts["images"], list | Stack)
        self.mask_applied, self.mask = stack.mask if is_masked else None, _common_cover(stack)

    def _read_covariates(self, covariates: Any, count: int) -> None:
        table, is_named = covariate_table(covariates, count)
        wanted = [*(formula_columns(self.formula) if self.formula else []), *filter(None, [self.site])]
        if missing := [repr(name) for name in wanted if name not in table.columns]:
            raise ValueError(f"covariates has no column {listing(missing)}. Give a data frame that holds it.")
        if self.formula:
            table = table[list(dict.fromkeys(wanted))]
        if self.site:
            table = table.astype({self.site: "category"})
        self.covariate_table, self.levels = table, levels_of(table, for_fit=False) if is_named else {}
        self.covariates, names = code_covariates(table, self.levels, self.formula)
        self.covariate_names = names if is_named else None

    def blocks(self) -> Blocks:
        """The images, for passes over them."""
        is_applied = self.mask is None or (self.mask_applied is not None and not (self.mask_applied > self.mask).any())
        return Blocks(self.images, self.rows, None if is_applied else self.mask)

    @property
    def sites(self) -> Array | None:
        """(rows,) each row's site, if `site` named a column."""
        return as_text(self.covariate_table[self.site]) if self.site else None

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(p1, ..., pD)."""
        return tuple(self.images.shape[1:])

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows, p1, ..., pD)."""
        return (len(self), *self.image_shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return (
            f"<Scans: {len(self)} visits of {len(pd.unique(self.subjects))} subjects, "
            f"images {' x '.join(map(str, self.image_shape))}, {self.covariates.shape[1]} covariates>"
        )

    def __getitem__(self, key: Any) -> Scans:
        """The rows chosen by a slice, by positions or by a boolean array."""
        if isinstance(key, tuple):
            if not (len(key) == 2 and key[1] is Ellipsis):
                raise IndexError(f"Scans takes one index, for rows, not {key!r}. Use a mask to choose voxels.")
            key = key[0]
        chosen = np.atleast_1d(np.arange(len(self))[key])
        if chosen.ndim != 1:
            raise IndexError(f"The index of Scans has shape {chosen.shape}. Give a flat list of rows.")
        subset = copy.copy(self)
        subset.rows, subset.subjects = self.rows[chosen], self.subjects[chosen]
        subset.covariates, subset.covariate_table = self.covariates[chosen], self.covariate_table.iloc[chosen]
        subset.offset = None if self.offset is None else self.offset[chosen]
        subset.times = None if self.times is None else self.times[chosen]
        return subset

    def on_grid(self, affine: Array | None, image_shape: tuple[int, ...], space: Any = None) -> Scans:
        """A view of these scans with their axes flipped and ordered as on a fitted model's grid.

        Raises ValueError if the grids differ. Where either has no affine, only the shapes are compared.
        """
        own = Grid(self.image_shape, self.affine, self.space, has_unit=False)
        turn = turn_to_grid("X", own, "the training images", Grid(tuple(image_shape), affine, space))
        if turn.changes_nothing():
            return self
        view = copy.copy(self)
        view.images, view.affine = turn.apply(self.images), affine
        view.mask, view.mask_applied = (None if m is None else turn.apply(m) for m in (self.mask, self.mask_applied))
        view.gaps = {at: Gap(gap.name, np.packbits(turn.apply(gap.where(own.shape)))) for at, gap in self.gaps.items()}
        return view


def as_scans(X: Any, groups: Any = None) -> Scans:
    """`X` itself if it is a Scans, or else its rows as scans of `groups`; with no groups, each row is a subject."""
    if isinstance(X, Scans):
        if groups is not None:
            _check_same_subjects(X.subjects, _labels("groups", groups, len(X)))
        return X
    from sklearn.utils import check_array  # Imported here, so that `widefit predict` does not wait for it.

    if _are_modalities(X):
        count = _count(_listed(next(iter(X.values()), []), None, None), None)
    elif (files := _file_list(X)) is not None:
        X, count = files, len(files)
    elif (frame := as_frame(X)) is not None:
        check_finite("X", check_array(frame, ensure_all_finite=False, dtype=float, input_name="X"))
        X, count = frame, len(frame)
    else:
        # Tables get scikit-learn's own checks and messages; arrays outside memory stay where they are.
        if not hasattr(X, "shape"):
            X = np.asarray(X)
        in_memory = isinstance(X, np.ndarray) or scipy.sparse.issparse(X)
        if len(X.shape) < 2 or (len(X.shape) == 2 and (in_memory or not hasattr(X, "dtype"))):
            X = check_array(X, dtype=[np.float64, np.float32], ensure_all_finite=False, input_name="X")
            check_finite("X", X)
        count = X.shape[0]
    return Scans(X, np.arange(count) if groups is None else _labels("groups", groups, count))


def storage_of(X: Any) -> Any:
    """The array that holds the values of X, which may be Scans or a table."""
    return X.images if isinstance(X, Scans) else X


def _check_same_subjects(subjects: Array, groups: Array) -> None:
    differs = np.flatnonzero(pd.factorize(subjects)[0] != pd.factorize(groups)[0])
    if differs.size:
        row = differs[0]
        raise ValueError(
            f"groups does not divide the rows as the subjects of X do: row {row} has group {groups[row]} and subject "
            f"{subjects[row]}. Leave groups out; X already holds the subjects."
        )


def _are_modalities(images: Any) -> bool:
    """One kind of sparse matrix is a dict too."""
    return isinstance(images, Mapping) and not hasattr(images, "shape")


def _listed(images: Any, volumes: Any, reference: Any) -> Any:
    """A list of files, an array that has been checked, or a Stack that has been read."""
    if isinstance(images, Stack):
        return images
    files = _file_list([images] * np.size(volumes) if volumes is not None and is_image(images) else images)
    if files is None and reference is not None:
        raise ValueError("reference applies to image files. Give paths, or leave it out.")
    return _image_array(images) if files is None else files


def _count(images: Any, volumes: Any) -> int:
    if isinstance(images, list | Stack):
        return len(images.rows if isinstance(images, Stack) else images)
    return int(images.shape[0] if volumes is None else np.size(volumes))


def _stack(images: Any, mask: Any, volumes: list[int] | None, reference: Any) -> Stack:
    if isinstance(images, Stack):
        return images
    if isinstance(images, list):
        return read_images(images, mask, volumes, reference)
    if volumes and max(volumes) >= images.shape[0]:
        raise ValueError(f"volumes holds {max(volumes)}. Counting from 0, the last image is {images.shape[0] - 1}.")
    grid = Grid(tuple(images.shape[1:]), None)
    return Stack(
        images, np.arange(images.shape[0]) if volumes is None else np.array(volumes), grid, read_mask(mask, grid)
    )


def _common_cover(stack: Stack) -> Array | None:
    """The mask, less the voxels that some scan lacks, which would enter a fit as zeros."""
    mask = stack.mask
    for at in filter(stack.rows.__contains__, stack.gaps):
        covered = ~stack.gaps[at].where(stack.grid.shape)
        mask = covered if mask is None else mask & covered
    return mask


def _file_list(images: Any) -> list[Any] | None:
    """The paths or nibabel images that `images` lists, or None if it is an array of voxels."""
    if is_image(images):
        shown = repr(images) if isinstance(images, str | PathLike) else type(images).__name__
        raise ValueError(f"images={shown} is a single image. Give a list with one image for each visit.")
    is_flat = isinstance(images, np.ndarray | pd.Series | pd.Index) and images.ndim == 1
    if (is_flat or isinstance(images, list | tuple)) and any(map(is_image, images)):
        return list(images)
    return None


def _image_array(images: Any) -> Any:
    if scipy.sparse.issparse(images):
        raise ValueError("images is a sparse matrix. Give a dense array, as from .toarray().")
    if not (hasattr(images, "shape") and hasattr(images, "dtype")):
        try:
            images = np.asarray(images)
        except ValueError as error:
            raise ValueError("images holds arrays of different shapes. Resample them to one grid.") from error
    if len(images.shape) < 2 or not all(size > 0 for size in images.shape):
        raise ValueError(f"images has shape {images.shape}. Give an array (rows, p1, ..., pD) with no empty axis.")
    if np.dtype(images.dtype).kind not in REAL_KINDS:
        raise ValueError(f"images holds values of type {images.dtype}. Give real numbers, or a list of paths.")
    return images


def _column(name: str, values: Any, count: int) -> Array:
    # NumPy would turn a list that mixes text with NaN into text, and hide the gap.
    column = pd.Series(values).to_numpy() if isinstance(values, list | tuple) else np.asarray(values)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        shown = f"={values!r}" if column.ndim == 0 else f" of shape {column.shape}"
        raise ValueError(f"{name}{shown} is not a list of values. Give one entry for each row.")
    check_length(name, len(column), count)
    return column


def _labels(name: str, values: Any, count: int) -> Array:
    labels = _column(name, values, count)
    if (missing := np.flatnonzero(pd.isna(labels))).size:
        raise ValueError(f"{name} is missing in rows {listing(missing)}, counting from 0. Give every row a label.")
    return labels


def _volumes(volumes: Any, count: int) -> list[int]:
    remedy = "Give whole numbers, counted from 0."
    numbers = _numbers("volumes", volumes, count, remedy)
    if (bad := (numbers < 0) | (numbers % 1 != 0)).any():
        raise ValueError(f"volumes holds {listing(f'{number:g}' for number in np.unique(numbers[bad]))}. {remedy}")
    return [int(number) for number in numbers]


def _numbers(name: str, values: Any, count: int, remedy: str) -> Array:
    """One finite float for each row. Dates and durations become days."""
    numbers = as_numbers(name, pd.Series(_column(name, values, count)), remedy)
    check_finite(name, numbers)
    return numbers
