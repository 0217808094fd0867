"""`widefit fit tensor` and its help."""

from dataclasses import dataclass, field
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
    family: Literal["gaussian", "poisson", "negative-binomial", "gamma", "binomial", "ordinal"] | None = None
    "Distribution of the response; binomial takes two classes, and ordinal ordered ones, as numbers or text."
    order: list[str] | None = None
    "For --family ordinal, the classes from lowest to highest, such as CN,MCI,AD. Numbers need none."
    correlation: str | None = None
    "Working correlation of a subject's visits: independence, exchangeable, ar1, unstructured or auto."
    penalty: str | None = None
    "Kind of penalty: auto, none, ridge, lasso, scad, smooth or fused."
    moments: str | None = None
    "Estimator of the scale and correlation: corrected or plain."
    downsample: list[int] | None = None
    "Fit on averages over blocks of this many voxels along each axis. Give it once, or once for each axis."
    time_effect: bool | None = None
    "Fit a second map, for the image times --time: which regions predict change."
    dropout: Literal["weighted"] | None = None
    "Weight each visit by 1 over its subject's chance of staying in the study until then."

    def needs_times(self) -> bool:
        """Whether the model needs the visits in order of time."""
        return bool(self.time_effect or self.dropout)


@Parameter(name="*", group="Design")
@dataclass(frozen=True, kw_only=True)
class Design:
    """What the model adjusts for, and how rows count."""

    covariate: list[str] = field(default_factory=list)
    "Column of numbers, dates or text to adjust for, or an interaction such as age:sex or age*sex. Repeat for several."
    reference_level: list[str] = field(default_factory=list)
    "COLUMN=LEVEL, such as arm=placebo: the level with which a covariate's others are compared. Repeat for several."
    site: str | None = None
    "Column that names the sites. It is adjusted for, and validation holds out whole sites."
    offset: str | None = None
    "Column to add to the linear predictor, such as the log of an exposure."
    weight: str | None = None
    "Column of weights: 2 counts a row twice, and 0 removes it."
    positive: str | None = None
    "With two classes, the one that the sensitivity is about."
    skip_incomplete: bool = False
    "Leave out, and list, the rows with no scan or with a blank in a column that is used."


@Parameter(name="*", group="Images")
@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """Which files and voxels are used, and on which grid."""

    image: list[str]
    """Column of image paths, or a pattern whose fields are columns, such as
    `sub-{subject}/ses-{visit}/anat/*_T1w.nii.gz`. Both are relative to the table. Repeat for several modalities."""
    volume: str | None = None
    "Column that says which volume of its 4-D file each row takes, counted from 0."
    mask: Path | None = None
    "Image that is not zero at the voxels to use."
    reference: Path | None = None
    "NIfTI image to whose grid the scans are resampled, now and at prediction. They must be registered already."
    resize: str | None = None
    "Largest shape to fit on, such as 32x32x32. It sets --downsample, so maps keep the scans' own grid."


@Parameter(name="*", group="Tests")
@dataclass(frozen=True, kw_only=True)
class InferenceOptions:
    """What is tested after the fit."""

    inference: (
        Literal["auto", "none", "debiased", "sandwich", "kauermann-carroll", "mancl-derouen", "model", "bootstrap"]
        | None
    ) = None
    """Method for the covariates' intervals and the regions' tests. Any but none also writes the association map and its
    clusters. It is auto, unless --no-validate asks for the fit alone."""
    region: list[Path] = field(default_factory=list)
    "Image that is not zero in a region, chosen beforehand, whose mean effect is tested. Repeat for several."
    atlas: Path | None = None
    "Image of whole-number labels, in the scans' space, by which the clusters are named."
    atlas_names: Path | None = None
    "Table with the columns index and name for the labels of --atlas. By default, the .tsv file of the same name."

    def method(self, validates: bool) -> str | None:
        """The method of inference, or None for no tests."""
        if self.atlas_names and not self.atlas:
            raise ValueError("--atlas-names names the labels of an atlas. Give its image with --atlas.")
        if self.inference == "none" and (self.region or self.atlas):
            raise ValueError("--region and --atlas need the tests that --inference none skips. Leave that out.")
        wanted = self.inference or ("auto" if validates or self.region or self.atlas else "none")
        return None if wanted == "none" else wanted


def tensor(
    visits: Path,
    /,
    *,
    output: Output,
    response: str,
    subject: str,
    images: ImageOptions,
    time: str | None = None,
    id: str | None = None,
    tests: InferenceOptions | None = None,
    checking: Checking | None = None,
    design: Design | None = None,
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
    time
        Column of visit times: numbers, dates, or codes such as bl and m06.
    id
        Column that names the visits.
    """
    from widefit.cli.fit import fit_and_write
    from widefit.cli.visits import read_study

    layout = Layout(responses=[response], id=id, subject=subject, time=time)
    tests = tests or InferenceOptions()
    settings = design or Design(), checking or Checking(), images, options or TensorOptions(), tests
    fit_and_write(partial(read_study, visits, layout, *settings), output, tests.method(not output.no_validate))
