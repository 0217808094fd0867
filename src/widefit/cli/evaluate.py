"""`widefit evaluate`: a saved model's errors on a test set that had no part in it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from widefit.cli import results
from widefit.cli.envelope import TableOptions
from widefit.cli.fit import summary, write_pages
from widefit.cli.messages import recorded, say
from widefit.cli.new_samples import predictors_of, read_new_table
from widefit.cli.options import Checking
from widefit.cli.predict import check_options, layout_of, with_codes
from widefit.cli.sample_study import SampleStudy
from widefit.cli.samples import known_rows, response_of
from widefit.cli.staging import staged
from widefit.cli.study import Study, check_known_classes, positive_class, weights_of
from widefit.cli.wording import reworded
from widefit.core.saving import load
from widefit.envelope.base import ComponentModel
from widefit.tables import markers
from widefit.tables.layout import Layout
from widefit.validation import MODEL, evaluate

FILES = (results.VALIDATION, results.REPORT, results.SUMMARY)
# The measures that are printed, under the names that calibration reports give them.
MEASURES = {
    **{"rmse": "RMSEP", "bias": "bias", "slope": "slope", "sep": "SEP", "rpd": "RPD"},
    **{"balanced_error": "balanced error", "sensitivity": "sensitivity", "specificity": "specificity"},
}


def evaluate_table(
    model_path: Path,
    path: Path,
    given: Layout,
    form: TableOptions,
    checking: Checking,
    out: Path,
    overwrite: bool,
    positive: str | None,
) -> None:
    """Write a report on the test set. The parts named in `given` replace those that the model remembers."""
    if (out / results.MODEL).exists():
        raise ValueError(f"{out} holds a fit, whose report would be replaced. Choose another --out.")
    model = load(model_path)
    check_options(model, given, form)
    layout = layout_of(model, given)
    if not layout.responses:
        raise ValueError("This model does not know its responses' columns. Name them with --response.")
    with staged(out, FILES, overwrite) as draft, reworded() as wording:
        with recorded() as account:
            study = _study(path, model, layout, given, form, with_codes(checking, layout))
        results.check_inputs((out / name for name in FILES), [model_path, *study.inputs()])
        wording.model, wording.rows = model, study.rows
        label = positive_class(positive, results.classes_of(model))
        found = evaluate(model, study.X, study.y, study.groups, sample_weight=study.weights, positive=label)
        found = replace(found, verdict=wording.of(found.verdict))
        say("Test", found.verdict)
        measures = found.scores.loc[[MODEL]] if found.by_response is None else found.by_response
        for name, (_, row) in zip(study.layout.responses, measures.iterrows(), strict=True):
            say(name, ", ".join(f"{label} {row[key]:.3g}" for key, label in MEASURES.items() if key in row))
        if found.classes is not None and len(found.classes) == 2:
            about = str(found.classes[found.positive])
            say("Positive", f"the sensitivity is about {about!r}; --positive names another")
        write_pages(draft, study, found, {"account": account, "warnings": list(wording.warnings)})
        results.write_summary(draft, summary(study, found) | {"warnings": wording.warnings})
    say("Wrote", f"{', '.join(sorted(FILES))} in {out}")


def _study(path: Path, model: Any, layout: Layout, given: Layout, form: TableOptions, checking: Checking) -> Study:
    if not isinstance(model, ComponentModel):
        from widefit.cli.new_visits import known_visits  # Only scans need nibabel.

        return known_visits(path, model, layout, checking)
    table, layout = read_new_table(path, model, layout, checking, form, is_batch=False)
    # What only served the fit need not be in the test set.
    lacking: dict[str, Any] = {
        part: None
        for part, name in (("id", layout.id), ("group", layout.group), ("weight", layout.weight))
        if name not in table.columns and not vars(given)[part]
    }
    parts = replace(layout, predictors=[], covariates=[], offset=None, ignored=given.ignored, **lacking)
    classes = 0 if (labels := results.classes_of(model)) is None else len(labels)
    rows, parts, left_out = known_rows(table, parts, form.reference, checking, classes)
    y = response_of(rows, parts, checking, classes)
    check_known_classes(rows, parts, y, labels)
    layout = replace(
        layout, responses=parts.responses, id=parts.id, group=parts.group, weight=parts.weight, ignored=parts.ignored
    )
    marker = layout.group or layout.id
    groups = markers.codes_of(rows, marker) if marker else np.arange(len(rows))
    X = predictors_of(rows, model, layout)
    return SampleStudy(
        rows, layout, model, X, y, groups if groups.any() else None, left_out, form.files(), weights_of(rows, layout)
    )
