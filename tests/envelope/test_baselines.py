import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from widefit import SIMPLS, SparsePLS, load
from widefit.datasets import make_envelope
from widefit.envelope.solvers import pls

both = pytest.mark.parametrize("kind", [SIMPLS, SparsePLS])


def assert_matches(model, fit):
    beta = np.array(fit["beta"]).T
    assert_allclose(model.coef_, beta, rtol=0, atol=1e-6 * np.abs(beta).max())
    assert_allclose(model.intercept_, fit["intercept"], rtol=1e-6, atol=1e-6)


def spectra(n, p, seed=0):
    """Overlapping peaks with little noise: the condition number is about 1e7."""
    rng = np.random.default_rng(seed)
    peaks = np.exp(-(((np.linspace(0, 1, p) - np.linspace(0, 1, 25)[:, None]) / 0.2) ** 2))
    amounts = rng.uniform(size=(n, 25))
    return amounts @ peaks + 1e-6 * rng.standard_normal((n, p)), amounts[:, [5, 15]]


@pytest.mark.parametrize("name", ["S", "fiberpaper", "gasoline", "tecator", "wheatprotein"])
def test_simpls_matches_r(peer, name):
    record, X, Y = peer(f"simpls_{name}")
    for fit in record["fits"]:
        assert_matches(SIMPLS(fit["ncomp"]).fit(X, Y), fit)


@pytest.mark.parametrize("name", ["S", "gasoline", "wheatprotein", "yeast"])
def test_sparse_pls_matches_r(peer, name):
    record, X, Y = peer(f"spls_{name}")
    for fit in record["fits"]:
        model = SparsePLS(fit["K"], fit["eta"], scale=fit["scale_x"]).fit(X, Y)
        assert_matches(model, fit)
        assert_array_equal(np.flatnonzero(model.support_), fit["active_zero_based"])


@given(st.integers(8, 200), st.integers(5, 40), st.integers(1, 4), st.booleans())
def test_one_response_gives_nipals_and_no_threshold_gives_simpls(n, p, d, scale):
    data = make_envelope(n, p, random_state=n)
    expected = PLSRegression(d, scale=scale).fit(data.data, data.target).predict(data.data)
    for model in (SIMPLS(d, scale=scale), SparsePLS(d, 0, scale=scale)):
        assert_allclose(model.fit(data.data, data.target).predict(data.data), expected, atol=1e-7)


@pytest.mark.parametrize(("n", "p"), [(400, 50), (40, 120)])
@pytest.mark.parametrize("responses", [0, slice(None)])
def test_all_components_give_least_squares_on_collinear_data(n, p, responses):
    X, Y = spectra(n, p)
    y = Y[:, responses]
    design = np.column_stack([np.ones(n), X])
    model = SIMPLS(p).fit(X, y)
    assert_allclose(model.predict(X), design @ np.linalg.lstsq(design, y)[0], atol=1e-5)
    assert_allclose(model.components_ @ model.components_.T, np.eye(model.n_components_), atol=1e-12)


def test_copied_columns_share_their_coefficient():
    data = make_envelope(30, 5, 2)
    model = SIMPLS(10).fit(np.tile(data.data, 2), data.target)
    assert model.n_components_ == 5
    assert_allclose(model.coef_, np.tile(LinearRegression().fit(data.data, data.target).coef_ / 2, 2), atol=1e-9)


@both
def test_scores_are_those_of_separate_fits_in_each_fold(kind):
    data, groups = make_envelope(40, 8, 2), np.arange(40) // 4
    model = kind(cv=GroupKFold(4), scale=True, n_jobs=2).fit(data.data, data.target, groups)
    table = model.selection_
    assert table.score[table.chosen].item() == pytest.approx(table.score.min())
    for row in (
        table.drop(columns=["chosen", "route", "cv_loss", "weight"]).sample(4, random_state=0).to_dict("records")
    ):
        score = row.pop("score")
        predicted = cross_val_predict(kind(**row, scale=True), data.data, data.target, groups=groups, cv=GroupKFold(4))
        assert score == pytest.approx(np.mean((predicted - data.target) ** 2))


def test_tuning_looks_further_when_the_error_still_falls():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 40)) * np.geomspace(1, 1e-3, 40)
    assert SIMPLS().fit(X, X @ np.geomspace(1, 1e3, 40)).n_components_ > 30


def test_tuned_sparse_pls_finds_a_sparse_signal():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((80, 150))
    model = SparsePLS().fit(X, X[:, :3].sum(axis=1) + 0.1 * rng.standard_normal(80))
    assert_allclose(model.coef_, np.arange(150) < 3, atol=0.05)
    assert model.support_.sum() < 15


def test_rows_of_one_sum_do_not_start_from_rounding_error():
    data = make_envelope(40, 12, 3)
    X = data.data - data.data.mean(axis=1, keepdims=True)
    first, second = (SparsePLS(3, 0.8).fit(X[::step], data.target[::step]) for step in (1, -1))
    assert_allclose(first.coef_, second.coef_, atol=1e-9)


@both
@pytest.mark.parametrize("scale", [False, True])
def test_constants(kind, scale):
    data = make_envelope(30, 7)
    data.data[:, 2] = 0.1
    model = kind(scale=scale).fit(data.data, data.target)
    assert model.coef_[2] == 0
    assert not model.support_[2]
    for X, y in ((data.data, np.full(30, 0.1)), (np.full((30, 3), 0.1), data.target)):
        model = kind(2, scale=scale).fit(X, y)
        assert model.n_components_ == 0
        assert_allclose(model.predict(X), y.mean())


@both
def test_names_and_saving(kind, tmp_path):
    data = make_envelope(30, 6, 2)
    X = pd.DataFrame(data.data, columns=list("abcdef"))
    model = kind().fit(X, data.target)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert_array_equal(loaded.predict(X[list("fedcba")]), model.predict(X))
    pd.testing.assert_frame_equal(loaded.selection_, model.selection_)
    scores = model.transform(X)
    assert_allclose(LinearRegression().fit(scores, data.target).predict(scores), model.predict(X))


@pytest.mark.parametrize("model", [SIMPLS(5), SparsePLS(5, 0.1)])
def test_bootstrap_errors_are_near_those_of_least_squares(model):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 5))
    y = X.sum(axis=1) + rng.standard_normal(200)
    assert_allclose(model.fit(X, y).inference(X, y).std_error, 200**-0.5, rtol=0.35)


@both
def test_wide_data_need_no_square_matrix(kind):
    data = make_envelope(15, 4000, 2)
    tracemalloc.start()
    kind(2).fit(data.data, data.target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000**2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SIMPLS(7), "n_components=7.*from 0 to 6"),
        (SIMPLS(cv=30), "at most cv=20"),
        (SparsePLS(eta=1), "below 1"),
        (SparsePLS(eta="high"), "eta='high'"),
    ],
)
def test_errors_state_limits(model, message):
    data = make_envelope(20, 6)
    with pytest.raises(ValueError, match=message):
        model.fit(data.data, data.target)


def test_progress_goes_to_standard_error(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    data = make_envelope(20, 6)
    SIMPLS(verbose=True).fit(data.data, data.target)
    assert "Cross-validation" in capsys.readouterr().err


def test_an_unfinished_direction_is_reported(monkeypatch):
    monkeypatch.setattr(pls, "MAX_ITER", 1)
    data = make_envelope(30, 8, 3)
    with pytest.warns(ConvergenceWarning, match="sparse direction"):
        assert not SparsePLS(2, 0.5).fit(data.data, data.target).converged_


@parametrize_with_checks([SIMPLS(), SparsePLS(eta=0.5)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
