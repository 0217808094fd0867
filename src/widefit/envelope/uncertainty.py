"""Parts of a table model's `inference`: tests of a spectrum's bands, and the table of results."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from widefit.core.data import Data
from widefit.core.inference import Uncertainty, false_discovery_rates, wald
from widefit.core.types import Array
from widefit.spectra.axis import stretches

# A spectrum is tested in about this many bands, and in fewer where each would have less than this many groups.
BANDS, GROUPS_FOR_A_BAND = 20, 4


def band_tests(data: Data, positions: Array, level: float) -> pd.DataFrame:
    """Whether the mean of each band adds to the other bands' means. `positions` (p,) is NaN for other predictors.

    The estimate is the change in the linear predictor when the whole band rises by 1.
    """
    from widefit.envelope.debiased import debiased  # Imported here, so that predicting does not wait for numba.

    count, total = max(1, min(BANDS, data.n_groups // GROUPS_FOR_A_BAND)), np.isfinite(positions).sum()
    runs = [own for run in stretches(positions) for own in np.array_split(run, max(1, count * len(run) // total))]
    means = np.column_stack([data.X[:, run].mean(axis=1) for run in runs])
    found = debiased(replace(data, X=np.hstack([means, data.X[:, np.isnan(positions) & data.varying]])))
    estimate, r = found.estimate[:, : len(runs)], len(found.estimate)
    tests = wald(estimate, found.std_error[:, : len(runs)], level, found.df)
    columns = {"start": [positions[run[0]] for run in runs] * r, "end": [positions[run[-1]] for run in runs] * r}
    table = pd.DataFrame(
        columns | {name: own.ravel() for name, own in ({"estimate": estimate} | tests._asdict()).items()}
    )
    table["q_value"] = false_discovery_rates(tests.p_value.ravel())
    return table if r == 1 else table.set_axis(pd.Index(np.repeat(range(r), len(runs)), name="response"))


def table_of(columns: dict[str, Array], listed: Array, names: Array, responses: tuple[str, Any]) -> pd.DataFrame:
    """A row for each `listed` term (p,), from arrays (r, p). `responses` holds their kind and their labels."""
    kind, labels = responses
    index = pd.Index(names[listed], name="predictor")
    if len(labels) > 1:
        index = pd.MultiIndex.from_product([labels, names[listed]], names=[kind, "predictor"])
    shape = len(labels), len(names)
    return pd.DataFrame({name: np.broadcast_to(own, shape)[:, listed].ravel() for name, own in columns.items()}, index)


def in_units(found: Uncertainty, scale: Array) -> Uncertainty:
    """For columns that were divided by `scale` (p,), the result on the columns themselves."""
    return Uncertainty(*np.divide(found, scale))._replace(p_value=found.p_value)
