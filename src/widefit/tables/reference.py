"""Join a second table, with a row for each sample, to a table of measurements."""

from dataclasses import replace

import numpy as np
import pandas as pd

from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.tables.records import BREAK, Records
from widefit.tables.table import Table


def matches(table: Table, reference: Table, id: str) -> Array:
    """For each row of `table`, the row of `reference` with its id, or -1."""
    key = reference.find(id)
    ids, keys = table.labels(id), pd.Index(reference.labels(key))
    reference.refuse(key, keys.duplicated(keep=False), "is an id that occurs more than once. Keep one row for each.")
    if ((places := keys.get_indexer(ids)) < 0).all():
        raise ValueError(
            f"No id of {table.path} ({listing(ids, 3)}) is in {reference.path} ({listing(keys, 3)}). "
            "Write the ids alike in both."
        )
    return np.asarray(places)


def joined(table: Table, reference: Table, responses: list[str]) -> Table:
    """`table` with the `responses`, and the columns that it lacks, from the same rows of `reference`.

    They are annotations, so none becomes a predictor unless it is named.
    """
    responses = list(map(reference.find, responses))
    taken = [name for name in reference.columns if name in responses or table.spelled(name) not in table.columns]
    replaced, count = set(map(table.spelled, responses)), len(taken)
    columns = {name: at + count for name, at in table.columns.items() if name not in replaced}
    cells = np.column_stack([reference.text(taken), np.fromiter(table.records, object)])
    return replace(
        table,
        columns=columns | {name: at for at, name in enumerate(taken)},
        values=np.hstack([reference.cells(taken), table.values]),
        records=Records.of(map(BREAK.join, cells)),
        width=table.width + count,
        annotations=table.annotations.union(taken),
        categorical=table.categorical | reference.categorical,
        reference=replace(reference, columns={name: reference.columns[name] for name in taken}),
    )
