"""The estimators' arguments as options. None means "not given": defaults and checks live in the estimators."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from cyclopts import Parameter


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    alpha: float | Literal["auto"] | None = None
    "Strength of the penalty; 0 for none."
    link: str | None = None
    "Link function, if not the family's usual one."
    criterion: str | None = None
    "How candidate models are compared: auto, cv or bic; also aic or lrt (envelope), paper-bic or qic (tensor)."
    cv: int | None = None
    "Number of cross-validation folds."
    n_jobs: int | None = None
    "Number of workers."
    random_state: int | None = None
    "Seed for folds and starting values."

    verbose: bool | None = None
    "Show a progress bar."

    def given(self) -> dict[str, Any]:
        """The options that the user gave, under the estimator's names."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class EnvelopeOptions(ModelOptions):
    model: Literal["envelope", "simpls", "sparse-pls"] | None = None
    "The envelope, which is the default, or one of its two baselines."
    n_components: int | Literal["auto"] | None = None
    "Dimension of the envelope."
    family: Literal["gaussian", "poisson", "binomial", "multinomial"] | None = None
    "Distribution of the response; binomial and multinomial take classes, as numbers or text."
    covariance: str | None = None
    "Estimator of the predictors' covariance: auto, sample, ridge or spice."
    exponent: float | Literal["auto"] | None = None
    "Power of the penalty's adaptive weights."
    eta: float | Literal["auto"] | None = None
    "Threshold of sparse-pls, from 0 to below 1."
    scale: bool | None = None
    "Give each predictor unit variance before fitting."
    support: list[str] | None = None
    "A predictor known to be active. Repeat for each one."


@dataclass(frozen=True, kw_only=True)
class TensorOptions(ModelOptions):
    rank: int | Literal["auto"] | None = None
    "Rank of the coefficient image."
    family: Literal["gaussian", "poisson", "gamma", "binomial"] | None = None
    "Distribution of the response; binomial takes two classes, as numbers or text."
    correlation: str | None = None
    "Working correlation of a subject's visits: independence, exchangeable, ar1, unstructured or auto."
    penalty: str | None = None
    "Kind of penalty: auto, none, ridge, lasso, scad, smooth or fused."
    moments: str | None = None
    "Estimator of the scale and correlation: corrected or plain."
    downsample: list[int] | None = None
    "Fit on averages over blocks of this many voxels along each axis. Give it once, or once for each axis."
