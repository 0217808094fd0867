"""`widefit fit tensor` and its help."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from widefit.cli.layout import Layout
from widefit.cli.options import ModelOptions, Output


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


def tensor(
    visits: Path,
    /,
    *,
    output: Output,
    response: str,
    subject: str,
    image: str,
    time: str | None = None,
    covariate: list[str] | None = None,
    mask: Path | None = None,
    id: str | None = None,
    inference: Literal["auto", "sandwich", "kauermann-carroll", "mancl-derouen", "model", "bootstrap"] | None = None,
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
    """
    from widefit.cli.fit import fit_and_write
    from widefit.cli.visits import read_study

    layout = Layout(responses=[response], id=id, subject=subject, time=time, image=image, covariates=covariate or [])
    fit_and_write(lambda: read_study(visits, layout, mask, options or TensorOptions()), output, inference)
