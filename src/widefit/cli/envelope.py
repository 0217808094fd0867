"""`widefit fit envelope` and its help."""

from dataclasses import dataclass
from functools import partial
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
    family: Literal["gaussian", "poisson", "negative-binomial", "gamma", "binomial", "multinomial"] | None = None
    "Distribution of the response; binomial and multinomial take classes, as numbers or text."
    class_weight: Literal["balanced"] | None = None
    "With balanced, each class counts alike however few rows it has."
    route: Literal["auto", "paper"] | None = None
    "With paper, the published estimator alone is fitted."
    max_features: int | None = None
    "The most predictors that the model may use, besides the covariates."
    nonlinear: bool | None = None
    "Let the model hold kernel fits and fits to SNV spectra. It then has no one equation."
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
    "Second table, with a row for each sample, that holds the responses or other columns. It is joined by --id."
    merge_repeated: Literal["mean", "sum", "max"] | None = None
    "Merge the predictors that have one name, such as a gene's probes."

    def files(self) -> list[Path]:
        """The files that are read besides the table."""
        return [self.reference] if self.reference else []


@Parameter(name="*", group="Spectra")
@dataclass(frozen=True, kw_only=True)
class SpectraOptions:
    """The fields of `widefit.Spectra`."""

    wavelengths: list[tuple[float, float]] | None = None
    "LOW HIGH: keep only this range, in the headers' units. Repeat for several."
    absorbance: bool = False
    "Turn reflectance or transmittance R into log10(1/R)."
    baseline: int | None = None
    "Subtract a polynomial baseline of this degree."
    snv: bool = False
    "Standard normal variate: give each spectrum mean 0 and standard deviation 1."
    msc: bool = False
    "Multiplicative scatter correction, to the mean training spectrum."
    derivative: int = 0
    "Order of the Savitzky-Golay derivative, 1 or 2."
    window: int | None = None
    "Odd number of points in the Savitzky-Golay filter, 11 by default. Without --derivative it smooths."


@Parameter(name="*", group="Counts and intensities")
@dataclass(frozen=True, kw_only=True)
class AbundanceOptions:
    """The fields of `widefit.Abundances`. Each step runs only if it is asked for."""

    abundances: bool = False
    "Short for --normalise total --impute median --log."
    normalise: Literal["total", "quotient"] | None = None
    "Divide each sample by its library size, or by its median quotient to the median sample."
    impute: Literal["median", "half-minimum"] | None = None
    "Fill missing cells with the column's median. With half-minimum, cells such as <LOD are filled too."
    log: bool = False
    "Take log2. A zero counts as half the column's least positive value."


def envelope(
    table: Path,
    /,
    *,
    output: Output,
    response: list[str],
    predictor: list[str] | None = None,
    covariate: list[str] | None = None,
    offset: str | None = None,
    weight: str | None = None,
    ignore: list[str] | None = None,
    id: str | None = None,
    group: str | None = None,
    positive: str | None = None,
    standards: Path | None = None,
    inference: Literal["auto", "none", "debiased", "asymptotic", "bootstrap"] | None = None,
    form: TableOptions | None = None,
    checking: Checking | None = None,
    spectra: SpectraOptions | None = None,
    omics: AbundanceOptions | None = None,
    options: EnvelopeOptions | None = None,
) -> None:
    """Envelope-based sparse PLS, for spectra and other wide tables.

    The predictors are the spectrum or, in a table without one, the measurements that no option names.

    Parameters
    ----------
    table
        Table with a row for each sample, as text, .xlsx, Parquet, .h5ad or .rds, or a folder of instrument files.
    response
        Column to predict. Repeat for several.
    predictor
        Extra predictor, beside those taken by default. Text becomes indicator columns. Repeat for several.
    covariate
        Column of numbers, labels or dates to adjust for. It is never penalised or preprocessed. Repeat for several.
    offset
        Column that enters with a coefficient of 1, such as the log of an exposure.
    weight
        Column of weights: 2 counts a row twice, and 0 removes it.
    ignore
        Column that is not a predictor. Repeat for several.
    id
        Column that names the samples. Rows with one id stay in one fold, unless --group is given.
    group
        Column that marks replicates of one sample, which stay in one fold.
    positive
        Of two classes, the one that the sensitivity is about. By default it is the one that sorts last, which
        the coefficients always describe.
    standards
        Table or folder with some samples as a second instrument measured them, so that the model serves both. Their
        --id is that of a calibration sample, or occurs twice: once for each instrument.
    inference
        Method of the standard errors, 95% intervals and p-values. By default auto runs, unless --no-validate is given
        or the table has over 10,000 predictors.
    """
    from widefit.cli.fit import fit_and_write
    from widefit.cli.samples import read_study
    from widefit.cli.table_models import table_model

    layout = Layout(
        responses=response,
        predictors=predictor or [],
        covariates=covariate or [],
        offset=offset,
        weight=weight,
        ignored=ignore or [],
        id=id,
        group=group,
    )
    options = options or EnvelopeOptions()
    model = table_model(options, spectra or SpectraOptions(), omics or AbundanceOptions())
    parts = options.family, form or TableOptions(), checking or Checking(), positive, standards
    method = inference or (None if output.no_validate else "auto")
    read = partial(read_study, table, layout, model, *parts, needs_inference=bool(inference))
    fit_and_write(read, output, None if method == "none" else method)
