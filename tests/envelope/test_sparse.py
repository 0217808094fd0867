from itertools import islice

import numpy as np
import pytest
from envelope import truth
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning

from widefit import EnvelopePLSRegressor
from widefit.core.data import Data
from widefit.core.families import family_named
from widefit.datasets import load_tecator, make_envelope
from widefit.envelope.objective.moments import Moments
from widefit.envelope.solvers import multistart, path, sparse

DATA = make_envelope(200, 20, 3, random_state=1)
X, Y = DATA.data, DATA.target


@pytest.mark.parametrize(("name", "r", "d"), [("S", 3, 2), ("M", 5, 3)])
@pytest.mark.parametrize(("given_d", "criterion"), [(True, "bic"), (True, "auto"), (False, "auto")])
def test_stored_workloads_keep_exactly_the_true_predictors(shared, name, r, d, given_d, criterion):
    X, Y = truth.read(shared / f"envelope/workloads/{name}.csv", r)
    model = EnvelopePLSRegressor(d if given_d else "auto", criterion=criterion).fit(X, Y)
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 2, 3, 4]
    assert model.n_components_ == d
    assert truth.optimality_gap(model, X, Y) < 1e-6


@pytest.mark.parametrize("alpha", ["auto", 1e-8, 1e-4, 0.01, 1e3])
@pytest.mark.parametrize("d", [1, 2, 4])
def test_optimality(d, alpha):
    assert truth.optimality_gap(EnvelopePLSRegressor(d, alpha, route="paper").fit(X, Y), X, Y) < 1e-6


@pytest.mark.parametrize("alpha", [1e-3, 0.1])
@pytest.mark.parametrize(("name", "r"), [("sat_design", 1), ("yeast", 18)])
def test_optimality_on_collinear_data(shared, name, r, alpha):
    X, Y = truth.read(shared / f"envelope/data/{name}.csv", r)
    assert truth.optimality_gap(EnvelopePLSRegressor(2, alpha).fit(X, Y), X, Y) < 1e-6


@pytest.mark.parametrize("d", [1, 3, "auto"])
def test_spectra_converge(d):
    data = load_tecator()
    model = EnvelopePLSRegressor(d).fit(data.data, data.target["fat"])
    assert model.converged_
    peer = PLSRegression(model.n_components_ if d != "auto" else 10, scale=False).fit(data.data, data.target["fat"])
    assert model.score(data.data, data.target["fat"]) > peer.score(data.data, data.target["fat"]) - 0.02


def test_newton_system_matches_finite_differences():
    rng = np.random.default_rng(0)
    G, penalty, kept = rng.standard_normal((2, 20)), rng.uniform(size=20), np.arange(20)
    objective = Moments.of(Data.of(X, Y, family_named("gaussian"))).objective

    def system(G):
        return sparse._newton_system(
            objective.M, objective.N, G @ [objective.M, objective.N, np.eye(20)], penalty, kept
        )

    def value(G):
        return truth.objective(X, Y, G) + penalty @ np.linalg.norm(G, axis=0)

    step = 1e-6 * rng.standard_normal(G.shape)
    (gradient, pieces), lower = system(G), np.zeros((G.size, G.size))
    sparse._hessian(pieces, 0.0, lower)
    hessian = np.tril(lower) + np.tril(lower, -1).T
    assert np.vdot(gradient, step) == pytest.approx((value(G + step) - value(G - step)) / 2, rel=1e-6)
    assert_allclose(hessian @ step.ravel(), (system(G + step)[0] - system(G - step)[0]).ravel() / 2, atol=1e-12)


@given(st.permutations(range(20)), st.integers(-8, 8), st.integers(-8, 8))
def test_order_and_units_do_not_matter(order, x_power, y_power):
    base = EnvelopePLSRegressor().fit(X, Y)
    model = EnvelopePLSRegressor().fit((X[::-1, order] + 7) * 10.0**x_power, Y[::-1] * 10.0**y_power)
    assert_array_equal(model.support_, base.support_[order])
    assert_allclose(model.coef_ * 10.0 ** (x_power - y_power), base.coef_[:, order], atol=1e-5)


def test_a_fit_cut_short_warns(monkeypatch):
    monkeypatch.setattr(path, "MAX_ITER", 1)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not EnvelopePLSRegressor(2, 1e-4).fit(X, Y).converged_


def test_many_components_on_spectra_are_stationary_in_few_steps():
    data = load_tecator()
    objective = Moments.of(
        Data.of(data.data.to_numpy(), data.target["fat"].to_numpy(), family_named("gaussian"))
    ).objective
    chart = path.Chart.around(multistart.search(objective, 21, effort=0).basis).raised(8.0)
    for alpha, fit in islice(path.path(objective, chart), 4):
        finished = path.solve(objective, chart, alpha, fit.basis)
        assert finished.converged
        assert fit.n_iter + finished.n_iter < path.MAX_ITER / 8
