import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from widefit.core.frames import as_frame, coded, column_names, levels_of

TABLE = pd.DataFrame(
    {
        "age": [61, 72, 58, 66],
        "arm": ["placebo", "Drug", "placebo", "low"],
        "smokes": [True, False, False, True],
        "seen": [datetime.date(1970, 1, day) for day in (1, 3, 11, 31)],
        "site": pd.Categorical([941, 2, 2, 941]),
    }
)


@pytest.mark.parametrize("convert", [lambda table: table, pa.table])
def test_any_frame_is_coded_alike(convert):
    frame = as_frame(convert(TABLE))
    found = coded(frame, levels_of(frame))
    assert list(column_names(convert(TABLE))) == list(TABLE)
    assert list(found) == ["age", "arm=low", "arm=placebo", "smokes", "seen", "site=941"]
    assert_array_equal(
        found.T, [[61, 72, 58, 66], [0, 0, 0, 1], [1, 0, 1, 0], [1, 0, 0, 1], [0, 2, 10, 30], [1, 0, 0, 1]]
    )


def test_arrays_and_series_are_no_frames():
    assert [as_frame(X) for X in (np.eye(2), [[1, 2]], TABLE["age"], None)] == [None] * 4


def test_new_rows_take_the_training_levels():
    levels = {"arm": ["placebo", "low", "high"]}
    assert_array_equal(coded(pd.DataFrame({"arm": ["High ", None]}), levels), [[0, 1], [np.nan, np.nan]])
    with pytest.raises(ValueError, match=r"'arm' holds 'medium'.*placebo, low, high"):
        coded(pd.DataFrame({"arm": ["low", "medium"]}), levels)


def test_text_that_spells_numbers_or_dates_has_no_levels():
    frame = pd.DataFrame({"n": ["1.5", "2", "2"], "day": ["1970-01-02", "1970-01-05", None], "id": ["07", "11", "07"]})
    assert levels_of(frame) == {"id": ["07", "11"]}
    assert_array_equal(coded(frame, levels_of(frame)).T, [[1.5, 2, 2], [1, 4, np.nan], [0, 1, 0]])
    censored = pd.DataFrame({"tau": ["210", ">1700", "350"]})
    with pytest.raises(ValueError, match="tau holds '>1700'"):
        coded(censored, levels_of(censored))
