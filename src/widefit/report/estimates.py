"""The sections on the fit to all rows: its coefficients, its selection, their uncertainty and the correlation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from widefit import plot
from widefit.core.inference import Inference
from widefit.core.wording import count
from widefit.plot import maps, tables
from widefit.report.blocks import Block, Table, first_of, number, p_value, picture, share

MOST_ROWS = 30
FALSE_DISCOVERIES = 0.05


def signs(model: Any) -> Iterator[str]:
    """Which class a coefficient's sign describes."""
    if is_classifier(model) and len(classes := model.classes_) == 2:
        yield f"A positive coefficient makes “{classes[1]}” more probable, and a negative one “{classes[0]}”."
    elif is_classifier(model):
        yield "Each class has its own coefficients. A positive one makes that class more probable than the others."


def table_coefficients(model: Any, responses: list[str], inference: Inference | None) -> Iterator[Block]:
    """The coefficients of a table's model, and its bands."""
    kept, spectral = model.support_, tables.on_axis(model)
    if not kept.any():
        yield "No predictor was kept. Every coefficient is zero, and the model predicts the same for every sample."
        return
    caption = f"Coefficients of the fit to all rows, which keeps {kept.sum():,} of {count(len(kept), 'predictor')}."
    if others := int((kept & ~spectral).sum()):
        caption += first_of(others, tables.MOST_DOTS, "largest outside the spectrum" if spectral.any() else "largest")
        if (model.x_scale_ == 1).all():
            caption += " Sizes compare only among predictors in the same units."
    if inference is not None and len(np.atleast_2d(model.coef_)) <= tables.MOST_PANELS:
        caption += f" Bars or blue shading are {100 * inference.level:g}% intervals."
    yield picture(plot.coefficients(model, responses, inference), caption)
    if (bands := model.bands_) is not None and len(bands):
        unit = f" ({model.axis_unit_})".replace("-1", "⁻¹") if model.axis_unit_ else ""
        widest = bands.nlargest(MOST_ROWS, "n_kept").sort_values("start")
        spans = [
            f"{start:.6g}" if start == end else f"{start:.6g}\N{EN DASH}{end:.6g}"
            for start, end in zip(widest["start"], widest["end"], strict=True)
        ]
        yield f"Kept bands{unit}: {', '.join(spans)}." + first_of(len(bands), MOST_ROWS, "widest")


def components(model: Any, X: Any, y: Any, responses: list[str]) -> Iterator[Block]:
    """The scores and the loadings."""
    caption = (
        "Scores on the first components. These were fitted to the training responses, so on training rows they show "
        "more separation than new rows would. The verdict gives the honest figure."
    )
    yield picture(plot.scores(model, X, y, responses), caption)
    yield picture(plot.loadings(model), "Loadings: the change in each predictor, as fitted, per unit of a score.")


def image_coefficients(model: Any, responses: list[str]) -> Iterator[Block]:
    """The map of a tensor model, and the effects of its covariates."""
    if not model.coef_.any():
        yield "The coefficient image is zero, so predictions use only the intercept and any covariates."
        caption = "The mean of the training images."
    elif maps.is_sliced(model):
        caption = (
            "The coefficient image over the mean scan. Slices pass through the strongest region. Views marked “largest "
            "in depth” show the largest coefficient along each line of sight. Coefficients below "
            f"{maps.FAINT:.0%} of the largest are transparent; this is no test of significance."
        )
        if model.affine_ is not None:
            caption += " L and R are the subject's left and right; P is posterior and A anterior."
    else:
        caption = "The mean of the training images, and the coefficient of each of their entries."
    yield picture(plot.coefficient_map(model, responses), caption)
    if len(effects := model.covariate_coef_):
        names = model.covariate_names_ or [f"covariate{j}" for j in range(len(effects))]
        rows = [[name, number(value)] for name, value in zip(names, effects, strict=True)]
        yield Table("Coefficients of the covariates, per unit of each.", ["Covariate", "Estimate"], rows)


def selection(model: Any) -> Iterator[Block]:
    """The selection curves."""
    if not plot.has_selection(model):
        yield "This fit compared no series of candidates, so there is no curve to show."
        return
    caption = (
        "Scores of the candidates; lower is better. The dashed line is the model returned, which may be off the "
        "minimum because near ties go to the simpler model. These scores guided the choice, so they are no estimate "
        "of the error on new samples."
    )
    yield picture(plot.selection(model), caption)


def uncertainty(model: Any, inference: Inference | None, responses: list[str]) -> Iterator[Block]:
    """The inference table, or how to get it."""
    if inference is None:
        yield (
            "Standard errors and intervals were not computed. To get them, add “--inference auto” to the command, or "
            "pass the result of “model.inference(X, y)” to the report."
        )
        return
    if inference.conditional:
        yield (
            "These intervals take the rank, penalty and zeros as known, although they were chosen on the same data. "
            "They are therefore too narrow. The bootstrap allows for the selection."
        )
    if inference.method == "bootstrap":
        yield "Bootstrap intervals show how the estimates vary. They do not undo the shrinkage of a penalised fit."
    if hasattr(model, "mean_image_"):
        found = int((inference.q_value <= FALSE_DISCOVERIES).sum())
        yield f"{count(found, 'voxel')} passed a false discovery rate of {FALSE_DISCOVERIES:.0%}."
        if not found and model.rank_:
            floor = " A bootstrap needs many resamples to give small p-values." * (inference.method == "bootstrap")
            yield f"Tests of single voxels are weak, so this does not show that the image has no effect.{floor}"
    if len(inference.table):
        yield _inference_table(inference, responses)
    else:
        yield "No predictor was kept, so there is no estimate to list."


def _inference_table(inference: Inference, responses: list[str]) -> Table:
    table, level = inference.table, f"{100 * inference.level:g}%"
    note = first_of(len(table), MOST_ROWS, "with the smallest p-values")
    if note:
        table = table.iloc[np.lexsort([-(table["estimate"] / table["std_error"]).abs(), table["p_value"]])[:MOST_ROWS]]
    labels = table.index.to_frame(index=False)
    if "response" in labels:
        labels["response"] = np.array(responses)[labels["response"]]
    columns = {
        "Estimate": table["estimate"].map(number),
        "Standard error": table["std_error"].map(number),
        f"{level} interval": table["ci_low"].map(number) + " to " + table["ci_high"].map(number),
        "p": table["p_value"].map(p_value),
    }
    if "selection_frequency" in table:
        columns["Kept in refits"] = table["selection_frequency"].map("{:.0%}".format)
    cells = pd.concat(
        [
            labels.astype(str).rename(columns=str.capitalize),
            pd.DataFrame({name: own.to_numpy() for name, own in columns.items()}),
        ],
        axis=1,
    )
    caption = f"Estimates by the {inference.method} method. The p-values are not adjusted for multiple tests.{note}"
    return Table(caption, list(cells.columns), cells.to_numpy().tolist())


def correlation(model: Any) -> Iterator[Block]:
    """The working correlation of a subject's visits."""
    name, params = model.correlation_, model.working_params_
    if model.n_samples_ == model.n_subjects_:
        yield "Each subject has one visit, so there is no correlation to estimate."
    elif name == "independence":
        yield "Independence: the fit treats a subject's visits as uncorrelated."
    elif name == "exchangeable":
        yield f"Exchangeable: the residuals of any two visits of a subject have a correlation of {share(params[0])}."
    elif name == "ar1":
        gap = f"{model.time_step_:g} apart in time" if model.has_times_ else "of successive visits"
        yield f"AR(1): residuals {gap} have a correlation of {share(params[0])}, which decays as the gap grows."
    else:
        times, matrix = [f"{time:g}" for time in model.times_], np.eye(len(model.times_)) / 2
        matrix[np.triu_indices(len(times), 1)] = params
        rows = [[time, *map(share, row)] for time, row in zip(times, matrix + matrix.T, strict=True)]
        caption = "The unstructured correlation of a subject's residuals."
        caption += " It was altered to be positive definite." * bool(model.correlation_repaired_)
        yield Table(caption, ["Time" if model.has_times_ else "Visit", *times], rows)
    if model.family_ != "binomial":
        yield f"The {'residual variance' if model.family_ == 'gaussian' else 'dispersion'} is {number(model.scale_)}."
