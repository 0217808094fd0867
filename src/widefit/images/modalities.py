"""Several kinds of scan of each visit, as one image whose last axis is the modality."""

from collections.abc import Mapping, Sequence

import numpy as np

from widefit.core.types import Array
from widefit.images.files import Gap, Stack
from widefit.images.grids import Grid, turn_to_grid
from widefit.images.scratch import zeros


def stack_modalities(stacks: Mapping[str, Stack]) -> tuple[Stack, dict[str, float]]:
    """The modalities on the grid of the first, each divided by its voxels' root mean variance, and those divisors."""
    (first_name, first), count = next(iter(stacks.items())), len(stacks)
    if len({len(stack.rows) for stack in stacks.values()}) > 1:
        counts = ", ".join(f"{len(stack.rows)} for {name}" for name, stack in stacks.items())
        raise ValueError(f"images has {counts}. Give one image of each modality for each row.")
    places, rows = np.unique([stack.rows for stack in stacks.values()], axis=1, return_inverse=True)
    dtype = np.result_type(np.float32, *(stack.images.dtype for stack in stacks.values()))
    shape = (*first.grid.shape, count)
    turns = {
        name: turn_to_grid(f"the modality {name}", stack.grid, f"the modality {first_name}", first.grid)
        for name, stack in stacks.items()
    }
    masks = [turns[name].apply(stack.mask) for name, stack in stacks.items() if stack.mask is not None]
    mask = np.stack(masks, axis=-1) if masks else None
    grid = Grid(shape, first.grid.affine, first.grid.space)
    whole, used = Stack(zeros((places.shape[1], *shape), dtype), rows.ravel(), grid, mask), {}
    for axis, (name, stack) in enumerate(stacks.items()):
        turn, used[name] = turns[name], _deviation(stack)
        for at, own in enumerate(places[axis].tolist()):
            image = turn.apply(np.asarray(stack.images[own])) / used[name]
            np.copyto(whole.images[at, ..., axis], image, where=True if mask is None else mask[..., axis])
            if own in stack.gaps:
                lacking = whole.gaps[at].where(shape) if at in whole.gaps else np.zeros(shape, bool)
                lacking[..., axis] = turn.apply(stack.gaps[own].where(stack.grid.shape))
                whole.gaps[at] = Gap(stack.gaps[own].name, np.packbits(lacking))
    return whole, used


def rescaled(images: Array, rows: Array, order: Sequence[int], factors: Array) -> Array:
    """A copy of these rows, with the modalities in `order` and then multiplied by `factors`."""
    copied = zeros((len(rows), *images.shape[1:-1], len(order)), images.dtype)
    for image, row in zip(copied, rows, strict=True):
        image[:] = images[row][..., order] * factors
    return copied


def _deviation(stack: Stack) -> float:
    """The root mean variance of the voxels that vary, image by image so that none is copied whole."""
    good = np.unique(stack.rows).tolist()
    inside = np.s_[...] if stack.mask is None else stack.mask
    origin = np.asarray(stack.images[good[0]], float)[inside]
    total, squares = np.zeros(origin.shape), np.zeros(origin.shape)
    for at in good:
        step = np.asarray(stack.images[at])[inside] - origin
        total += step
        squares += step * step
    variances = (squares / len(good) - (total / len(good)) ** 2)[squares > 0]
    return float(np.sqrt(variances.mean())) if variances.size else 1.0
