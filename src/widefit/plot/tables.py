"""The coefficients of a model fitted on a table: along the spectrum, or by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.utils.validation import check_is_fitted

from widefit.core.inference import Inference
from widefit.core.types import Array
from widefit.envelope.base import ComponentModel
from widefit.plot.style import BAND, BLUE, GREY, MOST_VECTOR_MARKS, WIDTH, outcomes, plain, styled
from widefit.spectra.preprocessing import Spectra

# More responses than this share one heat map.
MOST_PANELS = 4
MOST_DOTS, MOST_ROW_LABELS = 20, 25
# A step along the axis of more than this many usual steps is a gap, which no line should cross.
GAP = 10
AXIS_LABELS = {"nm": "Wavelength (nm)", "µm": "Wavelength (µm)", "cm-1": "Wavenumber (cm⁻¹)", "ppm": "Shift (ppm)"}
# By custom, these axes run from high to low.
REVERSED = ("cm-1", "ppm")


def on_axis(model: Any) -> Array:
    """Which columns (p,) have a place on a spectral axis, within any range that preprocessing keeps."""
    if model.axis_ is None:
        return np.zeros(len(model.support_), bool)
    ranges = model.preprocess.ranges if isinstance(model.preprocess, Spectra) else [(-np.inf, np.inf)]
    return np.any([(low <= model.axis_) & (model.axis_ <= high) for low, high in ranges], axis=0)


def axis_label(model: Any) -> str:
    """The name and unit of the spectral axis."""
    return AXIS_LABELS.get(model.axis_unit_, "Wavelength, in the units of the headers")


def column_names(model: Any) -> Array:
    """The predictors' names (p,), or their numbers from 0."""
    return np.char.add("column ", np.arange(len(model.support_)).astype(str)) if model.terms_ is None else model.terms_


def bands_are_kept(model: Any) -> bool:
    """Whether `bands_` are the wavelengths that the model kept, and not merely the more important of all."""
    return bool(model.bands_["n_kept"].sum() == (model.support_ & np.isfinite(model.axis_)).sum())


@styled
def coefficients(model: Any, responses: Sequence[str] = (), inference: Inference | None = None) -> Figure:
    """The coefficients of a table's model, with the intervals of `inference` if it is given.

    Spectra are drawn along their axis, under the mean spectrum, with the kept bands shaded. Other columns get a dot
    plot of the 20 largest coefficients, for each standard deviation if the columns were scaled. More than four
    responses or classes share a heat map, in which each is divided by its largest coefficient.
    """
    check_is_fitted(model)
    if not isinstance(model, ComponentModel):
        raise ValueError(f"model is a {type(model).__name__}, whose coefficients are an image. Use coefficient_map.")
    layers = [model.coef_] if inference is None else [model.coef_, inference.ci_low, inference.ci_high]
    values = np.array([np.atleast_2d(layer) for layer in layers])
    values[np.isinf(values)] = np.nan
    names, spectral = outcomes(model, responses, values.shape[1]), on_axis(model)
    others = np.flatnonzero(model.components_.any(axis=0) & ~spectral)
    is_map, heights = len(names) > MOST_PANELS, []
    if spectral.any():
        heights.append(4.8 if is_map else 1.9 + 1.35 * len(names))
    if len(others) or not heights:
        heights.append(4.6 if is_map and len(others) else 0.9 + 0.16 * min(len(others), MOST_DOTS))
    figure = Figure((WIDTH, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    if spectral.any():
        _spectrum(parts[0], model, values, names)
    if len(others):
        _largest(parts[-1], model, others, values * model.x_scale_, names)
    elif not spectral.any():
        figure.text(0.5, 0.5, "No predictor was kept, so every coefficient is zero.", ha="center", color=GREY)
    return figure


def _spectrum(figure: Any, model: Any, values: Array, names: list[str]) -> None:
    """`values` (1 or 3, r, p) holds the coefficients, and then their limits."""
    columns = np.flatnonzero(on_axis(model))
    columns = columns[np.argsort(model.axis_[columns], kind="stable")]
    x, kept, is_map = model.axis_[columns], model.support_[columns], len(names) > MOST_PANELS
    step = float(np.median(np.diff(x))) if len(x) > 1 else 1.0
    gaps, many = np.flatnonzero(np.diff(x) > GAP * step) + 1, len(x) > MOST_VECTOR_MARKS
    halves = np.minimum(np.diff(x, prepend=x[0] - step, append=x[-1] + step), GAP * step) / 2
    starts, ends = x - halves[:-1], x + halves[1:]

    def broken(curve: Array) -> Array:
        return np.insert(curve, gaps, np.nan)

    ratios = [1, 2.4] if is_map else [1.1] + [1] * len(names)
    top, *axes = figure.subplots(len(ratios), 1, sharex=True, height_ratios=ratios)
    top.plot(broken(x), broken(model.x_mean_[columns]), color="black", linewidth=1, rasterized=many)
    top.set_ylabel("Mean spectrum" + (",\npreprocessed" if model.preprocess else ""))
    shaded = ((model.bands_[["start"]].to_numpy() <= x) & (x <= model.bands_[["end"]].to_numpy())).any(axis=0)
    note = " (shaded)" if bands_are_kept(model) else "; the more important bands are shaded"
    top.set_title(f"{kept.sum():,} of {len(x):,} variables kept" + (note if 0 < shaded.mean() < 1 else ""))
    if 0 < shaded.mean() < 1:
        runs = _runs(starts[shaded], ends[shaded], np.ptp(x) / MOST_VECTOR_MARKS)
        for ax in [top] if is_map else [top, *axes]:
            ax.broken_barh(runs, (0, 1), transform=ax.get_xaxis_transform(), color=BAND, linewidth=0.3, zorder=0)
    if is_map:
        edges = np.insert(np.append(starts, ends[-1]), gaps, ends[gaps - 1])
        _heat_map(figure, axes[0], edges, np.insert(values[0][:, columns], gaps, 0, axis=1), names)
    for ax, name, (coef, *limits) in zip(axes * (not is_map), names, values[..., columns].swapaxes(0, 1), strict=False):
        ax.axhline(0, color=GREY, linewidth=0.5)
        if kept.all() or kept.sum() > MOST_VECTOR_MARKS / 5:
            if limits:
                ax.fill_between(broken(x), *map(broken, limits), color=BLUE, alpha=0.2, linewidth=0, rasterized=many)
            ax.plot(broken(x), broken(coef), color=BLUE, linewidth=1, rasterized=many)
        else:
            low, high = (limit[kept] for limit in limits) if limits else (0, coef[kept])
            ax.vlines(x[kept], low, high, color=BLUE, linewidth=0.8)
            ax.plot(x[kept], coef[kept], "o", color=BLUE, markersize=2.5)
        ax.set(ylabel="Coefficient", title=f"{plain(name, 50)}, per unit of the spectrum")
    axes[-1].set_xlabel(axis_label(model))
    top.set_xlim((ends[-1], starts[0]) if model.axis_unit_ in REVERSED else (starts[0], ends[-1]))
    figure.align_ylabels()


def _runs(starts: Array, ends: Array, unseen: float) -> Array:
    """The start and width (runs, 2) of ordered cells, joined across gaps too narrow to see."""
    parted = starts[1:] - ends[:-1] > unseen
    first, last = starts[np.append(True, parted)], ends[np.append(parted, True)]
    return np.column_stack([first, last - first])


def _largest(figure: Any, model: Any, columns: Array, values: Array, names: list[str]) -> None:
    size = np.abs(_relative(values[0][:, columns])).max(axis=0)
    shown = columns[np.argsort(-size, kind="stable")[:MOST_DOTS]]
    labels, places = [plain(name) for name in column_names(model)[shown]], np.arange(len(shown))
    if len(names) > MOST_PANELS:
        ax = figure.subplots()
        _heat_map(figure, ax, np.arange(len(shown) + 1) - 0.5, values[0][:, shown], names)
        ax.set_xticks(places, labels, rotation=60, ha="right", rotation_mode="anchor")
        return
    axes = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for ax, name, (coef, *limits) in zip(axes, names, values[..., shown].swapaxes(0, 1), strict=True):
        ax.axvline(0, color=GREY, linewidth=0.5)
        if limits:
            ax.hlines(places, *limits, color=BLUE, linewidth=1)
        ax.plot(coef, places, "o", color=BLUE)
        ax.grid(axis="y", color="#e5e7eb", linewidth=0.5)
        ax.set(title=plain(name, 80 // len(names)), axisbelow=True)
        ax.locator_params(axis="x", nbins=max(3, 8 // len(names)))
    axes[0].set_yticks(places, labels)
    axes[0].set_ylim(len(shown) - 0.5, -0.5)
    unit = "standard deviation" if (model.x_scale_ != 1).any() else "unit"
    figure.supxlabel(f"Coefficient, per {unit} of the predictor")


def _relative(coef: Array) -> Array:
    largest = np.abs(coef).max(axis=1, keepdims=True)
    return coef / np.where(largest > 0, largest, 1)


def _heat_map(figure: Any, ax: Axes, edges: Array, coef: Array, names: list[str]) -> None:
    """Where columns outnumber pixels, each cell shows the largest of its columns, so that none vanishes."""
    starts = np.arange(0, coef.shape[1], -(-coef.shape[1] // (MOST_VECTOR_MARKS // 3)))
    high, low = (extreme.reduceat(_relative(coef), starts, axis=1) for extreme in (np.maximum, np.minimum))
    rows, cells = np.arange(len(names) + 1) - 0.5, np.where(high >= -low, high, low)
    mesh = ax.pcolormesh(edges[[*starts, -1]], rows, cells, cmap="RdBu_r", vmin=-1, vmax=1, rasterized=True)
    ticks = range(0, len(names), -(-len(names) // MOST_ROW_LABELS))
    ax.set_yticks(ticks, [plain(names[j]) for j in ticks])
    ax.invert_yaxis()
    figure.colorbar(mesh, ax=ax, label="Coefficient / largest in its row", aspect=30, pad=0.02)
