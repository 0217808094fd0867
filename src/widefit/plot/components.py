"""Scores and loadings on the first two components of a table's model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.base import is_classifier
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_is_fitted

from widefit.core.checks import check_length
from widefit.envelope.base import ComponentModel
from widefit.plot.style import (
    BLUE,
    COLOURS,
    GREY,
    MOST_VECTOR_MARKS,
    WIDTH,
    name_points,
    panels,
    plain,
    response_names,
    styled,
)
from widefit.plot.tables import REVERSED, axis_label, column_names, on_axis
from widefit.spectra.axis import stretches

MARKERS = "o^sDv"
MOST_NAMED = 12


@styled
def scores(model: Any, X: Any, y: Any = None, responses: Sequence[str] = ()) -> Figure:
    """The rows of X on the first two components, marked by their class in y or shaded by its first response.

    A single component is drawn against the rows' numbers.
    """
    figure, ax = _plane(model, "Row")
    found = model.transform(X)
    points = np.column_stack([np.asarray(found), np.arange(len(found))])[:, :2]
    marks: dict[str, Any] = {"s": 14, "linewidths": 0, "alpha": 0.8, "rasterized": len(points) > MOST_VECTOR_MARKS}
    if y is None:
        ax.scatter(*points.T, color=BLUE, **marks)
        return figure
    check_length("y", len(y), len(points))
    values = np.asarray(y).reshape(len(points), -1)
    if is_classifier(model):
        classes = np.unique(values)
        drawn = [
            ax.scatter(*points[values[:, 0] == label].T, marker=MARKERS[at % len(MARKERS)], **marks)
            for at, label in enumerate(classes)
        ]
        if len(classes) <= 2 * len(COLOURS):
            ax.legend(drawn, [plain(label, 20) for label in classes], loc="lower left", bbox_to_anchor=(1, 0))
    else:
        name = response_names(responses, values.shape[1])[0]
        figure.colorbar(ax.scatter(*points.T, c=values[:, 0].astype(float), **marks), label=plain(name), aspect=30)
    return figure


@styled
def loadings(model: Any) -> Figure:
    """The predictors' regressions on the first two scores, each of length 1: along a spectrum's axis, or as points.

    The points farthest from the origin are named. A single component is drawn against the columns' numbers.
    """
    figure, ax = _plane(model, "Column")
    own = np.arange(len(model.support_))[model.predictor_columns]
    found = np.full((min(2, model.n_components_), len(model.support_)), np.nan)
    found[:, own] = normalize(model.calibration_["loadings"][:2])
    many = found.shape[1] > MOST_VECTOR_MARKS
    if (spectral := on_axis(model)).any():
        runs = stretches(np.where(spectral, model.axis_, np.nan))
        columns, gaps = np.concatenate(runs), np.cumsum([len(run) for run in runs[:-1]], dtype=int)
        for at, loading in enumerate(found):
            x, curve = (np.insert(own[columns], gaps, np.nan) for own in (model.axis_, loading))
            ax.plot(x, curve, label=f"Component {at + 1}", linewidth=1, rasterized=many)
        ax.axhline(0, color=GREY, linewidth=0.5)
        ax.set(xlabel=axis_label(model), ylabel="Loading")
        ax.xaxis.set_inverted(model.axis_unit_ in REVERSED)
        ax.legend(loc="lower left", bbox_to_anchor=(1, 0))
        figure.set_size_inches(WIDTH, 2.2)
        return figure
    points = np.vstack([found, np.arange(found.shape[1])])[:2].T
    ax.plot(*points.T, "o", color=BLUE, alpha=0.6, markeredgewidth=0, rasterized=many)
    largest = own[np.argsort(-np.linalg.norm(found[:, own], axis=0))]
    name_points(ax, points[largest[:MOST_NAMED]], list(column_names(model)[largest[:MOST_NAMED]]))
    return figure


def _plane(model: Any, otherwise: str) -> tuple[Figure, Any]:
    """Axes for the first two components, or for the only one and `otherwise`."""
    check_is_fitted(model)
    if not (isinstance(model, ComponentModel) and model.n_components_):
        raise ValueError("model has no components to draw. Give a table's model that kept some predictor.")
    figure, (ax,) = panels(1, 3.2)
    figure.set_figwidth(5.2)
    ax.set(xlabel="Component 1", ylabel="Component 2" if model.n_components_ > 1 else otherwise)
    return figure, ax
