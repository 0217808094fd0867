"""Input as users really give it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor
from widefit.datasets import make_envelope


@pytest.fixture(scope="module", params=[(100, 12), (40, 80)], ids=["tall", "wide"])
def fitted(request):
    data = make_envelope(*request.param, noise=1, random_state=3)
    X = pd.DataFrame(data.data, columns=1100 + 2 * np.arange(request.param[1]))
    return EnvelopePLSRegressor().fit(X, data.target), X, data.target


@pytest.mark.parametrize("spelling", [int, float, str, "{:.1f}".format, " {} ".format, lambda name: name + 2e-13])
def test_wavelengths_reordered_respelled_or_extra(fitted, spelling):
    model, X, _ = fitted
    new = X.iloc[:, ::-1].rename(columns=spelling).assign(note="text")
    assert_allclose(model.predict(new), model.predict(X.to_numpy()))


def test_a_missing_wavelength_is_named_and_a_shifted_axis_interpolated(fitted):
    model, X, _ = fitted
    with pytest.raises(ValueError, match="lacks the columns 1104,"):
        model.predict(X.drop(columns=1104))
    axis = X.columns.to_numpy(float)
    at, near = (pd.DataFrame(np.outer([1, 2], ((own - 1100) / 100) ** 2), columns=own) for own in (axis, axis + 0.3))
    assert_allclose(model.predict(near), model.predict(at), atol=1e-9)


def test_respelling_must_be_unambiguous():
    data = make_envelope(50, 3, n_active=3)
    X = pd.DataFrame(data.data, columns=["Gene A", "cd4", "CD4"])
    model = EnvelopePLSRegressor(2, 0).fit(X, data.target)
    assert_allclose(model.predict(X.rename(columns={"Gene A": "genea"}).iloc[:, ::-1]), model.predict(X))
    with pytest.raises(ValueError, match="lacks the columns cd4"):
        model.predict(X.drop(columns="cd4"))
    with pytest.raises(ValueError, match="lacks the columns Gene A"):
        model.predict(X.rename(columns={"Gene A": "genea"}).assign(GENEA=0))
    with pytest.raises(ValueError, match="several columns named cd4"):
        model.predict(X[["Gene A", "cd4", "CD4", "cd4"]])


def test_columns_that_were_never_named():
    data = make_envelope(50, 6)
    X = pd.DataFrame(data.data)
    model = EnvelopePLSRegressor(2, 0).fit(X, data.target)
    for new in (X.iloc[:, ::-1], X.add_prefix("x")):
        assert_allclose(model.predict(new), model.predict(data.data))


def test_one_row_alone(fitted):
    model, X, _ = fitted
    assert_allclose(model.predict(X.iloc[[5]]), model.predict(X)[[5]])
    pd.testing.assert_frame_equal(model.distances(X.iloc[[5]]), model.distances(X).iloc[[5]])


@pytest.mark.parametrize(("shift", "y_unit", "x_unit"), [(25, 1, 1), (0, 1e-9, 1), (0, 1, 1e-6)])
def test_units_do_not_change_the_selection(fitted, shift, y_unit, x_unit):
    model, X, y = fitted
    other = EnvelopePLSRegressor().fit(X * x_unit, y * y_unit + shift)
    assert (other.route_, other.n_components_) == (model.route_, model.n_components_)
    assert_array_equal(other.support_, model.support_)
    assert_allclose(other.coef_ * x_unit / y_unit, model.coef_, atol=1e-4 * np.abs(model.coef_).max())
    assert_array_equal(other.distances(X * x_unit * 1.5)["outside"], model.distances(X * 1.5)["outside"])


@pytest.mark.parametrize("settings", [{}, {"scale": True}, {"criterion": "cv"}, {"covariance": "ridge"}])
def test_constant_nearly_constant_and_duplicated_columns(fitted, settings):
    _, X, y = fitted
    X = X.assign(constant=0.1, spike=np.eye(len(X))[0], copy=X[1100])
    model = EnvelopePLSRegressor(**settings).fit(X, y)
    assert model.coef_[-3] == 0
    assert np.isfinite(model.coef_).all()
    assert model.score(X, y) > 0


def test_a_constant_response_and_responses_that_sum_to_one(fitted):
    _, X, y = fitted
    assert_allclose(EnvelopePLSRegressor().fit(X, np.full(len(X), 0.1)).predict(X), 0.1)
    assert_allclose(EnvelopePLSRegressor().fit(X, np.column_stack([y, 1 - y])).predict(X).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("model", "values", "message"),
    [
        (EnvelopePLSClassifier(), ["ill"], "only one class, ill"),
        (EnvelopePLSClassifier(), [0, 0.5, 1, 2], "0.0, 0.5, 1.0, 2.0"),
        (EnvelopePLSRegressor(family="poisson"), [3, -1, -2], "-2.0, -1.0"),
        (EnvelopePLSRegressor(), [1, np.nan], "y has 10 missing"),
        (EnvelopePLSRegressor(7), [1, 2], "n_components=7.*from 0 to 6"),
        (EnvelopePLSRegressor(cv=21, criterion="cv"), [1, 2], "at most cv=20"),
    ],
)
def test_errors_state_the_values_or_the_limit(model, values, message):
    with pytest.raises(ValueError, match=message):
        model.fit(make_envelope(20, 6).data, np.resize(values, 20))


def test_triplicates_of_pure_noise_earn_no_credit():
    groups, explained = np.repeat(np.arange(40), 3), []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(40, 30))[groups] + rng.normal(0, 0.01, (120, 30))
        tried = EnvelopePLSRegressor().fit(X, rng.normal(size=40)[groups], groups).selection_
        explained.append(1 - tried["cv_loss"].fillna(0) @ tried["weight"])
    assert np.mean(explained) < 0.1


@pytest.mark.filterwarnings("ignore:The scores separate")
def test_rows_sorted_by_label():
    data = make_envelope(620, 8, family="binomial", random_state=3)
    order = np.argsort(data.target[:120])
    model = EnvelopePLSClassifier(criterion="cv", cv=2).fit(data.data[order], data.target[order])
    best = np.mean((data.data[120:] @ data.coef + data.intercept > 0) == data.target[120:])
    assert model.score(data.data[120:], data.target[120:]) > best - 0.06


def test_two_workers_give_the_same_fit(fitted):
    model, X, y = fitted
    assert_array_equal(EnvelopePLSRegressor(n_jobs=2).fit(X, y).coef_, model.coef_)


def test_a_spectrum_times_100_is_predicted_and_flagged(fitted):
    model, X, _ = fitted
    assert np.isfinite(model.predict(X * 100)).all()
    assert model.distances(X * 100)["outside"].all()
