"""Reading a study's NIfTI and .npy images into one array on one grid. Headers are checked before memory is taken."""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.images.grids import Grid, Turn, turn_to_grid
from widefit.images.resampling import resample
from widefit.images.scratch import zeros
from widefit.images.sources import MAX_VOXELS, READ_ERRORS, REAL_KINDS, Source, fault, is_image, name_of

# Decompression releases the interpreter's lock. More threads than this mostly wait for the disk.
THREADS = 4
# A scan that misses more of the reference than this is hardly in the same space.
LEAST_COVER = 0.5


@dataclass(frozen=True)
class _File:
    """`rows` lists the rows that take each volume of the file, in ascending order of volume."""

    source: Source
    grid: Grid
    rows: dict[int | None, list[int]]


def read_images(
    images: Sequence[Any], mask: Any, volumes: Sequence[int] | None = None, reference: Any = None
) -> tuple[Array, Grid, Array | None]:
    """The images (rows, p1, ..., pD), their grid and the mask. The grid is that of `reference` or else of most images.

    The array is float32 unless a file's type holds more digits. Voxels outside the mask are set to 0.
    """
    files, unreadable = _open_all(images, volumes)
    if unreadable:
        # The others are read through all the same, so that one message names every bad file.
        _read_all(files, lambda file, volume, voxels: None, unreadable)
    resampling = reference is not None
    name, grid = _reference_grid(reference) if resampling else _usual_grid(files)
    turns = {id(file): _turn(file.source.name, file.grid, name, grid, resampling) for file in files}
    is_mixed = not resampling and not all(turn and turn.changes_nothing() for turn in turns.values())
    if is_mixed and mask is not None and not (is_image(mask) and _open_one("mask", mask).affine is not None):
        raise ValueError("mask has no affine, and the images differ in orientation. Give the mask as a NIfTI image.")
    inside = read_mask(mask, grid.affine, grid.shape, resampling)
    is_single = all(np.can_cast(file.source.dtype, np.float32) for file in files)
    stack = zeros((len(images), *grid.shape), np.dtype(np.float32 if is_single else np.float64))
    used = math.prod(grid.shape) if inside is None else np.count_nonzero(inside)
    not_finite: dict[int, str] = {}
    uncovered: dict[int, str] = {}

    def store(file: _File, volume: int | None, voxels: Array) -> None:
        row, *repeats = file.rows[volume]
        label = file.source.name + ("" if volume is None else f" volume {volume}")
        if turn := turns[id(file)]:
            voxels = turn.apply(voxels)
        else:
            voxels, covered = resample(voxels, file.grid, grid)
            missed = np.count_nonzero(~covered if inside is None else inside & ~covered)
            if missed > ((1 - LEAST_COVER) * used if inside is None else 0):
                uncovered[row] = f"{label} ({missed} of {used} voxels)"
        np.copyto(stack[row], voxels, where=True if inside is None else inside)
        if count := np.count_nonzero(~np.isfinite(stack[row])):
            not_finite[row] = f"{label} ({count} of {used} voxels)"
        stack[repeats] = stack[row]

    _read_all(files, store, [])
    if uncovered:
        raise ValueError(
            f"Part of the {'reference' if inside is None else 'mask'} lies outside {_by_row(uncovered)}. "
            "Register the scans to the reference, or give a mask that every scan covers."
        )
    if not_finite:
        raise ValueError(
            f"images has missing (NaN) or infinite values in {_by_row(not_finite)}. "
            "Fill them in, or give a mask that leaves those voxels out."
        )
    return stack, grid, inside


def read_mask(mask: Any, affine: Array | None, shape: tuple[int, ...], resampling: bool = False) -> Array | None:
    """Where `mask` (an array, a path or an image) is neither 0 nor NaN, on the images' grid."""
    if mask is None:
        return None
    name, own_affine = "mask", None
    if is_image(mask):
        source = _open_one("mask", mask)
        name, own_affine = source.name, source.grid().affine
        try:
            (mask,) = source.read()
        except READ_ERRORS as error:
            raise ValueError(f"The {name} is {fault(error)}. Replace the file.") from error
    values = np.asarray(mask)
    if values.dtype.kind not in REAL_KINDS:
        raise ValueError(f"mask holds values of type {values.dtype}. Give True or 1 at the voxels to use.")
    inside = (values != 0) & ~np.isnan(values)
    if own_affine is not None and inside.ndim == 3 and len(shape) == 4:
        inside = np.repeat(inside[..., None], shape[3], axis=3)
    own, grid = Grid(inside.shape, own_affine), Grid(shape, affine)
    if resampling and own_affine is not None:
        turn = _turn(name, own, "the images", grid, resampling)
    else:
        turn = turn_to_grid(name, own_affine, own.shape, "the images", affine, shape)
    inside = np.ascontiguousarray(turn.apply(inside) if turn else resample(inside, own, grid)[0] >= 0.5)
    if not inside.any():
        raise ValueError(f"The {name} keeps none of its {inside.size} voxels. Give True or 1 at the voxels to use.")
    return inside


def check_training_grid(images: Sequence[Any], by_volume: bool, grid: Grid) -> None:
    """Refuse by name a file that does not lie on a fitted model's `grid`. Only headers are read."""
    for file in _open_all(images, [0] * len(images) if by_volume else None)[0]:
        own = file.grid
        turn_to_grid(file.source.name, own.affine, own.shape, "the training images", grid.affine, grid.shape)


def _open_one(part: str, image: Any) -> Source:
    name = f"{part} {name_of(image, 'image')}"
    try:
        return Source.open(image, name)
    except READ_ERRORS as error:
        raise ValueError(f"The {name} is {fault(error)}. Give the path of an image.") from error


def _open_all(images: Sequence[Any], volumes: Sequence[int] | None) -> tuple[list[_File], list[tuple[int, str]]]:
    """Each distinct file's header, and the first row and the fault of each file that has none."""
    rows_of: dict[object, list[int]] = {}
    for row, image in enumerate(images):
        rows_of.setdefault(os.fspath(image) if isinstance(image, str | os.PathLike) else id(image), []).append(row)
    files, unreadable = [], []
    for rows in rows_of.values():
        name = name_of(images[rows[0]], f"images[{rows[0]}]")
        try:
            source = Source.open(images[rows[0]], name)
        except READ_ERRORS as error:
            unreadable.append((rows[0], f"{name} ({fault(error)})"))
            continue
        by_volume: dict[int | None, list[int]] = {}
        for row in rows if volumes is None else sorted(rows, key=volumes.__getitem__):
            by_volume.setdefault(None if volumes is None else volumes[row], []).append(row)
        files.append(_File(source, source.grid(list(by_volume)), by_volume))
    return files, unreadable


def _read_all(
    files: list[_File], store: Callable[[_File, int | None, Array], None], unreadable: list[tuple[int, str]]
) -> None:
    """Hand every volume to `store`. Then refuse the files that are `unreadable`, and those that prove so."""
    largest = max((math.prod(file.grid.shape) for file in files), default=1)
    with ThreadPoolExecutor(min(THREADS, MAX_VOXELS // largest)) as pool:
        unreadable = [*unreadable, *filter(None, pool.map(partial(_read_file, store), files))]
    if unreadable:
        raise ValueError(
            f"images names files that cannot be read: {', '.join(text for _, text in sorted(unreadable))}. "
            "Correct the paths, replace the files or remove those rows."
        )


def _read_file(store: Callable[[_File, int | None, Array], None], file: _File) -> tuple[int, str] | None:
    try:
        for volume, voxels in zip(file.rows, file.source.read(list(file.rows)), strict=True):
            store(file, volume, voxels)
    except READ_ERRORS as error:
        return min(map(min, file.rows.values())), f"{file.source.name} ({fault(error)})"
    return None


def _usual_grid(files: list[_File]) -> tuple[str, Grid]:
    """The grid of most rows, and a file that has it. The choice does not depend on the order of the rows."""
    keys = [(file.grid.shape, () if file.grid.affine is None else (*file.grid.affine.round(2).flat,)) for file in files]
    counts = Counter(key for key, file in zip(keys, files, strict=True) for rows in file.rows.values() for _ in rows)
    file = files[keys.index(max(counts, key=lambda key: (counts[key], key)))]
    return file.source.name, file.grid


def _reference_grid(reference: Any) -> tuple[str, Grid]:
    source = _open_one("reference", reference)
    grid = source.grid([0] if len(source.shape) == 4 else [None])
    _check_resampling(source.name, grid)
    return f"the {source.name}", grid


def _turn(name: str, grid: Grid, of: str, to: Grid, resampling: bool) -> Turn | None:
    """The turn that puts the image `name` on the grid of `of`, or None if it is to be resampled."""
    if (grid.affine is None) != (to.affine is None):
        raise ValueError(f"Only one of {of} and {name} has an affine. Give all NIfTI or all .npy images.")
    try:
        return turn_to_grid(name, grid.affine, grid.shape, of, to.affine, to.shape)
    except ValueError as error:
        if not resampling:
            hint = " If they are registered already, name a reference image to resample them to."
            raise ValueError(f"{error}{hint if grid.affine is not None and len(grid.shape) == 3 else ''}") from None
    _check_resampling(name, grid)
    return None


def _check_resampling(name: str, grid: Grid) -> None:
    if grid.affine is None or len(grid.shape) != 3 or np.linalg.matrix_rank(grid.affine[:3, :3]) < 3:
        raise ValueError(
            f"Resampling needs 3-D images whose affine places them in space, unlike {name} of shape {grid.shape}. "
            "Give 3-D NIfTI images, or volumes of 4-D ones."
        )


def _by_row(faults: dict[int, str]) -> str:
    return listing(faults[row] for row in sorted(faults))
