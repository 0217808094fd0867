"""Where in the images the effect lies: the regions of the fitted map, and the clusters of the association map."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import ndimage

from widefit import plot
from widefit.core.types import Array
from widefit.core.wording import count
from widefit.plot.maps import FAINT
from widefit.report.blocks import Block, Table, first_of, interval, number, p_value, picture, share

MOST_REGIONS = 15
# A refit repeats a region if its mean coefficient there is at least this share of the full fit's.
REPEATED = 0.5
METHOD = (
    "Each voxel's association with the response, given the covariates, was tested by a score statistic summed within "
    "subjects, with family-wise p-values from flipping the subjects' signs."
)


def cosines(coef: Array, maps: Array) -> Array:
    """The similarity of a map to each of several (m,), which is 0 for a map of zeros."""
    flat = maps.reshape(len(maps), -1)
    lengths = np.linalg.norm(flat, axis=1) * np.linalg.norm(coef)
    return np.asarray(flat @ coef.ravel() / np.where(lengths > 0, lengths, 1))


def stability(model: Any, maps: Array) -> Iterator[Block]:
    """How the regions that the map's figure shows fare in the `maps` of validation's refits."""
    coef, refits = model.coef_, len(maps)
    likeness = cosines(coef, maps)
    yield (
        f"Validation fitted the map {count(refits, 'more time')}, each without some subjects. Their cosine "
        f"similarity to this one is {share(likeness.min())} to {share(likeness.max())}. A region that a refit loses "
        "is fragile. One that all repeat may still be chance, since the refits share most subjects."
    )
    strong = np.sign(coef) * maps >= FAINT * np.abs(maps).reshape(refits, -1).max(axis=1).reshape(-1, *[1] * coef.ndim)
    shares = np.sign(coef) * (np.abs(coef) >= FAINT * np.abs(coef).max()) * (strong & (maps != 0)).mean(axis=0)
    caption = "For each voxel that the map shows, the share of the refits that show it too, with the map's sign."
    yield picture(plot.voxel_map(model, shares, "Stability", "Signed share of the refits"), caption)
    regions = _regions(coef)
    rows = []
    for at, inside in enumerate(regions[:MOST_REGIONS], 1):
        values = coef.ravel()[inside]
        peak = np.unravel_index(inside[np.abs(values).argmax()], coef.shape)
        repeats = np.count_nonzero(maps.reshape(refits, -1)[:, inside].mean(axis=1) / values.mean() >= REPEATED)
        rows.append([str(at), _place(model, peak), number(len(inside)), number(values.sum()), f"{repeats} of {refits}"])
    caption = (
        f"Connected regions of one sign in which the coefficients pass {FAINT:.0%} of the largest. A refit repeats a "
        f"region if its mean there is at least {REPEATED:.0%} of this map's."
    )
    header = ["Region", _place_heading(model), "Voxels", "Sum of coefficients", "Repeated in"]
    yield Table(caption + first_of(len(regions), MOST_REGIONS, "heaviest"), header, rows)


def association(model: Any, found: Any, outcome: str = "the response") -> Iterator[Block]:
    """The family-wise map and its table of clusters."""
    table, rate = found.clusters, f"{1 - found.level:.0%}"
    yield (
        f"Which voxels vary with {outcome}, given the covariates? At a family-wise error rate of {rate}, "
        f"{np.count_nonzero(found.labels):,} do, in {count(len(table), 'cluster')}. A region that merely varies with a "
        "truly predictive one passes this test too."
    )
    if not len(table):
        yield "This does not show that the images have no effect: a weak or diffuse one may pass in no single voxel."
        return
    yield picture(plot.cluster_map(model, found), "The association statistic in the significant clusters.")
    rows = [
        [
            ", ".join(str(row[name]) for name in ("cluster", "modality", "region") if name in row),
            _place(model, row["peak"]),
            *(number(row[name]) for name in ("size", "statistic")),
            *(p_value(row[name]) for name in ("p_value", "adds_p_value")),
        ]
        for row in table.head(2 * MOST_REGIONS).to_dict("records")
    ]
    caption = (
        "The clusters. The first p-value is the family-wise one at the peak. The second answers another question: "
        "whether the cluster's mean adds to the means of the other clusters."
    )
    header = ["Cluster", _place_heading(model), "Voxels", "Statistic", "p, associated", "p, adds"]
    yield Table(caption + first_of(len(table), 2 * MOST_REGIONS, "first"), header, rows)


def region_tests(regions: pd.DataFrame) -> Table:
    """The mean coefficient in each of the user's regions."""
    rows = [
        [
            str(own.region),
            number(own.estimate),
            number(own.std_error),
            interval(own.ci_low, own.ci_high),
            p_value(own.p_value),
        ]
        for own in regions.itertuples()
    ]
    caption = "Does a region that was named in advance add to the rest of the image? The p-values are not adjusted."
    return Table(caption, ["Region", "Mean coefficient", "Standard error", "Interval", "p"], rows)


def _regions(coef: Array) -> list[Array]:
    """The flat places of each region's voxels, the heaviest region first."""
    regions: list[Array] = []
    for sign in (1, -1):
        labels = ndimage.label(sign * coef >= FAINT * np.abs(coef).max())[0].ravel()
        regions += [places for (places,) in ndimage.value_indices(labels, ignore_value=0).values()]
    return sorted(regions, key=lambda inside: -abs(coef.ravel()[inside].sum()))


def _place(model: Any, peak: Any) -> str:
    if model.affine_ is None:
        return ", ".join(map(str, peak))
    return ", ".join(number(round(own)) for own in apply_affine(model.affine_, [*peak, 0, 0][:3]))


def _place_heading(model: Any) -> str:
    return "Peak (index)" if model.affine_ is None else "Peak x, y, z (mm)"
