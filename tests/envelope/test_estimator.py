import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

from widefit import EnvelopePLSRegressor, load
from widefit.datasets import make_envelope

DATA = make_envelope(200, 20, 3, random_state=1)
X, Y = DATA.data, DATA.target
FRAME = pd.DataFrame(X).add_prefix("x")
ROUTES = pytest.mark.parametrize(
    "settings", [{}, {"alpha": 0}, {"alpha": 0.01}, {"scale": True}, {"support": range(6)}]
)


@ROUTES
def test_constant_columns_get_exactly_zero(settings):
    model = EnvelopePLSRegressor(**settings).fit(np.insert(X, 5, 0.1, axis=1), Y)
    assert not model.coef_[:, 5].any()
    assert model.coef_[:, :5].all()


@ROUTES
@pytest.mark.parametrize("column", [0, 10])
def test_duplicated_columns_give_a_sound_fit(settings, column):
    doubled = np.column_stack([X[:, column], X])
    model = EnvelopePLSRegressor(**settings).fit(doubled, Y)
    assert model.score(doubled, Y) > 0.9 * EnvelopePLSRegressor(**settings).fit(X, Y).score(X, Y)


def test_constant_and_dependent_responses_change_nothing():
    coef = EnvelopePLSRegressor().fit(X, Y).coef_
    model = EnvelopePLSRegressor().fit(X, np.column_stack([Y, Y.sum(axis=1), np.full(200, 0.1)]))
    assert_allclose(model.coef_, np.vstack([coef, coef.sum(axis=0), np.zeros(20)]), atol=1e-6)


@ROUTES
def test_nothing_to_learn_gives_the_mean(settings):
    assert_allclose(EnvelopePLSRegressor(**settings).fit(X, np.full(200, 0.1)).predict(X), 0.1)
    assert_allclose(EnvelopePLSRegressor(**settings).fit(np.ones_like(X), Y[:, 0]).predict(X), Y[:, 0].mean())


@pytest.mark.parametrize("width", [1, 2, 20])
def test_a_response_without_noise_is_recovered(width):
    y = X[:, :width] @ np.linspace(1, 2, width)
    assert_allclose(EnvelopePLSRegressor().fit(X[:, :width], y).predict(X[:, :width]), y, atol=1e-3)


def test_shapes_follow_y():
    assert EnvelopePLSRegressor().fit(X, Y[:, 0]).coef_.shape == (20,)
    assert EnvelopePLSRegressor().fit(X, Y[:, :1]).predict(X).shape == (200, 1)
    assert cross_val_score(EnvelopePLSRegressor(2), FRAME, Y, cv=2).min() > 0


def test_columns_are_matched_by_name():
    model = EnvelopePLSRegressor(support=["x0", "x1", "x2", "x3", "x4"]).fit(FRAME, Y)
    assert_allclose(model.predict(FRAME.iloc[:, ::-1].assign(note="text")), model.predict(X))
    with pytest.raises(ValueError, match="lacks the columns x7"):
        model.predict(FRAME.drop(columns="x7"))
    with pytest.raises(ValueError, match="3 columns"):
        model.predict(X[:, :3])
    assert not hasattr(model.set_params(support=None).fit(X, Y), "feature_names_in_")


def test_a_saved_model_predicts_without_numba(tmp_path):
    model, file = EnvelopePLSRegressor().fit(FRAME, Y), tmp_path / "model.npz"
    model.save(file)
    assert_array_equal(load(file).predict(FRAME), model.predict(FRAME))
    script = "import sys, widefit; widefit.load(sys.argv[1]).predict([[0] * 20]); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, file], check=True, timeout=60)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 21),
        ("n_components", 1.5),
        ("alpha", -1),
        ("alpha", np.nan),
        ("family", "gamma"),
        ("link", "probit"),
        ("covariance", "robust"),
        ("criterion", "best"),
        ("scale", "yes"),
        ("support", [20]),
        ("support", ["x0"]),
        ("support", []),
        ("support", [True, False]),
    ],
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        EnvelopePLSRegressor(**{name: value}).fit(X, Y)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.where(X[3, 4] == X, np.nan, X), Y, "X has 1 missing.*row 3, column 4"),
        (FRAME.astype("Float64").mask(X[3, 4] == X), Y, "X has 1 missing"),
        (X, np.full(200, np.inf), "y has 200 missing"),
        (X, Y[1:], "y has 199 entries"),
        (X[:, 0], Y, "X has shape"),
        (X, Y[:, :, None], "y has shape"),
        (X, None, "y is None"),
        (FRAME.assign(note="text"), Y, "X must hold only real numbers"),
        (FRAME.rename(columns={"x1": "x0"}), Y, "several columns named x0"),
        (X[:23], Y[:23], "23 samples"),
    ],
)
def test_bad_data_is_explained(X, y, message):
    with pytest.raises(ValueError, match=message):
        EnvelopePLSRegressor().fit(X, y)
