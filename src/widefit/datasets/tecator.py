"""The Tecator meat spectra, which ship with the package."""

from importlib.resources import files

import pandas as pd
from sklearn.utils import Bunch

CONTENTS = ["water", "fat", "protein"]


def load_tecator() -> Bunch:
    """Near-infrared spectra of 215 meat samples, from a Tecator Infratec Food and Feed Analyzer.

    Returns `data`, a DataFrame of 100 absorbances named `nm850` to `nm1050`; `target`, a DataFrame of `water`, `fat`
    and `protein` in percent; and `DESCR`, which holds the permission note that must accompany any copy of the data.
    """
    folder = files("widefit.datasets")
    with (folder / "tecator.csv.gz").open("rb") as file:
        # The copy joins the columns into one block, so that adding a column draws no warning from pandas.
        table = pd.read_csv(file, compression="gzip").copy()
    note = (folder / "tecator.txt").read_text(encoding="utf-8")
    return Bunch(data=table.drop(columns=CONTENTS), target=table[CONTENTS], DESCR=note)
