"""How far rows lie from a table model's training data, and from each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from widefit.core.checks import check_length
from widefit.core.types import Array
from widefit.envelope.diagnostics import UNUSUAL, robust_scores
from widefit.plot.style import BLUE, GREY, MOST_VECTOR_MARKS, RED, name_points, panels, styled

# Distances below this share of their limit in the calibration may be rounding error, and are never unusual.
NEGLIGIBLE = 1e-3
MOST_NAMED = 5
DISTANCES = ["score_distance", "residual_distance"]


def unusual_rows(model: Any, found: pd.DataFrame) -> Array:
    """The rows of `model.distances` that are outside the calibration or far beyond the others, farthest first.

    The calibration's limits cover all but gross training rows, so alone they would miss a milder outlier among those.
    """
    values = found[DISTANCES].to_numpy()
    # This power of a distance is near normal (Wilson and Hilferty, 1931).
    size = (robust_scores(values ** (2 / 3)) * (values > NEGLIGIBLE * _limits(model))).max(axis=1)
    order = np.argsort(-size)
    return order[((size > UNUSUAL) | found["outside"].to_numpy())[order]]


@styled
def distances(model: Any, X: Any, ids: Sequence[Any] | None = None) -> Figure:
    """The two `model.distances` of each row of X. Dashed lines are the calibration's limits for new samples.

    Diamonds are rows beyond a limit, or 3.5 robust standard deviations beyond the others. `ids` names the farthest.
    """
    found = model.distances(X)
    labels = list(found.index if ids is None else ids)
    check_length("ids", len(labels), len(found))
    points, unusual, limits = found[DISTANCES].to_numpy(), unusual_rows(model, found), _limits(model)
    figure, (ax,) = panels(1, 2.9)
    figure.set_figwidth(5.2)
    usual = np.delete(points, unusual, axis=0)
    ax.plot(*usual.T, "o", color=BLUE, alpha=0.6, markeredgewidth=0, rasterized=len(usual) > MOST_VECTOR_MARKS)
    ax.plot(*points[unusual].T, "D", color=RED, markeredgewidth=0)
    ax.axvline(limits[0], color=GREY, linestyle="--", linewidth=0.7)
    ax.axhline(limits[1], color=GREY, linestyle="--", linewidth=0.7)
    name_points(ax, points[unusual[:MOST_NAMED]], [labels[row] for row in unusual[:MOST_NAMED]])
    ax.set(xlabel="Score distance (Mahalanobis)", ylabel="Residual distance", xlim=(0, None), ylim=(0, None))
    return figure


def _limits(model: Any) -> Array:
    return np.array([model.calibration_["score_limit"], model.calibration_["residual_limit"]])
