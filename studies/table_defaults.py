"""What the default on tables claims on noise and on a few strong effects."""

from collections.abc import Iterator

import numpy as np
from harness import Record, Run, Table

from widefit import EnvelopePLSRegressor

# Rows, columns, and the number of effects of 1, beside noise of standard deviation 1.
DESIGNS = {"noise, 60 x 1000": (60, 1000, 0), "five effects, 80 x 500": (80, 500, 5)}


def _claims(run: Run, seed: int, design: str) -> Iterator[Record]:
    (n, p, count), rng = DESIGNS[design], np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    model = run.fit(EnvelopePLSRegressor(), X, X[:, :count].sum(axis=1) + rng.normal(size=n))
    is_exact = np.array_equal(model.coef_ != 0, np.arange(p) < count)
    yield {"exact support": 100 * is_exact, "average": 100 * (model.route_ == "average")}


def claims(run: Run) -> Iterator[Table]:
    """On noise, the exact support is none, and the model then predicts the mean."""
    results = run.simulate(_claims, (200, 4), design=list(DESIGNS))
    yield Table.of_measures("The default, %", results, ["design"], ["exact support", "average"])


STUDIES = {"table-default": claims}
