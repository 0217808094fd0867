"""The envelope estimators' arguments, and the combinations of them that cannot be honoured."""

from dataclasses import dataclass

from widefit.core.types import Array

CRITERIA = {
    "auto": "A BIC corrected for few rows and many columns",
    "cv": "Cross-validation",
    "bic": "The BIC",
    "aic": "The AIC",
    "lrt": "Likelihood-ratio tests, with the BIC for any penalty,",
}
INFORMATION_CRITERIA = ("bic", "aic", "lrt")
# The stage, in `selection_`, of a fit that is no minimum of the objective.
EARLY = "stopped early"


@dataclass(frozen=True)
class Arguments:
    """The estimator's, with None for "auto". `support` is a mask (p,), and `positions` (p,) are a spectrum's."""

    d: int | None = None
    alpha: float | None = None
    covariance: str = "auto"
    criterion: str = "auto"
    exponent: float | None = None
    support: Array | None = None
    route: str = "auto"
    max_features: int | None = None
    nonlinear: bool = False
    positions: Array | None = None

    def __post_init__(self) -> None:
        if self.support is not None and self.alpha:
            raise ValueError(f"alpha={self.alpha!r} cannot select among a known support. Leave out one of the two.")
        if self.route == "paper" and self.covariance == "ridge":
            raise ValueError("route='paper' has no ridge on the covariance. Leave out route or covariance='ridge'.")
        if self.nonlinear and self.max_features:
            raise ValueError("nonlinear=True uses all predictors, so it cannot keep to max_features. Leave out one.")
        if (self.nonlinear or self.max_features) and self.tune_the_envelope:
            raise ValueError(
                f"{'nonlinear=True' if self.nonlinear else 'max_features'} chooses among other fits than the envelope. "
                "Leave out n_components, alpha, exponent, support, covariance, criterion and route."
            )

    @property
    def tuning(self) -> str:
        """A sentence on what chooses the settings of E-SPLS that they leave open."""
        is_open = {"dimension": self.d is None, "penalty": self.alpha is None and self.support is None}
        chosen = " and ".join(f"the {name}" for name, own in is_open.items() if own)
        criterion = CRITERIA["cv" if self.covariance == "spice" and chosen == "the dimension" else self.criterion]
        if self.covariance == "spice" and self.criterion != "cv" and all(is_open.values()):
            return f"Cross-validation chose the dimension, and {criterion[0].lower() + criterion[1:]} the penalty."
        return f"{criterion} chose {chosen}." if chosen else "The dimension and any penalty were given."

    @property
    def need_rows(self) -> bool:
        """Whether they call for folds, for which the moments are not enough."""
        return self.criterion == "cv" or self.covariance in ("ridge", "spice") or self.nonlinear

    @property
    def tune_the_envelope(self) -> bool:
        """Whether any of them is about the envelope, and so asks for one."""
        numbers = self.d, self.alpha, self.exponent, self.support
        return any(own is not None for own in numbers) or {self.covariance, self.criterion, self.route} != {"auto"}
