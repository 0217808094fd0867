"""Figures of a `Validation`: predictions for rows that the fit had not seen."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import auc, roc_curve

from widefit.plot.style import BLUE, COLOURS, GREY, MOST_VECTOR_MARKS, panels, plain, response_names, styled
from widefit.validation import MEAN, MODEL, Validation

MOST_PANELS = 6


@styled
def predictions(validation: Validation, responses: Sequence[str] = ()) -> Figure:
    """Held-out predictions against the observed values, with a panel for each response.

    Of more than six responses, six are shown, evenly spaced in rank from the best R² to the worst.
    """
    if validation.by_response is None:
        raise ValueError("validation is of a classifier, which has no such figure. Use roc.")
    names = response_names(responses, validation.observed.shape[1])
    rmse, r2 = validation.by_response[["rmse", "r2"]].to_numpy().T
    shown = np.arange(len(names))
    if len(names) > MOST_PANELS:
        shown = np.argsort(-r2)[np.linspace(0, len(names) - 1, MOST_PANELS).round().astype(int)]
    figure, axes = panels(len(shown), 3.4 if len(shown) < 3 else 2.5)
    for ax, j in zip(axes, shown, strict=True):
        observed, predicted = validation.observed[:, j], validation.predictions[MODEL][:, j]
        ends = [min(observed.min(), predicted.min()), max(observed.max(), predicted.max())]
        ax.plot(ends, ends, color=GREY, linewidth=0.7)
        many = len(observed) * len(shown) > MOST_VECTOR_MARKS
        ax.plot(observed, predicted, "o", color=BLUE, alpha=0.6, markeredgewidth=0, rasterized=many)
        name = plain(names[j], 20)
        ax.set(xlabel=f"Observed {name}", ylabel=f"Predicted {name}", box_aspect=1)
        ax.set_title(f"RMSE {rmse[j]:.3g}" + ("" if np.isnan(r2[j]) else f", R² {r2[j]:.3f}"))
    return figure


@styled
def roc(validation: Validation) -> Figure:
    """Held-out ROC curves: of the model and its baselines for two classes, else of each class against the rest."""
    classes, found = validation.classes, validation.predictions
    if classes is None:
        raise ValueError("validation is of a regression, which has no ROC curve. Use predictions.")
    if len(classes) == 2 and validation.positive is not None:
        title = f"Detecting {plain(classes[validation.positive])}"
        curves = [(name, validation.positive, probabilities) for name, probabilities in found.items() if name != MEAN]
    else:
        title = "Each class against the rest"
        curves = [(label, k, found[MODEL]) for k, label in enumerate(classes)]
    figure, (ax,) = panels(1, 3.4)
    ax.plot([0, 1], [0, 1], ":", color=GREY, linewidth=0.7)
    lines, labels = [], []
    for at, (name, k, probabilities) in enumerate(curves):
        if not 0 < np.mean(validation.observed == k) < 1:
            continue
        false, true, _ = roc_curve(validation.observed == k, probabilities[:, k])
        dashes = ("-", "--", ":")[at // len(COLOURS) % 3]
        is_own = len(classes) == 2 and name == MODEL
        lines += ax.plot(false, true, dashes, linewidth=2 if is_own else 1, zorder=2 + is_own)
        labels.append(f"{plain(name, 20)}, AUC {auc(false, true):.3f}")
    ax.set(xlabel="1 - specificity", ylabel="Sensitivity", title=title, box_aspect=1)
    if 0 < len(lines) <= 2 * len(COLOURS):
        figure.set_figwidth(5.6)
        ax.legend(lines, labels, loc="lower left", bbox_to_anchor=(1, 0))
    return figure
