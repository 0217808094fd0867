"""Gather the sections, and fill the template."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from sklearn.utils.validation import check_is_fitted

from widefit.core.data import read_weights
from widefit.core.inference import Inference
from widefit.plot.style import response_names
from widefit.report import methods, performance
from widefit.report.blocks import Block, Picture, Table
from widefit.report.image_models import ImageStudy
from widefit.report.table_models import TableStudy
from widefit.tensor.model import TensorModel
from widefit.validation import Validation
from widefit.validation.models import final_of, steps_of, transformed

NOT_VALIDATED = (
    "Validation was skipped, so how well this model predicts is unknown. No error is shown: that on the training rows "
    "would be too small."
)


def write_report(
    path: str | PathLike[str],
    model: Any,
    X: Any,
    y: Any,
    *,
    validation: Validation | None = None,
    inference: Inference | None = None,
    association: Any = None,
    slope_association: Any = None,
    regions: pd.DataFrame | None = None,
    sample_weight: Any = None,
    responses: Sequence[str] = (),
    ids: Sequence[Any] | None = None,
    account: Mapping[str, str] | None = None,
    warnings: Iterable[str] = (),
) -> None:
    """Write one HTML file on a fitted model. It has no script, and needs no network.

    Parameters
    ----------
    model : a widefit model, or a Pipeline that ends in one.
    X, y : the training data, as given to `fit`; or the test set, if `validation` is the result of `widefit.evaluate`.
    validation, inference : the results of `widefit.validate` and `model.inference`.
    association, slope_association : for images, the results of `model.association`, of the level and of the change.
    regions : for images, tests of regions: `region`, `estimate`, `std_error`, `ci_low`, `ci_high` and `p_value`.
    sample_weight : those of the fit, if some were 0 or if subjects dropped out.
    responses : the responses' names, by default those in y.
    ids : a label for each row, by default the index of a DataFrame or the row's number from 0.
    account : labels and texts that say what was taken as what, and which rows were left out.
    warnings : texts to show under the verdict.
    """
    steps, model = steps_of(model), final_of(model)
    check_is_fitted(model)
    if ids is None:
        ids = X.index if isinstance(X, pd.DataFrame) else range(len(X))
    labels = [str(label) for label in ids]
    _check_rows(model, {"X": len(X), "y": len(y), "ids": len(labels)}, validation, sample_weight)
    X = transformed(steps, X)
    names = response_names(responses if len(responses) else _names_in(y), int(np.prod(np.shape(y)[1:])))
    notes = list(dict.fromkeys(map(str, warnings)))
    if not model.converged_ and not any("not converge" in note for note in notes):
        notes.append(methods.NOT_CONVERGED)
    kind = ImageStudy if isinstance(model, TensorModel) else TableStudy
    study = kind(
        model, X, y, labels, names, validation, inference, association, slope_association, regions, sample_weight
    )
    sections: dict[str, Iterable[Block]] = (
        {"Held-out predictions": performance.predictions(validation, names)} if validation else {}
    )
    sections |= study.sections()
    rows = [[str(label), str(text)] for label, text in (account or {}).items()]
    sections["Data"] = [Table("", [], rows, numeric=False) if rows else f"The model used {study.data()}."]
    paragraph = methods.paragraph(study, steps[:-1])
    page = (
        _environment()
        .get_template("page.html")
        .render(
            title=f"{study.method()}: {methods.response_phrase(names)}",
            subtitle=study.data(),
            verdict=NOT_VALIDATED if validation is None else validation.verdict,
            tone="unknown" if validation is None else "good" if validation.beats_the_covariates else "bad",
            scores=[] if validation is None else list(performance.scores(validation)),
            findings=[text for text in study.findings() if not (validation and text in validation.verdict)],
            warnings=notes,
            sections={title: list(blocks) for title, blocks in sections.items()},
            methods=paragraph,
            references=methods.references(paragraph),
            settings=methods.settings(model),
            versions=methods.versions(),
        )
    )
    # A file name that was not valid text reaches here with surrogates, which UTF-8 cannot hold.
    Path(path).write_text(page, encoding="utf-8", errors="replace")


def _check_rows(model: Any, lengths: dict[str, int], validation: Validation | None, sample_weight: Any) -> None:
    """X must be the test set of an external validation, and otherwise the training rows."""
    if validation is not None and validation.is_external:
        rows, source = len(validation.rows), "the test set has {}. Give its rows."
    else:
        rows = model.n_samples_ + np.count_nonzero(read_weights(sample_weight, lengths["X"]) == 0)
        source = "the model was fitted on {}. Give the training rows, with sample_weight if some had a weight of 0."
        lengths |= {} if validation is None else {"validation": validation.n_rows}
    for name, length in lengths.items():
        if length != rows:
            raise ValueError(f"{name} has {length} rows, but {source.format(rows)}")


def _names_in(y: Any) -> list[str]:
    names: list[Any] = list(y.columns) if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]
    return names if all(isinstance(name, str) for name in names) else []


def _environment() -> Environment:
    loader = PackageLoader("widefit.report", ".")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests["table"] = lambda block: isinstance(block, Table)
    environment.tests["picture"] = lambda block: isinstance(block, Picture)
    return environment
