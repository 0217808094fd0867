"""The figures of the report. Each function returns a matplotlib Figure, and leaves pyplot alone."""

from widefit.plot.clusters import cluster_map
from widefit.plot.components import loadings, scores
from widefit.plot.held_out import predictions, roc
from widefit.plot.maps import coefficient_map, voxel_map
from widefit.plot.outliers import distances
from widefit.plot.tables import coefficients
from widefit.plot.tuning import has_selection, selection

__all__ = [
    "cluster_map",
    "coefficient_map",
    "coefficients",
    "distances",
    "has_selection",
    "loadings",
    "predictions",
    "roc",
    "scores",
    "selection",
    "voxel_map",
]
