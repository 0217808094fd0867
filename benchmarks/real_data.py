"""Held-out errors of the defaults on public data: `python benchmarks/real_data.py FOLDER`.

FOLDER holds `envelope/data` and `tensor/data`, with the files named below. A row's fold is its number, or its
subject's, modulo 5.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from widefit import SIMPLS, EnvelopePLSClassifier, EnvelopePLSRegressor, Scans, TensorGEEClassifier, TensorGEERegressor

# The file, the columns of the responses, and the first column of the predictors.
TABLES = {
    "gasoline": ("gasoline.csv", 0, 1),
    "tecator fat": ("tecator.csv", 1, 3),
    "corn moisture": ("corn.csv", 0, 2),
    "corn oil": ("corn.csv", 1, 2),
    "yeast": ("yeast.csv", slice(18), 18),
    "prostate": ("prostate.csv.gz", 0, 1),
}
STUDIES = ("dti_pasat", "covid_serology", "eeg_tres", "haxby_face_house")


def error(model, X, y, units):
    predicted = cross_val_predict(model, X, y, cv=PredefinedSplit(units % 5))
    if is_classifier(model):
        return f"accuracy {np.mean(predicted == y):.3f}"
    return f"RMSE {np.sqrt(np.mean((predicted - y) ** 2)):.4g}"


def main(folder):
    for name, (file, responses, first) in TABLES.items():
        table = pd.read_csv(folder / "envelope/data" / file).to_numpy()
        X, y = table[:, first:], table[:, responses]
        models = [EnvelopePLSClassifier()] if len(np.unique(y)) == 2 else [EnvelopePLSRegressor(), SIMPLS()]
        print(name, *(f"{type(model).__name__}: {error(model, X, y, np.arange(len(X)))}" for model in models), sep="; ")
    for name in STUDIES:
        with np.load(folder / "tensor/data" / f"{name}.npz") as data:
            scans, y = Scans(data["X"], data["subject"]), data["y"]
        model = TensorGEEClassifier() if len(np.unique(y)) == 2 else TensorGEERegressor()
        print(name, error(model, scans, y, scans.subjects), sep="; ")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
