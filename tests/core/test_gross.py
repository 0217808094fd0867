import numpy as np
import pytest

from widefit.core.gross import gross_values, warn_of_gross_values

ORDINARY = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "log-normal": lambda rng, shape: rng.lognormal(rng.normal(0, 2, shape[1]), 2.5, shape),
    "skewed counts": lambda rng, shape: rng.negative_binomial(0.3, 0.01, shape),
    "sparse": lambda rng, shape: rng.lognormal(0, 2, shape) * (rng.random(shape) < 0.1),
    "rare indicators": lambda rng, shape: rng.random(shape) < 0.03,
    "effect codes": lambda rng, shape: rng.integers(-1, 2, shape),
    "doses": lambda rng, shape: 10.0 ** rng.integers(-2, 4, shape),
}


@pytest.mark.parametrize("kind", ORDINARY)
@pytest.mark.parametrize("shape", [(25, 1), (40, 12), (60, 1500)])
def test_ordinary_columns_pass(kind, shape):
    rng = np.random.default_rng(0)
    assert [gross_values(ORDINARY[kind](rng, shape)) for _ in range(10)] == [[]] * 10


@pytest.mark.parametrize("width", [1, 8, 300])
@pytest.mark.parametrize("value", [-1, -9, -99, -9999, 999, 8888, 473.0, -1e5, 1e30])
def test_one_far_value_is_found(width, value):
    table = np.random.default_rng(1).normal(47, 3, (50, width))
    table[17, -1], table[3, 0] = value, np.nan
    assert gross_values(table) == [(17, width - 1)]


def test_a_code_is_found_in_many_rows_and_among_skewed_counts():
    table = np.random.default_rng(2).lognormal(7, 1.5, (80, 40)).round()
    table[::4, 5] = table[1::4, 9] = -99
    assert gross_values(table) == [tuple(cell) for cell in np.argwhere(table == -99)]


def test_a_row_in_other_units_is_found_and_named():
    table = np.random.default_rng(3).normal(0.5, 0.05, (40, 100))
    table[[4, 30]] *= 1000
    assert {row for row, _ in gross_values(table)} == {4, 30}
    with pytest.warns(UserWarning, match="in row 4, column 'c0'.*Rows 4, 30"):
        warn_of_gross_values(table, None, [f"c{at}" for at in range(100)])
