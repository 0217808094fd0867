"""The map of decline, and the test and weights for drop-out."""

from collections.abc import Iterator

import numpy as np
from harness import Record, Run, Table, relative_error
from scipy import special

from widefit import Scans, TensorGEERegressor

SUBJECTS, VISITS = 150, 4
LEVEL, DECLINE = np.zeros((2, 12, 12))
LEVEL[2:5, 2:6], DECLINE[7:10, 6:10] = 0.5, 0.2
WHO, YEARS = np.repeat(np.arange(SUBJECTS), VISITS), np.tile(np.arange(VISITS, dtype=float), SUBJECTS)


def _decline(run: Run, seed: int, method: str) -> Iterator[Record]:
    """Each subject's baseline scan serves all their visits, of which a fifth are missed."""
    rng, slope = np.random.default_rng(seed), DECLINE * (method == "decline")
    images = (5 + rng.normal(size=(SUBJECTS, *LEVEL.shape)))[WHO]
    y = np.tensordot(images, LEVEL) + YEARS * np.tensordot(images, slope) + rng.normal(size=SUBJECTS)[WHO]
    seen = rng.random(len(WHO)) < 0.8
    scans, y = Scans(images, WHO, YEARS)[seen], (y + rng.normal(size=len(y)))[seen]
    # The null's many draws name their settings, since `association` takes little from the fit.
    settings = {} if slope.any() else {"rank": 1, "penalty": "fused", "alpha": 1.0}
    model = run.fit(TensorGEERegressor(time_effect=True, **settings), scans, y)
    shown = 100.0 * model.association(scans, y, slope=True).labels.any()
    slope_error = relative_error(model.slope_coef_, slope) if slope.any() else np.nan
    yield {"level's error": relative_error(model.coef_, LEVEL), "slope's error": slope_error, "slope shown, %": shown}


def decline(run: Run) -> Iterator[Table]:
    """Separate regions set the level and the decline."""
    for method, counts in {"decline": (50, 1), "no decline": (200, 4)}.items():
        results = run.simulate(_decline, counts, method=[method])
        yield Table.of_measures(method.capitalize(), results, ["method"], list(results.columns[2:]))


def _dropout(run: Run, seed: int, leaving: str) -> Iterator[Record]:
    """The true slope is -1, subjects differ in level and slope, and about 45% have left by the last visit."""
    rng, n = np.random.default_rng(seed), 2 * SUBJECTS
    who, years = np.repeat(np.arange(n), VISITS), np.tile(np.arange(VISITS, dtype=float), n)
    images = rng.normal(size=(len(who), 3, 3))
    y = (
        0.5 * images[:, 0, 0]
        + rng.normal(size=n)[who]
        + years * rng.normal(-1, 0.3, n)[who]
        + rng.normal(0, 0.7, len(who))
    )
    odds = -2.3 - 0.6 * y if leaving == "by the last response" else np.full(len(y), -1.5)
    leaves = (rng.random(len(y)) < special.expit(odds)).reshape(n, VISITS)
    seen = (np.cumsum(leaves, axis=1) == leaves).ravel()
    scans, found = Scans(images, who, years, years)[seen], {}
    for name, dropout in {"plain": None, "weighted": "weighted"}.items():
        model = run.fit(TensorGEERegressor(1, penalty=None, dropout=dropout), scans, y[seen])
        row = model.inference(scans, y[seen]).table.iloc[1]
        found |= {
            f"{name} slope": row["estimate"],
            f"{name} covers, %": 100.0 * (row["ci_low"] <= -1 <= row["ci_high"]),
        }
    yield found | {"left, %": 100 * model.dropout_.share, "test rejects, %": 100.0 * (model.dropout_.p_value < 0.05)}


def dropout(run: Run) -> Iterator[Table]:
    """300 subjects, who leave at random or when they do badly."""
    results = run.simulate(_dropout, (200, 8), leaving=["at random", "by the last response"])
    yield Table.of_measures("A slope of -1 under drop-out", results, ["leaving"], list(results.columns[2:]))


STUDIES = {"decline": decline, "dropout": dropout}
