"""`widefit fit envelope` and its help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cyclopts import Parameter

from widefit.cli.options import Checking, ModelOptions, Output
from widefit.tables.layout import Layout


@dataclass(frozen=True, kw_only=True)
class EnvelopeOptions(ModelOptions):
    """The choice of estimator for a table, and its arguments."""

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


@Parameter(name="*", group="Table")
@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Where the samples and their responses are."""

    samples_in_columns: bool = False
    "The table has a column for each sample, and the variables' names in its first column."
    reference: Path | None = None
    "Second table, with a row for each sample, that holds the responses. It is joined by --id."
    merge_repeated: Literal["mean", "sum", "max"] | None = None
    "Merge the predictors that have one name, such as a gene's probes."


@Parameter(name="*", group="Spectra")
@dataclass(frozen=True, kw_only=True)
class SpectraOptions:
    """The fields of `widefit.Spectra`."""

    wavelengths: tuple[float, float] | None = None
    "LOW HIGH: keep only this range, in the headers' units."
    snv: bool = False
    "Standard normal variate: give each spectrum mean 0 and standard deviation 1."
    derivative: int = 0
    "Order of the Savitzky-Golay derivative, 1 or 2."
    window: int | None = None
    "Odd number of points in the Savitzky-Golay filter, 11 by default. Without --derivative it smooths."


def envelope(
    table: Path,
    /,
    *,
    output: Output,
    response: list[str],
    predictor: list[str] | None = None,
    ignore: list[str] | None = None,
    id: str | None = None,
    group: str | None = None,
    inference: Literal["auto", "asymptotic", "bootstrap"] | None = None,
    form: TableOptions | None = None,
    checking: Checking | None = None,
    spectra: SpectraOptions | None = None,
    options: EnvelopeOptions | None = None,
) -> None:
    """Envelope-based sparse PLS, for spectra and other wide tables.

    The predictors are the wavelength columns or, in a table without a wavelength axis, the numeric columns that no
    option names.

    Parameters
    ----------
    table
        Table with a row for each sample, as text, .xlsx, Parquet, .h5ad or .rds, or a folder of instrument files.
    response
        Column to predict. Repeat for several.
    predictor
        Extra predictor, beside those taken by default. Text becomes indicator columns. Repeat for several.
    ignore
        Column that is not a predictor. Repeat for several.
    id
        Column that names the samples. Rows with one id stay in one fold, unless --group is given.
    group
        Column that marks replicates of one sample, which stay in one fold.
    inference
        Also write standard errors, 95% intervals and p-values, found by this method.
    """
    from widefit.cli.fit import fit_and_write
    from widefit.cli.samples import read_study

    layout = Layout(responses=response, predictors=predictor or [], ignored=ignore or [], id=id, group=group)
    settings = (
        options or EnvelopeOptions(),
        form or TableOptions(),
        checking or Checking(),
        spectra or SpectraOptions(),
    )
    fit_and_write(lambda: read_study(table, layout, *settings), output, inference)
