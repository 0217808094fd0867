"""Standard errors, intervals and tests for a fitted tensor model, by formula or by the bootstrap over subjects."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from widefit.core.checks import check_choice, is_auto
from widefit.core.inference import Inference, RegionTest, Uncertainty, check_level, percentiles, wald
from widefit.core.types import Array
from widefit.images.files import read_mask
from widefit.tensor.cp import CP
from widefit.tensor.inference import sandwich
from widefit.tensor.inference.training import Training

METHODS = ["auto", *sandwich.POWERS, "model", "bootstrap"]
# The bootstrap's images are formed about this many numbers at a time.
SLAB = 2**22


class InferenceMixin:
    """`inference` and `region_test` for the tensor estimators."""

    def inference(
        self: Any, X: Any, y: Any, method: str = "auto", level: float = 0.95, groups: Any = None, n_boot: int = 200
    ) -> Inference:
        """Maps of standard errors, intervals, p-values and q-values for `coef_`, given the training data.

        "sandwich" has normal quantiles, and is too narrow unless subjects far outnumber parameters.
        "kauermann-carroll" corrects it for each subject's leverage, and has Bell and McCaffrey's degrees of freedom.
        "mancl-derouen" corrects further. "model" trusts the working correlation and the variance function. All four
        take the rank as right. After a penalty or a selection they also take the zeros of the factors as known and
        ignore shrinkage: the result is then `conditional`. What the data do not identify has an infinite error.

        "bootstrap" repeats the whole fit, with its selection, on `n_boot` resamples of the subjects. Its percentile
        intervals show how the estimate varies, and do not undo shrinkage. No p-value is below 2 / (n_boot + 1).

        "auto" is "kauermann-carroll" where nothing was penalised or selected, and otherwise "bootstrap". Constant and
        masked voxels have no error and a p-value of 1. The result's `table` holds the intercept and the covariates.
        """
        method, conditional = _resolve(self, method, level)
        data = Training.of(self, X, y, groups)
        estimates, frequency = _terms(self), None
        if method == "bootstrap":
            draws = data.refits(_coefficients, n_boot)
            terms = percentiles(np.array([fixed for fixed, _ in draws]), level)
            *sized, p_value, frequency = _summarise([cp for _, cp in draws], level)
            error, low, high = (data.spread(image, 0.0) * data.weights for image in sized)
            maps = Uncertainty(error, low, high, data.spread(p_value, 1.0))
            frequency = data.spread(frequency, 0.0)
        else:
            linear = data.linearised(method, conditional)
            errors, freedom = linear.contrasts(data.term_contrasts())
            terms = wald(estimates, errors, level, freedom)
            errors, freedom = linear.voxels(data.varies)
            maps = wald(self.coef_, data.spread(errors, 0.0) * data.weights, level, data.spread(freedom, 1.0))
        names = self.covariate_names_ or [f"covariate{j}" for j in range(len(estimates) - 1)]
        table = pd.DataFrame({"estimate": estimates, **terms._asdict()}, pd.Index(["intercept", *names], name="term"))
        return Inference(*maps, table, method, level, frequency, conditional, in_use=data.weights > 0)

    def region_test(
        self: Any,
        X: Any,
        y: Any,
        region: Any,
        method: str = "auto",
        level: float = 0.95,
        groups: Any = None,
        n_boot: int = 200,
    ) -> RegionTest:
        """Test whether the mean of `coef_` over `region` is zero. The other arguments are those of `inference`.

        `region` is a boolean array, a NIfTI image or a path, and must be chosen without looking at the fit. Its
        constant and masked voxels are left out of the mean.
        """
        method, conditional = _resolve(self, method, level)
        try:
            inside = read_mask(np.zeros(0) if region is None else region, self.affine_, self.coef_.shape)
        except ValueError as fault:
            raise ValueError(f"region cannot be read as a mask. {fault}") from fault
        data = Training.of(self, X, y, groups)
        inside = np.asarray(inside) & (data.weights > 0)
        if not inside.any():
            raise ValueError("region holds only constant or masked voxels. Give a region where the images vary.")
        estimate = np.array([_mean_over(inside, self)])
        if method == "bootstrap":
            found = percentiles(np.array(data.refits(partial(_mean_over, inside), n_boot))[:, None], level)
        else:
            gradient = sandwich.image_gradient(data.cp, data.gather(inside / inside.sum()))
            contrast = np.pad(gradient, (len(data.centre) + 1, 0))[None]
            errors, freedom = data.linearised(method, conditional).contrasts(contrast)
            found = wald(estimate, errors, level, freedom)
        error, low, high, p_value = (float(value[0]) for value in found)
        return RegionTest(float(estimate[0]), error, low, high, p_value, method, level, conditional)


def _resolve(model: Any, method: str, level: float) -> tuple[str, bool]:
    """The method to use, and whether it is conditional on a selection."""
    check_is_fitted(model)
    check_choice("method", method, METHODS)
    check_level(level)
    cp = model._cp()
    is_ordinary_gee = len(cp.shape) == 1 and cp.rank > 0
    selected = model.penalty is not None or (
        not is_ordinary_gee and (is_auto(model.rank) or is_auto(model.correlation))
    )
    if method == "auto":
        method = "bootstrap" if selected else "kauermann-carroll"
    if conditional := selected and method != "bootstrap":
        warnings.warn(
            f"method={method!r} is conditional on the rank, penalty and zeros that were chosen on these data, so its "
            "intervals cover less often than they claim. Use method='bootstrap' to allow for the choice.",
            stacklevel=3,
        )
    if method != "bootstrap" and not model.converged_:
        message = "The fit did not converge, so its standard errors do not hold. Use a lower rank or a penalty."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return method, conditional


def _terms(model: Any) -> Array:
    return np.concatenate([[model.intercept_], model.covariate_coef_])


def _coefficients(model: Any) -> tuple[Array, CP]:
    return _terms(model), model._cp()


def _mean_over(inside: Array, model: Any) -> float:
    return float(model.coef_[inside].mean())


def _summarise(draws: list[CP], level: float) -> Array:
    """The four maps of `percentiles` and the share of draws that are not zero, (5, p1, ..., pD)."""
    shape = draws[0].shape
    out, step = np.empty((5, *shape)), max(1, SLAB // (len(draws) * int(np.prod(shape[1:]))))
    for at in range(0, shape[0], step):
        part = slice(at, at + step)
        slab = np.array([CP(cp.weights, (cp.directions[0][:, part], *cp.directions[1:])).image() for cp in draws])
        out[:, part] = *percentiles(slab, level), (slab != 0).mean(axis=0)
    return out
