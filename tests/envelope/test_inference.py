import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning

from widefit import SIMPLS, EnvelopePLSClassifier, EnvelopePLSRegressor
from widefit.core.data import Data
from widefit.core.families import family_named
from widefit.core.inference import bootstrap, percentiles
from widefit.core.parallel import Workers
from widefit.datasets import make_envelope
from widefit.envelope.inference import intervals

DATA = make_envelope(200, 8, 2, random_state=1)
X, Y = DATA.data, DATA.target


def estimator(family, *arguments, **settings):
    if family == "binomial":
        return EnvelopePLSClassifier(*arguments, **settings)
    return EnvelopePLSRegressor(*arguments, family=family, **settings)


@pytest.mark.parametrize("name", ["S", "concrete", "fiberpaper", "sales", "sat", "wheatprotein"])
def test_proposition_1_matches_its_reference(peer, name):
    record, X, Y = peer(f"xenv_{name}")
    fits = [fit for fit in record["fits"] if fit.get("asySE_proposition1")]
    assert fits
    for fit in fits:
        basis = np.linalg.eigh(fit["projection"])[1][:, -fit["d"] :].T
        found = intervals(
            Data.of(X, Y, family_named("gaussian")), np.array(fit["beta"]).T, np.array(fit["intercept"]), basis, 0.95
        ).std_error
        assert_allclose(found.T * np.sqrt(len(X)), fit["asySE_proposition1"], rtol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_oracle_s_errors_follow_the_printed_formula(family):
    data = make_envelope(300, 8, 2 if family == "gaussian" else 1, family=family)
    X, y = data.data + data.data[:, :1] * (np.arange(8) > 4) * 0.5, data.target
    model = estimator(family, 2, support=range(5), covariance="sample").fit(X, y)
    S, G = np.cov(X.T, bias=True), model.components_[:, :5].T
    G0, eta = linalg.null_space(G.T), G.T @ np.atleast_2d(model.coef_)[:, :5].T
    rest = linalg.block_diag(G0, np.eye(3))
    omega, omega0 = G.T @ S[:5, :5] @ G, rest.T @ S @ rest
    if family == "gaussian":
        information = np.kron(np.linalg.inv(np.cov((y - model.predict(X)).T, bias=True)), S[:5, :5])
    else:
        information = model.predict(X).mean() * np.cov(X[:, :5].T, aweights=model.predict(X), bias=True)
    inside, tilt = np.kron(np.eye(eta.shape[1]), G), np.kron(eta.T, G0)
    T = tilt.T @ information @ tilt - 2 * np.eye(6)
    T += np.kron(np.linalg.inv(omega), omega0[:3, :3]) + np.kron(omega, np.linalg.inv(omega0)[:3, :3])
    V = inside @ np.linalg.solve(inside.T @ information @ inside, inside.T) + tilt @ np.linalg.solve(T, tilt.T)
    found = model.inference(X, y, "asymptotic")
    assert_allclose(found.table["std_error"], np.sqrt(np.diag(V) / 300), rtol=1e-6)
    assert not found.std_error[..., 5:].any()
    assert (found.p_value[..., 5:] == 1).all()


@pytest.mark.parametrize(
    ("family", "link", "peer"),
    [
        ("gaussian", None, sm.families.Gaussian()),
        ("poisson", None, sm.families.Poisson()),
        ("binomial", "logit", sm.families.Binomial()),
        ("binomial", "probit", sm.families.Binomial(sm.families.links.Probit())),
        ("binomial", "cloglog", sm.families.Binomial(sm.families.links.CLogLog())),
    ],
)
def test_all_components_give_the_ordinary_intervals(family, link, peer):
    data = make_envelope(200, 6, family=family)
    X, y = data.data + 3, data.target
    X[:, 5] = X[:, 4] + 1e-3 * X[:, 5]
    model = estimator(family, 6, 0, link=link, covariance="sample", scale=True).fit(X, y)
    found, truth = (
        model.inference(X, y, level=0.9),
        sm.GLM(y, sm.add_constant(X), peer).fit(use_t=link is None and family == "gaussian", tol=1e-12),
    )
    limits = (np.column_stack([found.ci_low, found.ci_high]) - truth.conf_int(0.1)[1:]) / truth.bse[1:, None]
    assert_allclose(limits, 0, atol=1e-3)
    assert_allclose(found.p_value, truth.pvalues[1:], atol=1e-3)


def test_all_components_give_the_errors_of_multinomial_regression():
    y = np.argmax(X[:, :3] / 2 + np.random.default_rng(0).gumbel(size=(200, 3)), axis=1)
    found = EnvelopePLSClassifier(4, 0, covariance="sample").fit(X[:, :4], y).inference(X[:, :4], y)
    to_sum_zero = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(5))
    covariance = to_sum_zero @ sm.MNLogit(y, sm.add_constant(X[:, :4])).fit(disp=0).cov_params() @ to_sum_zero.T
    assert_allclose(found.std_error, np.sqrt(np.diag(covariance)).reshape(3, 5)[:, 1:], rtol=1e-3)
    assert found.table.index.names == ["class", "predictor"]


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_intervals_cover_the_active_coefficients(family):
    """100 intervals, so 88% is three standard errors below 95%."""
    covered, scores = [], []
    for seed in range(20):
        data = make_envelope(400, 8, family=family, random_state=seed)
        model = estimator(family, 2, covariance="sample", criterion="bic").fit(data.data, data.target)
        found = model.inference(data.data, data.target, "asymptotic")
        covered.append(((found.ci_low <= data.coef) & (data.coef <= found.ci_high))[:5])
        scores.append(((found.ci_low + found.ci_high) / 2 - data.coef)[:5] / found.std_error[:5])
    assert np.mean(covered) > 0.88
    assert 0.8 < np.std(scores) < 1.25


def test_the_bootstrap_agrees_with_the_formula_and_ignores_the_number_of_workers():
    model = EnvelopePLSRegressor(2, support=list("abcde"), covariance="sample")
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    found = model.fit(frame, Y).inference(frame, Y, "bootstrap", n_boot=60)
    assert_allclose(found.std_error, model.inference(frame, Y).std_error, rtol=0.4)
    assert_array_equal(found.selection_frequency, model.support_)
    assert list(found.table.loc[1].index) == list("abcde")
    one, two = (SIMPLS(n_jobs=jobs).fit(X, Y).inference(X, Y, "bootstrap", n_boot=6) for jobs in (1, 2))
    assert_array_equal(one.std_error, two.std_error)


def test_replicates_add_no_precision():
    groups = np.repeat(np.arange(200), 3)
    single = SIMPLS(2).fit(X, Y).inference(X, Y, "bootstrap", n_boot=20)
    triple = SIMPLS(2).fit(X[groups], Y[groups]).inference(X[groups], Y[groups], "bootstrap", groups=groups, n_boot=20)
    assert_allclose(triple.std_error, single.std_error)


def test_resamples_keep_groups_whole_and_every_class():
    groups, classes = np.repeat(np.arange(10), 2), np.r_[2, 0, 1, 1, np.zeros(16, int)]
    counts = bootstrap(lambda rows: (np.bincount(rows, minlength=20), True), groups, classes, 50, 0, Workers())
    assert_array_equal(counts[:, ::2], counts[:, 1::2])
    assert counts[:, :4].all()
    assert counts[:, 4:].std(axis=0).all()


def test_refits_that_do_not_converge_are_counted(capsys):
    with pytest.warns(ConvergenceWarning, match="3 of 3"):
        bootstrap(lambda rows: (rows, False), np.arange(5), None, 3, 0, Workers(verbose=True))
    assert "Bootstrap" in capsys.readouterr().err


def test_percentiles():
    found = percentiles(np.column_stack([np.arange(1.0, 200), np.zeros(199)]), 0.9)
    assert_allclose([found.ci_low, found.ci_high, found.p_value], [[10, 0], [190, 0], [0.01, 1]])


@pytest.mark.parametrize(
    ("settings", "groups", "cause"),
    [
        ({"covariance": "ridge"}, None, "route"),
        ({}, np.arange(200) // 2, "group"),
        ({"n_components": 0}, None, "no comp"),
    ],
)
def test_the_formula_is_used_only_where_it_holds(settings, groups, cause):
    model = EnvelopePLSRegressor(**settings).fit(X, Y, groups)
    assert model.inference(X, Y, groups=groups, n_boot=2).method == "debiased"
    with pytest.raises(ValueError, match=f"{cause}.*method='debiased'"):
        model.inference(X, Y, "asymptotic", groups=groups)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": X[1:], "y": Y[1:], "groups": None}, "199 rows"),
        ({"X": X + 0.01}, "X does not have the means"),
        ({"y": Y[:, ::-1]}, "y does not have the means"),
        ({"y": Y[:, 0]}, "y does not have the means"),
        ({"groups": None}, "100 groups"),
        ({"level": 95}, "level=95"),
        ({"level": 1}, "level=1"),
        ({"method": "exact"}, "method='exact'"),
        ({"n_boot": 1}, "n_boot=1"),
    ],
)
def test_bad_requests(changes, message):
    training = {"X": X, "y": Y, "groups": np.arange(200) // 2}
    with pytest.raises(ValueError, match=message):
        EnvelopePLSRegressor(2, 0).fit(**training).inference(**training | changes)
