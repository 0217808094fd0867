"""`Scans`: the images of a longitudinal study, with whose they are and when they were taken."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from widefit.core.checks import check_finite, check_length, listing
from widefit.core.frames import as_frame, as_numbers, as_text, coded, levels_of
from widefit.core.parallel import is_dask
from widefit.core.types import Array
from widefit.images.blocks import Blocks
from widefit.images.files import read_images, read_mask
from widefit.images.grids import TurnedImages, turn_to_grid
from widefit.images.sources import REAL_KINDS, is_image


class Scans:
    """One row for each visit. Indexing by rows copies no images, so scikit-learn's splitters work on it.

    Parameters
    ----------
    images : an array (rows, p1, ..., pD), a memmap, a Zarr or Dask array, or a list of NIfTI or .npy paths or of
        nibabel images. A list is read once, into the orientation that most of its images have; above 512 MiB, into a
        temporary memory map. With `volumes`, a single 4-D file may stand for the list.
    subjects : (rows,) labels, as numbers or text. A subject's rows need not be together or in order.
    times : (rows,) visit times in any unit. Dates and durations become days.
    covariates : (rows,) or (rows, k) numbers, or any data frame. Its text and categorical columns become indicators
        named `column=level`, against the first level, and its dates become days.
    mask : an array, path or image that is not zero at the voxels to use.
    volumes : (rows,) which volume of its 4-D file each row takes, counted from 0.
    reference : a NIfTI path or image, to whose grid the files and the mask are resampled. They must be registered
        already. For new scans, give the model's `coef_img_`.
    offset : (rows,) numbers added to the linear predictor, such as the log of an exposure.

    Attributes
    ----------
    images : the source, which subsets share.
    rows : (rows,) which rows of `images` this object holds.
    subjects, times, offset, covariates : one entry for each of `rows`. `covariates` is (rows, 0) if none were given.
    covariate_names : a list, or None if the covariates had no names.
    covariate_table, levels : the covariates as they were given, and the levels of each that is not a number.
    columns : the names of the columns, if `images` was a data frame.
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
    ) -> None:
        self.images: Any
        self.affine: Array | None = None
        self.space: tuple[int, int] | None = None
        self.columns: list[str] | None = None
        self.mask: Array | None
        files = _file_list([images] * np.size(volumes) if volumes is not None and is_image(images) else images)
        if files is None:
            if volumes is not None or reference is not None:
                raise ValueError("volumes and reference apply to image files. Give paths, or leave them out.")
            if (frame := as_frame(images)) is not None:
                images = coded(frame, {}).to_numpy()
                self.columns = _distinct_names("images", frame)
            self.images = _image_array(images)
            self.mask = read_mask(mask, None, self.image_shape)
        count = self.images.shape[0] if files is None else len(files)
        self.rows: Array = np.arange(count)
        self.subjects = _labels("subjects", subjects, count)
        self.times = None if times is None else _numbers("times", times, count, "Give numbers or dates.")
        self.offset = None if offset is None else _numbers("offset", offset, count, "Give a number for each row.")
        self.covariate_table, is_named = _covariate_table(covariates, count)
        self.levels = levels_of(self.covariate_table) if is_named else {}
        self.covariates, names = code_covariates(self.covariate_table, self.levels)
        self.covariate_names = names if is_named else None
        # Files come last, so that a slip in another argument is reported before the slow part.
        if files is not None:
            chosen = None if volumes is None else _volumes(volumes, count)
            self.images, grid, self.mask = read_images(files, mask, chosen, reference)
            self.affine, self.space = grid.affine, grid.space
        self._mask_applied = None if files is None else self.mask

    def blocks(self, threads: int = 1) -> Blocks:
        """The images, for passes over them. Files were masked as they were read, which spares each pass a copy."""
        return Blocks(self.images, self.rows, None if self.mask is self._mask_applied else self.mask, threads)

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

    def __getitem__(self, key: Any) -> "Scans":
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

    def on_grid(self, affine: Array | None, image_shape: tuple[int, ...]) -> "Scans":
        """A view of these scans with their axes flipped and ordered as on a fitted model's grid.

        Raises ValueError if the grids differ. Where either has no affine, only the shapes are compared.
        """
        turn = turn_to_grid("X", self.affine, self.image_shape, "the training images", affine, tuple(image_shape))
        if turn.changes_nothing():
            return self
        view = copy.copy(self)
        has_views = isinstance(self.images, np.ndarray) or is_dask(self.images)
        view.images = turn.apply(self.images) if has_views else TurnedImages(self.images, turn)
        view.mask = None if self.mask is None else np.ascontiguousarray(turn.apply(self.mask))
        view.affine = affine
        return view


def as_scans(X: Any, groups: Any = None) -> Scans:
    """`X` itself if it is a Scans, or else its rows as scans of `groups`; with no groups, each row is a subject."""
    if isinstance(X, Scans):
        if groups is not None:
            _check_same_subjects(X.subjects, _labels("groups", groups, len(X)))
        return X
    if (files := _file_list(X)) is not None:
        X, count = files, len(files)
    elif (frame := as_frame(X)) is not None:
        check_finite("X", check_array(frame, ensure_all_finite=False, dtype=float, input_name="X"))
        X, count = frame, len(frame)
    else:
        # Tables get scikit-learn's own checks and messages; arrays outside memory stay where they are.
        if not hasattr(X, "shape"):
            X = np.asarray(X)
        in_memory = isinstance(X, np.ndarray) or sparse.issparse(X)
        if len(X.shape) < 2 or (len(X.shape) == 2 and (in_memory or not hasattr(X, "dtype"))):
            X = check_array(X, dtype=[np.float64, np.float32], ensure_all_finite=False, input_name="X")
            check_finite("X", X)
        count = X.shape[0]
    return Scans(X, np.arange(count) if groups is None else _labels("groups", groups, count))


def storage_of(X: Any) -> Any:
    """The array that holds the values of X, which may be Scans or a table."""
    return X.images if isinstance(X, Scans) else X


def code_covariates(table: pd.DataFrame, levels: dict[str, list[str]]) -> tuple[Array, list[str]]:
    """The covariates as finite numbers (rows, k), and their names."""
    terms = coded(table, levels)
    values = np.array(terms, order="C")
    check_finite("covariates", values)
    return values, terms.columns.tolist()


def _check_same_subjects(subjects: Array, groups: Array) -> None:
    differs = np.flatnonzero(pd.factorize(subjects)[0] != pd.factorize(groups)[0])
    if differs.size:
        row = differs[0]
        raise ValueError(
            f"groups does not divide the rows as the subjects of X do: row {row} has group {groups[row]} and subject "
            f"{subjects[row]}. Leave groups out; X already holds the subjects."
        )


def _file_list(images: Any) -> list[Any] | None:
    """The paths or nibabel images that `images` lists, or None if it is an array of voxels."""
    if is_image(images):
        shown = type(images).__name__ if hasattr(images, "dataobj") else repr(images)
        raise ValueError(f"images={shown} is a single image. Give a list with one image for each visit.")
    is_flat = isinstance(images, np.ndarray | pd.Series | pd.Index) and images.ndim == 1
    if (is_flat or isinstance(images, list | tuple)) and any(map(is_image, images)):
        return list(images)
    return None


def _image_array(images: Any) -> Any:
    if sparse.issparse(images):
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


def _covariate_table(covariates: Any, count: int) -> tuple[pd.DataFrame, bool]:
    """The covariates as a DataFrame, and whether its columns have names."""
    if covariates is None:
        return pd.DataFrame(index=range(count)), False
    if (table := as_frame(covariates.to_frame() if isinstance(covariates, pd.Series) else covariates)) is None:
        values = np.asarray(covariates)
        if values.ndim not in (1, 2):
            raise ValueError(f"covariates has shape {values.shape}. Give a table with one row for each visit.")
        table = pd.DataFrame(values)
    check_length("covariates", len(table), count)
    if table.shape[1] and all(isinstance(name, str) for name in table.columns):
        _distinct_names("covariates", table)
        return table.copy(), True
    remedy = "Give text in a data frame with named columns."
    return pd.DataFrame(
        dict(enumerate(as_numbers("covariates", c, remedy) for _, c in table.items())), range(count)
    ), False


def _distinct_names(name: str, frame: pd.DataFrame) -> list[str]:
    names = pd.Index(as_text(frame.columns))
    if names.has_duplicates:
        repeated = listing(names[names.duplicated()].unique())
        raise ValueError(f"{name} has several columns named {repeated}. Give each its own name.")
    return list(names)


def _numbers(name: str, values: Any, count: int, remedy: str) -> Array:
    """One finite float for each row. Dates and durations become days."""
    numbers = as_numbers(name, pd.Series(_column(name, values, count)), remedy)
    check_finite(name, numbers)
    return numbers
