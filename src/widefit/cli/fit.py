"""`widefit fit`: fit a study, validate it, and write the results together."""

import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

import widefit
from widefit.cli import cluster, results
from widefit.cli.messages import recorded, say
from widefit.cli.options import Output
from widefit.cli.staging import staged
from widefit.cli.study import Study
from widefit.cli.wording import Wording, reworded
from widefit.core.data import Data
from widefit.core.intervals import ResidualSizes
from widefit.report import write_report
from widefit.validation import MODEL, Validation, validate
from widefit.validation.usual import family_of

FOLDS = 5
REPLICATES = 200


def fit_and_write(read: Callable[[], Study], output: Output, method: str | None) -> None:
    """Read a study, fit it, and write the results, with inference by `method` if one is given."""
    with (
        cluster.connected(output.scheduler) as client,
        staged(output.out, results.RESULT_FILES, output.overwrite) as draft,
        reworded() as wording,
    ):
        with recorded() as account:
            study = cluster.placed(read(), client)
        layout, model = study.layout, study.model
        results.check_inputs((output.out / name for name in results.RESULT_FILES), study.inputs())
        wording.model, wording.rows = model, study.rows
        seconds = _timed_fit(study)
        model.table_layout_ = asdict(layout)
        findings = study.findings()
        if (classes := results.classes_of(model)) is not None and len(classes) == 2:
            findings["signs_describe"] = classes[1]
            _say_signs(str(classes[0]), str(classes[1]), study.positive)
        with cluster.refitting(client, REPLICATES * seconds):
            inference = study.infer(method, REPLICATES) if method else None
        if inference:
            say("Inference", inference.method)
        with cluster.refitting(client, FOLDS * seconds):
            validation = None if output.no_validate else _validation(study, wording)

        if validation:
            _keep_residuals(model, validation)
        model.save(draft / results.MODEL)
        study.write(draft, inference)
        if inference:
            results.write_inference(draft, inference, layout.responses)
        shown = {"inference": inference, "account": account, "warnings": list(wording.warnings)}
        write_pages(draft, study, validation, shown)
        found = {"fitted": findings, "inference": inference and inference.method, "warnings": wording.warnings}
        results.write_summary(draft, summary(study, validation) | found)
    written = [name for name in sorted(results.RESULT_FILES) if (output.out / name).exists()]
    say("Wrote", f"{', '.join(written)} in {output.out}")


def write_pages(folder: Path, study: Study, validation: Validation | None, shown: dict[str, Any]) -> None:
    """Write the report, with what is to be `shown` in it, and each row's held-out prediction."""
    rows, responses = study.rows, study.layout.responses
    ids = [(name, rows.text([name])[:, 0]) for name in study.layout.identifiers()]
    labels = [" ".join(parts) for parts in zip(*(column for _, column in ids), strict=True)]
    shown = shown | study.report_arguments() | {"ids": labels or list(map(rows.place, range(len(rows))))}
    write_report(
        folder / results.REPORT, study.model, study.X, study.y, validation=validation, responses=responses, **shown
    )
    if validation:
        results.write_validation(folder, validation, ids or [("line", rows.lines)], responses)


def _timed_fit(study: Study) -> float:
    """Fit, and give the seconds that a refit would take: without those spent on compiling or loading the solvers."""
    compiling: list[float] = []
    start = time.perf_counter()
    with event.install_timer("numba:compiler_lock", compiling.append):
        study.fit()
    return time.perf_counter() - start - sum(compiling)


def _say_signs(first: str, second: str, positive: Any) -> None:
    """--positive names a class for the scores alone, so the user is told if the signs run against it."""
    text = f"a positive coefficient makes {second!r} more likely than {first!r}"
    if positive is not None and str(positive) == first:
        text += f". So {first!r}, the class of --positive, goes with the negative ones"
    say("Signs", text)


def _validation(study: Study, wording: Wording) -> Validation | None:
    """A study too small to validate still gets its fit, with a warning."""
    model, units = study.model, study.units()
    folds = min(FOLDS, len(study.y) if units is None else len(np.unique(units)))
    settings: dict[str, Any] = {"n_jobs": model.n_jobs, "random_state": model.random_state, "verbose": model.verbose}
    try:
        found = validate(
            model,
            study.X,
            study.y,
            study.groups,
            cv=folds,
            sample_weight=study.weights,
            positive=study.positive,
            **settings,
        )
    except ValueError as error:
        warnings.warn(f"The model could not be validated, so its error on new rows is unknown. {error}", stacklevel=1)
        return None
    say("Validation", verdict := wording.of(found.verdict))
    return replace(found, verdict=verdict)


def _keep_residuals(model: Any, validation: Validation) -> None:
    """A fit at given settings has no held-out residuals of its own for its prediction intervals, so it gets these."""
    if validation.classes is None and model.residual_sizes_ is None:
        family = family_of(model)
        data = Data.of(None, validation.observed, family, groups=validation.groups)
        held_out = family.predictor(validation.predictions[MODEL])
        model.residual_sizes_ = ResidualSizes.of(data, np.arange(len(held_out)), held_out)


def summary(study: Study, validation: Validation | None) -> dict[str, Any]:
    """What summary.json says of the table, the model's settings and its errors."""
    used = len(study.rows)
    read = used + sum(row["table"] == str(study.rows.path) for row in study.left_out)
    return {
        "version": widefit.__version__,
        "model": type(study.model).__name__,
        "table": str(study.rows.path),
        "columns": study.layout.parts(),
        "rows": {"read": read, "used": used, "left_out": study.left_out},
        "settings": study.model.get_params(),
        "validation": validation and _errors(validation, study.layout.responses),
    }


def _errors(validation: Validation, responses: list[str]) -> dict[str, Any]:
    scores = {name: row.dropna().to_dict() for name, row in validation.scores.iterrows()}
    found: dict[str, Any] = {"verdict": validation.verdict, "scores": scores}
    if validation.classes is not None and len(validation.classes) == 2:
        found["positive_class"] = validation.classes[validation.positive]
    if validation.by_response is not None:
        rows = (row.dropna().to_dict() for _, row in validation.by_response.iterrows())
        found["by_response"] = dict(zip(responses, rows, strict=True))
    return found | ({"drift": asdict(validation.drift)} if validation.drift else {})
