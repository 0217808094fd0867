"""The curves in `selection_`: how each candidate scored, and which was chosen."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from sklearn.utils.validation import check_is_fitted

from widefit.plot.style import GREY, RED, panels, styled

AVERAGE = "average"
ROUTES = {
    "paper": "E-SPLS",
    "spice": "E-SPLS with SPICE",
    "stepwise": "E-SPLS after a stepwise screen",
    "screened": "screened ridge",
    "simpls": "PLS",
    "sparse-pls": "sparse PLS",
    "low rank": "low-rank tensor GEE",
}
# The settings that a curve may run over. The first two are sizes, at whose chosen value the others are drawn.
SIZES = {"n_components": "Components", "rank": "Rank"}
STRENGTHS = {"eta": "Threshold eta", "alpha": "Penalty alpha"}
LOSS = "Held-out loss"
CRITERIA = {"bic": "Corrected BIC", "paper-bic": "BIC", "qic": "QIC", "aic": "Corrected AIC"}
# Positive values that span more than this ratio get a logarithmic axis.
WIDE = 10


class Panel(NamedTuple):
    """Scores, indexed by what was varied. `chosen` is a place on that axis."""

    title: str
    varied: str
    score: str
    curves: dict[str, pd.Series]
    chosen: float


def route_name(route: str) -> str:
    """A kind of candidate, in words."""
    return ROUTES.get(route, route)


def has_selection(model: Any) -> bool:
    """Whether the fit compared candidates, so that `selection` has something to draw."""
    check_is_fitted(model)
    return bool(_panels(model.selection_)) or len(_validated(model.selection_)) > 0


@styled
def selection(model: Any) -> Figure:
    """The scores of the candidates in `selection_`. Lower is better.

    Where several kinds were validated, one panel compares them, with the members of the model in red. The others show
    a kind's scores over one setting. Their dashed line need not be at the minimum, as ties go to the simpler model.
    """
    if not has_selection(model):
        raise ValueError("model compared no candidates, so it has no selection curve. Leave a setting at 'auto'.")
    found, validated = _panels(model.selection_), _validated(model.selection_)
    figure, axes = panels(len(found) + bool(len(validated)), 2.4, across=2)
    if len(validated):
        figure.set_figwidth(max(figure.get_figwidth(), 5.6))
        _draw_kinds(axes.pop(0), validated)
    for ax, panel in zip(axes, found, strict=True):
        _draw(ax, panel)
    return figure


def _validated(table: pd.DataFrame) -> pd.DataFrame:
    """The rows with a held-out loss, if they are of several kinds."""
    rows = table[np.isfinite(table["cv_loss"])]
    return rows if rows["route"].nunique() > 1 else rows[:0]


def _panels(table: pd.DataFrame) -> list[Panel]:
    """For each kind in the model, its searches: rows that share a stage or a criterion have scores that compare."""
    table = table.assign(**{name: table[name].where(np.isfinite(table[name])) for name in ("score", "cv_loss")})
    stage = table["stage" if "stage" in table else "criterion" if "criterion" in table else "route"]
    found: list[Panel] = []
    for _, chosen in table[table["chosen"]].drop_duplicates("route").iterrows():
        for name, rows in table[table["route"] == chosen["route"]].groupby(stage, sort=False):
            found += _searches(rows, chosen, CRITERIA.get(str(name), "Criterion"))
    return [panel for panel in found if max(map(len, panel.curves.values()), default=0) > 1]


def _searches(rows: pd.DataFrame, chosen: pd.Series, criterion: str) -> Iterator[Panel]:
    score, label = ("cv_loss", LOSS) if rows["cv_loss"].notna().all() else ("score", criterion)
    title = route_name(chosen["route"])
    for size in SIZES.keys() & rows.columns:
        yield Panel(title, SIZES[size], label, {"": _least(rows, size, score)}, chosen[size])
        rows = rows[rows[size] == chosen[size]]
    for strength in STRENGTHS.keys() & rows.columns:
        own = rows[rows[strength] > 0]
        kinds = own.groupby(own.get("penalty", np.full(len(own), "")))
        curves = {str(kind): _least(part, strength, score) for kind, part in kinds}
        yield Panel(title, STRENGTHS[strength], label, curves, chosen[strength] or np.nan)


def _least(rows: pd.DataFrame, varied: str, score: str) -> pd.Series:
    return rows.groupby(varied)[score].min().dropna()


def _draw_kinds(ax: Axes, rows: pd.DataFrame) -> None:
    kinds = rows.groupby("route")["cv_loss"].min().sort_values(ascending=False).index
    places, chosen = kinds.get_indexer(rows["route"]), rows["chosen"].to_numpy()
    ax.plot(rows["cv_loss"][~chosen], places[~chosen], "o", color=GREY, alpha=0.6, markeredgewidth=0)
    ax.scatter(rows["cv_loss"][chosen], places[chosen], 12 + 60 * rows["weight"][chosen], RED, linewidths=0, zorder=3)
    ax.set_yticks(range(len(kinds)), [route_name(kind) for kind in kinds])
    ax.set(title="Kinds of candidate", xlabel=LOSS, ylim=(-0.5, len(kinds) - 0.5))
    if _is_wide(rows["cv_loss"]):
        ax.set_xscale("log")
        _plain_decades(ax.xaxis, rows["cv_loss"])


def _draw(ax: Axes, panel: Panel) -> None:
    points = pd.concat(panel.curves.values())
    for name, curve in panel.curves.items():
        ax.plot(list(curve.index), curve.to_numpy(), "o-", label=name, markersize=3)
    if np.isfinite(panel.chosen):
        ax.axvline(panel.chosen, color="black", linestyle="--", linewidth=0.8)
    ax.set(title=panel.title, xlabel=panel.varied, ylabel=panel.score)
    if _is_wide(points.index):
        ax.set_xscale("log")
        _plain_decades(ax.xaxis, points.index)
    else:
        ax.locator_params("x", nbins=5, integer=bool((points.index % 1 == 0).all()))
    if panel.score == LOSS and _is_wide(points):
        ax.set_yscale("log")
        _plain_decades(ax.yaxis, points)
    if any(panel.curves):
        ax.legend()


def _is_wide(values: Any) -> bool:
    return bool(0 < WIDE * values.min() < values.max())


def _plain_decades(axis: Any, values: Any) -> None:
    is_short = values.max() < WIDE**2 * values.min()
    axis.set_major_locator(LogLocator(subs=(1, 3)) if is_short else LogLocator(numticks=5))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")
