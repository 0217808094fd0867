"""A paragraph that says what this fit really did, with the works that it cites, its settings and the versions."""

import platform
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from widefit import __version__
from widefit.core.checks import is_auto
from widefit.core.inference import Inference
from widefit.core.wording import count, joined
from widefit.report.blocks import number, share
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
    "Zhang et al., 2019": "Zhang X, Li L, Zhou H, Zhou Y, Shen D (2019). Tensor generalized estimating equations for "
    "longitudinal imaging analysis. Statistica Sinica 29, 1977-2005.",
    "Zhu and Su, 2020": "Zhu G, Su Z (2020). Envelope-based sparse partial least squares. Annals of Statistics 48, "
    "161-182.",
}
ROUTES = {
    "paper": "The envelope was estimated from the sample covariance of all predictors.",
    "spice": "The envelope was estimated from graphical lasso (SPICE) covariances.",
    "stepwise": "Unlike the published estimator, predictors were first chosen by forward and backward partial F tests, "
    "and the model was then fitted on those.",
    "screened": "Unlike the published estimator, predictors were first screened along a lasso path, and the envelope "
    "was estimated from their covariance with a ridge of {ridge} added to its diagonal.",
    "ridge": "Unlike the published estimator, the envelope was estimated from the predictors' covariance with a ridge "
    "of {ridge} added to its diagonal.",
}
PENALTIES = {
    "ridge": "a ridge penalty on the coefficient image",
    "lasso": "a lasso penalty on the components' profiles",
    "scad": "a SCAD penalty on the components' profiles",
    "smooth": "a SCAD penalty on the components' profiles and a quadratic smoothing penalty",
    "fused": "a SCAD penalty on the components' profiles and on their differences, and light quadratic smoothing",
}
TENSOR_JUDGES = {
    "bic": "a BIC corrected for small samples",
    "paper-bic": "BIC under independence",
    "qic": "QIC",
    "aic": "a corrected AIC",
    "cv": "cross-validation that kept subjects whole",
}
ERRORS = {
    "asymptotic": "the estimator's asymptotic covariance, with the dimension taken as known",
    "bootstrap": "a percentile bootstrap of {units} that repeated the whole fit, including any selection",
    "sandwich": "the sandwich covariance",
    "kauermann-carroll": "the bias-corrected sandwich covariance (Kauermann and Carroll, 2001)",
    "mancl-derouen": "the bias-corrected sandwich covariance (Mancl and DeRouen, 2001)",
    "model": "the model-based covariance, which assumes that the working correlation is right",
}
LIBRARIES = ("numpy", "scipy", "scikit-learn", "pandas", "numba", "nibabel", "matplotlib")
MOST_NAMES = 6


def method_name(model: Any) -> str:
    """The method, as a heading names it."""
    if hasattr(model, "rank_"):
        return "Tensor GEE"
    return (
        "Envelope-based sparse PLS" if hasattr(model, "route_") else "Sparse PLS" if hasattr(model, "eta_") else "PLS"
    )


def data_phrase(model: Any) -> str:
    """How many rows of what."""
    if hasattr(model, "rank_"):
        shape = " \N{MULTIPLICATION SIGN} ".join(map(str, model.coef_.shape))
        return f"{count(model.n_samples_, 'image')} of size {shape} from {count(model.n_subjects_, 'subject')}"
    groups = f" in {count(model.n_groups_, 'group')}" if model.n_groups_ < model.n_samples_ else ""
    return f"{count(model.n_features_in_, 'predictor')} measured on {count(model.n_samples_, 'sample')}{groups}"


def response_phrase(responses: list[str]) -> str:
    """The responses by name, or by number if they are many."""
    return joined(responses) if len(responses) <= MOST_NAMES else count(len(responses), "response")


def paragraph(
    model: Any,
    responses: list[str],
    validation: Validation | None,
    inference: Inference | None,
    front: Sequence[Any] = (),
) -> str:
    """The methods, in the past tense. `front` holds the steps of a Pipeline before the model."""
    is_tensor = hasattr(model, "rank_")
    subject = response_phrase(responses)
    if hasattr(model, "classes_"):
        subject += f" ({len(model.classes_)} classes)"
    opening = f"We modelled {subject} from {data_phrase(model)}"
    units = "subjects" if is_tensor else "groups" if model.n_groups_ < model.n_samples_ else "samples"
    sentences = list(_tensor(model, opening) if is_tensor else _table(model, opening))
    if front:
        sentences.insert(1, f"The predictors first passed through {joined(type(step).__name__ for step in front)}.")
    if not model.converged_:
        sentences.append("The fit did not converge, so its estimates are approximate.")
    sentences.append(_validation(validation, units))
    if inference is not None:
        source = ERRORS[inference.method].format(units=units)
        source += ", conditional on the selected model" * inference.conditional
        sentences.append(f"Standard errors and {100 * inference.level:g}% intervals came from {source}.")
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


def _family(model: Any) -> str:
    name = model.family_.capitalize() if model.family_ in ("gaussian", "poisson") else model.family_
    return f"a {name} family and the {model.link_} link"


def _table(model: Any, opening: str) -> Iterator[str]:
    if hasattr(model, "route_"):
        yield f"{opening} by envelope-based sparse partial least squares (Zhu and Su, 2020), with {_family(model)}."
    elif hasattr(model, "eta_"):
        yield f"{opening} by sparse partial least squares (Chun and Keles, 2010), with a threshold of {model.eta_:g}."
    else:
        yield f"{opening} by partial least squares, using the SIMPLS algorithm (de Jong, 1993)."
    if model.preprocess:
        yield f"The spectra were preprocessed as follows: {model.preprocess}."
    is_scaled = (model.x_scale_ != 1).any()
    yield f"Predictors were centred{' and scaled to unit variance' if is_scaled else ' but not scaled'}."
    if hasattr(model, "route_"):
        yield from _envelope(model)
    elif tuned := [
        label
        for label, name in (("number of components", "n_components"), ("threshold", "eta"))
        if is_auto(getattr(model, name, 0))
    ]:
        yield f"The {joined(tuned)} minimised the squared error in {_folds(model)}."
    kept = count(int(model.support_.sum()), "predictor")
    yield f"The final model had {count(model.n_components_, 'component')} and kept {kept}."
    if getattr(model, "separated_", False):
        yield "The training data were separated, so the coefficients were shrunk to keep them finite."


def _folds(model: Any) -> str:
    return (
        f"{model.cv}-fold cross-validation"
        if isinstance(model.cv, int | np.integer)
        else "cross-validation on given folds"
    )


def _envelope(model: Any) -> Iterator[str]:
    table, route = model.selection_, model.route_
    if model.support is not None:
        yield "The active predictors were specified in advance."
    if model.n_components_ or route != "paper":
        yield ROUTES[route].format(ridge=f"{model.ridge_:.3g}")
    if model.alpha_:
        strength = f"strength {model.alpha_:.3g}, weight exponent {model.exponent_:g}"
        yield f"An adaptive group lasso penalty ({strength}) selected predictors."
    by_folds = []
    if table["route"].nunique() > 1 and (table["stage"] == "grid").any():
        by_folds.append("the estimator (from sparse and ridge alternatives)")
    if model.covariance_ == "ridge":
        by_folds += ["the size of the screen", "the ridge"] if route == "screened" else ["the ridge"]
    if by_folds:
        yield f"We used {_folds(model)} to choose {joined(by_folds)}."
    stages = table.loc[table["route"] == route, "stage"]
    judges = {"auto": "BIC", "bic": "BIC", "aic": "AIC", "lrt": "likelihood-ratio tests at 1%", "cv": _folds(model)}
    if not is_auto(model.n_components):
        yield "The dimension was fixed in advance."
    elif model.covariance_ == "ridge":
        yield "The dimension was the smallest tried whose fit came within 1% of ridge regression's held-out loss."
    elif stages.isin(["dense", "oracle"]).any():
        criterion = "auto" if model.support is not None and model.criterion == "cv" else model.criterion
        judge = judges["cv" if route == "spice" and model.support is None else criterion]
        yield f"The dimension was chosen by {judge}."
    if is_auto(model.alpha) and (stages == "path").any():
        judges |= {"auto": "a BIC corrected for the search among predictors", "lrt": "BIC"}
        yield f"The penalty was chosen by {judges[model.criterion]}."


def _tensor(model: Any, opening: str) -> Iterator[str]:
    yield f"{opening} by tensor generalized estimating equations (Zhang et al., 2019), with {_family(model)}."
    if has_repeats := model.n_samples_ > model.n_subjects_:
        name = {"ar1": "first-order autoregressive"}.get(model.correlation_, model.correlation_)
        yield f"The working correlation of a subject's visits was {name}."
    if k := len(model.covariate_coef_):
        names = model.covariate_names_
        yield f"We adjusted for {joined(names) if names and k <= MOST_NAMES else count(k, 'covariate')}."
    if model.mask_ is not None:
        yield f"A mask kept {count(int(model.mask_.sum()), 'voxel')}."
    if (grid := tuple(map(len, model.factors_))) != model.coef_.shape:
        yield f"Images were averaged over blocks, to a grid of {' by '.join(map(str, grid))}."
    if model.rank_:
        penalty = f"{PENALTIES[model.penalty_]} (strength {model.alpha_:.3g})" if model.penalty_ else "no penalty"
        yield (
            f"The coefficient image had a CP decomposition of rank {model.rank_}, with {penalty}; the model had "
            f"{model.df_:.1f} effective parameters."
        )
    else:
        yield "The coefficient image of the final model was zero (rank 0)."
    stages = set(model.selection_["criterion"])
    is_open = {"rank": is_auto(model.rank), "kind of penalty": is_auto(model.penalty) and model.alpha != 0}
    is_open["penalty's strength"] = model.penalty is not None and is_auto(model.alpha)
    tuned, judges = (
        [key for key in is_open if is_open[key]],
        [words for key, words in TENSOR_JUDGES.items() if key in stages],
    )
    if tuned and judges:
        yield f"The {joined(tuned)} {'were' if len(tuned) > 1 else 'was'} chosen by {', followed by '.join(judges)}."
    if "correlation" in stages:
        yield f"The working correlation was chosen by {TENSOR_JUDGES['qic' if model.criterion == 'qic' else 'bic']}."
    if has_repeats and model.correlation_params_.size and model.moments == "corrected":
        yield "Moment estimates of the scale and correlation were corrected for leverage."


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
