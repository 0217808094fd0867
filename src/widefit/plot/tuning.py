"""The curves in `selection_`: how each candidate scored, and which was chosen."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from sklearn.utils.validation import check_is_fitted

from widefit.plot.style import GREY, panels, styled

LOSS = "Cross-validated loss"
ENVELOPE_SCORES = {"auto": "BIC", "bic": "BIC", "aic": "AIC", "lrt": "BIC", "cv": LOSS}
TENSOR_SCORES = {"bic": "Corrected BIC", "paper-bic": "BIC", "qic": "QIC", "aic": "Corrected AIC", "cv": LOSS}
# Positive values that span more than this ratio get a logarithmic axis.
WIDE = 10


class Panel(NamedTuple):
    """Scores, indexed by what was varied. `chosen` is a place on that axis, and `levels` are rivals' scores."""

    title: str
    varied: str
    score: str
    curves: dict[str, pd.Series]
    chosen: Any = None
    levels: tuple[tuple[str, float], ...] = ()


def has_selection(model: Any) -> bool:
    """Whether the fit compared candidates, so that `selection` has something to draw."""
    return bool(_panels(model))


@styled
def selection(model: Any) -> Figure:
    """The scores of the candidates in `selection_`, with a panel for each stage. Lower is better.

    A dashed line marks the model returned. It need not be at the minimum, since ties go to the simpler model.
    """
    found = _panels(model)
    if not found:
        raise ValueError("model compared no candidates, so it has no selection curve. Leave a setting at 'auto'.")
    figure, axes = panels(len(found), 2.4)
    for ax, panel in zip(axes, found, strict=True):
        _draw(ax, panel)
    return figure


def _panels(model: Any) -> list[Panel]:
    check_is_fitted(model)
    table = model.selection_.replace([np.inf, -np.inf], np.nan)
    source = _tensor if "rank" in table else _envelope if "route" in table else _baseline
    return [panel for panel in source(model, table) if len({x for own in panel.curves.values() for x in own.index}) > 1]


def _least(rows: pd.DataFrame, varied: str, score: str = "score") -> pd.Series:
    return rows.groupby(varied)[score].min().dropna()


def _baseline(model: Any, table: pd.DataFrame) -> Iterator[Panel]:
    table, final = table.assign(score=np.sqrt(table["score"])), table[table["chosen"]].iloc[0]
    for varied, label in (("n_components", "Components"), ("eta", "Threshold eta")):
        if varied in table:
            yield Panel(label, label, "Cross-validated RMSE", {"": _least(table, varied)}, final[varied])


def _envelope(model: Any, table: pd.DataFrame) -> Iterator[Panel]:
    stage = "standardised grid" if not model.scale and (model.x_scale_ != 1).any() else "grid"
    final, grid = table.iloc[-1], table[table["stage"] == stage]
    if len(grid):
        rivals = _least(table[table["stage"] == "validation"], "route", "cv_loss")
        levels = tuple((f"{route} route", loss) for route, loss in rivals.items())
        sizes, is_own = _least(grid, "n_kept", "cv_loss"), model.covariance_ == "ridge"
        kept = final["n_kept"] if is_own and final["n_kept"] else None
        yield Panel("Size of the screen", "Predictors kept", LOSS, {"ridge on a screen": sizes}, kept, levels)
        if kept:
            size = sizes.index[np.abs(sizes.index - kept).argmin()]
            shares = _least(grid[grid["n_kept"] == size], "ridge", "cv_loss")
            yield Panel(
                f"Ridge on {size:,.0f} predictors", "Ridge / total variance", LOSS, {"": shares}, shares.idxmin()
            )
    own, score = table[table["route"] == model.route_], ENVELOPE_SCORES[model.criterion]
    for stage, title in (("dense", "Dimension"), ("oracle", "Dimension, on those kept")):
        # A later row of the same dimension belongs to another search, whose scores do not compare.
        rows = own[own["stage"] == stage].drop_duplicates("n_components")
        label = LOSS if (stage, model.route_) == ("dense", "spice") else score
        yield Panel(title, "Components", label, {"": _least(rows, "n_components")}, final["n_components"])
    path = own[(own["stage"] == "path") & (own["n_components"] == final["n_components"]) & (own["alpha"] > 0)]
    curves = {f"exponent {power:g}": _least(rows, "n_kept") for power, rows in path.groupby("exponent")}
    label = "Corrected BIC" if model.criterion == "auto" else score
    yield Panel("Penalty path", "Predictors kept", label, curves, final["n_kept"])


def _tensor(model: Any, table: pd.DataFrame) -> Iterator[Panel]:
    final = table.iloc[-1]
    table = table.assign(score=table["score"].fillna(table["cv_loss"]))
    for stage, label in TENSOR_SCORES.items():
        rows = table[(table["criterion"] == stage) & table["rank"].notna()]
        yield Panel("Rank", "Rank", label, {"": _least(rows, "rank")}, final["rank"])
        rows = rows[(rows["rank"] == final["rank"]) & (rows["alpha"] > 0)]
        curves = {str(penalty): _least(own, "alpha") for penalty, own in rows.groupby("penalty")}
        alpha = final["alpha"] if final["penalty"] in curves else None
        yield Panel(f"Penalty at rank {final['rank']}", "Strength alpha", label, curves, alpha)
    scores = _least(table[table["score"].notna() & table["cv_loss"].notna()], "correlation")
    label = TENSOR_SCORES["qic" if model.criterion == "qic" else "bic"]
    yield Panel("Working correlation", "", label, {"": scores}, final["correlation"])


def _draw(ax: Axes, panel: Panel) -> None:
    points = pd.concat(panel.curves.values())
    is_numeric = pd.api.types.is_numeric_dtype(points.index)
    for name, curve in panel.curves.items():
        ax.plot(list(curve.index), curve.to_numpy(), "o-" if is_numeric else "o", label=name, markersize=3)
    for name, level in panel.levels:
        ax.axhline(level, color=GREY, linestyle=":", label=name)
    if panel.chosen is not None:
        ax.axvline(panel.chosen, color="black", linestyle="--", linewidth=0.8)
    ax.set(title=panel.title, xlabel=panel.varied, ylabel=panel.score)
    if not is_numeric:
        ax.set_xticks(range(len(points)), points.index, rotation=30, ha="right", rotation_mode="anchor")
    elif _is_wide(points.index):
        ax.set_xscale("log")
        _plain_decades(ax.xaxis, points.index)
    else:
        ax.locator_params("x", nbins=5, integer=bool((points.index % 1 == 0).all()))
    if panel.score.startswith("Cross") and _is_wide(points):
        ax.set_yscale("log")
        _plain_decades(ax.yaxis, points)
    if panel.levels or any(panel.curves):
        ax.legend()


def _is_wide(values: Any) -> bool:
    return bool(0 < WIDE * values.min() < values.max())


def _plain_decades(axis: Any, values: Any) -> None:
    is_short = values.max() < WIDE**2 * values.min()
    axis.set_major_locator(LogLocator(subs=(1, 3)) if is_short else LogLocator(numticks=5))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")
