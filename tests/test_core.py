"""Families, the data record, folds and the selector, against finite differences and plain reckoning."""

import numpy as np
import pytest

from widefit.core.data import Data, Equation, read_weights
from widefit.core.families import FAMILIES, family_named
from widefit.core.folds import Folds, group_codes, make_folds
from widefit.core.selection import Selection, first_best

PAIRS = [(name, link) for name, family in FAMILIES.items() for link in family.links]


def responses(name, rng, n):
    if name == "multinomial":
        return np.eye(3)[rng.integers(0, 3, n)]
    return rng.integers(0, 2, (n, 1)) + (0.0 if name == "binomial" else 1.0)


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_derivatives_are_those_of_the_deviance(name, link):
    rng, family, h = np.random.default_rng(0), family_named(name, link, 0.4), 1e-4
    y = responses(name, rng, 30)
    eta = rng.uniform(0.5, 1.0, y.shape)
    score, information = family.information(y, eta)
    for a, contrast in enumerate(family.contrasts(y.shape[1])):
        low, mid, high = (family.deviances(y, eta + t * h * contrast).sum(axis=1) / 2 for t in (-1, 0, 1))
        assert score[:, a] == pytest.approx((low - high) / (2 * h), abs=1e-5)
        assert information[:, a, a] == pytest.approx(np.maximum(low - 2 * mid + high, 0) / h**2, abs=1e-4)
    assert family.mean(family.predictor(family.mean(eta))) == pytest.approx(family.mean(eta))


def test_the_fixed_basis_is_orthonormal_and_spans_dependent_covariates():
    rng = np.random.default_rng(1)
    Z = rng.normal(size=(20, 2)) * [1e6, 1e-4] + [1e7, 0]
    Z = np.column_stack([Z, Z @ [1e-6, 1e4], np.full(20, 3.0)])
    data = Data.of(np.zeros((20, 1)), np.zeros(20), family_named("gaussian"), rng.uniform(1, 3, 20), covariates=Z)
    basis, mapping = data.fixed
    assert basis.T * data.shares @ basis == pytest.approx(np.eye(3), abs=1e-9)
    assert np.column_stack([np.ones(20), Z]) @ mapping == pytest.approx(basis, abs=1e-7)


@pytest.mark.parametrize("weights", [[1, -1], [0, 0], [1, np.nan], [[1, 1]], [1, 1, 1], ["a", "b"]])
def test_impossible_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        read_weights(weights, 2)


def test_labels_as_text_and_as_numbers_give_the_same_groups():
    numbers = np.random.default_rng(2).integers(0, 120, 300)
    for labels in (numbers.astype(str), [f"sub-{k}" for k in numbers], [f"{k:04}" for k in numbers]):
        assert (group_codes(labels, 300) == group_codes(numbers, 300)).all()


@pytest.mark.parametrize("name", ["gaussian", "binomial"])
def test_folds_follow_the_data_and_not_the_order_of_the_rows(name):
    rng = np.random.default_rng(3)
    X, y, order = rng.normal(size=(43, 4)), rng.integers(0, 2, 43).astype(float), rng.permutation(43)
    data = Data.of(X, y, family_named(name))
    for (_, test), (_, other) in zip(Folds(data).pairs, Folds(data.take(order)).pairs, strict=True):
        assert set(test) == set(order[other])
        assert abs(y[test].sum() - y.sum() / 5) < 2


def test_given_folds_may_be_a_generator_and_are_checked():
    pairs = ((np.arange(k), [k]) for k in (3, 4))
    assert [test.tolist() for _, test in make_folds(pairs, 5)] == [[3], [4]]
    with pytest.raises(ValueError, match="serves only once"):
        make_folds(pairs, 5)
    with pytest.raises(ValueError, match="row numbers below 5"):
        make_folds([([0, 1], [7])], 5)


def test_the_first_of_tied_candidates_wins_and_patience_ends_the_search():
    scores = [5, 3, 2.9, 4, 4, 0]
    assert first_best(range(6), scores.__getitem__, patience=3, tie=0.2) == 1
    assert first_best(range(6), scores.__getitem__) == 5


def test_the_average_has_its_members_weighted_by_their_errors():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(64, 1))
    data = Data.of(X, X[:, 0] + rng.normal(size=64), family_named("gaussian"))
    selection, slopes = Selection(Folds(data)), np.array([0.5, 1.2, 19.0])
    members = selection.cross_validate(
        "fixed", lambda _: [({"slope": b}, Equation(np.zeros(1), np.array([[b]]), np.zeros((1, 0)))) for b in slopes]
    )
    losses = np.square(data.Y - X * slopes).mean(axis=0)
    weights = losses[:2] ** -2 / (losses[:2] ** -2).sum()
    average, shares = selection.average(members)
    selection.decide(shares, "")
    assert selection.table()["cv_loss"][:3].tolist() == pytest.approx(losses)
    assert selection.table()["weight"].tolist() == pytest.approx([*weights, 0, 0])
    assert average.held_out == pytest.approx(X[selection.folds.rows] * (weights @ slopes[:2]))
    assert selection.clearly_better(average, members[2], 0.05)
    assert not selection.clearly_better(members[2], average, 0.0)
