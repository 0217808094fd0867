"""A fitted working correlation at any visits, and the best linear prediction of a residual from earlier ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from widefit.core.checks import listing
from widefit.core.types import Array
from widefit.images.scans import Scans
from widefit.tensor.correlation import REPAIRED_EIGENVALUE, WORKING_CORRELATIONS, Independence, unpacked
from widefit.tensor.visits import Visits

# The correlations that depend on when the visits took place.
TIMED = ("ar1", "unstructured")
# Times that differ by less than this share of the usual gap between visits differ by rounding only.
SAME_TIME = 1e-6


@dataclass(frozen=True)
class FittedCorrelation:
    """`params` of the named correlation: for AR(1) over the time `step`, and if unstructured among `times`."""

    name: str
    params: Array
    step: float
    times: Array | None

    def matrix(self, times: Array) -> Array:
        """The correlations (k, k) of one subject's visits at `times` (k,)."""
        if self.name == "ar1":
            lags, rho = np.abs(times[:, None] - times) / self.step, self.params[0]
            # The cosine carries a negative rho to lags that are not whole, and keeps the matrix positive definite.
            return np.asarray(abs(rho) ** lags * np.cos(np.pi * lags * (rho < 0)))
        if self.times is not None:
            places = self._places(times, self.times)
            return unpacked(self.params, len(self.times))[np.ix_(places, places)]
        # More visits than any subject had in training narrow the range of a negative correlation.
        rho = max(self.params.sum(), (REPAIRED_EIGENVALUE - 1) / max(len(times) - 1, 1))
        return np.where(np.eye(len(times)), 1.0, rho)

    def on(self, visits: Visits) -> Independence:
        """The working correlation of all these visits."""
        params = self.params
        if self.name in TIMED:
            times = np.array([0, visits.step]) if self.name == "ar1" else visits.waves[0]
            params = self.matrix(times)[np.triu_indices(len(times), 1)]
        correlation = WORKING_CORRELATIONS[self.name](visits, params)
        return correlation if self.name == "unstructured" else correlation.at(params)

    def _places(self, times: Array, known: Array) -> Array:
        places = np.abs(times[:, None] - known).argmin(axis=1)
        if (unknown := np.abs(known[places] - times) > SAME_TIME * self.step).any():
            raise ValueError(
                f"times holds {listing(np.unique(times[unknown]))}, but correlation='unstructured' was fitted at "
                f"{listing(known)} only. Use those times, or fit with correlation='ar1'."
            )
        return np.asarray(places)


def check_distinct_times(scans: Scans, name: str) -> None:
    """Refuse two rows for one subject and time."""
    visits = Visits.of(scans.subjects, scans.times)
    if (visits.gaps == 0).any():
        first, second = (rows[visits.gaps == 0][0] for rows in visits.pairs(1))
        raise ValueError(
            f"Rows {first} and {second} of {name}, counting from 0, are both subject {scans.subjects[first]} at time "
            f"{visits.times[first]:g}. Correct one, or use correlation='exchangeable'."
        )


def check_history_is_earlier(scans: Scans, history: Scans) -> None:
    """Without times all of `history` counts as earlier, so it must not hold a visit that is to be forecast."""
    if (scans.times is not None and history.times is not None) or scans.images is not history.images:
        return
    known = set(zip(history.subjects.tolist(), history.rows.tolist(), strict=True))
    visits = zip(scans.subjects.tolist(), scans.rows.tolist(), strict=True)
    if repeated := [row for row, visit in enumerate(visits) if visit in known]:
        raise ValueError(
            f"Rows {listing(repeated)} of scans, counting from 0, are in history too, so their own responses would "
            "forecast them. Give both their times, or leave those visits out of history."
        )


def expected_residuals(correlation: FittedCorrelation, scans: Scans, history: Scans, residuals: Array) -> Array:
    """R[visit, earlier] R[earlier, earlier]^-1 residuals[earlier] for each row of `scans`, (rows,).

    Unless both have times, each subject's rows count as consecutive visits, those of `history` first.
    """
    subjects = pd.factorize(np.concatenate([history.subjects.astype(object), scans.subjects.astype(object)]))[0]
    given = None if scans.times is None or history.times is None else np.concatenate([history.times, scans.times])
    times, known = Visits.of(subjects, given).times, len(history)
    members = pd.Series(subjects[:known]).groupby(subjects[:known]).indices
    expected = np.zeros(len(scans))
    for row in range(known, len(subjects)):
        own = np.asarray(members.get(subjects[row], []), int)
        if (earlier := own[times[own] < times[row]]).size:
            R = correlation.matrix(times[[*earlier, row]])
            expected[row - known] = R[-1, :-1] @ np.linalg.solve(R[:-1, :-1], residuals[earlier])
    return expected
