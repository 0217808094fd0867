"""`widefit fit envelope` and its help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from widefit.cli.layout import Layout
from widefit.cli.options import ModelOptions, Output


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


def envelope(
    table: Path,
    /,
    *,
    output: Output,
    response: list[str],
    ignore: list[str] | None = None,
    id: str | None = None,
    group: str | None = None,
    inference: Literal["auto", "asymptotic", "bootstrap"] | None = None,
    options: EnvelopeOptions | None = None,
) -> None:
    """Envelope-based sparse PLS, for spectra and other wide tables.

    Every column that no option names is a predictor.

    Parameters
    ----------
    table
        CSV file with a row for each sample.
    response
        Column to predict. Repeat for several.
    ignore
        Column that is not a predictor. Repeat for several.
    id
        Column that names the samples.
    group
        Column that marks replicates of one sample, which stay in one fold.
    inference
        Also write standard errors, 95% intervals and p-values, found by this method.
    """
    from widefit.cli.fit import fit_and_write
    from widefit.cli.samples import read_study

    layout = Layout(responses=response, ignored=ignore or [], id=id, group=group)
    fit_and_write(lambda: read_study(table, layout, options or EnvelopeOptions()), output, inference)
