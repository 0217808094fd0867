import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge, lars_path
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_predict

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor
from widefit.core import lasso
from widefit.core.folds import make_folds
from widefit.datasets import load_tecator, make_envelope


def spectra(n, p, seed=0):
    rng = np.random.default_rng(seed)
    peaks = np.exp(-(((np.linspace(0, 1, p) - rng.uniform(size=(8, 1))) / 0.1) ** 2))
    amounts = rng.uniform(size=(n, 8))
    return amounts @ peaks + 1e-3 * rng.standard_normal((n, p)), amounts[:, 0] + 0.01 * rng.standard_normal(n)


def by_fifths(model, X, y):
    return cross_val_predict(model, X, y, cv=PredefinedSplit(np.arange(len(X)) % 5))


@given(st.integers(0, 1000), st.booleans())
def test_supports_are_those_of_scikit_learn_s_lasso_path(seed, collinear):
    X, y = spectra(30, 50, seed)
    X = X if collinear else np.random.default_rng(seed).standard_normal(X.shape)
    columns, y = np.ascontiguousarray(((X - X.mean(axis=0)) / X.std(axis=0)).T / np.sqrt(30)), y - y.mean()
    table = lasso.follow(columns, y, 6, np.zeros(0))[0]
    coefs = lars_path(columns.T, 1e4 * y, method="lasso", max_iter=48)[2]
    expected = {}
    for middle in (coefs[:, 1:] + coefs[:, :-1]).T:
        support = np.flatnonzero(np.abs(middle) > 1e-9)
        if len(support) > 6:
            break
        expected[len(support)] = support
    for size, support in expected.items():
        assert_array_equal(np.sort(table[size - 1, :size]), support)


def test_the_ridge_envelope_of_full_dimension_is_ridge_regression():
    X, y = spectra(20, 60)
    model = EnvelopePLSRegressor(19, 0, covariance="ridge").fit(X, y)
    assert model.route_ == "ridge"
    assert_allclose(model.coef_, Ridge(20 * model.ridge_).fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize(("p", "noise", "route"), [(10, 2, "paper"), (60, 1, "stepwise")])
@pytest.mark.parametrize("r", [5, 100])
def test_few_rows_and_many_responses_give_the_true_support(p, noise, route, r):
    fits = [make_envelope(40, p, r, noise=noise, random_state=seed) for seed in range(10)]
    models = [EnvelopePLSRegressor(2).fit(data.data, data.target) for data in fits]
    assert sum(model.route_ == route for model in models) >= 9
    assert sum(np.flatnonzero(model.support_).tolist() == [0, 1, 2, 3, 4] for model in models) >= 8


def test_defaults_beat_tuned_pls_on_tecator():
    data = load_tecator()
    fat = data.target["fat"].to_numpy()
    assert np.sqrt(np.mean((by_fifths(EnvelopePLSRegressor(), data.data, fat) - fat) ** 2)) < 2.61


@pytest.mark.parametrize(
    ("name", "first", "responses", "best_peer"),
    [("gasoline", 1, [0], 0.233), ("corn", 2, [0], 0.00034), ("corn", 2, [1], 0.018), ("yeast", 18, range(18), 0.426)],
)
def test_defaults_are_close_to_the_best_peer(shared, name, first, responses, best_peer):
    table = pd.read_csv(shared / f"envelope/data/{name}.csv").to_numpy()
    X, Y = table[:, first:], table[:, responses]
    assert np.sqrt(np.mean((by_fifths(EnvelopePLSRegressor(), X, Y) - Y) ** 2)) <= 1.1 * best_peer


def test_prostate_is_classified_well(shared):
    table = pd.read_csv(shared / "envelope/data/prostate.csv.gz").to_numpy()
    X, y, errors = table[:, 1:], table[:, 0], 0
    for fold in range(5):
        test = np.arange(len(X)) % 5 == fold
        model = EnvelopePLSClassifier().fit(X[~test], y[~test])
        errors += np.sum(model.predict(X[test]) != y[test])
    assert errors / len(X) <= 0.08


@pytest.mark.parametrize("shape", [(60, 8), (30, 80)])
@pytest.mark.parametrize("alpha", ["auto", 0, 0.01])
@pytest.mark.parametrize("criterion", ["auto", "cv", "bic"])
@pytest.mark.parametrize("covariance", ["auto", "ridge", "spice"])
def test_every_combination_of_arguments_learns(shape, alpha, criterion, covariance):
    n, p = shape
    data = make_envelope(n + 200, p, 3, noise=0.5, random_state=3)
    X = data.data / np.where(np.arange(p) < 5, 1, 20)
    model = EnvelopePLSRegressor(alpha=alpha, criterion=criterion, covariance=covariance, cv=3)
    assert model.fit(X[:n], data.target[:n]).score(X[n:], data.target[n:]) > 0.7
    assert covariance in ("auto", model.covariance_)
    assert model.selection_["weight"].sum() == pytest.approx(1)
    assert model.route_ == "average" or model.selection_.query("chosen")["route"].tolist() == [model.route_]
    assert_allclose(model.components_ @ model.components_.T, np.eye(model.n_components_), atol=1e-8)


def test_a_known_support_holds_on_wide_data():
    data = make_envelope(30, 80, 3, noise=0.5)
    model = EnvelopePLSRegressor(support=range(5)).fit(data.data, data.target)
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 2, 3, 4]


def test_the_sample_covariance_is_refused_without_an_inverse():
    with pytest.raises(ValueError, match="more than 61 samples"):
        EnvelopePLSRegressor(covariance="sample").fit(*spectra(20, 60))


def test_memory_follows_the_table():
    X, y = spectra(150, 20_000)
    EnvelopePLSRegressor().fit(X[:, :50], y)
    tracemalloc.start()
    EnvelopePLSRegressor().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.nbytes


@given(st.integers(5, 40), st.integers(2, 5), st.integers(0, 100))
def test_folds_keep_groups_whole_and_classes_even(units, cv, seed):
    groups = np.repeat(np.arange(units), 3)
    classes = (groups < units // 2).astype(int)
    folds = make_folds(cv, len(groups), groups, classes, 2, seed)
    assert_array_equal(np.bincount(np.concatenate([test for _, test in folds])), 2)
    assert all(not set(groups[train]) & set(groups[test]) for train, test in folds)
    assert np.ptp([classes[test].sum() for _, test in folds]) <= 3


def test_a_splitter_is_used_as_it_is():
    assert [test.tolist() for _, test in make_folds(KFold(2), 4)] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("seed", range(4))
def test_many_dropped_columns_do_not_hide_a_weak_dimension(seed):
    data = make_envelope(1000, 300, 5, 3, noise=1, random_state=seed)
    Y = data.target - data.data @ data.coef.T
    Y += data.data @ data.components.T @ (np.array([[4], [2], [0.25]]) * np.eye(3, 5))
    model = EnvelopePLSRegressor().fit(data.data, Y)
    assert (model.route_, model.n_components_) == ("paper", 3)


def test_columns_in_mixed_units_are_not_silenced():
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((600, 1)) + 2 * rng.standard_normal((600, 40))
    X, y = Z * np.logspace(-3, 3, 40), Z.mean(axis=1) + 0.3 * rng.standard_normal(600)
    model = EnvelopePLSRegressor().fit(X[:50], y[:50])
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_)
    assert model.score(X[50:], y[50:]) > Ridge(50).fit(Z[:50], y[:50]).score(Z[50:], y[50:]) - 0.1
