"""A study's figure: its plotted tables as curves, or its gallery of coefficient images."""

from pathlib import Path
from textwrap import fill

from harness import Gallery, Table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

MARKERS = "osD^vP"
DPI = 80


def save_figure(results: list[Table | Gallery], path: Path) -> None:
    """Nothing is written for a study that has nothing to draw."""
    galleries = [result for result in results if isinstance(result, Gallery)]
    tables = [result for result in results if isinstance(result, Table) and result.plotted]
    if galleries or tables:
        path.parent.mkdir(parents=True, exist_ok=True)
        (_images(*galleries) if galleries else _panels(tables)).savefig(path, dpi=DPI)


def _panels(tables: list[Table]) -> Figure:
    figure = Figure((6 * len(tables), 3.8), layout="constrained")
    for axes, table in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables, strict=True):
        _curves(axes, table)
    return figure


def _curves(axes: Axes, table: Table) -> None:
    """Only our own runs are drawn, with bars of one Monte Carlo error."""
    for name, marker in zip(table.error, MARKERS, strict=False):
        axes.errorbar(table.mean.index, table.mean[name], table.error[name], marker=marker, markersize=4, label=name)
    axes.set(xlabel=table.mean.index.name, yscale="log")
    axes.set_title(fill(table.title, 60), fontsize=10)
    axes.yaxis.set(
        major_locator=LogLocator(subs=(1, 2, 3, 5, 7)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_formatter=NullFormatter(),
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def _images(gallery: Gallery) -> Figure:
    rows, columns = (list(dict.fromkeys(labels)) for labels in zip(*gallery.images, strict=True))
    figure = Figure((1.5 * len(columns) + 1, 1.5 * len(rows) + 0.3), layout="constrained")
    grid = figure.subplots(len(rows), len(columns), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for (row, column), image in gallery.images.items():
        drawn = grid[rows.index(row), columns.index(column)].imshow(image, cmap="RdBu_r", vmin=-1.5, vmax=1.5)
    for axes, row in zip(grid[:, 0], rows, strict=True):
        axes.set_ylabel(row)
    for axes, column in zip(grid[0], columns, strict=True):
        axes.set_title(column, fontsize=10)
    figure.colorbar(drawn, ax=grid, shrink=0.6, label="coefficient")
    return figure
