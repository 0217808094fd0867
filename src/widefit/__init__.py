"""Regression where predictors outnumber samples: envelope-based sparse PLS and tensor GEE."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widefit.core.saving import load as load
    from widefit.envelope.estimators import EnvelopePLSClassifier as EnvelopePLSClassifier
    from widefit.envelope.estimators import EnvelopePLSRegressor as EnvelopePLSRegressor
    from widefit.envelope.pls_estimators import SIMPLS as SIMPLS
    from widefit.envelope.pls_estimators import SparsePLS as SparsePLS
    from widefit.images.scans import Scans as Scans
    from widefit.omics import Abundances as Abundances
    from widefit.spectra.preprocessing import Spectra as Spectra
    from widefit.tensor.estimators import TensorGEEClassifier as TensorGEEClassifier
    from widefit.tensor.estimators import TensorGEERegressor as TensorGEERegressor
    from widefit.validation import evaluate as evaluate
    from widefit.validation import validate as validate

__version__ = "0.1.0"

# Names are imported on first use, so that `widefit --help` does not wait for scikit-learn and numba.
_HOMES = {
    "Abundances": "omics",
    "EnvelopePLSClassifier": "envelope.estimators",
    "EnvelopePLSRegressor": "envelope.estimators",
    "SIMPLS": "envelope.pls_estimators",
    "Scans": "images.scans",
    "SparsePLS": "envelope.pls_estimators",
    "TensorGEEClassifier": "tensor.estimators",
    "TensorGEERegressor": "tensor.estimators",
    "Spectra": "spectra.preprocessing",
    "evaluate": "validation",
    "load": "core.saving",
    "validate": "validation",
}
_SUBMODULES = ("datasets", "plot")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"widefit.{name}")
    if name in _HOMES:
        return getattr(import_module(f"widefit.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'widefit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBMODULES, "__version__"]
