"""Honest errors: cross-validation round all of a model's tuning, beside baselines, and tests on an external set."""

from widefit.validation.crossed import validate
from widefit.validation.external import evaluate
from widefit.validation.result import Validation
from widefit.validation.scores import LEVEL, MEAN, MODEL

__all__ = ["LEVEL", "MEAN", "MODEL", "Validation", "evaluate", "validate"]
