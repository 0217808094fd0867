"""The clusters of an association map, each in three slices through its peak."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.utils.validation import check_is_fitted

from widefit.core.types import Array
from widefit.core.wording import count
from widefit.plot.maps import Volume, is_sliced
from widefit.plot.style import BLUE, GREY, RED, WIDTH, plain, styled

# Two clusters go in a row, and a page holds this many. A figure with more is cut, and says so.
MOST_CLUSTERS = 24
LABEL = "Association statistic"


@styled
def cluster_map(model: Any, association: Any) -> Figure:
    """Three slices over the mean scan through the peak of each cluster of `association`, numbered as in its table.

    Only voxels in clusters are coloured. A `region` column in the table names them. Images with fewer axes get one
    panel, with the clusters outlined.
    """
    check_is_fitted(model)
    clusters, labels = association.clusters, association.labels
    if not is_sliced(model):
        return _flat(np.atleast_1d(np.squeeze(association.statistic)), np.atleast_1d(np.squeeze(labels)))
    shown, values = clusters.head(MOST_CLUSTERS).to_dict("records"), np.where(labels > 0, association.statistic, 0)
    across, top = min(len(shown), 2) or 1, float(np.abs(values).max())
    rows = -(-len(shown) // across) or 1
    figure = Figure((WIDTH, rows * (0.35 + 2.2 / across) + 0.6), layout="constrained")
    body, foot = figure.subfigures(2, 1, height_ratios=[figure.get_figheight() - 0.5, 0.5], squeeze=False)[:, 0]
    for panel, cluster in zip(body.subfigures(rows, across, squeeze=False).flat, shown or [{}], strict=False):
        volume = Volume.of(values, model.mean_image_, model.affine_, cluster.get("peak"))
        planes = volume.planes()
        axes = panel.subplots(1, len(planes), width_ratios=list(planes.values()), squeeze=False)[0]
        for ax, cut in zip(axes, planes, strict=True):
            image = volume.draw_slice(ax, cut, top)
            ax.set(xticks=[], yticks=[], ylabel="", xlabel=volume.where(cut, short=True))
        panel.suptitle(_title(cluster) if cluster else "No cluster is significant.", fontsize=8, x=0.02, ha="left")
    if shown:
        more = f". The first {len(shown)} of {len(clusters)} clusters." if len(clusters) > len(shown) else ""
        foot.colorbar(image, cax=foot.add_axes((0.3, 0.75, 0.4, 0.16)), orientation="horizontal", label=LABEL + more)
    return figure


def _title(cluster: dict[str, Any]) -> str:
    # Of a region's description, the first name is enough.
    names = [cluster.get("modality"), cluster.get("region", "").partition(";")[0]]
    named = "".join(f"{plain(name, 30)}, " for name in names if name)
    return f"{cluster['cluster']}. {named}{count(cluster['size'], 'voxel')}, p = {cluster['p_value']:.2g}"


def _flat(statistic: Array, labels: Array) -> Figure:
    figure = Figure((WIDTH if statistic.ndim == 1 else WIDTH / 1.6, 3.1), layout="constrained")
    ax, top = figure.subplots(), np.abs(statistic).max() or 1.0
    if statistic.ndim == 1:
        ax.axhline(0, color=GREY, linewidth=0.5)
        ax.plot(statistic, color=BLUE)
        ax.plot(np.flatnonzero(labels), statistic[labels > 0], "o", color=RED)
        ax.set(xlabel="Index", ylabel=LABEL)
    else:
        figure.colorbar(ax.imshow(statistic, "RdBu_r", vmin=-top, vmax=top, interpolation="nearest"), label=LABEL)
        if labels.any():
            # Padded by a voxel, so that a cluster at the edge is closed too.
            ticks = [np.arange(-1, size + 1) for size in labels.shape[::-1]]
            ax.autoscale(False)
            ax.contour(*ticks, np.pad(labels > 0, 1), [0.5], colors="black", linewidths=0.8)
    for number in range(1, min(labels.max(), MOST_CLUSTERS) + 1):
        peak = np.unravel_index(np.argmax(np.abs(statistic) * (labels == number)), labels.shape)
        place: Any = (peak[0], statistic[peak]) if statistic.ndim == 1 else peak[::-1]
        ax.annotate(str(number), place, (4, 4), textcoords="offset points", weight="bold")
    ax.set(title="Significant clusters" if labels.any() else "No cluster is significant.")
    return figure
