"""The sections on held-out rows: the scores, the predictions, and the rows that stand out."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from widefit import plot
from widefit.core.types import Array
from widefit.core.wording import count
from widefit.envelope.diagnostics import UNUSUAL
from widefit.plot.held_out import MOST_PANELS
from widefit.plot.outliers import DISTANCES, unusual_rows
from widefit.report.blocks import Block, Table, first_of, number, p_value, picture, share
from widefit.validation import LEVEL, MODEL, Validation

SCORES = {"rmse": "RMSE", "r2": "R²", "accuracy": "Accuracy", "balanced_error": "Balanced error", "auc": "AUC"}
SCORES |= {"log_loss": "Log loss"}
MEASURES = {"rmse": "RMSE", "r2": "R²", "bias": "Bias", "slope": "Slope", "sep": "SEP", "rpd": "RPD"}
MEASURES |= {"rmse_of_means": "RMSE of a sample's mean"}
MOST_ROWS = 12
# A row whose own class was given less than this share of an even chance is a confident mistake.
UNLIKELY = 0.2


def scores(validation: Validation) -> Iterator[Block]:
    """The model against its baselines."""
    table = validation.scores
    formats = {name: number if name == "rmse" else share for name in SCORES if name in table}
    rows = [
        [str(name), *(show(row[key]) for key, show in formats.items()), "" if name == MODEL else _comparison(row)]
        for name, row in table.iterrows()
    ]
    if validation.is_external:
        caption = "Scores on the test set. The mean is that of the test set itself."
    else:
        folds = count(validation.folds.max() + 1, "fold")
        caption = f"Scores on held-out rows, from {folds}. All tuning was repeated without each fold."
    caption += f" The comparison is a two-sided paired t test at {2 * LEVEL:.0%}, on "
    caption += (
        "squared errors."
        if validation.classes is None
        else "Brier scores; against the mean, a test of ranks also counts."
    )
    if validation.classes is None and validation.observed.shape[1] > 1:
        caption += " RMSE pools the responses, and R² is their mean."
    yield Table(caption, ["Model", *(SCORES[key] for key in formats), "Against it, widefit is"], rows)


def _comparison(row: Any) -> str:
    least = min(row["p_better"], row["p_worse"])
    words = "not clearly different" if not least < LEVEL else "better" if row["p_better"] < LEVEL else "worse"
    p = p_value(min(1.0, 2 * least))
    return f"{words} (p {p if p.startswith('<') else '= ' + p})"


def predictions(validation: Validation, responses: list[str]) -> Iterator[Block]:
    """Predicted against observed, or the ROC curves and the confusion table."""
    if (classes := validation.classes) is not None:
        yield picture(plot.roc(validation), "ROC curves of the held-out probabilities. The dotted line is chance.")
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (validation.observed, validation.predictions[MODEL].argmax(axis=1)), 1)
        rows = [
            [str(label), *map(number, own), share(own[k] / (own.sum() or np.nan))]
            for k, (label, own) in enumerate(zip(classes, counts, strict=True))
        ]
        caption = "Held-out rows by their observed class (down) and their most probable class (across)."
        yield Table(caption, ["Observed", *map(str, classes), "Share correct"], rows)
        if len(classes) == 2:
            own = validation.scores.loc[MODEL]
            yield (
                f"For detecting “{classes[validation.positive]}”, the sensitivity is {share(own['sensitivity'])} and "
                f"the specificity {share(own['specificity'])}, where a row is given its more probable class."
            )
        return
    caption = "Each row's prediction by a model that had not seen it, in the response's units. The line is equality."
    if len(responses) > MOST_PANELS:
        caption += f" Of {len(responses)} responses, {MOST_PANELS} are shown, evenly spaced from the best to the worst."
    yield picture(plot.predictions(validation, responses), caption)
    if (measures := validation.by_response) is not None:
        rows = [
            [name, *((share if key in ("r2", "slope") else number)(value) for key, value in own.items())]
            for name, (_, own) in zip(responses, measures.iterrows(), strict=True)
        ]
        caption = (
            "Bias is the mean of predicted less observed, and the slope that of predicted on observed. SEP is the "
            "standard deviation of the errors, and RPD that of the observed values over SEP."
        )
        yield Table(caption, ["Response", *(MEASURES[key] for key in measures)], rows)


def mistakes(validation: Validation | None, responses: list[str], ids: list[str]) -> Iterator[Block]:
    """Rows that were predicted badly."""
    if validation is None:
        yield "Without validation there are no held-out residuals to check."
        return
    ids = [ids[row] for row in validation.rows]
    if validation.residuals is not None:
        yield _large_residuals(validation, validation.residuals, responses, ids)
    elif validation.classes is not None:
        yield _confident_mistakes(validation, validation.classes, ids)


def distant(model: Any, X: Any, ids: list[str], validation: Validation | None) -> Iterator[Block]:
    """Rows of a table that lie far from the others, and for a test set whether all have moved."""
    if are_new := bool(validation and validation.is_external):
        yield str(model.drift(X))
    found = model.distances(X)
    unusual, values = unusual_rows(model, found), found[DISTANCES].to_numpy()
    yield (
        f"Rows whose predictors lie far from the others' (beyond {UNUSUAL} robust standard deviations, or outside the "
        f"calibration): {len(unusual):,} of {len(ids):,}. Every row was used in the {'scores' if are_new else 'fit'}."
    )
    if model.n_components_:
        caption = (
            "Each row's distance from the centre within the model's components (across), and from those "
            "components (up), in the units of the predictors as fitted. Diamonds are the distant rows. A new sample "
            "beyond a dashed line is outside the calibration."
        )
        yield picture(plot.distances(model, X, ids), caption)
    if len(unusual):
        rows = [[ids[row], *map(number, values[row])] for row in unusual[:MOST_ROWS]]
        caption = "Distant rows." + first_of(len(unusual), MOST_ROWS, "farthest")
        yield Table(caption, ["Row", "Score distance", "Residual distance"], rows)


def _large_residuals(validation: Validation, z: Array, responses: list[str], ids: list[str]) -> Block:
    observed, predicted = validation.observed, validation.predictions[MODEL]
    worst, size = np.abs(z).argmax(axis=1), np.abs(z).max(axis=1)
    large = np.argsort(-size)[: np.count_nonzero(size > UNUSUAL)]
    if not len(large):
        return f"No held-out residual exceeds {UNUSUAL} robust standard deviations."
    rows = [
        [ids[row], responses[worst[row]], *(number(values[row, worst[row]]) for values in (observed, predicted, z))]
        for row in large[:MOST_ROWS]
    ]
    caption = f"Rows with a held-out residual beyond {UNUSUAL} robust standard deviations (SD)."
    header = ["Row", "Response", "Observed", "Predicted", "Residual in SD"]
    return Table(caption + first_of(len(large), MOST_ROWS, "largest"), header, rows)


def _confident_mistakes(validation: Validation, classes: Array, ids: list[str]) -> Block:
    observed, probabilities = validation.observed, validation.predictions[MODEL]
    own, limit = probabilities[np.arange(len(observed)), observed], UNLIKELY / len(classes)
    wrong = np.argsort(own)[: np.count_nonzero(own < limit)]
    if not len(wrong):
        return f"No held-out row was given a probability below {limit:.2g} for its own class."
    rows = [
        [ids[row], str(classes[observed[row]]), str(classes[probabilities[row].argmax()]), p_value(own[row])]
        for row in wrong[:MOST_ROWS]
    ]
    caption = f"Held-out rows that were given a probability below {limit:.2g} for their own class."
    header = ["Row", "Observed", "Predicted", "Probability of the observed"]
    return Table(caption + first_of(len(wrong), MOST_ROWS, "least likely"), header, rows)
