"""What the report says of a model of images."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widefit import plot
from widefit.core.parallel import quiet
from widefit.core.wording import count, joined
from widefit.images.scans import Scans
from widefit.plot import maps
from widefit.plot.style import outcomes
from widefit.report import clusters, estimates, selection
from widefit.report.blocks import Block, Table, number, picture, share
from widefit.report.study import MOST_NAMES, Study, family_phrase
from widefit.tensor.correlation import unpacked
from widefit.tensor.penalties.kinds import PENALTY_KINDS
from widefit.validation.dropout import finding, is_informative
from widefit.validation.models import unfitted

TENSOR_GEE = "tensor generalized estimating equations (Zhang et al., 2019)"
CORRELATIONS = {"ar1": "first-order autoregressive"}


class ImageStudy(Study):
    """A tensor model."""

    def method(self) -> str:
        if self.model.route_ != "average":
            return "Tensor GEE"
        return "Average of tensor GEE and ridge fits" if self.model.rank_ else "Average of ridge fits"

    def units(self) -> str:
        return "subjects"

    def data(self) -> str:
        model, shape = self.model, " \N{MULTIPLICATION SIGN} ".join(map(str, self.model.coef_.shape))
        return f"{count(model.n_samples_, 'image')} of size {shape} from {count(model.n_subjects_, 'subject')}"

    def sentences(self, opening: str) -> Iterator[str]:
        model, is_average = self.model, self.model.route_ == "average"
        name = (
            f"averaging candidates from ridge regression on the voxels and {TENSOR_GEE}" if is_average else TENSOR_GEE
        )
        if model.ordinal:
            order = " < ".join(map(str, model.classes_))
            yield f"{opening} by {name}, with a cumulative {model.link_} model of the ordered classes ({order})."
            yield "Each visit gave a binary response for each threshold between classes, and all shared one map."
        else:
            yield f"{opening} by {name}, with {family_phrase(model)}."
        if has_repeats := self._has_repeats():
            correlation = CORRELATIONS.get(model.map_correlation_, model.map_correlation_)
            rows = "binary responses" if model.ordinal else "visits"
            yield f"The working correlation of a subject's {rows} was {correlation}."
        yield from self._adjustments()
        if model.rank_:
            penalty = (
                f"{PENALTY_KINDS[model.penalty_].description} (strength {model.alpha_:.3g})"
                if model.penalty_
                else "no penalty"
            )
            part = "low-rank member" if is_average else "coefficient image"
            yield f"The {part} had a CP decomposition of rank {model.rank_}, with {penalty}."
        elif self._is_zero():
            yield "The coefficient image of the final model was zero (rank 0)."
        yield from selection.sentences(model)
        yield f"The model had {model.df_:.1f} effective parameters."
        if has_repeats and model.correlation_params_.size and model.moments == "corrected" and not is_average:
            yield "Moment estimates of the scale and correlation were corrected for leverage."
        if self.association is not None:
            yield clusters.METHOD

    def sections(self) -> dict[str, Iterable[Block]]:
        model, validation = self.model, self.validation
        found: dict[str, Iterable[Block]] = {"Coefficients": [*estimates.signs(model), *self._coefficients()]}
        if validation is not None and validation.maps is not None and model.coef_.any():
            found["Stability of the map"] = clusters.stability(model, validation.maps)
        if self.association is not None:
            found["Association"] = clusters.association(model, self.association)
        if self.slope_association is not None:
            found["Association with change"] = clusters.association(
                model, self.slope_association, "the response's change over time"
            )
        if self.regions is not None:
            found["Regions"] = [clusters.region_tests(self.regions)]
        if model.dropout_:
            found["Drop-out"] = self._dropout()
        return found | {
            "Selection": selection.section(model),
            "Inference": estimates.uncertainty(self.inference, self.responses),
            "Outliers": self.mistakes(),
            "Working correlation": self._correlation(),
        }

    def findings(self) -> list[str]:
        return [finding(self.model.dropout_, bool(self.model.dropout))] if self.model.dropout_ else []

    def _dropout(self) -> Iterator[Block]:
        """The test and the weights. Where either matters, the model is fitted the other way too."""
        model = self.model
        yield from self.findings()
        least, median, greatest = map(number, model.dropout_.weights)
        yield f"The inverse-probability weights run from {least} to {greatest}, with a median of {median}."
        has_rows = not (self.validation and self.validation.is_external)
        lacks_weights = model.weighted_ and self.sample_weight is None
        # A plain array does not say whose visit a row is, so in a refit to it nobody would leave.
        if lacks_weights or not (is_informative(model.dropout_) and has_rows and isinstance(self.X, Scans)):
            return
        (other,) = unfitted(model)
        other.set_params(
            dropout=None if model.dropout else "weighted",
            correlation="independence" if not model.dropout else model.correlation,
        )
        with quiet(UserWarning):
            other.fit(self.X, self.y, sample_weight=self.sample_weight)
        plain, weighted = (other, model) if model.dropout else (model, other)
        both = zip(_effects(plain).items(), _effects(weighted).values(), strict=True)
        if rows := [[name, number(first), number(second)] for (name, first), second in both]:
            caption = "The effects without weights, and with the weights that make up for those who left."
            yield Table(caption, ["Term", "Plain", "Weighted"], rows)
        if plain.coef_.any() and weighted.coef_.any():
            likeness = share(clusters.cosines(plain.coef_, weighted.coef_[None])[0])
            yield f"The plain and the weighted map have a cosine similarity of {likeness}."

    def _adjustments(self) -> Iterator[str]:
        model, schema = self.model, self.model.schema_
        if k := len(model.covariate_coef_):
            names = model.covariate_names_
            yield f"We adjusted for {joined(names) if names and k <= MOST_NAMES else count(k, 'covariate')}."
        if schema.site:
            yield f"Each of the {len(schema.sites)} sites had its own intercept."
        if model.time_effect:
            yield "A second map, for the image times the time, described change, beside an effect of time itself."
        if model.weighted_:
            yield "Rows were weighted."
        if model.dropout_:
            yield "A logistic regression tested whether a subject's last two responses predicted leaving the study."
        if model.dropout:
            yield "Visits were weighted by the inverse probability of having stayed (Robins, Rotnitzky and Zhao, 1995)."
        if schema.has_offset:
            yield "The linear predictor included an offset."
        if schema.modalities:
            yield f"The modalities {joined(schema.modalities)} were each scaled on their own."
        if model.mask_ is not None:
            yield f"A mask kept {count(int(model.mask_.sum()), 'voxel')}."
        if (grid := tuple(map(len, model.factors_))) != model.coef_.shape:
            yield f"Images were averaged over blocks, to a grid of {' by '.join(map(str, grid))}."

    def _coefficients(self) -> Iterator[Block]:
        model = self.model
        if not model.coef_.any():
            yield "The coefficient image is zero" + (
                ", so predictions use only the intercept and any covariates." if self._is_zero() else "."
            )
            caption = "The mean of the training images."
        elif maps.is_sliced(model):
            caption = (
                "The coefficient image over the mean scan. Slices pass through the strongest region. Views marked "
                "“largest in depth” show the largest coefficient along each line of sight. Coefficients below "
                f"{maps.FAINT:.0%} of the largest are transparent; this is no test of significance."
            )
            if model.affine_ is not None:
                caption += " L and R are the subject's left and right; P is posterior and A anterior."
        else:
            caption = "The mean of the training images, and the coefficient of each of their entries."
        yield picture(plot.coefficient_map(model, self.responses), caption)
        if model.time_effect and model.slope_coef_.any():
            units = f"change in {outcomes(model, self.responses, 1)[0]} per unit of time and of intensity"
            caption = "The map of change: its product with a scan, times the time, is added to the prediction."
            yield picture(plot.voxel_map(model, model.slope_coef_, "Slope", units), caption)
        elif model.time_effect:
            yield "The map of change is zero: the images do not alter the effect of time."
        if rows := [[name, number(value)] for name, value in _effects(model).items()]:
            yield Table("Coefficients of the covariates, per unit of each.", ["Covariate", "Estimate"], rows)
        if model.ordinal:
            steps = zip(model.classes_, model.intercept_ - model.thresholds_, strict=False)
            caption = "The intercept for lying above each class: the model's intercept less that class's threshold."
            yield Table(caption, ["Above", "Intercept"], [[str(label), number(value)] for label, value in steps])

    def _has_repeats(self) -> bool:
        """Whether a subject has several rows in the estimating equations."""
        return bool(self.model.n_samples_ * len(self.model.thresholds_) > self.model.n_subjects_)

    def _is_zero(self) -> bool:
        return not (self.model.coef_.any() or np.any(self.model.slope_coef_))

    def _correlation(self) -> Iterator[Block]:
        model = self.model
        name, params = model.correlation_, model.working_params_
        rows_are = "binary responses, one for each visit and threshold," if model.ordinal else "visits"
        if not self._has_repeats():
            yield "Each subject has one visit, so there is no correlation to estimate."
        elif name == "independence":
            yield f"Independence: the fit treats a subject's {rows_are} as uncorrelated."
        elif name == "exchangeable":
            yield f"Exchangeable: the residuals of a subject's {rows_are} have a correlation of {share(params[0])}."
        elif name == "ar1":
            gap = f"{model.time_step_:g} apart in time" if model.has_times_ else "of successive visits"
            yield f"AR(1): residuals {gap} have a correlation of {share(params[0])}, which decays as the gap grows."
        else:
            times = [f"{time:g}" for time in model.times_]
            rows = [[time, *map(share, row)] for time, row in zip(times, unpacked(params, len(times)), strict=True)]
            caption = "The unstructured correlation of a subject's residuals."
            caption += " It was altered to be positive definite." * bool(model.correlation_repaired_)
            yield Table(caption, ["Time" if model.has_times_ else "Visit", *times], rows)
        if not is_classifier(model):
            yield f"The scale, which for measurements is the residual variance, is {number(model.scale_)}."


def _effects(model: Any) -> dict[str, float]:
    """The coefficients of the covariates by name, and that of time if it has its own."""
    effects = dict(zip(model._covariate_terms(), model.covariate_coef_, strict=True))
    return effects | ({"(time)": model.time_coef_} if model.time_coef_ else {})
