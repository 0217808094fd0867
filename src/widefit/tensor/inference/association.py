"""Which voxels vary with the response, given the covariates: a map of score tests with family-wise p-values.

A subject's score at a voxel sums, over their visits, the weighted residual of the covariates' GEE times the voxel, from
which the covariates are removed too. The statistic is the sum of the scores over the root of their sum of squares.
Flipping the subjects' signs gives the law of its largest value (Hemerik, Goeman and Finos, 2020).
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage, special

from widefit.core.types import Array
from widefit.images.schema import Schema
from widefit.images.scratch import zeros
from widefit.tensor.correlation import Independence
from widefit.tensor.inference.debiased import debiased
from widefit.tensor.inference.training import Training
from widefit.tensor.solver.cache import base_fit

# The least p-value is 1 over this, and one near 0.05 is known to about 0.005.
ASSOCIATION_FLIPS = 2000
# Scores are formed, and flipped, about this many numbers at a time.
SCORES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Association:
    """A `statistic` and a family-wise `p_value` for each voxel, shaped like `coef_`, and the `clusters` that pass.

    The statistic is about standard normal where a voxel has nothing to do with the response. A cluster joins touching
    voxels of one sign whose p-value is at most 1 - `level`, and `labels` holds each voxel's cluster, or 0.

    `clusters` has a row for each, the strongest first: its number, its `size` in voxels, and at its `peak` the
    `statistic`, the `p_value` and, for NIfTI images, `x_mm`, `y_mm` and `z_mm`. A region that only varies with a true
    one passes too. `adds_p_value`, also family-wise, tests whether a cluster's mean adds to those of the others.
    """

    statistic: Array
    p_value: Array
    labels: Array
    clusters: pd.DataFrame
    level: float


def association_of(data: Training, correlation: Independence, level: float, random_state: Any) -> Association:
    """One pass over the images for the map, and one more for the clusters' means."""
    found, largest = _flipped(*_subject_scores(data, correlation), random_state)
    statistic = np.zeros(data.varies.shape)
    statistic[data.varies] = found
    statistic = data.spread(statistic, 0.0)
    p_value = _chance(largest, np.abs(statistic))
    labels, clusters = _clusters(statistic, p_value, 1 - level + 1e-12, data.model.schema_)
    clusters["adds_p_value"] = _chance(largest, _joint_statistics(data, correlation, labels, len(clusters)))
    return Association(statistic, p_value, labels, clusters, level)


def _subject_scores(data: Training, correlation: Independence) -> tuple[Array, Array]:
    """The scores (subjects, voxels that vary), each subject's divided by a factor (subjects,) that comes with them.

    Fitting the covariates shrinks a subject's residuals by that factor, which would make the statistics too large.
    The scores are in single precision, and in a temporary file if they are many.
    """
    problem, places = data.problem, np.flatnonzero(data.varies)
    visits, basis = problem.visits, problem.covariates
    residuals, slopes = problem.pearson(base_fit(problem).eta)
    weighted = np.column_stack([slopes * correlation.solve(slopes * column) for column in basis.T])
    # `projection` @ x are the coefficients of x on the covariates, under the working covariance.
    projection = np.linalg.solve(basis.T @ weighted, weighted.T)
    row_scores = slopes * correlation.solve(residuals - slopes * (basis @ (projection @ (residuals / slopes))))
    row_scores /= np.abs(row_scores).max() or 1
    scores, on_covariates = (
        zeros((count, len(places)), np.dtype("f4")) for count in (len(visits.sizes), len(projection))
    )
    centred = partial(_centred, places, data.summary.mean.ravel()[places], 1 / np.sqrt(data.summary.variance or 1))
    for at in range(0, len(visits.order), step := max(1, SCORES_AT_ONCE // problem.images.voxels)):
        rows = visits.order[at : at + step]
        voxels, (first, last) = problem.images.take(rows).lines(centred), visits.subjects[rows[[0, -1]]]
        owns = visits.subjects[rows] == np.arange(first, last + 1)[:, None]
        scores[first : last + 1] += (owns * row_scores[rows]).astype(np.float32) @ voxels
        on_covariates += projection[:, rows].astype(np.float32) @ voxels
    shares = (visits.summing @ ((row_scores / visits.weights)[:, None] * basis)).astype(np.float32)
    leverages = np.bincount(visits.subjects, np.einsum("ik,ki->i", basis, projection))
    factors = np.sqrt(np.maximum(1 - leverages, 1 / len(leverages)))
    for own, share, factor in zip(scores, shares, factors, strict=True):
        own[:] = (own - share @ on_covariates) / factor
    return scores, factors


def _centred(places: Array, mean: Array, unit: float, data: Array, rows: Array) -> Array:
    return np.array([(data[row].take(places) - mean) * unit for row in rows], np.float32)


def _flipped(scores: Array, factors: Array, random_state: Any) -> tuple[Array, Array]:
    """Each voxel's statistic, and the sorted largest absolute statistic under each flip. The first flips nothing."""
    signs = np.random.default_rng(random_state).choice(np.array([-1, 1], np.float32), (ASSOCIATION_FLIPS, len(scores)))
    # The signs go to the subjects in the order of their data, so that their labels do not matter.
    signs = signs[:, np.argsort(np.argsort(np.einsum("sv,sv->s", scores, scores), kind="stable"))]
    signs[0], statistic, largest = factors, np.zeros(scores.shape[1]), np.zeros(len(signs))
    for at in range(0, len(statistic), step := SCORES_AT_ONCE // max(signs.shape)):
        part = scores[:, at : at + step]
        lengths = np.sqrt(np.einsum("sv,sv->v", part, part))
        flipped = signs @ (part / np.where(lengths > 0, lengths, 1))
        statistic[at : at + step] = flipped[0]
        largest = np.maximum(largest, np.maximum(flipped.max(axis=1), -flipped.min(axis=1)))
    return statistic, np.sort(largest)


def _chance(largest: Array, sizes: Array) -> Array:
    """The share of the flips whose largest statistic reaches each size, and at least that of one flip."""
    shares = np.maximum(len(largest) - np.searchsorted(largest, sizes), 1) / len(largest)
    return np.where(np.isnan(sizes), np.nan, shares)


def _clusters(statistic: Array, p_value: Array, threshold: float, schema: Schema) -> tuple[Array, pd.DataFrame]:
    touching, passes = np.ones((3,) * statistic.ndim), p_value <= threshold
    if schema.modalities:
        touching[..., ::2] = 0
    (above, count), (below, more) = (ndimage.label(passes & (sign * statistic > 0), touching) for sign in (1, -1))
    labels = above + (below + count) * (below > 0)
    # In order of falling strength, each cluster's first voxel is its peak.
    voxels = np.flatnonzero(labels)
    voxels = voxels[np.argsort(-np.abs(statistic.flat[voxels]), kind="stable")]
    peaks = voxels[np.sort(np.unique(labels.flat[voxels], return_index=True)[1])]
    numbers = np.zeros(count + more + 1, int)
    numbers[labels.flat[peaks]] = np.arange(1, len(peaks) + 1)
    labels, places = numbers[labels], np.column_stack(np.unravel_index(peaks, statistic.shape))
    table: dict[str, Any] = {"cluster": np.arange(1, len(peaks) + 1), "size": np.bincount(labels.ravel())[1:]}
    table |= {"statistic": statistic.flat[peaks], "peak": pd.Series(list(map(tuple, places.tolist())), dtype=object)}
    if (affine := schema.affine) is not None:
        spatial = np.pad(places, ((0, 0), (0, 3)))[:, :3]
        table |= dict(zip(["x_mm", "y_mm", "z_mm"], affine[:3, :3] @ spatial.T + affine[:3, 3:], strict=True))
    return labels, pd.DataFrame(table | {"p_value": p_value.flat[peaks]})


def _joint_statistics(data: Training, correlation: Independence, labels: Array, count: int) -> Array:
    """Each cluster's statistic (count,) in a GEE on the means of all, on the scale of a voxel's.

    Where the subjects are too few for all, the weaker clusters get NaN.
    """
    subjects, sizes = data.problem.data.n_groups, np.full(count, np.nan)
    if tested := min(count, max(data.room, 0)):
        sums = data.sums(np.where(labels <= tested, labels, 0), tested)
        chances = debiased(data.problem, correlation, sums, 0.95, adjusts=False)[1].p_value[-tested:]
        student = np.minimum(-special.stdtrit(subjects - 1, np.maximum(chances / 2, 1e-100)), 1e100)
        sizes[:tested] = np.abs(student) * np.sqrt(subjects / (subjects - 1 + student**2))
    return sizes
