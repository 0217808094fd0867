"""`widefit fit`: fit a study, validate it, and write the results together."""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

import widefit
from widefit.cli import cluster, results
from widefit.cli.messages import abridged, recorded, say, shown_warnings, working
from widefit.cli.options import Output
from widefit.cli.staging import staged
from widefit.cli.study import Study
from widefit.core.inference import Inference
from widefit.report import write_report
from widefit.validation import Validation, validate

# The fitted attributes that the summary reports, where the model has them.
FINDINGS = (
    *("route", "n_components", "covariance", "ridge", "exponent", "eta", "separated"),
    *("rank", "penalty", "alpha", "classes", "correlation", "correlation_params", "correlation_repaired"),
    *("df", "scale", "converged", "n_iter"),
)
FOLDS = 5
REPLICATES = 200


def fit_and_write(read: Callable[[], Study], output: Output, method: str | None) -> None:
    """Read a study, fit it, and write the results, with inference by `method` if one is given."""
    with (
        cluster.connected(output.scheduler) as client,
        staged(output.out, results.RESULT_FILES, output.overwrite) as draft,
        shown_warnings() as warned,
    ):
        with recorded() as account:
            study = cluster.placed(read(), client)
        layout, model = study.layout, study.model
        start = time.perf_counter()
        with working("Fitting"):
            model.fit(study.X, study.y, groups=study.groups)
        seconds = time.perf_counter() - start
        model.table_layout_ = asdict(layout)
        findings = _findings(model)
        _say_findings(findings, getattr(model, "axis_unit_", ""))
        with cluster.refitting(client, REPLICATES * seconds):
            inference = _inference(study, method) if method else None
        with cluster.refitting(client, FOLDS * seconds):
            validation = None if output.no_validate else _validation(study)

        ids = [(name, study.rows.text([name])[:, 0]) for name in layout.identifiers()]
        labels = [" ".join(parts) for parts in zip(*(column for _, column in ids), strict=True)]
        shown: dict[str, Any] = {
            "validation": validation,
            "inference": inference,
            "account": account,
            "warnings": list(warned),
        }
        labels = labels or [f"line {line}" for line in study.rows.lines]
        write_report(draft / results.REPORT, model, study.X, study.y, responses=layout.responses, ids=labels, **shown)
        results.write_model(draft, model, layout.responses)
        if inference:
            results.write_inference(draft, model, inference, layout.responses)
        if validation:
            results.write_validation(draft, validation, ids or [("line", study.rows.lines)], layout.responses)
        results.write_summary(draft, _summary(study, findings, inference, validation) | {"warnings": warned})
    written = [name for name in sorted(results.RESULT_FILES) if (output.out / name).exists()]
    say("Wrote", f"{', '.join(written)} in {output.out}")


def _inference(study: Study, method: str) -> Inference:
    model, verbose = study.model, study.model.verbose
    model.verbose = verbose or sys.stderr.isatty()
    inference: Inference = model.inference(study.X, study.y, method, groups=study.groups, n_boot=REPLICATES)
    model.verbose = verbose
    say("Inference", inference.method)
    return inference


def _validation(study: Study) -> Validation | None:
    """A study too small to validate still gets its fit, with a warning."""
    model, units = study.model, getattr(study.X, "subjects", study.groups)
    folds = min(FOLDS, len(study.y) if units is None else len(np.unique(units)))
    settings: dict[str, Any] = {"n_jobs": model.n_jobs, "random_state": model.random_state}
    try:
        found = validate(
            model, study.X, study.y, study.groups, cv=folds, verbose=model.verbose or sys.stderr.isatty(), **settings
        )
    except ValueError as error:
        warnings.warn(f"The model could not be validated, so its error on new rows is unknown. {error}", stacklevel=1)
        return None
    say("Validation", found.verdict)
    return found


def _findings(model: Any) -> dict[str, Any]:
    findings = {name: getattr(model, f"{name}_") for name in FINDINGS if hasattr(model, f"{name}_")}
    if hasattr(model, "support_"):
        findings["kept"] = model.feature_names_in_[model.support_].tolist()
        findings["importance"] = dict(zip(findings["kept"], model.importance_[model.support_], strict=True))
        if model.bands_ is not None:
            findings["bands"] = model.bands_.to_dict("records")
    return findings


def _say_findings(findings: dict[str, Any], unit: str) -> None:
    numbers = [f"{name} {findings[name]:.4g}" for name in ("n_components", "rank", "alpha") if name in findings]
    say("Fitted", ", ".join([*numbers, "converged" if findings["converged"] else "NOT converged"]))
    if "penalty" in findings:
        say("Penalty", findings["penalty"] or "none")
        say("Correlation", findings["correlation"])
    if "route" in findings:
        say("Route", findings["route"])
    if findings.get("bands"):
        ends = (dict.fromkeys([f"{band['start']:g}", f"{band['end']:g}"]) for band in findings["bands"])
        bands = abridged([f"{'-'.join(band)} {unit}".strip() for band in ends])
        say("Kept", f"{len(findings['kept'])} predictors, in the bands {bands}")
    elif "kept" in findings:
        say("Kept", abridged(findings["kept"]))


def _summary(
    study: Study, findings: dict[str, Any], inference: Inference | None, validation: Validation | None
) -> dict[str, Any]:
    used = len(study.rows)
    read = used + sum(row["table"] == str(study.rows.path) for row in study.left_out)
    scores = {name: row.dropna().to_dict() for name, row in validation.scores.iterrows()} if validation else {}
    return {
        "version": widefit.__version__,
        "model": type(study.model).__name__,
        "table": str(study.rows.path),
        "columns": study.layout.parts(),
        "rows": {"read": read, "used": used, "left_out": study.left_out},
        "settings": study.model.get_params(),
        "fitted": findings,
        "validation": validation and {"verdict": validation.verdict, "scores": scores},
        "inference": inference and inference.method,
    }
