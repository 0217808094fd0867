"""The estimators' arguments as options. None means "not given": defaults and checks live in the estimators."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter


@Parameter(name="*", group="Model")
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The arguments that both methods take."""

    alpha: float | Literal["auto"] | None = None
    "Strength of the penalty; 0 for none."
    link: str | None = None
    "Link function, if not the family's usual one."
    criterion: str | None = None
    "How candidate models are compared: auto, cv or bic; also aic or lrt (envelope), paper-bic or qic (tensor)."
    cv: int | None = None
    "Number of cross-validation folds."
    n_jobs: int | None = None
    "Number of workers. By default, validation and the bootstrap use all cores if they are long."
    random_state: int | None = None
    "Seed for folds and starting values."
    verbose: bool | None = None
    "Show a progress bar."

    def given(self) -> dict[str, Any]:
        """The options that the user gave, under the estimator's names."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Output:
    """What `fit` writes, and where it runs.

    Parameters
    ----------
    out
        Folder for the model, coefficients, summary and report.
    no_validate
        Skip the outer cross-validation, which repeats the whole fit in each of five folds.
    overwrite
        Replace an earlier result.
    scheduler
        Address of a Dask scheduler, such as tcp://host:8786, whose workers take the refits or large scans.
    """

    out: Path
    no_validate: bool = False
    overwrite: bool = False
    scheduler: str | None = None
