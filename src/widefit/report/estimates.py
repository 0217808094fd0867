"""What the signs of the estimates mean, and how sure they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from widefit.core.inference import Inference
from widefit.report.blocks import Block, Table, first_of, interval, number, p_value

MOST_ROWS = 30
FALSE_DISCOVERIES = 0.05


def signs(model: Any) -> Iterator[str]:
    """Which class a coefficient's sign describes."""
    if is_classifier(model) and len(classes := model.classes_) == 2:
        yield f"A positive coefficient makes “{classes[1]}” more probable, and a negative one “{classes[0]}”."
    elif is_classifier(model):
        yield "Each class has its own coefficients. A positive one makes that class more probable than the others."


def uncertainty(inference: Inference | None, responses: list[str]) -> Iterator[Block]:
    """The inference table, or how to get it."""
    if inference is None:
        yield (
            "Standard errors and intervals were not computed. To get them, add “--inference auto” to the command, or "
            "pass the result of “model.inference(X, y)” to the report."
        )
        return
    if inference.conditional:
        yield (
            "These intervals take the rank, penalty and zeros as known, although they were chosen on the same data. "
            "They are therefore too narrow. The bootstrap allows for the selection."
        )
    if inference.method == "bootstrap":
        yield "Bootstrap intervals show how the estimates vary. They do not undo the shrinkage of a penalised fit."
    if len(inference.table):
        yield _inference_table(inference, responses)
    else:
        yield "No predictor was kept, so there is no estimate to list."


def _inference_table(inference: Inference, responses: list[str]) -> Table:
    table, level = inference.table, f"{100 * inference.level:g}%"
    note = first_of(len(table), MOST_ROWS, "with the smallest p-values")
    if note:
        table = table.iloc[np.lexsort([-(table["estimate"] / table["std_error"]).abs(), table["p_value"]])[:MOST_ROWS]]
    labels = table.index.to_frame(index=False)
    if "response" in labels:
        labels["response"] = np.array(responses)[labels["response"]]
    columns = {
        "Estimate": table["estimate"].map(number),
        "Standard error": table["std_error"].map(number),
        f"{level} interval": table["ci_low"].combine(table["ci_high"], interval),
        "p": table["p_value"].map(p_value),
    }
    if "selection_frequency" in table:
        columns["Kept in refits"] = table["selection_frequency"].map("{:.0%}".format)
    cells = pd.concat(
        [
            labels.astype(str).rename(columns=str.capitalize),
            pd.DataFrame({name: own.to_numpy() for name, own in columns.items()}),
        ],
        axis=1,
    )
    caption = f"Estimates by the {inference.method} method. The p-values are not adjusted for multiple tests.{note}"
    return Table(caption, list(cells.columns), cells.to_numpy().tolist())
