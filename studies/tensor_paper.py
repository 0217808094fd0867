"""The simulations of Zhang, Li, Zhou, Zhou and Shen (2019), on shapes that we draw. "Paper" columns are theirs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from harness import Gallery, Record, Run, Table, relative_error
from sklearn.utils import Bunch

from widefit import Scans, TensorGEERegressor
from widefit.datasets import make_scans, make_signal

TABLE_1 = {
    "exchangeable": {50: 505.6, 100: 214.7, 150: 137.2},
    "ar1": {50: 669.1, 100: 247.1, 150: 141.6},
    "independence": {50: 513.0, 100: 234.2, 150: 147.2},
}
FIGURE_1 = {"square": 1, "tshape": 2, "disk": 3, "triangle": 3, "butterfly": 3}
# The rank of Table 1, and the largest that Figure 1 tries.
RANK = 3


def paper_estimator(rank: int | str, penalty: str | None = None, **others: Any) -> TensorGEERegressor:
    return TensorGEERegressor(rank, penalty=penalty, moments="plain", **others)


def fitted(run: Run, model: TensorGEERegressor, study: Bunch) -> TensorGEERegressor:
    return run.fit(model, Scans(study.images, study.subjects, study.times, study.covariates), study.y)


def _signal(run: Run, name: str) -> np.ndarray:
    if name == "butterfly" and run.shape is not None:
        return run.shape
    return make_signal(name, run.pick((64, 64), (12, 12)))


def _correlations(run: Run, seed: int, n: int, method: str) -> Iterator[Record]:
    study = make_scans(_signal(run, "butterfly"), n, 10, random_state=seed)
    model = TensorGEERegressor() if method == "Default" else paper_estimator(RANK, correlation=method)
    yield {"squared": np.sum((fitted(run, model, study).coef_ - study.coef) ** 2)}


def correlations(run: Run) -> Iterator[Table]:
    """Table 1: the butterfly at 10 visits, whose errors are exchangeable."""
    sizes = run.pick([50, 100, 150], [50])
    paper = run.simulate(_correlations, (4, 2), n=sizes, method=list(TABLE_1))
    default = run.simulate(_correlations, (2, 1), n=sizes, method=["Default"])
    table = Table.of("Table 1: summed squared error", pd.concat([paper, default]), ["n"], "squared")
    yield table.beside({f"Paper: {name}": errors for name, errors in TABLE_1.items()})
    signal = _signal(run, "butterfly")
    squares = np.linalg.svd(signal, compute_uv=False) ** 2
    limits = pd.DataFrame({"squared error": [squares.sum(), squares[RANK:].sum()]}, pd.Index([0, RANK], name="rank"))
    yield Table("The shape's best approximations", limits)


def _shapes(run: Run, seed: int, shape: str) -> Iterator[Record]:
    study = make_scans(_signal(run, shape), run.pick(500, 100), 4, random_state=seed)
    paper = fitted(run, paper_estimator("auto", criterion="paper-bic"), study)
    scores = paper.selection_.groupby("rank")["score"].min()
    capped = paper if paper.rank_ <= RANK else fitted(run, paper_estimator(int(scores.loc[:RANK].idxmin())), study)
    models = {"BIC to rank 3": capped, "BIC": paper, "Default": fitted(run, TensorGEERegressor(), study)}
    for method, model in models.items():
        error = relative_error(model.coef_, study.coef)
        yield {"method": method, "rank": model.rank_, "error": error, "coef": model.coef_}


def shapes(run: Run) -> Iterator[Table | Gallery]:
    """Figure 1: the rank chosen for each shape. As in the paper, there is one data set for each."""
    names = run.pick(list(FIGURE_1), ["square", "tshape"])
    results = run.simulate(_shapes, (1, 1), shape=names)
    yield Table.of("Figure 1: rank chosen", results, ["shape"], "rank").beside({"Paper": FIGURE_1})
    yield Table.of("Relative error", results, ["shape"], "error")
    truths = {("Truth", name): _signal(run, name) for name in names}
    yield Gallery(truths | {(row.method, row.shape): row.coef for row in results.query("seed == 0").itertuples()})


def _penalties(run: Run, seed: int, n: int) -> Iterator[Record]:
    study = make_scans(_signal(run, "tshape"), n, 4, random_state=seed)
    models = {"No penalty": paper_estimator(2), "SCAD": paper_estimator(2, "scad"), "Default": TensorGEERegressor()}
    for method, model in models.items():
        coef = fitted(run, model, study).coef_
        yield {"method": method, "error": relative_error(coef, study.coef), "coef": coef}


def penalties(run: Run) -> Iterator[Table | Gallery]:
    """Figure 3: the T shape at 4 visits, on few subjects."""
    results = run.simulate(_penalties, (3, 1), n=run.pick([75, 100, 125, 150], [40]))
    yield Table.of("Figure 3: relative error", results, ["n"], "error")
    yield Gallery({(row.method, f"n = {row.n}"): row.coef for row in results.query("seed == 0").itertuples()})


STUDIES = {"correlations": correlations, "shapes": shapes, "penalties": penalties}
