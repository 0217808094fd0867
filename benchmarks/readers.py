"""A wide table from its file to the matrix of numbers, beside a plain `pandas.read_csv`."""

import csv
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from timing import peak_mb, timed

from widefit.io.tables import read_table

ROWS, COLUMNS = 200, 20_000
# What each form passes to both `to_csv` and `read_csv`, and what only to `to_csv`.
FORMS = {
    "17 digits": ({}, {}),
    "6 decimals": ({}, {"float_format": "%.6f"}),
    "semicolons and decimal commas": ({"sep": ";", "decimal": ","}, {"float_format": "%.6f"}),
    "quoted names and ids": ({}, {"quoting": csv.QUOTE_NONNUMERIC}),
}


def matrix(path):
    table = read_table(path, ["sample"])
    return table.numbers(list(table.columns)[1:])


def rows():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, COLUMNS))).rename(columns=str)
    frame.index = pd.Index([f"s{row}" for row in range(ROWS)], name="sample")
    with TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, (dialect, style) in FORMS.items():
            frame.to_csv(path, **dialect, **style)
            seconds, values = timed(partial(matrix, path))
            peer_seconds, peer = timed(partial(pd.read_csv, path, **dialect))
            yield {
                "job": f"Read {ROWS} x {COLUMNS}, {name}",
                "seconds": seconds,
                "peer": "pandas.read_csv",
                "peer_seconds": peer_seconds,
                "accuracy": f"largest difference {np.abs(values - peer.iloc[:, 1:].to_numpy()).max():.1g}",
                "peak_mb": peak_mb(partial(matrix, path)),
            }
