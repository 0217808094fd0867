"""A model that serves a second instrument."""

import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold

from widefit import SIMPLS, EnvelopePLSClassifier, EnvelopePLSRegressor, Spectra

RNG = np.random.default_rng(0)
AMOUNTS, AXIS = RNG.uniform(1, 2, (260, 3)), np.arange(60.0)
Y = AMOUNTS[:, 0]


def measured(shift, gain):
    bands = np.exp(-(((AXIS + shift - np.array([[20], [28], [40]])) / 8) ** 2))
    return gain * AMOUNTS @ bands + RNG.normal(0, 0.01, (len(Y), len(AXIS)))


FIRST, SECOND = measured(0, 1), measured(1.5, 1.1)
STANDARDS = FIRST[:12], SECOND[:12]


@pytest.mark.parametrize("model", [EnvelopePLSRegressor(), SIMPLS(cv=KFold(4), preprocess=Spectra(derivative=1))])
def test_both_instruments_are_predicted_and_neither_has_drifted(model):
    def errors():
        return [root_mean_squared_error(Y[60:], model.predict(X[60:])) for X in (FIRST, SECOND)]

    model.fit(FIRST[:60], Y[:60])
    assert errors()[1] > 0.2
    assert model.drift(SECOND[60:]).drifted
    model.fit(FIRST[:60], Y[:60], standards=STANDARDS)
    assert max(errors()) < 0.05
    assert not any(model.drift(X[60:]).drifted for X in (FIRST, SECOND))
    assert model.inference(FIRST[:60], Y[:60]).method == "debiased"


def test_classes_and_bad_standards():
    model, labels = EnvelopePLSClassifier(), Y > 1.5
    assert model.fit(FIRST[:60], labels[:60], standards=STANDARDS).score(SECOND[60:], labels[60:]) > 0.9
    with pytest.raises(ValueError, match="12 rows from one instrument and 11"):
        model.fit(FIRST[:60], labels[:60], standards=(FIRST[:12], SECOND[:11]))


def test_the_bootstrap_repeats_the_fit_with_its_standards():
    model = SIMPLS(4).fit(FIRST[:60], Y[:60], standards=STANDARDS)
    found = model.inference(FIRST[:60], Y[:60], "bootstrap", n_boot=40, standards=STANDARDS)
    assert np.mean((found.ci_low <= model.coef_) & (model.coef_ <= found.ci_high)) > 0.95
    with pytest.raises(ValueError, match="fitted with standards"):
        model.inference(FIRST[:60], Y[:60], "bootstrap")
