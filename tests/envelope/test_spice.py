import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import covariance
from sklearn.exceptions import ConvergenceWarning

from widefit.core.data import Data
from widefit.core.families import family_named
from widefit.datasets import make_envelope
from widefit.envelope import espls
from widefit.envelope.objective import glasso, spice
from widefit.envelope.objective.glasso import graphical_lasso


def spice_moments(X, Y):
    return spice.spice_moments(Data.of(X, Y, family_named("gaussian")))


def spice_covariance(X):
    return spice.spice_covariance(Data.of(X, X[:, 0], family_named("gaussian")))


def walks(n, p, seed=0):
    """Collinear columns, as in spectra: neighbours have correlations above 0.999."""
    rng = np.random.default_rng(seed)
    return 30 * rng.standard_normal((n, 1)) + rng.standard_normal((n, p)).cumsum(axis=1)


def matrix(values, axes):
    return axes.T * values @ axes


def assert_optimal(R, penalty):
    """W is within the penalty of R, and on that bound, with the right sign, wherever its inverse is not zero."""
    W, _, converged = graphical_lasso(R, penalty)
    assert converged
    assert np.linalg.eigvalsh(W)[0] > 0
    assert_array_equal(np.diag(W), 1)
    assert np.abs(W - R).max() <= penalty + 1e-6
    K = np.linalg.inv(W)
    edges = (np.abs(K) > 1e-3 * np.abs(K).max()) & ~np.eye(len(R), dtype=bool)
    assert_allclose((W - R)[edges], penalty * np.sign(K[edges]), atol=1e-5)


@given(st.integers(3, 40), st.integers(2, 30), st.floats(0.05, 0.9))
def test_graphical_lasso_is_optimal(n, p, penalty):
    assert_optimal(np.corrcoef(np.random.default_rng(n).standard_normal((p, n))), penalty)


@pytest.mark.parametrize("penalty", [0.02, 0.1, 0.5])
def test_graphical_lasso_is_optimal_on_collinear_and_copied_columns(penalty):
    X = walks(30, 60)
    assert_optimal(np.corrcoef(np.column_stack([X, X[:, :3], -X[:, 5]]).T), penalty)


@pytest.mark.parametrize("penalty", [0.05, 0.25])
def test_graphical_lasso_agrees_with_scikit_learn(penalty):
    R = np.corrcoef(make_envelope(60, 15).data.T)
    expected = covariance.graphical_lasso(R, penalty, tol=1e-9, enet_tol=1e-12)[0]
    assert_allclose(graphical_lasso(R, penalty).correlation, expected, atol=1e-6)


def test_covariance_follows_the_order_and_units_of_the_columns():
    X = walks(20, 30)
    X -= X.mean(axis=0)
    values, axes = spice_covariance(X)
    assert (np.diff(values) <= 0).all()
    assert_allclose(np.diag(matrix(values, axes)), X.var(axis=0))
    units = np.geomspace(0.1, 10, 30)
    other = matrix(*spice_covariance((X * units)[:, ::-1]))[::-1, ::-1]
    assert_allclose(other / np.outer(units, units), matrix(values, axes), rtol=1e-4)


@pytest.mark.parametrize("collinear", [False, True])
def test_fits_follow_the_paper_s_formulas(collinear):
    data = make_envelope(30, 40, 3, noise=1)
    X, Y = data.data + collinear * walks(30, 40), data.target
    centred, responses = X - X.mean(axis=0), Y - Y.mean(axis=0)
    S = matrix(*spice_covariance(centred))
    M = matrix(*spice_covariance(centred - responses @ np.linalg.lstsq(responses, centred)[0]))
    moments = spice_moments(X, Y)
    for fit in (
        espls.fit_dense(moments, 2),
        espls.fit_oracle(moments, np.arange(40) < 5, 2),
        espls.fit_sparse(moments, 2, None, "bic"),
    ):
        G = fit.components.T
        assert fit.converged
        value = np.linalg.slogdet(G.T @ M @ G)[1] + np.linalg.slogdet(G.T @ np.linalg.solve(S, G))[1]
        assert fit.objective == pytest.approx(value, abs=1e-5)
        assert_allclose(
            fit.equation.coef.T, G @ np.linalg.solve(G.T @ S @ G, G.T @ centred.T @ responses / 30), atol=1e-8
        )


@pytest.mark.parametrize("r", [5, 37, 100])
def test_wide_design_is_recovered(r):
    errors, mistakes = [], []
    for seed in range(8):
        data = make_envelope(40, 60, r, noise=1, random_state=seed)
        fit = espls.fit_sparse(spice_moments(data.data, data.target), 2, None, "bic")
        errors.append(np.linalg.norm(fit.equation.coef - data.coef) / np.linalg.norm(data.coef))
        mistakes.append((fit.components.any(axis=0) != data.components.any(axis=0)).sum())
    assert np.mean(errors) < 0.4
    assert np.mean(mistakes) < 1


def test_constants_and_exact_fits():
    X = make_envelope(20, 30).data
    X[:, 1] = 0.1
    fit = espls.fit_sparse(spice_moments(X, 2 * X[:, :1]), 1, None, "bic")
    assert_allclose(fit.equation.coef[0], 2 * (np.arange(30) == 0), atol=1e-4)
    assert fit.equation.coef[0, 1] == 0
    assert not espls.fit_sparse(spice_moments(X, np.full((20, 2), 0.1)), 1).equation.coef.any()
    assert not espls.fit_sparse(spice_moments(np.ones((20, 3)), X), 1).equation.coef.any()


def test_an_unfinished_graphical_lasso_is_reported(monkeypatch):
    monkeypatch.setattr(glasso, "MAX_SWEEPS", 1)
    X = walks(20, 30)
    with pytest.warns(ConvergenceWarning, match="graphical lasso"):
        spice_covariance(X - X.mean(axis=0))


def test_too_many_columns_are_refused():
    data = make_envelope(10, spice.MOST_SPICE_COLUMNS + 1, 2)
    with pytest.raises(ValueError, match=r"at most 2000 columns.*covariance='ridge'"):
        spice_moments(data.data, data.target)
