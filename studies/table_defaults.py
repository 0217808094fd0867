"""What the default on tables claims on noise and on a few strong effects, and how sure it is of classes."""

from collections.abc import Iterator

import numpy as np
from harness import Record, Run, Table

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor

# Rows, columns, and the number of effects of 1, beside noise of standard deviation 1.
DESIGNS = {"noise, 60 x 1000": (60, 1000, 0), "five effects, 80 x 500": (80, 500, 5)}
CLASS_DESIGNS = {
    "5 effects, 80 x 500": (80, 500, 5),
    "200 effects, 120 x 1000": (120, 1000, 200),
    "10 effects, 300 x 30": (300, 30, 10),
}
NEW_ROWS = 1000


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


def _calibration(run: Run, seed: int, design: str) -> Iterator[Record]:
    """The columns share five factors, and the effects give the true log odds a standard deviation of 2."""
    (n, p, count), rng = CLASS_DESIGNS[design], np.random.default_rng(seed)
    X = rng.normal(size=(n + NEW_ROWS, 5)) @ rng.normal(size=(5, p)) / 3 + rng.normal(size=(n + NEW_ROWS, p))
    odds = X[:, :count] @ rng.normal(size=count)
    y = 2 * odds / odds.std() + rng.logistic(size=len(X)) > 0
    stated = run.fit(EnvelopePLSClassifier(), X[:n], y[:n]).predict_proba(X[n:])
    yield {"stated": 100 * stated.max(axis=1).mean(), "right": 100 * np.mean(stated.argmax(axis=1) == y[n:])}


def calibration(run: Run) -> Iterator[Table]:
    """The probability that the default classifier states for its answers to new rows, and how often they are right."""
    results = run.simulate(_calibration, (100, 6), design=run.pick(list(CLASS_DESIGNS), ["200 effects, 120 x 1000"]))
    yield Table.of_measures("Answers to new rows, %", results, ["design"], ["stated", "right"])


STUDIES = {"table-default": claims, "table-calibration": calibration}
