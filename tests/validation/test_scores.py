import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics

from widefit import SIMPLS, EnvelopePLSClassifier, evaluate
from widefit.datasets import make_envelope
from widefit.validation.result import verdict_of
from widefit.validation.scores import Truth

DATA = make_envelope(90, 6, 2)
X, Y = DATA.data, DATA.target


def scored(Y, predicted, mean, positive=None, groups=None, weights=None):
    n = len(Y)
    truth = Truth(Y, np.ones(n) if weights is None else weights, np.arange(n) if groups is None else groups, positive)
    return truth.table({"widefit": predicted, "mean": np.broadcast_to(mean, Y.shape)}, is_crossed=True)


def test_an_external_test_has_the_chemometrician_s_measures():
    model = SIMPLS(2).fit(X[:50], Y[:50])
    found = evaluate(model, X[50:], Y[50:] - 1)
    for j, (observed, predicted) in enumerate(zip(Y[50:].T - 1, model.predict(X[50:]).T, strict=True)):
        errors = predicted - observed
        assert dict(found.by_response.loc[j]) == pytest.approx(
            {
                "rmse": metrics.root_mean_squared_error(observed, predicted),
                "r2": metrics.r2_score(observed, predicted),
                "bias": errors.mean(),
                "slope": stats.linregress(observed, predicted).slope,
                "sep": errors.std(ddof=1),
                "rpd": observed.std(ddof=1) / errors.std(ddof=1),
            }
        )
    assert not found.drift.drifted
    assert "has drifted" in evaluate(model, X[50:] + 20, Y[50:]).verdict
    with pytest.raises(ValueError, match="predicts 2"):
        evaluate(model, X, Y[:, 0])


@pytest.mark.parametrize("positive", ["ill", "well"])
def test_an_external_test_of_classes(positive):
    y = np.where(
        Y[:, 0] + np.random.default_rng(0).normal(0, Y[:, 0].std(), 90) > np.quantile(Y[:, 0], 0.7), "ill", "well"
    )
    model = EnvelopePLSClassifier(1, 0).fit(X[:50], y[:50])
    found, predicted = evaluate(model, X[50:], y[50:], positive=positive).scores.loc["widefit"], model.predict(X[50:])
    assert found["sensitivity"] == pytest.approx(metrics.recall_score(y[50:], predicted, pos_label=positive))
    assert found["specificity"] == pytest.approx(metrics.recall_score(y[50:] != positive, predicted != positive))
    assert found["balanced_error"] == pytest.approx(1 - metrics.balanced_accuracy_score(y[50:], predicted))
    assert np.isnan(evaluate(model, X[y == "ill"], y[y == "ill"]).scores.loc["widefit", "auc"])
    with pytest.raises(ValueError, match="holds unsure"):
        evaluate(model, X[:2], ["ill", "unsure"])


def test_replicates_give_the_error_of_each_sample_s_mean():
    rng, sample = np.random.default_rng(0), np.repeat(np.arange(8), [1, 2, 3, 4] * 2)
    y = rng.standard_normal((8, 1))[sample]
    errors = rng.standard_normal(y.shape)
    expected = np.sqrt(np.square(pd.Series(errors[:, 0]).groupby(sample).mean()).mean())
    assert scored(y, y + errors, 0, groups=sample).loc["widefit", "rmse_of_means"] == pytest.approx(expected)
    assert "rmse_of_means" not in scored(y + errors, y, 0, groups=sample)


@pytest.mark.parametrize("positive", [None, 1])
def test_a_weight_repeats_a_row(positive):
    rng = np.random.default_rng(0)
    observed, predicted = np.eye(2)[rng.integers(0, 2, 30)], rng.dirichlet([1, 1], 30)
    rows = np.repeat(np.arange(30), weights := rng.integers(0, 3, 30))
    found = scored(observed, predicted, 0.5, positive, weights=weights.astype(float)).iloc[:1].dropna(axis=1)
    pd.testing.assert_frame_equal(found, scored(observed[rows], predicted[rows], 0.5, positive).iloc[:1][found.columns])


def rare_class(seed, shift, copies=1):
    rng, sample = np.random.default_rng(seed), np.repeat(np.arange(110), copies)
    labels = (np.arange(110) < 8).astype(int)
    chance = special.expit(rng.standard_normal(110) + shift * labels - 2)
    return scored(np.eye(2)[labels[sample]], np.c_[1 - chance, chance][sample], [102 / 110, 8 / 110], 1, sample)


def test_a_rare_class_that_is_ranked_well_beats_the_mean():
    tables = [table for seed in range(20) if (table := rare_class(seed, 1.7)).loc["widefit", "auc"] > 0.85]
    assert len(tables) > 5
    assert all("is better than the mean" in verdict_of(table, "rows") for table in tables)


def test_chance_ranks_of_replicates_do_not():
    assert np.mean([rare_class(seed, 0, 5).loc["mean", "p_better"] < 0.025 for seed in range(40)]) <= 0.025


@pytest.mark.parametrize("error", [0.01, 0.1])
def test_a_negative_r2_is_never_better(error):
    y = np.random.default_rng(0).standard_normal((2000, 1))
    scores = scored(y, np.full_like(y, y.mean() + error), y.mean() + 1)
    assert scores.loc["widefit", "r2"] < 0
    assert "no better than the mean" in verdict_of(scores, "rows")
