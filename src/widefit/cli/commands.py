"""The commands and their help. Each imports its work when it runs, so that `--help` loads no numerical library."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

import widefit
from widefit.cli.layout import Layout
from widefit.cli.options import EnvelopeOptions, TensorOptions

app = App(
    name="widefit",
    help=widefit.__doc__,
    version=widefit.__version__,
    default_parameter=Parameter(negative=(), show_default=False),
)
fit = App(name="fit", help="Fit a model to a CSV table.")
app.command(fit)

# `fit` runs no outer cross-validation, so --no-validate is accepted and changes nothing.
Hidden = Annotated[bool, Parameter(show=False)]


@fit.command
def envelope(
    table: Path,
    /,
    *,
    response: list[str],
    out: Path,
    ignore: list[str] | None = None,
    id: str | None = None,
    group: str | None = None,
    inference: Literal["auto", "asymptotic", "bootstrap"] | None = None,
    overwrite: bool = False,
    no_validate: Hidden = False,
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
    out
        Folder for the model, coefficients and summary.
    ignore
        Column that is not a predictor. Repeat for several.
    id
        Column that names the samples.
    group
        Column that marks replicates of one sample, which stay in one fold.
    inference
        Also write standard errors, 95% intervals and p-values, found by this method.
    overwrite
        Replace an earlier result.
    """
    from widefit.cli.fit import fit_envelope

    layout = Layout(responses=response, ignored=ignore or [], id=id, group=group)
    fit_envelope(table, layout, options or EnvelopeOptions(), out, overwrite, inference)


@fit.command
def tensor(
    visits: Path,
    /,
    *,
    response: str,
    subject: str,
    image: str,
    out: Path,
    time: str | None = None,
    covariate: list[str] | None = None,
    mask: Path | None = None,
    id: str | None = None,
    inference: Literal["auto", "sandwich", "kauermann-carroll", "mancl-derouen", "model", "bootstrap"] | None = None,
    overwrite: bool = False,
    no_validate: Hidden = False,
    options: TensorOptions | None = None,
) -> None:
    """Tensor GEE, for images taken at repeated visits.

    Parameters
    ----------
    visits
        CSV file with a row for each visit.
    response
        Column to predict.
    subject
        Column that names the subjects.
    image
        Column of NIfTI or .npy paths, relative to the table.
    out
        Folder for the model, coefficients and summary.
    time
        Column of visit times, as numbers.
    covariate
        Numeric column to adjust for. Repeat for several.
    mask
        Image that is not zero at the voxels to use.
    id
        Column that names the visits.
    inference
        Also write the covariates' intervals, and maps of standard errors, p-values and q-values, by this method.
    overwrite
        Replace an earlier result.
    """
    from widefit.cli.fit import fit_tensor

    layout = Layout(responses=[response], id=id, subject=subject, time=time, image=image, covariates=covariate or [])
    fit_tensor(visits, layout, mask, options or TensorOptions(), out, overwrite, inference)


@app.command
def predict(
    model: Path,
    table: Path,
    /,
    *,
    out: Path,
    id: str | None = None,
    image: str | None = None,
    covariate: list[str] | None = None,
    ignore: list[str] | None = None,
    history: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Predict each row of a CSV table from a saved model.

    A model from `widefit fit` knows its columns. The column options serve models saved from Python, and tables whose
    columns have other names.

    Parameters
    ----------
    model
        The model.npz that `widefit fit` or `model.save` wrote.
    table
        CSV file with the rows to predict.
    out
        CSV file for the predictions.
    id
        Column to copy beside the predictions.
    image
        Column of image paths, for a tensor model.
    covariate
        Column of a tensor model's covariate. Repeat for each, in the model's order.
    ignore
        Column that is not a predictor, for an envelope model fitted without column names. Repeat for several.
    history
        CSV file of earlier visits with their responses, from which a tensor model forecasts each subject.
    overwrite
        Replace an earlier result.
    """
    from widefit.cli.predict import predict_table

    given = Layout(id=id, image=image, covariates=covariate or [], ignored=ignore or [])
    predict_table(model, table, given, out, overwrite, history)


@app.command
def demo(*, out: Path | None = None) -> None:
    """Run both methods, on real meat spectra and on simulated scans. Nothing is downloaded.

    Parameters
    ----------
    out
        Folder in which to keep the inputs and results. An earlier demo there is replaced.
    """
    from widefit.cli.demo import run_demo

    run_demo(out)
