"""The estimators' arguments as options. None means "not given": defaults and checks live in the estimators."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from widefit.tables.dialect import Dialect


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


@Parameter(name="*", group="Reading the table")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a table that could mean two things."""

    sheet: str | None = None
    "Sheet of an .xlsx workbook, if several hold the named columns."
    encoding: str | None = None
    "Encoding of a text file, such as cp1251 or gbk, if it is not UTF-8, UTF-16 or Windows-1252."
    decimal: Literal[".", ","] | None = None
    "The decimal mark, where the numbers do not show it. The other mark then separates thousands."
    missing: Annotated[list[str], Parameter(allow_leading_hyphen=True)] = field(default_factory=list)
    "A further word or number that stands for no value, such as -999. Repeat for several."

    def dialect(self, in_columns: bool = False, merge: str | None = None) -> Dialect:
        """These options as the reader takes them."""
        return Dialect(
            sheet=self.sheet,
            encoding=self.encoding,
            decimal=self.decimal,
            missing=tuple(self.missing),
            in_columns=in_columns,
            merge=merge,
        )


@Parameter(name="*", group="Reading the table")
@dataclass(frozen=True, kw_only=True)
class Checking(Reading):
    """How to read a table whose responses are used, and the answers to the checks on its rows and columns."""

    categorical: list[str] = field(default_factory=list)
    "Column of labels, although they look like numbers or like words for no value. Repeat for several."
    numeric: list[str] = field(default_factory=list)
    "Column of amounts, although they look like codes. Repeat for several."
    exclude: list[str] = field(default_factory=list)
    "Leave out the rows with this id, or the row line:NUMBER. Repeat for several."
    keep: list[str] = field(default_factory=list)
    "Use the rows with this id, line:NUMBER or all, although a check refuses them. Repeat for several."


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
