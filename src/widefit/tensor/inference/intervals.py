"""Intervals and tests for a fitted tensor model: by formula, de-biased, or by the bootstrap over subjects."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from widefit.core.checks import check_choice, is_auto
from widefit.core.inference import Inference, RegionTest, Uncertainty, percentiles, wald
from widefit.core.types import Array
from widefit.tensor.cp import CP
from widefit.tensor.inference import sandwich
from widefit.tensor.inference.debiased import debiased
from widefit.tensor.inference.training import Training

FORMULAS = [*sandwich.POWERS, "model"]
# The bootstrap's images are formed about this many numbers at a time.
SLAB = 2**22


def resolve(model: Any, method: str) -> tuple[str, bool]:
    """The method to use, and whether it is conditional on a selection."""
    check_choice("method", method, ["auto", *FORMULAS, "debiased", "bootstrap"])
    if method == "model" and model.ordinal:
        raise ValueError(
            "method='model' trusts the working correlation, which cannot be right for ordered classes. "
            "Use method='auto'."
        )
    cp = model._cp()
    is_ordinary_gee = len(cp.shape) == 1 and cp.rank > 0
    selected = model.rank != 0 and (
        model.penalty is not None or (not is_ordinary_gee and (is_auto(model.rank) or is_auto(model.correlation)))
    )
    if method == "auto":
        method = "debiased" if selected or model.time_effect else "kauermann-carroll"
    if method in FORMULAS and not model._is_one_fit:
        raise ValueError(
            f"method={method!r} is a formula for one low-rank fit, and this model is an average or has two maps. "
            "Use method='auto'."
        )
    if conditional := selected and method in FORMULAS:
        warnings.warn(
            f"method={method!r} is conditional on the rank, penalty and zeros that were chosen on these data, so its "
            "intervals cover less often than they claim. Use method='auto' to allow for the choice.",
            stacklevel=3,
        )
    if method in FORMULAS and not model.converged_:
        message = "The fit did not converge, so its standard errors do not hold. Use a lower rank or a penalty."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return method, conditional


def inference_of(data: Training, method: str, conditional: bool, level: float, n_boot: int) -> Inference:
    """The maps, and the table of the intercept and the covariates."""
    model, frequency, unshrunk = data.model, None, None
    estimates = _terms(model)
    if method == "bootstrap":
        draws = data.refits(_coefficients, n_boot)
        terms = percentiles(np.array([fixed for fixed, _ in draws]), level)
        *summaries, frequency = _summarise([image for _, image in draws], data.varies.shape, level)
        maps, frequency = _on_voxels(data, Uncertainty(*summaries)), data.spread(frequency, 0.0)
    elif method == "debiased":
        estimates, terms, unshrunk, maps = _debiased(data, level)
    else:
        linear = data.linearised(method, conditional)
        errors, freedom = linear.contrasts(data.term_contrasts())
        terms = wald(estimates, np.where(data.problem.identified, errors, np.inf), level, freedom)
        errors, freedom = linear.voxels(data.varies)
        maps = wald(model.coef_, data.spread(errors, 0.0) * data.weights, level, data.spread(freedom, 1.0))
    names = ["intercept", *model._covariate_terms(), *model.named_thresholds()]
    table = pd.DataFrame({"estimate": estimates, **terms._asdict()}, pd.Index(names, name="term"))
    tested = (data.weights > 0) & ~(unknown := np.isnan(maps.p_value))
    found = Inference(*maps, table, method, level, frequency, conditional, in_use=tested, estimate=unshrunk)
    found.q_value[unknown] = np.nan
    return found


def region_test_of(
    data: Training, inside: Array, method: str, conditional: bool, level: float, n_boot: int
) -> RegionTest:
    """For the mean of `coef_` over the voxels `inside`."""
    inside = inside & (data.weights > 0)
    if not inside.any():
        raise ValueError("region holds only constant or masked voxels. Give a region where the images vary.")
    estimates = np.array([_mean_over(inside, data.model)])
    if method == "bootstrap":
        found = percentiles(np.array(data.refits(partial(_mean_over, inside), n_boot))[:, None], level)
    elif method == "debiased":
        # The coefficient of the region's sum is its mean effect.
        sums = data.sums(inside.astype(int), 1)
        estimates, found = debiased(data.with_slopes, data.correlation, sums, level, adjusts=True)
    else:
        gradient = sandwich.image_gradient(data.cp, data.gather(inside / inside.sum()))
        contrast = np.pad(gradient, (data.problem.covariates.shape[1], 0))[None]
        errors, freedom = data.linearised(method, conditional).contrasts(contrast)
        found = wald(estimates, errors, level, freedom)
    error, low, high, p_value = (float(value[-1]) for value in found)
    return RegionTest(float(estimates[-1]), error, low, high, p_value, method, level, conditional)


def _debiased(data: Training, level: float) -> tuple[Array, Uncertainty, Array, Uncertainty]:
    """The terms' estimates and intervals, and the voxels'.

    Few voxels join the terms. Many are not identified one by one, and nor is the intercept, so they get NaN.
    """
    problem, count, k = data.problem, int(data.varies.sum()), len(_terms(data.model))
    image, *maps = np.full((5, *data.varies.shape), np.nan)
    if count <= data.room and not data.model.time_effect:
        numbers = np.cumsum(data.varies).reshape(data.varies.shape)
        sums = data.sums(data.spread(numbers, 0), count) * data.gather(data.weights)[data.varies]
        estimates, found = debiased(problem, data.correlation, sums, level, adjusts=False)
        parts = np.array(found)
        for cells, values in zip((image, *maps), (estimates, *parts), strict=True):
            cells[data.varies] = values[k:]
    else:
        estimates, found = debiased(
            data.with_slopes, data.correlation, np.zeros((len(problem.y), 0)), level, adjusts=True
        )
        parts = np.array(found)
        estimates[0], parts[:, 0] = data.model.intercept_, np.nan
    image = data.spread(image, 0.0) * data.weights
    return estimates[:k], Uncertainty(*parts[:, :k]), image, _on_voxels(data, Uncertainty(*maps))


def _on_voxels(data: Training, cells: Uncertainty) -> Uncertainty:
    """From the problem's grid, to the shape and units of `coef_`."""
    error, low, high = (data.spread(image, 0.0) * data.weights for image in cells[:3])
    return Uncertainty(error, low, high, data.spread(cells.p_value, 1.0))


def _terms(model: Any) -> Array:
    return np.concatenate([[model.intercept_], model.covariate_coef_, model.thresholds_[1:]])


def _coefficients(model: Any) -> tuple[Array, CP | Array]:
    """The terms, and the map on the problem's grid: as its components, where they are all of it."""
    cp = model._cp()
    image = cp if model._is_one_fit else model._reduction().gather(model.coef_).reshape(cp.shape).astype(np.float32)
    return _terms(model), image


def _mean_over(inside: Array, model: Any) -> float:
    return float(model.coef_[inside].mean())


def _summarise(draws: list[CP | Array], shape: tuple[int, ...], level: float) -> Array:
    """The four maps of `percentiles` and the share of draws that are not zero, (5, p1, ..., pD)."""
    out, step = np.empty((5, *shape)), max(1, SLAB // (len(draws) * int(np.prod(shape[1:]))))
    for at in range(0, shape[0], step):
        slab = np.array([_slab(draw, slice(at, at + step)) for draw in draws])
        out[:, at : at + step] = *percentiles(slab, level), (slab != 0).mean(axis=0)
    return out


def _slab(draw: CP | Array, part: slice) -> Array:
    if isinstance(draw, CP):
        return CP(draw.weights, (draw.directions[0][:, part], *draw.directions[1:])).image()
    return draw[part]
