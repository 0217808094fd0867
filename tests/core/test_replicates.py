import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from widefit.core.replicates import find_replicates


def walks(rng, rows, columns=90):
    return rng.standard_normal((rows, columns)).cumsum(axis=1)


def test_exact_copies_are_grouped_whatever_their_response():
    rng = np.random.default_rng(0)
    sample = rng.permutation(np.r_[np.arange(50), 3, 3, 17])
    assert_array_equal(find_replicates(walks(rng, 50)[sample], rng.standard_normal(53)), pd.factorize(sample)[0])


@pytest.mark.parametrize("levels", [None, 2, 4])
@pytest.mark.parametrize("most", [2, 6])
def test_near_copies_with_one_response_are_grouped(levels, most):
    rng = np.random.default_rng(1)
    sample = rng.permutation(np.repeat(np.arange(40), rng.integers(1, most + 1, 40)))
    Y = rng.standard_normal(40) if levels is None else np.eye(levels)[np.arange(40) % levels]
    X = walks(rng, 40)[sample] + 0.1 * rng.standard_normal((len(sample), 90))
    assert_array_equal(find_replicates(X, Y[sample]), pd.factorize(sample)[0])


def test_replicates_are_found_under_a_baseline_that_differs_between_scans():
    rng, sample = np.random.default_rng(2), np.repeat(np.arange(25), 4)
    X = rng.standard_normal((25, 90))[sample] + 0.4 * rng.standard_normal((100, 90)) + rng.normal(0, 20, (100, 1))
    assert_array_equal(find_replicates(X, rng.standard_normal(25)[sample]), sample)


def series(rng, doses, runs):
    dose = np.repeat(doses, runs)
    return np.outer(dose, walks(rng, 1)) + 0.01 * rng.standard_normal((len(dose), 90)), dose


def classes(rng, count):
    codes = np.arange(120) % count
    spread = rng.uniform(0.1, 1, (count, 1))[codes]
    return 10 * walks(rng, count)[codes] + spread * rng.standard_normal((120, 90)), np.eye(count)[codes]


INDEPENDENT = {
    "few doses": lambda rng: series(rng, [0, 1, 2, 4, 8], 12),
    "many doses": lambda rng: series(rng, np.arange(24), 3),
    "tight classes": lambda rng: classes(rng, 3),
    "small classes": lambda rng: classes(rng, 20),
    "factorial": lambda rng: (rng.integers(0, 3, (150, 4)), rng.integers(0, 2, 150)),
    "one column": lambda rng: (rng.standard_normal((300, 1)).round(1), rng.poisson(2, 300)),
    "indicators": lambda rng: (np.c_[rng.integers(0, 2, (200, 6)), rng.normal(size=200)], rng.integers(0, 2, 200)),
    "sparse counts": lambda rng: (rng.poisson(0.02, (150, 300)), rng.integers(0, 2, 150)),
    "log-normal": lambda rng: (rng.lognormal(size=(150, 12)), rng.poisson(3, 150)),
    "long tails": lambda rng: (rng.lognormal(0, 2.5, (60, 10)) * (rng.random((60, 10)) < 0.8), rng.poisson(1, 60)),
    "dilutions": lambda rng: series(rng, 3.0 ** np.arange(10), 4),
    "rounded response": lambda rng: (walks(rng, 100), rng.standard_normal(100).round(1)),
    "constant": lambda rng: (np.ones((20, 5)), np.ones(20)),
    "two rows": lambda rng: (walks(rng, 2), np.ones(2)),
}


@pytest.mark.parametrize("kind", INDEPENDENT)
def test_independent_rows_stay_apart(kind):
    for seed in range(5):
        assert find_replicates(*INDEPENDENT[kind](np.random.default_rng(seed))) is None


def test_real_scans_in_triplicate_are_found(shared):
    task = np.load(shared / "tasks/spectra/raman_fishoil.npz")
    assert_array_equal(find_replicates(task["X"], task["y"]), pd.factorize(task["groups"])[0])
