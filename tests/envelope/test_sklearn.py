import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from widefit import EnvelopePLSClassifier, EnvelopePLSRegressor


# The checks' classes are often separable, which the classifier reports.
@pytest.mark.filterwarnings("ignore:The scores separate")
@parametrize_with_checks([EnvelopePLSRegressor(), EnvelopePLSClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)
