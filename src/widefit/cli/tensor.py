"""`widefit fit tensor` and its help."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from cyclopts import Parameter

from widefit.cli.options import Checking, ModelOptions, Output
from widefit.tables.layout import Layout


@dataclass(frozen=True, kw_only=True)
class TensorOptions(ModelOptions):
    """The arguments of the tensor estimators."""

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


@Parameter(name="*", group="Images")
@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """Which voxels of the files are used, and on which grid."""

    volume: str | None = None
    "Column that says which volume of its 4-D file each row takes, counted from 0."
    mask: Path | None = None
    "Image that is not zero at the voxels to use."
    reference: Path | None = None
    "NIfTI image to whose grid the scans are resampled, now and at prediction. They must be registered already."
    resize: str | None = None
    "Largest shape to fit on, such as 32x32x32. It sets --downsample, so maps keep the scans' own grid."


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
    id: str | None = None,
    inference: Literal["auto", "sandwich", "kauermann-carroll", "mancl-derouen", "model", "bootstrap"] | None = None,
    checking: Checking | None = None,
    images: ImageOptions | None = None,
    options: TensorOptions | None = None,
) -> None:
    """Tensor GEE, for images taken at repeated visits.

    Parameters
    ----------
    visits
        Table with a row for each visit.
    response
        Column to predict.
    subject
        Column that names the subjects.
    image
        Column of NIfTI or .npy paths, or a pattern whose fields are columns, such as
        `sub-{subject}/ses-{visit}/anat/*_T1w.nii.gz`. Both are relative to the table.
    time
        Column of visit times: numbers, dates, or codes such as bl and m06.
    covariate
        Column of numbers or text to adjust for. Repeat for several.
    id
        Column that names the visits.
    inference
        Also write the covariates' intervals, and maps of standard errors, p-values and q-values, by this method.
    """
    from widefit.cli.fit import fit_and_write
    from widefit.cli.visits import read_study

    layout = Layout(responses=[response], id=id, subject=subject, time=time, image=image, covariates=covariate or [])
    read = partial(
        read_study, visits, layout, checking or Checking(), images or ImageOptions(), options or TensorOptions()
    )
    fit_and_write(read, output, inference)
