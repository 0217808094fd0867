"""The commands and their help. Each imports its work when it runs, so that `--help` loads no numerical library."""

from pathlib import Path

from cyclopts import App, Parameter

import widefit
from widefit.cli.envelope import TableOptions, envelope
from widefit.cli.options import Checking, Reading
from widefit.cli.tensor import tensor
from widefit.tables.layout import Layout

app = App(
    name="widefit",
    help=widefit.__doc__,
    version=widefit.__version__,
    suppress_keyboard_interrupt=False,
    default_parameter=Parameter(negative=(), show_default=False),
)
fit = App(name="fit", help="Fit a model to a table.")
app.command(fit)
fit.command(envelope)
fit.command(tensor)


@app.command
def predict(
    model: Path,
    table: Path,
    /,
    *,
    out: Path,
    id: str | None = None,
    image: list[str] | None = None,
    covariate: list[str] | None = None,
    offset: str | None = None,
    time: str | None = None,
    ignore: list[str] | None = None,
    history: Path | None = None,
    form: TableOptions | None = None,
    reading: Reading | None = None,
    overwrite: bool = False,
) -> None:
    """Predict each row of a table from a saved model.

    A model from `widefit fit` knows its columns. The column options serve models saved from Python, and tables whose
    columns have other names.

    Parameters
    ----------
    model
        The model.npz that `widefit fit` or `model.save` wrote.
    table
        Table with the rows to predict.
    out
        CSV file for the predictions.
    id
        Column to copy beside the predictions.
    image
        Column of image paths, for a tensor model. Repeat for each modality, in the model's order.
    covariate
        Column of a tensor model's covariate. Repeat for each, in the model's order.
    offset
        Column of a tensor model's offset.
    time
        Column of the visits' times, for a tensor model with a map of change.
    ignore
        Column that is not a predictor, for an envelope model fitted without column names. Repeat for several.
    history
        Table of earlier visits with their responses, from which a tensor model forecasts each subject.
    overwrite
        Replace an earlier result.
    """
    from widefit.cli.predict import predict_table

    given = Layout(id=id, image=image, covariates=covariate or [], offset=offset, time=time, ignored=ignore or [])
    predict_table(model, table, given, out, overwrite, history, form, reading)


@app.command
def evaluate(
    model: Path,
    table: Path,
    /,
    *,
    out: Path,
    response: list[str] | None = None,
    id: str | None = None,
    group: str | None = None,
    positive: str | None = None,
    ignore: list[str] | None = None,
    form: TableOptions | None = None,
    checking: Checking | None = None,
    overwrite: bool = False,
) -> None:
    """Score a saved model on an external test set: RMSEP, bias, slope, SEP and RPD, or the measures for classes.

    A model from `widefit fit` knows its columns. The column options serve models saved from Python, and tables whose
    columns have other names.

    Parameters
    ----------
    model
        The model.npz that `widefit fit` or `model.save` wrote.
    table
        Table, or folder of spectra, with the test samples.
    out
        Folder for the report, the summary and each row's prediction.
    response
        Column with the true values. Repeat for each, in the model's order.
    id
        Column that names the samples.
    group
        Column that marks replicates of one sample.
    positive
        Of two classes, the one that the sensitivity is about.
    ignore
        Column that is not a predictor, for a model fitted without column names. Repeat for several.
    overwrite
        Replace an earlier result.
    """
    from widefit.cli.evaluate import evaluate_table

    given = Layout(responses=response or [], id=id, group=group, ignored=ignore or [])
    evaluate_table(model, table, given, form or TableOptions(), checking or Checking(), out, overwrite, positive)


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
