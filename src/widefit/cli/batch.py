"""A table of rows to predict, in which a bad row does not stop the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widefit.cli.results import classes_of, predicted_columns
from widefit.core.types import Array
from widefit.tables.layout import Layout
from widefit.tables.rows import summary_labels
from widefit.tables.table import CellError, Table


@dataclass(frozen=True)
class Batch:
    """The `table`, the `layout` in its spellings, and how to `predict` some rows: values, and further columns."""

    table: Table
    layout: Layout
    predict: Callable[[Table], tuple[Array, dict[str, Any]]]

    def results(self) -> tuple[Array, dict[str, Any], Array]:
        """What `predict` gives for the rows that it can take, and for each row (rows,) why it cannot, or "".

        If it can take none, the first fault is raised.
        """
        ids = [name for name in self.layout.row_ids() if name in self.table.columns]
        words = summary_labels(self.table, ids)
        problems = np.array([word and f"the row looks like a summary, {word!r}" for word in words], object)
        problems[:] = "" if problems.all() else problems
        for row in np.flatnonzero(np.isin(self.table.lines, list(self.table.faults))):
            problems[row] = self.table.faults[self.table.lines[row]]
        first = None
        while len(rows := np.flatnonzero(problems == "")):
            try:
                return *self.predict(self.table.take(problems == "")), problems
            except CellError as error:
                first = first or error
                problems[rows[list(error.reasons)]] = list(error.reasons.values())
        raise ValueError(first or f"{self.table.path}, {self.table.place(0)}: {problems[0]}. Correct the table.")


def predicted(model: Any, X: Any) -> Array:
    """The predicted responses, or the probabilities of the classes."""
    return np.asarray(model.predict(X) if classes_of(model) is None else model.predict_proba(X))


def interval_columns(model: Any, X: Any, responses: Sequence[str]) -> dict[str, Array]:
    """NAME_low and NAME_high, the 95% prediction interval of each response, if the model holds held-out residuals."""
    if classes_of(model) is not None or model.residual_sizes_ is None:
        return {}
    lows, highs = (predicted_columns(limits, None, responses) for limits in model.predict_interval(X))
    pairs = zip(lows, highs, strict=True)
    return {f"{name}_{end}": limit for (name, low), (_, high) in pairs for end, limit in (("low", low), ("high", high))}
