import numpy as np
import pytest
from envelope import truth
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from widefit import EnvelopePLSRegressor
from widefit.datasets import make_envelope


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", ["S", "concrete", "fiberpaper", "sales", "sat", "wheatprotein"])
def test_objective_is_no_larger_than_renvlp_s_best(peer, name, order):
    record, X, Y = peer(f"xenv_{name}")
    X = X[:, ::order]
    for fit in record["fits"][1:]:
        model = EnvelopePLSRegressor(fit["d"], alpha=0).fit(X, Y)
        value = truth.objective(X, Y, model.components_)
        best = fit.get("best_of_20_random_starts", fit)["objective"]
        assert value <= best + 1e-6
        assert model.objective_ == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("criterion", ["aic", "bic", "lrt"])
@pytest.mark.parametrize("name", ["fiberpaper", "sales"])
def test_dimension_agrees_with_renvlp(peer, name, criterion):
    record, X, Y = peer(f"xenv_{name}")
    model = EnvelopePLSRegressor(alpha=0, criterion=criterion).fit(X, Y)
    assert model.n_components_ == record["u_xenv"][f"u.{criterion}"]


@pytest.mark.parametrize("alpha", [0, 0.1, "auto"])
def test_extreme_dimensions_give_least_squares_and_the_mean(alpha):
    data = make_envelope(80, 8, 3)
    X, Y = data.data + 3, data.target
    assert_allclose(EnvelopePLSRegressor(8, alpha).fit(X, Y).predict(X), LinearRegression().fit(X, Y).predict(X))
    empty = EnvelopePLSRegressor(0, alpha).fit(X, Y)
    assert_allclose(empty.predict(X), np.tile(Y.mean(axis=0), (80, 1)))
    assert empty.transform(X).shape == (80, 0)


def test_oracle_is_stationary_in_the_objective_of_all_the_columns():
    data = make_envelope(100, 12, 2)
    model = EnvelopePLSRegressor(2, support=range(5)).fit(data.data, data.target)
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 2, 3, 4]
    assert np.abs(truth.gradient(data.data, data.target, model.components_)[:, :5]).max() < 1e-6


def test_coefficients_are_least_squares_on_the_scores():
    data = make_envelope(100, 12, 2)
    model = EnvelopePLSRegressor(2, scale=True).fit(data.data, data.target)
    scores = model.transform(data.data)
    assert_allclose(model.predict(data.data), LinearRegression().fit(scores, data.target).predict(scores))
    assert_allclose(model.components_ @ model.components_.T, np.eye(2), atol=1e-12)
    assert_allclose(scores.mean(axis=0), 0, atol=1e-12)
