"""A paragraph that says what this fit really did, with the works that it cites, its settings and the versions."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widefit import __version__
from widefit.core.wording import count, joined
from widefit.report.blocks import number, share
from widefit.report.study import MOST_NAMES, Study
from widefit.validation import MEAN, MODEL, Validation

WORKS = {
    "Chun and Keles, 2010": "Chun H, Keles S (2010). Sparse partial least squares regression for simultaneous "
    "dimension reduction and variable selection. Journal of the Royal Statistical Society B 72, 3-25.",
    "de Jong, 1993": "de Jong S (1993). SIMPLS: an alternative approach to partial least squares regression. "
    "Chemometrics and Intelligent Laboratory Systems 18, 251-263.",
    "Kauermann and Carroll, 2001": "Kauermann G, Carroll RJ (2001). A note on the efficiency of sandwich covariance "
    "matrix estimation. Journal of the American Statistical Association 96, 1387-1396.",
    "Mancl and DeRouen, 2001": "Mancl LA, DeRouen TA (2001). A covariance estimator for GEE with improved small-sample "
    "properties. Biometrics 57, 126-134.",
    "Robins, Rotnitzky and Zhao, 1995": "Robins JM, Rotnitzky A, Zhao LP (1995). Analysis of semiparametric regression "
    "models for repeated outcomes in the presence of missing data. Journal of the American Statistical Association 90, "
    "106-121.",
    "Zhang et al., 2019": "Zhang X, Li L, Zhou H, Zhou Y, Shen D (2019). Tensor generalized estimating equations for "
    "longitudinal imaging analysis. Statistica Sinica 29, 1977-2005.",
    "Zhu and Su, 2020": "Zhu G, Su Z (2020). Envelope-based sparse partial least squares. Annals of Statistics 48, "
    "161-182.",
}
ERRORS = {
    "asymptotic": "the estimator's asymptotic covariance, with the dimension taken as known",
    "bootstrap": "a percentile bootstrap of {units} that repeated the whole fit, including any selection",
    "debiased": "estimates corrected for the shrinkage of the fit (de-biased)",
    "sandwich": "the sandwich covariance",
    "kauermann-carroll": "the bias-corrected sandwich covariance (Kauermann and Carroll, 2001)",
    "mancl-derouen": "the bias-corrected sandwich covariance (Mancl and DeRouen, 2001)",
    "model": "the model-based covariance, which assumes that the working correlation is right",
}
NOT_CONVERGED = "The fit did not converge, so its estimates are approximate."
LIBRARIES = ("numpy", "scipy", "scikit-learn", "pandas", "numba", "nibabel", "matplotlib")


def response_phrase(responses: list[str]) -> str:
    """The responses by name, or by number if they are many."""
    return joined(responses) if len(responses) <= MOST_NAMES else count(len(responses), "response")


def paragraph(study: Study, front: Sequence[Any] = ()) -> str:
    """The methods, in the past tense. `front` holds the steps of a Pipeline before the model."""
    model, validation, inference, units = study.model, study.validation, study.inference, study.units()
    subject = response_phrase(study.responses) + (f" ({len(model.classes_)} classes)" if is_classifier(model) else "")
    sentences = list(study.sentences(f"We modelled {subject} from {study.data()}"))
    if front:
        sentences.insert(1, f"The predictors first passed through {joined(type(step).__name__ for step in front)}.")
    if not model.converged_:
        sentences.append(NOT_CONVERGED)
    sentences.append(_validation(validation, units))
    if inference is not None:
        source = ERRORS[inference.method].format(units=units)
        source += ", conditional on the selected model" * (inference.conditional and inference.method != "bootstrap")
        limits = "percentiles" if inference.method == "bootstrap" else f"{100 * inference.level:g}% intervals"
        sentences.append(f"Standard errors and {limits} came from {source}.")
        if "q_value" in inference.table:
            sentences.append("False discovery rates were controlled by the method of Benjamini and Hochberg.")
    return " ".join([*sentences, f"The analysis used widefit {__version__} (random seed {model.random_state})."])


def references(text: str) -> list[str]:
    """The works that `text` cites."""
    return [work for citation, work in WORKS.items() if citation in text]


def settings(model: Any) -> str:
    """The call that makes the same estimator."""
    shown = {name: value for name, value in model.get_params(deep=False).items() if name not in ("n_jobs", "verbose")}
    if isinstance(shown["cv"], list | tuple):
        shown["cv"] = count(len(shown["cv"]), "given fold")
    return f"{type(model).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"


def versions() -> str:
    """Of widefit, Python and the libraries."""
    libraries = (f"{name} {version(name)}" for name in LIBRARIES)
    return ", ".join([f"widefit {__version__}", f"Python {platform.python_version()}", *libraries])


def _validation(validation: Validation | None, units: str) -> str:
    if validation is None:
        return "Predictive performance was not validated."
    own = validation.scores.loc[MODEL]
    if validation.classes is not None:
        result = f"accuracy was {share(own['accuracy'])} and the area under the ROC curve {share(own['auc'])}"
        result += " (the mean of each class against the rest)" * (len(validation.classes) > 2)
    elif validation.observed.shape[1] > 1:
        result = f"mean R² over the responses was {share(own['r2'])}"
    else:
        result = f"RMSE was {number(own['rmse'])} and R² {share(own['r2'])}"
    result += "" if validation.beats_the_mean else ", which was not significantly better than the mean"
    if validation.is_external:
        return f"Prediction was assessed on an external test set of {count(validation.n_rows, 'row')}. Its {result}."
    baselines = ["the training mean" if name == MEAN else name for name in validation.predictions if name != MODEL]
    if validation.sites:
        units = "sites"
    elif units == "samples" and len(np.unique(validation.groups)) < len(np.unique(validation.rows)):
        units = "replicates"
    folds = validation.folds.max() + 1
    is_partition = np.array_equal(validation.rows, np.arange(validation.n_rows))
    scheme = f"an outer {folds}-fold cross-validation" if is_partition else f"{count(folds, 'given split')}"
    return (
        f"Prediction was assessed by {scheme}{'' if units == 'samples' else f' that kept {units} whole'}, with all "
        f"tuning repeated in each fold, against baselines on the same folds ({joined(baselines)}). "
        f"The held-out {result}."
    )
