"""The compiled algebra, against NumPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from widefit.core.algebra import cholesky, invert, solve


def symmetric(values, seed):
    axes = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(values), len(values))))[0]
    return axes * values @ axes.T


@given(st.integers(1, 70), st.integers(0, 99))
def test_factors_and_inverses_of_ill_conditioned_matrices(size, seed):
    values = np.logspace(0, -8, size)
    matrix, inverse = symmetric(values, seed), np.zeros((size, size))
    assert_allclose(invert(matrix, inverse), np.log(values).sum(), atol=1e-6)
    assert_allclose(inverse @ matrix, np.eye(size), atol=1e-5)
    factor, right = np.tril(matrix), matrix.sum(axis=1)
    assert cholesky(factor)
    solve(factor, right)
    assert_allclose(right, 1, atol=1e-5)


@given(st.integers(1, 70), st.integers(0, 99))
def test_one_negative_eigenvalue_is_noticed(size, seed):
    matrix = symmetric(np.linspace(-0.01, 1, size), seed)
    assert np.isnan(invert(matrix, np.zeros((size, size))))
    assert not cholesky(matrix)


def test_an_empty_matrix_has_a_factor():
    assert cholesky(np.zeros((0, 0)))
